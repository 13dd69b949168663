"""Turns one row into one sample."""

from collections.abc import Callable, Mapping, Sequence
from contextvars import ContextVar
from copy import deepcopy
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch

from zoo import _media as media
from zoo._output import Output
from zoo._pipeline import Clip, Cut, Pipeline
from zoo._random import seeded_globals
from zoo._recipe import Row, Sample
from zoo._rows import Rows
from zoo_core import OptionError, PluginError
from zoo_plugins import _media as kinds
from zoo_plugins import _storage as storage

_CONSUMED = ("frame_range", "crop")

calling_pipeline: ContextVar[Pipeline | None] = ContextVar("calling_pipeline", default=None)
"""Lets the operators of `zoo.ops` follow the options of the dataset that calls them."""


def cut_of(row: Mapping[str, Any]) -> Cut:
    return Cut(row.get("frame_range"), row.get("crop"))


def _is_empty(cell: Any) -> bool:
    if isinstance(cell, str | list):
        return not cell
    return cell is None or (isinstance(cell, float) and cell != cell)


@dataclass(frozen=True)
class UnlessEmpty:
    """An operator that is not called for an empty cell, whose key is left out instead."""

    operator: Callable[[Any], Any]

    def __call__(self, cell: Any) -> Any:
        return self.operator(cell)


@dataclass(frozen=True)
class SampleMaker:
    """The parts of a `Recipe` that workers need, with the common options applied."""

    root: str
    pipeline: Pipeline
    output: Output
    finish: Callable[..., Any] | None
    media: Sequence[str] | None
    operators: Mapping[str, Callable[[Any], Any]]
    stills: int
    still_rows: Rows | None

    def __call__(self, row: Row, number: int, replaced: bool, rng: np.random.Generator) -> Sample:
        shown = (n for n in row if n not in _CONSUMED and (self.media or not n.startswith("_")))
        sample = {name: row[name] for name in shown}
        if self.media is None:
            clip = self.pipeline.load(row["path"], rng, cut_of(row))
            self._add(sample, "video", self._with_stills(clip, row, rng), row)
        else:
            self._add_media(sample, row, rng)
        for column, operator in self.operators.items():
            cell = None if _is_empty(row.get(column)) else row[column]
            if cell is None and isinstance(operator, UnlessEmpty):
                sample.pop(column, None)
            else:
                sample[column] = self._operate(operator, cell, rng, f"{column!r} of row {number}")
        sample.update(index=number, replaced=replaced)
        if self.finish is None:
            return sample
        finished: Sample | None = self.finish(sample, row, rng)
        if finished is None:
            raise PluginError(f"finish, {self.finish!r}, must return the sample")
        return finished

    def files_in(self, cell: Any) -> list[str]:
        locate = self.pipeline.opener.locate
        return [locate(storage.join(self.root, name)) for name in media.names_in(cell)]

    def _add(self, sample: Sample, key: str, clip: Clip, row: Row) -> None:
        sample[key] = self.output(clip)
        if row.info is None:
            row.info, row.size = clip.info, (clip.views[0].shape[-2], clip.views[0].shape[-1])
            sample["frame_indices"] = torch.from_numpy(clip.indices)

    def _add_media(self, sample: Sample, row: Row, rng: np.random.Generator) -> None:
        shared = rng.spawn(1)[
            0
        ]  # The same draws for each column keep a video and its control aligned.
        for column in self.media or ():
            paths = self.files_in(row[column])
            if column in self.operators:
                continue
            if not paths:
                sample.pop(column, None)
            elif isinstance(row[column], list) and all(kinds.is_a(p, kinds.STILL) for p in paths):
                self._add(
                    sample,
                    column,
                    media.load_stills(self.pipeline, paths, shared, cut_of(row)),
                    row,
                )
            else:
                loaded = [
                    media.load_file(self.pipeline, p, deepcopy(shared), cut_of(row)) for p in paths
                ]
                if isinstance(row[column], list):
                    sample[column] = [self.output(x) if isinstance(x, Clip) else x for x in loaded]
                elif isinstance(loaded[0], Clip):
                    self._add(sample, column, loaded[0], row)
                else:
                    sample[column] = loaded[0]

    def _operate(
        self, operator: Callable[[Any], Any], cell: Any, rng: np.random.Generator, where: str
    ) -> Any:
        token = calling_pipeline.set(self.pipeline)
        try:
            with seeded_globals(rng):
                return operator(cell)
        except Exception as error:
            error.add_note(f"in the operator of the column {where}")
            raise
        finally:
            calling_pipeline.reset(token)

    def _with_stills(self, clip: Clip, row: Row, rng: np.random.Generator) -> Clip:
        if not self.stills:
            return clip
        if self.still_rows is None:
            length = len(clip.views[0])
            if self.stills > length:
                raise OptionError(
                    f"cannot take {self.stills} stills from a clip of {length} frames"
                )
            chosen = np.linspace(0, length - 1, self.stills).astype(np.int64)
            row.stills = [dict(row)] * self.stills
            return replace(clip, views=[torch.cat([view, view[chosen]]) for view in clip.views])
        count = len(self.still_rows)
        numbers = rng.choice(count, self.stills, replace=count < self.stills).tolist()
        row.stills = [self.still_rows[number] for number in numbers]
        pipeline = self.pipeline.for_stills()
        stills = [pipeline.load(still["path"], rng, cut_of(still)) for still in row.stills]
        return media.joined([clip, *stills], rng)
