"""Reads a table's or a caption's file as text."""

import os
import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field

import charset_normalizer

from zoo_core import MetadataError, OptionError, ZooWarning
from zoo_kit import files, limits
from zoo_kit.errors import describe, warn

__all__ = ["error", "lines", "only_looking", "read_bytes", "read_text", "tab_rows"]

_WORKBOOKS = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")
_HEAD_BYTES = 4096
_WESTERN = "cp1252"
_NARROW = ["utf_8", "utf_32", "utf_16", _WESTERN]
_WIDE = ["utf_32", "utf_16", "utf_32_le", "utf_32_be", "utf_16_le", "utf_16_be"]
"""Any even number of bytes is UTF-16 of some kind, so without a mark only zero bytes speak for it."""
_QUOTED = r'"(?:[^"\n]|"")*+(?:\n(?:[^"\t]|"")*+)?"(?=[\t\n]|\Z)'
"""A tab after a line break would be that of the next row, so a stray quote cannot swallow one."""
_CELL = re.compile(rf"({_QUOTED}|[^\t\n]*)([\t\n]?)")


@dataclass
class _Reading:
    encoding: str | None
    guessed: dict[str, str] = field(default_factory=dict)
    """The files that were taken for Windows-1252, each with a piece of its text."""


_reading: ContextVar[_Reading | None] = ContextVar("reading", default=None)


def check_encoding(encoding: str | None) -> None:
    try:
        "a".encode("utf-8" if encoding is None else encoding)
    except (LookupError, TypeError, ValueError):
        raise OptionError(f"unknown encoding {encoding!r}; try 'gbk' or 'cp1250'") from None


@contextmanager
def reading(encoding: str | None = None) -> Iterator[_Reading]:
    """Within this, files have that encoding. Without one, all guesses share one warning."""
    check_encoding(encoding)
    if encoding is None and (outer := _reading.get()):
        yield outer
        return
    token = _reading.set(current := _Reading(encoding))
    try:
        yield current
    finally:
        _reading.reset(token)
    if current.guessed:
        (path, piece), *others = current.guessed.items()
        warn(
            f"{path}{f' and {len(others):,} more' * bool(others)}: the text is not UTF-8, and is "
            f"read as Windows-1252: {piece!r}. Pass encoding='cp1252' if that is right, and else "
            "its encoding, such as 'gbk'"
        )


@contextmanager
def only_looking() -> Iterator[None]:
    """For a file that is read only to see what it is. It is warned of if it is read in earnest."""
    with warnings.catch_warnings(), reading() as current:
        warnings.simplefilter("ignore", ZooWarning)
        before = dict(current.guessed)
        try:
            yield
        finally:
            current.guessed = before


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
    with reading() as current:
        encoding = current.encoding or _encoding_of(data)
        try:
            text = data.decode(encoding)
        except UnicodeDecodeError as failure:
            line = data.count(b"\n", 0, failure.start) + 1
            cause = f"the text is not valid {encoding}; pass its encoding=, or save it as UTF-8"
            raise error(path, line, cause) from None
        if encoding == _WESTERN and not current.encoding:
            at = found.start() if (found := re.search(r"[^\0-\x7f]", text)) else 0
            current.guessed[path] = text[max(at - 20, 0) : at + 20]
        return text


def _encoding_of(data: bytes) -> str:
    """The high threshold accepts any text that decodes, however odd a caption looks."""
    matches = charset_normalizer.from_bytes(
        data,
        steps=1,
        chunk_size=64,
        threshold=100,
        cp_isolation=_WIDE if 0 in data[:4] else _NARROW,
        preemptive_behaviour=False,
    )
    names = [name for match in matches for name in match.could_be_from_charset]
    return "utf_8" if "utf_8" in names or not names else names[0]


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
