"""Reads a table's or a caption's file as text."""

import codecs
import os
import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import charset_normalizer

from zoo_core import MetadataError, OptionError, ZooWarning
from zoo_kit import files, limits
from zoo_kit.errors import describe

__all__ = ["error", "lines", "only_looking", "read_bytes", "read_text", "tab_rows"]

_WORKBOOKS = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")
_HEAD_BYTES = 4096
_UTF16_MARKS = (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)
_WIDE = ["utf_32", "utf_16", "utf_32_le", "utf_32_be", "utf_16_le", "utf_16_be"]
"""Any even number of bytes is UTF-16 of some kind, so without a mark only zero bytes speak for it."""
_QUOTED = r'"(?:[^"\n]|"")*+(?:\n(?:[^"\t]|"")*+)?"(?=[\t\n]|\Z)'
"""A tab after a line break would be that of the next row, so a stray quote cannot swallow one."""
_CELL = re.compile(rf"({_QUOTED}|[^\t\n]*)([\t\n]?)")


_encoding: ContextVar[str | None] = ContextVar("encoding", default=None)
_on_bad_bytes: ContextVar[str] = ContextVar("on_bad_bytes", default="strict")


def check_encoding(encoding: str | None) -> None:
    try:
        "a".encode("utf-8" if encoding is None else encoding)
    except (LookupError, TypeError, ValueError):
        raise OptionError(f"unknown encoding {encoding!r}; try 'gbk' or 'cp1250'") from None


@contextmanager
def reading(encoding: str | None = None) -> Iterator[str | None]:
    """Within this, files have that encoding, or else that of an outer block. Yields the one in force."""
    check_encoding(encoding)
    token = _encoding.set(encoding or _encoding.get())
    try:
        yield _encoding.get()
    finally:
        _encoding.reset(token)


@contextmanager
def only_looking() -> Iterator[None]:
    """For a file that is read only to see what it is. Reading it in earnest warns, or refuses its encoding."""
    token = _on_bad_bytes.set("replace")
    try:
        with warnings.catch_warnings(action="ignore", category=ZooWarning):
            yield
    finally:
        _on_bad_bytes.reset(token)


def error(path: str, line: int, cause: str) -> MetadataError:
    return MetadataError(f"{path}, line {line}: {cause}")


def read_bytes(path: str) -> bytes:
    return _read(path, as_text=False)


def _read(path: str, *, as_text: bool) -> bytes:
    try:
        with files.open_binary(path) as file:
            head = file.read(_HEAD_BYTES) if as_text else b""
            if head.startswith(_WORKBOOKS):
                cause = "this is a workbook or an archive; call it .xlsx, or save it as CSV"
                raise MetadataError(f"{path}: {cause}")
            if bytes(8) in head:
                raise _zero_byte(path, head[: head.index(bytes(8))].count(b"\n") + 1)
            if as_text and len(head) < _HEAD_BYTES:  # That was all of it, as with most captions.
                return head
            limits.check_table(path, file.seek(0, os.SEEK_END))
            file.seek(0)
            return file.read()
    except FileNotFoundError:
        raise MetadataError(f"{path}: the file does not exist") from None
    except OSError as failure:
        raise MetadataError(f"{path}: cannot read it: {describe(failure)}") from failure


def read_text(path: str) -> str:
    """With every line ending as a line feed."""
    return as_text(path, _read(path, as_text=True))


def as_text(path: str, data: bytes) -> str:
    text = _decode(path, data).removeprefix("\ufeff").removesuffix("\x1a")
    if (at := text.find("\0")) >= 0:
        raise _zero_byte(path, text.count("\n", 0, at) + 1)
    text = text.replace("\r\r\n", "\n").replace("\r\n", "\n").replace("\r", "\n")
    return text.replace("\n\ufeff", "\n")  # Files that were joined keep each one's mark.


def _zero_byte(path: str, line: int) -> MetadataError:
    return error(path, line, "it holds a zero byte, so it is damaged or not text")


def _decode(path: str, data: bytes) -> str:
    encoding = _encoding.get() or _encoding_of(data)
    try:
        return data.decode(encoding, _on_bad_bytes.get())
    except UnicodeDecodeError as failure:
        line = data.count(b"\n", 0, failure.start) + 1
        cause = (
            f"the text is not valid {encoding}; pass its encoding=, such as 'gbk', 'cp1251' or "
            "'cp1252', or save it as UTF-8"
        )
        raise error(path, line, cause) from None


def _encoding_of(data: bytes) -> str:
    """A UTF, or Windows-1252 for Western text. For anything else it is UTF-8, which will fail."""
    if 0 in data[:4] or data.startswith(_UTF16_MARKS):
        # Only the width and the byte order are open, so no text is too odd.
        options: dict[str, Any] = {"cp_isolation": _WIDE, "threshold": 100}
    elif _starts_as_utf8(data):
        return "utf_8"
    else:
        # The library judges a few samples, which in a large table could all be plain ASCII.
        data = b"\n".join(line for line in data.splitlines() if not line.isascii())
        options = {"cp_isolation": ["cp1252"]}
    matches = charset_normalizer.from_bytes(data, preemptive_behaviour=False, **options)
    return matches[0].encoding if matches else "utf_8"


def _starts_as_utf8(data: bytes) -> bool:
    """Whether it is UTF-8, or has UTF-8 characters before a fault, as a damaged file does."""
    try:
        data.decode()
    except UnicodeDecodeError as failure:
        return not data[: failure.start].isascii()
    return True


def lines(text: str) -> Iterator[tuple[int, str]]:
    """Each line that is not blank, with its number."""
    return ((number, line) for number, line in enumerate(text.split("\n"), 1) if line.strip())


def tab_rows(text: str) -> Iterator[tuple[int, list[str]]]:
    """Like `lines`, split at tabs. Quotes are taken off a cell only if it holds a tab or a break."""
    if '"' not in text:
        yield from ((number, line.split("\t")) for number, line in lines(text))
        return
    number, cells = 1, []
    for cell, end in (match.groups() for match in _CELL.finditer(text)):
        cells.append(cell[1:-1].replace('""', '"') if "\t" in cell or "\n" in cell else cell)
        if end != "\t":
            if (whole := "".join(cells)).strip():
                yield number, cells
            number, cells = number + 1 + whole.count("\n"), []
