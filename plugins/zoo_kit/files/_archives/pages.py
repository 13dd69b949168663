"""Finds the cells of a Parquet column that is not compressed, as `datasets` writes media.

Such a cell can be read alone. pyarrow would read its whole row group, of about 100 MB.
"""

import io
from typing import Any, BinaryIO

from zoo_kit._heartbeat import beat
from zoo_kit.files._ranges import ReadRange

_LONGEST_HEADER, _USUAL_HEADER = 2**14, 2**7
_PLAIN = 0
# Thrift's types, and the numbers of the fields in a page's header.
_TRUE, _FALSE, _INTEGERS, _BINARY, _STRUCT = 1, 2, (4, 5, 6), 8, 12
_STORED_SIZE, _DATA_PAGE, _DATA_PAGE_2 = 3, 5, 8
_ENCODING, _ENCODING_2, _LEVELS_SIZE_2 = 2, 4, 5


def extents(read: ReadRange, size: int, chunk: Any, *, has_levels: bool) -> list[range] | None:
    """Where each cell that is not empty lies. `None` unless the chunk is in the plainest form."""
    at, end = chunk.data_page_offset, chunk.data_page_offset + chunk.total_compressed_size
    if (
        chunk.compression != "UNCOMPRESSED"
        or chunk.has_dictionary_page
        or not 0 <= at <= end <= size
    ):
        return None

    def after_length(start: int) -> range:
        length = int.from_bytes(read(start, min(start + 4, end)), "little")
        return range(start + 4, start + 4 + length)

    found = []
    while at < end:
        header, at = _header(read, at, end)
        stop = at + header.get(_STORED_SIZE, 0)
        if not at < stop <= end:
            return None
        if header.get(_DATA_PAGE, {}).get(_ENCODING) == _PLAIN:
            at = after_length(at).stop if has_levels else at
        elif header.get(_DATA_PAGE_2, {}).get(_ENCODING_2) == _PLAIN:
            at += max(header[_DATA_PAGE_2].get(_LEVELS_SIZE_2, 0), 0)
        else:
            return None
        while at < stop:
            found.append(after_length(at))
            at = found[-1].stop
            beat()
        if at != stop:
            return None
    return found


def _header(read: ReadRange, start: int, end: int) -> tuple[dict[int, Any], int]:
    """Its fields, which are none if it is unusual, and where it ends."""
    for length in (_USUAL_HEADER, _LONGEST_HEADER):
        file = io.BytesIO(read(start, min(start + length, end)))
        try:
            header = _struct(file)
        except (IndexError, ValueError, OverflowError, RecursionError):
            continue
        pages = [header.get(field, {}) for field in (_DATA_PAGE, _DATA_PAGE_2)]
        if isinstance(header.get(_STORED_SIZE), int) and all(isinstance(x, dict) for x in pages):
            return header, start + file.tell()
    return {}, start


def _struct(file: BinaryIO) -> dict[int, Any]:
    """The integers and structs in Thrift's compact form, by field."""
    fields: dict[int, Any] = {}
    field = 0
    while mark := file.read(1)[0]:
        step, kind = divmod(mark, 16)
        field = field + step if step else _signed(file)
        if kind in _INTEGERS:
            fields[field] = _signed(file)
        elif kind == _STRUCT:
            fields[field] = _struct(file)
        elif kind == _BINARY:
            file.seek(_unsigned(file), io.SEEK_CUR)
        elif kind not in (_TRUE, _FALSE):
            raise ValueError("a page's header has no such type")
    return fields


def _unsigned(file: BinaryIO) -> int:
    value = 0
    for shift in range(0, 64, 7):
        value |= ((byte := file.read(1)[0]) & 0x7F) << shift
        if byte < 0x80:
            break
    return value


def _signed(file: BinaryIO) -> int:
    value = _unsigned(file)
    return value >> 1 ^ -(value & 1)
