"""Finds the rows in JSON that is not simply an array of them."""

from typing import Any

from zoo_kit import limits, tables

from ._list import is_file

_OF_CLASSES = {"taxonomy", "categories", "classes", "labels", "licenses"}
"""Members that describe a dataset, and are its rows only if it has no others."""


def rows_of(path: str, mapping: dict[str, Any]) -> list[Any]:
    """The rows of a file that is one object."""
    names, values = mapping.get("columns"), list(mapping.values())
    if isinstance(names, list) and _all(mapping.get("data"), list):  # Pandas' `orient="split"`.
        return [dict(zip(map(str, names), row)) for row in mapping["data"]]
    inner = _inner_rows(mapping)
    if inner and (_names_a_file(inner[0]) or not _is_one_row(mapping)):
        return inner
    if not any(tables.column_name(key) in tables.PATH_COLUMNS for key in mapping):
        return entries(mapping)
    if _all(values, list) and len({len(column) for column in values}) == 1:
        return [dict(zip(mapping, row)) for row in zip(*values)]
    if _all(values, dict):  # What pandas writes by default.
        limits.check_cells(path, len(values), len(values[0]), sum(map(len, values)))
        return [{name: cells.get(n) for name, cells in mapping.items()} for n in values[0]]
    return [mapping]


def _inner_rows(mapping: dict[str, Any]) -> list[Any] | None:
    """The rows of the one member that holds some, as a list or by id."""
    lists = {key: value for key, value in mapping.items() if _all(value, dict)}
    if len(samples := [rows for key, rows in lists.items() if key not in _OF_CLASSES]) == 1:
        return list(samples[0])
    by_id = [k for k, x in mapping.items() if isinstance(x, dict) and _all([*x.values()], dict)]
    by_id = ["database"] if "database" in by_id else [x for x in by_id if x not in _OF_CLASSES]
    is_wrapped = by_id == ["database"] or not _all(list(mapping.values()), dict)
    if len(by_id) == 1 and is_wrapped and not samples:
        return entries(mapping[by_id[0]])
    return list(*lists.values()) if len(lists) == 1 else None


def _all(items: Any, kind: type) -> bool:
    return isinstance(items, list) and bool(items) and all(isinstance(x, kind) for x in items)


def _names_a_file(row: dict[str, Any]) -> bool:
    return any(isinstance(cell, str) and is_file(cell) for cell in row.values())


def _is_one_row(mapping: dict[str, Any]) -> bool:
    paths = {k: x for k, x in mapping.items() if tables.column_name(k) in tables.PATH_COLUMNS}
    return _names_a_file(paths)


def are_entries(items: list[Any]) -> bool:
    """Whether the keys of these objects are files or ids, as in `{"a.mp4": "a dog"}`."""
    if not _all(items, dict) or not items[0]:
        return False
    if all(map(is_file, items[0])):
        return True
    is_single = len(items) > 2 and all(len(item) == 1 for item in items)
    return is_single and len({key for item in items for key in item}) == len(items)


def entries(mapping: dict[str, Any]) -> list[dict[str, Any]]:
    return [
        {"key": key, **(value if isinstance(value, dict) else {"value": value})}
        for key, value in mapping.items()
    ]
