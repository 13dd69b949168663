"""`shuffle="shards"`: a rank reads a few shards at a time. Stored states rely on this never changing."""

import time
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from zoo._clip.random import Purpose, permutation
from zoo._dataset.loaded import Loaded
from zoo._sample.fetch import Numbers

_FEWEST_AT_ONCE, _MOST_AT_ONCE, _GROUPS = 2, 8, 20
"""A group has a twentieth of a rank's shards, within these bounds."""


def shards_of(sources: Sequence[Loaded]) -> Numbers:
    """For each row, the number of its archive. A file that is in none is a shard by itself."""
    parts, count = [], 0
    for source in sources:
        parts.append(count + source.rows.archives(source.root))
        count = int(parts[-1].max()) + 1
    return np.concatenate(parts)


@dataclass(frozen=True, eq=False)
class Shards:
    of_samples: Numbers
    seed: int
    epoch: int

    def in_turn(self, shuffled: Numbers) -> Numbers:
        """The same samples, one shard after another."""
        turns = permutation(int(self.of_samples.max()) + 1, self.seed, Purpose.ORDER, self.epoch, 2)
        return shuffled[np.argsort(turns[self.of_samples[shuffled]], kind="stable")]

    def groups(self, samples: Numbers) -> Numbers:
        """For samples that come shard by shard, the number of the group that each is mixed with.

        Groups go by their numbers of samples, so that many tiny shards count as one.
        """
        starts = np.flatnonzero(np.diff(self.of_samples[samples], prepend=-1))
        sizes = np.diff(starts, append=len(samples))
        usual = max(int((sizes**2).sum()) // max(len(samples), 1), 1)
        at_once = min(max(len(samples) // usual // _GROUPS, _FEWEST_AT_ONCE), _MOST_AT_ONCE)
        return np.repeat((starts + sizes // 2) // (usual * at_once), sizes)

    def mixed(self, samples: Numbers) -> tuple[Numbers, Numbers]:
        """Shuffled within their groups, and the group of each."""
        order, groups = (
            permutation(len(samples), self.seed, Purpose.ORDER, self.epoch, 3),
            self.groups(samples),
        )
        return samples[order[np.argsort(groups[order], kind="stable")]], groups


class Turns:
    """Notes when each group of shards was first due. A cache keeps all that was used since then."""

    def __init__(self) -> None:
        self._began: dict[int, float] = {}

    def of(self, groups: list[int]) -> list[float]:
        """For the samples of a batch. One that a bucket took far out of its turn gets 0."""
        due, now = groups[len(groups) // 2] if groups else 0, time.time()
        return [self._began.setdefault(x, now) if abs(x - due) <= 1 else 0 for x in groups]
