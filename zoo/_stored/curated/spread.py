"""The spread of one measure over all shots: its percentiles, its histogram and its thresholds."""

import keyword
from decimal import ROUND_CEILING, ROUND_FLOOR, Context, Decimal
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

_EXAMPLE_PERCENTILES = (0, 1, 2, 5, 10, 25, 40, 50, 60, 75, 90, 95, 98, 99, 100)
MOST_EXAMPLES = len(_EXAMPLE_PERCENTILES)
_BINS = 48
_SKEW_FOR_LOG = 8
"""An axis is logarithmic if its end is this many times the median."""


class Histogram(NamedTuple):
    counts: NDArray[np.int64]
    edges: NDArray[np.float64]
    is_log: bool


class Spread:
    """A measure's values in order. Missing and infinite ones have no place in that order."""

    def __init__(self, name: str, values: NDArray[np.float64]) -> None:
        self.name = name
        self.values = values
        finite = np.flatnonzero(np.isfinite(values))
        self._shots = finite[values[finite].argsort()]
        self.ordered = values[self._shots]

    def percentile(self, percent: float) -> float:
        """The value of a real shot, and not one between two."""
        return float(self.values[self._shot_at(percent)])

    def examples(self) -> list[int]:
        """Return shots of distinct values from the lowest to the highest, most of them near the ends."""
        # Values that differ only by the rounding of floats, as rates do, count as one.
        by_value = {f"{self.percentile(x):.6g}": self._shot_at(x) for x in _EXAMPLE_PERCENTILES}
        return list(by_value.values())

    def histogram(self) -> Histogram:
        """The first and last bins also hold the outliers, which would squeeze the others."""
        low, high = self.percentile(0.5), self.percentile(99.5)
        if low == high:
            low, high = self.percentile(0), self.percentile(100)
        median = self.percentile(50)
        is_log = low >= 0 and median > 0 and high > _SKEW_FOR_LOG * median
        if is_log:
            edges = np.geomspace(max(low, median / 100), high, _BINS + 1)
        else:
            edges = np.linspace(low, high, _BINS + 1)
        ends = self.ordered.searchsorted(edges[1:-1])
        return Histogram(np.diff(ends, prepend=0, append=len(self.ordered)), edges, is_log)

    def threshold(self, shot: int, *, at_most: bool) -> tuple[str, int]:
        """Return a query with a round number that still keeps a shot, and how many it keeps."""
        bound = rounded(self.values[shot], ROUND_CEILING if at_most else ROUND_FLOOR)
        kept = self.values <= float(bound) if at_most else self.values >= float(bound)
        is_plain = self.name.isidentifier() and not keyword.iskeyword(self.name)
        name = self.name if is_plain else f"`{self.name}`"
        return f"{name} {'<=' if at_most else '>='} {bound}", int(kept.sum())

    def _shot_at(self, percent: float) -> int:
        return int(self._shots[round(percent / 100 * (len(self._shots) - 1))])


def rounded(value: float, rounding: str | None = None) -> str:
    """Write a number with three significant digits, or with all those before its point."""
    exact = Decimal(repr(float(value)))
    digits = max(exact.adjusted() + 1, 3)
    return f"{float(Context(digits, rounding).plus(exact)):.15g}"
