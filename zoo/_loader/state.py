"""Tracks where a loader is in its run, and stores and restores that position."""

import hashlib
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from torch.utils.data import Subset

from zoo._dataset.dataset import Dataset
from zoo._loader.order import Batching, EpochPart
from zoo._loader.subsets import members_of
from zoo_core import OptionError
from zoo_core._errors import later_version

VERSION = 3
_MOST_PEEKS = 3
"""After so many broken passes in a row, they are taken for a training loop and not for peeks."""
_WHAT_DIFFERS = {
    "rows": "table, whose rows differ or have moved",
    "draws": "weights or balance",
    "bucket_by": "bucket_by",
    "shard_by": "shard_by",
}
_ONLY_IF_GIVEN = ("bucket_by", "shard_by")


def identity_of(dataset: Any) -> str:
    """Describe a dataset, or a wrapper around some, by its size and the files of its rows."""
    if isinstance(dataset, Dataset):
        return dataset.identity
    parts = [f"{type(dataset).__name__}, {len(dataset)} samples"]
    if isinstance(dataset, Subset):
        parts.append(f"indices {digest_of(np.asarray(dataset.indices))}")
    return "; ".join([*parts, *map(identity_of, members_of(dataset))])


def digest_of(numbers: np.ndarray) -> str:
    return hashlib.sha256(numbers.astype("<i8").tobytes()).hexdigest()[:12]


@dataclass(eq=False)
class Position:
    """A position in a run: the epoch, and how many of its batches have gone by."""

    seed: int
    epoch: int = 0
    delivered: int = 0
    """The batches of this epoch that have gone by, including any that were skipped as bad."""
    start: int = 0
    """Where a new pass over this epoch begins. It is 0 unless a state was restored."""
    complete: bool = False
    """Whether the last batch has gone by, so that a new pass belongs to the next epoch."""
    parts: tuple[EpochPart, ...] = ()
    """How the batches before `start` were made."""
    handed: int = 0
    """The batches after `start` that the user really got."""
    replayed: EpochPart | None = None
    """The restored `handed`. Only loading again tells which batches those were on this rank."""

    def at(self, epoch: int) -> "Position":
        """Return the start of an epoch, or the restored position if that is in this epoch."""
        if epoch != self.epoch:
            return Position(self.seed, epoch)
        handed = self.replayed.batches if self.replayed else 0
        return replace(self, delivered=self.start, complete=False, handed=handed)

    def skip(self, batches: int, batching: Batching, *, unevenly: bool) -> None:
        """Move past the first batches of the epoch, for a pass that begins with this batching."""
        if self.replayed and self.replayed.batching != batching:
            raise OptionError(
                "an evaluation with on_error='skip' on several ranks resumes only with the same "
                "world_size and batch_size, as each rank may have skipped other batches"
            )
        if self.replayed or unevenly:
            self.handed = max(self.handed, batches - self.start)
        else:
            self.delivered = max(self.delivered, batches)

    def earlier(self, batching: Batching) -> tuple[EpochPart, ...]:
        """The parts of the epoch before the one that runs with this batching."""
        if self.parts and self.parts[-1].batching == batching:
            return self.parts[:-1]
        return self.parts

    def stored(
        self, setup: Mapping[str, Any], batching: Batching, *, skips_unevenly: bool
    ) -> dict[str, Any]:
        """Return the state.

        With `skips_unevenly`, the ranks have had equally many batches but may be at other places.
        """
        # If no batch has gone by since the restore, the state still has its old batching.
        if self.delivered == self.start and self.replayed:
            batching = self.replayed.batching
        elif self.delivered == self.start and self.parts:
            batching = self.parts[-1].batching
        batches, handed = self.delivered, 0
        has_had_all = self.complete and self.start + self.handed == self.delivered
        if (skips_unevenly or self.replayed) and not has_had_all:
            batches, handed = self.start, self.handed
        earlier = [{**_stored(x), "batches": count} for x, count in self.earlier(batching)]
        return {
            "version": VERSION,
            "seed": self.seed,
            "epoch": self.epoch,
            "batches": batches,
            "handed": handed,
            **{name: x for name, x in setup.items() if x or name not in _ONLY_IF_GIVEN},
            **_stored(batching),
            "earlier": earlier,
        }

    @classmethod
    def restored(cls, state: Any, setup: Mapping[str, Any]) -> "Position":
        """Read a state of any version, and refuse one that is from another `setup`."""
        if not isinstance(state, Mapping) or "version" not in state:
            raise OptionError("this is not a state of zoo.loader: it has no version")
        if state["version"] not in (1, 2, VERSION):
            raise OptionError(later_version("the loader's state", state["version"], VERSION))
        # These stand in for the keys that the earlier versions lack.
        if state["version"] < 3:
            state = {**state, "rows": setup["rows"], "handed": 0}
        if state["version"] < 2:
            state = {**state, "earlier": []}
        for name, value in setup.items():
            if state.get(name) != value:
                what = _WHAT_DIFFERS.get(name, name.replace("_", " "))
                raise OptionError(
                    f"cannot resume: the state is from another {what}: {name} was "
                    f"{state.get(name)!r} and is now {value!r}. To start an epoch afresh instead, "
                    "call set_epoch"
                )
        try:
            earlier = [_part(x) for x in state["earlier"]]
            done, handed = _integer(state["batches"]), _integer(state["handed"])
            last = _part({**state, "batches": done - sum(part.batches for part in earlier)})
            parts = tuple(part for part in (*earlier, last) if part.batches)
            replayed = EpochPart(last.batching, handed) if handed else None
            seed, epoch = _integer(state["seed"]), _integer(state["epoch"])
            return cls(seed, epoch, done, done, parts=parts, handed=handed, replayed=replayed)
        except (KeyError, TypeError, ValueError) as error:
            raise damaged(repr(error)) from None


def damaged(cause: str) -> OptionError:
    return OptionError(f"the loader's state is damaged: {cause}")


def _stored(batching: Batching) -> dict[str, Any]:
    size = batching.batch_size
    return {**batching._asdict(), "batch_size": list(size) if isinstance(size, tuple) else size}


def _part(stored: Mapping[str, Any]) -> EpochPart:
    size = stored["batch_size"]
    if size is None:
        size = 1
    elif isinstance(size, list | tuple):
        size = tuple(_integer(x, least=1) for x in size)
    else:
        size = _integer(size, least=1)
    batching = Batching(size, _integer(stored["world_size"], least=1), bool(stored.get("synced")))
    return EpochPart(batching, _integer(stored["batches"]))


def _integer(value: object, least: int = 0) -> int:
    if not isinstance(value, int) or value < least:
        raise ValueError(f"{value!r} is not an integer from {least} up")
    return value


class Passes:
    """Tracks the position when passes over a loader are nested or broken off.

    A peek, `next(iter(loader))`, must not move it. A loop that always breaks off, as over
    `islice(loader, steps)`, must not get the same batches again and again.
    """

    def __init__(self, seed: int) -> None:
        self.position = Position(seed)
        self._open: list[Position] = []
        self._peeks: Counter[Position | None] = Counter()
        """The broken passes in a row, by the pass that was open around them."""
        self._next_epoch: int | None = None
        """Set when a broken pass has used its epoch up. The position stays, for a state."""

    def move_to(self, position: Position) -> None:
        """Set the position. Passes that are still open go on, but no longer move it."""
        self.position, self._open, self._peeks = position, [], Counter()
        self._next_epoch = None

    def upcoming(self) -> Position:
        """Where a new pass would start."""
        position = self.position
        if self._next_epoch is not None:
            return Position(position.seed, self._next_epoch)
        return position.at(position.epoch + 1 if position.complete else position.epoch)

    def announce(self) -> None:
        """Note a call of `iter`. Inside another pass, that alone changes nothing."""
        if not self._open or self.position.complete:
            self._start()

    def _start(self) -> Position:
        if self.position.complete:
            self._peeks.clear()
        self.position, self._next_epoch = self.upcoming(), None
        return self.position

    @contextmanager
    def running(self, *, shuffled: bool) -> Iterator[Position]:
        current = self._start()
        self._open.append(current)
        try:
            yield current
        except GeneratorExit:
            self._broken_off(current, shuffled)
            raise
        else:
            if current in self._open:
                self.move_to(current.at(current.epoch + 1))
        finally:
            self._open = [other for other in self._open if other is not current]

    def delivered(self, current: Position, length: int) -> None:
        current.delivered += 1
        current.complete = current.delivered == length
        if current not in self._open:
            return
        if current.delivered > self.position.delivered or self.position not in self._open:
            self.position = current
        if self._peeks.pop(current, None):  # This pass goes on, so those inside it were peeks.
            self._next_epoch = None

    def _broken_off(self, current: Position, shuffled: bool) -> None:
        if current not in self._open or (current.complete and len(self._open) == 1):
            return
        count = current.delivered - current.start
        depth = self._open.index(current)
        outer = self._open[depth - 1] if depth else None
        if outer and self.position is current:
            is_further = outer.epoch == current.epoch and outer.delivered >= current.delivered
            if count == 1 or is_further:
                self.position = outer
        self._peeks[outer] += 1
        is_a_loop = (count > 1 and outer is None) or self._peeks[outer] >= _MOST_PEEKS
        if shuffled and is_a_loop:
            self._next_epoch = current.epoch + 1

    def __getstate__(self) -> dict[str, object]:
        return {**vars(self), "_open": []}
