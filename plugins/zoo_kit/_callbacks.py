"""The file object that PyAV reads through, made so that no exception is lost in it.

Python runs a signal's handler whenever it next runs Python code. While FFmpeg works, that is on
entering a callback, before any `try` in it, and PyAV drops a `KeyboardInterrupt` or `SystemExit` that
a callback raises. So no callback here is a Python function. `seek` only notes its arguments, and `read`
and `tell` resume a generator that is already inside its `try`.
"""

import os
import struct
import threading
from collections.abc import Generator, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any, BinaryIO

_SEEK = struct.Struct("qq")
_NO_SEEK = _SEEK.pack(0, os.SEEK_CUR)
_caught = threading.local()


class Callbacks:
    """It has no `name`, so FFmpeg goes by the content alone."""

    def __init__(self, file: BinaryIO) -> None:
        last_seek = bytearray(_NO_SEEK)
        server = _serve(file, last_seek)
        next(server)
        self.seek = partial(_SEEK.pack_into, last_seek, 0)
        self.read, self.tell = server.send, server.__next__


def _serve(file: BinaryIO, last_seek: bytearray) -> Generator[Any, int | None, None]:
    """Answers a size with bytes, and `None` with the position."""
    try:
        size, is_inside = (yield None), True
        while True:
            if last_seek != _NO_SEEK:
                is_inside = _seek(file, *_SEEK.unpack(last_seek))
                last_seek[:] = _NO_SEEK
            if size is None:
                size = yield file.tell() if is_inside else -1
            else:
                size = yield file.read(size) if is_inside else b""
    except GeneratorExit:
        return
    except BaseException as error:
        _caught.error = error
    size = yield "neither bytes nor a position"  # PyAV raises a TypeError once FFmpeg returns.
    while True:
        size = yield -1 if size is None else b""


def _seek(file: BinaryIO, offset: int, whence: int) -> bool:
    try:
        file.seek(offset, whence)
    except (OSError, ValueError, OverflowError):  # A damaged file can point anywhere.
        return False
    return True


@contextmanager
def file_errors() -> Iterator[None]:
    """Raises what was raised while FFmpeg read its file, in place of whatever came of that.

    The container is then of no more use, and must be opened again.
    """
    try:
        yield
    finally:
        if "error" in vars(_caught):
            raise vars(_caught).pop("error") from None
