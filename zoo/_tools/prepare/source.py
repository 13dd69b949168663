"""Loads the dataset that is to be copied, and notes what its function gave and read."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, replace
from functools import cache, wraps
from typing import Any

import numpy as np

from zoo._dataset.build import build
from zoo._dataset.dataset import Dataset
from zoo._dataset.recipe import Recipe
from zoo._dataset.request import Request
from zoo._stored.prepared.from_rows import FromRows
from zoo.layouts._shards import Reading, recording
from zoo_kit import files

_OPENING = {"open", "zoo.open", "sqlite3.connect"}
"""The audit events whose first argument is a path."""
_listeners: list[set[str]] = []


@dataclass(frozen=True)
class Source:
    """The dataset that a copy is made from."""

    request: Request
    loaded: Dataset
    recipe: Recipe
    """With all its rows, also those that `loaded` leaves out."""
    from_rows: FromRows | None
    opened: set[str]
    """The files that the dataset's function opened, unless it has `from_rows`."""
    readings: list[Reading]

    @classmethod
    def load(cls, request: Request) -> "Source":
        function = request.entry.load()
        from_rows = FromRows.of(function)
        recipes: list[Recipe] = []
        opened: set[str] = set()

        @wraps(function)
        def watched(*arguments: Any, **options: Any) -> Any:
            with nullcontext() if from_rows else _noting_opened_files(opened):
                recipes.append(function(*arguments, **options))
            return recipes[-1]

        with recording() as readings:
            loaded = build(replace(request, entry=replace(request.entry, target=watched)))
        # A selection may have its rows in any order, and more than once.
        _, firsts = np.unique(loaded.rows.positions, return_index=True)
        loaded = replace(loaded, rows=loaded.rows.take(firsts))
        request = replace(request, root=loaded.root)
        return cls(request, loaded, recipes[-1], from_rows, opened, readings)


@contextmanager
def _noting_opened_files(opened: set[str]) -> Iterator[None]:
    """A plugin may read with any library, so only Python's audit events tell what it opens."""
    _listen()
    _listeners.append(opened)
    try:
        yield
    finally:
        _listeners[:] = [other for other in _listeners if other is not opened]


@cache
def _listen() -> None:
    """An audit hook cannot be removed, so there is one for the whole process."""

    def hook(event: str, arguments: tuple[Any, ...]) -> None:
        if _listeners and event in _OPENING and isinstance(arguments[0], files.PATH_TYPES):
            path = files.absolute(os.fsdecode(arguments[0]) or ".")
            for opened in _listeners:
                opened.add(path)

    sys.addaudithook(hook)
