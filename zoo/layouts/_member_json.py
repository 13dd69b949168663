"""Turns the `.json` member of each row of some shards into columns."""

import json
from itertools import chain
from typing import Any, NamedTuple

import pandas as pd
import pyarrow as pa

from zoo.layouts._members import Members, Numbers
from zoo_core import MetadataError
from zoo_kit import limits, tables
from zoo_kit.errors import warn

_JSON_AT_ONCE = 2**9


class JsonColumns(NamedTuple):
    columns: dict[str, Any]
    broken_rows: list[int]


def json_columns(members: Members, found: Numbers, places: pa.Array, source: str) -> JsonColumns:
    """`places` says which of the members `found` belongs to each row."""
    texts = members.texts(found).take(places)
    cells: dict[str, list[Any]] = {}
    filled, broken = 0, {}
    for start in range(0, len(texts), _JSON_AT_ONCE):
        part = [x or "{}" for x in texts[start : start + _JSON_AT_ONCE].to_pylist()]
        try:
            values = json.loads(f"[{','.join(part)}]")
        except (ValueError, RecursionError):
            values = []
        if len(values) != len(part):
            values = [{}] * len(part)
            for number, document in enumerate(part):
                try:
                    values[number] = json.loads(document)
                except (ValueError, RecursionError) as error:
                    broken[start + number] = str(error)
        objects = [x if isinstance(x, dict) else {"json": x} for x in values]
        filled += sum(map(len, objects))
        shapes = list(dict.fromkeys(map(tuple, objects)))
        keys = dict.fromkeys(chain(cells, *shapes))
        limits.check_cells(source, len(keys), start + len(part), filled)
        is_regular = shapes == [tuple(keys)]
        by_key = zip(*(x.values() if is_regular else map(x.get, keys) for x in objects))
        for key, more in zip(keys, by_key):
            if key not in cells:
                cells[key] = [None] * start
            cells[key] += more
    if broken:
        row, cause = next(iter(broken.items()))
        fault = f"{members.path(found[places[row].as_py()])}: not valid JSON: {cause}"
        if len(broken) == len(texts):
            raise MetadataError(fault)
        warn(f"{fault}; {len(broken):,} such row(s) are left out")
    columns = {tables.column_name(key): column(source, key, x) for key, x in cells.items()}
    return JsonColumns(columns, list(broken))


def column(source: str, name: str, cells: list[Any]) -> "pd.Series[Any]":
    """No spreadsheet has touched this text, so a title such as `#NAME?` stays."""
    if set(map(type, cells)) <= {str, type(None)}:
        return pd.Series(tables.strings(cells).fill_null(""), dtype=tables.TEXT)
    return tables.object_column(source, name, cells, range(1, len(cells) + 1))
