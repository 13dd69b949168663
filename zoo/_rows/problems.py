"""Describes what is wrong with a file or with a row."""

from collections.abc import Callable
from dataclasses import dataclass

from zoo_core import DecodeError, MetadataError
from zoo_core._errors import escaped, without_secrets
from zoo_kit.errors import is_files_fault, outside_cause, warn
from zoo_kit.files import without_credentials

REPORT_VERSION = 2
"""Version 1 names no rows, and its kinds may blame a file for its store or its machine."""

ROW_KINDS = ("too-short", "metadata", "no-label", "no-caption")
"""The kinds of problem that say nothing about the other rows of the same file."""


@dataclass(frozen=True, order=True)
class Problem:
    """A problem with a file, or with one of its rows. A list of these can be given as `exclude=`."""

    path: str
    kind: str
    message: str
    row: str = ""
    """The id of the row that is at fault. It is empty if the whole file is."""

    def __fspath__(self) -> str:
        return self.path

    @classmethod
    def of(
        cls, path: str, error: DecodeError | MetadataError, row_id: Callable[[], str] | None = None
    ) -> "Problem":
        """Describe an error. If a row met it, `row_id` gives that row's id."""
        kind, _ = outside_cause(error) or (error.kind, error)
        # If another of the row's files is damaged, such as its mask, then `path` may be intact.
        is_elsewhere = is_files_fault(kind) and escaped(without_secrets(path)) not in str(error)
        row = ""
        if row_id and (kind in ROW_KINDS or is_elsewhere):
            row = row_id()
        if kind == "too-short":  # That holds for all rows of the segment, whatever their cells.
            row = segment_id(row)
        return cls(without_credentials(path), kind, str(error), row)


def segment_id(row_id: str) -> str:
    """The part of a row's id that it shares with the other rows of its segment."""
    name, sign, hashes = row_id.rpartition("#")
    return name + sign + hashes.partition("-")[0]


def problem_with(path: str, kind: str, cause: str, row: str = "") -> Problem:
    return Problem(without_credentials(path), kind, without_secrets(f"{path}: {cause}"), row)


def warn_of_bad_row(problem: Problem, *, skipped: bool = False) -> None:
    outcome = "its sample is skipped" if skipped else "another row is loaded in its place"
    warn(f"{problem.message}; {outcome}")


def warn_of_files(messages: list[str]) -> None:
    """Give one warning for the files of which these messages say the same."""
    if len(messages) > 1:
        warn(f"{messages[0]} ({len(messages):,} files are like this)")
    elif messages:
        warn(messages[0])
