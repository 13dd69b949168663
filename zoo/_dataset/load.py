"""`zoo.load`. This is the one place where a recipe becomes rows and fields."""

from dataclasses import replace
from typing import Any

from zoo._dataset import overrides, selection
from zoo._dataset.cells import CUT_COLUMNS, FileColumns
from zoo._dataset.dataset import ClipDataset
from zoo._dataset.exclude import Exclusion
from zoo._dataset.fields import Media, Operator, SampleBuilder, Stills
from zoo._dataset.loaded import Loaded
from zoo._dataset.prepared import Prepared
from zoo._dataset.request import Dataset, Request
from zoo_kit import check
from zoo_kit.files import PathLike


def load(name: Dataset, root: PathLike, **options: Any) -> ClipDataset:
    """A map-style dataset of the files under `root`. No video is opened until a sample is read.

    `name` is a registered name, a dataset's function, or a `zoo.Recipe`. `options` are the
    dataset's own and the common ones; `python -m zoo info NAME` lists both.
    """
    return ClipDataset(build(Request.of(name, root, options)))


def build(request: Request, *, keep_faulty: bool = False) -> Loaded:
    """`keep_faulty` keeps the rows that the recipe marks as faulty, for `check` to report."""
    with request.access():
        prepared = Prepared.at(request)
        request = prepared.request(request) if prepared else request
        recipe = prepared.recipe(request.recipe()) if prepared else request.recipe()
        name, root, common = request.entry.name, request.root, request.common
        pipeline = overrides.pipeline(request, recipe, prepared)
        output = overrides.output(request, recipe)

        locate, names = pipeline.opener.locate, tuple(recipe.media or ["path"])
        columns = FileColumns(root, locate, names, set(recipe.operators))
        rows = selection.rows_of(name, recipe.table, root, recipe.media)
        exclusion = Exclusion(common.exclude, root, locate, common.encoding)
        rows = selection.select(name, rows, columns, common, prepared, exclusion)
        if not keep_faulty:
            selection.refuse_faulty(rows)
        if request.settings:
            overrides.refuse_url_options(request, columns.in_rows(rows)[0])
        if prepared:
            prepared.warn_if_too_small(rows, pipeline)
        pool = None
        if recipe.still_table is not None:
            owner, unlimited = f"the stills of {name}", replace(common, limit=None)
            pool = selection.rows_of(owner, recipe.still_table, root)
            stills = FileColumns(root, locate)
            pool = selection.select(owner, pool, stills, unlimited, prepared, exclusion)
        if not prepared:  # A copy lacks what was excluded when it was made.
            exclusion.warn_if_idle(name)

    count, operators = check.integer("stills", recipe.stills, least=0), recipe.operators
    # Columns that start with `_` stay out of the sample, unless the recipe has media columns.
    shown = [x for x in rows.names if x not in CUT_COLUMNS and (recipe.media or x[:1] != "_")]
    fields: list[Media | Operator]
    if recipe.media is None:
        fields = [Media("path", "video", columns, stills=Stills(count, pool) if count else None)]
    else:
        ours = (x for x in recipe.media if x not in operators)
        fields = [Media(x, x, columns, any_kind=True, as_sound=x in recipe.sounds) for x in ours]
    fields += (Operator(column, function) for column, function in operators.items())
    spawns = recipe.media is not None
    return Loaded(
        name=name,
        root=prepared.copy.root if prepared else root,
        rows=rows,
        builder=SampleBuilder(pipeline, output, columns, shown, fields, recipe.finish, spawns),
        classes=None if recipe.classes is None else list(recipe.classes),
        train=recipe.train,
        repeat=check.integer("repeat", recipe.repeat),
        seed=None if common.seed is None else int(common.seed),
        replaces_bad_rows=common.on_error == "replace",
        other_file_columns=tuple(recipe.files),
        clip_options=overrides.clip_options(request, recipe),
    )
