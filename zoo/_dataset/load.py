"""`zoo.load`. This is the one place where a recipe becomes rows and a builder of samples."""

from dataclasses import replace
from typing import Any

from zoo._dataset import overrides, selection
from zoo._dataset.additions import Additions
from zoo._dataset.builder import Media, Operator, SampleBuilder, Stills
from zoo._dataset.cells import CUT_COLUMNS, FileColumns
from zoo._dataset.dataset import ClipDataset
from zoo._dataset.exclude import Exclusion
from zoo._dataset.field_files import FieldFiles
from zoo._dataset.following import FieldKind
from zoo._dataset.loaded import Loaded
from zoo._dataset.prepared import Prepared
from zoo._dataset.recipe import Recipe
from zoo._dataset.request import Dataset, Request
from zoo._dataset.rows import Rows
from zoo._dataset.windows import as_windows
from zoo_kit import check
from zoo_kit.files import PathLike


def load(name: Dataset, root: PathLike, **options: Any) -> ClipDataset:
    """A map-style dataset of the files under `root`. It opens no video, unless it makes windows.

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
        table = selection.checked_table(name, recipe.table, root)
        additions = overrides.additions(request, recipe, pipeline)

        locate, names = pipeline.opener.locate, tuple(recipe.media or ["path"])
        columns = FileColumns(root, locate, names, set(recipe.operators))
        of_fields = FieldFiles(root, pipeline.opener.prepared, tuple(additions.built_in.values()))
        others = of_fields.columns_of(FieldKind.FRAMES, FieldKind.MASK)
        rows = selection.rows_of(name, table, root, recipe.media, recipe.time_range, others)
        exclusion = Exclusion(common.exclude, root, locate, common.encoding)
        rows = selection.select(name, rows, columns, common, prepared, exclusion, of_fields)
        if not keep_faulty:
            selection.refuse_faulty(rows)
        if request.settings:
            paths = [*columns.in_rows(rows)[0], *(path for path, *_ in of_fields.in_rows(rows))]
            overrides.refuse_url_options(request, paths)
        if prepared:
            prepared.warn_if_too_small(rows, pipeline)
            prepared.check_sound(common.audio)
        pool = None
        if recipe.still_table is not None:
            owner, unlimited = f"the stills of {name}", replace(common, limit=None)
            pool = selection.rows_of(
                owner, selection.checked_table(owner, recipe.still_table, root), root
            )
            stills = FileColumns(root, locate)
            pool = selection.select(owner, pool, stills, unlimited, prepared, exclusion)
        if not prepared:  # A copy lacks what was excluded when it was made.
            exclusion.warn_if_idle(name)

        builder = SampleBuilder(
            pipeline,
            output,
            columns,
            _passed_through(recipe, rows, additions, of_fields),
            _loaders(recipe, columns, pool),
            additions,
            [finish for finish in (recipe.finish, common.finish) if finish is not None],
            spawns_clip_rng=recipe.media is not None,
            time_column=recipe.time_range,
        )
        if common.window_seconds or common.window_frames:
            rows, builder = as_windows(name, rows, builder, common)

    return Loaded(
        name=name,
        root=prepared.copy.root if prepared else root,
        rows=rows,
        builder=builder,
        field_files=of_fields,
        classes=None if recipe.classes is None else list(recipe.classes),
        train=recipe.train,
        repeat=check.integer("repeat", recipe.repeat),
        seed=None if common.seed is None else int(common.seed),
        replaces_bad_rows=common.on_error == "replace",
        other_file_columns=tuple(recipe.files),
        clip_options=overrides.clip_options(request, recipe),
    )


def _passed_through(
    recipe: Recipe, rows: Rows, additions: Additions, of_fields: FieldFiles
) -> dict[str, str]:
    """A field takes the place of a column with its key, and of one whose data it reads.

    Columns that start with `_` stay out of the sample, unless the recipe has media columns.
    """
    hidden = {*CUT_COLUMNS, recipe.time_range, *additions.fields}
    hidden.update(of_fields.columns_of(FieldKind.BOXES, FieldKind.PER_FRAME))
    shown = (x for x in rows.names if x not in hidden and (recipe.media or x[:1] != "_"))
    return {column: column + "_" * (column in additions.added_keys) for column in shown}


def _loaders(recipe: Recipe, columns: FileColumns, pool: Rows | None) -> list[Media | Operator]:
    count, operators = check.integer("stills", recipe.stills, least=0), recipe.operators
    if recipe.media is None:
        media = [Media("path", "video", columns, stills=Stills(count, pool) if count else None)]
    else:
        media = [
            Media(
                x,
                x,
                columns,
                True,
                as_sound=x in recipe.sounds,
                independent=x in recipe.independent,
            )
            for x in recipe.media
            if x not in operators
        ]
    return [*media, *(Operator(column, function) for column, function in operators.items())]
