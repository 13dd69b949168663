"""Finds hard cuts, and the flashes that look like them."""

from itertools import pairwise

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from zoo._stored.curated.window import BLANK, NEW_SCENE, Mask, Series, Window

_FLASH_FRAMES, _FLASH_SECONDS, _FLASH_LEVELS = 3, 0.14, 8
_NEAR_FRAMES, _NEAR_SECONDS = 4, 0.3
_CHANGE_RATIO, _MISMATCH_RATIO = 1.25, 2.0
"""By how much a cut exceeds the steps near it, before and after motion is taken out."""
_UNRELATED_EDGES = 0.25
_NOISE_LEVELS, _NOISE_SHARE = 0.3, 0.03
"""What a keyframe may change in a still scene: some levels, and a share of the contrast."""


def flashes(window: Window) -> Mask:
    """Mark short runs of frames that are brighter, or far darker, than those on both sides."""
    longest = max(_FLASH_FRAMES, window.frames_in(_FLASH_SECONDS))
    floor = _without_peaks(window.brightness, longest)
    ceiling = -_without_peaks(-floor, longest)
    return (window.brightness > floor + _FLASH_LEVELS) | (floor < ceiling / 2 - _FLASH_LEVELS)


def _without_peaks(series: Series, longest: int) -> Series:
    """Return the morphological opening, which levels each peak of up to `longest` values."""
    lows = sliding_window_view(np.pad(series, longest, "edge"), longest + 1).min(axis=1)
    return np.asarray(sliding_window_view(lows, longest + 1).max(axis=1))


def hard_cuts(window: Window, flashes: Mask, gaps: Mask, own: range) -> set[int]:
    """Return the frames in `own` that follow a cut. Each step skips the frames of flashes."""
    kept = np.flatnonzero(~flashes)
    if len(kept) < 2:
        return set()
    before, after = kept[:-1], kept[1:]
    pairs: list[tuple[int, int]] = list(zip(before.tolist(), after.tolist()))
    changes = window.change[after]
    for step in np.flatnonzero(after - before > 1):
        changes[step] = window.difference(*pairs[step])

    # The second largest step on a side stands for its motion, as the largest may be another cut,
    # and most may be repeated frames.
    reach = max(_NEAR_FRAMES, window.frames_in(_NEAR_SECONDS))
    padded = np.pad(changes, reach)
    runs = sliding_window_view(padded, reach)
    ranked = np.argsort(-runs, axis=1, kind="stable")[:, :2] + np.arange(len(runs))[:, None]
    rivals = np.stack([ranked[: len(changes)], ranked[reach + 1 :]], axis=2)  # Step, rank, side.
    contrast = window.contrast[[before, after]].max(axis=0)
    noise = _NOISE_LEVELS + _NOISE_SHARE * contrast
    suspects = changes > _CHANGE_RATIO * padded[rivals[:, 1]].max(axis=1) + noise
    suspects &= ~gaps[before] & ~gaps[after] & (after >= own.start) & (before < own.stop)

    durations = window.time[after] - window.time[before]
    found = set()
    for step in np.flatnonzero(suspects):
        mismatch = window.mismatch(*pairs[step]) - noise[step]
        # A slight jump must stand out from all steps near it, or it may be a jolt of the camera.
        rank = int(mismatch > NEW_SCENE * contrast[step])
        near = [x - reach for x in rivals[step, rank] if padded[x]]
        # A longer step may change more, as across a flash or dropped frames.
        limits = (
            window.mismatch(*pairs[x]) * max(durations[step] / durations[x], 1) ** 0.5 for x in near
        )
        if mismatch > 0 and all(mismatch > _MISMATCH_RATIO * limit for limit in limits):
            found |= _cuts_between(window, *pairs[step])
    return found


def _cuts_between(window: Window, first: int, last: int) -> set[int]:
    """Place the cuts between frames of two shots. What lies between is a flash or a brief shot."""
    pairs = list(pairwise(range(first, last + 1)))
    is_shot = len(pairs) > 1 and window.contrast[first + 1 : last].min() > BLANK
    if is_shot and all(window.correlation(*pairs[at]) < _UNRELATED_EDGES for at in (0, -1)):
        return {first + 1, last}
    return {min(pairs, key=lambda pair: window.correlation(*pair))[1]}
