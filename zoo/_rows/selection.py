"""From a recipe's table to the rows of a dataset: full paths, `exclude`, `limit` and `missing`."""

import os
from collections.abc import Callable, Sequence
from functools import partial
from itertools import compress
from typing import Any

import numpy as np
import pandas as pd

from zoo._dataset.about import NothingFound
from zoo._dataset.options import Common
from zoo._dataset.recipe import FAULT
from zoo._dataset.request import Request
from zoo._rows.cells import CUT_COLUMNS, Named, bounds, names_in, stretch
from zoo._rows.exclude import Exclusion
from zoo._rows.rows import Rows
from zoo._stored.prepared.opening import Prepared
from zoo_core import MetadataError, OptionError, PluginError
from zoo_kit import files
from zoo_kit._blame import is_files_fault
from zoo_kit.errors import RootError, warn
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
) -> Rows:
    """A table as rows whose `path` is absolute. `other_files` are the columns of fields."""
    named = ["path"] if media is None else media
    for column in [*named, time_column] if time_column else named:
        if column not in table:
            raise MetadataError(f"the table of {owner} has no column {column!r}: {list(table)}")
    has_lines = table.index.names[-1] == "line"
    lines = table.index.get_level_values(-1).to_numpy(np.int64) if has_lines else None
    table = table.reset_index(drop=True)
    for column in (*named, *other_files):
        table[column] = _changed(table[column], lambda cells: _as_spelled(cells, root))
    if media or "path" not in table:
        table = _with_first_file(table, media or ())
    table["path"] = _changed(table["path"], lambda cells: cells.astype(TEXT).fillna(""))
    if media is None and len(empty := np.flatnonzero(table["path"] == "")):
        raise MetadataError(f"the table of {owner} has no path in row {empty[0] + 1}")
    parsers: dict[str, Callable[[Any], Any]] = {x: partial(bounds, x) for x in CUT_COLUMNS}
    parsers |= {time_column: stretch} if time_column else {}
    for name in parsers.keys() & set(table.columns):
        cells = enumerate(zip(table[name].tolist(), table["path"].tolist()))
        table[name] = pd.Series([_parsed(parsers[name], n, *x) for n, x in cells], dtype=object)
    table["path"] = _changed(table["path"], partial(files.join_all, root))
    return Rows.of(table, lines)


def _changed(
    cells: "pd.Series[Any]", change: Callable[["pd.Series[Any]"], "pd.Series[Any]"]
) -> "pd.Series[Any]":
    """A categorical column of names stays one, so that many rows of few files take little memory."""
    if not isinstance(cells.dtype, pd.CategoricalDtype):
        return change(cells)
    # The code of an empty cell, -1, leads to the last of these.
    names = change(pd.Series([*map(str, cells.cat.categories), ""], dtype=TEXT))
    return pd.Series(pd.Categorical(names).take(cells.cat.codes.to_numpy()), cells.index)


def _as_spelled(cells: "pd.Series[Any]", root: str) -> "pd.Series[Any]":
    """The cells, with each name in the Unicode form that its file has."""
    if cells.dtype == TEXT:
        names = cells[cells.str.contains(r"[^\x00-\x7f]", na=False)].tolist()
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
    if taken := [name for name in media if name in KEYS]:
        raise MetadataError(f"a media column cannot be called {taken[0]!r}; rename it")
    table = table.rename(columns={name: f"{name}_" for name in KEYS})
    if media and table[media[0]].dtype == "category" and (table[media[0]] != "").all():
        return table.assign(path=table[media[0]])
    first = pd.Series("", index=table.index, dtype=TEXT)
    for name in media:
        cells = table[name]
        if cells.dtype != TEXT:
            cells = (
                cells.astype(object).map(lambda cell: next(iter(names_in(cell)), "")).astype(TEXT)
            )
        first = first.where(first != "", cells.fillna(""))
    return table.assign(path=first)


def _parsed(parse: Callable[[Any], Any], number: int, cell: Any, path: str) -> Any:
    try:
        return parse(cell)
    except ValueError as error:
        raise MetadataError(f"the row of {path} (row {number + 1}): {error}") from None


def refuse_faulty(rows: Rows) -> None:
    """A recipe can mark rows instead of raising, so that `exclude` and `check` get to see them."""
    if FAULT in rows.names and (faults := list(filter(None, rows.column(FAULT)))):
        others = f" ({len(faults):,} rows are like this)" * (len(faults) > 1)
        raise MetadataError(faults[0] + others)


def refuse_faulty_archives(request: Request, exclusion: Exclusion, *, keep_faulty: bool) -> None:
    """An archive that is absent or not whole has lost rows, which the caller must agree to."""
    faults, missing = files.current_access().faults, request.given_common.get("missing")
    excluded = exclusion.matches(list(faults))
    if keep_faulty or missing == "drop":
        return
    takes_bad_files = missing != "error" and request.common.on_error != "raise"
    refused = {
        path: fault
        for (path, fault), is_excluded in zip(faults.items(), excluded)
        if not is_excluded and not (takes_bad_files and is_files_fault(fault.kind))
    }
    if refused:
        summary = files.fault_summary(refused)
        raise MetadataError(f"{summary}; missing='drop' loads the rows that can be read")


def select(
    name: str,
    rows: Rows,
    every_file: Callable[[Rows], Named],
    common: Common,
    prepared: Prepared | None,
    exclusion: Exclusion,
) -> Rows:
    if common.exclude is not None:
        named = every_file(rows)
        rows = rows.without(named.rows_with(exclusion.matches(named.paths)))
        if not len(rows):
            raise OptionError(f"{name}: exclude leaves no rows")
    if common.limit is not None and common.limit < len(rows):
        rows = rows.take(range(common.limit))
    if common.missing == "unchecked":
        return rows
    named = every_file(rows)
    is_absent = ~np.array(files.exist(named.paths, or_denied=True), bool)
    if not (absent := list(dict.fromkeys(compress(named.paths, is_absent)))):
        return rows
    kept, first, count = rows.without(named.rows_with(is_absent)), absent[0], len(set(named.paths))
    if len(absent) == count:
        cause = f"none of the {count:,} files exists; the first tried was {first}"
        raise NothingFound(f"{name}: {cause}.")
    summary = f"{name}: {len(absent):,} of {count:,} files are absent, such as {first}"
    if not len(kept):
        hint = "; a copy has the files of the fields that it was prepared with" * bool(prepared)
        raise RootError(f"{summary}, and every row names one of them{hint}")
    if common.missing == "error":
        raise MetadataError(f"{summary}; missing='drop' leaves their rows out")
    warn(f"{summary}; their rows are left out")
    return kept
