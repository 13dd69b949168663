"""JSON and JSON Lines."""

import json
import os
import re
from collections import Counter
from collections.abc import Iterator
from typing import Any

import pandas as pd

from zoo_core import MetadataError
from zoo_kit import limits, tables
from zoo_kit.files import PathLike
from zoo_kit.text import error, read_text

from . import _json_shapes

Items = list[tuple[int, Any]]

_SPACE = re.compile(r"\s*")


class _Twice(ValueError):
    pass


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    result = dict(pairs)
    if len(result) < len(pairs):
        raise _Twice(Counter(key for key, _ in pairs).most_common(1)[0][0])
    return result


_DECODER = json.JSONDecoder(object_pairs_hook=_object, parse_constant=lambda _: None, strict=False)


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
        found = self.next_character() == character
        self.position += found
        return found

    def value(self) -> tuple[int, Any]:
        self.next_character()
        line = self.line
        try:
            value, self.position = _DECODER.raw_decode(self.text, self.position)
        except json.JSONDecodeError as failure:
            starts = f", in the value that starts on line {line}" * (failure.lineno != line)
            cause = f"not valid JSON: {failure.msg}{starts}"
            raise error(self.path, failure.lineno, cause) from None
        except _Twice as twice:
            raise error(self.path, line, f"the key {twice.args[0]!r} is there twice") from None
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
        return _table(document.path, items)
    items = list(document.values())
    if len(items) == 1 and isinstance(items[0][1], dict):
        items = [(items[0][0], row) for row in _json_shapes.rows_of(document.path, items[0][1])]
    return _table(document.path, items)


def load_lines(path: PathLike) -> pd.DataFrame:
    document = _Document(os.fspath(path))
    if re.match(r"\[\s*[{\]]", document.text[document.position :][:256]):
        return load(path)  # One array, under the wrong suffix.
    return _table(document.path, list(document.values()))


def _table(path: str, items: Items) -> pd.DataFrame:
    if _json_shapes.are_entries([item for _, item in items]):
        items = [(line, row) for line, item in items for row in _json_shapes.entries(item)]
    nested = [item for _, item in items if isinstance(item, dict | list)]
    keys = {
        key for item in nested for key in (item if isinstance(item, dict) else range(len(item)))
    }
    limits.check_cells(path, len(keys), len(items), sum(map(len, nested)))
    columns: dict[str, list[Any]] = {}
    names: dict[str, str] = {}
    for position, (line, item) in enumerate(items):
        if isinstance(item, dict) != isinstance(items[0][1], dict):
            raise error(path, line, f"{str(item)[:60]} is not of the same kind as the first row")
        if isinstance(item, list):
            item = {f"column_{number}": cell for number, cell in enumerate(item, 1)}
        for key, cell in (item if isinstance(item, dict) else {"value": item}).items():
            name = names.get(key) or names.setdefault(key, tables.column_name(key))
            if name not in columns:
                columns[name] = [None] * len(items)
            if columns[name][position] is not None:
                raise error(path, line, f"the key {name!r} is there twice")
            columns[name][position] = cell
    lines = [line for line, _ in items]
    try:
        typed = {name: tables.object_column(path, name, c, lines) for name, c in columns.items()}
    except UnicodeEncodeError as failure:
        line = next(line for line, item in items if failure.object in _texts(item))
        raise error(path, line, "a string holds half of a surrogate pair") from None
    return tables.table(typed, lines)


def _texts(item: Any) -> list[Any]:
    if isinstance(item, dict):
        return list(item.values())
    return item if isinstance(item, list) else [item]
