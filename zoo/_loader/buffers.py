"""Shared memory that a worker fills again and again. New memory costs five times as much to fill.

A buffer is a file in memory, and is lent with a lock on it. Linux releases that lock only when no
process has the lent descriptor, or a mapping of it, any more. So nobody's tensor is ever overwritten.
"""

import math
import os
import sys
from contextlib import suppress
from functools import reduce

import torch

from zoo._processes import memory

if sys.platform == "linux":
    import fcntl


class Buffers:
    """One worker's buffers, of which it keeps at most `most`."""

    def __init__(self, most: int) -> None:
        self._most = most
        self._descriptors: list[int] = []

    def lend(self, shape: tuple[int, ...], dtype: torch.dtype) -> torch.Tensor:
        """Return a shared tensor in a free buffer, or in new memory if all are in use."""
        descriptor = self._locked() if math.prod(shape) else None
        if descriptor is None:
            return memory.shared_empty(shape, dtype)
        with suppress(OSError):  # Without /proc, the buffer is used only once.
            # Unlike a duplicate, a descriptor that is opened anew does not share the lock.
            self._descriptors.append(os.open(f"/proc/self/fd/{descriptor}", os.O_RDWR))
            if _lock(self._descriptors[-1]):  # Locks do not hold in this sandbox.
                self._most = 0
                self.release()
        return memory.in_file(descriptor, shape, dtype)

    def _locked(self) -> int | None:
        """Lock a buffer that is free again, or else a new one if there is room."""
        for place, descriptor in enumerate(self._descriptors):
            if _lock(descriptor):
                return self._descriptors.pop(place)
        if len(self._descriptors) >= self._most:
            return None
        new = memory.new_file(b"zoo-batch")
        if new is not None and not _lock(new):
            self._most = 0
        return new

    def release(self) -> None:
        """Close all buffers. Those that are lent live on as long as their tensors."""
        while self._descriptors:
            os.close(self._descriptors.pop())


def _lock(descriptor: int) -> bool:
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError:
        return False
    return True


class SharedBatch:
    """Lets a worker write its clips straight into the batch that it hands to the main process."""

    def __init__(
        self, count: int, buffers: Buffers | None, tensor: torch.Tensor | None = None
    ) -> None:
        """Only a worker has `buffers`. `tensor` is a batch that a worker has filled."""
        self._count, self._buffers = count, buffers
        self.tensor = tensor
        self._offered: int | None = None

    def offer(self, position: int) -> None:
        """Let the next clip be written to this position of the batch."""
        self._offered = position

    def allocate(self, shape: tuple[int, ...], dtype: torch.dtype) -> torch.Tensor | None:
        position, self._offered = self._offered, None
        if position is None or self._buffers is None:
            return None
        if self.tensor is None:
            self.tensor = self._buffers.lend((self._count, *shape), dtype)
        fits = (self.tensor.shape[1:], self.tensor.dtype) == (shape, dtype)
        return self.tensor[position] if fits else None

    def stacked(self, values: list[torch.Tensor]) -> torch.Tensor:
        """Stack tensors of one shape, with no copy if they lie in the batch already."""
        if self.tensor is not None and _are_the_parts(values, self.tensor):
            return self.tensor
        first = values[0]
        is_plain = type(first) is torch.Tensor and first.is_cpu and not first.requires_grad
        if not (self._buffers and is_plain and first.nbytes * len(values) >= memory.WORTH_SHARING):
            return torch.stack(values)
        dtype = reduce(torch.promote_types, (value.dtype for value in values))
        return torch.stack(values, out=memory.shared_empty((len(values), *first.shape), dtype))


def _are_the_parts(values: list[torch.Tensor], batch: torch.Tensor) -> bool:
    return len(values) == len(batch) and all(
        (value.dtype, value.device) == (part.dtype, part.device) and value.is_set_to(part)
        for value, part in zip(values, batch)
    )
