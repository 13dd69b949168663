"""Opening, listing and walking, for a path in any storage."""

import os
import re
import shutil
import sys
import tempfile
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from itertools import compress, filterfalse
from typing import BinaryIO, NamedTuple

from zoo_core import MetadataError
from zoo_kit import media
from zoo_kit.files._access import current_access
from zoo_kit.files._archives import (
    ArchivePath,
    Members,
    is_archive,
    is_table_archive,
    locate,
    outside_archives,
)
from zoo_kit.files._backend import Backend
from zoo_kit.files._errors import LFS_CAUSE, FileError, Unreachable, is_lfs_pointer, looking_at
from zoo_kit.files._local import GivenFile, LocalPath
from zoo_kit.files._paths import DESKTOP_FILES, HIDDEN, is_url, join, name, relative

_HIDDEN_STARTS = {".", *(x[0] for x in DESKTOP_FILES), *(x[0].upper() for x in DESKTOP_FILES)}
_DEEPEST_REMOTE_FOLDER = 32


class Listing(NamedTuple):
    """The sorted names in a folder, without hidden files and those that desktops create."""

    folders: list[str]
    files: list[str]


def backend_of(path: str, *, as_folder: bool = False) -> Backend:
    """Choose the storage of a path. With `as_folder`, an archive stands for the files in it."""
    if path.startswith("<") and path in current_access().given:
        return GivenFile(path)
    stand_in = current_access().stand_in if is_url(path) else None
    if stand_in:
        path = stand_in(path)
    return locate(path, itself=as_folder) or outside_archives(path)


def open_binary(path: str, *, fills_cache: bool = True) -> BinaryIO:
    """Open a file to read. Failures are `OSError`s. To read only a part, turn `fills_cache` off."""
    sys.audit("zoo.open", path)  # `prepare` learns from this which files a dataset reads.
    try:
        file = backend_of(path).open(fills_cache=fills_cache)
    except FileNotFoundError:
        raise_if_archive_is_refused(path)
        raise
    if is_lfs_pointer(file):
        file.close()
        raise Unreachable.of(path, LFS_CAUSE)
    return file


def raise_if_archive_is_refused(path: str) -> None:
    """A server that refuses an archive answers 404 for the paths in it, which shows no absence."""
    for archive, message in tuple(current_access().refusals.items()):
        if relative(path, archive):
            raise Unreachable(message) from None


def exists(path: str) -> bool:
    with looking_at(path):
        return backend_of(path).exists()


def is_folder(path: str) -> bool:
    """Whether the path is a folder. An archive counts as one, unless it is a table."""
    with looking_at(path):
        return backend_of(path, as_folder=True).is_folder()


def is_plain(path: str) -> bool:
    """Whether the operating system knows this path, so that any library can open it."""
    return not is_url(path) and type(backend_of(path)) is LocalPath


@contextmanager
def local_copy(path: str) -> Iterator[str]:
    """Give a local file or folder of the same name, for code that can open nothing else."""
    if is_plain(path):
        yield path
        return
    try:
        scratch = tempfile.TemporaryDirectory(prefix="zoo-")
    except OSError as error:
        cause = f"there is no temporary folder for a copy of it: {error.strerror}"
        raise Unreachable.of(path, cause) from None
    with scratch as folder:
        inside = locate(path)
        own_name = inside.name if inside else name(path)
        target = os.path.join(folder, os.path.basename(own_name).strip("<>"))
        for inner in walk(path) if inside and inside.is_folder() else ["."]:
            copy = os.path.normpath(f"{target}/{inner}")
            os.makedirs(os.path.dirname(copy), exist_ok=True)
            with open_binary(join(path, inner)) as source, open(copy, "wb") as file:
                shutil.copyfileobj(source, file, 2**23)
        yield target


def listing(folder: str) -> Listing:
    with looking_at(folder):
        entries = backend_of(folder, as_folder=True).entries()
    # A folder may have millions of names, so only those that could be skipped get a closer look.
    for entry in [x for x in entries if x[:1] in _HIDDEN_STARTS or not x.isascii()]:
        if _is_skipped(entry, folder, is_a_folder=entries[entry]):
            del entries[entry]
    folders = set(compress(entries, entries.values()))
    return Listing(sorted(folders), sorted(filterfalse(folders.__contains__, entries)))


def _is_skipped(entry: str, folder: str, *, is_a_folder: bool) -> bool:
    if entry.startswith(".") or entry.lower() in DESKTOP_FILES:
        return True
    if entry == entry.encode(errors="replace").decode():
        return False
    is_media = media.is_a(entry, (*media.ANY, *media.TENSORS))
    if is_a_folder or is_media or is_archive(entry) or is_table_archive(entry):
        raise MetadataError(
            f"{folder}: the name {os.fsencode(entry)!r} is not UTF-8, so no row can hold it; "
            "rename it, as `convmv` does for a whole folder"
        )
    return True


def walk(root: str, skip: Collection[str] = ()) -> list[str]:
    """List every file under `root`, relative to it and sorted.

    Links are followed, but not in circles. Folders whose lower-case name is in `skip` are skipped.
    """
    with looking_at(root):
        names = backend_of(root, as_folder=True).list_tree()
    if names is None:
        return sorted(_walk_folders(root, skip))
    unwanted = "|".join([HIDDEN, *(f"(?:^|/){re.escape(folder)}/" for folder in skip)])
    return list(filterfalse(re.compile(unwanted, re.IGNORECASE).search, names))


def _walk_folders(root: str, skip: Collection[str]) -> list[str]:
    found: list[str] = []
    pending: list[tuple[str, tuple[str, ...]]] = [("", ())]
    while pending:
        prefix, ancestors = pending.pop()
        folder = real = join(root, prefix.rstrip("/") or ".")
        if is_url(folder):  # A server does not show its links, so only the depth tells of a circle.
            is_a_circle = len(ancestors) > _DEEPEST_REMOTE_FOLDER
        else:
            real = os.path.join(os.path.realpath(folder), "")
            is_a_circle = any(ancestor.startswith(real) for ancestor in ancestors)
        if is_a_circle:
            continue
        folders, files = listing(folder)
        found += [prefix + entry for entry in files]
        pending += [(f"{prefix}{x}/", (*ancestors, real)) for x in folders if x.lower() not in skip]
    return found


def members_in(folder: str) -> Members:
    """The members of an archive, or of a folder in one, as a table."""
    with looking_at(folder):
        backend = backend_of(folder, as_folder=True)
        if isinstance(backend, ArchivePath):
            return backend.members()
        open_binary(folder, fills_cache=False).close()  # The store's own error says more.
        raise FileError.of(folder, "it is not a file that can be read")
