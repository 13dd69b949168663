"""What `zoo.load` does differently on a prepared copy."""

import json
from dataclasses import replace
from glob import has_magic
from typing import Any

import pandas as pd

from zoo._clip import sizes
from zoo._clip.picture import Picture
from zoo._clip.pipeline import Pipeline
from zoo._clip.plan import Cut
from zoo._clip.prepared import DATA, Copy
from zoo._dataset.cells import FileColumns
from zoo._dataset.manifest import ROWS_IN_MEMORY, Manifest, read_files
from zoo._dataset.options import Common
from zoo._dataset.recipe import Recipe
from zoo._dataset.request import Request, common_parameters
from zoo._dataset.rows import Rows
from zoo_core import MetadataError, OptionError
from zoo_kit import files
from zoo_kit.errors import RootError, warn
from zoo_kit.readers import WHITE
from zoo_kit.tables import TEXT
from zoo_kit.text import read_bytes

_ROWS_CHECKED_FOR_SIZE = 200


class Prepared:
    def __init__(self, root: str, manifest: Manifest) -> None:
        self.manifest = manifest
        self.copy = Copy(
            root,
            manifest.source,
            tuple(manifest.settings.get("recoded", ())),
            "queries" in manifest.needs,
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
        if lost := manifest.unreadable:
            warn(f"{root} lacks {len(lost):,} unreadable source files, such as {lost[0]['path']}")
        return cls(root, manifest)

    def described(self, request: Request) -> tuple[Request, Recipe]:
        """The call as it applies to the copy, and its recipe."""
        request = self.request(request)
        return request, self.recipe(request.recipe())

    def request(self, request: Request) -> Request:
        """The same call on the mirror, with the options that chose the copy's rows."""
        manifest = self.manifest
        named = {key: self._option_from(names) for key, names in manifest.option_files.items()}
        given = {k: self._in_mirror(value) for k, value in request.own.items() if value is not None}
        common = manifest.options.keys() & common_parameters(request.entry.load())
        own = {k: value for k, value in manifest.options.items() if k not in common}
        kept = {k: manifest.options[k] for k in common if getattr(request.common, k) is None}
        request = request.with_common(**kept)
        return replace(request.at(self.copy.data), own={**own, **named, **given})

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
        held, again = self.manifest.settings.get("audio", 0), f"prepare {self.copy.source} again"
        if rate and not held:
            raise OptionError(f"{self.copy.root} holds no sound; {again} with audio={rate}")
        if rate and rate > held:
            warn(
                f"{self.copy.root} holds sound at {held} Hz, which lacks high notes; {again} with audio={rate}"
            )

    def _in_mirror(self, value: object) -> object:
        """An option may name a table of the source by its full path."""
        if isinstance(value, files.PATH_TYPES):
            for base in (self.copy.source, self.copy.root):
                inside = files.relative(files.absolute(value), base) if value else None
                if inside and files.exists(path := files.join(self.copy.data, inside)):
                    return path
        return value

    def recipe(self, recipe: Recipe) -> Recipe:
        """A class whose files are all left out must not shift the ids of the others."""
        stored, table = self.manifest.classes, recipe.table
        fewer = stored and recipe.classes and set(recipe.classes) < set(stored)
        if not (stored and fewer and {"label", "label_name"} <= set(table.columns)):
            return recipe
        ids = {name: number for number, name in enumerate(stored)}
        labels = table["label_name"].map(ids).fillna(-1).astype("int64")
        return replace(recipe, table=table.assign(label=labels), classes=stored)

    def kept(self, rows: Rows) -> Rows:
        """Without the rows that were left out, of files that are in the copy for other rows."""
        if not (some := self.manifest.rows):
            return rows
        names = pd.Series([self.copy.name_of(path) for path in rows.column("path")], dtype=TEXT)
        pairs = enumerate(zip(names, names.groupby(names).cumcount()))
        kept = {name: set(numbers) for name, numbers in some.items()}
        return rows.take([n for n, (name, own) in pairs if name not in kept or own in kept[name]])

    def rows(self, rows: Rows, columns: FileColumns) -> Rows:
        """The rows that were prepared, with their paths in the copy."""
        named = columns.named(rows)
        names = pd.Index([self.copy.name_of(path) for path in named.paths], dtype=TEXT)
        rows = rows.without(named.rows_with(~names.isin(self._files.index)))
        if not len(rows):
            options = self.manifest.options or "no options"
            raise RootError(f"{self.copy.root}, prepared with {options}, holds none of these rows")
        return rows.with_paths(self.copy.locate)

    def warn_if_too_small(self, rows: Rows, pipeline: Pipeline) -> None:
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
                warn(
                    f"these options need {wanted[0]}×{wanted[1]} pixels of {row['path']}, but the "
                    f"copy holds {held[0]}×{held[1]}, so frames are enlarged; prepare it again with "
                    "these options, or with a larger side"
                )
                return
