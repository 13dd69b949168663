"""The rows of a copy whose dataset has no `from_rows`.

Only the dataset's function can make its sampler, transform and `finish`, and it needs its tables to
run. So the folder `data` mirrors the files that it read, without the records of dropped rows.
"""

import io
import json
import os
import posixpath
import warnings
from collections import defaultdict
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from zoo._rows.normalise import rows_of
from zoo._rows.recipe import Recipe
from zoo._rows.rows import Rows
from zoo._stored.job import Job
from zoo._stored.prepared.layout import DATA, OPTIONS, ROWS_IN_MEMORY, SHARDS, Copy, Manifest
from zoo._stored.prepared.opening import Prepared
from zoo._stored.prepared.privacy import RecordFilter, Secrets
from zoo._stored.prepared.source import Source, as_json
from zoo._stored.prepared.writer import File
from zoo._stored.tables import encoded
from zoo.layouts._find import files_named, in_memory
from zoo.layouts._folder import Folder, video_extensions
from zoo.layouts._table import is_table
from zoo_core import MetadataError, OptionError, ZooError, ZooWarning
from zoo_kit import files, media, parquet
from zoo_kit.text import read_bytes

_WHOLE_TABLES = (
    "whole_tables=True copies the tables with all their rows, and a dataset with "
    "layouts.from_rows needs none"
)


class Mirror:
    """Finds the tables that the dataset's function needs, and writes them."""

    def __init__(
        self, source: Source, copy: Copy, needed: list[File], *, whole_tables: bool
    ) -> None:
        """`needed` has the files that the rows name, which are copied whole."""
        self._taken = {file.name for file in needed}
        self._source = source
        self._dataset = source.dataset
        self._copy = copy
        self._all_rows = _rows_of(source.recipe, self._dataset.root)
        urls = [path for path, *_ in self._dataset.media_files() if files.is_url(path)]
        if copy.by_query:  # A query that says which file is meant has to stay.
            urls = [url for url in urls if "?" not in files.without_credentials(url)]
        secrets = Secrets.of([self._dataset.root, *urls])
        self._filter = RecordFilter(secrets, keeps_all=True)
        if not whole_tables:
            self._filter = RecordFilter.of(source, self._all_rows, secrets)
        self._tables: dict[str, str] = {}
        """For each table's name in the copy, its path in the source."""
        self._json: dict[str, Any] = {}
        """The tables that were no files, by their names in the copy."""
        self._add_opened_files()
        self._add_shards()

    def describe(self, manifest: Manifest) -> Manifest:
        """Add the options that the function gets again, and take along the files that they name."""
        options, option_files = self._source.table_options(), {}
        own = self._source.request.own
        for key in sorted(own.keys() - self._source.clip_options):
            names = self._add_files_of_option(key, own[key])
            value = as_json(own[key])
            if names:
                option_files[key] = names
            elif isinstance(value, list) and any(isinstance(item, dict) for item in value):
                options[key] = self._filter.of_json(value)
            elif value is not None:
                options[key] = self._filter.secrets.removed_from(value)
        needs = ["shards", *manifest.needs] if self._source.inputs.shards else manifest.needs
        return replace(manifest, options=options, option_files=option_files, needs=needs)

    def write(self, job: Job, manifest: Manifest, rows: Rows, stills: Rows | None) -> Manifest:
        """Write the tables, and return the manifest that selects `rows` from what they give."""
        lost_records = bool(self._json)
        for name, content in self._json.items():
            text = json.dumps(self._filter.secrets.removed_from(content), default=_cell_as_json)
            self._write_checked(job, name, text.encode(), "the table in memory")
        for name, path in self._tables.items():
            if name not in self._taken:
                with self._source.request.access():
                    data, is_shorter = self._filtered(name, path)
                lost_records |= is_shorter
                if data is not None:
                    self._write_checked(job, name, data, path)
        # What the function computes over all its rows cannot be computed from those of the copy.
        for name, summarise in self._source.recipe.facts.get("summaries", {}).items():
            with self._source.request.access():
                summary = json.dumps(summarise(), default=_cell_as_json)
            self._write_checked(job, f"{DATA}/{name}", summary.encode(), name)
        return self._verified(manifest, rows, lost_records and not self._filter.keeps_all)

    def _add_opened_files(self) -> None:
        dataset = self._dataset
        of_dropped_rows = self._files_of(self._all_rows) - self._files_of(dataset.rows)
        skipped_endings = (*video_extensions(), *files.archive_extensions(), *files.COMPRESSED_TARS)
        for path in sorted({*self._source.inputs.opened, *self._source.recipe.annotations}):
            if files.relative(path, dataset.root) in (None, ".") or files.is_a_cell(path):
                continue
            if media.is_a(files.name(path), skipped_endings):
                continue
            # A row's own files are its media, what lies in that, and what is named after that.
            owners = [path, files.parent(path), posixpath.splitext(path)[0]]
            if _is_a_file(path) and (self._filter.keeps_all or of_dropped_rows.isdisjoint(owners)):
                self._tables[self._copy.name_of(path, encoded=False)] = path

    def _files_of(self, rows: Rows) -> set[str]:
        """The media files of these rows, with and without their endings."""
        paths = self._dataset.builder.files.named(rows).paths
        return {*paths, *(posixpath.splitext(path)[0] for path in paths)}

    def _add_shards(self) -> None:
        """The copy has plain folders in place of shards, so the rows that those gave are stored."""
        if self._source.inputs.shards is None:
            return
        shards, rows, file_columns = self._source.inputs.shards
        own_name = files.name(self._copy.source)  # The root may be a shard itself.
        content: dict[str, Any] = {"shards": [own_name if x == "." else x for x in shards]}
        if rows is not None:
            content |= {
                "files": list(file_columns),
                "rows": self._filter.of_frame(rows).to_dict("list"),
            }
        elif shards == ["."]:
            self._tables[f"{DATA}/{own_name}"] = self._copy.source
        self._json[f"{DATA}/{SHARDS}"] = content

    def _add_files_of_option(self, key: str, value: Any) -> str | list[str] | None:
        """Return what stands for an option in the copy, or `None` if it names no files."""
        root, place = self._dataset.root, f"{OPTIONS}/{key}"
        if isinstance(value, files.PATH_TYPES) and os.fspath(value):
            if self._add_annotations_in(Folder(root).option_file(key, value), place):
                return place
            paths = files.join(root, os.fspath(value)), files.absolute(value)
            path = next(filter(_is_a_file, paths), None) if "." in files.name(paths[0]) else None
            if path:
                inside = files.relative(path, root)
                name = f"{DATA}/{inside}" if inside else f"{place}/{files.name(path)}"
                self._tables[name] = path
                if not inside:  # The function may also have read the files beside it.
                    self._add_annotations_in(files.parent(path), place)
                return name
        return self._add_metadata(value) if key == "metadata" else None

    def _add_annotations_in(self, folder: str, place: str) -> bool:
        names = {path: files.relative(path, folder) for path in self._source.recipe.annotations}
        found = {f"{place}/{name}": path for path, name in names.items() if name not in (None, ".")}
        self._tables |= found
        return bool(found)

    def _add_metadata(self, value: Any) -> str | list[str] | None:
        """Take along a `metadata` that is rows in memory, a glob or a list of files.

        Returns `None` for any other value, as a plugin's option of this name may mean anything.
        """
        if isinstance(value, pd.DataFrame):
            self._json[ROWS_IN_MEMORY] = self._filter.of_frame(in_memory(value)).to_dict("list")
            return ROWS_IN_MEMORY
        is_a_list = isinstance(value, list | tuple)
        items = list(value) if is_a_list else [value]
        if items and all(isinstance(item, Mapping) for item in items):
            self._json[ROWS_IN_MEMORY] = [dict(x) for x in items if not self._filter.drops(x)]
            return ROWS_IN_MEMORY
        found = []
        with suppress(ZooError):
            found = [files_named(Folder(self._dataset.root), item) for item in items]
        if not found or not all(files.exists(paths[0]) for _, _, paths in found):
            return None
        names = [self._add_glob(f"{OPTIONS}/metadata/{n}", *glob) for n, glob in enumerate(found)]
        return names if is_a_list else names[0]

    def _add_glob(self, place: str, folder: str, pattern: str, paths: list[str]) -> str:
        inside = files.relative(folder, self._dataset.root)
        if inside and ".." not in inside.split("/"):
            return posixpath.normpath(f"{DATA}/{inside}/{pattern}")
        found = {f"{place}/{files.relative(x, folder)}": x for x in paths if is_table(x)}
        self._tables |= found
        return f"{place if found else folder}/{pattern}"

    def _filtered(self, name: str, path: str) -> tuple[bytes | None, bool]:
        """Return a table's bytes for the copy, if it needs any, and whether it lost a record."""
        if not media.is_a(files.name(path), (".parquet",)):
            original = read_bytes(path)
            data = self._filter.of_bytes(name, original)
            return data, data != original
        whole = self._without_media(path)
        table = self._filter.of_parquet(whole)
        if self._filter.keys and len(whole) and not len(table):
            return None, True
        sink = io.BytesIO()
        pq.write_table(table, sink)
        return sink.getvalue(), len(table) < len(whole)

    def _without_media(self, path: str) -> pa.Table:
        """Read a Parquet file, with the name of each media file in place of its bytes."""

        def relative(cell: Any) -> Any:
            if isinstance(cell, list):
                return list(map(relative, cell))
            if not cell or not files.is_a_cell(cell):
                return cell
            return files.relative(cell, self._copy.source) or files.without_credentials(cell)

        if not files.holds_files(path):
            return parquet.read(path)
        table = parquet.read(path, in_place=True, other_than=self._dataset.builder.embedded)
        for number, cells in enumerate(table.columns):
            if parquet.item_type(cells.type)[0] == pa.large_string():
                names = pa.array(list(map(relative, cells.to_pylist())), cells.type)
                table = table.set_column(number, table.column_names[number], names)
        return table

    def _write_checked(self, job: Job, name: str, data: bytes, origin: str) -> None:
        leak = self._filter.leak_in(origin, data, self._source.request.common.encoding)
        if leak:
            raise OptionError(
                f"{origin} holds {leak}, which does not belong in the copy and cannot be taken "
                f"out of that file; {_WHOLE_TABLES}"
            )
        job.write(name, data)

    def _verified(self, manifest: Manifest, rows: Rows, lost_records: bool) -> Manifest:
        """Run the function on the copy, and find `rows` among those that it gives."""
        request = self._source.request
        remembered = manifest.options.keys() | manifest.option_files.keys()
        own = {key: value for key, value in request.own.items() if key not in remembered}
        try:
            with warnings.catch_warnings(action="ignore", category=ZooWarning):
                prepared = Prepared(self._copy.root, manifest)
                _, recipe = prepared.described(replace(request, own=own))
                found = _rows_of(recipe, prepared.copy.data)
                if lost_records:  # The rows have moved, so they are recognised by their cells.
                    columns = self._compared_columns(found)
                    wanted = self._keys(self._all_rows.take(rows.positions), self._copy, columns)
                else:
                    columns = []
                    wanted = self._keys(self._all_rows, self._copy, columns)[rows.positions]
                keys = self._keys(found, prepared.copy, columns)
            absent = wanted.difference(keys)
            if len(absent):
                raise MetadataError(f"a row of {absent[0][0]} is absent, or has other cells")
        except Exception as error:
            hint = "name all files that it reads in its recipe's annotations"
            if lost_records:
                hint += f". If it needs the rows that were dropped, {_WHOLE_TABLES}"
            raise MetadataError(
                f"the files are in {self._copy.root}, but the dataset's function does not find the "
                f"same rows in {self._copy.data}: {error}; {hint}"
            ) from error

        by = recipe.facts.get("rows_by")
        groups = found.column(by) if by else keys.get_level_values(0)
        is_wanted_by_group = defaultdict(list)
        for group, is_wanted in zip(groups, keys.isin(wanted)):
            is_wanted_by_group[str(group)].append(is_wanted)
        partial = {
            group: [number for number, is_wanted in enumerate(flags) if is_wanted]
            for group, flags in is_wanted_by_group.items()
            if not all(flags) and (by or any(flags))
        }
        return replace(manifest, rows=partial, rows_by=by)

    def _compared_columns(self, found: Rows) -> list[str]:
        """The columns that samples show, apart from those that say where a file is."""
        builder = self._dataset.builder
        skipped = {"path", *builder.files.names, *builder.embedded}
        names = [x for x in self._all_rows.names if x not in skipped and not x.startswith("_")]
        absent = set(names) - set(found.names)
        if absent:
            raise MetadataError(f"the column {min(absent)!r} is absent")
        return names

    def _keys(self, rows: Rows, copy: Copy, columns: list[str]) -> pd.MultiIndex:
        """For each row: its file, a hash of its cells, and its rank among the rows that equal it."""

        def plain(text: str) -> Any:
            return copy.relative(text) or self._filter.secrets.removed_from(text)

        names = rows.with_paths(lambda path: path and copy.name_of(path)).to_pandas(["path"])
        table = names.astype(object).assign(cells=0)
        if columns:
            cells = {name: _comparable(x, plain) for name, x in rows.to_pandas(columns).items()}
            table["cells"] = pd.util.hash_pandas_object(pd.DataFrame(cells), index=False).to_numpy()
        rank = table.groupby(["path", "cells"]).cumcount()
        return pd.MultiIndex.from_frame(table.assign(rank=rank))


def _comparable(cells: "pd.Series[Any]", plain: Callable[[str], str]) -> "pd.Series[Any]":
    """Make a column independent of its type, which may change when it has fewer rows."""
    if cells.dtype.kind in "biuf":
        return cells.astype("float64")
    return cells.map(lambda cell: json.dumps(encoded(cell, plain))).astype(object)


def _cell_as_json(cell: Any) -> Any:
    if hasattr(cell, "total_seconds"):
        return cell.total_seconds()
    if hasattr(cell, "tolist"):
        return cell.tolist()
    if isinstance(cell, set):
        return list(cell)
    return None if cell is pd.NA else str(cell)


def _is_a_file(path: str) -> bool:
    return files.exists(path) and not files.is_folder(path)


def _rows_of(recipe: Recipe, root: str) -> Rows:
    return rows_of("the dataset", recipe.table, root, recipe.media, recipe.time_range)
