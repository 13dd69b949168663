"""Says which packet holds which frame, and which keyframe it needs."""

from bisect import bisect_right
from collections.abc import Collection
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray
from xxhash import xxh3_64_intdigest

from . import bitstream
from .mp4 import SampleTables
from .source import Demuxer, Packet

Integers = NDArray[np.signedinteger[Any]]

ONE_FRAME_PER_PACKET = ("h264", "hevc", "av1", "mpeg1video", "mpeg2video")
FRAME_COUNT_IN_PACKET_HEADER = ("vp8", "vp9", "mpeg4")
_MAX_REORDERING = 64
_USUAL_DELAY = 4


@dataclass
class FrameIndex:
    """The index of a stream. Packets are numbered in decoding order, and frames in display order.

    Its arrays are memory views of integers, as single items are read far more quickly than in NumPy.
    """

    pts: memoryview
    """For each packet, a number that rises in display order."""
    seek_times: memoryview
    """For each packet, the container's time."""
    sizes: memoryview
    keyframes: memoryview
    """The numbers of the packets that are keyframes."""
    packet_of: memoryview
    """For each frame, its packet."""
    frame_of: memoryview
    """For each packet, its frame, or -1 if it shows none."""
    is_reordered: bool
    """Whether display order is known to differ from decoding order, so that frames can be skipped."""
    seeks_by_dts: bool = False
    """Whether the container has no presentation times, so that `seek_times` are decoding times."""
    checksums: memoryview | None = None
    """One for each packet, unless the index is from an MP4's header."""
    positions: memoryview | None = None
    """For each packet, where it is in the file, if all can be read from there."""
    frame_checksums: memoryview | None = None
    """One for each decoded frame, where only a plain decode showed which frame is which."""
    holes: Collection[int] = ()
    """The packets of which the container has lost a part."""

    @property
    def is_in_decoding_order(self) -> bool:
        """Whether each frame comes from a later packet than the one before."""
        # An index from a plain decode may be reordered, and yet not allow skipping.
        return not self.is_reordered and self.frame_checksums is None

    @cached_property
    def last_frame_up_to(self) -> memoryview:
        """For each packet, the highest frame that it or an earlier packet shows."""
        return np.maximum.accumulate(self.frame_of).data

    def identifies(self, packet: Packet, number: int) -> bool:
        """Whether a packet that a seek found is the one with this number."""
        time = packet.dts if self.seeks_by_dts else packet.pts
        if time != self.seek_times[number]:
            return False
        return self.checksums is None or checksum(memoryview(packet)) == self.checksums[number]

    def keyframes_for(self, frames: list[int]) -> list[int]:
        """Find the packet at which decoding must start for each frame.

        The leading frames of an open group of pictures need the keyframe before their own.
        """
        keyframes, pts = self.keyframes, self.pts
        found = []
        for packet in self.packets_of(frames):
            place = bisect_right(keyframes, packet) - 1
            while place and pts[keyframes[place]] > pts[packet]:
                place -= 1
            found.append(keyframes[place])
        return found

    def packets_of(self, frames: list[int]) -> list[int]:
        return [self.packet_of[frame] for frame in frames]

    def last_packet_for(self, frames: list[int]) -> int:
        """Estimate the last packet that these frames need, as a decoder may hold back a few."""
        return max(self.packets_of(frames)) + _USUAL_DELAY

    def runs(self, frames: list[int]) -> list[tuple[int, set[int]]]:
        """Group frames into runs that need no seek. Each is a keyframe and the wanted packets."""
        runs: list[tuple[int, set[int]]] = []
        reached = -2
        for keyframe, packet in zip(self.keyframes_for(frames), self.packets_of(frames)):
            if keyframe > reached + 1:
                runs.append((keyframe, set()))
            runs[-1][1].add(packet)
            reached = max(reached, packet)
        return runs


def checksum(data: bytes | memoryview, seed: int = 0) -> int:
    """Compute 30 bits, which the cache can store in 32."""
    return xxh3_64_intdigest(data, seed) >> 34


def frames_by_packet(packet_of: Integers, count: int) -> memoryview:
    """Invert `packet_of`, for a stream of `count` packets."""
    frame_of = np.full(count, -1, np.int64)
    frame_of[packet_of] = np.arange(len(packet_of))
    return frame_of.data


def from_packets(
    pts: Integers, sizes: Integers, keyframes: Integers, is_shown: NDArray[np.bool_]
) -> FrameIndex | None:
    """Build an index, if sorting these packets by time surely gives the frames of a plain decode."""
    packets = np.flatnonzero(is_shown)
    if not len(packets) or not len(keyframes) or keyframes[0] != 0:
        return None
    order = np.argsort(pts[packets], kind="stable")
    packet_of = packets[order]
    reordering = np.abs(order - np.arange(len(order))).max()
    if (
        reordering > _MAX_REORDERING
        or (np.diff(pts[packet_of]) <= 0).any()
        or (np.diff(pts[keyframes]) <= 0).any()
        or pts[packet_of[0]] < pts[0]  # The first frame needs a keyframe from before the file.
    ):
        return None
    times, frame_of = pts.data, frames_by_packet(packet_of, len(pts))
    return FrameIndex(
        times,
        times,
        sizes.data,
        keyframes.data,
        packet_of.data,
        frame_of,
        is_reordered=bool(reordering),
    )


def from_tables(tables: SampleTables, source: Demuxer) -> FrameIndex | None:
    """Build the index of an ordinary MP4 file without reading its packets."""
    is_countable = source.codec in (*ONE_FRAME_PER_PACKET, "vp9", "mpeg4")
    if not (is_countable or source.decoder.codec.intra_only):
        return None
    placeholder_size = 0
    if bitstream.may_have_placeholders(source.codec, source.extradata):
        placeholder_size = bitstream.MPEG4_PLACEHOLDER_BYTES
    if tables.sizes.min() <= placeholder_size:
        return None
    # FFmpeg's own index has the edit list applied: it may end early, and marks what to discard.
    entries = source.stream.index_entries
    first = source.peek()
    count = len(entries)
    if first is None or first.pts is None or not first.is_keyframe or count > len(tables.pts):
        return None
    for number in (*range(0, count, max(count // 16, 1)), count - 1):
        entry = entries[number]
        if (entry.pos, entry.size) != (tables.positions[number], tables.sizes[number]):
            return None
    # One edit discards packets only at the two ends, so the middle need not be looked at.
    is_shown = np.ones(count, bool)
    for from_one_end in (range(count), range(count - 1, -1, -1)):
        since_discard = 0
        for number in from_one_end:
            since_discard += 1
            if entries[number].is_discard:
                is_shown[number] = False
                since_discard = 0
            if since_discard > _MAX_REORDERING:
                break
    pts = tables.pts[:count] + (first.pts - tables.pts[0])
    keyframes = tables.keyframes[tables.keyframes < count]
    index = from_packets(pts, tables.sizes[:count], keyframes, is_shown)
    if index:
        index.positions = tables.positions[:count].data
    return index
