"""Reads a Parquet file, and leaves the files that its cells hold where they are."""

import json
import os
import re
import sys
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from typing import Any
from urllib.parse import quote

import pyarrow as pa
import pyarrow.parquet as pq

from zoo_core import MetadataError
from zoo_kit import files, limits
from zoo_kit.cells import plain
from zoo_kit.errors import describe, outside_kind
from zoo_kit.tables import column_name

__all__ = ["binary_columns", "file_names", "folder_of", "read", "reading"]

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

    The columns `other_than` are read all the same. With `columns`, no others are in the result.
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
            _check_size(path, file.metadata, {*unread, *(f"{name}.bytes" for name in unread)})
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
        own: list[str | None] = [None] * count
        is_pair = _is_pair(schema.field(column).type)
        if len(names) < count:
            own = file_names(file, column) or own
        for name in names:
            own[int(name.partition(".")[0])] = files.join(folder, name)
        if names or is_pair:
            found[column] = pa.array(own, pa.large_string())
    return found


def binary_columns(schema: pa.Schema) -> list[str]:
    """The columns that may hold files: bytes, and Hugging Face's `{bytes, path}`."""
    return [x.name for x in schema if _is_binary(x.type) or _is_pair(x.type)]


def _is_binary(kind: pa.DataType) -> bool:
    return kind in (pa.binary(), pa.large_binary(), pa.binary_view())


def _is_pair(kind: pa.DataType) -> bool:
    fields = {x.name: x.type for x in kind} if pa.types.is_struct(kind) else {}
    return fields.keys() == {"bytes", "path"} and _is_binary(fields["bytes"])


def file_names(file: pq.ParquetFile, column: str) -> list[str | None] | None:
    """Read the `path` of each `{bytes, path}`, but not its bytes. Returns `None` for other columns."""
    if not _is_pair(file.schema_arrow.field(column).type):
        return None
    (names,) = file.read([f"{column}.path"], use_threads=False).column(0).flatten()
    return list(names.to_pylist())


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
