"""Tells whether a file may have changed. Every cache, and all stored work, goes by this."""

import hashlib
from collections.abc import Sequence

from zoo_kit._process import beat
from zoo_kit.files._archives import locate
from zoo_kit.files._backend import Fingerprint
from zoo_kit.files._bulk import each, list_folders_of
from zoo_kit.files._disk_cache import digest
from zoo_kit.files._lookup import backend_of, is_folder, listing, open_binary
from zoo_kit.files._paths import join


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
