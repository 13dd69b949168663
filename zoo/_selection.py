"""From a recipe's table to the rows of a dataset: full paths, `exclude`, `limit` and `missing`."""

from collections.abc import Callable, Sequence
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from zoo._common import Common
from zoo._exclude import excluded, key
from zoo._media import KEYS, names_in
from zoo._recipe import FAULT, Recipe
from zoo._rows import Rows
from zoo_core import MetadataError, OptionError, PluginError
from zoo_core._errors import RootError, warn
from zoo_plugins import _storage as storage
from zoo_plugins._strings import TEXT

_SHAPES = {"frame_range": "[start, end]", "crop": "[x0, x1, y0, y1]"}


def rows_of(owner: str, table: pd.DataFrame, root: str, media: Sequence[str] | None = None) -> Rows:
    """A table as rows whose `path` is absolute."""
    if not isinstance(table, pd.DataFrame):
        raise PluginError(f"{owner} has {type(table).__name__} as its table, not a DataFrame")
    if not len(table):
        raise RootError(f"{owner} has no rows under {root}")
    for column in ["path"] if media is None else media:
        if column not in table:
            raise MetadataError(
                f"the table of {owner} has no column {column!r}: {list(table.columns)}"
            )
    table = table.reset_index(drop=True)
    if media or "path" not in table:
        table = _with_first_file(table, media or ())
    table["path"] = table["path"].astype(TEXT).fillna("")
    if media is None and len(empty := np.flatnonzero(table["path"] == "")):
        raise MetadataError(f"the table of {owner} has no path in row {empty[0] + 1}")
    for name in _SHAPES.keys() & set(table.columns):
        cells = zip(table[name].tolist(), table["path"].tolist())
        table[name] = pd.Series([_bounds(name, *pair) for pair in cells], dtype=object)
    return Rows.of(table.assign(path=storage.join_all(root, table["path"])))


def _with_first_file(table: pd.DataFrame, media: Sequence[str]) -> pd.DataFrame:
    if taken := [name for name in media if name in KEYS]:
        raise MetadataError(f"a media column cannot be called {taken[0]!r}; rename it")
    table = table.rename(columns={name: f"{name}_" for name in KEYS})
    first = pd.Series("", index=table.index, dtype=TEXT)
    for name in media:
        cells = table[name]
        if cells.dtype != TEXT:
            cells = cells.map(lambda cell: next(iter(names_in(cell)), "")).astype(TEXT)
        first = first.where(first != "", cells.fillna(""))
    return table.assign(path=first)


def _bounds(name: str, cell: Any, path: str) -> list[int] | None:
    try:
        return bounds(name, cell)
    except ValueError as error:
        raise MetadataError(f"the row of {path}: {error}") from None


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
    if whole and len(items) == _SHAPES[name].count(",") + 1:
        numbers = [int(item) for item in items]
        if all(0 <= start < end for start, end in zip(numbers[::2], numbers[1::2])):
            return numbers
    raise ValueError(f"{name} must be {_SHAPES[name]} with each end after its start, not {cell!r}")


def files_of(
    rows: Rows, recipe: Recipe | None, root: str, locate: Callable[[str], str] = str
) -> tuple[list[str], NDArray[np.int64]]:
    """Every media file that the rows name, and for each the number of its row."""
    if recipe is None or not recipe.media:
        paths = rows.column("path")
        return (paths, np.arange(len(paths))) if all(paths) else ([], np.arange(0))
    files, owners = [], []
    for column in recipe.media:
        named = [(n, name) for n, cell in enumerate(rows.column(column)) for name in names_in(cell)]
        paths = [locate(storage.join(root, name)) for _, name in named]
        # A user's operator may look anywhere. Its cells count only if they are found under root.
        if column not in recipe.operators or any(storage.exist(paths[:100])):
            files += paths
            owners += [number for number, _ in named]
    return files, np.array(owners, np.int64)


def refuse_faulty(rows: Rows) -> None:
    """A recipe can mark rows instead of raising, so that `exclude` and `check` get to see them."""
    if FAULT in rows.names and (faults := list(filter(None, rows.column(FAULT)))):
        raise MetadataError(
            faults[0] + f" ({len(faults):,} rows are like this)" * (len(faults) > 1)
        )


def select(
    name: str,
    rows: Rows,
    recipe: Recipe | None,
    root: str,
    common: Common,
    locate: Callable[[str], str],
) -> Rows:
    if common.exclude is not None:
        unwanted = {key(locate(path)) for path in excluded(common.exclude, root)}
        files, owners = files_of(rows, recipe, root, locate)
        left_out = owners[np.array([key(path) in unwanted for path in files], bool)]
        rows = rows.take(np.setdiff1d(np.arange(len(rows)), left_out))
        if not len(rows):
            raise OptionError(f"{name}: exclude leaves no rows")
    if common.limit is not None and common.limit < len(rows):
        rows = rows.take(range(common.limit))
    if common.missing == "unchecked":
        return rows
    files, owners = files_of(rows, recipe, root, locate)
    absent = np.flatnonzero(~np.array(storage.exist(files), bool))
    if not len(absent):
        return rows
    kept, first = np.setdiff1d(np.arange(len(rows)), owners[absent]), files[absent[0]]
    if len(absent) == len(files):
        raise RootError(
            f"{name}: none of the {len(files):,} files exists; the first tried was {first}"
        )
    summary = f"{name}: {len(absent):,} of {len(files):,} files are absent, such as {first}"
    if not len(kept):
        raise RootError(f"{summary}, and every row names one of them")
    if common.missing == "error":
        raise MetadataError(f"{summary}; missing='drop' leaves their rows out")
    warn(f"{summary}; their rows are left out")
    return rows.take(kept)
