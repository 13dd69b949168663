"""Decides whether a failure is the fault of a file, or of the machine, the network or the process."""

import errno
import re
from collections.abc import Iterator

from zoo_core import DecodeError, MetadataError, ZooError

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
