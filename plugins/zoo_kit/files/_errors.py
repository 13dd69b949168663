"""Failures of a store or an archive. They name their file, as they are raised deep inside readers."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Self

from zoo_core import DecodeError, MetadataError, ZooError
from zoo_core._errors import describe, without_secrets
from zoo_kit._blame import UNREACHABLE, UNSUPPORTED, outside_cause
from zoo_kit.errors import Unsupported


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
    """The store timed out or failed on its own side, each time."""


class ArchiveCutOff(FileError):
    kind = "cut-off"


class UnsupportedArchive(FileError, Unsupported):
    """An archive, or a member, is stored in a way that is not read."""


def error_of_kind(kind: str) -> type[FileError]:
    classes = (Unreachable, ArchiveCutOff, UnsupportedArchive)
    return next((x for x in classes if x.kind == kind), FileError)


def changed(path: str) -> FileError:
    return Unreachable.of(path, "the file changed while it was read")


class OutOfReach(MetadataError):
    kind = UNREACHABLE


class AccessDenied(OutOfReach):
    """Some servers say this of every absent file."""


@contextmanager
def sparing(path: str) -> Iterator[None]:
    """Gives a failure that is not the file's fault its true kind and cause, whatever wrapped it."""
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
        raise (Unsupported if kind == UNSUPPORTED else Unreachable)(message) from error


@contextmanager
def looking_at(path: str) -> Iterator[None]:
    """While files are only looked for, a failure is the fault of the layout, and of no sample."""
    try:
        yield
    except OSError as error:
        kind = OutOfReach if outside_cause(error) else MetadataError
        kind = AccessDenied if isinstance(error, PermissionError) else kind
        if isinstance(error, FileError) and not isinstance(error, Denied | StoreDown):
            raise kind(error) from None
        raise kind(f"{path}: cannot look at it: {describe(error)}") from None
