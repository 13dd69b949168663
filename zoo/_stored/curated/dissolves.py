"""Finds the frames of dissolves.

A blend of two scenes has less fine detail than their mean, lies on the straight line between them,
and changes in a way that motion does not explain. Motion may mimic one of these, but seldom all.
"""

from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from zoo._stored.curated.window import LONGEST_SECONDS, Mask, Numbers, Series, Window

_DIP, _DEEP_DIP = 0.8, 0.68
"""The most detail in the middle of a dissolve, as a share of that at its ends. Ideally a half."""
_LEAST_DISTANCE = 0.7
"""How far apart the ends are at least, as a multiple of their contrast."""
_MOST_DETOUR = 0.16
"""The squared distance from the line over its squared length. A random walk has a quarter."""
_UNEVEN = 0.17
"""By what share of the way a frame may be ahead of a steady pace, or behind it."""
_LEAST_NOVELTY, _DETOUR_PER_NOVELTY = 0.3, 0.12
"""The more the ends differ, the further motion may take the frames from the line between them."""
_CUT_SHARE = 0.7
"""The share of the whole change from which a single step is a cut, or fast motion."""
_SAME_EDGES = 0.6
_UNEXPLAINED = 0.55
"""The least share of the change that optical flow does not explain."""


def dissolves(window: Window, flashes: Mask, fades: Mask, own: range) -> Mask:
    """Mark the frames that blend two scenes, at least those in `own`."""
    found = np.zeros(len(window), bool)
    kept = np.flatnonzero(~flashes & ~fades)
    changes = np.where(np.diff(kept) == 1, window.change[kept[1:]], 0)
    tried = set()
    for start, stop in _suspects(window, kept):
        first, last = int(kept[start]), int(kept[stop])
        is_near = 2 * last - first >= own.start and 2 * first - last < own.stop
        if not is_near or found[(first + last) // 2] or fades[first:last].any():
            continue
        if changes[start:stop].max() > _CUT_SHARE * window.difference(first, last):
            continue
        start, stop = _ramp_near(window, kept, start, stop)
        numbers = kept[start : stop + 1]
        inside = slice(numbers[0] + 1, numbers[-1])
        if (start, stop) not in tried and not fades[inside].any():
            found[inside] |= _is_dissolve(window, numbers)
        tried.add((start, stop))
    return found


def _suspects(window: Window, kept: Numbers) -> list[tuple[int, int]]:
    """Return spans of `kept` whose middle is near the mean of unlike ends, the nearest first."""
    vectors, contrast = window.vectors[kept], window.contrast[kept]
    longest = max(window.frames_in(LONGEST_SECONDS / 2), 2)
    spans: list[tuple[float, int, int]] = []
    half = 2
    while half <= longest and 2 * half < len(kept):
        starts = np.arange(0, len(kept) - 2 * half, half // 2)
        stops = starts + 2 * half
        lengths = _squares(vectors[stops] - vectors[starts])
        least = _LEAST_DISTANCE * (contrast[starts] + contrast[stops] + 2) / 2
        unlike = lengths > least**2 * vectors.shape[1]
        starts, stops = starts[unlike], stops[unlike]
        means = (vectors[starts] + vectors[stops]) / 2
        detours = _squares(vectors[starts + half] - means) / lengths[unlike]
        near = detours < _MOST_DETOUR
        spans += zip(detours[near].tolist(), starts[near].tolist(), stops[near].tolist())
        half = round(half * 1.4)
    return [(start, stop) for _, start, stop in sorted(spans)]


def _squares(rows: NDArray[np.float32]) -> Series:
    # Unlike a matrix product, `einsum` starts no threads.
    return np.asarray(np.einsum("...i,...i", rows, rows))


def _ramp_near(window: Window, kept: Numbers, start: int, stop: int) -> tuple[int, int]:
    """Move a span's ends to where frames go from one to the other at under half of its rate."""
    for _ in range(4):
        length = stop - start
        if not 3 <= length <= max(window.frames_in(LONGEST_SECONDS), 4):
            break
        low = max(start - length // 2 - 1, 0)
        numbers = kept[low : stop + length // 2 + 2]
        shares, _ = _along_line(window, numbers, kept[start], kept[stop])
        gains = shares - np.arange(len(shares)) / (2 * length)
        middle = start + length // 2 - low
        ends = low + int(gains[: middle + 1].argmin()), low + middle + int(gains[middle:].argmax())
        if ends == (start, stop):
            break
        start, stop = ends
    return start, stop


def _along_line(window: Window, numbers: Numbers, first: int, last: int) -> tuple[Series, Series]:
    """Return how far frames are along the line from `first` to `last`, and their detours."""
    offsets = window.vectors[numbers] - window.vectors[first]
    line = window.vectors[last] - window.vectors[first]
    length = _squares(line) + 1
    shares = np.einsum("ti,i->t", offsets, line) / length
    return shares, _squares(offsets) / length - shares**2


def _share_not_light(window: Window, first: int, last: int) -> float:
    """Return the share of two frames' squared distance that no brightening of one would remove."""
    dark, bright = sorted(window.vectors[[first, last]], key=np.sum)
    gain = (dark * bright).sum() / (_squares(dark) + 1)
    return min(float((_squares(bright - gain * dark) + 1) / (_squares(bright - dark) + 1)), 1)


def _is_dissolve(window: Window, numbers: Numbers) -> bool:
    """Whether the frames between the first and the last are blends of those two scenes."""
    count, first, last = len(numbers), numbers[0], numbers[-1]
    if count < 3:
        return False
    middle = slice(count // 3, count - count // 3)
    detail = window.detail[numbers]
    dip = (detail / np.linspace(detail[0], detail[-1], count))[middle].mean()
    shares, detours = _along_line(window, numbers, first, last)
    detour = detours[middle].mean()
    not_light = _share_not_light(window, first, last)
    # A change of light makes a shallow dip by itself.
    if dip > (_DIP if not_light > 0.25 else _DEEP_DIP):
        # A dissolve that swaps single pixels has no dip, and must be all the straighter.
        detour *= 3 / not_light
    if detour > _MOST_DETOUR or abs(shares - np.linspace(0, 1, count)).max() > _UNEVEN:
        return False
    if window.correlation(first, last) > _SAME_EDGES:
        return False

    novelty = window.novelty(first, last)
    if novelty < _LEAST_NOVELTY or detour > _DETOUR_PER_NOVELTY * novelty:
        return False
    # The steps are short, so that optical flow can follow any motion.
    stride = max(min(count // 8, window.frames_in(0.1)), 1)
    steps = list(pairwise(numbers[::stride]))[:: max(count // stride // 6, 1)]
    unexplained = sum(window.mismatch(*step, relit=False) for step in steps)
    return unexplained > _UNEXPLAINED * sum(window.difference(*step) for step in steps)
