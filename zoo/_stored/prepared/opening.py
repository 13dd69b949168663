"""What `zoo.load` does differently on a prepared copy."""

import hashlib
import io
import json
from dataclasses import replace
from glob import has_magic
from typing import Any

import numpy as np
import pandas as pd

from zoo._clip.components import offers
from zoo._clip.opener import Opener
from zoo._clip.picture import Picture
from zoo._clip.pipeline import Pipeline
from zoo._clip.plan import Cut
from zoo._request.request import Common, Request, common_parameters
from zoo._rows.files import FileColumns
from zoo._rows.recipe import Recipe
from zoo._rows.rows import Rows
from zoo._sample.builder import SampleBuilder
from zoo._stored import tables
from zoo._stored.prepared import layout
from zoo._stored.prepared.from_rows import FromRows
from zoo._stored.prepared.layout import Copy, Manifest, StoredRecipe
from zoo._stored.prepared.videos import CopyOpener, needed_size
from zoo._stored.tables import reading
from zoo_core import MetadataError, OptionError, PluginError
from zoo_core._errors import without_secrets
from zoo_kit import files, media
from zoo_kit.errors import RootError, warn
from zoo_kit.readers import WHITE
from zoo_kit.tables import TEXT
from zoo_kit.text import read_bytes

TABLES = ("table", "user_table", "still_table")
"""The attributes of a recipe that a copy stores as tables."""
_ROWS_CHECKED_FOR_SIZE = 200


class Prepared:
    """A copy that is being loaded."""

    def __init__(self, root: str, manifest: Manifest) -> None:
        self.manifest = manifest
        self.copy = Copy(
            root,
            manifest.source,
            tuple(manifest.settings.get("recoded", ())),
            by_query="queries" in manifest.needs,
            bare_urls="bare_urls" in manifest.needs,
        )
        path = files.join(root, layout.FILES)
        with reading(path):
            self._files = pd.read_csv(
                io.BytesIO(read_bytes(path)),
                usecols=layout.FILE_COLUMNS,
                dtype={"path": TEXT, "source": TEXT},
                keep_default_na=False,
                na_values=[""],
            ).set_index("path")

    @classmethod
    def at(cls, request: Request) -> "Prepared | None":
        """Open the copy at the request's root, or return `None` if that is no copy."""
        root, name = request.root, request.entry.name
        manifest = None if request.pattern else Manifest.under(root)
        if manifest is None:
            return None
        if not manifest.complete:
            hint = "run the same prepare again to finish it"
            raise MetadataError(f"{root} is an unfinished copy; {hint}")
        if manifest.dataset != name:
            raise OptionError(f"{root} is a prepared copy of {manifest.dataset!r}, not of {name!r}")
        _check_options(root, manifest, request.common)
        if manifest.unreadable:
            count, first = len(manifest.unreadable), manifest.unreadable[0]["path"]
            warn(f"{root} lacks {count:,} unreadable source files, such as {first}")
        return cls(root, manifest)

    # The recipe

    def described(self, request: Request) -> tuple[Request, Recipe]:
        """Return the call as it applies to the copy, and its recipe."""
        if self.manifest.stored is not None:
            return self._from_stored_rows(request, self.manifest.stored)
        named = {key: self._option_from(x) for key, x in self.manifest.option_files.items()}
        given = {key: self._in_mirror(value) for key, value in request.own.items()}
        request = self._with_remembered(replace(request, own=given), named)
        with files.standing_in(self.stand_in):
            return request, self._with_same_ids(request.recipe())

    def stand_in(self, url: str) -> str:
        """The copy's file for a URL of media, so that looking for that contacts no server."""
        if files.relative(url, self.copy.root) is not None:
            return url
        is_media = media.is_a(files.name(url), media.ANY)
        if is_media or self.copy.name_of(url) in self._files.index:
            return self.copy.locate(url)
        return url

    def _with_remembered(self, request: Request, named: dict[str, Any]) -> Request:
        """The same call on the folder `data`, with the options that chose the copy's rows."""
        options = self.manifest.options
        common = options.keys() & common_parameters(request.entry.load())
        not_given = {key: options[key] for key in common if getattr(request.common, key) is None}
        own = {key: value for key, value in options.items() if key not in common} | named
        own |= {key: x for key, x in request.own.items() if x is not None or key not in own}
        return replace(request.with_common(**not_given).at(self.copy.data), own=own)

    def _from_stored_rows(self, request: Request, stored: StoredRecipe) -> tuple[Request, Recipe]:
        root = self.copy.root
        from_rows = FromRows.of(request.entry.load())
        if from_rows is None:
            raise PluginError(f"{root} stores its rows, and {request.entry} has no from_rows")
        self._refuse_other_rows(request, from_rows, stored)
        request = self._with_remembered(request, {})
        content: dict[str, Any] = dict.fromkeys(TABLES) | {"classes": self.manifest.classes}
        with reading(files.join(root, layout.MANIFEST)):
            facts, overrides = tables.decoded(json.dumps([stored.facts, stored.overrides]))
        for name in stored.tables:
            path = files.join(root, f"{layout.ROWS}/{name}.parquet")
            with reading(path):
                content[name] = tables.read_parquet(path, root)
        recipe = from_rows(content | facts, request.root, request.values)
        return request, replace(recipe, user_table=content["user_table"], **overrides or {})

    def _refuse_other_rows(
        self, request: Request, from_rows: FromRows, stored: StoredRecipe
    ) -> None:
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
        """The value of an option whose files are in the copy."""
        if isinstance(names, list):
            return [self._option_from(name) for name in names]
        path = files.join(self.copy.root, names)
        if names == layout.ROWS_IN_MEMORY:
            with reading(path):
                rows = json.loads(read_bytes(path))
            return pd.DataFrame(rows) if isinstance(rows, dict) else rows
        if files.is_http(path) and has_magic(names):  # A URL would quote the signs of a glob.
            return names.removeprefix(f"{layout.DATA}/")
        return path

    def _in_mirror(self, value: object) -> object:
        """Redirect an option that names a table of the source by its full path."""
        if isinstance(value, files.PATH_TYPES) and value:
            for base in (self.copy.source, self.copy.root):
                inside = files.relative(files.absolute(value), base)
                if inside and files.exists(files.join(self.copy.data, inside)):
                    return files.join(self.copy.data, inside)
        return value

    def _with_same_ids(self, recipe: Recipe) -> Recipe:
        """Restore the labels, as a class that has no file in the copy shifts the ids of the others."""
        classes, table = self.manifest.classes, recipe.table
        if not (classes and recipe.classes and set(recipe.classes) < set(classes)):
            return recipe
        if "label" not in table or table["label"].dtype.kind != "i":
            return recipe
        id_of = {name: number for number, name in enumerate(classes)}
        ids = {number: id_of[name] for number, name in enumerate(recipe.classes)}
        labels = table["label"].map(ids).fillna(-1).astype("int64")
        return replace(recipe, table=table.assign(label=labels), classes=classes)

    # The rows

    def kept(self, rows: Rows) -> Rows:
        """Remove the rows that were dropped, but whose files are in the copy for other rows."""
        if not self.manifest.rows:
            return rows
        by = self.manifest.rows_by
        keys = map(str, rows.column(by)) if by else map(self.copy.name_of, rows.column("path"))
        groups = pd.Series(list(keys), dtype=TEXT)
        ranks = groups.groupby(groups).cumcount()
        kept = {group: set(numbers) for group, numbers in self.manifest.rows.items()}
        is_kept = [group not in kept or rank in kept[group] for group, rank in zip(groups, ranks)]
        return rows.take(np.flatnonzero(is_kept))

    def rows(self, rows: Rows, columns: FileColumns) -> Rows:
        """Return the rows whose files are in the copy, with their paths there."""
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

    # The samples

    def opener(self, opener: Opener, common: Common) -> Opener:
        """Return an opener of the copy's files. Its images are shown as its videos already are."""
        kind = self.manifest.settings.get("picture", "stored")
        background = self.manifest.settings.get("background", WHITE)
        made = Picture(kind, background and tuple(background), background is None)
        if common.background is not None:
            background = common.background
        asked = Picture.checked(common.picture, background, kind)
        if (asked.kind, asked.background or WHITE) != (kind, made.background or WHITE):
            raise OptionError(
                f"{self.copy.root} was prepared with picture={kind!r} and background="
                f"{made.background or WHITE}; for others, prepare {self.copy.source} again"
            )
        picture = replace(made, stored_on_purpose=made.stored_on_purpose or asked.stored_on_purpose)
        return CopyOpener(**vars(replace(opener, picture=picture)), copy=self.copy)

    def check_audio(self, wanted: int | None) -> None:
        """Refuse a rate of audio that the copy lacks, be it the caller's or the dataset's default."""
        rate = self.manifest.settings.get("audio", 0)
        if wanted and wanted > rate:
            holds = f"audio at only {rate} Hz" if rate else "no audio"
            raise OptionError(
                f"{self.copy.root} holds {holds}; prepare {self.copy.source} again with "
                f"audio={wanted}, or load it with audio={rate or None}"
            )

    def check_fields(self, builder: SampleBuilder) -> None:
        """Refuse a field that needs the exact values of videos which the copy has encoded."""
        for key, field in builder.aligned.items():
            needs_exact_files = field.names_files and field.storage == "exact"
            if needs_exact_files and field.column in self.copy.recoded_columns:
                raise OptionError(
                    f"{self.copy.root} holds the videos of the column {field.column!r} with loss, and "
                    f"the field {key!r} needs them exact; prepare {self.copy.source} again with it"
                )

    def checked_builder(self, builder: SampleBuilder, rows: Rows) -> SampleBuilder:
        """Refuse a builder that needs more than the copy holds, and tell it which videos are exact."""
        pipeline = builder.pipeline
        self._check_size(rows, pipeline)
        assert isinstance(pipeline.opener, CopyOpener)
        exact = [field for field in builder.media.values() if field.storage == "exact"]
        paths = (path for field in exact for path in field.named_files(rows, builder).paths)
        opener = replace(pipeline.opener, exact_videos=frozenset(filter(layout.is_encoded, paths)))
        return replace(builder, pipeline=replace(pipeline, opener=opener))

    def _check_size(self, rows: Rows, pipeline: Pipeline) -> None:
        """Refuse options that would enlarge frames which the source had at a higher resolution."""
        for number in range(0, len(rows), len(rows) // _ROWS_CHECKED_FOR_SIZE + 1):
            row = rows[number]
            name = self.copy.name_of(row["path"])
            file: Any = self._files.loc[name] if name in self._files.index else None
            if file is None or pd.isna(file["height"]):
                continue
            source = int(file["height"]), int(file["width"])
            wanted = needed_size(pipeline, source, Cut.of(row), draws=1)
            stored = int(file["picture_height"]), int(file["picture_width"])
            if all(want <= have + 1 for want, have in zip(wanted, stored)):
                continue
            message = (
                f"these options need {wanted[0]}×{wanted[1]} pixels of {row['path']}, but the "
                f"copy holds {stored[0]}×{stored[1]}"
            )
            # A step without a plan counts as needing the whole source, which it may not.
            is_planned = all(x.name or offers(x.function, "plan_view") for x in pipeline.steps)
            if self.manifest.settings.get("side") or (wanted == source and not is_planned):
                warn(f"{message}, so frames are enlarged; prepare it with a larger side")
                return
            raise OptionError(f"{message}; prepare {self.copy.source} with these options")


def _check_options(root: str, manifest: Manifest, common: Common) -> None:
    """Refuse the common options that the copy's videos cannot serve."""
    if common.resize == "reference":
        raise OptionError(
            f"resize='reference' needs the original pixels, and {root} is a prepared copy; "
            f"load its source, {manifest.source}"
        )
    folder_fps = manifest.settings.get("folder_fps")
    if common.folder_fps not in (None, folder_fps):
        raise OptionError(
            f"{root} was prepared with folder_fps={folder_fps!r}, and its videos have that rate; "
            f"for {common.folder_fps!r}, prepare {manifest.source} again"
        )


def digest_of(value: Any, copy: Copy) -> str:
    """The digest of an option. It is the same under the source and the copy, and for new credentials."""

    def plain(text: str) -> str:
        public = without_secrets(text)
        return copy.relative(public) or public

    value = list(value) if isinstance(value, tuple) else value
    return hashlib.sha256(json.dumps(tables.encoded(value, plain)).encode()).hexdigest()[:16]
