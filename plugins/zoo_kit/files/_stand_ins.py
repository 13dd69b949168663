"""Recognises what stands in a file's place: a Git LFS pointer, or a web server's login or error page."""

import os
import re
from typing import BinaryIO

from zoo_kit import media
from zoo_kit.files._errors import Unreachable
from zoo_kit.files._paths import name
from zoo_kit.files._ranges import ReadRange

LFS_CAUSE = "it is a Git LFS pointer, not the file itself; run `git lfs pull` in its repository"
_POINTER = b"version https://git-lfs.github.com/spec/"
_POINTER_SIZES = range(100, 1024)

_BINARY = (*media.ANY, *media.TENSORS, ".npy", ".tar", ".zip", ".parquet", ".xlsx")
_MARKUP = (".html", ".htm", ".xml", ".svg")
_DOCUMENT = re.compile(rb"<(?:!doctype html|html|head|\?xml)", re.IGNORECASE)
_CONTROL = re.compile(rb"[\x00-\x08\x0e-\x1f]")
_HEAD_BYTES = 1024


def is_lfs_pointer(read: ReadRange, size: int) -> bool:
    return size in _POINTER_SIZES and read(0, len(_POINTER)) == _POINTER


def refuse_lfs_pointer(path: str, file: BinaryIO) -> None:
    """The file is closed if it is a pointer, and is otherwise left at its start."""
    size = file.seek(0, os.SEEK_END)
    file.seek(0)
    if is_lfs_pointer(lambda start, stop: file.read(stop), size):
        file.close()
        raise Unreachable.of(path, LFS_CAUSE)
    file.seek(0)


def refuse_page(url: str, data: bytes, content_type: str) -> None:
    """`data` is the start of a web server's answer."""
    head = data[:_HEAD_BYTES].removeprefix(b"\xef\xbb\xbf").lstrip()
    if not head or head.startswith(_POINTER) or _CONTROL.search(head):
        return
    if content_type.startswith(("video/", "audio/", "image/")):  # The stored file itself is text.
        return
    if media.is_a(name(url), _BINARY):
        is_message = content_type.startswith("text/") and len(data) < _HEAD_BYTES
        is_page = is_message or head.startswith((b"<", b"{"))
    else:
        is_page = bool(_DOCUMENT.match(head)) and not media.is_a(name(url), _MARKUP)
    if is_page:
        raise sent_a_page(url)


def sent_a_page(url: str) -> Unreachable:
    cause = "the server sent a login or error page in its place; check the URL and storage_options"
    return Unreachable.of(url, cause)
