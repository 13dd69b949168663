"""RandAugment, with the 15 operations of timm's "increasing" set and Pillow's results."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Annotated

import cv2
import numpy as np
import torch

from zoo_core import OptionError, View
from zoo_kit import check
from zoo_kit.check import CountOrZero, NonNegative, Probability, Rule

from ._colour import Frame, map_frames, scale_brightness, scale_contrast, scale_saturation, solarize
from ._warp import FILL, Matrix, warp

_LARGEST_MAGNITUDE = 10
_LEVELS = np.arange(256)
_SMOOTH = np.array([[1, 1, 1], [1, 5, 1], [1, 1, 1]]) / 13
"""Pillow's filter of that name."""


def _autocontrast(frame: Frame, _: float, out: Frame) -> Frame:
    """Stretch each channel to the full range."""
    planes = cv2.split(frame)
    for plane in planes:
        low, high = int(plane.min()), int(plane.max())
        if low < high:
            scale = 255 / (high - low)
            table = np.clip(_LEVELS * scale - low * scale, 0, 255)
            cv2.LUT(plane, table.astype(np.uint8), plane)
    return cv2.merge(planes, out)


def _equalize(frame: Frame, _: float, out: Frame) -> Frame:
    """Flatten each channel's histogram. OpenCV's own `equalizeHist` is several levels off."""
    planes = cv2.split(frame)
    for plane in planes:
        counts = cv2.calcHist([plane], [0], None, [256], [0, 256]).ravel().astype(np.int64)
        darker = np.cumsum(counts) - counts
        step = darker[int(plane.max())] // 255
        if step:
            table = np.minimum((darker + step // 2) // step, 255)
            cv2.LUT(plane, table.astype(np.uint8), plane)
    return cv2.merge(planes, out)


def _invert(frame: Frame, _: float, out: Frame) -> Frame:
    return cv2.bitwise_not(frame, out)


def _posterize(frame: Frame, bits: float, out: Frame) -> Frame:
    np.bitwise_and(frame, 256 - 2 ** (8 - int(bits)), out)
    return out


def _solarize_add(frame: Frame, amount: float, out: Frame) -> Frame:
    """Add to the values under 128."""
    _, addend = cv2.threshold(frame, 127, amount, cv2.THRESH_BINARY_INV)
    return cv2.add(frame, addend, out)


def _scale_sharpness(frame: Frame, factor: float, out: Frame) -> Frame:
    """Scale each value's distance from the smoothed frame. The outermost pixels stay."""
    kernel = (1 - factor) * _SMOOTH
    kernel[1, 1] += factor
    cv2.filter2D(frame, -1, kernel, out)
    out[[0, -1]] = frame[[0, -1]]
    out[:, [0, -1]] = frame[:, [0, -1]]
    return out


def _factor(strength: float) -> float:
    return 1 + 0.9 * strength


def _rotation(strength: float, height: int, width: int) -> Matrix:
    angle = math.radians(30 * strength)
    turn = np.array([[math.cos(angle), -math.sin(angle)], [math.sin(angle), math.cos(angle)]])
    centre = np.array([width, height]) / 2
    return np.column_stack([turn, centre - turn @ centre])


_RECOLOURINGS: dict[
    str, tuple[Callable[[Frame, float, Frame], Frame], Callable[[float], float]]
] = {
    "autocontrast": (_autocontrast, abs),
    "equalize": (_equalize, abs),
    "invert": (_invert, abs),
    "posterize": (_posterize, lambda strength: 4 - int(4 * abs(strength))),
    "solarize": (solarize, lambda strength: 256 - int(256 * abs(strength))),
    "solarize-add": (_solarize_add, lambda strength: int(110 * abs(strength))),
    "saturation": (scale_saturation, _factor),
    "contrast": (scale_contrast, _factor),
    "brightness": (scale_brightness, _factor),
    "sharpness": (_scale_sharpness, _factor),
}
"""Each operation's pass over a frame, and its amount at a strength from −1 to 1."""

_WARPS: dict[str, Callable[[float, int, int], Matrix]] = {
    "rotate": _rotation,
    "shear-x": lambda strength, _, __: np.array([[1, 0.3 * strength, 0], [0, 1, 0]]),
    "shear-y": lambda strength, _, __: np.array([[1, 0, 0], [0.3 * strength, 1, 0]]),
    "translate-x": lambda strength, _, w: np.array([[1, 0, 0.45 * strength * w], [0, 1, 0]]),
    "translate-y": lambda strength, h, _: np.array([[1, 0, 0], [0, 1, 0.45 * strength * h]]),
}
"""For a strength, a height and a width, the map from the result's points to their sources."""

_OPERATIONS = (*_RECOLOURINGS, *_WARPS)


def _check_operations(name: str, value: object) -> None:
    if not isinstance(value, list | tuple) or not value:
        raise OptionError(f"{name} must be a list of names, such as ['rotate'], not {value!r}")
    for operation in value:
        check.choice("operation", operation, _OPERATIONS)


@dataclass(frozen=True, kw_only=True)
class RandAugment:
    """Draws `num_ops` of `ops` with replacement, and applies each with probability `p`.

    Each has a random sign and a magnitude from N(`magnitude`, `magnitude_std`), clipped to 0–10.
    """

    num_ops: CountOrZero = 4
    magnitude: Annotated[float, Rule(check.number, most=_LARGEST_MAGNITUDE)] = 7
    magnitude_std: NonNegative = 0.5
    p: Probability = 0.5
    ops: Annotated[Sequence[str], Rule(_check_operations)] = _OPERATIONS
    scale_invariant = True

    def __call__(self, frames: torch.Tensor, rng: np.random.Generator) -> torch.Tensor:
        return _apply(frames, self._draw(rng))

    def with_moves(
        self, frames: torch.Tensor, rng: np.random.Generator
    ) -> tuple[torch.Tensor, list[View]]:
        """Return the changed frames, and a view for each warp among the operations."""
        operations = self._draw(rng)
        shape = frames.shape[-2], frames.shape[-1]
        moves = []
        for name, strength in operations:
            if name in _WARPS:
                forward = cv2.invertAffineTransform(_WARPS[name](strength, *shape))
                moves.append(View.whole(*shape).warped(forward, shape, FILL))
        return _apply(frames, operations), moves

    def without_randomness(self) -> None:
        return None

    def _draw(self, rng: np.random.Generator) -> list[tuple[str, float]]:
        """Return the operations to apply, each with a strength from −1 to 1."""
        drawn = []
        for _ in range(self.num_ops):
            if rng.random() >= self.p:
                continue
            name = self.ops[int(rng.integers(len(self.ops)))]
            magnitude = rng.normal(self.magnitude, self.magnitude_std)
            strength = min(max(magnitude / _LARGEST_MAGNITUDE, 0.0), 1.0)
            drawn.append((name, strength if rng.random() < 0.5 else -strength))
        return drawn


def _apply(frames: torch.Tensor, operations: list[tuple[str, float]]) -> torch.Tensor:
    for name, strength in operations:
        if name in _WARPS:
            frames = warp(frames, _WARPS[name](strength, frames.shape[-2], frames.shape[-1]))
        else:
            function, amount = _RECOLOURINGS[name]
            frames = map_frames(function, frames, [amount(strength)])
    return frames
