"""The one way for a clip: open, sample, plan the view, read, transform."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from zoo import _parts as parts
from zoo._opener import Opener
from zoo._video import Video
from zoo_core import DecodeError, MetadataError, OptionError, Sampler, VideoInfo
from zoo_core._errors import TooShort
from zoo_core._view import View
from zoo_plugins._pixels import REFERENCES, Resize, antialiased, apply_view, to_tensor
from zoo_plugins.transforms._geometry import FrameTooSmall, ThreeCrop


@dataclass(frozen=True)
class Clip:
    """Transformed frames, not yet normalised or laid out."""

    views: list[torch.Tensor]
    """Each is `(T, C, H, W)`."""
    stacked: bool
    """Whether the result has an axis for the views."""
    final: bool
    """Whether a transform has already turned the pixel values into something else."""
    indices: NDArray[np.int64]
    info: VideoInfo


@dataclass(frozen=True)
class Cut:
    """The part of a video that a row stands for. Ends are excluded."""

    frames: Sequence[int] | None = None
    box: Sequence[int] | None = None
    """`[x0, x1, y0, y1]`."""


WHOLE = Cut()


@dataclass(frozen=True)
class Pipeline:
    opener: Opener
    sampler: Sampler
    steps: tuple[parts.Part, ...]
    reference: tuple[str, str] | None = None
    """With `resize="reference"`, the arithmetic for videos and that for pictures."""
    least_frames: int = 0

    def for_stills(self) -> "Pipeline":
        return replace(self, sampler=_first_frame, least_frames=0)

    def load(self, path: str, rng: np.random.Generator, cut: Cut = WHOLE) -> Clip:
        with self.opener.open(path) as video:
            return self.clip(video, rng, cut)

    def clip(self, video: Video, rng: np.random.Generator, cut: Cut = WHOLE) -> Clip:
        chooser = replace(self, least_frames=0) if getattr(video, "is_still", False) else self
        indices = chooser.choose(video.path, video.info, rng, cut)
        resize = self._resize(video)
        try:
            view, rest = self.plan(video.path, video.info, rng, cut)
            clips = _read(video, indices.reshape(-1, indices.shape[-1]), view, resize)
            if len(rest) == 1 and isinstance(
                crops := rest[0].function, ThreeCrop
            ):  # Needs no copy.
                return Clip(
                    [x for clip in clips for x in crops.views(clip)],
                    True,
                    False,
                    indices,
                    video.info,
                )
            results = [parts.run(rest, clip, rng, resize) for clip in clips]
        except FrameTooSmall as error:
            raise DecodeError(f"{video.path}: {error}") from None
        outputs = [_as_tensor(output, rest) for output, _ in results]
        views = [view for output in outputs for view in (output if output.ndim == 5 else [output])]
        final = outputs[0].dtype != torch.uint8 and results[0][1]
        return Clip(views, indices.ndim == 2 or outputs[0].ndim == 5, final, indices, video.info)

    def choose(
        self, path: str, info: VideoInfo, rng: np.random.Generator, cut: Cut
    ) -> NDArray[np.int64]:
        """The indices of the clip's frames, from the start of the file."""
        start = 0
        if cut.frames is not None:
            start, end = cut.frames[0], min(cut.frames[1], info.num_frames)
            if start >= end:
                raise MetadataError(
                    f"{path}: its row asks for frames {cut.frames[0]} to {cut.frames[1]}, "
                    f"but it has {info.num_frames}"
                )
            info = replace(info, num_frames=end - start, clock=partial(_times, info, start, end))
        if info.num_frames < self.least_frames:
            raise TooShort(
                f"{path}: it is too short: {info.num_frames} frames, and a clip has "
                f"{self.least_frames}; short='allow' takes such videos"
            )
        indices = np.asarray(self.sampler(info, rng))
        if indices.dtype.kind not in "iu" or indices.ndim not in (1, 2) or not indices.size:
            raise OptionError(
                f"the sampler {self.sampler!r} must give integers of the shape (T,) or (clips, T), "
                f"not {indices.dtype} {indices.shape}"
            )
        if indices.min() < 0 or indices.max() >= info.num_frames:
            raise OptionError(
                f"the sampler {self.sampler!r} chose frames from {indices.min()} to "
                f"{indices.max()} in {path}, which has {info.num_frames}"
            )
        return indices.astype(np.int64) + start

    def plan(
        self, path: str, info: VideoInfo, rng: np.random.Generator, cut: Cut
    ) -> tuple[View, tuple[parts.Part, ...]]:
        """What the reader is to do, and the steps that are left for after it."""
        height, width = info.height, info.width
        view = View.whole(height, width)
        if cut.box is not None:
            left, right, top, bottom = cut.box
            if right > width or bottom > height:
                raise MetadataError(
                    f"{path}: its row's crop [x0, x1, y0, y1] = {list(cut.box)} is not "
                    f"inside its frames, which are {width} wide and {height} high"
                )
            view = view.cropped(top, left, bottom - top, right - left)
        return parts.plan(self.steps, view, rng, hints=self.reference is None)

    def _resize(self, video: Video) -> Resize:
        if self.reference is None:
            return antialiased
        return REFERENCES[self.reference[getattr(video, "from_pictures", False)]]


def _read(video: Video, clips: NDArray[np.int64], view: View, resize: Resize) -> list[torch.Tensor]:
    """The frames of each clip. One that is in several clips is decoded and scaled once."""
    if resize is antialiased and hasattr(video, "read_view"):  # Such a reader sees to that itself.
        return list(video._read_view(clips.ravel(), view).split(clips.shape[1]))
    wanted, places = np.unique(clips, return_inverse=True)
    if resize is antialiased:
        frames = video._read_view(wanted, view)
    else:
        frames = apply_view(to_tensor(video.read(wanted)), view, resize)
    return [frames[torch.from_numpy(row)] for row in places.reshape(clips.shape)]


def _first_frame(info: VideoInfo, rng: np.random.Generator) -> list[int]:
    return [0]


def _times(info: VideoInfo, start: int, end: int) -> NDArray[np.float64]:
    return info.timestamps[start:end]


def _as_tensor(output: Any, steps: tuple[parts.Part, ...]) -> torch.Tensor:
    if isinstance(output, np.ndarray):
        output = torch.from_numpy(np.ascontiguousarray(output))
    is_tensor = isinstance(output, torch.Tensor)
    if not is_tensor or output.ndim not in (4, 5):
        found = f"the shape {tuple(output.shape)}" if is_tensor else type(output).__name__
        raise OptionError(
            f"the transform {steps[-1]!r} must give a tensor (T, C, H, W), not {found}"
        )
    plain: torch.Tensor = output.as_subclass(torch.Tensor)
    return plain
