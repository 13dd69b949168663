"""The geometry of a clip, decided before a pixel is decoded."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from operator import index
from typing import Any, NamedTuple

from zoo_core._errors import FrameTooSmall, OptionError, unknown

INTERPOLATIONS = ("bilinear", "bicubic", "lanczos")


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


@dataclass(frozen=True)
class View:
    """A crop, a resize, a second crop and an optional flip of a frame, in that order."""

    rows: Span
    columns: Span
    flip: bool = False
    interpolation: str = "bilinear"
    before: View | None = None
    """The view that applies first, if the frame is scaled twice. It has no flips."""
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

    def map_points(self, x: Any, y: Any) -> tuple[Any, Any]:
        """Map points in the file's stored pixels to the result. It takes numbers, arrays or tensors.

        The top left corner of the first pixel is at `(0, 0)`.
        """
        if self.before:
            x, y = self.before.map_points(x, y)
        elif self.stored_size:
            x = x * (self.columns.source / self.stored_size[1])
            y = y * (self.rows.source / self.stored_size[0])
        x = (x - self.columns.start) / self.columns.step - self.columns.first
        y = (y - self.rows.start) / self.rows.step - self.rows.first
        if self.flip:
            x = self.columns.length - x
        if self.upside_down:
            y = self.rows.length - y
        return x, y

    def on_copy(self, shape: tuple[int, ...], content: tuple[float, float] | None = None) -> View:
        """The same view of a copy of another `shape`, of which the frame fills `content`."""
        if self.before:
            return replace(self, before=self.before.on_copy(shape, content))
        height, width = content or shape
        rows, columns = self.rows.on_copy(height, shape[0]), self.columns.on_copy(width, shape[1])
        return replace(self, rows=rows, columns=columns)
