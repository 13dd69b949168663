"""A sampler whose length depends on the video."""

from collections.abc import Sequence
from typing import Any, Literal

import numpy as np

from zoo_core import OptionError, VideoInfo
from zoo_kit import check
from zoo_kit.check import Count, Positive

from ._by_index import Indices, Window
from ._by_time import Head, Steady, is_one_frame


class Longest:
    """The largest of `lengths` that the video fills, at `stride` or `fps`; else the smallest.

    A still gives one frame. `start` is "random", "centre" or "first".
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
        if is_one_frame(info):
            return np.zeros(1, np.int64)
        filled = [x for x in self._samplers if _needed(x, info) <= info.num_frames]
        return (filled or self._samplers[:1])[-1](info, rng)

    def without_randomness(self) -> "Longest":
        return Longest(**self._options, start="centre") if self._start == "random" else self

    def frames_needed(self, info: VideoInfo) -> int:
        return _needed(self._samplers[0], info)


def _needed(sampler: Head | Steady | Window, info: VideoInfo) -> int:
    if isinstance(sampler, Window):
        return (sampler.num_frames - 1) * sampler.stride + 1
    return sampler.frames_needed(info)
