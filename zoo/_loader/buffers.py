"""Shared memory that a worker fills again and again. New memory costs five times as much to fill.

A buffer is a file in memory, and is lent with a lock on it. Linux releases that lock only when no
process has the lent descriptor, or a mapping of it, any more. So nobody's tensor is ever overwritten.

Torch is not told that the memory is shared. It would take a buffer that comes again for the batch
that it brought before.
"""

import ctypes
import math
import mmap
import os
import sys
import weakref
from contextlib import suppress
from multiprocessing import reduction
from typing import Any

import torch

if sys.platform == "linux":
    import fcntl

    _libc = ctypes.CDLL(None)  # Not every build of Python has `os.memfd_create`.

_CLOSE_ON_EXEC, _MAP_ALL_PAGES = 1, 22
"""Linux's `MFD_CLOEXEC` and `MADV_POPULATE_READ`."""


class Lent:
    """A buffer in use. Sent to another process, it arrives as its tensor."""

    def __init__(self, descriptor: int, shape: tuple[int, ...], dtype: torch.dtype) -> None:
        weakref.finalize(self, os.close, descriptor)
        self._descriptor = descriptor
        os.ftruncate(descriptor, math.prod(shape) * dtype.itemsize)
        memory = mmap.mmap(descriptor, 0)
        with suppress(OSError):  # Before Linux 5.14, each page is mapped when it is first written.
            memory.madvise(_MAP_ALL_PAGES)
        self.tensor = torch.frombuffer(memory, dtype=dtype).view(shape)

    def __reduce__(self) -> tuple[Any, ...]:
        return _received, (reduction.DupFd(self._descriptor), self.tensor.shape, self.tensor.dtype)


def _received(sent: Any, shape: tuple[int, ...], dtype: torch.dtype) -> torch.Tensor:
    descriptor = sent.detach()
    try:
        return torch.frombuffer(mmap.mmap(descriptor, 0), dtype=dtype).view(shape)
    finally:
        os.close(descriptor)


class Buffers:
    def __init__(self, most: int) -> None:
        self._most = most if sys.platform == "linux" else 0
        self._descriptors: list[int] = []

    def lend(self, shape: tuple[int, ...], dtype: torch.dtype) -> Lent | None:
        """`None` if all are in use, or the system has no such buffers."""
        with suppress(OSError):
            if math.prod(shape) and (descriptor := self._locked()) is not None:
                lent = Lent(descriptor, shape, dtype)
                # Unlike a duplicate, a descriptor that is opened anew does not share the lock.
                self._descriptors.append(os.open(f"/proc/self/fd/{descriptor}", os.O_RDWR))
                if _lock(self._descriptors[-1]):  # A sandbox whose locks do not hold.
                    self._most = 0
                    self.release()
                return lent
        return None

    def _locked(self) -> int | None:
        """A buffer that is free again, or else a new one if there is room."""
        for place, descriptor in enumerate(self._descriptors):
            if _lock(descriptor):
                return self._descriptors.pop(place)
        if len(self._descriptors) >= self._most:
            return None
        new: int = _libc.memfd_create(b"zoo-batch", _CLOSE_ON_EXEC)
        return new if new >= 0 and _lock(new) else None

    def release(self) -> None:
        """Those that are lent live on as long as their tensors."""
        while self._descriptors:
            os.close(self._descriptors.pop())


def _lock(descriptor: int) -> bool:
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True
