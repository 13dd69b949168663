"""The measure `crop`.

Darkness alone makes no bar. A bar is flat black from the frame's border up to a straight and sudden
edge, where the image starts. Bars come in pairs, so a pair needs less evidence than a single bar.
"""

from collections.abc import Sequence
from typing import NamedTuple

import cv2
import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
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
_FEW, _SOME, _MOST, _NEARLY_ALL = 0.05, 0.3, 0.6, 0.85
"""Shares of a line."""


class _Bar(NamedTuple):
    """What may be a bar."""

    level: float
    size: int
    seen: float = 0
    """The share of its edge along which the image is suddenly brighter."""
    contrast: float = 0
    filled: float = 0
    """The share of the area beyond its edge that is brighter."""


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
    if stop - start < length / 5:  # That is a line of text or a streak of light, and no image.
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
    total /= len(frames)
    return total.swapaxes(0, axis)


def _bar(lines: Lines) -> _Bar:
    """Find the flat area at the start of the lines, and how clear its edge is."""
    level = float(np.median(lines[:2]))
    noise = float(np.median(np.abs(lines[:2] - level)))
    tolerance = _FLAT + 3 * noise
    differing = (np.abs(lines - level) > tolerance).mean(axis=1)
    depth = max(len(lines) // 12, 4)
    start = _first_run(differing > _SOME, depth)
    bar = _edge(lines, start, level, tolerance)

    # Subtitles leave the ends of their lines black, and are followed by more of the bar.
    filled = _first_run(differing > _NEARLY_ALL, depth)
    if start < filled < len(lines) / 4 and differing[start:filled].min() < _MOST:
        later = _edge(lines, filled, level, tolerance)
        if later.seen > max(bar.seen, _NEARLY_ALL):
            return later
    return bar


def _first_run(flags: NDArray[np.bool_], length: int) -> int:
    """Return where that many flags in a row are first true, or else the number of flags."""
    (starts,) = np.nonzero(np.convolve(flags, np.ones(length), "valid") == length)
    return int(starts[0]) if len(starts) else len(flags)


def _edge(lines: Lines, start: int, level: float, tolerance: float) -> _Bar:
    """Find the edge at or soon after `start`, where the lines stop being flat."""
    first = max(start - 3, 0)
    near = lines[first : start + _RINGING + 4] - level
    if len(near) < 8:
        return _Bar(level, start)
    # Ringing comes and goes, and the image stays.
    lasting = sliding_window_view(near, 3, axis=0).min(axis=-1).clip(min=0)
    # The root favours the rise from black over a larger one inside the image, but finds its foot.
    rises = np.diff(np.sqrt(lasting).mean(axis=1))
    foot = int(np.argmax(rises >= 0.6 * rises.max()))
    steepest = foot + int(np.diff(lasting[foot : foot + 5].mean(axis=1)).argmax())
    size = first + 1 + steepest
    if size < _LEAST_BAR:
        return _Bar(level, 0)
    return _judged(lines - level, _Bar(level, size), tolerance)


def _judged(excess: Lines, bar: _Bar, tolerance: float) -> _Bar:
    """Add the evidence for a bar's edge. `excess` is the luma above the bar's level."""
    reach = max(len(excess) // 300, 3)  # Lossy coding smears the edges of large frames further.
    places = [bar.size - reach, bar.size + reach - 1, bar.size + 3 * reach - 2]
    outside, inside, beyond = excess.take(places, axis=0, mode="clip")
    step = inside - outside
    # A vignette or a shadow goes on rising, and an outline starts elsewhere for each sample.
    is_edge = (step > tolerance) & (step > 1.5 * (beyond - inside)) & (step > outside)
    if not is_edge.any():
        return bar
    contrast = float(np.median(step[is_edge]))
    # What reaches far across the edge, such as a lamp post, shows that both sides are the scene.
    crossing = excess[max(bar.size - _RINGING, 0) : bar.size + 3].min(axis=0)
    if bar.size > _RINGING and (crossing > tolerance + contrast / 8).mean() > _FEW:
        return bar
    filled = (excess[bar.size : bar.size + len(excess) // 5] > tolerance).mean()
    return bar._replace(seen=float(is_edge.mean()), contrast=contrast, filled=float(filled))


def _accepted(bar: _Bar | None, opposite: _Bar | None) -> int:
    """Return the size of a bar, or 0 if it may as well be a dark part of the scene."""
    if bar is None:
        return 0
    if _is_certain(bar):
        return bar.size
    if opposite is None or (abs(bar.level - opposite.level) > 2 and bar.size > _RINGING):
        return 0
    seen = min(bar.seen, opposite.seen)
    is_centred = abs(bar.size - opposite.size) <= 4
    is_image = max(bar.filled, opposite.filled) > 0.5  # A title on black is centred too.
    if seen >= _MOST or (seen >= _SOME and is_centred and is_image):
        return bar.size
    if not _is_certain(opposite):
        return 0
    if bar.seen >= _SOME:
        return bar.size
    # Where the image is black up to this bar, its edge is hidden, and most likely mirrors the other.
    if bar.size >= max(opposite.size - _RINGING, opposite.size / 2):
        return opposite.size
    return 0


def _is_certain(bar: _Bar) -> bool:
    """Whether it is a bar even with none opposite. A night sky is rarely true black."""
    is_black = bar.level <= _BLACK or bar.size <= _RINGING
    needed = _MOST if bar.level < 1 else _NEARLY_ALL
    return is_black and bar.seen >= needed and bar.contrast > 2 * _BLACK + 8 * bar.level
