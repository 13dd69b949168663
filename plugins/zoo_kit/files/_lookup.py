"""Opening, listing and walking."""

import errno
import math
import os
import re
import shutil
import tempfile
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import copy_context
from itertools import filterfalse
from typing import TYPE_CHECKING, BinaryIO, NamedTuple, TypeVar

from zoo_core import MetadataError
from zoo_kit import media
from zoo_kit.errors import describe, warn
from zoo_kit.files import _cache as cache
from zoo_kit.files import _local as local
from zoo_kit.files import _remote as remote
from zoo_kit.files._archives.locate import CHAINED, Inside, locate, may_be_inside
from zoo_kit.files._archives.many import index_in_processes
from zoo_kit.files._errors import FileError, Unreachable
from zoo_kit.files._given import open_given
from zoo_kit.files._local import Version
from zoo_kit.files._paths import is_url, join, name, parent

if TYPE_CHECKING:
    from zoo_kit.files._archives.archive import Archive
    from zoo_kit.files._archives.index import Index

T = TypeVar("T")

_LITTER = {"__macosx", "thumbs.db", "desktop.ini"}
HIDDEN = rf"(?:^|/)(?:\.|(?:{'|'.join(map(re.escape, sorted(_LITTER)))})(?:/|$))"
"""A pattern for the paths that no listing shows, in any case."""
_WORTH_A_LISTING, _REQUESTS_AT_ONCE, _DEEPEST = 16, 16, 32


class OutOfReach(MetadataError):
    kind = Unreachable.kind


class AccessDenied(OutOfReach):
    """Some servers say this of every absent file."""


class Listing(NamedTuple):
    """The sorted names in a folder, less hidden files and what desktops leave behind."""

    folders: list[str]
    files: list[str]


def open_binary(path: str, *, fills_cache: bool = True) -> BinaryIO:
    """Open a file to read. Failures are `OSError`s. `fills_cache` is false for a look at a part."""
    if file := open_given(path):
        return file
    if inside := locate(path):
        return inside.archive.open(inside.name, path)
    if not is_url(path):
        return local.open_binary(path)
    return cache.open_cached(
        path, idle_since=math.inf if fills_cache else None
    ) or remote.open_ranges(path)


def is_plain(path: str) -> bool:
    """Whether the operating system knows this path, so that any library can open it."""
    return not (is_url(path) or locate(path) or open_given(path))


@contextmanager
def local_copy(path: str) -> Iterator[str]:
    """A local file or folder of the same name, for code that can open nothing else."""
    if is_plain(path):
        yield path
        return
    with tempfile.TemporaryDirectory(prefix="zoo-") as folder:
        target = os.path.join(folder, os.path.basename(name(path)).strip("<>"))
        inside = locate(path)
        for inner in walk(path) if inside and inside.archive.index.span(inside.name) else ["."]:
            os.makedirs(
                os.path.dirname(copy := os.path.normpath(f"{target}/{inner}")), exist_ok=True
            )
            with open_binary(join(path, inner)) as source, open(copy, "wb") as file:
                shutil.copyfileobj(source, file, 2**23)
        yield target


def each(function: Callable[[str], T], paths: Sequence[str]) -> list[T]:
    """`function` of each path, several at once where they are URLs."""
    if len(paths) < 2 or not any(map(is_url, paths[:: len(paths) // 100 + 1])):
        return [function(path) for path in paths]
    return _at_once(function, paths)


def _at_once(function: Callable[[str], T], paths: Sequence[str]) -> list[T]:
    context = copy_context()
    with ThreadPoolExecutor(_REQUESTS_AT_ONCE) as pool:
        return list(pool.map(lambda path: context.copy().run(function, path), paths))


@contextmanager
def looking_at(path: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        kind = OutOfReach if isinstance(error, Unreachable) else MetadataError
        kind = AccessDenied if isinstance(error, PermissionError) else kind
        cause = f"{path}: cannot look at it: {describe(error)}"
        raise kind(error if type(error) is FileError else cause) from None


def exists(path: str) -> bool:
    if not is_url(path) and os.path.exists(path):
        return True
    with looking_at(path):
        if inside := locate(path):
            index = inside.archive.index
            return bool(index.find(inside.name) or index.span(inside.name))
        return is_url(path) and remote.exists(path)


def is_folder(path: str) -> bool:
    """A tar or a zip counts as one too."""
    with looking_at(path):
        if inside := locate(path, itself=True):
            return not inside.name or bool(inside.archive.index.span(inside.name))
        if not is_url(path):
            return os.path.isdir(path)
        return not media.is_a(name(path), media.ANY) and remote.is_folder(path)


def exist(paths: Sequence[str]) -> list[bool]:
    """Which paths exist. A folder that holds many of them is listed once instead."""
    by_folder: dict[str, list[int]] = defaultdict(list)
    for position, path in enumerate(paths):
        by_folder[parent(path) if "://" in path else path.rpartition("/")[0]].append(position)
    found = [False] * len(paths)
    for archive, folders in _by_archive(by_folder).items():
        groups = [(inside.name, by_folder.pop(folder)) for folder, inside in folders]
        if sum(len(positions) for _, positions in groups) >= len(archive.index.names) // 64:
            members = set(archive.index.under(""))
            for inner, positions in groups:
                prefix = f"{inner}/" * bool(inner)
                last = name if "://" in paths[positions[0]] else lambda x: x.rpartition("/")[2]
                for position in positions:
                    found[position] = prefix + last(paths[position]) in members
    _list_remote([folder for folder in by_folder if is_url(folder)])
    for folder, positions in by_folder.items():
        many = len(positions) >= _WORTH_A_LISTING and not is_url(folder)
        names = local.certain_names(f"{folder}/") if many else set()
        for position in positions:
            found[position] = paths[position][len(folder) + 1 :] in names
    unsure = [position for position, sure in enumerate(found) if not sure]
    for position, there in zip(unsure, each(exists, [paths[position] for position in unsure])):
        found[position] = there
    return found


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


def versions(paths: Sequence[str]) -> list[Version | None]:
    """For each file its size and a mark of its last change, or `None` if it is absent."""
    if len(paths) > 1:
        folders = {parent(path) for path in paths if is_url(path)}
        inside = {folder for group in _by_archive(folders).values() for folder, _ in group}
        _list_remote(list(folders - inside))
    return each(_version, paths)


def _version(path: str) -> Version | None:
    try:
        if inside := locate(path):
            index = inside.archive.index
            size = member.size if (member := index.find(inside.name)) else 0
            return Version(size, inside.archive.tag) if member or index.span(inside.name) else None
        return remote.version(path) if is_url(path) else local.version(path)
    except OSError:
        return None


def listing(folder: str) -> Listing:
    with looking_at(folder):
        if inside := locate(folder, itself=True):
            entries = dict(_index_with(inside).entries(inside.name))
        else:
            entries = remote.entries(folder) if is_url(folder) else local.entries(folder)
    names = sorted(entry for entry in entries if _is_listed(entry, folder))
    return Listing([n for n in names if entries[n]], [n for n in names if not entries[n]])


def _index_with(folder: Inside) -> "Index":
    index = folder.archive.index
    if index.fault and not len(index.names):
        raise FileError.of(folder.archive.path, index.fault.cause)
    if folder.name and not index.span(folder.name):
        raise FileNotFoundError(errno.ENOENT, "not found")
    return index


def _is_listed(entry: str, folder: str) -> bool:
    if entry.startswith(".") or entry.lower() in _LITTER:
        return False
    if not entry.isascii() and entry != entry.encode(errors="replace").decode():
        warn(f"{folder}: {entry!a} is left out because its name is not UTF-8; rename it")
        return False
    return True


def walk(root: str, skip: Collection[str] = ()) -> list[str]:
    """Every file under `root`, relative to it and sorted.

    Links are followed, but not in circles. Folders whose lower-case name is in `skip` are not entered.
    """
    with looking_at(root):
        if inside := locate(root, itself=True):
            names = _index_with(inside).under(inside.name)
            unwanted = "|".join([HIDDEN, *(f"(?:^|/){re.escape(folder)}/" for folder in skip)])
            return list(filterfalse(re.compile(unwanted, re.IGNORECASE).search, names))
        if is_url(root):
            remote.list_tree(root)
    found: list[str] = []
    pending: list[tuple[str, tuple[str, ...]]] = [("", ())]
    while pending:
        prefix, above = pending.pop()
        folder = join(root, prefix.rstrip("/") or ".")
        real = folder if is_url(folder) else os.path.join(os.path.realpath(folder), "")
        if any(ancestor.startswith(real) for ancestor in above):
            continue
        if is_url(folder) and len(above) > _DEEPEST:  # On a server, a circle does not show.
            continue
        folders, files = listing(folder)
        found += [prefix + entry for entry in files]
        pending += [(f"{prefix}{x}/", (*above, real)) for x in folders if x.lower() not in skip]
    return sorted(found)
