"""Loads one batch. A task carries the seed and the epoch, so workers hold no state."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from torch.utils.data import ConcatDataset, Subset

from zoo._clip.random import Purpose, generator, restoring_globals, seed_globals, turns
from zoo._loader.buffers import Buffers, SharedBatch
from zoo._loader.collate import collate_by_keys, collate_into
from zoo._loader.draws import Draws
from zoo._loader.order import evenly_spread
from zoo._loader.padding import dicts_in, first_with, tensor_in
from zoo._loader.subsets import SubsetIndex, members_of
from zoo._processes.worker import WorkerLost
from zoo._rows.problems import Problem
from zoo._rows.rows import Numbers
from zoo._sample.context import entered
from zoo._sample.fetch import Fetch, Pool
from zoo_core import DecodeError, MetadataError, OptionError, ZooError

_SAMPLES_SEARCHED = 16
"""So many samples are tried for a padded key that a whole batch lacks."""


@dataclass
class BatchTask:
    """All that is needed to load one batch."""

    seed: int
    epoch: int
    indices: list[int]
    repeats: Sequence[int] = ()
    """With `weights` or `balance`: how often each index has come before in the epoch."""
    fills: bool = False
    """Whether the batch may not be empty, as other ranks wait for this step."""
    lost: Mapping[str, WorkerLost] = field(default_factory=dict)
    read_times: Sequence[float] = ()
    """With `shuffle="shards"`: for each index, the time at which its shard group was first read."""
    padding: int | None = None
    """With `equal_steps`: how many of the indices, at the end, only fill the batch."""
    spare_rows: Sequence[int] = ()
    """With `shard_by`: some rows of this rank, sorted. They are the first to replace a bad one."""


class Delivery(NamedTuple):
    """A batch, and what went wrong in loading it."""

    batch: Any
    failures: list[Problem]
    notices: list[str]
    skipped: frozenset[str] = frozenset()
    """The paths of the failures that were not replaced."""
    is_empty: bool = False


class Fetcher(torch.utils.data.Dataset[Delivery]):
    """Loads the samples of a task and collates them."""

    def __init__(
        self,
        dataset: Any,
        collate_fn: Callable[..., Any] | None,
        buckets: Numbers | None = None,
        draws: Draws | None = None,
        *,
        defers: bool = False,
        pad: Sequence[str] = (),
        bucket_by: str | None = None,
    ) -> None:
        """`buckets` has each row's bucket number. Rows that `draws` never gives replace no other."""
        self.dataset = dataset
        self._collate_fn = collate_fn
        self._buckets = buckets
        self._defers = defers
        self._pad, self._bucket_by = pad, bucket_by
        self._examples: dict[str, torch.Tensor] = {}
        self._subset = wanted = None
        if isinstance(dataset, Subset | ConcatDataset):
            self._subset = SubsetIndex(dataset, draws.wanted if draws else None)
        elif draws:
            wanted = draws.wanted_rows
        sources = (source for member in members_of(dataset) for source in member.sources)
        self._ragged = {key for source in sources for key in source.builder.field_keys}
        self._pools = [] if wanted is None else [np.flatnonzero(wanted)]
        if buckets is not None:  # Each bucket is a pool.
            sizes = np.bincount(buckets)
            pools = np.split(np.argsort(buckets, kind="stable"), np.cumsum(sizes)[:-1])
            self._pools = pools if wanted is None else [x[wanted[x]] for x in pools]
            self._largest = np.argsort(-sizes, kind="stable")[:2].tolist()

    def __call__(self, task: BatchTask, buffers: Buffers | None = None) -> Delivery:
        """Load a batch. A worker passes `buffers`, into which the clips are then written."""
        with turns.of_loaders, restoring_globals():
            delivery = self._delivery(task, buffers, fills=task.padding is not None)
            if delivery.is_empty and task.fills:
                delivery = self._delivery(task, buffers, fills=True)
        return delivery

    def _delivery(self, task: BatchTask, buffers: Buffers | None, *, fills: bool) -> Delivery:
        shared = SharedBatch(len(task.indices), buffers)
        allocate = shared.allocate if buffers and not self._collate_fn else None
        pools = self._pools_for(task)
        fetch = Fetch(
            task.epoch, task.seed, pools, allocate, lost=task.lost, fills=fills, defers=self._defers
        )
        samples, skipped = [], set()
        for place, index in enumerate(task.indices):
            shared.offer(place)
            again = task.repeats[place : place + 1]
            rng = generator(task.seed, Purpose.GLOBALS, task.epoch, index, *filter(None, again))
            seed_globals(rng)
            fetch.begin(f"sample {index}")
            failures_before = len(fetch.failures)
            try:
                with entered(self._for_sample(fetch, task, place)):
                    sample = self.dataset[index]
            except ZooError as error:
                if error not in fetch.skipped:
                    raise
                skipped.add(fetch.failures[-1].path)
                continue
            finally:
                fetch.skipped.clear()  # Through its traceback, an error would keep the batch alive.
            if task.padding is not None:
                is_filler = place >= len(task.indices) - task.padding
                sample = _marked(sample, is_filler or len(fetch.failures) > failures_before)
            samples.append(sample)

        fetch.begin(f"the collation of the batch with sample {task.indices[0]}")
        batch = None
        if samples and self._collate_fn:
            seed_globals(rng)
            batch = self._collate_fn(samples)
        elif samples:
            batch = self._collated(samples, shared, task)
        return Delivery(batch, fetch.failures, fetch.notices, frozenset(skipped), not samples)

    def _collated(self, samples: list[Any], shared: SharedBatch, task: BatchTask) -> Any:
        bucketed, by = self._buckets is not None, self._bucket_by
        if not self._pad and by is None:
            return collate_into(samples, shared, bucketed=bucketed, ragged=self._ragged)
        like = partial(self._example_of, samples[0], task)
        return collate_by_keys(
            samples, shared, bucketed=bucketed, bucket_by=by, pad=self._pad, like=like
        )

    def _example_of(self, lacking: Any, task: BatchTask, key: str) -> torch.Tensor:
        """Find a value of a padded key that a whole batch lacks, or refuse the key as unknown."""
        if key in self._examples:
            return self._examples[key]
        found = first_with(key, self._some_samples(task))
        sources = (source for member in members_of(self.dataset) for source in member.sources)
        if found is None and not any(key in source.builder.keys for source in sources):
            keys = dict.fromkeys(str(name) for part in dicts_in(lacking) for name in part)
            raise OptionError(
                f"pad={key!r}: no sample has that key; the keys are: {', '.join(keys)}"
            )
        self._examples[key] = torch.zeros(0) if found is None else tensor_in(found, key)
        return self._examples[key]

    def _some_samples(self, task: BatchTask) -> Iterator[Any]:
        """Yield the first sample of each source, and then some from all over the dataset."""
        sources = [x for member in members_of(self.dataset) for x in member.sources if len(x)]
        spread = evenly_spread(np.arange(len(self.dataset)), _SAMPLES_SEARCHED).tolist()
        for dataset, index in [(x, 0) for x in sources] + [(self.dataset, x) for x in spread]:
            sample = None
            with suppress(DecodeError, MetadataError), entered(Fetch(0, task.seed, lost=task.lost)):
                sample = dataset[index]
            yield sample

    def _for_sample(self, fetch: Fetch, task: BatchTask, place: int) -> Fetch:
        """Add to the batch's fetch what differs from sample to sample."""
        if task.repeats:
            fetch = replace(fetch, draw=(task.repeats[place],))
        if self._subset:
            pools, draw = self._subset.pools_and_draw(task.indices[place])
            fetch = replace(fetch, pools=pools, draw=(draw, *fetch.draw))
        if task.read_times:
            fetch = replace(fetch, shard_turn=task.read_times[place])
        return fetch

    def _pools_for(self, task: BatchTask) -> Sequence[Pool]:
        """The rows that may replace a bad one: the batch's bucket, and then one other bucket."""
        spare = np.array(task.spare_rows, np.int64)
        if self._buckets is None and len(spare):
            return [spare, *self._pools] if self._pools else [spare, range(self.dataset.row_count)]
        if self._buckets is None:
            return self._pools
        (row,) = self.dataset.rows_at(task.epoch, np.array(task.indices[:1]))
        own = int(self._buckets[row])
        others = [bucket for bucket in self._largest if bucket != own]
        pools = [self._pools[bucket] for bucket in (own, *others[:1])]
        return [spare[self._buckets[spare] == own], *pools] if len(spare) else pools

    def __getattr__(self, name: str) -> Any:
        """A `worker_init_fn` finds the user's dataset through this one."""
        if name.startswith("_") or name == "dataset":
            raise AttributeError(name)
        return getattr(self.dataset, name)


def _marked(sample: Any, is_padding: bool) -> dict[str, Any]:
    if not isinstance(sample, Mapping):
        kind = type(sample).__name__
        raise OptionError(f"equal_steps adds 'is_padding', so a sample must be a dict, not {kind}")
    return {**sample, "is_padding": is_padding}
