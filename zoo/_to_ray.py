"""`zoo.to_ray`."""

from typing import Any

import numpy as np
import torch

from zoo import _ray
from zoo._dataset import ClipDataset, warn_of_replacement
from zoo._loader.fetch import Fetcher, Task
from zoo._random import seed_from_torch
from zoo_core import OptionError

_SAMPLES_IN_A_BLOCK, _MOST_BLOCKS = 8, 10_000


def to_ray(dataset: ClipDataset) -> Any:
    """A `ray.data.Dataset` of the same samples, decoded on the cluster, for the present epoch.

    Tensors are NumPy arrays there. Rows may arrive in any order; `index` says which each is.
    """
    if not isinstance(dataset, ClipDataset):
        raise OptionError(f"zoo.to_ray takes a dataset from zoo.load, not {type(dataset).__name__}")
    ray = _ray.connect()
    seed = seed_from_torch() if dataset._seed is None else dataset._seed
    epoch, media = int(dataset._epoch[0]), dataset._maker.media or ()
    shared = _ray.share(Fetcher(dataset._on_one_thread(), list, None))

    def load(row: dict[str, Any]) -> dict[str, Any]:
        (sample,), failures = _ray.fetched(shared)[Task(seed, epoch, [int(row["id"])])]
        for problem in failures:
            warn_of_replacement(problem)
        if not isinstance(sample, dict):
            sample = {"item": sample}
        absent = dict.fromkeys(
            [*media, "frame_indices"] if media else []
        )  # Rows share their columns.
        return absent | {key: _plain(value) for key, value in sample.items()}

    blocks = min(-(-len(dataset) // _SAMPLES_IN_A_BLOCK), _MOST_BLOCKS)
    return ray.data.range(len(dataset), override_num_blocks=blocks).map(load)


def _plain(value: Any) -> Any:
    return (
        np.ascontiguousarray(value.numpy())
        if isinstance(value, torch.Tensor) and value.ndim
        else value
    )
