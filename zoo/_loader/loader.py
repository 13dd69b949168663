"""`Loader`, which `zoo.loader` returns. It ties the order, the workers and the state together."""

from collections.abc import Callable, Generator, Iterator, Mapping
from contextlib import closing
from copy import copy
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Literal

import torch
from numpy.typing import ArrayLike
from torch.utils.data import DataLoader, IterableDataset

from zoo._clip.random import Purpose, generator, seed_from_torch
from zoo._dataset.dataset import Dataset
from zoo._loader.collate import unbatched
from zoo._loader.device import checked_device, one_ahead, pinner
from zoo._loader.draws import Draws
from zoo._loader.fetch import BatchTask, Delivery, Fetcher
from zoo._loader.order import Batching
from zoo._loader.ranks import ALONE, Ranks, agree
from zoo._loader.schedule import BatchSize, Schedule
from zoo._loader.state import Passes, Progress, damaged
from zoo._loader.subsets import members_of, passes_samples_on
from zoo._loader.trainers import ForTrainers
from zoo._loader.workers import Workers, with_continuations
from zoo._rows.problems import Problem, warn_of_bad_row
from zoo._sample.fetch import Kind
from zoo_core import OptionError
from zoo_kit import check
from zoo_kit.check import CountOrZero, Positive
from zoo_kit.errors import warn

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
) -> "Loader":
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


@dataclass(frozen=True)
class Transport:
    """How batches are loaded and handed over. None of it changes their order."""

    of_torch: DataLoader[Any]
    """A DataLoader that never runs. It holds torch's options, checked and with their defaults."""
    collate_fn: Callable[[list[Any]], Any] | None
    timeout: float | None
    device: torch.device | None
    pins: bool
    defers: bool
    """Whether clips are normalised on the device."""


class Loader(ForTrainers):
    """An iterable of batches. It is not a DataLoader, so frameworks do not shard it again."""

    def __init__(
        self,
        schedule: Schedule,
        transport: Transport,
        seed: int,
        ranks: Ranks | None,
        *,
        shuffles_by_default: bool,
        has_default_seed: bool,
    ) -> None:
        self.dataset = schedule.dataset
        self.batch_size = schedule.batch_size
        self._schedule = schedule
        self._transport = transport
        self._passes = Passes(seed)
        self._known_ranks = ranks
        self._shuffles_by_default = shuffles_by_default
        self._has_default_seed = has_default_seed
        self._is_sharded = ranks is not None
        self._agreed = False
        self._failures: dict[str, dict[str, Problem]] = {}  # By file, and then by row.
        self._noticed: set[Kind] = set()
        self._idle: Workers | None = None
        self._epochs_seen = [0] * len(members_of(self.dataset))

    @property
    def epoch(self) -> int:
        """The epoch of the pass that is running, or of the next one."""
        self._follow_dataset()
        return self._progress.epoch

    @property
    def failures(self) -> list[Problem]:
        """The problems of the files and rows that were replaced or skipped on this rank."""
        return [problem for of_file in self._failures.values() for problem in of_file.values()]

    def set_epoch(self, epoch: int) -> None:
        """Choose the next pass's epoch. A restored position is kept if the epoch is the same."""
        self._follow_dataset()
        self._passes.move_to(self._progress.at(check.integer("epoch", epoch, least=0)))

    def state_dict(self) -> dict[str, Any]:
        """The position after the batches handed over so far. One rank's state serves for all."""
        self._follow_dataset()
        setup = self._schedule.setup()
        state = self._progress.stored(setup, self._batching, skips_unevenly=self._skips_unevenly)
        if self.batch_size is None and state["batch_size"] == 1:
            state["batch_size"] = None
        return state

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Resume from `state` in the next pass, with any workers, ranks and batch size."""
        self._follow_dataset()
        schedule = copy(self._schedule)
        schedule.is_resumed = True
        # Without `shuffle=`, a run keeps shuffling if it did, whatever its split's default is.
        was_shuffled = isinstance(state, Mapping) and state.get("shuffle") is True
        if self._shuffles_by_default and was_shuffled:
            schedule.shuffle = True
        progress = Progress.restored(state, schedule.setup())
        if progress.parts:
            length = schedule.length(progress, progress.parts[-1].batching)
            if progress.start > length:
                raise damaged(f"it is at batch {progress.start} of {length}")
            progress.complete = progress.start == length
        self._schedule, self._has_default_seed = schedule, False
        self._passes.move_to(progress)

    def __len__(self) -> int:
        """The number of this rank's batches in the epoch that is running, or else in the next.

        Accelerate expects a loader to be unsharded until it is prepared. So until then, or until
        its first pass, this counts the batches of all ranks.
        """
        self._follow_dataset()
        self._follow_trainer()
        upcoming = self._passes.upcoming()
        counts_all_ranks = not self._is_sharded and self._awaits_accelerate()
        ranks = ALONE if counts_all_ranks else self._ranks
        return self._schedule.steps(upcoming.seed, upcoming.epoch, ranks)

    def __iter__(self) -> Iterator[Any]:
        self._follow_dataset()
        self._begin()
        return self._pass()

    def _begin(self) -> None:
        self._passes.announce()
        self._agree()
        self._is_sharded, self._has_default_seed = True, False

    def _set_default_seed(self, seed: int) -> None:
        if self._has_default_seed:
            self._progress.seed = seed

    def _share_batch_size(self) -> None:
        size, count = self.batch_size, self._ranks.world_size
        if count == 1:
            return
        if not isinstance(size, int) or size % count:
            raise OptionError(
                f"with Accelerate's split_batches, batch_size must be a multiple of the {count} "
                f"ranks, not {size!r}"
            )
        self.batch_size = size // count
        self._schedule = replace(self._schedule, batch_size=self.batch_size)

    @property
    def _restored_batches(self) -> int:
        return self._progress.start

    def _after(self, skipped: int) -> Generator[Any, None, None]:
        """Run a pass without its first batches. Those before a restored state count among them."""
        self._follow_dataset()
        if not (self._progress.complete and skipped >= self._progress.delivered):
            self._begin()
            yield from self._pass(skipped)

    def _pass(self, skipped: int = 0) -> Generator[Any, None, None]:
        # The pass starts only now, as Lightning sets the epoch between `iter` and `next`.
        with self._passes.running(shuffled=bool(self._schedule.shuffle)) as progress:
            self._skip(progress, skipped)
            replays = progress.handed
            tasks, length, remainder = self._schedule.from_position(
                progress, self._ranks, is_counted=self._is_counted()
            )
            device = self._transport.device or self._accelerates_device
            with (
                closing(self._deliveries(tasks, progress)) as loaded,
                self._accelerated(remainder) as accelerated,
            ):
                for delivery in one_ahead(loaded, device) if device else loaded:
                    self._report(delivery)
                    self._passes.delivered(progress, length)
                    accelerated.end_of_dataloader = progress.complete
                    if delivery.is_empty:
                        continue
                    if replays:
                        replays -= 1
                        continue
                    progress.handed += 1
                    yield delivery.batch

    def _skip(self, progress: Progress, skipped: int) -> None:
        """Move a pass past the first batches of its epoch."""
        if progress.replayed and progress.replayed.batching != self._batching:
            raise OptionError(
                "an evaluation with on_error='skip' on several ranks resumes only with the same "
                "world_size and batch_size, as each rank may have skipped other batches"
            )
        if progress.replayed or self._skips_unevenly:
            progress.handed = max(progress.handed, skipped - progress.start)
        else:
            progress.delivered = max(progress.delivered, skipped)

    def _deliveries(
        self, tasks: Iterator[BatchTask], progress: Progress
    ) -> Generator[Delivery, None, None]:
        """Load the tasks, in this process or in workers. Each open pass has its own workers."""
        transport, options = self._transport, self._transport.of_torch
        pinned = pinner(transport.device) if transport.pins else None
        if not options.num_workers:
            fetcher = self._fetcher()
            for task in tasks:  # With `map`, a user's `StopIteration` would end the pass.
                yield pinned(fetcher(task)) if pinned else fetcher(task)
            return
        workers, self._idle = self._idle, None
        if workers is None:
            # As in torch, each worker's seed is derived from this one. Samples do not depend on it.
            rng = generator(progress.seed, Purpose.WORKERS, progress.epoch, self._ranks.rank)
            seed = seed_from_torch(torch.Generator().manual_seed(int(rng.integers(2**63))))
            workers = Workers(self._fetcher(), options, seed, transport.timeout, pinned)
        is_kept = options.persistent_workers
        if not transport.collate_fn:
            tasks = with_continuations(tasks, self.dataset)
        try:
            yield from workers.deliveries(tasks)
        except (Exception, KeyboardInterrupt, SystemExit):
            is_kept = False
            raise
        finally:
            if is_kept:
                self._idle = workers
            else:
                workers.stop()

    def _fetcher(self) -> Fetcher:
        buckets = self._schedule.buckets
        return Fetcher(
            self.dataset,
            self._transport.collate_fn,
            buckets.of_rows if buckets else None,
            self._schedule.draws,
            defers=self._transport.defers,
        )

    def _report(self, delivery: Delivery) -> None:
        """Record a batch's failures, and warn once of each file and each kind of notice."""
        for problem in delivery.failures:
            of_file = self._failures.setdefault(problem.path, {})
            is_first = not of_file
            of_file.setdefault(problem.row, problem)
            if is_first:
                warn_of_bad_row(problem, skipped=problem.path in delivery.skipped)
        for kind in delivery.notices.keys() - self._noticed:
            self._noticed.add(kind)
            news = [member.is_new_notice(kind) for member in members_of(self.dataset)]
            if any(news) or not news:  # A wrapper of the user's hides its members.
                warn(delivery.notices[kind])

    @property
    def _progress(self) -> Progress:
        return self._passes.position

    def _follow_dataset(self) -> None:
        """If `set_epoch` was called on the dataset, move the loader to that epoch too."""
        for position, member in enumerate(members_of(self.dataset)):
            epoch, times_set = member.epoch, member.times_epoch_set
            if times_set != self._epochs_seen[position]:
                self._epochs_seen[position] = times_set
                self._passes.move_to(self._progress.at(epoch))

    def _agree(self) -> None:
        """Before the first pass, check that all ranks have the same setup, and share a seed."""
        if self._ranks.is_the_group and not self._agreed:
            progress = self._progress
            facts = self._schedule.setup() | self._batching._asdict()
            if self._schedule.shuffle:
                facts["the position"] = f"epoch {progress.epoch}, batch {progress.start}"
            progress.seed = agree(self._ranks, facts, progress.seed)
            self._agreed = True

    @property
    def _ranks(self) -> Ranks:
        """Until there is a process group, this process is alone. After that, its rank is kept."""
        self._known_ranks = self._known_ranks or Ranks.in_group()
        return self._known_ranks or ALONE

    @property
    def _skips_unevenly(self) -> bool:
        return self._schedule.skips_unevenly(self._ranks.world_size)

    @property
    def _batching(self) -> Batching:
        return self._schedule.batching(self._ranks.world_size)

    def __getstate__(self) -> dict[str, Any]:
        state = {**vars(self), "_idle": None}
        state.pop("batch_sampler", None)
        return state

    def __repr__(self) -> str:
        options = f"batch_size={self.batch_size}, shuffle={self._schedule.shuffle!r}"
        return f"<loader of {self.dataset!r}, {options}>"
