"""Loads one batch. A task carries the seed and the epoch, so workers hold no state."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
import torch
from torch.utils.data import ConcatDataset, Subset

from zoo._clip.random import Purpose, generator, seeded_globals
from zoo._loader.buffers import Buffers, SharedBatch
from zoo._loader.collate import collate_into
from zoo._loader.draws import Draws
from zoo._loader.order import marked
from zoo._loader.subsets import SubsetIndex, members_of
from zoo._processes.worker import WorkerLost
from zoo._rows.problems import Problem
from zoo._rows.rows import Numbers
from zoo._sample.context import entered
from zoo._sample.fetch import Fetch, Notices
from zoo_core import ZooError


@dataclass(frozen=True)
class BatchTask:
    """All that is needed to load one batch."""

    seed: int
    epoch: int
    indices: list[int]
    repeats: Sequence[int] = ()
    """With `weights` or `balance`: how often each index has come before in the epoch."""
    fills: bool = False
    """Whether the batch may not be empty, as other ranks wait for this step."""
    lost: Mapping[str, WorkerLost] = field(default_factory=dict)
    turns: Sequence[float] = ()
    """With `shuffle="shards"`: for each index, the time at which its shard group was first read."""
    padding: int | None = None
    """With `equal_steps`: how many of the indices, at the end, only fill the batch."""
    continues_video: bool = False
    """Whether its windows follow those of the previous task in one video."""


class Delivery(NamedTuple):
    """A batch, and what went wrong in loading it."""

    batch: Any
    failures: list[Problem]
    notices: Notices
    skipped: frozenset[str] = frozenset()
    """The paths of the failures that were not replaced."""
    is_empty: bool = False


class Fetcher(torch.utils.data.Dataset[Delivery]):
    """Loads the samples of a task and collates them."""

    def __init__(
        self,
        dataset: Any,
        collate_fn: Callable[..., Any] | None,
        buckets: Numbers | None = None,
        draws: Draws | None = None,
        *,
        defers: bool = False,
    ) -> None:
        """`buckets` has each row's bucket number. Rows that `draws` never gives replace no other."""
        self.dataset = dataset
        self._collate_fn = collate_fn
        self._buckets = buckets
        self._defers = defers
        self._subset = wanted = None
        if isinstance(dataset, Subset | ConcatDataset):
            self._subset = SubsetIndex(dataset, draws.wanted if draws else None)
        elif draws:
            wanted = draws.wanted_rows
        sources = (source for member in members_of(dataset) for source in member.sources)
        self._ragged = {key for source in sources for key in source.builder.field_keys}
        self._members = [] if wanted is None else [np.flatnonzero(wanted)]
        if buckets is not None:
            sizes = np.bincount(buckets)
            members = np.split(np.argsort(buckets, kind="stable"), np.cumsum(sizes)[:-1])
            self._members = members if wanted is None else [x[wanted[x]] for x in members]
            self._largest = np.argsort(-sizes, kind="stable")[:2].tolist()

    def __call__(self, task: BatchTask, buffers: Buffers | None = None) -> Delivery:
        """Load a batch. A worker passes `buffers`, into which the clips are then written."""
        delivery = self._delivery(task, buffers, fills=task.padding is not None)
        if delivery.is_empty and task.fills:
            return self._delivery(task, buffers, fills=True)
        return delivery

    def _delivery(self, task: BatchTask, buffers: Buffers | None, *, fills: bool) -> Delivery:
        shared = SharedBatch(len(task.indices), buffers)
        allocate = shared.allocate if buffers and not self._collate_fn else None
        settings: dict[str, Any] = {"lost": task.lost, "fills": fills, "defers": self._defers}
        fetch = Fetch(task.epoch, task.seed, self._pools(task), allocate, **settings)
        samples, skipped = [], set()
        try:
            for position, index in enumerate(task.indices):
                shared.offer(position)
                repeat = task.repeats[position : position + 1]
                rng = generator(
                    task.seed, Purpose.GLOBALS, task.epoch, index, *filter(None, repeat)
                )
                try:
                    with seeded_globals(rng, for_loader=True):
                        samples.append(self._sample(task, position, fetch))
                except ZooError as error:
                    if error not in fetch.skipped:
                        raise
                    skipped.add(fetch.failures[-1].path)
            fetch.begin(f"the collation of the batch with sample {task.indices[0]}")
            with seeded_globals(rng, for_loader=True):
                batch = self._collated(samples, shared) if samples else None
            return Delivery(batch, fetch.failures, fetch.notices, frozenset(skipped), not samples)
        finally:
            fetch.skipped.clear()  # Through their tracebacks, the errors would keep the batch alive.

    def _sample(self, task: BatchTask, position: int, fetch: Fetch) -> Any:
        index = task.indices[position]
        draw = tuple(task.repeats[position : position + 1])
        if self._subset:
            pools = self._subset.pools(index)
            fetch = replace(fetch, pools=pools, draw=(self._subset.draw(index), *draw))
        elif draw:
            fetch = replace(fetch, draw=draw)
        if task.turns:
            fetch = replace(fetch, shard_turn=task.turns[position])
        fetch.begin(f"sample {index}")
        failures_before = len(fetch.failures)
        with entered(fetch):
            sample = self.dataset[index]
        if task.padding is None:
            return sample
        is_replacement = len(fetch.failures) > failures_before
        is_filler = position >= len(task.indices) - task.padding
        return marked(sample, is_padding=is_filler or is_replacement)

    def _collated(self, samples: list[Any], shared: SharedBatch) -> Any:
        if self._collate_fn:
            return self._collate_fn(samples)
        is_bucketed = self._buckets is not None
        return collate_into(samples, shared, bucketed=is_bucketed, ragged=self._ragged)

    def _pools(self, task: BatchTask) -> list[Numbers]:
        """The rows that may replace a bad one: the batch's bucket, and then one other bucket."""
        if self._buckets is None:
            return self._members
        (row,) = self.dataset.rows_at(task.epoch, np.array(task.indices[:1]))
        own = int(self._buckets[row])
        others = [bucket for bucket in self._largest if bucket != own]
        return [self._members[bucket] for bucket in (own, *others[:1])]

    def __getattr__(self, name: str) -> Any:
        """A `worker_init_fn` finds the user's dataset through this one."""
        if name.startswith("_") or name == "dataset":
            raise AttributeError(name)
        return getattr(self.dataset, name)
