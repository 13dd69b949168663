"""A transform that blacks out one random square, the same in every frame."""

from dataclasses import dataclass

import numpy as np
import torch
import zoo


@dataclass(frozen=True, kw_only=True)
class Cutout:
    side: int

    def __post_init__(self) -> None:
        if self.side < 1:
            raise zoo.OptionError(f"side must be at least 1, not {self.side}")

    def __call__(self, frames: torch.Tensor, rng: np.random.Generator) -> torch.Tensor:
        top, left = (int(rng.integers(max(n - self.side, 0) + 1)) for n in frames.shape[-2:])
        result = frames.clone()
        result[..., top : top + self.side, left : left + self.side] = 0
        return result
