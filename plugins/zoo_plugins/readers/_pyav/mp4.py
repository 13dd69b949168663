"""Reads the timing tables of an ordinary MP4 or MOV file.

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

_PARENTS = (b"edts", b"mdia", b"minf", b"stbl")
_IDENTITY = struct.pack(">9i", 1 << 16, 0, 0, 0, 1 << 16, 0, 0, 0, 1 << 30)

Extent = tuple[int, int]


@dataclass(frozen=True)
class Track:
    """The only video track of a file. Arrays have an item for each packet, in decoding order."""

    sample_type: bytes
    upright: bool
    pts: NDArray[np.int64]
    sizes: NDArray[np.int64]
    keys: NDArray[np.int64]


def video_track(file: BinaryIO) -> Track | None:
    size = file.seek(0, os.SEEK_END)
    if not is_mp4(_content(file, (0, 8))):
        return None
    try:
        movie = next((box for kind, box in _boxes(file, (0, size)) if kind == b"moov"), None)
        return _only_video_track(file, movie, size) if movie else None
    except (KeyError, IndexError, ValueError, struct.error):
        return None


def _only_video_track(file: BinaryIO, movie: Extent, size: int) -> Track | None:
    children = list(_boxes(file, movie))
    if any(kind == b"mvex" for kind, _ in children):  # The packets are in fragments.
        return None
    tracks = [_leaves(file, box) for kind, box in children if kind == b"trak"]
    videos = [track for track in tracks if _content(file, track[b"hdlr"])[8:12] == b"vide"]
    if len(videos) != 1:
        return None
    boxes = videos[0]
    descriptions, sample_type = struct.unpack_from(">4xI4x4s", _content(file, boxes[b"stsd"]))
    if descriptions != 1 or (b"elst" in boxes and not _is_one_edit(_content(file, boxes[b"elst"]))):
        return None

    table = np.frombuffer(_content(file, boxes[b"stsz"]), ">u4")
    count = int(table[2])
    if not 0 < count <= size:
        return None
    sizes = np.full(count, table[1], np.int64) if table[1] else table[3:][:count].astype(np.int64)
    durations = _runs(_content(file, boxes[b"stts"]), count)
    pts = np.cumsum(durations) - durations
    if b"ctts" in boxes:
        pts += _runs(_content(file, boxes[b"ctts"]), count)
    keys = np.arange(count)
    if b"stss" in boxes:
        keys = np.frombuffer(_content(file, boxes[b"stss"]), ">u4")[2:].astype(np.int64) - 1
    if len(sizes) != count or not len(keys) or keys.min() < 0 or keys.max() >= count:
        return None
    upright = (
        _content(file, boxes[b"tkhd"])[-44:-8] == _IDENTITY
        and _content(file, dict(children)[b"mvhd"])[-64:-28] == _IDENTITY
    )
    return Track(sample_type, upright, pts, sizes, keys)


def _boxes(file: BinaryIO, extent: Extent) -> Iterator[tuple[bytes, Extent]]:
    position, end = extent
    while position + 8 <= end:
        file.seek(position)
        size, kind = struct.unpack(">I4s", file.read(8))
        start = position + 8
        if size == 1:
            (size,), start = struct.unpack(">Q", file.read(8)), start + 8
        position = position + size if size else end
        if not start <= position <= end:
            raise ValueError("a box does not fit in its parent")
        yield kind, (start, position)


def _leaves(file: BinaryIO, extent: Extent, depth: int = 0) -> dict[bytes, Extent]:
    """The first box of each kind in a track."""
    found: dict[bytes, Extent] = {}
    for kind, box in _boxes(file, extent):
        is_parent = kind in _PARENTS and depth < len(_PARENTS)
        found = (_leaves(file, box, depth + 1) if is_parent else {kind: box}) | found
    return found


def _content(file: BinaryIO, extent: Extent) -> bytes:
    file.seek(extent[0])
    return file.read(extent[1] - extent[0])


def _runs(box: bytes, total: int) -> NDArray[np.int64]:
    """Expand a table of (count, value) pairs."""
    pairs = np.frombuffer(box, ">i4")[2:].reshape(-1, 2).astype(np.int64)
    if pairs[:, 0].sum() != total:
        raise ValueError("the tables disagree about the number of packets")
    return np.repeat(pairs[:, 1], pairs[:, 0])


def _is_one_edit(box: bytes) -> bool:
    """Whether an edit list plays one stretch of the track, perhaps after a pause."""
    edits = struct.iter_unpack(">Qqi" if box[0] else ">Iii", box[8:])
    return sum(start != -1 for _, start, _ in edits) == 1
