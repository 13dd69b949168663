"""Annotation files of a known form, which are read with no guessing."""

import json
import os
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from zoo.layouts._table import Table
from zoo_core import MetadataError
from zoo_kit import limits, tables, text
from zoo_kit.cells import shown
from zoo_kit.files import PathLike
from zoo_kit.tables import column_option

_SEPARATOR = r"[\s\p{Z},;|]"


def read_lines(path: PathLike, pattern: str, example: str) -> Table:
    """Read a file whose lines match `pattern`, with a column of text for each named group.

    A space in the pattern stands for any spaces, tabs, commas, semicolons or bars. Empty lines, and
    others that start with `#`, are skipped. `example` is a line for an error to show.
    """
    path = os.fspath(path)
    lines = pc.split_pattern(pa.array([text.read_text(path)], pa.large_string()), "\n").flatten()
    lines = pc.utf8_trim_whitespace(lines)
    is_quoted = pc.starts_with(lines, '"')
    if pc.any(is_quoted).as_py():  # Some programs quote every cell.
        lines = pc.if_else(is_quoted, pc.replace_substring(lines, '"', ""), lines)
    cells = pc.extract_regex(lines, f"^(?:{pattern.replace(' ', f'{_SEPARATOR}+')}){_SEPARATOR}*$")
    is_a_row = np.asarray(cells.is_valid())
    others = np.flatnonzero(~is_a_row)
    is_filler = pc.match_substring_regex(lines.take(others), f"^(#|sep=.$|{_SEPARATOR}*$)")
    for at in others[~np.asarray(is_filler)].tolist():
        cause = f"expected a line such as {example!r}, not {shown(lines[at].as_py())}"
        raise text.error(path, at + 1, f"{cause}; start a title or a header with '# '")
    numbers: Any = np.flatnonzero(is_a_row) + 1
    groups = zip(cells.type, cells.filter(is_a_row).flatten())
    columns = {x.name: tables.text_column(path, x.name, column, numbers) for x, column in groups}
    return Table(path, column_option().apply(path, tables.table(columns, numbers)))


def read_json(path: PathLike) -> Any:
    path = os.fspath(path)
    try:
        return json.loads(text.read_text(path))
    except json.JSONDecodeError as error:
        raise text.error(path, error.lineno, f"not valid JSON: {error.msg}") from None
    except (RecursionError, ValueError) as error:
        raise MetadataError(f"{path}: not usable JSON: {error}") from None


def json_table(path: PathLike, value: Any, member: str | None = None) -> Table:
    """Return the rows in a file's JSON `value`, or in one `member` of that.

    They are an array of objects, or an object of them, whose keys become the column `key`. There a
    value that is no object becomes the column `value`.
    """
    path = os.fspath(path)
    if member is not None:
        if not isinstance(value, dict) or member not in value:
            raise MetadataError(f"{path}: expected an object with the member {member!r}")
        value = value[member]
    if isinstance(value, dict):
        value = [
            {**(x if isinstance(x, dict) else {"value": x}), "key": k} for k, x in value.items()
        ]
    if not isinstance(value, list) or not all(isinstance(row, dict) for row in value):
        raise MetadataError(
            f"{path}: expected an array or an object of objects, not {shown(value)}"
        )
    if not value:
        raise MetadataError(f"{path}: {member or 'it'} has no entries")
    names = dict.fromkeys(name for row in value for name in row)
    limits.check_cells(path, len(names), len(value), sum(map(len, value)))
    rows = {name: pd.Series([row.get(name) for row in value], dtype=object) for name in names}
    return Table(path, column_option().apply(path, pd.DataFrame(rows)))
