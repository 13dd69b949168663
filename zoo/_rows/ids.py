"""Row ids, which say which row is meant after a table is reordered, filtered, extended or moved.

An id reads `FILE#SEGMENT` or `FILE#SEGMENT-CELLS`. `FILE` is relative to the root. `SEGMENT` is a
hash of the row's frame range, time range and crop, and is 0 for a whole file. Rows that are equal
in all those, such as one clip's captions, also get `CELLS`: a hash of the first cells in which they
differ, plus their rank if they differ in none.

Loader states and reports store these hashes, so they must never change.
"""

import hashlib
import json
import zlib
from collections.abc import Mapping
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from zoo._rows.rows import ArrowColumn, ArrowTable, Rows
from zoo_kit import files

Hashes = NDArray[np.uint64]

WINDOW_SECONDS = "_window_seconds"
"""The column of a window's start and end in seconds."""


def portable_name(path: str, root: str) -> str:
    """A file as row ids name it: relative to the root if it is in that, and with no secret."""
    return files.without_credentials(files.relative(path, root) or path)


class RowIds:
    """The ids of all rows of a table, before any is filtered out. They are made on first use."""

    def __init__(self, table: ArrowTable, root: str, time_column: str | None) -> None:
        self._table, self._root, self._time_column = table, root, time_column

    @property
    def paths(self) -> pa.ChunkedArray:
        return self._table.columns["path"].cells

    def of(self, rows: Rows) -> list[str]:
        ids = []
        for path, segment, cells in zip(rows.column("path"), *self.hashes(rows).tolist()):
            suffix = f"-{cells:x}" if cells else ""
            ids.append(f"{portable_name(path, self._root)}#{segment:x}{suffix}")
        return ids

    def hashes(self, rows: Rows) -> Hashes:
        """The hashes `SEGMENT` and `CELLS` of some rows, in the shape `(2, rows)`."""
        hashes = self.all_hashes[:, rows.positions]
        if "frame_range" in rows.added:
            window = self._segments(rows.added, len(rows), WINDOW_SECONDS)
            hashes[0] = scrambled(hashes[0]) + window
        return hashes

    def digest(self, rows: Rows) -> str:
        """A digest of the hashes. With that of the paths, it tells one list of ids from another."""
        return hashlib.sha256(self.hashes(rows).astype("<u8").tobytes()).hexdigest()[:12]

    def is_reordered(self, other: "RowIds") -> bool:
        """Whether another table, with the same paths, has these rows in another order."""
        ours, theirs = self.all_hashes.sum(0), other.all_hashes.sum(0)
        return not np.array_equal(ours, theirs) and np.array_equal(np.sort(ours), np.sort(theirs))

    @cached_property
    def all_hashes(self) -> Hashes:
        segments = self._segments(self._table.columns, len(self._table), self._time_column)
        file_numbers, _ = _coded(self.paths.combine_chunks())
        groups = scrambled(segments) + file_numbers.astype(np.uint64)
        return np.stack([segments, self._telling_cells(groups)])

    def _segments(
        self, columns: Mapping[str, ArrowColumn], count: int, seconds: str | None
    ) -> Hashes:
        total = np.zeros(count, np.uint64)
        # An empty cell has the hash 0, so it gives the same id as an absent column.
        for factor, name in ((1, "frame_range"), (3, seconds), (5, "crop")):
            if name and name in columns:
                total += np.uint64(factor) * self._cell_hashes(columns[name])
        return total

    def _telling_cells(self, groups: Hashes) -> Hashes:
        """Hash cells, column by column, until the rows of each group are told apart."""
        result = np.zeros(len(groups), np.uint64)
        tied = np.flatnonzero(pd.Series(groups).duplicated(keep=False))
        for name, column in self._table.columns.items():
            if not len(tied):
                break
            if name in ("path", "frame_range", "crop", self._time_column):
                continue
            hashes = self._cell_hashes(column.take(tied))
            by_group = pd.Series(hashes).groupby(groups[tied] + result[tied], sort=False)
            differs = np.asarray(by_group.transform("min") != by_group.transform("max"))
            if differs.any():
                result[tied[differs]] = scrambled(result[tied[differs]] + hashes[differs])
                tied = tied[pd.Series(groups[tied] + result[tied]).duplicated(keep=False)]
        ranks = pd.Series(tied).groupby(groups[tied] + result[tied], sort=False).cumcount()
        result[tied] += ranks.to_numpy(np.uint64)
        return result

    def _cell_hashes(self, column: ArrowColumn) -> Hashes:
        if not column.is_pickled:
            return self._value_hashes(column.cells.combine_chunks())
        # The repr of an unknown object may hold its address, so such objects are ignored.
        texts = [json.dumps(x, skipkeys=True, default=lambda _: None) for x in column.to_list()]
        return self._value_hashes(pa.array(texts, pa.large_string()))

    def _value_hashes(self, values: pa.Array) -> Hashes:
        kind = values.type
        if pa.types.is_null(kind):
            return np.zeros(len(values), np.uint64)
        if pa.types.is_list(kind) or pa.types.is_fixed_size_list(kind):
            lengths = np.asarray(pc.list_value_length(values).fill_null(0), np.int64)
            ends = lengths.cumsum()
            places = np.arange(lengths.sum()) - np.repeat(ends - lengths, lengths)
            items = scrambled(self._value_hashes(values.flatten()) + places.astype(np.uint64))
            sums = np.append(np.uint64(0), items.cumsum())
            return np.asarray(sums[ends] - sums[ends - lengths])
        if pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_boolean(kind):
            numbers = np.asarray(values.cast(pa.float64(), safe=False)) + 0.0  # -0.0 becomes 0.0.
            return np.where(np.isnan(numbers), np.uint64(0), scrambled(numbers.view(np.uint64)))
        codes, distinct = _coded(values)
        root = files.as_stored(self._root)
        texts = (files.as_stored(str(value)).removeprefix(root) for value in distinct.to_pylist())
        checksums = [zlib.crc32(text.encode()) for text in texts]
        return np.asarray(np.array([*checksums, 0], np.uint64)[codes], np.uint64)


def _coded(values: pa.Array) -> tuple[NDArray[Any], pa.Array]:
    """Each value's index among the distinct values, or -1 if it is missing; and those values."""
    encoded = values if pa.types.is_dictionary(values.type) else values.dictionary_encode()
    return np.asarray(encoded.indices.cast(pa.int64()).fill_null(-1)), encoded.dictionary


def scrambled(values: Hashes) -> Hashes:
    """SplitMix64, which maps each 64-bit number to another that looks random."""
    values = values + np.uint64(0x9E3779B97F4A7C15)
    values = (values ^ values >> np.uint64(30)) * np.uint64(0xBF58476D1CE4E5B9)
    values = (values ^ values >> np.uint64(27)) * np.uint64(0x94D049BB133111EB)
    return values ^ values >> np.uint64(31)
