"""The fields of a row that is a conversation: its turns, and any number of media in them."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import torch

from zoo._clip import components
from zoo._clip.media import load_sound_or_tensors
from zoo._clip.pipeline import Clip, Pipeline
from zoo._clip.plan import SAME_TIME, Cut, end_of, snapped
from zoo._sample.builder import SampleBuilder
from zoo._sample.context import SampleContext
from zoo._sample.forecast import BucketKey, Forecast
from zoo._sample.media import AudioColumn, Media, joined, lead
from zoo_core import MetadataError, OptionError, Sampler, VideoInfo
from zoo_kit import files


class Attachment(NamedTuple):
    """A video, an image or an audio file in a conversation, and how it is loaded."""

    kind: str
    path: str | list[str]
    """A list is the frames of one video."""
    sampler: Sampler
    transform: Callable[..., Any]
    start: float = 0.0
    end: float = np.inf
    """Unlike in a row's segment, a frame at exactly this time belongs to the video."""
    frame_rate: float | None = None
    """The rate of a list or a folder of frames, if it is not the dataset's."""


class Conversation(NamedTuple):
    messages: list[dict[str, Any]]
    attachments: list[Attachment]
    """In the order in which `messages` mention them."""


class _Loaded(NamedTuple):
    clip: Clip
    seconds: np.ndarray
    """The times of its frames, from the start of the attachment."""
    frames: int
    duration: float
    """The frames and the seconds of the part of the video that the clip stands for."""

    def metadata(self) -> dict[str, Any]:
        """Processors divide indices by the rate, so at a variable rate the indices are fractions."""
        fps = round(self.frames / self.duration, 9)
        indices = [int(x) if x.is_integer() else x for x in (self.seconds * fps).round(4).tolist()]
        return {"fps": fps, "frames_indices": indices, "total_num_frames": self.frames}


@dataclass(frozen=True, kw_only=True)
class ConversationColumn(Media):
    """The column of videos. It loads the row's images and audio too, as the turns say how."""

    read_row: Callable[[Mapping[str, Any]], Conversation]
    has_users_transform: bool

    must_stack = False

    def keys(self, key: str) -> list[str]:
        return ["messages", "videos", "images", "audios", "timestamps", "video_metadata"]

    def add_to_sample(self, key: str, context: SampleContext) -> None:
        messages, attachments = self.read_row(context.row)
        videos = [self._video(x, context) for x in attachments if x.kind == "video"]
        images = [self._image(x, context) for x in attachments if x.kind == "image"]
        audios = [_audio(x, context) for x in attachments if x.kind == "audio"]
        if videos:
            lead(videos[0].clip, context)
        context.sample.update(
            messages=messages,
            videos=[context.builder.output(video.clip) for video in videos],
            images=images,
            timestamps=[torch.tensor(video.seconds, device="cpu") for video in videos],
            video_metadata=[video.metadata() for video in videos],
            frame_indices=[torch.tensor(x.clip.plan.indices, device="cpu") for x in videos],
        )
        if audios:
            context.sample["audios"] = audios

    def forecast(self, forecast: Forecast) -> BucketKey:
        raise OptionError("conversations have no one shape to make buckets of; bucket_by a column")

    def _pipeline(self, attachment: Attachment, context: SampleContext) -> Pipeline:
        pipeline = replace(context.builder.pipeline, repeats_stills=True)
        if not context.builder.has_users_sampler:
            pipeline = replace(pipeline, sampler=attachment.sampler)
        if not self.has_users_transform:
            pipeline = replace(pipeline, steps=components.steps_of(attachment.transform))
        return pipeline

    def _image(self, attachment: Attachment, context: SampleContext) -> Any:
        pipeline, output = self._pipeline(attachment, context), context.builder.output
        (path,) = context.builder.files.in_cell(attachment.path)
        value = output(context.load(pipeline.for_first_frame(), path, context.clip_rng))
        if output.kind == "pil":
            return value[0]
        return value.squeeze(output.time_axis)

    def _video(self, attachment: Attachment, context: SampleContext) -> _Loaded:
        pipeline = self._pipeline(attachment, context)
        paths = context.builder.files.in_cell(attachment.path)
        if isinstance(attachment.path, list):
            return _listed_frames(attachment, paths, pipeline, context)
        video = context.shared_video(paths[0])
        # A prepared copy has made a video of the folder.
        if attachment.frame_rate and (video.from_pictures or hasattr(video, "copy_size")):
            video.info = _at_rate(video.info, attachment.frame_rate)
        frames = _frames_of(attachment, video.path, video.info)
        cut = Cut(frames=[frames.start, frames.stop])
        # The reader writes straight to the value, as a copy would double a long video's memory.
        clip = context.load(
            pipeline, paths[0], context.clip_rng, cut, share=True, is_value=True, is_stacked=False
        )
        return _timed(clip, attachment, frames)


class OtherImages(Media):
    """The column of images. The tools find its files here, and `ConversationColumn` loads them."""

    def keys(self, key: str) -> list[str]:
        return []

    def add_to_sample(self, key: str, context: SampleContext) -> None:
        pass


class OtherAudio(AudioColumn, OtherImages):
    """The column of audio files, likewise."""


def conversation_column(builder: SampleBuilder) -> ConversationColumn | None:
    column = builder.media.get("videos")
    return column if isinstance(column, ConversationColumn) else None


def _audio(attachment: Attachment, context: SampleContext) -> Any:
    (path,) = context.builder.files.in_cell(attachment.path)
    return load_sound_or_tensors(path)


def _at_rate(info: VideoInfo, fps: float) -> VideoInfo:
    return replace(info, fps=fps, clock=None, last_duration=None)


def _frames_of(attachment: Attachment, path: str, info: VideoInfo) -> range:
    """Find the frames from the attachment's start to its end, with those at both."""
    if attachment.start == 0 and attachment.end >= info.duration:
        return range(info.num_frames)
    start, end = snapped(info, [attachment.start, attachment.end])
    first, stop = info.timestamps.searchsorted([start - SAME_TIME, end + SAME_TIME]).tolist()
    if first < stop:
        return range(first, stop)
    if start >= info.duration:
        raise MetadataError(
            f"{path}: video_start is {attachment.start:g} s, past the video's end at "
            f"{info.duration:.3f} s"
        )
    return range(first - 1, first)  # This frame is on show for the whole of that time.


def _timed(clip: Clip, attachment: Attachment, frames: range) -> _Loaded:
    if clip.stacked:
        raise OptionError("a video in a conversation is one clip, and not several clips or crops")
    info = clip.plan.info
    seconds = np.maximum(clip.plan.timestamps - attachment.start, 0.0)
    duration = end_of(info, frames[-1]) - float(info.timestamps[frames[0]])
    return _Loaded(clip, seconds, len(frames), duration)


def _listed_frames(
    attachment: Attachment, paths: Sequence[str], pipeline: Pipeline, context: SampleContext
) -> _Loaded:
    """Load a video whose frames are files. They all get the same draws, and the first one's size."""
    rate = attachment.frame_rate or pipeline.opener.folder_fps
    rate = rate(files.parent(paths[0])) if callable(rate) else rate
    info = _at_rate(replace(context.describe(paths[0]).info, num_frames=len(paths)), rate or 1)
    frames = _frames_of(attachment, paths[0], info)
    chosen = pipeline.sampler(replace(info, num_frames=len(frames)), context.clip_rng)
    indices = np.asarray(chosen, np.int64) + frames.start

    steps = components.for_length(pipeline.steps, len(indices))
    pipeline = replace(pipeline.for_first_frame(), steps=steps)
    seed = context.clip_rng.integers(2**63)
    stills = [context.load(pipeline, paths[x], np.random.default_rng(seed)) for x in indices]
    clip = joined(stills, context.clip_rng)
    traces = [trace._replace(indices=indices) for trace in clip.traces]
    plan = replace(clip.plan, info=info, indices=indices)
    return _timed(replace(clip, plan=plan, traces=traces), attachment, frames)
