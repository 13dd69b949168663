"""`zoo.loader`, which checks its options."""

from collections.abc import Callable
from functools import partial
from typing import Any, Literal

import torch
from numpy.typing import ArrayLike
from torch.utils.data import DataLoader, IterableDataset

from zoo._clip.random import seed_from_torch
from zoo._dataset.dataset import Dataset
from zoo._loader.collate import unbatched
from zoo._loader.device import checked_device
from zoo._loader.integrations.subsets import members_of, passes_samples_on
from zoo._loader.loader import Loader, Transport
from zoo._loader.order.draws import Draws
from zoo._loader.order.ranks import Ranks
from zoo._loader.order.schedule import BatchSize, Schedule
from zoo_core import OptionError
from zoo_kit import check
from zoo_kit.check import CountOrZero, Positive

_OURS = "a dataset straight from zoo.load or zoo.mix; dataset.select takes the place of a Subset"


def loader(
    dataset: torch.utils.data.Dataset[Any],
    batch_size: BatchSize = 1,
    *,
    num_workers: CountOrZero = 0,
    shuffle: bool | Literal["shards"] | None = None,
    seed: CountOrZero | None = None,
    drop_last: bool = False,
    buckets: bool | Literal["synced"] = False,
    rank: int | None = None,
    world_size: int | None = None,
    collate_fn: Callable[[list[Any]], Any] | None = None,
    weights: str | ArrayLike | None = None,
    balance: str | None = None,
    equal_steps: bool = False,
    sample_timeout: Positive | None = None,
    device: str | int | torch.device | None = None,
    **options: Any,
) -> Loader:
    """A sized iterable of batches that shards over ranks, resumes, and can bucket by shape.

    `shuffle=None` shuffles a training split, and `"shards"` mixes a few shards at a time. `seed`
    governs the order, and the samples of a dataset that has no seed. `rank` and `world_size` come
    from `torch.distributed` by default. `equal_steps` pads an evaluation, so that all ranks take
    each step. Other `options` are those of torch's DataLoader.
    """
    check.arguments(loader, locals() | {"weights": None})  # `Draws` checks those.
    if isinstance(dataset, IterableDataset) or not hasattr(dataset, "__len__"):
        raise OptionError(f"zoo.loader takes a map-style dataset, not {type(dataset).__name__}")
    if {"sampler", "batch_sampler"} & options.keys():
        raise OptionError("zoo.loader takes no sampler or batch_sampler: it makes its own order")
    if options.get("in_order") is False:
        raise OptionError("zoo.loader needs in_order=True, or it could not resume")
    accepted = check.keywords(DataLoader) | check.keywords(loader)
    check.names("zoo.loader", ["dataset", *options], accepted)
    if buckets and not isinstance(dataset, Dataset):
        raise OptionError(f"buckets need {_OURS}")
    if callable(batch_size) and not buckets:
        raise OptionError(
            "a function as batch_size is given each bucket's shape; pass buckets=True"
        )
    if not (batch_size is None or callable(batch_size)):
        batch_size = int(batch_size)
    source = options.pop("generator", None)
    of_torch = DataLoader(dataset, num_workers=int(num_workers), **options)
    if sample_timeout is not None and not num_workers:
        raise check.no_effect("sample_timeout", "without num_workers")
    timeout = sample_timeout or of_torch.timeout or None
    target = None if device is None else checked_device(device)
    transport = Transport(
        of_torch,
        partial(unbatched, collate_fn) if batch_size is None else collate_fn,
        timeout,
        target,
        pins=bool(options.get("pin_memory", target is not None and target.type == "cuda")),
        defers=target is not None and collate_fn is None and passes_samples_on(dataset),
    )

    members, ranks = members_of(dataset), Ranks.given(rank, world_size)
    draws = Draws.of(dataset, weights, balance)
    by_default = shuffle is None
    if shuffle is None:
        shuffle = bool(draws or any(x.train for x in members))
    elif not isinstance(shuffle, str):
        shuffle = bool(shuffle)
    elif not isinstance(dataset, Dataset):
        raise OptionError(f"shuffle='shards' needs {_OURS}")
    if seed is None:
        seed = next((x.seed for x in members if x.seed is not None), None)
    if equal_steps and shuffle:
        raise check.no_effect("equal_steps", "when shuffling, where ranks take equal steps")
    if equal_steps and (drop_last or buckets is True):
        raise OptionError("equal_steps needs drop_last=False, and buckets=False or 'synced'")
    has_default_seed = seed is None and source is None
    if seed is None:
        # Ranks must shuffle alike, and cannot share a draw without a process group. Nor can they
        # before their first pass, when a length that depends on the seed may be wanted already.
        alone = ranks is not None and ranks.world_size > 1 and not ranks.is_the_group
        seed = 0 if alone or (draws and buckets) else seed_from_torch(source)
    return Loader(
        Schedule(dataset, batch_size, shuffle, bool(drop_last), buckets, draws, equal_steps),
        transport,
        int(seed),
        ranks,
        shuffles_by_default=by_default,
        has_default_seed=has_default_seed,
    )
