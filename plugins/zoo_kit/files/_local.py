"""The backends for files on this machine, and for bytes or an open file that the user has passed."""

import errno
import io
import os
import stat
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from typing import IO, Any, BinaryIO, TypeGuard

from zoo_core import OptionError
from zoo_kit.errors import outside_kind
from zoo_kit.files._access import current_access
from zoo_kit.files._backend import Backend, Fingerprint, Listing, Ranges
from zoo_kit.files._paths import PATH_TYPES, PathLike, absolute

Readable = PathLike | bytes | bytearray | memoryview | IO[bytes]
_BYTES_TYPES = (bytes, bytearray, memoryview)


class LocalPath(Backend):
    def open(self, *, fills_cache: bool = True) -> BinaryIO:
        self._require_a_file()
        return open(self.path, "rb")

    def read(self) -> bytes:
        self._require_a_file()
        with io.FileIO(self.path) as file:  # A buffer would double the cost of a small file.
            return file.readall()

    def _require_a_file(self) -> None:
        mode = os.stat(self.path).st_mode
        if not stat.S_ISREG(mode):  # Opening a pipe would wait for ever.
            code = errno.EISDIR if stat.S_ISDIR(mode) else errno.ESPIPE
            raise OSError(code, os.strerror(code), self.path)

    def exists(self) -> bool:
        return self._status() is not None

    def is_folder(self) -> bool:
        status = self._status()
        return status is not None and stat.S_ISDIR(status.st_mode)

    def entries(self) -> Listing:
        folders: list[str] = []
        files: list[str] = []
        with os.scandir(self.path) as entries:
            for entry in entries:
                try:
                    names = folders if entry.is_dir() else files
                except OSError as error:  # A link may point at itself.
                    if _is_disk_failure(error):
                        raise
                    names = files
                names.append(entry.name)
        return Listing(folders, files)

    def fingerprint(self) -> Fingerprint | None:
        status = self._status()
        if status is None:
            return None
        if stat.S_ISDIR(status.st_mode):
            raise IsADirectoryError(errno.EISDIR, "a folder")
        return Fingerprint.of(status)

    def archive_stamp(self) -> str | None:
        status = self._status()
        if status is None or not stat.S_ISREG(status.st_mode):
            return None
        return Fingerprint.of(status).stamp

    def _status(self) -> os.stat_result | None:
        """Return `None` for an absent file. A failure of the disk shows no absence, and is raised.

        A path that permissions hide counts as absent, as tables often name other users' folders.
        """
        try:
            return os.stat(self.path)
        except (OSError, ValueError) as error:
            if _is_disk_failure(error):
                raise
            return None


def _is_disk_failure(error: Exception) -> bool:
    return outside_kind(error) is not None and not isinstance(error, PermissionError)


def is_denied(path: str) -> bool:
    """Whether permissions hide if the file exists."""
    try:
        os.stat(path)
    except (OSError, ValueError) as error:
        return isinstance(error, PermissionError)
    return False


def paths_except_links(folder: str) -> Iterator[str]:
    """The paths in a folder that surely exist. A link may lead nowhere."""
    with suppress(OSError, ValueError), os.scandir(folder) as entries:
        for entry in entries:
            if not entry.is_symlink():
                yield entry.path


class GivenFile(LocalPath):
    """A path that `named` has made up. It can be opened, but no other operation finds it."""

    def open(self, *, fills_cache: bool = True) -> BinaryIO:
        return current_access().given[self.path]()

    read = Backend.read


def is_readable(source: object) -> TypeGuard[Readable]:
    return isinstance(source, (*PATH_TYPES, *_BYTES_TYPES)) or hasattr(source, "read")


@contextmanager
def named(source: Readable) -> Iterator[str]:
    """Give any source a path, which is valid in this block and for a video that is opened in it.

    Each open of that path has its own position, and closing it leaves the user's file open.
    """
    file: Any = source
    if isinstance(source, _BYTES_TYPES):
        path, file = "<bytes>", io.BytesIO(source)
    elif hasattr(source, "read") and not isinstance(source, PATH_TYPES):
        path = "<file>"
        if isinstance(getattr(file, "name", None), str):
            path += f"/{os.path.basename(file.name)}"
    else:
        yield absolute(file)
        return
    try:
        if not isinstance(file.read(0), bytes):
            raise ValueError("it is open for text")
        ranges = Ranges.of(file, path)
    except (OSError, ValueError, AttributeError) as error:
        raise OptionError(
            f"{path}: a file must be open, binary and seekable ({error}); "
            "otherwise read it and pass its bytes"
        ) from None
    lock = threading.Lock()

    def read(start: int, stop: int) -> bytes:
        with lock:
            return ranges.read(start, stop)

    with replace(current_access(), given={path: Ranges(read, ranges.size).file}).entered():
        yield path
