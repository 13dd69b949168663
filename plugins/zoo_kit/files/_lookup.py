"""Opening, listing and walking."""

import os
import shutil
import tempfile
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import copy_context
from typing import BinaryIO, NamedTuple, TypeVar

from zoo_core import MetadataError
from zoo_kit import media
from zoo_kit.errors import describe, warn
from zoo_kit.files import _cache as cache
from zoo_kit.files import _local as local
from zoo_kit.files import _remote as remote
from zoo_kit.files._local import Version
from zoo_kit.files._paths import is_url, join, name, parent

T = TypeVar("T")

_LITTER = {"__macosx", "thumbs.db", "desktop.ini"}
_WORTH_A_LISTING, _REQUESTS_AT_ONCE, _DEEPEST = 16, 16, 32


class AccessDenied(MetadataError):
    """Some servers say this of every absent file."""


class Listing(NamedTuple):
    """The sorted names in a folder, less hidden files and what desktops leave behind."""

    folders: list[str]
    files: list[str]


def open_binary(path: str) -> BinaryIO:
    """Open a file to read. Failures are `OSError`s."""
    if not is_url(path):
        return local.open_binary(path)
    return cache.open_cached(path) or remote.open_ranges(path)


@contextmanager
def local_copy(path: str) -> Iterator[str]:
    """A local file of the same name, for code that cannot open a URL."""
    if not is_url(path):
        yield path
        return
    with tempfile.TemporaryDirectory(prefix="zoo-") as folder:
        target = os.path.join(folder, os.path.basename(name(path)))
        with open_binary(path) as source, open(target, "wb") as file:
            shutil.copyfileobj(source, file, 2**23)
        yield target


def each(function: Callable[[str], T], paths: Sequence[str]) -> list[T]:
    """`function` of each path, several at once where they are URLs."""
    if len(paths) < 2 or not any(map(is_url, paths[:: len(paths) // 100 + 1])):
        return [function(path) for path in paths]
    context = copy_context()
    with ThreadPoolExecutor(_REQUESTS_AT_ONCE) as pool:
        return list(pool.map(lambda path: context.copy().run(function, path), paths))


@contextmanager
def _looking_at(path: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        kind = AccessDenied if isinstance(error, PermissionError) else MetadataError
        raise kind(f"{path}: cannot look at it: {describe(error)}") from None


def exists(path: str) -> bool:
    if not is_url(path):
        return os.path.exists(path)
    with _looking_at(path):
        return remote.exists(path)


def is_folder(path: str) -> bool:
    if not is_url(path):
        return os.path.isdir(path)
    with _looking_at(path):
        return not media.is_a(name(path), media.ANY) and remote.is_folder(path)


def exist(paths: Sequence[str]) -> list[bool]:
    """Which paths exist. A folder that holds many of them is listed once instead."""
    by_folder: dict[str, list[int]] = defaultdict(list)
    for position, path in enumerate(paths):
        by_folder[parent(path) if "://" in path else path.rpartition("/")[0]].append(position)
    _list_remote([folder for folder in by_folder if is_url(folder)])
    found = [False] * len(paths)
    for folder, positions in by_folder.items():
        many = len(positions) >= _WORTH_A_LISTING and not is_url(folder)
        names = local.certain_names(f"{folder}/") if many else set()
        for position in positions:
            found[position] = paths[position][len(folder) + 1 :] in names
    unsure = [position for position, sure in enumerate(found) if not sure]
    for position, there in zip(unsure, each(exists, [paths[position] for position in unsure])):
        found[position] = there
    return found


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
    if folders:
        with _looking_at(folders[0]):
            each(remote.try_listing, remote.still_to_list(folders))


def versions(paths: Sequence[str]) -> list[Version | None]:
    """For each file its size and a mark of its last change, or `None` if it is absent."""
    if len(paths) > 1:
        _list_remote(list({parent(path) for path in paths if is_url(path)}))
    return each(_version, paths)


def _version(path: str) -> Version | None:
    if not is_url(path):
        return local.version(path)
    try:
        return remote.version(path)
    except OSError:
        return None


def listing(folder: str) -> Listing:
    with _looking_at(folder):
        entries = remote.entries(folder) if is_url(folder) else local.entries(folder)
    names = sorted(entry for entry in entries if _is_listed(entry, folder))
    return Listing([n for n in names if entries[n]], [n for n in names if not entries[n]])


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
    if is_url(root):
        with _looking_at(root):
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
