"""Errors, and whether a failure is the fault of a file or of the machine, the network or the process."""

import errno
import importlib
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from types import ModuleType
from typing import Self

from zoo_core import DecodeError, MetadataError, OptionError, PluginError, ZooError
from zoo_core._errors import FrameTooSmall, describe, suggestion, warn, without_secrets

__all__ = [
    "CutOff", "FrameTooSmall", "RootError", "Unfit", "Unsupported", "describe", "require",
    "suggestion", "warn",
]  # fmt: skip

UNREACHABLE = "unreachable"
"""The store, the disk or the machine did not give the file's bytes."""
UNSUPPORTED = "unsupported"
"""Reading the file needs another codec, reader or option, or a higher limit."""
KILLED = "killed"
"""The process that read the file was ended from outside, as when memory runs out."""

ABSENT = (errno.ENOENT, errno.ENOTDIR, errno.ELOOP, errno.ENAMETOOLONG)
"""The system's errors for a path that leads to no file."""
# A damaged file can make a parser seek to any position, which gives one of the last two.
_CAUSED_BY_THE_FILE = (*ABSENT, errno.EISDIR, errno.ESPIPE, errno.EINVAL, errno.EOVERFLOW)
# Torch, OpenCV, Pillow and `threading` have no class of error for a shortage.
_SHORTAGE = re.compile(
    "allocate memory|out of memory|insufficient memory|bad_alloc|start new thread", re.IGNORECASE
)
_MAX_CHAIN_LENGTH = 8


class MissingFile(DecodeError):
    kind = "missing"


class EmptyFile(DecodeError):
    kind = "empty"


class CutOff(DecodeError):
    """The file ends before its content does."""

    kind = "cut-off"


class Unsupported(DecodeError):
    """The file may be intact, but needs another codec, reader or option, or a higher limit."""

    kind = UNSUPPORTED


class Unfit(DecodeError):
    """The file is intact, but is not what its row needs, as when it has no video stream."""

    kind = "metadata"


class RootError(MetadataError, OptionError):
    """`root` holds no such dataset. Either the argument or the folder may be at fault."""


class FileError(DecodeError, OSError):
    """A failure of a store or an archive. It names its file, as it is raised deep inside a reader."""

    @classmethod
    def of(cls, path: str, cause: str) -> Self:
        error = cls(f"{path}: {cause}")
        error.strerror = without_secrets(cause)
        return error

    def __str__(self) -> str:
        return str(self.args[0])


class Unreachable(FileError):
    """The store or the machine did not give the file, which may well be intact."""

    kind = UNREACHABLE


class Denied(Unreachable, PermissionError):
    """The store refused the credentials, as when a signature has expired."""


class StoreDown(Unreachable):
    """The store timed out or failed on its own side, at every attempt."""


class OutOfReach(MetadataError):
    """A store failed while files were being looked for."""

    kind = UNREACHABLE


class AccessDenied(OutOfReach):
    """A store refused to say whether a file exists. Some servers do so for every absent file."""


def require(module: str, purpose: str, extra: str) -> ModuleType:
    """Import an optional dependency of video-zoo, or say what to install."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise PluginError(
            f"{purpose} needs the package {module.partition('.')[0]}, which is in the extra "
            f"{extra!r} of video-zoo: run pip install '.[{extra}]' in its folder ({error})"
        ) from error


def is_files_fault(kind: str | None) -> bool:
    """Whether a problem of this kind is a reason to drop its file."""
    return kind not in (UNREACHABLE, UNSUPPORTED, KILLED)


def outside_cause(
    error: BaseException, earlier: BaseException | None = None
) -> tuple[str, BaseException] | None:
    """If a failure is not the file's fault, return its kind and the error that shows this.

    `earlier` is an exception that was being handled before the work began.
    """
    for cause in causes(error, earlier):
        kind = outside_kind(cause)
        if kind:
            return kind, cause
    return None


def is_unreachable(error: BaseException) -> bool:
    """Whether the bytes of a file could not be fetched, so that the error says nothing about them."""
    return any(outside_kind(cause) in (UNREACHABLE, KILLED) for cause in causes(error, None))


def is_damage(error: Exception) -> bool:
    """Whether an error that a parser has raised says that the bytes of its file are wrong."""
    is_about_a_file = isinstance(error, DecodeError) or not isinstance(error, ZooError)
    return is_about_a_file and outside_kind(error) is None


def causes(error: BaseException | None, earlier: BaseException | None) -> Iterator[BaseException]:
    """Yield an error and those that led to it, even where `from None` hides them."""
    for _ in range(_MAX_CHAIN_LENGTH):
        if error is None or error is earlier:
            return
        yield error
        error = error.__cause__ or error.__context__


def outside_kind(error: BaseException) -> str | None:
    """Return the kind of one error, or `None` if the file may have caused it."""
    if isinstance(error, DecodeError | MetadataError):
        return None if is_files_fault(error.kind) else error.kind
    if isinstance(error, ZooError):
        return None
    if isinstance(error, MemoryError):
        return UNREACHABLE
    if isinstance(error, ImportError):
        return UNSUPPORTED
    if any(base.__name__ == "FFmpegError" for base in type(error).__mro__):
        return _ffmpeg_kind(error)
    if isinstance(error, PermissionError | ConnectionError | TimeoutError):
        return UNREACHABLE
    if isinstance(error, OSError) and error.errno:
        return None if error.errno in _CAUSED_BY_THE_FILE else UNREACHABLE
    return UNREACHABLE if _SHORTAGE.search(str(error)) else None


def _ffmpeg_kind(error: BaseException) -> str | None:
    # FFmpeg opens no file itself, so system errors such as EIO and EPERM are its reports of damage.
    if type(error).__name__ == "DecoderNotFoundError":
        return UNSUPPORTED
    lacks_threads = isinstance(error, BlockingIOError) and "avcodec_open2" in str(error)
    return UNREACHABLE if lacks_threads else None


@contextmanager
def sparing(path: str) -> Iterator[None]:
    """Give a failure that is not the file's fault its true kind and cause, whatever wrapped it."""
    earlier = sys.exception()
    try:
        yield
    except Exception as error:
        found = outside_cause(error, earlier)
        if found is None or type(error) is MemoryError:
            raise
        kind, cause = found
        if cause is error and isinstance(error, DecodeError):
            raise
        if isinstance(error, ZooError) and not isinstance(error, DecodeError | MetadataError):
            raise  # A missing extra or a wrong option ends the run.
        message = str(cause)
        if not isinstance(cause, ZooError):
            message = f"{path}: cannot read it: {describe(cause)}"
        if kind == UNSUPPORTED:
            raise Unsupported(message) from error
        raise Unreachable(message) from error


@contextmanager
def looking_at(path: str) -> Iterator[None]:
    """Turn failures into `MetadataError`s. While files are looked for, no sample is to blame."""
    try:
        yield
    except OSError as error:
        kind: type[MetadataError] = MetadataError
        if isinstance(error, PermissionError):
            kind = AccessDenied
        elif outside_cause(error):
            kind = OutOfReach
        if isinstance(error, FileError) and not isinstance(error, Denied | StoreDown):
            raise kind(error) from None
        raise kind(f"{path}: cannot look at it: {describe(error)}") from None
