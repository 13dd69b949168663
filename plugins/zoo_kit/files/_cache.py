"""`cache_dir`: whole remote files on a local disk, within a bound, shared by many processes."""

import hashlib
import logging
import math
import os
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

import filelock

from zoo_kit._heartbeat import beat, waiting
from zoo_kit.check import from_environment
from zoo_kit.files import _remote as remote
from zoo_kit.files._access import current_access
from zoo_kit.files._download import Download
from zoo_kit.files._errors import StoreDown
from zoo_kit.files._signatures import without_signature

_log = logging.getLogger("zoo")

_FOLDER, _DEFAULT_BYTES, _CHUNK = "zoo-files-v1", 50 * 2**30, 2**23
ABANDONED_SECONDS = 3600

_all_used_since: dict[Path, float] = {}
"""For a full cache, a time after which each of its files was used. It saves a scan at each miss."""


def cache_folder() -> Path:
    """For what is learnt about files, which is never kept beside them."""
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "zoo")


def digest(text: str) -> str:
    return hashlib.sha256(text.encode(errors="surrogateescape")).hexdigest()[:40]


def key_of(path: str) -> str:
    """The same path may name another file at another endpoint."""
    options = current_access().settings.options
    store = options.get("endpoint_url") or options.get("client_kwargs", {}).get("endpoint_url")
    return digest(f"{without_signature(path)} at {store or options.get('endpoint')}")


def _held(url: str) -> list[Path]:
    cache, key = current_access().settings.cache_dir, key_of(url)
    return list(Path(cache, _FOLDER, key[:3]).glob(f"{key}.*")) if cache else []


def holds(url: str) -> bool:
    return bool(_held(url))


def version_tag(url: str) -> str:
    """Names the file's version. If the store is down, it is that of the cached copy."""
    held = _held(url)
    try:
        return digest(str(remote.version(url, once=bool(held))))[:12]
    except StoreDown:
        if held:
            return held[0].suffix[1:]
        raise


def open_cached(
    url: str, tag: str | None = None, *, idle_since: float | None = math.inf
) -> BinaryIO | None:
    """`None` without a cache, or for a file that it cannot hold.

    To make room, only files that were last used before the time `idle_since` are removed. With
    `None`, nothing is fetched.
    """
    if (folder := current_access().settings.cache_dir) is None:
        return None
    cache, key = Path(folder, _FOLDER), key_of(url)
    path = cache / key[:3] / f"{key}.{tag or version_tag(url)}"
    if (file := _open(path)) or idle_since is None:
        return file
    bound = from_environment("ZOO_CACHE_BYTES", _DEFAULT_BYTES)
    if remote.version(url).size > bound or idle_since <= _all_used_since.get(cache, -math.inf):
        return None
    source = remote.download(url)
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with locked(cache / f"{key[:3]}.lock"):  # Other processes wait, and do not fetch it too.
            if file := _open(path):
                return file
            if not _reserve(part := cache / f"{key}.part", source.size, bound, idle_since, url):
                return None
            return _fill(part, source, path)
    except OSError as error:
        if not error.errno:  # The store failed, not the local disk.
            raise
        _log.warning("cannot use the cache in %s: %s", cache, error)
        return None


@contextmanager
def locked(path: Path) -> Iterator[None]:
    """Waiting for another process is no hang."""
    lock = filelock.FileLock(path)
    while not lock.is_locked:
        beat()
        with waiting(), suppress(filelock.Timeout):
            lock.acquire(timeout=0.25, poll_interval=0.01)
    try:
        yield
    finally:
        lock.release()


def _open(path: Path) -> BinaryIO | None:
    """Once it is open, another process cannot take it away."""
    try:
        file = path.open("rb")
    except OSError:
        return None
    with suppress(OSError):
        os.utime(path)
    return file


def _fill(part: Path, source: Download, path: Path) -> BinaryIO | None:
    try:
        with part.open("r+b") as file:
            for start in range(0, source.size, _CHUNK):
                file.write(source(start, min(start + _CHUNK, source.size)))
        with locked(part.parent / "lock"):
            part.replace(path)
            return _open(path)
    finally:
        part.unlink(missing_ok=True)


def _remove(path: Path) -> bool:
    try:
        path.unlink(missing_ok=True)
    except PermissionError:  # Windows refuses while any process has it open.
        return False
    return True


def _reserve(part: Path, size: int, bound: int, idle_since: float, url: str) -> bool:
    """Makes an empty file of the download's size. A running total saves a scan for each."""
    counter = part.parent / "bytes"
    with locked(part.parent / "lock"):
        for stale in (part, *_held(url)):
            _remove(stale)
        try:
            total = int(counter.read_text())
        except (OSError, ValueError):
            total = bound
        if total + size > bound:
            total = _evict(part.parent, size, bound, idle_since)
        if fits := total + size <= bound:
            with part.open("wb") as file:
                file.truncate(size)
        counter.write_text(str(total + size * fits))
    return fits


def write_whole(path: Path, *parts: bytes) -> None:
    """Another process finds the old file or the new one, and a failure leaves nothing behind."""
    scratch = path.with_suffix(f".{uuid.uuid4().hex}")
    try:
        with scratch.open("wb") as file:
            file.writelines(parts)
        scratch.replace(path)
    finally:
        scratch.unlink(missing_ok=True)


def _evict(cache: Path, size: int, bound: int, idle_since: float) -> int:
    """The longest unused files go first. Gives the bytes that are left."""
    files = []
    for path in (*cache.glob("*/*"), *cache.glob("*.part")):
        with suppress(FileNotFoundError):
            files.append(((status := path.stat()).st_mtime, status.st_size, path))
    total = sum(held for _, held, _ in files)
    goal = bound if total + size <= bound else min(bound - size, 0.9 * bound)
    for used, held, path in sorted(files):
        is_idle = used < (time.time() - ABANDONED_SECONDS if path.suffix == ".part" else idle_since)
        if total > goal and is_idle and _remove(path):
            total -= held
    if total + size > bound and idle_since < math.inf:
        _all_used_since[cache] = idle_since
    return total
