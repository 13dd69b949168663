"""Finds the header and the delimiter of a table in text, and reads the rows below.

Line one is the header unless it clearly is a title or a row. Where two readings remain, the table
is refused.
"""

import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import islice
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

from zoo_core import MetadataError
from zoo_kit import limits, media, tables
from zoo_kit.cells import FILE_EXTENSIONS, is_file, plain
from zoo_kit.text import NumberedRow, error, lines, records, unquoted, width

__all__ = ["Layout"]

DELIMITERS = ("\t", "|||", ";", ",", "|")
_SAMPLE_CHARACTERS = 2**18
_LONGEST_TITLE = 20
_ROWS_COMPARED = 10
_ROWS_AT_ONCE = 300
_ROW = pa.struct([("line", pa.int64()), ("cells", pa.large_list(pa.large_string()))])

_PATH_NAMES = set(map(plain, tables.PATH_COLUMNS))
_USUAL_NAMES = set(map(plain, tables.USUAL_COLUMNS))
_LIST_HEADINGS = {*tables.USUAL_COLUMNS, "folder", "class", "count", "num_frames"}
_DATE = re.compile(r"\d[-/.]\d\d?[-/.]\d")
_NUMBER = re.compile(r"\s*-?\d+(\.\d+)?\s*")
_TOTAL = re.compile(r"\s*(grand |sub)?(totals?|sum):?\s*", re.IGNORECASE)
_DELIMITER_HINT = re.compile(r'"?sep=(.)"?[^\w\n]*(?=\n)')
_LEADING_COMMENTS = re.compile(r"(?:# (?:[^,;\t|\n]|, )*+\n)++(?=.)")
_FOLDER_THEN_NUMBERS = re.compile(r"(\S*[/\\].*|\S+\s+\d+)\s+-?\d+")


@dataclass(frozen=True)
class Layout:
    """Where a table starts in its text, and how its lines are split."""

    path: str
    text: str
    delimiter: str | None
    """`None` in a list whose lines are split after their path."""
    header: NumberedRow | None = None

    @classmethod
    def of_csv(cls, path: str, text: str, delimiter: str | None = None) -> "Layout":
        """Find the layout of a file that usually has a header."""
        hint = _DELIMITER_HINT.match(text)
        if hint:
            text, delimiter = text[hint.end() :], hint[1]
        comments = _LEADING_COMMENTS.match(text)
        if comments:
            text = _from_line(text, comments[0].count("\n") + 1)
        top = _top_lines(path, text, (delimiter,) if delimiter else DELIMITERS)
        first = _first_of_the_table(path, top)
        if not first.is_a_row():
            return cls(path, text, first.delimiter, (first.number, first.cells))
        return cls(path, text, first.delimiter if len(first.cells) > 1 else None)

    @classmethod
    def of_list(cls, path: str, text: str) -> "Layout":
        """Find the layout of a list, which has a header only if that names a column of paths."""
        top = [line for line in _top_lines(path, text, DELIMITERS) if not _is_a_comment(line.text)]
        has_files = bool(top) and top[-1].has_a_file
        for line in top if has_files else top[:1]:
            if line.width > 1 and line.path_names and not (line.has_a_file or line.has_a_number):
                uncommented = re.sub(r"(?m)^# .*", "", text)
                return cls(path, uncommented, line.delimiter, (line.number, line.cells))
        for line in top[-1:] if has_files else top:
            if "|||" in line.text.partition("\t")[0]:
                return cls(path, text, "|||")
            if "\t" in line.text.strip():
                return cls(path, text, "\t")
        is_unsplit = has_files and is_file(top[-1].text)
        return cls(path, text, "\t" if is_unsplit and "\t" in text else None)

    def table(self) -> pd.DataFrame:
        """Read the rows below the header."""
        assert self.header
        assert self.delimiter
        number, header = self.header
        names = [tables.column_name(cell) for cell in header[: width(header)]]
        limits.check_cells(self.path, len(names))
        for name, count in Counter(names).items():
            if name and count > 1:
                raise error(self.path, number, f"the column {name!r} is there twice; rename one")

        text = _from_line(self.text, number)  # A title need not be valid CSV.
        padded = f"{self.delimiter} " in text[number - 1 : text.find("\n", number)]
        arrays = None if padded else _plain_columns(text, self.delimiter, len(names))
        if arrays:
            numbers: Any = np.arange(len(arrays[0])) + number + 1
        else:
            rows = self._below_the_header(records(self.path, text, self.delimiter, padded=padded))
            # Arrow holds the cells in far less memory than Python's strings take.
            blocks = iter(lambda: list(islice(rows, _ROWS_AT_ONCE)), [])
            body = pa.chunked_array((pa.array(block, _ROW) for block in blocks), _ROW)
            numbers, lists = (
                pc.struct_field(body, "line").to_numpy(),
                pc.struct_field(body, "cells"),
            )
            arrays = [pc.list_element(lists, position) for position in range(len(names))]
        if len(numbers) > 1 and _is_a_total(*zip(*(cells[-2:].to_pylist() for cells in arrays))):
            arrays, numbers = [cells[:-1] for cells in arrays], numbers[:-1]

        columns = {}
        for position, name in enumerate(names):
            cells = pa.chunked_array([arrays[position].combine_chunks()])
            if padded or not tables.is_caption(name) or pc.all(pc.starts_with(cells, " ")).as_py():
                cells = pc.utf8_trim_whitespace(cells)
            if name or pc.any(pc.not_equal(cells, "")).as_py():
                name = name or f"column_{position + 1}"
                columns[name] = tables.typed_column(
                    self.path, name, cells, numbers, decimal_comma=self.delimiter == ";"
                )
        return tables.table(columns, numbers)

    def _below_the_header(self, rows: Iterator[NumberedRow]) -> Iterator[NumberedRow]:
        """Yield the rows after the first, each of which must have a cell for every name."""
        header_line, header = next(rows)
        count = width(header)
        for row in rows:
            line, cells = row
            if cells == header and count > 1:  # Concatenated files repeat their header.
                continue
            if len(cells) == count or width(cells) <= count < len(cells):
                yield row
            elif len(cells) < count:
                cause = f"it has {len(cells)} of the {count} cells that the header names"
                hint = "add the others, even if empty, or remove it"
                raise error(self.path, line, f"{cause}; {hint}")
            else:
                cause = f"it has more cells than the header on line {header_line} names"
                hint = f"put quotes around a cell that holds {self.delimiter!r}"
                raise error(self.path, line, f"{cause}; {hint}")

    def rows(self, extensions: tuple[str, ...] = ()) -> list[NumberedRow]:
        """Read a list that has no header, without its comments, its title and a row of totals.

        A line with no delimiter is split after its path, which may have one of the `extensions`
        besides the usual ones.
        """
        split = _path_splitter(tuple(extensions))
        if self.delimiter:
            padded = self.delimiter != "\t"
            rows = list(records(self.path, self.text, self.delimiter, padded=padded))
            for _, cells in rows:
                if len(cells) == 1:
                    cells[:] = split(cells[0].strip())
        else:
            rows = [(number, split(line.strip())) for number, line in lines(self.text)]
        if "#" in self.text:
            rows = [row for row in rows if not _is_a_comment(row[1][0])]
        if rows and _is_a_heading(rows[0][1]):
            del rows[0]
        if len(rows) > 1 and _is_a_total(rows[-2][1], rows[-1][1]):
            del rows[-1]
        return rows[self._title_length(rows) :]

    def _title_length(self, rows: list[NumberedRow]) -> int:
        """Count the lines above a list's first file, if none of them could be the row of a folder."""
        top = rows[:_LONGEST_TITLE]
        count = next((at for at, (_, cells) in enumerate(top) if any(map(is_file, cells))), 0)
        if not count or width(top[count][1]) < 2:
            return 0
        has_ids = top[count][1][-1].rstrip()[-1:].isdecimal()
        for _, cells in top[:count]:
            ends_with_an_id = has_ids and cells[0][-1:].isdecimal()
            if width(cells) > 1 or ends_with_an_id or re.search(r"(?<!\d)[/\\]", cells[0]):
                return 0
        return count


def _plain_columns(text: str, delimiter: str, count: int) -> list[pa.ChunkedArray] | None:
    """Split a table in Arrow, which is far quicker, if each line below the header is one whole row.

    Return `None` for any other table, such as one with a blank line or a stray quote.
    """
    if delimiter not in (",", ";", "\t"):
        return None
    data = pa.array([text.strip("\n")], pa.large_string())
    cell = rf'(?:"(?:[^"\r\n]|"")*"|[^"\r\n{delimiter}]*)'
    if not pc.match_substring_regex(data, rf"^(?:{cell}[{delimiter}\n])*{cell}$")[0].as_py():
        return None
    names = list(map(str, range(count)))
    try:
        table = csv.read_csv(
            pa.BufferReader(data[0].as_buffer()),
            csv.ReadOptions(column_names=names, use_threads=False),
            csv.ParseOptions(delimiter=delimiter, ignore_empty_lines=False),
            csv.ConvertOptions(column_types=dict.fromkeys(names, pa.large_string())),
        )
    except pa.ArrowInvalid:
        return None
    # A row that starts with a gap may be blank, and one that starts as the header may repeat it.
    firsts = pc.utf8_trim_whitespace(table[0])
    if pc.any(pc.is_in(firsts[1:], pa.array(["", firsts[0].as_py()], firsts.type))).as_py():
        return None
    return [column[1:] for column in table.columns]


@cache
def _path_splitter(others: tuple[str, ...] = ()) -> Callable[[str], list[str]]:
    """Return a function that splits a line after its path, which may hold spaces."""
    extensions = {extension[1:] for extension in (*FILE_EXTENSIONS, *others)}
    ending = "|".join(map(re.escape, sorted(extensions)))
    before_numbers = re.compile(rf'(?i)"?(.+\.(?:{ending}))"?[\s,;|:]++([-\d\s,;]++)')
    before_words = re.compile(rf'(?i)"?(.+?\.(?:{ending}))"?[\s,;|:]++(.*)')

    def split(line: str) -> list[str]:
        start, _, last = line.rpartition(" ")
        _, dot, extension = start.rpartition(".")
        if dot and last.isdecimal() and extension in extensions:  # This is quick, and fits most.
            return [start, last]
        if "." not in line or media.is_a(line, media.ANY):
            return [unquoted(line)]
        match = before_numbers.fullmatch(line) or before_words.fullmatch(line)
        return [match[1], unquoted(match[2])] if match else [unquoted(line)]

    return split


@dataclass(frozen=True)
class _Line:
    """One of a file's first lines, as it would be if the table started there."""

    number: int
    text: str
    delimiter: str
    cells: list[str]
    below: list[list[str]]
    """The next few rows, split by the same delimiter."""

    @property
    def width(self) -> int:
        return width(self.cells)

    @property
    def is_even(self) -> bool:
        """Whether the rows below have as many cells as this line."""
        return all(width(row) <= self.width <= len(row) for row in self.below)

    @property
    def is_prose(self) -> bool:
        return f"{self.delimiter} " in self.text

    @property
    def has_a_number(self) -> bool:
        return any(map(_NUMBER.fullmatch, self.cells))

    @property
    def has_a_file(self) -> bool:
        return any(map(_is_media, self.cells)) or _starts_a_list(self.cells[0])

    @property
    def has_a_usual_name(self) -> bool:
        return bool(self._positions_of(_USUAL_NAMES))

    @property
    def path_names(self) -> list[int]:
        """The positions of the cells that are usual names for a column of paths."""
        return self._positions_of(_PATH_NAMES)

    def _positions_of(self, names: set[str]) -> list[int]:
        names = names | tables.column_option().theirs
        return [position for position, cell in enumerate(self.cells) if plain(cell) in names]

    def is_above_files(self) -> bool:
        """Whether a name such as `path` stands directly above a file, which proves a header."""
        next_row = self.below[0] if self.below and not self.has_a_file else []
        return any(is_file(cell) for at, cell in enumerate(next_row) if at in self.path_names)

    def is_clearly_a_header(self) -> bool:
        """Whether it has only usual names, or has one and stands above a number or a file."""
        usual = self._positions_of(_USUAL_NAMES)
        next_row = self.below[0] if self.below else []
        is_above_values = any(_NUMBER.fullmatch(cell) or is_file(cell) for cell in next_row)
        return len(usual) == self.width or (bool(usual) and is_above_values)

    def is_clearly_a_title(self) -> bool:
        """Whether it is like `Training clips`, `Clips, 2024` or `Date,2024-01-05`."""
        if self.width == 1 or (self.is_prose and self.has_a_number):
            return True
        return bool(_DATE.search(self.text)) and (self.is_prose or not self.has_a_usual_name)

    def could_be_a_title(self) -> bool:
        """Whether it is like `Clips, final`, has gaps, or does not fit the rows below it."""
        if self.has_a_usual_name:
            return self.is_prose and not self.is_even
        has_gaps = not all(cell.strip() for cell in self.cells[1 : self.width])
        return self.is_prose or has_gaps or not self.is_even

    def is_a_row(self) -> bool:
        """Whether the table that starts with this line has no header."""
        if self.has_a_file or _FOLDER_THEN_NUMBERS.fullmatch(self.cells[0].strip()):
            return True
        rows = [self.cells, *self.below]
        if _NUMBER.fullmatch(self.cells[0]):
            # Pandas writes `0,1,2` above columns that have no names.
            is_counted = self.cells == [str(number) for number in range(len(self.cells))]
            has_ids = all(_NUMBER.fullmatch(row[0]) for row in rows)
            return has_ids and not is_counted and len(self._positions_of(_USUAL_NAMES)) < 2
        if self.has_a_usual_name or not self.below or not self.cells[0]:
            return False
        if len(self.cells) == 1:  # This may be a title, or `path label`, above such a list.
            second = self.below[0][0].strip()
            return _starts_a_list(second) or bool(_FOLDER_THEN_NUMBERS.fullmatch(second))
        return all(_NUMBER.fullmatch(row[-1]) for row in rows)


def _top_lines(path: str, text: str, delimiters: tuple[str, ...]) -> list[_Line]:
    """Return the lines at which a table could start. They end with the first row that has a file."""
    sample = text[:_SAMPLE_CHARACTERS].split("\n")
    filled = (number for number, line in enumerate(sample, 1) if line.strip(",;| \t"))
    top: list[_Line] = []
    for number in islice(filled, _LONGEST_TITLE):
        line = _split_line(number, sample[number - 1 : number + 10 * _ROWS_COMPARED], delimiters)
        # A title may mention a file too, but then a wider header follows it.
        follows_a_file = top and top[-1].has_a_file and not _is_a_comment(top[-1].text)
        if follows_a_file and (line.has_a_file or line.width <= top[-1].width):
            break
        top.append(line)
    if not top:
        raise MetadataError(f"{path}: the file is empty")
    return top


def _split_line(number: int, sample: list[str], delimiters: tuple[str, ...]) -> _Line:
    """Split the first line of the sample, by the delimiter that gives cells which make sense."""
    text = "\n".join(sample)

    def split(delimiter: str) -> _Line:
        found = records("", text, delimiter, padded=True, strict=False)
        first, *below = [cells for _, cells in islice(found, _ROWS_COMPARED)] or [[""]]
        return _Line(number, sample[0], delimiter, first, below)

    def isolates_a_cell(line: _Line) -> bool:
        has_an_id = bool(_NUMBER.fullmatch(line.cells[0]))
        return has_an_id or line.has_a_usual_name or any(map(_is_media, line.cells))

    readings = [split(delimiter) for delimiter in delimiters if delimiter in sample[0]]
    readings = [line for line in readings if len(line.cells) > 1]
    if _starts_a_list(sample[0]):  # In `a.mp4 a dog, running` the comma is no delimiter.
        readings = [line for line in readings if any(map(_is_media, line.cells))]
    if not readings:
        whole = split("," if "," in delimiters else delimiters[0])
        return whole if whole.is_even and len(whole.cells) == 1 else split("\t")
    readings = list(filter(isolates_a_cell, readings)) or readings
    return next((line for line in readings if line.is_even), readings[0])


def _first_of_the_table(path: str, top: list[_Line]) -> _Line:
    """Return the header, or the first row of a table that has none. This is the one header rule."""
    for line in top:
        if line.is_above_files():
            return line
    doubtful = None  # The first line that could be either a title or the header.
    for line in top:
        if line is top[-1] and line.has_a_file:
            return doubtful or (line if len(line.cells) > 1 else top[0])
        if line.is_clearly_a_title():
            continue
        if line.could_be_a_title():
            doubtful = doubtful or line
            continue
        if line is top[0]:
            return line
        if not line.has_a_usual_name and (top[0].has_a_usual_name or not line.below):
            break
        if doubtful is None:
            is_a_header = line.has_a_usual_name or not line.has_a_number
            return line if is_a_header or (top[0].width == 1 and line.is_a_row()) else top[0]
        if line.has_a_number or line.is_prose:
            return doubtful
        if not doubtful.is_even:
            return line if line.has_a_usual_name or doubtful.is_prose else doubtful
        if line.is_clearly_a_header():
            return line
        cause = f"either this line or line {line.number} could be the header"
        hint = "remove a title, or name the column of paths with columns={'path': ...}"
        raise error(path, doubtful.number, f"{cause}; {hint}")
    return top[0]


def _is_media(cell: str) -> bool:
    """Whether the cell names a file. A title or a header may well end with `.txt`."""
    return is_file(cell) and not cell.rstrip().lower().endswith(".txt")


def _starts_a_list(line: str) -> bool:
    """Whether the line is a file name with something after it."""
    cells = _path_splitter()(line.strip())
    return len(cells) > 1 and _is_media(cells[0])


def _is_a_comment(line: str) -> bool:
    return line.lstrip()[:2] in ("#", "# ")


def _is_a_heading(cells: list[str]) -> bool:
    """Whether a list's line has only words such as `path label`."""
    return _LIST_HEADINGS.issuperset(re.findall(r"[^\s,;|]+", " ".join(cells).lower()))


def _is_a_total(previous: Sequence[str], last: Sequence[str]) -> bool:
    """Whether the last row is a spreadsheet's `Total`, with no file or id where the others have one."""
    label = next((cell for cell in last if cell.strip()), "")
    if not _TOTAL.fullmatch(label.rstrip("0123456789. ")):
        return False
    if _NUMBER.fullmatch(previous[0]):
        return not _NUMBER.fullmatch(last[0])
    return any(map(is_file, previous)) and not any(map(is_file, last))


def _from_line(text: str, number: int) -> str:
    """Blank the lines before this one, so that the others keep their numbers."""
    return "\n" * (number - 1) + text.split("\n", number - 1)[-1]
