"""Gives each output a key: a hash of all that its function reads.

Cells are cheap, so they are made for every row in every run, and count by their values. A field's
value counts by what goes into it: the contents of its files, the cut, the draw and the options.
"""

import os
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from functools import cache, cached_property
from itertools import compress
from typing import Any, NamedTuple

from zoo._clip.plan import Cut, FileFacts
from zoo._rows.ids import portable_name
from zoo._rows.probe import file_of, probe
from zoo._rows.recipe import Sample
from zoo._rows.rows import Rows
from zoo._sample.field import Field
from zoo._sample.media import MainVideo, OperatorColumn
from zoo._sample.timed import Audio, Timestamps
from zoo._stored.cached.contents import Contents
from zoo._stored.cached.functions import Function
from zoo._stored.cached.opening import StoredOutputs
from zoo._stored.cached.source import NOTHING, Draw, Needs, Source, runs_users_code
from zoo._stored.digest import Digester, digest_of
from zoo_core import DecodeError, MetadataError
from zoo_kit import files
from zoo_kit.cells import names_at_any_depth

_FRAME_INDICES = "frame_indices"
_LIKE_A_FILE = re.compile(r"[^\n\0]{1,255}\.[A-Za-z]\w{0,11}")


class Wanted(NamedTuple):
    """The outputs of one function for one draw of a row."""

    key: str
    needs: Needs
    has_clip: bool = False
    """Whether they come from the pixels of the row's first clip."""


class Planned(NamedTuple):
    draw: Draw
    wanted: dict[str, Wanted]
    """By function."""
    error: DecodeError | MetadataError | None
    """What is wrong with the row, if that is known without loading it."""


class _Input(NamedTuple):
    """What goes into one key of a sample."""

    text: str
    needs: Needs = NOTHING
    has_clip: bool = False


def key_of_cells(function: Function, cells: Sample, digester: Digester) -> str:
    """The key of a function's outputs, if it reads only these cells."""
    texts = [digester.text(cells[key]) if key in cells else "" for key in function.keys]
    return _key(function, texts)


def _key(function: Function, texts: Iterable[str]) -> str:
    return digest_of(repr((function.name, function.version, function.keys, *texts)))


class Planner:
    """Finds the keys of one source's rows."""

    def __init__(self, source: Source, number: int, functions: Iterable[Function]) -> None:
        self.source, self._number = source, number
        self._functions = list(functions)
        self._read = {key for function in self._functions for key in function.keys}
        self._rows, self._builder = source.dataset.rows, source.dataset.builder
        self._digester = Digester(source.dataset.root)
        self._field_of = {
            name: key for key, field in self._builder.fields.items() for name in field.keys(key)
        }
        self._options = cache(self._options_of)
        self._contents: Contents

    def knows(self, key: str) -> bool:
        """Whether a key that is no cell may be in a sample."""
        has_clips = any(field.loads_clips for field in self._builder.media.values())
        is_loaded = key in self._field_of or key in self._builder.embedded
        return is_loaded or self.source.is_opaque or (has_clips and key == _FRAME_INDICES)

    # Files

    @cached_property
    def paths(self) -> dict[str, str]:
        """The files that the functions' inputs come from, by names that are free of the root."""
        named = (x for of_rows in self._files.values() for paths in of_rows.values() for x in paths)
        mentioned = self._mentioned.values()
        return {self._name_of(x): x for x in (*named, *mentioned, *self._files_of_stills)}

    def _name_of(self, path: str) -> str:
        return "/".join((*self.source.names, self._relative(path)))

    def _relative(self, path: str) -> str:
        return portable_name(path, self.source.dataset.root)

    @cached_property
    def _files(self) -> dict[str, dict[int, list[str]]]:
        """For each field or column that may be read, the files of each row."""
        read, is_opaque = self._read, self.source.is_opaque
        if not any(key == "path" or self.knows(key) for key in read):
            return {}
        found: dict[str, dict[int, list[str]]] = {}
        inner_files = cache(_files_in)
        for key, field in self._builder.fields.items():
            is_read = is_opaque or not field.aligned or read.intersection(field.keys(key))
            if is_read and not isinstance(field, StoredOutputs):
                named = field.named_files(self._rows, self._builder)
                found[key] = defaultdict(list)
                for place, row in zip(named.places.tolist(), named.owners.tolist()):
                    path = named.paths[place]
                    found[key][row] += inner_files(path) if field.aligned else [path]
        others = self.source.dataset.other_file_columns if is_opaque else ()
        for column in (*others, *self._builder.embedded):
            cells = enumerate(map(names_at_any_depth, self._rows.column(column)))
            found[f"\0{column}"] = {row: self._builder.files.in_cell(cell) for row, cell in cells}
        return found

    @cached_property
    def _mentioned(self) -> dict[str, str]:
        """By cell, the files under the root that are named in cells which the user's code is given."""
        builder, root = self._builder, self.source.dataset.root
        columns = {column for column, key in builder.passed_through.items() if key in self._read}
        for key, field in builder.fields.items():
            if runs_users_code(field) and self._read.intersection(field.keys(key)):
                columns.update(self._rows.names if field.aligned else [field.column])
        if self.source.is_opaque:
            columns.update(self._rows.names)
        columns -= {"path", *builder.files.names, *builder.path_columns}
        texts = {
            x for name in columns & set(self._rows.names) for x in _texts(self._rows.column(name))
        }
        paths = {x: files.join(root, x) for x in sorted(filter(_LIKE_A_FILE.fullmatch, texts))}
        paths = {
            cell: path
            for cell, path in paths.items()
            if files.relative(path, root) or os.path.isabs(path)
        }
        return dict(compress(paths.items(), files.exist(list(paths.values()))))

    def _with_contents(self, value: Any) -> Any:
        """Add the contents of the files that cells name, as the user's code may open those."""
        if not self._mentioned:
            return value
        paths = filter(None, map(self._mentioned.get, _texts(value)))
        contents = [self._contents[self._name_of(path)] for path in paths]
        return (value, contents) if contents else value

    @cached_property
    def _files_of_stills(self) -> list[str]:
        stills = self._builder.still_rows
        return stills.column("path") if stills and self._builder.still_count else []

    def _content(self, owner: str, row: int) -> list[str | None]:
        """The contents of the files that a field or a column names in a row."""
        names = [self._name_of(path) for path in self._files[owner].get(row, ())]
        self._errors += [self._contents.errors[x] for x in names if x in self._contents.errors]
        return [self._contents[name] for name in names]

    # Rows

    def planned(self, draws: int, contents: Contents) -> Iterator[Planned]:
        """Yield each draw of each row."""
        self._contents = contents
        for index, row in enumerate(self._rows):
            self._errors: list[DecodeError | MetadataError] = []
            cut = self._cut(row, None)
            identity = int(self._digester((self._relative(row["path"]), cut))[:16], 16)
            for number in range(draws):
                try:
                    cells = self.source.cells(row, index, identity, number)
                except (DecodeError, MetadataError) as error:
                    yield Planned(Draw(self._number, index, number, identity, {}), {}, error)
                    continue
                draw = Draw(self._number, index, number, identity, cells)
                named = self.source.named(cells)
                wanted = {x.name: self._wanted(x, row, draw, named) for x in self._functions}
                yield Planned(draw, wanted, next(iter(self._errors), None))

    def _wanted(
        self, function: Function, row: Mapping[str, Any], draw: Draw, cells: Sample
    ) -> Wanted:
        inputs = [self._input(key, row, draw, cells) for key in function.keys]
        needs = inputs[0].needs
        for other in inputs[1:]:
            needs |= other.needs
        key = _key(function, (x.text for x in inputs))
        return Wanted(key, needs, any(x.has_clip for x in inputs))

    def _input(self, key: str, row: Mapping[str, Any], draw: Draw, cells: Sample) -> _Input:
        if self.source.is_opaque:
            return self._whole_sample(key, row, draw, cells)
        if key == "path" and self._builder.media:  # The function may open the file itself.
            first = self._lead(row) or next(iter(self._builder.media))
            return _Input(repr((self._relative(row["path"]), self._content(first, draw.row))))
        if key in cells:
            return _Input(self._digester.text(self._with_contents(cells[key])))
        if key in self._builder.embedded:
            return _Input(repr(self._content(f"\0{key}", draw.row)), Needs(frozenset([key])))
        if not self.knows(key):
            return _Input("")
        return self._of_field(key, row, draw)

    def _of_field(self, key: str, row: Mapping[str, Any], draw: Draw) -> _Input:
        name = self._field_of.get(key, "")
        field = self._builder.fields.get(name)
        if isinstance(field, StoredOutputs):
            return _Input(repr(field.identity(key, row, draw.number)), Needs(frozenset([name])))
        pixels = not (field is None or isinstance(field, Audio | Timestamps))
        names, lead = [name] if field else [], self._lead(row)
        # A later file of the row is cropped like the first, and its audio is cut to that one's frames.
        follows = field is None or field.aligned or row.get("crop") or row.get("frame_range")
        if lead and lead != name and follows and not isinstance(field, OperatorColumn):
            names.append(lead)
        parts = [(self._options(x, pixels), self._of_row(x, row, draw)) for x in names]
        text = repr((draw.identity, draw.number, parts))
        return _Input(text, Needs(frozenset(names), pixels), pixels and lead in names)

    def _whole_sample(self, key: str, row: Mapping[str, Any], draw: Draw, cells: Sample) -> _Input:
        fields = self._builder.fields
        parts = [(self._options(x, True), self._of_row(x, row, draw)) for x in fields]
        contents = [self._content(x, draw.row) for x in self._files if x not in fields]
        stored = {x.column for x in fields.values() if isinstance(x, StoredOutputs)}
        own = {column: cell for column, cell in row.items() if column not in stored}
        own = self._with_contents(own)
        values = self._digester((own, cells.get(key), self._builder.finishes, self._stills))
        text = repr((draw.identity, draw.number, parts, contents, values))
        return _Input(text, Needs(frozenset(fields), pixels=True, everything=True), True)

    @cached_property
    def _stills(self) -> str:
        stills: Rows | None = self._builder.still_rows
        contents = [self._contents[self._name_of(path)] for path in self._files_of_stills]
        return self._digester((self._builder.still_count, list(stills or ()), contents))

    def _lead(self, row: Mapping[str, Any]) -> str | None:
        """The field that gives a row's first clip, with which the later ones are aligned."""
        for key, field in self._builder.media.items():
            if isinstance(field, MainVideo):
                return key
            if any(map(field.is_a_clip, self._builder.files.in_cell(row.get(field.column)))):
                return key
        return None

    # Fields

    def _options_of(self, name: str, pixels: bool) -> str:
        """A digest of the options that shape a field's value. Without `pixels`, only its times."""
        builder, field = self._builder, self._builder.fields[name]
        if isinstance(field, StoredOutputs):
            return ""
        pipeline, opener = builder.pipeline, builder.pipeline.opener
        options: list[Any] = [self.source.dataset.seed or 0, field]
        if field.loads_clips or isinstance(field, OperatorColumn):
            options += [pipeline.sampler, pipeline.draws, pipeline.min_frames, opener.reader]
            if pixels or pipeline.draws:  # With `views`, frames and crops are drawn in turns.
                options += [pipeline.steps, pipeline.reference]
            if pipeline.named or pipeline.same_frames:
                options += [list(pipeline.named.items()), pipeline.same_frames]
            if pixels:
                output, picture = builder.output, opener.picture
                options += [output.kind, output.layout, output.mean, output.std]
                options += [picture.kind, picture.background]
        return self._digester(options)

    def _of_row(self, name: str, row: Mapping[str, Any], draw: Draw) -> str:
        """A text of what a field reads of a row."""
        field: Field = self._builder.fields[name]
        if isinstance(field, StoredOutputs):
            return repr([field.identity(key, row, draw.number) for key in field.keys(name)])
        parts: list[Any] = [self._content(name, draw.row)]
        if field.aligned and runs_users_code(field):
            parts.append(self._with_contents(dict(row)))
        elif field.column in self._builder.embedded:
            parts.append(self._content(f"\0{field.column}", draw.row))
        else:
            parts.append(self._with_contents(row.get(field.column)))
        if field.column in self._builder.timed_columns and self._builder.timing:
            parts.append(self._cut(row, field.column))
        rate = self._builder.pipeline.opener.folder_fps
        paths = self._files[name].get(draw.row, ())
        if rate and paths:
            parts.append([rate(path) for path in paths] if callable(rate) else rate)
        return self._digester.text(parts)

    def _cut(self, row: Mapping[str, Any], column: str | None) -> Cut | None:
        """The part of a file that a row stands for, or `None` if loading the row will fail."""
        try:
            cut = self._builder.cut_of(row, column)
            if not cut.lookup:
                return cut
            (path,) = self._builder.files.in_cell(row[column or self._builder.files.names[0]])
            return cut.for_file(self._described(path).info)
        except (DecodeError, MetadataError):
            return None

    @cached_property
    def _described(self) -> Any:
        """A function that gives the facts of a video, for rows that look their frames up in it."""
        columns = self._builder.files
        paths = dict.fromkeys(columns.named(self._rows).paths)
        for field in self._builder.aligned.values():
            if field.column in self._builder.timed_columns:
                paths |= dict.fromkeys(field.named_files(self._rows, self._builder).paths)
        facts = probe(self._builder.pipeline.opener, list(paths))

        @cache
        def described(path: str) -> FileFacts:
            found = facts[path]
            if isinstance(found, DecodeError):
                raise found
            return file_of(path, found)

        return described


def _texts(value: Any) -> Iterator[str]:
    """The texts in a cell, or in a list or a dict of cells."""
    if isinstance(value, str):
        yield value
    elif isinstance(value, list | dict):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _texts(item)


def _files_in(path: str) -> list[str]:
    """A field's file, or the folders whose files it may read."""
    if not files.is_folder(path):
        return [path]
    inner = {name.rpartition("/")[0] or "." for name in files.walk(path)}
    return [files.join(path, name) for name in sorted(inner | {"."})]
