"""Opening, listing and walking."""

import errno
import math
import os
import re
import shutil
import stat
import sys
import tempfile
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from itertools import compress, filterfalse
from typing import TYPE_CHECKING, BinaryIO, NamedTuple

from zoo_core import MetadataError
from zoo_kit import media
from zoo_kit.files import _cache as cache
from zoo_kit.files import _local as local
from zoo_kit.files import _remote as remote
from zoo_kit.files._access import current_access
from zoo_kit.files._archives.locate import Inside, locate
from zoo_kit.files._errors import Unreachable, error_of_kind, looking_at
from zoo_kit.files._given import open_given
from zoo_kit.files._paths import is_url, join, name, relative
from zoo_kit.files._stand_ins import refuse_lfs_pointer

if TYPE_CHECKING:
    from zoo_kit.files._archives.index import Index


_LITTER = {"__macosx", "thumbs.db", "desktop.ini"}
HIDDEN = rf"(?:^|/)(?:\.|(?:{'|'.join(map(re.escape, sorted(_LITTER)))})(?:/|$))"
"""A pattern for the paths that no listing shows, in any case."""
_STARTS_OF_UNLISTED = {".", *(x[0] for x in _LITTER), *(x[0].upper() for x in _LITTER)}
_DEEPEST = 32
_HOLD_SAMPLES = (*media.ANY, *media.TENSORS, ".tar", ".zip", ".parquet")


class Listing(NamedTuple):
    """The sorted names in a folder, less hidden files and what desktops leave behind."""

    folders: list[str]
    files: list[str]


def open_binary(path: str, *, fills_cache: bool = True) -> BinaryIO:
    """Open a file to read. Failures are `OSError`s. `fills_cache` is false for a look at a part."""
    sys.audit("zoo.open", path)  # `prepare` learns from this which files a dataset reads.
    try:
        file = _open(path, fills_cache)
    except FileNotFoundError:
        for archive, message in current_access().refusals.items():
            if relative(path, archive):  # The server knows no path inside an archive.
                raise Unreachable(message) from None
        raise
    refuse_lfs_pointer(path, file)
    return file


def _open(path: str, fills_cache: bool) -> BinaryIO:
    if file := open_given(path):
        return file
    if inside := locate(path):
        return inside.archive.open(inside.name, path)
    if not is_url(path):
        return local.open_binary(path)
    cached = cache.open_cached(path, idle_since=math.inf if fills_cache else None)
    return cached or remote.open_ranges(path)


def is_plain(path: str) -> bool:
    """Whether the operating system knows this path, so that any library can open it."""
    return not (is_url(path) or locate(path) or open_given(path))


@contextmanager
def local_copy(path: str) -> Iterator[str]:
    """A local file or folder of the same name, for code that can open nothing else."""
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
        target = os.path.join(
            folder, os.path.basename(inside.name if inside else name(path)).strip("<>")
        )
        for inner in walk(path) if inside and inside.archive.index.span(inside.name) else ["."]:
            copy = os.path.normpath(f"{target}/{inner}")
            os.makedirs(os.path.dirname(copy), exist_ok=True)
            with open_binary(join(path, inner)) as source, open(copy, "wb") as file:
                shutil.copyfileobj(source, file, 2**23)
        yield target


def exists(path: str) -> bool:
    with looking_at(path):
        if not is_url(path) and local.status(path):
            return True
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
            status = local.status(path)
            return status is not None and stat.S_ISDIR(status.st_mode)
        return not media.is_a(name(path), media.ANY) and remote.is_folder(path)


def listing(folder: str) -> Listing:
    with looking_at(folder):
        if inside := locate(folder, itself=True):
            entries = dict(_index_with(inside).entries(inside.name))
        else:
            entries = dict(remote.entries(folder)) if is_url(folder) else local.entries(folder)
    for entry in [x for x in entries if x[:1] in _STARTS_OF_UNLISTED or not x.isascii()]:
        if not _is_listed(entry, folder, is_a_folder=entries[entry]):
            del entries[entry]
    folders = set(compress(entries, entries.values()))
    return Listing(sorted(folders), sorted(filterfalse(folders.__contains__, entries)))


def _index_with(folder: Inside) -> "Index":
    index = folder.archive.index
    if index.fault and not len(index.names):
        raise error_of_kind(index.fault.kind).of(folder.archive.path, index.fault.cause)
    if folder.name and not index.span(folder.name):
        raise FileNotFoundError(errno.ENOENT, "not found")
    return index


def _is_listed(entry: str, folder: str, *, is_a_folder: bool) -> bool:
    if entry.startswith(".") or entry.lower() in _LITTER:
        return False
    if entry == entry.encode(errors="replace").decode():
        return True
    if is_a_folder or media.is_a(entry, _HOLD_SAMPLES):
        raise MetadataError(
            f"{folder}: the name {os.fsencode(entry)!r} is not UTF-8, so no row can hold it; "
            "rename it, as `convmv` does for a whole folder"
        )
    return False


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
