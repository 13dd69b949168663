"""Local files."""

import errno
import os
import stat
from typing import BinaryIO, NamedTuple


class Version(NamedTuple):
    size: int
    stamp: str
    """Changes when the file does."""

    def __str__(self) -> str:
        return f"{self.size} {self.stamp}"


Entries = dict[str, bool]
"""The names in a folder, and whether each is a folder."""


def open_binary(path: str) -> BinaryIO:
    mode = os.stat(path).st_mode
    if not stat.S_ISREG(mode):  # Opening a pipe would wait for ever.
        code = errno.EISDIR if stat.S_ISDIR(mode) else errno.ESPIPE
        raise OSError(code, os.strerror(code), path)
    return open(path, "rb")


def version(path: str) -> Version | None:
    try:
        status = os.stat(path)
    except (OSError, ValueError):
        return None
    return Version(status.st_size, str(status.st_mtime_ns))


def entries(folder: str) -> Entries:
    with os.scandir(folder) as found:
        return {entry.name: _is_folder(entry) for entry in found}


def _is_folder(entry: os.DirEntry[str]) -> bool:
    try:
        return entry.is_dir()
    except OSError:  # A link that points at itself.
        return False


def certain_names(folder: str) -> set[str]:
    """Names that surely exist. A link may lead nowhere."""
    try:
        with os.scandir(folder) as found:
            return {entry.name for entry in found if not entry.is_symlink()}
    except (OSError, ValueError):
        return set()
