"""Samplers that go by the frames' real times. `N` is a video's frame count, `T` a clip's."""

import math
from dataclasses import dataclass

import numpy as np

from zoo_core import OptionError, VideoInfo
from zoo_kit import check
from zoo_kit.check import Count, CountOrZero, Positive

from ._by_index import Indices, MaybeRandom, check_length

_ROUNDING = 0.999e-3
"""In seconds: what a container that keeps milliseconds can add to the time between two frames."""


def hold(info: VideoInfo) -> float:
    """The seconds for which a last frame stays on show beyond the usual, or 0.

    The last frame of any segment may last up to two frames, by where the segment's ends fall.
    """
    extra = (info.last_duration or 0) - 1 / info.fps
    return extra if extra * info.fps > 0.999 else 0


def is_one_frame(info: VideoInfo) -> bool:
    return info.num_frames == 1 and not hold(info)


@dataclass(frozen=True, kw_only=True)
class Head:
    """The first `T` frames, or those nearest to the times `i / target_fps`.

    A shorter video gives its largest count that leaves `time_division_remainder` when divided by
    `time_division_factor`, and at least one frame.
    """

    num_frames: Count
    time_division_factor: Count = 4
    time_division_remainder: CountOrZero = 1
    target_fps: Positive | None = None

    def __post_init__(self) -> None:
        factor = self.time_division_factor
        if self.time_division_remainder >= factor > 1:
            raise OptionError(f"time_division_remainder must be below the factor, {factor}")

    def __call__(self, info: VideoInfo, rng: np.random.Generator) -> Indices:
        if self.target_fps is None or is_one_frame(info):
            return np.arange(self._count(info.num_frames), dtype=np.int64)
        available = math.ceil(self._seconds(info) * self.target_fps)
        return info.nearest(np.arange(self._count(available)) / self.target_fps)

    def frames_needed(self, info: VideoInfo) -> int:
        if self.target_fps is None or is_one_frame(info):
            return self.num_frames
        lacking = (self.num_frames - 1) / self.target_fps - self._seconds(info)
        return info.num_frames + math.floor(lacking * info.fps) + 1

    @staticmethod
    def _seconds(info: VideoInfo) -> float:
        """The video's length, less the rounding of containers that keep times in milliseconds."""
        return float(info.timestamps[-1]) + 1 / info.fps + hold(info) - 1e-3

    def _count(self, available: int) -> int:
        if available >= self.num_frames:
            return self.num_frames
        excess = (available - self.time_division_remainder) % self.time_division_factor
        return max(available - excess, 1)


@dataclass(frozen=True, kw_only=True)
class Steady(MaybeRandom):
    """The frames nearest to the times `start + i / fps`.

    The start is any frame from which the clip fits, or the middle one of those, or else the first.
    """

    num_frames: Count
    fps: Positive
    random: bool = True

    def __post_init__(self) -> None:
        check_length(self.num_frames)

    def __call__(self, info: VideoInfo, rng: np.random.Generator) -> Indices:
        starts = max(int(info.timestamps.searchsorted(self._slack(info), "right")), 1)
        start = int(rng.integers(starts)) if self.random else (starts - 1) // 2
        return info.nearest(info.timestamps[start] + np.arange(self.num_frames) / self.fps)

    def frames_needed(self, info: VideoInfo) -> int:
        return info.num_frames + math.ceil(-self._slack(info) * info.fps)

    def _slack(self, info: VideoInfo) -> float:
        """The latest time at which a clip can start."""
        last = float(info.timestamps[-1]) + hold(info)
        return last - (self.num_frames - 1) / self.fps + _ROUNDING


@dataclass(frozen=True, kw_only=True)
class Rate:
    """About `fps` frames for each second, spread from the first frame to the last."""

    fps: Positive = 2
    min_frames: Count = 1
    max_frames: int | None = None
    multiple_of: Count = 1

    def __post_init__(self) -> None:
        if self.max_frames is not None:
            check.integer("max_frames", self.max_frames, least=self.min_frames)

    def __call__(self, info: VideoInfo, rng: np.random.Generator) -> Indices:
        count = max(math.floor((info.duration + _ROUNDING) * self.fps), self.min_frames)
        count = self._rounded(min(count, self.max_frames or count, info.num_frames))
        return np.linspace(0, info.num_frames - 1, count).round().astype(np.int64)

    def frames_needed(self, info: VideoInfo) -> int:
        return self._rounded(self.min_frames)

    def _rounded(self, count: int) -> int:
        return max(count // self.multiple_of, 1) * self.multiple_of
