"""From a recipe's table to the rows of a dataset: full paths, `limit` and `missing`."""

from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from zoo._common import Common
from zoo._recipe import Recipe
from zoo._rows import Rows
from zoo_core import MetadataError, PluginError
from zoo_core._errors import RootError, warn
from zoo_plugins import _storage as storage

_ABSOLUTE = r"^(/|[A-Za-z]:[/\\]|\\\\|[A-Za-z][A-Za-z0-9+.-]+://)"
_SHAPES = {"frame_range": "[start, end]", "crop": "[x0, x1, y0, y1]"}


def rows_of(owner: str, table: pd.DataFrame, root: str) -> Rows:
    """A table as rows whose `path` is absolute."""
    if not isinstance(table, pd.DataFrame):
        raise PluginError(f"{owner} has {type(table).__name__} as its table, not a DataFrame")
    if not len(table):
        raise RootError(f"{owner} has no rows under {root}")
    if "path" not in table:
        raise MetadataError(f"the table of {owner} has no column 'path': {list(table.columns)}")
    table = table.reset_index(drop=True)
    table["path"] = table["path"].astype("str").fillna("")
    if len(empty := np.flatnonzero(table["path"] == "")):
        raise MetadataError(f"the table of {owner} has no path in row {empty[0] + 1}")
    for name in _SHAPES.keys() & set(table.columns):
        cells = zip(table[name].tolist(), table["path"].tolist())
        table[name] = pd.Series([_bounds(name, *pair) for pair in cells], dtype=object)
    rows = Rows.of(table)
    paths = rows.arrow("path").cast(pa.large_string())
    paths = pc.if_else(pc.starts_with(paths, "./"), pc.utf8_slice_codeunits(paths, 2), paths)
    joined = pc.utf8_replace_slice(paths, 0, 0, storage.join(root, ""))
    return rows.with_column(
        "path", pc.if_else(pc.match_substring_regex(paths, _ABSOLUTE), paths, joined)
    )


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


def select(name: str, rows: Rows, recipe: Recipe, common: Common) -> Rows:
    if common.limit is not None and common.limit < len(rows):
        rows = rows.take(range(common.limit))
    if common.missing == "unchecked":
        return rows
    paths = rows.column("path")
    present = np.array(storage.exist(paths))
    if present.all():
        return rows
    absent, first = int((~present).sum()), paths[int(present.argmin())]
    if not present.any():
        raise RootError(
            f"{name}: none of the {len(rows):,} files exists; the first tried was {first}"
        )
    summary = f"{name}: {absent:,} of {len(rows):,} files are absent, such as {first}"
    if common.missing == "error":
        raise MetadataError(f"{summary}; missing='drop' leaves their rows out")
    warn(f"{summary}; their rows are left out")
    return rows.take(np.flatnonzero(present))
