"""Tensors in memory that processes share.

Torch shares through /dev/shm, which a container often limits to 64 MB. On Linux this module uses
anonymous files in memory instead, which torch then sends on as it does its own.
"""

import ctypes
import math
import mmap
import os
import sys
from contextlib import suppress
from multiprocessing import reduction
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

if sys.platform == "linux":
    _libc = ctypes.CDLL(None)  # Not every build of Python has `os.memfd_create`.

_CLOSE_ON_EXEC, _MAP_ALL_PAGES = 1, 22
"""Linux's `MFD_CLOEXEC` and `MADV_POPULATE_READ`."""
WORTH_SHARING = 2**16
"""In bytes. A smaller tensor is quicker through a pipe than through shared memory."""

Shape = tuple[int, ...]


def new_file(name: bytes) -> int | None:
    """The descriptor of an empty file in memory, or `None` if the system gives none."""
    if sys.platform != "linux":
        return None
    descriptor: int = _libc.memfd_create(name, _CLOSE_ON_EXEC)
    return descriptor if descriptor >= 0 else None


def in_file(descriptor: int, shape: Shape, dtype: torch.dtype) -> torch.Tensor:
    """A tensor that fills the file, and has a duplicate of its descriptor. This one is closed."""
    size = math.prod(shape) * dtype.itemsize
    try:
        os.ftruncate(descriptor, size)
        storage = _mapped(descriptor, size)
    finally:
        os.close(descriptor)
    # Before Linux 5.14 this fails, and each page is mapped when it is first written.
    _libc.madvise(ctypes.c_void_p(storage.data_ptr()), ctypes.c_size_t(size), _MAP_ALL_PAGES)
    return _tensor(storage, shape, dtype)


def shared_empty(shape: Shape, dtype: torch.dtype) -> torch.Tensor:
    size = math.prod(shape) * dtype.itemsize
    descriptor = new_file(b"zoo-shared") if size else None
    if descriptor is not None:
        return in_file(descriptor, shape, dtype)
    # Torch's own collation allocates in this way. There is no public one that skips a copy.
    return _tensor(torch.UntypedStorage._new_shared(size), shape, dtype)  # noqa: SLF001


def shared_copy(tensor: torch.Tensor) -> torch.Tensor:
    return shared_empty(tensor.shape, tensor.dtype).copy_(tensor)


def reduced(value: Any) -> Any:
    """How a worker pickles a tensor or a storage: a `reducer_override`."""
    if type(value) is torch.Tensor:
        with suppress(TypeError, RuntimeError):  # NumPy has no such array.
            if 0 < value.nbytes < WORTH_SHARING:
                return _received_array, (value.numpy().copy(),)
    is_a_storage = isinstance(value, torch.UntypedStorage) and value.device.type == "cpu"
    if is_a_storage and value.nbytes() and sys.platform == "linux":
        if not value.is_shared():
            value = shared_copy(_tensor(value, (value.nbytes(),), torch.uint8)).untyped_storage()
        with suppress(RuntimeError):  # It is shared by a file's name.
            descriptor = value._get_shared_fd()  # noqa: SLF001
            return _received_storage, (reduction.DupFd(descriptor), value.nbytes())
    return NotImplemented


def _received_storage(sent: Any, size: int) -> torch.UntypedStorage:
    """Torch's own function caches storages by inode, and could take a reused file for an old batch."""
    descriptor = sent.detach()
    try:
        if torch.multiprocessing.get_sharing_strategy() == "file_descriptor":
            return _mapped(descriptor, size)
        memory = mmap.mmap(descriptor, size)
        return _lasting(torch.frombuffer(memory, dtype=torch.uint8), memory).untyped_storage()
    finally:
        os.close(descriptor)


def _received_array(array: NDArray[np.generic]) -> torch.Tensor:
    return _lasting(torch.from_numpy(array), array)


def _lasting(tensor: torch.Tensor, memory: object) -> torch.Tensor:
    """Keep a tensor's memory for as long as its storage lives.

    Sending the tensor to another process moves it to new memory, and would free the old under a
    NumPy view or a thread that still reads it.
    """
    vars(tensor.untyped_storage())["first_memory"] = memory
    return tensor


def _mapped(descriptor: int, size: int) -> torch.UntypedStorage:
    storages: Any = torch.UntypedStorage
    storage: torch.UntypedStorage = storages._new_shared_fd_cpu(descriptor, size)  # noqa: SLF001
    return storage


def _tensor(storage: torch.UntypedStorage, shape: Shape, dtype: torch.dtype) -> torch.Tensor:
    return torch.empty(0, dtype=dtype, device="cpu").set_(storage).view(shape)
