"""What tables and the loader need to know of archives, beyond their names."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, NamedTuple

from zoo_core import MetadataError
from zoo_core._errors import without_secrets
from zoo_kit import media
from zoo_kit.errors import RootError, warn
from zoo_kit.files._access import current_access
from zoo_kit.files._archives.locate import locate
from zoo_kit.files._archives.members import AMBIGUOUS, Fault
from zoo_kit.files._errors import FileError, Unreachable, looking_at
from zoo_kit.files._lookup import open_binary
from zoo_kit.files._paths import join, name, split_query

if TYPE_CHECKING:
    import pyarrow as pa

ARCHIVE = r"(?i)^(?P<archive>.*?\.(?:tar|zip|parquet))(?:[/?]|$)"
"""A pattern for the start of a path that passes through an archive. Loader states rely on it."""
_CELL = re.compile(r"(?i)\.parquet/[^/]+/\d+\.\w+$")


class Listed(NamedTuple):
    table: "pa.Table"
    """`name`, `start`, and the `text` of a short caption, label or JSON file."""
    is_cut_off: bool


def members_in(folder: str) -> Listed:
    """Of a tar or a zip, or of a folder in one."""
    import pyarrow.compute as pc

    with looking_at(folder):
        if (inside := locate(folder, itself=True)) is None:
            open_binary(folder, fills_cache=False).close()  # For the store's own error.
            raise FileError.of(folder, "it is not a file that can be read")
        index = inside.archive.index
        table = index.table.select(["name", "start"]).append_column("text", inside.archive.texts())
    span = index.span(inside.name)
    table = table.slice(span.start, len(span))
    if inside.name:
        names = pc.utf8_replace_slice(table["name"], 0, len(inside.name) + 1, "")
        table = table.set_column(0, "name", names)
    return Listed(table, bool(index.fault and index.fault.kind == "cut-off"))


def is_a_cell(path: object) -> bool:
    """Whether it is named as a file in a Parquet cell is."""
    return isinstance(path, str) and bool(_CELL.search(split_query(path)[0]))


def cell(path: str) -> Any:
    """The cell that such a path stands for, as the table holds it."""
    inside = locate(path)
    if not (inside and inside.archive.index.find(inside.name)):
        raise FileError.of(path, "the table has no such cell")
    return inside.archive.cell(inside.name)


def holds_files(path: str) -> bool:
    """Whether it is a Parquet file with files in its cells."""
    if not media.is_a(name(path), (".parquet",)):
        return False
    holds = not is_unreadable(path) and locate(join(path, "")) is not None
    current_access().faults.pop(path, None)  # A file that is only looked at is not warned of.
    return holds


def table_versions() -> dict[str, str]:
    """Of the Parquet files whose cells this load has named."""
    archives = current_access().archives.items()
    return {path: x.tag for path, x in archives if x and x.kind == "parquet"}


def is_damaged(path: str) -> bool:
    with looking_at(path):
        inside = locate(join(path, ""))
        return inside is not None and inside.archive.index.fault is not None


def is_unreadable(path: str) -> bool:
    """Whether it is an archive with nothing that we can read, which a dataset may still open itself."""
    try:
        inside = locate(join(path, ""))
        return inside is not None and not len(inside.archive.index.names)
    except FileError as error:
        if isinstance(error, Unreachable):
            with looking_at(path):
                raise
        return True


@contextmanager
def reporting_faults() -> Iterator[None]:
    """One warning for all the archives that were found faulty. They may also explain an error."""
    faults = current_access().faults
    try:
        yield
    except RootError as error:
        error.args = (
            (without_secrets(f"{error}\n{fault_summary(faults)}"),) if faults else error.args
        )
        raise
    for path, fault in faults.items():
        if fault.kind == AMBIGUOUS:
            raise MetadataError(f"{path}: {fault.cause}")
    if faults:
        warn(fault_summary(faults))


def fault_summary(faults: dict[str, Fault]) -> str:
    (path, fault), *others = sorted(faults.items())
    more = f". {len(others):,} more archive(s) have faults too, which check lists"
    return f"{path}: {fault.cause}{more * bool(others)}"
