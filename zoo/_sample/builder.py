"""From a row to a sample: the row's cells, then its media, fields and `finish`."""

from collections.abc import Callable, Mapping
from contextlib import nullcontext
from contextvars import ContextVar
from copy import deepcopy
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import torch
from numpy.random import Generator

from zoo._clip.media import has_frames, joined, load_sound_or_tensors, load_stills
from zoo._clip.output import Allocate, Output
from zoo._clip.pipeline import Clip, Pipeline
from zoo._clip.plan import ClipPlan, Cut, for_audio, frames_between
from zoo._clip.random import for_globals, seeded_globals
from zoo._dataset.recipe import Row, Sample, Timing
from zoo._rows.cells import FileColumns
from zoo._rows.rows import Rows
from zoo._sample.additions import Additions
from zoo._sample.depth import DepthPipeline, Distances
from zoo._sample.source import Source
from zoo_core import OptionError, PluginError, VideoInfo
from zoo_kit import files, media

calling_pipeline: ContextVar[Pipeline | None] = ContextVar("calling_pipeline", default=None)
"""An operator is given only its cell. Through this, those of `zoo.ops` find the dataset's reader."""


@dataclass(frozen=True)
class SampleBuilder:
    pipeline: Pipeline
    output: Output
    files: FileColumns
    passed_through: dict[str, str]
    """The columns whose cells go into the sample, each with its key."""
    loaders: list["Media | Operator"]
    additions: Additions
    finishes: list[Callable[..., Any]]
    spawns_clip_rng: bool
    """Whether clips draw from a child of the sample's generator, and not from that itself."""
    time_column: str | None
    may_be_cut: bool
    timing: Timing | None
    has_users_sampler: bool
    timed_columns: tuple[str, ...]
    """The recipe's columns of media, also those whose place a field has taken."""
    embedded: tuple[str, ...] = ()
    """Columns whose cells were left in their Parquet file. They are read with their sample."""

    def __call__(
        self,
        row: Row,
        number: int,
        rng: Generator,
        replaced: bool,
        allocate: Allocate | None,
        *,
        defers: bool = False,
    ) -> Sample:
        for column in self.embedded:
            row[column] = (
                files.cell(row[column]) if files.is_a_cell(row[column]) else row[column] or None
            )
        sample = {key: row[column] for column, key in self.passed_through.items()}
        if "path" in sample:  # Samples are logged, and stored with predictions.
            sample["path"] = files.without_credentials(sample["path"])
        defers = defers and self.finish_ignores_clips
        output = partial(self.output.deferred if defers else self.output, allocate=allocate)
        with self.source_of(row) as source:
            source.lend_to(row)
            cut_of, clip_rng = partial(self.cut_of, row), self._clip_rng(rng)
            draft = Draft(sample, row, number, cut_of, rng, clip_rng, source, output)
            for loader in self.loaders:
                loader.add_to(draft)
            runs_users_code = self.additions.fields or self.finishes
            with seeded_globals(for_globals(rng)) if runs_users_code else nullcontext():
                if draft.first_clip and self.additions.added_keys:
                    self.additions.add_to(sample, row, draft.first_clip, source)
                sample.update(index=number, replaced=replaced)
                for finish in self.finishes:
                    sample = finish(sample, row, rng)
                    if sample is None:
                        raise PluginError(f"finish, {finish!r}, must return the sample")
        return sample

    @property
    def finish_ignores_clips(self) -> bool:
        return all(getattr(x, "ignores_clips", False) for x in self.finishes)

    def cut_of(self, row: Mapping[str, Any], column: str | None = None) -> Cut:
        """Of the file in a column of media, by default the first."""
        cut = Cut.of(row, self.time_column)._replace(may_be_applied=self.may_be_cut)
        if self.timing is None:
            return cut
        timed = self.timing(row, column or self.files.names[0])
        apply = partial(_with_timing, cut, timed, self.has_users_sampler)
        return cut._replace(lookup=apply) if callable(timed) else apply(None)

    def source_of(self, row: Mapping[str, Any]) -> Source:
        def own_frames(column: str | None, info: VideoInfo) -> range | None:
            column = column or self.files.names[0]
            timed = (
                self.timing(row, column) if column in self.timed_columns and self.timing else None
            )
            return frames_between(info, *timed(info)[1]) if callable(timed) else None

        return Source(self.files.root, self.pipeline, self.output, own_frames)

    def plan(self, row: Mapping[str, Any], rng: Generator) -> ClipPlan:
        """The plan of the row's first clip."""
        if not (paths := self.clip_files(row)):
            raise OptionError("this sample has no clip, or an operator loads it")
        with self.pipeline.opener.open(paths[0]) as video:
            plan = self.pipeline.plan(video, self._clip_rng(rng), self.cut_of(row)).plan
            # A reader's clock may need the open file, so take the times now.
            return replace(plan, info=replace(plan.info, clock=plan.info.timestamps.copy))

    @property
    def media(self) -> dict[str, "Media"]:
        """By column, the loaders whose clips come from the pipeline, so that plans describe them."""
        return {loader.column: loader for loader in self.loaders if isinstance(loader, Media)}

    def clip_files(self, row: Mapping[str, Any]) -> list[str]:
        media = self.media.values()
        return [x for m in media for x in self.files.in_cell(row[m.column]) if m.is_a_clip(x)]

    def _clip_rng(self, rng: Generator) -> Generator:
        return rng.spawn(1)[0] if self.spawns_clip_rng else rng


def _with_timing(cut: Cut, timed: Any, for_a_sampler: bool, info: VideoInfo | None) -> Cut:
    times, (start, end) = timed(info) if callable(timed) else timed
    if for_a_sampler:
        return cut._replace(seconds=(max(start, 0), end))
    return cut._replace(times=np.asarray(times, np.float64).tolist())


@dataclass
class Draft:
    """A sample that is being built, and what its loaders need for that."""

    sample: Sample
    row: Row
    number: int
    cut_of: Callable[[str], Cut]
    rng: Generator
    clip_rng: Generator
    source: Source
    output: Callable[[Clip], Any]
    first_clip: Clip | None = None

    @property
    def pipeline(self) -> Pipeline:
        return self.source.pipeline


@dataclass(frozen=True)
class Media:
    """Loads the file, or the list of files, that a column names."""

    column: str
    key: str
    files: FileColumns
    any_kind: bool = False
    """Whether a cell may also name sound or tensors. Each file then gets a copy of the same draws,
    which keeps a video and its control video aligned."""
    stills: "Stills | None" = None
    as_sound: bool = False
    """Whether a video gives its sound, and not its frames."""
    independent: bool = False
    """Whether its video need not match the row's first."""
    distances: Distances | None = None
    """If its files hold depth."""

    def add_to(self, draft: Draft) -> None:
        row, cell = draft.row, draft.row[self.column]
        if not (paths := self.files.in_cell(cell)):
            draft.sample.pop(self.key, None)
            return
        if not isinstance(cell, list):
            value = self._load(paths[0], draft, keep_open=row.plan is None)
        elif all(media.is_a(path, media.STILL) for path in paths):
            cut = draft.cut_of(self.column)
            value = load_stills(self._pipeline(draft), paths, draft.clip_rng, cut)
        else:
            values = (self._load(path, draft) for path in paths)
            value = [draft.output(x) if isinstance(x, Clip) else x for x in values]
        if isinstance(value, Clip) and row.plan is None:
            draft.first_clip = value
        value = self.stills.after(value, draft) if self.stills else value
        draft.sample[self.key] = draft.output(value) if isinstance(value, Clip) else value
        if isinstance(value, Clip) and row.plan is None:  # These come from the row's first clip.
            *_, height, width = value.views[0].shape
            row.plan, row.info, row.size = value.plan, value.plan.info, (height, width)
            draft.sample["frame_indices"] = torch.tensor(value.plan.indices)
        elif (
            isinstance(value, Clip)
            and row.plan
            and not (isinstance(cell, list) or self.independent)
        ):
            _refuse_misalignment(self.column, value.plan, row.plan)

    def is_a_clip(self, path: str) -> bool:
        return not self.any_kind or (has_frames(path) and not self.as_sound)

    def _load(self, path: str, draft: Draft, *, keep_open: bool = False) -> Any:
        cut = draft.cut_of(self.column)
        if not self.is_a_clip(path):
            plan = draft.row.plan
            return load_sound_or_tensors(path, for_audio(cut, plan) if plan else cut)
        rng = deepcopy(draft.clip_rng) if self.any_kind else draft.clip_rng
        pipeline = self._pipeline(draft)
        if keep_open:  # Fields may ask for its times, its sound or its frames.
            video = draft.source.open(path, pipeline.opener)
            return pipeline.load_from(video, rng, cut)
        return pipeline.load(path, rng, cut)

    def _pipeline(self, draft: Draft) -> Pipeline:
        return (
            DepthPipeline.of(draft.pipeline, self.distances) if self.distances else draft.pipeline
        )


def _refuse_misalignment(column: str, plan: ClipPlan, first: ClipPlan) -> None:
    """A row's second video, such as a control video, usually belongs frame by frame to its first."""
    if min(plan.info.num_frames, first.info.num_frames) == 1:
        return
    ours, theirs = (x.indices / x.info.fps for x in (plan, first))
    a_frame = 1 / min(plan.info.fps, first.info.fps)
    in_step = ours.shape == theirs.shape and np.abs(ours - theirs).max() < a_frame
    stretch = plan.info.width * first.info.height / (plan.info.height * first.info.width)
    if not in_step or plan.view.shape != first.view.shape or abs(stretch - 1) > 0.02:
        facts = [
            f"{x.path} ({x.info.num_frames} frames of {x.info.height}×{x.info.width} at "
            f"{x.info.fps:.4g} fps)"
            for x in (plan, first)
        ]
        raise OptionError(
            f"in the column {column!r}, {facts[0]} is not aligned with {facts[1]}. "
            f"follow=[{column!r}] aligns it; follow=[], or a recipe's `independent`, says that it "
            "need not be"
        )


@dataclass(frozen=True)
class Stills:
    """Appends stills to a clip in time: its own frames, or rows drawn from a table."""

    count: int
    rows: Rows | None

    def after(self, clip: Clip, draft: Draft) -> Clip:
        row, rng, length = draft.row, draft.rng, len(clip.views[0])
        if self.rows is None:
            if self.count > length:
                raise OptionError(f"cannot take {self.count} stills from a clip of {length} frames")
            chosen = np.linspace(0, length - 1, self.count).astype(np.int64).tolist()
            row.stills = [dict(row)] * self.count
            return replace(clip, views=[torch.cat([view, view[chosen]]) for view in clip.views])
        numbers = rng.choice(len(self.rows), self.count, replace=len(self.rows) < self.count)
        row.stills = [self.rows[number] for number in numbers.tolist()]
        pipeline = draft.pipeline.for_first_frame()
        return joined([clip, *(pipeline.load(x["path"], rng, Cut.of(x)) for x in row.stills)], rng)


@dataclass(frozen=True)
class Operator:
    """Gives a cell to the user's function. An empty cell arrives as `None`."""

    key: str
    function: Callable[[Any], Any]

    def add_to(self, draft: Draft) -> None:
        cell = draft.row.get(self.key)
        is_nan = isinstance(cell, float) and cell != cell
        cell = None if is_nan or (isinstance(cell, str | list) and not cell) else cell
        if cell is None and getattr(self.function, "skips_empty", False):
            draft.sample.pop(self.key, None)
            return
        token = calling_pipeline.set(draft.pipeline)
        try:
            with seeded_globals(draft.rng):
                draft.sample[self.key] = self.function(cell)
        except Exception as error:
            error.add_note(f"in the operator of the column {self.key!r} of row {draft.number}")
            raise
        finally:
            calling_pipeline.reset(token)
