"""Bytes or an open file of the user's, under a name that the readers can open."""

import io
import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import IO, Any, BinaryIO, TypeGuard

from zoo_core import OptionError
from zoo_kit.files._access import current_access
from zoo_kit.files._errors import changed
from zoo_kit.files._paths import PATH_TYPES, PathLike, absolute
from zoo_kit.files._ranges import range_file, ranges_of

Readable = PathLike | bytes | bytearray | memoryview | IO[bytes]


def is_readable(source: object) -> TypeGuard[Readable]:
    return isinstance(source, (*PATH_TYPES, bytes, bytearray, memoryview)) or hasattr(
        source, "read"
    )


@contextmanager
def named(source: Readable) -> Iterator[str]:
    """A path for any source. It holds within this block, and for a video that is opened there."""
    file: Any = source
    if isinstance(source, bytes | bytearray | memoryview):
        path, file = "<bytes>", io.BytesIO(source)
    elif hasattr(source, "read") and not isinstance(source, PATH_TYPES):
        name = getattr(file, "name", None)
        path = "<file>" + (f"/{os.path.basename(name)}" if isinstance(name, str) else "")
    else:
        yield absolute(file)
        return
    try:
        if not isinstance(file.read(0), bytes):
            raise ValueError("it is open for text")
        file.seek(0, os.SEEK_END)
        size = file.tell()
    except (OSError, ValueError, AttributeError) as error:
        raise OptionError(
            f"{path}: a file must be open, binary and seekable ({error}); pass the bytes of any other"
        ) from None
    read, lock = ranges_of(file, partial(changed, path)), threading.Lock()

    def in_turns(start: int, stop: int) -> bytes:
        with lock:
            return read(start, stop)

    with replace(current_access(), given={path: partial(range_file, in_turns, size)}).entered():
        yield path


def open_given(path: str) -> BinaryIO | None:
    """Each open has a position of its own, and leaves the user's file open."""
    opener = current_access().given.get(path) if path.startswith("<") else None
    return opener() if opener else None
