"""A dataset's own columns, as they are stored beside what was made of its rows."""

import os
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
import torch

from zoo._dataset.dataset import Dataset
from zoo._stored.prepared.privacy import Secrets
from zoo.layouts import MultiHot, Table, time_ranges
from zoo_core import ZooError
from zoo_kit import files
from zoo_kit.cells import CUT_COLUMNS, plain
from zoo_kit.tables import PATH_COLUMNS, column_name

_ROWS_TRIED = 100
_OF_CUTS = {plain(x) for x in (*CUT_COLUMNS, "start", "end", "time_range", "frame_idx", "cut")}
"""The columns by which a dataset would cut its files."""


def portable_under(root: str) -> Callable[[Any], Any]:
    """Make the function that gives a cell without the place of the root."""
    start = root.partition("?")[0]

    def portable(cell: Any) -> Any:
        if isinstance(cell, list):
            return [portable(item) for item in cell]
        if isinstance(cell, os.PathLike):
            cell = os.fspath(cell)
        if not isinstance(cell, str):
            return cell.tolist() if isinstance(cell, torch.Tensor) else cell
        inside = files.relative(cell, root) if cell.startswith(start) else None
        return inside or cell

    return portable


def without_cuts(dataset: Dataset) -> pd.DataFrame:
    """Return the columns that `where` sees, except for each row's file and what cuts that.

    Where the dataset has made its own form of a user's column, as ids of labels, that is the one.
    """
    rows, builder = dataset.rows, dataset.builder
    table = dataset.every_column().rename(columns=str)
    table = table.assign(**rows.to_pandas([x for x in rows.names if x in table]))
    omitted = {"path", builder.time_column, *builder.embedded}
    renamed = dataset.options.get("columns") or {}
    omitted.update(column_name(x) for ours, x in renamed.items() if plain(ours) in _OF_CUTS)
    names = [
        x for x in map(str, table) if x[:1] != "_" and x not in omitted and plain(x) not in _OF_CUTS
    ]
    paths = rows.column("path")
    names = [x for x in names if not _names_own_file(x, table[x], paths)]
    portable = portable_under(dataset.root)
    secrets = Secrets.of([dataset.root, *paths])
    for name in names:
        if table[name].dtype.kind == "O":
            cells = table[name].astype(object).where(table[name].notna(), None)
            table[name] = pd.Series([secrets.removed_from(portable(x)) for x in cells])
    table = table[names]
    return _with_labels(table.drop(columns=_cutting(table)), dataset)


def _names_own_file(name: str, cells: "pd.Series[Any]", paths: list[str]) -> bool:
    if name not in PATH_COLUMNS or not len(cells):
        return False
    cell = cells.iloc[0]
    return isinstance(cell, str) and files.stem(cell.replace("\\", "/")) == files.stem(paths[0])


def _cutting(table: pd.DataFrame) -> list[str]:
    """The columns that a dataset would read as a segment, and so cut the clips a second time."""

    def cuts(*names: str) -> bool:
        try:
            return (
                time_ranges(Table("", table[list(names)].head(_ROWS_TRIED)), several=True)
                is not None
            )
        except ZooError:
            return True

    names = [name for name in table.columns if plain(name) != "duration"]
    starts = [name for name in names if "start" in name]
    pairs = [(name, name.replace("start", end)) for name in starts for end in ("end", "stop")]
    groups = [*((name,) for name in names), *(pair for pair in pairs if pair[1] in names)]
    return [name for group in groups if cuts(*group) for name in group]


def _with_labels(table: pd.DataFrame, dataset: Dataset) -> pd.DataFrame:
    """Put lists of ids under `label`, as the samples have them, and add the names of the classes."""
    for finish in dataset.builder.finishes:
        if isinstance(finish, MultiHot):
            table = table.drop(columns=finish.column, errors="ignore")
            # In another order, such as `[1, 0]`, ids would be read back as a vector of marks.
            table["label"] = [sorted(set(ids)) for ids in dataset.rows.column(finish.column)]
    if dataset.classes and "label" in table and "label_name" not in table:
        table["label_name"] = [_class_names(x, dataset.classes) for x in table["label"]]
    return table


def _class_names(label: Any, classes: list[str]) -> Any:
    if isinstance(label, list | np.ndarray):
        return [_class_names(item, classes) for item in label]
    is_an_id = isinstance(label, int | np.integer) and 0 <= label < len(classes)
    return classes[label] if is_an_id else None
