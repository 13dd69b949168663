"""Uncompressed tars. A scan hops from one header to the next."""

import os
import re
import shlex
import tarfile
from collections.abc import Generator, Iterator
from contextlib import suppress
from typing import Any, BinaryIO

from zoo_core import DecodeError
from zoo_kit import files
from zoo_kit.archives import Archive, Link, Member
from zoo_kit.errors import CutOff, Unsupported

_COMPRESSED = (b"\x1f\x8b", b"BZh91AY", b"\xfd7zXZ\0", b"\x28\xb5\x2f\xfd")
"""How gzip, bzip2, xz and zstd start."""
_BLOCK = tarfile.BLOCKSIZE
_LONGEST_HEADER, _LONGEST_PADDING = 2**24, 2**20
_TYPE_FIELD, _MAGIC_FIELD = 156, 257
_TIME_PREFIX = re.compile("[0-7]{11}/")
"""An incremental GNU tar has a time in the field for a folder, and `tarfile` takes it for one."""


class Tar(Archive):
    def scan(self, file: BinaryIO) -> Iterator[Member | Link]:
        """The scan goes on after an end mark, because tars are often joined with `cat`."""
        size = file.seek(0, os.SEEK_END)
        if not size:
            raise CutOff("the file is empty")
        if _read(file, 0, 8).startswith(_COMPRESSED):
            local = files.name(self.path) if "://" in self.path else self.path
            raise Unsupported(
                "it is a compressed tar, which cannot be read in place; "
                f"unpack it with: tar -xf {shlex.quote(local)}"
            )
        start = 0
        while start < size:
            end = yield from _scan_until_end_mark(file, start, size)
            if size - end < _BLOCK:
                raise CutOff(f"it is cut off at byte {size:,}, and has no end mark")
            start = _skip_zeros(file, end, size)
            # More zeros than any padding are a hole, which an unfinished download leaves.
            if start < size and not 0 < start - end < _LONGEST_PADDING:
                if end == 0:
                    raise DecodeError("it is not a tar, or is damaged")
                raise DecodeError(
                    f"it is damaged at byte {end:,} of {size:,}, and the rest is not read"
                )

    def read(self, file: BinaryIO, member: Member) -> bytes:
        """Only a sparse member has no offset."""
        raise Unsupported("it is stored as a sparse file; unpack the archive")


def _scan_until_end_mark(
    file: BinaryIO, start: int, size: int
) -> Generator[Member | Link, None, int]:
    """Yield the members of one tar, and return the position where its headers end."""
    end = start
    for info, following in _headers(file, start):
        name, offset = info.name, info.offset_data
        if _TIME_PREFIX.match(name):
            magic = _read(file, offset - _BLOCK + _MAGIC_FIELD, len(tarfile.GNU_MAGIC))
            if magic == tarfile.GNU_MAGIC:
                name = name.partition("/")[2]
        if info.issparse():
            yield Member(name, info.size, record=range(offset, min(following, size)))
        elif info.isreg():
            if offset + info.size > size:
                raise CutOff(f"it is cut off inside {name!a:.200}, and what follows is lost")
            yield Member(name, info.size, offset)
        elif info.islnk() or info.issym():
            yield Link(name, info.linkname, is_symbolic=info.issym())
        end = min(following, size)
    # A PAX or GNU header that is cut off in its long name is no damage, but the end of the file.
    is_near_the_end = _BLOCK <= size - end < 4 * _BLOCK
    if is_near_the_end and _read(file, end + _TYPE_FIELD, 1) in b"xgLK":
        return size
    return end


def _headers(file: BinaryIO, start: int) -> Iterator[tuple[tarfile.TarInfo, int]]:
    """Yield each header with the position of the next, up to the first that is not valid."""
    file.seek(start)
    capped: Any = _CappedReads(file)
    with suppress(tarfile.TarError, ValueError, IndexError, OverflowError, RecursionError):
        tar = tarfile.open(fileobj=capped, mode="r:", encoding="utf-8")  # noqa: SIM115
        for info in iter(tar.next, None):
            if info.size < 0:
                return
            yield info, tar.offset


class _CappedReads:
    """A file for `tarfile`, which would read as many bytes as a damaged header claims to have."""

    def __init__(self, file: BinaryIO) -> None:
        self._file = file
        self.seek = file.seek
        self.tell = file.tell

    def read(self, size: int) -> bytes:
        return self._file.read(size if 0 <= size < _LONGEST_HEADER else _LONGEST_HEADER)


def _skip_zeros(file: BinaryIO, start: int, size: int) -> int:
    """Return the position of the next block that has data, as far as any padding reaches."""
    stop = min(start + _LONGEST_PADDING, size)
    for position in range(start, stop, _BLOCK):
        if _read(file, position, _BLOCK).strip(b"\0"):
            return position
    return stop


def _read(file: BinaryIO, start: int, length: int) -> bytes:
    file.seek(start)
    return file.read(length)
