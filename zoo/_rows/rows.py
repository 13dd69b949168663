"""A dataset's rows: a selection from the table of all rows, which it shares and never copies."""

import zlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import compress
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import ArrayLike, NDArray

from zoo._rows.table import Column, Numbers, Table, is_text
from zoo_core import DecodeError, MetadataError
from zoo_kit.files import archive_pattern, as_stored

_POSITION = "\0position"
_ROWS_AT_ONCE = 2**18


class Rows:
    def __init__(self, table: Table, own: Table | None = None) -> None:
        """`own` has each row's position in `table`, and the columns that were added since.

        Without it, these are all rows of the table.
        """
        if own is None:
            everything = Column.of(pa.array(np.arange(len(table))))
            own = Table({_POSITION: everything}, pd.RangeIndex(len(table)))
        self.table, self._own = table, own
        self.positions: Numbers = np.asarray(own.columns[_POSITION].cells)
        self.added = {name: x for name, x in own.columns.items() if name != _POSITION}
        self._is_whole = len(own) == len(table) and bool((np.diff(self.positions) == 1).all())

    def __reduce__(self) -> tuple[Any, ...]:
        # Each table costs a spawned worker a file descriptor, so send only what is needed.
        return Rows, (self.table, None if self._is_whole and not self.added else self._own)

    def __len__(self) -> int:
        return len(self._own)

    def __getitem__(self, number: int) -> dict[str, Any]:
        position = int(self.positions[number])
        row = {name: column.cell(position) for name, column in self.table.columns.items()}
        return row | {name: column.cell(number) for name, column in self.added.items()}

    @property
    def names(self) -> list[str]:
        return list({**self.table.columns, **self.added})

    def arrow(self, name: str) -> Column:
        """A column's cells for these rows."""
        if name in self.added:
            return self.added[name]
        column = self.table.columns[name]
        return column if self._is_whole else column.take(self.positions)

    def column(self, name: str, start: int = 0, stop: int | None = None) -> list[Any]:
        """A column's cells as Python values."""
        if start or stop is not None:
            return self.take(range(len(self))[start:stop]).column(name)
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

    def without(self, numbers: NDArray[np.integer[Any]]) -> "Rows":
        if not len(numbers):
            return self
        is_kept = np.ones(len(self), bool)
        is_kept[numbers] = False
        return self.take(np.flatnonzero(is_kept))

    def with_columns(self, columns: Mapping[str, Any]) -> "Rows":
        """Add or replace columns. Each is a Series or an Arrow array, with a cell for each row."""
        converted = {name: Column.of(cells) for name, cells in columns.items()}
        return Rows(self.table, self._own.with_columns(converted))

    def with_paths(self, change: Callable[[str], str]) -> "Rows":
        whole = Rows(self.table)
        coded = whole.coded("path")
        paths = pa.array(
            map(change, coded[0] if coded else whole.column("path")), pa.large_string()
        )
        if coded:  # Two paths may have become one.
            paths = paths.dictionary_encode().take(coded[1])
        return Rows(self.table.with_columns({"path": Column.of(paths)}), self._own)

    def coded(self, name: str) -> tuple[list[str], NDArray[np.int32]] | None:
        """For a categorical column of text, the values in use and each row's index among them."""
        kind = {**self.table.columns, **self.added}[name].cells.type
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
        label = index[position]
        return f"line {label[-1] if index.nlevels > 1 else label} of the table"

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

    def checksum(self) -> int:
        """A quick checksum of the paths, for comparing within one run."""
        coded = self.coded("path")
        if coded:
            return zlib.crc32(coded[1].data, zlib.crc32("\n".join(coded[0]).encode()))
        paths = self.arrow("path").cells.cast(pa.large_string()).chunk(0)
        _, offsets, text = paths.buffers()
        ends = np.frombuffer(offsets, np.int64)[[paths.offset, paths.offset + len(paths)]]
        return zlib.crc32(memoryview(text or b"")[ends[0] : ends[1]], len(paths))


def _without_prefix(texts: pa.Array, prefix: str) -> pa.Array:
    rest = pc.utf8_replace_slice(texts, 0, len(prefix), "")
    return pc.if_else(pc.starts_with(texts, prefix), rest, texts)
