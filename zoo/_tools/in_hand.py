"""Finds the clips in a sample, a batch or a tensor whose layout and statistics are unknown."""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
import torch
from PIL import Image

from zoo._clip.output import Output
from zoo._rows.recipe import Sample
from zoo_core import OptionError
from zoo_kit import check
from zoo_kit.pixels import to_images

Frames = list[Image.Image]
Statistics = tuple[Any, Any]
"""A mean and a deviation, each a number or one for each channel."""

_UNIT, _SIGNED, _LEVELS = (0, 1), (0.5, 0.5), (0, 1 / 255)
_KINETICS = 0.45, 0.225
_IMAGENET = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
_TORCHVISION = (0.43216, 0.394666, 0.37645), (0.22803, 0.22145, 0.216989)
_CLIP = (0.48145466, 0.4578275, 0.40821073), (0.26862954, 0.26130258, 0.27577711)
_USUAL = (_SIGNED, _UNIT, _KINETICS, _IMAGENET, _TORCHVISION, _CLIP, _LEVELS)
_NARROWEST_FIRST = (_UNIT, _SIGNED, _KINETICS, _IMAGENET)
_PIXELS_TRIED = 4096
_SMALLEST_SIDE = 5
"""Tensors with a shorter side, such as boxes, are not frames."""


class Hints(NamedTuple):
    """What the user says of the clips. The rest is guessed."""

    layout: str | None = None
    statistics: Statistics | None = None

    @classmethod
    def of(cls, *, layout: str | None = None, mean: Any = None, std: Any = None) -> "Hints":
        if mean is None and std is None:
            return cls(layout)
        if mean is None or std is None:
            raise OptionError("give both mean and std, or neither")
        statistics = check.channels("mean", mean), check.channels("std", std, above_zero=True)
        return cls(layout, statistics)


def samples_in(value: Any) -> list[Sample]:
    """Split what is in hand into samples. A tensor or a tuple is given keys."""
    if isinstance(value, list) and value and all(isinstance(x, Mapping) for x in value):
        return [sample for item in value for sample in samples_in(item)]
    if isinstance(value, list | tuple) and len(value) == 2 and _is_label(value[1]):
        value = {"video": value[0], "label": value[1]}
    elif isinstance(value, tuple):
        merged: Sample = {}
        for number, item in enumerate(value):
            merged |= item if isinstance(item, Mapping) else {f"item {number}": item}
        value = merged
    elif getattr(value, "ndim", 0) == 3:
        value = {"image": value[None]}
    elif not isinstance(value, Mapping):
        value = {"video": value}
    size = _batch_size(value)
    if size is None:
        return [dict(value)]
    columns = {key: x for key, x in value.items() if _length(x) == size}
    return [{key: x[n] for key, x in columns.items() if x[n] is not None} for n in range(size)]


def _is_label(value: Any) -> bool:
    return isinstance(value, int) or getattr(value, "ndim", 3) < 3


def _length(value: Any) -> int | None:
    has_items = isinstance(value, list | tuple) or getattr(value, "ndim", 0) > 0
    return len(value) if has_items else None


def _batch_size(value: Mapping[str, Any]) -> int | None:
    """Return the number of samples, or `None` if this is one sample."""
    for key in ("index", "path"):
        if key in value:
            return _length(value[key])
    stacks = [x for x in value.values() if isinstance(x, list) or getattr(x, "ndim", 0) > 4]
    sizes = {len(x) for x in stacks}
    texts = [_length(value[key]) for key in ("label", "labels", "caption") if key in value]
    return texts[0] if texts and sizes == {texts[0]} else None


def views_in(value: Any, hints: Hints) -> list[Frames]:
    """Return the frames of each view in a value, or nothing if it is no clip."""
    if isinstance(value, Image.Image):
        return [[value.convert("RGB")]]
    if isinstance(value, list | tuple):
        if value and all(isinstance(item, Image.Image) for item in value):
            return [[image.convert("RGB") for image in value]]
        return [view for item in value for view in views_in(item, hints)]
    if isinstance(value, np.ndarray) and value.dtype.kind in "uf":
        value = torch.from_numpy(value.copy())
    if not isinstance(value, torch.Tensor) or value.ndim < 4 or not value.numel():
        return []
    if not (value.is_floating_point() or value.dtype == torch.uint8):
        return []
    clips = value.detach().cpu().reshape(-1, *value.shape[-4:])
    layout = hints.layout or _layout_of(clips)
    if layout is None:
        return []
    clips = Output.checked("float", layout, 0, 1).frames_first(clips)
    if clips.shape[2] not in (1, 3) or min(clips.shape[3:]) < _SMALLEST_SIDE:
        return []
    clips = clips.expand(-1, -1, 3, -1, -1)
    if clips.is_floating_point():
        clips = _pixels(clips.float().nan_to_num(0, 0, 0), hints.statistics)
    return [to_images(clip) for clip in clips]


def _layout_of(clips: torch.Tensor) -> str | None:
    """Guess the order of the axes after the first. Height is taken to come before width."""
    sizes = list(clips.shape[1:])
    candidates = list(_axes_of_size(sizes, 3)) or list(_axes_of_size(sizes, 1))
    if not candidates:
        return None
    # With three frames of three channels, it is the channels whose levels differ more.
    channels = max(candidates, key=lambda axis: _spread_of_levels(clips, axis + 1))
    del sizes[channels]
    time = sizes.index(min(sizes))
    if 2 * sizes[time] > sorted(sizes)[1]:
        time = 0
    axes = ["H", "W"]
    axes.insert(time, "T")
    axes.insert(channels, "C")
    return " ".join(axes)


def _axes_of_size(sizes: list[int], size: int) -> Iterator[int]:
    return (axis for axis, length in enumerate(sizes) if length == size)


def _spread_of_levels(clips: torch.Tensor, axis: int) -> float:
    levels = torch.stack([part.float().mean() for part in clips.unbind(axis)])
    return float(levels.max() - levels.min())


def _pixels(clips: torch.Tensor, statistics: Statistics | None) -> torch.Tensor:
    """Undo the normalisation of `(views, T, 3, H, W)`, or else stretch it to the full range."""
    statistics = statistics or _statistics_of(clips)
    if statistics is None:
        return (clips - clips.min()) / (clips.max() - clips.min()).clamp(min=1e-9) * 255
    return _levels(clips, statistics).clamp(0, 255)


def _levels(clips: torch.Tensor, statistics: Statistics) -> torch.Tensor:
    mean, std = (torch.tensor(x, device="cpu").reshape(-1, 1, 1) for x in statistics)
    return (clips * std + mean) * 255


def _statistics_of(clips: torch.Tensor) -> Statistics | None:
    """Return the usual statistics that give whole grey levels, or else those whose range fits."""
    pixels = clips.movedim(2, 0).reshape(3, 1, -1)
    chosen = np.random.default_rng(0).integers(pixels.shape[-1], size=_PIXELS_TRIED)
    pixels = pixels[..., torch.from_numpy(chosen)]

    def share(statistics: Statistics, tolerance: float) -> float:
        levels = _levels(pixels, statistics)
        is_near = (levels - levels.round().clamp(0, 255)).abs() <= tolerance
        return float(is_near.float().mean())

    # Erasing fills a part of a clip with noise, so not every value need be a level.
    best = max(_USUAL, key=lambda statistics: share(statistics, 0.01))
    if share(best, 0.01) > 0.6:
        return best
    # Mixup, scaling as floats and half precision all leave values between the levels.
    return next((x for x in _NARROWEST_FIRST if share(x, 2) > 0.99), None)
