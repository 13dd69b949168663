"""Transforms that change pixel values."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, ClassVar, Self

import numpy as np
import torch
from PIL import Image, ImageEnhance, ImageFilter

from zoo_kit import check
from zoo_kit.check import NonNegative, Probability, Rule
from zoo_kit.pixels import from_images, normalize, to_images

_ENHANCERS = {
    "brightness": ImageEnhance.Brightness,
    "contrast": ImageEnhance.Contrast,
    "saturation": ImageEnhance.Color,
}


@dataclass(frozen=True, kw_only=True)
class ColorJitter:
    """With probability `p`, changes brightness, contrast, saturation and hue in random order.

    Each factor is uniform in `[max(0, 1−v), 1+v]`, and the hue turns by `[−v, v]` of the circle.
    Unless it is `consistent`, they are drawn for each frame.
    """

    brightness: NonNegative = 0
    contrast: NonNegative = 0
    saturation: NonNegative = 0
    hue: Annotated[float, Rule(check.number, most=0.5)] = 0
    p: Probability = 1.0
    consistent: bool = True
    moves_pixels = False

    def __call__(self, frames: torch.Tensor, rng: np.random.Generator) -> torch.Tensor:
        if rng.random() >= self.p:
            return frames
        shared = self._draw(rng) if self.consistent else None
        return from_images([_jitter(x, shared or self._draw(rng)) for x in to_images(frames)])

    def without_randomness(self) -> None:
        return None

    def _draw(self, rng: np.random.Generator) -> list[tuple[str, float]]:
        changes = []
        for name in _ENHANCERS:
            spread = getattr(self, name)
            if spread:
                changes.append((name, rng.uniform(max(0, 1 - spread), 1 + spread)))
        if self.hue:
            changes.append(("hue", rng.uniform(-self.hue, self.hue)))
        return [changes[position] for position in rng.permutation(len(changes))]


def _jitter(image: Image.Image, changes: list[tuple[str, float]]) -> Image.Image:
    for name, amount in changes:
        if name == "hue":
            hue, *rest = image.convert("HSV").split()
            turned = hue.point([(value + round(255 * amount)) % 255 for value in range(256)])
            image = Image.merge("HSV", (turned, *rest)).convert("RGB")
        else:
            image = _ENHANCERS[name](image).enhance(amount)
    return image


@dataclass(frozen=True, kw_only=True)
class Blur:
    """With probability `p`, applies a Gaussian blur whose sigma is uniform between the radii.

    Unless it is `consistent`, the sigma is drawn for each frame.
    """

    radius_min: NonNegative = 0.1
    radius_max: float = 2.0
    p: Probability = 0.5
    consistent: bool = True
    moves_pixels = False

    def __post_init__(self) -> None:
        check.number("radius_max", self.radius_max, least=self.radius_min)

    def __call__(self, frames: torch.Tensor, rng: np.random.Generator) -> torch.Tensor:
        if rng.random() >= self.p:
            return frames
        count = 1 if self.consistent else len(frames)
        sigmas = rng.uniform(self.radius_min, self.radius_max, count)
        pairs = zip(to_images(frames), np.resize(sigmas, len(frames)).tolist())
        return from_images([x.filter(ImageFilter.GaussianBlur(sigma)) for x, sigma in pairs])

    def without_randomness(self) -> Self | None:
        is_fixed = self.p == 1 and self.radius_min == self.radius_max
        return self if is_fixed else None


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
