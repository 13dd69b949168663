"""One worker process, from its start to its end. It may hang or crash without harm to its parent."""

import multiprocessing
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from multiprocessing import util
from multiprocessing.connection import wait
from multiprocessing.reduction import ForkingPickler
from typing import Any

from zoo._processes.serve import NOT_STARTED, RAISED, serve
from zoo._processes.status import Status
from zoo_core import ZooError
from zoo_kit.errors import describe

_START_SECONDS, _TICK_SECONDS = 300.0, 0.1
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
    subject: str = ""
    """What the process last said that it was `working_on`."""


@dataclass(frozen=True)
class Settings:
    timeout: float | None
    counts_beats: bool = True
    """Whether the timeout restarts at each `beat`, and not only at `working_on`."""
    context: Any = None
    """Of `multiprocessing`."""


class _PickledAtStart:
    """Locks and shared values pickle only while a process starts. This keeps the bytes from then."""

    def __init__(self, function: Callable[[Any], Any]) -> None:
        self._function, self.data = function, b""

    def __reduce__(self) -> tuple[Any, ...]:
        try:
            self.data = bytes(ForkingPickler.dumps(self._function))
        except Exception as error:
            raise StartError(_NOT_PICKLED.format(describe(error))) from error
        return dict.get, ({}, "")  # The process gets None.


class Child:
    def __init__(self, function: Callable[[Any], Any], settings: Settings) -> None:
        context: Any = settings.context or multiprocessing.get_context()
        self._settings, self._is_busy = settings, False
        self._status = context.RawValue(Status, time.monotonic() + _START_SECONDS)
        self._pipe, far_end = context.Pipe()
        self._unsent = _PickledAtStart(function)
        given = function if context.get_start_method() == "fork" else self._unsent
        arguments = (given, far_end, self._status, settings.counts_beats, sys.stdout is sys.stderr)
        self._process = context.Process(target=serve, args=arguments, daemon=True)
        util.get_temp_dir()  # The child inherits it. One of its own would outlive a kill.
        try:
            with far_end:
                self._process.start()
        except (EOFError, ConnectionError):  # The fork server died as it imported the main script.
            raise StartError(_NO_GUARD) from None

    @property
    def died_idle(self) -> bool:
        return self._status.is_ready and not self._process.is_alive()

    @property
    def subject(self) -> str:
        return str(self._status.subject.decode(errors="replace"))

    @property
    def stalled_for(self) -> float:
        """The seconds since the item in hand last made progress."""
        return float(time.monotonic() - self._status.value) if self._is_busy else 0

    def call(self, item: Any) -> Any:
        """The function's result, or `WorkerLost`, after which the process is dead."""
        if self._status.is_ready:
            self._status.value, self._status.subject = time.monotonic(), b""
        self._is_busy = True
        try:
            with suppress(ConnectionError):  # Below, this finds out why it died.
                if self._unsent.data:
                    self._pipe.send_bytes(self._unsent.data)
                    self._unsent.data = b""
                self._pipe.send((item,))
            return self._result()
        finally:
            self._is_busy = False

    def _result(self) -> Any:
        timeout = self._settings.timeout
        while not wait([self._pipe], _TICK_SECONDS):  # On Windows, `poll` raises once it has died.
            if not self._process.is_alive():
                return self._crash()
            if timeout is not None and self.stalled_for > timeout:
                self._kill()
                what = "made no progress for" if self._settings.counts_beats else "timed out after"
                return WorkerLost("hang", f"reading it {what} {timeout:g} seconds", self.subject)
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

    def _crash(self) -> WorkerLost:
        self._kill()
        code = self._process.exitcode
        if not self._status.is_ready and (code or 0) >= 0:  # No signal ended it.
            raise StartError(f"{_NO_GUARD} (exit code {code})")
        cause = f"the process that read it died with exit code {code}"
        return WorkerLost("crash", cause, self.subject)

    def ask_to_end(self) -> None:
        """Not during `call`."""
        with suppress(OSError):
            if not self._unsent.data:
                self._pipe.send(())

    def end(self, deadline: float = 0) -> None:
        """Kills it, unless it ends by then."""
        self._process.join(max(deadline - time.monotonic(), 0))
        self._kill()

    def _kill(self) -> None:
        self._process.kill()
        self._process.join()
