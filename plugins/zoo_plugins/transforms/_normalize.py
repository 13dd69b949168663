"""The transform `normalize`."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
import torch

from zoo_kit import check
from zoo_kit.pixels import normalize


@dataclass(frozen=True, kw_only=True)
class Normalize:
    """Computes `(x/255 − mean) / std` in float32. In a dataset, that result is final."""

    mean: float | Sequence[float] = 0.5
    std: float | Sequence[float] = 0.5
    normalizes: ClassVar[bool] = True

    def __post_init__(self) -> None:
        self.statistics()

    def statistics(self) -> tuple[tuple[float, ...], tuple[float, ...]]:
        return check.channels("mean", self.mean), check.channels("std", self.std, above_zero=True)

    def __call__(self, frames: torch.Tensor, rng: np.random.Generator) -> torch.Tensor:
        return normalize(frames, *self.statistics())
