"""The one cache on disk: a folder with a size limit, which many processes share.

Remote files are cached in the user's `cache_dir`. Indexes of videos and archives, and the shapes
of files, are cached in the user's cache folder, each as a `CacheEntry`.
"""

import hashlib
import logging
import math
import os
import time
import uuid
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import BinaryIO

import filelock
from xxhash import xxh3_64_hexdigest, xxh3_128, xxh3_128_hexdigest

from zoo_kit._process import beat, waiting
from zoo_kit.check import from_environment

ABANDONED_SECONDS = 3600
"""A file that has not been written or read for this long is no longer in use."""
_PARTIAL = ".part"
_DISK_BLOCK = 4096
_DEFAULT_INDEX_BYTES = 8 * 2**30
_WORTH_MAPPING = 2**17
_DIGEST_LENGTH = 40
_CHECKSUM_BYTES = 16

_all_used_since: dict[str, float] = {}
"""For each full cache, a time after which all of its files were used. It saves a scan at each miss."""


def digest(text: str) -> str:
    return hashlib.sha256(text.encode(errors="surrogateescape")).hexdigest()[:_DIGEST_LENGTH]


@dataclass(frozen=True)
class DiskCache:
    """Holds one version of each key, and evicts the least recently used files when it is full.

    A key is a hash, and all keys have one length. A version is any text that a file name can end with.
    """

    folder: str
    max_bytes: int

    def path(self, key: str, version: str) -> str:
        return f"{self.folder}/{key[:3]}/{key}.{version}"

    def has(self, key: str, version: str) -> bool:
        return os.path.exists(self.path(key, version))

    def files_of(self, key: str) -> list[Path]:
        """The complete files of a key, whatever their version."""
        return [path for path in self._all_files_of(key) if path.suffix != _PARTIAL]

    def open(self, key: str, version: str) -> BinaryIO | None:
        """Open a cached file, or return `None`. An open file stays readable if it is evicted."""
        path = self.path(key, version)
        try:
            file = open(path, "rb")  # noqa: SIM115
        except OSError:
            return None
        with suppress(OSError):
            os.utime(path)  # The modification time records the last use.
        return file

    def may_fit(self, size: int, idle_since: float = math.inf) -> bool:
        """Whether it is worth trying to `write` a file of this size."""
        is_all_in_use = idle_since <= _all_used_since.get(self.folder, -math.inf)
        return _disk_bytes(size) <= self.max_bytes and not is_all_in_use

    def write(
        self,
        key: str,
        version: str,
        size: int,
        chunks: Iterable[bytes | memoryview],
        idle_since: float = math.inf,
    ) -> None:
        """Store `size` bytes atomically, if there is room.

        To make room, only files that were last used before the time `idle_since` are evicted.
        """
        if not self.may_fit(size, idle_since):
            return
        path = Path(self.path(key, version))
        partial = Path(f"{path}.{uuid.uuid4().hex}{_PARTIAL}")
        path.parent.mkdir(parents=True, exist_ok=True)
        self.remove(key)
        try:
            with partial.open("wb") as file:
                file.truncate(size)  # Any scan of the folder now counts it at its full size.
                if not self._make_room(size, idle_since):
                    return
                file.writelines(chunks)
            with suppress(FileNotFoundError):  # A later writer of this key has taken over.
                partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)

    def remove(self, key: str) -> None:
        for path in self._all_files_of(key):
            _remove(path)

    def locked(self, key: str) -> AbstractContextManager[None]:
        """Hold this while making a key's content, so that other processes wait and do not repeat it."""
        os.makedirs(self.folder, exist_ok=True)
        return _locked(f"{self.folder}/{key[:3]}.lock")

    def _all_files_of(self, key: str) -> list[Path]:
        folder = Path(self.folder, key[:3])
        try:
            return [folder / name for name in os.listdir(folder) if name.startswith(key)]
        except OSError:
            return []

    def _make_room(self, size: int, idle_since: float) -> bool:
        """Count a new file, evict others if need be, and return whether it fits.

        The ledger has a byte for each disk block in use. Any process can append to it without a
        lock, so only a full cache costs a lock and a scan.
        """
        with open(f"{self.folder}/blocks", "ab", buffering=0) as ledger:
            is_new = ledger.tell() == 0
            ledger.write(bytes(_blocks(size)))
            if not is_new and ledger.tell() * _DISK_BLOCK <= self.max_bytes:
                return True
            with _locked(f"{self.folder}/lock"):
                total = self._evict(size, idle_since)
                ledger.truncate(_blocks(total))
        if total > self.max_bytes and idle_since < math.inf:
            _all_used_since[self.folder] = idle_since
        return total <= self.max_bytes

    def _evict(self, size: int, idle_since: float) -> int:
        """Bring the folder within its limit if possible, and return the bytes that are in use."""
        found = []
        for path in Path(self.folder).glob("*/*"):
            beat()
            with suppress(FileNotFoundError):
                status = path.stat()
                found.append((status.st_mtime, _disk_bytes(status.st_size), path))
        total = sum(used_bytes for _, used_bytes, _ in found)
        # Apart from the new file, a tenth of the cache is freed, so that the next writes need no scan.
        goal = min(self.max_bytes, 0.9 * self.max_bytes + _disk_bytes(size))
        for last_use, used_bytes, path in sorted(found):
            if total <= goal:
                break
            if path.suffix == _PARTIAL:
                is_idle = last_use < time.time() - ABANDONED_SECONDS
            else:
                is_idle = last_use < idle_since
            if is_idle and _remove(path):
                total -= used_bytes
        return total


def _disk_bytes(size: int) -> int:
    return max(size, _DISK_BLOCK)


def _blocks(size: int) -> int:
    return math.ceil(_disk_bytes(size) / _DISK_BLOCK)


def _remove(path: Path) -> bool:
    try:
        path.unlink(missing_ok=True)
    except PermissionError:  # Windows refuses while any process has the file open.
        return False
    return True


@contextmanager
def _locked(path: str) -> Iterator[None]:
    """Hold a file lock, and send heartbeats while waiting for it."""
    lock = filelock.FileLock(path)
    while not lock.is_locked:
        beat()
        with waiting(), suppress(filelock.Timeout):
            lock.acquire(timeout=0.25, poll_interval=0.01)
    try:
        yield
    finally:
        lock.release()


class CacheEntry:
    """Bytes in the user's cache folder that describe one version of a file, such as its index.

    `name` says what they are, in which format, and of which file. `version` is usually the stamp
    of the file's fingerprint. No method raises if the folder is unusable: the entry is then absent.
    """

    def __init__(self, name: str, version: str = "") -> None:
        home = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
        max_bytes = from_environment("ZOO_INDEX_BYTES", _DEFAULT_INDEX_BYTES)
        if home.startswith("~"):  # The user has no home folder.
            max_bytes = 0
        self._cache = DiskCache(f"{home}/zoo/indexes-v1", max_bytes)
        self._key = xxh3_128_hexdigest(name.encode(errors="surrogateescape"))
        self._version = xxh3_64_hexdigest(version.encode(errors="surrogateescape"))

    def exists(self) -> bool:
        return self._cache.has(self._key, self._version)

    def read(self) -> memoryview | None:
        """Return the bytes, or `None` if they are absent, damaged or of another version."""
        if not self._cache.max_bytes:
            return None
        file = self._cache.open(self._key, self._version)
        if file is None:
            return None
        try:
            with file:
                content = _content_of(file)
        except OSError:
            return None
        checksum, data = content[:_CHECKSUM_BYTES], content[_CHECKSUM_BYTES:]
        return data if checksum == self._checksum(data) else None

    def write(self, data: bytes | memoryview) -> None:
        chunks = [self._checksum(data), data]
        with _warning_if_unusable():
            self._cache.write(self._key, self._version, sum(map(len, chunks)), chunks)

    def remove(self) -> None:
        with suppress(OSError):
            self._cache.remove(self._key)

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Hold this while making the bytes, so that other processes wait and then read them."""
        with ExitStack() as stack:
            if self._cache.max_bytes:
                with _warning_if_unusable():
                    stack.enter_context(self._cache.locked(self._key))
            yield

    def _checksum(self, data: bytes | memoryview) -> bytes:
        hasher = xxh3_128(f"{self._key} {self._version}".encode())
        hasher.update(data)
        return hasher.digest()


def _content_of(file: BinaryIO) -> memoryview:
    """Read a whole file. A large one is mapped, so that all processes share its memory."""
    if os.fstat(file.fileno()).st_size <= _WORTH_MAPPING:
        return memoryview(file.read())
    import pyarrow as pa  # Python's own `mmap` would keep a file descriptor open.

    with pa.memory_map(file.name) as mapped:
        return memoryview(mapped.read_buffer()).cast("B")


@contextmanager
def _warning_if_unusable() -> Iterator[None]:
    try:
        yield
    except (OSError, NotImplementedError) as error:  # Some file systems have no locks.
        _warn_once(getattr(error, "strerror", None) or str(error))


@cache
def _warn_once(cause: str) -> None:
    logging.getLogger("zoo").warning("indexes and shapes are not cached: %s", cause)
