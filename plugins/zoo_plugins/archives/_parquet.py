"""Parquet cells that hold files. The cell in row 12 of the column `video` is `video/12.mp4`."""

import io
import os
import re
from bisect import bisect_right
from collections import deque
from collections.abc import Iterator, Sequence
from itertools import accumulate
from typing import Any, BinaryIO
from urllib.parse import unquote

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from zoo_core import DecodeError
from zoo_kit import limits, media, parquet
from zoo_kit.archives import Archive, Member
from zoo_kit.errors import CutOff

_EXTENSION_BY_NAME = {
    ".mp4": "videos?|clip|mp4",
    ".jpg": "images?|img|jpe?g|png",
    ".wav": "audio|sound|wav",
}
_EXTENSION_BY_CONTENT = {
    ".m4a": rb"....ftypM4A",
    ".jpg": rb"\xff\xd8\xff|....ftyp(?:avif|hei[cx])",
    ".mp4": rb"....(?:ftyp|moov|mdat)|FLV\x01|\0\0\x01\xba|G.{187}G.{187}G",
    ".mkv": rb"\x1aE\xdf\xa3",
    ".avi": rb"RIFF....AVI ",
    ".gif": rb"GIF8",
    ".png": rb"\x89PNG",
    ".webp": rb"RIFF....WEBP",
    ".wav": rb"RIFF....WAVE",
    ".flac": rb"fLaC",
    ".ogg": rb"OggS",
    ".mp3": rb"ID3[\x02-\x04]",
    ".npy": rb"\x93NUMPY",
}
"""An extension only tells the kind of a file. Readers go by its content."""
_KNOWN_EXTENSIONS = (*media.ANY, *media.TENSORS, ".npy")
_SMALLEST_FILE, _HEAD_BYTES, _ROWS_AT_ONCE = 1024, 512, 2**20

_USUAL_HEADER_BYTES, _LONGEST_HEADER_BYTES = 2**7, 2**14
_PLAIN = 0
# The types of Thrift, in which a page's header is written.
_TRUE, _FALSE, _INTEGERS, _BINARY, _STRUCT = 1, 2, (4, 5, 6), 8, 12
# The numbers of the fields of a page's header, and of the two versions of a data page in it.
_STORED_SIZE, _DATA_PAGE, _DATA_PAGE_2 = 3, 5, 8
_ENCODING, _ENCODING_2, _LEVELS_SIZE_2 = 2, 4, 5

_last_row_groups: deque[tuple["_BinaryColumn", int, pa.ChunkedArray]] = deque(maxlen=2)
"""Of all Parquet files in this process, as one row group may take hundreds of megabytes."""


class Parquet(Archive):
    def __init__(self, path: str, encoding: str | None = None) -> None:
        super().__init__(path, encoding)
        self._columns: dict[str, _BinaryColumn] = {}

    def scan(self, file: BinaryIO) -> list[Member]:
        try:
            table = pq.ParquetFile(file)
        except pa.ArrowInvalid:
            file.seek(0)
            if file.read(4) == b"PAR1":
                raise CutOff("its footer is missing or damaged; it may be cut off") from None
            raise DecodeError("it is not Parquet") from None
        limits.check_table(self.path, 8 * table.metadata.num_rows, "unpacked, it has")
        members: list[Member] = []
        with parquet.reading(self.path):
            for name in parquet.binary_columns(table.schema_arrow):
                column = _BinaryColumn(self.path, table.metadata, name)
                members += column.members(file, parquet.file_names(table, name))
        return members

    def read(self, file: BinaryIO, member: Member) -> bytes:
        return _bytes_in(self.cell(file, member))

    def cell(self, file: BinaryIO, member: Member) -> Any:
        """Return the bytes, or `{bytes, path}`."""
        folder, _, file_name = member.name.partition("/")
        name, row = unquote(folder), int(file_name.partition(".")[0])
        with parquet.reading(self.path):
            if name not in self._columns:
                self._columns[name] = _BinaryColumn(self.path, pq.read_metadata(file), name)
            return self._columns[name].cell(file, row)


class _BinaryColumn:
    """A column of bytes, or of `{bytes, path}`."""

    def __init__(self, path: str, footer: pq.FileMetaData, name: str) -> None:
        self._path = path
        self._footer = footer
        self._name = name
        leaves = [footer.schema.column(n) for n in range(footer.num_columns)]
        leaf = next(n for n, x in enumerate(leaves) if x.path in (name, f"{name}.bytes"))
        groups = [footer.row_group(n) for n in range(footer.num_row_groups)]
        self._is_nullable = leaves[leaf].max_definition_level > 0
        self._chunks = [group.column(leaf) for group in groups]
        """The footer's facts about the column's bytes, for each row group."""
        self._first_rows = list(accumulate((x.num_rows for x in groups), initial=0))

    def cell(self, file: BinaryIO, row: int) -> Any:
        group = bisect_right(self._first_rows, row) - 1
        cached = (x for column, n, x in tuple(_last_row_groups) if column is self and n == group)
        cells = next(cached, None)
        if cells is None:
            cells = self._read_group(file, group)
            _last_row_groups.append((self, group, cells))
        return cells[row - self._first_rows[group]].as_py()

    def members(self, file: BinaryIO, file_names: list[str | None] | None) -> Iterator[Member]:
        """Yield the cells that hold files. `file_names` are those that a `{bytes, path}` keeps."""
        folder = parquet.folder_of(self._name)
        usual_extension = None
        for row, place, is_large in self._filled_cells(file):
            own_name = file_names[row] if file_names else None
            extension = os.path.splitext(own_name or "")[1].lower()
            if not media.is_a(extension, _KNOWN_EXTENSIONS):
                if usual_extension is None and is_large:
                    usual_extension = _extension_by_name(self._name)
                if usual_extension is None:
                    usual_extension = _extension_by_content(self._head(file, row, place))
                if usual_extension is None and not file_names:
                    return  # These are bytes of another kind, such as hashes.
                extension = usual_extension = usual_extension or ".bin"
            if place is None:
                yield Member(f"{folder}/{row}{extension}", None)
            else:
                yield Member(f"{folder}/{row}{extension}", len(place), place.start)

    def _filled_cells(self, file: BinaryIO) -> Iterator[tuple[int, range | None, bool]]:
        """Yield each cell's row, its place if it can be read alone, and whether cells are large."""
        for group, chunk in enumerate(self._chunks):
            rows = self._filled_rows(file, group)
            is_large = chunk.total_uncompressed_size >= _SMALLEST_FILE * chunk.num_values
            places = _cell_ranges(file, chunk, is_nullable=self._is_nullable) if is_large else []
            for number, row in enumerate(rows):
                place = places[number] if len(places) == len(rows) else None
                yield self._first_rows[group] + row, place, is_large

    def _filled_rows(self, file: BinaryIO, group: int) -> Sequence[int]:
        """The rows of a group that have bytes. The footer tells, unless only some have none."""
        chunk = self._chunks[group]
        facts = chunk.statistics
        empty = facts.null_count if facts is not None and facts.has_null_count else 0
        if empty in (0, chunk.num_values):
            return range(min(chunk.num_values - empty, self._footer.row_group(group).num_rows))
        cells = self._read_group(file, group)
        if pa.types.is_struct(cells.type):
            cells = pc.struct_field(cells, "bytes")
        return list(pc.indices_nonzero(cells.is_valid()).to_pylist())

    def _head(self, file: BinaryIO, row: int, place: range | None) -> bytes:
        if place is None:
            group = bisect_right(self._first_rows, row) - 1
            cell = self._read_group(file, group)[row - self._first_rows[group]]
            return _bytes_in(cell.as_py())[:_HEAD_BYTES]
        file.seek(place.start)
        return file.read(min(_HEAD_BYTES, len(place)))

    def _read_group(self, file: BinaryIO, group: int) -> pa.ChunkedArray:
        """A dictionary stays one, because expanding it would copy a file for each of its rows."""
        chunk = self._chunks[group]
        subject = f"unpacked, row group {group} of the column {self._name!r} has"
        limits.check_bytes(self._path, subject, chunk.total_uncompressed_size)
        dictionaries = [chunk.path_in_schema] if chunk.has_dictionary_page else None
        table = pq.ParquetFile(file, metadata=self._footer, read_dictionary=dictionaries)
        batches = table.iter_batches(_ROWS_AT_ONCE, [group], [self._name], use_threads=False)
        return pa.chunked_array([batch.column(self._name) for batch in batches])


def _bytes_in(cell: Any) -> bytes:
    return (cell["bytes"] if isinstance(cell, dict) else cell) or b""


def _extension_by_name(column: str) -> str | None:
    words = re.findall("[a-z0-9]+", re.sub("bytes|data", "", column.lower()))
    for extension, pattern in _EXTENSION_BY_NAME.items():
        if words and re.fullmatch(pattern, words[-1]):
            return extension
    return None


def _extension_by_content(head: bytes) -> str | None:
    for extension, mark in _EXTENSION_BY_CONTENT.items():
        if re.match(mark, head, re.DOTALL):
            return extension
    return None


def _cell_ranges(file: BinaryIO, chunk: Any, *, is_nullable: bool) -> list[range]:
    """Where each filled cell of a column chunk lies. Empty unless the chunk is stored plainly.

    `datasets` writes media that way, and such a cell can be read alone. pyarrow would read its whole
    row group, of about 100 MB.
    """
    position = chunk.data_page_offset
    end = position + chunk.total_compressed_size
    is_plain = chunk.compression == "UNCOMPRESSED" and not chunk.has_dictionary_page
    if not (is_plain and 0 <= position <= end <= file.seek(0, os.SEEK_END)):
        return []
    found = []
    while position < end:
        header, position = _page_header(file, position, end)
        page_end = position + header.get(_STORED_SIZE, 0)
        if not position < page_end <= end:
            return []
        # The cells follow the definition levels, which say which rows are null.
        if header.get(_DATA_PAGE, {}).get(_ENCODING) == _PLAIN:
            if is_nullable:
                position = _length_prefixed(file, position).stop
        elif header.get(_DATA_PAGE_2, {}).get(_ENCODING_2) == _PLAIN:
            position += max(header[_DATA_PAGE_2].get(_LEVELS_SIZE_2, 0), 0)
        else:
            return []
        while position < page_end:
            found.append(_length_prefixed(file, position))
            position = found[-1].stop
        if position != page_end:
            return []
    return found


def _length_prefixed(file: BinaryIO, start: int) -> range:
    """The range of the bytes whose length stands at `start`."""
    file.seek(start)
    length = int.from_bytes(file.read(4), "little")
    return range(start + 4, start + 4 + length)


def _page_header(file: BinaryIO, start: int, end: int) -> tuple[dict[int, Any], int]:
    """Return a header's fields, or none if it is unusual, and the position after it."""
    for length in (_USUAL_HEADER_BYTES, _LONGEST_HEADER_BYTES):
        file.seek(start)
        data = io.BytesIO(file.read(min(length, end - start)))
        try:
            header = _read_struct(data)
        except (IndexError, ValueError, OverflowError, RecursionError):
            continue
        pages = [header.get(field, {}) for field in (_DATA_PAGE, _DATA_PAGE_2)]
        if isinstance(header.get(_STORED_SIZE), int) and all(isinstance(x, dict) for x in pages):
            return header, start + data.tell()
    return {}, start


def _read_struct(data: BinaryIO) -> dict[int, Any]:
    """Read Thrift's compact form, and return the integers and structs by their field numbers."""
    fields: dict[int, Any] = {}
    field = 0
    while mark := data.read(1)[0]:
        step, kind = divmod(mark, 16)
        field = field + step if step else _read_signed(data)
        if kind in _INTEGERS:
            fields[field] = _read_signed(data)
        elif kind == _STRUCT:
            fields[field] = _read_struct(data)
        elif kind == _BINARY:
            data.seek(_read_unsigned(data), io.SEEK_CUR)
        elif kind not in (_TRUE, _FALSE):
            raise ValueError("a page's header has no such type")
    return fields


def _read_unsigned(data: BinaryIO) -> int:
    value = 0
    for shift in range(0, 64, 7):
        byte = data.read(1)[0]
        value |= (byte & 0x7F) << shift
        if byte < 0x80:
            break
    return value


def _read_signed(data: BinaryIO) -> int:
    zigzag = _read_unsigned(data)
    return (zigzag >> 1) ^ -(zigzag & 1)
