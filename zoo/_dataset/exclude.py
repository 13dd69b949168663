"""The forms that `exclude=` takes."""

import json
import os
import posixpath
import unicodedata
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from zoo._dataset.problems import Problem
from zoo_core import MetadataError, OptionError
from zoo_core._errors import later_version
from zoo_kit import files
from zoo_kit._blame import is_files_fault
from zoo_kit.errors import warn
from zoo_kit.text import lines, read_bytes, read_text, reading

REPORT_VERSION = 1


class Exclusion:
    def __init__(
        self, exclude: Any, root: str, locate: Callable[[str], str], encoding: str | None
    ) -> None:
        with reading(encoding):
            self._paths, self._is_a_report = _excluded(() if exclude is None else exclude, root)
        self._keys = {_key(locate(path)) for path in self._paths}
        self._matched, self._example = False, ""

    def matches(self, paths: list[str]) -> list[bool]:
        found = [_key(path) in self._keys for path in paths]
        if self._is_a_report:  # One from an earlier release has less of each URL's query.
            found = [
                x or ("?" in p and _key(files.as_stored(p)) in self._keys)
                for x, p in zip(found, paths)
            ]
        self._matched |= any(found)
        self._example = self._example or next(iter(paths), "")
        return found

    def warn_if_idle(self, name: str) -> None:
        """A report may well be of another split. A list that matches nothing has the wrong paths."""
        if self._paths and not self._matched and not self._is_a_report:
            warn(
                f"{name}: exclude matches no file, so nothing is left out; it names "
                f"{self._paths[0]}, and the files are such as {self._example}"
            )


def _key(path: str) -> str:
    """The same for all usual spellings of one file."""
    path = files.without_credentials(path) if files.is_url(path) else posixpath.normpath(path)
    return unicodedata.normalize("NFC", path)


def _excluded(exclude: Any, root: str) -> tuple[list[str], bool]:
    """Absolute paths, and whether they are from a report of `check` or a list of its problems."""
    source = "the report"
    if isinstance(exclude, files.PATH_TYPES):
        source = f"the report {os.fspath(exclude)}"
        exclude = _in_file(os.fspath(exclude), root)
    if hasattr(exclude, "problems"):
        exclude = {"problems": exclude.problems, "root": getattr(exclude, "root", None)}
    checked_root, is_a_report = None, isinstance(exclude, Mapping)
    if isinstance(exclude, Mapping):
        if (version := exclude.get("version", REPORT_VERSION)) != REPORT_VERSION:
            raise OptionError(later_version(f"exclude: {source}", version, REPORT_VERSION))
        exclude, checked_root = exclude.get("problems"), exclude.get("root")
    if not isinstance(exclude, Iterable):
        raise OptionError("exclude must be paths, or a report of check with its 'problems'")
    paths = []
    for item in exclude:
        is_a_report |= isinstance(item, Problem)
        kind = item.get("kind") if isinstance(item, Mapping) else getattr(item, "kind", None)
        if not is_files_fault(kind):
            continue
        item = item.get("path") if isinstance(item, Mapping) else item
        if not isinstance(item, files.PATH_TYPES):
            raise OptionError(f"exclude must hold paths, not {item!r}")
        path = os.fspath(item)
        # A report still applies when the data has moved, or is mounted elsewhere.
        moved = files.relative(path, checked_root) if checked_root else None
        spellings = [files.join(root, path), files.absolute(path or root)]
        paths += spellings + ([files.join(root, moved)] if moved else [])
    return paths, is_a_report


def _in_file(name: str, root: str) -> Any:
    if not files.name(name).lower().endswith((".json", ".txt")):
        return [name]
    path = files.absolute(name)
    if not files.exists(path) and files.exists(files.join(root, name)):
        path = files.join(root, name)
    if files.name(path).lower().endswith(".txt"):
        return [line.strip().replace("\\", "/") for _, line in lines(read_text(path))]
    try:
        return json.loads(read_bytes(path))
    except json.JSONDecodeError as error:
        raise MetadataError(f"{path}, line {error.lineno}: not valid JSON: {error.msg}") from None
    except (ValueError, RecursionError) as error:
        raise MetadataError(f"{path}: not valid JSON: {error}") from None
