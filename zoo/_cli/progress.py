"""Progress with the time left, on stderr."""

import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from datetime import timedelta

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TimeRemainingColumn

from zoo._processes import parallel

_SECONDS_BETWEEN_LINES = 10


@contextmanager
def shown(title: str) -> Iterator[parallel.Progress]:
    """Meanwhile, what Ray or a plugin prints goes to stderr too, and stays out of the results."""
    with redirect_stdout(sys.stderr), _display(title) as progress:
        yield progress


@contextmanager
def _display(title: str) -> Iterator[parallel.Progress]:
    """A bar in a terminal, and a line now and then in a log."""
    if not sys.stderr.isatty():
        yield _Lines(title)
        return
    columns = title, BarColumn(), MofNCompleteColumn(), TimeRemainingColumn(), "left"
    # `auto_refresh` would start a thread, which is unsafe while workers are forked.
    console = Console(stderr=True)
    with Progress(*columns, console=console, auto_refresh=False, redirect_stdout=False) as bar:
        task, drawn = bar.add_task(title, total=None), 0.0

        def update(done: int, total: int) -> None:
            nonlocal drawn
            if not done:
                bar.reset(task)
            bar.update(task, completed=done, total=total)
            if time.monotonic() - drawn > 0.1:
                bar.refresh()
                drawn = time.monotonic()

        yield update


class _Lines:
    def __init__(self, title: str) -> None:
        self._title, self._start, self._next = title, 0.0, 0.0

    def __call__(self, done: int, total: int) -> None:
        now = time.monotonic()
        if not done:
            self._start = self._next = now
        elif now >= self._next or done == total:
            left = timedelta(seconds=round((now - self._start) / done * (total - done)))
            print(f"{self._title}: {done:,}/{total:,}, {left} left", file=sys.stderr, flush=True)
            self._next = now + _SECONDS_BETWEEN_LINES
