"""From a loader's options to the batches of any epoch, on any rank."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, Literal, NamedTuple

import numpy as np

from zoo._dataset.dataset import Dataset
from zoo._dataset.mix import Mix
from zoo._loader.integrations.subsets import members_of
from zoo._loader.order.buckets import Buckets, buckets_of
from zoo._loader.order.draws import Draws, repeats
from zoo._loader.order.order import Batching, Order
from zoo._loader.order.padding import padded_batch, samples_of_step
from zoo._loader.order.ranks import Ranks
from zoo._loader.order.shards import Shards, Turns, shards_of
from zoo._loader.state import Progress, digest_of, identity_of
from zoo._loader.workers.fetch import Task
from zoo._rows.table import Numbers
from zoo._sample.forecast import Shape
from zoo_core import OptionError
from zoo_kit import check
from zoo_kit.errors import warn

BatchSize = check.Count | Callable[[Shape], int] | None


class Pass(NamedTuple):
    tasks: Iterator[Task]
    length: int
    """In batches, with those that the epoch has had already."""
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
        if not (callable(function := self.batch_size) and self.buckets):
            return self.batch_size if isinstance(self.batch_size, int) else 1
        return self.buckets.batch_sizes(function)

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
        """Of the epoch's places. Without `draws`, each place is the dataset's own index."""
        count, buckets, shards, arranged = len(self.dataset), None, None, None
        inside = self.dataset if isinstance(self.dataset, Dataset) else None
        if inside is not None and (self.buckets or self._shards is not None):
            indices = self._indices(seed, epoch) if self.draws else np.arange(count)
            rows = inside.rows_at(epoch, indices)
            buckets = self.buckets.of_rows[rows] if self.buckets else None
            shards = None if self._shards is None else Shards(self._shards[rows], seed, epoch)
        if isinstance(inside, Mix) and not self.draws:
            arranged = partial(inside.round_by_round, epoch)
        size, world_size, synced = batching
        return Order(
            count,
            size,
            bool(self.shuffle),
            self.drop_last,
            world_size,
            buckets,
            synced,
            arranged,
            shards,
        )

    def _indices(self, seed: int, epoch: int) -> Numbers:
        assert self.draws is not None
        if self._drawn is None or self._drawn[0] != (seed, epoch):
            self._drawn = (seed, epoch), self.draws.indices(seed, epoch)
        return self._drawn[1]

    def length(self, progress: Progress, batching: Batching) -> int:
        """Of the whole of a restored epoch, on the rank that has the most batches."""
        order = self.order(progress.seed, progress.epoch, batching)
        if not (earlier := progress.earlier(batching)):
            return order.length(0)
        rest = order.batches(progress.seed, progress.epoch, 0, earlier)
        return sum(leg.batches for leg in earlier) + len(rest)

    def from_position(self, progress: Progress, ranks: Ranks, *, is_counted: bool) -> Pass:
        """The rest of an epoch. `is_counted` says that a trainer expects every batch of it."""
        if not len(self.dataset):
            return Pass(iter(()), 0)
        seed, epoch, batching = progress.seed, progress.epoch, self.batching(ranks.world_size)
        order, earlier = self.order(seed, epoch, batching), progress.earlier(batching)
        self._refuse_losses(order)
        of_rank = order.of_ranks(seed, epoch, earlier)
        batches = of_rank(ranks.rank)
        of_all = [of_rank(rank) for rank in range(ranks.world_size)] if self.equal_steps else []
        drawn = self._indices(seed, epoch) if self.draws else None
        again = None if drawn is None else repeats(drawn)
        fills = bool(self.shuffle) and (ranks.world_size > 1 or is_counted)
        turns = Turns()

        def task(number: int) -> Task:
            if self.equal_steps:
                places, padding = padded_batch(of_all, number, ranks.rank)
                task = Task(seed, epoch, places, padding=padding)
            else:
                groups = batches.groups_in(number)
                task = Task(seed, epoch, batches[number], fills=fills, turns=turns.of(groups))
            if drawn is None or again is None:
                return task
            places = task.indices
            return replace(task, indices=drawn[places].tolist(), repeats=again[places].tolist())

        before = sum(leg.batches for leg in earlier)
        count = len(of_all[0] if of_all else batches)
        remainder = sum(map(len, samples_of_step(of_all, count - 1))) if count else 0
        return Pass(map(task, range(progress.delivered - before, count)), before + count, remainder)

    def _refuse_losses(self, order: Order) -> None:
        """Rows that no epoch would ever give are an error."""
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
            f"{counts[small].sum():,}; pass buckets=True, or leave those rows out"
        )
        if not self.is_resumed:
            raise OptionError(message)
        warn(message)  # Either remedy would make the run's state useless.
