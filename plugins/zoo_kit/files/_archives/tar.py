"""Scans an uncompressed tar, from one header to the next."""

import re
import tarfile
from contextlib import suppress
from functools import partial

from zoo_kit._heartbeat import beat
from zoo_kit.files._archives.members import SPARSE, STORED, Fault, Member, Scan
from zoo_kit.files._ranges import ReadRange, range_file

COMPRESSED = (b"\x1f\x8b", b"BZh91AY", b"\xfd7zXZ\0", b"\x28\xb5\x2f\xfd")
"""How gzip, bzip2, xz and zstd start."""

_TEXTS = (".txt", ".cls", ".json")
_LONGEST_TEXT, _MOST_TEXT, _LONGEST_HEADER = 2**16, 2**28, 2**24
_LONGEST_PADDING = 2**20
_BLOCK = tarfile.BLOCKSIZE
_TIME = re.compile("[0-7]{11}/")
"""An incremental GNU tar has a time where others have a folder, and `tarfile` takes it for one."""


def scan(read: ReadRange, size: int) -> Scan:
    """It goes on after an end mark, as tars are often joined with `cat`."""
    found, start = Scan(), 0
    while not found.damage:
        end = _scan_from(start, read, size, found)
        start = _after_zeros(read, end, size)
        if found.damage or (start == size and size - end >= _BLOCK):
            break
        if size - end < _BLOCK:
            cause = f"it is cut off at byte {size:,}, and has no end mark"
            found.damage = Fault("cut-off", cause if size else "the file is empty")
        elif start == end or start - end >= _LONGEST_PADDING:
            cause = f"it is damaged at byte {end:,} of {size:,}, and the rest is not read"
            found.damage = Fault("damaged", cause if end else "it is not a tar, or is damaged")
    return found


def _scan_from(start: int, read: ReadRange, size: int, found: Scan) -> int:
    """Gives the place where the next header should have been."""
    file = range_file(lambda at, stop: read(at, min(stop, at + _LONGEST_HEADER)), size)
    file.seek(end := start)
    room = _MOST_TEXT
    with suppress(tarfile.TarError, ValueError, IndexError, OverflowError, RecursionError):
        tar = tarfile.open(fileobj=file, mode="r:", encoding="utf-8")  # noqa: SIM115 (it owns no file)
        while (info := tar.next()) and info.size >= 0:
            first, sparse = info.offset_data, info.issparse()
            stop = first + info.size
            if _TIME.match(info.name) and read(first - 255, first - 247) == tarfile.GNU_MAGIC:
                info.name = info.name.partition("/")[2]
            if info.isreg() and not sparse and stop > size:
                cause = f"it is cut off inside {info.name!a:.200}, and what follows is lost"
                found.damage = Fault("cut-off", cause)
                break
            if info.isreg():
                is_small = not sparse and info.size <= min(_LONGEST_TEXT, room)
                is_text = is_small and info.name.lower().endswith(_TEXTS)
                room -= info.size * is_text
                member = Member(first, stop, info.size, SPARSE if sparse else STORED)
                text = partial(read, first, stop) if is_text else None
                found.add(info.name, member, text, read)
            elif info.islnk() or info.issym():
                found.add_link(info.name, info.linkname, symbolic=info.issym())
            end = min(tar.offset, size)
            beat()
    # A PAX or GNU header, by its type, of which the rest is gone.
    is_half_a_header = _BLOCK <= size - end < 4 * _BLOCK and read(end + 156, end + 157) in b"xgLK"
    return size if is_half_a_header else end


def _after_zeros(read: ReadRange, start: int, size: int) -> int:
    """More zeros than any padding are a hole, as an unfinished download leaves."""
    for at in range(start, start + _LONGEST_PADDING, _BLOCK):
        if at >= size:
            return size
        if read(at, min(at + _BLOCK, size)).strip(b"\0"):
            return at
    return start + _LONGEST_PADDING
