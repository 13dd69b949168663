"""Tables with a header, as programs, spreadsheets and people save them."""

import csv
import io
import os
import re
from array import array
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import islice

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from zoo_core import MetadataError
from zoo_kit import limits, tables, workbook
from zoo_kit.files import PathLike
from zoo_kit.text import error, read_text, tab_rows

from . import _header, _list
from ._header import Header, Record

_DELIMITERS = ",;\t|"
_SAMPLE_CHARACTERS, _SAMPLE_ROWS, _CHUNK_ROWS = 2**18, 60, 500


class _BadQuote(MetadataError):
    pass


def load(path: PathLike) -> pd.DataFrame:
    path = os.fspath(path)
    text = read_text(path)
    if hint := re.match(r'"?sep=(.)"?[^\w\n]*(?=\n)', text):
        return _parse(path, text[hint.end() :], hint[1])
    return _parse(path, text, _DELIMITERS)


def load_workbook(path: PathLike) -> pd.DataFrame:
    return _parse(os.fspath(path), workbook.as_csv(os.fspath(path)), ",")


def _parse(path: str, text: str, delimiters: str) -> pd.DataFrame:
    if comments := re.match(r"(?:# [^,;\t|\n]*\n)++(?=.)", text):
        text = "\n" * comments[0].count("\n") + text[comments.end() :]
    sample = text[:_SAMPLE_CHARACTERS]
    if not sample.strip():
        raise MetadataError(f"{path}: the file is empty")
    if _list.has_bars(sample) and _list.is_file(sample.partition("|||")[0].strip()):
        return _list.parse(path, text)
    headers = (_find_header(path, sample, delimiter) for delimiter in delimiters)
    header = max(headers, key=lambda header: header.score)
    if header.rival:
        cause = f"either this line or line {header.rival} could be the header"
        raise error(path, header.line, f"{cause}; remove a title, or name a column 'path'")
    if header.is_data and _header.is_split_by_spaces(header):
        return _list.parse(path, text)
    if header.line > 1 and not header.is_data:  # A title need not be valid CSV.
        text = "\n" * (header.line - 1) + text.split("\n", header.line - 1)[-1]
    heading = sample.split("\n")[header.line - 1]
    padded = header.is_data or f"{header.delimiter} " in heading

    def read(records: Iterable[Record]) -> pd.DataFrame:
        if header.is_data:
            return _list.from_rows(path, list(records))
        return _read(path, iter(records), header, padded=padded)

    try:
        return read(_records(path, text, header.delimiter, padded=padded))
    except _BadQuote:
        if header.delimiter != "\t":
            raise
    # Many programs write tabs with no quoting, so that a quote is part of its caption.
    return read((line, list(map(_list.unquoted, cells))) for line, cells in tab_rows(text))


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
        hint = 'quote the whole cell and write "" inside it'
        raise _BadQuote(error(path, line, f"{cause}; {hint}")) from None
    finally:
        csv.field_size_limit(limit)


def _swallows_a_row(cells: list[str], delimiter: str) -> bool:
    """Whether a line inside a quoted cell has a file's name, or an id, where this row has one."""
    for at, quoted in enumerate(cells):
        for row in (line.split(delimiter) for line in quoted.split("\n")[1:]):
            pairs = list(zip(cells, row))
            if len(row) > at and any(_list.is_file(a) and _list.is_file(b) for a, b in pairs):
                return True
            # A caption's line may start with a small number and a comma too.
            has_an_id = row[0].isdecimal() and len(row) > at >= (1 if len(row[0]) > 3 else 2)
            alike = all(a.isdecimal() == b.isdecimal() for a, b in pairs[:at])
            if has_an_id and alike and not any(cell[:1] == " " for cell in row[: at + 1]):
                return True
    return False


def _read(path: str, records: Iterator[Record], header: Header, *, padded: bool) -> pd.DataFrame:
    names = [tables.column_name(cell) for cell in header.cells[: _list.filled(header.cells)]]
    limits.check_cells(path, len(names))
    twice = [name for name, count in Counter(names).items() if name and count > 1]
    if twice:
        raise error(path, header.line, f"the column {twice[0]!r} is there twice; rename one")

    chunks: list[list[pa.Array]] = [[] for _ in names]
    lines = array("q")
    rows = _rows(path, records, header, lines)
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
    width = _list.filled(header.cells)
    for line, cells in records:
        # Joined files repeat their header.
        if line <= header.line or (cells == header.cells and len(cells) > 1):
            continue
        if len(cells) != width:
            if "".join(cells[width:]).strip():
                raise error(path, line, _too_many(header))
            if len(cells) < width:
                cause = f"it has {len(cells)} of the {width} cells that the header names"
                raise error(path, line, f"{cause}; add the others, even if empty, or remove it")
            cells = cells[:width]
        lines.append(line)
        yield cells


def _too_many(header: Header) -> str:
    return (
        f"it has more cells than the header on line {header.line} names; "
        f"put quotes around a cell that holds {header.delimiter!r}"
    )
