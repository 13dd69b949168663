"""The order of the option `shard_by`, which gives each rank whole groups of samples.

Stored loader states hold only a position in this order, so the order must never change.
"""

import heapq
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from zoo._loader.order import Batches, Batching, Order
from zoo._rows.rows import Numbers


@dataclass(frozen=True, eq=False, kw_only=True)
class GroupedOrder(Order):
    """An order in which all samples of a group go to one rank, which batches them by itself."""

    groups: Numbers
    """The group number of each sample."""
    has_windows: bool
    """Whether buckets must leave the samples of a group in order, unless they are shuffled."""
    shared_out: Numbers | None = None
    """The samples by which the ranks are balanced, by default all."""

    def length(self, rank: int) -> int:
        return min(self._lengths) if self.shuffle else self._lengths[rank]

    @property
    def most_batches(self) -> int:
        return min(self._lengths) if self.shuffle else max(self._lengths)

    @property
    def dropped_share(self) -> float:
        """The share of all batches that shuffling ranks drop to take equally many steps."""
        dropped = sum(self._lengths) - min(self._lengths) * self.world_size
        return dropped / max(sum(self._lengths), 1)

    @cached_property
    def _lengths(self) -> list[int]:
        """The number of batches that each rank's samples make."""
        return [len(batches) for batches in self._of_ranks(self._in_order())]

    def going_on(self, batching: Batching, samples: Numbers) -> "GroupedOrder":
        """Groups stay on their ranks, unless the number of ranks changes."""
        shared_out = self.shared_out if batching.world_size == self.world_size else samples
        return replace(self, **batching._asdict(), shared_out=shared_out)

    def batched(self, samples: Numbers) -> Callable[[int], Batches]:
        of_ranks = self._of_ranks(samples)
        if self.shuffle:
            steps = min(map(len, of_ranks))
            of_ranks = [
                replace(x, starts=x.starts[:steps], stops=x.stops[:steps]) for x in of_ranks
            ]
        return of_ranks.__getitem__

    def _of_ranks(self, samples: Numbers) -> list[Batches]:
        counted = self.groups if self.shared_out is None else self.groups[self.shared_out]
        ranks = ranks_of_groups(np.bincount(counted), self.world_size)[self.groups[samples]]
        ends = np.cumsum(np.bincount(ranks, minlength=self.world_size))
        shares = np.split(samples[np.argsort(ranks, kind="stable")], ends[:-1])
        return [self._batched_alone(own) for own in shares]

    def _batched_alone(self, samples: Numbers) -> Batches:
        if self.buckets is not None and self.has_windows and not self.shuffle:
            return self._batched_in_order(samples, self.buckets)
        return Order.batched(replace(self, world_size=1), samples)(0)

    def _batched_in_order(self, samples: Numbers, buckets: Numbers) -> Batches:
        """Put each sample in its bucket's last batch, unless it would overtake one of its group."""
        limits = np.resize(self.batch_size, buckets.max(initial=0) + 1).tolist()
        last_of_bucket: dict[int, int] = {}
        last_of_group: dict[int, int] = {}
        room: list[int] = []
        numbers = []
        for bucket, group in zip(buckets[samples].tolist(), self.groups[samples].tolist()):
            number = last_of_bucket.get(bucket, -1)
            if number < last_of_group.get(group, 0) or not room[number]:
                number = len(room)
                room.append(limits[bucket])
            room[number] -= 1
            last_of_bucket[bucket] = last_of_group[group] = number
            numbers.append(number)
        sizes = np.bincount(np.array(numbers, np.int64))
        stops = np.cumsum(sizes)
        is_kept = (np.array(room) == 0) | (not self.drop_last)
        by_batch = samples[np.argsort(numbers, kind="stable")]
        return Batches(by_batch, (stops - sizes)[is_kept], stops[is_kept])


def ranks_of_groups(sizes: Numbers, world_size: int) -> Numbers:
    """Give each group, from the largest down, to the rank that has the fewest samples so far.

    The ranks are then numbered from the fullest down, as a run saves the state of rank 0.
    """
    loads = [(0, rank) for rank in range(world_size)]
    largest_first = np.argsort(-sizes, kind="stable")
    chosen = []
    for size in sizes[largest_first].tolist():
        load, rank = loads[0]
        heapq.heapreplace(loads, (load + size, rank))
        chosen.append(rank)
    fullest_first = [rank for _, rank in sorted(loads, key=lambda x: (-x[0], x[1]))]
    ranks = np.empty_like(sizes)
    ranks[largest_first] = np.argsort(fullest_first)[chosen]
    return ranks
