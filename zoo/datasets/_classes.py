"""Class names and their ids, which never depend on the files that happen to be there."""

import os
from collections.abc import Iterable, Mapping
from functools import cache
from importlib import resources
from numbers import Integral
from typing import Any

from zoo._labels import Labels
from zoo.datasets._finding import option_file
from zoo_core import MetadataError, OptionError
from zoo_core import _options as check
from zoo_plugins._storage import PathLike
from zoo_plugins.labels import _text

_MOST_CLASSES = 10**6


def _plain(name: str) -> str:
    """`hurling (sport)`, `hurling_sport` and `hurling_-sport-` are one class."""
    return "".join(filter(str.isalnum, name.lower())) or name


class ClassTable:
    def __init__(self, ids: Mapping[str, int]) -> None:
        self.names = [""] * (max(ids.values()) + 1)
        self._exact = dict(ids)
        self._ids: dict[str, int | None] = {}
        for name, number in ids.items():
            self.names[number] = self.names[number] or name
            clash = self._ids.get(_plain(name), number) != number
            self._ids[_plain(name)] = None if clash else number

    def id_of(self, name: str) -> int | None:
        return self._exact[name] if name in self._exact else self._ids.get(_plain(name))

    def unknown(self, name: str) -> str:
        return (
            f"{name!r} is not a class{check.suggestion(name, self.names)}; "
            "for other classes, pass classmap= with their names and ids"
        )

    def chosen(self, classes: int | str | Iterable[str]) -> list[int]:
        """The ids below a count, or those of some names."""
        if not isinstance(classes, Iterable):
            return list(range(min(check.integer("classes", classes), len(self.names))))
        ids = []
        for name in [classes] if isinstance(classes, str) else classes:
            if (number := self.id_of(str(name))) is None:
                raise OptionError(f"classes: {check.unknown('class', name, self.names)}")
            ids.append(number)
        return ids


@cache
def kinetics() -> ClassTable:
    names = resources.files(__package__).joinpath("kinetics400-classes.txt").read_text("utf-8")
    return ClassTable({name: number for number, name in enumerate(names.splitlines())})


def from_classmap(root: str, classmap: PathLike | Mapping[Any, Any]) -> ClassTable:
    """From a mapping, a JSON or CSV file of names and ids, or a text file of names."""
    if isinstance(classmap, Mapping):
        try:
            return _from_pairs(list(classmap.items()))
        except ValueError as error:
            raise OptionError(f"classmap: {error}") from None
    if not isinstance(classmap, str | os.PathLike):
        raise OptionError(f"classmap must be a file or a mapping, not {classmap!r}")
    path = option_file(root, classmap, "classmap")
    try:
        return _from_pairs(_pairs_in(path))
    except ValueError as error:
        raise MetadataError(f"{path}: {error}") from None


def _pairs_in(path: str) -> list[tuple[Any, Any]]:
    if path.lower().endswith((".json", ".csv", ".tsv", ".jsonl", ".parquet")):
        rows = Labels.read(path).rows
        if rows.shape[1] not in (1, 2):
            raise ValueError(f"expected names and ids, not the columns {list(rows.columns)}")
        columns = [cells.tolist() for _, cells in rows.items()]
        return list(zip(columns[0], columns[1] if len(columns) == 2 else range(len(rows))))
    lines = [line.strip() for _, line in _text.lines(_text.read_text(path))]
    for words in ([x.rsplit(None, 1) for x in lines], [x.split(None, 1)[::-1] for x in lines]):
        if all(len(pair) == 2 and pair[1].rstrip(":,").isdecimal() for pair in words):
            return [(name.rstrip(":,"), number.rstrip(":,")) for name, number in words]
    return [(name, number) for number, name in enumerate(lines)]


def _is_id(cell: Any) -> bool:
    return isinstance(cell, Integral | str) and str(cell).isdecimal() and int(cell) < _MOST_CLASSES


def _from_pairs(pairs: list[tuple[Any, Any]]) -> ClassTable:
    if not pairs:
        raise ValueError("there is no class in it")
    if all(_is_id(first) for first, _ in pairs) and not all(_is_id(last) for _, last in pairs):
        pairs = [(name, number) for number, name in pairs]
    ids: dict[str, int] = {}
    for name, number in pairs:
        if not _is_id(number):
            raise ValueError(f"the id of {name!r} must be an integer from 0 up, not {number!r}")
        if ids.setdefault(str(name).strip('"'), int(number)) != int(number):
            raise ValueError(f"{name!r} has two ids")
    return ClassTable(ids)
