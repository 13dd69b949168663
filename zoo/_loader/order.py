"""Which samples make which batch on which rank. Stored states rely on this never changing."""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from zoo._clip.random import Purpose, generator

Numbers = NDArray[np.int64]


@dataclass(frozen=True)
class Batches:
    """Batch `n` is `samples[starts[n]:stops[n]]`."""

    samples: Numbers
    starts: Numbers
    stops: Numbers

    def __len__(self) -> int:
        return len(self.starts)

    def __getitem__(self, number: int) -> list[int]:
        indices: list[int] = self.samples[self.starts[number] : self.stops[number]].tolist()
        return indices


@dataclass(frozen=True, eq=False)
class Order:
    count: int
    batch_size: int
    shuffle: bool
    drop_last: bool
    world_size: int
    buckets: Numbers | None
    """For each sample, the number of its bucket."""

    def length(self, rank: int) -> int:
        """The number of a rank's batches, which is the same in every epoch."""
        if self.buckets is None:
            return int(self._batch_count(self._share(self.count, rank)))
        return self._share(int(self._batch_count(np.bincount(self.buckets)).sum()), rank)

    def _share(self, total: int, rank: int) -> int:
        """Shuffling ranks get equal shares, so that none waits for another's last step."""
        if self.shuffle:
            return total // self.world_size
        return len(range(rank, total, self.world_size))

    def _batch_count(self, samples: int | Numbers) -> Numbers:
        spare = 0 if self.drop_last else self.batch_size - 1
        counts: Numbers = (np.asarray(samples) + spare) // self.batch_size
        return counts

    def batches(self, seed: int, epoch: int, rank: int) -> Batches:
        samples = self._ordered(self.count, seed, epoch, 0)
        if self.buckets is None:
            mine = samples[rank :: self.world_size][: self._share(self.count, rank)]
            return Batches(mine, *self._cut(0, len(mine)))
        samples = samples[np.argsort(self.buckets[samples], kind="stable")]
        edges = np.concatenate([[0], np.cumsum(np.bincount(self.buckets))]).tolist()
        starts, stops = np.concatenate([self._cut(*pair) for pair in pairwise(edges)], axis=1)
        order = np.argsort(samples[starts])
        if self.shuffle:
            order = self._ordered(len(starts), seed, epoch, 1)
        mine = order[rank :: self.world_size][: self._share(len(order), rank)]
        return Batches(samples, starts[mine], stops[mine])

    def _cut(self, start: int, stop: int) -> tuple[Numbers, Numbers]:
        starts = start + self.batch_size * np.arange(int(self._batch_count(stop - start)))
        return starts, np.minimum(starts + self.batch_size, stop)

    def _ordered(self, count: int, seed: int, epoch: int, stage: int) -> Numbers:
        if not self.shuffle:
            return np.arange(count)
        # NumPy promises the same raw bits in every version, but not the same `permutation`.
        bits = generator(seed, Purpose.ORDER, epoch, stage).bit_generator.random_raw(count)
        return np.argsort(bits, kind="stable")
