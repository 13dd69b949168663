"""A sampler that cuts a video into equal segments and draws a frame from each."""

from dataclasses import dataclass

import numpy as np
import zoo
from numpy.typing import NDArray
from zoo_kit import check


@dataclass(frozen=True, kw_only=True)
class Segments:
    num_frames: check.Count

    def __call__(self, info: zoo.VideoInfo, rng: np.random.Generator) -> NDArray[np.int64]:
        edges = np.arange(self.num_frames + 1) * info.num_frames // self.num_frames
        starts = edges[:-1]
        ends = np.maximum(edges[1:], starts + 1)  # A short video has empty segments.
        return rng.integers(starts, ends)
