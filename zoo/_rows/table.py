"""Holds a DataFrame's columns in Arrow buffers.

Reading a Python object writes to its reference count, so a forked worker slowly copies every row
that it touches. Arrow's buffers stay shared.
"""

import pickle
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import torch
from numpy.typing import NDArray

from zoo._processes.memory import shared_empty
from zoo_core import MetadataError

Numbers = NDArray[np.int64]


class Column(NamedTuple):
    cells: pa.ChunkedArray
    dtype: Any = object
    """The type that the column had in pandas."""
    is_pickled: bool = False

    @classmethod
    def of(cls, values: "pd.Series[Any] | pa.Array") -> "Column":
        """Convert a column. Cells that Arrow would refuse or change are pickled one by one."""
        if not isinstance(values, pd.Series):
            return cls(_in_one_chunk(values))
        cells = _as_arrow(values)
        if cells is not None:
            return cls(_in_one_chunk(cells), values.dtype)
        pickles = [pickle.dumps(None if _is_missing(cell) else cell) for cell in values]
        return cls(_in_one_chunk(pa.array(pickles, pa.large_binary())), values.dtype, True)

    @property
    def is_text(self) -> bool:
        return is_text(self.cells.type)

    @property
    def holds_objects(self) -> bool:
        """Whether pandas needs a Python object, such as a list, for each cell."""
        return self.is_pickled or pa.types.is_nested(self.cells.type)

    def cell(self, number: int) -> Any:
        value = self.cells[number].as_py()
        return pickle.loads(value) if self.is_pickled else value

    def take(self, numbers: Numbers) -> "Column":
        return self._replace(cells=self.cells.take(numbers))

    def to_list(self) -> list[Any]:
        cells: list[Any] = self.cells.to_pylist()
        return list(map(pickle.loads, cells)) if self.is_pickled else cells

    def to_pandas(self) -> "pd.Series[Any]":
        if self.holds_objects:
            return pd.Series(self.to_list(), dtype=object)
        if pa.types.is_integer(self.cells.type) and self.cells.null_count:
            return pd.Series(self.cells, dtype="Int64")
        return pd.Series(self.cells.to_pandas())


@dataclass(frozen=True, eq=False)
class Table:
    columns: Mapping[str, Column]
    index: "pd.Index[Any]"

    @classmethod
    def of(cls, frame: pd.DataFrame, converted: Mapping[str, Column] | None = None) -> "Table":
        """Convert a DataFrame. The columns in `converted` are shared, and not converted again."""
        if frame.columns.has_duplicates:
            raise MetadataError(f"the table has a column twice: {list(frame.columns)}")
        converted = converted or {}
        columns = {str(name): converted.get(str(name)) or Column.of(frame[name]) for name in frame}
        return cls(columns, frame.index)

    def __len__(self) -> int:
        return len(self.index)

    def with_columns(self, columns: Mapping[str, Column]) -> "Table":
        return Table({**self.columns, **columns}, self.index)

    def take(self, numbers: Numbers) -> "Table":
        columns = {name: column.take(numbers) for name, column in self.columns.items()}
        return Table(columns, pd.RangeIndex(len(numbers)))

    def to_pandas(self) -> pd.DataFrame:
        """The DataFrame that this table was made of, with its types and its index."""
        series = {}
        for name, column in self.columns.items():
            if pd.api.types.is_object_dtype(column.dtype):
                series[name] = pd.Series(column.to_list(), dtype=object)
            else:
                series[name] = column.to_pandas().astype(column.dtype)
        return pd.DataFrame(series, pd.RangeIndex(len(self))).set_axis(self.index)

    @cached_property
    def _packed(self) -> torch.Tensor:
        """The cells as a tensor, which torch hands to spawned workers without copying it."""
        table = pa.table({name: column.cells for name, column in self.columns.items()})
        sink = pa.BufferOutputStream()
        with pa.ipc.new_stream(sink, table.schema) as writer:
            writer.write_table(table)
        data = np.frombuffer(sink.getvalue(), np.uint8)
        packed = shared_empty(data.shape, torch.uint8)
        packed.numpy()[:] = data
        return packed

    def __reduce__(self) -> tuple[Any, ...]:
        without_cells = {name: x._replace(cells=None) for name, x in self.columns.items()}
        return _unpack, (self._packed, without_cells, self.index)


def _unpack(packed: torch.Tensor, columns: dict[str, Column], index: "pd.Index[Any]") -> Table:
    table = pa.ipc.open_stream(pa.py_buffer(packed.numpy())).read_all()
    return Table({name: x._replace(cells=table[name]) for name, x in columns.items()}, index)


def is_text(kind: pa.DataType) -> bool:
    return bool(pa.types.is_large_string(kind) or pa.types.is_string(kind))


def _in_one_chunk(cells: pa.Array | pa.ChunkedArray) -> pa.ChunkedArray:
    return pa.table({"cells": cells}).combine_chunks()["cells"]


def _is_missing(cell: Any) -> bool:
    return cell is None or cell is pd.NA or (isinstance(cell, float) and cell != cell)


def _as_arrow(cells: "pd.Series[Any]") -> pa.Array | None:
    """Convert cells, or return `None` if Arrow would not give the same cells back."""
    if cells.dtype.kind == "f":  # NaN stays a number, so that batches of them stack.
        return pa.array(cells.to_numpy(dtype=np.float64, na_value=np.nan, copy=True))
    if cells.dtype == object:
        kinds = {type(cell) for cell in cells if not _is_missing(cell)}
        if len(kinds) > 1 or not kinds <= {str, int, float, bool, list}:
            return None
    try:
        # Arrow would share NumPy's memory, which the caller may change later.
        column = pa.array(cells.copy(), from_pandas=True)
    except (pa.ArrowException, OverflowError, TypeError, UnicodeError):
        return None
    inner = column.type
    while pa.types.is_list(inner):
        inner = inner.value_type
    return None if pa.types.is_struct(inner) else column
