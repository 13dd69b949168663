"""Decodes a file once, and gathers the frames of each shot in bounded memory."""

import math
from collections import deque
from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import Generic, NamedTuple, TypeVar

import numpy as np

from zoo._clip.plan import end_of
from zoo._clip.video import Video, in_chunks
from zoo._stored.curated.shots import Labels, NoCuts, ShotDetector
from zoo_core import View
from zoo_kit.measures import Shot
from zoo_kit.readers import Pixels, Target, beat

T = TypeVar("T")

_THUMBNAIL_PIXELS = 160 * 90
_MOST_THUMBNAILS, _THUMBNAILS_IN_A_RUN = 512, 8
_MOST_FRAMES = 16
_SECONDS_BETWEEN_FRAMES, _LEAST_BETWEEN_FRAMES = 0.4, 8
"""How far apart the frames are that are also read at full size, in seconds and in frames."""


class Segment(NamedTuple):
    """The part of a video that a row stands for."""

    frames: range
    view: View


class Found(NamedTuple):
    segment: int
    """The number of the segment that the shot is in."""
    frames: range
    shot: Shot


def shots_in(
    video: Video, segments: Sequence[Segment], *, detects: bool, min_seconds: float = 0
) -> Iterator[Found]:
    """Yield each shot once it has ended. Without `detects`, each segment is one shot."""
    waiting = deque(sorted(enumerate(segments), key=lambda pair: pair[1].frames.start))
    active: list[_Tracker] = []
    for chunk in in_chunks(video.info.num_frames, (90, 160)):
        while waiting and waiting[0][1].frames.start < chunk.stop:
            detector = ShotDetector() if detects else NoCuts()
            active.append(_Tracker(video, *waiting.popleft(), detector, min_seconds))
        targets = [tracker.targets(chunk) for tracker in active]
        if targets:
            video.write_views([target for pair in targets for target in pair])
        for tracker, pair in zip(active, targets):
            yield from tracker.add(*pair)
            if tracker.segment.frames.stop <= chunk.stop:
                yield from tracker.finish()
        active = [tracker for tracker in active if tracker.segment.frames.stop > chunk.stop]
        beat()


class _Frame(NamedTuple):
    number: int
    thumbnail: Pixels
    full: Pixels | None


class _Tracker:
    """Follows one segment. It holds the frames that have no label yet, and those of the open shot."""

    def __init__(
        self, video: Video, number: int, segment: Segment, detector: NoCuts, min_seconds: float
    ) -> None:
        self.segment = segment
        self._video, self._number = video, number
        self._detector, self._min_seconds = detector, min_seconds
        height, width = segment.view.shape
        scale = min(math.sqrt(_THUMBNAIL_PIXELS / (height * width)), 1)
        self._small = segment.view.scaled(
            max(round(height * scale), 1), max(round(width * scale), 1)
        )
        self._step = max(int(_SECONDS_BETWEEN_FRAMES * video.info.fps), _LEAST_BETWEEN_FRAMES)
        self._unlabelled: deque[_Frame] = deque()
        self._open: _OpenShot | None = None

    def targets(self, chunk: range) -> tuple[Target, Target]:
        """Say where a chunk's thumbnails go, and where those of its frames that are wanted whole."""
        frames = self.segment.frames
        own = range(max(chunk.start, frames.start), min(chunk.stop, frames.stop))
        middle = frames.start + min(self._step, len(frames)) // 2
        full = [number for number in own if number % self._step == middle % self._step]
        thumbnails = np.empty((len(own), *self._small.shape, 3), np.uint8)
        arrays = [np.empty((*self.segment.view.shape, 3), np.uint8) for _ in full]
        return (own, self._small, thumbnails), (full, self.segment.view, arrays)

    def add(self, small: Target, large: Target) -> Iterator[Found]:
        numbers, _, thumbnails = small
        assert isinstance(thumbnails, np.ndarray)
        full = dict(zip(large[0], large[2]))
        self._unlabelled += (_Frame(x, y, full.get(x)) for x, y in zip(numbers, thumbnails))
        times = self._video.info.timestamps[numbers[0] : numbers[-1] + 1]
        return self._labelled(self._detector.add(thumbnails, times))

    def finish(self) -> Iterator[Found]:
        yield from self._labelled(self._detector.finish())
        yield from self._closed()

    def _labelled(self, labels: Labels) -> Iterator[Found]:
        for label, same in groupby(labels):
            frames = [self._unlabelled.popleft() for _ in same]
            if self._open and self._open.label != label:
                yield from self._closed()
            if label is not None:
                self._open = self._open or _OpenShot(label, frames[0].number)
                self._open.add(frames)

    def _closed(self) -> Iterator[Found]:
        gathered, self._open = self._open, None
        if gathered is None:
            return
        info, frames = self._video.info, range(gathered.start, gathered.stop)
        start = float(info.timestamps[frames.start])
        duration = end_of(info, frames[-1]) - start
        if duration < self._min_seconds - 1e-6 and not self._video.is_still:
            return
        full = gathered.frames.items
        if not full:  # The shot is shorter than the step between those.
            (frame,) = self._video.read_view([frames[len(frames) // 2]], self.segment.view)
            full = [np.ascontiguousarray(frame)]
        numbers, thumbnails = zip(*gathered.thumbnails.items)
        times = info.timestamps[list(numbers)] - start
        yield Found(self._number, frames, Shot(duration, full, np.stack(thumbnails), times))


class _OpenShot:
    def __init__(self, label: int, start: int) -> None:
        self.label, self.start, self.stop = label, start, start
        self.frames: _Thinned[Pixels] = _Thinned(_MOST_FRAMES, 1)
        self.thumbnails: _Thinned[tuple[int, Pixels]]
        self.thumbnails = _Thinned(_MOST_THUMBNAILS, _THUMBNAILS_IN_A_RUN)

    def add(self, frames: list[_Frame]) -> None:
        for number, thumbnail, full in frames:
            # A view of a chunk would keep all of that in memory.
            self.thumbnails.add((number, thumbnail.copy()))
            if full is not None:
                self.frames.add(full)
        self.stop = frames[-1].number + 1


class _Thinned(Generic[T]):
    """At most `most` items of a stream of any length, in evenly spread runs of `run` items."""

    def __init__(self, most: int, run: int) -> None:
        self.items: list[T] = []
        self._most, self._run = most, run
        self._seen, self._every = 0, 1

    def add(self, item: T) -> None:
        if self._seen // self._run % self._every == 0:
            if len(self.items) == self._most:
                self.items = [x for at, x in enumerate(self.items) if at // self._run % 2 == 0]
                self._every *= 2
            self.items.append(item)
        self._seen += 1
