"""Zips. A stored member is read in place, and a compressed one is unpacked into memory."""

import codecs
import io
import lzma
import os
import stat
import struct
import zipfile
import zlib
from collections.abc import Iterator
from typing import Any, BinaryIO

from zoo_core import DecodeError
from zoo_kit.archives import Archive, Link, Member, names_need
from zoo_kit.errors import CutOff, Unsupported

_LOCAL_HEADER = struct.Struct("<4s22xHH")
"""What precedes a member: a mark, and the lengths of the name and the extra field that follow."""
_END_RECORD_BYTES = 22
_ENCRYPTED_FLAG, _UTF8_FLAG = 0x1, 0x800
_ENCRYPTED = -1
"""Our own `method`, beside those of `zipfile`."""
_LONGEST_LINK = 4096
_BROKEN = (zipfile.BadZipFile, zlib.error, lzma.LZMAError, struct.error, EOFError, ValueError)
_WESTERN = ("cp1252", "iso8859-1", "iso8859-15")
"""A Windows that writes its text in one of these writes the names in a zip in code page 437."""


class Zip(Archive):
    def scan(self, file: BinaryIO) -> Iterator[Member | Link | DecodeError]:
        size = file.seek(0, os.SEEK_END)
        try:
            with zipfile.ZipFile(file) as archive:
                if any(info.volume for info in archive.infolist()) or _is_a_last_part(file):
                    yield Unsupported("it is one part of a split zip; join the parts")
                else:
                    yield from self._members(archive, size)
        except (*_BROKEN, NotImplementedError):
            file.seek(0)
            if file.read(4) not in (b"PK\3\4", b"PK\7\x08"):
                raise DecodeError("it is not a zip") from None
            raise CutOff(
                "the list of members at its end is missing or damaged; it may be cut off, or one "
                "part of several"
            ) from None

    def _members(self, archive: zipfile.ZipFile, size: int) -> Iterator[Member | Link]:
        infos = sorted(archive.infolist(), key=lambda info: info.header_offset)
        stops = [info.header_offset for info in infos[1:]] + [archive.start_dir]
        encoding = self._encoding_of_names(infos)
        for info, stop in zip(infos, stops):
            record = range(info.header_offset, min(stop, size))
            if not 0 <= record.start <= record.stop or info.file_size >= 2**63:
                raise zipfile.BadZipFile
            name = info.filename
            if not info.flag_bits & _UTF8_FLAG:
                name = _decoded(_raw_name(info), encoding)
            name = name.replace("\\", "/")
            method = _ENCRYPTED if info.flag_bits & _ENCRYPTED_FLAG else info.compress_type
            is_link = stat.S_ISLNK(info.external_attr >> 16) and info.compress_size < _LONGEST_LINK
            if is_link and method in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
                with archive.open(info) as link:
                    target = _decoded(link.read(_LONGEST_LINK), encoding)
                yield Link(name, target, is_symbolic=True)
            elif not name.endswith("/"):
                yield Member(name, info.file_size, record=record, method=method, checksum=info.CRC)

    def _encoding_of_names(self, infos: list[zipfile.ZipInfo]) -> str:
        """For names with no UTF-8 flag. macOS and Linux write UTF-8 all the same."""
        if self.encoding is None or codecs.lookup(self.encoding).name in _WESTERN:
            return "utf-8"
        names = (_raw_name(info) for info in infos if not info.flag_bits & _UTF8_FLAG)
        return self.encoding if names_need(self.encoding, names) else "utf-8"

    def find_offset(self, file: BinaryIO, member: Member) -> int | None:
        """Only a member's own header tells where its data starts, so the scan does not know."""
        if member.method != zipfile.ZIP_STORED:
            return None
        return _start_of_data(file, member, member.size or 0)

    def read(self, file: BinaryIO, member: Member) -> bytes:
        if member.method == _ENCRYPTED:
            raise Unsupported("it is encrypted; unpack the archive")
        start = file.seek(_start_of_data(file, member, 0))
        info = zipfile.ZipInfo()
        info.compress_type, info.compress_size = member.method, member.record.stop - start
        info.file_size, info.CRC = member.size or 0, member.checksum
        # Only deflate can be told when to stop. The others get so few bytes at a time that a
        # member which lies about its size cannot fill the memory.
        step = {zipfile.ZIP_DEFLATED: 2**20, zipfile.ZIP_BZIP2: 64}.get(member.method, 4096)
        content = io.BytesIO()
        try:
            packed: Any = zipfile.ZipExtFile(file, "r", info)
            packed.MIN_READ_SIZE = step
            content.writelines(iter(lambda: packed.read1(step), b""))
        except NotImplementedError:
            method = zipfile.compressor_names.get(member.method, member.method)  # type: ignore[attr-defined]
            raise Unsupported(
                f"it is compressed by the method {method}, which is not read; unpack the zip"
            ) from None
        except (*_BROKEN, OSError):  # bz2 reports damage as an `OSError`.
            raise DecodeError("it is damaged: it does not unpack to what the zip lists") from None
        return content.getvalue()


def _is_a_last_part(file: BinaryIO) -> bool:
    file.seek(-_END_RECORD_BYTES, os.SEEK_END)
    end = file.read()
    disk_number = end[4:6]
    return end.startswith(b"PK\5\6") and disk_number not in (b"\0\0", b"\xff\xff")


def _raw_name(info: zipfile.ZipInfo) -> bytes:
    """Undo the decoding that `zipfile` gives a name with no UTF-8 flag."""
    return info.orig_filename.partition("\0")[0].encode("cp437")


def _decoded(name: bytes, encoding: str) -> str:
    try:
        return name.decode(encoding)
    except UnicodeError:
        return name.decode("cp437")  # The format's own default.


def _start_of_data(file: BinaryIO, member: Member, length: int) -> int:
    """Read a member's header, after which at least `length` bytes must follow."""
    file.seek(member.record.start)
    header = file.read(min(_LOCAL_HEADER.size, len(member.record)))
    mark, name_length, extra_length = _LOCAL_HEADER.unpack(header.ljust(_LOCAL_HEADER.size))
    start: int = member.record.start + _LOCAL_HEADER.size + name_length + extra_length
    if mark != b"PK\3\4" or start + length > member.record.stop:
        raise DecodeError("its place in the zip is damaged")
    return start
