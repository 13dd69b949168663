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
from itertools import takewhile
from pathlib import Path
from typing import Any, BinaryIO
from urllib.parse import unquote, urljoin, urlsplit

from zoo_kit import media
from zoo_kit.check import from_environment
from zoo_kit.files._access import current_access
from zoo_kit.files._backend import Backend, BlockCache, Fingerprint, Ranges, range_file
from zoo_kit.files._credentials import without_signature
from zoo_kit.files._disk_cache import ABANDONED_SECONDS, DiskCache, digest
from zoo_kit.files._errors import StoreDown, Unreachable, changed
from zoo_kit.files._http import Details, sent_a_page, stamps_of
from zoo_kit.files._paths import is_http, join, name, parent, relative
from zoo_kit.files._retries import request
from zoo_kit.files._stores import Download, details_of, fetcher, file_system

_log = logging.getLogger("zoo")

Folder = dict[str, Details]
"""The details of each entry, by its name."""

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
    def open(self, *, fills_cache: bool = True) -> BinaryIO:
        cached = _open_cached(self.path, idle_since=math.inf if fills_cache else None)
        if cached:
            return cached
        source = _download(self.path)
        blocks = current_access().once("blocks", self.path, lambda: BlockCache(source, source.size))
        return range_file(blocks, source.size)

    def exists(self) -> bool:
        listed = _from_listing(self.path)
        if listed is not None:
            return bool(listed)
        try:
            _details(self.path)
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

    def entries(self) -> dict[str, bool]:
        folder = self.path
        if _is_in_a_listed_tree(folder):
            listed = current_access().listings.get(folder, {})
        else:
            listed = try_listing(folder)
        if is_http(folder) and not listed:
            tables = _usual_tables_in(folder)
            if listed is None and not tables:
                with suppress(FileNotFoundError):
                    _list(folder)  # This raises if access is denied.
            return dict.fromkeys(tables, False)
        if listed is None:
            listed = _list(folder)  # This raises the store's error.
        return {entry: _is_folder(details) for entry, details in listed.items()}

    def list_tree(self) -> None:
        _list_prefix(self.path)  # The listings of its folders then need no request.

    def fingerprint(self) -> Fingerprint:
        if not self._has_extension() and self.is_folder():
            raise IsADirectoryError(errno.EISDIR, "a folder")
        return _fingerprint(self.path)

    def archive_stamp(self) -> str | None:
        url, access = self.path, current_access()
        access.details.setdefault(url, None)
        try:
            stamp = _fingerprint(url).stamp
            if _cached_files(url) or not _details(url).get("is_a_page"):
                return stamp
            access.refusals[url] = str(sent_a_page(url))
        except StoreDown:
            raise
        except Unreachable as error:  # Some stores refuse a folder, and give the files in it.
            access.refusals[url] = str(error)
        except (FileNotFoundError, IsADirectoryError):
            pass
        return None

    @contextmanager
    def open_archive(self, stamp: str, *, fills_cache: bool) -> Iterator[Ranges]:
        idle_since = _start_of_shard_group() if fills_cache else None
        cached = _open_cached(self.path, stamp, idle_since=idle_since)
        if cached:
            with cached:
                yield Ranges.of(cached, self.path)
            return
        if _fingerprint(self.path).stamp != stamp:
            raise changed(self.path)
        source = _download(self.path)
        yield Ranges(source, source.size, is_remote=True)


def _is_folder(details: Details) -> bool:
    return details.get("type") == "directory"


def _details(url: str, *, once: bool = False) -> Details:
    """A file's size and stamps, from its folder's listing or else from the store."""
    listed = _from_listing(url)
    if listed == {}:
        raise FileNotFoundError(errno.ENOENT, "not found")
    if listed and listed.get("size") is not None:
        return listed
    access = current_access()
    details: Details = access.details.get(url) or access.once(
        "details", url, lambda: request(url, lambda: details_of(url), once=once)
    )
    if url in access.details:
        access.details[url] = details
    return details


def _file_details(url: str, *, once: bool = False) -> Details:
    details = _details(url, once=once)
    if _is_folder(details):
        raise IsADirectoryError(errno.EISDIR, "a folder")
    return details


def _download(url: str) -> Download:
    return current_access().once("download", url, lambda: Download(url, _file_details(url)))


def _fingerprint(url: str) -> Fingerprint:
    """The fingerprint of a remote file, or of its cached copy while the store is down."""
    cached = _cached_files(url)
    try:
        details = _file_details(url, once=bool(cached))
    except StoreDown:
        for path in cached:
            with suppress(FileNotFoundError):
                return Fingerprint(path.stat().st_size, path.suffix[1:])
        raise
    size = details.get("size") or 0
    etag_or_date = next(iter(stamps_of(details).values()), "")
    return Fingerprint(size, digest(f"{size} {etag_or_date}")[:12], bool(etag_or_date))


def _from_listing(url: str) -> Details | None:
    """A path's details if its folder was listed, empty if it is absent, or `None` if unknown."""
    folder = parent(url)
    listed = current_access().listings.get(folder, {} if _is_in_a_listed_tree(folder) else None)
    if listed is None or ".." in url.split("/"):
        return None
    if is_http(url):  # An index page need not be complete.
        return listed.get(name(url))
    return listed.get(name(url), {})


def _is_in_a_listed_tree(folder: str) -> bool:
    """Whether a prefix above the folder was listed, so that a folder with no listing is empty."""
    return any(relative(folder, tree) is not None for tree in current_access().trees)


def try_listing(folder: str) -> Folder | None:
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


def _list(folder: str) -> Folder:
    if is_http(folder):
        page_url = join(folder, "")
        page = request(folder, lambda: fetcher(page_url, {})(0, None))
        return _entries_of_page(page_url, page.data.decode(errors="replace"))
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


def _entries_of_page(folder: str, page: str) -> Folder:
    """The entries of an index page, which are its links that lead one step down."""
    entries: Folder = {}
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
            if _details(join(folder, table)).get("is_a_page"):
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
    folders: dict[str, Folder] = {root: {}}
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


def _cached_files(url: str) -> list[Path]:
    cache = _disk_cache()
    return cache.files_of(key_of(url)) if cache else []


def _start_of_shard_group() -> float:
    """Archives used since this time stay in a full cache, or else each clip would fetch a shard."""
    start = current_access().shard_turn
    if start is None:
        return (time.time() // ABANDONED_SECONDS - 1) * ABANDONED_SECONDS
    return start


def _open_cached(
    url: str, stamp: str | None = None, *, idle_since: float | None
) -> BinaryIO | None:
    """Open a file's copy in `cache_dir`, and fetch it first if need be.

    Returns `None` without a cache, or if the file does not fit. To make room, only files that were
    last used before the time `idle_since` are evicted. If that is `None`, nothing is fetched.
    """
    cache = _disk_cache()
    if cache is None:
        return None
    key = key_of(url)
    stamp = stamp or _fingerprint(url).stamp
    file = cache.open(key, stamp)
    if file or idle_since is None:
        return file
    if not cache.may_fit(_fingerprint(url).size, idle_since):
        return None
    source = _download(url)
    starts = range(0, source.size, _CHUNK_BYTES)
    chunks = (source(start, min(start + _CHUNK_BYTES, source.size)) for start in starts)
    try:
        with cache.locked(key):
            file = cache.open(key, stamp)  # Another process may have fetched it meanwhile.
            return file or cache.write(key, stamp, source.size, chunks, idle_since)
    except OSError as error:
        if not error.errno:  # The store has failed, and not the local disk.
            raise
        _log.warning("cannot use the cache in %s: %s", cache.folder, error)
        return None
