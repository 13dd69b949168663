"""Damage that shows in a container's bytes. FFmpeg steps over it and tells only its log."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import BinaryIO

import numpy as np

from .source import Source

CUT_SHORT = "the file is cut short"
HOLE = "it is damaged: packets are missing in the middle of the file"
OVERHEAD_BYTES = 96
"""More than Matroska or FLV puts between two packets."""

_MATROSKA_SEGMENT = bytes.fromhex("18538067")
_MATROSKA_TRAILERS = [bytes.fromhex(x) for x in ("1c53bb6b", "1254c367", "114d9b74", "1941a469")]


@contextmanager
def borrowed(source: Source) -> Iterator[tuple[BinaryIO, int]]:
    """The file and its size. FFmpeg finds it where it left it."""
    position = source.file.tell()
    try:
        yield source.file, source.file.seek(0, os.SEEK_END)
    finally:
        if not source.file.closed:  # After Ctrl-C, this may run as late as garbage collection.
            source.file.seek(position)


def ends_too_soon(source: Source) -> bool:
    """Whether an MP4's index points past the end of the file."""
    entries = source.stream.index_entries
    with borrowed(source) as (_, size):
        return len(entries) > 0 and entries[-1].pos + entries[-1].size > size


def early_end(source: Source, reached: int) -> str | None:
    """Why the packets ended, at byte `reached`, before the header says, if the file shows it."""
    with borrowed(source) as (file, size):
        declared = _declared_size(file, source.format)
        if declared > size:
            return CUT_SHORT
        if source.format != "matroska" or (declared or size) - reached <= OVERHEAD_BYTES:
            return None
        # Matroska ends with its packets or an index. Anything else is what a hole left.
        file.seek(max(reached - OVERHEAD_BYTES, 0))
        nearby = file.read(16 * OVERHEAD_BYTES)
        return None if any(element in nearby for element in _MATROSKA_TRAILERS) else HOLE


def _declared_size(file: BinaryIO, container: str) -> int:
    """The size that the header gives, or 0. A file that was written as a stream gives none."""
    file.seek(0)
    header = file.read(1024)
    if container == "avi":
        size = int.from_bytes(header[4:8], "little")
        return 0 if size == 2**32 - 1 else size + 8
    if container == "matroska" and (at := header.find(_MATROSKA_SEGMENT, 0, 1000) + 4) >= 4:
        width = 9 - header[at].bit_length()
        unknown = (1 << 7 * width) - 1
        size = int.from_bytes(header[at : at + width]) & unknown
        return 0 if size == unknown else at + width + size
    if container == "flv" and (at := header.find(b"\x08filesize\0")) >= 0:
        return int(np.nan_to_num(np.frombuffer(header[at + 10 : at + 18].ljust(8), ">f8")[0]))
    return 0
