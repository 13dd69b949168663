"""A table in Arrow buffers.

Reading a Python object writes to its reference count, so a forked worker slowly copies every row
that it touches. Arrow's buffers stay shared.
"""

import pickle
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import torch
from numpy.typing import NDArray

from zoo_core import MetadataError


class Rows:
    def __init__(self, table: pa.Table, pickled: frozenset[str] = frozenset()) -> None:
        self._table = table.combine_chunks()
        self._pickled = pickled
        self._columns = dict(zip(self._table.column_names, self._table.columns))
        self._packed: torch.Tensor | None = None

    @classmethod
    def of(cls, frame: pd.DataFrame) -> "Rows":
        """Cells that Arrow would refuse or change, such as mixed types, are pickled one by one."""
        if frame.columns.has_duplicates:
            raise MetadataError(f"the table has a column twice: {list(frame.columns)}")
        columns, pickled = {}, set()
        for name, cells in frame.items():
            column = _as_arrow(cells)
            if column is None:
                pickled.add(str(name))
                column = _pickled([None if _is_missing(cell) else cell for cell in cells])
            columns[str(name)] = column
        return cls(pa.table(columns), frozenset(pickled))

    def __len__(self) -> int:
        return len(self._table)

    def __getitem__(self, number: int) -> dict[str, Any]:
        row = {name: column[number].as_py() for name, column in self._columns.items()}
        for name in self._pickled:
            row[name] = pickle.loads(row[name])
        return row

    @property
    def names(self) -> list[str]:
        return list(self._columns)

    def column(self, name: str, start: int = 0, stop: int | None = None) -> list[Any]:
        cells: list[Any] = self._columns[name][start:stop].to_pylist()
        return [pickle.loads(cell) for cell in cells] if name in self._pickled else cells

    def with_paths(self, paths: list[str]) -> "Rows":
        return self.with_columns({"path": pa.array(paths, pa.large_string())})

    def with_columns(self, columns: dict[str, pa.Array]) -> "Rows":
        return Rows(pa.table({**self._columns, **columns}), self._pickled.difference(columns))

    def take(self, numbers: Sequence[int] | NDArray[np.integer[Any]]) -> "Rows":
        return Rows(self._table.take(np.asarray(numbers, np.int64)), self._pickled)

    def without(self, numbers: NDArray[np.integer[Any]]) -> "Rows":
        return self.take(np.setdiff1d(np.arange(len(self)), numbers))

    def to_pandas(self) -> pd.DataFrame:
        columns = {}
        for name, cells in self._columns.items():
            if name in self._pickled or pa.types.is_nested(cells.type):
                columns[name] = pd.Series(self.column(name), dtype=object)
            elif pa.types.is_integer(cells.type) and cells.null_count:
                columns[name] = pd.Series(cells, dtype="Int64")
            else:
                columns[name] = cells.to_pandas()
        return pd.DataFrame(columns)

    def __reduce__(self) -> tuple[Any, ...]:
        # As a tensor, which torch hands to spawned workers in shared memory instead of copying it.
        if self._packed is None:
            sink = pa.BufferOutputStream()
            with pa.ipc.new_stream(sink, self._table.schema) as writer:
                writer.write_table(self._table)
            self._packed = torch.from_numpy(np.frombuffer(sink.getvalue(), np.uint8).copy())
        return _unpack, (self._packed, self._pickled)


def _unpack(packed: torch.Tensor, pickled: frozenset[str]) -> Rows:
    return Rows(pa.ipc.open_stream(pa.py_buffer(packed.numpy())).read_all(), pickled)


def _pickled(cells: list[Any]) -> pa.Array:
    return pa.array([pickle.dumps(cell) for cell in cells], pa.large_binary())


def _is_missing(cell: Any) -> bool:
    return cell is None or cell is pd.NA or (isinstance(cell, float) and cell != cell)


def _as_arrow(cells: "pd.Series[Any]") -> pa.Array | None:
    """`None` if Arrow would not give the same cells back."""
    if cells.dtype.kind == "f":  # NaN stays a number, so that batches of them stack.
        return pa.array(cells.to_numpy(dtype=np.float64, na_value=np.nan))
    if cells.dtype == object:
        kinds = {type(cell) for cell in cells if not _is_missing(cell)}
        if len(kinds) > 1 or not kinds <= {str, int, float, bool, list}:
            return None
    try:
        column = pa.array(cells, from_pandas=True)
    except (pa.ArrowException, OverflowError, TypeError):
        return None
    inner = column.type
    while pa.types.is_list(inner):
        inner = inner.value_type
    return None if pa.types.is_struct(inner) else column
