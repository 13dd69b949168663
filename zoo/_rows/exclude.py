"""The option `exclude`: which files and rows a list of paths or a report of `check` names."""

import errno
import json
import os
import posixpath
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import cache, partial
from typing import Any, NamedTuple

import numpy as np

from zoo._clip.media import has_frames, load_sound_or_tensors
from zoo._clip.opener import Opener
from zoo._clip.video import decode_all
from zoo._processes import parallel
from zoo._processes.worker import CRASH_CODES, WorkerLost
from zoo._rows.files import NamedFiles
from zoo._rows.ids import RowIds
from zoo._rows.probe import probe
from zoo._rows.problems import REPORT_VERSION
from zoo._rows.rows import Numbers, Rows
from zoo_core import DecodeError, MetadataError, OptionError
from zoo_core._errors import later_version
from zoo_kit import files, media
from zoo_kit.errors import KILLED, UNREACHABLE, is_files_fault, outside_kind
from zoo_kit.text import lines, read_bytes, read_text, reading

_PATHS_TRIED = 200


class IdleExclusion(OptionError):
    """`exclude` matches no file of the dataset, and is not meant for other files either."""


class _Reason(NamedTuple):
    """One mention of a file in `exclude`."""

    row: str = ""
    """The id of a row, if only that is meant."""
    doubtful_kind: str = ""
    """The kind of a problem in an old report, if only trying the file shows whether it is bad."""


class Exclusion:
    """The files and rows that `exclude` names. It remembers whether any of them has matched."""

    def __init__(self, exclude: Any, root: str, opener: Opener, encoding: str | None) -> None:
        with reading(encoding):
            named, self._is_a_report = _read(() if exclude is None else exclude, root)
        self._root, self._opener, self._paths = root, opener, list(named)
        self._keys: set[str] = set()
        self._reasons: dict[str, set[_Reason]] = defaultdict(set)
        for path, reasons in named.items():
            key = _key(opener.locate(path))
            self._keys.add(key)
            self._reasons[files.without_credentials(key)] |= reasons
        self.names_rows = any(reason.row for reasons in named.values() for reason in reasons)
        row_ids = {reason.row for reasons in named.values() for reason in reasons}
        self._without_files = {row for row in row_ids if row.startswith("#")}
        """The ids of rows that name no file, such as a conversation of text alone."""
        self._matched = False
        self._files: list[str] = []

    def matches(self, paths: list[str]) -> list[bool]:
        """For each path, whether that whole file is excluded."""
        return ["" in rows for rows in self._rows_by_path(paths)]

    def kept(self, name: str, rows: Rows, named: NamedFiles, ids: RowIds | None) -> Numbers:
        """The numbers of the rows that are not excluded, and name no file that is."""
        by_path = self._rows_by_path(named.paths)
        is_kept = np.ones(len(rows), bool)
        is_kept[named.rows_with(["" in excluded for excluded in by_path])] = False
        if ids and self.names_rows:
            is_mentioned = np.array(list(map(bool, by_path)), bool)[named.places]
            numbers, places = named.owners[is_mentioned], named.places[is_mentioned]
            candidates = rows.take(numbers)
            paths, row_ids = candidates.column("path"), ids.of(candidates)
            for number, place, path, row_id in zip(numbers, places, paths, row_ids):
                file, _, hashes = row_id.rpartition("#")
                if path == named.paths[place]:
                    file = ""  # The file has matched already, under any root and in any copy.
                segment = hashes.partition("-")[0]
                if by_path[place] & {f"{file}#{hashes}", f"{file}#{segment}"}:
                    is_kept[number] = False
        if ids and self._without_files:
            numbers = np.flatnonzero([not path for path in rows.column("path")])
            is_kept[numbers[np.isin(ids.of(rows.take(numbers)), list(self._without_files))]] = False
        if not is_kept.any():
            raise OptionError(f"{name}: exclude leaves no rows")
        return np.flatnonzero(is_kept)

    def _rows_by_path(self, paths: list[str]) -> list[frozenset[str]]:
        """For each path, its excluded rows' ids, with and without the file. `""` stands for all."""
        nothing: frozenset[str] = frozenset()
        if not self._keys:
            return [nothing] * len(paths)
        keys = [_key(path) for path in paths]
        unmatched = self._keys.difference(keys)
        wanted = self._keys | _with_secrets(unmatched, keys, is_a_report=self._is_a_report)
        if not self._is_a_report:  # A report tells a file from its duplicate in a linked folder.
            wanted |= _through_links(unmatched, keys)
        matched = {path: key for path, key in zip(paths, keys) if key in wanted}
        self._matched |= bool(matched)
        self._files += paths

        excluded, doubts = {}, {}
        for path, key in matched.items():
            reasons = self._reasons.get(files.without_credentials(key), {_Reason()})
            ids = {reason.row for reason in reasons}
            excluded[path] = frozenset(ids | {"#" + x.rpartition("#")[2] for x in ids if x})
            if all(reason.doubtful_kind for reason in reasons):
                doubts[path] = {reason.doubtful_kind for reason in reasons}
        for path in _work_again(self._opener, doubts):
            del excluded[path]
        return [excluded.get(path, nothing) for path in paths]

    def refuse_if_idle(self, name: str) -> None:
        """Refuse paths that match nothing, unless they are files of another split or dataset."""
        if self._matched or not self._paths or not self._files:
            return
        tried = self._paths[:: len(self._paths) // _PATHS_TRIED + 1]
        moved = self._moved(tried)
        if moved:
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
        """Find an excluded path that is under an earlier root or in a copy, and the same file here."""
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
    """A form of a path that is the same for all usual spellings of one file."""
    path = files.without_signature(path) if files.is_url(path) else posixpath.normpath(path)
    return unicodedata.normalize("NFC", path)


def _with_secrets(excluded: set[str], keys: list[str], *, is_a_report: bool) -> set[str]:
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
                "like a secret; list those to drop with their whole query"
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


def _read(exclude: Any, root: str) -> tuple[dict[str, set[_Reason]], bool]:
    """Return the reasons by absolute path, and whether they are problems from a report."""
    source = "the report"
    if hasattr(exclude, "problems"):
        exclude = {"problems": exclude.problems, "root": getattr(exclude, "root", None)}
    elif isinstance(exclude, files.PATH_TYPES):
        source = f"the report {os.fspath(exclude)}"
        exclude = _in_file(os.fspath(exclude), root)
    checked_root = version = None
    is_a_report = isinstance(exclude, Mapping)
    if is_a_report:
        version = exclude.get("version")
        if version not in (None, 1, REPORT_VERSION):
            raise OptionError(later_version(f"exclude: {source}", version, REPORT_VERSION))
        exclude, checked_root = exclude.get("problems"), exclude.get("root")
    if not isinstance(exclude, Iterable):
        raise OptionError("exclude must be paths, or a report of check with its 'problems'")

    reasons = defaultdict(set)
    for item in exclude:
        kind, reason = getattr(item, "kind", None), _Reason(getattr(item, "row", ""))
        if isinstance(item, Mapping):
            kind, reason = _read_problem(item, version)
            item = item.get("path")
        is_a_report |= kind is not None
        if not is_files_fault(kind):
            continue
        if not isinstance(item, files.PATH_TYPES):
            raise OptionError(f"exclude must hold paths, not {item!r}")
        path = os.fspath(item)
        reasons[files.join(root, path)].add(reason)
        reasons[files.absolute(path or root)].add(reason)
        # A report still applies when the data has moved, or is mounted elsewhere.
        inside = checked_root and files.relative(path, checked_root)
        if inside:
            reasons[files.join(root, inside)].add(reason)
    return reasons, is_a_report


def _read_problem(problem: Mapping[str, Any], version: int | None) -> tuple[str | None, _Reason]:
    kind, message = problem.get("kind"), str(problem.get("message"))
    if kind and version != REPORT_VERSION:  # A bare list of problems may be of version 1.
        kind = _true_kind(kind, message)
        if version == 1 and (kind == "hang" or _DOUBTFUL.search(message)):
            return kind, _Reason(doubtful_kind=kind)
    return kind, _Reason(str(problem.get("row") or ""))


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


# Reports of version 1 could blame a file for a failure of its store or its machine.

_OF_THE_SYSTEM = [
    re.escape(os.strerror(code).lower())
    for code in errno.errorcode
    if outside_kind(OSError(code, ""))
]
_FROM_OUTSIDE = re.compile(
    rf"[:(] ?(?:{'|'.join(_OF_THE_SYSTEM)})\)?$"
    r"|: the (?:server answered \d|server sent other bytes|request failed|file changed while)"
    r"|: (?:its store has it|it has changed since|there is no temporary folder)"
    r"|allocate memory|MemoryError|start new thread|Resource temporarily unavailable"
)
_EXIT_CODE = re.compile(r"died with exit code (-\d+)$")
_DOUBTFUL = re.compile(
    r"it is not a (?:media file|picture|GIF)|holds more than tensors|of its archive"
    r"|not Parquet|has no decoder|over the limit of|; use reader="
)
"""These were also said of a login page or a Git LFS pointer, or depend on the machine."""


def _true_kind(kind: str, message: str) -> str:
    """The kind of a problem in a report of version 1, as far as its message shows."""
    if kind == "crash":
        code = _EXIT_CODE.search(message)
        return KILLED if code and int(code[1]) not in CRASH_CODES else kind
    return UNREACHABLE if _FROM_OUTSIDE.search(message) else kind


def _work_again(opener: Opener, kinds: Mapping[str, set[str]]) -> set[str]:
    """Try files with doubtful problems, and return those that no longer fail by their own fault."""
    if not kinds:
        return set()
    hung = [path for path in kinds if "hang" in kinds[path]]  # Ctrl-Z also gave a hang.
    results: dict[str, object] = {**probe(opener, sorted(kinds.keys() - hung))}
    for position, result in parallel.run(partial(_decode, replace(opener, threads=1)), hung):
        results[hung[position]] = result
    return {
        path
        for path, result in results.items()
        if not isinstance(result, DecodeError | WorkerLost) or result.kind in (UNREACHABLE, KILLED)
    }


def _decode(opener: Opener, path: str) -> DecodeError | None:
    try:
        if has_frames(path):
            with opener.open(path) as video:
                decode_all(video)
        else:
            with opener.access():
                load_sound_or_tensors(path)
    except DecodeError as error:
        return error
    return None
