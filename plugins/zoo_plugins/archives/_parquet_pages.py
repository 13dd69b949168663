"""Finds the cells of an uncompressed Parquet column, which is how `datasets` writes media.

Such a cell can be read alone. pyarrow would read its whole row group, of about 100 MB.
"""

import io
import os
from typing import Any, BinaryIO

_USUAL_HEADER_BYTES, _LONGEST_HEADER_BYTES = 2**7, 2**14
_PLAIN = 0
# The types of Thrift, in which a page's header is written.
_TRUE, _FALSE, _INTEGERS, _BINARY, _STRUCT = 1, 2, (4, 5, 6), 8, 12
# The numbers of the fields of a page's header, and of the two versions of a data page in it.
_STORED_SIZE, _DATA_PAGE, _DATA_PAGE_2 = 3, 5, 8
_ENCODING, _ENCODING_2, _LEVELS_SIZE_2 = 2, 4, 5


def cell_ranges(file: BinaryIO, chunk: Any, *, is_nullable: bool) -> list[range]:
    """Where each filled cell of a column chunk lies. Empty unless the chunk is stored plainly."""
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
