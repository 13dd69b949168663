"""Reads a Parquet file, and leaves the files that its cells hold where they are."""

import json
import os
import re
import sys
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager, suppress
from itertools import islice
from typing import Any
from urllib.parse import quote

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from zoo_core import MetadataError
from zoo_kit import files, limits
from zoo_kit.cells import plain
from zoo_kit.errors import describe, outside_kind
from zoo_kit.tables import column_name

__all__ = [
    "binary_columns", "file_names", "folder_of", "leaf_of", "map_items", "position_of", "read",
    "reading",
]  # fmt: skip

_WORTH_THREADS = 10_000
"""In rows."""
_WORTH_ARROWS_OWN_FILE = 1024
"""In bytes. Pipes and Git LFS pointers are smaller, and `open_binary` says what those are."""


def read(
    path: str,
    *,
    in_place: bool = False,
    other_than: Collection[str] = (),
    columns: Collection[str] | None = None,
) -> pa.Table:
    """With `in_place`, a cell that holds a file is not read, and gives that file's path instead.

    A list of files gives a list of paths. The columns `other_than` are read all the same. With
    `columns`, no others are in the result.
    """
    try:
        is_plain = files.is_plain(path)
        with _open(path, is_plain=is_plain) as source, reading(path):
            file = pq.ParquetFile(source, **{"pre_buffer": False} if is_plain else {})
            schema = file.schema_arrow
            limits.check_cells(path, len(schema))
            wanted = [x for x in schema.names if columns is None or x in columns]
            names = [x for x in binary_columns(schema) if x in wanted] if in_place else []
            names = [x for x in names if column_name(x) not in other_than]
            paths = _paths(path, file, names) if names else {}
            unread = {*paths, *set(schema.names).difference(wanted)}
            leaves = [leaf_of(file, name) for name in binary_columns(schema) if name in unread]
            _check_size(
                path, file.metadata, {*unread, *(file.schema.column(n).path for n in leaves)}
            )
            is_native = isinstance(source, pa.NativeFile)
            threads = is_native and not paths and file.metadata.num_rows > _WORTH_THREADS
            if not unread:
                return file.read(use_threads=threads)
            table = file.read([x for x in wanted if x not in paths], use_threads=threads)
    except FileNotFoundError:
        raise MetadataError(f"{path}: the file does not exist") from None
    except OSError as failure:
        raise MetadataError(f"{path}: {describe(failure)}") from None
    return pa.table([paths[x] if x in paths else table[x] for x in wanted], wanted)


def _open(path: str, *, is_plain: bool) -> Any:
    """Open a file with Arrow, which reads it without the GIL, or else with `open_binary`."""
    with suppress(OSError):
        if is_plain and os.path.getsize(path) > _WORTH_ARROWS_OWN_FILE:
            sys.audit("zoo.open", path)  # `prepare` learns from this which files a dataset reads.
            return pa.OSFile(path)
    return files.open_binary(path, fills_cache=False)


def class_names(path: str, column: str) -> list[str] | None:
    """Return the names of a column's ids, if Hugging Face's `datasets` wrote it as a ClassLabel."""
    with files.open_binary(path, fills_cache=False) as source:
        metadata = pq.read_schema(source).metadata or {}
    try:
        features = json.loads(metadata[b"huggingface"])["info"]["features"]
        feature = {plain(name): value for name, value in features.items()}[plain(column)]
        # A list of labels is a list of one feature, or has it in the member `feature`.
        feature = feature[0] if isinstance(feature, list) else feature.get("feature", feature)
        return [str(name) for name in feature["names"]]
    except (ValueError, LookupError, TypeError, AttributeError):
        return None


def _check_size(path: str, footer: pq.FileMetaData, left_out: set[str]) -> None:
    groups = map(footer.row_group, range(footer.num_row_groups))
    chunks = (group.column(number) for group in groups for number in range(group.num_columns))
    sizes = (x.total_uncompressed_size for x in chunks if x.path_in_schema not in left_out)
    # A run of equal numbers takes no room in the file, and eight bytes for each in memory.
    size = max(sum(sizes), 8 * footer.num_rows * footer.num_columns)
    limits.check_table(path, size, "unpacked, it has")


def _paths(path: str, file: pq.ParquetFile, columns: list[str]) -> dict[str, pa.Array]:
    """For each column that holds files, their paths. A `{bytes, path}` with no bytes gives its own."""
    schema, count, found = file.schema_arrow, file.metadata.num_rows, {}
    for column in columns:
        folder = files.join(path, folder_of(column))
        names = files.walk(folder) if files.is_folder(folder) else []
        item, depth = item_type(schema.field(column).type)
        if not (names or _is_pair(item)):
            continue
        cells = file_names(file, column) if depth or len(names) < count else None
        if cells is None:
            cells = [[] if depth else None for _ in range(count)]
        for name in names:
            _put(cells, position_of(name), files.join(folder, name))
        kind = pa.large_string()
        for _ in range(depth):
            kind = pa.large_list(kind)
        found[column] = pa.array(cells, kind)
    return found


def _put(cells: list[Any], position: tuple[int, ...], path: str) -> None:
    """Set an item of nested lists, which grow as far as that needs."""
    for index in position[:-1]:
        cells.extend([] for _ in range(len(cells), index + 1))
        cells = cells[index]
    cells.extend([None] * (position[-1] + 1 - len(cells)))
    cells[position[-1]] = path


def binary_columns(schema: pa.Schema) -> list[str]:
    """The columns that may hold files: bytes, Hugging Face's `{bytes, path}`, and lists of either."""
    items = {field.name: item_type(field.type)[0] for field in schema}
    return [name for name, item in items.items() if _is_binary(item) or _is_pair(item)]


def item_type(kind: pa.DataType) -> tuple[pa.DataType, int]:
    """The type inside any lists, and how many lists are around it."""
    depth = 0
    while _is_list(kind):
        kind, depth = kind.value_type, depth + 1
    return kind, depth


def _is_list(kind: pa.DataType) -> bool:
    return isinstance(kind, pa.ListType | pa.LargeListType | pa.FixedSizeListType)


def _is_binary(kind: pa.DataType) -> bool:
    return kind in (pa.binary(), pa.large_binary(), pa.binary_view())


def _is_pair(kind: pa.DataType) -> bool:
    fields = {x.name: x.type for x in kind} if pa.types.is_struct(kind) else {}
    return fields.keys() == {"bytes", "path"} and _is_binary(fields["bytes"])


def leaf_of(file: pq.ParquetFile, column: str, field: str = "bytes") -> int:
    """The number by which the footer knows a binary column, or one field of its `{bytes, path}`."""
    paths = enumerate(file.reader.column_paths)
    leaves = {path[-1]: number for number, path in paths if path[0] == column}
    return leaves[field] if len(leaves) > 1 else leaves.popitem()[1]


def file_names(file: pq.ParquetFile, column: str) -> list[Any] | None:
    """Read the `path` of each `{bytes, path}`, but not its bytes. Returns `None` for other columns."""
    item, _ = item_type(file.schema_arrow.field(column).type)
    if not _is_pair(item):
        return None
    leaf = file.schema.column(leaf_of(file, column, "path"))
    cells = file.read([leaf.path], use_threads=False).column(0)
    return map_items(cells, lambda pairs: pc.struct_field(pairs, "path"))


def map_items(cells: pa.ChunkedArray, function: Callable[[Any], Any]) -> list[Any]:
    """Apply an Arrow function to what is inside any lists, and return the cells as Python values."""
    if not _is_list(cells.type):
        return list(function(cells).to_pylist())
    items = iter(map_items(pc.list_flatten(cells), function))
    lengths = pc.list_value_length(cells).to_pylist()
    return [None if length is None else list(islice(items, length)) for length in lengths]


def position_of(file_name: str) -> tuple[int, ...]:
    """The row of a file in a cell, and then its place in each list: `(12, 0)` for `12-0.jpg`."""
    return tuple(map(int, file_name.partition(".")[0].split("-")))


def folder_of(column: str) -> str:
    """The name of a column in the path of a cell, as in `train.parquet/video/12.mp4`."""
    return quote(column, safe="").replace(".", "%2E") or "_"


@contextmanager
def reading(path: str) -> Iterator[None]:
    """Turn pyarrow's errors for a damaged file into a `DecodeError` that names it."""
    try:
        yield
    except files.FileError:
        raise
    except (pa.ArrowException, OSError) as failure:
        if outside_kind(failure):
            raise
        cause = re.sub(r"[^ -~]", "", str(failure).partition("\n")[0])[:200]
        raise files.FileError.of(path, f"it is not Parquet, or is damaged ({cause})") from None
