"""Records the flips, crops and resizes of torchvision's v2 transforms, so that fields can follow.

A transform runs as it always does, with its own draws and its own pixels. Classes are recognised by
their names, so torchvision is never imported here.
"""

from collections.abc import Callable
from copy import copy
from dataclasses import replace
from functools import partial
from typing import Any

import torch

from zoo_core import View

_CONTAINERS = {"Compose", "RandomApply", "RandomChoice", "RandomOrder"}
_RESIZES = {"Resize", "RandomResize", "RandomShortestSize", "ScaleJitter"}
_CROPS = {"CenterCrop", "RandomCrop", "RandomResizedCrop"}
_GEOMETRY = {"RandomHorizontalFlip", "RandomVerticalFlip", *_CROPS, *_RESIZES}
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
    if name == "RandomCrop":
        return not (transform.padding or transform.pad_if_needed)
    return name in _GEOMETRY or name in _COLOURS


def recording(transform: Any, moves: list[View]) -> Callable[..., Any]:
    """Return an equal transform that appends a view to `moves` for each flip, crop and resize."""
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
        whole = View.whole(*frames.shape[-2:])
        view = _view_of(_class_name(transform), params, whole, *result.shape[-2:])
        if view is not None:
            moves.append(view)
    return result


def _view_of(
    name: str, params: dict[str, Any], whole: View, height: int, width: int
) -> View | None:
    """Return what a transform did to give this size, or `None` if it padded, as no view can."""
    if name == "RandomHorizontalFlip":
        return whole.flipped()
    if name == "RandomVerticalFlip":
        return replace(whole, upside_down=True)
    if name in _RESIZES:
        return whole.scaled(height, width)
    if name == "CenterCrop":
        spare_rows, spare_columns = whole.shape[0] - height, whole.shape[1] - width
        if min(spare_rows, spare_columns) < 0:
            return None
        return whole.cropped(round(spare_rows / 2), round(spare_columns / 2), height, width)
    if params.get("needs_pad"):
        return None
    crop = whole.cropped(params["top"], params["left"], params["height"], params["width"])
    return crop.scaled(height, width)
