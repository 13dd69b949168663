"""Reads a file as text, and splits text into lines and cells."""

import codecs
import csv
import io
import json
import os
import re
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import charset_normalizer

from zoo_core import MetadataError, OptionError, ZooWarning
from zoo_kit import files, limits
from zoo_kit.cells import is_file
from zoo_kit.errors import describe

if TYPE_CHECKING:
    from zoo_kit.tables import ColumnOption

__all__ = ["error", "lines", "only_looking", "read_bytes", "read_text", "tab_rows", "width"]

NumberedRow = tuple[int, list[str]]
"""The line on which a row starts, and its cells."""

_WIDE_ENCODINGS = ["utf_32", "utf_16", "utf_32_le", "utf_32_be", "utf_16_le", "utf_16_be"]
_STARTS_AS_UTF8 = re.compile(rb"[\0-\x7f]*+(?:[\xc2-\xdf]|[\xe0-\xf4][\x80-\xbf])[\x80-\xbf]")
_WORKBOOK_SIGNATURES = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")
_HEAD_BYTES = 4096


@dataclass(frozen=True)
class TableOptions:
    """The options for reading tables.

    They travel in a context variable, because a dataset's function and a label loader are given
    only a path.
    """

    encoding: str | None = None
    columns: "ColumnOption | None" = None
    is_only_looking: bool = False


_DEFAULT = TableOptions()
_options: ContextVar[TableOptions] = ContextVar("table options", default=_DEFAULT)


def current() -> TableOptions:
    return _options.get()


def check_encoding(encoding: str | None) -> None:
    try:
        "a".encode("utf-8" if encoding is None else encoding)
    except (LookupError, TypeError, ValueError):
        raise OptionError(f"unknown encoding {encoding!r}; try 'gbk' or 'cp1250'") from None


@contextmanager
def reading(encoding: str | None = None, **others: Any) -> Iterator[str | None]:
    """Read files with these `TableOptions`, and else with an outer block's. Yields the encoding."""
    check_encoding(encoding)
    token = _options.set(replace(current(), encoding=encoding or current().encoding, **others))
    try:
        yield current().encoding
    finally:
        _options.reset(token)


@contextmanager
def only_looking() -> Iterator[None]:
    """Read files just to see what they are: without warnings, and whatever their encoding."""
    with reading(is_only_looking=True), warnings.catch_warnings():
        warnings.simplefilter("ignore", ZooWarning)
        yield


def error(path: str, line: int, cause: str) -> MetadataError:
    return MetadataError(f"{path}, line {line}: {cause}")


def read_bytes(path: str) -> bytes:
    return _read(path, is_text=False)


def read_text(path: str) -> str:
    """Return a file's text, in which every line ends with a line feed."""
    return as_text(path, _read(path, is_text=True))


def _read(path: str, *, is_text: bool) -> bytes:
    try:
        with files.open_binary(path) as file:
            if is_text:
                head = file.read(_HEAD_BYTES)
                _refuse_binary(path, head)
                if len(head) < _HEAD_BYTES:  # That was the whole file, as with most captions.
                    return head
            limits.check_table(path, file.seek(0, os.SEEK_END))
            file.seek(0)
            return file.read()
    except FileNotFoundError:
        raise MetadataError(f"{path}: the file does not exist") from None
    except OSError as failure:
        raise MetadataError(f"{path}: cannot read it: {describe(failure)}") from failure


def _refuse_binary(path: str, head: bytes) -> None:
    """Refuse a file that is plainly no text, before all of it is read."""
    if head.startswith(_WORKBOOK_SIGNATURES):
        cause = "this is a workbook or an archive; call it .xlsx, or save it as CSV"
        raise MetadataError(f"{path}: {cause}")
    before, zeros, _ = head.partition(bytes(8))
    if zeros:
        cause = "it holds zero bytes, so it is damaged or not text"
        raise error(path, before.count(b"\n") + 1, cause)


def as_text(path: str, data: bytes) -> str:
    """Decode the bytes of the file at `path`, and end every line with a line feed."""
    options = current()
    encoding = options.encoding or encoding_of(data)
    try:
        text = data.decode(encoding, "replace" if options.is_only_looking else "strict")
    except UnicodeDecodeError as failure:
        line = data.count(b"\n", 0, failure.start) + 1
        hint = "pass its encoding=, such as 'gbk', 'cp1251' or 'cp1252', or save it as UTF-8"
        raise error(path, line, f"the text is not valid {encoding}; {hint}") from None
    if "\0" in text:
        cause = "it holds a zero byte, so it is damaged or not text"
        raise error(path, text.count("\n", 0, text.index("\0")) + 1, cause)
    if "\r" in text:
        text = text.replace("\r\r\n", "\n").replace("\r\n", "\n").replace("\r", "\n")
    # Files that were concatenated each keep their byte order mark.
    return text.removeprefix("\ufeff").replace("\n\ufeff", "\n").removesuffix("\x1a")


def is_wide(data: bytes) -> bool:
    """Whether a text starts as one in UTF-16 or UTF-32 does."""
    return 0 in data[:4] or data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))


def encoding_of(data: bytes) -> str:
    """Return a UTF, or Windows-1252 for Western text. Anything else gets UTF-8, which will fail."""
    if is_wide(data):
        # Only the width and the byte order are unknown, so no text is too odd.
        options: dict[str, Any] = {"cp_isolation": _WIDE_ENCODINGS, "threshold": 100}
    elif data.isascii() or _STARTS_AS_UTF8.match(data):
        return "utf_8"  # With any arguments, the library takes `aaa猫` for another encoding.
    else:
        # The library judges a few samples, which in a large table could all be plain ASCII.
        data = b"\n".join(line for line in data.splitlines() if not line.isascii())
        options = {"cp_isolation": ["cp1252"]}
    matches = charset_normalizer.from_bytes(data, preemptive_behaviour=False, **options)
    return matches[0].encoding if matches else "utf_8"


def as_json(path: str, text: str, **hooks: Any) -> Any:
    """Parse the text of the file at `path` as JSON. The `hooks` are those of `json.loads`."""
    try:
        return json.loads(text, **hooks)
    except json.JSONDecodeError as failure:
        raise error(path, failure.lineno, f"not valid JSON: {failure.msg}") from None
    except (RecursionError, ValueError) as failure:
        raise MetadataError(f"{path}: not usable JSON: {failure}") from None


def lines(text: str) -> Iterator[tuple[int, str]]:
    """Yield each line that is not blank, with its number."""
    return ((number, line) for number, line in enumerate(text.split("\n"), 1) if line.strip())


def tab_rows(text: str) -> Iterator[NumberedRow]:
    """Yield the lines that are not blank, split at tabs. A quoted cell may hold a tab or a break."""
    return records("", text, "\t")


def records(
    path: str, text: str, delimiter: str, *, padded: bool = False, strict: bool = True
) -> Iterator[NumberedRow]:
    """Split text into rows of cells, and skip the rows that are blank. This is the one tokenizer.

    With `padded`, spaces after a delimiter are dropped. A quote that is not valid CSV is an error
    if `strict`, and else part of its cell.
    """
    # Nothing quotes cells between `|||`, and few programs do between tabs.
    if len(delimiter) > 1 or (delimiter == "\t" and '"' not in text):
        yield from ((number, line.split(delimiter)) for number, line in lines(text))
        return
    # A StringIO would hold four bytes for each character.
    stream = io.BytesIO(text.encode())
    source = map(bytes.decode, stream)
    line, start = 1, 0  # The next row starts on this line, and at this byte.
    limit = csv.field_size_limit(2**31 - 1)
    try:
        while True:
            reader = csv.reader(source, delimiter=delimiter, skipinitialspace=padded, strict=True)
            first_line = line
            try:
                for cells in reader:
                    next_line = first_line + reader.line_num
                    if next_line > line + 1 and _swallows_a_row(cells, delimiter):
                        raise csv.Error("the next row is inside it")
                    if cells and (cells[0].strip() or "".join(cells).strip()):
                        yield line, cells
                    line, start = next_line, stream.tell()
                return
            except csv.Error as failure:
                # Many programs write tabs with no quoting, so there a quote may be in a caption.
                if strict and delimiter != "\t":
                    cause = f"a quote is not closed, or stands inside a quoted cell ({failure})"
                    hint = 'quote the whole cell and write "" inside it'
                    raise error(path, line, f"{cause}; {hint}") from None
            stream.seek(start)
            cells = next(source).removesuffix("\n").split(delimiter)
            yield line, list(map(unquoted, cells))
            line, start = line + 1, stream.tell()
    finally:
        csv.field_size_limit(limit)


def _swallows_a_row(cells: list[str], delimiter: str) -> bool:
    """Whether a line inside a quoted cell has a file name, or an id, where this row has one."""
    for position, quoted in enumerate(cells):
        for line in quoted.split("\n")[1:]:
            row = line.split(delimiter)
            if len(row) <= position:
                continue
            pairs = list(zip(cells, row))
            if any(is_file(ours) and is_file(theirs) for ours, theirs in pairs):
                return True
            # A line of a caption may also start with a small number and a comma.
            cells_needed = 1 if len(row[0]) > 3 else 2
            has_an_id = row[0].isdecimal() and position >= cells_needed
            is_alike = all(a.isdecimal() == b.isdecimal() for a, b in pairs[:position])
            is_prose = any(cell.startswith(" ") for cell in row[: position + 1])
            if has_an_id and is_alike and not is_prose:
                return True
    return False


def unquoted(cell: str) -> str:
    """Take the quotes off a cell, if it is quoted as a whole and as CSV prescribes."""
    inner = cell[1:-1]
    if len(cell) > 1 and cell[0] == cell[-1] == '"' and '"' not in inner.replace('""', ""):
        return inner.replace('""', '"')
    return cell


def width(cells: Sequence[str]) -> int:
    """Count a row's cells, without the empty ones at its end."""
    count = len(cells)
    while count > 1 and not cells[count - 1].strip():
        count -= 1
    return count
