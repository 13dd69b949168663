"""The map-style dataset that `zoo.load` gives."""

import operator
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import torch

from zoo import _random
from zoo._parts import Chain, is_from_a_transform
from zoo._recipe import Recipe, Row, Sample
from zoo._request import Request
from zoo._rows import Rows
from zoo._samples import SampleMaker
from zoo_core import DecodeError, MetadataError
from zoo_core import _options as check
from zoo_core._errors import warn

_MOST_FAILURES = 10


class ClipDataset(torch.utils.data.Dataset[Sample]):
    def __init__(self, request: Request, recipe: Recipe, rows: Rows, maker: SampleMaker) -> None:
        self.name = request.entry.name
        self.root = request.root
        self.classes = None if recipe.classes is None else list(recipe.classes)
        self._train = recipe.train
        self._repeat = check.integer("repeat", recipe.repeat)
        self._seed = request.common.seed
        self._replaces = request.common.on_error == "replace"
        self._rows, self._maker = rows, maker
        self._warned: set[str] = set()
        # In shared memory, so that workers which are already running see a change.
        self._epoch = torch.zeros(1, dtype=torch.int64, device="cpu").share_memory_()

    @cached_property
    def table(self) -> pd.DataFrame:
        """The rows, with absolute paths. It is a copy: changing it changes no sample."""
        return self._rows.to_pandas()

    def set_epoch(self, epoch: int) -> None:
        """With a seed, choose which epoch's randomness the samples get."""
        self._epoch[0] = check.integer("epoch", epoch, least=0)

    def __len__(self) -> int:
        return len(self._rows) * self._repeat

    def __getitem__(self, index: int) -> Sample:
        index = operator.index(index)
        if not -len(self) <= index < len(self):
            raise IndexError(f"there is no sample {index}; {self.name} has {len(self)}")
        index %= len(self)
        rng = self._generator(index)
        tried = [index % len(self._rows)]
        while True:
            row = Row(self._rows[tried[-1]])
            try:
                return self._maker(row, tried[-1], len(tried) > 1, rng)
            except (DecodeError, MetadataError) as error:
                if not self._replaces or is_from_a_transform(error):
                    raise
                self._report(row["path"] or f"row {tried[-1]}", str(error))
                if len(tried) >= min(_MOST_FAILURES, len(self._rows)):
                    cause = f"{len(tried)} rows in a row failed to load; the last: {error}"
                    raise type(error)(cause) from error
            tried.append(_another(len(self._rows), tried, rng))

    def _generator(self, index: int) -> np.random.Generator:
        if self._seed is None:
            return _random.or_from_torch(None)
        return _random.generator(self._seed, _random.Purpose.SAMPLE, int(self._epoch[0]), index)

    def _report(self, path: str, message: str) -> None:
        if path not in self._warned:
            self._warned.add(path)
            warn(f"{message}; another row is loaded in its place")

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "table"}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._epoch.share_memory_()

    def __repr__(self) -> str:
        pipeline, output = self._maker.pipeline, self._maker.output
        classes = f", {len(self.classes)} classes" if self.classes else ""
        return (
            f"<{self.name}: {len(self):,} samples{classes}, root={self.root!r}, "
            f"sampler={pipeline.sampler!r}, transform={Chain(pipeline.steps)!r}, "
            f"output={output.kind!r}, layout={output.layout!r}>"
        )


def _another(count: int, tried: list[int], rng: np.random.Generator) -> int:
    while (number := int(rng.integers(count))) in tried:
        pass
    return number
