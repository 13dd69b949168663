"""The cells that mean something to `zoo`: names of files, ranges of frames, and crops."""

import os
from collections.abc import Callable, Collection
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from zoo._dataset.rows import Rows
from zoo_kit import files

CUT_COLUMNS = {"frame_range": "[start, end]", "crop": "[x0, x1, y0, y1]"}


def names_in(cell: Any) -> list[str]:
    """The files that a cell names: one, a list of them, or none if it is empty."""
    items = cell if isinstance(cell, list | tuple | np.ndarray) else [cell]
    return [os.fspath(item) for item in items if isinstance(item, str | os.PathLike) and item]


def is_blank(cell: Any) -> bool:
    """Whether a cell is missing, only spaces, or a list of such cells."""
    if isinstance(cell, list):
        return all(map(is_blank, cell))
    return pd.isna(cell) is True or not str(cell).strip()


@dataclass(frozen=True)
class FileColumns:
    """The columns of a table that name media files, and where those files are."""

    root: str
    locate: Callable[[str], str] = str
    names: tuple[str, ...] = ("path",)
    with_operators: Collection[str] = ()

    def in_cell(self, cell: Any) -> list[str]:
        return [self.locate(files.join(self.root, name)) for name in names_in(cell)]

    def in_rows(self, rows: Rows) -> tuple[list[str], NDArray[np.int64]]:
        """Every file, and for each the number of its row."""
        if self.names == ("path",):  # Its cells are full paths already.
            paths = rows.column("path")
            return (paths, np.arange(len(paths))) if all(paths) else ([], np.arange(0))
        paths, owners = [], []
        for column in self.names:
            cells = enumerate(rows.column(column))
            found = [(path, number) for number, cell in cells for path in self.in_cell(cell)]
            # An operator may look anywhere, so its cells count only if they are found under root.
            if column not in self.with_operators or any(files.exist([x for x, _ in found[:100]])):
                paths += [path for path, _ in found]
                owners += [number for _, number in found]
        return paths, np.array(owners, np.int64)


def bounds(name: str, cell: Any) -> list[int] | None:
    """A `frame_range` or `crop` cell as integers. It may be text, such as `65:130` or `[0, 8]`."""
    items = cell
    if isinstance(cell, str):
        words = cell.strip("[]() ").replace(":", " ").replace(",", " ").split()
        items = [int(word) if word.isdecimal() else word for word in words]
    elif not isinstance(cell, list | tuple | np.ndarray):
        items = [] if pd.isna(cell) else [cell]
    if not len(items):
        return None
    whole = all(isinstance(item, Real) and item % 1 == 0 for item in items)
    if whole and len(items) == CUT_COLUMNS[name].count(",") + 1:
        numbers = [int(item) for item in items]
        if all(0 <= start < end for start, end in zip(numbers[::2], numbers[1::2])):
            return numbers
    raise ValueError(
        f"{name} must be {CUT_COLUMNS[name]} with each end after its start, not {cell!r}"
    )
