"""Loads one batch. A task carries the seed and the epoch, so workers hold no state."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
import torch
from torch.utils.data import ConcatDataset, Subset

from zoo._clip.random import Purpose, generator, restoring_globals, seed_globals, turns
from zoo._loader.buffers import Buffers, SharedBatch
from zoo._loader.collate import collate_into
from zoo._loader.draws import Draws
from zoo._loader.subsets import SubsetIndex, members_of
from zoo._processes.worker import WorkerLost
from zoo._rows.problems import Problem
from zoo._rows.rows import Numbers
from zoo._sample.context import entered
from zoo._sample.fetch import Fetch
from zoo_core import OptionError, ZooError


@dataclass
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
    read_times: Sequence[float] = ()
    """With `shuffle="shards"`: for each index, the time at which its shard group was first read."""
    padding: int | None = None
    """With `equal_steps`: how many of the indices, at the end, only fill the batch."""


class Delivery(NamedTuple):
    """A batch, and what went wrong in loading it."""

    batch: Any
    failures: list[Problem]
    notices: list[str]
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
        self._pools = [] if wanted is None else [np.flatnonzero(wanted)]
        if buckets is not None:  # Each bucket is a pool.
            sizes = np.bincount(buckets)
            pools = np.split(np.argsort(buckets, kind="stable"), np.cumsum(sizes)[:-1])
            self._pools = pools if wanted is None else [x[wanted[x]] for x in pools]
            self._largest = np.argsort(-sizes, kind="stable")[:2].tolist()

    def __call__(self, task: BatchTask, buffers: Buffers | None = None) -> Delivery:
        """Load a batch. A worker passes `buffers`, into which the clips are then written."""
        with turns.of_loaders, restoring_globals():
            delivery = self._delivery(task, buffers, fills=task.padding is not None)
            if delivery.is_empty and task.fills:
                delivery = self._delivery(task, buffers, fills=True)
        return delivery

    def _delivery(self, task: BatchTask, buffers: Buffers | None, *, fills: bool) -> Delivery:
        shared = SharedBatch(len(task.indices), buffers)
        allocate = shared.allocate if buffers and not self._collate_fn else None
        pools = self._pools_for(task)
        fetch = Fetch(
            task.epoch, task.seed, pools, allocate, lost=task.lost, fills=fills, defers=self._defers
        )
        samples, skipped = [], set()
        for place, index in enumerate(task.indices):
            shared.offer(place)
            again = task.repeats[place : place + 1]
            rng = generator(task.seed, Purpose.GLOBALS, task.epoch, index, *filter(None, again))
            seed_globals(rng)
            fetch.begin(f"sample {index}")
            failures_before = len(fetch.failures)
            try:
                with entered(self._for_sample(fetch, task, place)):
                    sample = self.dataset[index]
            except ZooError as error:
                if error not in fetch.skipped:
                    raise
                skipped.add(fetch.failures[-1].path)
                continue
            finally:
                fetch.skipped.clear()  # Through its traceback, an error would keep the batch alive.
            if task.padding is not None:
                is_filler = place >= len(task.indices) - task.padding
                sample = _marked(sample, is_filler or len(fetch.failures) > failures_before)
            samples.append(sample)

        fetch.begin(f"the collation of the batch with sample {task.indices[0]}")
        batch = None
        if samples and self._collate_fn:
            seed_globals(rng)
            batch = self._collate_fn(samples)
        elif samples:
            is_bucketed = self._buckets is not None
            batch = collate_into(samples, shared, bucketed=is_bucketed, ragged=self._ragged)
        return Delivery(batch, fetch.failures, fetch.notices, frozenset(skipped), not samples)

    def _for_sample(self, fetch: Fetch, task: BatchTask, place: int) -> Fetch:
        """Add to the batch's fetch what differs from sample to sample."""
        if task.repeats:
            fetch = replace(fetch, draw=(task.repeats[place],))
        if self._subset:
            pools, draw = self._subset.pools_and_draw(task.indices[place])
            fetch = replace(fetch, pools=pools, draw=(draw, *fetch.draw))
        if task.read_times:
            fetch = replace(fetch, shard_turn=task.read_times[place])
        return fetch

    def _pools_for(self, task: BatchTask) -> list[Numbers]:
        """The rows that may replace a bad one: the batch's bucket, and then one other bucket."""
        if self._buckets is None:
            return self._pools
        (row,) = self.dataset.rows_at(task.epoch, np.array(task.indices[:1]))
        own = int(self._buckets[row])
        others = [bucket for bucket in self._largest if bucket != own]
        return [self._pools[bucket] for bucket in (own, *others[:1])]

    def __getattr__(self, name: str) -> Any:
        """A `worker_init_fn` finds the user's dataset through this one."""
        if name.startswith("_") or name == "dataset":
            raise AttributeError(name)
        return getattr(self.dataset, name)


def _marked(sample: Any, is_padding: bool) -> dict[str, Any]:
    if not isinstance(sample, Mapping):
        kind = type(sample).__name__
        raise OptionError(f"equal_steps adds 'is_padding', so a sample must be a dict, not {kind}")
    return {**sample, "is_padding": is_padding}
