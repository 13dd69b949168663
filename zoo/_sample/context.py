"""The context in which the fields of one sample run, and the context variable that leads to it."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any, BinaryIO, Self

from numpy.random import Generator

from zoo._clip.opener import Opener
from zoo._clip.pipeline import Clip, Pipeline
from zoo._clip.plan import WHOLE, Cut, FileFacts
from zoo._clip.video import Video, blaming_the_file
from zoo._rows.recipe import Row, Sample
from zoo._sample.fetch import Fetch, note_picture
from zoo_core import MetadataError
from zoo_kit import files
from zoo_kit.cells import is_blank, names_in
from zoo_kit.readers import open_media

if TYPE_CHECKING:
    from zoo._sample.builder import SampleBuilder
    from zoo._sample.field import Field

_current: ContextVar[Fetch | SampleContext | None] = ContextVar("sample", default=None)
"""The loader's `Fetch` until a dataset starts on the sample, and then that sample's context.

Neither can be an argument: `Subset` passes on only an index, and an operator gets only its cell.
"""


@contextmanager
def entered(value: Fetch | SampleContext) -> Iterator[None]:
    token = _current.set(value)
    try:
        yield
    finally:
        _current.reset(token)


def loader_fetch() -> Fetch | None:
    """Return what a loader asks of this dataset. A dataset that a field reads gets `None`."""
    value = _current.get()
    return value if isinstance(value, Fetch) else None


def own_fetch(epoch: int) -> Fetch:
    """Return the `Fetch` of a dataset that no loader asks directly.

    Inside another dataset's sample it still learns which files hung or crashed the worker before.
    """
    outer = current_context()
    return Fetch(epoch) if outer is None else Fetch(epoch, lost=outer.fetch.lost)


def current_context() -> SampleContext | None:
    value = _current.get()
    return value if isinstance(value, SampleContext) else None


class SampleContext:
    """What the fields of one sample share: its row, its first clip and its open files.

    A user's field needs only `row`, `path`, `open` and `open_video`.
    """

    rng: Generator
    clip_rng: Generator
    """The builder sets both before it runs the fields. Clips draw from the second."""
    field: Field
    """The innermost field that is running."""

    def __init__(self, builder: SampleBuilder, row: Row, fetch: Fetch | None = None) -> None:
        self.builder = builder
        self.row = row
        self.fetch = fetch or Fetch(0)
        self.number = 0
        self.sample: Sample = {}
        self.clip: Clip | None = None
        """The row's first clip, with which the later fields are aligned."""
        self.listed_clips: list[Clip] = []
        """The clips of the first cell that lists several. They lead a row with no `clip`."""
        self.is_in_operator = False
        self._videos: dict[str, Video] = {}
        self._exit_stack = ExitStack()

    def __enter__(self) -> Self:
        self._exit_stack.callback(_current.reset, _current.set(self))
        return self

    def __exit__(self, *exception: Any) -> None:
        self._exit_stack.__exit__(*exception)

    def path(self, name: Any) -> str:
        """Return the full path of a file that the field's cell names, in a prepared copy too."""
        names = names_in(name)
        if len(names) != 1:
            raise MetadataError(
                "it is empty" if is_blank(name) else f"{name!r:.80} is not one path"
            )
        return self.field.locate(names[0], self.builder)

    @contextmanager
    def open(self, name: Any) -> Iterator[BinaryIO]:
        """Open a file that the field's cell names. An error in the block counts as its damage."""
        path = self.path(name)
        with open_media(path) as file, blaming_the_file(path, type(self.field).__name__):
            yield file

    def open_video(self, name: Any, *, beside: str = "") -> Video:
        """Open a video that the field's cell names. It stays open until the sample is done.

        The dataset's `reader` is used only for a file with the extension of the path `beside`.
        """
        path = self.path(name)
        opener = self.builder.pipeline.opener
        if _extension(path) != _extension(beside):
            opener = replace(opener, reader=None)
        opener = opener.for_column(path, self.field.column)
        return self.shared_video(path, opener)

    @contextmanager
    def running(self, field: Field) -> Iterator[None]:
        outer = getattr(self, "field", field)
        self.field = field
        try:
            yield
        finally:
            self.field = outer

    @contextmanager
    def of_view(self, name: str) -> Iterator[None]:
        """Let the clip of a named view, with its pipeline, be the one that fields are aligned with."""
        builder, clip, row = self.builder, self.clip, self.row
        assert clip is not None
        plan, size = row.plan, row.size
        self.builder, self.clip = builder.parts[name], clip.named[name]
        *_, height, width = self.clip.views[0].shape
        row.plan, row.size = self.clip.plan, (height, width)
        try:
            yield
        finally:
            self.builder, self.clip, row.plan, row.size = builder, clip, plan, size

    def shared_video(self, path: str, opener: Opener | None = None) -> Video:
        """Open a file once for all fields of the sample."""
        if path not in self._videos:
            opener = opener or self.builder.pipeline.opener
            video = self._exit_stack.enter_context(opener.open(path))
            note_picture(self.fetch.notices, video, opener)
            self._videos[path] = video
        return self._videos[path]

    def describe(self, path: str) -> Video | FileFacts:
        return self._videos.get(path) or self.builder.describe(path)

    def load(
        self,
        pipeline: Pipeline,
        path: str,
        rng: Generator,
        cut: Cut = WHOLE,
        *,
        share: bool = False,
        is_value: bool = False,
        is_stacked: bool = True,
    ) -> Clip:
        """Load a clip. With `share`, later fields can still ask its file for times or audio.

        If it `is_value`, so that only `output` is applied to it, the reader writes straight to that
        value. That may lie in the batch, if the loader stacks it with those of other samples.
        """
        output, into = self.builder.output, None
        if is_value and output.kind != "pil":
            allocate = self.fetch.allocate if is_stacked else None
            into = partial(output.destination, allocate=allocate, defer=is_stacked and self._defers)
        if share:
            return pipeline.load_from(self.shared_video(path, pipeline.opener), rng, cut, into)
        with pipeline.opener.open(path) as video:
            note_picture(self.fetch.notices, video, pipeline.opener)
            return pipeline.load_from(video, rng, cut, into)

    def output(self, clip: Clip) -> Any:
        """Normalise and lay out a clip, into the worker's batch if there is one."""
        return self.builder.output(clip, self.fetch.allocate, defer=self._defers)

    @property
    def _defers(self) -> bool:
        return self.fetch.defers and self.builder.finish_ignores_clips


def _extension(path: str) -> str:
    return os.path.splitext(files.name(path))[1].lower()
