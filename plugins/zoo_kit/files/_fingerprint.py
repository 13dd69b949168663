"""Tells whether a file may have changed. Every cache, and all stored work, goes by this."""

import hashlib
import os
import zlib
from collections.abc import Sequence
from typing import BinaryIO

from zoo_kit._heartbeat import beat
from zoo_kit.files._archives import locate
from zoo_kit.files._backend import Fingerprint
from zoo_kit.files._bulk import each, list_folders_of
from zoo_kit.files._disk_cache import CacheEntry, digest
from zoo_kit.files._lookup import backend_of, is_folder, listing, open_binary
from zoo_kit.files._paths import is_url, join
from zoo_kit.files._remote import key_of

_HEAD_BYTES = 2**15
_REMOTE_HEAD_BYTES = 2**10
"""No more than a reader fetches anyway."""


def fingerprint(path: str) -> Fingerprint | None:
    """The fingerprint of a local file, a URL, an archive's member or a folder of frames.

    Returns `None` if the file is absent or cannot be reached. No content is read.
    """
    try:
        try:
            return backend_of(path).fingerprint()
        except IsADirectoryError:
            return _of_folder(path)
    except OSError:
        return None


def fingerprints(paths: Sequence[str]) -> list[Fingerprint | None]:
    """The `fingerprint` of each path, with few requests."""
    list_folders_of(paths)
    return each(fingerprint, paths)


def _of_folder(folder: str) -> Fingerprint:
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
    if is_folder(path) and not _is_an_archive(path):
        names = listing(path).files
        return digest("/".join(f"{name}/{content_hash(join(path, name))}" for name in names))
    hasher = hashlib.sha256()
    with open_binary(path) as file:
        for chunk in iter(lambda: file.read(2**22), b""):
            hasher.update(chunk)
            beat()
    return hasher.hexdigest()[:40]


def _is_an_archive(path: str) -> bool:
    inside = locate(path, itself=True)
    return inside is not None and not inside.name


class KeptIndex:
    """Cached bytes that belong to one version of an open file.

    `kind` names the reader and the format of the bytes.
    """

    def __init__(self, kind: str, path: str, file: BinaryIO) -> None:
        self.version: str | None = None
        """Differs once the file has changed. It is `None` if that cannot be told."""
        self._entry: CacheEntry | None = None
        if getattr(file, "name", None) == path:  # The path may name a newer file by now.
            found: Fingerprint | None = Fingerprint.of(os.fstat(file.fileno()))
        else:
            found = None if path.startswith("<") else fingerprint(path)
        if found and found.is_reliable:
            # The reader needs the first bytes anyway, and they show changes that coarse dates miss.
            file.seek(0)
            head = file.read(_REMOTE_HEAD_BYTES if is_url(path) else _HEAD_BYTES)
            name = f"{kind} {key_of(path)}"
            self.version = f"{name} {found.stamp} {zlib.crc32(head)}"
            self._entry = CacheEntry(name, self.version)

    def read(self) -> bytes | None:
        """Return the bytes, or `None` if nothing intact is cached for this version."""
        data = self._entry.read() if self._entry else None
        return None if data is None else bytes(data)

    def write(self, data: bytes) -> None:
        """Cache the bytes. If the cache folder cannot be written, nothing happens."""
        if self._entry:
            self._entry.write(data)

    def forget(self) -> None:
        if self._entry:
            self._entry.remove()
