"""Questions about many files at once, with few listings and several requests at a time."""

import unicodedata
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context
from itertools import compress
from typing import TYPE_CHECKING, TypeVar

from zoo_kit._cores import cores
from zoo_kit.files import _local as local
from zoo_kit.files import _remote as remote
from zoo_kit.files._archives.locate import CHAINED, Inside, locate, may_be_inside
from zoo_kit.files._archives.processes import index_in_processes
from zoo_kit.files._errors import looking_at
from zoo_kit.files._lookup import exists
from zoo_kit.files._paths import is_http, is_url, join, name, parent

if TYPE_CHECKING:
    from zoo_kit.files._archives.archive import Archive

T = TypeVar("T")

_WORTH_A_LISTING, _REQUESTS_AT_ONCE = 16, 16
_NAMES_FOR_A_SEARCH = 64
"""One search of an archive's index takes as long as listing so many of its names."""


def each(function: Callable[[str], T], paths: Sequence[str], *, threads: bool = False) -> list[T]:
    """`function` of each path, several at once where they are URLs.

    With `threads`, local files get one for each core. That helps a function that releases the GIL.
    """
    if len(paths) > 1 and any(map(is_url, paths[:: len(paths) // 100 + 1])):
        return _at_once(function, paths)
    if len(paths) > 1 and threads:
        return _at_once(function, paths, min(cores(), _REQUESTS_AT_ONCE))
    return [function(path) for path in paths]


def _at_once(
    function: Callable[[str], T], paths: Sequence[str], count: int = _REQUESTS_AT_ONCE
) -> list[T]:
    context = copy_context()
    with ThreadPoolExecutor(count) as pool:
        return list(pool.map(lambda path: context.copy().run(function, path), paths))


def exist(paths: Sequence[str], *, or_denied: bool = False) -> list[bool]:
    """Which paths exist. A folder or an archive that holds many of them is listed once instead.

    With `or_denied`, a local file that permissions hide counts too.
    """
    by_folder: dict[str, list[int]] = defaultdict(list)
    for position, path in enumerate(paths):
        by_folder[parent(path) if "://" in path else path.rpartition("/")[0]].append(position)
    found = [False] * len(paths)

    def mark(folder: str, names: set[str], prefix: str = "") -> None:
        start, is_quoted = len(folder) + 1, is_http(folder)
        for at in by_folder.pop(folder):
            found[at] = prefix + (name(paths[at]) if is_quoted else paths[at][start:]) in names

    for archive, folders in _by_archive(by_folder).items():
        asked = sum(len(by_folder[folder]) for folder, _ in folders)
        many = asked * _NAMES_FOR_A_SEARCH >= len(archive.index.names)
        names = set(archive.index.under("") if many else ())
        for folder, inside in folders:
            mark(folder, names, f"{inside.name}/" * bool(inside.name))
    _list_remote([folder for folder in by_folder if is_url(folder)])
    for folder, positions in list(by_folder.items()):
        if len(positions) >= _WORTH_A_LISTING and not is_url(folder):
            mark(folder, local.certain_names(f"{folder}/"))
    unsure = list(dict.fromkeys(path for path, sure in zip(paths, found) if not sure))
    there = set(compress(unsure, each(exists, unsure)))
    if or_denied:
        there.update(filter(local.is_denied, set(unsure) - there))
    return [sure or path in there for path, sure in zip(paths, found)] if there else found


def _by_archive(folders: Iterable[str]) -> dict["Archive", list[tuple[str, Inside]]]:
    """The folders that lie in archives. Those are indexed here, several at once."""
    named = [x for x in folders if may_be_inside(x) and "::" not in x]

    def find(folder: str) -> Inside | None:
        with looking_at(folder):
            return locate(join(folder, ""))

    groups = defaultdict(list)
    for folder, inside in zip(named, each(find, named)):
        if inside:
            groups[inside.archive].append((folder, inside))
    new = {archive.path: archive for archive in groups if not archive.is_indexed}

    def index(path: str) -> None:
        with looking_at(path):
            new[path].index  # noqa: B018

    index_in_processes([path for path, x in new.items() if not (is_url(path) or x.outer)])
    _at_once(index, list(new))
    return groups


def index_all(archives: Iterable[str]) -> None:
    """Many at once are quicker than each at its first use."""
    _by_archive(archives)


def as_spelled(paths: Sequence[str]) -> list[str]:
    """Each path in the Unicode form that its file has. macOS writes `é` as `e` and an accent."""
    doubtful = list({x for x in paths if not x.isascii() and len(set(_forms(x))) > 1})
    absent = [path for path, there in zip(doubtful, exist(doubtful)) if not there]
    if not absent:
        return list(paths)
    folders = list({path.rpartition("/")[0] for path in absent})
    above, spelled = dict(zip(folders, as_spelled(folders))), {}
    for path in absent:
        folder, slash, last = path.rpartition("/")
        spelled[path] = [above[folder] + slash + x for x in (last, *_forms(last))]
        # A folder may be there in both forms, after files came from two machines.
        starts = (at for at, character in enumerate(path) if character == "/")
        spelled[path] += (path[:at] + x for at in starts for x in _forms(path[at:]))
    tried = list({option for options in spelled.values() for option in options})
    found = {option for option, there in zip(tried, exist(tried)) if there}
    return [next((x for x in spelled.get(path, ()) if x in found), path) for path in paths]


def _forms(text: str) -> list[str]:
    return [unicodedata.normalize("NFC", text), unicodedata.normalize("NFD", text)]


def _list_remote(folders: list[str]) -> None:
    if folders := [x for x in folders if not x.startswith(CHAINED)]:
        with looking_at(folders[0]):
            each(remote.try_listing, remote.still_to_list(folders))


def list_folders_of(paths: Sequence[str]) -> None:
    """List the remote folders of many files, so that questions about those need no request each."""
    if len(paths) > 1:
        folders = {parent(path) for path in paths if is_url(path)}
        inside = {folder for group in _by_archive(folders).values() for folder, _ in group}
        _list_remote(list(folders - inside))
