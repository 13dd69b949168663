"""Turns a loader's options into the tasks of any epoch, on any rank."""

import math
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any, Literal, NamedTuple

import numpy as np

from zoo._dataset.mix import Mix
from zoo._dataset.selection import groups_of
from zoo._loader.buckets import Buckets, buckets_of
from zoo._loader.draws import Draws
from zoo._loader.fetch import BatchTask
from zoo._loader.grouped import GroupedOrder
from zoo._loader.order import Batches, Batching, Order, evenly_spread, repeats
from zoo._loader.ranks import Ranks
from zoo._loader.state import Position, digest_of, identity_of
from zoo._loader.subsets import members_of
from zoo._rows.rows import Numbers
from zoo._sample.forecast import Shape
from zoo_core import OptionError
from zoo_kit import check
from zoo_kit.errors import warn

BatchSize = check.Count | Callable[[Shape], int] | None
_SPARE_ROWS = 128
"""With `shard_by`, so many of a rank's rows go with each task, to replace bad ones."""
_DROPPED_WITHOUT_WARNING = 0.1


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
    bucket_by: str | None = None
    shard_by: str | None = None
    pad: tuple[str, ...] = ()
    is_resumed: bool = False
    _last_grouped: tuple[object, Order] | None = field(default=None, init=False)
    _has_warned: bool = field(default=False, init=False)

    @cached_property
    def buckets(self) -> Buckets | None:
        return buckets_of(self.dataset.sources, self.bucket_by, self.pad) if self.by_shape else None

    @cached_property
    def groups(self) -> Numbers | None:
        """With `shard_by`, the number of each row's value."""
        return None if self.shard_by is None else groups_of(self.dataset.column(self.shard_by))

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

    def check_names(self, world_size: int) -> None:
        """Refuse a wrong `bucket_by` or `shard_by` now, and not at the first pass."""
        if self.groups is not None and len(self.groups):
            self._refuse_too_few(self.groups, world_size)
        if self.bucket_by is not None:
            _ = self.buckets

    def batching(self, world_size: int) -> Batching:
        return Batching(self._batch_sizes, world_size, self.by_shape == "synced")

    def setup(self) -> dict[str, Any]:
        """All that the order depends on, besides the seed, the epoch and the batching."""
        groups = self.groups
        return {
            "dataset": identity_of(self.dataset),
            "rows": " ".join(member.row_digest for member in members_of(self.dataset)),
            "shuffle": self.shuffle,
            "drop_last": self.drop_last,
            "bucket_by": self.bucket_by,
            "shard_by": None if groups is None else f"{self.shard_by} {digest_of(groups)}",
            "buckets": self.buckets and digest_of(self.buckets.of_rows),
            "draws": self.draws and self.draws.identity,
        }

    def order(self, position: Position, batching: Batching) -> Order:
        """Build the epoch's order: of the dataset's indices, or else of places in its draws."""
        if self.groups is None:
            return self._order(position.seed, position.epoch, batching)
        # The length of such an order takes long to find, and training loops ask for it often.
        key = position.seed, position.epoch, batching, self.shuffle
        if self._last_grouped is None or self._last_grouped[0] != key:
            self._last_grouped = key, self._order(position.seed, position.epoch, batching)
        return self._last_grouped[1]

    def _order(self, seed: int, epoch: int, batching: Batching) -> Order:
        count = len(self.dataset)
        order = Order(count, seed, epoch, bool(self.shuffle), self.drop_last, *batching)
        if self.buckets or self.shuffle == "shards" or self.groups is not None:
            indices = self.draws.indices(seed, epoch) if self.draws else np.arange(count)
            rows = self.dataset.rows_at(epoch, indices)
            if self.groups is not None:
                has_windows = any(source.has_windows for source in self.dataset.sources)
                order = GroupedOrder(
                    **vars(order), groups=self.groups[rows], has_windows=has_windows
                )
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
        return order.most_batches if self.equal_steps else order.length(ranks.rank)

    def resumed_length(self, position: Position) -> int:
        """The number of batches in the epoch of a restored position, on the rank with the most."""
        *earlier, last = position.parts
        order = self.order(position, last.batching)
        if not earlier:
            return order.most_batches
        ranks = range(1 if self.groups is None else order.world_size)
        most = max(map(len, map(order.by_rank(earlier), ranks)))
        return sum(part.batches for part in earlier) + most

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
        is_grouped = self.groups is not None and ranks.world_size > 1
        spare = evenly_spread(own.samples, _SPARE_ROWS)

        def task_at(step: int) -> BatchTask:
            places, padding = own.samples[own.at(step)], None
            if self.equal_steps and is_grouped:
                places, padding = _padded_from_own(_step_of(of_all, step), ranks.rank, own)
            elif self.equal_steps:
                places, padding = _padded(_step_of(of_all, step), ranks.rank)
            task = BatchTask(seed, epoch, places.tolist(), fills=fills, padding=padding)
            if own.groups is not None:
                task.read_times = _read_times(own.groups[own.at(step)].tolist(), first_reads)
            if self.draws:
                task.indices, task.repeats = drawn[places].tolist(), again[places].tolist()
            if is_grouped:
                own_places = np.append(spare, places)
                indices = drawn[own_places] if self.draws else own_places
                task.spare_rows = np.unique(self.dataset.rows_at(epoch, indices)).tolist()
            return task

        before = sum(part.batches for part in earlier)
        count = max(map(len, of_all or [own]))
        # With `shard_by`, padding is not last among the ranks, so nothing may be cut off the end.
        remainder = sum(map(len, _step_of(of_all, count - 1))) if count and not is_grouped else 0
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
        if isinstance(order, GroupedOrder) and self.shuffle:
            self._refuse_too_few(order.groups, order.world_size)
            self._warn_if_unbalanced(order)
        if not order.most_batches:
            raise OptionError(
                f"the loader has no batches: {order.count} samples, batch_size={self.batch_size}, "
                f"world_size={order.world_size}, drop_last={self.drop_last}"
            )

    def _refuse_too_few(self, groups: Numbers, world_size: int) -> None:
        """Shuffling ranks stop with the one that has the fewest batches, so each needs some."""
        values = len(np.unique(groups))
        if self.shuffle and values < world_size:
            raise OptionError(
                f"shard_by={self.shard_by!r} has {values} value(s) to share out among "
                f"{world_size} ranks, and when shuffling each rank needs one; use fewer "
                "ranks, or a column with more values"
            )

    def _warn_if_unbalanced(self, order: GroupedOrder) -> None:
        if order.dropped_share > _DROPPED_WITHOUT_WARNING and not self._has_warned:
            self._has_warned = True
            warn(
                f"shard_by={self.shard_by!r} gives the {order.world_size} ranks unequal shares, so "
                f"an epoch leaves out {order.dropped_share:.0%} of the batches for them to take "
                "equally many steps; use fewer ranks, or a column with more values"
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


def _padded_from_own(batches: list[Numbers], rank: int, own: Batches) -> tuple[Numbers, int]:
    """Like `_padded`, but no sample moves. Only a rank that has none at all copies another's."""
    fillers = own.samples if len(own.samples) else np.concatenate(batches)
    padding = max(map(len, batches)) - len(batches[rank])
    return np.append(batches[rank], fillers[-1:].repeat(padding)), padding


def _read_times(groups: list[int], first_reads: dict[int, float]) -> list[float]:
    """The time at which each sample's shard group was first read. The cache keeps all used since.

    A sample that its bucket moved far from its group gets 0.
    """
    current, now = groups[len(groups) // 2], time.time()
    return [first_reads.setdefault(x, now) if abs(x - current) <= 1 else 0 for x in groups]
