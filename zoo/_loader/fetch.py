"""The worker's side. A task carries the seed and the epoch, so workers hold no state."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
import torch

from zoo._dataset import Draw, current_draw
from zoo._loader.collate import collate
from zoo._loader.handover import SharedBatch
from zoo._loader.order import Batches, Numbers
from zoo._output import current_place
from zoo._problems import Problem
from zoo._random import Purpose, generator, seeded_globals
from zoo._worker import end_with_parent


class Task(NamedTuple):
    seed: int
    epoch: int
    indices: list[int]


class Delivery(NamedTuple):
    batch: Any
    failures: list[Problem]


class Tasks:
    """The DataLoader's sampler. It is set anew before each pass, while workers may persist."""

    def set(self, batches: Batches, start: int, seed: int, epoch: int) -> None:
        self._pass = batches, start, seed, epoch

    def __iter__(self) -> Iterator[Task]:
        batches, start, seed, epoch = self._pass
        return (Task(seed, epoch, batches[number]) for number in range(start, len(batches)))


class Fetcher(torch.utils.data.Dataset[Delivery]):
    def __init__(
        self, dataset: Any, collate: Callable[[list[Any]], Any], buckets: Numbers | None
    ) -> None:
        """`buckets` has the number of each row's bucket."""
        self.dataset, self._collate, self._buckets = dataset, collate, buckets
        if buckets is not None:
            sizes = np.bincount(buckets)
            self._members = np.split(np.argsort(buckets, kind="stable"), np.cumsum(sizes)[:-1])
            self._largest = np.argsort(-sizes, kind="stable")[:2].tolist()

    def __getitem__(self, task: Task) -> Delivery:
        draw = Draw(task.seed, task.epoch, self._pools(task.indices[0]))
        shared = SharedBatch(len(task.indices))
        hands_over = self._collate is collate and torch.utils.data.get_worker_info()
        tokens = current_draw.set(draw), current_place.set(shared if hands_over else None)
        try:
            samples = []
            for position, index in enumerate(task.indices):
                shared.offer(position)
                rng = generator(task.seed, Purpose.GLOBALS, task.epoch, index)
                with seeded_globals(rng):
                    samples.append(self.dataset[index])
            with seeded_globals(rng):
                return Delivery(self._collate(samples), draw.failures)
        finally:
            current_draw.reset(tokens[0])
            current_place.reset(tokens[1])

    def _pools(self, index: int) -> list[Numbers]:
        """If no row of a bucket loads, its whole batch moves to one other, and still stacks."""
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
