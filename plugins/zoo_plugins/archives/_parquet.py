"""Parquet cells that hold files.

The cell in row 12 of the column `video` is `video/12.mp4`. If a cell is a list, as in a column
`images`, its first file is `images/12-0.jpg`.
"""

import io
import os
import re
from bisect import bisect_right
from collections import deque
from collections.abc import Iterator
from functools import reduce
from itertools import accumulate
from operator import getitem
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
_ENCODING, _ENCODING_2, _LEVELS_SIZES_2 = 2, 4, (5, 6)

_Position = tuple[int, ...]
"""A file's row, and then its place in each list."""

_last_row_groups: deque[tuple["_BinaryColumn", int, pa.ChunkedArray]] = deque(maxlen=2)
"""Of all Parquet files in this process, as one row group may take hundreds of megabytes."""


class Parquet(Archive):
    version = 2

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
                column = _BinaryColumn(self.path, table, name)
                members += column.members(file, parquet.file_names(table, name))
        return members

    def read(self, file: BinaryIO, member: Member) -> bytes:
        return _bytes_in(self.cell(file, member))

    def cell(self, file: BinaryIO, member: Member) -> Any:
        """Return the bytes, or `{bytes, path}`."""
        folder, _, file_name = member.name.partition("/")
        name = unquote(folder)
        with parquet.reading(self.path):
            if name not in self._columns:
                self._columns[name] = _BinaryColumn(self.path, pq.ParquetFile(file), name)
            return self._columns[name].item(file, parquet.position_of(file_name))


class _BinaryColumn:
    """A column of bytes, of `{bytes, path}`, or of lists of either."""

    def __init__(self, path: str, table: pq.ParquetFile, name: str) -> None:
        self._path = path
        self._footer = footer = table.metadata
        self._name = name
        number = parquet.leaf_of(table, name)
        leaf = footer.schema.column(number)
        groups = [footer.row_group(n) for n in range(footer.num_row_groups)]
        self._depth: int = leaf.max_repetition_level
        """How many lists are around a file."""
        self._level_runs: int = (leaf.max_repetition_level > 0) + (leaf.max_definition_level > 0)
        self._chunks = [group.column(number) for group in groups]
        """The footer's facts about the column's bytes, for each row group."""
        self._first_rows = list(accumulate((x.num_rows for x in groups), initial=0))
        limits.check_table(path, 8 * sum(x.num_values for x in self._chunks), "unpacked, it has")

    def item(self, file: BinaryIO, position: _Position) -> Any:
        group = self._group_of(position)
        cached = (x for column, n, x in tuple(_last_row_groups) if column is self and n == group)
        cells = next(cached, None)
        if cells is None:
            cells = self._read_group(file, group)
            _last_row_groups.append((self, group, cells))
        return self._item_in(cells, position)

    def members(self, file: BinaryIO, file_names: list[Any] | None) -> Iterator[Member]:
        """Yield the files in the cells. `file_names` are those that a `{bytes, path}` keeps."""
        folder = parquet.folder_of(self._name)
        usual_extension = None
        for position, place, is_large in self._filled_items(file, file_names):
            own_name = reduce(getitem, position, file_names) if file_names else None
            extension = os.path.splitext(str(own_name))[1].lower()
            if not media.is_a(extension, _KNOWN_EXTENSIONS):
                if usual_extension is None:
                    usual_extension = self._extension(file, position, place, is_large=is_large)
                if usual_extension is None and not file_names:
                    return  # These are bytes of another kind, such as hashes.
                extension = usual_extension = usual_extension or ".bin"
            name = f"{folder}/{'-'.join(map(str, position))}{extension}"
            if place is None:
                yield Member(name, None)
            else:
                yield Member(name, len(place), place.start)

    def _extension(
        self, file: BinaryIO, position: _Position, place: range | None, *, is_large: bool
    ) -> str | None:
        by_name = _extension_by_name(self._name) if is_large else None
        if by_name and not self._depth:  # A list in a column `video` may hold that video's frames.
            return by_name
        return _extension_by_content(self._head(file, position, place)) or by_name

    def _filled_items(
        self, file: BinaryIO, file_names: list[Any] | None
    ) -> Iterator[tuple[_Position, range | None, bool]]:
        """Yield each file's position, its place if it can be read alone, and whether files are large."""
        for group, chunk in enumerate(self._chunks):
            is_large = chunk.total_uncompressed_size >= _SMALLEST_FILE * chunk.num_values
            places = _cell_ranges(file, chunk, self._level_runs) if is_large else []
            facts = chunk.statistics
            empty = facts.null_count if facts is not None and facts.has_null_count else 0
            filled = len(places) or chunk.num_values - empty
            positions = self._filled_positions(file, group, filled, file_names)
            for number, position in enumerate(positions):
                place = places[number] if len(places) == len(positions) else None
                yield position, place, is_large

    def _filled_positions(
        self, file: BinaryIO, group: int, filled: int, file_names: list[Any] | None
    ) -> list[_Position]:
        """Find the `filled` items of a group that have bytes. Reading it is the last resort."""
        if not filled:
            return []
        first, stop = self._first_rows[group : group + 2]
        if file_names:  # The names are in lists as long as those of the bytes.
            positions = [x for x, _ in _flattened(file_names[first:stop], first, self._depth)]
            if len(positions) == filled:
                return positions
        elif not self._depth and filled == stop - first:
            return [(row,) for row in range(first, stop)]
        marks = parquet.map_items(self._read_group(file, group), _have_bytes)
        return [x for x, has_bytes in _flattened(marks, first, self._depth) if has_bytes]

    def _head(self, file: BinaryIO, position: _Position, place: range | None) -> bytes:
        if place is None:
            cells = self._read_group(file, self._group_of(position))
            return _bytes_in(self._item_in(cells, position))[:_HEAD_BYTES]
        file.seek(place.start)
        return file.read(min(_HEAD_BYTES, len(place)))

    def _group_of(self, position: _Position) -> int:
        return bisect_right(self._first_rows, position[0]) - 1

    def _item_in(self, group: pa.ChunkedArray, position: _Position) -> Any:
        row, *in_lists = position
        cell = group[row - self._first_rows[self._group_of(position)]]
        return reduce(getitem, in_lists, cell).as_py()

    def _read_group(self, file: BinaryIO, group: int) -> pa.ChunkedArray:
        """A dictionary stays one, because expanding it would copy a file for each of its rows."""
        chunk = self._chunks[group]
        subject = f"unpacked, row group {group} of the column {self._name!r} has"
        limits.check_bytes(self._path, subject, chunk.total_uncompressed_size)
        dictionaries = [chunk.path_in_schema] if chunk.has_dictionary_page else None
        table = pq.ParquetFile(file, metadata=self._footer, read_dictionary=dictionaries)
        batches = table.iter_batches(_ROWS_AT_ONCE, [group], [self._name], use_threads=False)
        return pa.chunked_array([batch.column(self._name) for batch in batches])


def _flattened(cells: list[Any], first: int, depth: int) -> Iterator[tuple[_Position, Any]]:
    """Yield what is inside `depth` lists in each cell, with its position. Rows count from `first`."""
    for number, cell in enumerate(cells, first):
        if not depth:
            yield (number,), cell
            continue
        for inner, item in _flattened(cell or [], 0, depth - 1):
            yield (number, *inner), item


def _have_bytes(items: pa.ChunkedArray) -> pa.ChunkedArray:
    if pa.types.is_struct(items.type):
        items = pc.struct_field(items, "bytes")
    return items.is_valid()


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


def _cell_ranges(file: BinaryIO, chunk: Any, level_runs: int) -> list[range]:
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
        # The cells follow up to two runs of levels, which say where lists start and what is null.
        if header.get(_DATA_PAGE, {}).get(_ENCODING) == _PLAIN:
            for _ in range(level_runs):
                position = _length_prefixed(file, position).stop
        elif header.get(_DATA_PAGE_2, {}).get(_ENCODING_2) == _PLAIN:
            position += sum(max(header[_DATA_PAGE_2].get(x, 0), 0) for x in _LEVELS_SIZES_2)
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
