"""A loaded dataset: its rows, and how each becomes a sample. The loader and the tools use this."""

import hashlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from zoo._clip import random
from zoo._clip.media import has_frames
from zoo._clip.notices import Notices, collecting
from zoo._clip.output import Allocate
from zoo._dataset.builder import SampleBuilder
from zoo._dataset.field_files import FieldFiles
from zoo._dataset.problems import Problem
from zoo._dataset.recipe import Row, Sample
from zoo._dataset.rows import Rows
from zoo_core import DecodeError, MetadataError
from zoo_kit.files import without_signature

_MOST_FAILURES = 10

Pool = Sequence[int] | NDArray[np.int64]


@dataclass(frozen=True)
class Fetch:
    """The epoch and seed to load a sample with, its output buffer, and a list for bad files."""

    epoch: int
    seed: int | None = None
    """For a dataset that has no seed of its own."""
    pools: Sequence[Pool] = ()
    """The rows that may replace a bad one, by default all. Each pool is used up before the next."""
    allocate: Allocate | None = None
    failures: list[Problem] = field(default_factory=list)
    notices: Notices = field(default_factory=dict)
    draw: int = 0
    """For an index that comes several times in an epoch, which of those this is."""


@dataclass(frozen=True, eq=False)
class Loaded:
    name: str
    root: str
    rows: Rows
    builder: SampleBuilder
    field_files: FieldFiles
    classes: list[str] | None
    train: bool
    repeat: int
    seed: int | None
    replaces_bad_rows: bool
    other_file_columns: tuple[str, ...]
    """They name files that `finish` reads."""
    clip_options: set[str]
    """The dataset's options that shape a clip, and do not choose rows."""

    def __len__(self) -> int:
        return len(self.rows) * self.repeat

    def sample(self, index: int, fetch: Fetch) -> Sample:
        rng, number, failed = self.rng(index, fetch), index % len(self.rows), 0
        others = _replacements(number, fetch.pools or [range(len(self.rows))], rng)
        while True:
            row = Row(self.rows[number])
            try:
                with self.builder.pipeline.opener.access(), collecting(fetch.notices):
                    return self.builder(row, number, rng, failed > 0, fetch.allocate)
            except (DecodeError, MetadataError) as error:
                if not self.replaces_bad_rows or error.from_transform:
                    raise
                fetch.failures.append(Problem.of(row["path"] or f"row {number}", error))
                failed += 1
                if failed == _MOST_FAILURES or (number := next(others, -1)) < 0:
                    cause = f"{failed} rows in a row failed to load; the last: {error}"
                    raise type(error)(cause) from error

    def rng(self, index: int, fetch: Fetch) -> np.random.Generator:
        seed = fetch.seed if self.seed is None else self.seed
        if seed is None:
            with random.turns.of_transforms:  # Or the draw may come from another thread's seed.
                return random.or_from_torch(None)
        again = [fetch.draw] if fetch.draw else []
        return random.generator(seed, random.Purpose.SAMPLE, fetch.epoch, index, *again)

    def media_files(self) -> Iterator[tuple[str, Rows, int]]:
        """Each file, with a row that names it: one of `rows`, or of a table of stills."""
        paths, owners = self.builder.files.in_rows(self.rows)
        yield from ((path, self.rows, row) for path, row in zip(paths, owners.tolist()))
        for media in self.builder.media.values():
            if media.stills and (pool := media.stills.rows):
                yield from ((path, pool, row) for row, path in enumerate(pool.column("path")))

    def videos(self, *, as_sound: bool) -> set[str]:
        """The videos that some row wants the sound of, or else the frames of."""
        builder = self.builder
        sounds = [column for column, media in builder.media.items() if media.as_sound]
        columns = sounds if as_sound else [x for x in builder.files.names if x not in sounds]
        cells = (cell for column in columns for cell in self.rows.column(column))
        return {
            path for cell in cells for path in self.builder.files.in_cell(cell) if has_frames(path)
        }

    def on_one_thread(self) -> "Loaded":
        """For work that is already spread over processes."""
        pipeline = self.builder.pipeline
        pipeline = replace(pipeline, opener=replace(pipeline.opener, threads=1))
        return replace(self, builder=replace(self.builder, pipeline=pipeline))

    @cached_property
    def identity(self) -> str:
        """The same for the same rows under any root. Loader states store it, so never change it."""
        digest, root = hashlib.sha256(), without_signature(self.root)
        for start in range(0, len(self.rows), 2**16):
            paths = map(without_signature, self.rows.column("path", start, start + 2**16))
            digest.update("".join(f"{path.removeprefix(root)}\n" for path in paths).encode())
        files = digest.hexdigest()[:12]
        return f"{self.name}, {len(self)} samples, seed {self.seed}, files {files}"


def _replacements(first: int, pools: Sequence[Pool], rng: np.random.Generator) -> Iterator[int]:
    """Rows to try after `first`, none twice."""
    for pool in pools:
        places = rng.choice(len(pool), min(len(pool), _MOST_FAILURES), replace=False)
        yield from (int(pool[place]) for place in places if pool[place] != first)
