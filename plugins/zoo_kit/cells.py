"""Parses one cell: a file name, a number, a boolean, a list, a time, a range or a crop."""

import ast
import json
import math
import os
import re
from collections.abc import Collection
from contextlib import suppress
from datetime import time, timedelta
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from zoo_kit import media

__all__ = ["as_list", "is_file", "shown"]

FILE_EXTENSIONS = (*media.ANY, ".pth", ".npy", ".txt")
CUT_COLUMNS = {"frame_range": "[start, end]", "crop": "[x0, x1, y0, y1]"}
BOOLEANS = {"true": True, "yes": True, "false": False, "no": False}
MISSING = ("", "na", "n/a", "<na>", "nan", "null", "none")
"""How people and programs write booleans and missing values, in lower case."""

_CONSTANTS = {"True": True, "TRUE": True, "np.True_": True, "None": None, "NULL": None}
_CONSTANTS |= {"False": False, "FALSE": False, "np.False_": False}
"""In a list, `none` and `true` may be names of classes, so only these spellings are constants."""
_TOKEN = re.compile(
    r"""
      (?P<quoted> '(?:[^'\\]|\\.)*+' | "(?:[^"\\]|\\.)*+" )
    | (?P<call> (?:np\.\w+|array|list|tensor)\( )
    | (?P<open> [\[(] )
    | (?P<close> [\])] )
    | (?P<comma> [,;] )
    | (?P<bare> [^\s\[\](){,;'"] (?: [^\[\](),;'"] | \([^\[\](),;'"]*+\) )*+ )
    | (?P<other> \S )
    """,
    re.VERBOSE | re.DOTALL,
)
_SECONDS = re.compile(r"(\d*\.?\d+(?:e[-+]?\d+)?|\d+\.) ?s?")
_CLOCK = re.compile(r"(?:(\d+):(?=[0-5]?\d:))?(\d+):([0-5]?\d(?:\.\d+)?)")


def is_file(cell: str) -> bool:
    """Whether the cell ends with the extension of a media file, an array or a text file."""
    return "." in cell and cell.rstrip().lower().endswith(FILE_EXTENSIONS)


def plain(name: object) -> str:
    """Return a name's letters and digits in lower case, by which names of columns are matched."""
    return "".join(filter(str.isalnum, str(name).lower()))


def as_list(text: str, *, needs_brackets: bool = True) -> list[Any] | None:
    """Parse a list as JSON, Python or NumPy prints it, or as a person types it: `[cat, dog]`.

    Returns `None` for text that is not in one pair of brackets, unless `needs_brackets` is false:
    then `1, 2` is a list too. Raises a `ValueError` for a list that is broken.
    """
    text = text.strip()
    if text.startswith(("[", "(", "array(", "tensor(")) and text.endswith(("]", ")")):
        items = _items(text)
        if len(items) == 1 and isinstance(items[0], list):
            return items[0]
    return None if needs_brackets else _items(text)


def _items(text: str) -> list[Any]:
    """Parse the items that stand side by side in the text."""
    with suppress(ValueError, RecursionError):
        return list(json.loads(f"[{text}]"))
    try:
        return _printed_items(text)
    except (SyntaxError, TypeError, IndexError, RecursionError, MemoryError):
        raise ValueError(f"{text!r:.80} is not a list such as ['cat', 'dog'] or [1, 2]") from None


def _printed_items(text: str) -> list[Any]:
    items: list[Any] = []
    outer: list[tuple[list[Any], str]] = []  # The lists that are still open, and what opened each.
    previous = "open"
    for token in _TOKEN.finditer(text):
        kind = str(token.lastgroup)
        if kind in ("open", "call"):
            outer.append((items, kind))
            items = []
        elif kind == "close":
            inner = items
            items, opener = outer.pop()
            # `np.int64(5)` and `array([1, 2], dtype=int32)` stand for their first argument.
            items.append(inner[0] if opener == "call" else inner)
        elif kind == "quoted":
            items.append(_literal(token[0]) if "\\" in token[0] else token[0][1:-1])
        elif kind == "bare":
            items += _bare_items(token[0].strip())
        elif kind == "other":  # A dict, or a quote that is not closed.
            return [_literal(text)]
        elif previous in ("open", "comma"):
            items.append(None)
        previous = kind
    if outer:
        raise SyntaxError("a bracket is not closed")
    return items


def _bare_items(text: str) -> list[Any]:
    """Split unquoted text at its spaces if it is numbers, as NumPy prints them. A name stays whole."""
    words = text.split()
    if "..." in words:
        raise ValueError("NumPy shortened it with '...' when it was saved; save a list, or a .npy")
    try:
        return [_CONSTANTS[word] if word in _CONSTANTS else _number(word) for word in words]
    except ValueError:
        return [text]


def _number(word: str) -> int | float:
    if "_" in word or not word.isascii():  # Python would read `1_0` as ten.
        raise ValueError(word)
    return int(word) if word.lstrip("+-").isdecimal() else float(word)


def _literal(text: str) -> Any:
    try:
        return ast.literal_eval(text)
    except ValueError as error:
        raise SyntaxError(error) from None


def names_in(cell: Any) -> list[str]:
    """The files that a cell names: one, a list of them, or none if it is empty."""
    items = cell if isinstance(cell, list | tuple | np.ndarray) else [cell]
    return [os.fspath(item) for item in items if isinstance(item, str | os.PathLike) and item]


def names_at_any_depth(cell: Any) -> list[str]:
    """Like `names_in`, for a cell that may have lists in its list."""
    if not isinstance(cell, list):
        return names_in(cell)
    return [name for item in cell for name in names_at_any_depth(item)]


def shown(cell: Any) -> str:
    """Return the start of a cell for a message, but never the bytes of a file."""
    return "embedded bytes" if holds_bytes(cell) else f"{cell!r:.200}"


def holds_bytes(cell: Any) -> bool:
    """Whether a cell has a file's bytes in it, perhaps in a list or as `{bytes, path}`."""
    if isinstance(cell, dict):
        return "bytes" in cell or any(map(holds_bytes, cell.values()))
    if isinstance(cell, list | tuple):
        return any(map(holds_bytes, cell))
    return isinstance(cell, bytes | bytearray)


def is_blank(cell: Any) -> bool:
    """Whether a cell is missing, only spaces, or a list of such cells."""
    if isinstance(cell, list):
        return all(map(is_blank, cell))
    return pd.isna(cell) is True or not str(cell).strip()


def _items_of(cell: Any) -> list[Any]:
    """Return the items of a cell that holds a list, perhaps as text. A scalar is one item."""
    if isinstance(cell, str):
        return as_list(cell, needs_brackets=False) or []
    if isinstance(cell, list | tuple | np.ndarray):
        return list(cell)
    return [] if pd.isna(cell) else [cell]


def bounds(name: str, cell: Any) -> list[int] | None:
    """Parse a `frame_range` or a `crop`, which may be text such as `65:130` or `[0, 8]`."""
    items = _items_of(cell.replace(":", ",") if isinstance(cell, str) else cell)
    if not items:
        return None
    are_whole = all(isinstance(item, Real) and item % 1 == 0 for item in items)
    if are_whole and len(items) == CUT_COLUMNS[name].count(",") + 1:
        numbers = [int(item) for item in items]
        if all(0 <= start < end for start, end in zip(numbers[::2], numbers[1::2])):
            return numbers
    raise ValueError(
        f"{name} must be {CUT_COLUMNS[name]} with each end after its start, not {shown(cell)}"
    )


def as_seconds(cell: Any) -> float | None:
    """Parse a time: a number, or text such as `12.5`, `12,5`, `1:30` or `00:01:30.50`."""
    if is_blank(cell):
        return None
    if isinstance(cell, timedelta):
        cell = cell.total_seconds()
    if isinstance(cell, Real) and not isinstance(cell, bool) and float(cell) >= 0:
        return float(cell)
    text = str(cell).strip().lower().replace(",", ".") if isinstance(cell, str | time) else ""
    number, clock = _SECONDS.fullmatch(text), _CLOCK.fullmatch(text)
    if number:
        return float(number[1])
    if clock:
        return int(clock[1] or 0) * 3600 + int(clock[2]) * 60 + float(clock[3])
    raise ValueError(f"a time must be seconds from 0 up, or HH:MM:SS.ff, not {shown(cell)}")


def as_time_range(cell: Any) -> list[float] | None:
    """Parse a `time_range` as two numbers. An empty start is 0, and an empty end is infinite."""
    pair = _items_of(cell)
    if isinstance(cell, str):
        # The text `nan` is a failed calculation, and no empty time.
        pair = ["nan" if item != item else item for item in pair]
        if cell.rstrip("]) ").endswith(",") and len(pair) == 1:
            pair.append(None)
    if is_blank(pair):
        return None
    if len(pair) != 2:
        raise ValueError(f"a time range must be [start, end], not {shown(cell)}")
    start, end = as_seconds(pair[0]) or 0.0, as_seconds(pair[1])
    if end is not None and end < start:
        raise ValueError(f"the end, {end:.10g} s, is before the start, {start:.10g} s")
    return [start, math.inf if end is None else end]


def as_time_ranges(cell: Any) -> list[list[float] | None]:
    """Parse a cell that holds one `time_range`, or a list of them."""
    items = _items_of(cell)
    if items and all(isinstance(item, list | tuple | np.ndarray) for item in items):
        return [as_time_range(item) for item in items]
    return [as_time_range(cell)]


def column_among(name: str, columns: Collection[str]) -> str | None:
    """Find a column by its name, in any case and with any separators."""
    if name in columns:
        return name
    return next((column for column in columns if plain(column) == plain(name)), None)
