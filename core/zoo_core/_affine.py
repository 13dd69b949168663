"""Affine maps of points, and the clipping of polygons to a frame."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from zoo_core._errors import OptionError

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

Polygon = list[tuple[float, float]]
"""The corners `(x, y)` of a convex polygon, in their order."""
TIE = 1e-9
"""A place that is this close to the edge between two pixels is on it, but for rounding."""


class Affine(NamedTuple):
    """The map from `(x, y)` to `(xx·x + xy·y + x0, yx·x + yy·y + y0)`."""

    xx: float = 1.0
    xy: float = 0.0
    x0: float = 0.0
    yx: float = 0.0
    yy: float = 1.0
    y0: float = 0.0

    @classmethod
    def of(cls, matrix: ArrayLike) -> Affine:
        """Read a 2×3 or 3×3 matrix."""
        import numpy as np

        rows = np.asarray(matrix, np.float64)
        if rows.shape == (3, 3) and np.allclose(rows[2], (0, 0, 1)):
            rows = rows[:2]
        if rows.shape != (2, 3) or not np.isfinite(rows).all() or not np.linalg.det(rows[:, :2]):
            raise OptionError(
                f"a warp needs an affine matrix, 2×3 or 3×3, with an inverse, not {rows.tolist()}"
            )
        return cls(*rows.ravel().tolist())

    @classmethod
    def flips(cls, shape: Sequence[int], flip: bool, upside_down: bool) -> Affine:
        """The flips of a frame of this shape."""
        across = (-1, 0, shape[1]) if flip else (1, 0, 0)
        down = (0, -1, shape[0]) if upside_down else (0, 1, 0)
        return cls(*across, *down)

    @property
    def determinant(self) -> float:
        return self.xx * self.yy - self.xy * self.yx

    def __call__(self, x: Any, y: Any) -> tuple[Any, Any]:
        # Unless the map turns or shears, x and y stay apart, so that they may have any two shapes.
        if self.xy or self.yx:
            return self.xx * x + self.xy * y + self.x0, self.yx * x + self.yy * y + self.y0
        return self.xx * x + self.x0, self.yy * y + self.y0

    def then(self, other: Affine) -> Affine:
        linear = other._replace(x0=0.0, y0=0.0)
        (xx, yx), (xy, yy) = linear(self.xx, self.yx), linear(self.xy, self.yy)
        x0, y0 = other(self.x0, self.y0)
        return Affine(xx, xy, x0, yx, yy, y0)

    def inverse(self) -> Affine:
        linear = Affine(
            *(x / self.determinant for x in (self.yy, -self.xy, 0, -self.yx, self.xx, 0))
        )
        return Affine(x0=-self.x0, y0=-self.y0).then(linear)


def clipped(polygon: Polygon, shape: Sequence[int]) -> Polygon:
    """Cut a polygon to a frame, edge by edge. One that only touches the frame becomes empty."""
    height, width = shape
    for axis, sign, edge in ((0, 1, 0), (0, -1, width), (1, 1, 0), (1, -1, height)):
        depths = [sign * (corner[axis] - edge) for corner in polygon]
        if max(depths, default=0) <= 0:
            return []
        kept = []
        for number, (x, y) in enumerate(polygon):
            depth, last_depth = depths[number], depths[number - 1]
            if depth * last_depth < 0:
                last_x, last_y = polygon[number - 1]
                share = depth / (depth - last_depth)
                kept.append((x + share * (last_x - x), y + share * (last_y - y)))
            if depth >= 0:
                kept.append((x, y))
        polygon = kept
    return polygon
