"""The fields behind the options `timestamps` and `audio`. They need only a clip's times."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from zoo._clip.audio import AudioTrack, Samples, open_track, padded
from zoo._clip.pipeline import Clip
from zoo._clip.plan import ClipPlan, end_of
from zoo._clip.video import Video
from zoo._rows.recipe import Sample
from zoo._sample.context import SampleContext
from zoo._sample.field import Field
from zoo._sample.forecast import BucketKey, Forecast
from zoo_core import OptionError, VideoInfo
from zoo_kit import limits
from zoo_kit.readers import beat

AUDIO_COLUMN = "_audio"
"""A recipe's column with the audio file of a video that has no audio track of its own."""

_MILLISECOND = 1e-3
_ONE_READ_SECONDS = 20
"""The audio of clips that lie within this many seconds is read in one piece."""
_FROZEN_FRAMES = 1.5
"""A frame counts as frozen if it lasts longer than this many frames at the average rate."""


class Timestamps(Field):
    """The time of each frame of the clip."""

    must_stack = True

    def cell(self, row: Mapping[str, Any]) -> Any:
        return None

    def entries(self, key: str, clip: Clip, context: SampleContext) -> Sample:
        return {key: torch.from_numpy(clip.plan.timestamps)}

    def forecast_key(self, name: str, forecast: Forecast) -> BucketKey | None:
        if name != forecast.key or forecast.plan is None:
            return None
        return BucketKey.of_tensor(forecast.plan.indices.shape)


@dataclass(frozen=True, kw_only=True)
class Audio(Field):
    """The audio that plays during the clip. Its column is `AUDIO_COLUMN`, or empty."""

    rate: int
    seconds: float | None
    names_files: bool

    must_stack = True

    @property
    def audio_rate(self) -> int:
        return self.rate

    def keys(self, key: str) -> list[str]:
        return [key, f"has_{key}"]

    def cell(self, row: Mapping[str, Any]) -> Any:
        return row.get(self.column)

    def entries(self, key: str, clip: Clip, context: SampleContext) -> Sample:
        plan = clip.plan
        track = AudioTrack.of_video(context.shared_video(plan.path), self.rate)
        clips = self._read_clips(track, plan)
        names = self.files(self.cell(context.row))
        if names and not track.exists:
            with open_track(self.locate(names[0], context.builder), self.rate) as track:
                clips = self._read_clips(track, plan)
        audio = torch.from_numpy(np.stack(clips))
        return {key: audio if plan.indices.ndim == 2 else audio[0], f"has_{key}": track.exists}

    def _read_clips(self, track: AudioTrack, plan: ClipPlan) -> list[Samples]:
        def read(first: int, count: int) -> Samples:
            zeros_before = min(max(-first, 0), count)
            samples = track.read(max(first, 0) / self.rate, (first + count) / self.rate)
            return padded(plan.path, np.pad(samples, (zeros_before, 0)), count)

        spans = [self._span(plan, indices) for indices in np.atleast_2d(plan.indices)]
        start = min(first for first, _ in spans)
        stop = max(first + count for first, count in spans)
        if stop - start > _ONE_READ_SECONDS * self.rate:
            return [read(first, count) for first, count in spans]
        whole = read(start, stop - start)
        return [whole[first - start : first - start + count] for first, count in spans]

    def _span(self, plan: ClipPlan, indices: np.ndarray) -> tuple[int, int]:
        """Return the first sample of a clip's audio, and the number of its samples."""
        self.check_clips(len(np.atleast_2d(plan.indices)))
        info, first, last = plan.info, int(indices.min()), int(indices.max())
        start, end = float(info.timestamps[first]), end_of(info, last)
        if plan.segment:  # A frozen frame may be shown long before or after the row's segment.
            if _is_frozen(info, first):
                start = max(start, plan.segment[0])
            if _is_frozen(info, last) and plan.segment[1] > start:
                end = min(end, plan.segment[1])

        if self.seconds is not None:
            start, length = (start + end - self.seconds) / 2, self.seconds
        else:
            # Times in whole milliseconds must not give equal clips audio of unequal lengths.
            nominal = (last + 1 - first) / info.fps
            length = nominal if abs(end - start - nominal) < _MILLISECOND else end - start
        return round(start * self.rate), round(length * self.rate)

    def check_clips(self, count: int) -> None:
        """Refuse audio for so many clips if it would not stack, or not fit in memory."""
        if self.seconds is not None:
            limits.check_audio(count, self.seconds, self.rate)
        elif count > 1:
            raise OptionError("the audio of several clips needs one length: give audio_seconds")

    def forecast(self, forecast: Forecast) -> BucketKey | None:
        plan = forecast.plan
        return None if plan is None else BucketKey(details=self._length(plan, forecast))

    def forecast_key(self, name: str, forecast: Forecast) -> BucketKey | None:
        plan = forecast.plan
        if name != forecast.key or plan is None:
            return None
        return BucketKey.of_tensor([*plan.indices.shape[:-1], self._length(plan, forecast)])

    def _length(self, plan: ClipPlan, forecast: Forecast) -> int:
        key = "audio", forecast.plan_key
        _, length = forecast.cached(key, lambda: self._span(plan, plan.indices))
        return length

    def check_files(self, video: Video, context: SampleContext, checked: set[str]) -> None:
        for name in self.files(self.cell(context.row)):
            path = self.locate(name, context.builder)
            if path not in checked:
                checked.add(path)
                with open_track(path, self.rate) as track:
                    for _ in track.chunks():
                        beat()


def _is_frozen(info: VideoInfo, index: int) -> bool:
    return bool(end_of(info, index) - info.timestamps[index] > _FROZEN_FRAMES / info.fps)
