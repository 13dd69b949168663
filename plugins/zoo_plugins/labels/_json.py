"""JSON and JSON Lines."""

import json
import math
import os
import re
from collections import Counter
from collections.abc import Iterator
from typing import Any

import pandas as pd

from zoo_core import MetadataError
from zoo_kit import limits, tables
from zoo_kit.cells import is_file
from zoo_kit.files import PathLike
from zoo_kit.text import error, read_text

Items = list[tuple[int, Any]]

_SPACE = re.compile(r"\s*")
_TIME_COLUMN = re.compile("start|begin|stop|(?<![a-z])end|time|span|segment")
_DESCRIPTIVE_MEMBERS = {"taxonomy", "categories", "classes", "labels", "licenses"}
"""These describe a dataset, and are its rows only if no other member has any."""


class _RepeatedKey(ValueError):
    pass


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    result = dict(pairs)
    if len(result) < len(pairs):
        raise _RepeatedKey(Counter(key for key, _ in pairs).most_common(1)[0][0])
    return result


_DECODER = json.JSONDecoder(object_pairs_hook=_object, strict=False)


class _Document:
    """Decodes one value at a time, so that each row knows its line."""

    def __init__(self, path: str) -> None:
        self.path = path
        self.text = read_text(path)
        self.position, self._counted, self._line = 0, 0, 1
        if not self.next_character():
            raise MetadataError(f"{path}: the file is empty")

    @property
    def line(self) -> int:
        self._line += self.text.count("\n", self._counted, self.position)
        self._counted = self.position
        return self._line

    def next_character(self) -> str:
        space = _SPACE.match(self.text, self.position)
        self.position = space.end() if space else self.position
        return self.text[self.position : self.position + 1]

    def take(self, character: str) -> bool:
        """Skip this character if it is the next, and return whether it was."""
        if self.next_character() != character:
            return False
        self.position += 1
        return True

    def value(self) -> tuple[int, Any]:
        self.next_character()
        line = self.line
        try:
            value, self.position = _DECODER.raw_decode(self.text, self.position)
        except json.JSONDecodeError as failure:
            cause = f"not valid JSON: {failure.msg}"
            if failure.lineno != line:
                cause += f", in the value that starts on line {line}"
            raise error(self.path, failure.lineno, cause) from None
        except _RepeatedKey as key:
            raise error(self.path, line, f"the key {key.args[0]!r} is there twice") from None
        except (RecursionError, ValueError) as failure:
            raise error(self.path, line, f"not usable JSON: {failure}") from None
        return line, value

    def array(self) -> Iterator[tuple[int, Any]]:
        while not self.take("]"):
            yield self.value()
            if not self.take(",") and self.next_character() != "]":
                raise error(self.path, self.line, "not valid JSON: expected ',' or ']'")

    def values(self) -> Iterator[tuple[int, Any]]:
        while self.next_character():
            yield self.value()
            self.take(",")


def load(path: PathLike) -> pd.DataFrame:
    document = _Document(os.fspath(path))
    if document.take("["):
        items = list(document.array())
        if document.next_character():
            raise error(document.path, document.line, "there is more text after the array")
        return _table(document, items)
    items = list(document.values())
    if len(items) == 1 and isinstance(items[0][1], dict):
        line, mapping = items[0]
        items = [(line, row) for row in _rows_of(document.path, mapping)]
    return _table(document, items)


def load_lines(path: PathLike) -> pd.DataFrame:
    document = _Document(os.fspath(path))
    if re.match(r"\[\s*[{\]]", document.text[document.position :][:256]):
        return load(path)  # It is one array, in a file with the wrong extension.
    return _table(document, list(document.values()))


def _table(document: _Document, items: Items) -> pd.DataFrame:
    path = document.path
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
    if "NaN" in document.text:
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
