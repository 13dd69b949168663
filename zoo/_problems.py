"""What is wrong with one file."""

from dataclasses import dataclass

from zoo._worker import Lost
from zoo_core import MetadataError
from zoo_core._errors import without_secrets
from zoo_plugins._storage import without_signature


@dataclass(frozen=True, order=True)
class Problem:
    """It also serves as its path, so a list of them can be given as `exclude=`."""

    path: str
    kind: str
    message: str

    def __fspath__(self) -> str:
        return self.path

    @classmethod
    def of(cls, path: str, error: Exception) -> "Problem":
        message = str(error)
        kind = "cut-off" if "cut short" in message else "damaged"
        kind = "metadata" if isinstance(error, MetadataError) else getattr(error, "kind", kind)
        return cls(without_signature(path), kind, message)

    @classmethod
    def lost(cls, path: str, lost: Lost) -> "Problem":
        return cls(without_signature(path), lost.kind, without_secrets(f"{path}: {lost.cause}"))
