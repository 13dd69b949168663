"""`zoo.load`: calls a dataset's function, and turns its recipe into a `Dataset`."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import replace
from itertools import compress
from typing import Any

import numpy as np
import pandas as pd

from zoo._dataset import translate
from zoo._dataset.dataset import Dataset, Origin
from zoo._dataset.presets import Applied, at_presets_size
from zoo._dataset.probed import rows_matching
from zoo._dataset.windows import as_windows
from zoo._request.hints import NothingFound, what_a_root_holds
from zoo._request.request import Common, DatasetName, Request
from zoo._rows.exclude import Exclusion
from zoo._rows.files import FileColumns, NamedFiles
from zoo._rows.ids import RowIds
from zoo._rows.normalise import checked_table, rows_of
from zoo._rows.problems import problem_with
from zoo._rows.recipe import FAULT, Recipe
from zoo._rows.rows import ArrowTable, Rows
from zoo._rows.where import NeedsProbe, every_column, matching, unused_columns
from zoo._stored.prepared.opening import Prepared
from zoo_core import MetadataError, OptionError
from zoo_core._errors import NoEffect
from zoo_kit import check, files
from zoo_kit.cells import names_in
from zoo_kit.errors import RootError, is_files_fault, warn
from zoo_kit.files import PathLike

Given = DatasetName | Request | Dataset
"""What a tool takes: a name, with a root and options, or a dataset that is loaded already."""
_ROWS_TRIED = 1000


def load(name: DatasetName, root: PathLike, **options: Any) -> Dataset:
    """A map-style dataset of the files under `root`. It opens no video, unless windows or `where` need to.

    `name` is a registered name, a dataset's function, or a `zoo.Recipe`. `options` are the
    dataset's own and the common ones; `python -m zoo info NAME` lists both.
    """
    dataset = build(Request.of(name, root, options))
    return dataset.origin.arranged(dataset)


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
    request, own_recipe, prepared = _find_recipe(at_presets_size(called))
    applied = Applied.of(request, own_recipe)
    request, recipe = applied.request, applied.recipe
    name, root, common = request.entry.name, request.root, request.common
    # The origin has the dataset's own recipe, as a prepared copy must not remember a preset.
    origin = Origin(called, translate.options_in_force(request, recipe), own_recipe, common.columns)
    matches, where_on_files = None, None
    if common.where is not None and not request.chosen:
        try:
            matches = matching(every_column(recipe, common.columns), common.where, name)
        except NeedsProbe:
            # It waits until `exclude` and `missing` have dropped their files, and `limit` waits for it.
            where_on_files, common = common.where, replace(common, limit=None)

    # The builder comes before the rows, as its fields say which files a row names.
    timed_columns = tuple(recipe.media or ["path"])
    recipe, users_columns = _with_users_columns(recipe, request)
    builder = translate.builder_of(request, recipe, prepared, timed_columns)
    if prepared:
        prepared.check_fields(builder)

    with files.standing_in(prepared.stand_in if prepared else None):
        table, as_written = recipe.table, origin.tables.get()["table"]
        if not recipe.holds_media:
            rows = Rows(ArrowTable.of(table, as_written.columns))
        else:
            time_column, path_columns = recipe.time_range, builder.path_columns
            rows = rows_of(name, table, root, recipe.media, time_column, path_columns, as_written)
    dataset_root = prepared.copy.root if prepared else root
    ids = RowIds(rows.table, dataset_root, recipe.time_range)
    exclusion = Exclusion(common.exclude, root, builder.pipeline.opener, common.encoding)
    if request.chosen:
        _refuse_other_rows(name, ids, request.chosen.ids)
        rows = rows.take(request.chosen.positions)
        if prepared:
            rows = prepared.rows(rows, builder.files)
    else:
        if prepared:
            rows = prepared.rows(prepared.kept(rows), builder.files)
        if matches is not None:
            rows = rows.take(np.flatnonzero(matches[rows.positions]))
            if not len(rows):
                raise OptionError(f"{name}: where leaves no rows")
        rows = _filtered(name, rows, builder.named_files, common, prepared, exclusion, ids)

    if not keep_faulty:
        _refuse_faulty_rows(rows)
    if request.settings:
        _refuse_url_options(request, builder.named_files(rows).paths)
    if prepared:
        builder = prepared.checked_builder(builder, rows)
    stills = _stills(request, recipe, FileColumns(root, builder.files.locate), prepared, exclusion)
    if not request.chosen:
        _refuse_faulty_archives(request, exclusion, keep_faulty=keep_faulty)
        if not prepared:  # A copy lacks what was excluded when it was made.
            exclusion.refuse_if_idle(name)

    faults = files.current_access().faults
    dataset = Dataset(
        name=name,
        root=dataset_root,
        classes=None if recipe.classes is None else list(recipe.classes),
        origin=origin,
        rows=rows,
        ids=ids,
        builder=applied.completed(translate.for_rows(builder, recipe, rows, stills, users_columns)),
        train=recipe.train,
        repeat=check.integer("repeat", recipe.repeat),
        seed=None if common.seed is None else int(common.seed),
        on_error=common.on_error,
        other_file_columns=tuple(recipe.files),
        table_versions=files.table_versions(),
        archive_problems=[problem_with(path, *fault) for path, fault in faults.items()],
        split_by=recipe.split_by,
        held_out=applied.held_out(recipe, builder),
    )
    if where_on_files is not None:
        mask = rows_matching(dataset, where_on_files, keep_bad=keep_faulty)
        dataset = dataset.take(np.flatnonzero(mask)[: request.common.limit])
    if request.has_windows:
        dataset = as_windows(dataset, common)
        if request.chosen and request.chosen.windows is not None:
            dataset = dataset.take(request.chosen.windows)
        elif exclusion.names_rows and not request.chosen:
            # A loader's failures name windows, which had no ids until now.
            named = builder.files.named(dataset.rows)
            kept = exclusion.kept(name, dataset.rows, named, ids)
            if len(kept) < len(dataset.rows):
                dataset = dataset.take(kept)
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
    request = _with_defaults(request, recipe)
    if prepared:
        prepared.check_audio(request.common.audio)
    return request, recipe, prepared


def _with_defaults(request: Request, recipe: Recipe) -> Request:
    """Give the common options that the caller left out the dataset's own defaults."""
    defaults = {name: x for name, x in recipe.defaults.items() if name not in request.given}
    request = request.with_common(**defaults)
    if request.common.audio is not None:
        return request
    if request.given_common.get("audio_seconds") is not None:
        raise check.no_effect("audio_seconds", "without a rate, as in audio=16000")
    return request.with_common(audio_seconds=None)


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


def _refuse_other_rows(name: str, ids: RowIds, earlier: RowIds) -> None:
    if not ids.paths.equals(earlier.paths):
        raise OptionError(
            f"{name} no longer has the same rows: an option chooses others, or its files or its "
            "table have changed; call zoo.load instead"
        )
    if ids.is_reordered(earlier):
        raise OptionError(f"the table of {name} has been reordered; call zoo.load instead")


def _refuse_url_options(request: Request, paths: list[str]) -> None:
    """Refuse `storage_options` and `cache_dir` if there is no URL for them to apply to."""
    named = [x for x in (*request.own.values(), request.common.exclude) if isinstance(x, str)]
    if not any(map(files.is_url, (request.root, *named, *paths))):
        for name in ("cache_dir", "storage_options"):
            if request.given_common.get(name) and getattr(request.common, name):
                raise check.no_effect(name, "where neither the root nor any path is a URL")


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
    return _filtered(owner, rows, columns.named, unlimited, prepared, exclusion)


def _refuse_faulty_rows(rows: Rows) -> None:
    """Raise the faults that the recipe only marked, so that `exclude` and `check` could see them."""
    faults = list(filter(None, rows.column(FAULT))) if FAULT in rows.names else []
    if len(faults) > 1:
        raise MetadataError(f"{faults[0]} ({len(faults):,} rows are like this)")
    if faults:
        raise MetadataError(faults[0])


def _refuse_faulty_archives(request: Request, exclusion: Exclusion, *, keep_faulty: bool) -> None:
    """Refuse an absent or incomplete archive, unless the caller has agreed to lose its rows."""
    faults, missing = files.current_access().faults, request.given_common.get("missing")
    excluded = exclusion.matches(list(faults))
    if keep_faulty or missing == "drop":
        return
    takes_bad_files = missing != "error" and request.common.on_error != "raise"
    refused = {
        path: fault
        for (path, fault), is_excluded in zip(faults.items(), excluded)
        if not is_excluded and not (takes_bad_files and is_files_fault(fault.kind))
    }
    if refused:
        summary = files.fault_summary(refused)
        raise MetadataError(f"{summary}; missing='drop' loads the rows that can be read")


def _filtered(
    name: str,
    rows: Rows,
    every_file: Callable[[Rows], NamedFiles],
    common: Common,
    prepared: Prepared | None,
    exclusion: Exclusion,
    ids: RowIds | None = None,
) -> Rows:
    """Apply the options `exclude`, `limit` and `missing`, in that order."""
    if common.exclude is not None:
        rows = rows.take(exclusion.kept(name, rows, every_file(rows), ids))
    if common.limit is not None and common.limit < len(rows):
        rows = rows.take(range(common.limit))
    if common.missing == "unchecked":
        return rows

    named = every_file(rows)
    is_absent = ~np.array(files.exist(named.paths, or_denied=True), bool)
    absent = list(dict.fromkeys(compress(named.paths, is_absent)))
    if not absent:
        return rows
    count = len(set(named.paths))
    if len(absent) == count:
        cause = f"none of the {count:,} files exists; the first tried was {absent[0]}"
        raise NothingFound(f"{name}: {cause}.")
    summary = f"{name}: {len(absent):,} of {count:,} files are absent, such as {absent[0]}"
    rows = rows.without(named.rows_with(is_absent))
    if not len(rows):
        hint = "; a copy has the files of the fields that it was prepared with" if prepared else ""
        raise RootError(f"{summary}, and every row names one of them{hint}")
    if common.missing == "error":
        raise MetadataError(f"{summary}; missing='drop' drops their rows")
    warn(f"{summary}; their rows are dropped")
    return rows
