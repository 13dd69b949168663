"""CSV files, workbooks, and lists with no header, such as `path label` or `folder count label`."""

import os
import re
from collections import Counter
from typing import Any

import pandas as pd

from zoo_core import MetadataError
from zoo_kit import limits, tables, workbook
from zoo_kit.cells import as_list, is_file
from zoo_kit.delimited import Layout
from zoo_kit.files import PathLike
from zoo_kit.text import error, read_text, width

NumberedRows = list[tuple[int, list[str]]]

_LAST_NUMBER = re.compile(r"(.*[^\s,;])[\s,;]++(-?\d++)")
_NUMBERS = re.compile(r"[-\d\s]+")
_NAME_THEN_NUMBERS = re.compile(r"(\D*[^\d\s-])((?:\s+-?\d+)++)")
_IDS = re.compile(r"[0-9]{1,9}(?:[\s,;]+[0-9]{1,9})*+")


def load_csv(path: PathLike) -> pd.DataFrame:
    path = os.fspath(path)
    return _table(Layout.of_csv(path, read_text(path)))


def load_workbook(path: PathLike) -> pd.DataFrame:
    path = os.fspath(path)
    return _table(Layout.of_csv(path, workbook.as_csv(path), ","))


def load_list(path: PathLike) -> pd.DataFrame:
    path = os.fspath(path)
    return _table(Layout.of_list(path, read_text(path)))


def _table(layout: Layout) -> pd.DataFrame:
    if layout.header:
        return layout.table()
    path, rows = layout.path, layout.rows()
    if not rows:
        raise MetadataError(f"{path}: the file is empty")
    has_class_names = False
    if layout.delimiter is None:
        unsplit = [row for row in rows if len(row[1]) == 1 or not row[1][1].isdecimal()]
        has_class_names = _has_numbers_after_its_classes(path, unsplit)
        for _, cells in unsplit:
            cells[:] = _split_numbers(cells, has_class_names)
        _split_frame_counts(rows)
    lines = [line for line, _ in rows]
    widths = [width(cells) for _, cells in rows]
    if _has_several_ids(rows, widths):
        paths = [cells[0].strip() for _, cells in rows]
        ids = [as_list(" ".join(cells[1:]), needs_brackets=False) for _, cells in rows]
        columns = {
            "path": _typed(path, "path", paths, lines),
            "label": pd.Series(ids, dtype=object),
        }
    else:
        texts = _columns(path, rows, widths)
        names = _names(texts, has_class_names)
        columns = {name: _typed(path, name, column, lines) for name, column in zip(names, texts)}
    return tables.table(columns, lines).rename_axis(columns=tables.NO_HEADER)


def _typed(path: str, name: str, cells: list[str], lines: list[int]) -> "pd.Series[Any]":
    return tables.typed_column(path, name, tables.strings(cells), lines)


def _has_numbers_after_its_classes(path: str, rows: NumberedRows) -> bool:
    """Whether the lines are like `a.mp4 theft 30 70`, so that the numbers are no part of a name."""
    labels = {cells[1]: line for line, cells in reversed(rows) if len(cells) == 2}
    matches = list(filter(None, map(_NAME_THEN_NUMBERS.fullmatch, labels)))
    if any(len(match[2].split()) > 1 for match in matches if " " not in match[1]):
        return True
    # `level 1` and `level 2` are names, and `cat 0` and `dog 1` are two classes either way.
    names = Counter(match[1] for match in matches)
    is_short = all(name.count(" ") < 2 for name in names)
    if len(matches) == len(labels) > len(names) > 1 and is_short:
        first = min(labels, key=labels.__getitem__)
        cause = f"the number in {first!r} could be part of the class or a column of its own"
        raise error(path, labels[first], f"{cause}; put tabs between the columns")
    return False


def _split_numbers(cells: list[str], has_class_names: bool) -> list[str]:
    """Give the numbers at the end of a line cells of their own. Of a folder's, only the last."""
    if len(cells) == 1:
        return list(_split_last_number(cells[0]))
    path, rest = cells[0], cells[1].rstrip(",; \t")
    if _NUMBERS.fullmatch(rest):
        return [path, *rest.split()]
    match = _NAME_THEN_NUMBERS.fullmatch(rest) if has_class_names else None
    return [path, match[1], *match[2].split()] if match else [path, rest]


def _split_frame_counts(rows: NumberedRows) -> None:
    """Split the counts off the folders' names in place, if most lines are `folder count label`."""
    if any(len(cells) != 2 or is_file(cells[0]) for _, cells in rows):
        return
    folders = [_split_last_number(cells[0]) for _, cells in rows]
    if 2 * sum(len(parts) == 2 for parts in folders) > len(rows):
        for (_, cells), parts in zip(rows, folders):
            cells[:1] = parts


def _split_last_number(text: str) -> tuple[str, ...]:
    start, _, last = text.rpartition(" ")
    if last.isdecimal() and start[-1:].isalnum():  # This is quicker, and fits most lines.
        return start, last
    match = _LAST_NUMBER.fullmatch(text)
    return match.groups() if match else (text,)


def _has_several_ids(rows: NumberedRows, widths: list[int]) -> bool:
    """Whether each file has a list of ids. Equally many numbers on each line are columns instead."""
    if len(set(widths)) == 1 and not any("," in cells[-1] for _, cells in rows):
        return False
    return all(
        is_file(cells[0]) and _IDS.fullmatch(" ".join(cells[1:]).strip()) for _, cells in rows
    )


def _columns(path: str, rows: NumberedRows, widths: list[int]) -> list[list[str]]:
    """Return the cells of each column, with the paths first."""
    counts = Counter(widths)
    usual = max(counts, key=lambda count: (counts[count], count))
    limits.check_cells(path, usual)
    for (line, cells), count in zip(rows, widths):
        if count > usual or len(cells) < usual:
            cause = f"{' '.join(cells)!r:.200} has {count} field(s), and most lines have {usual}"
            raise error(path, line, f"{cause}; every line needs the same columns")
    columns = [[cells[position].strip() for _, cells in rows] for position in range(usual)]
    if usual == 2 and is_file(columns[1][0]) and not is_file(columns[0][0]):
        columns.reverse()
    first, *others = columns[0]
    if len(others) > 1 and not is_file(first) and "/" not in first and all(map(is_file, others)):
        cause = f"{first!r} is not a file name, as on every other line"
        raise error(path, rows[0][0], f"{cause}; start a title or a header with '# '")
    return columns


def _names(columns: list[list[str]], has_class_names: bool) -> list[str]:
    if len(columns) == 3 and all(map(str.isdigit, columns[1])) and not is_file(columns[0][0]):
        return ["path", "num_frames", "label"]
    names = ["path", *(f"column_{number}" for number in range(2, len(columns) + 1))]
    if len(columns) == 2 or has_class_names:
        names[1] = "label"
    return names
