"""Paths as strings."""

import os
import re
from typing import TYPE_CHECKING

from zoo_core import OptionError

if TYPE_CHECKING:
    import pandas as pd

PathLike = str | os.PathLike[str]

_COMPLETE = re.compile(r"(?:/|\\\\|[A-Za-z]:[/\\]|[A-Za-z][A-Za-z0-9+.-]+://)")


def absolute(path: PathLike, what: str = "path") -> str:
    """A path that means the same after the working directory changes."""
    if not isinstance(path, str | os.PathLike) or not os.fspath(path):
        raise OptionError(f"{what} must be a path, not {path!r}")
    return os.path.abspath(os.path.expanduser(path))


def join(folder: str, path: str) -> str:
    """`path` under `folder`, unless it is absolute."""
    if path == ".":
        return folder
    return path if _COMPLETE.match(path) else f"{folder.rstrip('/')}/{path.removeprefix('./')}"


def join_all(folder: str, paths: "pd.Series[str]") -> "pd.Series[str]":
    """`join` for a column. Empty cells stay empty."""
    complete = paths.str.match(_COMPLETE.pattern) | (paths == "")
    joined = join(folder, "") + paths.str.removeprefix("./")
    return paths.where(complete, joined.where(paths != ".", folder))


def name(path: str) -> str:
    return os.path.basename(path.rstrip("/"))


def stem(path: str) -> str:
    return os.path.splitext(name(path))[0]


def parent(path: str) -> str:
    return os.path.dirname(path)


def without_secrets(text: str) -> str:
    return text
