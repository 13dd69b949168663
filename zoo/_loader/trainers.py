"""What Accelerate, Lightning, Fabric and transformers' Trainer ask of a loader.

None of them is imported here. They know only torch's DataLoader and pass their settings to no
other loader, so those settings are read from the object that calls.
"""

import sys
from abc import ABC, abstractmethod
from collections.abc import Generator, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import torch
from torch.utils.data import DataLoader, DistributedSampler, SequentialSampler

_TAKE_ONLY_DATALOADERS = (
    "accelerate.accelerator",
    "lightning.fabric.fabric",
    "lightning_fabric.fabric",
)
_LIGHTNINGS_LOOP = ("lightning.pytorch.loops.fit_loop", "pytorch_lightning.loops.fit_loop")
_TRANSFORMERS_TRAINER = ("transformers.trainer",)


def _caller(modules: tuple[str, ...]) -> Any:
    """The object whose method, in one of these modules, led to this call. Else `None`."""
    frame: Any = sys._getframe(1) if any(x in sys.modules for x in modules) else None  # noqa: SLF001
    while frame:
        if frame.f_globals.get("__name__") in modules and "self" in frame.f_locals:
            return frame.f_locals["self"]
        frame = frame.f_back
    return None


@dataclass(eq=False)
class AcceleratedPass:
    """What Accelerate reads of a running pass."""

    remainder: int
    """The samples of all ranks in the last step, if that is padded. `gather_for_metrics` keeps those."""
    end_of_dataloader: bool = False
    """It ends an accumulation of gradients with the epoch."""


class ForTrainers(ABC):
    use_stateful_dataloader = True
    """Has Accelerate's `save_state` and `load_state` carry the loader's state."""
    prefetch_factor = None
    """For `skip_first_batches`, whose DataLoader has no workers of its own."""
    _is_prepared = False
    _accelerates_device: torch.device | None = None

    @property
    @abstractmethod
    def epoch(self) -> int: ...

    @abstractmethod
    def set_epoch(self, epoch: int) -> None: ...

    @abstractmethod
    def __len__(self) -> int: ...

    @property
    @abstractmethod
    def _restored_batches(self) -> int: ...

    @abstractmethod
    def _after(self, skipped: int) -> Generator[Any, None, None]:
        """A pass without the epoch's first batches."""

    @abstractmethod
    def _share_batch_size(self) -> None:
        """Take `batch_size` as that of all ranks together."""

    @abstractmethod
    def _set_default_seed(self, seed: int) -> None:
        """Use this seed in place of one that was drawn."""

    @property
    def sampler(self) -> "_EpochSetter":
        return _EpochSetter(self)

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        """Accelerate and Fabric take only a DataLoader, and Lightning rebuilds every DataLoader
        around a sampler of its own. So `isinstance` says that this is one, but only to the first two."""
        module = sys._getframe(1).f_globals.get("__name__")  # noqa: SLF001
        return DataLoader if module in _TAKE_ONLY_DATALOADERS else type(self)

    @property
    def _is_accelerate_prepared(self) -> bool:
        """`prepare` asks this, and then takes the loader as it is, without sharding it again."""
        frame = sys._getframe(1)  # noqa: SLF001
        if frame.f_code.co_name == "prepare_data_loader":
            self._prepare(frame.f_locals["self"], frame.f_locals["device_placement"])
        return True

    @_is_accelerate_prepared.setter  # noqa: B027
    def _is_accelerate_prepared(self, value: bool) -> None:
        pass  # `prepare` marks all that it returns.

    def _prepare(self, accelerator: Any, device_placement: bool | None) -> None:
        if device_placement is None:
            device_placement = accelerator.device_placement
        self._accelerates_device = accelerator.device if device_placement else None
        if accelerator.split_batches and not self._is_prepared:
            self._share_batch_size()
        self._is_prepared = True

    def _awaits_accelerate(self) -> bool:
        """Whether an Accelerator exists that has yet to prepare this loader."""
        accelerate = sys.modules.get("accelerate")
        if self._is_prepared or accelerate is None or not accelerate.state.is_initialized():
            return False
        return _caller(_TRANSFORMERS_TRAINER + _LIGHTNINGS_LOOP) is None

    def _follow_trainer(self) -> None:
        """Transformers' Trainer saves no state of a loader, so a resumed run must find the same seed."""
        if trainer := _caller(_TRANSFORMERS_TRAINER):
            data_seed = trainer.args.data_seed
            self._set_default_seed(trainer.args.seed if data_seed is None else data_seed)

    def _is_counted(self) -> bool:
        """Whether a trainer finds the end of an epoch by counting batches, so that none may be absent."""
        return _caller(_TRANSFORMERS_TRAINER + _LIGHTNINGS_LOOP) is not None

    @contextmanager
    def _accelerated(self, remainder: int) -> Iterator[AcceleratedPass]:
        running = AcceleratedPass(remainder)
        if not self._is_prepared:
            yield running
            return
        state = sys.modules["accelerate"].state.GradientState()
        state.dataloader_references += [running]
        try:
            yield running
        finally:
            state.dataloader_references = [
                x for x in state.dataloader_references if x is not running
            ]

    @cached_property
    def batch_sampler(self) -> "_Skipping":
        """For `skip_first_batches`, as the next two are."""
        return _Skipping(self)

    @property
    def collate_fn(self) -> Any:
        return self.batch_sampler.next_batch

    @property
    def generator(self) -> torch.Generator:
        """Without one, a DataLoader would draw from torch's global stream."""
        return torch.Generator()


class _EpochSetter(DistributedSampler[int], SequentialSampler):
    """The `sampler` through which Lightning and Fabric set the epoch. It gives no indices.

    Fabric leaves a loader with a DistributedSampler as it is, and `overfit_batches` one with a
    SequentialSampler.
    """

    def __init__(self, loader: ForTrainers) -> None:
        self._loader = loader

    def set_epoch(self, epoch: int) -> None:
        loop = _caller(_LIGHTNINGS_LOOP)
        if loop and loop.trainer.overfit_batches:
            self._loader.set_epoch(0)
        else:  # It only moves forward, so that resuming at an epoch's end never replays that epoch.
            self._loader.set_epoch(max(epoch, self._loader.epoch))


class _Skipping:
    """`skip_first_batches` builds a plain DataLoader from a loader's attributes, which drops the
    first lists of the batch sampler, and hands the others to `collate_fn`. These lists are empty.
    They are only counted, and `collate_fn` gives the batches of the real loader from there on."""

    even_batches = False
    sampler = None
    """Lightning 2.5.0 expects every batch sampler to have one."""

    def __init__(self, loader: ForTrainers) -> None:
        self._loader, self._dropped = loader, 0
        self._batches: Generator[Any, None, None] | None = None

    def __len__(self) -> int:
        return len(self._loader)

    def __iter__(self) -> Iterator[list[int]]:
        # A resumed Trainer sets the epoch on that plain DataLoader, which does not pass it on.
        if trainer := _caller(_TRANSFORMERS_TRAINER):
            self._loader.set_epoch(int(trainer.state.epoch or 0))
        self._dropped, self._batches = 0, None
        limit = len(self) + self._loader._restored_batches  # noqa: SLF001
        try:
            while self._batches or self._dropped <= limit:
                yield []
                self._dropped += 1
        finally:
            self._batches = None  # This ends the pass.

    def next_batch(self, nothing: list[Any]) -> Any:
        """At the end of the epoch its `StopIteration` ends the DataLoader's pass too."""
        self._batches = self._batches or self._loader._after(self._dropped)  # noqa: SLF001
        return next(self._batches)
