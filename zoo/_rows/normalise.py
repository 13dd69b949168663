"""Turns a recipe's table into rows, with absolute paths and parsed segments and crops."""

import os
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from zoo._rows.rows import ArrowTable, Rows
from zoo_core import MetadataError, PluginError
from zoo_kit import files
from zoo_kit.cells import CUT_COLUMNS, as_time_range, bounds, names_in
from zoo_kit.errors import RootError
from zoo_kit.tables import TEXT

KEYS = ("path", "index", "replaced", "frame_indices")
"""Every sample has these, so a column of the same name gets an underscore at its end."""


def checked_table(owner: str, table: pd.DataFrame, root: str) -> pd.DataFrame:
    if not isinstance(table, pd.DataFrame):
        raise PluginError(f"{owner} has {type(table).__name__} as its table, not a DataFrame")
    if not len(table):
        raise RootError(f"{owner} has no rows under {root}")
    return table


def rows_of(
    owner: str,
    table: pd.DataFrame,
    root: str,
    media: Sequence[str] | None = None,
    time_column: str | None = None,
    other_files: Sequence[str] = (),
    as_written: ArrowTable | None = None,
) -> Rows:
    """Make rows of a table. `other_files` are the columns in which fields name files.

    `as_written` is the same table in Arrow. The rows share those of its columns that do not change.
    """
    named = ["path"] if media is None else media
    for column in [*named, time_column] if time_column else named:
        if column not in table:
            raise MetadataError(f"the table of {owner} has no column {column!r}: {list(table)}")
    index = table.index
    table = table.reset_index(drop=True)
    for column in (*named, *other_files):
        table[column] = _changed(table[column], lambda cells: _as_spelled(cells, root))
    if media or "path" not in table:
        table = _with_first_file(table, media or ())
    table["path"] = _changed(table["path"], lambda cells: cells.astype(TEXT).fillna(""))
    empty = np.flatnonzero(table["path"] == "")
    if media is None and len(empty):
        raise MetadataError(f"the table of {owner} has no path in row {empty[0] + 1}")
    parsers: dict[str, Callable[[Any], Any]] = {x: partial(bounds, x) for x in CUT_COLUMNS}
    if time_column:
        parsers[time_column] = as_time_range
    for name in parsers.keys() & set(table.columns):
        cells = enumerate(zip(table[name].tolist(), table["path"].tolist()))
        table[name] = pd.Series([_parsed(parsers[name], n, *x) for n, x in cells], dtype=object)
    table["path"] = _changed(table["path"], partial(files.join_all, root))
    changed = {"path", *named, *other_files, *parsers}
    columns = as_written.columns if as_written else {}
    unchanged = {name: column for name, column in columns.items() if name not in changed}
    return Rows(ArrowTable.of(table.set_axis(index), unchanged))


def _changed(
    cells: "pd.Series[Any]", change: Callable[["pd.Series[Any]"], "pd.Series[Any]"]
) -> "pd.Series[Any]":
    """Apply `change` to a column. A categorical one stays so, as that takes little memory."""
    if not isinstance(cells.dtype, pd.CategoricalDtype):
        return change(cells)
    # The code of an empty cell, -1, leads to the last of these.
    names = change(pd.Series([*map(str, cells.cat.categories), ""], dtype=TEXT))
    return pd.Series(pd.Categorical(names).take(cells.cat.codes.to_numpy()), cells.index)


def _as_spelled(cells: "pd.Series[Any]", root: str) -> "pd.Series[Any]":
    """The cells, with each name in the Unicode form that its file has."""
    if cells.dtype == TEXT:
        texts = pa.array(cells)
        names = texts.filter(pc.invert(pc.string_is_ascii(texts))).to_pylist()
    else:
        names = [name for cell in cells for name in names_in(cell) if not name.isascii()]
    paths = [files.join(root, name) for name in names]
    others = {
        name: found if name == path else files.relative(found, root) or found
        for name, path, found in zip(names, paths, files.as_spelled(paths))
        if found != path
    }

    def spelled(cell: Any) -> Any:
        if isinstance(cell, list):
            return [spelled(item) for item in cell]
        return others.get(os.fspath(cell), cell) if isinstance(cell, files.PATH_TYPES) else cell

    return cells.map(spelled) if others else cells


def _with_first_file(table: pd.DataFrame, media: Sequence[str]) -> pd.DataFrame:
    """Add the column `path`, with the first file that each row's media columns name."""
    for name in media:
        if name in KEYS:
            raise MetadataError(f"a media column cannot be called {name!r}; rename it")
    table = table.rename(columns={name: f"{name}_" for name in KEYS})
    if media and table[media[0]].dtype == "category" and (table[media[0]] != "").all():
        return table.assign(path=table[media[0]])
    first = pd.Series("", index=table.index, dtype=TEXT)
    for name in media:
        cells = table[name]
        if cells.dtype != TEXT:
            names = cells.astype(object).map(lambda cell: next(iter(names_in(cell)), ""))
            cells = names.astype(TEXT)
        first = first.where(first != "", cells.fillna(""))
    return table.assign(path=first)


def _parsed(parse: Callable[[Any], Any], number: int, cell: Any, path: str) -> Any:
    try:
        return parse(cell)
    except ValueError as error:
        raise MetadataError(f"the row of {path} (row {number + 1}): {error}") from None
