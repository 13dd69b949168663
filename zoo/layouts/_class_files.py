"""The pairs of name and id in a class map's file, in the many forms that those have."""

import csv
import io
import json
import re
from collections import Counter
from collections.abc import Sequence
from numbers import Real
from typing import Any

from zoo._rows.cells import plain
from zoo._rows.column_names import renaming
from zoo.layouts._table import Table, is_table, is_workbook
from zoo_core import MetadataError
from zoo_kit import files, media, text, workbook

Pairs = list[tuple[Any, Any]]

_MOST_CLASSES, _MOST_COLUMNS, _LONGEST_TITLE = 10**6, 50, 5
_ID = r"[0-9]{1,9}(?:\.0+)?"
_LINES = (
    re.compile(rf"(?P<name>.*[^\s:,;=|])[\s:,;=|]++(?P<id>{_ID}),?"),
    re.compile(rf"(?P<id>{_ID})(?:[.)]|\s+-)?[\s:,;=|]++(?P<name>.+)"),
)
_WRAPPERS = (
    "categories",
    "idx_to_class",
    "id2label",
    "label2id",
    "class_to_idx",
    "classes",
    "class_names",
    "labels",
    "names",
)
_ID_COLUMNS = (
    "classid",
    "labelid",
    "categoryid",
    "id",
    "index",
    "idx",
    "label",
    "class",
    "number",
    "target",
)
_NAME_COLUMNS = ("classname", "labelname", "name", "displayname", "label", "class", "category")
_COUNT_COLUMNS = ("count", "total", "frequency", "videos", "clips", "samples")
_HEADING = re.compile(r"(class(es)?|labels?|category|categories|names?|id|idx|index){1,4}")
_CSV_HEADING = re.compile(
    r"action|activity|emotion|gesture|verb|description|value|0|n[or]|number|.*(name|label|class|type)s?"
)
"""A CSV usually has a header, so more words count as one there."""


def as_id(cell: Any) -> int | None:
    if isinstance(cell, bool) or not isinstance(cell, Real | str):
        return None
    digits = str(cell).strip()
    number = int(float(digits)) if re.fullmatch(_ID, digits) else _MOST_CLASSES
    return number if number < _MOST_CLASSES else None


def pairs_in(path: str) -> Pairs:
    name = files.name(path)
    if media.is_a(name, workbook.EXTENSIONS):
        return _from_text(path, workbook.as_csv(path), is_csv=True)
    if media.is_a(name, (".jsonl", ".ndjson", ".parquet")) or (
        is_workbook(name) and not is_table(name)
    ):
        with renaming(None):
            rows = Table.read(path).rows
        return _from_rows(path, list(rows.columns), rows.to_numpy(object).tolist())
    content = text.read_text(path)
    if media.is_a(name, (".json",)) or re.match(r'\s*(\{|\[\s*["{\[])', content):
        return _from_json(path, content)
    return _from_text(path, content, is_csv=media.is_a(name, (".csv", ".tsv")))


class _Object(list[tuple[str, Any]]):
    """A JSON object as its pairs, so that a name which is there twice is seen."""


def _from_json(path: str, content: str) -> Pairs:
    try:
        value = json.loads(content, object_pairs_hook=_Object)
    except json.JSONDecodeError as error:
        raise text.error(path, error.lineno, f"not valid JSON: {error.msg}") from None
    except (ValueError, RecursionError) as error:
        raise MetadataError(f"{path}: not usable JSON: {error}") from None
    if isinstance(value, _Object) and (columns := _as_columns(value)):
        return _from_rows(path, list(columns), list(zip(*columns.values())))
    if isinstance(value, _Object):
        members = {key: inner for key, inner in value if isinstance(inner, list) and inner}
        of_rows = [x for x in members.values() if type(x) is list and isinstance(x[0], _Object)]
        value = [*(members[key] for key in _WRAPPERS if key in members), *of_rows, value][0]
    if isinstance(value, _Object):
        if not all(isinstance(inner, _Object) for _, inner in value):
            # ImageNet's ids map to a code and a name.
            return [(key, x[-1] if x and type(x) is list else x) for key, x in value]
        value = [_Object([("key", key), *inner]) for key, inner in value]
    if not isinstance(value, list):
        raise MetadataError(f"{path}: expected names and ids, not {value!r:.60}")
    if value and all(isinstance(row, _Object) for row in value):
        header = [key for key, _ in value[0][:_MOST_COLUMNS]]
        return _from_rows(path, header, [[row.get(x) for x in header] for row in map(dict, value)])
    return _from_rows(path, [], [row if type(row) is list else [row] for row in value])


def _as_columns(members: _Object) -> dict[str, list[Any]] | None:
    """For an object of columns, each a list or, as pandas writes them, an object."""
    if not all(isinstance(cells, list) for _, cells in members):
        return None
    columns = {key: [*dict(x).values()] if isinstance(x, _Object) else x for key, x in members}
    is_named = any(plain(key).removesuffix("s") in _NAME_COLUMNS for key in columns)
    is_flat = not any(isinstance(cell, list) for cells in columns.values() for cell in cells)
    is_even = len(columns) > 1 and len(set(map(len, columns.values()))) == 1
    return columns if is_named and is_flat and is_even else None


def _from_text(path: str, content: str, *, is_csv: bool) -> Pairs:
    numbered = [(n, line.strip()) for n, line in text.lines(content) if line.strip(",; \t")]
    # If every line starts with a hash, the classes are hashtags.
    numbered = [(n, line) for n, line in numbered if not line.startswith("#")] or numbered
    numbered = [(n, line) for n, line in numbered if not re.match(r'"?sep=.', line)]
    lines = [line for _, line in numbered]
    if any(re.fullmatch(r"- .*|\w+: *\[.*", line) for line in lines):
        raise MetadataError(f"{path}: it looks like YAML; save a name on each line, or JSON")
    for delimiter in "\t,;|":
        if (pairs := _from_cells(path, lines, delimiter)) is not None:
            return pairs
    forms = [[form.fullmatch(line) for line in lines] for form in _LINES]
    matches = max(forms, key=lambda found: sum(map(bool, found)))
    pairs = [(m["name"].rstrip(",").strip("'"), m["id"]) for m in matches if m]
    ids = [int(float(number)) for _, number in pairs]
    start = next((at for at, match in enumerate(matches) if match), 0)
    if ids and all(matches[start:]) and start <= _LONGEST_TITLE:
        is_a_header = start and _HEADING.fullmatch(plain(lines[start - 1]))
        if not start or is_a_header or (0 in ids and len(ids) > 1):
            return pairs
    if 2 * len(ids) > len(lines) and min(ids) <= 1 and max(ids) <= len(lines):
        number, line = numbered[matches.index(None)]
        cause = f"{line!r:.60} has no id, unlike most lines; start a title with '# '"
        raise text.error(path, number, cause)
    return _from_names(path, lines, is_csv=is_csv)


def _split(lines: list[str], delimiter: str) -> list[list[str]]:
    stream = io.StringIO("\n".join(line.rstrip(delimiter) for line in lines))
    try:
        rows = csv.reader(stream, delimiter=delimiter, skipinitialspace=True)
        return [[cell.strip() for cell in row[:_MOST_COLUMNS]] for row in rows]
    except csv.Error:
        return [[line] for line in lines]


def _from_cells(path: str, lines: list[str], delimiter: str) -> Pairs | None:
    """`None` unless the lines are rows of cells, with ids in one column."""
    rows = _split(lines, delimiter)
    with_ids = [
        [at for at, x in enumerate(row) if len(row) > 1 and as_id(x) is not None] for row in rows
    ]
    counts = Counter(at for places in with_ids for at in places)
    if len(rows) != len(lines) or not counts:
        return None
    (column, _), *_ = counts.most_common(1)
    start = next(number for number, places in enumerate(with_ids) if column in places)
    if rows[0] == list(map(str, range(len(rows[0])))) and len(with_ids[-1]) < len(rows[0]):
        start = max(start, 1)  # Pandas numbers the columns that have no names.
    header, body = rows[start - 1] if start and len(rows[start - 1]) > 1 else [], rows[start:]
    if start > _LONGEST_TITLE or 2 * counts[column] <= len(body):
        return None
    # Without a header, a line above may be a class that lacks its id, and a delimiter part of a name.
    has_zero = any(as_id(cell) == 0 for row in body for cell in row)
    if not header and ((start and not has_zero) or len(set(map(len, body))) > 1):
        return None
    words = [plain(cell) for cell in header]
    if (
        words
        and not has_zero
        and not any(x.fullmatch(w) for x in (_HEADING, _CSV_HEADING) for w in words)
    ):
        cause = "is neither a class with its id nor a usual header, such as 'id,name'"
        raise MetadataError(f"{path}: {lines[start - 1]!r:.60} {cause}")
    width = max(map(len, body))
    return _from_rows(path, header, [row + [""] * (width - len(row)) for row in body])


def _from_names(path: str, lines: list[str], *, is_csv: bool) -> Pairs:
    if is_csv:
        for delimiter in "\t,;|":
            rows = _split(lines, delimiter)
            if rows and min(map(len, rows[-2:])) > 1 and len(set(map(len, rows[1:]))) <= 1:
                has_header = any(_HEADING.fullmatch(plain(cell)) for cell in rows[0])
                return _from_rows(path, rows[0] * has_header, rows[has_header:])
        lines = [re.sub(r'^"(.*)"$', r"\1", x.rstrip(",;")).replace('""', '"') for x in lines]
    return [(name, number) for number, name in enumerate(lines[_first_name(path, lines, is_csv) :])]


def _first_name(path: str, lines: list[str], is_csv: bool) -> int:
    """The line of class 0. In a CSV of one column, nothing but its word tells a header from a name."""
    for at, line in enumerate(lines[: _LONGEST_TITLE + 1 if is_csv else 1]):
        if _HEADING.fullmatch(plain(line)):
            return at + 1
        if " " not in line:  # So it is no title.
            break
    if not is_csv or not lines:
        return 0
    first, *rest = map(str.lower, lines)
    is_sorted = rest == sorted(rest)
    if _CSV_HEADING.fullmatch(plain(first)) or not is_sorted or [first] > rest:
        raise MetadataError(
            f"{path}: its first line, {lines[0]!r}, could be a header or class 0; put the header "
            "'name' above the classes, or give classmap= the names as a list"
        )
    return 0


def _from_rows(path: str, header: Sequence[Any], rows: Sequence[Sequence[Any]]) -> Pairs:
    columns = list(zip(*rows))
    if len(columns) < 2:
        return [(name, number) for column in columns for number, name in enumerate(column)]
    places = {plain(name): at for at, name in enumerate(header[: len(columns)])}
    ids = [[as_id(cell) for cell in column] for column in columns]
    counts = [places[name] for name in _COUNT_COLUMNS if name in places]
    ids = [[None] if at in counts else column for at, column in enumerate(ids)]
    numeric = [at for at, column in enumerate(ids) if None not in column]
    counting = [at for at in numeric if max(x or 0 for x in ids[at]) <= len(rows)]
    named = [places[name] for name in _ID_COLUMNS if places.get(name) in numeric]
    if len(numeric) == len(columns):  # The names are numbers too, and come first.
        counting = [1]
    titled = [places[name] for name in _NAME_COLUMNS if name in places]
    has_ids = "id" in places or any(x is not None for column in ids for x in column)
    if titled and not has_ids:
        return _from_rows(path, [], [[name] for name in columns[titled[0]]])
    if not numeric:
        raise MetadataError(f"{path}: no column has an integer id in every row, as in 'name,0'")
    id_at = (named or counting or numeric)[0]
    words = [at for at in range(len(columns)) if at not in numeric and at != id_at]
    name_at = ([at for at in titled if at in words] or words or [int(id_at == 0)])[0]
    return list(zip(columns[name_at], columns[id_at]))
