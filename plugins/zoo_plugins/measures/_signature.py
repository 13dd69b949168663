"""A shot's signature: a tiny image of how it looks, and a few curves of how that changes."""

import base64
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from zoo_kit.measures import Shot
from zoo_kit.readers import Pixels

Floats = NDArray[np.floating[Any]]

GRID, CURVES, SAMPLES = 6, 12, 24
SIGNATURE = np.dtype(
    [
        ("look", "u1", (GRID * GRID * 3,)),  # The mean RGB image.
        ("curves", "i1", (SAMPLES, CURVES)),  # At even times over the shot, around their means.
        ("unit", "<f4"),  # The levels of brightness that one step of a curve stands for.
        ("gap", "<f4"),  # The longest time between two frames that were looked at.
    ]
)

# A curve is a sum of the tiny image's values with random signs, so it follows a change anywhere in
# the frame. Unlike `Generator`, `RandomState` gives the same numbers in every version of NumPy.
SIGNS = np.random.RandomState(0).choice([-1, 1], (GRID * GRID, CURVES)).repeat(3, 0)
SIGNS = (SIGNS * np.tile([[1], [1], [1]], (GRID * GRID, 1)) / (3 * GRID)).astype(np.float32)

_MOST_THUMBNAILS = 56
_NEARLY_STILL = 1.0


def signature(shot: Shot) -> str:
    chosen = np.linspace(0, len(shot.times) - 1, min(len(shot.times), _MOST_THUMBNAILS))
    numbers = chosen.round().astype(int)
    images = _tiny([shot.thumbnails[number] for number in numbers])
    times = shot.times[numbers]
    gap = np.diff(times, append=shot.duration).max()
    images = _smoothing(times, shot.duration) @ images
    look = images.mean(0)
    curves = (images - look) @ SIGNS
    if curves.std() < _NEARLY_STILL:
        # Only its look tells such a shot from others, and frames are cropped more exactly.
        frame = shot.frames[len(shot.frames) // 2]
        step = max(min(frame.shape[:2]) // 120, 1)
        look += _tiny([frame[::step, ::step]])[0] - images[SAMPLES // 2]
    unit = max(np.abs(curves).max() / 127, 1e-4)
    fields = look.round().clip(0, 255), (curves / unit).round(), unit, gap
    return base64.b64encode(np.array(fields, SIGNATURE).tobytes()).decode()


def parsed(texts: Sequence[str]) -> NDArray[np.void]:
    """Turn signatures into records of the type `SIGNATURE`."""
    return np.frombuffer(b"".join(map(base64.b64decode, texts)), SIGNATURE)


def _tiny(frames: Sequence[Pixels]) -> Floats:
    """Blur and shrink each frame to a flat image of `GRID` by `GRID` pixels."""
    height, width = frames[0].shape[:2]
    rows = np.stack([_blur(height) @ frame.reshape(height, -1).astype("f4") for frame in frames])
    return (_blur(width) @ rows.reshape(-1, width, 3)).reshape(len(frames), -1)


@lru_cache(64)
def _blur(side: int) -> Floats:
    """The weights `(GRID, side)`. They fade towards the edges, where some of a bar may be left."""
    places = (np.arange(side) + 0.5) / side
    centres = (np.arange(GRID)[:, None] + 0.5) / GRID
    weights = np.exp(-0.5 * ((places - centres) * GRID / 0.35) ** 2)
    weights *= np.minimum(np.minimum(places, 1 - places) * 12, 1) ** 2
    return (weights / weights.sum(1, keepdims=True)).astype(np.float32)


def _smoothing(times: Floats, duration: float) -> Floats:
    """The weights that turn values at `times` into `SAMPLES` smooth ones, evenly spread."""
    step = max(duration, 1e-6) / SAMPLES
    middles = times + (duration - times[-1]).clip(0, np.diff(times).min(initial=duration)) / 2
    distances = (middles - (np.arange(SAMPLES)[:, None] + 0.5) * step) ** 2
    width = max(0.6 * step, 0.04)
    weights = np.exp(-0.5 * (distances - distances.min(1, keepdims=True)) / width**2)
    return weights / weights.sum(1, keepdims=True)
