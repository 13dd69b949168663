"""Sees through torch's Subset and ConcatDataset, and tells one dataset from another."""

import hashlib
from typing import Any

import numpy as np
from torch.utils.data import ConcatDataset, Subset

from zoo._dataset.dataset import ClipDataset, unwrap


def members_of(dataset: Any) -> list[ClipDataset]:
    if isinstance(dataset, Subset):
        return members_of(dataset.dataset)
    if isinstance(dataset, ConcatDataset):
        return [member for part in dataset.datasets for member in members_of(part)]
    return [dataset] if isinstance(dataset, ClipDataset) else []


def identity_of(dataset: Any) -> str:
    if isinstance(dataset, ClipDataset):
        return unwrap(dataset).identity
    parts = [f"{type(dataset).__name__}, {len(dataset)} samples"]
    if isinstance(dataset, Subset):
        parts.append(f"indices {digest_of(np.asarray(dataset.indices))}")
    return "; ".join([*parts, *map(identity_of, members_of(dataset))])


def digest_of(numbers: np.ndarray) -> str:
    return hashlib.sha256(numbers.astype("<i8").tobytes()).hexdigest()[:12]
