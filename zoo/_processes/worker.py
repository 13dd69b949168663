"""One worker process, which may hang or crash without harm to its parent."""

import multiprocessing
import os
import signal
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from multiprocessing.connection import Connection, wait
from typing import Any

import torch

from zoo_core import ZooError
from zoo_kit._heartbeat import beat, report_to
from zoo_kit.errors import describe

_START_SECONDS = 300.0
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


@dataclass(frozen=True)
class WorkerLost:
    """Stands for the result of an item whose process hung or crashed."""

    kind: str
    cause: str


class Worker:
    """Calls a function on one item at a time. A lost process is replaced for the next item."""

    def __init__(self, function: Callable[[Any], Any], timeout: float) -> None:
        self._function, self._timeout = function, timeout
        self._process: multiprocessing.Process | None = None

    def give(self, item: Any) -> None:
        if self._process is not None and not self._process.is_alive():
            self.stop()  # It was killed while idle, which is no item's fault.
        if self._process is None:
            self._start()
        else:
            self._beat.value = time.monotonic()
        with suppress(ConnectionError):  # `take` finds out why it died.
            self.pipe.send(item)

    def _start(self) -> None:
        self._beat = multiprocessing.RawValue("d", time.monotonic() + _START_SECONDS)
        self.pipe, far_end = multiprocessing.Pipe()
        # Only a forked child inherits the function. Another gets it through the pipe, where a
        # failure to unpickle it can be reported.
        inherited = self._function if multiprocessing.get_start_method() == "fork" else None
        arguments = (inherited, far_end, self._beat, sys.stdout is sys.stderr)
        process = multiprocessing.Process(target=_serve, args=arguments, daemon=True)
        try:
            with far_end:
                process.start()
        except (EOFError, ConnectionError):  # The fork server died as it imported the main script.
            raise StartError(_NO_GUARD) from None
        self._process = process
        if inherited is None:
            try:
                self.pipe.send(self._function)
            except ConnectionError:
                pass
            except Exception as error:
                raise StartError(_NOT_PICKLED.format(describe(error))) from error

    def _has_answered(self) -> bool:
        """Also true once it has died. On Windows, the pipe's own `poll` would raise then."""
        return bool(wait([self.pipe], timeout=0))

    def is_done(self) -> bool:
        return self._has_answered() or time.monotonic() - self._beat.value > self._timeout

    def take(self) -> Any:
        process = self._process
        assert process is not None
        if not self._has_answered():
            self.stop()
            return WorkerLost("hang", f"reading it made no progress for {self._timeout:g} seconds")
        try:
            outcome, value = self.pipe.recv()
        except (EOFError, OSError):
            process.join(5)
            self.stop()
            if self._beat.value > time.monotonic():  # It never got as far as its first item.
                raise StartError(f"{_NO_GUARD} (exit code {process.exitcode})") from None
            cause = f"the process that read it died with exit code {process.exitcode}"
            return WorkerLost("crash", cause)
        if outcome == "not started":
            raise StartError(_NOT_PICKLED.format(value))
        if outcome == "raised":
            raise value
        return value

    def stop(self) -> None:
        if self._process is not None:
            self._process.kill()
            self._process.join()
            self.pipe.close()
            self._process = None


def _serve(function: Any, pipe: Connection, last_beat: Any, prints_to_stderr: bool) -> None:
    sys.stdout = sys.stderr if prints_to_stderr else sys.stdout  # As a command's own process does.
    report_to(last_beat)
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # The parent stops its workers.
    torch.set_num_threads(1)
    end_with_parent()
    try:
        call = pipe.recv() if function is None else function
    except Exception as error:
        pipe.send(("not started", describe(error)))
        call = None
    with suppress(EOFError, ConnectionError):
        while True:
            item = pipe.recv()
            if call is None:
                continue  # Leaving with unread input would reset the pipe, and lose the message.
            beat()
            try:
                pipe.send(("returned", call(item)))
            except Exception as error:
                pipe.send(("raised", error))


def end_with_parent() -> None:
    """Have this worker process exit as soon as the process that asked for it is gone."""
    parent, parent_id = multiprocessing.parent_process(), os.getppid()

    def watch() -> None:
        # Under forkserver, the parent's id is the server's, which lives on. Under fork, other
        # children may hold open the pipe that `is_alive` watches. So both are needed.
        while parent is not None and parent.is_alive() and os.getppid() == parent_id:
            time.sleep(0.1)
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()
