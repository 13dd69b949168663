"""Checks the arguments of `select` and `with_columns`, and finds the parts for `split`."""

import math
from collections.abc import Mapping, Sequence
from fractions import Fraction
from itertools import permutations
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray

from zoo._clip.random import Purpose, permutation
from zoo._rows.rows import Numbers
from zoo._rows.where import as_mask, is_reordered
from zoo_core import OptionError
from zoo_kit import check

if TYPE_CHECKING:
    from zoo._dataset.dataset import Dataset

_MOST_EXCHANGES, _GROUPS_OFFERED = 100, 64


class NoSuchRow(OptionError, IndexError):
    """A row number is out of range."""


def row_numbers(rows: Any, count: int) -> Numbers:
    """Check the argument of `select`, and turn it into row numbers from 0 up."""
    if isinstance(rows, pd.Series) and rows.dtype.kind == "b":
        rows = as_mask(rows)
    given = np.arange(count)[rows] if isinstance(rows, slice) else np.asarray(rows)
    if given.ndim != 1 or (given.dtype.kind not in "biu" and given.size):
        raise OptionError(f"select takes row numbers or a mask, not {rows!r:.80}")
    if given.dtype.kind == "b":
        if len(given) != count:
            raise OptionError(f"the mask has {len(given):,} entries, and there are {count:,} rows")
        return np.flatnonzero(given)
    numbers = given.astype(np.int64)
    outside = numbers[(numbers < -count) | (numbers >= count)]
    if len(outside):
        raise NoSuchRow(f"there is no row {outside[0]}; the dataset has {count:,}")
    return numbers % count


def new_columns(columns: Mapping[str, Any] | pd.DataFrame, count: int) -> pd.DataFrame:
    """Check the argument of `with_columns`, and turn it into a DataFrame of `count` rows."""
    if not isinstance(columns, Mapping | pd.DataFrame):
        raise OptionError(f"with_columns takes a mapping or a DataFrame, not {columns!r:.80}")
    checked = {}
    for name, values in columns.items():
        if not isinstance(name, str) or name in checked:
            raise OptionError(f"each new column needs a name of its own, as text, not {name!r}")
        checked[name] = _new_column(name, values)
        if len(checked[name]) != count:
            raise OptionError(
                f"the column {name!r} has {len(checked[name]):,} values, and there are {count:,} rows"
            )
    return pd.DataFrame(checked, pd.RangeIndex(count))


def _new_column(name: str, values: Any) -> "pd.Series[Any]":
    if isinstance(values, pd.Series):
        if is_reordered(values):
            raise OptionError(
                f"the index of the column {name!r} is not in order, so its values could go by "
                "label or by position; call sort_index() or reset_index(drop=True) on it"
            )
        return values.reset_index(drop=True)
    if isinstance(values, torch.Tensor) or (isinstance(values, np.ndarray) and values.ndim != 1):
        values = values.tolist()
    if isinstance(values, Mapping | set) or not pd.api.types.is_list_like(values):
        raise OptionError(f"the column {name!r} needs a value for each row, not {values!r:.60}")
    return pd.Series(values)


def apportioned(weights: Sequence[float], total: int) -> list[int]:
    """Counts that add up to `total`, each within one of its share. Larger remainders round up."""
    whole = sum(map(Fraction, weights)) or 1
    shares = [Fraction(weight) * total / whole for weight in weights]
    counts = [int(share) for share in shares]
    by_remainder = sorted(range(len(shares)), key=lambda n: -(shares[n] % 1))
    for number in by_remainder[: total - sum(counts)]:
        counts[number] += 1
    return counts


def groups_of(cells: "pd.Series[Any]") -> Numbers:
    """A number for each value, in the order in which they first come. Empty cells share one."""
    if cells.dtype == object:
        cells = cells.map(lambda cell: repr(cell) if isinstance(cell, list | dict) else cell)
    return pd.factorize(cells, use_na_sentinel=False)[0].astype(np.int64)


def related_rows(sources: Sequence["Dataset"]) -> Numbers:
    """A group number for each row of the sources, in the order in which the groups first come.

    Rows are in one group if they share frames, or have one value in their recipe's `split_by`.
    """
    by_frames = _sharing_frames(sources)
    if all(source.split_by is None for source in sources):
        return by_frames
    table = pd.concat(map(_named_groups, sources), ignore_index=True)
    grouped = table.groupby(["root", "name"], sort=False, dropna=False, observed=True)
    by_name = grouped.ngroup().to_numpy()
    unnamed = -1 - np.arange(len(table))
    return _merged(by_frames, np.where(table["name"].isna(), unnamed, by_name))


def _named_groups(source: "Dataset") -> pd.DataFrame:
    """Each row's `split_by` with its root, since episode 0 of one robot is not that of another."""
    names = [None] * len(source.rows) if source.split_by is None else source.column(source.split_by)
    roots = pd.Categorical.from_codes(np.zeros(len(source.rows), np.int8), pd.Index([source.root]))
    return pd.DataFrame({"root": roots, "name": names})


def _sharing_frames(sources: Sequence["Dataset"]) -> Numbers:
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


def _paths(source: "Dataset") -> "pd.Series[Any]":
    """Each row's file, or nothing where the file does not say which rows are related."""
    # Many episodes may share one video, and a cache has stored the groups of its source.
    if source.split_by and (source.builder.timing or not source.builder.media):
        return pd.Series(np.full(len(source.rows), None))
    paths = source.rows.to_pandas(["path"])["path"]
    return paths.where(paths != "")


def _ranges(source: "Dataset", column: str | None) -> NDArray[np.float64]:
    """Each row's start and end in a column. A row with none stands for its whole file."""
    whole = (0, math.inf)
    if column is None or column not in source.rows.names or source.builder.timing:
        return np.tile(whole, (len(source.rows), 1))
    ranges = [cell or whole for cell in source.rows.column(column)]
    return np.array(ranges, np.float64).reshape(-1, 2)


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


def split_rows(groups: Numbers, shares: Sequence[float], seed: int) -> list[Numbers]:
    """Return the row numbers of each part. A group stays whole."""
    if len(shares) < 2:
        raise OptionError(f"split takes two shares or more, as in split(0.9, 0.1), not {shares}")
    shares = [check.positive("a share", share) for share in shares]
    if abs(sum(shares) - 1) > 1e-6:
        raise OptionError(f"the shares must add up to 1, and these add up to {sum(shares):g}")
    sizes = np.bincount(groups)
    if len(sizes) < len(shares):
        raise OptionError(
            f"{len(sizes)} row(s) or group(s) are too few for {len(shares)} parts. Rows that share "
            "frames, an episode or a value of `by` are one group; select takes any rows"
        )
    order = permutation(len(sizes), check.integer("seed", seed, least=0), Purpose.SPLIT)
    parts = np.empty(len(sizes), np.int64)
    parts[order] = _parts_of(sizes[order], shares)
    return [np.flatnonzero(parts[groups] == part) for part in range(len(shares))]


def _parts_of(sizes: Numbers, shares: Sequence[float]) -> Numbers:
    """Give each group a part: cut the groups in their order, then exchange some while that helps."""
    total, count = int(sizes.sum()), len(shares)
    cuts = (np.cumsum(sizes) - sizes / 2).searchsorted(np.cumsum(apportioned(shares, total))[:-1])
    steps = np.arange(1, count)  # Every part gets a group.
    cuts = np.maximum.accumulate((cuts - steps).clip(0, len(sizes) - count)) + steps
    parts = cuts.searchsorted(np.arange(len(sizes)), "right")
    for _ in range(_MOST_EXCHANGES):
        excess = np.bincount(parts, sizes, count) - np.multiply(shares, total)
        gaps = [(a, b, excess[a] - excess[b]) for a, b in permutations(range(count), 2)]
        if not any(_exchanged(sizes, parts, a, b, gap) for a, b, gap in gaps if gap > 1 + 1e-6):
            break
    return parts


def _exchanged(sizes: Numbers, parts: Numbers, a: int, b: int, gap: float) -> bool:
    """Exchange groups so that part `a` gives `b` about half the gap. Return whether that helped."""
    ours, theirs = (np.flatnonzero(parts == part)[:_GROUPS_OFFERED] for part in (a, b))
    offered = [*ours.tolist(), *theirs.tolist()]
    back = int(sizes[theirs].sum())
    moves = [*sizes[ours].tolist(), *(-sizes[theirs]).tolist()]
    # Bit `back + n` of `reachable[k]` says whether some of the first `k` moves add up to `n`.
    reachable = [1 << back]
    for move in moves:
        known = reachable[-1]
        reachable.append(known | (known << move if move > 0 else known >> -move))
    bits = np.frombuffer(f"{reachable[-1]:b}"[::-1].encode(), np.uint8) == ord("1")
    nets = np.flatnonzero(bits) - back
    nets = nets[nets < sizes[parts == a].sum()]
    net = int(nets[np.abs(gap - 2 * nets).argmin()])
    if abs(gap - 2 * net) >= gap - 1e-6:
        return False
    for group, move, before in reversed(list(zip(offered, moves, reachable))):
        if not before >> (back + net) & 1:
            parts[group] = b if move > 0 else a
            net -= move
    return True
