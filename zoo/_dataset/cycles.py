"""Samples rows without replacement, in cycles: all in a random order, then all in another.

Any place in that stream is computed by itself, so no order is stored and no worker has a state.
Loader states rely on this never changing.
"""

from collections.abc import Sequence
from fractions import Fraction
from typing import Any

import numpy as np
from numpy.typing import NDArray

from zoo._rows.ids import Hashes, scrambled
from zoo._rows.rows import Numbers

_PASSES, _LEAST_BITS, _AT_ONCE = 5, 4, 2**16


def rows_in_cycles(places: Numbers, sizes: int | Numbers, keys: int | NDArray[Any]) -> Numbers:
    """The row, below its size, at each place of a stream. Each key has a stream of its own."""
    arrays = [x.astype(np.uint64) for x in np.broadcast_arrays(places, sizes, keys)]
    rows = np.empty(len(places), np.int64)
    for start in range(0, len(rows), _AT_ONCE):
        place, size, key = (x[start : start + _AT_ONCE] for x in arrays)
        rows[start : start + _AT_ONCE] = _permuted(
            place % size, size, scrambled(key) + place // size
        )
    return rows


def _permuted(values: Hashes, sizes: Hashes, keys: Hashes) -> Hashes:
    """Map each value through the permutation of `range(size)` that its key stands for.

    Each step can be undone, so the steps permute all numbers with as many bits as the size has.
    A result that is not below its size is permuted again until it is.
    """
    bits = np.maximum(np.frexp(sizes - np.uint64(1))[1], _LEAST_BITS).astype(np.uint64)
    one, half, key = np.uint64(1), bits // np.uint64(2), keys
    mask = (one << bits) - one
    for _ in range(_PASSES):
        key = scrambled(key)
        values = (values * (key >> np.uint64(32) | one) + key) & mask
        values ^= values >> half
    outside = np.flatnonzero(values >= sizes)
    if len(outside):
        values[outside] = _permuted(values[outside], sizes[outside], keys[outside])
    return values


def apportioned(weights: Sequence[float], total: int) -> list[int]:
    """Counts that add up to `total`, each within one of its share. Larger remainders round up."""
    whole = sum(map(Fraction, weights)) or 1
    shares = [Fraction(weight) * total / whole for weight in weights]
    counts = [int(share) for share in shares]
    by_remainder = sorted(range(len(shares)), key=lambda n: -(shares[n] % 1))
    for number in by_remainder[: total - sum(counts)]:
        counts[number] += 1
    return counts
