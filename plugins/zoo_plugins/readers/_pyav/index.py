"""Which packet holds which frame, and which keyframe it needs."""

from collections.abc import Collection
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from zoo_core import DecodeError
from zoo_kit.errors import CutOff

from . import bitstream, mp4
from .framing import CUT_SHORT
from .source import Source

Numbers = NDArray[np.int64]

ONE_PICTURE_A_PACKET = ("h264", "hevc", "av1", "mpeg1video", "mpeg2video")
HEADER_TELLS = ("vp8", "vp9", "mpeg4")
_DEEPEST_REORDERING = 64
ARRAYS = ("pts", "stamps", "sizes", "keys", "packet_of", "checksums", "fingerprints")
"""The fields that an index is stored by."""


class Loss(NamedTuple):
    """Packets are missing, so from frame `first` on no index can be vouched for."""

    first: int
    cause: str
    promised: int = 0
    """The frame count that the header gives, if it does."""

    @property
    def kind(self) -> type[DecodeError]:
        return CutOff if self.cause is CUT_SHORT else DecodeError


@dataclass
class Index:
    """Packets are numbered in decoding order, and frames in the order in which they are shown."""

    pts: Numbers
    """Rises in the order in which the packets are shown."""
    stamps: Numbers
    """The container's times, to seek by."""
    sizes: Numbers
    keys: Numbers
    packet_of: Numbers
    reordered: bool
    """Whether frames are known to come out in another order, so that some may be skipped."""
    by_dts: bool = False
    """The container has no presentation times, and `stamps` holds decoding times."""
    checksums: Numbers | None = None
    """One for each keyframe, where times alone may not identify a packet after a seek."""
    fingerprints: Numbers | None = None
    """One for each frame, where only a plain decode showed which it is."""
    holes: Collection[int] = ()
    """Packets of which the container has lost a part."""
    frame_of: Numbers = field(init=False)
    """-1 for a packet that shows nothing."""

    def __post_init__(self) -> None:
        self.frame_of = np.full(len(self.pts), -1, np.int64)
        self.frame_of[self.packet_of] = np.arange(len(self.packet_of))

    @cached_property
    def shown_by(self) -> Numbers:
        """For each packet, the last frame that it or an earlier one shows."""
        return np.maximum.accumulate(self.frame_of)

    @cached_property
    def _key_times(self) -> Numbers:
        return self.pts[self.keys]

    def keys_for(self, frames: list[int]) -> list[int]:
        """The leading frames of an open group of pictures need the keyframe before their own."""
        packets = self.packet_of[frames]
        by_place = np.searchsorted(self.keys, packets, side="right")
        by_time = np.searchsorted(self._key_times, self.pts[packets], side="right")
        keys: list[int] = self.keys[np.minimum(by_place, by_time) - 1].tolist()
        return keys

    def runs(self, frames: list[int]) -> list[tuple[int, set[int]]]:
        """The stretches to decode: a keyframe, and the wanted packets that follow from it."""
        runs: list[tuple[int, set[int]]] = []
        reached = -2
        for key, packet in zip(self.keys_for(frames), self.packet_of[frames].tolist()):
            if key > reached + 1:
                runs.append((key, set()))
            runs[-1][1].add(packet)
            reached = max(reached, packet)
        return runs


def build(pts: Numbers, sizes: Numbers, keys: Numbers, shown: NDArray[np.bool_]) -> Index | None:
    """An index, if sorting these packets by time surely gives the frames of a plain decode."""
    packets = np.flatnonzero(shown)
    if not len(packets) or not len(keys) or keys[0] != 0:
        return None
    order = np.argsort(pts[packets], kind="stable")
    packet_of = packets[order]
    moved = np.abs(order - np.arange(len(order))).max()
    if (
        moved > _DEEPEST_REORDERING
        or (np.diff(pts[packet_of]) <= 0).any()
        or (np.diff(pts[keys]) <= 0).any()
        or pts[packet_of[0]] < pts[0]  # It needs a keyframe from before the file starts.
    ):
        return None
    return Index(pts, pts, sizes, keys, packet_of, reordered=bool(moved))


def from_tables(track: mp4.Track, source: Source) -> Index | None:
    """The index of an ordinary MP4 file, without reading its packets."""
    smallest = bitstream.MPEG4_PLACEHOLDER_BYTES if source.codec == "mpeg4" else 0
    countable = source.codec in (*ONE_PICTURE_A_PACKET, "vp9", "mpeg4")
    if not (countable or source.decoder.codec.intra_only) or track.sizes.min() <= smallest:
        return None
    # FFmpeg's own index has the edit list applied: it may end early, and marks what to discard.
    entries, first = source.stream.index_entries, source.peek()
    count = len(entries)
    if first is None or first.pts is None or not first.is_keyframe or count > len(track.pts):
        return None
    samples = range(0, count, max(count // 16, 1))
    if any(entries[number].size != track.sizes[number] for number in (*samples, count - 1)):
        return None
    shown = np.ones(count, bool)
    for end in (range(count), range(count - 1, -1, -1)):
        since_discard = 0
        for number in end:
            since_discard += 1
            if entries[number].is_discard:
                shown[number], since_discard = False, 0
            if since_discard > _DEEPEST_REORDERING:
                break
    pts = track.pts[:count] + (first.pts - track.pts[0])
    return build(pts, track.sizes[:count], track.keys[track.keys < count], shown)
