"""Rules for headers and cells that hold for every format."""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from zoo_kit import media
from zoo_kit.text import error

__all__ = [
    "CAPTION_COLUMNS", "FILE_ENDING", "NO_HEADER", "PATH_COLUMNS", "TEXT", "column_name",
    "is_caption", "object_column", "strings", "table", "text_column", "typed_column",
]  # fmt: skip

TEXT: Any = (
    "string[pyarrow_numpy]"
    if pd.__version__.startswith("2.2.")
    else pd.StringDtype("pyarrow", na_value=float("nan"))
)
"""What pandas 3 calls `str`. In pandas 2 that name would turn an empty cell into `"nan"`."""
CAPTION_COLUMNS = ("cap", "caption", "text", "prompt", "name", "captions", "description")
PATH_COLUMNS = (
    "path", "video", "file_name", "video_path", "filename", "file", "image", "file_path", "filepath",
    "media_path", "clip_path", "video_file",
)  # fmt: skip
FILE_ENDING = rf"\.({'|'.join(end[1:] for end in (*media.ANY, '.pth', '.npy', '.txt'))})$"
NO_HEADER = "by position"
"""The name of the axis of columns, in a table whose file does not name them."""

_SPELLINGS = {"contenturl": "contentUrl"}
_INTEGER = r"^(0|-?[1-9][0-9]*)$"
_DECIMAL = r"^-?[0-9]+(\.[0-9]+)?(e[-+][0-9]+)?$"
_FORMULA_ERRORS = ["#NAME?", "#REF!", "#VALUE!", "#DIV/0!", "#NUM!", "#NULL!", "#SPILL!", "#ERROR!"]
_ROUNDED = r"^[0-9]([.,][0-9]+)?E\+[0-9]{2}$"


def column_name(header: str) -> str:
    """Trimmed and in lower case, unless it is in camel case on purpose."""
    name = " ".join(header.split())
    return name if name[:1].islower() else _SPELLINGS.get(name.lower(), name.lower())


def is_caption(name: str) -> bool:
    return name in CAPTION_COLUMNS or name.endswith(("caption", "prompt"))


def _is_id(name: str) -> bool:
    return name.lower().endswith("id") or name in PATH_COLUMNS


def table(columns: dict[str, Any], lines: Sequence[int]) -> pd.DataFrame:
    result = pd.DataFrame(columns, index=pd.RangeIndex(len(lines)))
    result.index = pd.Index(np.asarray(lines, dtype=np.int64), name="line")
    return result


def _all(mask: pa.Array) -> bool:
    return bool(pc.all(mask).as_py())


def text_column(path: str, name: str, cells: pa.Array, lines: Sequence[int]) -> "pd.Series[Any]":
    """Text as it is, but for backslashes in paths. Damage by a spreadsheet is an error."""
    cells = cells.fill_null("")
    damaged = pc.is_in(cells, pa.array(_FORMULA_ERRORS, cells.type))
    if _is_id(name):
        damaged = pc.or_(damaged, pc.match_substring_regex(cells, _ROUNDED))
    if (at := pc.index(damaged, True).as_py()) >= 0:
        cause = (
            f"{cells[at].as_py()!r} in the column {name!r} is what a spreadsheet made of a value"
        )
        raise error(path, lines[at], f"{cause}; restore it from the original file")
    if not is_caption(name):
        fixed = pc.replace_substring(cells, "\\", "/")
        if name in PATH_COLUMNS:
            cells = fixed
        elif not fixed.equals(cells):
            is_file = pc.match_substring_regex(cells, FILE_ENDING, ignore_case=True)
            cells = pc.if_else(is_file, fixed, cells)
    return pd.Series(cells, dtype=TEXT)


def typed_column(path: str, name: str, cells: pa.Array, lines: Sequence[int]) -> "pd.Series[Any]":
    """Numbers if every cell that is not empty would be written the same way again, else text."""
    blank = pc.equal(cells, "")
    filled = cells.filter(pc.invert(blank))
    could_be_numbers = len(filled) and not is_caption(name) and name not in PATH_COLUMNS
    if could_be_numbers and re.match(_DECIMAL, filled[0].as_py()):
        values = pc.if_else(blank, None, cells)
        if _all(pc.match_substring_regex(filled, _INTEGER)):
            try:
                whole = values.cast(pa.int64())
            except pa.ArrowInvalid:  # Too long for 64 bits.
                return text_column(path, name, cells, lines)
            numbers = pd.Series(whole.fill_null(0).to_numpy())  # Nulls would make them floats.
            return numbers.astype("Int64").mask(blank.to_numpy()) if whole.null_count else numbers
        if _all(pc.match_substring_regex(filled, _DECIMAL)) and all(
            map(_round_trips, filled.unique().to_pylist())
        ):
            return pd.Series(values.cast(pa.float64()).to_numpy())
    return text_column(path, name, cells, lines)


def _round_trips(cell: str) -> bool:
    return repr(float(cell)) in (cell, cell + ".0")


def strings(cells: Sequence[str | None]) -> pa.ChunkedArray:
    return pa.chunked_array([pa.array(cells, pa.large_string())])


def object_column(path: str, name: str, cells: list[Any], lines: Sequence[int]) -> "pd.Series[Any]":
    """A column of a format that has types of its own, which are kept."""
    kinds = set(map(type, cells)) - {type(None)}
    if kinds <= {str}:
        return text_column(path, name, strings(cells), lines)
    if kinds == {int} and max(map(abs, filter(None, cells)), default=0) < 2**63:
        return pd.Series(cells, dtype="Int64" if None in cells else "int64")
    fits_floats = kinds == {float} or (
        kinds == {int, float} and all(abs(cell) <= 2**53 for cell in cells if isinstance(cell, int))
    )
    if fits_floats or (kinds == {bool} and None not in cells):
        return pd.Series(cells)
    if is_caption(name):
        cells = ["" if cell is None else cell for cell in cells]
    else:
        cells = [_with_slashes(cell) for cell in cells]
    return pd.Series(cells, dtype=object)


def _with_slashes(cell: Any) -> Any:
    if isinstance(cell, list):
        return [_with_slashes(item) for item in cell]
    is_file = isinstance(cell, str) and "\\" in cell and re.search(FILE_ENDING, cell.lower())
    return cell.replace("\\", "/") if is_file else cell
