"""Loads only those keys of a row's sample that some function reads.

Each part of a sample draws from a stream of its own, so none depends on which others are loaded.
"""

from collections.abc import Mapping
from dataclasses import dataclass, fields, replace
from itertools import takewhile
from typing import Any, NamedTuple

import torch
from numpy.random import Generator

from zoo._clip.pipeline import Clip, MakeDestination, Pipeline
from zoo._clip.plan import WHOLE, Cut
from zoo._clip.random import Purpose, for_name, generator, seed_globals
from zoo._clip.video import Video
from zoo._dataset.dataset import Dataset
from zoo._dataset.mix import with_source_key
from zoo._rows.recipe import Row, Sample
from zoo._sample.builder import SampleBuilder
from zoo._sample.context import SampleContext
from zoo._sample.conversation import conversation_column
from zoo._sample.fetch import Fetch
from zoo._sample.field import Field, FunctionField
from zoo._sample.media import OperatorColumn
from zoo._stored.cached.opening import StoredOutputs
from zoo._stored.digest import is_library_code
from zoo_core import OptionError

CLIP_SHAPE = "\0clip"
"""The key under which a loaded sample has `(T, H, W)` of its first clip."""


class Needs(NamedTuple):
    """What must be loaded of a row, besides its cells."""

    fields: frozenset[str] = frozenset()
    pixels: bool = False
    """Without it, clips are only planned."""
    everything: bool = False
    """Whether the sample is built whole, with every `finish`."""

    def __or__(self, other: "Needs") -> "Needs":
        pixels, everything = self.pixels or other.pixels, self.everything or other.everything
        return Needs(self.fields | other.fields, pixels, everything)


NOTHING = Needs()


class Draw(NamedTuple):
    """One draw of a row."""

    source: int
    row: int
    number: int
    identity: int
    """A hash of the row's file, segment and crop. So the captions of one clip share its draws."""
    cells: Sample
    """The keys of its sample that need no file."""


class Source:
    """A dataset that is no mix. `names` are those that it has in a mix, from the outermost in."""

    def __init__(self, dataset: Dataset, names: tuple[str, ...]) -> None:
        self.dataset, self.names = dataset, names
        builder = dataset.builder
        self._cell_finishes = tuple(takewhile(_reads_only_cells, builder.finishes))
        joins_files = bool(builder.still_count or conversation_column(builder))
        self.is_opaque = joins_files or self._cell_finishes != builder.finishes
        """Whether any key may depend on anything, as after a `finish` of the user's."""
        self.stored = [x for x in builder.fields.values() if isinstance(x, StoredOutputs)]
        self._not_cells = {*builder.keys, *map(builder.passed_through.get, builder.embedded)}
        self._parts: dict[Needs, Dataset] = {}

    def cells(self, row: Mapping[str, Any], index: int, identity: int, number: int) -> Sample:
        """Return the keys of a draw's sample that need no file."""
        sample = self.dataset.builder.cells(row) | {"index": index, "replaced": False}
        for field in self.stored:
            sample |= field.plain_cells(row, number)
        sample = {key: cell for key, cell in sample.items() if key not in self._not_cells}
        if self._cell_finishes:
            sample = self._finish_cells(sample, Row(row), self._rng(identity, number))
        return sample

    def load(self, draw: Draw, needs: Needs, fetch: Fetch) -> Sample:
        """Return a draw's sample, with the keys that `needs` stands for."""
        rng, fetch = self._rng(draw.identity, draw.number), replace(fetch, visit=draw.number)
        return self._part(needs).build(draw.row, rng, False, fetch)

    def named(self, sample: Sample) -> Sample:
        """Add the key `source`, as the mix does."""
        return with_source_key(dict(sample), self.names) if self.names else sample

    def _rng(self, identity: int, number: int) -> Generator:
        return generator(self.dataset.seed or 0, Purpose.SAMPLE, identity, number)

    def _finish_cells(self, sample: Sample, row: Row, rng: Generator) -> Sample:
        own = for_name(rng, "cells")
        for finish in self._cell_finishes:
            sample = finish(sample, row, own)
        return sample

    def _part(self, needs: Needs) -> Dataset:
        """The dataset with only what is needed."""
        if needs not in self._parts:
            whole = self.dataset.builder
            settings = _settings(whole)
            for kind in ("media", "aligned"):
                settings[kind] = {x: y for x, y in settings[kind].items() if x in needs.fields}
            settings["finishes"] = ()
            if needs.everything:
                later = whole.finishes[len(self._cell_finishes) :]
                settings["finishes"] = (self._finish_cells, *later)
            if not needs.pixels:
                settings["pipeline"] = _OnlyPlans(**_settings(whole.pipeline))
            self._parts[needs] = replace(self.dataset, builder=_Part(**settings, whole=whole))
        return self._parts[needs]

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_parts": {}}


def runs_users_code(field: Field) -> bool:
    return isinstance(field, FunctionField | OperatorColumn) or not is_library_code(type(field))


def _reads_only_cells(finish: object) -> bool:
    return getattr(finish, "reads_only_cells", False)


def _settings(instance: Any) -> dict[str, Any]:
    return {field.name: getattr(instance, field.name) for field in fields(instance)}


@dataclass(frozen=True, kw_only=True)
class _Part(SampleBuilder):
    """Runs some of the fields of `whole`, and notes the shape of the first clip."""

    whole: SampleBuilder

    def __call__(
        self, row: Row, number: int, rng: Generator, replaced: bool, fetch: Fetch | None = None
    ) -> Sample:
        sample = super().__call__(row, number, rng, replaced, fetch)
        if not isinstance(sample, Mapping):
            kind = type(sample).__name__
            raise OptionError(f"functions read a sample's keys, so it must be a dict, not {kind}")
        if row.plan is None or row.size is None:
            return sample
        return {**sample, CLIP_SHAPE: (row.plan.indices.shape[-1] + len(row.stills), *row.size)}

    def add_field(self, key: str, field: Field, context: SampleContext) -> None:
        rng = context.rng
        if runs_users_code(field):
            context.rng = for_name(rng, f"field {key}")
            seed_globals(context.rng)
        super().add_field(key, field, context)
        context.rng = rng

    def clip_files(self, row: Mapping[str, Any]) -> list[str]:
        return self.whole.clip_files(row)


class _OnlyPlans(Pipeline):
    """Gives clips with no pixels, for the fields that need only their times."""

    def load_from(
        self, video: Video, rng: Generator, cut: Cut = WHOLE, into: MakeDestination | None = None
    ) -> Clip:
        plan = self.plan(video, rng, cut).plan
        nothing = torch.empty(0, 3, *plan.view.shape, device="cpu")
        return Clip(plan, [nothing], plan.indices.ndim == 2, False, value=nothing)
