"""Groups the shots that show the same footage."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from zoo_kit.measures import Shot

from ._matching import Numbers, Shots, are_repeats
from ._signature import Floats, parsed, signature

_ROUNDS, _BUCKET = 6, 512
_PAIRS_IN_A_ROUND, _NEIGHBOURS = 100_000, (3, 64)
"""Each shot is compared with from 3 to 64 neighbours, as a small table can afford more."""
_PAIRS_AT_ONCE = 512


class _Duplicates:
    version = 1

    def __call__(self, shot: Shot) -> dict[str, str]:
        return {"_signature": signature(shot)}

    def across(self, table: pd.DataFrame) -> dict[str, Any]:
        """Give each line its group, and say whether another shot of that group is larger."""
        ranks = _ranks(table)
        lines = np.unique(ranks, return_index=True)[1]
        signatures = parsed(table["_signature"].iloc[lines].tolist())
        is_cropped = np.array([box[0] > 0 or box[2] > 0 for box in table["crop"].iloc[lines]], bool)
        shots = Shots(signatures, table["duration"].to_numpy(float)[lines], is_cropped)
        firsts = _firsts_of_groups(shots)[ranks]
        groups = np.unique(firsts, return_inverse=True)[1]
        return {"duplicate_group": groups, "duplicate": firsts != ranks}


duplicates = _Duplicates()


def _ranks(table: pd.DataFrame) -> Numbers:
    """Number the distinct shots, the largest first. The order of the lines has no part in it."""
    keys = pd.DataFrame(
        {
            "pixels": -table["height"].to_numpy(np.int64) * table["width"].to_numpy(np.int64),
            "duration": -table["duration"].to_numpy(float).round(6),
            "path": table["path"].to_numpy(),
        }
    )
    places = [pd.DataFrame(table[x].tolist()).add_prefix(x) for x in ("frame_range", "crop")]
    keys = pd.concat([keys, *places], axis=1)
    return np.asarray(keys.groupby(list(keys)).ngroup(), np.intp)


def _firsts_of_groups(shots: Shots) -> Numbers:
    """For each shot, the lowest number in its group.

    Each round sorts alike shots into small buckets in another way, and compares only neighbours in
    those. A round also merges what the last one left of a large group.
    """
    count = len(shots.durations)
    firsts, tried = np.arange(count), np.empty(0, np.intp)
    # A flat shot shows nothing that could be the same footage.
    numbers = np.flatnonzero(shots.contrasts > 1)
    # Trimming changes neither the mean image nor the size of each curve by much.
    points = np.hstack([shots.looks / 10, np.log(shots.spreads + 0.1)])
    rng = np.random.RandomState(0)
    for _ in range(_ROUNDS if len(numbers) > 1 else 0):
        buckets = _buckets(points, numbers, rng)
        pairs = np.hstack([_nearest(points, bucket, firsts) for bucket in buckets])
        new = np.setdiff1d(pairs.min(0) * count + pairs.max(0), tried)
        tried = np.append(tried, new)
        found = [np.empty(0, np.intp)]
        for start in range(0, len(new), _PAIRS_AT_ONCE):
            some = new[start : start + _PAIRS_AT_ONCE]
            found.append(some[are_repeats(shots, *np.divmod(some, count))])
        firsts = _joined(firsts, *np.divmod(np.concatenate(found), count))
    return firsts


def _buckets(points: Floats, numbers: Numbers, rng: np.random.RandomState) -> Iterator[Numbers]:
    """Halve the shots until the parts are small, each time along the line between two of them."""
    if len(numbers) <= _BUCKET:
        yield numbers
        return
    one, other = points[numbers[rng.randint(len(numbers), size=2)]]
    order = np.argsort(points[numbers] @ (one - other), kind="stable")
    for half in np.array_split(numbers[order], 2):
        yield from _buckets(points, half, rng)


def _nearest(points: Floats, bucket: Numbers, firsts: Numbers) -> Numbers:
    """Pair each shot of a bucket with the nearest ones that are not yet in its group."""
    own = points[bucket] - points[bucket].mean(0)
    distances = (own * own).sum(1) - 2 * own @ own.T
    distances[firsts[bucket, None] == firsts[bucket]] = np.inf
    most = min(int(np.clip(_PAIRS_IN_A_ROUND / len(points), *_NEIGHBOURS)), len(bucket))
    nearest = np.argpartition(distances, most - 1, axis=1)[:, :most]
    pairs = np.stack([bucket.repeat(most), bucket[nearest].ravel()])
    return pairs[:, firsts[pairs[0]] != firsts[pairs[1]]]


def _joined(firsts: Numbers, one: Numbers, other: Numbers) -> Numbers:
    """Merge the groups of pairs of shots."""
    firsts = firsts.copy()
    while (firsts[one] != firsts[other]).any():
        lower, higher = np.sort([firsts[one], firsts[other]], axis=0)
        np.minimum.at(firsts, higher, lower)
        while (firsts[firsts] != firsts).any():
            firsts = firsts[firsts]
    return firsts
