"""The dataset that a copy is made from, and the files that its copy needs."""

import json
import os
import sys
from dataclasses import dataclass, field, replace
from functools import cache, wraps
from typing import Any

import numpy as np
import pandas as pd

from zoo._clip.plan import WHOLE, Cut
from zoo._dataset.dataset import Dataset
from zoo._dataset.load import build
from zoo._dataset.translate import clip_options
from zoo._request.request import Request
from zoo._rows.recipe import Recipe
from zoo._sample.builder import FileUse
from zoo._stored.prepared.from_rows import FromRows
from zoo._stored.prepared.layout import Copy, Manifest, is_encoded
from zoo._stored.prepared.writer import File
from zoo.layouts._table import is_table
from zoo_core import OptionError
from zoo_kit import files, media
from zoo_kit.cells import names_in

_OPENING_EVENTS = {"open", "zoo.open", "sqlite3.connect"}
"""The audit events whose first argument is a path."""
_ROWS_TRIED = 100


@dataclass(eq=False)
class Inputs:
    """What a dataset's function has read."""

    opened: set[str] = field(default_factory=set)
    peeking: set[str] = field(default_factory=set)
    """The files that a search has open just now, only to see what they are."""
    shards: tuple[list[str], pd.DataFrame | None, list[str]] | None = None
    """The names of any shards, their rows unless they are tables, and the columns of members."""


@dataclass(frozen=True)
class Source:
    request: Request
    dataset: Dataset
    """It has each of its rows once, in the table's order."""
    recipe: Recipe
    """It has all rows, also those that `dataset` has dropped."""
    uses: list[FileUse]
    """Each file that a row of `dataset` names, with that row and the field that reads the file."""
    from_rows: FromRows | None
    inputs: Inputs
    """They are recorded only if there is no `from_rows`."""

    @classmethod
    def load(cls, request: Request, loaded: Dataset | None) -> "Source":
        """`loaded` is the dataset of `request`, if the caller has it already."""
        from_rows = FromRows.of(request.entry.load())
        inputs = Inputs()
        if from_rows:
            dataset = build(request) if loaded is None else loaded
        elif loaded is not None and loaded.added_columns:
            raise OptionError(
                f"a copy of {loaded.name} cannot hold the column {loaded.added_columns[0]!r}, as its "
                "function makes the rows again; give the dataset a layouts.from_rows"
            )
        else:
            dataset = build(_recording(request, inputs))
        if Manifest.under(dataset.root) and not request.pattern:
            raise OptionError(f"{dataset.root} is a prepared copy already; prepare from its source")
        has_media = any(x.names_files and x.keys(key) for key, x in dataset.builder.media.items())
        if not has_media or not len(dataset):
            raise OptionError(f"{dataset.root} has no videos to prepare")
        recipe = dataset.recipe
        _, firsts = np.unique(dataset.rows.positions, return_index=True)
        dataset = replace(dataset, rows=dataset.rows.take(firsts))
        uses = list(dataset.builder.file_uses(dataset.rows))
        return cls(replace(request, root=dataset.root), dataset, recipe, uses, from_rows, inputs)

    @property
    def clip_options(self) -> set[str]:
        """The dataset's options that shape a clip, and do not choose rows."""
        return clip_options(self.request, self.recipe)

    def copy_at(self, out: str) -> Copy:
        """Choose how the copy names its files. Its `source` has credentials, unlike the manifest's."""
        recoded = tuple(self.dataset.builder.recoded_columns)
        # A function that runs on the copy finds the URLs in its tables without their secrets.
        copy = Copy(out, self.dataset.root, recoded, bare_urls=not self.from_rows)
        paths = (use.path for use in self.uses)
        urls = {files.without_signature(path): path for path in paths if files.is_http(path)}
        for candidate in (copy, replace(copy, by_query=True)):
            if len(set(map(candidate.name_of, urls.values()))) == len(urls):
                return candidate
        raise OptionError(
            f"{self.dataset.name} has URLs that differ only in their credentials, which a copy "
            "must not hold; give the dataset a layouts.from_rows, so that its copy needs no URL"
        )

    def table_options(self) -> dict[str, Any]:
        """The common options that were given to say how tables are read."""
        common = self.request.common
        given = {"columns": dict(common.columns or {}), "encoding": common.encoding}
        return {key: value for key, value in given.items() if value}

    def media_files(self, copy: Copy) -> list[File]:
        """The files of media columns, and the videos of aligned fields that are encoded.

        A video that gives only its audio, or that holds depth, is copied unchanged.
        """
        builder = self.dataset.builder
        of_media = [use for use in self.uses if not use.field.aligned]
        recoded = {use.path for use in of_media if use.field.storage == "recoded"}
        recoded -= {use.path for use in of_media if use.field.storage == "exact"}
        rates = {use.path: use.field.audio_rate for use in of_media if use.field.audio_rate}
        is_planned = all(x.loads_clips for x in builder.media.values() if x.names_files)

        found: dict[str, File] = {}
        for path, column, rows, number in of_media:
            name = copy.name_of(path)
            rate = max(builder.audio_rate or 0, rates.get(path, 0)) or None
            encoded = is_encoded(path) and path in recoded
            is_shown = column.loads_clips and path in recoded
            is_still = is_shown and media.is_a(files.name(path), media.STILL)
            file = found.setdefault(name, File(path, name, encoded, [], rate, is_still))
            if is_planned and "crop" not in rows.names:
                file.cuts[:] = [WHOLE]
            elif is_planned and rows[number]["path"] == path:  # The crop may not fit other files.
                file.cuts.append(Cut.of(rows[number]))
        for use in self.uses:
            if use.field.aligned and copy.recodes(use.field.column, use.path):
                name = copy.name_of(use.path)
                cuts = [] if "crop" in use.rows.names else [WHOLE]
                found.setdefault(name, File(use.path, name, True, cuts))
        return list(found.values())

    def other_files(self, copy: Copy, media_files: list[File]) -> list[File]:
        """The files that are copied unchanged: those of fields, and those that other columns name."""
        encoded = {file.source for file in media_files if file.encoded}
        uses = {(use.path, id(use.field)): use for use in self.uses if use.field.aligned}
        found: dict[str, str] = {}
        for path, owner, *_ in uses.values():
            if copy.recodes(owner.column, path):
                continue
            name = copy.name_of(path, encoded=False)
            if files.is_folder(path):
                found |= {f"{name}/{x}": files.join(path, x) for x in owner.files_in_folder(path)}
            elif path in encoded:
                raise OptionError(f"{path} is both a video to recode and a field's file to keep")
            else:
                found[name] = path
        found |= {
            copy.name_of(path, encoded=False): path for path in self._named_in_other_columns()
        }
        taken = {file.name for file in media_files}
        return [File(path, name) for name, path in found.items() if name not in taken]

    def _named_in_other_columns(self) -> list[str]:
        """The files that `finish` or the user may read."""
        root, rows, builder = self.dataset.root, self.dataset.rows, self.dataset.builder
        skipped = {"path", *builder.files.names, *builder.embedded}
        skipped.update(aligned.column for aligned in builder.aligned.values())
        paths = []
        for column in sorted(set(rows.names) - skipped):
            if column in self.recipe.files:
                paths += [
                    files.join(root, x) for cell in rows.column(column) for x in names_in(cell)
                ]
            elif any(files.exist(_possible_files(root, rows.first(_ROWS_TRIED).column(column)))):
                shared = self._tables_of_dropped_rows(column)
                paths += [x for x in _possible_files(root, rows.column(column)) if x not in shared]
        paths = list(dict.fromkeys(paths))
        return [
            x for x, exists in zip(paths, files.exist(paths)) if exists and not files.is_folder(x)
        ]

    def _tables_of_dropped_rows(self, column: str) -> set[str]:
        """A table that dropped rows name too, such as the one that they are from, holds their cells."""
        table = self.recipe.table
        if column not in table:
            return set()
        cells = np.delete(table[column].to_numpy(), self.dataset.rows.positions).tolist()
        return {x for x in _possible_files(self.dataset.root, cells) if is_table(files.name(x))}


def _possible_files(root: str, cells: list[object]) -> list[str]:
    """What the cells may name under the root. A video that no row loads is not needed."""
    paths = []
    for name in dict.fromkeys(name for cell in cells for name in names_in(cell)):
        if len(name) < 1024 and os.path.splitext(name)[1][1:].isalnum():
            path = files.join(root, name)
            inside = files.relative(path, root)
            if inside and ".." not in inside.split("/") and not media.is_a(inside, media.VIDEO):
                paths.append(path)
    return paths


def as_json(value: object) -> Any:
    """An option's value as JSON gives it back, or `None` if JSON cannot hold it."""
    try:
        return json.loads(json.dumps(value, default=os.fspath))
    except (TypeError, ValueError):
        return None


def _recording(request: Request, inputs: Inputs) -> Request:
    """The same call, with a function that records what it reads.

    A plugin may read with any library, so only Python's audit events can tell.
    """
    function = request.entry.load()
    _add_audit_hook()

    @wraps(function)
    def recorded(*arguments: Any, **options: Any) -> Any:
        _listeners.append(inputs)
        try:
            return function(*arguments, **options)
        finally:
            _listeners.remove(inputs)

    return replace(request, entry=replace(request.entry, target=recorded))


_listeners: list[Inputs] = []


@cache
def _add_audit_hook() -> None:
    """An audit hook cannot be removed, so there is one for the whole process."""

    def hook(event: str, arguments: tuple[Any, ...]) -> None:
        for inputs in _listeners:
            if event in _OPENING_EVENTS and isinstance(arguments[0], files.PATH_TYPES):
                path = files.absolute(os.fsdecode(arguments[0]) or ".")
                if path not in inputs.peeking:
                    inputs.opened.add(path)
            elif event == "zoo.start_peeking":
                inputs.peeking.add(files.absolute(arguments[0]))
            elif event == "zoo.stop_peeking":
                inputs.peeking.discard(files.absolute(arguments[0]))
            elif event == "zoo.read_shards":
                inputs.shards = arguments

    sys.addaudithook(hook)
