"""Colour jitter, blur, grayscale and solarize, as passes over uint8 pixels.

They go frame by frame, so that every pass after the first finds its pixels in the CPU's cache.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Annotated, Any, Self, TypeVar

import cv2
import numpy as np
import torch
from numpy.typing import NDArray

from zoo_kit import check
from zoo_kit.check import NonNegative, Probability, Rule

T = TypeVar("T")
Frame = NDArray[Any]
"""uint8 RGB, `(H, W, 3)`."""
Adjustment = tuple[Callable[[Frame, float, Frame], Frame], float]
"""A function that writes a changed frame into `out` and returns that, and the change's amount."""
Kernel = NDArray[np.float64]

_LUMA = np.array([0.299, 0.587, 0.114])
_NEGLIGIBLE_WEIGHT = 1e-3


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
        count = 1 if self.consistent else len(frames)
        return map_frames(_jitter, frames, [self._draw(rng) for _ in range(count)])

    def without_randomness(self) -> None:
        return None

    def _draw(self, rng: np.random.Generator) -> list[Adjustment]:
        spreads = {
            scale_brightness: self.brightness,
            scale_contrast: self.contrast,
            scale_saturation: self.saturation,
        }
        adjustments: list[Adjustment] = []
        for adjust, spread in spreads.items():
            if spread:
                adjustments.append((adjust, rng.uniform(max(0, 1 - spread), 1 + spread)))
        if self.hue:
            adjustments.append((_turn_hue, rng.uniform(-self.hue, self.hue)))
        return [adjustments[position] for position in rng.permutation(len(adjustments))]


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
        return map_frames(_blur, frames, [_blur_passes(sigma) for sigma in sigmas])

    def without_randomness(self) -> Self | None:
        is_fixed = self.p == 1 and self.radius_min == self.radius_max
        return self if is_fixed else None


@dataclass(frozen=True, kw_only=True)
class Grayscale:
    """With probability `p`, gives every channel the pixel's luma."""

    p: Probability = 0.1
    moves_pixels = False
    scale_invariant = True

    def __call__(self, frames: torch.Tensor, rng: np.random.Generator) -> torch.Tensor:
        if rng.random() >= self.p:
            return frames
        return map_frames(scale_saturation, frames, [0.0])

    def without_randomness(self) -> Self | None:
        return self if self.p == 1 else None


@dataclass(frozen=True, kw_only=True)
class Solarize:
    """With probability `p`, inverts the values from `threshold` up."""

    p: Probability = 0.5
    threshold: Annotated[float, Rule(check.number, most=256)] = 128
    moves_pixels = False
    scale_invariant = True

    def __call__(self, frames: torch.Tensor, rng: np.random.Generator) -> torch.Tensor:
        if rng.random() >= self.p:
            return frames
        return map_frames(solarize, frames, [self.threshold])

    def without_randomness(self) -> Self | None:
        return self if self.p == 1 else None


def as_uint8(frames: torch.Tensor) -> torch.Tensor:
    """Round pixel values from 0 to 255, if they are floats."""
    if frames.dtype == torch.uint8:
        return frames
    return frames.round().clamp(0, 255).to(torch.uint8)


def map_frames(
    function: Callable[[Frame, T, Frame], Frame], frames: torch.Tensor, draws: Sequence[T]
) -> torch.Tensor:
    """Call `function(frame, draw, out)` on each frame, with a draw for each frame or one for all.

    The result is uint8 `(T, C, H, W)`, with the channels last in memory.
    """
    frames = as_uint8(frames)
    count, channels, height, width = frames.shape
    rgb = frames.expand(count, 3, height, width).numpy()  # A grey clip has one channel.
    result = np.empty((count, height, width, 3), np.uint8)
    for number, planes in enumerate(rgb):
        is_packed = planes.strides[0] == 1
        frame = planes.transpose(1, 2, 0) if is_packed else cv2.merge(list(planes))
        function(frame, draws[number % len(draws)], result[number])
    return torch.from_numpy(result).permute(0, 3, 1, 2)[:, :channels]


def _jitter(frame: Frame, adjustments: list[Adjustment], out: Frame) -> Frame:
    if not adjustments:
        out[:] = frame
    for adjust, amount in adjustments:
        frame = adjust(frame, amount, out)
    return out


def scale_brightness(frame: Frame, factor: float, out: Frame) -> Frame:
    return cv2.convertScaleAbs(frame, out, factor)


def scale_contrast(frame: Frame, factor: float, out: Frame) -> Frame:
    """Scale each value's distance from the frame's mean grey."""
    grey = _LUMA @ cv2.sumElems(frame)[:3] / math.prod(frame.shape[:2])
    # OpenCV 4 takes a much slower path for a matrix that is exactly diagonal.
    matrix = factor * np.eye(3, 4) + 1e-6
    matrix[:, 3] = (1 - factor) * grey
    return cv2.transform(frame, matrix, out)


def scale_saturation(frame: Frame, factor: float, out: Frame) -> Frame:
    """Scale each value's distance from its own pixel's grey."""
    return cv2.transform(frame, factor * np.eye(3) + (1 - factor) * _LUMA, out)


def solarize(frame: Frame, threshold: float, out: Frame) -> Frame:
    """Invert the values from `threshold` up."""
    _, mask = cv2.threshold(frame, math.ceil(threshold) - 1, 255, cv2.THRESH_BINARY)
    return cv2.bitwise_xor(frame, mask, out)


def _turn_hue(frame: Frame, turn: float, out: Frame) -> Frame:
    """Turn HSV's hue by a share of the circle. Going through 8-bit HSV would cost up to 6 levels.

    A third of a turn only rotates the channels. Within the sixth of a turn that remains, each
    channel moves towards the one behind it on the circle, by at most `step`. It starts to rise
    only when the channel ahead has fallen to its level, and to fall when that has risen to it.
    """
    thirds = round(3 * turn)
    sixths = 6 * turn - 2 * thirds
    channels = np.array(cv2.split(frame))
    step = cv2.convertScaleAbs(np.ptp(channels, axis=0), alpha=abs(sixths))
    ahead, behind = ([1, 2, 0], [2, 0, 1]) if sixths > 0 else ([2, 0, 1], [1, 2, 0])

    # These are each channel's distances below and above the one ahead. One of the two is zero.
    neighbours = channels[ahead]
    larger = np.maximum(channels, neighbours)
    below = larger - channels
    above = larger - neighbours
    channels += np.minimum(step - np.minimum(step, below), above[behind])
    channels -= np.minimum(step - np.minimum(step, above), below[behind])
    return cv2.merge([channels[(number - thirds) % 3] for number in range(3)], out)


def _blur_passes(sigma: float) -> list[Kernel]:
    """Return kernels that blur by `sigma` one after the other. They are Pillow's three boxes."""
    variance = sigma**2 / 3
    radius = int((math.sqrt(12 * variance + 1) - 1) / 2)
    width = 2 * radius + 1
    # The two ends of a box have the fractional weight that makes its variance exact.
    lacking = variance - radius * (radius + 1) / 3
    end = width * lacking / (2 * ((radius + 1) ** 2 - variance))
    box = np.array([end, *[1] * width, end]) / (width + 2 * end)
    if radius:
        return [box] * 3
    joined = np.convolve(np.convolve(box, box), box)
    joined = (joined + joined[::-1]) / 2  # OpenCV is three times as fast with exact symmetry.
    joined = joined[joined > _NEGLIGIBLE_WEIGHT]
    return [joined / joined.sum()]


def _blur(frame: Frame, passes: list[Kernel], out: Frame) -> Frame:
    # Pillow repeats the border in each pass. For its narrowest boxes, that is mirroring it once.
    border = cv2.BORDER_REFLECT if len(passes) == 1 else cv2.BORDER_REPLICATE
    *earlier, last = passes
    for kernel in earlier:
        frame = cv2.sepFilter2D(frame, -1, kernel, kernel, borderType=border)
    return cv2.sepFilter2D(frame, -1, last, last, out, borderType=border)
