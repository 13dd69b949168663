"""Decodes ordinary PNGs with libdeflate, which inflates far faster than the zlib in other decoders."""

import io
import struct

import deflate

from zoo_kit import limits
from zoo_kit.content import PNG, png_chunks
from zoo_kit.readers import Planes

_RGB_NOT_INTERLACED = b"\x08\x02\0\0\0"
_DISPLAY_CHUNKS = (b"tRNS", b"eXIf", b"acTL")
_DISPLAY_TEXTS = (b"exif\0", b"Raw profile type", b"XML:com.adobe.xmp")
"""A PNG with none of those chunks and none of these keywords is displayed as it is stored."""
_KEYWORD_BYTES = 80


def plain_size(path: str, data: bytes) -> tuple[int, int] | None:
    """Find the size of a PNG, if it is 8-bit RGB and nothing changes how it is displayed."""
    if not data.startswith(PNG) or data[12:16] != b"IHDR" or data[24:29] != _RGB_NOT_INTERLACED:
        return None
    file = io.BytesIO(data)
    for kind, _ in png_chunks(file):
        if kind in _DISPLAY_CHUNKS or file.read(_KEYWORD_BYTES).startswith(_DISPLAY_TEXTS):
            return None
    width, height = struct.unpack(">II", data[16:24])
    limits.check_frame(path, height, width)
    return (height, width) if height and width else None


def decode(path: str, data: bytes) -> Planes | None:
    """Return `None` for any other image, and for a damaged one, of which Pillow finds the cause."""
    size = plain_size(path, data)
    compressed = _pixel_data(data) if size else None
    if not (size and compressed):
        return None
    height, width = size
    try:
        rows = deflate.zlib_decompress(compressed, height * (3 * width + 1))
    except deflate.DeflateError:
        return None
    return Planes.of_png(rows, height, width)


def _pixel_data(data: bytes) -> bytes | None:
    """Join the chunks of pixel data, if the file is whole and has the right checksums."""
    file, parts = io.BytesIO(data), []
    for kind, length in png_chunks(file):
        content = file.read(length)
        if deflate.crc32(content, deflate.crc32(kind)).to_bytes(4) != file.read(4):
            return None
        if kind == b"IDAT":
            parts.append(content)
        elif kind == b"IEND":
            return b"".join(parts)
    return None
