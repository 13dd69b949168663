"""Sees through torch's Subset and ConcatDataset, and tells one dataset from another."""

import hashlib
from typing import Any

import numpy as np
from torch.utils.data import ConcatDataset, Subset

from zoo._dataset.dataset import Dataset


def members_of(dataset: Any) -> list[Dataset]:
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


def identity_of(dataset: Any) -> str:
    if isinstance(dataset, Dataset):
        return str(dataset.identity)
    parts = [f"{type(dataset).__name__}, {len(dataset)} samples"]
    if isinstance(dataset, Subset):
        parts.append(f"indices {digest_of(np.asarray(dataset.indices))}")
    return "; ".join([*parts, *map(identity_of, members_of(dataset))])


def digest_of(numbers: np.ndarray) -> str:
    return hashlib.sha256(numbers.astype("<i8").tobytes()).hexdigest()[:12]
