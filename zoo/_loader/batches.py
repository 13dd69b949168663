"""The loader itself."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property, partial
from types import SimpleNamespace
from typing import Any, cast

import numpy as np
import torch
from torch.utils.data import DataLoader, IterableDataset

from zoo._clip.notices import Kind
from zoo._clip.random import Purpose, generator, seed_from_torch
from zoo._dataset.dataset import ClipDataset, epoch_of, is_news, unwrap
from zoo._dataset.problems import Problem, warn_of_replacement
from zoo._loader.buckets import buckets_of
from zoo._loader.collate import unbatched
from zoo._loader.fetch import Delivery, Fetcher, Tasks, start_worker, unchanged
from zoo._loader.identity import digest_of, identity_of, members_of
from zoo._loader.order import Numbers, Order
from zoo._loader.passes import Passes
from zoo._loader.progress import Progress
from zoo._loader.ranks import ALONE, Ranks, agree
from zoo_core import OptionError
from zoo_kit import check
from zoo_kit.errors import warn


def loader(
    dataset: torch.utils.data.Dataset[Any],
    batch_size: int | None = 1,
    *,
    num_workers: int = 0,
    shuffle: bool | None = None,
    seed: int | None = None,
    drop_last: bool = False,
    buckets: bool = False,
    rank: int | None = None,
    world_size: int | None = None,
    collate_fn: Callable[[list[Any]], Any] | None = None,
    **options: Any,
) -> "Loader":
    """A sized iterable of batches that shards over ranks, resumes, and can bucket by shape.

    `shuffle=None` shuffles a training split. `seed` governs the order, and the samples of a
    dataset that has no seed. `rank` and `world_size` come from `torch.distributed` by default.
    Other `options` go to torch's DataLoader.
    """
    if isinstance(dataset, IterableDataset) or not hasattr(dataset, "__len__"):
        raise OptionError(f"zoo.loader takes a map-style dataset, not {type(dataset).__name__}")
    if {"sampler", "batch_sampler"} & options.keys():
        raise OptionError("zoo.loader takes no sampler or batch_sampler: it makes its own order")
    if options.get("in_order") is False:
        raise OptionError("zoo.loader needs in_order=True, or it could not resume")
    accepted = check.keywords(DataLoader) | check.keywords(loader)
    check.names("zoo.loader", ["dataset", *options], accepted)
    if check.flag("buckets", buckets) and not isinstance(dataset, ClipDataset):
        raise OptionError("buckets=True needs a dataset straight from zoo.load")
    members = [unwrap(member) for member in members_of(dataset)]
    if seed is None:
        seed = next((loaded.seed for loaded in members if loaded.seed is not None), None)
    return Loader(
        dataset,
        None if batch_size is None else check.integer("batch_size", batch_size),
        None if shuffle is None else check.flag("shuffle", shuffle),
        None if seed is None else check.integer("seed", seed, least=0),
        check.flag("drop_last", drop_last),
        buckets,
        Ranks.given(rank, world_size),
        collate_fn,
        {"num_workers": check.integer("num_workers", num_workers, least=0), **options},
    )


class Loader:
    """Made by `zoo.loader`. It is no DataLoader, so frameworks do not shard it a second time."""

    def __init__(
        self,
        dataset: Any,
        batch_size: int | None,
        shuffle: bool | None,
        seed: int | None,
        drop_last: bool,
        buckets: bool,
        ranks: Ranks | None,
        collate_fn: Callable[[list[Any]], Any] | None,
        options: dict[str, Any],
    ) -> None:
        self.dataset, self.batch_size = dataset, batch_size
        self._shuffle_by_default = shuffle is None
        is_for_training = any(unwrap(member).train for member in members_of(dataset))
        self._shuffle = is_for_training if shuffle is None else shuffle
        self._drop_last, self._by_shape = drop_last, buckets
        self._known_ranks = ranks
        self._restored_on: int | None = None
        self._collate = partial(unbatched, collate_fn) if batch_size is None else collate_fn
        self._options = options
        source = options.pop("generator", None)
        DataLoader(dataset, **options)  # Refuses wrong options now, and starts nothing.
        if seed is None:
            # Without a process group, ranks cannot share a draw, but must shuffle alike.
            alone = ranks is not None and ranks.world_size > 1 and not ranks.is_the_group
            seed = 0 if alone else seed_from_torch(source)
        self._passes = Passes(seed)
        self._agreed = False
        self._failures: dict[str, Problem] = {}
        self._noticed: set[Kind] = set()
        self._idle: DataLoader[Any] | None = None
        self._epochs_seen = [0] * len(members_of(dataset))

    @property
    def epoch(self) -> int:
        """The epoch of the pass that is running, or of the next one."""
        self._follow_dataset()
        return self._progress.epoch

    @property
    def failures(self) -> list[Problem]:
        """The files that `on_error="replace"` replaced on this rank, each with `path` and `message`."""
        return list(self._failures.values())

    @property
    def sampler(self) -> Any:
        """Lightning sets the epoch through this attribute.

        It only moves forward, so that resuming at an epoch's end never replays that epoch.
        """
        return SimpleNamespace(set_epoch=lambda epoch: self.set_epoch(max(epoch, self.epoch)))

    def set_epoch(self, epoch: int) -> None:
        """Choose the next pass's epoch. A restored position is kept if the epoch is the same."""
        self._follow_dataset()
        self._passes.move_to(self._progress.at(check.integer("epoch", epoch, least=0)))

    def state_dict(self) -> dict[str, Any]:
        """The position after the batches handed over so far. One rank's state serves for all."""
        self._follow_dataset()
        return self._progress.stored(self._setup())

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Go on from `state` in the next pass, with any number of workers."""
        self._follow_dataset()
        setup, order = self._setup(), self._order
        # A run that shuffled by default goes on so, though its split now defaults to its own order.
        if self._shuffle_by_default and isinstance(state, Mapping) and state.get("shuffle") is True:
            setup["shuffle"], order = True, replace(order, shuffle=True)
        self._passes.move_to(Progress.restored(state, setup, order.length(0)))
        self._shuffle = order.shuffle
        self._restored_on = self._ranks.world_size

    def __len__(self) -> int:
        """The batches of a whole epoch on this rank."""
        return self._order.length(self._ranks.rank)

    def __iter__(self) -> Iterator[Any]:
        self._follow_dataset()
        self._passes.announce()
        if self._progress.start and self._restored_on != self._ranks.world_size:
            raise OptionError(
                "cannot resume: the state is from one process, and world_size is now "
                f"{self._ranks.world_size}. To start an epoch afresh instead, call set_epoch"
            )
        self._agree()
        return self._pass()

    def _pass(self) -> Iterator[Any]:
        # The pass starts only now, as Lightning sets the epoch between `iter` and `next`.
        with self._passes.running(shuffled=self._shuffle) as progress, self._workers() as workers:
            batches = self._order.batches(progress.seed, progress.epoch, self._ranks.rank)
            if not self._order.length(0):
                warn(
                    f"the loader has no batches: {len(self.dataset)} samples, batch_size={self.batch_size}, "
                    f"world_size={self._ranks.world_size}, drop_last={self._drop_last}"
                )
            cast(Tasks, workers.sampler).set(batches, progress.start, progress.seed, progress.epoch)
            # Torch derives its workers' seeds from this one. Samples do not depend on them.
            rng = generator(progress.seed, Purpose.WORKERS, progress.epoch, self._ranks.rank)
            workers.generator.manual_seed(int(rng.integers(2**63)))
            for delivery in workers if progress.start < len(batches) else ():
                self._report(delivery)
                self._passes.delivered(progress, len(batches))
                yield delivery.batch

    def _report(self, delivery: Delivery) -> None:
        for problem in delivery.failures:
            if self._failures.setdefault(problem.path, problem) is problem:
                warn_of_replacement(problem)
        for kind in delivery.notices.keys() - self._noticed:
            self._noticed.add(kind)
            news = [is_news(member, kind) for member in members_of(self.dataset)]
            if any(news) or not news:  # A wrapper of the user's hides its members.
                warn(delivery.notices[kind])

    @property
    def _progress(self) -> Progress:
        return self._passes.position

    def _follow_dataset(self) -> None:
        """If `set_epoch` was called on the dataset, move the loader to that epoch too."""
        for position, member in enumerate(members_of(self.dataset)):
            epoch, times_set = epoch_of(member)
            if times_set != self._epochs_seen[position]:
                self._epochs_seen[position] = times_set
                self._passes.move_to(self._progress.at(epoch))

    def _agree(self) -> None:
        if self._ranks.is_the_group and not self._agreed:
            progress, facts = self._progress, self._setup()
            if self._shuffle:
                facts["the position"] = f"epoch {progress.epoch}, batch {progress.start}"
            progress.seed = agree(self._ranks, facts, progress.seed)
            self._agreed = True

    def _setup(self) -> dict[str, Any]:
        """All that the order depends on, besides the seed and the epoch."""
        return {
            "dataset": identity_of(self.dataset),
            "batch_size": self.batch_size,
            "world_size": self._ranks.world_size,
            "shuffle": self._shuffle,
            "drop_last": self._drop_last,
            "buckets": None if self._buckets is None else digest_of(self._buckets),
        }

    @property
    def _ranks(self) -> Ranks:
        """Until there is a process group, this process is alone. After that, its rank is kept."""
        self._known_ranks = self._known_ranks or Ranks.in_group()
        return self._known_ranks or ALONE

    @cached_property
    def _buckets(self) -> Numbers | None:
        return buckets_of(unwrap(self.dataset)) if self._by_shape else None

    @property
    def _order(self) -> Order:
        count, buckets = len(self.dataset), self._buckets
        buckets = None if buckets is None else np.resize(buckets, count)  # For each repeat.
        size, world_size = self.batch_size or 1, self._ranks.world_size
        return Order(count, size, self._shuffle, self._drop_last, world_size, buckets)

    @contextmanager
    def _workers(self) -> Iterator[DataLoader[Any]]:
        """Passes that are open at once need a DataLoader each. After an error, workers may be dead."""
        workers, self._idle = self._idle, None
        if workers is None:
            on_start = partial(start_worker, self._options.get("worker_init_fn"))
            workers = DataLoader(
                Fetcher(self.dataset, self._collate, self._buckets),
                batch_size=None,
                sampler=Tasks(),
                collate_fn=unchanged,
                generator=torch.Generator(),  # Its own, so that a pass leaves torch's stream alone.
                **{**self._options, "worker_init_fn": on_start},
            )
        # Only persistent workers are kept, as a Subset may get other indices between passes.
        kept = workers if workers.persistent_workers else None
        try:
            yield workers
        except GeneratorExit:
            self._idle = kept
            raise
        self._idle = kept

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_idle": None}

    def __repr__(self) -> str:
        options = f"batch_size={self.batch_size}, shuffle={self._shuffle}"
        return f"<loader of {self.dataset!r}, {options}>"
