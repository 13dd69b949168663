"""A copy whose dataset has no `from_rows`. Its function runs again, on the files that it read."""

import io
import json
import posixpath
import warnings
from collections import defaultdict
from collections.abc import Callable
from dataclasses import replace
from functools import cached_property
from typing import Any

import pandas as pd
import pyarrow.parquet as pq

from zoo._clip.prepared import Copy
from zoo._dataset.recipe import Recipe
from zoo._rows.normalise import rows_of
from zoo._rows.rows import Rows
from zoo._stored.prepared import stored_rows
from zoo._stored.prepared.manifest import Manifest
from zoo._stored.prepared.opening import Prepared
from zoo._tools.prepare import shards
from zoo._tools.prepare.jobs import Job
from zoo._tools.prepare.metadata import as_json
from zoo._tools.prepare.reduce import Reducer
from zoo._tools.prepare.secrets import Secrets
from zoo._tools.prepare.source import Source
from zoo._tools.prepare.writer import atomically
from zoo.layouts._folder import video_extensions
from zoo_core import MetadataError, OptionError, ZooWarning
from zoo_kit import files, media
from zoo_kit.text import read_bytes

_WHOLE_TABLES = (
    "whole_tables=True copies the tables with all their rows, and a dataset with "
    "layouts.from_rows needs none"
)


class Mirror:
    """The tables in the folder `data`, with only the records that the copy's rows need."""

    def __init__(self, source: Source, copy: Copy, *, whole_tables: bool) -> None:
        self._source, self._copy = source, copy
        self._every = _rows_of(source.recipe, source.loaded.root)
        paths = [path for path, *_ in source.loaded.media_files() if files.is_url(path)]
        if copy.by_query:
            paths = [path for path in paths if "?" not in files.without_credentials(path)]
        secrets = Secrets.of([source.request.root, *paths])
        self.reducer = Reducer(secrets, is_whole=True)
        if not whole_tables:
            self.reducer = Reducer.of(source, self._every, source.loaded.rows, secrets)
        self._is_reduced = False

    def write(self, of_options: list[Job], taken: set[str]) -> list[str]:
        """Writes the tables, and gives their names. `taken` has those of the copy's other files."""
        source = self._source
        of_shards = shards.table_jobs(self._copy, source.readings, self.reducer)
        jobs = [*self._read_files(), *of_shards, *of_options]
        jobs = list({job.name: job for job in jobs if job.name not in taken}.values())
        with source.request.access():
            outcomes = list(map(self._write, jobs))
        names = [job.name for job, (is_written, _) in zip(jobs, outcomes) if is_written]
        self._is_reduced = any(is_reduced for _, is_reduced in outcomes)
        return names

    def _read_files(self) -> list[Job]:
        source, root = self._source, self._source.loaded.root
        paths = sorted({*source.opened, *source.loaded.annotations})
        skipped = (*video_extensions(), *files.archive_extensions(), *files.COMPRESSED_TARS)
        jobs = []
        for path in paths:
            name = files.relative(path, root)
            if (
                name in (None, ".")
                or media.is_a(files.name(path), skipped)
                or files.is_a_cell(path)
            ):
                continue
            if files.exists(path) and not files.is_folder(path) and not self._is_left_out(path):
                jobs.append(Job(path, self._copy.name_of(path, encoded=False)))
        return jobs

    def _is_left_out(self, path: str) -> bool:
        """Whether it is the media of a left-out row, lies in that, or is named after that."""
        folder, stem = files.parent(path), posixpath.splitext(path)[0]
        return not self._left_out.isdisjoint([path, folder, stem])

    @cached_property
    def _left_out(self) -> set[str]:
        """The paths that only left-out rows name, with and without their endings."""
        columns = self._source.loaded.builder.files

        def named_by(rows: Rows) -> set[str]:
            paths = columns.named(rows).paths
            return {*paths, *(posixpath.splitext(path)[0] for path in paths)}

        if self.reducer.is_whole:
            return set()
        return named_by(self._every) - named_by(self._source.loaded.rows)

    def _write(self, job: Job) -> tuple[bool, bool]:
        """Whether the file is in the copy, and whether it lost any record."""
        if job.content is not None:
            data, is_reduced = json.dumps(job.content, default=as_json).encode(), True
        elif media.is_a(files.name(job.source), (".parquet",)):
            whole = shards.slim_table(self._copy, job.source, self._source.loaded.builder.embedded)
            table, sink = self.reducer.of_parquet(whole), io.BytesIO()
            if self.reducer.keys and len(whole) and not len(table):
                return False, True
            pq.write_table(table, sink)
            data, is_reduced = sink.getvalue(), len(table) < len(whole)
        else:
            original = read_bytes(job.source)
            data = self.reducer.of_bytes(job.name, original)
            is_reduced = data != original
        if leak := self.reducer.leak_in(data):
            raise OptionError(
                f"{job.source} holds {leak}, which does not belong in the copy and cannot be taken "
                f"out of that file; {_WHOLE_TABLES}"
            )
        with atomically(self._copy.root, job.name) as path:
            path.write_bytes(data)
        return True, is_reduced

    def checked(self, manifest: Manifest, rows: Rows) -> Manifest:
        """Runs the function on the copy. Gives the manifest that says which of its rows are `rows`."""
        remembered = manifest.options.keys() | manifest.option_files.keys()
        own = {k: x for k, x in self._source.request.own.items() if k not in remembered}
        try:
            with warnings.catch_warnings(action="ignore", category=ZooWarning):
                prepared = Prepared(self._copy.root, manifest)
                _, recipe = prepared.described(replace(self._source.request, own=own))
                by = recipe.facts.get("rows_by")
                return replace(
                    manifest, rows=self._matched(rows, recipe, prepared.copy, by), rows_by=by
                )
        except Exception as error:
            hint = "name all files that it reads in its recipe's annotations"
            if self._is_reduced and not self.reducer.is_whole:
                hint += f". If it needs the rows that were left out, {_WHOLE_TABLES}"
            raise MetadataError(
                f"the files are in {self._copy.root}, but the dataset's function does not find the "
                f"same rows in {self._copy.data}: {error}; {hint}"
            ) from error

    def _matched(
        self, rows: Rows, recipe: Recipe, copy: Copy, by: str | None
    ) -> dict[str, list[int]]:
        """For each file, or value of `by`, with more rows in the mirror than in the copy: the copy's."""
        found = _rows_of(recipe, copy.data)
        if self._is_reduced and not self.reducer.is_whole:
            # Rows have moved, so they are told by their cells.
            columns = self._telling_columns(found)
            wanted = self._keys(self._every.take(rows.positions), self._copy, columns)
        else:
            columns = []
            wanted = self._keys(self._every, self._copy, columns)[rows.positions]
        keys = self._keys(found, copy, columns)
        if len(lacking := wanted.difference(keys)):
            raise MetadataError(f"a row of {lacking[0][0]} is absent, or has other cells")
        flags = defaultdict(list)
        names = found.column(by) if by else keys.get_level_values(0)
        for name, is_wanted in zip(names, keys.isin(wanted)):
            flags[str(name)].append(is_wanted)
        some = {name: x for name, x in flags.items() if (by or any(x)) and not all(x)}
        return {name: [n for n, is_wanted in enumerate(x) if is_wanted] for name, x in some.items()}

    def _telling_columns(self, found: Rows) -> list[str]:
        """Those that samples show, and that do not say where a file is."""
        builder = self._source.loaded.builder
        skipped = {"path", *builder.files.names, *builder.embedded}
        names = [x for x in self._every.names if x not in skipped and not x.startswith("_")]
        if absent := set(names) - set(found.names):
            raise MetadataError(f"the column {min(absent)!r} is absent")
        return names

    def _keys(self, rows: Rows, copy: Copy, columns: list[str]) -> pd.MultiIndex:
        """For each row its file, a hash of its cells, and its rank among those that equal it."""

        def plain(text: str) -> str:
            return copy.relative(text) or self.reducer.secrets.removed_from(text)

        cells = {name: _comparable(x, plain) for name, x in rows.to_pandas(columns).items()}
        hashes = (
            pd.util.hash_pandas_object(pd.DataFrame(cells), index=False).to_numpy() if cells else 0
        )
        names = rows.with_paths(lambda path: path and copy.name_of(path)).to_pandas(["path"])
        table = names.astype(object).assign(cells=hashes)
        rank = table.groupby(["path", "cells"]).cumcount()
        return pd.MultiIndex.from_frame(table.assign(rank=rank))


def _comparable(cells: "pd.Series[Any]", plain: Callable[[str], str]) -> "pd.Series[Any]":
    """A column of fewer rows may get another type, such as integers in place of floats."""
    if cells.dtype.kind in "biuf":
        return cells.astype("float64")
    return cells.map(lambda cell: json.dumps(stored_rows.encoded(cell, plain))).astype(object)


def _rows_of(recipe: Recipe, root: str) -> Rows:
    return rows_of("the dataset", recipe.table, root, recipe.media, recipe.time_range)
