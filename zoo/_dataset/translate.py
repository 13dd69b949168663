"""Translates a recipe and the common options into the fields of a `SampleBuilder`."""

from collections.abc import Mapping
from copy import copy
from dataclasses import replace
from typing import Any

from zoo._clip.output import Output
from zoo._clip.pipeline import Pipeline
from zoo._request.request import Request
from zoo._rows.cells import CUT_COLUMNS, FileColumns, column_among
from zoo._rows.normalise import KEYS
from zoo._rows.recipe import Recipe
from zoo._rows.rows import Rows
from zoo._sample.builder import SampleBuilder
from zoo._sample.field import Field, FunctionField
from zoo._sample.media import AudioColumn, DepthColumn, MainVideo, Media, MediaColumn, Operator
from zoo._sample.timed import AUDIO_COLUMN, Audio, Timestamps
from zoo_core import MetadataError, OptionError
from zoo_kit import check, files
from zoo_kit.errors import suggestion

_OPTIONS_OF_CLIPS = ("audio", "fields", "timestamps", "views", "window_frames", "window_seconds")


def builder_of(
    request: Request,
    recipe: Recipe,
    pipeline: Pipeline,
    output: Output,
    timed_columns: tuple[str, ...],
) -> SampleBuilder:
    """Return the builder of a dataset's samples. `for_rows` completes it once the rows are chosen."""
    common = request.common
    media = _media_fields(recipe)
    if not any(x.loads_clips and x.audio_rate is None for x in media.values()):
        for name in _OPTIONS_OF_CLIPS:
            if getattr(common, name):
                raise check.no_effect(name, "where the dataset itself loads no clip")

    names = tuple(recipe.media or ["path"])
    return SampleBuilder(
        pipeline,
        output,
        FileColumns(request.root, pipeline.opener.locate, names, set(recipe.operators)),
        media,
        _aligned_fields(request, recipe, pipeline, taken={*KEYS, *media}),
        tuple(finish for finish in (recipe.finish, common.finish) if finish is not None),
        spawns_clip_rng=recipe.media is not None,
        still_count=check.integer("stills", recipe.stills, least=0) if recipe.media is None else 0,
        time_column=recipe.time_range,
        may_be_cut=recipe.may_be_cut,
        first_frame_number=recipe.first_frame_number,
        timing=recipe.timing,
        timed_columns=timed_columns,
        has_users_sampler=common.sampler is not None,
    )


def for_rows(
    builder: SampleBuilder, recipe: Recipe, rows: Rows, still_rows: Rows | None, hidden: list[str]
) -> SampleBuilder:
    """Decide which columns pass into the sample, apart from the `hidden` ones.

    A field replaces a column that has its key, and one whose cells are its data. Columns that start
    with `_` stay out, unless the recipe has columns of media.
    """
    omitted = {*hidden, *CUT_COLUMNS, AUDIO_COLUMN, recipe.time_range, *builder.field_keys}
    omitted.update(x.column for x in builder.aligned.values() if not x.names_files)
    added = {name for key, field in builder.aligned.items() for name in field.keys(key)}
    passed_through = {}
    for column in rows.names:
        if column not in omitted and (recipe.media or not column.startswith("_")):
            passed_through[column] = f"{column}_" if column in added else column

    embedded = tuple(column for column in rows.names if _is_embedded(builder, rows, column))
    return replace(builder, passed_through=passed_through, embedded=embedded, still_rows=still_rows)


def _is_embedded(builder: SampleBuilder, rows: Rows, column: str) -> bool:
    """Whether a column's cells are files inside their table that no field opens itself."""
    cell = rows.first_text(column)
    if cell is None or column in ("path", AUDIO_COLUMN) or not files.is_a_cell(cell):
        return False
    return not any(x.column == column and x.opens(cell) for x in builder.fields.values())


def _media_fields(recipe: Recipe) -> dict[str, MediaColumn]:
    """The order sets that of the random draws: clips first, and then operators."""
    fields: dict[str, MediaColumn] = {}
    if recipe.media is None:
        fields["video"] = MainVideo("path")
    elif not recipe.media:
        fields["path"] = MediaColumn("path")
    for column in recipe.media or ():
        if column in recipe.operators:
            continue
        independent = column in recipe.independent
        if column in recipe.sounds:
            fields[column] = AudioColumn(column)
        elif column in recipe.depth:
            distances = recipe.depth[column]
            fields[column] = DepthColumn(column, independent=independent, distances=distances)
        else:
            fields[column] = Media(column, independent=independent)
    for column, function in recipe.operators.items():
        names_files = column in (recipe.media or ["path"])
        fields[column] = Operator(column, function=function, names_files=names_files)
    return fields


def _aligned_fields(
    request: Request, recipe: Recipe, pipeline: Pipeline, taken: set[str]
) -> dict[str, Field]:
    common, name = request.common, request.entry.name
    fields: list[tuple[str, Field]] = []
    if common.timestamps:
        fields.append(("timestamps", Timestamps("")))
    if common.audio is not None:
        column = AUDIO_COLUMN if AUDIO_COLUMN in recipe.table else ""
        rate, seconds = int(common.audio), common.audio_seconds
        audio = Audio(column, rate=rate, seconds=seconds, names_files=bool(column))
        clips = getattr(pipeline.sampler, "options", {}).get("clips", 1)
        audio.check_clips(pipeline.draws or clips)
        fields.append(("audio", audio))

    given = {**_checked_mapping(recipe.fields), **_checked_mapping(common.fields)}
    columns = list(map(str, recipe.table.columns))
    fields += [(key, _as_field(name, key, value, columns)) for key, value in given.items()]

    for key, field in fields:
        for added in field.keys(key):
            if added in taken:
                raise OptionError(
                    f"{name}: the sample would have the key {added!r} twice; rename the field, or "
                    "the table's column with columns="
                )
            taken.add(added)
    return dict(fields)


def _checked_mapping(fields: Any) -> Mapping[str, Any]:
    if fields is None:
        return {}
    if not isinstance(fields, Mapping) or not all(isinstance(key, str) for key in fields):
        example = '{"mask": zoo.fields.Mask("mask_path")}'
        raise OptionError(f"fields must map keys to fields, as {example} does, not {fields!r}")
    return fields


def _as_field(dataset: str, key: str, value: Any, columns: list[str]) -> Field:
    """Wrap a plain function, or spell a field's column as the table spells it."""
    if not callable(value) or (isinstance(value, type) and issubclass(value, Field)):
        hint = "one of zoo.fields with its column, or a function of a row and a clip"
        raise OptionError(f"the field {key!r} must be {hint}, not {value!r}")
    if not isinstance(value, Field):
        return FunctionField("", function=value)
    column = column_among(value.column, columns)
    if column is None:
        raise MetadataError(
            f"{dataset}: the field {key!r} reads the column {value.column!r}, which is not there"
            f"{suggestion(value.column, columns)}; the columns are: {', '.join(columns)}"
        )
    # `dataclasses.replace` would fail on a subclass that has an `__init__` of its own.
    field = copy(value)
    object.__setattr__(field, "column", column)
    return field
