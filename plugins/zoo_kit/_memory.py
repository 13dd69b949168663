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

# Threads share this without a lock: each change is one step, and whoever pops a block owns it.
_spare_blocks: deque[NDArray[np.uint8]] = deque(maxlen=2)


def empty(shape: tuple[int, ...], dtype: DTypeLike = np.uint8) -> NDArray[Any]:
    size = math.prod(shape) * np.dtype(dtype).itemsize
    if size not in _WORTH_REUSING:
        return np.empty(shape, dtype)
    block = _block_for(size)
    # As this array's base is no array, every view of it refers to it, and so keeps it alive.
    flat = np.frombuffer(block.data[:size], dtype)
    weakref.finalize(flat, _spare_blocks.append, block)
    return flat.reshape(shape)


def _block_for(size: int) -> NDArray[np.uint8]:
    with suppress(IndexError):
        for _ in range(len(_spare_blocks)):
            block = _spare_blocks.pop()
            if size <= len(block) <= 2 * size:
                return block
            _spare_blocks.appendleft(block)
    return np.empty(size, np.uint8)  # NumPy asks for huge pages, which are cheaper to fill.
