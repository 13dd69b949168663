"""Shared memory that a worker fills again and again. New memory costs five times as much to fill.

A buffer is a file in memory, and is lent with a lock on it. Linux releases that lock only when no
process has the lent descriptor, or a mapping of it, any more. So nobody's tensor is ever overwritten.
"""

import ctypes
import os
import sys
from contextlib import suppress
from typing import Any

import torch

if sys.platform == "linux":
    import fcntl

    _libc = ctypes.CDLL(None)  # Not every build of Python has `os.memfd_create`.

_Storage: Any = torch.UntypedStorage
"""Torch has no public way to allocate what it hands to another process without a copy."""
_CLOSE_ON_EXEC, _MAP_ALL_PAGES = 1, 22
"""Linux's `MFD_CLOEXEC` and `MADV_POPULATE_READ`."""


class Buffers:
    def __init__(self, most: int) -> None:
        self._most = most if sys.platform == "linux" else 0
        self._descriptors: list[int] = []

    def storage(self, size: int) -> Any:
        if self._most and size and torch.multiprocessing.get_sharing_strategy() != "file_system":
            with suppress(OSError):
                if (storage := self._lent(size)) is not None:
                    return storage
        return _Storage._new_shared(size)  # noqa: SLF001

    def _lent(self, size: int) -> Any:
        if (lent := self._locked()) is None:
            return None
        try:
            os.ftruncate(lent, size)
            storage = _Storage._new_shared_fd_cpu(lent, size)  # noqa: SLF001
            # Unlike a duplicate, a descriptor that is opened anew does not share the lock.
            self._descriptors.append(os.open(f"/proc/self/fd/{lent}", os.O_RDWR))
        finally:
            os.close(lent)
        if _lock(self._descriptors[-1]):  # A sandbox whose locks do not hold.
            self._most = 0
            self.release()
        _libc.madvise(ctypes.c_void_p(storage.data_ptr()), ctypes.c_size_t(size), _MAP_ALL_PAGES)
        return storage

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
