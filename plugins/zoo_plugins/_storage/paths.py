"""Paths as strings."""

import os

from zoo_core import OptionError

PathLike = str | os.PathLike[str]


def absolute(path: PathLike, what: str = "path") -> str:
    """A path that means the same after the working directory changes."""
    if not isinstance(path, str | os.PathLike) or not os.fspath(path):
        raise OptionError(f"{what} must be a path, not {path!r}")
    return os.path.abspath(os.path.expanduser(path))


def join(folder: str, path: str) -> str:
    """`path` under `folder`, unless it is absolute."""
    return path if os.path.isabs(path) else f"{folder.rstrip('/')}/{path.removeprefix('./')}"


def name(path: str) -> str:
    return os.path.basename(path.rstrip("/"))


def stem(path: str) -> str:
    return os.path.splitext(name(path))[0]


def parent(path: str) -> str:
    return os.path.dirname(path)
