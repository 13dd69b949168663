"""Decodes ordinary PNGs with libdeflate, which inflates far faster than the zlib in other decoders."""

import io
import struct
from typing import NamedTuple

import deflate

from zoo_kit import limits
from zoo_kit.content import PNG, png_chunks
from zoo_kit.readers import Planes

_RGB_NOT_INTERLACED = b"\x08\x02\0\0\0"
_DISPLAY_CHUNKS = (b"tRNS", b"eXIf", b"acTL")
_DISPLAY_TEXTS = (b"exif\0", b"Raw profile type", b"XML:com.adobe.xmp")
"""A PNG with none of those chunks and none of these keywords is displayed as it is stored."""


class PlainImage(NamedTuple):
    size: tuple[int, int]
    compressed: bytes


def parse(path: str, data: bytes) -> PlainImage | None:
    """Parse a PNG, if it is 8-bit RGB, has the right checksums, and is displayed as it is stored."""
    if not data.startswith(PNG) or data[12:16] != b"IHDR" or data[24:29] != _RGB_NOT_INTERLACED:
        return None
    width, height = struct.unpack(">II", data[16:24])
    limits.check_frame(path, height, width)
    file, parts = io.BytesIO(data), []
    for kind, length in png_chunks(file):
        content = file.read(length)
        if deflate.crc32(content, deflate.crc32(kind)).to_bytes(4) != file.read(4):
            return None
        if kind == b"IDAT":
            parts.append(content)
        elif kind == b"IEND" and parts and height and width:
            return PlainImage((height, width), b"".join(parts))
        elif kind in _DISPLAY_CHUNKS or content.startswith(_DISPLAY_TEXTS):
            return None
    return None


def decode(path: str, data: bytes) -> Planes | None:
    """Return `None` for any other image, and for a damaged one, of which Pillow finds the cause."""
    image = parse(path, data)
    if image is None:
        return None
    height, width = image.size
    try:
        rows = deflate.zlib_decompress(image.compressed, height * (3 * width + 1))
    except deflate.DeflateError:
        return None
    return Planes.of_png(rows, height, width)
