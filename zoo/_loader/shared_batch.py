"""Lets a worker write its clips straight into the batch that it will hand to the main process.

Otherwise each clip is written to private memory, and copied to shared memory when it is stacked.
"""

import math
from typing import Any

import torch

from zoo._loader.buffers import Buffers, Lent


class SharedBatch:
    def __init__(self, count: int, buffers: Buffers | None) -> None:
        self._count, self._buffers = count, buffers
        self._batch: torch.Tensor | None = None
        self._lent: Lent | None = None
        self._offered: int | None = None

    def offer(self, position: int) -> None:
        """The next clip that is made may be written to this position of the batch."""
        self._offered = position

    def allocate(self, shape: tuple[int, ...], dtype: torch.dtype) -> torch.Tensor | None:
        position, self._offered = self._offered, None
        if position is None or self._buffers is None:
            return None
        if self._batch is None:
            whole = self._count, *shape
            self._lent = self._buffers.lend(whole, dtype)
            self._batch = self._lent.tensor if self._lent else _new_shared(whole, dtype)
        fits = (self._batch.shape[1:], self._batch.dtype) == (shape, dtype)
        return self._batch[position] if fits else None

    def holding(self, values: list[Any]) -> torch.Tensor | Lent | None:
        """The batch, if these tensors are still exactly its parts."""
        if self._batch is None or len(values) != self._count:
            return None
        intact = all(
            (value.dtype, value.device) == (part.dtype, part.device) and value.is_set_to(part)
            for value, part in zip(values, self._batch)
        )
        if not intact:
            return None
        # If a user's code has had torch share it, it has moved out of its buffer.
        return self._batch if self._lent is None or self._batch.is_shared() else self._lent


def _new_shared(shape: tuple[int, ...], dtype: torch.dtype) -> torch.Tensor:
    """Torch's own collation allocates in this way. There is no public one that skips a copy."""
    storage = torch.UntypedStorage._new_shared(math.prod(shape) * dtype.itemsize)  # noqa: SLF001
    return torch.empty(0, dtype=dtype, device="cpu").set_(storage).view(shape)
