"""Scans a zip's directory, and finds or unpacks the bytes of a member."""

import io
import lzma
import stat
import struct
import zipfile
import zlib
from contextlib import suppress
from typing import Any

from zoo_kit import limits
from zoo_kit._blame import UNSUPPORTED, outside_kind
from zoo_kit._heartbeat import beat
from zoo_kit.files._archives.members import ENCRYPTED, STORED, Fault, Member, Scan
from zoo_kit.files._errors import FileError, UnsupportedArchive
from zoo_kit.files._ranges import ReadRange, part_of, range_file

_HEADER = struct.Struct("<4s22xHH")
"""A member's own: its mark, and the lengths of the name and the extra field that follow."""
_IS_ENCRYPTED, _IS_UTF8, _LONGEST_LINK = 0x1, 0x800, 4096
_BROKEN = (zipfile.BadZipFile, zlib.error, lzma.LZMAError, struct.error, EOFError, ValueError)


def scan(read: ReadRange, size: int) -> Scan:
    found = Scan()
    try:
        with zipfile.ZipFile(range_file(read, size)) as archive:
            infos = sorted(archive.infolist(), key=lambda info: info.header_offset)
            stops = [info.header_offset for info in infos[1:]] + [archive.start_dir]
            if any(info.volume for info in infos) or _is_a_last_part(read, size):
                return Scan(
                    damage=Fault(UNSUPPORTED, "it is one part of a split zip; join the parts")
                )
            for info, stop in zip(infos, stops):
                _add(found, archive, info, min(stop, size))
    except (*_BROKEN, NotImplementedError):
        starts_well = size >= 4 and read(0, 4) in (b"PK\3\4", b"PK\7\x08")
        cause = "the list of members at its end is missing or damaged; it may be cut off, or one part of several"
        found.damage = (
            Fault("cut-off", cause) if starts_well else Fault("damaged", "it is not a zip")
        )
    return found


def _is_a_last_part(read: ReadRange, size: int) -> bool:
    end = read(size - 22, size)
    return end.startswith(b"PK\5\6") and end[4:6] not in (b"\0\0", b"\xff\xff")


def _add(found: Scan, archive: zipfile.ZipFile, info: zipfile.ZipInfo, stop: int) -> None:
    name = info.filename.replace("\\", "/")
    if (
        not info.flag_bits & _IS_UTF8
    ):  # The zip of macOS and of Linux writes it, and does not say so.
        with suppress(UnicodeError):
            name = name.encode("cp437").decode()
    if not 0 <= info.header_offset <= stop or info.file_size >= 2**63:
        raise zipfile.BadZipFile
    method = ENCRYPTED if info.flag_bits & _IS_ENCRYPTED else info.compress_type
    is_link = stat.S_ISLNK(info.external_attr >> 16) and info.compress_size < _LONGEST_LINK
    if is_link and method in (STORED, zipfile.ZIP_DEFLATED):
        with archive.open(info) as link:
            found.add_link(name, link.read(_LONGEST_LINK).decode(errors="replace"), symbolic=True)
    elif not name.endswith("/"):
        found.add(name, Member(info.header_offset, stop, info.file_size, method, info.CRC))


def content(path: str, read: ReadRange, member: Member) -> ReadRange:
    """`read` starts at the member's header. A compressed member is unpacked whole, in memory."""
    length = member.stop - member.start
    mark, *lengths = _HEADER.unpack(read(0, min(_HEADER.size, length)).ljust(_HEADER.size))
    start = _HEADER.size + sum(lengths)
    if mark != b"PK\3\4" or start + member.size * (member.method == STORED) > length:
        raise FileError.of(path, "its place in the zip is damaged")
    if member.method == STORED:
        return part_of(read, start)
    limits.check_bytes(path, "unpacked, it has", member.size)
    data = _unpacked(path, part_of(read, start), length - start, member)
    return lambda first, stop: data[first:stop]


def _unpacked(path: str, read: ReadRange, length: int, member: Member) -> bytes:
    info, out = zipfile.ZipInfo(), io.BytesIO()
    info.compress_type, info.compress_size = member.method, length
    info.file_size, info.CRC = member.size, member.crc
    # Only deflate can be told when to stop. The others get so few bytes that they cannot give many.
    step = {zipfile.ZIP_DEFLATED: 2**20, zipfile.ZIP_BZIP2: 64}.get(member.method, 4096)
    try:
        packed: Any = zipfile.ZipExtFile(range_file(read, length), "r", info)
        packed.MIN_READ_SIZE = step
        while out.write(packed.read1(step)):
            beat()
    except NotImplementedError:
        method = zipfile.compressor_names.get(member.method, member.method)  # type: ignore[attr-defined]
        cause = f"it is compressed by the method {method}, which is not read; unpack the zip"
        raise UnsupportedArchive.of(path, cause) from None
    except FileError:
        raise
    except (*_BROKEN, OSError) as error:  # bz2 reports damage as an `OSError`.
        if outside_kind(error):
            raise
        out = io.BytesIO()
    if out.tell() != member.size:
        raise FileError.of(path, "it is damaged: it does not unpack to what the zip lists")
    return out.getvalue()
