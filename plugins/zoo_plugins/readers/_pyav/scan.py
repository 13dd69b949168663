"""Indexes a stream by demuxing it, and notices packets that the container has lost."""

import os
import zlib
from array import array
from dataclasses import dataclass, field
from typing import BinaryIO

import av
import numpy as np
from av.stream import Discard

from zoo_plugins.readers._pyav import bitstream, index
from zoo_plugins.readers._pyav.index import Index, Loss, Numbers
from zoo_plugins.readers._pyav.source import Packet, Source, reason

_WITHOUT_PTS = ("avi", "asf")
_TIGHTLY_PACKED = ("matroska", "flv")
_WITHOUT_FRAMING = ("mpegts", "mpeg")
_OVERHEAD_BYTES = 96
_MATROSKA_TRAILERS = [bytes.fromhex(x) for x in ("1c53bb6b", "1254c367", "114d9b74", "1941a469")]
_CUT_SHORT = "the file is cut short"
_HOLE = "packets are missing in the middle of the file"


@dataclass
class _Packets:
    stamps: "array[int]" = field(default_factory=lambda: array("q"))
    sizes: "array[int]" = field(default_factory=lambda: array("q"))
    shown: list[bool] = field(default_factory=list)
    discarded: list[int] = field(default_factory=list)
    checksums: dict[int, int] = field(default_factory=dict)
    after_gaps: list[int] = field(default_factory=list)
    """Packets that follow bytes which belong to no packet."""
    reached: int = 0
    """Where in the file the last packet ends."""
    timed: bool = True
    countable: bool = True
    broken: tuple[int, str] | None = None
    """The first packet that cannot be read, and why."""


def scan(source: Source) -> tuple[Index | None, Loss | None]:
    """The index is `None` where only a decode can tell the frames."""
    found = _demux(source)
    stamps, sizes = np.array(found.stamps, np.int64), np.array(found.sizes, np.int64)
    shown = np.array(found.shown, bool)
    loss = _loss(source, found, stamps, shown) if len(stamps) else None
    trusted = (
        found.timed
        and found.countable
        and not _discards_in_the_middle(found.discarded, shown)
        # Here a gap in time is the only sign of a hole, and the decoder has to confirm it.
        and not (source.format in _WITHOUT_FRAMING and len(time_gaps(np.sort(stamps))))
        and not (source.format in _WITHOUT_PTS and source.decoder.has_b_frames)
    )
    keys = np.array(list(found.checksums), np.int64)
    result = index.build(stamps, sizes, keys, shown) if trusted else None
    if result:
        result.by_dts, result.checksums = source.format in _WITHOUT_PTS, found.checksums
    return result, loss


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
            if not packet.size:
                continue
            if account and packet.pos is not None:
                if found.reached and packet.pos - found.reached > _OVERHEAD_BYTES:
                    found.after_gaps.append(len(found.sizes))
                found.reached = max(packet.pos, found.reached) + packet.size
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
    stamp = packet.dts if source.format in _WITHOUT_PTS else packet.pts
    pictures: int | None = 1
    if source.codec in index.HEADER_TELLS:
        pictures = bitstream.pictures_shown(source.codec, bytes(packet))
    found.timed &= stamp is not None
    found.countable &= pictures in (0, 1) and not (number and packet.has_sidedata("new_extradata"))
    found.stamps.append(stamp or 0)
    found.sizes.append(packet.size)
    found.shown.append(pictures != 0 and not packet.is_discard)
    if packet.is_discard:
        found.discarded.append(number)
    if packet.is_keyframe:
        found.checksums[number] = zlib.crc32(memoryview(packet))
    # Joined transport streams flag a packet at each seam, though nothing is lost there.
    if packet.is_corrupt and source.format not in _WITHOUT_FRAMING:
        found.broken = found.broken or (number, _CUT_SHORT)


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
            suspects.append((first, _CUT_SHORT if first >= count - 1 else _HOLE))
            promised = len(listed) - len(found.discarded)
    if found.timed:
        times = np.sort(stamps)
        gaps = time_gaps(times)
        near = (n for n in found.after_gaps if (np.abs(gaps - n) <= 8).any())
        suspects += [(number, _HOLE) for number in near]
        expected = _frames_in_header(source, times)
        if expected > count and (cause := _early_end(source, found.reached)):
            suspects.append((count, cause))
            promised = max(promised, expected)
    if not suspects:
        return None
    number, cause = min(suspects)
    # The packet before may be partly gone, and lost frames may be due before those just read.
    sound = max(number - 1 - 4 * source.decoder.reorder_depth, 0)
    return Loss(int(shown[:sound].sum()), cause, promised)


def _frames_in_header(source: Source, times: Numbers) -> int:
    if source.stream.frames or len(times) < 2 or times[-1] == times[0]:
        return source.stream.frames or len(times) + 1
    rate = source.stream.average_rate or (len(times) - 1) / float(int(np.ptp(times)) * source.tick)
    return round((source.container.duration or 0) / av.time_base * rate)


def _early_end(source: Source, reached: int) -> str | None:
    """Why the packets ended before the header says they should, if the file shows a reason."""
    file = source.file
    position = file.tell()
    try:
        size = file.seek(0, os.SEEK_END)
        declared = _declared_size(file, source)
        if declared > size:
            return _CUT_SHORT
        # Matroska ends with its packets or a small index. More than that is what a hole left.
        unread = size - reached if source.format == "matroska" else 0
        return _HOLE if unread > _OVERHEAD_BYTES and not _is_index(file, reached) else None
    finally:
        file.seek(position)


def _is_index(file: BinaryIO, position: int) -> bool:
    """Whether one of the elements that follow Matroska's last packet starts about here."""
    file.seek(max(position - _OVERHEAD_BYTES, 0))
    nearby = file.read(16 * _OVERHEAD_BYTES)
    return any(element in nearby for element in _MATROSKA_TRAILERS)


def _declared_size(file: BinaryIO, source: Source) -> int:
    """The size that the header gives, or 0. A file that was written as a stream gives none."""
    file.seek(0)
    header = file.read(1024)
    if source.format == "avi":
        size = int.from_bytes(header[4:8], "little")
        return 0 if size == 2**32 - 1 else size + 8
    if source.format == "matroska" and (at := header.find(b"\x18\x53\x80\x67") + 4) >= 4:
        width = 9 - header[at].bit_length()
        unknown = (1 << 7 * width) - 1
        size = int.from_bytes(header[at : at + width]) & unknown
        return 0 if size == unknown else at + width + size
    if source.format == "flv" and (at := header.find(b"\x08filesize\0")) >= 0:
        return int(np.nan_to_num(np.frombuffer(header[at + 10 : at + 18].ljust(8), ">f8")[0]))
    return 0
