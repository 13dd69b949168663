"""Takes along a `metadata` that is not one file, so that the copy loads without it."""

import posixpath
from collections.abc import Mapping
from contextlib import suppress
from typing import Any, NamedTuple

import pandas as pd

from zoo._clip.prepared import DATA
from zoo._stored.prepared.manifest import OPTIONS, ROWS_IN_MEMORY
from zoo._tools.prepare.jobs import Job
from zoo._tools.prepare.reduce import Reducer
from zoo.layouts._folder import Folder
from zoo.layouts._metadata import files_named, in_memory
from zoo.layouts._table import is_table
from zoo_core import ZooError
from zoo_kit import files


class Kept(NamedTuple):
    names: str | list[str]
    """What stands for the option in the copy: files or globs, relative to its root."""
    jobs: list[Job]


def kept(root: str, value: Any, reducer: Reducer) -> Kept | None:
    """`None` for any other value: a plugin's option of this name may mean something else."""
    items = list(value) if isinstance(value, list | tuple) else [value]
    if isinstance(value, pd.DataFrame) or (items and all(isinstance(x, Mapping) for x in items)):
        return _rows(value, reducer)
    with suppress(ZooError):
        found = [_files(root, item, f"{OPTIONS}/metadata/{n}") for n, item in enumerate(items)]
        if found and (each := [x for x in found if x is not None]) == found:
            names = [name for name, _ in each]
            is_a_list = isinstance(value, list | tuple)
            return Kept(names if is_a_list else names[0], [x for _, jobs in each for x in jobs])
    return None


def _rows(value: Any, reducer: Reducer) -> Kept:
    rows: Any
    if isinstance(value, pd.DataFrame):
        rows = reducer.of_frame(in_memory(value)).to_dict("list")
    else:
        rows = [dict(row) for row in value if not reducer.drops_record(row)]
    job = Job("metadata=", ROWS_IN_MEMORY, content=reducer.without_secrets(rows))
    return Kept(ROWS_IN_MEMORY, [job])


def as_json(cell: Any) -> Any:
    if hasattr(cell, "total_seconds"):
        return cell.total_seconds()
    if hasattr(cell, "tolist") or isinstance(cell, set):
        return cell.tolist() if hasattr(cell, "tolist") else list(cell)
    return None if cell is pd.NA else str(cell)


def _files(root: str, item: Any, place: str) -> tuple[str, list[Job]] | None:
    folder, pattern, paths = files_named(Folder(root), item)
    if not files.exists(paths[0]):
        return None
    if (inside := files.relative(folder, root)) and ".." not in inside.split("/"):
        return posixpath.normpath(f"{DATA}/{inside}/{pattern}"), []
    jobs = [Job(x, f"{place}/{files.relative(x, folder)}") for x in paths if is_table(x)]
    return f"{place if jobs else folder}/{pattern}", jobs
