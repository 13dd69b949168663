"""Where a loader is, and the stored form of that."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from zoo._loader.order.order import Batching, Leg
from zoo_core import OptionError
from zoo_core._errors import later_version

VERSION = 3
"""A state is stored in the lowest version that can express it, so that older releases read it too."""


@dataclass(eq=False)
class Progress:
    seed: int
    epoch: int = 0
    delivered: int = 0
    """Batches of this epoch that the user has been handed."""
    start: int = 0
    """Where a new pass over this epoch begins. It is 0 unless a state was restored."""
    complete: bool = False
    """The last batch was handed over, so a new pass belongs to the next epoch."""
    legs: tuple[Leg, ...] = ()
    """How the batches before `start` were made."""
    handed: int = 0
    """Batches after `start` that the user got. Unlike `delivered`, it omits those that were skipped."""
    replayed: Leg | None = None
    """The restored `handed`. Only loading again tells which batches those were on this rank."""

    def at(self, epoch: int) -> "Progress":
        """The start of an epoch. A restored position in it is kept."""
        if epoch != self.epoch:
            return Progress(self.seed, epoch)
        handed = self.replayed.batches if self.replayed else 0
        return replace(self, delivered=self.start, complete=False, handed=handed)

    def next_pass(self) -> "Progress":
        return self.at(self.epoch + self.complete)

    def earlier(self, batching: Batching) -> tuple[Leg, ...]:
        """The legs before the one that runs with this batching."""
        goes_on = self.legs and self.legs[-1].batching == batching
        return self.legs[:-1] if goes_on else self.legs

    def stored(
        self, setup: Mapping[str, Any], batching: Batching, *, skips_unevenly: bool
    ) -> dict[str, Any]:
        """With `skips_unevenly`, the ranks have had equally many batches but may be at other places."""
        if self.delivered == self.start:  # No batch has gone by a new batching.
            last = self.replayed or (self.legs[-1] if self.legs else None)
            batching = last.batching if last else batching
        has_had_all = self.complete and self.start + self.handed == self.delivered
        counts_handed = (skips_unevenly or self.replayed) and not has_had_all
        batches = self.start if counts_handed else self.delivered
        position = {"seed": self.seed, "epoch": self.epoch, "batches": batches}
        earlier = [{**_stored(x), "batches": count} for x, count in self.earlier(batching)]
        state = {"version": VERSION, **position, **setup, **_stored(batching), "earlier": earlier}
        if counts_handed and self.handed:
            return state | {"handed": self.handed}
        later = ("draws", "synced", "earlier")
        if isinstance(batching.batch_size, tuple) or any(state[key] for key in later):
            return state | {"version": 2}
        return {key: value for key, value in state.items() if key not in later} | {"version": 1}

    @classmethod
    def restored(cls, state: Any, setup: Mapping[str, Any]) -> "Progress":
        if not isinstance(state, Mapping) or "version" not in state:
            raise OptionError("this is not a state of zoo.loader: it has no version")
        if state["version"] not in (1, 2, VERSION):
            raise OptionError(later_version("the loader's state", state["version"], VERSION))
        for name, value in setup.items():
            if state.get(name) != value:
                what = "weights or balance" if name == "draws" else name.replace("_", " ")
                raise OptionError(
                    f"cannot resume: the state is from another {what}: {name} was "
                    f"{state.get(name)!r} and is now {value!r}. To start an epoch afresh instead, "
                    "call set_epoch"
                )
        try:
            earlier = [_leg(x) for x in (state["earlier"] if state["version"] > 1 else ())]
            done = _whole(state["batches"])
            last = _leg({**state, "batches": done - sum(leg.batches for leg in earlier)})
            legs = tuple(leg for leg in (*earlier, last) if leg.batches)
            handed = _whole(state["handed"]) if state["version"] > 2 else 0
            replayed = Leg(last.batching, handed) if handed else None
            seed, epoch = _whole(state["seed"]), _whole(state["epoch"])
            return cls(seed, epoch, done, done, legs=legs, handed=handed, replayed=replayed)
        except (KeyError, TypeError, ValueError) as error:
            raise damaged(repr(error)) from None


def damaged(cause: str) -> OptionError:
    return OptionError(f"the loader's state is damaged: {cause}")


def _stored(batching: Batching) -> dict[str, Any]:
    size = batching.batch_size
    return {**batching._asdict(), "batch_size": list(size) if isinstance(size, tuple) else size}


def _leg(stored: Mapping[str, Any]) -> Leg:
    size = 1 if stored["batch_size"] is None else stored["batch_size"]
    size = tuple(_whole(x, 1) for x in size) if isinstance(size, list | tuple) else _whole(size, 1)
    batching = Batching(size, _whole(stored["world_size"], 1), bool(stored.get("synced")))
    return Leg(batching, _whole(stored["batches"]))


def _whole(value: object, least: int = 0) -> int:
    if not isinstance(value, int) or value < least:
        raise ValueError(f"{value!r} is not an integer from {least} up")
    return value
