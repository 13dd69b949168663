"""Finds damage that shows in a container's bytes. FFmpeg skips over it and tells only its log."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import BinaryIO, NamedTuple

import numpy as np
from numpy.typing import NDArray

from zoo_core import DecodeError
from zoo_kit.errors import CutOff
from zoo_kit.readers import beat

from .source import Demuxer, PacketSource

CUT_SHORT = "the file is cut short"
HOLE = "it is damaged: packets are missing in the middle of the file"
OVERHEAD_BYTES = 96
"""This is more than Matroska or FLV puts between two packets."""

_MATROSKA_SEGMENT = bytes.fromhex("18538067")
_MATROSKA_TRAILERS = [bytes.fromhex(x) for x in ("1c53bb6b", "1254c367", "114d9b74", "1941a469")]
_AVI_CHUNK = re.compile(rb"\d\d(d[bc]|wb)")
_AVI_INDEX_ENTRY_BYTES = 16
_TS_SYNC_BYTE = 0x47
_TS_PACKET_BYTES = 188
_TS_STRIDES = (188, 192, 204)
"""Some files add a timecode or error correction to each transport packet."""
_TS_HEADER_BYTES = 6


class Damaged(Exception):
    """The stream is damaged on the way to a wanted frame. It becomes an error of the class `kind`."""

    def __init__(self, cause: str, kind: type[DecodeError] = DecodeError) -> None:
        super().__init__(cause)
        self.kind = kind


class WrongIndex(Exception):
    """The decoder disagrees with the index."""


class PacketLoss(NamedTuple):
    """Packets are missing, so the numbers of the frames from `first_frame` on are unknown."""

    first_frame: int
    cause: str
    stated_frames: int = 0
    """The frame count that the header gives, if it does."""

    @property
    def kind(self) -> type[DecodeError]:
        return CutOff if self.cause is CUT_SHORT else DecodeError


class CounterJump(NamedTuple):
    """A break in the counter of a video's transport packets, which runs from 0 to 15 and again."""

    position: int
    starts_a_frame: bool
    restarts: bool
    """Whether it and the programme table's counter start again, as where two files were joined."""
    repeats: bool
    """Whether the packet has the header of the one before, as it was sent twice."""
    follows_a_whole_frame: bool
    """Whether the packet before it is filled up with stuffing, as the last of a frame is."""


@contextmanager
def raw_file(source: PacketSource) -> Iterator[tuple[BinaryIO, int]]:
    """Give the file and its size, and then restore the position that FFmpeg expects."""
    position = source.file.tell()
    try:
        yield source.file, source.file.seek(0, os.SEEK_END)
    finally:
        if not source.file.closed:  # After Ctrl-C, this may run as late as garbage collection.
            source.file.seek(position)


def mp4_is_cut_short(source: Demuxer) -> bool:
    """Whether an MP4's index points past the end of the file."""
    entries = source.stream.index_entries
    with raw_file(source) as (_, size):
        return len(entries) > 0 and entries[-1].pos + entries[-1].size > size


def cause_of_early_end(source: Demuxer, packets_end: int) -> str | None:
    """Say why there are fewer packets than the header states, if the file's bytes show it."""
    with raw_file(source) as (file, size):
        declared = _declared_size(file, source.format)
        if declared > size:
            file.seek(max(size - _AVI_INDEX_ENTRY_BYTES, 0))
            has_its_end = source.format == "avi" and _AVI_CHUNK.match(file.read())
            return HOLE if has_its_end else CUT_SHORT
        if source.format != "matroska" or (declared or size) - packets_end <= OVERHEAD_BYTES:
            return None
        # Matroska ends with its packets or an index. Anything else is what a hole left.
        file.seek(max(packets_end - OVERHEAD_BYTES, 0))
        nearby = file.read(16 * OVERHEAD_BYTES)
        return None if any(element in nearby for element in _MATROSKA_TRAILERS) else HOLE


def _declared_size(file: BinaryIO, format: str) -> int:
    """Read the file size from the header. It is 0 for a file that was written as a stream."""
    file.seek(0)
    header = file.read(1024)
    if format == "avi":
        size = int.from_bytes(header[4:8], "little")
        return 0 if size == 2**32 - 1 else size + 8
    if format == "matroska" and _MATROSKA_SEGMENT in header[:1000]:
        start = header.index(_MATROSKA_SEGMENT) + len(_MATROSKA_SEGMENT)
        width = 9 - header[start].bit_length()
        unknown = (1 << (7 * width)) - 1
        size = int.from_bytes(header[start : start + width]) & unknown
        return 0 if size == unknown else start + width + size
    if format == "flv":
        value = header.partition(b"\x08filesize\0")[2][:8]
        return int(np.nan_to_num(np.frombuffer(value.ljust(8), ">f8")[0]))
    return 0


def inspect_transport_stream(
    source: Demuxer,
) -> tuple[tuple[int, str] | None, list[CounterJump]]:
    """Find where the transport packets first break off and why, and the jumps before that."""
    with raw_file(source) as (file, size):
        file.seek(0)
        grid = _transport_grid(file.read(4096))
        if grid is None:
            return None, []
        start, stride = grid
        headers = [np.empty((0, _TS_HEADER_BYTES), np.uint8)]
        fault = None
        position = file.seek(start)
        while chunk := file.read(4096 * stride):
            padding = bytes(-len(chunk) % stride)
            packets = np.frombuffer(chunk + padding, np.uint8).reshape(-1, stride)
            out_of_sync = np.flatnonzero(packets[:, 0] != _TS_SYNC_BYTE)
            intact = int(out_of_sync[0]) if len(out_of_sync) else len(packets)
            headers.append(packets[:intact, :_TS_HEADER_BYTES].copy())
            if intact < len(packets):
                rest = chunk[intact * stride :]
                is_last_chunk = position + len(chunk) == size
                is_padding = is_last_chunk and len(set(rest)) == 1 and len(rest) < 4096
                if not is_padding:
                    fault = position + intact * stride, HOLE
                break
            position += len(chunk)
            beat()
        else:
            if 0 < (size - start) % stride < _TS_PACKET_BYTES:
                fault = size, CUT_SHORT
    return fault, _counter_jumps(np.concatenate(headers), source.stream.id, start, stride)


def _transport_grid(head: bytes) -> tuple[int, int] | None:
    """Find the position of the first transport packet, and the distance between packets."""
    for start in range(min(len(head), 1024)):
        for stride in _TS_STRIDES:
            if set(head[start::stride]) == {_TS_SYNC_BYTE}:
                return start, stride
    return None


def _counter_jumps(
    headers: NDArray[np.uint8], video_id: int, start: int, stride: int
) -> list[CounterJump]:
    ids = ((headers[:, 1].astype(np.uint16) & 31) << 8) | headers[:, 2]
    counters = headers[:, 3] & 15
    has_payload = (headers[:, 3] & 16) > 0
    video_packets = np.flatnonzero((ids == video_id) & has_payload)
    is_broken = (np.diff(counters[video_packets]) & 15) != 1
    broken, before = video_packets[1:][is_broken], video_packets[:-1][is_broken]
    if 2 * len(broken) > len(video_packets):  # This muxer does not count.
        return []
    programme_tables = np.flatnonzero(ids == 0)
    jumps = []
    for packet, previous in zip(broken.tolist(), before.tolist()):
        _, flags, _, control, adaptation_length, adaptation_flags = headers[packet].tolist()
        is_announced = control & 32 and adaptation_length and adaptation_flags & 128
        last_table = programme_tables[: np.searchsorted(programme_tables, packet)][-1:]
        restarts = is_announced or not (counters[packet] or counters[last_table].any())
        is_stuffed = _is_stuffed(headers[previous].tolist())
        position = start + packet * stride
        repeats = bool((headers[packet] == headers[previous]).all())
        jumps.append(CounterJump(position, bool(flags & 64), bool(restarts), repeats, is_stuffed))
    return jumps


def _is_stuffed(header: list[int]) -> bool:
    """Whether a transport packet has an adaptation field that is longer than its content needs."""
    *_, control, length, flags = header
    if not control & 32:
        return False
    has_a_clock_reference = flags & 16
    return not flags or length != (7 if has_a_clock_reference else 1)
