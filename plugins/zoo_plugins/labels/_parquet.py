"""Parquet. It has no lines, so rows are numbered from 1."""

import os

import pandas as pd
import pyarrow as pa

from zoo_core import MetadataError
from zoo_kit import parquet, tables
from zoo_kit.files import PathLike


def load(path: PathLike, in_place: bool = False) -> pd.DataFrame:
    path = os.fspath(path)
    table = parquet.read(path, in_place=in_place)
    rows = range(1, len(table) + 1)
    columns = {}
    for header, cells in zip(table.column_names, table.columns):
        name = tables.column_name(header)
        if name in columns:
            raise MetadataError(f"{path}: the column {name!r} is there twice; rename one")
        if name.startswith("__index_level_"):  # Pandas stores an unnamed index in this way.
            continue
        if pa.types.is_string(cells.type) or pa.types.is_large_string(cells.type):
            columns[name] = tables.text_column(path, name, cells.cast(pa.large_string()), rows)
        else:
            columns[name] = tables.object_column(path, name, cells.to_pylist(), rows)
    return tables.table(columns, rows)
