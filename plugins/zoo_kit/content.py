"""Tells from a file's first bytes whether it holds a "video", an "animation" or a "still"."""

import os
import struct
from collections.abc import Iterator
from typing import BinaryIO

from zoo_kit import files
from zoo_kit.readers import open_media

__all__ = ["PNG", "of_file", "png_chunks"]

PNG = b"\x89PNG\r\n\x1a\n"
_OTHER_STILLS = (b"\xff\xd8\xff", b"II*\0", b"MM\0*", b"P5\n", b"P6\n", b"P5 ", b"P6 ")


def of_path(path: str) -> str:
    """Say what a path holds. A folder of frames counts as a still."""
    if files.is_folder(path):
        return "still"
    with open_media(path) as file:
        content = of_file(file)
    # A raw Motion JPEG stream starts as a still does.
    return "video" if path.lower().endswith((".mjpeg", ".mjpg")) else content


def of_file(file: BinaryIO) -> str:
    """Say what an open file holds. Whatever is not an image counts as a video."""
    file.seek(0)
    header = file.read(32)
    if header.startswith(b"GIF8"):
        return "animation"
    if header.startswith(PNG):
        kinds = (kind for kind, _ in png_chunks(file) if kind in (b"acTL", b"IDAT"))
        return "animation" if next(kinds, None) == b"acTL" else "still"
    if header.startswith(b"RIFF") and header[8:12] == b"WEBP":
        is_animated = header[12:16] == b"VP8X" and int.from_bytes(header[20:21]) & 2
        return "animation" if is_animated else "still"
    is_bitmap = header.startswith(b"BM") and header[6:10] == bytes(4)
    is_avif_or_heif = header[4:12] == b"ftypavif" or is_heif(header)
    return "still" if is_bitmap or is_avif_or_heif or header.startswith(_OTHER_STILLS) else "video"


def is_heif(header: bytes) -> bool:
    return header[4:8] == b"ftyp" and header[8:12] in (b"heic", b"heix", b"heim", b"heis", b"mif1")


def png_chunks(file: BinaryIO) -> Iterator[tuple[bytes, int]]:
    """Yield the type and length of each chunk, with the file at the start of its content."""
    position, end = len(PNG), file.seek(0, os.SEEK_END)
    while position + 8 <= end:
        file.seek(position)
        length, kind = struct.unpack(">I4s", file.read(8))
        if not kind.isalpha():
            return
        yield kind, length
        position += length + 12
