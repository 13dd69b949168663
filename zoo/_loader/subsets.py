"""Sees through torch's Subset and ConcatDataset to the rows that they reach."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray
from torch.utils.data import ConcatDataset, Subset

from zoo._dataset.dataset import Dataset
from zoo._loader.order import repeats
from zoo._rows.rows import Numbers


def members_of(dataset: Any) -> list[Dataset]:
    """The datasets of `zoo` that a Subset or a ConcatDataset wraps, or the dataset itself."""
    if isinstance(dataset, Subset):
        return members_of(dataset.dataset)
    if isinstance(dataset, ConcatDataset):
        return [member for part in dataset.datasets for member in members_of(part)]
    return [dataset] if isinstance(dataset, Dataset) else []


def passes_samples_on(dataset: Any) -> bool:
    """Whether no wrapper of the user's gets to see the samples."""
    if type(dataset) is Subset:
        return passes_samples_on(dataset.dataset)
    if type(dataset) is ConcatDataset:
        return all(map(passes_samples_on, dataset.datasets))
    return type(dataset).__getitem__ is Dataset.__getitem__


class SubsetIndex:
    """For each index of a wrapper, the member that it leads to, and which draw of its row it is."""

    def __init__(self, dataset: Any, wanted: NDArray[np.bool_] | None) -> None:
        """Only the indices that `wanted` marks lead to replacements."""
        parts = defaultdict(list)
        everything = np.arange(len(dataset))
        for member, outer, inner in _followed(dataset, everything, everything):
            parts[member].append((outer, inner))
        self._members, self._draws = np.full(len(dataset), -1), np.zeros(len(dataset), np.int64)
        self._rows: list[Numbers] = []
        for number, (member, pairs) in enumerate(parts.items()):
            outer, inner = np.concatenate(pairs, axis=1)
            order = np.argsort(outer)
            self._members[outer] = number
            self._draws[outer[order]] = repeats(inner[order])
            usable = inner if wanted is None else inner[wanted[outer]]
            self._rows.append(np.unique(member.rows_at(0, usable)))

    def pools_and_draw(self, index: int) -> tuple[list[Numbers], int]:
        """The pools have the rows that may replace a bad one. Others may belong to another split."""
        member = self._members[index]
        return [] if member < 0 else [self._rows[member]], int(self._draws[index])


def _followed(
    dataset: Any, outer: Numbers, inner: Numbers
) -> Iterator[tuple[Dataset, Numbers, Numbers]]:
    """Each member, with the outermost indices that lead to it and its own indices for those."""
    if isinstance(dataset, Dataset):
        yield dataset, outer, inner % len(dataset)
    elif isinstance(dataset, Subset) and len(dataset) == len(dataset.indices) > 0:
        indices = np.asarray(dataset.indices)
        if indices.ndim == 1 and indices.dtype.kind in "iu":
            inner = indices[inner % len(indices)].astype(np.int64)
            yield from _followed(dataset.dataset, outer, inner)
    elif isinstance(dataset, ConcatDataset) and len(dataset):
        inner, ends = inner % len(dataset), dataset.cumulative_sizes
        order = np.argsort(inner, kind="stable")
        groups = np.split(order, np.searchsorted(inner[order], ends))
        for part, start, group in zip(dataset.datasets, [0, *ends], groups):
            yield from _followed(part, outer[group], inner[group] - start)
