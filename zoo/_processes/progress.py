"""Shows the progress of a long run on stderr."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from datetime import timedelta

Progress = Callable[[int, int], None]
"""A callback for the number of items that are done, and the total."""

_SECONDS_BETWEEN_LINES = 10


def on_stderr(title: str) -> AbstractContextManager[Progress]:
    """Give a callback that draws a bar in a terminal, or prints an occasional line in a log."""
    return _progress_bar(title) if sys.stderr.isatty() else nullcontext(_ProgressLines(title))


@contextmanager
def _progress_bar(title: str) -> Iterator[Progress]:
    from rich import console, progress

    columns = progress.BarColumn(), progress.MofNCompleteColumn(), progress.TimeRemainingColumn()
    bar = progress.Progress(
        *(title, *columns, "left"),
        console=console.Console(stderr=True),
        auto_refresh=False,  # It would start a thread, which is unsafe while workers are forked.
        redirect_stdout=False,
    )
    task, last_drawn = bar.add_task(title, total=None), 0.0

    def update(done: int, total: int) -> None:
        nonlocal last_drawn
        if not done:
            bar.reset(task)
        bar.update(task, completed=done, total=total)
        if time.monotonic() - last_drawn > 0.1:
            bar.refresh()
            last_drawn = time.monotonic()

    with bar:
        yield update


class _ProgressLines:
    def __init__(self, title: str) -> None:
        self._title = title
        self._start = self._next_line = 0.0
        self._done_at_start: int | None = None

    def __call__(self, done: int, total: int) -> None:
        now = time.monotonic()
        if self._done_at_start is None or done <= self._done_at_start:
            self._start = self._next_line = now
            self._done_at_start = done
        elif now >= self._next_line or done == total:
            seconds_each = (now - self._start) / (done - self._done_at_start)
            left = timedelta(seconds=round(seconds_each * (total - done)))
            print(f"{self._title}: {done:,}/{total:,}, {left} left", file=sys.stderr, flush=True)
            self._next_line = now + _SECONDS_BETWEEN_LINES
