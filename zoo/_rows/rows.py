"""A dataset's rows: a selection from a table whose columns are held in Arrow buffers.

Reading a Python object writes to its reference count, so a forked worker slowly copies every row
that it touches. Arrow's buffers stay shared.
"""

import pickle
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from itertools import compress
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import torch
from numpy.typing import ArrayLike, NDArray

from zoo._processes.memory import shared_empty
from zoo_core import DecodeError, MetadataError
from zoo_kit.cells import names_at_any_depth
from zoo_kit.files import archive_pattern, as_stored, without_credentials

Numbers = NDArray[np.int64]

_POSITION = "\0position"
_ROWS_AT_ONCE, _ROWS_IN_A_BLOCK = 2**18, 2**12


class ArrowColumn(NamedTuple):
    cells: pa.ChunkedArray
    dtype: Any = object
    """The type that the column had in pandas."""
    is_pickled: bool = False

    @classmethod
    def of(cls, values: "pd.Series[Any] | pa.Array") -> "ArrowColumn":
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

    @property
    def may_hold_text(self) -> bool:
        """Whether a cell may be text, or have some at any depth."""
        kind = self.cells.type
        while hasattr(kind, "value_type"):  # Lists of any kind, and categories.
            kind = kind.value_type
        return self.is_pickled or is_text(kind)

    def cell(self, number: int) -> Any:
        value = self.cells[number].as_py()
        return pickle.loads(value) if self.is_pickled else value

    def take(self, numbers: Numbers) -> "ArrowColumn":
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
class ArrowTable:
    columns: Mapping[str, ArrowColumn]
    index: "pd.Index[Any]"

    @classmethod
    def of(
        cls, frame: pd.DataFrame, converted: Mapping[str, ArrowColumn] | None = None
    ) -> "ArrowTable":
        """Convert a DataFrame. The columns in `converted` are shared, and not converted again."""
        if frame.columns.has_duplicates:
            raise MetadataError(f"the table has a column twice: {list(frame.columns)}")
        converted = converted or {}
        columns = {
            str(name): converted.get(str(name)) or ArrowColumn.of(frame[name]) for name in frame
        }
        return cls(columns, frame.index)

    def __len__(self) -> int:
        return len(self.index)

    def with_columns(self, columns: Mapping[str, ArrowColumn]) -> "ArrowTable":
        return ArrowTable({**self.columns, **columns}, self.index)

    def take(self, numbers: Numbers) -> "ArrowTable":
        columns = {name: column.take(numbers) for name, column in self.columns.items()}
        return ArrowTable(columns, pd.RangeIndex(len(numbers)))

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


def _unpack(
    packed: torch.Tensor, columns: dict[str, ArrowColumn], index: "pd.Index[Any]"
) -> ArrowTable:
    table = pa.ipc.open_stream(pa.py_buffer(packed.numpy())).read_all()
    return ArrowTable({name: x._replace(cells=table[name]) for name, x in columns.items()}, index)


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


class Rows:
    """A selection of a table's rows. All selections share the table, and none copies it."""

    def __init__(self, table: ArrowTable, own: ArrowTable | None = None) -> None:
        """`own` has each row's position in `table`, and the columns that were added since.

        Without it, these are all rows of the table.
        """
        if own is None:
            everything = ArrowColumn.of(pa.array(np.arange(len(table))))
            own = ArrowTable({_POSITION: everything}, pd.RangeIndex(len(table)))
        self.table, self._own = table, own
        self.positions: Numbers = np.asarray(own.columns[_POSITION].cells)
        self.added = {name: x for name, x in own.columns.items() if name != _POSITION}
        self._is_whole = len(own) == len(table) and bool((np.diff(self.positions) == 1).all())

    def __reduce__(self) -> tuple[Any, ...]:
        # Each table costs a spawned worker a file descriptor, so send only what is needed.
        return Rows, (self.table, None if self._is_whole and not self.added else self._own)

    def __len__(self) -> int:
        return len(self.positions)

    def __getitem__(self, number: int) -> dict[str, Any]:
        position = int(self.positions[number])
        row = {name: column.cell(position) for name, column in self.table.columns.items()}
        return row | {name: column.cell(number) for name, column in self.added.items()}

    def __iter__(self) -> Iterator[dict[str, Any]]:
        return self.each(self.names)

    def each(self, names: Sequence[str]) -> Iterator[dict[str, Any]]:
        """Yield each row with some of its cells. That is far quicker than indexing each."""
        for start in range(0, len(self), _ROWS_IN_A_BLOCK):
            block = self.take(range(len(self))[start : start + _ROWS_IN_A_BLOCK])
            for cells in zip(*map(block.column, names)):
                yield dict(zip(names, cells))

    @property
    def names(self) -> list[str]:
        return list({**self.table.columns, **self.added})

    def arrow(self, name: str) -> ArrowColumn:
        """A column's cells for these rows."""
        column = self._stored(name)
        return column if self._is_whole or name in self.added else column.take(self.positions)

    def _stored(self, name: str) -> ArrowColumn:
        """A column as it is held, which may have more cells than these rows."""
        return self.added[name] if name in self.added else self.table.columns[name]

    def column(self, name: str) -> list[Any]:
        """A column's cells as Python values."""
        if name in self.added or not self.table.columns[name].holds_objects:
            return self.arrow(name).to_list()
        # The windows of one row share its lists, which may have an item for each frame.
        distinct, places = np.unique(self.positions, return_inverse=True)
        cells = self.table.columns[name].take(distinct).to_list()
        return [cells[place] for place in places.tolist()]

    def to_pandas(self, names: Sequence[str] | None = None) -> pd.DataFrame:
        columns = {}
        for name in self.names if names is None else names:
            if name not in self.added and self.table.columns[name].holds_objects:
                columns[name] = pd.Series(self.column(name), dtype=object)
            else:
                columns[name] = self.arrow(name).to_pandas()
        return pd.DataFrame(columns)

    def take(self, numbers: ArrayLike) -> "Rows":
        return Rows(self.table, self._own.take(np.asarray(numbers, np.int64)))

    def first(self, count: int) -> "Rows":
        return self.take(range(min(count, len(self))))

    def without(self, numbers: NDArray[np.integer[Any]]) -> "Rows":
        if not len(numbers):
            return self
        is_kept = np.ones(len(self), bool)
        is_kept[numbers] = False
        return self.take(np.flatnonzero(is_kept))

    def with_columns(self, columns: Mapping[str, Any]) -> "Rows":
        """Add or replace columns. Each is a Series or an Arrow array, with a cell for each row."""
        converted = {name: ArrowColumn.of(cells) for name, cells in columns.items()}
        return Rows(self.table, self._own.with_columns(converted))

    def with_paths(self, change: Callable[[str], str]) -> "Rows":
        whole = Rows(self.table)
        coded = whole.coded("path")
        distinct = coded[0] if coded else whole.column("path")
        paths = pa.array(map(change, distinct), pa.large_string())
        if coded:  # Two paths may have become one.
            paths = paths.dictionary_encode().take(coded[1])
        return Rows(self.table.with_columns({"path": ArrowColumn.of(paths)}), self._own)

    def coded(self, name: str) -> tuple[list[str], NDArray[np.int32]] | None:
        """For a categorical column of text, the values in use and each row's index among them."""
        kind = self._stored(name).cells.type
        if not (pa.types.is_dictionary(kind) and is_text(kind.value_type)):
            return None
        cells = self.arrow(name).cells.combine_chunks()
        values = [*cells.dictionary.to_pylist(), ""]
        codes = np.asarray(cells.indices.cast(pa.int32()).fill_null(len(values) - 1))
        is_used = np.zeros(len(values), bool)
        is_used[codes] = True
        return list(compress(values, is_used)), (is_used.cumsum(dtype=np.int32) - 1)[codes]

    def first_text(self, name: str) -> str | None:
        """The first cell that is not empty, if the column holds text."""
        column, numbers = self.table.columns.get(name), self.positions
        if column is None or name in self.added:
            column, numbers = self.added[name], np.arange(len(self))
        if not column.is_text:
            return None
        is_filled = np.asarray(pc.not_equal(column.cells, "").fill_null(False))[numbers]
        return str(column.cell(int(numbers[is_filled.argmax()]))) if is_filled.any() else None

    def first_name(self, name: str) -> str | None:
        """The first text that is not empty, also in lists. No block of rows after it is read."""
        if not self._stored(name).may_hold_text:
            return None
        names = (x for row in self.each([name]) for x in names_at_any_depth(row[name]))
        return next(names, None)

    def archives(self, root: str) -> Numbers:
        """Number the archives under `root`, and give each row's. A loose file counts as one."""
        coded = self.coded("path")
        paths = self.arrow("path").cells.combine_chunks()
        if coded:
            paths = pa.array(coded[0], pa.string())
        paths = _without_prefix(paths, root.partition("?")[0])
        archives = pc.struct_field(pc.extract_regex(paths, archive_pattern()), "archive")
        numbers = np.asarray(pc.coalesce(archives, paths).dictionary_encode().indices, np.int64)
        return numbers[coded[1]] if coded else numbers

    def place(self, number: int) -> str:
        """Where a row is in the user's table, in words."""
        position, index = int(self.positions[number]), self.table.index
        if index.names[-1] != "line":
            return f"row {position + 1} of the table"
        if index.nlevels > 1:
            file, line = index[position]
            return f"line {line} of {without_credentials(file)}"
        return f"line {index[position]} of the table"

    @contextmanager
    def blaming(self, number: int) -> Iterator[None]:
        """Add the row's place in the user's table to any error that is the row's fault."""
        try:
            yield
        except (DecodeError, MetadataError) as error:
            if isinstance(error, MetadataError) or error.kind == "too-short":
                error.args = (f"{error} ({self.place(number)})",)
            raise

    def path_lines(self, root: str) -> Iterator[bytes]:
        """The paths as lines of UTF-8, each without `root` and any signature."""
        for start in range(0, len(self), _ROWS_AT_ONCE):
            positions = self.positions[start : start + _ROWS_AT_ONCE]
            paths = self.table.columns["path"].cells.take(positions).combine_chunks()
            paths = paths.cast(pa.large_string())
            if pc.any(pc.match_substring(paths, "://")).as_py():
                paths = pa.array(list(map(as_stored, paths.to_pylist())))
            paths = _without_prefix(paths.cast(pa.string()), root)
            joined = pc.binary_join(pa.ListArray.from_arrays([0, len(paths)], paths), "\n")
            yield joined[0].as_buffer().to_pybytes() + b"\n"


def _without_prefix(texts: pa.Array, prefix: str) -> pa.Array:
    rest = pc.utf8_replace_slice(texts, 0, len(prefix), "")
    return pc.if_else(pc.starts_with(texts, prefix), rest, texts)
