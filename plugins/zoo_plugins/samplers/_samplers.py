"""The built-in samplers. `N` is a video's frame count, and `T` is a clip's."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Annotated, Any, Literal

import numpy as np
import torch
from numpy.typing import NDArray

from zoo_core import OptionError, VideoInfo
from zoo_kit import check
from zoo_kit.check import Count, CountOrZero, Positive, Rule

Indices = NDArray[np.int64]

_MAX_FRAMES = 2**20
_ROUNDING = 0.999e-3
"""The seconds that a container with times in milliseconds can add between two frames."""


def check_length(num_frames: int, clips: int = 1) -> None:
    """Refuse a count whose indices alone would take long to make, whatever the frames' size."""
    if int(num_frames) * int(clips) > _MAX_FRAMES:
        raise OptionError(
            f"num_frames={num_frames:,} in {clips:,} clip(s) is more than memory can hold; a "
            f"sample has at most {_MAX_FRAMES:,} frames"
        )


class OptionallyRandom:
    """The base of the dataclasses that have the option `random`."""

    def without_randomness(self: Any) -> Any:
        return replace(self, random=False)


def spread(start: float, end: float, count: int, info: VideoInfo) -> Indices:
    """Space indices evenly with torch in float32, as PySlowFast's frames depend on its rounding."""
    points = torch.linspace(start, end, count, dtype=torch.float32, device="cpu").numpy()
    return points.astype(np.int64).clip(0, info.num_frames - 1)


@dataclass(frozen=True, kw_only=True)
class Uniform:
    """Spreads frames over the whole video: frame `i` of the clip is `i·N // T`."""

    num_frames: Count

    def __post_init__(self) -> None:
        check_length(self.num_frames)

    def __call__(self, info: VideoInfo, rng: np.random.Generator) -> Indices:
        return np.arange(self.num_frames, dtype=np.int64) * info.num_frames // self.num_frames


@dataclass(frozen=True, kw_only=True)
class Segments(OptionallyRandom):
    """Takes the middle frame of each of `T` equal segments, or a random one.

    Several clips are evenly spaced within the segments.
    """

    num_frames: Count
    random: bool = False
    clips: Count = 1

    def __post_init__(self) -> None:
        check_length(self.num_frames, self.clips)

    def __call__(self, info: VideoInfo, rng: np.random.Generator) -> Indices:
        count, clips = self.num_frames, self.clips
        if self.random:
            offsets = rng.random((clips, count))
        else:
            offsets = np.arange(0.5, clips)[:, None] / clips
        positions = np.arange(count) + (offsets[0] if clips == 1 else offsets)
        indices: Indices = (positions * info.num_frames // count).astype(np.int64)
        return indices.clip(max=info.num_frames - 1)


@dataclass(frozen=True, kw_only=True)
class Range:
    """Spreads frames from `start` to `end`, both included, and clamped to the video."""

    num_frames: Count
    start: Annotated[float, Rule(check.number, least=-math.inf)]
    end: float

    def __post_init__(self) -> None:
        check_length(self.num_frames)
        check.number("end", self.end, least=self.start)

    def __call__(self, info: VideoInfo, rng: np.random.Generator) -> Indices:
        return spread(self.start, self.end, self.num_frames, info)


@dataclass(frozen=True, kw_only=True)
class Window(OptionallyRandom):
    """Spreads frames over a window of `T·stride` frames, or over the whole of a shorter video."""

    num_frames: Count
    stride: Count
    random: bool = True

    def __post_init__(self) -> None:
        check_length(self.num_frames)

    def __call__(self, info: VideoInfo, rng: np.random.Generator) -> Indices:
        length = self.num_frames * self.stride
        slack = max(info.num_frames - length, 0)
        start = int(rng.integers(slack + 1)) if self.random else slack // 2
        end = min(start + length, info.num_frames)
        return np.linspace(start, end - 1, self.num_frames).astype(np.int64)


@dataclass(frozen=True, kw_only=True)
class Interval(OptionallyRandom):
    """Takes windows that last as long as `T·stride` frames do at `target_fps`.

    With `target_fps=None`, the stride counts the file's own frames.
    """

    num_frames: Count
    stride: Positive
    target_fps: Positive | None = 30
    clips: Count = 1
    minus_interval: bool = False
    random: bool = False

    def __post_init__(self) -> None:
        check_length(self.num_frames, self.clips)

    def __call__(self, info: VideoInfo, rng: np.random.Generator) -> Indices:
        clips = [self._clip(number, info, rng) for number in range(self.clips)]
        return clips[0] if self.clips == 1 else np.stack(clips)

    def _clip(self, number: int, info: VideoInfo, rng: np.random.Generator) -> Indices:
        total = info.num_frames
        if self.num_frames == 1:
            frame = rng.integers(total) if self.random else (number + 0.5) * total // self.clips
            return np.array([frame], dtype=np.int64)
        span = self.num_frames * self.stride
        if self.target_fps is not None:
            span = span * info.fps / self.target_fps
        slack = max(total - span, 0)
        if self.random:
            start = rng.uniform(0, slack)
        elif self.clips == 1:
            start = slack / 2
        elif slack >= self.clips - 1:  # The clips can start a whole number of frames apart.
            start = number * math.floor(slack / (self.clips - 1))
        else:
            start = number * slack / (self.clips - 1)
        end = start + span - (self.stride if self.minus_interval else 1)
        return spread(start, max(end, start), self.num_frames, info)


def _extra_last_seconds(info: VideoInfo) -> float:
    """Return how many seconds longer than the others the last frame is shown, or 0.

    Less than one frame's extra time does not count: the ends of any segment can add that much.
    """
    extra = (info.last_duration or 0) - 1 / info.fps
    return extra if extra * info.fps > 0.999 else 0


def _is_still(info: VideoInfo) -> bool:
    return info.num_frames == 1 and not _extra_last_seconds(info)


@dataclass(frozen=True, kw_only=True)
class Head:
    """Takes the first `T` frames, or those nearest to the times `i / target_fps`.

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
        if self.target_fps is None or _is_still(info):
            return np.arange(self._count(info.num_frames), dtype=np.int64)
        available = math.ceil(self._seconds(info) * self.target_fps)
        return info.nearest(np.arange(self._count(available)) / self.target_fps)

    def frames_needed(self, info: VideoInfo) -> int:
        if self.target_fps is None or _is_still(info):
            return self.num_frames
        missing_seconds = (self.num_frames - 1) / self.target_fps - self._seconds(info)
        return info.num_frames + math.floor(missing_seconds * info.fps) + 1

    @staticmethod
    def _seconds(info: VideoInfo) -> float:
        """Return the video's length, minus the millisecond that a container's rounding may add."""
        return float(info.timestamps[-1]) + 1 / info.fps + _extra_last_seconds(info) - 1e-3

    def _count(self, available: int) -> int:
        if available >= self.num_frames:
            return self.num_frames
        excess = (available - self.time_division_remainder) % self.time_division_factor
        return max(available - excess, 1)


@dataclass(frozen=True, kw_only=True)
class Steady(OptionallyRandom):
    """Takes the frames nearest to the times `start + i / fps`.

    The start is any frame from which the clip fits, or the middle one of those, or else the first.
    """

    num_frames: Count
    fps: Positive
    random: bool = True

    def __post_init__(self) -> None:
        check_length(self.num_frames)

    def __call__(self, info: VideoInfo, rng: np.random.Generator) -> Indices:
        starts = max(int(info.timestamps.searchsorted(self._latest_start(info), "right")), 1)
        start = int(rng.integers(starts)) if self.random else (starts - 1) // 2
        return info.nearest(info.timestamps[start] + np.arange(self.num_frames) / self.fps)

    def frames_needed(self, info: VideoInfo) -> int:
        return info.num_frames + math.ceil(-self._latest_start(info) * info.fps)

    def _latest_start(self, info: VideoInfo) -> float:
        """Return the latest time at which a clip can start."""
        last = float(info.timestamps[-1]) + _extra_last_seconds(info)
        return last - (self.num_frames - 1) / self.fps + _ROUNDING


@dataclass(frozen=True, kw_only=True)
class Rate:
    """Takes about `fps` frames for each second, spread from the first frame to the last."""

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


class Longest:
    """Takes the largest of `lengths` that the video fills at `stride` or `fps`, else the smallest.

    A still image gives one frame. `start` is "random", "centre" or "first".
    """

    def __init__(
        self,
        *,
        lengths: Sequence[int],
        stride: Count = 1,
        fps: Positive | None = None,
        start: Literal["random", "centre", "first"] = "random",
    ) -> None:
        if not isinstance(lengths, list | tuple | range) or not lengths:
            raise OptionError(f"lengths must be a list such as [1, 17, 33], not {lengths!r}")
        if stride > 1 and (fps is not None or start == "first"):
            raise check.no_effect("stride", "beside fps, or with start='first'")
        self._options: dict[str, Any] = {"lengths": lengths, "stride": stride, "fps": fps}
        self._start = start
        self._samplers: list[Head | Steady | Window] = []
        for count in sorted({check.integer("a length", length) for length in lengths}):
            if start == "first":
                self._samplers.append(Head(num_frames=count, target_fps=fps))
            elif fps is None:
                self._samplers.append(
                    Window(num_frames=count, stride=stride, random=start == "random")
                )
            else:
                self._samplers.append(Steady(num_frames=count, fps=fps, random=start == "random"))

    def __call__(self, info: VideoInfo, rng: np.random.Generator) -> Indices:
        if _is_still(info):
            return np.zeros(1, np.int64)
        fitting = [x for x in self._samplers if _frames_needed(x, info) <= info.num_frames]
        sampler = fitting[-1] if fitting else self._samplers[0]
        return sampler(info, rng)

    def without_randomness(self) -> "Longest":
        return Longest(**self._options, start="centre") if self._start == "random" else self

    def frames_needed(self, info: VideoInfo) -> int:
        return _frames_needed(self._samplers[0], info)


def _frames_needed(sampler: Head | Steady | Window, info: VideoInfo) -> int:
    if isinstance(sampler, Window):
        return (sampler.num_frames - 1) * sampler.stride + 1
    return sampler.frames_needed(info)
