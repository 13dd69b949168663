"""The backend for URLs: listings, which answer for all the files in them, and `cache_dir`."""

import errno
import html
import logging
import math
import os
import posixpath
import re
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from itertools import takewhile
from pathlib import Path
from typing import Any, BinaryIO
from urllib.parse import unquote, urljoin, urlsplit

from zoo_kit import media
from zoo_kit.check import from_environment
from zoo_kit.errors import StoreDown, Unreachable
from zoo_kit.files._access import current_access
from zoo_kit.files._backend import Backend, BlockCache, Fingerprint, Listing, Ranges, changed
from zoo_kit.files._disk_cache import ABANDONED_SECONDS, DiskCache, digest
from zoo_kit.files._paths import is_http, join, name, parent, relative, without_signature
from zoo_kit.files._retries import request
from zoo_kit.files._stores import (
    Details,
    RemoteFile,
    details_of,
    file_system,
    page_at,
    sent_a_page,
    stamps_of,
)

Entries = dict[str, Details]
"""The details of each name in a folder."""

_FOLDER: Details = {"type": "directory"}
_FOLDERS_WORTH_A_TREE = 8
_LINK = re.compile(r"""<a\s[^>]*?href=["']([^"']+)""", re.IGNORECASE)
_USUAL_TABLES = (
    "metadata.csv", "metadata.json", "metadata.jsonl", "metadata.parquet",
    "train.csv", "val.csv", "test.csv",
)  # fmt: skip
"""What to ask a web server for when it does not list its folders."""

_DEFAULT_CACHE_BYTES = 50 * 2**30
_CHUNK_BYTES = 2**23


class RemotePath(Backend):
    """A URL. The object asks its store for the file's details at most once."""

    _known_details: Details | None = None

    def open(self, *, fills_cache: bool = True) -> BinaryIO:
        cached = self._open_cached(idle_since=math.inf if fills_cache else None)
        if cached:
            return cached
        source = self._source()
        blocks = current_access().once(
            "blocks", self.path, lambda: BlockCache(source, range(source.size))
        )
        return Ranges(blocks, source.size).file()

    def exists(self) -> bool:
        listed = _from_listing(self.path)
        if listed is not None:
            return bool(listed)
        try:
            self._details()
        except FileNotFoundError:
            return self._has_entries()
        except PermissionError:  # Some stores say this of absent files too.
            try_listing(parent(self.path))
            listed = _from_listing(self.path)
            if listed is None:
                raise
            return bool(listed)
        return True

    def is_folder(self) -> bool:
        if media.is_a(name(self.path), media.ANY):
            return False
        listed = _from_listing(self.path)
        return self._has_entries() if listed is None else _is_folder(listed)

    def _has_entries(self) -> bool:
        is_a_host = self.path.count("/") <= 2
        if is_http(self.path) and self._has_extension() and not is_a_host:
            return False  # Listing a file of a web server would download it.
        return bool(try_listing(self.path))

    def _has_extension(self) -> bool:
        return bool(os.path.splitext(name(self.path))[1])

    def entries(self) -> Listing:
        listed = _known_entries(self.path)
        if listed is None:
            listed = try_listing(self.path)
        if is_http(self.path) and not listed:
            tables = _usual_tables_in(self.path)
            if listed is None and not tables:
                with suppress(FileNotFoundError):
                    _list(self.path)  # This raises if access is denied.
            return Listing([], tables)
        if listed is None:
            listed = _list(self.path)  # This raises the store's error.
        return Listing.of({entry: _is_folder(details) for entry, details in listed.items()})

    def list_tree(self) -> None:
        _list_prefix(self.path)  # The listings of its folders then need no request.

    def fingerprint(self) -> Fingerprint:
        if not self._has_extension() and self.is_folder():
            raise IsADirectoryError(errno.EISDIR, "a folder")
        return self._file_fingerprint()

    def archive_stamp(self) -> str | None:
        refusals = current_access().refusals
        try:
            stamp = self._file_fingerprint().stamp
            if self._cached_copies() or not self.is_a_page():
                return stamp
            refusals[self.path] = str(sent_a_page(self.path))
        except StoreDown:
            raise
        except Unreachable as error:  # Some stores refuse a folder, and give the files in it.
            refusals[self.path] = str(error)
        except (FileNotFoundError, IsADirectoryError):
            pass
        return None

    @contextmanager
    def open_archive(self, stamp: str, *, fills_cache: bool) -> Iterator[Ranges]:
        idle_since = _start_of_shard_group() if fills_cache else None
        cached = self._open_cached(stamp, idle_since=idle_since)
        if cached:
            with cached:
                yield Ranges.of(cached, self.path)
            return
        if self._file_fingerprint().stamp != stamp:
            raise changed(self.path)
        source = self._source()
        yield Ranges(source, source.size, is_remote=True)

    def is_a_page(self) -> bool:
        """Whether a web server says that it would send HTML."""
        return bool(self._details().get("is_a_page"))

    def _details(self, *, once: bool = False) -> Details:
        """The file's size and stamps, from its folder's listing or else from the store."""
        listed = _from_listing(self.path)
        if listed == {}:
            raise FileNotFoundError(errno.ENOENT, "not found")
        if listed and listed.get("size") is not None:
            return listed
        if self._known_details is None:
            ask = partial(request, self.path, partial(details_of, self.path), once=once)
            self._known_details = current_access().once("details", self.path, ask)
        return self._known_details

    def _file_details(self, *, once: bool = False) -> Details:
        details = self._details(once=once)
        if _is_folder(details):
            raise IsADirectoryError(errno.EISDIR, "a folder")
        return details

    def _source(self) -> RemoteFile:
        url = self.path
        return current_access().once("source", url, lambda: RemoteFile(url, self._file_details()))

    def _file_fingerprint(self) -> Fingerprint:
        """The fingerprint of the file, or of its cached copy while the store is down."""
        copies = self._cached_copies()
        try:
            details = self._file_details(once=bool(copies))
        except StoreDown:
            for path in copies:
                with suppress(FileNotFoundError):
                    return Fingerprint(path.stat().st_size, path.suffix[1:])
            raise
        size = details.get("size") or 0
        etag_or_date = next(iter(stamps_of(details).values()), "")
        return Fingerprint(size, digest(f"{size} {etag_or_date}")[:12], bool(etag_or_date))

    def _cached_copies(self) -> list[Path]:
        cache = _disk_cache()
        return cache.files_of(key_of(self.path)) if cache else []

    def _open_cached(self, stamp: str = "", *, idle_since: float | None) -> BinaryIO | None:
        """Open the file's copy in `cache_dir`, and fetch it first if need be.

        Returns `None` without a cache, or if the file does not fit. To make room, only files last
        used before the time `idle_since` are evicted. If that is `None`, nothing is fetched.
        """
        cache = _disk_cache()
        if cache is None:
            return None
        key = key_of(self.path)
        stamp = stamp or self._file_fingerprint().stamp
        file = cache.open(key, stamp)
        if file or idle_since is None:
            return file
        if not cache.may_fit(self._file_fingerprint().size, idle_since):
            return None
        source = self._source()
        starts = range(0, source.size, _CHUNK_BYTES)
        chunks = (source(start, min(start + _CHUNK_BYTES, source.size)) for start in starts)
        try:
            with cache.locked(key):
                if not cache.has(key, stamp):  # Another process may have fetched it meanwhile.
                    cache.write(key, stamp, source.size, chunks, idle_since)
                return cache.open(key, stamp)
        except OSError as error:
            if not error.errno:  # The store has failed, and not the local disk.
                raise
            logging.getLogger("zoo").warning("cannot use the cache in %s: %s", cache.folder, error)
            return None


def key_of(path: str) -> str:
    """The name of a file in any cache. It includes the endpoint, which may give a URL another file."""
    options = current_access().settings.options
    store = options.get("endpoint_url") or options.get("client_kwargs", {}).get("endpoint_url")
    return digest(f"{without_signature(path)} at {store or options.get('endpoint')}")


def _disk_cache() -> DiskCache | None:
    folder = current_access().settings.cache_dir
    if folder is None:
        return None
    max_bytes = from_environment("ZOO_CACHE_BYTES", _DEFAULT_CACHE_BYTES)
    return DiskCache(f"{folder}/zoo-files-v1", max_bytes)


def _start_of_shard_group() -> float:
    """Archives used since this time stay in a full cache, or else each clip would fetch a shard."""
    start = current_access().shard_turn
    if start is None:
        return (time.time() // ABANDONED_SECONDS - 1) * ABANDONED_SECONDS
    return start


def _is_folder(details: Details) -> bool:
    return details.get("type") == "directory"


def _known_entries(folder: str) -> Entries | None:
    """A folder's entries if this load has listed it, or a prefix above it."""
    return current_access().listings.get(folder, {} if _is_in_a_listed_tree(folder) else None)


def _from_listing(url: str) -> Details | None:
    """A path's details if its folder was listed, empty if it is absent, or `None` if unknown."""
    listed = _known_entries(parent(url))
    if listed is None or ".." in url.split("/"):
        return None
    if is_http(url):  # An index page need not be complete.
        return listed.get(name(url))
    return listed.get(name(url), {})


def _is_in_a_listed_tree(folder: str) -> bool:
    """Whether a prefix above the folder was listed, so that a folder with no listing is empty."""
    return any(relative(folder, tree) is not None for tree in current_access().trees)


def try_listing(folder: str) -> Entries | None:
    """List a folder once for each load. Returns `None` if the store will not list it."""
    listings = current_access().listings
    if folder not in listings:
        try:
            listings[folder] = _list(folder)
        except StoreDown:
            raise
        except OSError as error:
            is_absent = isinstance(error, FileNotFoundError) and not is_http(folder)
            listings[folder] = {} if is_absent else None
    return listings[folder]


def _list(folder: str) -> Entries:
    if is_http(folder):
        page_url = join(folder, "")
        return _entries_of_page(page_url, request(folder, partial(page_at, page_url)))
    found, path = _uncached_listing(folder, "ls")
    inside = (item for item in found if item["name"].strip("/") != path.strip("/"))
    return {posixpath.basename(item["name"].rstrip("/")): item for item in inside}


def _uncached_listing(url: str, method: str) -> tuple[Any, str]:
    """Call fsspec's `ls` or `find` past its own cache. Returns the result, and fsspec's path."""
    system, path = file_system(url)

    def call() -> Any:
        system.invalidate_cache(path)
        return getattr(system, method)(path, detail=True)

    return request(url, call), path


def _entries_of_page(folder: str, page: str) -> Entries:
    """The entries of an index page, which are its links that lead one step down."""
    entries: Entries = {}
    here = urlsplit(folder)
    for link in _LINK.findall(page):
        target = urlsplit(urljoin(folder, html.unescape(link)))
        above, _, entry = unquote(target.path).rstrip("/").rpartition("/")
        if entry and f"{above}/" == unquote(here.path) and target.hostname == here.hostname:
            entries[entry] = _FOLDER if target.path.endswith("/") else {"type": "file"}
    return entries


def _usual_tables_in(folder: str) -> list[str]:
    found, pages = [], 0
    for table in _USUAL_TABLES:
        with suppress(FileNotFoundError, PermissionError):
            if RemotePath(join(folder, table)).is_a_page():
                pages += 1
            found.append(table)
    if pages == len(_USUAL_TABLES):  # Every URL leads to the same login page.
        raise sent_a_page(folder)
    return found


def _list_prefix(root: str) -> None:
    """List all folders under `root`. An object store does that as cheaply as one folder."""
    if is_http(root) or _is_in_a_listed_tree(root):
        return
    tree, path = _uncached_listing(root, "find")
    folders: dict[str, Entries] = {root: {}}
    for found, details in tree.items():
        *above, last = found.strip("/").removeprefix(path.strip("/")).strip("/").split("/")
        folder = root
        for part in above:
            folders[folder][part] = _FOLDER
            folder = join(folder, part)
            folders.setdefault(folder, {})
        if last:
            folders[folder].setdefault(last, _FOLDER if found.endswith("/") else details)
    access = current_access()
    access.listings.update(folders)
    access.trees.append(root)


def list_common_prefix(folders: list[str]) -> list[str]:
    """List many folders of an object store at once. Returns those that still need a request."""
    unlisted = [folder for folder in folders if not _is_in_a_listed_tree(folder)]
    in_stores = [folder for folder in unlisted if not is_http(folder)]
    levels = zip(*(folder.split("/") for folder in in_stores))
    common = "/".join(level[0] for level in takewhile(lambda level: len(set(level)) == 1, levels))
    if len(in_stores) > _FOLDERS_WORTH_A_TREE and common.partition("://")[2]:
        with suppress(PermissionError):
            _list_prefix(common)
            return [folder for folder in unlisted if is_http(folder)]
    return unlisted
