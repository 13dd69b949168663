"""Sees that what a signal's handler raises, such as Ctrl-C, reaches the caller.

PyAV runs a little Python for each exception that passes through it, as at the end of every file. A
handler that happens to run there has its own exception dropped, without a trace. So while a file is
read, each handler is wrapped in one that keeps the exception, to raise it again afterwards.
"""

import ctypes
import importlib
import multiprocessing
import os
import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from types import FrameType
from typing import Any

_NAMES = ("SIGINT", "SIGTERM", "SIGALRM", "SIGHUP", "SIGUSR1", "SIGUSR2")
_SIGNALS = [int(getattr(signal, name)) for name in _NAMES if hasattr(signal, name)]
# The functions behind `signal`'s, which spend most of their time on trying a handler as an enum.
_handlers = importlib.import_module("_signal")
_sigaction = ctypes.CDLL(None).sigaction if os.name == "posix" else lambda *_: 0
_ROOM_FOR_A_SIGACTION = 256


@dataclass
class _Keeper:
    handler: Callable[[int, FrameType | None], Any]
    raised: list[BaseException]

    def __call__(self, number: int, frame: FrameType | None) -> None:
        try:
            self.handler(number, frame)
        except BaseException as error:
            self.raised.append(error)
            raise


@contextmanager
def keeping_interrupts() -> Iterator[None]:
    """Python runs handlers only in the main thread, and a loader's workers are ended by their parent."""
    is_main = threading.current_thread() is threading.main_thread()
    raised: list[BaseException] = []
    keepers: dict[int, _Keeper] = {}
    try:
        for number in _SIGNALS if is_main and not multiprocessing.current_process().daemon else ():
            if callable(handler := _handlers.getsignal(number)):
                keepers[number] = _Keeper(handler, raised)
                _swap(number, keepers[number])
        yield
    finally:
        for number, keeper in keepers.items():
            if _handlers.getsignal(number) is keeper:  # Unless the handler has set another.
                _swap(number, keeper.handler)
        if raised:
            raise raised[0] from None


def _swap(number: int, handler: Callable[[int, FrameType | None], Any]) -> None:
    """Changes Python's handler alone. `signal.signal` would also remove one that C code has set."""
    in_c = ctypes.create_string_buffer(_ROOM_FOR_A_SIGACTION)
    _sigaction(number, None, in_c)
    try:
        _handlers.signal(number, handler)
    finally:
        _sigaction(number, in_c, None)
