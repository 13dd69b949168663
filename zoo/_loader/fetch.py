"""The worker's side. A task carries the seed and the epoch, so workers hold no state."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from torch.utils.data import ConcatDataset, Subset

from zoo._clip.notices import Notices
from zoo._clip.random import Purpose, generator, seeded_globals
from zoo._dataset.dataset import current_fetch, unwrap
from zoo._dataset.loaded import Fetch
from zoo._dataset.problems import Problem
from zoo._loader.collate import collate
from zoo._loader.identity import members_of
from zoo._loader.order import Batches, Numbers
from zoo._loader.shared_batch import SharedBatch
from zoo._loader.wrapped import Reach
from zoo._processes.worker import end_with_parent


class Task(NamedTuple):
    seed: int
    epoch: int
    indices: list[int]


class Delivery(NamedTuple):
    batch: Any
    failures: list[Problem]
    notices: Notices


class Tasks:
    """The DataLoader's sampler. It is set anew before each pass, while workers may persist."""

    def set(self, batches: Batches, start: int, seed: int, epoch: int) -> None:
        self._pass = batches, start, seed, epoch

    def __iter__(self) -> Iterator[Task]:
        batches, start, seed, epoch = self._pass
        return (Task(seed, epoch, batches[number]) for number in range(start, len(batches)))


class Fetcher(torch.utils.data.Dataset[Delivery]):
    def __init__(
        self, dataset: Any, collate_fn: Callable[..., Any] | None, buckets: Numbers | None
    ) -> None:
        """`buckets` has the number of each row's bucket."""
        self.dataset, self._collate_fn, self._buckets = dataset, collate_fn, buckets
        self._reach = Reach(dataset) if isinstance(dataset, Subset | ConcatDataset) else None
        self._ragged = {
            key for x in members_of(dataset) for key in unwrap(x).builder.additions.fields
        }
        if buckets is not None:
            sizes = np.bincount(buckets)
            self._members = np.split(np.argsort(buckets, kind="stable"), np.cumsum(sizes)[:-1])
            self._largest = np.argsort(-sizes, kind="stable")[:2].tolist()

    def __getitem__(self, task: Task) -> Delivery:
        shared, custom = SharedBatch(len(task.indices)), self._collate_fn
        allocate = shared.allocate if torch.utils.data.get_worker_info() and not custom else None
        fetch = Fetch(task.epoch, task.seed, self._pools(task.indices[0]), allocate)
        token = current_fetch.set(fetch)
        try:
            samples = []
            for position, index in enumerate(task.indices):
                shared.offer(position)
                if self._reach:
                    pools, draw = self._reach.pools(index), self._reach.draw(index)
                    current_fetch.set(replace(fetch, pools=pools, draw=draw))
                rng = generator(task.seed, Purpose.GLOBALS, task.epoch, index)
                with seeded_globals(rng, for_loader=True):
                    samples.append(self.dataset[index])
            with seeded_globals(rng, for_loader=True):
                ours = partial(collate, bucketed=self._buckets is not None, ragged=self._ragged)
                batch = custom(samples) if custom else ours(samples, shared)
            return Delivery(batch, fetch.failures, fetch.notices)
        finally:
            current_fetch.reset(token)

    def _pools(self, index: int) -> list[Numbers]:
        """Replacements come from the batch's bucket, or else all from one other, so they stack."""
        if self._buckets is None:
            return []
        own = int(self._buckets[index % len(self._buckets)])
        others = [bucket for bucket in self._largest if bucket != own]
        return [self._members[bucket] for bucket in (own, *others[:1])]

    def __getattr__(self, name: str) -> Any:
        """A `worker_init_fn` finds the user's dataset through this one."""
        if name.startswith("_") or name == "dataset":
            raise AttributeError(name)
        return getattr(self.dataset, name)


def unchanged(delivery: Any) -> Any:
    return delivery


def start_worker(users_function: Callable[[int], None] | None, number: int) -> None:
    end_with_parent()  # Torch's own watchdog does not notice a killed parent under forkserver.
    if users_function:
        users_function(number)
