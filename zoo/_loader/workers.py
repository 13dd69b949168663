"""The loader's worker processes. To the code inside them, they are a DataLoader's."""

import math
import random
import threading
import weakref
from collections import deque
from collections.abc import Callable, Generator, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import cycle, islice
from typing import Any, TypeVar

import numpy as np
import torch
from torch.utils.data import DataLoader
from torch.utils.data._utils import worker as torch_worker

from zoo._clip.components import offers
from zoo._dataset.dataset import SOURCE_ROW, Dataset
from zoo._loader.buffers import Buffers
from zoo._loader.fetch import BatchTask, Delivery, Fetcher
from zoo._processes.worker import Worker, WorkerLost, WorkerSettings, stop
from zoo._sample.fetch import Fetch
from zoo_kit import files, media
from zoo_kit.errors import warn

_WARNING_SECONDS, _GRACE_SECONDS = 300, 2
_BATCHES_IN_USE = 2
"""A training loop holds one batch until it has the next."""
_FRAMES_WORTH_A_SEEK = 500
"""Twice the usual longest gap between keyframes."""

T = TypeVar("T")


@dataclass(frozen=True)
class Transport:
    """How batches are loaded and handed over. None of it changes their order."""

    of_torch: DataLoader[Any]
    """A DataLoader that never runs. It holds torch's options, checked and with their defaults."""
    collate_fn: Callable[[list[Any]], Any] | None
    timeout: float | None
    device: torch.device | None
    pins: bool
    defers: bool
    """Whether clips are normalised on the device."""


@dataclass
class _InWorker:
    """The function that each worker process runs."""

    fetcher: Fetcher
    number: int
    count: int
    base_seed: int
    users_function: Callable[[int], None] | None
    buffers: Buffers
    is_set_up: bool = False

    def __call__(self, task: BatchTask | None) -> Delivery | None:
        """Load a task's batch. `None` ends a pass."""
        if task is None:
            self.buffers.release()
            return None
        if not self.is_set_up:
            Fetch(0, lost=task.lost).begin("worker_init_fn")
            self._set_up()
        return self.fetcher(task, self.buffers)

    def _set_up(self) -> None:
        """Make this process look like a DataLoader's worker, for which torch has no public way."""
        seed = self.base_seed + self.number
        random.seed(seed)
        torch.manual_seed(seed)
        np.random.seed(torch_worker._generate_state(self.base_seed, self.number))  # noqa: SLF001
        info = {"id": self.number, "num_workers": self.count, "seed": seed, "dataset": self.fetcher}
        torch_worker._worker_info = torch_worker.WorkerInfo(**info)  # type: ignore[arg-type]  # noqa: SLF001
        if self.users_function:
            self.users_function(self.number)
        self.is_set_up = True


class Workers:
    """The workers of one pass, or of several if they are persistent."""

    def __init__(
        self,
        fetcher: Fetcher,
        transport: Transport,
        base_seed: int,
        on_arrival: Callable[[Delivery], Delivery] | None,
    ) -> None:
        options, timeout = transport.of_torch, transport.timeout
        self._continues = None
        if not transport.collate_fn and is_mostly_decoding_windows(fetcher.dataset):
            self._continues = partial(continues_video, fetcher.dataset)
        self._news, self._timeout = threading.Event(), timeout
        self._in_flight = options.num_workers * (options.prefetch_factor or 1)
        self._warned: set[str] = set()
        self._workers: list[Worker] = []
        self.stop = weakref.finalize(self, stop, self._workers, _GRACE_SECONDS)
        settings = WorkerSettings(
            timeout, counts_beats=False, context=options.multiprocessing_context
        )
        count = options.num_workers
        for number in range(count):
            buffers = Buffers(self._in_flight // count + _BATCHES_IN_USE)
            function = _InWorker(fetcher, number, count, base_seed, options.worker_init_fn, buffers)
            self._workers.append(Worker(function, settings, self._news, on_arrival))

    def deliveries(self, tasks: Iterator[BatchTask]) -> Generator[Delivery, None, None]:
        """Load the tasks' batches, and yield them in the tasks' order."""
        waiting = assigned(tasks, self._workers, self._in_flight, self._continues)
        given: deque[tuple[Worker, BatchTask]] = deque()

        def give(count: int) -> None:
            for worker, task in islice(waiting, count):
                given.append((worker, task))
                worker.give(task)

        try:
            give(self._in_flight)
            while given:
                delivery = self._delivery(*given.popleft())
                give(1)
                yield delivery
        finally:
            for worker in self._workers:
                worker.forget()
                worker.tell(None)

    def _delivery(self, worker: Worker, task: BatchTask) -> Delivery:
        """Wait for a batch. If a sample hangs or kills the worker, load it again as a bad sample."""
        result = self._result(worker)
        while isinstance(result, WorkerLost):
            if not result.subject or result.subject in task.lost:
                raise RuntimeError(
                    f"a worker of the loader was lost outside any sample: {result.cause}"
                )
            task = replace(task, lost={**task.lost, result.subject: result})
            worker.give_again(task)
            result = self._result(worker)
        return result  # type: ignore[no-any-return]

    def _result(self, worker: Worker) -> Any:
        # Every worker is polled, so that any whose process has died gets a new one now.
        while worker not in [other for other in self._workers if len(other) and other.is_done()]:
            self._news.wait(1)
            self._news.clear()
            is_stalled = self._timeout is None and worker.child.stalled_for > _WARNING_SECONDS
            subject = worker.child.subject
            if is_stalled and subject not in self._warned:
                self._warned.add(subject)
                warn(
                    f"the loader has waited {_WARNING_SECONDS / 60:g} minutes for {subject}, and "
                    "goes on waiting; with sample_timeout= it would be a bad file"
                )
        return worker.take()


def assigned(
    tasks: Iterator[BatchTask],
    workers: Sequence[T],
    in_flight: int,
    continues: Callable[[list[int], list[int]], bool] | None,
) -> Iterator[tuple[T, BatchTask]]:
    """Give tasks to workers in turn, except for a batch that `continues` the one before it.

    That stays with the worker whose decoder is where it starts, while half of the workers have
    work. Another would begin at the last keyframe, which is often many batches back.
    """
    others = math.ceil(len(workers) / 2) - 1
    longest = (in_flight - 1) // others if others else math.inf
    turns, length = cycle(workers), math.inf
    before: list[int] = []
    for task in tasks:
        if length >= longest or not (continues and continues(before, task.indices)):
            worker, length = next(turns), 0
        length += 1
        before = task.indices
        yield worker, task


def is_mostly_decoding_windows(dataset: Any) -> bool:
    """Whether keeping a video on one worker pays: seeks are slow, and there is little other work."""
    if not (isinstance(dataset, Dataset) and dataset.has_windows):
        return False
    builder, pipeline = dataset.builder, dataset.builder.pipeline
    return (
        builder.finish_ignores_clips
        and not (pipeline.opener.seeks_quickly or pipeline.reference or builder.field_keys)
        and all(offers(step.function, "plan_view") for step in pipeline.steps)
    )


def continues_video(dataset: Dataset, before: list[int], batch: list[int]) -> bool:
    """Whether a batch's windows follow those of the batch before it, in one video."""
    rows = [dataset.rows[x % len(dataset.rows)] for x in (before[0], before[-1], batch[0])]
    (first_start, _), (last_start, last_stop), (start, _) = (row["frame_range"] for row in rows)
    return (
        len({row[SOURCE_ROW] for row in rows}) == 1
        and last_start <= start <= last_stop
        and start - first_start < _FRAMES_WORTH_A_SEEK
        and media.is_a(files.name(rows[0]["path"]), media.VIDEO)
    )
