"""Reads the tables of an ordinary MP4 or MOV file.

FFmpeg demuxes the file, but PyAV shows neither the presentation times in its index nor the
display matrix. Without these tables both would cost a pass over the file and a decoded frame.
Anything unusual gives `None`, and the caller takes that slower way.
"""

import os
import struct
from collections.abc import Iterator
from dataclasses import dataclass
from typing import BinaryIO

import numpy as np
from numpy.typing import NDArray

from zoo_kit.ffmpeg import is_mp4

_PARENT_BOXES = (b"edts", b"mdia", b"minf", b"stbl")
_IDENTITY_MATRIX = struct.pack(">9i", 1 << 16, 0, 0, 0, 1 << 16, 0, 0, 0, 1 << 30)

Extent = tuple[int, int]
"""The positions in the file at which a box's content starts and ends."""


@dataclass(frozen=True)
class SampleTables:
    """The tables of a file's only video track. Packets are numbered in decoding order."""

    sample_type: bytes
    is_upright: bool
    pts: NDArray[np.int64]
    sizes: NDArray[np.int64]
    positions: NDArray[np.int64]
    keyframes: NDArray[np.int64]
    end: int
    """The time at which the last frame ends, in the units of `pts`."""
    edit: tuple[int, float] | None
    """The `pts` at which the edit list starts to play, and for how many seconds it does."""


def read_tables(file: BinaryIO) -> SampleTables | None:
    file_size = file.seek(0, os.SEEK_END)
    if not is_mp4(_content(file, (0, 8))):
        return None
    try:
        movie = next((box for kind, box in _boxes(file, (0, file_size)) if kind == b"moov"), None)
        return _tables_of_movie(file, movie, file_size) if movie else None
    except (KeyError, IndexError, ValueError, struct.error):
        return None


def _tables_of_movie(file: BinaryIO, movie: Extent, file_size: int) -> SampleTables | None:
    children = list(_boxes(file, movie))
    if any(kind == b"mvex" for kind, _ in children):  # The packets are in fragments.
        return None
    tracks = [_leaves(file, box) for kind, box in children if kind == b"trak"]
    videos = [track for track in tracks if _content(file, track[b"hdlr"])[8:12] == b"vide"]
    if len(videos) != 1:
        return None
    boxes = videos[0]

    def box(kind: bytes) -> bytes:
        return _content(file, boxes[kind])

    descriptions, sample_type = struct.unpack_from(">4xI4x4s", box(b"stsd"))
    edits = _edits(box(b"elst")) if b"elst" in boxes else [(0, 0)]
    if descriptions != 1 or len(edits) != 1:
        return None

    size_table = np.frombuffer(box(b"stsz"), ">u4")
    common_size, count = int(size_table[1]), int(size_table[2])
    if not 0 < count <= file_size:
        return None
    if common_size:
        sizes = np.full(count, common_size, np.int64)
    else:
        sizes = size_table[3:][:count].astype(np.int64)

    durations = _expand_runs(box(b"stts"), count)
    pts = np.cumsum(durations) - durations
    end = int(durations.sum())
    if b"ctts" in boxes:
        # Those durations are between decoding times, so only the header says when the last frame ends.
        pts += _expand_runs(box(b"ctts"), count)
        delay = int(pts.min())
        _, stated = _timescale_and_duration(box(b"mdhd"))
        includes_delay = b"elst" not in boxes and stated == delay + end
        end = stated if includes_delay else delay + stated

    keyframes = np.arange(count)
    if b"stss" in boxes:
        keyframes = np.frombuffer(box(b"stss"), ">u4")[2:].astype(np.int64) - 1
    if len(sizes) != count or not len(keyframes) or keyframes.min() < 0 or keyframes.max() >= count:
        return None

    movie_header = _content(file, dict(children)[b"mvhd"])
    is_upright = box(b"tkhd")[-44:-8] == movie_header[-64:-28] == _IDENTITY_MATRIX
    start, length = edits[0]
    timescale, _ = _timescale_and_duration(movie_header)
    edit = (start, length / timescale) if length and timescale else None
    if b"co64" in boxes:
        chunks = np.frombuffer(box(b"co64"), ">i8", offset=8)
    else:
        chunks = np.frombuffer(box(b"stco"), ">u4", offset=8)
    positions = _positions(chunks.astype(np.int64), box(b"stsc"), sizes)
    return SampleTables(sample_type, is_upright, pts, sizes, positions, keyframes, end, edit)


def _positions(
    chunks: NDArray[np.int64], runs: bytes, sizes: NDArray[np.int64]
) -> NDArray[np.int64]:
    """Find each packet in the file. Packets lie end to end in chunks, whose positions are given."""
    first_chunks, counts, _ = np.frombuffer(runs, ">u4", offset=8).reshape(-1, 3).astype(np.int64).T
    packets_in_chunk = counts.repeat(np.diff(first_chunks, append=len(chunks) + 1))
    if packets_in_chunk.sum() != len(sizes):
        raise ValueError("the tables disagree about the number of packets")
    bytes_before = sizes.cumsum() - sizes
    first_packets = packets_in_chunk.cumsum() - packets_in_chunk
    return bytes_before + (chunks - bytes_before[first_packets]).repeat(packets_in_chunk)


def _boxes(file: BinaryIO, parent: Extent) -> Iterator[tuple[bytes, Extent]]:
    position, end = parent
    while position + 8 <= end:
        file.seek(position)
        size, kind = struct.unpack(">I4s", file.read(8))
        start = position + 8
        if size == 1:  # A size of 64 bits follows.
            (size,) = struct.unpack(">Q", file.read(8))
            start += 8
        position = position + size if size else end
        if not start <= position <= end:
            raise ValueError("a box does not fit in its parent")
        yield kind, (start, position)


def _leaves(file: BinaryIO, parent: Extent, depth: int = 0) -> dict[bytes, Extent]:
    """Find the first box of each kind in a track."""
    found: dict[bytes, Extent] = {}
    for kind, box in _boxes(file, parent):
        if kind in _PARENT_BOXES and depth < len(_PARENT_BOXES):
            found = _leaves(file, box, depth + 1) | found
        else:
            found.setdefault(kind, box)
    return found


def _content(file: BinaryIO, box: Extent) -> bytes:
    start, end = box
    file.seek(start)
    return file.read(end - start)


def _expand_runs(box: bytes, total: int) -> NDArray[np.int64]:
    """Expand a table of (count, value) pairs."""
    pairs = np.frombuffer(box, ">i4")[2:].reshape(-1, 2).astype(np.int64)
    if pairs[:, 0].sum() != total:
        raise ValueError("the tables disagree about the number of packets")
    return np.repeat(pairs[:, 1], pairs[:, 0])


def _edits(box: bytes) -> list[tuple[int, int]]:
    """List the start and the length of each segment that an edit list plays, without its pauses."""
    version = box[0]
    edits = struct.iter_unpack(">Qqi" if version else ">Iii", box[8:])
    return [(start, length) for length, start, _ in edits if start != -1]


def _timescale_and_duration(header: bytes) -> tuple[int, int]:
    """Parse the header of a movie or of its media. An unknown duration is -1."""
    version = header[0]
    timescale, duration = struct.unpack_from(">20xIq" if version else ">12xIi", header)
    return timescale, duration
