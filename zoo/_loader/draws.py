"""The options `weights` and `balance`, which draw the samples of each epoch.

Stored loader states rely on these draws, so they must never change.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from zoo._clip.random import Purpose, generator
from zoo._dataset.dataset import Dataset
from zoo._dataset.mix import rows_in_cycles
from zoo._dataset.selection import groups_of
from zoo._loader.state import digest_of
from zoo._rows.rows import Numbers
from zoo_core import OptionError


@dataclass(eq=False)
class Draws:
    dataset: Any
    values: NDArray[Any]
    """Weights, or the numbers of the groups to balance."""
    by_row: bool
    """Whether there is a value for each row of the table, or else for each index."""
    balanced: bool
    _last: tuple[tuple[int, int], Numbers] | None = None

    @classmethod
    def of(cls, dataset: Any, weights: Any, balance: str | None) -> "Draws | None":
        if weights is not None and balance is not None:
            raise OptionError("give weights or balance, and not both")
        if balance is not None:
            return cls(dataset, groups_of(_column(dataset, "balance", balance)), True, True)
        if weights is None:
            return None
        if isinstance(weights, str):
            weights = _column(dataset, "weights", weights)
        values = _checked(weights)
        by_row = isinstance(dataset, Dataset) and len(values) == dataset.row_count
        if not (by_row or len(values) == len(dataset)):
            raise OptionError(f"there are {len(values):,} weights for {len(dataset):,} samples")
        return cls(dataset, values, by_row, False)

    @cached_property
    def identity(self) -> str:
        option = "balance" if self.balanced else "weights"
        return f"{option} {digest_of(self.values.view(np.int64))}"

    @property
    def wanted(self) -> NDArray[np.bool_] | None:
        """A mask of the weights above 0, or `None` if all are. Only those may be replacements."""
        return None if self.balanced or self.values.all() else self.values > 0

    @property
    def wanted_rows(self) -> NDArray[np.bool_] | None:
        """The mask `wanted`, for each row of the table and not for each index."""
        wanted = self.wanted
        if wanted is None or self.by_row:
            return wanted
        if not isinstance(self.dataset, Dataset):
            return None
        rows = np.zeros(self.dataset.row_count, bool)
        rows[self.dataset.rows_at(0, np.flatnonzero(wanted))] = True
        return rows

    def indices(self, seed: int, epoch: int) -> Numbers:
        """An epoch's indices into the dataset. Those of the last epoch are cached."""
        if self._last is None or self._last[0] != (seed, epoch):
            self._last = (seed, epoch), self._draw(seed, epoch)
        return self._last[1]

    def _draw(self, seed: int, epoch: int) -> Numbers:
        slots = np.arange(len(self.dataset))
        values = self.values
        if self.by_row:
            values = values[self.dataset.rows_at(epoch, slots)]
        if self.balanced:
            return _balanced(values, seed, epoch * len(slots) + slots)
        if not values.any():
            raise OptionError(f"no row that the mix gives in epoch {epoch} has a weight above 0")
        bits = generator(seed, Purpose.DRAWS, epoch).bit_generator.random_raw(len(slots))
        ends = np.cumsum(values / values.max())
        points = (bits >> np.uint64(11)) / 2**53 * ends[-1]
        order = np.argsort(points)  # A search in order is ten times as quick in a large table.
        slots[order] = ends.searchsorted(points[order], "right")
        return slots


def _balanced(groups: Numbers, seed: int, turns: Numbers) -> Numbers:
    """Draw from each group in turn, across epochs, and within a group without replacement."""
    sizes = np.bincount(groups)
    keys = generator(seed, Purpose.DRAWS).bit_generator.random_raw(len(sizes))
    present = np.array([x for x in np.argsort(keys, kind="stable") if sizes[x]])
    group = present[turns % len(present)]
    within_group = rows_in_cycles(turns // len(present), sizes[group], keys[group])
    by_group = np.argsort(groups, kind="stable")
    group_starts = np.cumsum(sizes) - sizes
    return np.asarray(by_group[group_starts[group] + within_group])


def _column(dataset: Any, option: str, name: object) -> "pd.Series[Any]":
    if not isinstance(name, str):
        raise OptionError(f"{option} takes a column's name, not {name!r:.80}")
    if not isinstance(dataset, Dataset):
        raise OptionError(
            f"{option}={name!r} needs a dataset from zoo.load or zoo.mix, and a "
            f"{type(dataset).__name__} has no columns; dataset.select takes the place of a Subset"
        )
    return dataset.column(name)


def _checked(given: Any) -> NDArray[np.float64]:
    given = given if isinstance(given, pd.Series) else np.asarray(given)
    if given.ndim != 1:
        raise OptionError(
            f"weights takes a column's name, or a number for each row, not {given!r:.80}"
        )
    cells = pd.Series(given)
    weights = pd.to_numeric(cells, errors="coerce").to_numpy(np.float64, na_value=np.nan, copy=True)
    wrong = np.flatnonzero(~(np.isfinite(weights) & (weights >= 0)))
    if len(wrong):
        found = cells.iloc[wrong[:1]].tolist()[0]
        raise OptionError(
            f"a weight must be a number from 0 up, and that of row {wrong[0]} is {found!r}"
        )
    if len(weights) and not weights.any():
        raise OptionError("at least one weight must be above 0")
    return weights
