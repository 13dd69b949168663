"""Builds a sample from a row: the row's cells, then each field in turn, then `finish`."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import nullcontext
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import torch
from numpy.random import Generator

from zoo._clip.opener import Opener
from zoo._clip.output import DEFAULT_LAYOUT, Output
from zoo._clip.pipeline import Pipeline
from zoo._clip.plan import ClipPlan, Cut, FileFacts, frames_between
from zoo._clip.random import for_globals, seeded_globals
from zoo._clip.video import Video
from zoo._rows.files import FileColumns, NamedFiles
from zoo._rows.recipe import Row, Sample, Timing
from zoo._rows.rows import Rows
from zoo._sample.context import SampleContext
from zoo._sample.fetch import Fetch
from zoo_core import OptionError, PluginError, VideoInfo
from zoo_kit import files, media

if TYPE_CHECKING:
    from zoo._sample.field import Field
    from zoo._sample.media import MediaColumn

Describe = Callable[[str], Video | FileFacts]


class FileUse(NamedTuple):
    """A file, with the field and the row that name it."""

    path: str
    field: Field
    rows: Rows
    """The dataset's rows, or its table of stills."""
    number: int


@dataclass(frozen=True)
class SampleBuilder:
    """A dataset's fields, and the settings that they share."""

    pipeline: Pipeline
    output: Output
    files: FileColumns
    media: dict[str, MediaColumn] = field(default_factory=dict)
    """By key, the fields that load the row's media. They run first."""
    aligned: dict[str, Field] = field(default_factory=dict)
    """By key, the fields that are aligned with the first clip."""
    finishes: tuple[Callable[..., Any], ...] = ()
    passed_through: dict[str, str] = field(default_factory=dict)
    """The columns whose cells go into the sample, each with its key."""
    lists_as_tensors: tuple[str, ...] = ()
    """Those of them whose lists of numbers become float64 tensors."""
    embedded: tuple[str, ...] = ()
    """Columns whose cells were left in their table's file. They are read with their sample."""
    spawns_clip_rng: bool = False
    """Whether clips draw from a child of the sample's generator, and not from that itself."""
    still_count: int = 0
    still_rows: Rows | None = None
    time_column: str | None = None
    may_be_cut: bool = False
    first_frame_number: int | None = None
    timing: Timing | None = None
    timed_columns: tuple[str, ...] = ()
    """The recipe's columns of media, including those that a field has replaced."""
    has_users_sampler: bool = False
    view_of_field: dict[str, str] = field(default_factory=dict)
    """By key, the named view that a field is aligned with."""

    @classmethod
    def standalone(cls) -> SampleBuilder:
        """Return the settings for a field that is called outside a dataset."""
        pipeline = Pipeline(Opener(), lambda info, rng: [0], ())
        output = Output.checked("float", DEFAULT_LAYOUT, 0.5, 0.5)
        return cls(pipeline, output, FileColumns(os.getcwd()))

    def __call__(
        self, row: Row, number: int, rng: Generator, replaced: bool, fetch: Fetch | None = None
    ) -> Sample:
        with SampleContext(self, row, fetch) as context:
            context.number, context.rng, context.clip_rng = number, rng, self._clip_rng(rng)
            for name in self.embedded:
                row[name] = files.cell(row[name])
            context.sample = self.cells(row)
            for key, column in self.media.items():
                self.add_field(key, column, context)

            with seeded_globals(for_globals(rng)) if self._may_draw else nullcontext():
                for key, each in self.aligned.items():
                    self.add_field(key, each, context)
                sample = context.sample
                sample.update(index=number, replaced=replaced)
                for finish in self.finishes:
                    sample = finish(sample, row, rng)
                    if sample is None:
                        raise PluginError(f"finish, {finish!r}, must return the sample")
        for each in self.aligned.values() if isinstance(sample, dict) else ():
            each.after_finish(sample)
        return sample

    def add_field(self, key: str, field: Field, context: SampleContext) -> None:
        view = self.view_of_field.get(key)
        with context.of_view(view) if view else nullcontext():
            field.add_to_sample(key, context)

    @cached_property
    def parts(self) -> dict[str, SampleBuilder]:
        """For each named view, these settings with its pipeline."""
        return {name: replace(self, pipeline=x) for name, x in self.pipeline.parts.items()}

    @cached_property
    def _may_draw(self) -> bool:
        """Whether code runs after the media that may draw from the global generators."""
        has_fields = any(x.aligned and not x.must_stack for x in self.aligned.values())
        return has_fields or bool(self.finishes)

    def cells(self, row: Mapping[str, Any]) -> Sample:
        """Return the cells that pass into the sample."""
        sample = {key: row[column] for column, key in self.passed_through.items()}
        for key in self.lists_as_tensors:
            sample[key] = torch.tensor(sample[key], dtype=torch.float64, device="cpu")
        if "path" in sample:  # Samples are logged, and stored with predictions.
            sample["path"] = files.without_credentials(sample["path"])
        return sample

    def _clip_rng(self, rng: Generator) -> Generator:
        return rng.spawn(1)[0] if self.spawns_clip_rng else rng

    # What the fields add up to

    @property
    def fields(self) -> dict[str, Field]:
        """All fields by key, in the order in which they run."""
        return {**self.media, **self.aligned}

    @property
    def keys(self) -> list[str]:
        return [name for key, each in self.fields.items() for name in each.keys(key)]

    @cached_property
    def field_keys(self) -> list[str]:
        """The keys from `fields=`. A batch has a list of their values where the shapes differ."""
        fields = self.fields.items()
        return [name for key, each in fields if not each.must_stack for name in each.keys(key)]

    @cached_property
    def has_stored_draws(self) -> bool:
        return any(each.stored_draws > 1 for each in self.aligned.values())

    @property
    def audio_rate(self) -> int | None:
        """The rate at which the clip's own audio is read, if it is."""
        return next((x.audio_rate for x in self.aligned.values() if x.audio_rate), None)

    @property
    def finish_ignores_clips(self) -> bool:
        return all(getattr(finish, "ignores_clips", False) for finish in self.finishes)

    def without_stills(self) -> SampleBuilder:
        return replace(self, still_count=0, still_rows=None)

    # Files

    @property
    def path_columns(self) -> list[str]:
        """The columns of paths that aligned fields read."""
        return list(dict.fromkeys(x.column for x in self.aligned.values() if x.names_files))

    @property
    def recoded_columns(self) -> list[str]:
        """The `path_columns` whose videos a prepared copy recodes."""
        exact = {x.column for x in self.aligned.values() if x.names_files and x.storage == "exact"}
        return sorted(set(self.path_columns) - exact)

    def named_files(self, rows: Rows) -> NamedFiles:
        """Return every file that some field names in these rows."""
        return NamedFiles.joined(each.named_files(rows, self) for each in self.fields.values())

    def file_uses(self, rows: Rows) -> Iterator[FileUse]:
        """Yield each file of these rows, and then those of the table of stills."""
        for each in self.fields.values():
            named = each.named_files(rows, self)
            for place, number in zip(named.places.tolist(), named.owners.tolist()):
                yield FileUse(named.paths[place], each, rows, number)
        if self.still_count and self.still_rows is not None:
            for number, path in enumerate(self.still_rows.column("path")):
                yield FileUse(path, self.media["video"], self.still_rows, number)

    def clip_files(self, row: Mapping[str, Any]) -> list[str]:
        """Return the files of a row that the pipeline loads as clips."""
        return [
            path
            for column in self.media.values()
            for path in self.files.in_cell(row.get(column.column))
            if column.is_a_clip(path)
        ]

    def first_video(self, row: Mapping[str, Any]) -> str:
        """Return the file whose pixels a row's crop counts: its first video, or else image."""
        paths = self.clip_files(row)
        videos = [path for path in paths if not media.is_a(files.name(path), media.STILL)]
        return next(iter(videos or paths), "")

    def describe(self, path: str) -> FileFacts:
        with self.pipeline.opener.open(path) as video:
            return FileFacts(path, video.info, video.is_still)

    def check_fields(self, row: Mapping[str, Any], video: Video, checked: set[str]) -> None:
        """Read the files of a row's aligned fields whole, except for those in `checked`."""
        with SampleContext(self, Row(row)) as context:
            for each in self.aligned.values():
                each.check_files(video, context, checked)

    # The part of a file that a row stands for

    def plan(self, row: Mapping[str, Any], rng: Generator) -> ClipPlan:
        """Return the plan of the row's first clip."""
        paths = self.clip_files(row)
        if not paths:
            raise OptionError("this sample has no clip, or an operator loads it")
        with self.pipeline.opener.open(paths[0]) as video:
            column = self._column_of(row, paths[0])
            pipeline, rng = column.drawing(self, self._clip_rng(rng))
            plan = pipeline.plan(video, rng, self.cut_in(row, paths[0], column)).plan
            # A reader's clock may need the open file, so take the times now.
            return replace(plan, info=replace(plan.info, clock=plan.info.timestamps.copy))

    def _column_of(self, row: Mapping[str, Any], path: str) -> MediaColumn:
        return next(x for x in self.media.values() if path in self.files.in_cell(row.get(x.column)))

    def cut_of(self, row: Mapping[str, Any], column: str | None = None) -> Cut:
        """Return the cut that a row states for a column of media, by default the first."""
        cut = Cut(
            row.get("frame_range"),
            row.get("crop"),
            row[self.time_column] if self.time_column else None,
            may_be_cut=self.may_be_cut,
            first_number=self.first_frame_number,
        )
        if self.timing is None:
            return cut
        timed = self.timing(row, column or self.files.names[0])
        with_timing = partial(_with_timing, cut, timed, self.has_users_sampler)
        if callable(timed):
            return cut._replace(lookup=with_timing)
        return with_timing(None)

    def cut_in(
        self,
        row: Mapping[str, Any],
        path: str,
        column: MediaColumn | None = None,
        describe: Describe | None = None,
    ) -> Cut:
        """Return the cut of one of a row's files.

        The row's crop counts the pixels of its first video. In a file of another size, it is scaled
        if the file is aligned with that video, and dropped if it is not, as in a reference image.
        """
        if column is None:
            column = self._column_of(row, path)
        cut = self.cut_of(row, column.column)
        if cut.box is None or not column.is_a_clip(path):
            return cut
        first = self.first_video(row)
        if path == first:
            return cut

        describe = describe or self.describe
        file = describe(path)
        height, width = _stored_size(file.info)
        first_height, first_width = _stored_size(describe(first).info)
        if (height, width) == (first_height, first_width):
            return cut
        if file.is_still or column.independent or isinstance(row[column.column], list):
            return cut._replace(box=None)
        left, right = (round(x * width / first_width) for x in cut.box[:2])
        top, bottom = (round(y * height / first_height) for y in cut.box[2:])
        return cut._replace(box=[left, right, top, bottom])

    def own_frames(self, row: Mapping[str, Any], column: str, info: VideoInfo) -> range | None:
        """Return the frames of a file from the row's own on, if the recipe's `timing` knows them."""
        if self.timing is None or column not in self.timed_columns:
            return None
        timed = self.timing(row, column)
        if not callable(timed):
            return None
        _, segment = timed(info)
        return frames_between(info, *segment)


def _stored_size(info: VideoInfo) -> tuple[int, int]:
    height, width = info.stored_size or (info.height, info.width)
    return height, width


def _with_timing(cut: Cut, timed: Any, has_users_sampler: bool, info: VideoInfo | None) -> Cut:
    """Apply a recipe's `timing`. A user's sampler gets its segment in place of its times."""
    times, (start, end) = timed(info) if callable(timed) else timed
    if has_users_sampler:
        return cut._replace(seconds=(max(start, 0), end))
    return cut._replace(times=np.asarray(times, np.float64).tolist())
