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
    end: int
    """The time at which its last frame ends, like `pts`."""
    edit: tuple[int, float] | None
    """The time at which the edit list starts to play, like `pts`, and for how many seconds."""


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
    edits = _edits(_content(file, boxes[b"elst"])) if b"elst" in boxes else [(0, 0)]
    if descriptions != 1 or len(edits) != 1:
        return None

    table = np.frombuffer(_content(file, boxes[b"stsz"]), ">u4")
    count = int(table[2])
    if not 0 < count <= size:
        return None
    sizes = np.full(count, table[1], np.int64) if table[1] else table[3:][:count].astype(np.int64)
    durations = _runs(_content(file, boxes[b"stts"]), count)
    pts = np.cumsum(durations) - durations
    end = int(durations.sum())
    if b"ctts" in boxes:
        # Those durations are between decoding times, so only the header has that of what is shown.
        pts += _runs(_content(file, boxes[b"ctts"]), count)
        delay, (_, stated) = int(pts.min()), _clock(_content(file, boxes[b"mdhd"]))
        counts_the_delay = b"elst" not in boxes and stated == delay + end
        end = stated if counts_the_delay else delay + stated
    keys = np.arange(count)
    if b"stss" in boxes:
        keys = np.frombuffer(_content(file, boxes[b"stss"]), ">u4")[2:].astype(np.int64) - 1
    if len(sizes) != count or not len(keys) or keys.min() < 0 or keys.max() >= count:
        return None
    header = _content(file, dict(children)[b"mvhd"])
    upright = _content(file, boxes[b"tkhd"])[-44:-8] == _IDENTITY and header[-64:-28] == _IDENTITY
    (start, length), (timescale, _) = edits[0], _clock(header)
    edit = (start, length / timescale) if length and timescale else None
    return Track(sample_type, upright, pts, sizes, keys, end, edit)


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


def _edits(box: bytes) -> list[tuple[int, int]]:
    """The start and the length of each segment that an edit list plays, without its pauses."""
    edits = struct.iter_unpack(">Qqi" if box[0] else ">Iii", box[8:])
    return [(start, length) for length, start, _ in edits if start != -1]


def _clock(header: bytes) -> tuple[int, int]:
    """The ticks in a second and the duration, of a movie or its media. If unknown, that is -1."""
    timescale, duration = struct.unpack_from(">20xIq" if header[0] else ">12xIi", header)
    return timescale, duration
