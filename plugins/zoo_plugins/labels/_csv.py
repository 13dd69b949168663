"""Tables with a header, as programs, spreadsheets and people save them."""

import csv
import io
import os
import re
from array import array
from collections import Counter
from collections.abc import Iterator
from itertools import islice

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from zoo_core import MetadataError
from zoo_kit import tables
from zoo_kit.files import PathLike
from zoo_kit.text import error, read_text

from . import _header, _list
from ._header import Header, Record

_DELIMITERS = ",;\t|"
_SAMPLE_CHARACTERS, _SAMPLE_ROWS, _CHUNK_ROWS = 2**18, 60, 500


def load(path: PathLike) -> pd.DataFrame:
    path = os.fspath(path)
    text = read_text(path)
    delimiters = _DELIMITERS
    if hint := re.match(r'"?sep=(.)"?[^\w\n]*(?=\n)', text):
        text, delimiters = text[hint.end() :], hint[1]
    sample = text[:_SAMPLE_CHARACTERS]
    if not sample.strip():
        raise MetadataError(f"{path}: the file is empty")
    headers = (_find_header(path, sample, delimiter) for delimiter in delimiters)
    header = max(headers, key=lambda header: header.score)
    if header.rival:
        cause = f"either this line or line {header.rival} could be the header"
        raise error(path, header.line, f"{cause}; remove a title, or name a column 'path'")
    if header.is_data:
        if _header.is_split_by_spaces(header):
            return _list.parse(path, text)
        return _list.from_rows(path, list(_records(path, text, header.delimiter)))
    if header.line > 1:  # A title need not be valid CSV.
        text = "\n" * (header.line - 1) + text.split("\n", header.line - 1)[-1]
    return _read(path, text, header)


def _find_header(path: str, sample: str, delimiter: str) -> Header:
    records = islice(_records(path, sample, delimiter, strict=False), _SAMPLE_ROWS)
    return _header.find(list(records), sample.split("\n"), delimiter)


def _records(
    path: str, text: str, delimiter: str, *, padded: bool = True, strict: bool = True
) -> Iterator[Record]:
    """The rows that are not blank, each with the line on which it starts."""
    limit = csv.field_size_limit(2**31 - 1)
    # Bytes, because a StringIO holds four for each character.
    stream = io.TextIOWrapper(io.BytesIO(text.encode()), "utf-8", newline="")
    reader = csv.reader(stream, delimiter=delimiter, skipinitialspace=padded, strict=strict)
    line = 1
    try:
        for cells in reader:
            if strict and reader.line_num > line and _swallows_a_row(cells, delimiter):
                raise csv.Error("the next row is inside it")
            if cells and (cells[0].strip() or "".join(cells).strip()):
                yield line, cells
            line = reader.line_num + 1
    except csv.Error as failure:
        cause = f"a quote is not closed, or stands inside a quoted cell ({failure})"
        raise error(path, line, f'{cause}; quote the whole cell and write "" inside it') from None
    finally:
        csv.field_size_limit(limit)


def _swallows_a_row(cells: list[str], delimiter: str) -> bool:
    """Whether a line inside a quoted cell has a file name where this row has one."""
    inner = (line.split(delimiter) for cell in cells for line in cell.split("\n")[1:])
    return any(
        len(row) >= len(cells) and _list.is_file(cell) and _list.is_file(other)
        for row in inner
        for cell, other in zip(cells, row)
    )


def _read(path: str, text: str, header: Header) -> pd.DataFrame:
    heading = text[:_SAMPLE_CHARACTERS].split("\n")[header.line - 1]
    padded = f"{header.delimiter} " in heading
    names = [tables.column_name(cell) for cell in header.cells]
    twice = [name for name, count in Counter(names).items() if name and count > 1]
    if twice:
        raise error(path, header.line, f"the column {twice[0]!r} is there twice; rename one")

    chunks: list[list[pa.Array]] = [[] for _ in names]
    lines = array("q")
    rows = _rows(path, _records(path, text, header.delimiter, padded=padded), header, lines)
    while block := list(islice(rows, _CHUNK_ROWS)):
        for chunk, cells in zip(chunks, zip(*block)):
            chunk.append(pa.array(cells, pa.large_string()))

    columns = {}
    for position, (name, chunk) in enumerate(zip(names, chunks), 1):
        cells = pa.chunked_array(chunk, pa.large_string())
        cells = pa.chunked_array([cells.combine_chunks()])
        if padded or not tables.is_caption(name) or _all_padded(cells):
            cells = pc.utf8_trim_whitespace(cells)
        if name or pc.any(pc.not_equal(cells, "")).as_py():
            if not name and not any(names[position:]):
                at = pc.index(pc.not_equal(cells, ""), True).as_py()
                raise error(path, lines[at], _too_many(header))
            name = name or f"column_{position}"
            unclear = header.delimiter == ";" and _points_may_group_thousands(cells)
            convert = tables.text_column if unclear else tables.typed_column
            columns[name] = convert(path, name, cells, lines)
    return tables.table(columns, lines)


def _points_may_group_thousands(cells: pa.ChunkedArray) -> bool:
    """Where semicolons separate cells, `1.200` is often twelve hundred."""
    dotted = cells.filter(pc.match_substring(cells, "."))
    return bool(pc.all(pc.match_substring_regex(dotted, r"^-?[1-9]\d{0,2}\.\d{3}$")).as_py())


def _all_padded(cells: pa.ChunkedArray) -> bool:
    return bool(pc.all(pc.starts_with(cells, " ")).as_py())


def _rows(
    path: str, records: Iterator[Record], header: Header, lines: "array[int]"
) -> Iterator[list[str]]:
    """The rows below the header, all as wide as it is. Their lines are added to `lines`."""
    width = len(header.cells)
    named = max(n for n, cell in enumerate(header.cells, 1) if cell.strip())
    for line, cells in records:
        # Joined files repeat their header.
        if line <= header.line or (cells == header.cells and width > 1):
            continue
        if len(cells) != width:
            if "".join(cells[width:]).strip():
                raise error(path, line, _too_many(header))
            if len(cells) < named:
                cause = f"it has {len(cells)} of the {named} cells that the header names"
                raise error(path, line, f"{cause}; add the others, even if empty, or remove it")
            cells = (cells + [""] * width)[:width]
        lines.append(line)
        yield cells


def _too_many(header: Header) -> str:
    return (
        f"it has more cells than the header on line {header.line} names; "
        f"put quotes around a cell that holds {header.delimiter!r}"
    )
