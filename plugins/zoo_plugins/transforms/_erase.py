"""The transform `erase`."""

import math
from dataclasses import dataclass
from typing import Annotated

import numpy as np
import torch

from zoo_kit import check
from zoo_kit.check import Probability, Rule

_TRIES = 100
_TYPICAL_MEAN = 0.45 * 255
_TYPICAL_STD = 0.225 * 255


@dataclass(frozen=True, kw_only=True)
class Erase:
    """With probability `p`, fills one box of all frames with noise, anew for each value.

    The box's share of the area is uniform in `scale`, and its ratio is log-uniform in `ratio`.
    Floats are taken to be normalised, and get N(0, 1). In uint8, the noise has the mean and the
    deviation of typical footage, so that it is about N(0, 1) once it is normalised.
    """

    p: Probability = 0.25
    scale: Annotated[tuple[float, float], Rule(check.interval, most=1)] = (0.02, 1 / 3)
    ratio: Annotated[tuple[float, float], Rule(check.interval)] = (0.3, 1 / 0.3)
    moves_pixels = False
    scale_invariant = True

    def __post_init__(self) -> None:
        check.positive("ratio", self.ratio[0])

    def __call__(self, frames: torch.Tensor, rng: np.random.Generator) -> torch.Tensor:
        if rng.random() >= self.p:
            return frames
        # The number of draws depends on the size of the frames, and later steps must not.
        rng = np.random.default_rng(rng.integers(2**63))
        rows, columns = self._draw_box(frames.shape[-2], frames.shape[-1], rng)
        result = frames.clone()
        box = result[..., rows, columns]
        noise = torch.from_numpy(rng.standard_normal(box.shape, np.float32))
        if not frames.is_floating_point():
            noise.mul_(_TYPICAL_STD).add_(_TYPICAL_MEAN).round_().clamp_(0, 255)
        box.copy_(noise)
        return result

    def without_randomness(self) -> None:
        return None

    def _draw_box(self, height: int, width: int, rng: np.random.Generator) -> tuple[slice, slice]:
        """Return a box that is smaller than the frame on both axes, or else an empty one."""
        for _ in range(_TRIES):
            area = height * width * rng.uniform(*self.scale)
            ratio = math.exp(rng.uniform(*np.log(self.ratio)))
            rows = round(math.sqrt(area / ratio))
            columns = round(math.sqrt(area * ratio))
            if rows < height and columns < width:
                top = rng.integers(height - rows + 1)
                left = rng.integers(width - columns + 1)
                return slice(top, top + rows), slice(left, left + columns)
        return slice(0), slice(0)
