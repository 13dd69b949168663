"""Parses the text of one cell: a file name, a number, a boolean or a list."""

import ast
import json
import re
from contextlib import suppress
from typing import Any

from zoo_kit import media

__all__ = ["as_list", "is_file"]

FILE_EXTENSIONS = (*media.ANY, ".pth", ".npy", ".txt")

_NUMBER = re.compile(r"[-+]?(?:(?:[0-9]+\.?[0-9]*+|\.[0-9]+)(?:e[-+]?[0-9]+)?|inf|infinity|nan)")
_CONSTANTS = {"true": True, "false": False, "np.true_": True, "np.false_": False}
_CONSTANTS_OF_NOTHING = ("none", "null")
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


def is_file(cell: str) -> bool:
    """Whether the cell ends with the extension of a media file, an array or a text file."""
    return "." in cell and cell.rstrip().lower().endswith(FILE_EXTENSIONS)


def plain(name: object) -> str:
    """Return a name's letters and digits in lower case, by which names of columns are matched."""
    return "".join(filter(str.isalnum, str(name).lower()))


def as_value(text: str) -> bool | int | float | str | None:
    """Return the number, boolean or `None` that the text spells, or else the text."""
    word = text.strip().lower()
    if _NUMBER.fullmatch(word):
        with suppress(ValueError):
            return int(word)
        return float(word)
    if word in _CONSTANTS_OF_NOTHING:
        return None
    return _CONSTANTS.get(word, text)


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
            items.append(_unescaped(token[0]))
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
    values = [as_value(word) for word in words]
    is_a_name = any(isinstance(value, str) for value in values)
    # `none` and `true` may be names of classes, so only Python's spellings are constants.
    if is_a_name or text in (*_CONSTANTS_OF_NOTHING, "true", "false"):
        return [text]
    return values


def _unescaped(quoted: str) -> Any:
    return _literal(quoted) if "\\" in quoted else quoted[1:-1]


def _literal(text: str) -> Any:
    try:
        return ast.literal_eval(text)
    except ValueError as error:
        raise SyntaxError(error) from None
