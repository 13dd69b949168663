"""Prints text, tables and progress.

Names and captions come from files, so their control characters are escaped.
"""

import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, redirect_stdout

import click

from zoo._processes.progress import Progress, on_stderr
from zoo_core._errors import escaped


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
    """Show progress on stderr. What Ray or a plugin prints goes there too, and not into the result."""
    with redirect_stdout(sys.stderr), on_stderr(title) as progress:
        yield progress
