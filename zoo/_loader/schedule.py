"""Turns a loader's options into the tasks of any epoch, on any rank."""

import math
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, Literal, NamedTuple

import numpy as np

from zoo._dataset.mix import Mix
from zoo._loader.buckets import Buckets, buckets_of
from zoo._loader.draws import Draws
from zoo._loader.fetch import BatchTask
from zoo._loader.order import Batches, Batching, Order, repeats
from zoo._loader.ranks import Ranks
from zoo._loader.state import Position, digest_of, identity_of
from zoo._loader.subsets import members_of
from zoo._rows.rows import Numbers
from zoo._sample.forecast import Shape
from zoo_core import OptionError
from zoo_kit import check
from zoo_kit.errors import warn

BatchSize = check.Count | Callable[[Shape], int] | None


class Pass(NamedTuple):
    """What is left of an epoch on one rank."""

    tasks: Iterator[BatchTask]
    length: int
    """The number of batches, including those that came before a resumed pass."""
    remainder: int = 0
    """With `equal_steps`: the samples of all ranks in the last step, without its padding."""


@dataclass(eq=False)
class Schedule:
    """The options that decide which samples come in which batch."""

    dataset: Any
    batch_size: BatchSize
    shuffle: bool | Literal["shards"]
    drop_last: bool
    by_shape: bool | str
    draws: Draws | None
    equal_steps: bool
    is_resumed: bool = False

    @cached_property
    def buckets(self) -> Buckets | None:
        return buckets_of(self.dataset.sources) if self.by_shape else None

    @cached_property
    def _shards(self) -> Numbers:
        """The shard number of each row. A file outside any archive is a shard by itself."""
        parts, count = [], 0
        for source in self.dataset.sources:
            parts.append(count + source.rows.archives(source.root))
            count = int(parts[-1].max(initial=count - 1)) + 1
        return np.concatenate(parts)

    @cached_property
    def _batch_sizes(self) -> int | tuple[int, ...]:
        if callable(self.batch_size) and self.buckets:
            return self.buckets.batch_sizes(self.batch_size)
        return self.batch_size if isinstance(self.batch_size, int) else 1

    def batching(self, world_size: int) -> Batching:
        return Batching(self._batch_sizes, world_size, self.by_shape == "synced")

    def setup(self) -> dict[str, Any]:
        """All that the order depends on, besides the seed, the epoch and the batching."""
        return {
            "dataset": identity_of(self.dataset),
            "rows": " ".join(member.row_digest for member in members_of(self.dataset)),
            "shuffle": self.shuffle,
            "drop_last": self.drop_last,
            "buckets": self.buckets and digest_of(self.buckets.of_rows),
            "draws": self.draws and self.draws.identity,
        }

    def order(self, position: Position, batching: Batching) -> Order:
        """Build the epoch's order: of the dataset's indices, or else of places in its draws."""
        count, seed, epoch = len(self.dataset), position.seed, position.epoch
        order = Order(count, seed, epoch, bool(self.shuffle), self.drop_last, *batching)
        if self.buckets or self.shuffle == "shards":
            indices = self.draws.indices(seed, epoch) if self.draws else np.arange(count)
            rows = self.dataset.rows_at(epoch, indices)
            if self.buckets:
                order = replace(order, buckets=self.buckets.of_rows[rows])
            if self.shuffle == "shards":
                order = replace(order, shards=self._shards[rows])
        if isinstance(self.dataset, Mix) and not self.draws:
            order = replace(order, rearrange=partial(self.dataset.sorted_by_cycle, epoch))
        return order

    def steps(self, position: Position, ranks: Ranks) -> int:
        """The number of a rank's batches in a whole epoch."""
        order = self.order(position, self.batching(ranks.world_size))
        return order.length(0 if self.equal_steps else ranks.rank)

    def resumed_length(self, position: Position) -> int:
        """The number of batches in the epoch of a restored position, on the rank with the most."""
        *earlier, last = position.parts
        order = self.order(position, last.batching)
        if not earlier:
            return order.length(0)
        return sum(part.batches for part in earlier) + len(order.by_rank(earlier)(0))

    def from_position(self, position: Position, ranks: Ranks, *, is_counted: bool) -> Pass:
        """Plan the rest of an epoch. `is_counted` says that a trainer expects every batch."""
        if not len(self.dataset):
            return Pass(iter(()), 0)
        seed, epoch = position.seed, position.epoch
        batching = self.batching(ranks.world_size)
        earlier = position.earlier(batching)
        order = self.order(position, batching)
        self._refuse_losses(order)
        of_rank = order.by_rank(earlier)
        own = of_rank(ranks.rank)
        of_all = [of_rank(rank) for rank in range(ranks.world_size)] if self.equal_steps else []
        if self.draws:
            drawn = self.draws.indices(seed, epoch)
            again = repeats(drawn)
        fills = bool(self.shuffle) and (ranks.world_size > 1 or is_counted)
        first_reads: dict[int, float] = {}

        def task_at(step: int) -> BatchTask:
            places, padding = own.samples[own.at(step)], None
            if self.equal_steps:
                places, padding = _padded(_step_of(of_all, step), ranks.rank)
            task = BatchTask(seed, epoch, places.tolist(), fills=fills, padding=padding)
            if own.groups is not None:
                task.read_times = _read_times(own.groups[own.at(step)].tolist(), first_reads)
            if self.draws:
                task.indices, task.repeats = drawn[places].tolist(), again[places].tolist()
            return task

        before = sum(part.batches for part in earlier)
        count = len(of_all[0] if of_all else own)
        remainder = sum(map(len, _step_of(of_all, count - 1))) if count else 0
        steps = range(position.delivered - before, count)
        return Pass(map(task_at, steps), before + count, remainder)

    def _refuse_losses(self, order: Order) -> None:
        """Raise an error if some rows would never come, in any epoch."""
        if self.buckets and self.shuffle and order.synced:
            repeat = max(order.count // len(self.buckets.of_rows), 1)
            counts = np.bincount(self.buckets.of_rows) * repeat
            small = np.flatnonzero(counts < order.world_size)
            if len(small):
                message = (
                    f"{len(small):,} bucket(s), such as {self.buckets.shapes[small[0]]}, have fewer "
                    f"samples than there are ranks, so buckets='synced' would never give their "
                    f"{counts[small].sum():,}; pass buckets=True, or drop those rows"
                )
                if not self.is_resumed:
                    raise OptionError(message)
                warn(message)  # Either remedy would make the run's state useless.
        if not order.length(0):
            raise OptionError(
                f"the loader has no batches: {order.count} samples, batch_size={self.batch_size}, "
                f"world_size={order.world_size}, drop_last={self.drop_last}"
            )


def _step_of(of_ranks: Sequence[Batches], step: int) -> list[Numbers]:
    return [batches.samples[batches.at(step)] for batches in of_ranks]


def _padded(batches: list[Numbers], rank: int) -> tuple[Numbers, int]:
    """Return a rank's batch of a step for `equal_steps`, and how much of its end is padding.

    An uneven step is shared out again, so that its padding comes last when the ranks' batches are
    gathered. That is where Accelerate's `gather_for_metrics` cuts it off.
    """
    if len(set(map(len, batches))) == 1:
        return batches[rank], 0
    samples = np.sort(np.concatenate(batches))
    size = math.ceil(len(samples) / len(batches))
    own = samples[rank * size : (rank + 1) * size]
    padding = size - len(own)
    return np.append(own, samples[:1].repeat(padding)), padding


def _read_times(groups: list[int], first_reads: dict[int, float]) -> list[float]:
    """The time at which each sample's shard group was first read. The cache keeps all used since.

    A sample that its bucket moved far from its group gets 0.
    """
    current, now = groups[len(groups) // 2], time.time()
    return [first_reads.setdefault(x, now) if abs(x - current) <= 1 else 0 for x in groups]
