"""Notices reads that move on through a video, such as windows, so that no frame is decoded twice."""

from dataclasses import dataclass, field, replace
from typing import Generic, TypeVar

from zoo_core import View
from zoo_kit.readers import Pixels

T = TypeVar("T")

_LARGEST_GAP = 16


class Recent(Generic[T]):
    """Frames by number, within `room` bytes. Those that came first leave first."""

    def __init__(self) -> None:
        self._frames: dict[int, tuple[T, int]] = {}
        self._bytes = self._first = self.room = 0
        self.most_bytes = 0
        """A decoder does not give back the memory of frames that have left."""

    def keep_from(self, first: int, room: int) -> None:
        self._first, self.room = first, room
        for number in [number for number in self._frames if number < first or not room]:
            self._bytes -= self._frames.pop(number)[1]

    def get(self, number: int) -> T | None:
        return self._frames[number][0] if number in self._frames else None

    def add(self, number: int, frame: T, size: int) -> None:
        if number < self._first:
            return
        self._bytes += size - self._frames.get(number, (None, 0))[1]
        self._frames[number] = frame, size
        while self._bytes > self.room:
            self._bytes -= self._frames.pop(next(iter(self._frames)))[1]
        self.most_bytes = max(self.most_bytes, self._bytes)


@dataclass
class Sweep:
    span: tuple[int, int] | None = None
    """The first and last frame of the last read."""
    moves_on: bool = False
    overlaps: bool = False
    view: object = None
    pixels: Recent[Pixels] = field(default_factory=Recent)
    """Frames as they were last written, in that view."""

    def advance(self, wanted: list[int]) -> None:
        """Once it moves on, a jump ahead does not end it: other workers read what lies between."""
        before, (first, last) = self.span, (wanted[0], wanted[-1])
        self.span = first, last
        is_the_same_clip = self.span == before and first != last
        if before is None or first < before[0] or last < before[1] or is_the_same_clip:
            self.moves_on = self.overlaps = False
        else:
            self.moves_on |= first - before[1] <= _LARGEST_GAP
            self.overlaps |= first <= before[1]

    def pixels_in(self, view: tuple[View, object], room: int) -> Recent[Pixels]:
        """The kept pixels, of which there are some only while the view stays the same."""
        is_of_use = self.overlaps and self.view in (None, view)
        self.view = view
        self.pixels.keep_from(self.span[0] if self.span else 0, room * is_of_use)
        return self.pixels

    def end(self) -> None:
        self.span = None

    def without_pixels(self) -> "Sweep":
        return replace(self, pixels=Recent())
