"""Reads torchvision's weights and transformers' processors as presets, and imports neither."""

import re
from collections.abc import Callable
from dataclasses import replace
from enum import Enum
from typing import Any, Literal, NamedTuple

import numpy as np
import torch
from PIL import Image

from zoo._clip import components
from zoo._clip.components import steps_of
from zoo_core import OptionError, Preset
from zoo_core._errors import FrameTooSmall
from zoo_kit import check
from zoo_kit.check import Count, Positive, Size

_PILLOW_FILTERS = {1: "rgb-lanczos", 2: "rgb-bilinear", 3: "rgb-bicubic"}
_OTHER_STEPS = ("merge_size", "crop_pct", "image_grid_pinpoints", "do_flip_channel_order", "do_pad")
"""A processor that sets one of these does more than resize, crop and normalise."""
_USUAL_FPS = 30
_FRAMES_TRIED, _MOST_LEVELS_APART = 2, 1.5

Pair = tuple[int, int]


class _Pixels(NamedTuple):
    """What a checkpoint does to each frame."""

    resize: int | Pair | None
    """The short side, or the height and width."""
    interpolation: str
    crop: int | Pair | None
    rounding: str
    mean: tuple[float, ...]
    std: tuple[float, ...]
    layout: str

    def preset(self, crops: int, size: int | Pair | None, scale: int | None) -> Preset:
        resize, crop = scale or self.resize, size or self.crop
        if size and not scale:
            resize = self._resize_for(check.pair("size", size))
        elif scale and not crop and isinstance(self.resize, tuple):
            crop = self.resize
        if isinstance(resize, int) and crop and min(check.pair("size", crop)) > resize:
            raise OptionError(f"a crop of size={crop} does not fit in a short side of {resize}")
        steps: list[tuple[str, dict[str, Any]]] = []
        if resize:
            name = "resize" if isinstance(resize, tuple) else "short-side"
            steps.append((name, {"size": resize, "interpolation": self.interpolation}))
        if crop:
            name = "three-crop" if crops == 3 else "center-crop"
            steps.append((name, {"size": crop, "rounding": self.rounding}))
        elif crops == 3:
            raise check.no_effect("crops", "where the preset does not crop, and size is not given")
        return Preset(transform=steps, mean=self.mean, std=self.std, layout=self.layout)

    def _resize_for(self, size: Pair) -> int | Pair:
        """Return the resize that keeps its proportion to a crop of another size."""
        if not (self.resize and self.crop):
            return size if isinstance(self.resize, tuple) else max(size)
        factor = max(new / old for new, old in zip(size, check.pair("crop", self.crop)))
        height, width = (round(side * factor) for side in check.pair("resize", self.resize))
        return (height, width) if isinstance(self.resize, tuple) else height


def target_of(checkpoint: Any, *, trial: bool) -> Callable[..., Preset]:
    """Return the function that a plugin would register for this object."""
    if _are_weights(checkpoint):
        return _of_weights(checkpoint)
    if _is_video_classification(checkpoint):
        return _of_pixels(_torchvision_pixels(checkpoint))
    processor = _visual_processor(checkpoint)
    if processor is None:
        raise OptionError(
            "preset must be a name, a torchvision video weights object such as "
            f"R3D_18_Weights.DEFAULT, or a transformers processor, not {checkpoint!r:.80}"
        )
    pixels = _processor_pixels(processor)
    if trial and callable(processor) and not _agrees(pixels, processor):
        raise _cannot_follow(processor, "gives other pixels than its settings say")
    return _of_pixels(pixels)


def refuse_as_transform(transform: Any) -> None:
    """Refuse what belongs in `preset`. As a transform it would fail, or scramble the axes."""
    steps = [step.function for step in steps_of(transform)]
    # A later step may put torchvision's axes back in order. `func` is for an uncalled `transforms`.
    ends_in_preset = any(_is_video_classification(getattr(x, "func", x)) for x in steps[-1:])
    if ends_in_preset or any(map(_are_weights, steps)):
        raise OptionError("torchvision's video weights are no transform; pass preset=weights")
    if any(_is_from(x, "transformers") and _visual_processor(x) is not None for x in steps):
        raise OptionError("a transformers processor is no transform; pass preset=processor")


def _is_from(value: object, package: str) -> bool:
    return any(kind.__module__.partition(".")[0] == package for kind in type(value).__mro__)


def _are_weights(value: object) -> bool:
    return isinstance(value, Enum) and hasattr(value, "transforms") and hasattr(value, "meta")


def _is_video_classification(value: object) -> bool:
    kind = value if isinstance(value, type) else type(value)
    return kind.__name__ == "VideoClassification" and kind.__module__.startswith("torchvision.")


def _visual_processor(value: Any) -> Any:
    """Return the processor of frames that an object is or holds, or `None`."""
    held = (getattr(value, name, None) for name in ("video_processor", "image_processor"))
    return next((x for x in (*held, value) if hasattr(x, "do_resize")), None)


def _of_pixels(pixels: _Pixels) -> Callable[..., Preset]:
    def preset(
        *, crops: Literal[1, 3] = 1, size: Size | None = None, scale: Count | None = None
    ) -> Preset:
        return pixels.preset(crops, size, scale)

    return preset


# torchvision


def _of_weights(weights: Any) -> Callable[..., Preset]:
    transform = weights.transforms()
    # The weights state their frames, rate and clips only in prose.
    stated = dict(re.findall(r"(\w+)=(\d+(?:\.\d+)?)", weights.meta.get("_docs", "")))
    says_its_clips = {"clip_len", "frame_rate", "clips_per_video"} <= stated.keys()
    if not (_is_video_classification(transform) and says_its_clips):
        raise OptionError(
            f"preset takes the weights of torchvision's video models, and {weights} does not say "
            "which frames it wants; pass transform=weights.transforms() for an image model"
        )
    pixels = _torchvision_pixels(transform)
    length, count = int(stated["clip_len"]), int(stated["clips_per_video"])
    usual_stride = _USUAL_FPS / float(stated["frame_rate"])

    def preset(
        *,
        num_frames: Count = length,
        stride: Positive | None = usual_stride,
        target_fps: Positive | None = _USUAL_FPS,
        clips: Count = count,
        crops: Literal[1, 3] = 1,
        size: Size | None = None,
        scale: Count | None = None,
    ) -> Preset:
        name = "segments"
        frames: dict[str, Any] = {"num_frames": num_frames}
        if stride is not None:
            name = "torchvision"
            frames |= {"stride": stride, "target_fps": target_fps}
        return replace(
            pixels.preset(crops, size, scale),
            sampler=(name, frames | {"clips": clips}),
            train_sampler=(name, frames | {"random": True}),
        )

    return preset


def _torchvision_pixels(transform: Any) -> _Pixels:
    check.choice("interpolation of the weights", transform.interpolation.value, ["bilinear"])
    resize, crop = map(_side_or_pair, (transform.resize_size, transform.crop_size))
    mean, std = tuple(transform.mean), tuple(transform.std)
    return _Pixels(resize, "rgb-bilinear-aliased", crop, "nearest", mean, std, "C T H W")


def _side_or_pair(sides: list[int]) -> int | Pair:
    return sides[0] if len(sides) == 1 else check.pair("size", sides)


# transformers


def _processor_pixels(processor: Any) -> _Pixels:
    def setting(name: str) -> Any:
        return getattr(processor, name, None)

    owner = type(processor).__name__
    for name in filter(setting, _OTHER_STEPS):
        raise _cannot_follow(processor, f"sets {name}")
    resize = _size_in(owner, setting("size")) if setting("do_resize") else None
    crop = _size_in(owner, setting("crop_size")) if setting("do_center_crop") else None
    resample = int(setting("resample")) if resize and setting("resample") is not None else 2
    if resample not in _PILLOW_FILTERS:
        raise _cannot_follow(processor, f"sets resample to {resample}")
    interpolation = _PILLOW_FILTERS[resample]

    mean: tuple[float, ...] = (0, 0, 0)
    std: tuple[float, ...] = (1, 1, 1)
    if setting("do_normalize"):
        mean = check.channels("image_mean", setting("image_mean"))
        std = check.channels("image_std", setting("image_std"))
    # Its own rescaling becomes part of the statistics, which count in units of 255 levels.
    gain = 255 * (setting("rescale_factor") if setting("do_rescale") else 1)
    offset = 1 if setting("do_rescale") and setting("offset") else 0
    mean = tuple((x + offset) / gain for x in mean)
    std = tuple(x / gain for x in std)
    return _Pixels(resize, interpolation, crop, "down", mean, std, "T C H W")


def _agrees(pixels: _Pixels, processor: Any) -> bool:
    """Try both on some frames, as a processor's class may have steps that no setting shows."""
    rows, columns, channels = np.ogrid[:300, :400, :3]
    frame = (127 + 127 * np.sin(rows / 23 + channels) * np.cos(columns / 31)).astype(np.uint8)
    try:
        result = processor([Image.fromarray(frame)] * _FRAMES_TRIED, return_tensors="pt")
    except ValueError:  # It wants to choose among more frames.
        result = processor(np.stack([frame] * _FRAMES_TRIED), do_sample_frames=False)
    key = next((key for key in result if key.startswith("pixel_values")), None)
    ours, rng = torch.from_numpy(frame).permute(2, 0, 1)[None], np.random.default_rng(0)
    try:
        for name, options in pixels.preset(1, None, None).transform:
            ours = components.transform(name, **options)(ours, rng)
    except FrameTooSmall:
        return False
    theirs = torch.as_tensor(np.asarray(result[key])) if key else torch.empty(0)
    if theirs.shape[-3:] != ours.shape[-3:]:
        return False
    mean, std = (torch.tensor(x, device="cpu")[:, None, None] for x in (pixels.mean, pixels.std))
    return bool(((theirs * std + mean) * 255 - ours).abs().mean() < _MOST_LEVELS_APART)


def _cannot_follow(processor: Any, cause: str) -> OptionError:
    return OptionError(
        f"preset cannot follow {type(processor).__name__}, which {cause}; load with output='uint8' "
        "and call the processor on the frames, or for a language model use the dataset 'chat'"
    )


def _size_in(owner: str, size: Any) -> int | Pair:
    """Read a `SizeDict` or a plain dict as a short side, or as a height and a width."""
    items = size if isinstance(size, dict) else getattr(size, "__dict__", {})
    given = {name: value for name, value in items.items() if value is not None}
    if given.keys() == {"shortest_edge"}:
        return int(given["shortest_edge"])
    if given.keys() == {"height", "width"}:
        return int(given["height"]), int(given["width"])
    raise OptionError(
        f"preset needs a size with shortest_edge, or with height and width, and {owner} has {size}"
    )
