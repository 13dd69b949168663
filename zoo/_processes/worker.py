"""Worker processes, which may hang or crash without harm to their parent.

A `Child` is one process, and a `Worker` replaces its child when that is lost.
"""

import logging
import multiprocessing
import os
import signal
import sys
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import dataclass, field
from multiprocessing import util
from multiprocessing.connection import wait
from multiprocessing.reduction import ForkingPickler
from pathlib import Path
from queue import SimpleQueue
from typing import Any

from zoo._processes.forking import starting_worker
from zoo._processes.serve import NOT_STARTED, RAISED, Status, serve
from zoo_core import DecodeError, ZooError
from zoo_kit.errors import KILLED, UNREACHABLE, describe

_START_SECONDS, _TICK_SECONDS = 300.0, 0.1
_OWN_SIGNALS = ("SIGSEGV", "SIGABRT", "SIGILL", "SIGFPE", "SIGTRAP")
"""A decoder's fault ends its process with one of these. Any other signal is from outside."""
CRASH_CODES = [-getattr(signal, name) for name in _OWN_SIGNALS if hasattr(signal, name)]
_STOPPED, _IN_DISK_WAIT = ("T", "t"), "D"
_NOT_RUN = object()
"""The result of an item whose process was dead before it."""
_NO_GUARD = (
    "a worker process could not start, and printed its error above. Workers that are not forked "
    "import the main script, so that script needs the guard `if __name__ == '__main__':`"
)
_NOT_PICKLED = (
    "a worker process could not start: {}. Workers that are not forked get the dataset by pickle, "
    "so define its functions at the top of a module: not as lambdas, and not in a notebook's cell"
)


class StartError(ZooError, RuntimeError):
    """A worker process could not start."""


class LostError(DecodeError, RuntimeError):
    """A worker was lost. It is a `RuntimeError` too, as torch's own loader raises one then."""


@dataclass(frozen=True)
class WorkerLost:
    """The result of an item whose process timed out or died."""

    kind: str
    """`hang` or `unreachable` after a timeout, and `crash` or `killed` after a death."""
    cause: str
    subject: str = ""
    """What the process last said that it was `working_on`."""

    @property
    def died(self) -> bool:
        return self.kind in ("crash", KILLED)

    def error(self, name: str) -> LostError:
        error = LostError(f"{name}: {self.cause}")
        error.kind = self.kind
        return error


@dataclass(frozen=True)
class WorkerSettings:
    timeout: float | None
    counts_beats: bool = True
    """Whether the timeout restarts at each `beat`, and not only at `working_on`."""
    context: Any = None
    """The `multiprocessing` context."""


class _PickledAtStart:
    """Pickles a function while its process starts, the only time that locks and shared values can."""

    def __init__(self, function: Callable[[Any], Any]) -> None:
        self._function, self.data = function, b""

    def __reduce__(self) -> tuple[Any, ...]:
        try:
            self.data = bytes(ForkingPickler.dumps(self._function))
        except Exception as error:
            raise StartError(_NOT_PICKLED.format(describe(error))) from error
        return dict.get, ({}, "")  # The process gets None.


class Child:
    """A process that runs one function on one item at a time."""

    def __init__(self, function: Callable[[Any], Any], settings: WorkerSettings) -> None:
        context: Any = settings.context or multiprocessing.get_context()
        self._settings = settings
        self._status = context.RawValue(Status)
        self.stalled_for = 0.0
        """The seconds for which the current item has made no progress."""
        self._pipe, far_end = context.Pipe()
        self._unsent = _PickledAtStart(function)
        given = function if context.get_start_method() == "fork" else self._unsent
        arguments = (given, far_end, self._status, settings.counts_beats, sys.stdout is sys.stderr)
        self._process = context.Process(target=serve, args=arguments, daemon=True)
        util.get_temp_dir()  # The child inherits it. One of its own would outlive a kill.
        try:
            with far_end, starting_worker(self):
                self._process.start()
        except (EOFError, ConnectionError):  # The fork server died as it imported the main script.
            raise StartError(_NO_GUARD) from None

    @property
    def died_idle(self) -> bool:
        return self._status.is_ready and not self._process.is_alive()

    @property
    def subject(self) -> str:
        return str(self._status.subject.decode(errors="replace"))

    def call(self, item: Any) -> Any:
        """Run the function on an item. After a result of `WorkerLost`, the process is dead."""
        if self._status.is_ready:
            self._status.subject = b""
        try:
            with suppress(ConnectionError):  # `_result` finds out why the process died.
                if self._unsent.data:
                    self._pipe.send_bytes(self._unsent.data)
                    self._unsent.data = b""
                self._pipe.send((item,))
            return self._result()
        finally:
            self.stalled_for = 0

    def _result(self) -> Any:
        lost = self._watch()
        if lost:
            return lost
        try:
            outcome, value = self._pipe.recv()
        except (EOFError, OSError) as error:  # A tensor's memory also comes from a living process.
            self._process.join(5)
            if self._process.is_alive() and not isinstance(error, EOFError | ConnectionError):
                raise
            return self._crash()
        if outcome == NOT_STARTED:
            raise StartError(_NOT_PICKLED.format(value))
        if outcome == RAISED:
            raise value
        return value

    def _watch(self) -> WorkerLost | None:
        """Wait for an answer. Time in which either process was suspended does not count."""
        progress, waited, last_tick = self._status.value, 0.0, time.monotonic()
        while not wait([self._pipe], _TICK_SECONDS):  # On Windows, `poll` raises once it has died.
            if not self._process.is_alive():
                return self._crash()
            now = time.monotonic()
            step = min(now - last_tick, 2 * _TICK_SECONDS)
            last_tick = now
            if self._status.value != progress:
                progress, waited, self.stalled_for = self._status.value, 0, 0
                continue
            state = _state(self._process.pid)
            if state in _STOPPED:
                continue
            self.stalled_for += step
            if self._status.is_waiting or state == _IN_DISK_WAIT:
                waited += step
            lost = self._timed_out(waited)
            if lost:
                return lost
        return None

    def _timed_out(self, waited: float) -> WorkerLost | None:
        """Kill the process if it is past its timeout. It spent `waited` seconds on storage or locks."""
        timeout, is_ready = self._settings.timeout, self._status.is_ready
        if timeout is None or self.stalled_for <= (timeout if is_ready else _START_SECONDS):
            return None
        self._kill()
        if not is_ready:
            raise StartError(f"a worker process did not start in {_START_SECONDS:g} seconds")
        what = "made no progress for" if self._settings.counts_beats else "timed out after"
        cause = f"reading it {what} {timeout:g} seconds"
        if self._status.is_waiting or waited > self.stalled_for / 2:
            return WorkerLost(UNREACHABLE, f"{cause} of waiting for its storage", self.subject)
        return WorkerLost("hang", cause, self.subject)

    def _crash(self) -> WorkerLost:
        self._kill()
        code = self._process.exitcode or 0
        if not self._status.is_ready and code >= 0:  # No signal ended it.
            raise StartError(f"{_NO_GUARD} (exit code {code})")
        cause = f"the process that read it died with exit code {code}"
        if self._status.is_ready and (code >= 0 or code in CRASH_CODES):
            return WorkerLost("crash", cause, self.subject)
        return WorkerLost(KILLED, f"{cause}, as when memory runs out", self.subject)

    def ask_to_end(self) -> None:
        """Tell the process to exit. This must not run during `call`."""
        with suppress(OSError):
            if not self._unsent.data:
                self._pipe.send(())

    def end(self, deadline: float = 0) -> None:
        """Wait for the process until the deadline, and then kill it."""
        self._process.join(max(deadline - time.monotonic(), 0))
        self._kill()

    def _kill(self) -> None:
        self._process.kill()
        self._process.join()


def _state(pid: int) -> str:
    """Linux's letter for what a process is doing. It is empty on other systems."""
    try:
        return Path(f"/proc/{pid}/stat").read_bytes().rpartition(b") ")[2][:1].decode()
    except OSError:
        return ""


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
