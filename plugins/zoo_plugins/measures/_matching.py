"""Decides whether two signatures are of the same footage.

Distances are in levels of brightness, of 255. tests/benchmarks/duplicates.py measures the limits.
"""

from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from ._signature import GRID, SAMPLES, TO_CURVES, Floats

Numbers = NDArray[np.intp]
Flags = NDArray[np.bool_]

_LEAST_LENGTH, _LEAST_OVERLAP = 0.62, 0.72
"""The shorter shot's share of the longer one, and the share of it that the longer one must show."""
_STEPS = 3 * SAMPLES
_SHIFTS = np.arange(-_STEPS // 3, _STEPS // 2 + 3)


class Shots:
    """The signatures of many shots, and what is derived from each."""

    def __init__(self, signatures: NDArray[np.void], durations: Floats, is_cropped: Flags) -> None:
        self.curves, self.units = signatures["curves"], signatures["unit"]
        self.gaps = signatures["gap"]
        self.durations, self.is_cropped = np.maximum(durations, 1e-6), is_cropped
        looks = signatures["look"].astype(np.float32)
        self.colours = looks.mean(1)
        self.places = looks.reshape(-1, GRID * GRID * 3) @ TO_CURVES
        """The mean of each curve."""
        looks -= self.colours[:, None]
        self.looks = looks.reshape(-1, GRID * GRID * 3)
        self.contrasts = _rms(self.looks)
        squares = np.einsum("ntk,ntk->nk", self.curves, self.curves, dtype=np.float32)
        self.spreads = np.sqrt(squares / SAMPLES) * self.units[:, None]
        """How far each curve strays from its mean."""
        self.changes = _rms(self.spreads)

    def sampled(self, numbers: Numbers, spans: Floats) -> tuple[Floats, Flags]:
        """Sample curves at `_STEPS` times over `spans`, and say which times are within the shot."""
        shares = (np.arange(_STEPS) + 0.5) / _STEPS * (spans / self.durations[numbers])[:, None]
        places = (shares * SAMPLES - 0.5).clip(0, SAMPLES - 1).astype(np.float32)
        distances = np.abs(places[..., None] - np.arange(SAMPLES, dtype=np.float32))
        curves = self.curves[numbers] * self.units[numbers, None, None]
        return np.maximum(1 - distances, 0) @ curves, shares < 1


def are_repeats(shots: Shots, one: Numbers, other: Numbers) -> Flags:
    """For each pair of shots, whether they show the same footage."""
    is_longer = shots.durations[one] >= shots.durations[other]
    long, short = np.where(is_longer, one, other), np.where(is_longer, other, one)
    contrast = np.minimum(shots.contrasts[long], shots.contrasts[short])
    change = np.maximum(shots.changes[long], shots.changes[short])
    # The edges of a crop are a little uncertain, and the whole image shifts with them.
    is_cropped = shots.is_cropped[long] | shots.is_cropped[short]
    slack = 1.5 + contrast * np.where(is_cropped, 0.18, 0.03)
    # Two copies of a long shot are seen at other moments, so they share only its slow changes.
    unseen = change * np.interp(shots.gaps[long], [0.1, 0.3, 2], [0.08, 0.2, 0.45])
    colours = shots.colours[long] - shots.colours[short]

    found: Flags = shots.durations[short] >= _LEAST_LENGTH * shots.durations[long]
    found &= _rms(shots.looks[long] - shots.looks[short]) < slack + 0.7 * change
    found &= np.abs(colours.mean(1)) < 8 + change
    found &= colours.std(1) < 4 + unseen / 2  # The tints differ by that much.
    frozen, moving = found & (change == 0), found & (change > 0)
    details = shots.curves[long[frozen]], shots.curves[short[frozen]]
    found[frozen] = _have_the_same_detail(*details, np.where(is_cropped[frozen], 0.5, 0.25))

    long, short = long[moving], short[moving]
    course, speed, offset = likeness(shots, long, short)
    is_aligned = offset < (slack + unseen)[moving]
    # Where the images are all but equal, curves that the codec's noise has bent are enough.
    is_close = offset < 0.6 + 0.03 * contrast[moving]
    agrees = course + speed > np.where(is_close, 1.35, 1.6)
    least_course = np.interp(shots.gaps[long], [0.1, 0.3, 2, 8], [1, 0.85, 0.68, 0.6])
    found[moving] = is_aligned & (agrees | (course > least_course))
    return found


def _have_the_same_detail(one: NDArray[np.int8], other: NDArray[np.int8], shift: Floats) -> Flags:
    """Whether images differ nowhere by more than noise and a `shift` in pixels would explain.

    Their edges are skipped, as some of a bar may be left there.
    """
    differences = (one.astype(np.float32) - other)[:, 1:-1, 1:-1]
    differences -= differences.mean((1, 2), keepdims=True)
    mean = (one.astype(np.float32) + other) / 2
    around = sliding_window_view(mean, differences.shape[1:], (1, 2))
    slopes = (around.max((1, 2)) - around.min((1, 2))) / 2
    noise = 2 + np.minimum(mean.std((1, 2), keepdims=True) / 8, 2)
    return np.asarray((np.abs(differences) < noise + shift[:, None, None] * slopes).all((1, 2)))


class Likeness(NamedTuple):
    """How the curves of two shots compare where they overlap, at the best shift in time."""

    course: Floats
    """The agreement of their values."""
    speed: Floats
    """The agreement of their slopes."""
    offset: Floats
    """The distance between their means."""


def likeness(shots: Shots, long: Numbers, short: Numbers) -> Likeness:
    spans = shots.durations[long]
    one, _ = shots.sampled(long, spans)
    other, is_inside = shots.sampled(short, spans)
    shifts = _best_shifts(np.diff(one, axis=1), np.diff(other, axis=1), is_inside.sum(1) - 1)
    steps = np.arange(_STEPS) + shifts[:, None]
    one = one[np.arange(len(long))[:, None], steps.clip(0, _STEPS - 1)]
    overlap = (is_inside & (steps >= 0) & (steps < _STEPS)).astype(np.float32)

    weights = (overlap / overlap.sum(1, keepdims=True))[:, None]
    one_mean, other_mean = weights @ one, weights @ other
    course = _agreement(one - one_mean, other - other_mean, overlap)
    slopes = np.diff(one, axis=1), np.diff(other, axis=1)
    speed = _agreement(*slopes, overlap[:, 1:] * overlap[:, :-1])
    offsets = shots.places[long] - shots.places[short] + (one_mean - other_mean)[:, 0]
    return Likeness(course, speed, _rms(offsets))


def _best_shifts(one: Floats, other: Floats, lengths: Numbers) -> Numbers:
    """The steps by which `other`, which has `lengths`, starts after `one` where they agree best."""
    count = one.shape[1]
    # The rows of zeros stand for the times before and after `one`.
    products = np.zeros((len(one), 2 * count, count), np.float32)
    products[:, :count] = one @ other.swapaxes(1, 2)
    steps = np.arange(count)
    sums = products[:, steps + _SHIFTS[:, None], steps].sum(2)

    starts = np.maximum(-_SHIFTS, 0)
    stops = np.minimum(lengths[:, None], count - _SHIFTS)
    energies = _energies(one, starts + _SHIFTS, stops + _SHIFTS) + _energies(other, starts, stops)
    overlaps = stops - starts >= _LEAST_OVERLAP * lengths[:, None]
    scores = np.where(overlaps, sums / (energies + 1e-9), -np.inf)
    return np.asarray(_SHIFTS[scores.argmax(1)])


def _energies(curves: Floats, starts: Numbers, stops: Numbers) -> Floats:
    """The sums of squares between steps."""
    totals = np.pad(_dot(curves, curves).cumsum(1), [(0, 0), (1, 0)])
    pairs = np.arange(len(curves))[:, None]
    return np.asarray(totals[pairs, stops] - totals[pairs, starts])


def _agreement(one: Floats, other: Floats, weights: Floats) -> Floats:
    """1 for equal curves, and about 0 for unrelated ones. Unlike a correlation, it minds their sizes."""
    energies = _dot(one, one) + _dot(other, other)
    return 2 * _dot(_dot(one, other), weights) / (_dot(energies, weights) + 1e-9)


def _dot(one: Floats, other: Floats) -> Floats:
    return np.asarray(np.einsum("...k,...k->...", one, other))


def _rms(values: Floats) -> Floats:
    return np.asarray(np.sqrt(_dot(values, values) / values.shape[-1]))
