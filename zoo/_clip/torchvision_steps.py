"""Records the flips, crops, pads and resizes of torchvision's v2, so that fields can follow.

A transform runs as it always does, with its own draws and its own pixels. Classes are recognised by
their names, so torchvision is never imported here.
"""

from collections.abc import Callable
from copy import copy
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import torch

from zoo_core import View

_CONTAINERS = {"Compose", "RandomApply", "RandomChoice", "RandomOrder"}
_RESIZES = {"Resize", "RandomResize", "RandomShortestSize", "ScaleJitter"}
_CROPS = {"CenterCrop", "RandomCrop", "RandomResizedCrop"}
_PADS = {"Pad", "RandomZoomOut"}
_GEOMETRY = {"RandomHorizontalFlip", "RandomVerticalFlip", *_CROPS, *_PADS, *_RESIZES}
_COLOURS = {
    "ColorJitter", "GaussianBlur", "GaussianNoise", "Grayscale", "Identity", "JPEG", "Normalize",
    "RandomAdjustSharpness", "RandomAutocontrast", "RandomChannelPermutation", "RandomEqualize",
    "RandomErasing", "RandomGrayscale", "RandomInvert", "RandomPhotometricDistort",
    "RandomPosterize", "RandomSolarize", "ToDtype",
}  # fmt: skip


def is_understood(transform: Any) -> bool:
    """Whether it is torchvision's, and `recording` sees every way in which it moves pixels."""
    name = _class_name(transform)
    if name in _CONTAINERS:
        return all(map(is_understood, transform.transforms))
    if name == "RandomCrop" and not (transform.padding or transform.pad_if_needed):
        return True
    return (name in _GEOMETRY and _pads_plainly(transform)) or name in _COLOURS


def recording(transform: Any, moves: list[View]) -> Callable[..., Any]:
    """Return an equal transform that appends a view to `moves` for each of its moves."""
    name = _class_name(transform)
    if name not in _CONTAINERS and name not in _GEOMETRY:
        return transform  # type: ignore[no-any-return]
    # Threads share the user's object, so only a copy is changed.
    twin: Callable[..., Any] = copy(transform)
    if name in _CONTAINERS:
        vars(twin)["transforms"] = [recording(inner, moves) for inner in transform.transforms]
    else:
        vars(twin)["transform"] = partial(_apply_and_record, transform, moves)
    return twin


def _class_name(transform: Any) -> str:
    """Return the name of a class of torchvision's v2, from release 0.21 on, or else `""`."""
    kind = type(transform)
    if kind.__module__.startswith("torchvision.transforms.v2.") and hasattr(kind, "make_params"):
        return kind.__name__
    return ""


def _apply_and_record(
    transform: Any, moves: list[View], frames: Any, params: dict[str, Any]
) -> Any:
    result = transform.transform(frames, params)
    if isinstance(frames, torch.Tensor):
        view = _view_of(transform, params, frames, *result.shape[-2:])
        if view is not None:
            moves.append(view)
    return result


def _pads_plainly(transform: Any) -> bool:
    """Whether it pads with a colour, if at all. No view can repeat or mirror the frame's edge."""
    return getattr(transform, "padding_mode", "constant") == "constant"


def _view_of(
    transform: Any, params: dict[str, Any], frames: torch.Tensor, height: int, width: int
) -> View | None:
    """Return what a transform did to give this size, or `None` if no view can describe that."""
    name, whole = _class_name(transform), View.whole(*frames.shape[-2:])
    if name == "RandomHorizontalFlip":
        return whole.flipped()
    if name == "RandomVerticalFlip":
        return replace(whole, upside_down=True)
    if name in _RESIZES:
        return whole.scaled(height, width)
    if name == "CenterCrop":
        top, left = map(_centre_offset, whole.shape, (height, width))
    elif name in _PADS or params.get("needs_pad"):
        if not _pads_plainly(transform):
            return None
        # Padding is one number, two for the sides, or four. Each form starts with left and top.
        padding = np.resize(params.get("padding") or transform.padding, 2)
        top, left = params.get("top", 0) - padding[1], params.get("left", 0) - padding[0]
    else:
        crop = whole.cropped(params["top"], params["left"], params["height"], params["width"])
        return crop.scaled(height, width)
    if min(top, left) >= 0 and top + height <= whole.shape[0] and left + width <= whole.shape[1]:
        return whole.cropped(top, left, height, width)
    return whole.padded(-top, -left, height, width, _fill(transform, frames))


def _centre_offset(side: int, crop: int) -> int:
    """Return where `CenterCrop` starts. That is before the frame if it has to pad."""
    return round((side - crop) / 2) if crop <= side else -((crop - side) // 2)


def _fill(transform: Any, frames: torch.Tensor) -> Any:
    """Return the colour for the padding of a second video, which is uint8 at that point."""
    fill = getattr(transform, "fill", 0)
    is_a_colour = isinstance(fill, int | float | list | tuple)
    return fill if is_a_colour and frames.dtype == torch.uint8 else 0
