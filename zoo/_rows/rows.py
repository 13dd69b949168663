"""A table in Arrow buffers.

Reading a Python object writes to its reference count, so a forked worker slowly copies every row
that it touches. Arrow's buffers stay shared.
"""

import pickle
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from itertools import compress
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import torch
from numpy.typing import NDArray

from zoo._processes.memory import shared_empty
from zoo_core import MetadataError
from zoo_kit.files import archive_pattern, as_stored

_POSITION, _LINE = "\0position", "\0line"
"""Hidden columns: where a row is in the recipe's table, and in the user's file."""
_ROWS_AT_ONCE = 2**18


class Rows:
    def __init__(self, table: pa.Table, pickled: frozenset[str] = frozenset()) -> None:
        self._table = table.combine_chunks()
        self._pickled = pickled
        self._all = dict(zip(self._table.column_names, self._table.columns))
        self._columns = {k: x for k, x in self._all.items() if k not in (_POSITION, _LINE)}
        self._packed: torch.Tensor | None = None

    @classmethod
    def of(cls, frame: pd.DataFrame, lines: NDArray[np.int64] | None = None) -> "Rows":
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
        columns[_POSITION] = pa.array(np.arange(len(frame)))
        columns |= {} if lines is None else {_LINE: pa.array(lines)}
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

    def coded(self, name: str) -> tuple[list[str], NDArray[np.int32]] | None:
        """Of a categorical column of text: the values that its rows have, and each row's among those."""
        kind = self._columns[name].type
        if not (pa.types.is_dictionary(kind) and _is_text(kind.value_type)):
            return None
        cells = self._columns[name].combine_chunks()
        values = [*cells.dictionary.to_pylist(), ""]
        codes = np.asarray(cells.indices.cast(pa.int32()).fill_null(len(values) - 1))
        is_used = np.zeros(len(values), bool)
        is_used[codes] = True
        return list(compress(values, is_used)), (is_used.cumsum(dtype=np.int32) - 1)[codes]

    def first_text(self, name: str) -> str | None:
        """The first cell that is not empty, in a column of text."""
        cells = self._columns[name]
        if not _is_text(cells.type):
            return None
        at = pc.index(pc.not_equal(cells, ""), True).as_py()
        return str(cells[at].as_py()) if at >= 0 else None

    def archives(self, root: str) -> NDArray[np.int64]:
        """For each row a number for the archive under `root` that its file is in, or else for the file."""
        coded = self.coded("path")
        paths = pa.array(coded[0]) if coded else self._columns["path"].combine_chunks()
        start = root.partition("?")[0]
        paths = pc.if_else(
            pc.starts_with(paths, start), pc.utf8_replace_slice(paths, 0, len(start), ""), paths
        )
        archives = pc.struct_field(pc.extract_regex(paths, archive_pattern()), "archive")
        numbers = np.asarray(pc.coalesce(archives, paths).dictionary_encode().indices, np.int64)
        return numbers[coded[1]] if coded else numbers

    @property
    def positions(self) -> NDArray[np.int64]:
        """Where each row is in the recipe's table."""
        return np.asarray(self._all[_POSITION])

    @contextmanager
    def blaming(self, number: int) -> Iterator[None]:
        """Adds to a `MetadataError` where the row is in the user's table."""
        try:
            yield
        except MetadataError as error:
            lines, position = self._all.get(_LINE), self._all[_POSITION][number].as_py()
            place = f"row {position + 1}" if lines is None else f"line {lines[number].as_py()}"
            error.args = (f"{error} ({place} of the table)",)
            raise

    def path_lines(self, root: str) -> Iterator[bytes]:
        """The paths in UTF-8, each without `root` and any signature, and with a line break."""
        for start in range(0, len(self), _ROWS_AT_ONCE):
            paths = self._columns["path"][start : start + _ROWS_AT_ONCE].combine_chunks()
            paths = paths.cast(pa.large_string())
            if pc.any(pc.match_substring(paths, "://")).as_py():
                paths = pa.array(list(map(as_stored, paths.to_pylist())))
            paths = paths.cast(pa.string())
            inside = pc.utf8_replace_slice(paths, 0, len(root), "")
            paths = pc.if_else(pc.starts_with(paths, root), inside, paths)
            joined = pc.binary_join(pa.ListArray.from_arrays([0, len(paths)], paths), "\n")
            yield joined[0].as_buffer().to_pybytes() + b"\n"

    def checksum(self) -> int:
        """Of the paths. It is quick, and for comparing within one run."""
        if coded := self.coded("path"):
            return zlib.crc32(coded[1].data, zlib.crc32("\n".join(coded[0]).encode()))
        paths = self._columns["path"].cast(pa.large_string()).chunk(0)
        _, offsets, text = paths.buffers()
        ends = np.frombuffer(offsets, np.int64)[[paths.offset, paths.offset + len(paths)]]
        return zlib.crc32(memoryview(text or b"")[ends[0] : ends[1]], len(paths))

    def with_paths(self, change: Callable[[str], str]) -> "Rows":
        coded = self.coded("path")
        paths = pa.array(map(change, coded[0] if coded else self.column("path")), pa.large_string())
        if coded:  # Two paths may have become one.
            paths = paths.dictionary_encode().take(coded[1])
        return self.with_columns({"path": paths})

    def with_columns(self, columns: dict[str, pa.Array]) -> "Rows":
        return Rows(pa.table({**self._all, **columns}), self._pickled.difference(columns))

    def take(self, numbers: Sequence[int] | NDArray[np.integer[Any]]) -> "Rows":
        return Rows(self._table.take(np.asarray(numbers, np.int64)), self._pickled)

    def without(self, numbers: NDArray[np.integer[Any]]) -> "Rows":
        is_kept = np.ones(len(self), bool)
        is_kept[numbers] = False
        return self.take(np.flatnonzero(is_kept)) if len(numbers) else self

    def to_pandas(self, names: Sequence[str] | None = None) -> pd.DataFrame:
        columns = {}
        for name in self._columns if names is None else names:
            cells = self._columns[name]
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
            data = np.frombuffer(sink.getvalue(), np.uint8)
            self._packed = shared_empty(data.shape, torch.uint8)
            self._packed.numpy()[:] = data
        return _unpack, (self._packed, self._pickled)


def _unpack(packed: torch.Tensor, pickled: frozenset[str]) -> Rows:
    return Rows(pa.ipc.open_stream(pa.py_buffer(packed.numpy())).read_all(), pickled)


def _is_text(kind: pa.DataType) -> bool:
    return bool(pa.types.is_large_string(kind) or pa.types.is_string(kind))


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
