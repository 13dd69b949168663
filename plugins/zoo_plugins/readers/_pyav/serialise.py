"""Stores what the first open of a stream found out, for the index cache.

The bytes are a table of sizes, then the arrays, each aligned so that it can be used in place, and
then JSON. That has only what files that are encoded alike have in common, so it is parsed once.
"""

import json
import struct
from functools import lru_cache
from typing import Any, BinaryIO, NamedTuple

import av
import numpy as np

from zoo_kit.readers import Orientation

from .index import FrameIndex, Integers
from .properties import Display, StreamProperties
from .scan import JoinedStream
from .sequential import FullDecode
from .source import Header
from .stream import FrameStream

FORMAT = f"pyav 7, av {av.__version__}, FFmpeg {av.ffmpeg_version_info}"
"""Raise the number with any change to the format, or to what is found."""
_INDEX_ARRAYS = (
    "pts", "seek_times", "sizes", "positions", "keyframes", "packet_of", "frame_of", "checksums",
    "frame_checksums",
)  # fmt: skip
_ARRAYS = (*_INDEX_ARRAYS, "decoded_pts")
_SIZES = struct.Struct(f"{1 + 2 * len(_ARRAYS)}q")
"""The number of frames in a full decode, and then each array's length and bytes per item."""
_FITS_IN_32_BITS = 2**30
"""Below this, the difference of two numbers fits too."""


class _Facts(NamedTuple):
    properties: StreamProperties
    header: Header
    joined: tuple[JoinedStream, ...]
    reads_by_offset: bool
    index_flags: dict[str, Any]


def to_bytes(stream: FrameStream, properties: StreamProperties) -> bytes:
    index, full_decode = stream.index, stream.full_decode
    arrays: dict[str, Integers | memoryview | None] = {
        "decoded_pts": full_decode.pts if full_decode else None
    }
    flags = {}
    if index:
        flags = {"is_reordered": index.is_reordered, "seeks_by_dts": index.seeks_by_dts}
        arrays |= {name: getattr(index, name) for name in _INDEX_ARRAYS}
        if index.seek_times is index.pts:
            del arrays["seek_times"]
        if not stream.reads_by_offset:
            del arrays["positions"]

    sizes = [len(full_decode.is_damaged) if full_decode else 0]
    chunks = []
    for values in map(arrays.get, _ARRAYS):
        if values is None:
            sizes += [0, 0]
            continue
        fits = np.abs(values).max(initial=0) < _FITS_IN_32_BITS
        narrowed = np.asarray(values, np.int32 if fits else np.int64)
        sizes += [len(narrowed), narrowed.itemsize]
        chunks += [narrowed.tobytes(), bytes(-narrowed.nbytes % 8)]
    facts = _Facts(properties, stream.header, stream.joined, stream.reads_by_offset, flags)
    return b"".join([_SIZES.pack(*sizes), *chunks, json.dumps(facts).encode()])


def from_bytes(
    data: bytes, path: str, file: BinaryIO, threads: int, *, alpha: bool
) -> tuple[FrameStream, StreamProperties]:
    decoded_frames, *sizes = _SIZES.unpack_from(data)
    memory, position = memoryview(data), _SIZES.size
    arrays: dict[str, Any] = {}
    for name, length, item_bytes in zip(_ARRAYS, sizes[::2], sizes[1::2]):
        if item_bytes:
            end = position + length * item_bytes
            arrays[name] = memory[position:end].cast("i" if item_bytes == 4 else "q")
            position = end + -end % 8
    properties, header, joined, reads_by_offset, index_flags = _parse_facts(data[position:])

    stream = FrameStream(path, file, threads, header, alpha=alpha)
    stream.joined = joined
    decoded_pts = arrays.pop("decoded_pts", None)
    if decoded_frames:
        pts = None if decoded_pts is None else np.asarray(decoded_pts)
        stream.full_decode = FullDecode(pts, np.zeros(decoded_frames, bool), None)
    if index_flags:
        arrays.setdefault("seek_times", arrays["pts"])
        stream.index = FrameIndex(**arrays, **index_flags)
    if reads_by_offset:
        stream.use_offsets((properties.height, properties.width))
    return stream, properties


@lru_cache(maxsize=64)
def _parse_facts(text: bytes) -> _Facts:
    stored, header, joined, reads_by_offset, index_flags = json.loads(text)
    height, width, fps, last_duration, orientation, display = stored
    properties = StreamProperties(
        height, width, fps, last_duration, Orientation(*orientation), Display(*display)
    )
    joined = tuple(JoinedStream(*values) for values in joined)
    return _Facts(properties, Header(*header), joined, reads_by_offset, index_flags)
