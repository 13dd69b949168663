"""What is wrong with one file."""

from dataclasses import dataclass

from zoo_core import DecodeError, MetadataError
from zoo_core._errors import without_secrets
from zoo_kit._blame import outside_cause
from zoo_kit.errors import warn
from zoo_kit.files import without_credentials


@dataclass(frozen=True, order=True)
class Problem:
    """It also serves as its path, so a list of them can be given as `exclude=`."""

    path: str
    kind: str
    message: str

    def __fspath__(self) -> str:
        return self.path

    @classmethod
    def of(cls, path: str, error: DecodeError | MetadataError) -> "Problem":
        kind, _ = outside_cause(error) or (error.kind, error)
        return cls(without_credentials(path), kind, str(error))


def problem_with(path: str, kind: str, cause: str) -> Problem:
    return Problem(without_credentials(path), kind, without_secrets(f"{path}: {cause}"))


def warn_of_bad_row(problem: Problem, *, skipped: bool = False) -> None:
    outcome = "its sample is left out" if skipped else "another row is loaded in its place"
    warn(f"{problem.message}; {outcome}")
