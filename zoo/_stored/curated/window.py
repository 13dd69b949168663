"""What shot detection knows of a few seconds of frames, and how it compares two of them."""

from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from zoo_kit.readers import Pixels

Mask = NDArray[np.bool_]
Numbers = NDArray[np.intp]
Series = NDArray[np.float64]

BLANK = 1.0
"""The contrast below which a frame shows nothing."""
NEW_SCENE = 0.5
"""The novelty from which two frames show different scenes."""
LONGEST_SECONDS = 2.4
"""The longest dissolve, and the longest half of a fade."""
_NOISE_DETAIL = 0.5
_SIDES = 16, 80
"""The limits on half of the sides of a frame's image. Optical flow needs some room."""


class Frame(NamedTuple):
    """A frame in small. All levels run from 0 to 255."""

    time: float
    image: Pixels
    """Half the size of the thumbnail."""
    coarse: Pixels
    """A quarter of that again, where noise and slight motion count for little."""
    change: float
    """The mean absolute difference from the frame before."""
    brightness: float
    peak: float
    contrast: float
    """The deviation from a flat image, with or without black bars."""
    detail: float
    """The energy of the finest texture, which motion keeps and a blend lowers."""


def described(thumbnail: Pixels, time: float, previous: Frame | None) -> Frame:
    height, width = (min(max(side // 4, _SIDES[0]), _SIDES[1]) for side in thumbnail.shape[:2])
    image = np.asarray(cv2.resize(thumbnail, (2 * width, 2 * height)), np.uint8)
    coarse = _halved(_halved(image))
    change = cv2.norm(image, previous.image, cv2.NORM_L1) / image.size if previous else 0.0
    grey = cv2.cvtColor(image, cv2.COLOR_RGB2GRAY).astype(np.float32)

    # A flat rectangle on black is the product of its rows' and its columns' means.
    rows, columns = cv2.reduce(grey, 1, cv2.REDUCE_AVG), cv2.reduce(grey, 0, cv2.REDUCE_AVG)
    brightness = cv2.mean(rows)[0]
    flat = np.asarray(rows * (columns / max(brightness, 1e-3)), np.float32)
    contrast = cv2.norm(grey, flat, cv2.NORM_L2) / grey.size**0.5

    # The straight edges of bars vanish in a derivative along both axes.
    across = grey[2:] - grey[:-2]
    detail = cv2.norm(across[:, 2:], across[:, :-2], cv2.NORM_L2SQR) / grey.size
    peak = cv2.norm(grey, cv2.NORM_INF)
    return Frame(time, image, coarse, change, brightness, peak, contrast, detail + _NOISE_DETAIL)


def _halved(image: Pixels) -> Pixels:
    return np.asarray(cv2.resize(image, (image.shape[1] // 2, image.shape[0] // 2)), np.uint8)


class Window:
    """Consecutive frames, with each of their numbers as an array."""

    def __init__(self, frames: Sequence[Frame]) -> None:
        self.frames = frames
        self.time = np.array([x.time for x in frames])
        self.change = np.array([x.change for x in frames])
        self.brightness = np.array([x.brightness for x in frames])
        self.peak = np.array([x.peak for x in frames])
        self.contrast = np.array([x.contrast for x in frames])
        self.detail = np.array([x.detail for x in frames])
        self._flow = cv2.DISOpticalFlow.create(cv2.DISOPTICAL_FLOW_PRESET_ULTRAFAST)
        self._flow.setFinestScale(0)
        self._flow.setGradientDescentIterations(8)

    def __len__(self) -> int:
        return len(self.frames)

    @cached_property
    def vectors(self) -> NDArray[np.float32]:
        """A row of a few hundred colour levels for each frame."""
        return np.stack([x.coarse for x in self.frames]).reshape(len(self), -1).astype(np.float32)

    def frames_in(self, seconds: float) -> int:
        """Return how many frames last that long, at the window's mean rate."""
        span = self.time[-1] - self.time[0]
        return round(float(seconds * (len(self) - 1) / span)) if span else 0

    def difference(self, first: int, second: int) -> float:
        """Return the mean absolute difference of two frames."""
        a, b = self.frames[first].image, self.frames[second].image
        return cv2.norm(a, b, cv2.NORM_L1) / a.size

    def mismatch(self, first: int, second: int, *, relit: bool = True) -> float:
        """Return the part of the difference left by motion and, if `relit`, a change of light."""
        gain = 1.0
        if relit:
            gain = (self.brightness[first] + 1) / (self.brightness[second] + 1)
            gain = min(max(gain, 2 / 3), 3 / 2)
        a = self.frames[first].image
        b = cv2.convertScaleAbs(self.frames[second].image, alpha=gain)
        greys = [cv2.cvtColor(x, cv2.COLOR_RGB2GRAY) for x in (a, b)]
        places = self._flow.calc(*greys, None)  # type: ignore[call-overload]
        places[..., 0] += np.arange(a.shape[1])
        places[..., 1] += np.arange(a.shape[0])[:, None]
        moved = cv2.remap(b, places, None, cv2.INTER_LINEAR, None, cv2.BORDER_REPLICATE)
        return float(cv2.norm(a, moved, cv2.NORM_L1) / a.size / gain**0.5)

    def novelty(self, first: int, second: int) -> float:
        """Return the mismatch as a share of the contrast. It is about 1 for unrelated scenes."""
        return self.mismatch(first, second) / float(self.contrast[[first, second]].mean() + 1)

    def correlation(self, first: int, second: int) -> float:
        """Return how alike the edges of two frames are, from -1 to 1, in any light."""
        halves = (_halved(self.frames[number].image) for number in (first, second))
        a, b = (cv2.Sobel(x, cv2.CV_32F, 1, 1) for x in halves)
        return float((a * b).sum() / (cv2.norm(a) * cv2.norm(b) + 1))
