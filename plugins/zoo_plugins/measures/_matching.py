"""Decides whether two signatures are of the same footage."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from zoo_plugins.measures._signature import GRID, SAMPLES, SIGNS, Floats

Numbers = NDArray[np.intp]
Flags = NDArray[np.bool_]

_LEAST_LENGTH, _LEAST_OVERLAP = 0.62, 0.72
_STEPS = 3 * SAMPLES


class Shots:
    """The signatures of many shots, and what is derived from each."""

    def __init__(self, signatures: NDArray[np.void], durations: Floats) -> None:
        self.signatures, self.durations = signatures, np.maximum(durations, 1e-6)
        looks = signatures["look"].reshape(-1, GRID * GRID, 3).astype(np.float32)
        self.colours = looks.mean(1)
        self.looks = (looks - self.colours[:, None]).reshape(-1, GRID * GRID * 3)
        self.contrasts = _rms(self.looks)
        curves = signatures["curves"]
        squares = np.einsum("ntk,ntk->nk", curves, curves, dtype=np.float32, casting="unsafe")
        self.spreads = np.sqrt(squares / SAMPLES) * signatures["unit"][:, None]
        self.changes = _rms(self.spreads)

    def curves(self, numbers: Numbers, spans: Floats) -> tuple[Floats, Flags]:
        """Sample curves at `_STEPS` times over `spans`, and say which times are within the shot."""
        places = (np.arange(_STEPS) + 0.5) / _STEPS * (spans / self.durations[numbers])[:, None]
        between = (places * SAMPLES - 0.5).clip(0, SAMPLES - 1.001)
        before = between.astype(np.intp)
        own = self.signatures["curves"][numbers] * self.signatures["unit"][numbers, None, None]
        pairs = np.arange(len(numbers))[:, None]
        share = (between - before).astype(np.float32)[..., None]
        return own[pairs, before] * (1 - share) + own[pairs, before + 1] * share, places < 1


class Likeness(NamedTuple):
    """How two shots compare where they overlap, at the shift in time that suits them best."""

    course: Floats
    speed: Floats
    offset: Floats


def likeness(shots: Shots, long: Numbers, short: Numbers) -> Likeness:
    spans = shots.durations[long]
    one, _ = shots.curves(long, spans)
    other, is_inside = shots.curves(short, spans)
    shifts = _best_shifts(np.diff(one, axis=1), np.diff(other, axis=1), is_inside.sum(1) - 1)
    places = np.arange(_STEPS) + shifts[:, None]
    mask = (is_inside & (places >= 0) & (places < _STEPS))[..., None].astype(np.float32)
    one = one[np.arange(len(long))[:, None], places.clip(0, _STEPS - 1)]
    means = [(mask.swapaxes(1, 2) @ x) / mask.sum(1, keepdims=True) for x in (one, other)]
    course = _agreement((one - means[0]) * mask, (other - means[1]) * mask)
    speed = _agreement(*(np.diff(x, axis=1) * mask[:, 1:] * mask[:, :-1] for x in (one, other)))
    offset = (shots.looks[long] - shots.looks[short]) @ SIGNS + (means[0] - means[1])[:, 0]
    offset += np.tile(shots.colours[long] - shots.colours[short], GRID * GRID) @ SIGNS
    return Likeness(course, speed, _rms(offset))


def _best_shifts(one: Floats, other: Floats, lengths: Numbers) -> Numbers:
    """The steps by which `other` starts after `one`, where their speeds correlate best."""
    count = one.shape[1]
    shifts = np.arange(-_STEPS // 3, _STEPS // 2 + 3)
    products = np.zeros((len(one), 2 * count + 1, count), np.float32)
    products[:, :count] = one @ other.swapaxes(1, 2)
    steps = np.arange(count)
    sums = products[:, steps + shifts[:, None], steps].sum(2)
    energy, theirs = (
        np.pad(np.einsum("ntk,ntk->nt", x, x).cumsum(1), [(0, 0), (1, 0)]) for x in (one, other)
    )
    first = np.maximum(-shifts, 0)[None]
    stop = np.minimum(lengths[:, None], count - shifts)
    pairs = np.arange(len(one))[:, None]
    total = energy[pairs, stop + shifts] - energy[pairs, first + shifts]
    total += theirs[pairs, stop] - theirs[pairs, first]
    scores = np.where(stop - first >= _LEAST_OVERLAP * lengths[:, None], sums / (total + 1e-9), -1)
    return shifts[scores.argmax(1)]


def _agreement(one: Floats, other: Floats) -> Floats:
    """1 for equal curves, and about 0 for unrelated ones. Unlike a correlation, it minds their sizes."""
    energies = np.einsum("ntk,ntk->n", one, one) + np.einsum("ntk,ntk->n", other, other)
    return 2 * np.einsum("ntk,ntk->n", one, other) / (energies + 1e-9)


def _rms(values: Floats) -> Floats:
    return np.sqrt(np.einsum("nk,nk->n", values, values) / values.shape[1])


def are_repeats(shots: Shots, one: Numbers, other: Numbers) -> Flags:
    is_longer = shots.durations[one] >= shots.durations[other]
    long, short = np.where(is_longer, one, other), np.where(is_longer, other, one)
    contrast = np.minimum(shots.contrasts[long], shots.contrasts[short])
    change = np.maximum(shots.changes[long], shots.changes[short])
    distance = _rms(shots.looks[long] - shots.looks[short])
    near = shots.durations[short] >= _LEAST_LENGTH * shots.durations[long]
    near &= (contrast > 1) & (distance < 0.5 + 0.15 * contrast + 0.6 * change)
    found = near & (change < 0.15) & (distance < 0.5 + 0.02 * contrast)
    rest = np.flatnonzero(near & ~found)
    alike = likeness(shots, long[rest], short[rest])
    found[rest] = (alike.course > 0.9) & (alike.speed > 0.8)
    return found
