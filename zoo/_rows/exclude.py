"""The forms that `exclude=` takes."""

import json
import os
import posixpath
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Mapping
from functools import cache
from itertools import compress
from typing import Any

from zoo._clip.opener import Opener
from zoo._rows import reports
from zoo._rows.reports import REPORT_VERSION
from zoo_core import MetadataError, OptionError
from zoo_core._errors import later_version
from zoo_kit import files, media
from zoo_kit._blame import is_files_fault
from zoo_kit.text import lines, read_bytes, read_text, reading

_PATHS_TRIED = 200


class IdleExclusion(OptionError):
    """`exclude` matches no file of the dataset, and is not meant for other files either."""


class Exclusion:
    def __init__(self, exclude: Any, root: str, opener: Opener, encoding: str | None) -> None:
        with reading(encoding):
            named, self._is_a_report = _excluded(() if exclude is None else exclude, root)
        self._root, self._opener, self._paths = root, opener, list(named)
        keys = {_key(opener.locate(path)): doubt for path, doubt in named.items()}
        self._keys = set(keys)
        self._doubts = {files.without_credentials(key): x for key, x in keys.items() if x}
        self._matched = False
        self._files: list[str] = []

    def matches(self, paths: list[str]) -> list[bool]:
        if not self._keys:
            return [False] * len(paths)
        keys = [_key(path) for path in paths]
        unmatched = self._keys.difference(keys)
        wanted = self._keys | _short_of_queries(unmatched, keys, is_a_report=self._is_a_report)
        if not self._is_a_report:  # A report tells a file from its duplicate in a linked folder.
            wanted |= _through_links(unmatched, keys)
        found = [key in wanted for key in keys]
        self._matched |= any(found)
        self._files += paths
        if not self._doubts:
            return found
        forms = {path: files.without_credentials(_key(path)) for path in compress(paths, found)}
        kinds = {path: self._doubts[form] for path, form in forms.items() if form in self._doubts}
        cleared = reports.cleared(self._opener, kinds)
        return [is_named and path not in cleared for path, is_named in zip(paths, found)]

    def refuse_if_idle(self, name: str) -> None:
        """Paths that match nothing are right only if they are of another split or dataset."""
        if self._matched or not self._paths or not self._files:
            return
        tried = self._paths[:: len(self._paths) // _PATHS_TRIED + 1]
        if moved := self._moved(tried):
            raise IdleExclusion(
                f"{name}: exclude matches no file; it names {moved[0]}, but the dataset has that "
                f"file at {moved[1]}. Give the paths relative to the root"
            )
        if not self._is_a_report and not any(map(self._is_of_another_split, tried)):
            raise IdleExclusion(
                f"{name}: exclude matches no file; it names {tried[0]}, and the files are such as "
                f"{self._files[0]}. Give each file's path, in full or relative to the root"
            )

    def _moved(self, paths: list[str]) -> tuple[str, str] | None:
        """An excluded path under an earlier root, or in a copy, and the same file here."""
        ours = {files.relative(path, self._root): path for path in self._files}
        for path in paths:
            parts = path.partition("?")[0].split("/")
            tails = ("/".join(parts[start:]) for start in range(len(parts)))
            here = next((ours[tail] for tail in tails if tail in ours), None)
            if here is None or files.relative(path, self._root):
                continue
            theirs, own = files.fingerprints([path, here])
            is_a_copy = theirs and own and theirs.size == own.size
            if is_a_copy or not (theirs or files.exists(files.parent(path))):
                return path, here
        return None

    def _is_of_another_split(self, path: str) -> bool:
        """Whether it exists, and is the kind of file or folder that a row names."""
        name = files.name(path)
        if media.is_a(name, media.ANY + media.TENSORS):
            return files.exists(path)
        if posixpath.splitext(name)[1] != posixpath.splitext(files.name(self._files[0]))[1]:
            return False
        return files.exists(path) and not any(files.relative(own, path) for own in self._files)


def _key(path: str) -> str:
    """The same for all usual spellings of one file."""
    path = files.without_signature(path) if files.is_url(path) else posixpath.normpath(path)
    return unicodedata.normalize("NFC", path)


def _short_of_queries(excluded: set[str], keys: list[str], *, is_a_report: bool) -> set[str]:
    """The URLs among `keys` that are excluded but for their secrets, which a report leaves out."""
    forms = {url: files.without_credentials(url) for url in excluded if files.is_url(url)}
    plain, found = set(forms.values()), set()
    having: dict[tuple[str, str], set[str]] = defaultdict(set)
    for key in filter(files.is_url, keys if forms else ()):
        form = files.without_credentials(key)
        for item in {"", *_query(key)} if form in plain else ():
            having[form, item].add(key)
        if is_a_report and form not in plain and files.as_stored(key) in forms:
            found.add(key)  # The earliest reports have less of each query.
    for url, form in forms.items():
        alike = having[form, ""]
        if len(alike) > 1:
            alike = set.intersection(*(having[form, item] for item in _query(url)))
        if len(alike) > 1:
            raise OptionError(
                f"exclude names {form}, which stands for several URLs that differ in what looks "
                "like a secret; list those to leave out with their whole query"
            )
        found |= alike
    return found


def _query(url: str) -> list[str]:
    return url.partition("?")[2].split("&")


def _through_links(excluded: set[str], keys: list[str]) -> set[str]:
    """The local paths among `keys` that are excluded by way of a link to their folder."""
    real_folder = cache(os.path.realpath)

    def real(path: str) -> tuple[str, str]:
        folder, name = posixpath.split(path)
        return real_folder(folder), name

    places = {real(path) for path in excluded if not files.is_url(path)}
    names = {name for _, name in places}
    alike = (key for key in keys if key.rpartition("/")[2] in names)
    return {key for key in alike if real(key) in places}


def _excluded(exclude: Any, root: str) -> tuple[dict[str, str], bool]:
    """Absolute paths, and whether they are from a report of `check` or a list of its problems.

    A path whose only problems are doubtful maps to their kind, and any other to "".
    """
    source = "the report"
    if hasattr(exclude, "problems"):
        exclude = {"problems": exclude.problems, "root": getattr(exclude, "root", None)}
    elif isinstance(exclude, files.PATH_TYPES):
        source = f"the report {os.fspath(exclude)}"
        exclude = _in_file(os.fspath(exclude), root)
    checked_root, version, is_a_report = None, None, isinstance(exclude, Mapping)
    if isinstance(exclude, Mapping):
        version = exclude.get("version")
        if version not in (None, 1, REPORT_VERSION):
            raise OptionError(later_version(f"exclude: {source}", version, REPORT_VERSION))
        exclude, checked_root = exclude.get("problems"), exclude.get("root")
    if not isinstance(exclude, Iterable):
        raise OptionError("exclude must be paths, or a report of check with its 'problems'")
    paths: dict[str, str] = {}
    for item in exclude:
        kind, doubt = getattr(item, "kind", None), ""
        if isinstance(item, Mapping):
            kind, message = item.get("kind"), str(item.get("message"))
            item = item.get("path")
            if kind and version != REPORT_VERSION:  # A bare list of problems may be of version 1.
                kind = reports.true_kind(kind, message)
                doubt = kind if version == 1 and reports.is_doubtful(kind, message) else ""
        is_a_report |= kind is not None
        if not is_files_fault(kind):
            continue
        if not isinstance(item, files.PATH_TYPES):
            raise OptionError(f"exclude must hold paths, not {item!r}")
        path = os.fspath(item)
        spellings = [files.join(root, path), files.absolute(path or root)]
        # A report still applies when the data has moved, or is mounted elsewhere.
        if checked_root and (moved := files.relative(path, checked_root)):
            spellings.append(files.join(root, moved))
        paths |= {spelling: doubt for spelling in spellings if paths.get(spelling) != ""}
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
