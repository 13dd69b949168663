"""The one place where a recipe becomes rows and a builder of samples."""

from collections.abc import Collection
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from zoo._dataset import overrides, selection, translate
from zoo._dataset.about import NothingFound, what_a_root_holds
from zoo._dataset.dataset import Dataset
from zoo._dataset.origin import Origin
from zoo._dataset.recipe import Recipe
from zoo._dataset.request import Chosen, Request
from zoo._dataset.windows import as_windows, without_excluded
from zoo._rows.cells import FileColumns, names_in
from zoo._rows.exclude import Exclusion
from zoo._rows.ids import RowIds
from zoo._rows.normalise import checked_table, rows_of
from zoo._rows.problems import problem_with
from zoo._rows.rows import Rows
from zoo._rows.where import every_column, left_out, matching
from zoo._stored.prepared.opening import Prepared
from zoo_core import OptionError
from zoo_core._errors import NoEffect
from zoo_kit import check, files
from zoo_kit.errors import RootError

_ROWS_TRIED = 1000


def described(request: Request) -> tuple[Request, Recipe, Prepared | None]:
    """The request has the root that the recipe is of: an archive's one folder, if that will do."""
    if (inner := request.in_its_one_folder()) is None:
        return _described(request)
    try:
        found = _described(inner)
    except (RootError, OSError) as error:
        try:
            return _described(request)
        except RootError:
            raise error from None
    _, recipe, prepared = found
    return found if prepared or _names_a_file(recipe, inner.root) else _described(request)


def _names_a_file(recipe: Recipe, root: str) -> bool:
    some = recipe.table.iloc[:: len(recipe.table) // _ROWS_TRIED + 1]
    cells = some.filter(list(recipe.media or ["path"])).to_numpy().ravel()
    return any(files.exist([files.join(root, name) for cell in cells for name in names_in(cell)]))


def _described(request: Request) -> tuple[Request, Recipe, Prepared | None]:
    """Calls the dataset's function: on a prepared copy, with the options that that remembers."""
    prepared = Prepared.at(request)
    request, recipe = prepared.described(request) if prepared else (request, request.recipe())
    checked_table(request.entry.name, recipe.table, request.root)
    return request, recipe, prepared


def build(request: Request, *, keep_faulty: bool = False) -> Dataset:
    """`keep_faulty` keeps the rows that the recipe marks as faulty, for `check` to report."""
    try:
        return _build(request, keep_faulty)
    except NothingFound as error:
        raise RootError(f"{error}{what_a_root_holds(request.entry.load())}".rstrip(".")) from None


def rebuild(old: Request, options: dict[str, Any]) -> Dataset:
    """Load the same rows with other options. Earlier options that lose their effect are dropped."""
    inherited = {name: value for name, value in old.given.items() if name not in options}
    while True:
        try:
            request = Request.of(old.entry, old.pattern or old.root, inherited | options)
            return build(replace(request, chosen=old.chosen))
        except NoEffect as error:
            if error.option not in inherited:
                raise
            del inherited[error.option]


def _build(called: Request, keep_faulty: bool) -> Dataset:
    with called.access(), files.reporting_faults():
        request, recipe, prepared = described(called)
        origin = Origin(called, request, recipe)
        name, root, common = request.entry.name, request.root, request.common
        wanted = None
        if common.where is not None and request.chosen is None:
            columns_seen = every_column(recipe, common.columns)
            wanted = matching(columns_seen, common.where, name)
        timed_columns = tuple(recipe.media or ["path"])
        recipe, for_fields = _with_users_columns(recipe, request)
        pipeline = overrides.pipeline(request, recipe, prepared)
        output = overrides.output(request, recipe)
        builder = translate.builder_of(request, recipe, pipeline, output, timed_columns)
        if prepared:
            prepared.check_fields(builder)

        columns = builder.files
        with files.standing_in(prepared.stand_in if prepared else None):
            rows = rows_of(
                name,
                recipe.table,
                root,
                recipe.media,
                recipe.time_range,
                builder.path_columns,
                origin.tables["table"],
            )
        shown_root = prepared.copy.root if prepared else root
        ids = RowIds(rows.table, shown_root, recipe.time_range)
        checksum = rows.checksum()
        exclusion = Exclusion(common.exclude, root, pipeline.opener, common.encoding)
        if request.chosen:
            rows = _chosen(name, rows, checksum, request.chosen)
            rows = prepared.rows(rows, columns) if prepared else rows
        else:
            rows = prepared.rows(prepared.kept(rows), columns) if prepared else rows
            if wanted is not None:
                rows = rows.take(np.flatnonzero(wanted[rows.positions]))
                if not len(rows):
                    raise OptionError(f"{name}: where leaves no rows")
            rows = selection.select(
                name, rows, builder.named_files, common, prepared, exclusion, ids
            )
        if not keep_faulty:
            selection.refuse_faulty(rows)
        if request.settings:
            overrides.refuse_url_options(request, builder.named_files(rows).paths)
        if prepared:
            builder = prepared.checked_builder(builder, rows)
        pool = _stills(request, recipe, FileColumns(root, columns.locate), prepared, exclusion)
        if not request.chosen:
            selection.refuse_faulty_archives(request, exclusion, keep_faulty=keep_faulty)
        if not (prepared or request.chosen):  # A copy lacks what was excluded when it was made.
            exclusion.refuse_if_idle(name)

        builder = translate.for_rows(builder, recipe, rows, pool, for_fields)
        faults = files.current_access().faults
        dataset = Dataset(
            name=name,
            root=shown_root,
            classes=None if recipe.classes is None else list(recipe.classes),
            origin=origin,
            rows=rows,
            ids=ids,
            builder=builder,
            train=recipe.train,
            repeat=check.integer("repeat", recipe.repeat),
            seed=None if common.seed is None else int(common.seed),
            on_error=common.on_error,
            other_file_columns=tuple(recipe.files),
            table_checksum=checksum,
            table_versions=files.table_versions(),
            archive_problems=[problem_with(path, *fault) for path, fault in faults.items()],
            split_by=recipe.split_by,
            held_out=overrides.held_out(request, recipe, builder.pipeline),
        )
        if request.has_windows:
            dataset = as_windows(dataset, common)
            if request.chosen and request.chosen.windows is not None:
                dataset = dataset.take(request.chosen.windows)
            elif exclusion.names_rows and not request.chosen:
                dataset = without_excluded(dataset, exclusion)
    return dataset.held_out_if_all()


def _with_users_columns(recipe: Recipe, request: Request) -> tuple[Recipe, list[str]]:
    """The user's fields and `finish` may read any column, and a field may replace a second video."""
    fields = request.common.fields
    if not (fields or request.common.finish):
        return recipe, []
    if recipe.media and isinstance(fields, Collection):
        first, *later = recipe.media
        recipe = replace(recipe, media=[first, *(x for x in later if x not in fields)])
    extra = left_out(recipe)
    return replace(recipe, table=pd.concat([recipe.table, extra], axis=1)), list(extra.columns)


def _chosen(name: str, rows: Rows, checksum: int, chosen: Chosen) -> Rows:
    if checksum != chosen.table_checksum:
        raise OptionError(
            f"{name} no longer has the same rows: an option chooses others, or its files or its "
            "table have changed; call zoo.load instead"
        )
    return rows.take(chosen.positions)


def _stills(
    request: Request,
    recipe: Recipe,
    columns: FileColumns,
    prepared: Prepared | None,
    exclusion: Exclusion,
) -> Rows | None:
    if recipe.still_table is None:
        return None
    owner, unlimited = f"the stills of {request.entry.name}", replace(request.common, limit=None)
    table = checked_table(owner, recipe.still_table, request.root)
    rows = rows_of(owner, table, request.root)
    rows = prepared.rows(rows, columns) if prepared else rows
    return selection.select(owner, rows, columns.named, unlimited, prepared, exclusion)
