"""Finds a CSV's header among its first rows. The rows above it are a title."""

import re
from collections import Counter
from typing import NamedTuple

from zoo_kit import tables

from . import _list

Record = tuple[int, list[str]]

_KNOWN = {*tables.CAPTION_COLUMNS, *tables.PATH_COLUMNS, "label", "youtube_id", "videoid", "id"}
_LONGEST_TITLE = 20
_DATE = re.compile(r"\d[-/.]\d\d?[-/.]\d")
_NUMBER = re.compile(r"\s*-?\d+(\.\d+)?\s*")


class Header(NamedTuple):
    delimiter: str
    line: int
    cells: list[str]
    score: tuple[float, ...]
    """How well the delimiter suits the file."""
    is_data: bool = False
    """The file has no header, and this is its first row."""
    rival: int | None = None
    """A later line that could as well be the header."""


class _Row(NamedTuple):
    line: int
    cells: list[str]
    known: int
    """How many cells are usual names of columns."""
    wide: bool
    """It has as many cells as most rows."""
    prose: bool
    """A space follows the delimiter, as in a sentence."""


def find(records: list[Record], lines: list[str], delimiter: str) -> Header:
    """`records` are the first of the `lines`, as split by the delimiter."""
    if not records:
        return Header(delimiter, 1, [], (-1,))
    widths = Counter(_list.filled(cells) for _, cells in records)
    width = max(widths, key=lambda count: (widths[count], count))
    rows = [
        _Row(
            line,
            cells,
            known=sum(tables.column_name(cell) in _KNOWN for cell in cells),
            wide=_list.filled(cells) >= width,
            prose=f"{delimiter} " in lines[line - 1],
        )
        for line, cells in records
    ]
    files_from = next((n for n, row in enumerate(rows) if _names_a_file(row)), None)
    header, rival = _choose(rows, files_from)
    below = [row for row in rows if row.line > header.line]
    agreeing = (1 + sum(len(row.cells) == len(header.cells) for row in below)) / (1 + len(below))
    has_file = any(_list.is_file(cell.strip()) for cell in header.cells)
    # The wrong delimiter takes the header for a title, and a sentence below it for the header.
    is_sentence = header.prose and header is not rows[0]
    splits = len(header.cells) > 1 and not is_sentence
    score = (header.known, splits and has_file, splits, agreeing, -header.line, len(header.cells))
    return Header(delimiter, header.line, header.cells, score, _is_data(header, below), rival)


def _looks_like_a_row(row: _Row) -> bool:
    return any(_list.looks_like_a_row(cell.strip()) for cell in row.cells)


def _names_a_file(row: _Row) -> bool:
    """A title can mention a file too, but it is narrower than the table."""
    return row.wide and _looks_like_a_row(row)


def _has_a_number(row: _Row) -> bool:
    return any(map(_NUMBER.fullmatch, row.cells))


def _choose(rows: list[_Row], files_from: int | None) -> tuple[_Row, int | None]:
    """The first of the best rows above the files, and the line of one that is as good."""
    first, above = rows[0], rows[:files_from][1:_LONGEST_TITLE]
    # Where no files show where the data starts, one word such as `text` may be a value.
    enough = 1 if files_from is not None or first.prose or not first.wide else 2

    def rank(row: _Row) -> tuple[int, ...]:
        text, several = " ".join(row.cells), _list.filled(row.cells) > 1
        counts = (row.known >= enough or row is first) and (row.wide or several)
        known = row.known if counts else 0
        bare_names = several and not row.prose and not re.search(r"\b\d", text)
        dated = _DATE.search(text) or (row.prose and _has_a_number(row))
        fits = row.wide and len(row.cells) <= len(rows[-1].cells)
        return known, known and fits, row.wide or bare_names, not dated, several

    candidates = [first, *(row for row in above if row.known or not _has_a_number(row))]
    best = max(map(rank, candidates))
    header, *ties = (row for row in candidates if rank(row) == best)
    if ties and ties[0].cells != header.cells and ties[0].cells[0].strip():
        last_above_files = files_from and ties[0] is rows[files_from - 1]
        like_a_title = header.prose and not ties[0].prose
        signs = (last_above_files, like_a_title, not header.known)
        if sum(map(bool, signs)) >= 2:
            return header, ties[0].line
    return header, None


def _is_data(header: _Row, below: list[_Row]) -> bool:
    if _looks_like_a_row(header):
        return True
    if _starts_with_an_id(header, below):
        return True
    if header.known or not below or _NUMBER.fullmatch(header.cells[0] or "0"):
        return False
    if len(header.cells) == 1:  # A title, or names with spaces between them, above `path label`.
        cell = below[0].cells[0].strip()
        return _is_a_whole_row(cell) or _list.is_file_then_words(cell)
    return all(_NUMBER.fullmatch(row.cells[-1]) for row in (header, *below))


def _starts_with_an_id(header: _Row, below: list[_Row]) -> bool:
    """Whether every row starts with a number, and this one is not pandas' `0,1,2`."""
    is_counted = header.cells == [str(number) for number in range(len(header.cells))]
    starts = (row.cells[0].strip() for row in (header, *below))
    return (
        not is_counted and header.wide and header.known < 2 and all(map(_NUMBER.fullmatch, starts))
    )


def _is_a_whole_row(cell: str) -> bool:
    return _list.looks_like_a_row(cell.strip()) and not _list.is_file(cell.strip())


def is_split_by_spaces(header: Header) -> bool:
    """Whether the delimiter of a list with no header is only part of a path, if it is there."""
    has_file = any(_list.is_file(cell.strip()) for cell in header.cells)
    return len(header.cells) == 1 or (not has_file and _is_a_whole_row(header.cells[-1]))
