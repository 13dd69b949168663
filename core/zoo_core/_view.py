"""The geometry of a clip, decided before a pixel is decoded."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import reduce
from operator import index
from typing import TYPE_CHECKING, Any, NamedTuple

from zoo_core._affine import TIE, Affine, Polygon, clipped
from zoo_core._errors import FrameTooSmall, OptionError, unknown

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import ArrayLike, NDArray

INTERPOLATIONS = (
    "bilinear", "bicubic", "lanczos",
    "rgb-bilinear", "rgb-bicubic", "rgb-lanczos", "rgb-bilinear-aliased",
)  # fmt: skip
"""With `rgb-`, a frame is converted to RGB before it is scaled. All but the last antialias."""
_MODES = ("nearest", "bilinear")


class Span(NamedTuple):
    """One axis of a view.

    Of `source` pixels, those from `start` to `stop` are scaled to `size`, and `length` of the
    results are kept, from `first`.
    """

    source: int
    start: float
    stop: float
    size: int
    first: int
    length: int

    @classmethod
    def whole(cls, source: int) -> Span:
        return cls(source, 0, source, source, 0, source)

    @property
    def step(self) -> float:
        """Source pixels for each scaled pixel."""
        return (self.stop - self.start) / self.size

    @property
    def scales(self) -> bool:
        return self.stop - self.start != self.size or self.start != int(self.start)

    @property
    def covers_source(self) -> bool:
        return self.start == 0 and self.stop == self.source

    @property
    def box(self) -> slice:
        """The source pixels that are scaled."""
        return slice(round(self.start), round(self.stop))

    @property
    def kept(self) -> slice:
        """The scaled pixels that are kept."""
        return slice(self.first, self.first + self.length)

    def mirrored(self) -> Span:
        """The same pixels, counted from the other side."""
        start, stop = self.source - self.stop, self.source - self.start
        return self._replace(start=start, stop=stop, first=self.size - self.first - self.length)

    def on_copy(self, content: float, source: int) -> Span:
        """The same span in a copy of `source` pixels, of which the frame fills `content`."""
        start, stop = (edge * content / self.source for edge in (self.start, self.stop))
        return self._replace(source=source, start=start, stop=stop)


class Warp(NamedTuple):
    """An affine map from one frame onto another, and the colour of what it leaves uncovered."""

    map: Affine
    fill: tuple[float, ...]
    """One level, or one for each channel."""


@dataclass(frozen=True)
class View:
    """A warp, a crop, a resize, a second crop and a flip of a frame, in that order."""

    rows: Span
    columns: Span
    flip: bool = False
    interpolation: str = "bilinear"
    before: View | None = None
    """The view that applies first, if the frame is scaled twice or warped. It has no flips."""
    warp: Warp | None = field(default=None, kw_only=True, repr=False)
    """What takes the result of `before` to the frame that `rows` and `columns` count in."""
    upside_down: bool = field(default=False, kw_only=True, repr=False)
    """Whether the result is also flipped top to bottom."""
    stored_size: tuple[int, int] | None = field(
        default=None, kw_only=True, compare=False, repr=False
    )
    """The height and width that `map_points` counts in, if the file's pixels are not square."""

    @classmethod
    def whole(cls, height: int, width: int) -> View:
        return cls(Span.whole(height), Span.whole(width))

    @property
    def shape(self) -> tuple[int, int]:
        """The height and width of the result."""
        return self.rows.length, self.columns.length

    @property
    def size(self) -> tuple[int, int]:
        """The height and width that the box is scaled to."""
        return self.rows.size, self.columns.size

    @property
    def scales(self) -> bool:
        return self.rows.scales or self.columns.scales

    @property
    def covers_source(self) -> bool:
        return self.rows.covers_source and self.columns.covers_source

    def cropped(self, top: int, left: int, height: int, width: int) -> View:
        """This view, followed by a crop of its result."""
        top, left, height, width = map(index, (top, left, height, width))
        if min(top, left) < 0 or min(height, width) < 1:
            raise OptionError(f"cannot crop {height}×{width} pixels at ({top}, {left})")
        if top + height > self.shape[0] or left + width > self.shape[1]:
            place = f" at ({top}, {left})" if top or left else ""
            raise FrameTooSmall(
                f"a crop of {height}×{width}{place} does not fit in frames of {self.shape[0]}×"
                f"{self.shape[1]}; scale them first, for example with 'short-side'"
            )
        if self.flip:
            left = self.shape[1] - left - width
        if self.upside_down:
            top = self.shape[0] - top - height

        def crop(span: Span, offset: int, count: int) -> Span:
            if self.scales:
                return span._replace(first=span.first + offset, length=count)
            start = span.start + offset
            return Span(span.source, start, start + count, count, 0, count)

        rows, columns = crop(self.rows, top, height), crop(self.columns, left, width)
        return replace(self, rows=rows, columns=columns)

    def scaled(self, height: int, width: int, interpolation: str = "bilinear") -> View:
        """This view, followed by a resize of its result."""
        height, width = index(height), index(width)
        if min(height, width) < 1:
            raise OptionError(f"cannot scale to {height}×{width} pixels")
        if interpolation not in INTERPOLATIONS:
            raise unknown("interpolation", interpolation, INTERPOLATIONS)
        view = self
        if self.scales:
            # Two resizes are not merged, because scaling down and up again is meant to lose detail.
            # The flips move to the end, so that `flip` says whether the result is mirrored.
            before = replace(self, flip=False, upside_down=False)
            whole = View.whole(*self.shape)
            view = replace(whole, before=before, flip=self.flip, upside_down=self.upside_down)
        rows = view.rows._replace(size=height, length=height)
        columns = view.columns._replace(size=width, length=width)
        return replace(view, rows=rows, columns=columns, interpolation=interpolation)

    def flipped(self) -> View:
        """This view, mirrored left and right."""
        return replace(self, flip=not self.flip)

    def warped(
        self, matrix: ArrayLike, shape: Sequence[int], fill: float | Sequence[float] = 0
    ) -> View:
        """This view, followed by an affine map of its result onto a frame of `shape`.

        The matrix is 2×3 or 3×3, and takes `(x, y, 1)` to the new `(x, y)`. In a video, what it
        leaves uncovered has the level or the colour `fill`.
        """
        import numpy as np

        height, width = map(index, shape)
        if min(height, width) < 1:
            raise OptionError(f"cannot warp to {height}×{width} pixels")
        given = Affine.of(matrix)
        # The flips move to the end, so that `flip` says whether the result is mirrored.
        flip = self.flip != (given.determinant < 0)
        flips_first = Affine.flips(self.shape, self.flip, self.upside_down)
        flips_last = Affine.flips((height, width), flip, self.upside_down)
        levels = tuple(np.ravel(fill).tolist())
        return replace(
            View.whole(height, width),
            before=replace(self, flip=False, upside_down=False),
            warp=Warp(flips_first.then(given).then(flips_last), levels),
            flip=flip,
            upside_down=self.upside_down,
        )

    def padded(
        self, top: int, left: int, height: int, width: int, fill: float | Sequence[float] = 0
    ) -> View:
        """This view, with its result placed at `(top, left)` in a frame of `height` and `width`."""
        return self.warped([[1, 0, index(left)], [0, 1, index(top)]], (height, width), fill)

    @property
    def matrix(self) -> NDArray[np.float64]:
        """The 3×3 map from `(x, y, 1)` in the file's stored pixels to the result."""
        import numpy as np

        return np.array([*_from_stored(self), 0, 0, 1], np.float64).reshape(3, 3)

    def map_points(self, x: Any, y: Any) -> tuple[Any, Any]:
        """Map points in the file's stored pixels to the result. It takes numbers, arrays or tensors.

        The top left corner of the first pixel is at `(0, 0)`.
        """
        return _from_stored(self)(x, y)

    def map_boxes(self, boxes: ArrayLike) -> NDArray[np.float64]:
        """Map boxes `(..., 4)`, each `[x0, y0, x1, y1]` in stored pixels, to the result.

        Each becomes the bounding box of its part that is shown. If none is, it has no area.
        """
        import numpy as np

        given = np.asarray(boxes, np.float64)
        x0, y0, x1, y1 = given.reshape(-1, 4).T
        x, y = np.stack([x0, x1, x1, x0], axis=1), np.stack([y0, y0, y1, y1], axis=1)
        corners = np.stack(self.map_points(x, y), axis=-1)
        if not any(stage.warp for stage in _stages(self)):
            bounds = np.stack([corners.min(axis=1), corners.max(axis=1)], axis=1)
        else:
            bounds = corners[:, [0, 0]]
            frames = _frames(self)
            for number in np.flatnonzero((x0 != x1) & (y0 != y1)):
                polygon: Polygon = list(zip(x[number].tolist(), y[number].tolist()))
                for move, shape in frames:
                    polygon = clipped([move(*corner) for corner in polygon], shape)
                if polygon:
                    bounds[number] = np.min(polygon, axis=0), np.max(polygon, axis=0)
        return bounds.clip(0, self.shape[::-1]).reshape(given.shape)

    def shows(self, x: Any, y: Any) -> Any:
        """Whether points in stored pixels are in the result, and were not cut off on the way."""
        shown: Any = True
        for move, (height, width) in _frames(self):
            x, y = move(x, y)
            shown = shown & (x >= -TIE) & (x <= width + TIE) & (y >= -TIE) & (y <= height + TIE)
        return shown

    def apply(self, array: Any, mode: str = "nearest", *, fill: Any = 0) -> Any:
        """Take this view of an array or a tensor `(..., H, W)` that covers the frame at any size.

        `mode` is `"nearest"` or `"bilinear"`. The result has the array's dtype, and `fill` where it
        shows nothing of the frame.
        """
        import numpy as np

        from zoo_core import _resample

        if mode not in _MODES:
            raise unknown("mode", mode, _MODES)
        array = _resample.as_array(array)
        if str(array.dtype) == "torch.uint16":  # Torch 2.6 cannot index these.
            return self.apply(array.int(), mode, fill=fill).to(array.dtype)
        if array.ndim < 2 or not min(array.shape[-2:]):
            raise OptionError(f"a view needs an array (..., H, W), not {tuple(array.shape)}")

        # The centre of each pixel goes back through the frames, and must be inside all of them.
        y, x = np.arange(self.shape[0])[:, None] + 0.5, np.arange(self.shape[1])[None] + 0.5
        inside: Any = np.True_
        for stage in reversed(_stages(self)):
            x, y = _own_map(stage).inverse()(x, y)
            if stage.before and stage.warp:
                height, width = stage.before.shape
                inside = inside & (x >= -TIE) & (x < width - TIE) & (y >= -TIE) & (y < height - TIE)

        # The array is cut to the first crop, so that nothing outside that is blended in.
        rows = stage.rows.on_copy(array.shape[-2], array.shape[-2])
        columns = stage.columns.on_copy(array.shape[-1], array.shape[-1])
        top, left = math.floor(rows.start), math.floor(columns.start)
        y = y * (rows.source / stage.rows.source) - top
        x = x * (columns.source / stage.columns.source) - left
        part = array[..., top : math.ceil(rows.stop), left : math.ceil(columns.stop)]
        result = getattr(_resample, mode)(part, y, x)
        return result if inside.all() else _resample.filled(result, inside, fill)

    def on_copy(self, shape: tuple[int, ...], content: tuple[float, float] | None = None) -> View:
        """The same view of a copy of another `shape`, of which the frame fills `content`."""
        if self.before:
            return replace(self, before=self.before.on_copy(shape, content))
        height, width = content or shape
        rows, columns = self.rows.on_copy(height, shape[0]), self.columns.on_copy(width, shape[1])
        return replace(self, rows=rows, columns=columns)


def _stages(view: View) -> list[View]:
    """The views that apply one after another, from the first `before` to this one."""
    return [*_stages(view.before), view] if view.before else [view]


def _own_map(view: View) -> Affine:
    """The map from the result of `before`, or else from the frame as displayed."""
    rows, columns = view.rows, view.columns
    to_box = Affine(x0=-columns.start, y0=-rows.start)
    scaling = Affine(1 / columns.step, 0, -columns.first, 0, 1 / rows.step, -rows.first)
    flips = Affine.flips(view.shape, view.flip, view.upside_down)
    warp = view.warp.map if view.warp else Affine()
    return warp.then(to_box).then(scaling).then(flips)


def _frames(view: View) -> list[tuple[Affine, tuple[int, int]]]:
    """The shape of each stage's result, with the map to it from the last or from stored pixels."""
    first, *later = _stages(view)
    height, width = first.stored_size or (first.rows.source, first.columns.source)
    to_square = Affine(xx=first.columns.source / width, yy=first.rows.source / height)
    frames = [(to_square.then(_own_map(first)), first.shape)]
    return frames + [(_own_map(stage), stage.shape) for stage in later]


def _from_stored(view: View) -> Affine:
    return reduce(Affine.then, (move for move, _ in _frames(view)))
