"""`Segments`: the labelled time ranges that overlap a clip."""

from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image, ImageDraw, ImageFont

from zoo._clip.plan import SAME_TIME, ClipPlan, end_of, require_rate, snapped
from zoo._sample.context import SampleContext
from zoo._sample.field import Field
from zoo.fields._drawing import colour_of
from zoo.fields._per_frame import listed
from zoo_core import MetadataError
from zoo_kit.cells import as_seconds, is_blank, shown

_MOST_LINES = 4
"""`preview` writes no more segments than this on a frame."""


@dataclass(frozen=True)
class Segments(Field):
    """A list of `[start, end, label]`, in seconds from the file's first frame.

    It gives float32 `(n, 2)` from the clip's first frame, for those that overlap the clip and cut to
    it. `<key>_labels` is int64 `(n,)`, or a list if the labels are names.
    """

    extra_keys = ("labels",)

    def read_views(self, cell: Any, clips: list[ClipPlan], context: SampleContext) -> list[Any]:
        if context.clip is not None:
            video = context.shared_video(clips[0].path)
            require_rate(video, context.builder.pipeline.opener.folder_fps)
        is_empty = not isinstance(cell, list | np.ndarray) and is_blank(cell)
        entries = [_parsed(entry) for entry in ([] if is_empty else listed(cell))]
        times = np.array([entry[:2] for entry in entries], np.float64).reshape(-1, 2)
        # One name among the labels makes them all text.
        labels = np.array([entry[2] for entry in entries] or np.empty(0, np.int64))
        return [_in_clip(times, labels, clip) for clip in clips]

    def draw(self, frames: list[Image.Image], value: Any) -> list[Image.Image]:
        """Write each segment's label and times. A value that `finish` has changed is not drawn."""
        times, labels = value
        if not torch.is_tensor(times) or times.shape[1:] != (2,) or labels is None:
            return frames
        lines = [f"{x}: {start:.1f}-{end:.1f} s" for (start, end), x in zip(times.tolist(), labels)]
        if len(lines) > _MOST_LINES:
            lines[_MOST_LINES - 1 :] = [f"and {len(lines) - _MOST_LINES + 1} more"]
        drawn = [frame.copy() for frame in frames]
        for frame in drawn:
            pen, step = ImageDraw.Draw(frame), max(min(frame.size) // 8, 6)
            font = ImageFont.load_default(step - 2)
            for number, line in enumerate(lines):
                pen.rectangle(pen.textbbox((1, number * step), line, font), fill="black")
                pen.text((1, number * step), line, colour_of(number), font)
        return drawn


def _parsed(entry: Any) -> tuple[float, float, int | str]:
    if not isinstance(entry, list | tuple | np.ndarray) or len(entry) != 3:
        raise MetadataError(f"a segment must be [start, end, label], not {shown(entry)}")
    try:
        start, end = as_seconds(entry[0]), as_seconds(entry[1])
    except ValueError as error:
        raise MetadataError(f"in the segment {shown(entry)}, {error}") from None
    if start is None or end is None:
        raise MetadataError(f"the segment {shown(entry)} lacks its start or its end")
    if end < start:
        raise MetadataError(f"the segment {shown(entry)} ends before it starts")
    return start, end, _label(entry)


def _label(entry: Any) -> int | str:
    label = entry[2]
    if isinstance(label, str) and label.strip():
        return label
    with suppress(TypeError, ValueError, OverflowError):
        if int(np.int64(label)) == label:  # In an array of times, the id 3 is 3.0.
            return int(label)
    raise MetadataError(f"the label of the segment {shown(entry)} must be an integer or a name")


def _in_clip(times: NDArray[np.float64], labels: NDArray[Any], clip: ClipPlan) -> tuple[Any, Any]:
    """Keep and cut the segments of a clip, which lasts until its last frame stops being shown."""
    first, last = clip.timestamps.min(), end_of(clip.info, int(clip.indices.max()))
    if clip.segment and clip.segment[1] > clip.timestamps.max():
        last = min(last, clip.segment[1])
    # A segment that only touches the clip must not get into it by the rounding of its times.
    starts, ends = snapped(clip.info, times).T
    has_not_ended = (ends > first + SAME_TIME) | (starts >= first - SAME_TIME)
    overlaps = has_not_ended & (np.maximum(starts, times[:, 0]) < last - SAME_TIME)
    return (times[overlaps].clip(first, last) - first).astype(np.float32), labels[overlaps]
