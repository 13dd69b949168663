"""Lists with no header: `path`, `path label` or `folder count label` on each line."""

import os
import re
from collections import Counter
from collections.abc import Sequence
from itertools import islice

import pandas as pd

from zoo_core import MetadataError
from zoo_kit import limits, tables
from zoo_kit.files import PathLike
from zoo_kit.text import error, lines, read_text, tab_rows

Rows = Sequence[tuple[int, Sequence[str]]]

_FILE = re.compile(tables.FILE_ENDING, re.IGNORECASE)
_PATH_THEN_NUMBER = re.compile(r"(.*[^\s,;])[\s,;]++(-?\d++)")
_FILE_THEN_WORDS = re.compile(rf"(.+?{tables.FILE_ENDING[:-1]})\"?[\s,;|]+(.+)", re.IGNORECASE)
_HEADER_WORDS = {*tables.PATH_COLUMNS, *tables.CAPTION_COLUMNS}
_HEADER_WORDS |= {"folder", "label", "id", "class", "count", "num_frames"}


def load(path: PathLike) -> pd.DataFrame:
    path = os.fspath(path)
    return parse(path, read_text(path))


def is_file(cell: str) -> bool:
    return bool(_FILE.search(cell))


def is_file_then_words(line: str) -> bool:
    return bool(_FILE_THEN_WORDS.fullmatch(line))


def looks_like_a_row(cell: str) -> bool:
    """Whether this is data, and neither a title nor the name of a column."""
    if _FILE.search(cell):
        return not cell.lower().endswith(".txt")
    numbered, is_a_date = _PATH_THEN_NUMBER.fullmatch(cell), re.search(r"\d[/.]\d+[/.]\d", cell)
    if not numbered or is_a_date:
        return False
    path = numbered[1]
    return is_file(path.strip('"')) or bool(re.fullmatch(r"\S*[/\\].*|\S+\s+\d+", path))


def has_bars(text: str) -> bool:
    """Whether the first lines have `|||` between their cells."""
    first = [line for _, line in islice(lines(text), 20) if not _is_a_comment(line)]
    return all("|||" in line and "|" not in line.split("|||")[0] for line in first)


def _is_a_comment(line: str) -> bool:
    return line.lstrip()[:2] in ("#", "# ")


def parse(path: str, text: str) -> pd.DataFrame:
    numbered = [(n, line) for n, line in lines(text) if not _is_a_comment(line)]
    if numbered and set(re.split(r"[\s,;|]+", numbered[0][1].strip().lower())) <= _HEADER_WORDS:
        del numbered[0]
    if not numbered:
        raise MetadataError(f"{path}: the file is empty")
    first = numbered[0][1].strip()
    has_a_break = "\t" in first and first.count('"') % 2
    if has_a_break or all("\t" in line.strip() for _, line in numbered[:2]):
        kept = {n for n, _ in numbered}
        return from_rows(path, [(n, cells) for n, cells in tab_rows(text) if n in kept])
    if has_bars(text):
        return from_rows(path, [(n, line.split("|||")) for n, line in numbered])
    rows: Rows = [(n, _split(line.strip())) for n, line in numbered]
    if all(len(cells) == 2 and not _FILE.search(cells[0]) for _, cells in rows):
        rows = _with_frame_counts(rows)
    return from_rows(path, rows)


def _split(line: str) -> Sequence[str]:
    """From the right, because paths hold spaces."""
    start, _, number = line.rpartition(" ")
    if number.isdecimal() and start.endswith(".mp4"):  # Nearly every line.
        return start, number
    if match := _FILE_THEN_WORDS.fullmatch(line):
        rest = match[3].rstrip(",; \t")
        if re.fullmatch(r"[-\d\s]+", rest):
            return [match[1], *rest.split()]
        if not re.search(rf"{tables.FILE_ENDING[:-1]}(\s|$)", rest, re.IGNORECASE):
            return match[1], rest
    match = _PATH_THEN_NUMBER.fullmatch(line)
    return (match[1], match[2]) if match else (line,)


def _with_frame_counts(rows: Rows) -> Rows:
    matches = [_PATH_THEN_NUMBER.fullmatch(cells[0]) for _, cells in rows]
    if 2 * sum(map(bool, matches)) <= len(rows):
        return rows
    return [(n, (m[1], m[2], cells[1]) if m else cells) for m, (n, cells) in zip(matches, rows)]


def filled(cells: Sequence[str]) -> int:
    """The number of cells, less empty ones at the end."""
    count = len(cells)
    while count > 1 and not cells[count - 1].strip():
        count -= 1
    return count


def from_rows(path: str, rows: Rows) -> pd.DataFrame:
    widths = [filled(cells) for _, cells in rows]
    counts = Counter(widths)
    width = max(counts, key=lambda count: (counts[count], count))
    if len(counts) > 1 and min(counts) > 1 and all(_is_file_then_ids(cells) for _, cells in rows):
        return _with_several_labels(path, rows)
    limits.check_cells(path, width)
    for (line, cells), count in zip(rows, widths):
        if count > width or len(cells) < width:
            cause = f"{' '.join(cells)!r} has {count} field(s), and most lines have {width}"
            raise error(path, line, cause)
    columns = [[unquoted(cells[at].strip()) for _, cells in rows] for at in range(width)]
    if width == 2 and _FILE.search(columns[1][0]) and not _FILE.search(columns[0][0]):
        columns.reverse()
    numbers = [line for line, _ in rows]
    first, *others = columns[0]
    if len(others) > 1 and not is_file(first) and "/" not in first and all(map(is_file, others)):
        cause = f"{first!r} is not a file name, as on every other line"
        raise error(path, numbers[0], f"{cause}; start a title or a header with '# '")
    names = ["path", "label"][:width]
    if width == 3 and all(map(str.isdigit, columns[1])) and not _FILE.search(columns[0][0]):
        names = ["path", "num_frames", "label"]
    elif width > 2:
        names = ["path", *(f"column_{position}" for position in range(2, width + 1))]
    typed = {
        name: tables.typed_column(path, name, tables.strings(cells), numbers)
        for name, cells in zip(names, columns)
    }
    return tables.table(typed, numbers).rename_axis(columns=tables.NO_HEADER)


def _is_file_then_ids(cells: Sequence[str]) -> bool:
    ids = cells[1 : filled(cells)]
    return is_file(cells[0]) and all(re.fullmatch(r"\s*[0-9]{1,9}\s*", cell) for cell in ids)


def _with_several_labels(path: str, rows: Rows) -> pd.DataFrame:
    table = from_rows(path, [(line, cells[:2]) for line, cells in rows])
    labels = [[int(cell) for cell in cells[1 : filled(cells)]] for _, cells in rows]
    return table.assign(label=pd.Series(labels, index=table.index, dtype=object))


def unquoted(cell: str) -> str:
    if not cell.startswith('"'):
        return cell
    if len(cell) > 1 and cell[0] == cell[-1] == '"' and '"' not in cell[1:-1].replace('""', ""):
        return cell[1:-1].replace('""', '"')
    return cell[1:] if cell.count('"') == 1 and cell[0] == '"' and _FILE.search(cell) else cell
