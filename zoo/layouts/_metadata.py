"""The forms that the option `metadata` takes."""

import os
from collections.abc import Iterator, Mapping, Sequence
from fnmatch import fnmatchcase
from glob import has_magic
from typing import Any, NamedTuple, TypeAlias

import pandas as pd

from zoo.layouts._captions import read_captions, sidecar_captions
from zoo.layouts._folder import Folder
from zoo.layouts._table import IN_MEMORY, JOINED, Table, is_table
from zoo_core import MetadataError, OptionError
from zoo_kit import files, limits, tables
from zoo_kit.cells import shown
from zoo_kit.errors import RootError
from zoo_kit.files import PathLike
from zoo_kit.tables import column_option

Metadata: TypeAlias = PathLike | pd.DataFrame | Sequence[PathLike | Mapping[str, Any]]


def read_metadata(root: Folder, given: Metadata, captions: Sequence[str] | None = None) -> Table:
    """Return one table from a file, a DataFrame, a list of dicts, a list of files or a glob.

    Tables among those files are joined. Media files become a column `path`. With `captions`, a
    table is read as `read_captions` reads it, and media files get a column `prompt`.
    """
    if isinstance(given, pd.DataFrame):
        return _from_memory(given)
    items = [given] if isinstance(given, files.PATH_TYPES) else given
    if not isinstance(items, list | tuple) or not items:
        forms = "a file, a DataFrame, a list of dicts, a list of files or a glob"
        raise OptionError(f"metadata must be {forms}, not {shown(given)}")
    if all(isinstance(item, Mapping) for item in items):
        names = list(dict.fromkeys(key for item in items for key in item))
        limits.check_cells(IN_MEMORY, len(names), len(items), sum(map(len, items)))
        return _from_memory(pd.DataFrame(list(map(dict, items)), columns=names, dtype=object))
    named = [files_named(root, item).paths for item in items]
    paths = list(dict.fromkeys(path for found in named for path in found))
    is_one_name = items is not given and named[0] == [root.option_file("metadata", items[0])]
    are_tables = [is_one_name or is_table(files.name(path)) for path in paths]
    if not any(are_tables):
        return _of_media(root, paths, with_captions=captions is not None)
    if not all(are_tables):
        table, other = (paths[are_tables.index(wanted)] for wanted in (True, False))
        raise OptionError(
            f"metadata names both tables and other files, such as {table} and {other}"
        )
    parts = [Table.read(x) if captions is None else read_captions(x, captions) for x in paths]
    return joined(parts)


class Named(NamedTuple):
    folder: str
    pattern: str
    """A file's name, or a glob that starts from the folder."""
    paths: list[str]


def files_named(root: Folder, given: Any) -> Named:
    """Return the files that a name or a glob stands for. A name that exists is never a glob."""
    if not isinstance(given, files.PATH_TYPES):
        raise OptionError(f"metadata must list only files or only dicts, not {shown(given)}")
    path, written = root.option_file("metadata", given), os.fspath(given).replace(os.sep, "/")
    names = (written.partition("?")[0] if files.is_http(written) else written).split("/")
    first = next((number for number, name in enumerate(names) if has_magic(name)), None)
    if first is None or files.exists(path):
        return Named(files.parent(path), files.name(path), [path])
    start = "/".join(names[:first]) or ("/" if first else ".")
    for folder in (root / start, Folder(start)):
        found = sorted(set(_matches(folder, names[first:]))) if folder.exists() else []
        if found:
            return Named(folder.path, "/".join(names[first:]), found)
    raise RootError(f"metadata={written!r} matches no file in {root / start}")


def _matches(folder: Folder, pattern: list[str]) -> Iterator[str]:
    first, *rest = pattern
    if first == "**":
        names = (name.rpartition("/")[0] or "." for name in folder.walk())
        parents = {"."} | {x for name in names for x in _and_above(name)}
        yield from (path for name in parents for path in _matches(folder / name, rest or ["*"]))
    elif rest:
        inner = (name for name in folder.folders() if name == first or fnmatchcase(name, first))
        yield from (path for name in inner for path in _matches(folder / name, rest))
    else:
        names = (x for x in folder.files() if x == first or fnmatchcase(x.lower(), first.lower()))
        yield from map(folder.locate, names)


def _and_above(name: str) -> Iterator[str]:
    while name:
        yield name
        name = name.rpartition("/")[0]


def _of_media(root: Folder, paths: list[str], *, with_captions: bool) -> Table:
    rows = pd.DataFrame({"path": paths}, dtype=tables.TEXT)
    if with_captions:
        names = [files.relative(path, root.path) or path for path in paths]
        rows["prompt"] = pd.Series(
            [x or "" for x in sidecar_captions(root, names)], dtype=tables.TEXT
        )
    return Table(IN_MEMORY, rows)


def joined(parts: list[Table]) -> Table:
    if len(parts) == 1:
        return parts[0]
    frames = {}
    for part in [part for part in parts if len(part)] or parts[:1]:
        lines = part.rows.index if part.rows.index.name == "line" else range(1, len(part) + 1)
        frames[part.path] = part.rows.set_axis(lines)
    columns = {name for rows in frames.values() for name in rows.columns}
    for name in columns:
        kinds = {rows[name].dtype.kind if name in rows else None for rows in frames.values()}
        if None in kinds and kinds <= {None, "i"}:  # Absent cells would turn integers into floats.
            frames = {k: x.astype({name: "Int64"}) if name in x else x for k, x in frames.items()}
    return Table(f"{parts[0].path} and {len(parts) - 1:,} more", pd.concat(frames, names=JOINED))


def _from_memory(frame: pd.DataFrame) -> Table:
    return Table(IN_MEMORY, column_option().apply(IN_MEMORY, in_memory(frame)))


def in_memory(frame: pd.DataFrame) -> pd.DataFrame:
    """Return a copy of the user's frame, with the types that its cells would have from a file."""
    kept = [name for name in frame.index.names if name not in (None, *JOINED, *frame.columns)]
    frame = (frame.reset_index(kept) if kept else frame).reset_index(drop=True).rename(columns=str)
    if frame.columns.has_duplicates:
        twice = frame.columns[frame.columns.duplicated()][0]
        raise MetadataError(f"{IN_MEMORY}: the column {twice!r} is there twice; rename one")
    lines, columns = range(1, len(frame) + 1), {}
    for name, cells in frame.items():
        if cells.dtype.kind not in "biufmM":
            cells = tables.object_column(IN_MEMORY, str(name), list(map(_plain, cells)), lines)
        columns[name] = cells
    return pd.DataFrame(columns)


def _plain(cell: Any) -> Any:
    if isinstance(cell, os.PathLike):
        return os.fspath(cell)
    if isinstance(cell, list | tuple | set):
        return [_plain(item) for item in cell]
    if hasattr(cell, "tolist"):
        cell = cell.tolist()
    return None if pd.api.types.is_scalar(cell) and pd.isna(cell) else cell
