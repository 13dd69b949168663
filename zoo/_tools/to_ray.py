"""`zoo.to_ray`."""

from typing import Any

import numpy as np
import torch

from zoo._clip.random import seed_from_torch
from zoo._dataset.dataset import BaseDataset, epoch_of, is_news, on_one_thread, unwrap
from zoo._dataset.loaded import Loaded
from zoo._loader.workers.fetch import Fetcher, Task
from zoo._processes import ray
from zoo._rows.problems import warn_of_bad_row
from zoo_core import OptionError
from zoo_kit.errors import warn

_SAMPLES_IN_A_BLOCK, _MOST_BLOCKS = 8, 10_000


def to_ray(dataset: BaseDataset[Any]) -> Any:
    """A `ray.data.Dataset` of the same samples, decoded on the cluster, for the present epoch.

    Tensors are NumPy arrays there. Rows may arrive in any order; `index` says which each is.
    """
    if not isinstance(dataset, BaseDataset):
        raise OptionError(f"zoo.to_ray takes a dataset from zoo.load, not {type(dataset).__name__}")
    loaded, epoch = unwrap(dataset), epoch_of(dataset)[0]
    seed = seed_from_torch() if loaded.seed is None else loaded.seed
    shared = ray.share(Fetcher(on_one_thread(dataset), list))
    # All rows need the same columns, though a sample has no key for an empty media cell, nor for
    # a column of another source.
    keys = [key for source in loaded.sources for key in _keys(source, len(loaded.sources) > 1)]

    def load(row: dict[str, Any]) -> list[dict[str, Any]]:
        fetcher = ray.fetched(shared)
        delivery = fetcher(Task(seed, epoch, [int(row["id"])]))
        for problem in delivery.failures:
            warn_of_bad_row(problem, skipped=delivery.is_empty)
        for kind, message in delivery.notices.items():
            if is_news(fetcher.dataset, kind):
                warn(message)
        samples = (x if isinstance(x, dict) else {"item": x} for x in delivery.batch or ())
        return [dict.fromkeys(keys) | {k: _plain(v) for k, v in x.items()} for x in samples]

    blocks = min(-(-len(dataset) // _SAMPLES_IN_A_BLOCK), _MOST_BLOCKS)
    return ray.connect().data.range(len(dataset), override_num_blocks=blocks).flat_map(load)


def _keys(source: Loaded, is_mixed: bool) -> list[str]:
    builder = source.builder
    media = [] if builder.files.names == ("path",) else [*builder.files.names, "frame_indices"]
    return media + [*builder.passed_through.values(), *builder.keys] * is_mixed


def _plain(value: Any) -> Any:
    is_an_array = isinstance(value, torch.Tensor) and value.ndim
    return np.ascontiguousarray(value.numpy()) if is_an_array else value
