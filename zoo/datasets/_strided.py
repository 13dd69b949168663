"""The clips of segmentation datasets, which start where there are masks."""

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from zoo import Recipe, VideoInfo
from zoo.layouts import Recognition


@dataclass(frozen=True, kw_only=True)
class Strided:
    """Takes frames exactly `stride` apart, from frame 0 or from a random multiple of `grid`.

    Several fixed clips are spread from the video's start to its end.
    """

    num_frames: int
    stride: float
    target_fps: float | None
    clips: int
    grid: int
    random: bool

    def __call__(self, info: VideoInfo, rng: np.random.Generator) -> NDArray[np.int64]:
        offsets = self._offsets(info)
        # The grid is the file's, and a window may start anywhere on it.
        first = min(-info.first_index % self.grid, info.num_frames - 1)
        last = info.num_frames - 1 - first
        latest = max(last - offsets[-1], 0) // self.grid
        if self.random:
            starts = rng.integers(latest + 1, size=self.clips)
        else:
            starts = np.linspace(0, latest, self.clips).astype(np.int64)
        if not (offsets % self.grid).any():
            last -= last % self.grid  # A short video then repeats a frame that has masks.
        indices: NDArray[np.int64] = first + np.minimum(self.grid * starts[:, None] + offsets, last)
        return indices[0] if self.clips == 1 else indices

    def frames_needed(self, info: VideoInfo) -> int:
        return int(self._offsets(info)[-1]) + 1

    def without_randomness(self) -> "Strided":
        return replace(self, random=False)

    def _offsets(self, info: VideoInfo) -> NDArray[np.int64]:
        step = self.stride * info.fps / (self.target_fps or info.fps)
        return (np.arange(self.num_frames) * step).round().astype(np.int64)


def with_exact_stride(recipe: Recipe, clip: Recognition, grid: int = 1) -> Recipe:
    """Return the recipe with a `Strided` sampler, unless its frames are spread over the video."""
    if clip.stride is None:
        return recipe
    sampler = Strided(
        num_frames=clip.num_frames,
        stride=clip.stride,
        target_fps=clip.target_fps,
        clips=clip.clips,
        grid=grid,
        random=clip.is_random(recipe.facts["split"]),
    )
    unused = {**recipe.unused, "minus_interval": "where frames are exactly a stride apart"}
    return replace(recipe, sampler=sampler, unused=unused)
