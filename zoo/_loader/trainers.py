"""What Accelerate, Lightning, Fabric and transformers' Trainer ask of a loader.

None of them is imported here. They know only torch's DataLoader and pass their settings to no
other loader, so those settings are read from the object that calls.
"""

import sys
from collections.abc import Generator, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from torch.utils.data import DistributedSampler, SequentialSampler

if TYPE_CHECKING:
    from zoo._loader.loader import Loader

TAKE_ONLY_DATALOADERS = (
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


def counts_batches() -> bool:
    """Whether the caller finds the end of an epoch by counting, so that no batch may be absent."""
    return _caller(_TRANSFORMERS_TRAINER + _LIGHTNINGS_LOOP) is not None


def will_prepare() -> bool:
    """Whether an Accelerator exists that the program is going to give its loaders to."""
    accelerate = sys.modules.get("accelerate")
    return bool(accelerate and accelerate.state.is_initialized()) and not counts_batches()


def seed_or(default: int) -> int:
    """Return the seed of transformers' Trainer, if that is the caller.

    It saves no state of a loader, so a resumed run must find the same seed.
    """
    trainer = _caller(_TRANSFORMERS_TRAINER)
    if trainer is None:
        return default
    return int(trainer.args.seed if trainer.args.data_seed is None else trainer.args.data_seed)


@dataclass(eq=False)
class AcceleratedPass:
    """What Accelerate reads of a running pass."""

    remainder: int
    """The samples of all ranks in the last step, if that is padded. `gather_for_metrics` keeps those."""
    end_of_dataloader: bool = False
    """It ends an accumulation of gradients with the epoch."""

    @contextmanager
    def announced(self) -> Iterator[None]:
        state = sys.modules["accelerate"].state.GradientState()
        state.dataloader_references += [self]
        try:
            yield
        finally:
            state.dataloader_references = [x for x in state.dataloader_references if x is not self]


class EpochSetter(DistributedSampler[int], SequentialSampler):
    """The `sampler` through which Lightning and Fabric set the epoch. It gives no indices.

    Fabric leaves a loader with a DistributedSampler as it is, and `overfit_batches` one with a
    SequentialSampler.
    """

    def __init__(self, loader: "Loader") -> None:
        self._loader = loader

    def set_epoch(self, epoch: int) -> None:
        loop = _caller(_LIGHTNINGS_LOOP)
        if loop and loop.trainer.overfit_batches:
            self._loader.set_epoch(0)
        else:  # It only moves forward, so that resuming at an epoch's end never replays that epoch.
            self._loader.set_epoch(max(epoch, self._loader.epoch))


class SkipCounter:
    """The `batch_sampler` for Accelerate's `skip_first_batches`.

    That builds a plain DataLoader from a loader's attributes, which drops the first lists of the
    batch sampler, and hands the others to `collate_fn`. These lists are empty. They are only
    counted, and `collate_fn` gives the batches of the real loader from there on.
    """

    even_batches = False
    sampler = None
    """Lightning 2.5.0 expects every batch sampler to have one."""

    def __init__(self, loader: "Loader") -> None:
        self._loader, self._dropped = loader, 0
        self._batches: Generator[Any, None, None] | None = None

    def __len__(self) -> int:
        return len(self._loader)

    def __iter__(self) -> Iterator[list[int]]:
        # A resumed Trainer sets the epoch on that plain DataLoader, which does not pass it on.
        trainer = _caller(_TRANSFORMERS_TRAINER)
        if trainer:
            self._loader.set_epoch(int(trainer.state.epoch or 0))
        self._dropped, self._batches = 0, None
        limit = len(self) + self._loader._position.start  # noqa: SLF001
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
