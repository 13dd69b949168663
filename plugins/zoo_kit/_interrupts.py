"""Makes sure that an exception raised while FFmpeg works, such as Ctrl-C, reaches the caller.

Python runs a signal's handler whenever it next runs Python code, and PyAV can drop what the handler
raises in two places. One is a callback through which FFmpeg reads its file: `CallbackFile` and
`file_errors` deal with that. The other is the Python that PyAV runs for each exception of its own,
as at the end of every file: `keeping_interrupts` deals with that.
"""

import ctypes
import importlib
import multiprocessing
import os
import signal
import struct
import threading
from collections.abc import Callable, Generator, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from types import FrameType
from typing import Any, BinaryIO

Handler = Callable[[int, FrameType | None], Any]

_SEEK_ARGUMENTS = struct.Struct("qq")
_NO_SEEK = _SEEK_ARGUMENTS.pack(0, os.SEEK_CUR)
_caught = threading.local()

_SIGNAL_NAMES = ("SIGINT", "SIGTERM", "SIGALRM", "SIGHUP", "SIGUSR1", "SIGUSR2")
_SIGNALS = [int(getattr(signal, name)) for name in _SIGNAL_NAMES if hasattr(signal, name)]
# The functions of `signal` spend most of their time on enums, so those behind them are used.
_raw_signal = importlib.import_module("_signal")
_sigaction = ctypes.CDLL(None).sigaction if os.name == "posix" else lambda *_: 0
_NativeHandler = ctypes.c_char * 256
"""This has room for any system's `struct sigaction`."""


class CallbackFile:
    """The file object that PyAV reads through. It has no `name`, so FFmpeg goes by the content.

    A handler would run on entering a Python function, before any `try` in it, so no method here is
    one. `seek` only stores its arguments, and `read` and `tell` resume a generator that is already
    inside its `try`.
    """

    def __init__(self, file: BinaryIO) -> None:
        pending_seek = bytearray(_NO_SEEK)
        server = _serve(file, pending_seek)
        next(server)
        self.seek = partial(_SEEK_ARGUMENTS.pack_into, pending_seek, 0)
        self.read = server.send
        self.tell = server.__next__


def _serve(file: BinaryIO, pending_seek: bytearray) -> Generator[Any, int | None, None]:
    """Answer a size with that many bytes, and `None` with the position."""
    try:
        size = yield None
        is_inside = True
        while True:
            if pending_seek != _NO_SEEK:
                is_inside = _seek(file, *_SEEK_ARGUMENTS.unpack(pending_seek))
                pending_seek[:] = _NO_SEEK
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
    """Raise any exception that occurred while FFmpeg read its file, in place of its consequences.

    The container is then of no more use, and must be opened again.
    """
    try:
        yield
    finally:
        if "error" in vars(_caught):
            raise vars(_caught).pop("error") from None


@dataclass
class _RecordingHandler:
    handler: Handler
    raised: list[BaseException]

    def __call__(self, number: int, frame: FrameType | None) -> None:
        try:
            self.handler(number, frame)
        except BaseException as error:
            self.raised.append(error)
            raise


@contextmanager
def keeping_interrupts() -> Iterator[None]:
    """Record what signal handlers raise within this block, and raise it again at its end."""
    # Python runs handlers only in the main thread, and a loader's workers are ended by their parent.
    is_main_thread = threading.current_thread() is threading.main_thread()
    if not is_main_thread or multiprocessing.current_process().daemon:
        yield
        return
    raised: list[BaseException] = []
    recorders: dict[int, _RecordingHandler] = {}
    try:
        for number in _SIGNALS:
            handler = _raw_signal.getsignal(number)
            if callable(handler):
                recorders[number] = _RecordingHandler(handler, raised)
                _set_python_handler(number, recorders[number])
        yield
    finally:
        for number, recorder in recorders.items():
            if _raw_signal.getsignal(number) is recorder:  # The handler may have set another.
                _set_python_handler(number, recorder.handler)
        if raised:
            raise raised[0] from None


def _set_python_handler(number: int, handler: Handler) -> None:
    """Change Python's handler alone. `signal.signal` would also remove one that C code has set."""
    native_handler = _NativeHandler()
    _sigaction(number, None, native_handler)
    try:
        _raw_signal.signal(number, handler)
    finally:
        _sigaction(number, native_handler, None)
