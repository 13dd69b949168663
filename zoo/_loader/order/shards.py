"""`shuffle="shards"`: a rank reads a group of a few shards at a time, and shuffles within it.

Stored loader states rely on this order, so it must never change.
"""

import time
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from zoo._clip.random import Purpose, permutation
from zoo._dataset.dataset import Dataset
from zoo._rows.table import Numbers

_FEWEST_AT_ONCE, _MOST_AT_ONCE, _GROUPS = 2, 8, 20
"""A group has a twentieth of a rank's shards, within these bounds."""


def shards_of(sources: Sequence[Dataset]) -> Numbers:
    """The shard number of each row. A file outside any archive is a shard by itself."""
    parts, count = [], 0
    for source in sources:
        parts.append(count + source.rows.archives(source.root))
        count = int(parts[-1].max(initial=count - 1)) + 1
    return np.concatenate(parts)


@dataclass(frozen=True, eq=False)
class Shards:
    of_samples: Numbers
    """The shard number of each sample."""
    seed: int
    epoch: int

    def grouped_by_shard(self, shuffled: Numbers) -> Numbers:
        """Sort the samples by shard, with the shards in a random order."""
        count = int(self.of_samples.max(initial=-1)) + 1
        shard_order = permutation(count, self.seed, Purpose.ORDER, self.epoch, 2)
        return shuffled[np.argsort(shard_order[self.of_samples[shuffled]], kind="stable")]

    def shuffled_within_groups(self, samples: Numbers) -> tuple[Numbers, Numbers]:
        """Shuffle samples that are sorted by shard, and give the shard group of each."""
        groups = self._groups(samples)
        order = permutation(len(samples), self.seed, Purpose.ORDER, self.epoch, 3)
        return samples[order[np.argsort(groups[order], kind="stable")]], groups

    def _groups(self, samples: Numbers) -> Numbers:
        """The shard group of each sample. Groups are sized in samples, so tiny shards add up."""
        starts = np.flatnonzero(np.diff(self.of_samples[samples], prepend=-1))
        sizes = np.diff(starts, append=len(samples))
        typical_size = max(int((sizes**2).sum()) // max(len(samples), 1), 1)
        at_once = len(samples) // typical_size // _GROUPS
        at_once = min(max(at_once, _FEWEST_AT_ONCE), _MOST_AT_ONCE)
        return np.repeat((starts + sizes // 2) // (typical_size * at_once), sizes)


class GroupClock:
    """The time at which each shard group was first read. The cache keeps all used since then."""

    def __init__(self) -> None:
        self._began: dict[int, float] = {}

    def of(self, groups: list[int]) -> list[float]:
        """The times for a batch's samples. One that a bucket moved far from its group gets 0."""
        if not groups:
            return []
        current, now = groups[len(groups) // 2], time.time()
        return [self._began.setdefault(x, now) if abs(x - current) <= 1 else 0 for x in groups]
