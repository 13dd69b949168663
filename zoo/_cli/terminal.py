"""Prints text, tables and progress.

Names and captions come from files, so their control characters are escaped.
"""

import sys
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, redirect_stdout
from datetime import timedelta

import click

from zoo_core._errors import escaped

Progress = Callable[[int, int], None]

_SECONDS_BETWEEN_LINES = 10


def printable(text: str, *, keep_lines: bool = False) -> str:
    encoding = sys.stdout.encoding or "utf-8"
    return escaped(text, keep_lines=keep_lines).encode(encoding, "replace").decode(encoding)


def say(text: str = "", *, bold: bool = False) -> None:
    click.secho(printable(text, keep_lines=True), bold=bold or None)


def table(title: str, rows: Iterable[Sequence[object]]) -> None:
    """Print aligned columns. Among longer rows, a row with one cell is a heading."""
    cells = [[printable(str(cell)) for cell in row] for row in rows]
    without_headings = [row for row in cells if len(row) > 1] or cells
    widths = [max(map(len, column)) for column in zip(*without_headings)]
    say(title, bold=True)
    for row in cells:
        say("  " + "  ".join(cell.ljust(width) for cell, width in zip(row, widths)).rstrip())
    say()


@contextmanager
def show_progress(title: str) -> Iterator[Progress]:
    """Show progress on stderr: a bar in a terminal, or an occasional line in a log.

    What Ray or a plugin prints meanwhile goes to stderr too, so that stdout has only the result.
    """
    with redirect_stdout(sys.stderr):
        if sys.stderr.isatty():
            with _progress_bar(title) as progress:
                yield progress
        else:
            yield _ProgressLines(title)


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
        self._title, self._start, self._next_line = title, 0.0, 0.0

    def __call__(self, done: int, total: int) -> None:
        now = time.monotonic()
        if not done:
            self._start = self._next_line = now
        elif now >= self._next_line or done == total:
            left = timedelta(seconds=round((now - self._start) / done * (total - done)))
            print(f"{self._title}: {done:,}/{total:,}, {left} left", file=sys.stderr, flush=True)
            self._next_line = now + _SECONDS_BETWEEN_LINES
