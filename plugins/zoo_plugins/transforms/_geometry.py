"""Transforms that only move pixels. They plan a view, which the reader can apply as it decodes."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Annotated, Literal, Self

import numpy as np
import torch

from zoo_core import OptionError, View
from zoo_kit import check
from zoo_kit.check import Count, Probability, Rule, Size
from zoo_kit.errors import FrameTooSmall
from zoo_kit.pixels import apply_view

_SAME_ASPECT = 0.05
"""Aspect ratios this near in log are one, as models round 16:9 to 480×832 and to 704×1280."""
_ROUNDINGS: dict[str, Callable[[float], int]] = {
    "down": math.floor,
    "nearest": round,
    "up": math.ceil,
}

_Rounding = Literal["down", "nearest", "up"]


class Geometric(ABC):
    """The base of the transforms that are fully described by their `plan_view`."""

    @abstractmethod
    def plan_view(self, view: View, rng: np.random.Generator) -> View:
        """Return `view` followed by this transform. Every random draw happens here."""

    def __call__(self, frames: torch.Tensor, rng: np.random.Generator) -> torch.Tensor:
        return apply_view(frames, self.plan_view(View.whole(*frames.shape[-2:]), rng))

    def without_randomness(self) -> "Geometric | None":
        """Return the step for `augment=False`, or `None` to drop it. Random steps override this."""
        return self


@dataclass(frozen=True, kw_only=True)
class Scaling(Geometric):
    interpolation: Annotated[str, Rule(check.choice, allowed=check.INTERPOLATIONS)] = "bilinear"


def refuse_pixel_limits(max_pixels: int | None, multiple_of: Size, why: str) -> None:
    if max_pixels is not None:
        raise check.no_effect("max_pixels", why)
    if multiple_of != 1:
        raise check.no_effect("multiple_of", why)


def _margins(shape: tuple[int, int], size: tuple[int, int]) -> tuple[int, int]:
    """Count the rows and columns outside a crop. `View.cropped` refuses one that is too large."""
    return max(shape[0] - size[0], 0), max(shape[1] - size[1], 0)


def _aspect_distance(size: tuple[int, int], height: int, width: int) -> float:
    """Compare two aspect ratios. The result is rounded so that equal distances tie."""
    return round(abs(math.log(size[0] * width / size[1] / height)), 12)


def _crop_centre(view: View, size: tuple[int, int], rounding: str) -> View:
    rows, columns = _margins(view.shape, size)
    rounded = _ROUNDINGS[rounding]
    return view.cropped(rounded(rows / 2), rounded(columns / 2), *size)


@dataclass(frozen=True, kw_only=True)
class ShortSide(Scaling):
    """Scale the short side to `size`, or to a uniform draw from `(low, high)` rounded down.

    The long side is `long·size // short`. With `ratio_first` it is `int(long/short·size)` in
    floats, as Kinetics pipelines have it, which is one less for a few sizes.
    """

    size: Count | Annotated[tuple[float, float], Rule(check.interval, least=1)]
    ratio_first: bool = False

    def plan_view(self, view: View, rng: np.random.Generator) -> View:
        if isinstance(self.size, tuple | list):
            side = int(rng.uniform(*self.size))
        else:
            side = int(self.size)
        short = min(view.shape)
        if self.ratio_first:
            height, width = (int(length / short * side) for length in view.shape)
        else:
            height, width = (length * side // short for length in view.shape)
        return view.scaled(height, width, self.interpolation)

    def at_largest_zoom(self) -> Self:
        return replace(self, size=int(np.max(self.size)))

    def without_randomness(self) -> Self:
        return replace(self, size=int(np.min(self.size)))


@dataclass(frozen=True, kw_only=True)
class CenterCrop(Geometric):
    """Crop the centre; without a `size`, the largest square.

    An odd margin is halved with `rounding="down"`, `"up"`, or `"nearest"` as by `round`.
    """

    size: Size | None = None
    rounding: _Rounding = "down"

    def plan_view(self, view: View, rng: np.random.Generator) -> View:
        size = min(view.shape) if self.size is None else self.size
        return _crop_centre(view, check.pair("size", size), self.rounding)


@dataclass(frozen=True, kw_only=True)
class RandomCrop(Geometric):
    """Crop a random place, the same in every frame."""

    size: Size

    def plan_view(self, view: View, rng: np.random.Generator) -> View:
        size = check.pair("size", self.size)
        top, left = (int(rng.integers(margin + 1)) for margin in _margins(view.shape, size))
        return view.cropped(top, left, *size)

    def without_randomness(self) -> CenterCrop:
        return CenterCrop(size=self.size)


@dataclass(frozen=True, kw_only=True)
class RandomResizedCrop(Scaling):
    """Scale a random box to `size`.

    The box has a share of the area that is uniform in `scale`, and a ratio of width to height that
    is log-uniform in `ratio`. After ten draws that do not fit, it is the largest centred box.
    """

    size: Size
    scale: Annotated[tuple[float, float], Rule(check.interval, most=1)] = (0.08, 1.0)
    ratio: tuple[float, float] = (3 / 4, 4 / 3)

    def __post_init__(self) -> None:
        check.positive("ratio", check.interval("ratio", self.ratio)[0])

    def plan_view(self, view: View, rng: np.random.Generator) -> View:
        return self._box(view, rng).scaled(*check.pair("size", self.size), self.interpolation)

    def at_largest_zoom(self) -> Self:
        return replace(self, scale=(self.scale[0],) * 2, ratio=(1, 1))

    def without_randomness(self) -> "Fit":
        return Fit(size=self.size, interpolation=self.interpolation)

    def _box(self, view: View, rng: np.random.Generator) -> View:
        height, width = view.shape
        for _ in range(10):
            area = height * width * rng.uniform(*self.scale)
            ratio = math.exp(rng.uniform(*np.log(self.ratio)))
            box = round(math.sqrt(area / ratio)), round(math.sqrt(area * ratio))
            if 0 < box[0] <= height and 0 < box[1] <= width:
                return RandomCrop(size=box).plan_view(view, rng)
        box = min(height, round(width / self.ratio[0])), min(width, round(height * self.ratio[1]))
        return _crop_centre(view, (max(box[0], 1), max(box[1], 1)), "down")


@dataclass(frozen=True, kw_only=True)
class Fit(Scaling):
    """Scale to cover `size`, then crop the centre.

    Without a `size`, it is the source's, reduced to `max_pixels` and then rounded down to
    `multiple_of`. Of `sizes`, it is the one whose aspect ratio is nearest. With `upscale=False`
    it is the largest of that ratio that the frames cover, and frames that cover none are refused.
    """

    size: Size | None = None
    sizes: Sequence[Size] | None = None
    max_pixels: Count | None = None
    multiple_of: Size = 1
    # The keys of cached outputs hold each compared field, and beside those the options that were given.
    upscale: bool = field(default=True, compare=False)

    def __post_init__(self) -> None:
        if self.size is not None:
            refuse_pixel_limits(self.max_pixels, self.multiple_of, "beside size")
        if self.sizes is None and not self.upscale:
            raise check.no_effect("upscale", "without sizes")
        if self.sizes is None:
            return
        sizes = self.sizes if isinstance(self.sizes, list | tuple) else ()
        if not any(isinstance(size, list | tuple) for size in sizes):
            raise OptionError(f"sizes must be a list of (height, width), not {self.sizes!r}")
        for size in sizes:
            check.pair("each of sizes", size)
        if self.size is not None:
            raise check.no_effect("size", "beside sizes")
        refuse_pixel_limits(self.max_pixels, self.multiple_of, "beside sizes")

    def plan_view(self, view: View, rng: np.random.Generator) -> View:
        height, width = view.shape
        size = self._size(height, width)
        if not self.upscale:
            size = self._largest_covered(view, size)
        scale = max(size[0] / height, size[1] / width)
        view = view.scaled(round(height * scale), round(width * scale), self.interpolation)
        return _crop_centre(view, size, "nearest")

    def _largest_covered(self, view: View, nearest: tuple[int, int]) -> tuple[int, int]:
        sizes = [check.pair("sizes", size) for size in self.sizes or ()]
        alike = [size for size in sizes if _aspect_distance(size, *nearest) <= _SAME_ASPECT]
        height, width = view.shape
        covered = [size for size in alike if size[0] <= height and size[1] <= width]
        if covered:
            return max(covered, key=math.prod)
        raise FrameTooSmall(
            f"frames of {height}×{width} cover none of the sizes of their aspect ratio, {alike}, "
            "and upscale=False; add a smaller size, or leave such rows out with where="
        )

    def _size(self, height: int, width: int) -> tuple[int, int]:
        if self.size is not None:
            return check.pair("size", self.size)
        if self.sizes is not None:
            sizes = [check.pair("sizes", size) for size in self.sizes]
            return min(sizes, key=lambda size: _aspect_distance(size, height, width))
        if self.max_pixels and height * width > self.max_pixels:
            excess = math.sqrt(height * width / self.max_pixels)
            height, width = int(height / excess), int(width / excess)
        down, across = check.pair("multiple_of", self.multiple_of)
        return max(height // down, 1) * down, max(width // across, 1) * across


@dataclass(frozen=True, kw_only=True)
class Flip(Geometric):
    """Mirror left and right with probability `p`."""

    p: Probability = 0.5

    def plan_view(self, view: View, rng: np.random.Generator) -> View:
        return view.flipped() if rng.random() < self.p else view

    def without_randomness(self) -> Self | None:
        return self if self.p == 1 else None


@dataclass(frozen=True, kw_only=True)
class ThreeCrop:
    """Give three views, `(3, T, C, H, W)`: the start, middle and end of the long side.

    A square is cropped from top to bottom. `rounding` is as for `CenterCrop`.
    """

    size: Size
    # It is not compared, for the same reason as `Fit.upscale`.
    rounding: _Rounding = field(default="down", compare=False)

    def __call__(self, frames: torch.Tensor, rng: np.random.Generator) -> torch.Tensor:
        views = self.plan_views(View.whole(*frames.shape[-2:]), rng)
        return torch.stack([apply_view(frames, view) for view in views])

    def plan_views(self, view: View, rng: np.random.Generator) -> list[View]:
        size = check.pair("size", self.size)
        rows, columns = _margins(view.shape, size)
        top, left = (_ROUNDINGS[self.rounding](margin / 2) for margin in (rows, columns))
        if view.shape[1] > view.shape[0]:
            return [view.cropped(top, offset, *size) for offset in (0, left, columns)]
        return [view.cropped(offset, left, *size) for offset in (0, top, rows)]
