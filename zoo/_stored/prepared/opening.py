"""What `zoo.load` does differently on a prepared copy."""

import hashlib
import json
from dataclasses import replace
from glob import has_magic
from typing import Any

import pandas as pd

from zoo._clip import sizes
from zoo._clip.parts import Part, offers
from zoo._clip.picture import Picture
from zoo._clip.pipeline import Pipeline
from zoo._clip.plan import Cut
from zoo._clip.prepared import DATA, Copy
from zoo._dataset.options import Common
from zoo._dataset.recipe import Recipe
from zoo._dataset.request import Request, common_parameters
from zoo._rows.cells import FileColumns
from zoo._rows.rows import Rows
from zoo._stored.prepared import stored_rows
from zoo._stored.prepared.from_rows import FromRows
from zoo._stored.prepared.manifest import (
    MANIFEST,
    ROWS,
    ROWS_IN_MEMORY,
    Manifest,
    Stored,
    read_files,
)
from zoo_core import MetadataError, OptionError, PluginError
from zoo_core._errors import without_secrets
from zoo_kit import files
from zoo_kit.errors import RootError, warn
from zoo_kit.readers import WHITE
from zoo_kit.tables import TEXT
from zoo_kit.text import read_bytes

TABLES = ("table", "user_table", "still_table")
"""The fields of a recipe that a copy stores as tables."""
_ROWS_CHECKED_FOR_SIZE = 200


class Prepared:
    def __init__(self, root: str, manifest: Manifest) -> None:
        self.manifest = manifest
        self.copy = Copy(
            root,
            manifest.source,
            tuple(manifest.settings.get("recoded", ())),
            by_query="queries" in manifest.needs,
            bare_urls="bare_urls" in manifest.needs,
        )
        self._files = read_files(root).set_index("path")

    @classmethod
    def at(cls, request: Request) -> "Prepared | None":
        root, name = request.root, request.entry.name
        manifest = None if request.pattern else Manifest.under(root)
        if manifest is None:
            return None
        if not manifest.complete:
            hint = "run the same prepare again to finish it"
            raise MetadataError(f"{root} is an unfinished copy; {hint}")
        if manifest.dataset != name:
            raise OptionError(f"{root} is a prepared copy of {manifest.dataset!r}, not of {name!r}")
        if request.common.resize == "reference":
            raise OptionError(
                f"resize='reference' needs the original pixels, and {root} is a prepared copy; "
                f"load its source, {manifest.source}"
            )
        rate, made_with = request.common.folder_fps, manifest.settings.get("folder_fps")
        if rate is not None and rate != made_with:
            raise OptionError(
                f"{root} was prepared with folder_fps={made_with!r}, and its videos have that rate; "
                f"for {rate!r}, prepare {manifest.source} again"
            )
        if lost := manifest.unreadable:
            warn(f"{root} lacks {len(lost):,} unreadable source files, such as {lost[0]['path']}")
        return cls(root, manifest)

    def described(self, request: Request) -> tuple[Request, Recipe]:
        """The call as it applies to the copy, and its recipe."""
        if self.manifest.stored is not None:
            return self._from_rows(request, self.manifest.stored)
        named = {key: self._option_from(x) for key, x in self.manifest.option_files.items()}
        given = {key: self._in_mirror(value) for key, value in request.own.items()}
        request = self._with_remembered(replace(request, own=given), named)
        return request, self._with_same_ids(request.recipe())

    def _with_remembered(self, request: Request, named: dict[str, Any]) -> Request:
        """The same call on the folder `data`, with the options that chose the copy's rows."""
        options = self.manifest.options
        common = options.keys() & common_parameters(request.entry.load())
        kept = {key: options[key] for key in common if getattr(request.common, key) is None}
        own = {key: value for key, value in options.items() if key not in common} | named
        own |= {key: x for key, x in request.own.items() if x is not None or key not in own}
        return replace(request.with_common(**kept).at(self.copy.data), own=own)

    def _from_rows(self, request: Request, stored: Stored) -> tuple[Request, Recipe]:
        root = self.copy.root
        if (from_rows := FromRows.of(request.entry.load())) is None:
            raise PluginError(f"{root} stores its rows, and {request.entry} has no from_rows")
        self._refuse_other_rows(request, from_rows, stored)
        request = self._with_remembered(request, {})
        fields: dict[str, Any] = dict.fromkeys(TABLES)
        for name in stored.tables:
            fields[name] = stored_rows.read(files.join(root, f"{ROWS}/{name}.parquet"), root)
        fields["classes"] = self.manifest.classes
        try:
            facts, overrides = stored_rows.decoded(json.dumps([stored.facts, stored.overrides]))
        except (ValueError, KeyError, TypeError) as error:
            cause = f"it is damaged ({error!r:.200}); run prepare again"
            raise MetadataError(f"{files.join(root, MANIFEST)}: {cause}") from None
        recipe = from_rows(fields | facts, request.root, request.values)
        return request, replace(recipe, user_table=fields["user_table"], **overrides or {})

    def _refuse_other_rows(self, request: Request, from_rows: FromRows, stored: Stored) -> None:
        """An option that chose the stored rows may be given again, but only with the same value."""
        options, defaults = self.manifest.options, replace(request, own={}).values
        common = {"columns": request.common.columns, "encoding": request.common.encoding}
        for key, value in (request.own | common).items():
            is_fixed = key in stored.digests or key in common or not from_rows.takes(key)
            made_with = stored.digests.get(key) or digest_of(defaults.get(key), self.copy)
            if not is_fixed or value is None or digest_of(value, self.copy) == made_with:
                continue
            was = f"with {key}={options[key]!r}" if key in options else f"with another {key}"
            raise OptionError(
                f"{self.copy.root} holds the rows of one call, {was}; leave that option out, choose "
                f"among its rows with where=, or prepare {self.copy.source} into another folder"
            )

    def _option_from(self, names: str | list[str]) -> Any:
        if isinstance(names, list):
            return [self._option_from(name) for name in names]
        path = files.join(self.copy.root, names)
        if names == ROWS_IN_MEMORY:
            try:
                rows = json.loads(read_bytes(path))
            except ValueError as error:
                raise MetadataError(f"{path}: it is damaged ({error}); run prepare again") from None
            return pd.DataFrame(rows) if isinstance(rows, dict) else rows
        # In a URL the signs of a glob would be quoted, so it stays relative to the mirror.
        return names.removeprefix(f"{DATA}/") if files.is_http(path) and has_magic(names) else path

    def picture(self, common: Common) -> Picture:
        """The copy's videos have their pixels already, and its stills must match them."""
        kind = self.manifest.settings.get("picture", "stored")
        background = self.manifest.settings.get("background", WHITE)
        made = Picture(kind, background and tuple(background), background is None)
        asked = Picture.checked(
            common.picture, background if common.background is None else common.background, kind
        )
        if (asked.kind, asked.background or WHITE) != (kind, made.background or WHITE):
            raise OptionError(
                f"{self.copy.root} was prepared with picture={kind!r} and background="
                f"{made.background or WHITE}; for others, prepare {self.copy.source} again"
            )
        return replace(made, stored_on_purpose=made.stored_on_purpose or asked.stored_on_purpose)

    def check_sound(self, rate: int | None) -> None:
        held = self.manifest.settings.get("audio", 0)
        if rate and rate > held:
            holds = f"sound at only {held} Hz" if held else "no sound"
            raise OptionError(
                f"{self.copy.root} holds {holds}; prepare {self.copy.source} again with audio={rate}"
            )

    def _in_mirror(self, value: object) -> object:
        """An option may name a table of the source by its full path."""
        if isinstance(value, files.PATH_TYPES):
            for base in (self.copy.source, self.copy.root):
                inside = files.relative(files.absolute(value), base) if value else None
                if inside and files.exists(path := files.join(self.copy.data, inside)):
                    return path
        return value

    def _with_same_ids(self, recipe: Recipe) -> Recipe:
        """A class whose files are all left out must not shift the ids of the others."""
        stored, table = self.manifest.classes, recipe.table
        if not (stored and recipe.classes and set(recipe.classes) < set(stored)):
            return recipe
        if "label" not in table or table["label"].dtype.kind != "i":
            return recipe
        id_of = {name: number for number, name in enumerate(stored)}
        ids = {number: id_of[name] for number, name in enumerate(recipe.classes)}
        labels = table["label"].map(ids).fillna(-1).astype("int64")
        return replace(recipe, table=table.assign(label=labels), classes=stored)

    def kept(self, rows: Rows) -> Rows:
        """Without the rows that were left out, of files that are in the copy for other rows."""
        if not (some := self.manifest.rows):
            return rows
        by = self.manifest.rows_by
        keys = map(str, rows.column(by)) if by else map(self.copy.name_of, rows.column("path"))
        names = pd.Series(list(keys), dtype=TEXT)
        pairs = enumerate(zip(names, names.groupby(names).cumcount()))
        kept = {name: set(numbers) for name, numbers in some.items()}
        return rows.take([n for n, (name, own) in pairs if name not in kept or own in kept[name]])

    def rows(self, rows: Rows, columns: FileColumns) -> Rows:
        """The rows that were prepared, with their paths in the copy."""
        named = columns.named(rows)
        names = pd.Index([self.copy.name_of(path) for path in named.paths], dtype=TEXT)
        is_absent = ~names.isin(self._files.index)
        if self.manifest.rows_by and is_absent.any():  # `kept` has left only the copy's own rows.
            raise OptionError(
                f"these options need {names[is_absent][0]}, which {self.copy.root} does not hold; "
                f"prepare {self.copy.source} with them"
            )
        rows = rows.without(named.rows_with(is_absent))
        if not len(rows):
            options = self.manifest.options or "no options"
            raise RootError(f"{self.copy.root}, prepared with {options}, holds none of these rows")
        return rows.with_paths(self.copy.locate)

    def check_size(self, rows: Rows, pipeline: Pipeline) -> None:
        """Refuses options that would enlarge frames which the source had at a higher resolution."""
        for number in range(0, len(rows), len(rows) // _ROWS_CHECKED_FOR_SIZE + 1):
            row = rows[number]
            name = self.copy.name_of(row["path"])
            file: Any = self._files.loc[name] if name in self._files.index else None
            if file is None or pd.isna(file["height"]):
                continue
            source = int(file["height"]), int(file["width"])
            wanted = sizes.needed(pipeline, *source, Cut.of(row), draws=1)
            held = int(file["picture_height"]), int(file["picture_width"])
            if any(want > have + 1 for want, have in zip(wanted, held)):
                message = (
                    f"these options need {wanted[0]}×{wanted[1]} pixels of {row['path']}, but the "
                    f"copy holds {held[0]}×{held[1]}"
                )
                # The user chose the size, or has a step of which we cannot tell what it needs.
                is_unknown = wanted == source and not all(map(_is_planned, pipeline.steps))
                if self.manifest.settings.get("side") or is_unknown:
                    warn(f"{message}, so frames are enlarged; prepare it with a larger side")
                    return
                raise OptionError(f"{message}; prepare {self.copy.source} with these options")


def _is_planned(step: Part) -> bool:
    """Whether it is known what a step does to a frame's size."""
    return bool(step.name) or offers(step.function, "plan_view")


def digest_of(value: Any, copy: Copy) -> str:
    """Of an option. It is the same under the source and the copy, and for renewed credentials."""

    def plain(text: str) -> str:
        inside = copy.relative(without_secrets(text))
        return without_secrets(text) if inside is None else inside

    value = list(value) if isinstance(value, tuple) else value
    return hashlib.sha256(json.dumps(stored_rows.encoded(value, plain)).encode()).hexdigest()[:16]
