"""Prepares shot keyframes for scene segmentation, from configs in ModelScope's form."""

from collections.abc import Callable, Mapping, Sequence
from copy import copy
from dataclasses import dataclass
from functools import partial
from typing import Any, Self

import numpy as np
import torch
from einops import rearrange
from PIL import Image

from zoo_core import OptionError, Transform
from zoo_kit import check
from zoo_kit.check import Count, Probability, Size
from zoo_kit.pixels import from_images

from ._colour import Blur, ColorJitter
from ._geometry import CenterCrop, Flip, RandomResizedCrop, ShortSide
from ._normalize import Normalize

Config = Callable[..., Any] | Sequence[Mapping[str, Any]]

_IMAGENET = Normalize(mean=(0.485, 0.456, 0.406), std=(0.229, 0.224, 0.225))


def _random_resized_crop(size: Size, bottom_area: Probability = 0.2) -> Transform:
    return RandomResizedCrop(size=size, scale=(bottom_area, 1))


def _resized_center_crop(image_size: Count, crop_size: Size) -> list[Transform]:
    resize = ShortSide(size=image_size, interpolation="bicubic")
    return [resize, CenterCrop(size=crop_size, rounding="nearest")]


_TYPES: dict[str, Callable[..., Any]] = {
    "VideoRandomResizedCrop": _random_resized_crop,
    "VideoRandomHFlip": lambda: Flip(),
    "VideoRandomColorJitter": ColorJitter,
    "VideoRandomGaussianBlur": partial(Blur, consistent=False),
    "VideoResizedCenterCrop": _resized_center_crop,
    "VideoToTensor": lambda mean, std: Normalize(mean=mean, std=std),
}
_JITTER = {"brightness": 0.2, "contrast": 0.2, "saturation": 0.2, "hue": 0.05, "p": 0.8}
_TRAIN: Config = (
    {"type": "VideoRandomResizedCrop", "size": 224, "bottom_area": 0.14},
    {"type": "VideoRandomHFlip"},
    {"type": "VideoRandomColorJitter", **_JITTER},
    {"type": "VideoRandomGaussianBlur"},
)
_EVAL: Config = ({"type": "VideoResizedCenterCrop", "image_size": 256, "crop_size": 224},)


class MovieScene:
    """Gives float32 `(shots, num_keyframe, 3, H, W)`. `train()` and `eval()` switch its mode.

    A chain that ends in uint8 is normalised with ImageNet's statistics.
    """

    normalizes = True

    def __init__(
        self,
        *,
        num_keyframe: Count = 3,
        is_train: bool = True,
        train: Config | None = None,
        eval: Config | None = None,
    ) -> None:
        self.num_keyframe = num_keyframe
        self.is_train = is_train
        self._train = _steps(_TRAIN if train is None else train)
        self._eval = _steps(_EVAL if eval is None else eval)

    def train(self) -> Self:
        self.is_train = True
        return self

    def eval(self) -> Self:
        self.is_train = False
        return self

    def without_randomness(self) -> Self:
        return copy(self).eval()

    def statistics(self) -> tuple[tuple[float, ...], tuple[float, ...]]:
        steps = self._train if self.is_train else self._eval
        return next((s for s in steps if isinstance(s, Normalize)), _IMAGENET).statistics()

    def __call__(
        self, frames: torch.Tensor | Sequence[Image.Image], rng: np.random.Generator | None = None
    ) -> torch.Tensor:
        clip = self._checked(frames)
        rng = rng or np.random.default_rng(int(torch.randint(2**62, ())))
        for step in self._train if self.is_train else self._eval:
            clip = step(clip, rng)
        clip = _IMAGENET(clip, rng) if clip.dtype == torch.uint8 else clip.float()
        return rearrange(clip, "(shots k) c h w -> shots k c h w", k=self.num_keyframe)

    def _checked(self, frames: torch.Tensor | Sequence[Image.Image]) -> torch.Tensor:
        if not len(frames) or len(frames) % self.num_keyframe:
            shots = f"whole shots of num_keyframe={self.num_keyframe}"
            raise OptionError(f"movie-scene: {len(frames)} frames are not {shots}")
        if not isinstance(frames, torch.Tensor):
            sizes = {image.size for image in frames}
            if len(sizes) > 1:
                raise OptionError(f"movie-scene: the keyframes differ in size: {sorted(sizes)}")
            return from_images(frames)
        if frames.dtype != torch.uint8 or frames.ndim != 4 or frames.shape[1] != 3:
            found = f"{frames.dtype} {tuple(frames.shape)}"
            raise OptionError(f"movie-scene takes PIL images or uint8 (T, 3, H, W), not {found}")
        return frames


@dataclass(frozen=True)
class _WithoutRng:
    function: Callable[[torch.Tensor], torch.Tensor]

    def __call__(self, frames: torch.Tensor, rng: np.random.Generator) -> torch.Tensor:
        return self.function(frames)


def _steps(config: Config) -> list[Transform]:
    if callable(config):
        return [config if getattr(config, "takes_rng", False) else _WithoutRng(config)]
    items = [config] if isinstance(config, Mapping) else config
    steps: list[Transform] = []
    for item in items:
        if not isinstance(item, Mapping) or "type" not in item:
            raise OptionError(f"expected a mapping with a 'type', not {item!r}")
        options = dict(item)
        kind = check.choice("type", str(options.pop("type")), _TYPES)
        built = check.call(kind, _TYPES[kind], options)
        steps += built if isinstance(built, list) else [built]
    return steps
