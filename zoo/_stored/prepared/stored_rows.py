"""The rows of a copy whose dataset has `from_rows`. No table of the source goes into such a copy."""

import dataclasses
import warnings
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from zoo._rows.recipe import Recipe
from zoo._rows.rows import Rows
from zoo._stored import tables
from zoo._stored.job import Job
from zoo._stored.prepared.layout import ROWS, Copy, Manifest, StoredRecipe
from zoo._stored.prepared.opening import TABLES, Prepared, digest_of
from zoo._stored.prepared.privacy import Secrets
from zoo._stored.prepared.source import Source, as_json
from zoo._stored.tables import UNDER_ROOT
from zoo_core import PluginError, ZooWarning
from zoo_kit import files

_FUNCTIONS = ("sampler", "transform", "finish", "operators", "fields", "timing", "depth")
_NOT_DATA = (*TABLES, *_FUNCTIONS, "annotations", "facts", "unused")


@dataclass(frozen=True)
class StoredRows:
    """Writes the recipe's tables with only the copy's rows, and with the copy's paths."""

    source: Source
    copy: Copy
    secrets: Secrets

    def describe(self, manifest: Manifest) -> Manifest:
        """Add the options that the copy remembers, and the digests of those that chose its rows.

        Options that shape a clip are not remembered: they are the caller's choice at each load.
        """
        from_rows, of_tables = self.source.from_rows, self.source.table_options()
        assert from_rows is not None
        options, digests = dict(of_tables), {}
        for key, value in sorted((self.source.request.own | of_tables).items()):
            is_fixed = key in of_tables or not from_rows.takes(key) or _changes_rows(key, value)
            if is_fixed and value is not None:
                digests[key] = digest_of(value, self.copy)
            # A list or a mapping may hold rows, so it is stored only if `from_rows` needs it.
            is_stored = not is_fixed or isinstance(value, (int, float, *files.PATH_TYPES))
            plain = as_json(value) if is_stored else None
            if plain is not None and key not in self.source.clip_options:
                options[key] = self.secrets.removed_from(plain)
        return replace(manifest, options=options, stored=StoredRecipe(digests))

    def write(self, job: Job, manifest: Manifest, rows: Rows, stills: Rows | None) -> Manifest:
        """Write the tables of these rows, check `from_rows` on them, and return their manifest."""
        assert manifest.stored is not None
        request, recipe = self.source.request, self.source.recipe
        frames, file_columns = self._tables(rows, stills)
        for name, frame in frames.items():
            data = tables.to_parquet(frame, file_columns, self.secrets.removed_from)
            job.write(f"{ROWS}/{name}.parquet", data)
        encoded = partial(tables.encoded, text=self.secrets.removed_from)
        stored = replace(manifest.stored, tables=list(frames), facts=encoded(recipe.facts))

        with warnings.catch_warnings(action="ignore", category=ZooWarning):
            prepared = Prepared(self.copy.root, replace(manifest, stored=stored))
            _, remade = prepared.described(request)
        owner = f"from_rows of {request.entry}"
        if len(remade.table) != len(rows):
            raise PluginError(f"{owner} gave {len(remade.table):,} rows for {len(rows):,}")
        for name in _FUNCTIONS:
            if getattr(recipe, name) and not getattr(remade, name):
                raise PluginError(f"{owner} gave a recipe without the dataset's {name}")
        stored = replace(stored, overrides=encoded(_differences(recipe, remade)))
        return replace(manifest, stored=stored)

    def _tables(self, rows: Rows, stills: Rows | None) -> tuple[dict[str, pd.DataFrame], set[str]]:
        """Return the tables by their names in a recipe, and the columns that name files."""
        recipe = self.source.recipe
        frames = {"table": recipe.table.iloc[rows.positions].reset_index(drop=True)}
        if recipe.user_table is not None:
            frames["user_table"] = _users_rows(recipe, recipe.user_table, rows)
        of_files = self._file_cells(rows)
        for column, cells in (of_files | self._embedded_cells(rows)).items():
            # A field of the user's may read a column that only the user's table has.
            frame = next((frame for frame in frames.values() if column in frame), None)
            if frame is not None:
                is_text = all(isinstance(cell, str | None) for cell in cells)
                keeps_type = is_text and not isinstance(frame[column].dtype, pd.CategoricalDtype)
                frame[column] = pd.Series(
                    cells, dtype=frame[column].dtype if keeps_type else object
                )
        if stills is not None and recipe.still_table is not None:
            paths = [UNDER_ROOT + self.copy.name_of(path) for path in stills.column("path")]
            chosen = recipe.still_table.iloc[stills.positions].reset_index(drop=True)
            frames["still_table"] = chosen.assign(path=paths)
        return frames, {"path", *of_files}

    def _file_cells(self, rows: Rows) -> dict[str, list[Any]]:
        """For each column of files, its cells with the names that those have in the copy."""
        builder, copy = self.source.dataset.builder, self.copy

        def of_media(name: str) -> str:
            return UNDER_ROOT + copy.name_of(files.join(copy.source, name))

        def of_other(name: str, column: str) -> str:
            path = files.join(copy.source, name if "://" in name else name.replace("\\", "/"))
            # Samples may show the cell, so a name that is valid in the copy stays as it is.
            if path != name and ".." not in name and not (files.is_a_cell(path) or copy.by_query):
                return name
            return UNDER_ROOT + copy.name_for(path, column)

        found = {}
        for column in self.source.recipe.files:
            rename = partial(of_other, column=column)
            found[column] = [_renamed(cell, rename) for cell in rows.column(column)]
        for field in builder.aligned.values():
            if field.column and field.column not in found:
                rename, cells = partial(of_other, column=field.column), rows.column(field.column)
                if any(map(field.files, cells)):
                    found[field.column] = [
                        _renamed(x, rename) if field.files(x) else x for x in cells
                    ]
        # An operator gets its cell as it was written.
        for column in set(builder.files.names) - set(builder.files.with_operators):
            found[column] = [_renamed(cell, of_media) for cell in rows.column(column)]
        return found

    def _embedded_cells(self, rows: Rows) -> dict[str, list[Any]]:
        """The bytes in a table's cells that samples pass through. Loading has left those unread."""
        found = {}
        with self.source.request.access():
            for column in self.source.dataset.builder.embedded:
                found[column] = list(map(files.cell, rows.column(column)))
        return found


def _changes_rows(key: str, value: Any) -> bool:
    """Whether an option that `from_rows` takes has already removed or multiplied the stored rows."""
    return key in ("classes", "per_class") or (key == "caption" and value == "each")


def _users_rows(recipe: Recipe, user_table: pd.DataFrame, rows: Rows) -> pd.DataFrame:
    """The lines of the user's table that the rows are from, one for each row."""
    chosen = recipe.table.iloc[rows.positions]
    is_aligned = user_table.index.equals(recipe.table.index)
    lines = user_table.iloc[rows.positions] if is_aligned else user_table.loc[chosen.index]
    lines = lines.reset_index(drop=True)
    # A line that became several rows lists the cells of them all, also of those that were dropped.
    is_partial = chosen.index.isin(recipe.table.index.delete(rows.positions))
    if is_partial.any():
        for theirs, ours in recipe.facts.get("split_lists", {}).items():
            own_cells = chosen[ours].reset_index(drop=True)
            lines[theirs] = lines[theirs].astype(object).mask(is_partial, own_cells)
    return lines


def _renamed(cell: Any, rename: Callable[[str], str]) -> Any:
    if isinstance(cell, list | tuple | np.ndarray):
        return [_renamed(item, rename) for item in cell]
    return rename(str(cell)) if isinstance(cell, files.PATH_TYPES) and cell else cell


def _differences(recipe: Recipe, remade: Recipe) -> dict[str, Any]:
    """What the dataset's function learnt from its files, such as which column holds times."""
    found = {}
    for field in dataclasses.fields(Recipe):
        value = getattr(recipe, field.name)
        is_data = field.name not in _NOT_DATA and not callable(value)
        if is_data and tables.encoded(value) != tables.encoded(getattr(remade, field.name)):
            found[field.name] = value
    return found
