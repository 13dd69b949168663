"""Which samples make which batch on which rank. Stored states rely on this never changing."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from zoo._clip.random import Purpose, permutation
from zoo._loader.order.shards import Shards
from zoo._sample.fetch import Numbers


class Batching(NamedTuple):
    """The settings that may change when a run resumes."""

    batch_size: int | tuple[int, ...]
    """One size, or one for each bucket."""
    world_size: int
    synced: bool = False


class Leg(NamedTuple):
    """A part of an epoch that ran with one batching."""

    batching: Batching
    batches: int


@dataclass(frozen=True)
class Batches:
    """Batch `n` is `samples[starts[n]:stops[n]]`."""

    samples: Numbers
    starts: Numbers
    stops: Numbers
    groups: Numbers | None = None
    """When shards are shuffled: for each of `samples`, the group of shards that it is read with."""

    def __len__(self) -> int:
        return len(self.starts)

    def __getitem__(self, number: int) -> list[int]:
        indices: list[int] = self.samples[self.starts[number] : self.stops[number]].tolist()
        return indices

    def groups_in(self, number: int) -> list[int]:
        groups = self.groups
        return (
            []
            if groups is None
            else list(groups[self.starts[number] : self.stops[number]].tolist())
        )

    def in_first(self, count: int) -> Numbers:
        starts, sizes = self.starts[:count], (self.stops - self.starts)[:count]
        return self.samples.take(np.repeat(starts, sizes) + each_from_zero(sizes))


OfRank = Callable[[int], Batches]


@dataclass(frozen=True, eq=False)
class Order:
    count: int
    batch_size: int | tuple[int, ...]
    shuffle: bool
    drop_last: bool
    world_size: int
    buckets: Numbers | None
    """For each sample, the number of its bucket."""
    synced: bool = False
    arranged: Callable[[Numbers], Numbers] | None = None
    """A last change to the shuffled samples."""
    shards: Shards | None = None

    def with_batching(self, batching: Batching) -> "Order":
        size, world_size, synced = batching
        return replace(self, batch_size=size, world_size=world_size, synced=synced)

    def length(self, rank: int) -> int:
        """The number of a rank's batches in a whole epoch."""
        if self.buckets is None:
            return int(self._sizes_and_counts(np.array([self._share(self.count, rank)]))[1][0])
        counts = np.bincount(self.buckets)
        if not self.synced:
            return self._share(int(self._sizes_and_counts(counts)[1].sum()), rank)
        starts, stops = self._cut(counts)
        return int((stops - starts > (self.world_size - 1 if self.shuffle else rank)).sum())

    def batches(self, seed: int, epoch: int, rank: int, earlier: Sequence[Leg] = ()) -> Batches:
        return self.of_ranks(seed, epoch, earlier)(rank)

    def of_ranks(self, seed: int, epoch: int, earlier: Sequence[Leg] = ()) -> OfRank:
        """The batches of the samples that no rank was handed in the `earlier` legs of the epoch."""
        samples = self._ordered(self.count, seed, epoch, 0)
        samples = self.arranged(samples) if self.arranged and self.shuffle else samples
        samples = self.shards.in_turn(samples) if self.shards else samples
        for batching, done in earlier:
            is_left = np.ones(self.count, bool)
            of_rank = self.with_batching(batching)._dealt(samples, seed, epoch)  # noqa: SLF001
            for other in range(batching.world_size):
                is_left[of_rank(other).in_first(done)] = False
            samples = samples[is_left[samples]]
        return self._dealt(samples, seed, epoch)

    def _dealt(self, samples: Numbers, seed: int, epoch: int) -> OfRank:
        world_size = self.world_size

        def mine(items: Numbers, rank: int) -> Numbers:
            share = self._share(len(items), rank)
            return (items[rank * share :] if self.shards else items[rank::world_size])[:share]

        def without_buckets(rank: int) -> Batches:
            own, groups = self._mixed(mine(samples, rank))
            return Batches(own, *self._cut(np.array([len(own)])), groups)

        if self.buckets is None:
            return without_buckets
        samples, groups = self._mixed(samples)
        buckets = self.buckets[samples]
        grouped = samples[places := np.argsort(buckets, kind="stable")]
        starts, stops = self._cut(np.bincount(buckets))
        is_for_all = (stops - starts >= world_size) | (not self.synced)
        if self.shuffle:
            starts, stops = starts[is_for_all], stops[is_for_all]
            order = self._ordered(len(starts), seed, epoch, 1)
            if groups is not None:  # A batch comes when the shard of its middle sample is due.
                order, groups = np.argsort(places[(starts + stops) // 2]), groups[places]
        else:  # Steps that some ranks lack come last, so that all the others stay in sync.
            order = np.lexsort((grouped[starts], ~is_for_all))
        if self.synced:
            return lambda rank: Batches(
                grouped, *self._part(starts[order], stops[order], rank), groups
            )
        return lambda rank: Batches(grouped, starts[x := mine(order, rank)], stops[x], groups)

    def _mixed(self, samples: Numbers) -> tuple[Numbers, Numbers | None]:
        return self.shards.mixed(samples) if self.shards else (samples, None)

    def _part(self, starts: Numbers, stops: Numbers, rank: int) -> tuple[Numbers, Numbers]:
        """A rank's part of each step that all ranks share."""
        each, spare = np.divmod(stops - starts, self.world_size)
        spare *= not self.shuffle
        starts, sizes = starts + rank * each + np.minimum(rank, spare), each + (rank < spare)
        return starts[sizes > 0], (starts + sizes)[sizes > 0]

    def _share(self, total: int, rank: int) -> int:
        """Shuffling ranks get equal shares, so that none waits for another's last step."""
        if self.shuffle:
            return total // self.world_size
        return len(range(rank, total, self.world_size))

    def _sizes_and_counts(self, samples: Numbers) -> tuple[Numbers, Numbers]:
        """For buckets with so many samples: the size of their batches, and how many they have.

        With synced buckets, a batch here is a whole step of all ranks.
        """
        sizes = np.resize(self.batch_size, len(samples)) * (self.world_size if self.synced else 1)
        return sizes, (samples + (0 if self.drop_last else sizes - 1)) // sizes

    def _cut(self, samples: Numbers) -> tuple[Numbers, Numbers]:
        """The starts and stops of the batches, for buckets that lie one after another."""
        sizes, counts = self._sizes_and_counts(samples)
        ends, sizes = np.repeat(np.cumsum(samples), counts), np.repeat(sizes, counts)
        starts = ends - np.repeat(samples, counts) + sizes * each_from_zero(counts)
        return starts, np.minimum(starts + sizes, ends)

    def _ordered(self, count: int, seed: int, epoch: int, stage: int) -> Numbers:
        return (
            permutation(count, seed, Purpose.ORDER, epoch, stage)
            if self.shuffle
            else np.arange(count)
        )


def each_from_zero(counts: Numbers) -> Numbers:
    """`[2, 3]` gives `[0, 1, 0, 1, 2]`."""
    return np.arange(counts.sum()) - np.repeat(np.cumsum(counts) - counts, counts)
