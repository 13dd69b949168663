"""Runs a function over many files in worker processes, and outlives those that hang or crash."""

import multiprocessing
import threading
from collections.abc import Callable, Generator, Sequence
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeVar

from zoo._processes import ray
from zoo._processes.progress import Progress
from zoo._processes.worker import Worker, WorkerLost, WorkerSettings, stop
from zoo_kit import check
from zoo_kit._process import cores

Item = TypeVar("Item")
Result = TypeVar("Result")

TIMEOUT_SECONDS = 30.0


def run(
    function: Callable[[Item], Result],
    items: Sequence[Item],
    *,
    workers: int | None = None,
    timeout: float = TIMEOUT_SECONDS,
) -> Generator[tuple[int, Result | WorkerLost], None, None]:
    """Yield the position and the result of each item as it finishes. Exceptions are raised here."""
    if multiprocessing.current_process().daemon:  # A `Pool`'s worker may have no children.
        yield from enumerate(map(function, items))
        return
    waiting = iter(range(len(items)))
    count = min(workers or cores(), len(items))
    news, pool = threading.Event(), []
    busy: dict[Worker, int] = {}
    try:
        for _ in range(count):
            pool.append(Worker(function, WorkerSettings(timeout), news))
        while True:
            for worker in pool:
                position = None if worker in busy else next(waiting, None)
                if position is not None:
                    busy[worker] = position
                    worker.give(items[position])
            if not busy:
                return
            news.wait(1)
            news.clear()
            for worker in [worker for worker in busy if worker.is_done()]:
                yield busy.pop(worker), worker.take()
    finally:
        stop(pool)


@dataclass(frozen=True)
class Runner:
    """Runs a function over items, on this machine's cores, or on a Ray `cluster`."""

    workers: int | None = None
    cluster: bool | str | None = None
    progress: Progress | None = None
    timeout: float = TIMEOUT_SECONDS

    def __post_init__(self) -> None:
        check.positive("timeout", self.timeout)
        if self.workers is not None:
            check.integer("workers", self.workers)
        if self.cluster:
            ray.connect(self.cluster)

    def map(
        self, function: Callable[[Item], Result], items: Sequence[Item]
    ) -> list[Result | WorkerLost]:
        """Return the results, in the order of the items."""
        results = dict(self.each(function, items))
        return [results[position] for position in range(len(items))]

    def each(
        self, function: Callable[[Item], Result], items: Sequence[Item], *, skipped: int = 0
    ) -> Generator[tuple[int, Result | WorkerLost], None, None]:
        """Yield each position and result as it finishes. Progress also counts `skipped` items."""
        if self.cluster and items:
            share = partial(_run_alone, function, self.timeout)
            finished = ray.map_shares(share, items, self.workers)
        else:
            finished = run(function, items, workers=self.workers, timeout=self.timeout)
        report = self.progress or (lambda done, total: None)
        report(skipped, skipped + len(items))
        with closing(finished):
            for done, (position, result) in enumerate(finished, skipped + 1):
                yield position, result
                report(done, skipped + len(items))


def _run_alone(function: Callable[[Any], Any], timeout: float, items: list[Any]) -> list[Any]:
    """Work in a child of the Ray worker, so that a decoder which hangs or crashes kills only that."""
    return [result for _, result in run(function, items, workers=1, timeout=timeout)]
