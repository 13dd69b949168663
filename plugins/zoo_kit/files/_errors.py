"""Failures of a store or an archive. They name their file, as they are raised deep inside readers."""

from typing import Self

from zoo_core import DecodeError
from zoo_core._errors import without_secrets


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
