"""Loads one batch. A task carries the seed and the epoch, so workers hold no state."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from torch.utils.data import ConcatDataset, Subset

from zoo._clip.random import Purpose, generator, seeded_globals
from zoo._loader.collate import collate_into
from zoo._loader.integrations.subsets import Reach, members_of
from zoo._loader.order.draws import Draws
from zoo._loader.order.padding import marked
from zoo._loader.workers.buffers import Buffers
from zoo._loader.workers.shared_batch import SharedBatch
from zoo._processes.child import WorkerLost
from zoo._rows.problems import Problem
from zoo._rows.table import Numbers
from zoo._sample.context import entered
from zoo._sample.fetch import Fetch, Notices
from zoo_core import ZooError


@dataclass(frozen=True)
class Task:
    seed: int
    epoch: int
    indices: list[int]
    repeats: Sequence[int] = ()
    """With `weights` or `balance`: how often each index has come before in the epoch."""
    fills: bool = False
    """Whether the batch may not be empty, as other ranks wait for this step."""
    lost: Mapping[str, WorkerLost] = field(default_factory=dict)
    turns: Sequence[float] = ()
    """With `shuffle="shards"`: for each index, the time at which the turn of its shard began."""
    padding: int | None = None
    """With `equal_steps`: how many of the indices, at the end, only fill the batch."""
    goes_on: bool = False
    """Whether its windows go on through a video from those of the task before."""


class Delivery(NamedTuple):
    batch: Any
    failures: list[Problem]
    notices: Notices
    skipped: frozenset[str] = frozenset()
    """The paths of the failures that were not replaced."""
    is_empty: bool = False


class Fetcher(torch.utils.data.Dataset[Delivery]):
    def __init__(
        self,
        dataset: Any,
        collate_fn: Callable[..., Any] | None,
        buckets: Numbers | None = None,
        draws: Draws | None = None,
        *,
        defers: bool = False,
    ) -> None:
        """`buckets` has the number of each row's bucket. Rows that `draws` never gives replace no other."""
        self.dataset, self._collate_fn, self._buckets = dataset, collate_fn, buckets
        self._defers = defers
        self._reach, wanted = None, None
        if isinstance(dataset, Subset | ConcatDataset):
            self._reach = Reach(dataset, draws.wanted if draws else None)
        elif draws:
            wanted = draws.wanted_rows
        sources = (source for member in members_of(dataset) for source in member.sources)
        self._ragged = {key for source in sources for key in source.builder.ragged_keys}
        self._members = [] if wanted is None else [np.flatnonzero(wanted)]
        if buckets is not None:
            sizes = np.bincount(buckets)
            members = np.split(np.argsort(buckets, kind="stable"), np.cumsum(sizes)[:-1])
            self._members = members if wanted is None else [x[wanted[x]] for x in members]
            self._largest = np.argsort(-sizes, kind="stable")[:2].tolist()

    def __call__(self, task: Task, buffers: Buffers | None = None) -> Delivery:
        """A worker has `buffers`."""
        delivery = self._delivery(task, buffers, fills=task.padding is not None)
        if delivery.is_empty and task.fills:
            return self._delivery(task, buffers, fills=True)
        return delivery

    def _delivery(self, task: Task, buffers: Buffers | None, *, fills: bool) -> Delivery:
        shared, custom = SharedBatch(len(task.indices), buffers), self._collate_fn
        allocate = shared.allocate if buffers and not custom else None
        settings: dict[str, Any] = {"lost": task.lost, "fills": fills, "defers": self._defers}
        fetch = Fetch(task.epoch, task.seed, self._pools(task), allocate, **settings)
        samples, skipped = [], set()
        try:
            for position, index in enumerate(task.indices):
                shared.offer(position)
                again = tuple(task.repeats[position : position + 1])
                own = replace(fetch, shard_turn=task.turns[position]) if task.turns else fetch
                own = self._for_index(own, index, again)
                rng = generator(task.seed, Purpose.GLOBALS, task.epoch, index, *filter(None, again))
                try:
                    fetch.begin(f"sample {index}")
                    failed_before = len(fetch.failures)
                    with entered(own), seeded_globals(rng, for_loader=True):
                        sample = self.dataset[index]
                    if task.padding is not None:
                        is_replacement = len(fetch.failures) > failed_before
                        is_spare = position >= len(task.indices) - task.padding
                        sample = marked(sample, is_padding=is_spare or is_replacement)
                    samples.append(sample)
                except ZooError as error:
                    if error not in fetch.skipped:
                        raise
                    skipped.add(fetch.failures[-1].path)
            fetch.begin(f"the collation of the batch with sample {task.indices[0]}")
            with seeded_globals(rng, for_loader=True):
                ours = partial(
                    collate_into, bucketed=self._buckets is not None, ragged=self._ragged
                )
                batch = (custom(samples) if custom else ours(samples, shared)) if samples else None
            return Delivery(batch, fetch.failures, fetch.notices, frozenset(skipped), not samples)
        finally:
            fetch.skipped.clear()  # Through their tracebacks, the errors would keep the batch alive.

    def _for_index(self, fetch: Fetch, index: int, again: tuple[int, ...]) -> Fetch:
        if self._reach:
            return replace(
                fetch, pools=self._reach.pools(index), draw=(self._reach.draw(index), *again)
            )
        return replace(fetch, draw=again) if again else fetch

    def _pools(self, task: Task) -> list[Numbers]:
        """Replacements come from the batch's bucket, or else all from one other, so they stack."""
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
