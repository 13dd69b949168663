"""Questions about many files at once, with few listings and several requests at a time."""

import json
import math
import os
import re
import subprocess
import sys
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Sequence
from contextlib import ExitStack, suppress
from fnmatch import fnmatchcase
from itertools import compress, takewhile
from typing import NamedTuple
from urllib.parse import unquote

from zoo_core import ZooError
from zoo_kit._process import cores
from zoo_kit.errors import RootError, StoreDown, Unreachable, looking_at
from zoo_kit.files import _archives as archives
from zoo_kit.files import _lookup as lookup
from zoo_kit.files._access import Fault, Settings, access, current_access
from zoo_kit.files._archives import ArchiveFile, ArchivePath
from zoo_kit.files._backend import Fingerprint
from zoo_kit.files._local import LocalPath, is_denied, paths_except_links
from zoo_kit.files._paths import is_http, is_url, join, name, parent, split_query
from zoo_kit.files._remote import list_common_prefix, try_listing

_FILES_WORTH_A_LISTING = 16
_NAMES_PER_SEARCH = 64
"""One search of an archive's index takes as long as listing this many of its names."""
_ARCHIVES_WORTH_PROCESSES, _BYTES_WORTH_PROCESSES, _MOST_PROCESSES = 16, 2**26, 16

_PATTERN = re.compile(r"(?P<folder>[^{*]*)/(?P<names>[^/{*]*[{*].*)")
_MOST_PATTERN_NAMES = 10**6


def exist(paths: Sequence[str], *, or_denied: bool = False) -> list[bool]:
    """Whether each path exists. With `or_denied`, a local file that permissions hide counts too.

    A URL that its store refuses, as with 403, counts as existing, and fails when it is opened. If
    no file is found beside those, the refusal is raised, as the credentials are probably wrong.
    """
    found, refusals = _found_and_refused(paths)
    if refusals and not any(found):
        path, error = min(refusals.items())
        with looking_at(path):
            raise error
    kept = set(refusals)
    if or_denied and not all(found):
        kept.update(path for path, there in zip(paths, found) if not there and is_denied(path))
    if not kept:
        return found
    return [there or path in kept for path, there in zip(paths, found)]


def _found_and_refused(paths: Sequence[str]) -> tuple[list[bool], dict[str, Unreachable]]:
    """Whether each path was found, and the error of each URL that its store refused.

    An outage is raised. It may be over a moment later, so ranks could end up with different rows.
    """
    refusals: dict[str, Unreachable] = {}
    stand_in = current_access().stand_in
    if stand_in:
        paths = [stand_in(path) if is_url(path) else path for path in paths]

    def ask(path: str) -> bool:
        with looking_at(path):
            try:
                if lookup.backend_of(path).exists():
                    return True
                lookup.raise_if_archive_is_refused(path)
            except Unreachable as error:
                if isinstance(error, StoreDown) or not is_url(path):
                    raise
                refusals[path] = error
        return False

    unlisted = sorted(_unlisted(paths))
    absent = set(unlisted).difference(compress(unlisted, lookup.each(ask, unlisted)))
    if not absent:
        return [True] * len(paths), refusals
    return [path not in absent for path in paths], refusals


def _unlisted(paths: Sequence[str]) -> set[str]:
    """List the folders and archives that hold many of the paths, and return the paths not seen."""
    by_folder: dict[str, list[str]] = defaultdict(list)
    for path in paths:
        by_folder[parent(path) if "://" in path else path.rpartition("/")[0]].append(path)
    unlisted = set()
    for archive, folders in index_all(by_folder).items():
        asked = sum(len(by_folder[folder]) for folder in folders)
        is_worth_listing = asked * _NAMES_PER_SEARCH >= len(archive.index)
        names = set(archive.index.names_under("")) if is_worth_listing else set()
        for folder, inside in folders.items():
            prefix = f"{inside.name}/" if inside.name else ""
            start, is_quoted = len(folder) + 1, is_http(folder)
            for path in by_folder.pop(folder):
                if prefix + (name(path) if is_quoted else path[start:]) not in names:
                    unlisted.add(path)
    _list_remote([folder for folder in by_folder if is_url(folder)])
    for folder, members in by_folder.items():
        own = set(members)
        if len(members) >= _FILES_WORTH_A_LISTING and not is_url(folder):
            own.difference_update(paths_except_links(f"{folder}/"))
        unlisted |= own
    return unlisted


def _list_remote(folders: list[str]) -> None:
    folders = [folder for folder in folders if not folder.startswith(archives.CHAINED)]
    if folders:
        with looking_at(folders[0]):
            lookup.each(try_listing, list_common_prefix(folders))


def fingerprints(paths: Sequence[str]) -> list[Fingerprint | None]:
    """The `fingerprint` of each path. Remote folders are listed, which saves a request for each."""
    if len(paths) > 1:
        folders = {parent(path) for path in paths if is_url(path)}
        _list_remote(list(folders.difference(*index_all(folders).values())))
    return lookup.each(lookup.fingerprint, paths)


def index_all(folders: Iterable[str]) -> dict[ArchiveFile, dict[str, ArchivePath]]:
    """Group the folders that lie in archives by their archive, and index all of those at once."""
    candidates = [x for x in folders if archives.may_be_in_archive(x) and "::" not in x]

    def find(folder: str) -> ArchivePath | None:
        with looking_at(folder):
            return archives.locate(join(folder, ""))

    groups: dict[ArchiveFile, dict[str, ArchivePath]] = defaultdict(dict)
    for folder, inside in zip(candidates, lookup.each(find, candidates)):
        if inside:
            groups[inside.archive][folder] = inside
    new = {archive.path: archive for archive in groups if not archive.is_indexed()}

    def index(path: str) -> None:
        with looking_at(path):
            len(new[path].index)

    _index_in_processes([path for path, x in new.items() if isinstance(x.storage, LocalPath)])
    list(lookup.in_threads(index, list(new)))
    return groups


def _index_in_processes(paths: list[str]) -> None:
    """Fill the cache folder on all cores. The caller meets any failure again, and reports it.

    These are plain subprocesses, as those of `multiprocessing` would import the user's script again.
    """
    count = min(cores(), _MOST_PROCESSES)
    if count == 1 or len(paths) < _ARCHIVES_WORTH_PROCESSES:
        return
    command = [sys.executable, "-c", f"import {__name__}; {__name__}.index_from_stdin()"]
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join(sys.path)}
    encoding = current_access().settings.encoding
    with suppress(OSError), ExitStack() as stack:
        if sum(map(os.path.getsize, paths)) < _BYTES_WORTH_PROCESSES:
            return
        children = []
        for _ in range(count):
            child = subprocess.Popen(
                command, stdin=subprocess.PIPE, stderr=subprocess.DEVNULL, env=environment
            )
            children.append(stack.enter_context(child))
            stack.callback(child.kill)
        for number, child in enumerate(children):
            assert child.stdin is not None
            with child.stdin as pipe:
                pipe.write(json.dumps([encoding, paths[number::count]]).encode())
        for child in children:
            child.wait()


def index_from_stdin() -> None:
    """The work of one subprocess. It ends early if its parent has died."""
    parent_id = os.getppid()
    encoding, paths = json.load(sys.stdin)
    for path in takewhile(lambda _: os.getppid() == parent_id, paths):
        with suppress(ZooError, OSError), access(Settings(encoding=encoding)):
            archives.is_damaged(path)  # The answer needs the index.


def as_spelled(paths: Sequence[str]) -> list[str]:
    """Each path in the Unicode form that its file has. macOS writes `é` as `e` and an accent."""
    doubtful = list({x for x in paths if not x.isascii() and len(set(_unicode_forms(x))) > 1})
    are_found, refusals = _found_and_refused(doubtful)
    absent = [x for x, there in zip(doubtful, are_found) if not there and x not in refusals]
    if not absent:
        return list(paths)
    folders = list({path.rpartition("/")[0] for path in absent})
    spelled_folders = dict(zip(folders, as_spelled(folders)))
    spellings = {}
    for path in absent:
        folder, slash, last = path.rpartition("/")
        names = (last, *_unicode_forms(last))
        spellings[path] = [spelled_folders[folder] + slash + x for x in names]
        # A folder may be there in both forms, if its files came from two machines.
        starts = (at for at, character in enumerate(path) if character == "/")
        spellings[path] += (path[:at] + x for at in starts for x in _unicode_forms(path[at:]))
    tried = list({option for options in spellings.values() for option in options})
    found = set(compress(tried, exist(tried)))
    return [next((x for x in spellings.get(path, ()) if x in found), path) for path in paths]


def _unicode_forms(text: str) -> list[str]:
    return [unicodedata.normalize("NFC", text), unicodedata.normalize("NFD", text)]


class Pattern(NamedTuple):
    """A root that names some archives of a folder, such as `train-{000..127}.tar` or `*.tar`."""

    folder: str
    text: str

    @classmethod
    def of(cls, path: str) -> "Pattern | None":
        """Return `None` if the path is no pattern. One that exists never is, whatever its name."""
        base, query = split_query(path)
        match = _PATTERN.fullmatch(base)
        if not match or os.path.exists(path):
            return None
        last = base.lower().removesuffix("}")
        is_compressed = last.endswith((".gz", ".tgz"))
        if not (is_compressed or archives.is_archive(last) or archives.is_table_archive(last)):
            return None
        text = unquote(match["names"]) if is_http(path) else match["names"]
        return cls((match["folder"] or "/") + query, text)

    def names(self) -> list[str]:
        """The files that exist, relative to the folder and in the pattern's order.

        A file that braces name and that is absent is recorded as a fault.
        """
        whole = f"{split_query(self.folder)[0]}/{self.text}"
        names = self._expanded(whole)
        if "*" in self.text:
            there = [x for x in lookup.walk(self.folder) if x.count("/") == self.text.count("/")]
            found = names = [x for x in there if any(fnmatchcase(x, glob) for glob in names)]
        else:
            found = list(compress(names, exist([join(self.folder, x) for x in names])))
        if not found:
            raise RootError(f"the root {whole} does not exist: it matches no file")
        fault = Fault("missing", "the shard does not exist")
        for absent in set(names) - set(found):
            current_access().faults[join(self.folder, absent)] = fault
        return found

    def _expanded(self, whole: str) -> list[str]:
        from braceexpand import braceexpand

        ranges = re.findall(r"{(-?\d+)\.\.(-?\d+)", self.text)
        counts = [abs(int(first) - int(last)) + 1 for first, last in ranges]
        counts += [choices.count(",") + 1 for choices in re.findall(r"{([^{}]*)}", self.text)]
        if math.prod(counts) > _MOST_PATTERN_NAMES:
            raise RootError(
                f"{whole} names more than {_MOST_PATTERN_NAMES:,} files, which is the limit"
            )
        try:
            return list(dict.fromkeys(braceexpand(self.text, escape=False)))
        except ValueError:
            raise RootError(f"{whole}: its braces do not match") from None
