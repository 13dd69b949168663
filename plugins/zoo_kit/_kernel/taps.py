"""Computes the weights with which the kernel scales one axis. They are those of Pillow and torch."""

import math
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from zoo_core import Span

_TOTAL_WEIGHT = 2**14

Floats = NDArray[np.float64]


class Taps(NamedTuple):
    """For each pixel of the result, the first source pixel that it reads, and a row of weights."""

    first: NDArray[np.int32]
    weights: NDArray[np.int16]


def _triangle(distance: Floats) -> Floats:
    return np.maximum(1 - distance, 0)


def _cubic(distance: Floats) -> Floats:
    near = (1.5 * distance - 2.5) * distance**2 + 1
    far = -0.5 * (((distance - 5) * distance + 8) * distance - 4)
    return np.where(distance < 1, near, np.where(distance < 2, far, 0))


def _lanczos(distance: Floats) -> Floats:
    return np.where(distance < 3, np.sinc(distance) * np.sinc(distance / 3), 0)


_FILTERS = {"bilinear": (_triangle, 1), "bicubic": (_cubic, 2), "lanczos": (_lanczos, 3)}
"""Each filter's weight at a distance, and its radius."""


class Method(NamedTuple):
    """What the name of an interpolation says."""

    filter: str
    antialiases: bool
    in_rgb: bool

    @classmethod
    def of(cls, interpolation: str) -> "Method":
        name = interpolation.removeprefix("rgb-").removesuffix("-aliased")
        return cls(name, not interpolation.endswith("-aliased"), interpolation.startswith("rgb-"))


@lru_cache(maxsize=64)
def taps_for(
    span: Span, interpolation: str, subsampling: int, smooth_chroma: bool, flip: bool
) -> tuple[Taps, Taps]:
    """Return the taps for the luma plane, and those for the chroma planes."""
    first, sums = _running_sums(span, interpolation)
    if flip:
        first, sums = first[::-1], sums[::-1]
    luma = _taps(first, sums)
    if subsampling == 1:
        return luma, luma

    # A chroma sample stands for the pixels that it covers, so its weight is the sum of theirs.
    # Smooth chroma also reaches one pixel further on each side.
    count, reach = sums.shape[1] - 1, int(smooth_chroma)
    size = -(-span.source // subsampling)
    chroma_first = np.maximum(first - reach, 0) // subsampling
    chroma_last = (first + (count - 1 + reach)) // subsampling
    chroma_count = min(int((chroma_last - chroma_first).max()) + 1, size)
    chroma_first = np.minimum(chroma_first, size - chroma_count)
    edges = (chroma_first[:, None] + np.arange(chroma_count + 1)) * subsampling - first[:, None]
    pixels = np.arange(len(first))[:, None]

    def sums_at(positions: NDArray[np.int64]) -> NDArray[np.int32]:
        return sums[pixels, np.minimum(np.maximum(positions, 0), count)]

    chroma_sums = sums_at(edges)
    if smooth_chroma:
        chroma_sums = (sums_at(edges - 1) + 2 * chroma_sums + sums_at(edges + 1) + 2) // 4
        chroma_sums[:, 0], chroma_sums[:, -1] = 0, _TOTAL_WEIGHT
    return luma, _taps(chroma_first, chroma_sums)


def _taps(first: NDArray[np.int64], sums: NDArray[np.int32]) -> Taps:
    weights = np.ascontiguousarray(sums[:, 1:] - sums[:, :-1], np.int16)
    return Taps(first.astype(np.int32), weights)


def _running_sums(span: Span, interpolation: str) -> tuple[NDArray[np.int64], NDArray[np.int32]]:
    """Return each pixel's first tap, and the running sum of its weights from 0 to the total.

    Rounding the sums, and not the weights, keeps a flat area exactly flat at any scale.
    """
    low, high = max(math.floor(span.start), 0), min(math.ceil(span.stop), span.source)
    if low >= high or span.first < 0 or span.length < 1 or span.first + span.length > span.size:
        raise ValueError(f"the view is not inside the frame: {span}")
    kept = np.arange(span.first, span.first + span.length)
    if not span.scales:
        sums = np.zeros((span.length, 2), np.int32)
        sums[:, 1] = _TOTAL_WEIGHT
        return np.minimum(low + kept, high - 1), sums

    method = Method.of(interpolation)
    weight_at, radius = _FILTERS[method.filter]
    # Widening the filter is what antialiases.
    stretch = max(span.step, 1) if method.antialiases else 1
    count = min(math.ceil(2 * radius * stretch), high - low)
    centres = kept * span.step + (span.start + span.step / 2 - 0.5)
    first = np.floor(centres + (1 - radius * stretch)).astype(np.int64)
    first = np.minimum(np.maximum(first, low), high - count)
    distances = np.abs((first - centres) + np.arange(count)[:, None]) / stretch
    running = weight_at(distances).cumsum(axis=0)
    sums = np.zeros((span.length, count + 1), np.int32)
    sums[:, 1:] = np.rint(running * (_TOTAL_WEIGHT / running[-1])).T
    return first, sums
