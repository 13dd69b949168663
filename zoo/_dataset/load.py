"""`zoo.load`: calls a dataset's function, and turns its recipe into a `Dataset`."""

from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from zoo._dataset import selection, translate
from zoo._dataset.dataset import Dataset
from zoo._dataset.origin import Origin
from zoo._dataset.windows import as_windows, without_excluded
from zoo._request.hints import NothingFound, what_a_root_holds
from zoo._request.request import Chosen, DatasetName, Request
from zoo._rows.exclude import Exclusion
from zoo._rows.files import FileColumns
from zoo._rows.ids import RowIds
from zoo._rows.normalise import checked_table, rows_of
from zoo._rows.problems import problem_with
from zoo._rows.recipe import Recipe
from zoo._rows.rows import Rows
from zoo._rows.where import every_column, matching, unused_columns
from zoo._stored.prepared.opening import Prepared
from zoo_core import OptionError
from zoo_core._errors import NoEffect
from zoo_kit import check, files
from zoo_kit.cells import names_in
from zoo_kit.errors import RootError
from zoo_kit.files import PathLike

Given = DatasetName | Request | Dataset
"""What a tool takes: a name, with a root and options, or a dataset that is loaded already."""
_ROWS_TRIED = 1000


def load(name: DatasetName, root: PathLike, **options: Any) -> Dataset:
    """A map-style dataset of the files under `root`. It opens no video, unless it makes windows.

    `name` is a registered name, a dataset's function, or a `zoo.Recipe`. `options` are the
    dataset's own and the common ones; `python -m zoo info NAME` lists both.
    """
    return build(Request.of(name, root, options))


def requests_of(
    given: Given, root: PathLike | None, options: Mapping[str, Any]
) -> dict[str, Request]:
    """Check the arguments of a tool, and return a request for each of the sources in `by_name`."""
    if not isinstance(given, Dataset):
        if root is None:
            raise OptionError(f"give a root for {given!r:.80}, or a dataset from zoo.load")
        return {"": Request.of(given, root, options)}
    if root is not None or options:
        raise OptionError(
            "a loaded dataset has its root and its options; with_options changes those"
        )
    return {name: source.request for name, source in given.by_name().items()}


def build(request: Request, *, keep_faulty: bool = False) -> Dataset:
    """Load a dataset. With `keep_faulty`, rows that the recipe marks as faulty stay, for `check`."""
    try:
        with request.access(), files.reporting_faults():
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
    request, recipe, prepared = _find_recipe(called)
    name, root, common = request.entry.name, request.root, request.common
    origin = Origin(called, request, recipe)
    matches = None
    if common.where is not None and request.chosen is None:
        matches = matching(every_column(recipe, common.columns), common.where, name)

    # The builder comes before the rows, as its fields say which files a row names.
    timed_columns = tuple(recipe.media or ["path"])
    recipe, users_columns = _with_users_columns(recipe, request)
    pipeline = translate.pipeline_of(request, recipe, prepared)
    output = translate.output_of(request, recipe)
    builder = translate.builder_of(request, recipe, pipeline, output, timed_columns)
    if prepared:
        prepared.check_fields(builder)

    with files.standing_in(prepared.stand_in if prepared else None):
        table, as_written = recipe.table, origin.tables.get()["table"]
        rows = rows_of(
            name, table, root, recipe.media, recipe.time_range, builder.path_columns, as_written
        )
    dataset_root = prepared.copy.root if prepared else root
    ids = RowIds(rows.table, dataset_root, recipe.time_range)
    checksum = rows.checksum()
    exclusion = Exclusion(common.exclude, root, pipeline.opener, common.encoding)
    if request.chosen:
        rows = _chosen_rows(name, rows, checksum, request.chosen)
        if prepared:
            rows = prepared.rows(rows, builder.files)
    else:
        if prepared:
            rows = prepared.rows(prepared.kept(rows), builder.files)
        if matches is not None:
            rows = rows.take(np.flatnonzero(matches[rows.positions]))
            if not len(rows):
                raise OptionError(f"{name}: where leaves no rows")
        rows = selection.select(name, rows, builder.named_files, common, prepared, exclusion, ids)

    if not keep_faulty:
        selection.refuse_faulty(rows)
    if request.settings:
        translate.refuse_url_options(request, builder.named_files(rows).paths)
    if prepared:
        builder = prepared.checked_builder(builder, rows)
    stills = _stills(request, recipe, FileColumns(root, builder.files.locate), prepared, exclusion)
    if not request.chosen:
        selection.refuse_faulty_archives(request, exclusion, keep_faulty=keep_faulty)
        if not prepared:  # A copy lacks what was excluded when it was made.
            exclusion.refuse_if_idle(name)

    builder = translate.for_rows(builder, recipe, rows, stills, users_columns)
    faults = files.current_access().faults
    dataset = Dataset(
        name=name,
        root=dataset_root,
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
        held_out=translate.held_out(request, recipe, builder.pipeline),
    )
    if request.has_windows:
        dataset = as_windows(dataset, common)
        if request.chosen and request.chosen.windows is not None:
            dataset = dataset.take(request.chosen.windows)
        elif exclusion.names_rows and not request.chosen:
            dataset = without_excluded(dataset, exclusion)
    return dataset.held_out_if_all()


def _find_recipe(request: Request) -> tuple[Request, Recipe, Prepared | None]:
    """Get the recipe, from the one folder in an archive if the data is there, or else from the root.

    The request that is returned has the root that was used.
    """
    inner = request.in_its_one_folder()
    if inner is None:
        return _call_function(request)
    try:
        applied, recipe, prepared = _call_function(inner)
    except (RootError, OSError) as error:
        try:
            return _call_function(request)
        except RootError:
            raise error from None
    if prepared or _names_a_file(recipe, inner.root):
        return applied, recipe, prepared
    return _call_function(request)


def _names_a_file(recipe: Recipe, root: str) -> bool:
    some = recipe.table.iloc[:: len(recipe.table) // _ROWS_TRIED + 1]
    cells = some.filter(list(recipe.media or ["path"])).to_numpy().ravel()
    return any(files.exist([files.join(root, name) for cell in cells for name in names_in(cell)]))


def _call_function(request: Request) -> tuple[Request, Recipe, Prepared | None]:
    """Call the dataset's function. A prepared copy adds the options that it remembers."""
    prepared = Prepared.at(request)
    request, recipe = prepared.described(request) if prepared else (request, request.recipe())
    checked_table(request.entry.name, recipe.table, request.root)
    return request, recipe, prepared


def _with_users_columns(recipe: Recipe, request: Request) -> tuple[Recipe, list[str]]:
    """Add the user's columns, which their fields and `finish` may read, and return the names too.

    A field with the name of a second video takes that video's place.
    """
    fields = request.common.fields
    if not (fields or request.common.finish):
        return recipe, []
    if recipe.media and isinstance(fields, Collection):
        first, *later = recipe.media
        recipe = replace(recipe, media=[first, *(x for x in later if x not in fields)])
    extra = unused_columns(recipe)
    return replace(recipe, table=pd.concat([recipe.table, extra], axis=1)), list(extra.columns)


def _chosen_rows(name: str, rows: Rows, checksum: int, chosen: Chosen) -> Rows:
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
    """The rows of the recipe's table of stills. `exclude` and `missing` apply to them too."""
    if recipe.still_table is None:
        return None
    owner, unlimited = f"the stills of {request.entry.name}", replace(request.common, limit=None)
    table = checked_table(owner, recipe.still_table, request.root)
    rows = rows_of(owner, table, request.root)
    if prepared:
        rows = prepared.rows(rows, columns)
    return selection.select(owner, rows, columns.named, unlimited, prepared, exclusion)
