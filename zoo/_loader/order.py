"""Assigns the samples of an epoch to batches and ranks.

Stored loader states hold only a position in this order, so the order must never change.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np

from zoo._clip.random import Purpose, permutation
from zoo._rows.rows import Numbers

_FEWEST_SHARDS, _MOST_SHARDS, _SHARD_GROUPS = 2, 8, 20
"""A shard group has a twentieth of a rank's shards, within these bounds."""


class Batching(NamedTuple):
    """The settings that may change when a run resumes."""

    batch_size: int | tuple[int, ...]
    """One size, or one for each bucket."""
    world_size: int
    synced: bool = False


class EpochPart(NamedTuple):
    """A number of steps of one epoch that ran with the same batching."""

    batching: Batching
    batches: int


@dataclass(frozen=True)
class Batches:
    """One rank's batches. Batch `n` is `samples[starts[n]:stops[n]]`."""

    samples: Numbers
    starts: Numbers
    stops: Numbers
    groups: Numbers | None = None
    """With `shuffle="shards"`, the shard group of each of `samples`."""

    def __len__(self) -> int:
        return len(self.starts)

    def at(self, step: int) -> slice:
        """The places of a step's batch in `samples`. A rank that has run out has none."""
        return slice(self.starts[step], self.stops[step]) if step < len(self) else slice(0)

    def samples_of_first(self, count: int) -> Numbers:
        """All samples of the first `count` batches."""
        starts = self.starts[:count]
        sizes = self.stops[:count] - starts
        return self.samples.take(np.repeat(starts, sizes) + _each_from_zero(sizes))


@dataclass(frozen=True, eq=False)
class Order:
    """The order of one epoch. A sample is an index below `count`."""

    count: int
    seed: int
    epoch: int
    shuffle: bool
    drop_last: bool
    batch_size: int | tuple[int, ...]
    world_size: int
    synced: bool = False
    buckets: Numbers | None = None
    """The bucket number of each sample."""
    shards: Numbers | None = None
    """The shard number of each sample. A rank reads a few shards at a time, and shuffles those."""
    rearrange: Callable[[Numbers], Numbers] | None = None
    """A function that reorders the samples after they are shuffled, as a mix needs."""

    def length(self, rank: int) -> int:
        """The number of a rank's batches in a whole epoch."""
        if self.buckets is None:
            _, batch_counts = self._sizes_and_counts(np.array([self._share(self.count, rank)]))
            return int(batch_counts[0])
        starts, stops = self._batch_bounds(np.bincount(self.buckets))
        if not self.synced:
            return self._share(len(starts), rank)
        samples_needed = self.world_size if self.shuffle else rank + 1
        return int((stops - starts >= samples_needed).sum())

    @property
    def most_batches(self) -> int:
        """The length of a whole epoch on the rank that has the most."""
        return self.length(0)

    def by_rank(self, earlier: Sequence[EpochPart] = ()) -> Callable[[int], Batches]:
        """Batch the samples that no rank received in the `earlier` parts of the epoch."""
        samples = self._in_order()
        order = self
        for batching, steps in earlier:
            order = order.going_on(batching, samples)
            batches_then = order.batched(samples)
            is_left = np.ones(self.count, bool)
            for rank in range(batching.world_size):
                is_left[batches_then(rank).samples_of_first(steps)] = False
            samples = samples[is_left[samples]]
        batching = Batching(self.batch_size, self.world_size, self.synced)
        return order.going_on(batching, samples).batched(samples)

    def _in_order(self) -> Numbers:
        """All samples of the epoch, before they are batched."""
        samples = self._permutation(self.count, stage=0)
        if self.rearrange and self.shuffle:
            samples = self.rearrange(samples)
        if self.shards is not None:
            shard_order = self._permutation(int(self.shards.max(initial=-1)) + 1, stage=2)
            samples = samples[np.argsort(shard_order[self.shards[samples]], kind="stable")]
        return samples

    def going_on(self, batching: Batching, samples: Numbers) -> "Order":
        """The order of the next part of the epoch, for which these samples are left."""
        return replace(self, **batching._asdict())

    def batched(self, samples: Numbers) -> Callable[[int], Batches]:
        """Divide these samples, which are in order already, into batches and among the ranks."""
        if self.buckets is None:
            return partial(self._without_buckets, samples)
        samples, groups = self._in_shard_groups(samples)
        buckets = self.buckets[samples]
        positions = np.argsort(buckets, kind="stable")
        by_bucket = samples[positions]
        starts, stops = self._batch_bounds(np.bincount(buckets))
        serves_all_ranks = (stops - starts >= self.world_size) | (not self.synced)
        if not self.shuffle:
            # Steps that some ranks lack come last, so that all the others stay in sync.
            steps = np.lexsort((by_bucket[starts], ~serves_all_ranks))
        else:
            starts, stops = starts[serves_all_ranks], stops[serves_all_ranks]
            if groups is None:
                steps = self._permutation(len(starts), stage=1)
            else:
                # A batch comes when the shard of its middle sample is read.
                steps = np.argsort(positions[(starts + stops) // 2])
                groups = groups[positions]

        def of_rank(rank: int) -> Batches:
            if self.synced:
                bounds = self._share_of_each_step(starts[steps], stops[steps], rank)
                return Batches(by_bucket, *bounds, groups)
            own = self._items_of_rank(steps, rank)
            return Batches(by_bucket, starts[own], stops[own], groups)

        return of_rank

    def _without_buckets(self, samples: Numbers, rank: int) -> Batches:
        own, groups = self._in_shard_groups(self._items_of_rank(samples, rank))
        return Batches(own, *self._batch_bounds(np.array([len(own)])), groups)

    def _items_of_rank(self, items: Numbers, rank: int) -> Numbers:
        """Take every n-th item; or with shards a consecutive run, so that a rank opens few."""
        share = self._share(len(items), rank)
        if self.shards is None:
            return items[rank :: self.world_size][:share]
        return items[rank * share : (rank + 1) * share]

    def _in_shard_groups(self, samples: Numbers) -> tuple[Numbers, Numbers | None]:
        """Shuffle samples that are sorted by shard within groups, and give the group of each.

        Groups are sized in samples, so that tiny shards add up.
        """
        if self.shards is None:
            return samples, None
        starts = np.flatnonzero(np.diff(self.shards[samples], prepend=-1))
        sizes = np.diff(starts, append=len(samples))
        typical_size = max(int((sizes**2).sum()) // max(len(samples), 1), 1)
        at_once = len(samples) // typical_size // _SHARD_GROUPS
        at_once = min(max(at_once, _FEWEST_SHARDS), _MOST_SHARDS)
        groups = np.repeat((starts + sizes // 2) // (typical_size * at_once), sizes)
        order = self._permutation(len(samples), stage=3)
        return samples[order[np.argsort(groups[order], kind="stable")]], groups

    def _share_of_each_step(
        self, starts: Numbers, stops: Numbers, rank: int
    ) -> tuple[Numbers, Numbers]:
        """The bounds of a rank's batches, where all ranks divide each step among them."""
        each, spare = np.divmod(stops - starts, self.world_size)
        if self.shuffle:  # Training drops the spare samples, so that the batches are equal.
            spare[:] = 0
        starts = starts + rank * each + np.minimum(rank, spare)
        sizes = each + (rank < spare)
        return starts[sizes > 0], (starts + sizes)[sizes > 0]

    def _share(self, total: int, rank: int) -> int:
        """Count a rank's items. Shuffling ranks get equally many, so that none waits for another."""
        if self.shuffle:
            return total // self.world_size
        return len(range(rank, total, self.world_size))

    def _sizes_and_counts(self, bucket_sizes: Numbers) -> tuple[Numbers, Numbers]:
        """The batch size and the number of batches of each bucket.

        With synced buckets, a batch here is a whole step of all ranks.
        """
        sizes = np.resize(self.batch_size, len(bucket_sizes))
        if self.synced:
            sizes = sizes * self.world_size
        if self.drop_last:
            return sizes, bucket_sizes // sizes
        return sizes, (bucket_sizes + sizes - 1) // sizes

    def _batch_bounds(self, bucket_sizes: Numbers) -> tuple[Numbers, Numbers]:
        """The starts and stops of the batches, in samples that are sorted by bucket."""
        sizes, counts = self._sizes_and_counts(bucket_sizes)
        sizes = np.repeat(sizes, counts)
        bucket_stops = np.repeat(np.cumsum(bucket_sizes), counts)
        bucket_starts = bucket_stops - np.repeat(bucket_sizes, counts)
        starts = bucket_starts + sizes * _each_from_zero(counts)
        return starts, np.minimum(starts + sizes, bucket_stops)

    def _permutation(self, count: int, *, stage: int) -> Numbers:
        if self.shuffle:
            return permutation(count, self.seed, Purpose.ORDER, self.epoch, stage)
        return np.arange(count)


def _each_from_zero(counts: Numbers) -> Numbers:
    """Count from 0 up to each of the counts: `[2, 3]` gives `[0, 1, 0, 1, 2]`."""
    return np.arange(counts.sum()) - np.repeat(np.cumsum(counts) - counts, counts)


def evenly_spread(items: Numbers, most: int) -> Numbers:
    """At most so many of the items, from the first to the last."""
    return items[np.linspace(0, len(items) - 1, min(len(items), most)).astype(np.int64)]


def repeats(indices: Numbers) -> Numbers:
    """For each index, how often it has come before."""
    result = np.empty_like(indices)
    result[np.argsort(indices, kind="stable")] = _each_from_zero(np.bincount(indices))
    return result
