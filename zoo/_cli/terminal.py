"""Printing. Names and captions come from files, so they are never read as markup or controls."""

import re
import sys
from collections.abc import Iterable, Sequence

import click

_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def printable(text: str, *, keep_lines: bool = False) -> str:
    def escaped(match: re.Match[str]) -> str:
        return match[0] if keep_lines and match[0] == "\n" else ascii(match[0])[1:-1]

    encoding = sys.stdout.encoding or "utf-8"
    return _CONTROL.sub(escaped, text).encode(encoding, "replace").decode(encoding)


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
