"""A shot's signature: a tiny image of how it looks, and a few curves of how that changes."""

import base64
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from zoo_kit.measures import Shot
from zoo_kit.readers import Pixels

Floats = NDArray[np.floating[Any]]

GRID, CURVES, SAMPLES = 6, 12, 24
SIGNATURE = np.dtype(
    [
        ("look", "u1", (GRID * GRID, 3)),  # The mean RGB image.
        # Values at even times, around their means. A frozen shot has a finer grey image here.
        ("curves", "i1", (SAMPLES, CURVES)),
        ("unit", "<f4"),  # The levels of brightness in one step of a curve, or 0 if it is frozen.
        ("gap", "<f4"),  # The most seconds between two frames that were looked at.
    ]
)

# A curve is a sum of the tiny image's pixels with random signs, so it follows a change anywhere in
# the frame. Unlike `Generator`, `RandomState` gives the same numbers in every version of NumPy.
_SIGNS = np.random.RandomState(0).choice([-1, 1], (GRID * GRID, CURVES))
TO_CURVES = (_SIGNS.repeat(3, 0) / (3 * GRID)).astype(np.float32)

_THUMBNAILS_PER_SECOND, _THUMBNAILS = 6, (56, 128)
_FROZEN, _NEARLY_STILL = 0.12, 1.0
"""How far the curves stray from their means, in levels of brightness."""


def signature(shot: Shot) -> str:
    wanted = int(np.clip(shot.duration * _THUMBNAILS_PER_SECOND, *_THUMBNAILS))
    count = len(shot.times)
    numbers = np.linspace(0, count - 1, min(count, wanted)).round().astype(int)
    times = shot.times[numbers]
    images = _tiny([shot.thumbnails[number] for number in numbers])
    images = _smoothing(times, shot.duration) @ images
    look = images.mean(0)
    curves = (images - look) @ TO_CURVES
    change = curves.std()
    if change < _NEARLY_STILL:
        # Little but its look tells such a shot from others, and frames are cropped more exactly.
        frame = _reduced(shot.frames[len(shot.frames) // 2])
        look += _tiny([frame])[0] - images[SAMPLES // 2]
    if change < _FROZEN:
        grey = cv2.cvtColor(frame, cv2.COLOR_RGB2GRAY)
        detail = cv2.resize(grey, (SAMPLES, CURVES), interpolation=cv2.INTER_AREA)
        unit, curves = 0.0, detail.T - 128.0
    else:
        unit = np.abs(curves).max() / 127
        curves = (curves / unit).round()
    gap = np.diff(times, append=shot.duration).max()
    fields = look.reshape(-1, 3).round().clip(0, 255), curves, unit, gap
    return base64.b64encode(np.array(fields, SIGNATURE).tobytes()).decode()


def parsed(texts: Sequence[str]) -> NDArray[np.void]:
    """Turn signatures into records of the type `SIGNATURE`."""
    return np.frombuffer(b"".join(map(base64.b64decode, texts)), SIGNATURE)


def _reduced(frame: Pixels) -> Pixels:
    while min(frame.shape[:2]) > 300:
        frame = np.asarray(cv2.pyrDown(frame))
    return frame


def _tiny(frames: Sequence[Pixels]) -> Floats:
    """Blur and shrink each frame to a flat image of `GRID` by `GRID` pixels."""
    height, width = frames[0].shape[:2]
    rows = np.stack([_blur(height) @ frame.reshape(height, -1).astype("f4") for frame in frames])
    return np.reshape(_blur(width) @ rows.reshape(-1, width, 3), (len(frames), -1))


@lru_cache(64)
def _blur(side: int) -> Floats:
    """The weights `(GRID, side)`. They fade towards the edges, where some of a bar may be left."""
    places = (np.arange(side) + 0.5) / side
    centres = (np.arange(GRID)[:, None] + 0.5) / GRID
    weights = np.exp(-0.5 * ((places - centres) * GRID / 0.35) ** 2)
    weights *= np.minimum(np.minimum(places, 1 - places) * 12, 1) ** 2
    return np.asarray(weights / weights.sum(1, keepdims=True), np.float32)


def _smoothing(times: Floats, duration: float) -> Floats:
    """The weights that turn values at `times` into `SAMPLES` smooth ones, evenly spread."""
    step = max(duration, 1e-6) / SAMPLES
    middles = times + np.diff(times, append=duration).min() / 2
    distances = (middles - (np.arange(SAMPLES)[:, None] + 0.5) * step) ** 2
    width = max(0.6 * step, 0.04)
    weights = np.exp(-0.5 * (distances - distances.min(1, keepdims=True)) / width**2)
    return np.asarray(weights / weights.sum(1, keepdims=True))
