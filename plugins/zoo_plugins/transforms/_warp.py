"""Affine warps of a clip, with Pillow's bicubic filter.

All frames share a warp, so the clip becomes one image with `T·C` values in each pixel. A pixel of
the result is then a weighted sum of such vectors, which is what `embedding_bag` computes. That is
faster than OpenCV's `warpAffine` on each frame, whose filter and borders are not Pillow's.
"""

from itertools import product
from typing import Any

import cv2
import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray

from ._colour import as_uint8

Array = NDArray[Any]
Matrix = NDArray[np.float64]
"""An affine map of `(x, y, 1)`, as `(2, 3)`. The corner of the first pixel is at `(0, 0)`."""

FILL = 128
_TILE = 90
"""The side of the squares that are made one by one, to stay in the CPU's cache. With a power of
two, the planes would compete for the same lines of that cache."""
_CUBIC = np.array([[0, -1, 2, -1], [1, 0, -2, 1], [0, 1, 1, -1], [0, 0, -1, 1]], np.float32)
"""For each of four neighbours, its weight as a polynomial in the fraction, lowest power first."""
_ROUND_DOWN = -0.499
"""Pillow rounds down. The margin keeps the errors of float32 from darkening a flat area."""


def warp(frames: torch.Tensor, sources: Matrix) -> torch.Tensor:
    """Give each pixel the colour at the point that `sources` maps it to, or grey if there is none."""
    height, width = frames.shape[-2:]
    planes = as_uint8(frames).contiguous().flatten(0, 1).numpy()
    result = np.full_like(planes, FILL)
    for top, left in product(range(0, height, _TILE), range(0, width, _TILE)):
        tile = result[:, top : top + _TILE, left : left + _TILE]
        rows = np.arange(tile.shape[1])[:, None] + (top + 0.5)
        columns = np.arange(tile.shape[2]) + (left + 0.5)
        x, y = (a * columns + b * rows + c for a, b, c in sources)
        is_inside = (x >= 0) & (x < width) & (y >= 0) & (y < height)
        if is_inside.any():
            pixels = _interpolate(planes, x.clip(0, width).ravel(), y.clip(0, height).ravel())
            pixels[~is_inside.ravel()] = FILL
            tile[:] = cv2.transpose(pixels).reshape(tile.shape)
    return torch.from_numpy(result).view(frames.shape)


def _interpolate(planes: Array, x: Array, y: Array) -> Array:
    """Return the values of `(planes, H, W)` at `n` points, as uint8 `(n, planes)`."""
    rows, row_weights = _taps(y)
    columns, column_weights = _taps(x)
    top, left = rows.min(), columns.min()
    patch = _patch(planes, top, left, rows.max() + 1, columns.max() + 1)
    indices = (rows - top)[:, None] * patch.shape[2] + (columns - left)
    weights = row_weights[:, None] * column_weights
    pixels = cv2.transpose(patch.reshape(len(planes), -1))
    sums = F.embedding_bag(
        torch.from_numpy(cv2.transpose(indices.reshape(-1, len(x)))),
        torch.from_numpy(pixels.astype(np.float32)),
        per_sample_weights=torch.from_numpy(cv2.transpose(weights.reshape(-1, len(x)))),
        mode="sum",
    ).numpy()
    return cv2.addWeighted(sums, 1, sums, 0, _ROUND_DOWN, dtype=cv2.CV_8U)


def _taps(points: Array) -> tuple[Array, Array]:
    """Return the neighbours of `n` points on one axis, and their weights, each as `(taps, n)`."""
    centred = points - 0.5
    before = np.floor(centred)
    fraction = (centred - before).astype(np.float32)
    neighbours = before.astype(np.int32)[None]
    if not fraction.any():  # A shear or a shift leaves one axis alone.
        return neighbours, np.ones(neighbours.shape, np.float32)
    square = fraction * fraction
    powers = np.stack([np.ones_like(fraction), fraction, square, square * fraction])
    weights = torch.from_numpy(_CUBIC) @ torch.from_numpy(powers)
    return neighbours + np.arange(-1, 3, dtype=np.int32)[:, None], weights.numpy()


def _patch(planes: Array, top: int, left: int, bottom: int, right: int) -> Array:
    """Crop the planes. Where the box is beyond them, their border is repeated."""
    _, height, width = planes.shape
    beyond = np.maximum([[0, 0], [-top, bottom - height], [-left, right - width]], 0)
    return np.pad(planes[:, max(top, 0) : bottom, max(left, 0) : right], beyond, mode="edge")
