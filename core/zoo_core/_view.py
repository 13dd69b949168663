"""The geometry that a transform decides before a pixel is decoded.

A view is: take a box of the picture, scale it, keep a part of the result, and perhaps mirror
that. Readers that understand views do all of it but the mirroring while they decode.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import NamedTuple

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
        return self._replace(
            start=self.source - self.stop,
            stop=self.source - self.start,
            first=self.size - self.first - self.length,
        )

    def on_copy(self, content: float, source: int) -> Span:
        """The same part of a copy of `source` pixels, of which the picture fills `content`."""
        start, stop = (edge * content / self.source for edge in (self.start, self.stop))
        return self._replace(source=source, start=start, stop=stop)


@dataclass(frozen=True)
class View:
    rows: Span
    columns: Span
    flip: bool = False
    interpolation: str = "bilinear"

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
        if self.flip:
            left = self.shape[1] - left - width

        def crop(span: Span, offset: int, count: int) -> Span:
            if self.scales:
                return span._replace(first=span.first + offset, length=count)
            start = span.start + offset
            return Span(span.source, start, start + count, count, 0, count)

        return replace(
            self, rows=crop(self.rows, top, height), columns=crop(self.columns, left, width)
        )

    def scaled(self, height: int, width: int, interpolation: str = "bilinear") -> View:
        """This view, which must not scale yet, followed by a resize of its result."""
        assert not self.scales, "a view scales once"
        return replace(
            self,
            rows=self.rows._replace(size=height, length=height),
            columns=self.columns._replace(size=width, length=width),
            interpolation=interpolation,
        )

    def flipped(self) -> View:
        return replace(self, flip=not self.flip)

    def on_copy(self, shape: tuple[int, ...], content: tuple[float, float] | None = None) -> View:
        """The same view of a copy of another `shape`, of which the picture fills `content`."""
        height, width = content or shape
        return replace(
            self,
            rows=self.rows.on_copy(height, shape[0]),
            columns=self.columns.on_copy(width, shape[1]),
        )
