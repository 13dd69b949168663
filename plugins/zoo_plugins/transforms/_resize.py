"""The transform `resize`, which scales the whole frame to a size or into a range of areas."""

import math
from dataclasses import dataclass, field
from typing import Literal

import numpy as np
import torch

from zoo_core import OptionError, View
from zoo_kit import check
from zoo_kit.check import Count, Positive, Size
from zoo_kit.errors import FrameTooSmall

from ._geometry import Scaling, refuse_pixel_limits

_MAX_ASPECT = 200
_ROOM_ABOVE_MINIMUM = 1.05
"""However long a clip is, `total_pixels` leaves each frame this multiple of `min_pixels`."""
_FRAMES_PER_PATCH = 2
"""`total_pixels` counts a pair of frames once, as the models make one patch of the two."""


@dataclass(frozen=True, kw_only=True)
class Resize(Scaling):
    """Scale the whole frame to `size`, ignoring the aspect ratio.

    Without a `size`, each side is rounded to `multiple_of`, and the area is brought between
    `min_pixels` and `max_pixels`. `total_pixels` lowers that maximum for a long clip.
    """

    size: Size | None = None
    max_pixels: Count | None = None
    multiple_of: Size = 1
    # These are not compared, for the same reason as `Fit.upscale`.
    min_pixels: Count | None = field(default=None, compare=False)
    total_pixels: Positive | None = field(default=None, compare=False)
    rounding: Literal["down", "nearest"] = field(default="down", compare=False)

    def __post_init__(self) -> None:
        limits = self.min_pixels, self.max_pixels, self.total_pixels
        if self.size is not None:
            self._refuse_limits()
        elif not any(limits) and self.multiple_of == 1:
            raise OptionError("it needs a value for size, or for max_pixels")
        if self.max_pixels is not None:
            least = math.prod(check.pair("multiple_of", self.multiple_of))
            check.integer("max_pixels", self.max_pixels, least=least)
            if self.max_pixels < (self.min_pixels or 0):
                raise OptionError(
                    f"max_pixels={self.max_pixels} is less than min_pixels={self.min_pixels}"
                )

    def _refuse_limits(self) -> None:
        refuse_pixel_limits(self.max_pixels, self.multiple_of, "beside size")
        for name, default in ("min_pixels", None), ("total_pixels", None), ("rounding", "down"):
            if getattr(self, name) != default:
                raise check.no_effect(name, "beside size")

    def __call__(self, frames: torch.Tensor, rng: np.random.Generator) -> torch.Tensor:
        count = frames.shape[-4] if frames.ndim >= 4 else 1
        return Scaling.__call__(self.for_length(count), frames, rng)

    def plan_view(self, view: View, rng: np.random.Generator) -> View:
        if self.size is None:
            return self._within_area(1).plan_view(view, rng)
        return view.scaled(*check.pair("size", self.size), self.interpolation)

    def for_length(self, count: int) -> Scaling:
        return self if self.total_pixels is None else self._within_area(count)

    def _within_area(self, count: int) -> "_WithinArea":
        least, most = self.min_pixels or 0, self.max_pixels or math.inf
        if self.total_pixels is not None:
            share = self.total_pixels / count * _FRAMES_PER_PATCH
            most = min(most, max(share, int(least * _ROOM_ABOVE_MINIMUM)))
        return _WithinArea(
            least=least,
            most=most,
            multiples=check.pair("multiple_of", self.multiple_of),
            rounding=self.rounding,
            interpolation=self.interpolation,
        )


@dataclass(frozen=True, kw_only=True)
class _WithinArea(Scaling):
    """A `Resize` without a size, once the limits on a frame's area are known."""

    least: int
    most: float
    multiples: tuple[int, int]
    rounding: str

    def plan_view(self, view: View, rng: np.random.Generator) -> View:
        rule = self._nearest if self.rounding == "nearest" else self._down
        return view.scaled(*rule(*view.shape), self.interpolation)

    def _down(self, height: int, width: int) -> tuple[int, int]:
        pixels = int(min(self.most, height * width))
        down, across = self.multiples
        rows, columns = math.isqrt(pixels * height // width), math.isqrt(pixels * width // height)
        if self.most < math.inf:
            # A thin frame keeps one multiple on its short side, so its long side must shrink further.
            rows, columns = (
                min(rows, int(self.most) // across),
                min(columns, int(self.most) // down),
            )
        size = max(rows // down, 1) * down, max(columns // across, 1) * across
        if math.prod(size) >= self.least or height * width > self.most:
            return size
        return self._enlarged(height, width)

    def _nearest(self, height: int, width: int) -> tuple[int, int]:
        """Find the size as Qwen does. The order of the operations decides some roundings."""
        if max(height, width) > _MAX_ASPECT * min(height, width):
            raise FrameTooSmall(
                f"frames of {height}×{width} are too thin: with rounding='nearest', the aspect "
                f"ratio is at most {_MAX_ASPECT}"
            )
        down, across = self.multiples
        size = max(round(height / down), 1) * down, max(round(width / across), 1) * across
        if math.prod(size) > self.most:
            return self._reduced(height, width)
        if math.prod(size) < self.least:
            return self._enlarged(height, width)
        return size

    def _reduced(self, height: int, width: int) -> tuple[int, int]:
        down, across = self.multiples
        excess = math.sqrt(height * width / self.most)
        rows, columns = math.floor(height / excess / down), math.floor(width / excess / across)
        if not (rows and columns):
            raise FrameTooSmall(
                f"frames of {height}×{width} are too thin: reduced to {int(self.most)} pixels, a "
                "side is shorter than multiple_of; allow more pixels"
            )
        return rows * down, columns * across

    def _enlarged(self, height: int, width: int) -> tuple[int, int]:
        down, across = self.multiples
        factor = math.sqrt(self.least / (height * width))
        return math.ceil(height * factor / down) * down, math.ceil(width * factor / across) * across
