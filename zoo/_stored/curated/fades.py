"""Finds the frames of fades through black or white."""

import numpy as np

from zoo._stored.curated.window import (
    BLANK,
    LONGEST_SECONDS,
    NEW_SCENE,
    Mask,
    Numbers,
    Series,
    Window,
)

_BLACK, _GREY_BLACK, _NEARLY_WHITE, _WHITE = 3, 20, 200, 250
_DEPTH = 2.4
"""The least factor between the ends of a ramp. One with two frames inside it has 3."""
_FOOT = 0.62
"""A ramp that misses zero by one step starts at half of its second level, or a little more."""
_RAMP_SHARE = 0.4
"""A ramp lasts while it keeps this share of its mean rate."""


def fades(window: Window, flashes: Mask) -> Mask:
    """Mark black and white frames, and the ramps of brightness that lead to and from them."""
    is_black = (window.brightness < _BLACK) & (window.peak < 2 * _BLACK)
    is_white = (window.contrast < BLANK) & (window.peak > _WHITE)
    found = (is_black | is_white) & ~flashes
    forwards = np.arange(len(window))
    # A fade out is a fade in that plays backwards.
    for order in (forwards, forwards[::-1]):
        feet = _feet(window.contrast[order]) | _feet(window.brightness[order])
        for foot in np.flatnonzero(feet):
            ramp = _ramp(window, order[foot : foot + window.frames_in(LONGEST_SECONDS) + 1])
            if len(ramp) and not _is_flash(window, flashes, int(order[foot])):
                found[ramp] = True
                found[_hold(window, order[foot::-1], ramp[-1])] = True
    return found


def _feet(levels: Series) -> Mask:
    """Mark where a series starts to rise, from nothing or from about one step above it."""
    starts = (levels[:-1] < BLANK) & (levels[1:] >= BLANK)
    steep = (levels[:-1] >= BLANK) & (levels[:-1] < _FOOT * levels[1:])
    rises: Mask = np.append(starts | steep, False)
    return np.asarray(rises & ~np.append(False, rises[:-1]))


def _ramp(window: Window, numbers: Numbers) -> Numbers:
    """Return those of the frames that fade in from the first, which may be none."""
    rises = abs(window.brightness[numbers] - window.brightness[numbers[0]])
    ahead = np.arange(1, 2 + window.frames_in(0.1))  # This passes over repeated frames.
    length = 1
    while length + 1 < len(rises):
        gains = rises[length + 1 : length + 1 + len(ahead)] - rises[length]
        if (gains / ahead[: len(gains)]).max() < _RAMP_SHARE * rises[length] / length:
            break
        length += 1
    if length < 2 or np.diff(rises[: length + 1]).max() >= 0.75 * rises[length]:
        return numbers[:0]

    foot, top = window.frames[numbers[0]], window.frames[numbers[length]]
    if top.brightness > foot.brightness:
        black = _GREY_BLACK if foot.contrast < BLANK else 0
        is_extreme = foot.brightness < max(top.brightness / _DEPTH, black)
    else:
        is_extreme = foot.peak > _NEARLY_WHITE
    is_deep = top.contrast > _DEPTH * foot.contrast and rises[length] > _BLACK
    return numbers[: length if is_extreme and is_deep else 0]


def _hold(window: Window, numbers: Numbers, inside: int) -> Numbers:
    """Return the first frames, as far as they are blank and no nearer to the frame `inside`."""
    distances = abs(window.brightness[numbers] - window.brightness[inside])
    holds = (window.contrast[numbers] < BLANK) & (distances > distances[0] - 1)
    return np.asarray(numbers[np.logical_and.accumulate(holds)])


def _is_flash(window: Window, flashes: Mask, number: int) -> bool:
    """Whether a frame is in a flash, with the same scene before and after it."""
    kept = np.flatnonzero(~flashes)
    place = np.searchsorted(kept, number)
    if not flashes[number] or not 0 < place < len(kept):
        return False
    return window.novelty(int(kept[place - 1]), int(kept[place])) < NEW_SCENE
