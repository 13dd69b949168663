"""The forms that `exclude=` takes."""

import json
import os
import posixpath
from collections.abc import Iterable, Mapping
from typing import Any

from zoo_core import MetadataError, OptionError
from zoo_core._errors import later_version
from zoo_kit import files
from zoo_kit.text import lines, read_text

REPORT_VERSION = 1


def key(path: str) -> str:
    """The same for all usual spellings of one file."""
    return files.without_signature(path) if files.is_url(path) else posixpath.normpath(path)


def excluded(exclude: Any, root: str) -> list[str]:
    """Absolute paths, from a report of `check` or its JSON file, a text file of paths, or paths."""
    source = "the report"
    if isinstance(exclude, files.PATH_TYPES):
        source = f"the report {os.fspath(exclude)}"
        exclude = _in_file(os.fspath(exclude), root)
    if hasattr(exclude, "problems"):
        exclude = {"problems": exclude.problems, "root": getattr(exclude, "root", None)}
    checked_root = None
    if isinstance(exclude, Mapping):
        if (version := exclude.get("version", REPORT_VERSION)) != REPORT_VERSION:
            raise OptionError(later_version(f"exclude: {source}", version, REPORT_VERSION))
        exclude, checked_root = exclude.get("problems"), exclude.get("root")
    if not isinstance(exclude, Iterable):
        raise OptionError("exclude must be paths, or a report of check with its 'problems'")
    paths = []
    for item in exclude:
        item = item.get("path") if isinstance(item, Mapping) else item
        if not isinstance(item, files.PATH_TYPES):
            raise OptionError(f"exclude must hold paths, not {item!r}")
        path = os.fspath(item)
        # A report still applies when the data has moved, or is mounted elsewhere.
        moved = files.relative(path, checked_root) if checked_root else None
        spellings = [files.join(root, path), files.absolute(path or root)]
        paths += spellings + ([files.join(root, moved)] if moved else [])
    return paths


def _in_file(name: str, root: str) -> Any:
    if not files.name(name).lower().endswith((".json", ".txt")):
        return [name]
    path = files.absolute(name)
    if not files.exists(path) and files.exists(files.join(root, name)):
        path = files.join(root, name)
    text = read_text(path)
    if files.name(path).lower().endswith(".txt"):
        return [line.strip().replace("\\", "/") for _, line in lines(text)]
    try:
        return json.loads(text)
    except json.JSONDecodeError as error:
        raise MetadataError(f"{path}, line {error.lineno}: not valid JSON: {error.msg}") from None
