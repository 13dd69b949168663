"""Assigns the samples of an epoch to batches and ranks.

Stored loader states hold only a position in this order, so the order must never change.
"""

import math
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from zoo._clip.random import Purpose, permutation
from zoo._dataset.dataset import Dataset
from zoo._rows.rows import Numbers
from zoo_core import OptionError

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

    def __getitem__(self, number: int) -> list[int]:
        return list(self.samples[self.starts[number] : self.stops[number]].tolist())

    def groups_in(self, number: int) -> list[int]:
        """The shard groups of a batch's samples."""
        if self.groups is None:
            return []
        return list(self.groups[self.starts[number] : self.stops[number]].tolist())

    def samples_of_first(self, count: int) -> Numbers:
        """All samples of the first `count` batches."""
        starts = self.starts[:count]
        sizes = self.stops[:count] - starts
        return self.samples.take(np.repeat(starts, sizes) + each_from_zero(sizes))


BatchesOfRank = Callable[[int], Batches]


@dataclass(frozen=True, eq=False)
class Order:
    """The order of one epoch. A sample is an index below `count`."""

    count: int
    batch_size: int | tuple[int, ...]
    shuffle: bool
    drop_last: bool
    world_size: int
    buckets: Numbers | None
    """The bucket number of each sample."""
    synced: bool = False
    rearrange: Callable[[Numbers], Numbers] | None = None
    """A function that reorders the samples after they are shuffled, as a mix needs."""
    shards: Shards | None = None

    def length(self, rank: int) -> int:
        """The number of a rank's batches in a whole epoch."""
        if self.buckets is None:
            samples = self._share(self.count, rank)
            _, batch_counts = self._sizes_and_counts(np.array([samples]))
            return int(batch_counts[0])
        bucket_sizes = np.bincount(self.buckets)
        if not self.synced:
            _, batch_counts = self._sizes_and_counts(bucket_sizes)
            return self._share(int(batch_counts.sum()), rank)
        starts, stops = self._batch_bounds(bucket_sizes)
        samples_needed = self.world_size if self.shuffle else rank + 1
        return int((stops - starts >= samples_needed).sum())

    def batches(
        self, seed: int, epoch: int, rank: int, earlier: Sequence[EpochPart] = ()
    ) -> Batches:
        return self.of_ranks(seed, epoch, earlier)(rank)

    def of_ranks(self, seed: int, epoch: int, earlier: Sequence[EpochPart] = ()) -> BatchesOfRank:
        """Batch the samples that no rank received in the `earlier` parts of the epoch."""
        samples = self._ordered(self.count, seed, epoch, stage=0)
        if self.rearrange and self.shuffle:
            samples = self.rearrange(samples)
        if self.shards:
            samples = self.shards.grouped_by_shard(samples)
        for (batch_size, world_size, synced), steps in earlier:
            order_then = replace(self, batch_size=batch_size, world_size=world_size, synced=synced)
            batches_then = order_then.batched(samples, seed, epoch)
            is_left = np.ones(self.count, bool)
            for rank in range(world_size):
                is_left[batches_then(rank).samples_of_first(steps)] = False
            samples = samples[is_left[samples]]
        return self.batched(samples, seed, epoch)

    def batched(self, samples: Numbers, seed: int, epoch: int) -> BatchesOfRank:
        """Divide these samples, which are in order already, into batches and among the ranks."""
        if self.buckets is None:
            return partial(self._without_buckets, samples)
        samples, groups = self._shuffled_within_shard_groups(samples)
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
                steps = self._ordered(len(starts), seed, epoch, stage=1)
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
        own, groups = self._shuffled_within_shard_groups(self._items_of_rank(samples, rank))
        starts, stops = self._batch_bounds(np.array([len(own)]))
        return Batches(own, starts, stops, groups)

    def _items_of_rank(self, items: Numbers, rank: int) -> Numbers:
        """Take every n-th item; or with shards a consecutive run, so that a rank opens few."""
        share = self._share(len(items), rank)
        if self.shards:
            return items[rank * share : (rank + 1) * share]
        return items[rank :: self.world_size][:share]

    def _shuffled_within_shard_groups(self, samples: Numbers) -> tuple[Numbers, Numbers | None]:
        if self.shards is None:
            return samples, None
        return self.shards.shuffled_within_groups(samples)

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
        starts = bucket_starts + sizes * each_from_zero(counts)
        return starts, np.minimum(starts + sizes, bucket_stops)

    def _ordered(self, count: int, seed: int, epoch: int, *, stage: int) -> Numbers:
        if self.shuffle:
            return permutation(count, seed, Purpose.ORDER, epoch, stage)
        return np.arange(count)


def each_from_zero(counts: Numbers) -> Numbers:
    """Count from 0 up to each of the counts: `[2, 3]` gives `[0, 1, 0, 1, 2]`."""
    return np.arange(counts.sum()) - np.repeat(np.cumsum(counts) - counts, counts)


KEY = "is_padding"


def samples_of_step(of_ranks: Sequence[Batches], step: int) -> list[list[int]]:
    """Each rank's batch at a step, before any padding."""
    return [batches[step] if step < len(batches) else [] for batches in of_ranks]


def padded_batch(of_ranks: Sequence[Batches], step: int, rank: int) -> tuple[list[int], int]:
    """A rank's batch at a step, and how many samples at its end are padding.

    An uneven step is shared out again, so that its padding comes last when the ranks' batches are
    gathered. That is where Accelerate's `gather_for_metrics` cuts it off.
    """
    batches = samples_of_step(of_ranks, step)
    if len({len(batch) for batch in batches}) == 1:
        return batches[rank], 0
    samples = sorted(sample for batch in batches for sample in batch)
    size = math.ceil(len(samples) / len(batches))
    own = samples[rank * size : (rank + 1) * size]
    padding = size - len(own)
    return own + samples[:1] * padding, padding


def marked(sample: Any, *, is_padding: bool) -> dict[str, Any]:
    if not isinstance(sample, Mapping):
        kind = type(sample).__name__
        raise OptionError(
            f"equal_steps adds the key {KEY!r}, so a sample must be a dict, not {kind}"
        )
    return {**sample, KEY: is_padding}
