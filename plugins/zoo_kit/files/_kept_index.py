"""What a reader has learnt about a file, kept in the cache folder for the next time it is opened."""

import logging
import os
import zlib
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import BinaryIO

from zoo_kit.check import from_environment
from zoo_kit.files._cache import cache_folder, digest, key_of, write_whole
from zoo_kit.files._lookup import version
from zoo_kit.files._paths import is_url

_FOLDER, _DEFAULT_BYTES = "indexes-v1", 2 * 2**30
_HEAD_BYTES, _REMOTE_HEAD_BYTES = 2**15, 2**10
"""Of a remote file, only what a reader fetches anyway."""
_DISK_BLOCK = 4096
_LEDGER = "blocks"
"""This file has a byte for each block in use. Any process can append to it, and none needs a lock."""


class KeptIndex:
    """Bytes that belong to one version of an open file. `kind` names the reader and its format."""

    def __init__(self, kind: str, path: str, file: BinaryIO) -> None:
        self._name = digest(f"{kind} {key_of(path)}")
        stamp = _stamp(path, file)
        self.version = stamp and f"{self._name} {stamp}"
        """Differs once the file has changed. `None` where that cannot be told, and nothing is kept."""

    def read(self) -> bytes | None:
        """`None` if nothing whole is kept for this version."""
        with suppress(OSError, RuntimeError):
            if self.version and _bound():
                with open(self._place(), "rb") as file:
                    checksum, data = file.read(len(digest(""))), file.read()
                return data if checksum == self._checksum(data) else None
        return None

    def write(self, data: bytes) -> None:
        """If the folder cannot be written, the next open is a first one again."""
        content = self._checksum(data) + data
        if not self.version or _blocks(len(content)) > (room := _bound() // _DISK_BLOCK):
            return
        try:
            place = Path(self._place())
            place.parent.mkdir(parents=True, exist_ok=True)
            _reserve(place.parents[1], _blocks(len(content)), room)
            write_whole(place, content)
        except (OSError, RuntimeError) as error:
            _say_once(getattr(error, "strerror", None) or str(error))

    def forget(self) -> None:
        with suppress(OSError, RuntimeError):
            os.unlink(self._place())

    def _place(self) -> str:
        return f"{cache_folder()}/{_FOLDER}/{self._name[:2]}/{self._name}"

    def _checksum(self, data: bytes) -> bytes:
        return digest(f"{self.version} {len(data)} {zlib.crc32(data)}").encode()


def _stamp(path: str, file: BinaryIO) -> str | None:
    if isinstance(name := getattr(file, "name", None), str) and is_url(path):
        mark = os.path.basename(name)  # A copy in `cache_dir` is named after its version.
    elif name == path:  # Unlike the time of modification, that of change cannot be set back.
        status = os.fstat(file.fileno())
        mark = f"{status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}"
    elif not path.startswith("<") and (found := version(path)) and found.stamp:
        mark = str(found)
    else:
        return None
    file.seek(0)
    head = file.read(_REMOTE_HEAD_BYTES if is_url(path) else _HEAD_BYTES)
    return f"{mark} {zlib.crc32(head)}"


def _bound() -> int:
    return from_environment("ZOO_INDEX_BYTES", _DEFAULT_BYTES)


def _blocks(size: int) -> int:
    return -(-size // _DISK_BLOCK)


def _reserve(folder: Path, blocks: int, room: int) -> None:
    """When the folder is full, the oldest indexes go, until a fifth of it is free."""
    with open(folder / _LEDGER, "ab") as ledger:
        if ledger.tell() + blocks > room:
            ledger.truncate(0)  # So that other processes do not start on the same work.
            blocks += _evict(folder, min(room - blocks, room * 4 // 5))
        ledger.write(bytes(blocks))


def _evict(folder: Path, goal: int) -> int:
    """Gives the blocks that are left."""
    files = []
    for path in folder.glob("*/*"):
        with suppress(FileNotFoundError):
            files.append(((status := path.stat()).st_mtime_ns, _blocks(status.st_size), path))
    total = sum(blocks for _, blocks, _ in files)
    for _, blocks, path in sorted(files):
        if total > goal:
            path.unlink(missing_ok=True)
            total -= blocks
    return total


@cache
def _say_once(cause: str) -> None:
    logging.getLogger("zoo").warning("the indexes of videos are not cached: %s", cause)
