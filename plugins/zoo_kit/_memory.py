"""Allocates clips, and reuses the memory of large ones that have been freed."""

import math
import weakref
from collections import deque
from contextlib import suppress
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

_WORTH_REUSING = range(2**21, 2**29)
"""The allocator often returns such sizes to the system, and fresh pages cost more than scaling."""
_LARGE = 2**25
"""Larger blocks are kept apart, so that the clips of a sample's views do not evict the sample's."""

_Blocks = deque[NDArray[np.uint8]]

# Threads share these without a lock: each change is one step, and whoever pops a block owns it.
_small_spares: _Blocks = deque(maxlen=2)
_large_spares: _Blocks = deque(maxlen=2)


def empty(shape: tuple[int, ...], dtype: DTypeLike = np.uint8) -> NDArray[Any]:
    size = math.prod(shape) * np.dtype(dtype).itemsize
    if size not in _WORTH_REUSING:
        return np.empty(shape, dtype)
    spares = _large_spares if size >= _LARGE else _small_spares
    block = _block_for(size, spares)
    # As this array's base is no array, every view of it refers to it, and so keeps it alive.
    flat = np.frombuffer(block.data[:size], dtype)
    weakref.finalize(flat, spares.append, block)
    return flat.reshape(shape)


def _block_for(size: int, spares: _Blocks) -> NDArray[np.uint8]:
    with suppress(IndexError):
        for _ in range(len(spares)):
            block = spares.pop()
            if size <= len(block) <= 2 * size:
                return block
            spares.appendleft(block)
    return np.empty(size, np.uint8)  # NumPy asks for huge pages, which are cheaper to fill.
