"""Samplers that choose the frames that some published code does, with its own rounding.

`N` is a video's frame count, and `T` is a clip's.
"""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Annotated

import numpy as np
import torch
from numpy.random import Generator

from zoo_core import VideoInfo
from zoo_kit import check
from zoo_kit.check import Count, Positive, Rule

from ._samplers import Indices, OptionallyRandom, check_length, spread


@dataclass(frozen=True, kw_only=True)
class _Clips(OptionallyRandom, ABC):
    num_frames: Count
    clips: Count = 1
    random: bool = False

    def __post_init__(self) -> None:
        check_length(self.num_frames, self.clips)

    def __call__(self, info: VideoInfo, rng: Generator) -> Indices:
        if self.random:
            clips = [self._drawn(info, rng) for _ in range(self.clips)]
        else:
            clips = [self._fixed(info, number) for number in range(self.clips)]
        indices: Indices = np.stack(clips).astype(np.int64).clip(max=info.num_frames - 1)
        return indices[0] if self.clips == 1 else indices

    @abstractmethod
    def _fixed(self, info: VideoInfo, number: int) -> np.ndarray:
        """Return the positions of one clip of an evaluation. They are truncated afterwards."""

    @abstractmethod
    def _drawn(self, info: VideoInfo, rng: Generator) -> np.ndarray:
        """Return the positions of a clip for training."""


@dataclass(frozen=True, kw_only=True)
class _Strided(_Clips):
    stride: Positive
    target_fps: Positive | None = None

    def _step(self, info: VideoInfo) -> float:
        """Return the stride in the file's own frames."""
        if self.target_fps is None:
            return self.stride
        return info.fps / (self.target_fps / self.stride)


@dataclass(frozen=True, kw_only=True)
class VideoMAE(_Strided):
    """Takes runs of `T` from every `stride`th frame, spread from the video's start to its end."""

    def _fixed(self, info: VideoInfo, number: int) -> np.ndarray:
        step = self._step(info)
        available = math.ceil(info.num_frames / step)
        slack = max(available - self.num_frames, 0)
        start = slack // 2 if self.clips == 1 else int(number * (slack / (self.clips - 1)))
        return np.minimum(start + np.arange(self.num_frames), available - 1) * step

    def _drawn(self, info: VideoInfo, rng: Generator) -> np.ndarray:
        total, step = info.num_frames, self._step(info)
        span = max(int(self.num_frames * step), 1)
        if total > span:
            start = int(rng.integers(total - span))
            return np.linspace(start, start + span, self.num_frames).clip(max=start + span - 1)
        positions = np.linspace(0, total, min(int(total / step), self.num_frames))
        return np.append(positions, np.full(self.num_frames - len(positions), total))


@dataclass(frozen=True, kw_only=True)
class VideoMAESegments(_Clips):
    """Takes a frame of each of `T` segments. Of several clips, the first has their starts."""

    def _fixed(self, info: VideoInfo, number: int) -> np.ndarray:
        parts = max(self.clips, 2)
        offset = number if self.clips > 1 else 1
        positions = np.arange(self.num_frames) * parts + offset
        return positions * info.num_frames // (parts * self.num_frames)

    def _drawn(self, info: VideoInfo, rng: Generator) -> np.ndarray:
        length = info.num_frames // self.num_frames
        if not length:  # The authors' code repeats frame 0 here, and so loses all motion.
            return self._fixed(info, 0)
        return np.arange(self.num_frames) * length + rng.integers(length, size=self.num_frames)


@dataclass(frozen=True, kw_only=True)
class SlowFast(_Strided):
    """Takes windows as `interval` does, but clip `c` of `K` starts at `c/K` of the slack."""

    target_fps: Positive | None = 30
    minus_interval: bool = False

    def _fixed(self, info: VideoInfo, number: int) -> np.ndarray:
        return self._window(info, self._slack(info) * number / self.clips)

    def _drawn(self, info: VideoInfo, rng: Generator) -> np.ndarray:
        return self._window(info, rng.uniform(0, self._slack(info)))

    def _span(self, info: VideoInfo) -> float:
        length = self.stride * self.num_frames
        return length if self.target_fps is None else length / self.target_fps * info.fps

    def _slack(self, info: VideoInfo) -> float:
        return max(info.num_frames - self._span(info), 0)

    def _window(self, info: VideoInfo, start: float) -> Indices:
        end = start + self._span(info) - (self.stride if self.minus_interval else 1)
        return spread(start, max(end, start), self.num_frames, info)


@dataclass(frozen=True, kw_only=True)
class Torchvision(_Strided):
    """Takes the clips of torchvision's `VideoClips` that its `UniformClipSampler` chooses."""

    target_fps: Positive | None = 30

    def _fixed(self, info: VideoInfo, number: int) -> np.ndarray:
        starts = torch.linspace(0, self._slack(info), self.clips, dtype=torch.float32, device="cpu")
        return self._run(info, int(starts[number]))

    def _drawn(self, info: VideoInfo, rng: Generator) -> np.ndarray:
        return self._run(info, int(rng.integers(self._slack(info) + 1)))

    def _slack(self, info: VideoInfo) -> int:
        step = float(self._step(info))
        if step.is_integer():
            available = math.ceil(info.num_frames / step)
        elif self.target_fps is None:
            available = math.floor(info.num_frames / step)
        else:
            available = math.floor(info.num_frames * (self.target_fps / self.stride) / info.fps)
        return max(available - self.num_frames, 0)

    def _run(self, info: VideoInfo, start: int) -> np.ndarray:
        positions = start + np.arange(self.num_frames)
        return positions.astype(np.float32) * np.float32(self._step(info))


@dataclass(frozen=True, kw_only=True)
class Qwen:
    """Takes an even number of frames at about `fps`, spread from the first frame to the last.

    It differs from `rate` with `multiple_of=2` in rounding: it counts by the average rate with no
    tolerance, rounds `min_frames` up, lets `max_frames` overrule that, and spaces in float32.
    """

    fps: Positive = 2
    min_frames: Count = 4
    max_frames: Annotated[int, Rule(check.integer, least=2)] = 768

    def __call__(self, info: VideoInfo, rng: Generator) -> Indices:
        wanted = max(info.num_frames / info.fps * self.fps, math.ceil(self.min_frames / 2) * 2)
        pairs = max(int(min(wanted, self.max_frames, info.num_frames) / 2), 1)
        last = info.num_frames - 1
        points = torch.linspace(0, last, 2 * pairs, dtype=torch.float32, device="cpu").numpy()
        indices: Indices = points.round().astype(np.int64).clip(max=last)
        return indices

    def frames_needed(self, info: VideoInfo) -> int:
        return 2
