"""Stores tables as Parquet and values as JSON, so that each cell keeps its type without a pickle."""

import base64
import io
import json
import os
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import torch

from zoo_core import MetadataError, ZooError
from zoo_kit import files, parquet
from zoo_kit.tables import TEXT

UNDER_ROOT = "<copy>/"
"""In a column of files, this stands for the root of what is stored, wherever that is now."""


@contextmanager
def reading(path: str, command: str = "prepare") -> Iterator[None]:
    """Report a stored file that cannot be parsed as damaged. `command` is what wrote it."""
    try:
        yield
    except ZooError:
        raise
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        cause = f"it is damaged ({error!r:.200})"
        raise MetadataError(f"{path}: {cause}; run {command} again") from None


_DECODERS: dict[str, Callable[[Any], Any]] = {
    "dict": dict,
    "tuple": tuple,
    "set": set,
    "bytes": base64.b64decode,
    "array": lambda pair: np.array(pair[0], pair[1]),
    "tensor": lambda array: torch.from_numpy(array),
    "timestamp": pd.Timestamp,
    "datetime": datetime.fromisoformat,
    "date": date.fromisoformat,
    "time": time.fromisoformat,
    "duration": pd.Timedelta,
    "timedelta": lambda parts: timedelta(*parts),
    "decimal": Decimal,
}


def encoded(value: Any, text: Callable[[str], str] = str) -> Any:
    """Return a value as JSON can hold it, with `text` applied to each string.

    A type that JSON lacks becomes an object of one key, which names the type.
    """
    match value:
        case str() | os.PathLike():
            return text(os.fspath(value))
        case np.generic():
            return encoded(value.item(), text)
        case None | bool() | int() | float():
            return value
        case list() | range():
            return [encoded(item, text) for item in value]
        case Mapping():
            return {"dict": [encoded(list(pair), text) for pair in value.items()]}
        case tuple():
            return {"tuple": encoded(list(value), text)}
        case set() | frozenset():
            return {"set": encoded(sorted(value, key=repr), text)}
        case bytes() | bytearray():
            return {"bytes": base64.b64encode(value).decode()}
        case np.ndarray():
            return {"array": [encoded(value.tolist(), text), value.dtype.str]}
        case torch.Tensor():
            return {"tensor": encoded(value.numpy(force=True))}
        case pd.DataFrame():
            return encoded(value.to_dict("list"), text)
        case _ if value is pd.NA or value is pd.NaT:
            return None
        case pd.Timestamp():
            return {"timestamp": value.isoformat()}
        case datetime():
            return {"datetime": value.isoformat()}
        case date():
            return {"date": value.isoformat()}
        case time():
            return {"time": value.isoformat()}
        case pd.Timedelta():
            return {"duration": value.value}
        case timedelta():
            return {"timedelta": [value.days, value.seconds, value.microseconds]}
        case Decimal():
            return {"decimal": str(value)}
    return text(str(value))


def decoded(text: str) -> Any:
    """Return the value whose `encoded` form this JSON holds."""

    def typed(tagged: dict[str, Any]) -> Any:
        ((kind, content),) = tagged.items()
        return _DECODERS[kind](content)

    return json.loads(text, object_hook=typed)


def to_parquet(
    frame: pd.DataFrame, file_columns: Collection[str], text: Callable[[str], str]
) -> bytes:
    """Return the bytes of a Parquet file. `text` is applied to each string that holds a URL."""
    return as_bytes(to_arrow(frame, file_columns, text))


def to_arrow(
    frame: pd.DataFrame, file_columns: Collection[str], text: Callable[[str], str]
) -> pa.Table:
    fields, columns = [], []
    for name, cells in frame.items():
        kind, column = _stored_column(cells, text)
        notes = {"kind": kind, "names_files": json.dumps(name in file_columns)}
        fields.append(pa.field(str(name), column.type, metadata=notes))
        columns.append(column)
    return pa.table(columns, pa.schema(fields))


def as_bytes(table: pa.Table) -> bytes:
    sink = io.BytesIO()
    pq.write_table(table, sink)
    return sink.getvalue()


def _stored_column(cells: "pd.Series[Any]", text: Callable[[str], str]) -> tuple[str, pa.Array]:
    kind = "plain"
    if isinstance(cells.dtype, pd.CategoricalDtype):
        # The categories also hold the values of dropped rows.
        kind, cells = "category", pd.Series(cells.tolist())
    if isinstance(cells.dtype, pd.StringDtype):
        has_url = cells.str.contains(":/", regex=False, na=False)
        cells = cells.mask(has_url, cells[has_url].map(text).astype(cells.dtype))
    elif cells.dtype == object or "string" in str(cells.dtype):
        texts = [json.dumps(encoded(cell, text)) for cell in cells.tolist()]
        return "json", pa.array(texts, pa.large_string())
    elif isinstance(cells.dtype, pd.ArrowDtype):
        kind = "arrow"
    return kind, pa.array(cells)


def read_parquet(path: str, root: str) -> pd.DataFrame:
    """Read what `to_parquet` gave, with its files under `root`."""
    return from_arrow(parquet.read(path), root)


def from_arrow(table: pa.Table, root: str) -> pd.DataFrame:
    columns = {}
    for field, column in zip(table.schema, table.columns):
        kind = field.metadata[b"kind"].decode()
        cells = _cells(kind, column)
        if json.loads(field.metadata[b"names_files"]):
            cells = _located(cells, root)
        columns[field.name] = cells.astype("category") if kind == "category" else cells
    return pd.DataFrame(columns)


def _cells(kind: str, column: pa.ChunkedArray) -> "pd.Series[Any]":
    if kind == "json":
        return pd.Series(decoded(f"[{','.join(column.to_pylist())}]"), dtype=object)
    if kind == "arrow":
        return pd.Series(pd.arrays.ArrowExtensionArray(column))
    if pa.types.is_large_string(column.type) or pa.types.is_string(column.type):
        return pd.Series(column, dtype=TEXT)
    if column.null_count and pa.types.is_integer(column.type):
        return pd.Series(column.to_pylist(), dtype="Int64")
    if column.null_count and pa.types.is_boolean(column.type):
        return pd.Series(column.to_pylist(), dtype="boolean")
    return pd.Series(column.to_pandas())


def _located(cells: "pd.Series[Any]", root: str) -> "pd.Series[Any]":
    def located(cell: Any) -> Any:
        if isinstance(cell, list):
            return [located(item) for item in cell]
        if isinstance(cell, str) and cell.startswith(UNDER_ROOT):
            return files.join(root, cell.removeprefix(UNDER_ROOT))
        return cell

    if cells.dtype != TEXT:
        return pd.Series([located(cell) for cell in cells], dtype=object)
    names = cells.fillna("").str.removeprefix(UNDER_ROOT)
    return cells.mask(cells.str.startswith(UNDER_ROOT, na=False), files.join_all(root, names))
