"""The forms that `exclude=` takes."""

import json
import os
import posixpath
from collections.abc import Iterable, Mapping
from typing import Any

from zoo_core import MetadataError, OptionError
from zoo_plugins import _storage as storage
from zoo_plugins.labels import _text

REPORT_VERSION = 1


def key(path: str) -> str:
    """The same for all usual spellings of one file."""
    return storage.without_signature(path) if storage.is_url(path) else posixpath.normpath(path)


def excluded(exclude: Any, root: str) -> list[str]:
    """Absolute paths, from a report of `check` or its JSON file, a text file of paths, or paths."""
    source = "the report"
    if isinstance(exclude, storage.PATH_TYPES):
        source = f"the report {os.fspath(exclude)}"
        exclude = _in_file(os.fspath(exclude), root)
    if hasattr(exclude, "problems"):
        exclude = {"problems": exclude.problems, "root": getattr(exclude, "root", None)}
    checked_root = None
    if isinstance(exclude, Mapping):
        if (version := exclude.get("version", REPORT_VERSION)) != REPORT_VERSION:
            raise OptionError(
                f"exclude: {source} has version {version!r}, and this release reads version "
                f"{REPORT_VERSION}; upgrade video-zoo"
            )
        exclude, checked_root = exclude.get("problems"), exclude.get("root")
    if not isinstance(exclude, Iterable):
        raise OptionError("exclude must be paths, or a report of check with its 'problems'")
    paths = []
    for item in exclude:
        item = item.get("path") if isinstance(item, Mapping) else item
        if not isinstance(item, storage.PATH_TYPES):
            raise OptionError(f"exclude must hold paths, not {item!r}")
        path = os.fspath(item)
        # A report still applies when the data has moved, or is mounted elsewhere.
        moved = storage.relative(path, checked_root) if checked_root else None
        spellings = [storage.join(root, path), storage.absolute(path or root)]
        paths += spellings + ([storage.join(root, moved)] if moved else [])
    return paths


def _in_file(name: str, root: str) -> Any:
    if not storage.name(name).lower().endswith((".json", ".txt")):
        return [name]
    path = storage.absolute(name)
    if not storage.exists(path) and storage.exists(storage.join(root, name)):
        path = storage.join(root, name)
    text = _text.read_text(path)
    if storage.name(path).lower().endswith(".txt"):
        return [line.strip().replace("\\", "/") for _, line in _text.lines(text)]
    try:
        return json.loads(text)
    except json.JSONDecodeError as error:
        raise MetadataError(f"{path}, line {error.lineno}: not valid JSON: {error.msg}") from None
