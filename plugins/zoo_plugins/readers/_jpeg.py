"""Decodes ordinary JPEGs with little overhead, and parses the segments before their pixel data."""

import re
import struct
import threading
from collections.abc import Iterator
from typing import cast

import av

from zoo_kit import limits
from zoo_kit.ffmpeg import packet_of, planes_of
from zoo_kit.readers import ClipWriter, Pixels, Planes

try:
    import simplejpeg
except ImportError:  # It has no wheel for the newest Python.
    simplejpeg = None

_START, _END = b"\xff\xd8", b"\xff\xd9"
_BASELINE, _HUFFMAN, _SCAN = b"\xff\xc0", b"\xff\xc4", b"\xff\xda"
_JFIF, _COMMENT, _QUANTISATION, _RESTARTS = b"\xff\xe0", b"\xff\xfe", b"\xff\xdb", b"\xff\xdd"
_NEEDED = {_QUANTISATION, _BASELINE, _HUFFMAN, _SCAN}
_HARMLESS = {_JFIF: b"JFIF", _COMMENT: b"Lavc", _RESTARTS: b""}
"""How an optional segment may start. FFmpeg flips an image or changes its range for some comments."""
_USUAL_SAMPLING = re.compile("yuvj?4(20|22|44)p")
_FIRST_AC_TABLE, _END_OF_BLOCK = 0x10, 0
_HOLE = bytes(256)


def _segments(data: bytes) -> Iterator[tuple[bytes, bytes]]:
    """Yield each marker and its content. The last runs to the end, and is normally the scan."""
    position = len(_START)
    marker = data[position : position + 2]
    while marker.startswith(b"\xff") and marker != _SCAN:
        end = position + 2 + int.from_bytes(data[position + 2 : position + 4])
        yield marker, data[position + 4 : end]
        position = end
        marker = data[position : position + 2]
    yield marker, data[position:]


def _plain_header(data: bytes) -> tuple[bytes, tuple[int, int] | None]:
    """Return all bytes before the pixel data, and the size if the image is an ordinary JPEG."""
    if not data.startswith(_START):
        return b"", None
    segments = {}
    for marker, content in _segments(data):
        if marker not in _HARMLESS or not content.startswith(_HARMLESS[marker]):
            segments[marker] = content
    if segments.keys() != _NEEDED or len(segments[_BASELINE]) < 6:
        return b"", None
    depth, height, width, channels = struct.unpack_from(">BHHB", segments[_BASELINE])
    if (depth, channels) != (8, 3) or not height or not width:
        return b"", None
    return data[: len(data) - len(segments[_SCAN]) + len(_SCAN)], (height, width)


class PlainDecoder:
    """Decodes the images of one folder."""

    def __init__(self) -> None:
        self._header = b""
        self._size: tuple[int, int] | None = None

    def size(self, path: str, data: bytes) -> tuple[int, int] | None:
        """Find the size of a JPEG, if it is baseline colour and nothing changes how it is displayed."""
        if not (self._size and data.startswith(self._header)):  # Frames mostly share one header.
            header, size = _plain_header(data)
            if size:
                limits.check_frame(path, *size)
            self._header, self._size = header, size
        return self._size

    def write(self, path: str, data: bytes, writer: ClipWriter, index: int) -> bool:
        """Return `False` for any other image, and for one in which a decoder finds a fault."""
        size = self.size(path, data)
        if not size:
            return False
        place = writer.place_for_rgb(index, *size)
        if place is not None:
            return _to_rgb(data, place) is not None
        frame = _to_planes(data) if writer.takes_yuv(*size) else _to_rgb(data)
        if frame is not None:
            writer.write(index, frame)
        return frame is not None


def _to_rgb(data: bytes, out: Pixels | None = None) -> Pixels | None:
    """Decode with libjpeg-turbo. Pillow has the same library and pixels, but copies each row twice."""
    if simplejpeg is None:
        return None
    try:
        return cast(Pixels, simplejpeg.decode_jpeg(data, buffer=out, strict=True))
    except ValueError:
        return None


class _Shared(threading.local):
    decoder: av.VideoCodecContext | None = None


_shared = _Shared()


def _to_planes(data: bytes) -> Planes | None:
    """Decode with FFmpeg, which leaves the interpolation of chroma and the colours to the kernel."""
    if not data.endswith(_END):
        return None
    decoder, _shared.decoder = _shared.decoder, None  # It is not used again after a failure.
    if decoder is None:
        decoder = av.VideoCodecContext.create("mjpeg", "r")
        decoder.thread_count = 1
        decoder.options = {"err_detect": "explode"}
    try:
        (frame,) = decoder.decode(packet_of(data))
    except (av.FFmpegError, ValueError):
        return None
    _shared.decoder = decoder
    if frame.is_corrupt or not _USUAL_SAMPLING.fullmatch(frame.format.name):
        return None
    return planes_of(frame, smooth_chroma=True)


def has_hole(data: bytes) -> bool:
    """Whether a run of zeros has overwritten pixel data, which decoders accept without complaint.

    Such a run is legitimate only if zero bits are the code for the end of a block.
    """
    if not data.startswith(_START) or _HOLE not in data:
        return False
    *segments, (_, scan) = _segments(data)
    zeros_end_a_block = False
    for marker, tables in segments:
        while marker == _HUFFMAN and len(tables) > 17:
            # Byte 17 is the symbol of a table's first code, which is all zeros.
            zeros_end_a_block |= tables[0] == _FIRST_AC_TABLE and tables[17] == _END_OF_BLOCK
            tables = tables[17 + sum(tables[1:17]) :]
    is_baseline = _BASELINE in dict(segments)
    return is_baseline and not zeros_end_a_block and _HOLE in scan.partition(_END)[0]
