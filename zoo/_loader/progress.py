"""Where a loader is, and the stored form of that."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from zoo_core import OptionError
from zoo_core._errors import later_version

VERSION = 1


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

    def at(self, epoch: int) -> "Progress":
        """The start of an epoch. A restored position in it is kept."""
        start = self.start if epoch == self.epoch else 0
        return Progress(self.seed, epoch, start, start)

    def next_pass(self) -> "Progress":
        return self.at(self.epoch + self.complete)

    def stored(self, setup: Mapping[str, Any]) -> dict[str, Any]:
        position = {"seed": self.seed, "epoch": self.epoch, "batches": self.delivered}
        return {"version": VERSION, **position, **setup}

    @classmethod
    def restored(cls, state: Any, setup: Mapping[str, Any], length: int) -> "Progress":
        """`length` is that of an epoch on the rank that has the most batches."""
        if not isinstance(state, Mapping) or "version" not in state:
            raise OptionError("this is not a state of zoo.loader: it has no version")
        if state["version"] != VERSION:
            raise OptionError(later_version("the loader's state", state["version"], VERSION))
        for name, value in setup.items():
            if state.get(name) != value:
                raise OptionError(
                    f"cannot resume: the state is from another {name.replace('_', ' ')}: {name} was "
                    f"{state.get(name)!r} and is now {value!r}. To start an epoch afresh instead, "
                    "call set_epoch"
                )
        numbers = [state.get(name) for name in ("seed", "epoch", "batches")]
        if not all(isinstance(n, int) and n >= 0 for n in numbers) or state["batches"] > length:
            raise OptionError(f"the loader's state is damaged: seed, epoch, batches are {numbers}")
        done = state["batches"]
        return cls(state["seed"], state["epoch"], done, done, complete=done == length > 0)
