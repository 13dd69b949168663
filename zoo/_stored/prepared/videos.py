"""The videos of a copy: which size they need, and how they are read.

A video of a copy is smaller than its source, but reports the source's size and rate. So every plan
is the same on both, and only the final view is mapped to the stored pixels.
"""

import json
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import asdict, dataclass, fields, replace
from functools import partial
from typing import Any, ClassVar

import numpy as np

from zoo._clip import frame_numbers
from zoo._clip.components import Component, offers
from zoo._clip.opener import Opener, reader_offering
from zoo._clip.pipeline import Pipeline
from zoo._clip.plan import Cut, FileFacts
from zoo._clip.scale_invariance import without_invariant
from zoo._clip.video import Video
from zoo._stored.prepared.layout import Copy, is_encoded
from zoo_core import DecodeError, VideoInfo, View, ZooError
from zoo_core._registry import Entry
from zoo_kit.readers import Indices, Pixels, Statistics, Target

Size = tuple[int, int]


@dataclass(frozen=True)
class Tag:
    """The facts about its source that a video of a copy holds, as JSON in its comment."""

    frames: int
    fps: float
    height: int
    width: int
    picture: Size
    """The area of a stored frame, from its top left, that holds the image. The rest is padding."""
    stored_size: Size | None = None
    looks_different: tuple[str, ...] = ()
    last_duration: float | None = None
    lacks_rate: bool = False
    """Whether the source is a folder of frames whose rate was not given."""
    numbers: str | None = None
    """The packed numbers in the names of the source's frames, if that is a folder."""

    def as_json(self) -> dict[str, Any]:
        return {"zoo": 1} | {key: value for key, value in asdict(self).items() if value}

    @classmethod
    def from_json(cls, content: dict[str, Any]) -> "Tag":
        values = dict(content)
        for key, value in content.items():
            if isinstance(value, list):
                values[key] = tuple(value)
        del values["zoo"]
        values.pop("made_from", None)  # Earlier versions had it in place of a journal.
        return cls(**values)

    @classmethod
    def from_comment(cls, path: str, comment: str | None) -> "Tag":
        try:
            return cls.from_json(json.loads(comment or ""))
        except (ValueError, KeyError, TypeError, AttributeError):
            cause = "`prepare` did not write this file, or it was changed"
            raise DecodeError(f"{path}: {cause}") from None


class CopyReader:
    """Reads a video of a copy as if it had its source's size."""

    def __init__(self, video: Video, tag: Tag) -> None:
        self._video = video
        self.copy_size = tag.picture
        self.info: VideoInfo = replace(
            video.info,
            fps=tag.fps,
            height=tag.height,
            width=tag.width,
            stored_size=tag.stored_size,
            last_duration=tag.last_duration,
            numbering=partial(frame_numbers.unpacked, tag.numbers),
        )
        self.lacks_rate = tag.lacks_rate
        self.looks_different = tag.looks_different

    def write_views(self, targets: Sequence[Target], statistics: Statistics | None = None) -> None:
        mapped = [(indices, self._stored_view(view), out) for indices, view, out in targets]
        self._video.write_views(mapped, statistics)

    def read(self, indices: Indices, size: Size | None = None) -> Pixels:
        view = View.whole(self.info.height, self.info.width)
        return self._video.read_view(
            indices, self._stored_view(view.scaled(*size) if size else view)
        )

    def _stored_view(self, view: View) -> View:
        return view.on_copy((self._video.info.height, self._video.info.width), self.copy_size)

    def close(self) -> None:
        self._video.close()

    def __getattr__(self, name: str) -> Any:
        return getattr(self._video, name)


@dataclass(frozen=True, kw_only=True)
class CopyOpener(Opener):
    """Opens the file of a copy that stands for a file of its source."""

    copy: Copy
    exact_videos: frozenset[str] = frozenset()
    """The videos that were copied unchanged, such as those of depth."""

    seeks_quickly: ClassVar[bool] = True

    def locate(self, path: str, column: str | None = None) -> str:
        return self.copy.locate(path, column)

    def original(self, path: str) -> str:
        return self.copy.in_mirror(path)

    def for_column(self, path: str, column: str) -> Opener:
        if self.copy.recodes(column, path):
            return self
        return Opener(**{each.name: getattr(self, each.name) for each in fields(Opener)})

    def _open(self, path: str, entry: Entry) -> Video:
        video = super()._open(path, entry)
        if not is_encoded(path) or path in self.exact_videos:
            return video
        with ExitStack() as stack:
            stack.enter_context(video)
            comment = video.comment
            if comment is None:  # This reader does not see comments.
                with super()._open(path, reader_offering("comment")) as other:
                    comment = other.comment
            reader = CopyReader(video, Tag.from_comment(path, comment))
            return Video(reader, path, held=stack.pop_all())


def needed_size(pipeline: Pipeline, source: Size, cut: Cut, draws: int) -> Size:
    """The smallest size that none of `draws` plans has to enlarge. It is at most the source's."""
    if pipeline.named:
        return max(needed_size(part, source, cut, draws) for part in pipeline.parts.values())
    steps = tuple(map(_at_largest_zoom, without_invariant(pipeline.steps)))
    zoomed = replace(pipeline.for_first_frame(), steps=steps, draws=None)
    file = FileFacts("", VideoInfo(1, 1, *source))
    rng = np.random.default_rng(0)
    try:
        plans = [zoomed.plan(file, rng, Cut(box=cut.box)).plan for _ in range(draws)]
    except ZooError:  # The row will fail on the copy as it does on the source.
        return source
    return max(_size_for(plan.view) for plan in plans)


def _size_for(view: View) -> Size:
    if view.before:
        return _size_for(view.before)
    height, width = view.rows.source, view.columns.source
    factors = 1 / view.rows.step, 1 / view.columns.step
    if max(factors) >= 1:
        return height, width
    keeps_shape = abs(factors[0] - factors[1]) * min(height, width) < 1
    if view.covers_source and keeps_shape:  # At exactly this size, loading need not scale.
        return view.size
    return max(round(height * max(factors)), 1), max(round(width * max(factors)), 1)


def _at_largest_zoom(step: Component) -> Component:
    is_random = offers(step.function, "at_largest_zoom")
    return replace(step, function=step.function.at_largest_zoom()) if is_random else step
