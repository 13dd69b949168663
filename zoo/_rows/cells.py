"""The cells that mean something to `zoo`: names of files, ranges of frames or seconds, and crops."""

import math
import os
import re
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass
from datetime import time, timedelta
from itertools import accumulate
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray

from zoo._rows.rows import Rows
from zoo_kit import files
from zoo_kit.cells import as_list, plain
from zoo_kit.tables import TEXT

CUT_COLUMNS = {"frame_range": "[start, end]", "crop": "[x0, x1, y0, y1]"}
_SECONDS = re.compile(r"(\d*\.?\d+(?:e[-+]?\d+)?|\d+\.) ?s?")
_CLOCK = re.compile(r"(?:(\d+):(?=[0-5]?\d:))?(\d+):([0-5]?\d(?:\.\d+)?)")


def names_in(cell: Any) -> list[str]:
    """The files that a cell names: one, a list of them, or none if it is empty."""
    items = cell if isinstance(cell, list | tuple | np.ndarray) else [cell]
    return [os.fspath(item) for item in items if isinstance(item, str | os.PathLike) and item]


def shown(cell: Any) -> str:
    """Return the start of a cell for a message, but never the bytes of a file."""
    inner = list(cell.values()) if isinstance(cell, dict) else cell
    items = inner if isinstance(inner, list | tuple) else [inner]
    if any(
        isinstance(x, bytes | bytearray) or (isinstance(x, dict) and "bytes" in x) for x in items
    ):
        return "embedded bytes"
    return f"{cell!r:.200}"


def is_blank(cell: Any) -> bool:
    """Whether a cell is missing, only spaces, or a list of such cells."""
    if isinstance(cell, list):
        return all(map(is_blank, cell))
    return pd.isna(cell) is True or not str(cell).strip()


class Named(NamedTuple):
    """The files that rows name: the row `owners[n]` names `paths[places[n]]`.

    A categorical column gives each of its files once, however many rows it has.
    """

    paths: list[str]
    places: NDArray[np.int64]
    owners: NDArray[np.int64]

    @classmethod
    def each_once(cls, paths: list[str], owners: ArrayLike) -> "Named":
        return cls(paths, np.arange(len(paths)), np.asarray(owners, np.int64))

    @classmethod
    def joined(cls, parts: Iterable["Named"]) -> "Named":
        filled = [part for part in parts if part.paths]
        if len(filled) < 2:
            return filled[0] if filled else cls.each_once([], [])
        starts = accumulate((len(part.paths) for part in filled), initial=0)
        return cls(
            [path for part in filled for path in part.paths],
            np.concatenate([part.places + start for part, start in zip(filled, starts)]),
            np.concatenate([part.owners for part in filled]),
        )

    def rows_with(self, is_meant: ArrayLike) -> NDArray[np.int64]:
        """The rows that name one of the `paths` that a mask marks."""
        return self.owners.compress(np.asarray(is_meant, bool)[self.places])


@dataclass(frozen=True)
class FileColumns:
    """The columns of a table that name media files, and where those files are."""

    root: str
    locate: Callable[[str], str] = str
    names: tuple[str, ...] = ("path",)
    with_operators: Collection[str] = ()

    def in_cell(self, cell: Any) -> list[str]:
        return [self.locate(files.join(self.root, name)) for name in names_in(cell)]

    def named(self, rows: Rows) -> Named:
        if self.names == ("path",) and not rows.coded("path"):  # Its cells are full paths already.
            paths = rows.column("path")
            paths = paths if all(paths) else []
            return Named.each_once(paths, np.arange(len(paths)))
        columns = ((x, self._in_column(rows, x)) for x in self.names)
        # An operator may look anywhere, so its cells count only if they are found under root.
        return Named.joined(
            named
            for column, named in columns
            if column not in self.with_operators or any(files.exist(named.paths[:100]))
        )

    def _in_column(self, rows: Rows, column: str) -> Named:
        if coded := rows.coded(column):
            values, codes = coded
            is_filled = np.array(list(map(bool, values)))
            paths = [path for value in values for path in self.in_cell(value)]
            owners = np.flatnonzero(is_filled[codes])
            return Named(paths, (is_filled.cumsum() - 1)[codes[owners]], owners)
        if rows.first_text(column) is None:
            cells = enumerate(rows.column(column))
            found = [(path, number) for number, cell in cells for path in self.in_cell(cell)]
            return Named.each_once([path for path, _ in found], [number for _, number in found])
        names = rows.to_pandas([column])[column].astype(TEXT).fillna("")
        names = names[names != ""]
        paths = list(map(self.locate, files.join_all(self.root, names).tolist()))
        return Named.each_once(paths, names.index)


def _items(cell: Any) -> list[Any]:
    """Return the items of a cell that holds a list, perhaps as text. A scalar is one item."""
    if isinstance(cell, str):
        return as_list(cell, needs_brackets=False) or []
    if isinstance(cell, list | tuple | np.ndarray):
        return list(cell)
    return [] if pd.isna(cell) else [cell]


def bounds(name: str, cell: Any) -> list[int] | None:
    """Parse a `frame_range` or a `crop`, which may be text such as `65:130` or `[0, 8]`."""
    items = _items(cell.replace(":", ",") if isinstance(cell, str) else cell)
    if not items:
        return None
    are_whole = all(isinstance(item, Real) and item % 1 == 0 for item in items)
    if are_whole and len(items) == CUT_COLUMNS[name].count(",") + 1:
        numbers = [int(item) for item in items]
        if all(0 <= start < end for start, end in zip(numbers[::2], numbers[1::2])):
            return numbers
    raise ValueError(
        f"{name} must be {CUT_COLUMNS[name]} with each end after its start, not {shown(cell)}"
    )


def seconds(cell: Any) -> float | None:
    """Parse a time: a number, or text such as `12.5`, `12,5`, `1:30` or `00:01:30.50`."""
    if is_blank(cell):
        return None
    if isinstance(cell, timedelta):
        cell = cell.total_seconds()
    if isinstance(cell, Real) and not isinstance(cell, bool) and float(cell) >= 0:
        return float(cell)
    text = str(cell).strip().lower().replace(",", ".") if isinstance(cell, str | time) else ""
    number, clock = _SECONDS.fullmatch(text), _CLOCK.fullmatch(text)
    if number:
        return float(number[1])
    if clock:
        return int(clock[1] or 0) * 3600 + int(clock[2]) * 60 + float(clock[3])
    raise ValueError(f"a time must be seconds from 0 up, or HH:MM:SS.ff, not {shown(cell)}")


def stretch(cell: Any) -> list[float] | None:
    """Parse a `time_range` as two numbers. An empty start is 0, and an empty end is infinite."""
    pair = _items(cell)
    if isinstance(cell, str):
        # The text `nan` is a failed calculation, and no empty time.
        pair = ["nan" if item != item else item for item in pair]
        if cell.rstrip("]) ").endswith(",") and len(pair) == 1:
            pair.append(None)
    if is_blank(pair):
        return None
    if len(pair) != 2:
        raise ValueError(f"a time range must be [start, end], not {shown(cell)}")
    start, end = seconds(pair[0]) or 0.0, seconds(pair[1])
    if end is not None and end < start:
        raise ValueError(f"the end, {end:.10g} s, is before the start, {start:.10g} s")
    return [start, math.inf if end is None else end]


def stretches(cell: Any) -> list[list[float] | None]:
    """Parse a cell that holds one `time_range`, or a list of them."""
    items = _items(cell)
    if items and all(isinstance(item, list | tuple | np.ndarray) for item in items):
        return [stretch(item) for item in items]
    return [stretch(cell)]


def column_among(name: str, columns: Collection[str]) -> str | None:
    """Find a column by its name, in any case and with any separators."""
    if name in columns:
        return name
    return next((column for column in columns if plain(column) == plain(name)), None)
