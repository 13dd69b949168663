"""`zoo.to_ray`."""

from typing import Any

import numpy as np
import torch

from zoo._clip.random import seed_from_torch
from zoo._dataset.dataset import ClipDataset, epoch_of, is_news, unwrap
from zoo._dataset.problems import warn_of_replacement
from zoo._loader.fetch import Fetcher, Task
from zoo._processes import ray
from zoo_core import OptionError
from zoo_kit.errors import warn

_SAMPLES_IN_A_BLOCK, _MOST_BLOCKS = 8, 10_000


def to_ray(dataset: ClipDataset) -> Any:
    """A `ray.data.Dataset` of the same samples, decoded on the cluster, for the present epoch.

    Tensors are NumPy arrays there. Rows may arrive in any order; `index` says which each is.
    """
    if not isinstance(dataset, ClipDataset):
        raise OptionError(f"zoo.to_ray takes a dataset from zoo.load, not {type(dataset).__name__}")
    loaded, epoch = unwrap(dataset), epoch_of(dataset)[0]
    seed = seed_from_torch() if loaded.seed is None else loaded.seed
    shared = ray.share(Fetcher(ClipDataset(loaded.on_one_thread()), list, None))
    # All rows need the same columns, though a sample has no key for an empty media cell.
    columns = loaded.builder.files.names
    absent = {} if columns == ("path",) else dict.fromkeys([*columns, "frame_indices"])

    def load(row: dict[str, Any]) -> dict[str, Any]:
        fetcher = ray.fetched(shared)
        (sample,), failures, notices = fetcher[Task(seed, epoch, [int(row["id"])])]
        for problem in failures:
            warn_of_replacement(problem)
        for kind, message in notices.items():
            if is_news(fetcher.dataset, kind):
                warn(message)
        sample = sample if isinstance(sample, dict) else {"item": sample}
        return absent | {key: _plain(value) for key, value in sample.items()}

    blocks = min(-(-len(dataset) // _SAMPLES_IN_A_BLOCK), _MOST_BLOCKS)
    return ray.connect().data.range(len(dataset), override_num_blocks=blocks).map(load)


def _plain(value: Any) -> Any:
    is_an_array = isinstance(value, torch.Tensor) and value.ndim
    return np.ascontiguousarray(value.numpy()) if is_an_array else value
