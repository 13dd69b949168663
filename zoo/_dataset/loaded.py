"""A loaded dataset: its rows, and how each becomes a sample. The loader and the tools use this."""

import hashlib
from collections.abc import Iterator
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from zoo._clip import random
from zoo._clip.pipeline import Pipeline
from zoo._dataset.recipe import Row, Sample
from zoo._rows.rows import Rows
from zoo._sample.builder import SampleBuilder
from zoo._sample.fetch import Fetch, Numbers, sample_or_replacement
from zoo_kit.files import as_stored, current_access


class HeldOut(NamedTuple):
    """The validation and test rows of a table that has rows for training too."""

    mask: NDArray[np.bool_]
    """Over the recipe's table."""
    pipeline: Pipeline
    """For a dataset of only such rows."""


@dataclass(frozen=True, eq=False)
class Loaded:
    name: str
    root: str
    rows: Rows
    builder: SampleBuilder
    classes: list[str] | None
    train: bool
    repeat: int
    seed: int | None
    on_error: str
    other_file_columns: tuple[str, ...]
    """They name files that `finish` reads."""
    annotations: tuple[str, ...]
    """The files that the rows are from, if the recipe names them."""
    clip_options: set[str]
    """The dataset's options that shape a clip, and do not choose rows."""
    table_checksum: int
    """Of the paths in the recipe's table, before any row was left out."""
    table_versions: dict[str, str]
    """Of the Parquet files that hold its media."""
    split_by: str | None = None
    """The column whose rows `split` keeps together."""
    has_windows: bool = False
    held_out: HeldOut | None = None

    def __len__(self) -> int:
        return len(self.rows) * self.repeat

    @property
    def sources(self) -> tuple["Loaded", ...]:
        """A mix has several."""
        return (self,)

    def with_rows(self, rows: Rows) -> "Loaded":
        """It is an evaluation if all of them are held out."""
        if not (self.held_out and self.held_out.mask[rows.positions].all()):
            return replace(self, rows=rows)
        builder = replace(self.builder, pipeline=self.held_out.pipeline)
        return replace(self, rows=rows, builder=builder, train=False, held_out=None)

    def rows_at(self, epoch: int, indices: Numbers) -> Numbers:
        return indices % len(self.rows)

    def locate(self, index: int, fetch: Fetch) -> tuple["Loaded", int, Fetch]:
        """The source of an index, and what that source is asked for."""
        return self, index, fetch

    def sample(self, index: int, fetch: Fetch) -> Sample:
        rng = self.rng(index, fetch)
        return sample_or_replacement(
            lambda number, replaced: self.build(number, rng, replaced, fetch),
            self.path_of,
            index % len(self.rows),
            self.on_error,
            rng,
            fetch if fetch.pools else replace(fetch, pools=[range(len(self.rows))]),
        )

    def build(self, number: int, rng: np.random.Generator, replaced: bool, fetch: Fetch) -> Sample:
        row = Row(self.rows[number])
        fetch.begin(f"{row['path']} (row {number})")
        with self.builder.pipeline.opener.access(), self.blaming(number):
            access = current_access()
            access.tables, access.shard_turn = (
                self.table_versions,
                None if replaced else fetch.shard_turn,
            )
            return self.builder(row, number, rng, replaced, fetch)

    def path_of(self, number: int) -> str:
        return str(self.rows[number]["path"])

    def blaming(self, number: int) -> AbstractContextManager[None]:
        """Where several rows may name one file, its path does not say which is wrong."""
        has_parts = self.builder.time_column or self.builder.timing or self.builder.ragged_keys
        return self.rows.blaming(number) if has_parts else nullcontext()

    def rng(self, index: int, fetch: Fetch) -> np.random.Generator:
        seed = fetch.seed if self.seed is None else self.seed
        if seed is None:
            with random.turns.of_transforms:  # Or the draw may come from another thread's seed.
                return random.or_from_torch(None)
        again = fetch.draw if any(fetch.draw) else ()
        return random.generator(seed, random.Purpose.SAMPLE, fetch.epoch, index, *again)

    def media_files(self) -> Iterator[tuple[str, Rows, int]]:
        """Each file, with a row that names it: one of `rows`, or of a table of stills."""
        for path, field, rows, number in self.builder.file_uses(self.rows):
            if not field.aligned:
                yield path, rows, number

    def on_one_thread(self) -> "Loaded":
        """For work that is already spread over processes."""
        pipeline = self.builder.pipeline
        pipeline = replace(pipeline, opener=replace(pipeline.opener, threads=1))
        return replace(self, builder=replace(self.builder, pipeline=pipeline))

    @cached_property
    def identity(self) -> str:
        """The same for the same rows under any root. Loader states store it, so never change it."""
        digest, root = hashlib.sha256(), as_stored(self.root)
        for lines in self.rows.path_lines(root):
            digest.update(lines)
        files = digest.hexdigest()[:12]
        return f"{self.name}, {len(self)} samples, seed {self.seed}, files {files}"
