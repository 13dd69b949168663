"""Lets a worker write its clips straight into the batch that it will hand to the main process.

Otherwise each clip is written to private memory, and copied to shared memory when it is stacked.
"""

from functools import reduce

import torch

from zoo._loader.workers.buffers import Buffers
from zoo._processes import memory


class SharedBatch:
    def __init__(self, count: int, buffers: Buffers | None) -> None:
        """Only a worker has `buffers`."""
        self._count, self._buffers = count, buffers
        self._batch: torch.Tensor | None = None
        self._offered: int | None = None

    def offer(self, position: int) -> None:
        """Let the next clip be written to this position of the batch."""
        self._offered = position

    def allocate(self, shape: tuple[int, ...], dtype: torch.dtype) -> torch.Tensor | None:
        position, self._offered = self._offered, None
        if position is None or self._buffers is None:
            return None
        if self._batch is None:
            self._batch = self._buffers.lend((self._count, *shape), dtype)
        fits = (self._batch.shape[1:], self._batch.dtype) == (shape, dtype)
        return self._batch[position] if fits else None

    def stacked(self, values: list[torch.Tensor]) -> torch.Tensor:
        """Stack tensors of one shape, with no copy if they lie in the batch already."""
        if self._batch is not None and _are_the_parts(values, self._batch):
            return self._batch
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
