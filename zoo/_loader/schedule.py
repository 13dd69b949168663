"""Turns a loader's options into the batches of any epoch, on any rank."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, Literal, NamedTuple

import numpy as np

from zoo._dataset.mix import Mix
from zoo._loader.buckets import Buckets, buckets_of
from zoo._loader.draws import Draws, repeats
from zoo._loader.fetch import BatchTask
from zoo._loader.order import (
    Batching,
    GroupClock,
    Order,
    Shards,
    padded_batch,
    samples_of_step,
    shards_of,
)
from zoo._loader.ranks import Ranks
from zoo._loader.state import Progress, digest_of, identity_of
from zoo._loader.subsets import members_of
from zoo._rows.rows import Numbers
from zoo._sample.forecast import Shape
from zoo_core import OptionError
from zoo_kit import check
from zoo_kit.errors import warn

BatchSize = check.Count | Callable[[Shape], int] | None


class Pass(NamedTuple):
    tasks: Iterator[BatchTask]
    length: int
    """The number of batches, including those that came before a resumed pass."""
    remainder: int = 0
    """With `equal_steps`: the samples of all ranks in the last step, without its padding."""


@dataclass(eq=False)
class Schedule:
    dataset: Any
    batch_size: BatchSize
    shuffle: bool | Literal["shards"]
    drop_last: bool
    by_shape: bool | str
    draws: Draws | None
    equal_steps: bool = False
    is_resumed: bool = False
    _drawn: tuple[tuple[int, int], Numbers] | None = None

    @cached_property
    def buckets(self) -> Buckets | None:
        return buckets_of(self.dataset.sources) if self.by_shape else None

    @cached_property
    def _shards(self) -> Numbers | None:
        return shards_of(self.dataset.sources) if self.shuffle == "shards" else None

    @cached_property
    def _batch_sizes(self) -> int | tuple[int, ...]:
        if callable(self.batch_size) and self.buckets:
            return self.buckets.batch_sizes(self.batch_size)
        return self.batch_size if isinstance(self.batch_size, int) else 1

    def batching(self, world_size: int) -> Batching:
        return Batching(self._batch_sizes, world_size, self.by_shape == "synced")

    def skips_unevenly(self, world_size: int) -> bool:
        """Whether a rank may skip a whole batch, and so get ahead of the others."""
        if self.shuffle or self.equal_steps or world_size == 1:
            return False
        members = members_of(self.dataset)
        return any(x.on_error == "skip" for member in members for x in member.sources)

    def steps(self, seed: int, epoch: int, ranks: Ranks) -> int:
        """The number of a rank's batches in a whole epoch."""
        order = self.order(seed, epoch, self.batching(ranks.world_size))
        return order.length(0 if self.equal_steps else ranks.rank)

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

    def order(self, seed: int, epoch: int, batching: Batching) -> Order:
        """Build the epoch's order: of the dataset's indices, or else of positions in its draws."""
        count = len(self.dataset)
        buckets = shards = rearrange = None
        if self.buckets or self._shards is not None:
            indices = self._indices(seed, epoch) if self.draws else np.arange(count)
            rows = self.dataset.rows_at(epoch, indices)
            if self.buckets:
                buckets = self.buckets.of_rows[rows]
            if self._shards is not None:
                shards = Shards(self._shards[rows], seed, epoch)
        if isinstance(self.dataset, Mix) and not self.draws:
            rearrange = partial(self.dataset.sorted_by_cycle, epoch)
        size, world_size, synced = batching
        return Order(
            count,
            size,
            bool(self.shuffle),
            self.drop_last,
            world_size,
            buckets,
            synced,
            rearrange,
            shards,
        )

    def _indices(self, seed: int, epoch: int) -> Numbers:
        assert self.draws is not None
        if self._drawn is None or self._drawn[0] != (seed, epoch):
            self._drawn = (seed, epoch), self.draws.indices(seed, epoch)
        return self._drawn[1]

    def length(self, progress: Progress, batching: Batching) -> int:
        """The number of batches in a resumed epoch, on the rank that has the most."""
        order = self.order(progress.seed, progress.epoch, batching)
        earlier = progress.earlier(batching)
        if not earlier:
            return order.length(0)
        rest = order.batches(progress.seed, progress.epoch, 0, earlier)
        return sum(part.batches for part in earlier) + len(rest)

    def from_position(self, progress: Progress, ranks: Ranks, *, is_counted: bool) -> Pass:
        """Plan the rest of an epoch. `is_counted` says that a trainer expects every batch."""
        if not len(self.dataset):
            return Pass(iter(()), 0)
        seed, epoch = progress.seed, progress.epoch
        batching = self.batching(ranks.world_size)
        earlier = progress.earlier(batching)
        order = self.order(seed, epoch, batching)
        self._refuse_losses(order)
        of_rank = order.of_ranks(seed, epoch, earlier)
        batches = of_rank(ranks.rank)
        of_all = [of_rank(rank) for rank in range(ranks.world_size)] if self.equal_steps else []
        drawn = self._indices(seed, epoch) if self.draws else None
        again = None if drawn is None else repeats(drawn)
        fills = bool(self.shuffle) and (ranks.world_size > 1 or is_counted)
        turns = GroupClock()

        def task(number: int) -> BatchTask:
            if self.equal_steps:
                places, padding = padded_batch(of_all, number, ranks.rank)
                task = BatchTask(seed, epoch, places, padding=padding)
            else:
                groups = batches.groups_in(number)
                task = BatchTask(seed, epoch, batches[number], fills=fills, turns=turns.of(groups))
            if drawn is None or again is None:
                return task
            places = task.indices
            return replace(task, indices=drawn[places].tolist(), repeats=again[places].tolist())

        before = sum(part.batches for part in earlier)
        count = len(of_all[0] if of_all else batches)
        remainder = sum(map(len, samples_of_step(of_all, count - 1))) if count else 0
        return Pass(map(task, range(progress.delivered - before, count)), before + count, remainder)

    def _refuse_losses(self, order: Order) -> None:
        """Raise an error if some rows would never come, in any epoch."""
        self._refuse_small_buckets(order)
        if not order.length(0):
            raise OptionError(
                f"the loader has no batches: {order.count} samples, batch_size={self.batch_size}, "
                f"world_size={order.world_size}, drop_last={self.drop_last}"
            )

    def _refuse_small_buckets(self, order: Order) -> None:
        if not (self.buckets and self.shuffle and order.synced):
            return
        repeat = max(order.count // len(self.buckets.of_rows), 1)
        counts = np.bincount(self.buckets.of_rows) * repeat
        small = np.flatnonzero(counts < order.world_size)
        if not len(small):
            return
        message = (
            f"{len(small):,} bucket(s), such as {self.buckets.shapes[small[0]]}, have fewer "
            f"samples than there are ranks, so buckets='synced' would never give their "
            f"{counts[small].sum():,}; pass buckets=True, or drop those rows"
        )
        if not self.is_resumed:
            raise OptionError(message)
        warn(message)  # Either remedy would make the run's state useless.
