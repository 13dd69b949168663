"""The groups of rows that `split` keeps on one side by default."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from zoo._dataset.loaded import Loaded
from zoo._rows.splitting import groups_of
from zoo._sample.fetch import Numbers


def related_rows(sources: Sequence[Loaded], named: Sequence["pd.Series[Any] | None"]) -> Numbers:
    """A group number for each row of the sources, in the order in which the groups first come.

    Rows are in one group if they share frames, or have one value in their recipe's `split_by`
    column. `named` has that column of each source.
    """
    by_frames = _sharing_frames(sources)
    if all(column is None for column in named):
        return by_frames
    keys = [_named_groups(source, column) for source, column in zip(sources, named)]
    table = pd.concat(keys, ignore_index=True)
    grouped = table.groupby(["root", "name"], sort=False, dropna=False, observed=True)
    by_name = grouped.ngroup().to_numpy()
    unnamed = -1 - np.arange(len(table))
    return _merged(by_frames, np.where(table["name"].isna(), unnamed, by_name))


def _named_groups(source: Loaded, column: "pd.Series[Any] | None") -> pd.DataFrame:
    """Episode 0 of one robot is not episode 0 of another, so a name holds within its root."""
    names = [None] * len(source.rows) if column is None else column
    roots = pd.Categorical.from_codes(np.zeros(len(source.rows), np.int8), pd.Index([source.root]))
    return pd.DataFrame({"root": roots, "name": names})


def _sharing_frames(sources: Sequence[Loaded]) -> Numbers:
    paths = pd.concat([_paths(source) for source in sources], ignore_index=True)
    files, _ = pd.factorize(paths)
    files = np.where(files < 0, -1 - np.arange(len(files)), files)
    if pd.Index(files).is_unique:
        return np.arange(len(files))
    frames = np.concatenate([_ranges(source, "frame_range") for source in sources])
    seconds = np.concatenate([_ranges(source, source.builder.time_column) for source in sources])
    # Frames and seconds cannot be compared without opening the file, so each file has one unit.
    in_frames = pd.Series(np.isfinite(frames[:, 1])).groupby(files).transform("all").to_numpy()
    starts, ends = np.where(in_frames[:, None], frames, seconds).T
    return _overlapping(files, starts, ends)


def _paths(source: Loaded) -> "pd.Series[Any]":
    """Each row's file, or nothing where the file does not say which rows are related."""
    if source.builder.timing and source.split_by:  # As where many episodes share one video.
        return pd.Series(np.full(len(source.rows), None))
    paths = source.rows.to_pandas(["path"])["path"]
    return paths.where(paths != "")


def _ranges(source: Loaded, column: str | None) -> NDArray[np.float64]:
    """Each row's start and end in a column. A row with none stands for its whole file."""
    whole = (0, math.inf)
    if column is None or column not in source.rows.names or source.builder.timing:
        return np.tile(whole, (len(source.rows), 1))
    return np.array([cell or whole for cell in source.rows.column(column)], np.float64)


def _overlapping(files: Numbers, starts: NDArray[Any], ends: NDArray[Any]) -> Numbers:
    """Groups of the ranges of a file that overlap, directly or through others."""
    order = np.lexsort((starts, files))
    files, starts = files[order], starts[order]
    # An empty range stands for the frame at its start.
    ends = np.maximum(ends[order], np.nextafter(starts, math.inf))
    reached = pd.Series(ends).groupby(files).cummax().to_numpy()
    is_first = np.append(True, (files[1:] != files[:-1]) | (starts[1:] >= reached[:-1]))
    groups = np.empty(len(order), np.int64)
    groups[order] = np.cumsum(is_first)
    return groups_of(pd.Series(groups))


def _merged(first: Numbers, second: Numbers) -> Numbers:
    """The smallest groups that split no group of either grouping."""
    labels = pd.Series(np.arange(len(first)))
    while True:
        lowest = labels.groupby(first).transform("min").groupby(second).transform("min")
        if lowest.equals(labels):
            return groups_of(labels)
        labels = lowest
