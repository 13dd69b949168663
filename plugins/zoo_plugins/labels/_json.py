"""JSON and JSON Lines."""

import gc
import json
import math
import os
import re
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import pandas as pd

from zoo_core import MetadataError
from zoo_kit import limits, tables
from zoo_kit.cells import is_file
from zoo_kit.files import PathLike
from zoo_kit.text import error, read_text

Items = list[tuple[int, Any]]

_GAP = re.compile(r"\s*,?\s*")
_TIME_COLUMN = re.compile("start|begin|stop|(?<![a-z])end|time|span|segment")
_DESCRIPTIVE_MEMBERS = {"taxonomy", "categories", "classes", "labels", "licenses"}
"""These describe a dataset, and are its rows only if no other member has any."""


def load(path: PathLike) -> pd.DataFrame:
    path = os.fspath(path)
    text = read_text(path)
    is_an_array = bool(re.match(r"\s*\[", text))
    items = _values(path, text, is_an_array)
    if not is_an_array and len(items) == 1 and isinstance(items[0][1], dict):
        line, mapping = items[0]
        items = [(line, row) for row in _rows_of(path, mapping)]
    return _table(path, text, items)


def load_lines(path: PathLike) -> pd.DataFrame:
    path = os.fspath(path)
    text = read_text(path)
    is_an_array = bool(re.match(r"\s*\[\s*[{\]]", text))  # The file has the wrong extension.
    return _table(path, text, _values(path, text, is_an_array))


@contextmanager
def _no_garbage_collection() -> Iterator[None]:
    """The collector would go through millions of new objects again and again, and free none."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


@_no_garbage_collection()
def _values(path: str, text: str, is_an_array: bool) -> Items:
    """Decode an array's items, or values side by side, one at a time so that each has its line."""
    decoder = json.JSONDecoder(object_pairs_hook=_object, strict=False)
    position = _after_gap(text, text.index("[") + 1 if is_an_array else 0)
    if position == len(text) and not is_an_array:
        raise MetadataError(f"{path}: the file is empty")
    items, line, counted = [], 1, 0
    end = "]" if is_an_array else ""
    while True:
        line += text.count("\n", counted, position)
        counted = position
        if text[position : position + 1] == end:
            break
        try:
            value, position = decoder.raw_decode(text, position)
        except json.JSONDecodeError as failure:
            cause = f"not valid JSON: {failure.msg}"
            if failure.lineno != line:
                cause += f", in the value that starts on line {line}"
            raise error(path, failure.lineno, cause) from None
        except (RecursionError, ValueError) as failure:
            raise error(path, line, f"not usable JSON: {failure}") from None
        items.append((line, value))
        position = _after_gap(text, position)
    if text[position + 1 :].strip():
        raise error(path, line, "there is more text after the array")
    return items


def _after_gap(text: str, position: int) -> int:
    """Skip the spaces and the comma between two values."""
    gap = _GAP.match(text, position)
    return gap.end() if gap else position


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    result = dict(pairs)
    if len(result) < len(pairs):
        ((key, _),) = Counter(key for key, _ in pairs).most_common(1)
        raise ValueError(f"the key {key!r} is there twice")
    return result


@_no_garbage_collection()
def _table(path: str, text: str, items: Items) -> pd.DataFrame:
    if _are_entries([item for _, item in items]):
        items = [(line, row) for line, item in items for row in _entries(item)]
    rows = []
    for line, item in items:
        if isinstance(item, dict) != isinstance(items[0][1], dict):
            raise error(path, line, f"{str(item)[:60]} is not of the same kind as the first row")
        if isinstance(item, list):
            item = {f"column_{number}": cell for number, cell in enumerate(item, 1)}
        rows.append(item if isinstance(item, dict) else {"value": item})
    keys = dict.fromkeys(key for row in rows for key in row)
    limits.check_cells(path, len(keys), len(rows), sum(map(len, rows)))

    lines = [line for line, _ in items]
    columns: dict[str, list[Any]] = {}
    for key in keys:
        name, cells = tables.column_name(key), [row.get(key) for row in rows]
        # Two keys such as `path` and `Path` give one column.
        for position, other in enumerate(columns.get(name, ())):
            if cells[position] is None:
                cells[position] = other
            elif other is not None:
                raise error(path, lines[position], f"the key {name!r} is there twice")
        columns[name] = cells
    if "NaN" in text:
        # An empty time means the video's start or end. A failed calculation must not pass for that.
        for name, cells in columns.items():
            columns[name] = _without_nan(cells, "NaN" if _TIME_COLUMN.search(name) else None)
    try:
        typed = {name: tables.object_column(path, name, x, lines) for name, x in columns.items()}
    except UnicodeEncodeError as failure:
        line = next(line for line, row in zip(lines, rows) if failure.object in row.values())
        raise error(path, line, "a string holds half of a surrogate pair") from None
    return tables.table(typed, lines)


def _without_nan(value: Any, replacement: str | None) -> Any:
    if isinstance(value, list):
        return [_without_nan(item, replacement) for item in value]
    return replacement if isinstance(value, float) and math.isnan(value) else value


def _rows_of(path: str, mapping: dict[str, Any]) -> list[Any]:
    """Find the rows in a file that is one object."""
    names, values = mapping.get("columns"), list(mapping.values())
    if isinstance(names, list) and _are(mapping.get("data"), list):  # Pandas' `orient="split"`.
        return [dict(zip(map(str, names), row)) for row in mapping["data"]]
    columns = {tables.column_name(key): value for key, value in mapping.items()}
    if any(map(_are_turns, values)):
        return [mapping]
    paths = {name: value for name, value in columns.items() if name in tables.PATH_COLUMNS}
    inner = _inner_rows(mapping)
    if inner and (_names_a_file(inner[0]) or not _names_a_file(paths)):
        return inner
    if columns.keys() & tables.USUAL_COLUMNS:
        if _are(values, list) and len(set(map(len, values))) == 1:  # Arrow's `to_pydict`.
            return [dict(zip(mapping, row)) for row in zip(*values)]
        if _are(values, dict):  # Pandas' default, `orient="columns"`.
            limits.check_cells(path, len(values), len(values[0]), sum(map(len, values)))
            return [{name: cells.get(key) for name, cells in mapping.items()} for key in values[0]]
    return [mapping] if paths else _entries(mapping)


def _inner_rows(mapping: dict[str, Any]) -> list[Any] | None:
    """Return the rows of the one member that holds some, as an array or by their ids."""
    arrays = {key: value for key, value in mapping.items() if _are(value, dict)}
    samples = [rows for key, rows in arrays.items() if key not in _DESCRIPTIVE_MEMBERS]
    if samples:
        return list(samples[0]) if len(samples) == 1 else None
    objects = {key: value for key, value in mapping.items() if isinstance(value, dict)}
    by_id = {key: value for key, value in objects.items() if _are(list(value.values()), dict)}
    if "database" in by_id:  # This is ActivityNet's.
        return _entries(by_id["database"])
    others = [value for key, value in by_id.items() if key not in _DESCRIPTIVE_MEMBERS]
    # If every member is an object, the members themselves are the rows.
    if len(others) == 1 and len(objects) < len(mapping):
        return _entries(others[0])
    return list(*arrays.values()) if len(arrays) == 1 else None


def _are(items: Any, kind: type) -> bool:
    """Whether `items` is a list that is not empty, with items of only this type."""
    return isinstance(items, list) and bool(items) and all(isinstance(x, kind) for x in items)


def _are_turns(items: Any) -> bool:
    """Whether these are the turns of one conversation, and so no rows."""
    keys = items[0].keys() if _are(items, dict) else set()
    return keys >= {"role", "content"} or keys >= {"from", "value"}


def _names_a_file(row: dict[str, Any]) -> bool:
    return any(isinstance(cell, str) and is_file(cell) for cell in row.values())


def _are_entries(items: list[Any]) -> bool:
    """Whether the keys of these objects are files or ids, as in `{"a.mp4": "a dog"}`."""
    if not _are(items, dict) or not items[0]:
        return False
    if all(map(is_file, items[0])):
        return True
    have_one_key = len(items) > 2 and all(len(item) == 1 for item in items)
    return have_one_key and len({key for item in items for key in item}) == len(items)


def _entries(mapping: dict[str, Any]) -> list[dict[str, Any]]:
    """Make a row of each member, with its name in the column `key`."""
    return [
        {"key": key, **(value if isinstance(value, dict) else {"value": value})}
        for key, value in mapping.items()
    ]
