"""`Frames`: a second video."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from zoo._clip.frame_numbers import paired_images
from zoo._clip.output import Output
from zoo._clip.pipeline import Clip
from zoo._clip.plan import ClipPlan, row_frames
from zoo._clip.video import Video, decode_all
from zoo._sample.alignment import output_like_clips
from zoo._sample.context import SampleContext
from zoo._sample.field import Field, one_pixel_plan
from zoo_core import MetadataError
from zoo_kit import files

_MILLISECOND = 1e-3
_DRAWS_TRIED = 4


@dataclass(frozen=True)
class Frames(Field):
    """Another video, or a folder of frames, of any size and rate.

    It gives the frames nearest to the clip's times and the same part of the image, laid out and
    normalised as `video` is, with no change of colour. A folder is paired frame by frame.
    """

    names_files = True
    storage = "recoded"

    def read_views(self, cell: Any, clips: list[ClipPlan], context: SampleContext) -> list[Any]:
        pipeline = context.builder.pipeline
        output = output_like_clips(context.builder.output, pipeline.steps)
        video = context.open_video(cell, beside=clips[0].path)
        size = video.info.height, video.info.width
        wanted = [(self._indices(video, x, context), x.view.on_copy(size)) for x in clips]
        views = pipeline.read_views(video, wanted)
        return [output(Clip(clips[0], [view], stacked=False, final=False)) for view in views]

    def _indices(self, video: Video, clip: ClipPlan, context: SampleContext) -> NDArray[np.int64]:
        """Return the frames of `video` that belong to those of the clip."""
        builder, info = context.builder, video.info
        if video.is_still:
            return np.zeros_like(clip.indices)
        own_frames = builder.own_frames(context.row, self.column, info)
        if own_frames:
            of_clip = builder.own_frames(context.row, builder.files.names[0], clip.info)
            return _from_own_frame(video, own_frames, clip, of_clip)

        is_a_folder = video.from_pictures and info.clock is None
        if is_a_folder or _is_from_a_folder(clip, context):
            images = paired_images(video.path, info.num_frames, info.frame_numbers, clip.info)
            return images[clip.indices]

        times = clip.timestamps
        if times.max() > info.duration + max(1 / info.fps, 1 / clip.info.fps):
            raise MetadataError(
                f"{video.path} ends at {info.duration:.3f} s, and the clip reaches "
                f"{times.max():.3f} s"
            )
        # Times that were rounded to milliseconds must not decide between two equally near frames.
        return info.nearest(times - min(_MILLISECOND, 0.25 / info.fps))

    def files_in_folder(self, folder: str) -> list[str]:
        return files.frames_in(folder)

    def check_files(self, video: Video, context: SampleContext, checked: set[str]) -> None:
        """The second video must reach as far as any draw of the row may, and decode whole."""
        names = self.files(self.cell(context.row))
        if not names:
            return
        builder = context.builder
        cut = builder.cut_of(context.row)
        draws = map(np.random.default_rng, range(_DRAWS_TRIED))
        ends = {int(builder.pipeline.plan(video, rng, cut).plan.indices.max()) for rng in draws}
        last = ends.pop() if len(ends) == 1 else row_frames(video.path, video.info, cut)[-1]
        self.values([one_pixel_plan(video, np.array([last]))], context)

        path = self.locate(names[0], builder)
        if path not in checked:
            checked.add(path)
            decode_all(context.shared_video(path))

    def as_clip(self, value: Any, output: Output) -> Any:
        return value


def _is_from_a_folder(clip: ClipPlan, context: SampleContext) -> bool:
    """Whether a clip's file is a folder of frames, or a prepared copy of one."""
    path = context.builder.pipeline.opener.original(clip.path)
    return clip.info.frame_numbers is not None or files.is_folder(path)


def _from_own_frame(
    video: Video, own_frames: range, clip: ClipPlan, of_clip: range | None
) -> NDArray[np.int64]:
    """Align two files in which the row starts at different times, as a robot's cameras do."""
    if of_clip is None and len(clip.indices) > 1:
        raise MetadataError(f"a clip of images has no times at which to read {video.path}")
    offsets = clip.timestamps - clip.info.timestamps[of_clip[0] if of_clip else 0]
    times = video.info.timestamps[own_frames[0]] + offsets
    if times.max() > video.info.timestamps[own_frames[-1]] + 0.5 / video.info.fps:
        raise MetadataError(f"the row's frames in {video.path} end before its clip does")
    return video.info.nearest(times)
