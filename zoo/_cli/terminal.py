"""Printing. Names and captions come from files, so they are never read as markup or controls."""

import sys
from collections.abc import Iterable, Sequence

import click

from zoo_core._errors import escaped


def printable(text: str, *, keep_lines: bool = False) -> str:
    encoding = sys.stdout.encoding or "utf-8"
    return escaped(text, keep_lines=keep_lines).encode(encoding, "replace").decode(encoding)


def say(text: str = "", *, bold: bool = False) -> None:
    click.secho(printable(text, keep_lines=True), bold=bold or None)


def table(title: str, rows: Iterable[Sequence[object]]) -> None:
    """Among longer rows, one of a single cell is a heading, which sets no column's width."""
    cells = [[printable(str(cell)) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*([x for x in cells if len(x) > 1] or cells))]
    say(title, bold=True)
    for row in cells:
        say("  " + "  ".join(cell.ljust(width) for cell, width in zip(row, widths)).rstrip())
    say()
