"""Indexes a stream by demuxing it, and notices packets that the container has lost."""

import zlib
from array import array
from dataclasses import dataclass, field
from typing import NamedTuple

import av
import numpy as np
from av.stream import Discard

from zoo_kit.ffmpeg import reason
from zoo_kit.readers import beat

from . import bitstream, framing, index, joins, transport
from .framing import CUT_SHORT, HOLE, OVERHEAD_BYTES
from .index import Index, Loss, Numbers
from .source import Packet, Source

_TIGHTLY_PACKED = ("matroska", "flv")
_WITHOUT_FRAMING = ("mpegts", "mpeg")
_WITH_DURATIONS = ("matroska", "gif", "apng")


@dataclass
class _Packets:
    stamps: "array[int]" = field(default_factory=lambda: array("q"))
    sizes: "array[int]" = field(default_factory=lambda: array("q"))
    offsets: "array[int]" = field(default_factory=lambda: array("q"))
    clocks: "array[int]" = field(default_factory=lambda: array("q"))
    """In MPEG streams: the decoding time, presentation time and position of each timed packet."""
    latest: tuple[int, int] | None = None
    """The time and the duration of the packet that is shown last."""
    final_duration: int = 0
    """That of the packet that is stored last."""
    shown: list[bool] = field(default_factory=list)
    discarded: list[int] = field(default_factory=list)
    checksums: dict[int, int] = field(default_factory=dict)
    after_gaps: list[int] = field(default_factory=list)
    """Packets that follow bytes which belong to no packet."""
    reached: int = 0
    """Where in the file the last packet ends."""
    timed: bool = True
    countable: bool = True
    holes: set[int] = field(default_factory=set)
    broken: tuple[int, str] | None = None
    """The first packet that cannot be read, and why."""


class Scan(NamedTuple):
    """What one pass over the packets showed."""

    found_index: Index | None
    """`None` where only a decode can tell the frames."""
    loss: Loss | None
    parts: tuple[joins.Part, ...]
    last_ticks: int
    """The duration that the last frame's packet states, or 0."""


def scan(source: Source) -> Scan:
    found = _demux(source)
    dts, pts, positions = np.array(found.clocks, np.int64).reshape(-1, 3).T
    parts = joins.find_parts(dts, pts, positions, source.tick)
    stamps, sizes = np.array(found.stamps, np.int64), np.array(found.sizes, np.int64)
    shown = np.array(found.shown, bool)
    loss = _loss(source, found, stamps, shown) if len(stamps) else None
    trusted = (
        found.timed
        and found.countable
        and not parts
        and not _discards_in_the_middle(found.discarded, shown)
        # Here a gap in time is the only sign of a hole, and the decoder has to confirm it.
        and not (source.format in _WITHOUT_FRAMING and len(time_gaps(np.sort(stamps)[:-8])))
        and not (source.has_only_dts and source.decoder.has_b_frames)
    )
    keys = np.array(list(found.checksums), np.int64)
    result = index.build(stamps, sizes, keys, shown) if trusted else None
    if result:
        result.by_dts, result.holes = source.has_only_dts, found.holes
        result.checksums = np.array(list(found.checksums.values()), np.int64)
    return Scan(result, loss, parts, _last_ticks(source, found))


def _last_ticks(source: Source, found: _Packets) -> int:
    """In other containers than these, FFmpeg only guesses a packet's duration from the rate."""
    if source.format == "mov":  # Its durations lead from one packet to the next as they are stored.
        return found.final_duration
    return found.latest[1] if found.latest and source.format in _WITH_DURATIONS else 0


def time_gaps(times: Numbers) -> Numbers:
    """The positions in sorted times after which at least one frame seems to be missing."""
    steps = np.diff(times)
    return np.flatnonzero(steps > 1.6 * np.median(steps)) if len(steps) else steps


def _demux(source: Source) -> _Packets:
    found = _Packets()
    found.countable = bool(source.decoder.codec.intra_only) or source.codec in (
        index.ONE_PICTURE_A_PACKET + index.HEADER_TELLS
    )
    if not source.untouched or source.first_packet:
        source.reopen()
    source.untouched = False
    account = source.format in _TIGHTLY_PACKED
    others = [s for s in source.container.streams if account and s.index != source.stream.index]
    for stream in others:
        stream.discard = Discard.default
    try:
        for packet in source.container.demux(source.stream, *others):
            beat()
            if not packet.size:
                continue
            if account and packet.pos is not None:
                if found.reached and packet.pos - found.reached > OVERHEAD_BYTES:
                    found.after_gaps.append(len(found.sizes))
                found.reached = max(packet.pos, found.reached) + packet.size
                if source.has_side_alpha:
                    found.reached += sum(extra.data_size for extra in packet.iter_sidedata())
            if packet.stream_index == source.stream.index:
                _note(found, packet, source)
    except av.FFmpegError as error:
        cause = f"the container is damaged ({reason(error)})"
        found.broken = found.broken or (len(found.sizes), cause)
    for stream in others:
        stream.discard = Discard.all
    return found


def _note(found: _Packets, packet: Packet, source: Source) -> None:
    number = len(found.sizes)
    if not number:
        source.first_packet = packet
    stamp = packet.dts if source.has_only_dts else packet.pts
    pictures: int | None = 1
    if source.codec in index.HEADER_TELLS:
        pictures = bitstream.pictures_shown(source.codec, bytes(packet))
    found.timed &= stamp is not None
    found.countable &= pictures in (0, 1) and not (number and packet.has_sidedata("new_extradata"))
    found.stamps.append(stamp or 0)
    found.sizes.append(packet.size)
    found.offsets.append(packet.pos or 0)
    found.shown.append(pictures != 0 and not packet.is_discard)
    if packet.is_discard:
        found.discarded.append(number)
    elif stamp is not None:
        found.final_duration = packet.duration or 0
        if found.latest is None or stamp > found.latest[0]:
            found.latest = stamp, found.final_duration
    if source.format in _WITHOUT_FRAMING and stamp is not None and packet.dts is not None:
        found.clocks.extend((packet.dts, stamp, packet.pos or 0))
    if packet.is_keyframe:
        found.checksums[number] = zlib.crc32(memoryview(packet))
    # Joined transport streams flag a packet at each seam, though nothing is lost there.
    if packet.is_corrupt and source.format not in _WITHOUT_FRAMING:
        found.broken = found.broken or (number, CUT_SHORT)


def _discards_in_the_middle(discarded: list[int], shown: np.ndarray) -> bool:
    """An edit list of several stretches: the decoder's state carries over from one to the next."""
    before = np.cumsum(shown)[discarded]
    return bool(((before > 0) & (before < shown.sum())).any())


def _loss(source: Source, found: _Packets, stamps: Numbers, shown: np.ndarray) -> Loss | None:
    count, entries = len(stamps), source.stream.index_entries
    suspects = [found.broken] if found.broken else []
    promised = 0
    if source.format in ("mov", "avi") and len(entries) > count:
        listed = [entry.size for entry in entries if entry.size]
        if len(listed) > count:
            lost = (number for number, size in enumerate(found.sizes) if size != listed[number])
            first = next(lost, count)
            suspects.append((first, CUT_SHORT if first >= count - 1 else HOLE))
            promised = len(listed) - len(found.discarded)
    if found.timed:
        times = np.sort(stamps)
        gaps = time_gaps(times)
        near = (n for n in found.after_gaps if (np.abs(gaps - n) <= 8).any())
        suspects += [(number, HOLE) for number in near]
        expected = _frames_in_header(source, times)
        if expected > count and (cause := framing.early_end(source, found.reached)):
            suspects.append((count, cause))
            promised = max(promised, expected)
    if source.format == "mpegts":
        suspects += _lost_cells(source, found, stamps)
    if not suspects:
        return None
    number, cause = min(suspects)
    # The packet before may be partly gone, and lost frames may be due before those just read.
    sound = max(number - 1 - 4 * source.decoder.reorder_depth, 0)
    return Loss(int(shown[:sound].sum()), cause, promised)


def _lost_cells(source: Source, found: _Packets, stamps: Numbers) -> list[tuple[int, str]]:
    """Where a transport stream has lost frames. A packet that has lost only a part is a hole."""
    fault, jumps = transport.inspect(source)
    offsets = np.maximum.accumulate(np.array(found.offsets))
    lost = [(int(np.searchsorted(offsets, fault[0], side="right")), fault[1])] if fault else []
    for jump in jumps:
        number = int(np.searchsorted(offsets, jump.position, side="right")) - 1
        is_a_seam = jump.starts_a_packet and number in found.checksums
        if is_a_seam and jump.restarts:
            continue
        # The ends of the stretch are left out, as reordered frames from outside it belong there.
        start, stop = max(number - 16, 0), number + 16
        times = np.sort(stamps[start:stop])[8 if start else 0 : -8 if stop < len(stamps) else None]
        if not found.timed or len(time_gaps(times)):
            lost.append((number, HOLE))
        elif not is_a_seam:
            found.holes.add(number - jump.starts_a_packet)
    return lost


def _frames_in_header(source: Source, times: Numbers) -> int:
    if source.stream.frames or len(times) < 2 or times[-1] == times[0]:
        return source.stream.frames or len(times) + 1
    rate = source.stream.average_rate or (len(times) - 1) / float(int(np.ptp(times)) * source.tick)
    return round((source.container.duration or 0) / av.time_base * rate)
