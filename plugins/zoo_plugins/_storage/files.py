"""Opening, listing and walking."""

import errno
import os
import stat
from collections import defaultdict
from collections.abc import Collection, Sequence
from typing import BinaryIO, NamedTuple

from zoo_core import MetadataError
from zoo_core._errors import describe, warn
from zoo_plugins._storage.paths import join

_LITTER = {"__macosx", "thumbs.db", "desktop.ini"}
_WORTH_A_LISTING = 16


class Listing(NamedTuple):
    """The sorted names in a folder, less hidden files and what desktops leave behind."""

    folders: list[str]
    files: list[str]


def open_binary(path: str) -> BinaryIO:
    """Open a file to read. Failures are `OSError`s."""
    mode = os.stat(path).st_mode
    if not stat.S_ISREG(mode):  # Opening a pipe would wait for ever.
        code = errno.EISDIR if stat.S_ISDIR(mode) else errno.ESPIPE
        raise OSError(code, os.strerror(code), path)
    return open(path, "rb")


def read_bytes(path: str) -> bytes:
    with open_binary(path) as file:
        return file.read()


def exists(path: str) -> bool:
    return os.path.exists(path)


def is_folder(path: str) -> bool:
    return os.path.isdir(path)


def exist(paths: Sequence[str]) -> list[bool]:
    """Which paths exist. A folder that holds many of them is listed once instead."""
    by_folder: dict[str, list[int]] = defaultdict(list)
    for position, path in enumerate(paths):
        by_folder[path.rpartition("/")[0]].append(position)
    found = [False] * len(paths)
    for folder, positions in by_folder.items():
        names = _certain_names(folder) if len(positions) >= _WORTH_A_LISTING else set()
        for position in positions:
            path = paths[position]
            found[position] = path[len(folder) + 1 :] in names or os.path.exists(path)
    return found


def versions(paths: Sequence[str]) -> list[str | None]:
    """For each file its size and time of change, or `None` if it is absent."""
    return [_version(path) for path in paths]


def _version(path: str) -> str | None:
    try:
        status = os.stat(path)
    except (OSError, ValueError):
        return None
    return f"{status.st_size} {status.st_mtime_ns}"


def _certain_names(folder: str) -> set[str]:
    try:
        with os.scandir(folder) as entries:
            return {entry.name for entry in entries if not entry.is_symlink()}
    except (OSError, ValueError):
        return set()


def listing(folder: str) -> Listing:
    found = Listing([], [])
    try:
        with os.scandir(folder) as entries:
            for entry in entries:
                if _is_listed(entry.name, folder):
                    (found.folders if _is_folder(entry) else found.files).append(entry.name)
    except OSError as error:
        raise MetadataError(f"{folder}: cannot list this folder: {describe(error)}") from error
    return Listing(sorted(found.folders), sorted(found.files))


def _is_folder(entry: os.DirEntry[str]) -> bool:
    try:
        return entry.is_dir()
    except OSError:  # A link that points at itself.
        return False


def _is_listed(name: str, folder: str) -> bool:
    if name.startswith(".") or name.lower() in _LITTER:
        return False
    if not name.isascii() and name != name.encode(errors="replace").decode():
        warn(f"{folder}: {name!a} is left out because its name is not UTF-8; rename it")
        return False
    return True


def walk(root: str, skip: Collection[str] = ()) -> list[str]:
    """Every file under `root`, relative to it and sorted.

    Links are followed, but not in circles. Folders whose lower-case name is in `skip` are not entered.
    """
    found: list[str] = []
    pending: list[tuple[str, tuple[str, ...]]] = [("", ())]
    while pending:
        prefix, above = pending.pop()
        folder = join(root, prefix)
        real = os.path.join(os.path.realpath(folder), "")
        if any(ancestor.startswith(real) for ancestor in above):
            continue
        folders, files = listing(folder)
        found += [prefix + name for name in files]
        pending += [
            (f"{prefix}{name}/", (*above, real)) for name in folders if name.lower() not in skip
        ]
    return sorted(found)
