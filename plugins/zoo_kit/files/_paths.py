"""Paths and URLs as strings, with forward slashes on every system.

Names inside an HTTP URL are percent-encoded; no others are.
"""

import os
import re
from typing import TYPE_CHECKING
from urllib.parse import quote, unquote

from zoo_core import OptionError

if TYPE_CHECKING:
    import pandas as pd

PathLike = str | os.PathLike[str]
PATH_TYPES = (str, os.PathLike)

_URL = re.compile(r"[A-Za-z][A-Za-z0-9+.-]+://")
_COMPLETE = re.compile(rf"(?:/|\\\\|[A-Za-z]:[/\\]|{_URL.pattern})")


def is_url(path: str) -> bool:
    return "://" in path and bool(_URL.match(path))


def is_http(path: str) -> bool:
    return path.startswith(("http://", "https://"))


def split_query(path: str) -> tuple[str, str]:
    base, mark, query = path.partition("?") if is_http(path) else (path, "", "")
    return base, mark + query


def _plain(path: str) -> str:
    """A local path with forward slashes, also from a `file://` URL. Other URLs stay as they are."""
    if path.startswith("file://"):
        path = path.removeprefix("file://").removeprefix("localhost")
        path = re.sub(r"^/(?=[A-Za-z]:/)", "", path)  # As in file:///C:/data.
        path = path if os.path.lexists(path) else unquote(path)
    return path if is_url(path) else path.replace(os.sep, "/")


def absolute(path: PathLike, what: str = "path") -> str:
    """A URL, or a path that means the same after the working directory changes."""
    if not isinstance(path, PATH_TYPES) or not os.fspath(path):
        found = "bytes" if isinstance(path, bytes | bytearray) else f"{path!r:.200}"
        raise OptionError(f"{what} must be a path or a URL, not {found}")
    path = _plain(os.fspath(path))
    if not is_url(path):
        return _plain(os.path.abspath(os.path.expanduser(path)))
    base, query = split_query(path)
    return (base if base.endswith("://") else base.rstrip("/")) + query


def join(folder: str, path: str) -> str:
    """`path` under `folder`, unless it is absolute or a URL."""
    if path == ".":
        return folder
    if _COMPLETE.match(path):
        return _plain(path)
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
    complete = paths.str.match(_COMPLETE.pattern) | (paths == "")
    joined = join(folder, "") + paths.str.removeprefix("./")
    return paths.where(complete, joined.where(paths != ".", folder))


def relative(path: str, folder: str) -> str | None:
    """What `join` would need to give `path` from `folder`, if it starts with that."""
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
    base, query = split_query(path)
    return base.rstrip("/").rpartition("/")[0] + query if is_url(path) else os.path.dirname(path)
