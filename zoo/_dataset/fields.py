"""From a row to a sample. The row's cells come first, then each field's value, then `finish`."""

from collections.abc import Callable, Mapping
from contextvars import ContextVar
from copy import deepcopy
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from numpy.random import Generator

from zoo._clip.media import has_frames, joined, load_sound_or_tensors, load_stills
from zoo._clip.output import Allocate, Output
from zoo._clip.pipeline import Clip, Pipeline
from zoo._clip.plan import ClipPlan, Cut
from zoo._clip.random import seeded_globals
from zoo._dataset.cells import SHAPES, FileColumns
from zoo._dataset.recipe import Row, Sample
from zoo._dataset.rows import Rows
from zoo_core import OptionError, PluginError
from zoo_kit import media

calling_pipeline: ContextVar[Pipeline | None] = ContextVar("calling_pipeline", default=None)
"""An operator is given only its cell. Through this, those of `zoo.ops` find the dataset's reader."""


@dataclass(frozen=True)
class SampleBuilder:
    pipeline: Pipeline
    output: Output
    files: FileColumns
    fields: list["Media | Operator"]
    stills: "Stills | None"
    finish: Callable[..., Any] | None
    by_kind: bool
    """Whether a cell may name any kind of media. The row's files then all get the same draws, which
    keeps a video and its control video aligned."""

    def __call__(
        self, row: Row, number: int, rng: Generator, replaced: bool, allocate: Allocate | None
    ) -> Sample:
        hides = self.files.names == ("path",)  # With media columns, a leading `_` hides nothing.
        sample = {k: v for k, v in row.items() if k not in SHAPES and not (hides and k[:1] == "_")}
        shared_rng = rng.spawn(1)[0] if self.by_kind else None
        draft = Draft(self, sample, row, number, rng, shared_rng, allocate)
        for field in self.fields:
            field.add_to(draft)
        sample.update(index=number, replaced=replaced)
        finished: Sample | None = self.finish(sample, row, rng) if self.finish else sample
        if finished is None:
            raise PluginError(f"finish, {self.finish!r}, must return the sample")
        return finished

    def plan(self, row: Mapping[str, Any], rng: Generator) -> ClipPlan:
        """The plan of the row's first clip, as `__call__` would make it."""
        if not (paths := self.planned_files(row)):
            raise OptionError("this sample has no clip, or an operator loads it")
        rng = rng.spawn(1)[0] if self.by_kind else rng
        with self.pipeline.opener.open(paths[0]) as video:
            plan, _ = self.pipeline.plan(video, rng, Cut.of(row))
            # A reader's clock may need the open file, so take the times now.
            return replace(plan, info=replace(plan.info, clock=plan.info.timestamps.copy))

    def planned_files(self, row: Mapping[str, Any]) -> list[str]:
        paths = (x for column in self.planned_columns for x in self.files.in_cell(row[column]))
        return [path for path in paths if has_frames(path) or not self.by_kind]

    @property
    def planned_columns(self) -> list[str]:
        """The columns whose clips come from the pipeline, so that their plans describe them."""
        loaded = (field.column for field in self.fields if isinstance(field, Media))
        return [column for column in loaded if column not in self.files.with_operators]


@dataclass(frozen=True)
class Draft:
    """A sample that is being built."""

    builder: SampleBuilder
    sample: Sample
    row: Row
    number: int
    rng: Generator
    shared_rng: Generator | None
    allocate: Allocate | None

    def rng_for_a_file(self) -> Generator:
        return deepcopy(self.shared_rng) if self.shared_rng else self.rng


@dataclass(frozen=True)
class Media:
    """Loads the file, or the list of files, that a column names."""

    column: str
    key: str

    def add_to(self, draft: Draft) -> None:
        builder, row, cut = draft.builder, draft.row, Cut.of(draft.row)
        paths, is_list = builder.files.in_cell(row[self.column]), isinstance(row[self.column], list)

        def load(path: str) -> Any:
            if builder.by_kind and not has_frames(path):
                return load_sound_or_tensors(path)
            return builder.pipeline.load(path, draft.rng_for_a_file(), cut)

        def output(value: Any) -> Any:
            return builder.output(value, draft.allocate) if isinstance(value, Clip) else value

        if not paths:
            draft.sample.pop(self.key, None)
            return
        if not is_list:
            value = load(paths[0])
        elif all(media.is_a(path, media.STILL) for path in paths):
            value = load_stills(builder.pipeline, paths, draft.rng_for_a_file(), cut)
        else:
            value = [output(load(path)) for path in paths]
        value = builder.stills.after(value, draft) if builder.stills else value
        draft.sample[self.key] = output(value)
        if isinstance(value, Clip) and row.info is None:  # The first clip speaks for the row.
            *_, height, width = value.views[0].shape
            row.info, row.size = value.plan.info, (height, width)
            draft.sample["frame_indices"] = torch.tensor(value.plan.indices)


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
            chosen = np.linspace(0, length - 1, self.count).astype(np.int64)
            row.stills = [dict(row)] * self.count
            return replace(clip, views=[torch.cat([view, view[chosen]]) for view in clip.views])
        numbers = rng.choice(len(self.rows), self.count, replace=len(self.rows) < self.count)
        row.stills = [self.rows[number] for number in numbers.tolist()]
        pipeline = draft.builder.pipeline.for_first_frame()
        return joined([clip, *(pipeline.load(x["path"], rng, Cut.of(x)) for x in row.stills)], rng)


@dataclass(frozen=True)
class Operator:
    """Gives a cell to the user's function. An empty cell arrives as `None`."""

    column: str
    key: str
    function: Callable[[Any], Any]

    def add_to(self, draft: Draft) -> None:
        cell = draft.row.get(self.column)
        is_nan = isinstance(cell, float) and cell != cell
        cell = None if is_nan or (isinstance(cell, str | list) and not cell) else cell
        if cell is None and getattr(self.function, "skips_empty", False):
            draft.sample.pop(self.key, None)
            return
        token = calling_pipeline.set(draft.builder.pipeline)
        try:
            with seeded_globals(draft.rng):
                draft.sample[self.key] = self.function(cell)
        except Exception as error:
            error.add_note(f"in the operator of the column {self.column!r} of row {draft.number}")
            raise
        finally:
            calling_pipeline.reset(token)
