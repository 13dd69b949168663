"""Failures of a store or an archive. They name their file, as they are raised deep inside readers."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Self

from zoo_core import DecodeError, MetadataError
from zoo_core._errors import describe, without_secrets


class FileError(DecodeError, OSError):
    @classmethod
    def of(cls, path: str, cause: str) -> Self:
        error = cls(f"{path}: {cause}")
        error.strerror = without_secrets(cause)
        return error

    def __str__(self) -> str:
        return str(self.args[0])


class Unreachable(FileError):
    """The store did not give the file, which may well be sound."""

    kind = "unreachable"


class Denied(Unreachable, PermissionError):
    """As when a signature has expired."""


class StoreDown(Unreachable):
    """The store timed out or failed on its own side, each time."""


class ArchiveCutOff(FileError):
    kind = "cut-off"


def changed(path: str) -> FileError:
    return FileError.of(path, "the file changed while it was read")


class OutOfReach(MetadataError):
    kind = Unreachable.kind


class AccessDenied(OutOfReach):
    """Some servers say this of every absent file."""


@contextmanager
def looking_at(path: str) -> Iterator[None]:
    """While files are only looked for, a failure is the fault of the layout, and of no sample."""
    try:
        yield
    except OSError as error:
        kind = OutOfReach if isinstance(error, Unreachable) else MetadataError
        kind = AccessDenied if isinstance(error, PermissionError) else kind
        cause = f"{path}: cannot look at it: {describe(error)}"
        raise kind(error if type(error) is FileError else cause) from None
