"""Failures of a store or an archive. Each names its file, as they are raised deep inside readers."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import BinaryIO, NamedTuple, Self

from zoo_core import DecodeError, MetadataError, ZooError
from zoo_core._errors import describe, without_secrets
from zoo_kit._blame import UNREACHABLE, UNSUPPORTED, outside_cause, outside_kind
from zoo_kit.errors import RootError, Unsupported, warn
from zoo_kit.files._access import current_access

CUT_OFF = "cut-off"
AMBIGUOUS = "ambiguous"
"""The kind of a fault for which a dataset is always refused."""

LFS_CAUSE = "it is a Git LFS pointer, not the file itself; run `git lfs pull` in its repository"
LFS_POINTER = b"version https://git-lfs.github.com/spec/"
_LFS_POINTER_SIZES = range(100, 1024)


class FileError(DecodeError, OSError):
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


class ArchiveCutOff(FileError):
    kind = CUT_OFF


class UnsupportedArchive(FileError, Unsupported):
    """An archive or a member is stored in a way that cannot be read in place."""


class OutOfReach(MetadataError):
    """A store failed while files were being looked for."""

    kind = UNREACHABLE


class AccessDenied(OutOfReach):
    """A store refused to say whether a file exists. Some servers do so for every absent file."""


def error_of_kind(kind: str) -> type[FileError]:
    classes = (Unreachable, ArchiveCutOff, UnsupportedArchive)
    return next((x for x in classes if x.kind == kind), FileError)


def changed(path: str) -> FileError:
    return Unreachable.of(path, "the file changed while it was read")


def is_lfs_pointer(file: BinaryIO) -> bool:
    """Whether an open file is a Git LFS pointer. The file is left at its start."""
    size = file.seek(0, os.SEEK_END)
    file.seek(0)
    if size not in _LFS_POINTER_SIZES:
        return False
    head = file.read(len(LFS_POINTER))
    file.seek(0)
    return head == LFS_POINTER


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


class Fault(NamedTuple):
    """Why some members of an archive cannot be read."""

    kind: str
    cause: str

    @classmethod
    def of(cls, error: Exception, archive: str) -> "Fault":
        """Describe an error that the archive's format has raised."""
        if isinstance(error, DecodeError):
            return cls(error.kind, str(error).removeprefix(f"{without_secrets(archive)}: "))
        return cls(DecodeError.kind, f"it cannot be read: {describe(error)}")


def is_damage(error: Exception) -> bool:
    """Whether an error of an archive's format says that the archive's own bytes are wrong."""
    is_about_a_file = isinstance(error, DecodeError) or not isinstance(error, ZooError)
    return is_about_a_file and outside_kind(error) is None


@contextmanager
def blaming_format(archive: str, path: str) -> Iterator[None]:
    """Turn what an archive's format raises into a `FileError` of `path`, the archive or a member."""
    try:
        yield
    except Exception as error:
        if not (is_damage(error) or isinstance(error, Unsupported)):
            raise
        kind, cause = Fault.of(error, archive)
        raise error_of_kind(kind).of(path, cause) from error


@contextmanager
def reporting_faults() -> Iterator[None]:
    """Warn once of all archives that turn out faulty in this block, or add them to its error."""
    faults = current_access().faults
    try:
        yield
    except RootError as error:
        if faults:
            error.args = (without_secrets(f"{error}\n{fault_summary(faults)}"),)
        raise
    for path, fault in faults.items():
        if fault.kind == AMBIGUOUS:
            raise MetadataError(f"{path}: {fault.cause}")
    if faults:
        warn(fault_summary(faults))


def fault_summary(faults: dict[str, Fault]) -> str:
    (path, fault), *others = sorted(faults.items())
    summary = f"{path}: {fault.cause}"
    if others:
        summary += f". {len(others):,} more archive(s) have faults too, which check lists"
    return summary
