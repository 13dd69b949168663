"""Failures of a store or an archive. Each names its file, as they are raised deep inside readers."""

# isort: skip_file
import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import BinaryIO, NamedTuple

from zoo_core import DecodeError, MetadataError, ZooError
from zoo_core._errors import describe, without_secrets
from zoo_kit.errors import AccessDenied, Denied, StoreDown, looking_at, sparing  # noqa: F401
from zoo_kit.errors import FileError, RootError, Unreachable, Unsupported, outside_kind, warn
from zoo_kit.files._access import current_access

CUT_OFF = "cut-off"
AMBIGUOUS = "ambiguous"
"""The kind of a fault for which a dataset is always refused."""

LFS_CAUSE = "it is a Git LFS pointer, not the file itself; run `git lfs pull` in its repository"
LFS_POINTER = b"version https://git-lfs.github.com/spec/"
_LFS_POINTER_SIZES = range(100, 1024)


class ArchiveCutOff(FileError):
    kind = CUT_OFF


class UnsupportedArchive(FileError, Unsupported):
    """An archive or a member is stored in a way that cannot be read in place."""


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
