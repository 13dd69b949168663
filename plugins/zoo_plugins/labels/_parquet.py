"""Parquet. It has no lines, so rows are numbered from 1."""

import os

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from zoo_core import MetadataError
from zoo_kit import tables
from zoo_kit.files import PathLike
from zoo_kit.text import read_bytes


def load(path: PathLike) -> pd.DataFrame:
    path = os.fspath(path)
    try:
        table = pq.ParquetFile(pa.BufferReader(read_bytes(path))).read()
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
