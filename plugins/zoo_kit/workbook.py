"""An Excel workbook as CSV text, so that every rule for CSV holds for it too."""

import csv
import io
import warnings
import zipfile
from collections.abc import Iterator
from contextlib import closing
from itertools import islice
from typing import Any

from zoo_core import MetadataError, ZooError
from zoo_kit import limits
from zoo_kit.errors import describe, require, warn
from zoo_kit.text import read_bytes

__all__ = ["as_csv"]

EXTENSIONS = (".xlsx", ".xlsm")
OTHER_FORMATS = (".xls", ".xlsb", ".ods", ".numbers")
_ROWS_TRIED = 100


def as_csv(path: str) -> str:
    """The first visible sheet that has two columns, or else the first that is not empty."""
    openpyxl = require("openpyxl", f"reading {path}", "excel")
    file, out = io.BytesIO(read_bytes(path)), io.StringIO()
    try:
        size = sum(member.file_size for member in zipfile.ZipFile(file).infolist())
        limits.check_table(path, size, "unpacked, it has")
        with warnings.catch_warnings():
            warnings.filterwarnings(
                "ignore", module="openpyxl"
            )  # Of styles that it would not keep.
            with closing(openpyxl.load_workbook(file, read_only=True, data_only=True)) as book:
                visible = (sheet for sheet in book.worksheets if sheet.sheet_state == "visible")
                sheets = [sheet for sheet in visible if any(_rows(sheet))]
                sheets.sort(key=lambda x: max(map(len, islice(_rows(x), _ROWS_TRIED))) < 2)
                _refuse_parts(path, sheets)
                csv.writer(out, lineterminator="\n").writerows(_padded(path, sheets[:1]))
    except (ZooError, MemoryError):
        raise
    except Exception as error:
        cause = f"it is not an .xlsx workbook, or is damaged or locked ({describe(error)})"
        raise MetadataError(f"{path}: {cause}; save it as CSV") from None
    if others := [sheet.title for sheet in sheets[1:]]:
        warn(
            f"{path}: only the sheet {sheets[0].title!r} is read, and {len(others)} more are passed "
            f"over, such as {others[0]!r}; hide the sheets that are not the table"
        )
    return out.getvalue()


def _refuse_parts(path: str, sheets: list[Any]) -> None:
    """Sheets with one header are parts of one table, such as its splits."""
    headers = [next(filter(None, _rows(sheet))) for sheet in sheets]
    for sheet, header in zip(sheets[1:], headers[1:]):
        if header == headers[0]:
            raise MetadataError(
                f"{path}: the sheets {sheets[0].title!r} and {sheet.title!r} have the same columns, "
                "and only one is read; hide the others, or save each as CSV"
            )


def _rows(sheet: Any) -> Iterator[list[str]]:
    sheet.reset_dimensions()  # Some programs write a wrong size.
    for values in sheet.iter_rows(values_only=True):
        last = max((at for at, value in enumerate(values, 1) if value is not None), default=0)
        yield [_text(value) for value in values[:last]]


def _padded(path: str, sheets: list[Any]) -> Iterator[list[str]]:
    """A sheet leaves out the empty cells at the end of a row, which a CSV has."""
    width = count = filled = 0
    for cells in (cells for sheet in sheets for cells in _rows(sheet)):
        width, count = max(width, len(cells)), count + bool(cells)
        filled += len(cells) - cells.count("")
        limits.check_cells(path, width, count, filled)
        yield cells and cells + [""] * (width - len(cells))


def _text(value: object) -> str:
    if isinstance(value, float) and value.is_integer() and abs(value) < 1e15:
        value = int(value)
    # Excel writes a carriage return in this way.
    return "" if value is None else str(value).replace("_x000D_", "").replace("\r", "")
