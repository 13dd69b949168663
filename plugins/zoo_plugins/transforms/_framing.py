"""A letterbox, and the multi-scale crop of TSN and VideoMAE. Both are planned as views."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import product
from typing import Self

import numpy as np

from zoo_core import OptionError, View
from zoo_kit import check
from zoo_kit.check import Size

from ._geometry import Fit, Scaling

_CORNERS = (*product((0, 2, 4), repeat=2), *product((1, 3), repeat=2))
"""Where a multi-scale crop may start, in quarters of the room that it leaves."""
_NEARLY_THE_SIZE = 2
"""A side that is within this many pixels of the output's becomes it, and so is not scaled."""


@dataclass(frozen=True, kw_only=True)
class Pad(Scaling):
    """Scale to fit inside `size`, and centre between bars of the level or the colour `fill`."""

    size: Size
    fill: int | Sequence[int] = 0

    def __post_init__(self) -> None:
        for level in check.channels("fill", self.fill):
            if not 0 <= level <= 255 or level % 1:
                raise OptionError(f"fill must be whole numbers from 0 to 255, not {self.fill!r}")

    def plan_view(self, view: View, rng: np.random.Generator) -> View:
        size = check.pair("size", self.size)
        scale = min(size[0] / view.shape[0], size[1] / view.shape[1])
        height, width = (max(round(side * scale), 1) for side in view.shape)
        if (height, width) != view.shape:
            view = view.scaled(height, width, self.interpolation)
        if (height, width) == size:
            return view
        return view.padded((size[0] - height) // 2, (size[1] - width) // 2, *size, self.fill)


@dataclass(frozen=True, kw_only=True)
class MultiScaleCrop(Scaling):
    """Scale a box at one of 13 places to `size`.

    Its height and width are the short side times two of `scales` that are equal or neighbours.
    """

    size: Size
    scales: Sequence[float] = (1, 0.875, 0.75, 0.66)

    def __post_init__(self) -> None:
        if not isinstance(self.scales, list | tuple) or not self.scales:
            raise OptionError(f"scales must be a list of numbers, not {self.scales!r}")
        for scale in self.scales:
            check.number("each of scales", check.positive("each of scales", scale), most=1)

    def plan_view(self, view: View, rng: np.random.Generator) -> View:
        size = check.pair("size", self.size)
        steps = range(len(self.scales))
        pairs = [(i, j) for i, j in product(steps, steps) if abs(i - j) <= 1]
        pair = pairs[rng.integers(len(pairs))]
        quarters = _CORNERS[rng.integers(len(_CORNERS))]

        corner, box = [], []
        for axis, length in enumerate(view.shape):
            side = max(int(min(view.shape) * self.scales[pair[axis]]), 1)
            if abs(side - size[axis]) <= _NEARLY_THE_SIZE:
                side = min(size[axis], length)
            box.append(side)
            corner.append(quarters[axis] * ((length - side) // 4))
        return view.cropped(*corner, *box).scaled(*size, self.interpolation)

    def at_largest_zoom(self) -> Self:
        return replace(self, scales=(min(self.scales),))

    def without_randomness(self) -> Fit:
        return Fit(size=self.size, interpolation=self.interpolation)
