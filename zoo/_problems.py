"""What is wrong with one file."""

from dataclasses import dataclass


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
        return cls(path, getattr(error, "kind", "damaged"), str(error))
