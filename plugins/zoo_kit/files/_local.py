"""Local files."""

import errno
import os
import stat
from typing import BinaryIO, NamedTuple

from zoo_kit._blame import outside_kind


class Fingerprint(NamedTuple):
    """What a file's metadata says of its content. `files.fingerprint` gives it for any path."""

    size: int
    stamp: str
    """Differs whenever the content may have changed. It can be part of a file name."""
    is_reliable: bool = True
    """False for a URL with no ETag or date, whose stamp shows only a change of size."""

    @classmethod
    def of(cls, status: os.stat_result) -> "Fingerprint":
        # Tools can set the modification time back, but not the change time.
        return cls(status.st_size, f"{status.st_size}-{status.st_mtime_ns}+{status.st_ctime_ns}")


def without_change_time(stamp: str) -> str:
    """The part of a stamp that survives `chmod`, a new hard link and `rsync -a`."""
    return stamp.partition("+")[0]


Entries = dict[str, bool]
"""The names in a folder, and whether each is a folder."""


def open_binary(path: str) -> BinaryIO:
    mode = os.stat(path).st_mode
    if not stat.S_ISREG(mode):  # Opening a pipe would wait for ever.
        code = errno.EISDIR if stat.S_ISDIR(mode) else errno.ESPIPE
        raise OSError(code, os.strerror(code), path)
    return open(path, "rb")


def status(path: str) -> os.stat_result | None:
    """`None` for an absent file. A failure of the disk is raised, as it shows no absence.

    A path that may not be looked at counts as absent, as tables often name other users' folders.
    """
    try:
        return os.stat(path)
    except (OSError, ValueError) as error:
        if _is_disk_failure(error):
            raise
        return None


def is_denied(path: str) -> bool:
    """Whether permissions hide if the file exists."""
    try:
        os.stat(path)
    except (OSError, ValueError) as error:
        return isinstance(error, PermissionError)
    return False


def _is_disk_failure(error: Exception) -> bool:
    return outside_kind(error) is not None and not isinstance(error, PermissionError)


def entries(folder: str) -> Entries:
    with os.scandir(folder) as found:
        return {entry.name: _is_folder(entry) for entry in found}


def _is_folder(entry: os.DirEntry[str]) -> bool:
    try:
        return entry.is_dir()
    except OSError as error:  # A link may point at itself.
        if _is_disk_failure(error):
            raise
        return False


def certain_names(folder: str) -> set[str]:
    """Names that surely exist. A link may lead nowhere."""
    try:
        with os.scandir(folder) as found:
            return {entry.name for entry in found if not entry.is_symlink()}
    except (OSError, ValueError):
        return set()
