"""Writes the rows of a copy whose dataset has `from_rows`. No table of the source goes into it."""

import dataclasses
import warnings
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import pyarrow.parquet as pq

from zoo._clip.prepared import Copy
from zoo._dataset.recipe import Recipe
from zoo._rows.rows import Rows
from zoo._stored.prepared import stored_rows
from zoo._stored.prepared.manifest import ROWS, Manifest
from zoo._stored.prepared.opening import TABLES, Prepared
from zoo._stored.prepared.stored_rows import IN_THE_COPY
from zoo._tools.prepare.secrets import Secrets
from zoo._tools.prepare.source import Source
from zoo._tools.prepare.writer import atomically
from zoo_core import PluginError, ZooWarning
from zoo_kit import files

_FUNCTIONS = ("sampler", "transform", "finish", "operators", "fields", "timing", "depth")
_NOT_DATA = (*TABLES, *_FUNCTIONS, "annotations", "facts", "unused")


def store(
    source: Source,
    rows: Rows,
    stills: Rows | None,
    copy: Copy,
    manifest: Manifest,
    secrets: Secrets,
) -> tuple[Manifest, list[str]]:
    """Writes the tables of these rows. Gives the manifest that describes them, and their names."""
    assert manifest.stored is not None
    tables, file_columns = _tables(source, rows, stills, copy)
    names = [f"{ROWS}/{field}.parquet" for field in tables]
    for name, table in zip(names, tables.values()):
        with atomically(copy.root, name) as path:
            pq.write_table(stored_rows.as_arrow(table, file_columns, secrets.removed_from), path)
    encoded = partial(stored_rows.encoded, text=secrets.removed_from)
    stored = replace(manifest.stored, tables=list(tables), facts=encoded(source.recipe.facts))
    with warnings.catch_warnings(action="ignore", category=ZooWarning):
        _, remade = Prepared(copy.root, replace(manifest, stored=stored)).described(source.request)
    owner = f"from_rows of {source.request.entry}"
    if len(remade.table) != len(rows):
        raise PluginError(f"{owner} gave {len(remade.table):,} rows for {len(rows):,}")
    for name in _FUNCTIONS:
        if getattr(source.recipe, name) and not getattr(remade, name):
            raise PluginError(f"{owner} gave a recipe without the dataset's {name}")
    stored = replace(stored, overrides=encoded(_differences(source.recipe, remade)))
    return replace(manifest, stored=stored), names


def _differences(recipe: Recipe, remade: Recipe) -> dict[str, Any]:
    """What the dataset's function learnt from its files, such as a column of times."""
    names = [field.name for field in dataclasses.fields(Recipe) if field.name not in _NOT_DATA]
    values = {name: getattr(recipe, name) for name in names}
    return {
        name: value
        for name, value in values.items()
        if not callable(value)
        and stored_rows.encoded(value) != stored_rows.encoded(getattr(remade, name))
    }


def _tables(
    source: Source, rows: Rows, stills: Rows | None, copy: Copy
) -> tuple[dict[str, pd.DataFrame], set[str]]:
    """By the recipe's field, its table with only these rows; and the columns that name files."""
    recipe = source.recipe
    chosen = recipe.table.iloc[rows.positions]
    tables = {"table": chosen.reset_index(drop=True)}
    if (theirs := recipe.user_table) is not None:
        is_aligned = theirs.index.equals(recipe.table.index)
        theirs = theirs.iloc[rows.positions] if is_aligned else theirs.loc[chosen.index]
        tables["user_table"] = theirs = theirs.reset_index(drop=True)
        # A line that became several rows lists the cells of them all, also of those left out.
        if (is_partial := chosen.index.isin(recipe.table.index.delete(rows.positions))).any():
            for name, ours in recipe.facts.get("split_lists", {}).items():
                theirs[name] = theirs[name].astype(object).mask(is_partial, tables["table"][ours])
    of_files = _file_cells(source, rows, copy)
    for column, cells in (of_files | _embedded_cells(source, rows)).items():
        # A field of the user's may read a column that only the user's table has.
        owner = next((table for table in tables.values() if column in table), None)
        if owner is not None:
            is_text = all(isinstance(cell, str | None) for cell in cells)
            keeps_type = is_text and not isinstance(owner[column].dtype, pd.CategoricalDtype)
            owner[column] = pd.Series(cells, dtype=owner[column].dtype if keeps_type else object)
    if stills is not None and recipe.still_table is not None:
        paths = [IN_THE_COPY + copy.name_of(path) for path in stills.column("path")]
        pool = recipe.still_table.iloc[stills.positions].reset_index(drop=True)
        tables["still_table"] = pool.assign(path=paths)
    return tables, {"path", *of_files}


def _file_cells(source: Source, rows: Rows, copy: Copy) -> dict[str, list[Any]]:
    """By column, the cells with the names that their files have in the copy."""
    loaded = source.loaded

    def of_media(name: str) -> str:
        return IN_THE_COPY + copy.name_of(files.join(loaded.root, name))

    def of_other(name: str, column: str) -> str:
        """A name that holds in the copy stays as it is, since samples may show it."""
        path = files.join(loaded.root, name if "://" in name else name.replace("\\", "/"))
        if path != name and ".." not in name and not (files.is_a_cell(path) or copy.by_query):
            return name
        return IN_THE_COPY + copy.name_of(path, encoded=copy.recodes(column, path))

    found = {}
    for column in loaded.other_file_columns:
        rename = partial(of_other, column=column)
        found[column] = [_renamed(cell, rename) for cell in rows.column(column)]
    for field in (x for x in loaded.builder.aligned.values() if x.column):
        rename = partial(of_other, column=field.column)
        cells = rows.column(field.column)
        if field.column not in found and any(field.files(cell) for cell in cells):
            found[field.column] = [_renamed(x, rename) if field.files(x) else x for x in cells]
    # An operator gets its cell as it was written.
    for column in set(loaded.builder.files.names) - set(loaded.builder.files.with_operators):
        found[column] = [_renamed(cell, of_media) for cell in rows.column(column)]
    return found


def _renamed(cell: Any, rename: Callable[[str], str]) -> Any:
    if isinstance(cell, list | tuple | np.ndarray):
        return [_renamed(item, rename) for item in cell]
    return rename(str(cell)) if isinstance(cell, files.PATH_TYPES) and cell else cell


def _embedded_cells(source: Source, rows: Rows) -> dict[str, list[Any]]:
    """The bytes that samples pass through from cells of Parquet, which were left unread."""
    with source.request.access():
        return {
            column: [
                files.cell(x) if files.is_a_cell(x) else x or None for x in rows.column(column)
            ]
            for column in source.loaded.builder.embedded
        }
