"""The map-style dataset that `zoo.load` gives."""

import hashlib
import operator
from collections.abc import Iterator, Sequence
from contextvars import ContextVar
from copy import copy
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray

from zoo import _random
from zoo._parts import Chain, is_from_a_transform
from zoo._problems import Problem
from zoo._recipe import Recipe, Row, Sample
from zoo._request import Request
from zoo._rows import Rows
from zoo._samples import SampleMaker
from zoo_core import DecodeError, MetadataError
from zoo_core import _options as check
from zoo_core._errors import warn, without_secrets
from zoo_plugins._storage import without_signature

_MOST_FAILURES = 10

Pool = Sequence[int] | NDArray[np.int64]


@dataclass(frozen=True)
class Draw:
    """What `zoo.loader` tells a dataset for one batch, in place of changing it."""

    seed: int
    epoch: int
    pools: Sequence[Pool] = ()
    """The rows that may replace a bad one. Each pool is used up before the next."""
    failures: list[Problem] = field(default_factory=list)


current_draw: ContextVar[Draw | None] = ContextVar("current_draw", default=None)


class ClipDataset(torch.utils.data.Dataset[Sample]):
    def __init__(
        self, request: Request, recipe: Recipe, rows: Rows, maker: SampleMaker, root: str
    ) -> None:
        self.name = request.entry.name
        self.root = root
        self.classes = None if recipe.classes is None else list(recipe.classes)
        self._train = recipe.train
        self._repeat = check.integer("repeat", recipe.repeat)
        self._seed = None if request.common.seed is None else int(request.common.seed)
        self._replaces = request.common.on_error == "replace"
        self._rows, self._maker = rows, maker
        self._warned: set[str] = set()
        # The epoch and how often it was set, in shared memory so that running workers see it.
        self._epoch = torch.zeros(2, dtype=torch.int64, device="cpu").share_memory_()

    @cached_property
    def table(self) -> pd.DataFrame:
        """The rows, with absolute paths. It is a copy: changing it changes no sample."""
        return self._rows.to_pandas()

    def set_epoch(self, epoch: int) -> None:
        """With a seed, choose which epoch's randomness the samples get."""
        shared = self._epoch.numpy()  # Torch refuses to change a tensor from `inference_mode`.
        shared[:] = check.integer("epoch", epoch, least=0), shared[1] + 1

    def _on_one_thread(self) -> "ClipDataset":
        """For work that is already spread over processes."""
        other, pipeline = copy(self), self._maker.pipeline
        pipeline = replace(pipeline, opener=pipeline.opener.on_one_thread())
        other._maker = replace(self._maker, pipeline=pipeline)
        return other

    def __len__(self) -> int:
        return len(self._rows) * self._repeat

    def __getitem__(self, index: int) -> Sample:
        index = operator.index(index)
        if not -len(self) <= index < len(self):
            raise IndexError(f"there is no sample {index}; {self.name} has {len(self)}")
        index %= len(self)
        draw = current_draw.get()
        rng = self._generator(index, draw)
        number, failed = index % len(self._rows), 0
        others = _others(
            number, draw.pools if draw and draw.pools else [range(len(self._rows))], rng
        )
        while True:
            row = Row(self._rows[number])
            try:
                with self._maker.pipeline.opener.access():
                    return self._maker(row, number, failed > 0, rng)
            except (DecodeError, MetadataError) as error:
                if not self._replaces or is_from_a_transform(error):
                    raise
                self._report(Problem.of(row["path"] or f"row {number}", error), draw)
                failed += 1
                if failed == _MOST_FAILURES or (number := next(others, -1)) < 0:
                    cause = f"{failed} rows in a row failed to load; the last: {error}"
                    raise type(error)(cause) from error

    def _generator(self, index: int, draw: Draw | None) -> np.random.Generator:
        seed = draw.seed if draw and self._seed is None else self._seed
        if seed is None:
            return _random.or_from_torch(None)
        epoch = draw.epoch if draw else int(self._epoch[0])
        return _random.generator(seed, _random.Purpose.SAMPLE, epoch, index)

    def _report(self, problem: Problem, draw: Draw | None) -> None:
        if draw:
            draw.failures.append(problem)
        elif problem.path not in self._warned:
            self._warned.add(problem.path)
            warn_of_replacement(problem)

    @cached_property
    def _identity(self) -> str:
        """Of the rows, wherever the root is. Stored loader states hold it, so it must not change."""
        digest, root = hashlib.sha256(), without_signature(self.root)
        for start in range(0, len(self._rows), 2**16):
            paths = self._rows.column("path", start, start + 2**16)
            digest.update(
                "".join(f"{without_signature(p).removeprefix(root)}\n" for p in paths).encode()
            )
        return (
            f"{self.name}, {len(self)} samples, seed {self._seed}, files {digest.hexdigest()[:12]}"
        )

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "table"}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._epoch.share_memory_()

    def __repr__(self) -> str:
        pipeline, output = self._maker.pipeline, self._maker.output
        classes = f", {len(self.classes)} classes" if self.classes else ""
        return (
            f"<{self.name}: {len(self):,} samples{classes}, root={without_secrets(self.root)!r}, "
            f"sampler={pipeline.sampler!r}, transform={Chain(pipeline.steps)!r}, "
            f"output={output.kind!r}, layout={output.layout!r}>"
        )


def warn_of_replacement(problem: Problem) -> None:
    warn(f"{problem.message}; another row is loaded in its place")


def _others(first: int, pools: Sequence[Pool], rng: np.random.Generator) -> Iterator[int]:
    """Rows to try after `first`, none twice."""
    for pool in pools:
        places = rng.choice(len(pool), min(len(pool), _MOST_FAILURES), replace=False)
        yield from (int(pool[place]) for place in places if pool[place] != first)
