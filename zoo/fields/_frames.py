"""A second video."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from zoo._clip.pipeline import Clip
from zoo._clip.plan import ClipPlan
from zoo._clip.video import Video
from zoo._sample.following import BadCell, Field, FieldKind
from zoo._sample.source import Source

_MILLISECOND = 1e-3


@dataclass(frozen=True)
class Frames(Field):
    """Another video, or a folder of frames, of any size and rate.

    It gives the frames nearest to the clip's times and the same part of the picture, laid out and
    normalised as `video` is, with no change of colour. A folder goes by index.
    """

    _kind = FieldKind.FRAMES

    def _values(self, cell: Any, clips: list[ClipPlan], source: Source) -> list[Any]:
        video = source.open_for_field(self.column, self._path(cell, source), clips[0].path)
        size, output = (video.info.height, video.info.width), source.output
        wanted = [
            (_indices(video, clip, source, self.column), clip.view.on_copy(size)) for clip in clips
        ]
        for step in source.pipeline.steps:
            if hasattr(step.function, "statistics"):
                mean, std = step.function.statistics()
                output = replace(output, mean=tuple(mean), std=tuple(std))
        views = source.pipeline.read_views(video, wanted)
        return [output(Clip(clips[0], [view], stacked=False, final=False)) for view in views]


def _indices(video: Video, clip: ClipPlan, source: Source, column: str) -> NDArray[np.int64]:
    ours, theirs = video.info, clip.info
    if video.is_still:
        return np.zeros_like(clip.indices)
    if own := source.own_frames(column, ours):
        return _from_own_frame(video, own, clip, source.own_frames(None, theirs))
    is_a_folder = video.from_pictures and ours.clock is None
    if is_a_folder or source.is_a_folder(clip.path):
        if ours.num_frames != theirs.num_frames:
            raise BadCell(
                f"{video.path} has {ours.num_frames} frames and {clip.path} has "
                f"{theirs.num_frames}, but a folder of frames is matched by index"
            )
        return clip.indices
    times = clip.timestamps
    if times.max() > ours.duration + max(1 / ours.fps, 1 / theirs.fps):
        raise BadCell(
            f"{video.path} ends at {ours.duration:.3f} s, and the clip reaches {times.max():.3f} s"
        )
    # Times that were rounded to milliseconds must not decide between two equally near frames.
    return ours.nearest(times - min(_MILLISECOND, 0.25 / ours.fps))


def _from_own_frame(
    video: Video, own: range, clip: ClipPlan, clips_own: range | None
) -> NDArray[np.int64]:
    """Where a row is at another time in each file, as in the cameras of a robot."""
    if clips_own is None and len(clip.indices) > 1:
        raise BadCell(f"a clip of images has no times at which to read {video.path}")
    offsets = clip.timestamps - clip.info.timestamps[clips_own[0] if clips_own else 0]
    times = video.info.timestamps[own[0]] + offsets
    if times.max() > video.info.timestamps[own[-1]] + 0.5 / video.info.fps:
        raise BadCell(f"the row's frames in {video.path} end before its clip does")
    return video.info.nearest(times)
