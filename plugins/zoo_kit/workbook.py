"""Turns an Excel workbook into CSV text, so that every rule for CSV holds for it too."""

import csv
import io
import warnings
import zipfile
from collections.abc import Iterator
from contextlib import closing
from itertools import chain, islice
from typing import Any

from zoo_core import MetadataError, ZooError
from zoo_kit import limits
from zoo_kit.cells import is_file
from zoo_kit.errors import describe, require
from zoo_kit.text import read_bytes

__all__ = ["as_csv"]

EXTENSIONS = (".xlsx", ".xlsm")
OTHER_FORMATS = (".xls", ".xlsb", ".ods", ".numbers")
_ROWS_TRIED = 100


def as_csv(path: str) -> str:
    """Return the sheet that holds the table as CSV text."""
    openpyxl = require("openpyxl", f"reading {path}", "excel")
    file, out = io.BytesIO(read_bytes(path)), io.StringIO()
    try:
        size = sum(member.file_size for member in zipfile.ZipFile(file).infolist())
        limits.check_table(path, size, "unpacked, it has")
        with warnings.catch_warnings():
            # It warns of styles that it would lose if it saved the workbook.
            warnings.filterwarnings("ignore", module="openpyxl")
            with closing(openpyxl.load_workbook(file, read_only=True, data_only=True)) as book:
                sheet = _sheet_of_the_table(path, book.worksheets)
                csv.writer(out, lineterminator="\n").writerows(_padded_rows(path, sheet))
    except (ZooError, MemoryError):
        raise
    except Exception as error:
        cause = f"it is not an .xlsx workbook, or is damaged or locked ({describe(error)})"
        raise MetadataError(f"{path}: {cause}; save it as CSV") from None
    return out.getvalue()


def _sheet_of_the_table(path: str, sheets: list[Any]) -> Any:
    """Return the one visible sheet that names files, or else the one that has several columns."""
    visible = [sheet for sheet in sheets if sheet.sheet_state == "visible"]
    tops = {sheet: list(islice(filter(None, _rows(sheet)), _ROWS_TRIED)) for sheet in visible}
    filled = [sheet for sheet, top in tops.items() if top]
    with_files = [sheet for sheet in filled if any(map(is_file, chain(*tops[sheet])))]
    with_columns = [sheet for sheet in filled if max(map(len, tops[sheet])) > 1]
    found = with_files or with_columns or filled
    if not found:
        raise MetadataError(f"{path}: the file is empty")
    if len(found) > 1:
        raise MetadataError(
            f"{path}: the sheets {found[0].title!r} and {found[1].title!r} could each be the "
            "table; hide the others, or save each as CSV"
        )
    return found[0]


def _rows(sheet: Any) -> Iterator[list[str]]:
    sheet.reset_dimensions()  # Some programs write a wrong size.
    for values in sheet.iter_rows(values_only=True):
        last = max((at for at, value in enumerate(values, 1) if value is not None), default=0)
        yield [_text(value) for value in values[:last]]


def _padded_rows(path: str, sheet: Any) -> Iterator[list[str]]:
    """Yield the rows with the empty cells at their ends, which a sheet omits and a CSV has."""
    width = count = filled = 0
    for cells in _rows(sheet):
        if not cells:
            yield []
            continue
        width, count = max(width, len(cells)), count + 1
        filled += len(cells) - cells.count("")
        limits.check_cells(path, width, count, filled)
        yield cells + [""] * (width - len(cells))


def _text(value: object) -> str:
    if isinstance(value, float) and value.is_integer() and abs(value) < 1e15:
        value = int(value)
    # Excel writes a carriage return in this way.
    return "" if value is None else str(value).replace("_x000D_", "").replace("\r", "")
