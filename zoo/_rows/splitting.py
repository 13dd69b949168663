"""Which rows `select` and `split` take."""

from collections.abc import Sequence
from itertools import permutations
from typing import Any

import numpy as np
import pandas as pd

from zoo._clip.random import Purpose, permutation
from zoo._dataset.cycles import apportioned
from zoo._sample.fetch import Numbers
from zoo_core import OptionError
from zoo_kit import check

_MOST_EXCHANGES, _GROUPS_OFFERED = 100, 64


def row_numbers(rows: Any, count: int) -> Numbers:
    if isinstance(rows, pd.Series) and rows.dtype.kind == "b":
        rows = as_mask(rows)
    given = np.arange(count)[rows] if isinstance(rows, slice) else np.asarray(rows)
    if given.ndim != 1 or (given.dtype.kind not in "biu" and given.size):
        raise OptionError(f"select takes row numbers or a mask, not {rows!r:.80}")
    if given.dtype.kind == "b" and len(given) != count:
        raise OptionError(f"the mask has {len(given):,} entries, and there are {count:,} rows")
    numbers = np.flatnonzero(given) if given.dtype.kind == "b" else given.astype(np.int64)
    if not len(numbers):
        raise OptionError("select leaves no rows")
    if len(outside := numbers[(numbers < -count) | (numbers >= count)]):
        raise NoSuchRow(f"there is no row {outside[0]}; the dataset has {count:,}")
    return numbers % count


class NoSuchRow(OptionError, IndexError):
    pass


def as_mask(cells: "pd.Series[Any]") -> Any:
    """A missing value counts as false. A mask of a sorted table goes by its row numbers."""
    is_reordered = not cells.index.is_monotonic_increasing
    if is_reordered and cells.index.sort_values().equals(pd.RangeIndex(len(cells))):
        cells = cells.sort_index()
    return cells.astype("boolean").fillna(False).to_numpy(bool)


def groups_of(cells: "pd.Series[Any]") -> Numbers:
    """A number for each value, in the order in which they first come. Empty cells share one."""
    if cells.dtype == object:
        cells = cells.map(lambda cell: repr(cell) if isinstance(cell, list | dict) else cell)
    return pd.factorize(cells, use_na_sentinel=False)[0].astype(np.int64)


def split_rows(groups: Numbers, shares: Sequence[float], seed: int) -> list[Numbers]:
    """The rows of each part. A group stays whole."""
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
    """Cuts the groups in their order, and then exchanges groups for as long as that helps."""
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
    """Exchanges groups so that `a` gives `b` as near to half the gap as can be, if that helps."""
    ours, theirs = (np.flatnonzero(parts == part)[:_GROUPS_OFFERED] for part in (a, b))
    offered, back = [*ours.tolist(), *theirs.tolist()], int(sizes[theirs].sum())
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
            parts[group], net = b if move > 0 else a, net - move
    return True
