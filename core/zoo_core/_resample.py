"""Takes the values of an array or a tensor at given places.

Places count pixels, with the corner of the first at 0. Rows `(H, 1)` and columns `(1, W)` stand
for a grid that is not turned, which is much quicker to read than one with a place for each pixel.
"""

import sys
from typing import Any

import numpy as np
from numpy.typing import NDArray

from zoo_core._affine import TIE

Places = NDArray[np.float64]


def nearest(array: Any, rows: Places, columns: Places) -> Any:
    """Take the pixel in which each place lies."""
    return _take(array, np.floor(rows + TIE), np.floor(columns + TIE))


def bilinear(array: Any, rows: Places, columns: Places) -> Any:
    """Blend the four pixels around each place. The result has the array's dtype."""
    top, left = np.floor(rows - 0.5 + TIE), np.floor(columns - 0.5 + TIE)
    down, across = rows - 0.5 - top, columns - 0.5 - left
    if max(down.max(), across.max()) < TIE:
        return _take(array, top, left)
    # A neighbour with no weight is left out, because it may be NaN.
    bottom, right = top + (down > TIE), left + (across > TIE)

    def blend(first: Any, second: Any, weight: Places) -> Any:
        share = _like(first, weight.clip(TIE, 1))
        return first * (1 - share) + second * share

    def along(row: Places) -> Any:
        return blend(_floats(_take(array, row, left)), _floats(_take(array, row, right)), across)

    blended = blend(along(top), along(bottom), down)
    return _like(array, blended if _holds_floats(array) else blended.round())


def filled(array: Any, inside: NDArray[np.bool_], fill: Any) -> Any:
    """Return the array with `fill` wherever `inside` is false."""
    if not _is_tensor(array):
        return np.where(inside, array, _like(array, fill))
    torch = sys.modules["torch"]
    return torch.where(torch.as_tensor(inside, device=array.device), array, _like(array, fill))


def as_array(values: Any) -> Any:
    """Return a tensor as it is, and anything else as a NumPy array."""
    return values if _is_tensor(values) else np.asarray(values)


def _take(array: Any, rows: Places, columns: Places) -> Any:
    """Take pixels by their numbers. Those beyond an edge are the ones on it."""
    height, width = array.shape[-2:]
    y, x = rows.clip(0, height - 1).astype(np.int64), columns.clip(0, width - 1).astype(np.int64)
    if y.shape[1] != 1 or x.shape[0] != 1:
        return array[..., y, x]
    if _is_tensor(array):
        return array[..., y[:, 0], :][..., x[0]]
    return array.take(y[:, 0], -2).take(x[0], -1)


def _is_tensor(values: Any) -> bool:
    return "torch" in sys.modules and isinstance(values, sys.modules["torch"].Tensor)


def _holds_floats(array: Any) -> bool:
    if _is_tensor(array):
        return bool(array.is_floating_point() or array.is_complex())
    return array.dtype.kind in "fc"


def _floats(array: Any) -> Any:
    """Return the values in a type of floats that holds them all exactly."""
    if not _is_tensor(array):
        return array.astype(np.promote_types(array.dtype, np.float32), copy=False)
    if array.element_size() < 4:
        return array.float()
    return array if _holds_floats(array) else array.double()


def _like(array: Any, values: Any) -> Any:
    """Return values with the dtype of an array, and if that is a tensor, on its device."""
    if _is_tensor(array):
        return sys.modules["torch"].as_tensor(values, dtype=array.dtype, device=array.device)
    return np.asarray(values, array.dtype)
