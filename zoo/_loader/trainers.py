"""What Accelerate and Lightning ask of a loader. Neither is imported here."""

import sys
from abc import ABC, abstractmethod
from collections.abc import Generator, Iterator
from contextlib import contextmanager
from functools import cached_property
from types import SimpleNamespace
from typing import Any

import torch
from torch.utils.data import DataLoader


class _Passing:
    """What Accelerate reads of a running pass, to end an accumulation of gradients with the epoch."""

    end_of_dataloader, remainder = False, 0


class ForTrainers(ABC):
    use_stateful_dataloader = True
    """Has Accelerate's `save_state` and `load_state` carry the loader's state."""
    prefetch_factor = None
    """For `skip_first_batches`, whose DataLoader has no workers of its own."""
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

    @property
    def sampler(self) -> Any:
        """Lightning sets the epoch through this attribute.

        It only moves forward, so that resuming at an epoch's end never replays that epoch.
        """
        return SimpleNamespace(set_epoch=lambda epoch: self.set_epoch(max(epoch, self.epoch)))

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        """Accelerate prepares only a DataLoader, and Lightning rebuilds every DataLoader around a
        sampler of its own. So `isinstance` says that this is one, but only to Accelerate."""
        caller = sys._getframe(1).f_globals.get("__name__")  # noqa: SLF001
        return DataLoader if caller == "accelerate.accelerator" else type(self)

    @property
    def _is_accelerate_prepared(self) -> bool:
        """`prepare` asks this, and then takes the loader as it is, without sharding it again."""
        accelerate = sys.modules.get("accelerate")
        if accelerate and accelerate.state.is_initialized():
            self._accelerates_device = accelerate.PartialState().device
        return True

    @_is_accelerate_prepared.setter  # noqa: B027
    def _is_accelerate_prepared(self, value: bool) -> None:
        pass  # `prepare` marks all that it returns.

    @contextmanager
    def _passing(self) -> Iterator[_Passing]:
        passing, accelerate = _Passing(), sys.modules.get("accelerate")
        if self._accelerates_device is None or accelerate is None:
            yield passing
            return
        state = accelerate.state.GradientState()
        state.dataloader_references += [passing]
        try:
            yield passing
        finally:
            state.dataloader_references = [
                x for x in state.dataloader_references if x is not passing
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
