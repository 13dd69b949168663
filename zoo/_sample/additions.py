"""The keys that come after a sample's media, and follow its first clip."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np
import torch

from zoo._clip.audio import AudioTrack, Samples, padded
from zoo._clip.pipeline import Clip
from zoo._clip.plan import ClipPlan, end_of
from zoo._clip.video import Video
from zoo._dataset.recipe import Row, Sample
from zoo._rows.cells import is_blank
from zoo._sample.following import Field, Function, cell_of, for_views, plans_of
from zoo._sample.source import Source
from zoo_core import OptionError, VideoInfo
from zoo_kit import limits

_MILLISECOND = 1e-3
_READ_AT_ONCE = 20
"""In seconds. The sound of clips that lie within this is read together."""
_HELD = 1.5
"""In frames at the average rate."""


@dataclass(frozen=True)
class Audio:
    rate: int
    seconds: float | None

    def __call__(self, video: Video, plan: ClipPlan) -> Sample:
        spans = [self.span(plan, indices) for indices in np.atleast_2d(plan.indices)]
        track = AudioTrack.of_video(video, self.rate)

        def read(first: int, count: int) -> Samples:
            lead, seconds = min(max(-first, 0), count), (first + count) / self.rate
            found = track.read(max(first, 0) / self.rate, seconds)
            return padded(plan.path, np.pad(found, (lead, 0)), count)

        low, high = min(first for first, _ in spans), max(first + count for first, count in spans)
        if high - low <= _READ_AT_ONCE * self.rate:
            whole = read(low, high - low)
            clips = [whole[first - low : first - low + count] for first, count in spans]
        else:
            clips = [read(first, count) for first, count in spans]
        audio = torch.from_numpy(np.stack(clips))
        return {"audio": audio if plan.indices.ndim == 2 else audio[0], "has_audio": track.exists}

    def span(self, plan: ClipPlan, indices: np.ndarray) -> tuple[int, int]:
        """The first sample of a clip's sound, and how many it has."""
        self.check_clips(len(np.atleast_2d(plan.indices)))
        info, first, last = plan.info, int(indices.min()), int(indices.max())
        start, end = float(info.timestamps[first]), end_of(info, last)
        if plan.segment:  # A frame that is held may be on show long before or after the row.
            if _is_held(info, first):
                start = max(start, plan.segment[0])
            if _is_held(info, last) and plan.segment[1] > start:
                end = min(end, plan.segment[1])
        if self.seconds is not None:
            return round((start + end - self.seconds) / 2 * self.rate), round(
                self.seconds * self.rate
            )
        # Times in whole milliseconds must not give equal clips unequal sound.
        even = (last + 1 - first) / info.fps
        length = even if abs(end - start - even) < _MILLISECOND else end - start
        return round(start * self.rate), round(length * self.rate)

    def check_clips(self, count: int) -> None:
        if count > 1 and self.seconds is None:
            raise OptionError("the sound of several clips needs one length: give audio_seconds")
        if self.seconds is not None:
            limits.check_audio(count, self.seconds, self.rate)


def _is_held(info: VideoInfo, index: int) -> bool:
    return bool(end_of(info, index) - info.timestamps[index] > _HELD / info.fps)


@dataclass(frozen=True)
class Additions:
    timestamps: bool
    audio: Audio | None
    fields: Mapping[str, Function]

    @property
    def added_keys(self) -> list[str]:
        sound = ["audio", "has_audio"] if self.audio else []
        return [*["timestamps"] * self.timestamps, *sound, *self.fields]

    def add_to(self, sample: Sample, row: Row, clip: Clip, source: Source) -> None:
        plan = clip.plan
        if plan.indices.max() >= plan.info.num_frames:  # A cell that lists several.
            count = plan.indices.shape[-1]
            plan = replace(plan, info=replace(plan.info, num_frames=count, clock=None))
        if self.timestamps:
            sample["timestamps"] = torch.from_numpy(plan.timestamps)
        if self.audio:
            sample.update(self.audio(source.open(plan.path), plan))
        clips = plans_of(replace(clip, plan=plan), source.pipeline) if self.fields else []
        for key, field in self.fields.items():
            if not (isinstance(field, Field) and field.optional and is_blank(cell_of(field, row))):
                sample[key] = for_views(field, row, clips, stacked=clip.stacked)

    @property
    def built_in(self) -> dict[str, Field]:
        return {key: field for key, field in self.fields.items() if isinstance(field, Field)}
