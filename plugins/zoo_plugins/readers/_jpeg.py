"""Decodes ordinary JPEGs with little overhead, and parses the segments before their pixel data."""

import re
import struct
import threading
from collections.abc import Iterator
from typing import cast

import av
import numpy as np

from zoo_kit import limits
from zoo_kit.ffmpeg import packet_of, planes_of
from zoo_kit.readers import ClipWriter, Pixels, Planes

_START, _END = b"\xff\xd8", b"\xff\xd9"
_BASELINE, _HUFFMAN, _SCAN = b"\xff\xc0", b"\xff\xc4", b"\xff\xda"
_JFIF, _COMMENT, _QUANTISATION, _RESTARTS = b"\xff\xe0", b"\xff\xfe", b"\xff\xdb", b"\xff\xdd"
_NEEDED = {_QUANTISATION, _BASELINE, _HUFFMAN, _SCAN}
_HARMLESS = {_JFIF: b"JFIF", _COMMENT: b"Lavc", _RESTARTS: b""}
"""How an optional segment may start. FFmpeg flips an image or changes its range for some comments."""
_MARKER = re.compile(b"\xff[^\x00\xd0-\xd7]")
"""Any marker but those for restarts, which belong to the pixel data."""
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


def plain_size(path: str, data: bytes) -> tuple[int, int] | None:
    """Find the size of a JPEG, if it is baseline colour and nothing changes how it is displayed."""
    if not data.startswith(_START):
        return None
    segments = {}
    for marker, content in _segments(data):
        if marker not in _HARMLESS or not content.startswith(_HARMLESS[marker]):
            segments[marker] = content
    if segments.keys() != _NEEDED or len(segments[_BASELINE]) < 6:
        return None
    depth, height, width, channels = struct.unpack_from(">BHHB", segments[_BASELINE])
    if (depth, channels) != (8, 3) or not height or not width:
        return None
    limits.check_frame(path, height, width)
    return height, width


class PlainDecoder:
    """Decodes the images of one folder."""

    def __init__(self) -> None:
        self._header = b""
        self._size: tuple[int, int] | None = None

    def decode(self, path: str, data: bytes, writer: ClipWriter) -> Planes | Pixels | None:
        """Return `None` for any other image, and for one in which a decoder finds a fault."""
        if not (self._size and data.startswith(self._header)):  # Frames mostly share one header.
            self._size = plain_size(path, data)
            if not self._size:
                return None
            *_, (_, scan) = _segments(data)
            self._header = data[: len(data) - len(scan) + len(_SCAN)]
        if writer.takes_yuv(*self._size):
            return _to_planes(data) if data.endswith(_END) else None
        # OpenCV accepts pixel data that is cut off, or has a stray marker in it.
        return _to_rgb(data) if _next_marker(data, len(self._header)) == _END else None


def _next_marker(data: bytes, start: int) -> bytes | None:
    """Find the marker that ends the pixel data. NumPy skips ahead far faster than the pattern."""
    scan = np.frombuffer(data, np.uint8)[start - 1 :]
    is_marker = (scan[:-1] == 0xFF) & (scan[1:] != 0)
    marker = _MARKER.search(data, start - 1 + int(is_marker.argmax())) if len(is_marker) else None
    return marker[0] if marker else None


def _to_rgb(data: bytes) -> Pixels | None:
    """Decode with OpenCV. Pillow has the same library and pixels, but copies each row twice."""
    import cv2  # It is slow to import, and other images do not need it.

    return cast("Pixels | None", cv2.imdecode(np.frombuffer(data, np.uint8), cv2.IMREAD_COLOR_RGB))


class _Shared(threading.local):
    decoder: av.VideoCodecContext | None = None


_shared = _Shared()


def _to_planes(data: bytes) -> Planes | None:
    """Decode with FFmpeg, which leaves the interpolation of chroma and the colours to the kernel."""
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
