"""Opens a media file with PyAV, in such a way that the file cannot make FFmpeg open another."""

from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache
from typing import Any, BinaryIO

import av
from av.container import InputContainer
from av.stream import Stream
from av.video.reformatter import ColorRange

from zoo_core import DecodeError
from zoo_kit import limits
from zoo_kit._interrupts import CallbackFile, file_errors
from zoo_kit._kernel import LUMA_WEIGHTS, PixelFormat, Planes
from zoo_kit.errors import CutOff, outside_kind
from zoo_kit.files import sparing

__all__ = [
    "decoder_pixel_limit", "demux", "file_errors", "is_mp4", "open_container", "packet_of",
    "planes_of", "reason",
]  # fmt: skip

_FIRST_BOXES = (b"ftyp", b"moov", b"mdat", b"wide", b"free", b"skip")
# With no protocol allowed, a playlist under a video's name cannot make FFmpeg open anything.
_NO_PROTOCOLS = {"protocol_whitelist": "none"}
# With no decoder allowed, probing reads one packet and decodes nothing.
_NO_PROBING = {"codec_whitelist": "none", "probesize": "32", "analyzeduration": "1"}
_NO_PARSER = {"fflags": "+noparse+nofillin"}
# HMDB51's tags are not UTF-8. av 18 has to be told to put up with that; av 19 always does.
_LENIENT_TAGS: Any = {"metadata_errors": "ignore"} if av.__version__.startswith("18.") else {}
_SUBSAMPLING = {
    f"{family}{sampling}p": rows_and_columns
    for family in ("yuv", "yuvj", "yuva")
    for sampling, rows_and_columns in
    {420: (2, 2), 422: (1, 2), 444: (1, 1), 440: (2, 1), 411: (1, 4), 410: (4, 4)}.items()
}  # fmt: skip
_PLANE_ORDER = {"gray": (0, 0, 0), "rgb24": (0, 0, 0), "gbrp": (2, 0, 1)}
"""For the formats that are not YUV, the planes that hold red, green and blue."""


def open_container(
    path: str, file: BinaryIO, *, probe: bool = True, format: str | None = None
) -> InputContainer:
    """Open any media file. This is the only way in which FFmpeg is given input."""
    file.seek(0)
    options = {**_NO_PROTOCOLS, "max_pixels": decoder_pixel_limit()}
    if not format and not probe:
        format = "mov"
    if format:
        options |= _NO_PROBING
    if format == "mov":
        options |= _NO_PARSER
    source: Any = CallbackFile(file)
    try:
        with file_errors():
            container: InputContainer = av.open(source, "r", format, options, **_LENIENT_TAGS)
    except (av.FFmpegError, EOFError) as error:
        with sparing(path):
            detail = reason(error)
        file.seek(0)
        if is_mp4(file.read(8)):
            cause = "its MP4 index (moov) is missing or damaged; the file may be cut short"
            raise CutOff(f"{path}: {cause} ({detail})") from None
        cause = "it is not a media file, or its header is damaged"
        raise DecodeError(f"{path}: {cause} ({detail})") from None
    return container


def demux(container: InputContainer, *streams: Stream) -> "Iterator[av.Packet[Any]]":
    """Yield the packets of some streams, and then an empty one for each."""
    # After the last of those, av 18 fails if a stream has appeared in mid-file, as in a broadcast.
    with suppress(IndexError):
        yield from container.demux(*streams)


def packet_of(data: bytes | memoryview) -> "av.Packet[Any]":
    """Copy bytes into a packet, which has the padding that a decoder may read past its end."""
    packet: av.Packet[Any] = av.Packet(len(data))
    packet.update(data)
    return packet


def planes_of(frame: av.VideoFrame, *, smooth_chroma: bool = False) -> Planes | None:
    """Describe a frame for a `ClipWriter`, if it is 8-bit planar YUV, grey or RGB."""
    name, height, width = frame.format.name, frame.height, frame.width
    format = _pixel_format(name, frame.colorspace, frame.color_range, height, width, smooth_chroma)
    if format is None:
        return None
    planes = frame.planes
    first, second, third = _PLANE_ORDER.get(name, (0, 1, 2))
    a, b, c = planes[first], planes[second], planes[third]
    addresses = a.buffer_ptr, a.line_size, b.buffer_ptr, b.line_size, c.buffer_ptr, c.line_size
    return Planes(format, addresses, frame)


@lru_cache(maxsize=64)
def _pixel_format(
    name: str, matrix: int, color_range: int, height: int, width: int, smooth_chroma: bool
) -> PixelFormat | None:
    if name in _PLANE_ORDER:
        return PixelFormat(height, width, 3 if name == "rgb24" else 1)
    if name not in _SUBSAMPLING or matrix not in LUMA_WEIGHTS:
        return None
    full_range = name.startswith("yuvj") or color_range == ColorRange.JPEG
    return PixelFormat(height, width, 1, _SUBSAMPLING[name], matrix, full_range, smooth_chroma)


def decoder_pixel_limit() -> str:
    """Return FFmpeg's `max_pixels`. It is twice our limit on frames, as FFmpeg counts padding."""
    return str(min(2 * limits.max_frame_pixels() + 2**16, 2**31 - 1))


def reason(error: Exception) -> str:
    """Describe the damage that an error reports. Raise it if it shows none, as a lack of memory."""
    if outside_kind(error):
        raise error
    return str(getattr(error, "strerror", None) or error)


def is_mp4(header: bytes) -> bool:
    return header[4:8] in _FIRST_BOXES
