"""Samplers that count frames. `N` is a video's frame count, `T` a clip's."""

import math
from dataclasses import dataclass, replace
from typing import Annotated, Any

import numpy as np
import torch
from numpy.typing import NDArray

from zoo_core import OptionError, VideoInfo
from zoo_kit import check
from zoo_kit.check import Count, Positive, Rule

Indices = NDArray[np.int64]

_MOST_FRAMES = 2**20


def check_length(num_frames: int, clips: int = 1) -> None:
    """Refuses a count whose indices alone would take long to make, whatever the frames' size."""
    if int(num_frames) * int(clips) > _MOST_FRAMES:
        raise OptionError(
            f"num_frames={num_frames:,} in {clips:,} clip(s) is more than memory can hold; a "
            f"sample has at most {_MOST_FRAMES:,} frames"
        )


class MaybeRandom:
    """The base of the dataclasses that have the option `random`."""

    def without_randomness(self: Any) -> Any:
        return replace(self, random=False)


def _spread(start: float, end: float, count: int, info: VideoInfo) -> Indices:
    """Torch's float32 spacing, because published results depend on how it rounds."""
    points = torch.linspace(start, end, count, dtype=torch.float32, device="cpu").numpy()
    return points.astype(np.int64).clip(0, info.num_frames - 1)


@dataclass(frozen=True, kw_only=True)
class Uniform:
    """Frame `i·N // T`."""

    num_frames: Count

    def __post_init__(self) -> None:
        check_length(self.num_frames)

    def __call__(self, info: VideoInfo, rng: np.random.Generator) -> Indices:
        return np.arange(self.num_frames, dtype=np.int64) * info.num_frames // self.num_frames


@dataclass(frozen=True, kw_only=True)
class Segments(MaybeRandom):
    """The middle frame of each of `T` equal parts, or a random one.

    Several clips lie evenly apart within the parts.
    """

    num_frames: Count
    random: bool = False
    clips: Count = 1

    def __post_init__(self) -> None:
        check_length(self.num_frames, self.clips)

    def __call__(self, info: VideoInfo, rng: np.random.Generator) -> Indices:
        count, clips = self.num_frames, self.clips
        shares = (
            rng.random((clips, count)) if self.random else np.arange(0.5, clips)[:, None] / clips
        )
        places = np.arange(count) + (shares[0] if clips == 1 else shares)
        indices: Indices = (places * info.num_frames // count).astype(np.int64)
        return indices.clip(max=info.num_frames - 1)


@dataclass(frozen=True, kw_only=True)
class Range:
    """From `start` to `end`, both included, and clamped to the video."""

    num_frames: Count
    start: Annotated[float, Rule(check.number, least=-math.inf)]
    end: float

    def __post_init__(self) -> None:
        check_length(self.num_frames)
        check.number("end", self.end, least=self.start)

    def __call__(self, info: VideoInfo, rng: np.random.Generator) -> Indices:
        return _spread(self.start, self.end, self.num_frames, info)


@dataclass(frozen=True, kw_only=True)
class Window(MaybeRandom):
    """Spread over `T·stride` frames, or over the whole of a shorter video."""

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
class Interval(MaybeRandom):
    """Windows that last as long as `T·stride` frames do at `target_fps`."""

    num_frames: Count
    stride: Positive
    target_fps: Positive = 30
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
        span = self.num_frames * self.stride * info.fps / self.target_fps
        slack = max(total - span, 0)
        if self.random:
            start = rng.uniform(0, slack)
        elif self.clips == 1:
            start = slack / 2
        elif step := math.floor(slack / (self.clips - 1)):
            start = number * step
        else:
            start = number * slack / (self.clips - 1)
        end = start + span - (self.stride if self.minus_interval else 1)
        return _spread(start, max(end, start), self.num_frames, info)
