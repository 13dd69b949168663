"""Tells from its first bytes which built-in reader a file is for."""

import os
import struct
from collections.abc import Iterator
from typing import BinaryIO

from zoo_plugins import _storage as storage
from zoo_plugins.readers._base import open_media

PNG = b"\x89PNG\r\n\x1a\n"
_JPEG = b"\xff\xd8\xff"
_OTHER_STILLS = (b"II*\0", b"MM\0*", b"P5\n", b"P6\n", b"P5 ", b"P6 ")


def reader_for(path: str) -> str:
    if storage.is_folder(path):
        return "image"
    with open_media(path) as file:
        name = reader_for_content(file)
    # A raw Motion JPEG stream starts as a still does.
    return "pyav" if path.lower().endswith((".mjpeg", ".mjpg")) else name


def reader_for_content(file: BinaryIO) -> str:
    file.seek(0)
    header = file.read(32)
    if header.startswith(b"GIF8"):
        return "gif"
    if header.startswith(PNG):
        kinds = (kind for kind, _ in png_chunks(file) if kind in (b"acTL", b"IDAT"))
        return "gif" if next(kinds, None) == b"acTL" else "image"
    if header.startswith(b"RIFF") and header[8:12] == b"WEBP":
        return "gif" if header[12:16] == b"VP8X" and int.from_bytes(header[20:21]) & 2 else "image"
    is_bitmap = header.startswith(b"BM") and header[6:10] == bytes(4)
    is_still = (
        is_bitmap or header.startswith((_JPEG, *_OTHER_STILLS)) or header[4:12] == b"ftypavif"
    )
    return "image" if is_still else "pyav"


def png_chunks(file: BinaryIO) -> Iterator[tuple[bytes, int]]:
    """The kind and length of each chunk, with the file at the start of its content."""
    position, end = len(PNG), file.seek(0, os.SEEK_END)
    while position + 8 <= end:
        file.seek(position)
        length, kind = struct.unpack(">I4s", file.read(8))
        if not kind.isalpha():
            return
        yield kind, length
        position += length + 12
