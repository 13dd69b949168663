"""A queue of items for one process at a time. The loader and the tools both work through this."""

import logging
import os
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable
from concurrent.futures import Future
from dataclasses import dataclass, field
from queue import SimpleQueue
from typing import Any

from zoo._processes.child import Child, WorkerLost, WorkerSettings

_NOT_RUN = object()
"""The result of an item whose process was dead before it."""


@dataclass
class _Job:
    item: Any
    outcome: Future[Any] = field(default_factory=Future)
    crashes: set[str] = field(default_factory=set)
    """What the process was working on, each time that it died during this job."""


class Worker:
    """Runs items on a child process, returns their results in order, and replaces a lost process.

    A crash may be no fault of the item, as when memory runs out, so it counts only the second time.
    A thread feeds the process while the caller does other work. Only the caller's thread forks,
    as another could copy a lock that the caller holds.
    """

    def __init__(
        self,
        function: Callable[[Any], Any],
        settings: WorkerSettings,
        news: threading.Event,
        on_arrival: Callable[[Any], Any] | None = None,
    ) -> None:
        """`news` is set at each result. `on_arrival` converts that, in the background."""
        self._function, self._settings, self._news = function, settings, news
        self._on_arrival = on_arrival
        self.owner = os.getpid()
        self._jobs: deque[_Job] = deque()
        self._start()

    def _start(self) -> None:
        self.child = Child(self._function, self._settings)
        self._queue: SimpleQueue[tuple[Any, Future[Any]] | None] = SimpleQueue()
        self._is_fed = False

    def __len__(self) -> int:
        return len(self._jobs)

    def give(self, item: Any) -> None:
        job = _Job(item)
        self._jobs.append(job)
        self._submit(job)

    def tell(self, item: Any) -> None:
        """Queue an item whose result is not wanted, unless the process has had no work yet."""
        if self._is_fed:
            self._submit(_Job(item))

    def _submit(self, job: _Job) -> None:
        if not self._is_fed:  # The thread starts late, so that a pool forks before it has threads.
            arguments = (self.child, self._queue)
            threading.Thread(target=self._feed, args=arguments, daemon=True).start()
            self._is_fed = True
        job.outcome = Future()
        self._queue.put((job.item, job.outcome))

    def _feed(self, child: Child, queue: SimpleQueue[tuple[Any, Future[Any]] | None]) -> None:
        is_lost = False
        while job := queue.get():
            item, outcome = job
            if not outcome.set_running_or_notify_cancel():
                continue
            try:
                result = _NOT_RUN
                if not (is_lost or child.died_idle):
                    result = child.call(item)
                is_lost = result is _NOT_RUN or isinstance(result, WorkerLost)
                if self._on_arrival and not is_lost and result is not None:
                    result = self._on_arrival(result)
                outcome.set_result(result)
            except Exception as error:
                outcome.set_exception(error)
            # A reference that stayed here would keep a batch's memory from being reused.
            job = outcome = result = None  # type: ignore[assignment]
            self._news.set()
        child.ask_to_end()

    def is_done(self) -> bool:
        """Whether `take` has a result. If the process has died, start a new one."""
        job = self._jobs[0]
        if not job.outcome.done():
            return False
        result = None if job.outcome.exception() else job.outcome.result()
        if isinstance(result, WorkerLost) and result.died:
            if result.subject in job.crashes:
                return True
            job.crashes.add(result.subject)
            logging.getLogger("zoo").warning("a worker is started again: %s", result.cause)
        elif result is not _NOT_RUN:
            return True
        self._restart()
        return False

    def take(self) -> Any:
        """Return the oldest item's result, which may be `WorkerLost`, or raise its exception."""
        return self._jobs.popleft().outcome.result()

    def give_again(self, item: Any) -> None:
        """Restart a lost process, with this item ahead of the others."""
        self._jobs.appendleft(_Job(item))
        self._restart()

    def forget(self) -> None:
        """Drop the items that are waiting, and the result of the current one."""
        while self._jobs:
            self._jobs.pop().outcome.cancel()

    def _restart(self) -> None:
        self._queue.put(None)
        self.child.end()
        self._start()
        for job in self._jobs:
            self._submit(job)

    def wind_down(self) -> None:
        self.forget()
        self._queue.put(None)
        if not self._is_fed:
            self.child.ask_to_end()


def stop(workers: Iterable[Worker], grace: float = 0) -> None:
    """Stop workers. Each has `grace` seconds to finish its item, and is then killed."""
    own = [x for x in workers if x.owner == os.getpid()]  # A fork also has its parent's objects.
    for worker in own:
        worker.wind_down()
    deadline = time.monotonic() + grace
    for worker in own:
        worker.child.end(deadline)
