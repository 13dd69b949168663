"""Turns the `.json` member of each row of some shards into columns."""

import json
from itertools import chain
from typing import Any, NamedTuple

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.json as pa_json

from zoo._rows.table import Numbers
from zoo.layouts._members import Members
from zoo_kit import limits, tables

_JSON_AT_ONCE = 2**9
_ARROW_TYPES = {
    str: pa.large_string(),
    type(None): pa.large_string(),
    bool: pa.bool_(),
    int: pa.int64(),
    float: pa.float64(),
}


class JsonColumns(NamedTuple):
    columns: dict[str, Any]
    faults: dict[int, str]
    """What is wrong with the rows whose JSON cannot be read."""


def json_columns(members: Members, found: Numbers, places: pa.Array, source: str) -> JsonColumns:
    """`places` says which of the members `found` belongs to each row."""
    texts = members.texts(found).take(places)
    if (flat := _flat_columns(texts, source)) is not None:
        return JsonColumns(flat, {})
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
    faults = {
        row: f"{members.path(found[places[row].as_py()])}: not valid JSON: {cause}; exclude= with "
        "the row's media file leaves the row out"
        for row, cause in broken.items()
    }
    columns = {tables.column_name(key): column(source, key, x) for key, x in cells.items()}
    return JsonColumns(columns, faults)


def _flat_columns(texts: pa.ChunkedArray, source: str) -> dict[str, Any] | None:
    """Arrow parses on all cores. `None` unless all rows fit the keys and the plain types of the first."""
    try:
        first = json.loads(texts[0].as_py())
        schema = pa.schema((key, _ARROW_TYPES[type(value)]) for key, value in first.items())
        rules = pa_json.ParseOptions(
            schema, newlines_in_values=True, unexpected_field_behavior="error"
        )
        whole = pa.LargeListArray.from_arrays(
            [0, len(texts)], texts.fill_null("{}").combine_chunks()
        )
        lines = pc.binary_join(whole, pa.scalar("\n", pa.large_string()))[0].as_buffer()
        table = pa_json.read_json(pa.BufferReader(lines), parse_options=rules)
    except (ValueError, TypeError, AttributeError, LookupError, RecursionError, pa.ArrowException):
        return None
    limits.check_cells(source, table.num_columns)
    columns = {}
    for key, cells in zip(table.column_names, table.columns):
        name = tables.column_name(key)
        if cells.type == pa.large_string():
            columns[name] = pd.Series(cells.fill_null(""), dtype=tables.TEXT)
        elif cells.null_count:
            columns[name] = column(source, key, cells.to_pylist())
        else:
            columns[name] = pd.Series(cells.to_numpy())
    return columns if len(table) == len(texts) else None


def column(source: str, name: str, cells: list[Any]) -> "pd.Series[Any]":
    """No spreadsheet has touched this text, so a title such as `#NAME?` stays."""
    if set(map(type, cells)) <= {str, type(None)}:
        return pd.Series(tables.strings(cells).fill_null(""), dtype=tables.TEXT)
    return tables.object_column(source, name, cells, range(1, len(cells) + 1))
