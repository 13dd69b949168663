"""`zoo.loader`, and the `Loader` that ties the order, the workers and the state together."""

import sys
from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from contextlib import closing, nullcontext
from copy import copy
from dataclasses import replace
from functools import cached_property, partial
from typing import Any, Literal

import torch
from numpy.typing import ArrayLike
from torch.utils.data import DataLoader, IterableDataset

from zoo._clip.random import Purpose, generator, seed_from_torch
from zoo._dataset.dataset import Dataset
from zoo._loader import trainers
from zoo._loader.collate import unbatched
from zoo._loader.device import checked_device, one_ahead, pinner
from zoo._loader.draws import Draws
from zoo._loader.fetch import BatchTask, Delivery, Fetcher
from zoo._loader.order import Batching
from zoo._loader.padding import checked_keys
from zoo._loader.ranks import ALONE, Ranks, agree
from zoo._loader.schedule import BatchSize, Schedule
from zoo._loader.state import Passes, Position, damaged
from zoo._loader.subsets import members_of, passes_samples_on
from zoo._loader.workers import Transport, Workers
from zoo._rows.problems import Problem, warn_of_bad_row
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
    pad: str | Sequence[str] | None = None,
    bucket_by: str | None = None,
    shard_by: str | None = None,
    **options: Any,
) -> "Loader":
    """A sized iterable of batches that shards over ranks, resumes, and can bucket by shape.

    `shuffle=None` shuffles a training split, and `"shards"` mixes a few shards at a time. `seed`
    governs the order, and the samples of a dataset that has no seed. `rank` and `world_size` come
    from `torch.distributed` by default. `equal_steps` pads an evaluation, so that all ranks take
    each step. `pad` names keys to pad along their first axis, `bucket_by` the one key whose shape
    is the bucket, and `shard_by` a column whose rows with one value stay on one rank. Other
    `options` are those of torch's DataLoader.
    """
    check.arguments(loader, locals())
    if isinstance(dataset, IterableDataset) or not hasattr(dataset, "__len__"):
        raise OptionError(f"zoo.loader takes a map-style dataset, not {type(dataset).__name__}")
    if {"sampler", "batch_sampler"} & options.keys():
        raise OptionError("zoo.loader takes no sampler or batch_sampler: it makes its own order")
    if options.get("in_order") is False:
        raise OptionError("zoo.loader needs in_order=True, or it could not resume")
    accepted = check.keywords(DataLoader) | check.keywords(loader)
    check.names("zoo.loader", ["dataset", *options], accepted)
    for option, name in {"bucket_by": bucket_by, "shard_by": shard_by}.items():
        if not isinstance(name, str | None):
            raise OptionError(f"{option} takes one name, not {name!r:.80}")
        if name is not None and not isinstance(dataset, Dataset):
            raise OptionError(f"{option} needs {_OURS}")
    buckets = buckets or bucket_by is not None
    if shard_by is not None and buckets == "synced":
        raise OptionError(
            "buckets='synced' divides each bucket among all ranks, which shard_by forbids; pass "
            "buckets=True"
        )
    pad = checked_keys(pad)
    if pad and collate_fn is not None:
        raise check.no_effect("pad", "beside collate_fn, which makes the batch itself")
    if pad and batch_size is None:
        raise check.no_effect("pad", "with batch_size=None, which gives single samples")
    if buckets and not isinstance(dataset, Dataset):
        raise OptionError(f"buckets need {_OURS}")
    if shuffle == "shards" and not isinstance(dataset, Dataset):
        raise OptionError(f"shuffle='shards' needs {_OURS}")
    if callable(batch_size) and not buckets:
        raise OptionError(
            "a function as batch_size is given each bucket's shape; pass buckets=True"
        )
    if sample_timeout is not None and not num_workers:
        raise check.no_effect("sample_timeout", "without num_workers")

    if not (batch_size is None or callable(batch_size)):
        batch_size = int(batch_size)
    source = options.pop("generator", None)
    of_torch = DataLoader(dataset, num_workers=int(num_workers), **options)
    target = None if device is None else checked_device(device)
    transport = Transport(
        of_torch,
        partial(unbatched, collate_fn) if batch_size is None else collate_fn,
        sample_timeout or of_torch.timeout or None,
        target,
        pins=bool(options.get("pin_memory", target is not None and target.type == "cuda")),
        defers=target is not None and collate_fn is None and passes_samples_on(dataset),
    )

    members, ranks = members_of(dataset), Ranks.given(rank, world_size)
    draws = Draws.of(dataset, weights, balance)
    has_default_shuffle = shuffle is None
    if shuffle is None:
        shuffle = bool(draws or any(x.train for x in members))
    elif shuffle != "shards":
        shuffle = bool(shuffle)
    if equal_steps and shuffle:
        raise check.no_effect("equal_steps", "when shuffling, where ranks take equal steps")
    if equal_steps and (drop_last or buckets is True):
        raise OptionError("equal_steps needs drop_last=False, and buckets=False or 'synced'")
    schedule = Schedule(
        dataset, batch_size, shuffle, bool(drop_last), buckets, draws, equal_steps,
        bucket_by, shard_by, pad,
    )  # fmt: skip
    schedule.check_names((ranks or Ranks.in_group() or ALONE).world_size)

    if seed is None:
        seed = next((x.seed for x in members if x.seed is not None), None)
    has_default_seed = seed is None and source is None
    if seed is None:
        # Ranks must shuffle alike, and cannot share a draw without a process group. Nor can they
        # before their first pass, when a length that depends on the seed may be wanted already.
        alone = ranks is not None and ranks.world_size > 1 and not ranks.is_the_group
        seed = 0 if alone or (draws and (buckets or shard_by)) else seed_from_torch(source)
    return Loader(schedule, transport, ranks, int(seed), has_default_seed, has_default_shuffle)


class Loader:
    """An iterable of batches. It is not a DataLoader, so frameworks do not shard it again."""

    def __init__(
        self,
        schedule: Schedule,
        transport: Transport,
        ranks: Ranks | None,
        seed: int,
        has_default_seed: bool,
        has_default_shuffle: bool,
    ) -> None:
        self.dataset, self.batch_size = schedule.dataset, schedule.batch_size
        self._schedule, self._transport = schedule, transport
        self._known_ranks = ranks
        self._passes = Passes(seed)
        self._has_default_seed = has_default_seed
        self._has_default_shuffle = has_default_shuffle
        self._is_sharded = ranks is not None
        self._has_agreed = False
        self._failures: dict[str, dict[str, Problem]] = {}  # By file, and then by row.
        self._has_noticed = False
        self._idle: Workers | None = None
        self._epochs_seen = [0] * len(members_of(self.dataset))
        self._is_prepared = False
        self._accelerates_device: torch.device | None = None

    @property
    def epoch(self) -> int:
        """The epoch of the pass that is running, or of the next one."""
        return self._position.epoch

    @property
    def failures(self) -> list[Problem]:
        """The problems of the files and rows that were replaced or skipped on this rank."""
        return [problem for of_file in self._failures.values() for problem in of_file.values()]

    def set_epoch(self, epoch: int) -> None:
        """Choose the next pass's epoch. A restored position is kept if the epoch is the same."""
        self._passes.move_to(self._position.at(check.integer("epoch", epoch, least=0)))

    def state_dict(self) -> dict[str, Any]:
        """The position after the batches handed over so far. One rank's state serves for all."""
        setup = self._schedule.setup()
        state = self._position.stored(setup, self._batching, skips_unevenly=self._skips_unevenly)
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
        if self._has_default_shuffle and was_shuffled:
            schedule.shuffle = True
        position = Position.restored(state, schedule.setup())
        if position.parts:
            length = schedule.resumed_length(position)
            if position.start > length:
                raise damaged(f"it is at batch {position.start} of {length}")
            position.complete = position.start == length
        self._schedule, self._has_default_seed = schedule, False
        self._passes.move_to(position)

    def __len__(self) -> int:
        """The number of this rank's batches in the epoch that is running, or else in the next.

        Accelerate expects a loader to be unsharded until it is prepared. So until then, or until
        its first pass, this counts the batches of all ranks.
        """
        position = self._position
        if self._has_default_seed:
            position.seed = trainers.seed_or(position.seed)
        counts_all_ranks = not (self._is_sharded or self._is_prepared) and trainers.will_prepare()
        ranks = ALONE if counts_all_ranks else self._ranks
        return self._schedule.steps(self._passes.upcoming(), ranks)

    def __iter__(self) -> Iterator[Any]:
        self._begin()
        return self._pass()

    def _begin(self) -> None:
        """Before the first pass, all ranks check that they have the same setup, and share a seed."""
        self._follow_dataset()
        self._passes.announce()
        if self._ranks.is_the_group and not self._has_agreed:
            position = self._position
            facts = self._schedule.setup() | self._batching._asdict()
            if self._schedule.shuffle:
                facts["the position"] = f"epoch {position.epoch}, batch {position.start}"
            position.seed = agree(self._ranks, facts, position.seed)
            self._has_agreed = True
        self._is_sharded, self._has_default_seed = True, False

    def _pass(self, skipped: int = 0) -> Generator[Any, None, None]:
        # The pass starts only now, as Lightning sets the epoch between `iter` and `next`.
        with self._passes.running(shuffled=bool(self._schedule.shuffle)) as position:
            position.skip(skipped, self._batching, unevenly=self._skips_unevenly)
            replays = position.handed
            tasks, length, remainder = self._schedule.from_position(
                position, self._ranks, is_counted=trainers.counts_batches()
            )
            device = self._transport.device or self._accelerates_device
            accelerated = trainers.AcceleratedPass(remainder)
            with (
                closing(self._deliveries(tasks, position)) as loaded,
                accelerated.announced() if self._is_prepared else nullcontext(),
            ):
                for delivery in one_ahead(loaded, device) if device else loaded:
                    self._report(delivery)
                    self._passes.delivered(position, length)
                    accelerated.end_of_dataloader = position.complete
                    if delivery.is_empty:
                        continue
                    if replays:
                        replays -= 1
                        continue
                    position.handed += 1
                    yield delivery.batch

    def _deliveries(
        self, tasks: Iterator[BatchTask], position: Position
    ) -> Generator[Delivery, None, None]:
        """Load the tasks, in this process or in workers. Each open pass has its own workers."""
        transport = self._transport
        pinned = pinner(transport.device) if transport.pins else None
        if not transport.of_torch.num_workers:
            fetcher = self._fetcher()
            for task in tasks:  # With `map`, a user's `StopIteration` would end the pass.
                yield pinned(fetcher(task)) if pinned else fetcher(task)
            return
        workers, self._idle = self._idle, None
        if workers is None:
            # As in torch, each worker's seed is derived from this one. Samples do not depend on it.
            rng = generator(position.seed, Purpose.WORKERS, position.epoch, self._ranks.rank)
            seed = seed_from_torch(torch.Generator().manual_seed(int(rng.integers(2**63))))
            workers = Workers(self._fetcher(), transport, seed, pinned)
        is_kept = transport.of_torch.persistent_workers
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
        schedule, transport = self._schedule, self._transport
        buckets = schedule.buckets.of_rows if schedule.buckets else None
        return Fetcher(
            self.dataset,
            transport.collate_fn,
            buckets,
            schedule.draws,
            defers=transport.defers,
            pad=schedule.pad,
            bucket_by=schedule.bucket_by,
        )

    def _report(self, delivery: Delivery) -> None:
        """Record a batch's failures, and warn once of each bad file, and once of any notice."""
        for problem in delivery.failures:
            is_first = problem.path not in self._failures
            self._failures.setdefault(problem.path, {}).setdefault(problem.row, problem)
            if is_first:
                warn_of_bad_row(problem, skipped=problem.path in delivery.skipped)
        if delivery.notices and not self._has_noticed:
            self._has_noticed = True
            firsts = [member.is_first_notice() for member in members_of(self.dataset)]
            if any(firsts) or not firsts:  # A wrapper of the user's hides its members.
                warn(delivery.notices[0])

    @property
    def _position(self) -> Position:
        self._follow_dataset()
        return self._passes.position

    def _follow_dataset(self) -> None:
        """If `set_epoch` was called on the dataset, move the loader to that epoch too."""
        for number, member in enumerate(members_of(self.dataset)):
            epoch, times_set = member.epoch, member.times_epoch_set
            if times_set != self._epochs_seen[number]:
                self._epochs_seen[number] = times_set
                self._passes.move_to(self._passes.position.at(epoch))

    @property
    def _ranks(self) -> Ranks:
        """Until there is a process group, this process is alone. After that, its rank is kept."""
        self._known_ranks = self._known_ranks or Ranks.in_group()
        return self._known_ranks or ALONE

    @property
    def _batching(self) -> Batching:
        return self._schedule.batching(self._ranks.world_size)

    @property
    def _skips_unevenly(self) -> bool:
        """Whether a rank may skip a whole batch, and so get ahead of the others."""
        if self._schedule.shuffle or self._schedule.equal_steps or self._ranks.world_size == 1:
            return False
        members = members_of(self.dataset)
        return any(x.on_error == "skip" for member in members for x in member.sources)

    def __getstate__(self) -> dict[str, Any]:
        state = {**vars(self), "_idle": None}
        state.pop("batch_sampler", None)
        return state

    def __repr__(self) -> str:
        options = f"batch_size={self.batch_size}, shuffle={self._schedule.shuffle!r}"
        return f"<loader of {self.dataset!r}, {options}>"

    # What training libraries expect of a DataLoader

    use_stateful_dataloader = True
    """Has Accelerate's `save_state` and `load_state` carry the loader's state."""
    prefetch_factor = None
    """For `skip_first_batches`, whose DataLoader has no workers of its own."""

    @property
    def sampler(self) -> trainers.EpochSetter:
        return trainers.EpochSetter(self)

    @cached_property
    def batch_sampler(self) -> trainers.SkipCounter:
        return trainers.SkipCounter(self)

    @property
    def collate_fn(self) -> Any:
        return self.batch_sampler.next_batch

    @property
    def generator(self) -> torch.Generator:
        """Without one, the DataLoader of `skip_first_batches` would draw from torch's global stream."""
        return torch.Generator()

    def _after(self, skipped: int) -> Generator[Any, None, None]:
        """Run a pass without its first batches. Those before a restored state count among them."""
        if not (self._position.complete and skipped >= self._position.delivered):
            self._begin()
            yield from self._pass(skipped)

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        """Accelerate and Fabric take only a DataLoader, and Lightning rebuilds every DataLoader
        around a sampler of its own. So `isinstance` says that this is one, but only to the first two."""
        module = sys._getframe(1).f_globals.get("__name__")  # noqa: SLF001
        return DataLoader if module in trainers.TAKE_ONLY_DATALOADERS else type(self)

    @property
    def _is_accelerate_prepared(self) -> bool:
        """`prepare` asks this, and then takes the loader as it is, without sharding it again."""
        frame = sys._getframe(1)  # noqa: SLF001
        if frame.f_code.co_name == "prepare_data_loader":
            self._prepare(frame.f_locals["self"], frame.f_locals["device_placement"])
        return True

    @_is_accelerate_prepared.setter
    def _is_accelerate_prepared(self, value: bool) -> None:
        pass  # `prepare` marks all that it returns.

    def _prepare(self, accelerator: Any, device_placement: bool | None) -> None:
        if device_placement is None:
            device_placement = accelerator.device_placement
        self._accelerates_device = accelerator.device if device_placement else None
        size, count = self.batch_size, self._ranks.world_size
        if accelerator.split_batches and count > 1 and not self._is_prepared:
            if not isinstance(size, int) or size % count:
                raise OptionError(
                    f"with Accelerate's split_batches, batch_size must be a multiple of the {count} "
                    f"ranks, not {size!r}"
                )
            self.batch_size = size // count
            self._schedule = replace(self._schedule, batch_size=self.batch_size)
        self._is_prepared = True
