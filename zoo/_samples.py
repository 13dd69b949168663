"""Turns one row into one sample."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from zoo._output import Output
from zoo._pipeline import Cut, Pipeline
from zoo._recipe import Row, Sample
from zoo_core import PluginError

_CONSUMED = ("frame_range", "crop")


def cut_of(row: dict[str, Any]) -> Cut:
    return Cut(row.get("frame_range"), row.get("crop"))


@dataclass(frozen=True)
class SampleMaker:
    pipeline: Pipeline
    output: Output
    finish: Any = None

    def __call__(self, row: Row, number: int, replaced: bool, rng: np.random.Generator) -> Sample:
        clip = self.pipeline.load(row["path"], rng, cut_of(row))
        row.info = clip.info
        row.size = clip.views[0].shape[-2], clip.views[0].shape[-1]
        sample = {n: cell for n, cell in row.items() if n not in _CONSUMED and n[:1] != "_"}
        sample["video"] = self.output(clip)
        sample["frame_indices"] = torch.from_numpy(clip.indices)
        sample.update(index=number, replaced=replaced)
        if self.finish is None:
            return sample
        finished = self.finish(sample, row, rng)
        if not isinstance(finished, dict):
            raise PluginError(f"finish, {self.finish!r}, must return the sample, not {finished!r}")
        return finished
