"""`zoo.to_ray`: a dataset's samples as a Ray dataset."""

import math
from typing import Any

import numpy as np
import torch

from zoo._clip.random import seed_from_torch
from zoo._dataset.dataset import Dataset
from zoo._loader.fetch import BatchTask, Fetcher
from zoo._processes import ray
from zoo._rows.problems import warn_of_bad_row
from zoo_core import OptionError
from zoo_kit.errors import warn

_SAMPLES_IN_A_BLOCK, _MOST_BLOCKS = 8, 10_000


def to_ray(dataset: Dataset) -> Any:
    """A `ray.data.Dataset` of the same samples, decoded on the cluster, for the present epoch.

    Tensors are NumPy arrays there. Rows may arrive in any order; `index` says which each is.
    """
    if not isinstance(dataset, Dataset):
        raise OptionError(f"zoo.to_ray takes a dataset from zoo.load, not {type(dataset).__name__}")
    epoch = dataset.epoch
    seed = seed_from_torch() if dataset.seed is None else dataset.seed
    shared = ray.share(Fetcher(dataset.on_one_thread(), list))
    # All rows need the same columns, though a sample has no key for an empty media cell, nor for
    # a column of another source.
    keys = [key for source in dataset.sources for key in _keys(source, len(dataset.sources) > 1)]

    def load(row: dict[str, Any]) -> list[dict[str, Any]]:
        fetcher = ray.fetched(shared)
        delivery = fetcher(BatchTask(seed, epoch, [int(row["id"])]))
        for problem in delivery.failures:
            warn_of_bad_row(problem, skipped=delivery.is_empty)
        if delivery.notices and fetcher.dataset.is_first_notice():
            warn(delivery.notices[0])
        samples = (x if isinstance(x, dict) else {"item": x} for x in delivery.batch or ())
        return [dict.fromkeys(keys) | {k: _plain(v) for k, v in x.items()} for x in samples]

    blocks = min(math.ceil(len(dataset) / _SAMPLES_IN_A_BLOCK), _MOST_BLOCKS) or None
    return ray.connect().data.range(len(dataset), override_num_blocks=blocks).flat_map(load)


def _keys(source: Dataset, is_mixed: bool) -> list[str]:
    """The keys that some samples of a source may lack."""
    builder = source.builder
    keys = []
    if builder.files.names != ("path",):
        keys += [*builder.files.names, "frame_indices"]
    if is_mixed:
        keys += [*builder.passed_through.values(), *builder.keys]
    return keys


def _plain(value: Any) -> Any:
    is_an_array = isinstance(value, torch.Tensor) and value.ndim
    return np.ascontiguousarray(value.numpy()) if is_an_array else value
