"""Opening, listing, walking and fingerprinting, for a path in any storage."""

import hashlib
import io
import os
import re
import shutil
import sys
import tempfile
from collections.abc import Callable, Collection, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import copy_context
from itertools import filterfalse
from typing import BinaryIO, TypeVar

from zoo_core import MetadataError
from zoo_kit import media
from zoo_kit._process import beat, cores
from zoo_kit.errors import FileError, Unreachable, looking_at
from zoo_kit.files import _archives as archives
from zoo_kit.files._access import current_access
from zoo_kit.files._backend import LFS_CAUSE, Backend, Fingerprint, Listing, is_lfs_pointer
from zoo_kit.files._disk_cache import digest
from zoo_kit.files._local import GivenFile, LocalPath
from zoo_kit.files._paths import DESKTOP_FILES, HIDDEN, is_url, join, name, relative

T = TypeVar("T")

_REQUESTS_AT_ONCE = 16
_DEEPEST_REMOTE_FOLDER = 32
_UNDECODED_BYTE = re.compile("[\ud800-\udfff]")


def backend_of(path: str, *, as_folder: bool = False) -> Backend:
    """Choose the storage of a path. With `as_folder`, an archive stands for the files in it."""
    if path.startswith("<") and path in current_access().given:
        return GivenFile(path)
    stand_in = current_access().stand_in if is_url(path) else None
    if stand_in:
        path = stand_in(path)
    return archives.locate(path, itself=as_folder) or archives.outside_archives(path)


def open_binary(path: str, *, fills_cache: bool = True) -> BinaryIO:
    """Open a file to read. Failures are `OSError`s. To read only a part, turn `fills_cache` off."""
    file = _from_backend(path, lambda backend: backend.open(fills_cache=fills_cache))
    if is_lfs_pointer(file):
        file.close()
        raise Unreachable.of(path, LFS_CAUSE)
    return file


def read_bytes(path: str) -> bytes:
    """Read a whole file. Failures are those of `open_binary`."""
    data = _from_backend(path, lambda backend: backend.read())
    if is_lfs_pointer(io.BytesIO(data)):
        raise Unreachable.of(path, LFS_CAUSE)
    return data


def _from_backend(path: str, open_or_read: Callable[[Backend], T]) -> T:
    sys.audit("zoo.open", path)  # `prepare` learns from this which files a dataset reads.
    try:
        return open_or_read(backend_of(path))
    except FileNotFoundError:
        raise_if_archive_is_refused(path)
        raise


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
        inside = archives.locate(path)
        own_name = inside.name if inside else name(path)
        target = os.path.join(folder, os.path.basename(own_name).strip("<>"))
        for inner in walk(path) if inside and inside.is_folder() else ["."]:
            copy = os.path.normpath(f"{target}/{inner}")
            os.makedirs(os.path.dirname(copy), exist_ok=True)
            with open_binary(join(path, inner)) as source, open(copy, "wb") as file:
                shutil.copyfileobj(source, file, 2**23)
        yield target


def listing(folder: str, *, ordered: bool = True) -> Listing:
    """List a folder, sorted if `ordered`, without hidden files and those that desktops create."""
    with looking_at(folder):
        folders, files = backend_of(folder, as_folder=True).entries()
    folders, files = _shown(folders, folder, are_folders=True), _shown(files, folder)
    return Listing(sorted(folders), sorted(files)) if ordered else Listing(folders, files)


def _shown(names: list[str], folder: str, *, are_folders: bool = False) -> list[str]:
    """Filter names. One that is not UTF-8 is skipped, unless a row might need it."""
    names = [x for x in names if x[:1] != "." and x.lower() not in DESKTOP_FILES]
    not_utf8 = set(filter(_UNDECODED_BYTE.search, filterfalse(str.isascii, names)))
    for entry in sorted(not_utf8):
        is_packed = archives.is_archive(entry) or archives.is_table_archive(entry)
        if are_folders or is_packed or media.is_a(entry, (*media.ANY, *media.TENSORS)):
            raise MetadataError(
                f"{folder}: the name {os.fsencode(entry)!r} is not UTF-8, so no row can hold it; "
                "rename it, as `convmv` does for a whole folder"
            )
    return [x for x in names if x not in not_utf8] if not_utf8 else names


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


def members_in(folder: str) -> archives.MemberTable:
    """The members of an archive, or of a folder in one, as a table."""
    with looking_at(folder):
        backend = backend_of(folder, as_folder=True)
        if isinstance(backend, archives.ArchivePath):
            return backend.members()
        open_binary(folder, fills_cache=False).close()  # The store's own error says more.
        raise FileError.of(folder, "it is not a file that can be read")


def fingerprint(path: str) -> Fingerprint | None:
    """The fingerprint of a local file, a URL, an archive's member or a folder of frames.

    Returns `None` if the file is absent or cannot be reached. No content is read.
    """
    try:
        try:
            return backend_of(path).fingerprint()
        except IsADirectoryError:
            return _folder_fingerprint(path)
    except OSError:
        return None


def _folder_fingerprint(folder: str) -> Fingerprint:
    """A folder's own times stay the same when a frame is overwritten, so each file counts."""
    names = listing(folder).files
    found = each(fingerprint, [join(folder, name) for name in names])
    frames = {name: frame for name, frame in zip(names, found) if frame}
    return Fingerprint(
        size=sum(frame.size for frame in frames.values()),
        stamp=digest("/".join(f"{name}/{frame.stamp}" for name, frame in frames.items())),
        is_reliable=all(frame.is_reliable for frame in frames.values()),
    )


def content_hash(path: str) -> str:
    """A hash of a file's bytes, or of the names and bytes of a folder's files.

    Unlike a fingerprint it survives `cp -r`, but it reads everything. Failures are `OSError`s.
    """
    if is_folder(path):
        inside = archives.locate(path, itself=True)
        if inside is None or inside.name:  # An archive itself is hashed as a file.
            names = listing(path).files
            return digest("/".join(f"{name}/{content_hash(join(path, name))}" for name in names))
    hasher = hashlib.sha256()
    with open_binary(path) as file:
        for chunk in iter(lambda: file.read(2**22), b""):
            hasher.update(chunk)
            beat()
    return hasher.hexdigest()[:40]


def each(function: Callable[[str], T], paths: Sequence[str], *, threads: bool = False) -> list[T]:
    """Call `function` for each path, several at once where they are URLs.

    With `threads`, local files get one for each core. That helps a function that releases the GIL.
    """
    return list(each_lazily(function, paths, threads=threads))


def each_lazily(
    function: Callable[[str], T], paths: Sequence[str], *, threads: bool = False
) -> Iterator[T]:
    """Do what `each` does, but yield the first results while the threads work on the others."""
    if len(paths) > 1 and any(map(is_url, paths[:: len(paths) // 100 + 1])):
        return in_threads(function, paths)
    if len(paths) > 1 and threads:
        return in_threads(function, paths, min(cores(), _REQUESTS_AT_ONCE))
    return map(function, paths)


def in_threads(
    function: Callable[[str], T], paths: Sequence[str], count: int = _REQUESTS_AT_ONCE
) -> Iterator[T]:
    context = copy_context()
    with ThreadPoolExecutor(count) as pool:
        yield from pool.map(lambda path: context.copy().run(function, path), paths)
