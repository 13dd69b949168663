"""The map-style dataset that `zoo.load` gives: the public face of a `Loaded`."""

import operator
from contextlib import suppress
from contextvars import ContextVar
from functools import cached_property
from typing import Any, Self

import pandas as pd
import torch

from zoo._clip.notices import Kind
from zoo._clip.parts import Chain
from zoo._clip.plan import ClipPlan
from zoo._dataset.loaded import Fetch, Loaded
from zoo._dataset.problems import warn_of_replacement
from zoo._dataset.recipe import Sample
from zoo_core._errors import without_secrets
from zoo_kit import check
from zoo_kit.errors import warn

current_fetch: ContextVar[Fetch | None] = ContextVar("current_fetch", default=None)
"""Set by `zoo.loader`. It cannot be an argument, as `Subset` and other wrappers pass on only an index."""


class ClipDataset(torch.utils.data.Dataset[Sample]):
    def __init__(self, loaded: Loaded) -> None:
        self.name, self.root, self.classes = loaded.name, loaded.root, loaded.classes
        self._loaded = loaded
        self._warned: set[str] = set()
        # The epoch, how often it was set, and whether each kind of notice was given.
        self._shared = _shared(torch.zeros(2 + len(Kind), dtype=torch.int64, device="cpu"))

    @cached_property
    def table(self) -> pd.DataFrame:
        """The rows, with absolute paths. It is a copy: changing it changes no sample."""
        return self._loaded.rows.to_pandas()

    def set_epoch(self, epoch: int) -> None:
        """With a seed, choose which epoch's randomness the samples get."""
        shared = self._shared.numpy()  # Torch refuses to change a tensor from `inference_mode`.
        shared[:2] = check.integer("epoch", epoch, least=0), shared[1] + 1

    def __len__(self) -> int:
        return len(self._loaded)

    def __getitem__(self, index: int) -> Sample:
        if fetch := current_fetch.get():
            return self._loaded.sample(self._checked(index), fetch)
        fetch = Fetch(int(self._shared[0]))
        try:
            return self._loaded.sample(self._checked(index), fetch)
        finally:
            for problem in fetch.failures:
                if problem.path not in self._warned:
                    self._warned.add(problem.path)
                    warn_of_replacement(problem)
            for kind, message in fetch.notices.items():
                if is_news(self, kind):
                    warn(message)

    def plan(self, index: int) -> ClipPlan:
        """The frames and the view of a sample's first clip, without decoding them."""
        loaded, index = self._loaded, self._checked(index)
        rng = loaded.rng(index, Fetch(int(self._shared[0])))
        return loaded.builder.plan(loaded.rows[index % len(loaded.rows)], rng)

    def _checked(self, index: int) -> int:
        if isinstance(index, slice | list | tuple | range):
            hint = "torch.utils.data.Subset(dataset, indices) takes several"
            raise TypeError(f"a dataset takes one index, not {index!r:.60}; {hint}")
        if not -len(self) <= (index := operator.index(index)) < len(self):
            raise IndexError(f"there is no sample {index}; {self.name} has {len(self)}")
        return index % len(self)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "table"}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        _shared(self._shared)

    def __copy__(self) -> Self:
        twin = object.__new__(type(self))
        twin.__setstate__({**self.__getstate__(), "_shared": self._shared.clone()})
        return twin

    def __repr__(self) -> str:
        pipeline, output = self._loaded.builder.pipeline, self._loaded.builder.output
        classes = f", {len(self.classes)} classes" if self.classes else ""
        return (
            f"<{self.name}: {len(self):,} samples{classes}, root={without_secrets(self.root)!r}, "
            f"sampler={pipeline.sampler!r}, transform={Chain(pipeline.steps)!r}, "
            f"output={output.kind!r}, layout={output.layout!r}>"
        )


def _shared(tensor: torch.Tensor) -> torch.Tensor:
    """In shared memory, so that running workers see it. If there is none left, there are no workers."""
    with suppress(RuntimeError):
        tensor.share_memory_()
    return tensor


# These are functions because a public attribute of a dataset would have to stay for ever.
def unwrap(dataset: ClipDataset) -> Loaded:
    return dataset._loaded  # noqa: SLF001


def epoch_of(dataset: ClipDataset) -> list[int]:
    """Its epoch, and how often `set_epoch` was called."""
    return list(dataset._shared[:2].tolist())  # noqa: SLF001


def is_news(dataset: ClipDataset, kind: Kind) -> bool:
    """True the first time that any process asks this of a dataset."""
    given = dataset._shared.numpy()[2:]  # noqa: SLF001
    before, given[kind] = given[kind], 1
    return not before
