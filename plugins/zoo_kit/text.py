"""Reads a text file in whichever encoding it was saved, or says that the encoding is unclear."""

import codecs
import re
from collections.abc import Iterator

from zoo_core import MetadataError
from zoo_kit import files
from zoo_kit.errors import describe

__all__ = ["error", "lines", "read_bytes", "read_text"]

_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)
_SPREADSHEETS = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")
_UTF8_SEQUENCE = re.compile(rb"[\xc2-\xc5][\x80-\xbf]|[\xe0-\xf4][\x80-\xbf]{2}")
# Western text has an accent here and there. Other scripts have whole words of high bytes.
_OTHER_SCRIPT = re.compile(rb"[\x80-\xff]{4}|[\x81\x8d\x8f\x90\x9d]")


def error(path: str, line: int, cause: str) -> MetadataError:
    return MetadataError(f"{path}, line {line}: {cause}")


def read_bytes(path: str) -> bytes:
    try:
        with files.open_binary(path) as file:
            return file.read()
    except FileNotFoundError:
        raise MetadataError(f"{path}: the file does not exist") from None
    except OSError as failure:
        raise MetadataError(f"{path}: cannot read it: {describe(failure)}") from failure


def read_text(path: str) -> str:
    """With every line ending as a line feed."""
    data = read_bytes(path)
    if data.startswith(_SPREADSHEETS):
        raise MetadataError(f"{path}: this is a workbook or an archive; save it as CSV in UTF-8")
    text = _decode(path, data).removeprefix("\ufeff").removesuffix("\x1a")
    if (at := text.find("\0")) >= 0:
        line = text.count("\n", 0, at) + 1
        raise error(path, line, "it holds a zero byte, so it is damaged or not text")
    text = text.replace("\r\r\n", "\n").replace("\r\n", "\n").replace("\r", "\n")
    return text.replace("\n\ufeff", "\n")  # Files that were joined keep each one's mark.


def _decode(path: str, data: bytes) -> str:
    encoding = next((name for mark, name in _MARKS if data.startswith(mark)), "utf-8")
    head = data[:256]
    if encoding == "utf-8" and head.count(0) > len(head) // 4:
        encoding = "utf-16-le" if head[1::2].count(0) > head[::2].count(0) else "utf-16-be"
    try:
        return data.decode(encoding)
    except UnicodeDecodeError as failure:
        western = encoding == "utf-8" and not data.startswith(codecs.BOM_UTF8)
        if western and not _UTF8_SEQUENCE.search(data) and not _OTHER_SCRIPT.search(data):
            return data.decode("cp1252")
        line = data.count(b"\n", 0, failure.start) + 1
        cause = f"the text is not valid {encoding.upper()}, and its encoding is mixed or unknown"
        raise error(path, line, f"{cause}; save the file as UTF-8") from None


def lines(text: str) -> Iterator[tuple[int, str]]:
    """Each line that is not blank, with its number."""
    return ((number, line) for number, line in enumerate(text.split("\n"), 1) if line.strip())
