"""Paths and URLs as strings, with forward slashes on every system.

Names inside an HTTP URL are percent-encoded; no others are.
"""

import os
import posixpath
import re
from typing import TYPE_CHECKING
from urllib.parse import quote, unquote

from zoo_core import OptionError

if TYPE_CHECKING:
    import pandas as pd

PathLike = str | os.PathLike[str]
PATH_TYPES = (str, os.PathLike)

DESKTOP_FILES = ("__macosx", "desktop.ini", "thumbs.db")
"""What macOS and Windows leave in folders, in lower case."""
HIDDEN = rf"(?:^|/)(?:\.|(?:{'|'.join(map(re.escape, DESKTOP_FILES))})(?:/|$))"
"""A pattern for the paths that no listing shows. Match it without regard to case."""

_URL = re.compile(r"[A-Za-z][A-Za-z0-9+.-]+://")
_ABSOLUTE = re.compile(rf"(?:/|\\\\|[A-Za-z]:[/\\]|{_URL.pattern})")


def is_url(path: str) -> bool:
    return "://" in path and bool(_URL.match(path))


def is_http(path: str) -> bool:
    return path.startswith(("http://", "https://"))


def split_query(path: str) -> tuple[str, str]:
    """Split an HTTP URL before its `?`. In other paths, a `?` is part of a name."""
    if not is_http(path):
        return path, ""
    base, mark, query = path.partition("?")
    return base, mark + query


def _normalized(path: str) -> str:
    """Give a local path or a `file://` URL as a path with forward slashes. Other URLs stay."""
    if path.startswith("file://"):
        path = path.removeprefix("file://").removeprefix("localhost")
        path = re.sub(r"^/(?=[A-Za-z]:/)", "", path)  # As in file:///C:/data.
        if not os.path.lexists(path):
            path = unquote(path)
    return path if is_url(path) else path.replace(os.sep, "/")


def absolute(path: PathLike, what: str = "path") -> str:
    """A URL, or a path that means the same after the working directory changes."""
    if not isinstance(path, PATH_TYPES) or not os.fspath(path):
        found = "bytes" if isinstance(path, bytes | bytearray) else f"{path!r:.200}"
        raise OptionError(f"{what} must be a path or a URL, not {found}")
    path = _normalized(os.fspath(path))
    if not is_url(path):
        return _normalized(os.path.abspath(os.path.expanduser(path)))
    base, query = split_query(path)
    if not base.endswith("://"):
        base = base.rstrip("/")
    return base + query


def join(folder: str, path: str) -> str:
    """`path` under `folder`, unless it is absolute or a URL."""
    if path == ".":
        return folder
    if _ABSOLUTE.match(path):
        return _normalized(path)
    path = path.replace(os.sep, "/").removeprefix("./")
    if is_http(folder):
        base, query = split_query(folder)
        return f"{base.rstrip('/')}/{quote(path)}{query}"
    return f"{folder.removesuffix('/')}/{path}"


def join_all(folder: str, paths: "pd.Series[str]") -> "pd.Series[str]":
    """`join` for a column. Empty cells stay empty."""
    if is_http(folder) or paths.str.startswith("file://").any():
        return paths.map(lambda path: path and join(folder, path)).astype(paths.dtype)
    if os.sep != "/":
        paths = paths.str.replace(os.sep, "/")
    is_absolute = paths.str.match(_ABSOLUTE.pattern) | (paths == "")
    joined = join(folder, "") + paths.str.removeprefix("./")
    return paths.where(is_absolute, joined.where(paths != ".", folder))


def relative(path: str, folder: str) -> str | None:
    """The inverse of `join`: `path` relative to `folder`, or `None` if it is not under that."""
    path, folder = split_query(path)[0], split_query(folder)[0].removesuffix("/")
    if path != folder and not path.startswith(f"{folder}/"):
        return None
    inside = path[len(folder) + 1 :] or "."
    return unquote(inside) if is_http(path) else inside


def name(path: str) -> str:
    last = os.path.basename(split_query(path)[0].rstrip("/"))
    return unquote(last) if is_http(path) else last


def stem(path: str) -> str:
    return os.path.splitext(name(path))[0]


def parent(path: str) -> str:
    if not is_url(path):
        return os.path.dirname(path)
    base, query = split_query(path)
    return base.rstrip("/").rpartition("/")[0] + query


def member_name(path: str) -> str:
    """A path inside an archive, without `./` or a slash at either end. The archive itself is ""."""
    path = posixpath.normpath(path.lstrip("/"))
    return "" if path == "." else path
