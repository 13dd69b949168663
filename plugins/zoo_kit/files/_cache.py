"""The option `cache_dir`: whole remote files on a local disk."""

import logging
import math
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO

from zoo_kit.check import from_environment
from zoo_kit.files import _remote as remote
from zoo_kit.files._access import current_access
from zoo_kit.files._disk_cache import DiskCache, digest
from zoo_kit.files._errors import StoreDown
from zoo_kit.files._local import Fingerprint
from zoo_kit.files._signatures import without_signature

_log = logging.getLogger("zoo")

_DEFAULT_BYTES = 50 * 2**30
_CHUNK_BYTES = 2**23


def key_of(path: str) -> str:
    """The name of a file in any cache. It includes the endpoint, which may give a URL another file."""
    options = current_access().settings.options
    store = options.get("endpoint_url") or options.get("client_kwargs", {}).get("endpoint_url")
    return digest(f"{without_signature(path)} at {store or options.get('endpoint')}")


def _disk_cache() -> DiskCache | None:
    folder = current_access().settings.cache_dir
    if folder is None:
        return None
    return DiskCache(f"{folder}/zoo-files-v1", from_environment("ZOO_CACHE_BYTES", _DEFAULT_BYTES))


def _cached_files(url: str) -> list[Path]:
    cache = _disk_cache()
    return cache.files_of(key_of(url)) if cache else []


def holds(url: str) -> bool:
    return bool(_cached_files(url))


def fingerprint(url: str) -> Fingerprint:
    """The fingerprint of a remote file, or of its cached copy while the store is down."""
    cached = _cached_files(url)
    try:
        return remote.fingerprint(url, once=bool(cached))
    except StoreDown:
        for path in cached:
            with suppress(FileNotFoundError):
                return Fingerprint(path.stat().st_size, path.suffix[1:])
        raise


def open_cached(
    url: str, stamp: str | None = None, *, idle_since: float | None = math.inf
) -> BinaryIO | None:
    """Open the cached copy of a file, and fetch it first if need be.

    Returns `None` without a cache, or if the file does not fit. To make room, only files that were
    last used before the time `idle_since` are evicted. If that is `None`, nothing is fetched.
    """
    cache = _disk_cache()
    if cache is None:
        return None
    key = key_of(url)
    stamp = stamp or fingerprint(url).stamp
    file = cache.open(key, stamp)
    if file or idle_since is None:
        return file
    if not cache.may_fit(remote.fingerprint(url).size, idle_since):
        return None
    source = remote.download(url)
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
