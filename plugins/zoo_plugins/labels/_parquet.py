"""Parquet. It has no lines, so rows are numbered from 1."""

import os

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from zoo_core import MetadataError
from zoo_kit import limits, tables
from zoo_kit.files import PathLike
from zoo_kit.text import read_bytes


def load(path: PathLike) -> pd.DataFrame:
    path = os.fspath(path)
    try:
        file = pq.ParquetFile(pa.BufferReader(read_bytes(path)))
        groups = map(file.metadata.row_group, range(file.num_row_groups))
        # A run of equal numbers takes no room in the file, and eight bytes for each in memory.
        size = sum(max(x.total_byte_size, 8 * x.num_rows * x.num_columns) for x in groups)
        limits.check_table(path, size, "unpacked, it has")
        limits.check_cells(path, len(file.schema_arrow))
        table = file.read()
    except (pa.ArrowException, OSError) as failure:
        raise MetadataError(f"{path}: it is not Parquet, or is damaged ({failure})") from None
    rows = range(1, len(table) + 1)
    columns = {}
    for header, cells in zip(table.column_names, table.columns):
        name = tables.column_name(header)
        if name in columns:
            raise MetadataError(f"{path}: the column {name!r} is there twice; rename one")
        if name.startswith("__index_level_"):  # Pandas' own, and no column of the table.
            continue
        if pa.types.is_string(cells.type) or pa.types.is_large_string(cells.type):
            columns[name] = tables.text_column(path, name, cells.cast(pa.large_string()), rows)
        else:
            columns[name] = tables.object_column(path, name, cells.to_pylist(), rows)
    return tables.table(columns, rows)
