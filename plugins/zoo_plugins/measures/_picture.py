"""Measures of a shot's single frames."""

import math

import cv2
import numpy as np
from numpy.typing import NDArray

from zoo_kit.measures import Shot
from zoo_kit.readers import Pixels

_LUMA = np.array([0.299, 0.587, 0.114]) / 255
_MOST_THUMBNAILS = 64
_SIDE = 216
"""The short side that sharpness is measured at, so that it does not follow the resolution."""
_BLUR = 9
"""The width of the blur that a frame is compared with, in pixels at that size."""


def brightness(shot: Shot) -> dict[str, float]:
    """The mean luma, from 0 to 1."""
    step = math.ceil(len(shot.thumbnails) / _MOST_THUMBNAILS)
    colours = [cv2.mean(thumbnail)[:3] for thumbnail in shot.thumbnails[::step]]
    return {"brightness": min(float(np.mean(colours, axis=0) @ _LUMA), 1.0)}


def sharpness(shot: Shot) -> dict[str, float]:
    """How much steeper the gradients are than they would be after a fixed blur; 1 is twice.

    A frame that is blurred already has little to lose, and gets 0. Contrast cancels out.
    """
    before = after = 0.0
    for frame in shot.spread(max(2, len(shot.frames) // 4)):
        luma = _small_luma(frame)
        before += _gradient_energy(luma)
        after += _gradient_energy(np.asarray(cv2.blur(luma, (_BLUR, _BLUR))))
    if not after:
        return {"sharpness": 0.0}
    return {"sharpness": max(math.sqrt(before / after) - 1, 0.0)}


def _small_luma(frame: Pixels) -> NDArray[np.float32]:
    luma = cv2.cvtColor(frame, cv2.COLOR_RGB2GRAY)
    while min(luma.shape) >= 2 * _SIDE:  # Halving is much faster than scaling by other factors.
        height, width = (side // 2 for side in luma.shape)
        even = luma[: 2 * height, : 2 * width]
        luma = cv2.resize(even, (width, height), interpolation=cv2.INTER_AREA)
    # The second limit keeps a thin strip from becoming huge.
    scale = min(_SIDE / min(luma.shape), 8 * _SIDE / max(luma.shape))
    size = [math.ceil(side * scale) for side in luma.shape[::-1]]
    method = cv2.INTER_AREA if scale <= 1 else cv2.INTER_CUBIC
    return np.asarray(cv2.resize(luma.astype(np.float32), size, interpolation=method))


def _gradient_energy(luma: NDArray[np.float32]) -> float:
    """The sum of the squared gradients, away from the border, which often has a dark line."""
    margin = min(_BLUR // 2, min(luma.shape) // 4)
    luma = luma[margin : luma.shape[0] - margin, margin : luma.shape[1] - margin]
    across = cv2.norm(luma[:, 1:], luma[:, :-1], cv2.NORM_L2SQR)
    down = cv2.norm(luma[1:], luma[:-1], cv2.NORM_L2SQR)
    return across + down
