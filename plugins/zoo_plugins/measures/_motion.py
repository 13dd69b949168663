"""The measure `motion`.

A shot is cut into windows, and each window into steps over which the image changes about as much
as a shift by one pixel changes it. So a step is long in slow motion, and one frame in fast motion.
Optical flow is costly, and is computed for one step of each window. The other steps count in
proportion to their change, which is none for a repeated frame.
"""

import math
from itertools import pairwise
from typing import Any, NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from zoo_kit.measures import Shot
from zoo_kit.readers import Pixels

Floats = NDArray[np.float32]

_WINDOW_SECONDS, _MOST_WINDOWS = 0.8, 16
_RUN = 8
_LEAST_SIDE = 48
"""Smaller images are padded, as OpenCV's flow needs room for its pyramid."""
_PATCH = (9, 9)
_NOISE = 6
"""The most that noise and lossy coding are taken to change a patch, in levels of luma."""
_ROUNDING = 1 / 12
"""The variance that rounding to whole levels adds."""


class _Step(NamedTuple):
    first: Pixels
    last: Pixels
    change: float


def motion(shot: Shot) -> dict[str, float]:
    """The mean optical flow, in short sides of the frame per second."""
    distance = seconds = 0.0
    for first, last in _windows(shot.times):
        thumbnails = shot.thumbnails[first : last + 1]
        distance += _distance([np.asarray(cv2.cvtColor(x, cv2.COLOR_RGB2GRAY)) for x in thumbnails])
        seconds += float(shot.times[last] - shot.times[first])
    if seconds <= 0:
        return {"motion": 0.0}
    # Thumbnails lose a pixel or two along a bar, so the other axis gives their scale.
    size = shot.frames[0].shape[:2]
    scale = max(small / full for small, full in zip(shot.thumbnails.shape[1:3], size))
    return {"motion": distance / seconds / (scale * min(size))}


def _windows(times: NDArray[np.float64]) -> list[tuple[int, int]]:
    """Return the first and the last thumbnail of each window. No frame between those is missing."""
    gaps = np.diff(times)
    is_in_runs = len(gaps) > 2 * _RUN and np.median(gaps[_RUN - 1 :: _RUN]) > 4 * np.median(gaps)
    if is_in_runs:
        shares = (np.arange(_MOST_WINDOWS) + 0.5) / _MOST_WINDOWS
        runs = np.unique((shares * (len(times) // _RUN)).astype(int)).tolist()
        # Six intervals hold whole cycles of frames that are shown two or three times.
        return [(run * _RUN, run * _RUN + 6) for run in runs]
    count = min(math.ceil((times[-1] - times[0]) / _WINDOW_SECONDS), _MOST_WINDOWS)
    edges = np.linspace(0, len(gaps), count + 1).round().astype(int)
    return list(pairwise(np.unique(edges).tolist()))


def _distance(images: list[Pixels]) -> float:
    """How far the mean pixel travels over consecutive images."""
    steps = sorted(_steps(images), key=lambda step: step.change)
    totals = np.cumsum([step.change for step in steps])
    if not totals[-1]:
        return 0.0
    typical = steps[int(np.searchsorted(totals, totals[-1] / 2))]
    return _mean_flow(typical.first, typical.last) * float(totals[-1]) / typical.change


def _steps(images: list[Pixels]) -> list[_Step]:
    first = images[0]
    enough = math.hypot(cv2.norm(first[1:], first[:-1]), cv2.norm(first[:, 1:], first[:, :-1]))
    steps = []
    for image in images[1:]:
        change = cv2.norm(first, image)
        if change >= enough or image is images[-1]:
            steps.append(_Step(first, image, change))
            first = image
    return steps


def _mean_flow(first: Pixels, last: Pixels) -> float:
    """The mean length of the flow, over the parts that have the texture to show it."""
    flow = _flow(first, last)
    across, down = (np.ascontiguousarray(flow[..., axis]) for axis in range(2))
    before, after = first.astype(np.float32), last.astype(np.float32)
    height, width = first.shape
    columns = across + np.arange(width, dtype=np.float32)
    rows = down + np.arange(height, dtype=np.float32)[:, None]
    moved_back = cv2.remap(after, columns, rows, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)

    texture = _local_variance(before)
    weights = np.clip(texture, 0, texture.mean() / 4)
    if not weights.any():
        return 0.0
    weights /= weights.sum()

    # Noise has a flow too, but one that explains little of the difference between the images.
    difference = _local_variance(after - before)
    is_explained = difference > 3 * _local_variance(moved_back - before) + _ROUNDING
    is_large = difference > _NOISE**2 + texture / 2
    moving = weights * (is_explained | is_large)
    if moving.sum() > 1 / 4:  # The camera moves, and with it the parts that show it less clearly.
        moving = weights
    return float((cv2.magnitude(across, down) * moving).sum())


def _flow(first: Pixels, last: Pixels) -> Floats:
    height, width = first.shape
    padding = [(0, max(_LEAST_SIDE - side, 0)) for side in (height, width)]
    padded = [np.pad(image, padding, mode="edge") for image in (first, last)]
    search = cv2.DISOpticalFlow.create(cv2.DISOPTICAL_FLOW_PRESET_ULTRAFAST)
    search.setFinestScale(0)
    search.setPatchStride(6)
    guess = np.empty((*padded[0].shape, 2), np.float32)
    guess[:] = _shift(*padded)
    flow = np.asarray(search.calc(padded[0], padded[1], guess), np.float32)
    return flow[:height, :width]


def _shift(first: Pixels, last: Pixels) -> tuple[float, float]:
    """Find a shift of the whole image that is too far for the flow's own search, or else none."""
    small = [cv2.pyrDown(image) - np.float32(cv2.mean(image)[0]) for image in (first, last)]
    window = cv2.createHanningWindow(small[0].shape[::-1], cv2.CV_32F)
    (across, down), peak = cv2.phaseCorrelate(small[0], small[1], window)
    if peak < 0.3 or math.hypot(across, down) < 2:
        return 0, 0
    return 2 * across, 2 * down


def _local_variance(image: NDArray[Any]) -> NDArray[Any]:
    mean = cv2.blur(image, _PATCH)
    return np.asarray(cv2.blur(image * image, _PATCH) - mean * mean).clip(min=0)
