"""The measure `crop`.

Darkness alone makes no bar. A bar is flat black from the frame's border up to a straight and sudden
edge, where the image starts. Bars come in pairs, so a pair needs less evidence than a single bar.
"""

from collections.abc import Sequence
from typing import NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from zoo_kit.measures import Shot
from zoo_kit.readers import Pixels

Lines = NDArray[np.float32]
"""Luma `(lines, samples)`, with the line at the frame's border first."""

_FRAMES, _SAMPLES = 4, 96
_LEAST_SIDE, _LEAST_BAR = 16, 3
_BLACK, _GREY_BLACK = 3, 22
"""The highest level of true black, and of black whose limited range was taken for the full one."""
_FLAT = 1.5
"""How far a pixel of a bar may be from the bar's level."""
_RINGING = 16
"""How many lines of a bar lossy coding may disturb: one macroblock."""
_SOME, _MOST = 0.3, 0.6
"""The shares of an edge that must be seen for a pair of equal bars, and for any other bar."""


class _Bar(NamedTuple):
    size: int
    level: float
    seen: float
    """The share of its edge along which the image is brighter."""
    contrast: float


def crop(shot: Shot) -> dict[str, list[int]]:
    """The area inside black bars, as `[x0, x1, y0, y1]`."""
    frames = shot.spread(_FRAMES)
    left, right = _between_bars(frames, axis=1)
    top, bottom = _between_bars([frame[:, left:right] for frame in frames], axis=0)
    if bottom - top < len(frames[0]):  # Those bars hid a part of the others' edges.
        left, right = _between_bars([frame[top:bottom] for frame in frames], axis=1)
    return {"crop": [left, right, top, bottom]}


def _between_bars(frames: Sequence[Pixels], axis: int) -> tuple[int, int]:
    """Return where the image starts and stops along an axis."""
    length, breadth = frames[0].shape[axis], frames[0].shape[1 - axis]
    step = max(breadth // _SAMPLES, 1)
    sampled = [frame.swapaxes(0, axis)[:, step // 2 :: step] for frame in frames]
    is_black = [_is_black(np.stack([x[border] for x in sampled])) for border in (0, -1)]
    if min(length, breadth) < _LEAST_SIDE or not any(is_black):
        return 0, length
    lines = _mean_luma(frames, axis)
    first = _bar(lines) if is_black[0] else None
    last = _bar(lines[::-1]) if is_black[1] else None
    start, stop = _accepted(first, last), length - _accepted(last, first)
    if stop - start < length / 8:  # That is a line of text or a streak of light, and no image.
        return 0, length
    return start, stop


def _is_black(pixels: Pixels) -> bool:
    return bool((pixels <= _GREY_BLACK).mean(axis=(0, 1)).min() > 0.5)


def _mean_luma(frames: Sequence[Pixels], axis: int) -> Lines:
    """Sample each line at a few places. The mean over the frames has less noise than one frame."""
    size = [_SAMPLES, _SAMPLES]
    size[1 - axis] = frames[0].shape[axis]
    total = np.zeros(size[::-1], np.float32)
    for frame in frames:
        sampled = cv2.resize(frame, size, interpolation=cv2.INTER_NEAREST)
        total += cv2.cvtColor(sampled, cv2.COLOR_RGB2GRAY)
    return total.swapaxes(0, axis) / len(frames)


def _bar(lines: Lines) -> _Bar | None:
    """Find what may be a bar at the start of the lines."""
    level = float(np.median(lines[:2]))
    noise = float(np.median(np.abs(lines[:2] - level)))
    tolerance = _FLAT + 3 * noise
    differs = (np.abs(lines - level) > tolerance).mean(axis=1) > _SOME

    # A subtitle differs from the bar too, but only for a few lines.
    depth = max(len(lines) // 12, 4)
    (lasting,) = np.nonzero(np.convolve(differs, np.ones(depth), "valid") == depth)
    if not len(lasting):
        return None
    start = max(lasting[0] - 2, 1)
    near = lines[start - 1 : start + _RINGING + 2]
    rises = np.sqrt(np.abs(near - level)).mean(axis=1)
    size = int(start + np.diff(rises).argmax())
    if not _LEAST_BAR <= size < len(lines) - depth:
        return None

    outside, inside = lines[size - 3], lines[size + 2]
    beyond = lines[size + 2 : size + depth].mean(axis=0)
    # A vignette or a shadow goes on rising, and an outline starts elsewhere for each sample.
    step = inside - outside
    is_edge = (step > tolerance) & (step > (beyond - level) / 3) & (step > outside - level)
    if not is_edge.any():
        return None
    return _Bar(size, level, float(is_edge.mean()), float(np.median(step[is_edge])))


def _accepted(bar: _Bar | None, opposite: _Bar | None) -> int:
    """Return the size of a bar, or 0 if it may as well be a dark part of the scene."""
    if bar is None:
        return 0
    if opposite and abs(bar.level - opposite.level) <= _FLAT:
        is_centred = abs(bar.size - opposite.size) <= 4
        if min(bar.seen, opposite.seen) >= (_SOME if is_centred else _MOST):
            return bar.size
    if bar.level <= _BLACK and bar.seen >= _MOST and bar.contrast > 2 * _BLACK:
        return bar.size
    return 0
