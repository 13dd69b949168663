"""Runs a function over many files in worker processes, and outlives those that hang or crash."""

import multiprocessing
import os
import signal
import threading
import time
from collections.abc import Callable, Generator, Sequence
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from multiprocessing.connection import Connection, wait
from typing import Any, TypeVar

import torch

from zoo import _ray
from zoo._opener import cores
from zoo_core import _options as check
from zoo_plugins._heartbeat import beat, report_to

Item = TypeVar("Item")
Result = TypeVar("Result")

Progress = Callable[[int, int], None]
"""Is told the numbers of items that are done, and in all."""

PATIENCE_SECONDS = 30.0
_START_SECONDS = 300.0


@dataclass(frozen=True)
class Lost:
    """Stands for the result of an item whose process hung or crashed."""

    kind: str
    cause: str


def run(
    function: Callable[[Item], Result],
    items: Sequence[Item],
    *,
    workers: int | None = None,
    patience: float = PATIENCE_SECONDS,
) -> Generator[tuple[int, Result | Lost], None, None]:
    """The position and the result of each item, as they finish. Exceptions are raised here."""
    waiting = iter(enumerate(items))
    pool = [Worker(function, patience) for _ in range(min(workers or cores(), len(items)))]
    busy: dict[Worker, int] = {}
    try:
        while True:
            for worker in pool:
                if worker not in busy and (job := next(waiting, None)):
                    busy[worker] = job[0]
                    worker.give(job[1])
            if not busy:
                return
            wait([worker.pipe for worker in busy], timeout=0.2)
            for worker in [worker for worker in busy if worker.is_done()]:
                yield busy.pop(worker), worker.take()
    finally:
        for worker in pool:
            worker.stop()


@dataclass(frozen=True)
class Runner:
    """Runs on this machine's cores, or with `ray` on a cluster."""

    workers: int | None = None
    ray: bool | str | None = None
    progress: Progress | None = None
    patience: float = PATIENCE_SECONDS

    def __post_init__(self) -> None:
        check.positive("timeout", self.patience)
        if self.workers is not None:
            check.integer("workers", self.workers)
        if self.ray:
            _ray.connect(self.ray)

    def map(self, function: Callable[[Item], Result], items: Sequence[Item]) -> list[Result | Lost]:
        """The results, in the order of the items."""
        if self.ray and items:
            share = partial(_run_alone, function, self.patience)
            finished = _ray.map_shares(share, items, self.workers)
        else:
            finished = run(function, items, workers=self.workers, patience=self.patience)
        results: dict[int, Result | Lost] = {}
        report = self.progress or (lambda done, total: None)
        report(0, len(items))
        with closing(finished):
            for position, result in finished:
                results[position] = result
                report(len(results), len(items))
        return [results[position] for position in range(len(items))]


def _run_alone(function: Callable[[Any], Any], patience: float, items: list[Any]) -> list[Any]:
    """On a cluster too, a file that hangs or crashes a decoder takes only a child process with it."""
    return [result for _, result in run(function, items, workers=1, patience=patience)]


class Worker:
    """One process, started again when it is lost."""

    def __init__(self, function: Callable[[Any], Any], patience: float) -> None:
        self._function, self._patience = function, patience
        self._process: multiprocessing.Process | None = None

    def give(self, item: Any) -> None:
        if self._process is None:
            self._beat = multiprocessing.RawValue("d", time.monotonic() + _START_SECONDS)
            self.pipe, far_end = multiprocessing.Pipe()
            arguments = (self._function, far_end, self._beat)
            self._process = multiprocessing.Process(target=_serve, args=arguments, daemon=True)
            self._process.start()
            far_end.close()
        else:
            self._beat.value = time.monotonic()
        self.pipe.send(item)

    def is_done(self, timeout: float = 0) -> bool:
        return self.pipe.poll(timeout) or time.monotonic() - self._beat.value > self._patience

    def take(self) -> Any:
        process = self._process
        assert process is not None
        if not self.pipe.poll():
            self.stop()
            return Lost("hang", f"reading it made no progress for {self._patience:g} seconds")
        try:
            succeeded, value = self.pipe.recv()
        except (EOFError, OSError):
            process.join(5)
            never_began = self._beat.value > time.monotonic()
            self.stop()
            if never_began:
                raise RuntimeError(
                    "a worker process could not start; where processes are spawned, a script needs "
                    "the guard `if __name__ == '__main__':`"
                ) from None
            return Lost("crash", f"the process that read it died with exit code {process.exitcode}")
        if not succeeded:
            raise value
        return value

    def stop(self) -> None:
        if self._process is not None:
            self._process.kill()
            self._process.join()
            self.pipe.close()
            self._process = None


def _serve(function: Callable[[Any], Any], pipe: Connection, last_beat: Any) -> None:
    report_to(last_beat)
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # The parent stops its workers.
    torch.set_num_threads(1)
    threading.Thread(target=_die_with_parent, args=(os.getppid(),), daemon=True).start()
    while True:
        try:
            item = pipe.recv()
        except EOFError:
            return
        beat()
        try:
            pipe.send((True, function(item)))
        except Exception as error:
            pipe.send((False, error))


def _die_with_parent(parent: int) -> None:
    while os.getppid() == parent:
        time.sleep(0.1)
    os._exit(1)
