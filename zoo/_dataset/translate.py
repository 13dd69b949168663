"""Translates a recipe and the common options into a pipeline and the fields of a `SampleBuilder`."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from copy import copy
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from zoo._clip import components
from zoo._clip.components import fixed_sampler, fixed_steps
from zoo._clip.opener import Opener
from zoo._clip.output import Output
from zoo._clip.picture import Picture
from zoo._clip.pipeline import Pipeline, views_clash
from zoo._dataset.dataset import HeldOut
from zoo._request.request import Request
from zoo._rows.files import FileColumns
from zoo._rows.normalise import KEYS
from zoo._rows.recipe import Recipe
from zoo._rows.rows import Rows
from zoo._rows.where import every_column
from zoo._sample.builder import SampleBuilder
from zoo._sample.conversation import ConversationColumn, OtherAudio, OtherImages
from zoo._sample.field import Field, FunctionField
from zoo._sample.media import (
    AudioColumn,
    Camera,
    DepthCamera,
    DepthColumn,
    MainVideo,
    Media,
    MediaColumn,
    NamedViews,
    OperatorColumn,
)
from zoo._sample.timed import AUDIO_COLUMN, Audio, Timestamps
from zoo._stored.prepared.opening import Prepared
from zoo_core import MetadataError, OptionError, Sampler
from zoo_core._registry import installed
from zoo_kit import check, files, media
from zoo_kit.cells import CUT_COLUMNS, column_among, names_in
from zoo_kit.errors import suggestion
from zoo_kit.pixels import REFERENCES

_OPTIONS_OF_CLIPS = ("audio", "fields", "timestamps", "views", "window_frames", "window_seconds")
_SAMPLE_OPTIONS = ("mean", "std", "augment", "caption_dropout")
_MOST_VIEWS = 2**16
_KEYS_ADDED_LATER = ("label", "caption", "input_ids", "attention_mask", "source", "window")
"""A mix, a window or a built-in `finish` would overwrite a view with one of these names."""


def options_in_force(request: Request, recipe: Recipe) -> dict[str, Any]:
    """Return the options that have an effect, with their values. Refuse any other that was given."""
    options = vars(request.common) | {"short": request.short(recipe)} | request.values
    for names, why in _without_effect(request, recipe, options):
        for name in sorted(names):
            if request.given.get(name) is not None:
                raise check.no_effect(name, why)
            options.pop(name, None)
    return options


def _without_effect(
    request: Request, recipe: Recipe, options: Mapping[str, Any]
) -> Iterator[tuple[Iterable[str], str]]:
    """Yield the names of options that cannot apply to this call, with the reason."""
    common, own = request.common, request.values.keys()
    for key, why in recipe.unused.items():
        name, _, value = key.partition("=")
        if not value or str(options.get(name)) == value:
            yield [name], why
    if recipe.timing:
        yield {"window_seconds", "window_frames"} - own, "where each row names its own frames"

    by_column = _column_transforms(request, recipe)
    steps = components.steps_of(common.transform if by_column is None else None)
    if common.named_views:
        names = {"transform", *options_of_part(request, recipe, "transform")}
        yield names, "beside named views, which have their own transforms"
    elif by_column is not None:
        if by_column.keys() == set(recipe.media or ()):
            yield options_of_part(request, recipe, "transform"), "beside a transform for each key"
    elif common.transform is not None:
        yield options_of_part(request, recipe, "transform"), "beside transform"
        may_plan_a_view = any(x.name or components.offers(x.function, "plan_view") for x in steps)
        if common.resize == "reference" and not may_plan_a_view:
            yield ["resize"], "beside a transform that does its own resizing"

    if common.sampler is not None:
        names = options_of_part(request, recipe, "sampler")
        if isinstance(common.sampler, str):
            names -= _keywords_of_sampler(common.sampler)
        elif common.short == "error" and not _knows_its_length(common.sampler):
            names.discard("num_frames")  # It still says which videos are too short.
        yield names, f"beside the sampler {common.sampler!r}"

    if common.output != "float":
        yield ["mean", "std"], f"with output={common.output!r}"
    elif any(getattr(step.function, "normalizes", False) for step in steps):
        yield ["mean", "std"], "beside a transform that normalises"
    if common.output == "pil":
        yield {"layout"} - own, "with output='pil'"


def options_of_part(request: Request, recipe: Recipe, part: str) -> set[str]:
    """The dataset's options that went into its `"sampler"` or its `"transform"`."""
    built = [recipe.sampler] if part == "sampler" else components.steps_of(recipe.transform)
    used = {name for x in built if isinstance(x, components.Component) for name in x.options}
    return {name for name, x in request.options.items() if x.part == part or name in used}


def clip_options(request: Request, recipe: Recipe) -> set[str]:
    """The dataset's options that say how a clip is cut and scaled, and not which rows there are."""
    marked = {name for name, option in request.options.items() if option.part == "sample"}
    of_parts = options_of_part(request, recipe, "sampler") | options_of_part(
        request, recipe, "transform"
    )
    return {*of_parts, *marked, *_SAMPLE_OPTIONS}


# Fields


def builder_of(
    request: Request, recipe: Recipe, prepared: Prepared | None, timed_columns: tuple[str, ...]
) -> SampleBuilder:
    """Return the builder of a dataset's samples. `for_rows` completes it once the rows are chosen."""
    common = request.common
    pipeline = _pipeline(request, recipe, prepared)
    output = Output.checked(common.output, common.layout, recipe.mean, recipe.std)
    statistics = tuple(name for name in ("mean", "std") if request.given.get(name) is not None)
    media = _media_fields(recipe, common.transform is not None)
    cameras = _cameras(request, recipe, media)
    if cameras:
        media |= cameras
        # `prepare` sizes every file by this pipeline, so in a source it asks for all the pixels.
        # A copy compares it with the size of a row's first file.
        pipeline = replace(pipeline, steps=next(iter(cameras.values())).steps if prepared else ())
    if not any(x.loads_clips and x.audio_rate is None for x in media.values()):
        for name in _OPTIONS_OF_CLIPS:
            if getattr(common, name):
                raise check.no_effect(name, "where the dataset itself loads no clip")

    if pipeline.named:
        _check_named_views(request, recipe)
        media = {"video": NamedViews("path", names=tuple(pipeline.named))}

    taken = {*KEYS, *(pipeline.named or media)}
    taken.update(name for key, each in media.items() for name in each.keys(key))
    aligned, view_of_field = _aligned_fields(request, recipe, pipeline, taken)
    names = tuple(recipe.media or ["path"])
    return SampleBuilder(
        pipeline,
        replace(output, given_statistics=statistics),
        FileColumns(request.root, pipeline.opener.locate, names, set(recipe.operators)),
        media,
        aligned,
        tuple(finish for finish in (recipe.finish, common.finish) if finish is not None),
        spawns_clip_rng=recipe.media is not None,
        still_count=check.integer("stills", recipe.stills, least=0) if recipe.media is None else 0,
        time_column=recipe.time_range,
        may_be_cut=recipe.may_be_cut,
        first_frame_number=recipe.first_frame_number,
        timing=recipe.timing,
        timed_columns=timed_columns,
        has_users_sampler=common.sampler is not None,
        view_of_field=view_of_field,
    )


def _check_named_views(request: Request, recipe: Recipe) -> None:
    """Refuse a dataset whose keys go with just one clip, and a name that is another key's."""
    dataset = request.entry.name
    reads_the_clip = recipe.finish and not getattr(recipe.finish, "reads_only_cells", False)
    obstacles = {
        "loads columns of media": recipe.media is not None,
        "appends stills to its clip": recipe.stills,
        "makes keys of its own for its one clip": reads_the_clip,
    }
    for obstacle, applies in obstacles.items():
        if applies:
            raise OptionError(
                f"{dataset} {obstacle}, so its views cannot have names; give views a number, or "
                "load the files with the dataset 'clips'"
            )
    taken = {*KEYS, *_KEYS_ADDED_LATER, *recipe.table.columns}
    for name in request.common.named_views:
        if name in taken:
            raise OptionError(f"{dataset}: the key {name!r} is taken; give that view another name")


def for_rows(
    builder: SampleBuilder, recipe: Recipe, rows: Rows, still_rows: Rows | None, hidden: list[str]
) -> SampleBuilder:
    """Decide which columns pass into the sample, apart from the `hidden` ones.

    A field replaces a column that has its key, and one whose cells are its data. Columns that start
    with `_` stay out, unless the recipe has columns of media.
    """
    omitted = {*hidden, *CUT_COLUMNS, AUDIO_COLUMN, recipe.time_range, *builder.field_keys}
    omitted.update(key.removeprefix(f"{view}_") for key, view in builder.view_of_field.items())
    omitted.update(x.column for x in builder.aligned.values() if not x.names_files)
    added = {name for key, field in builder.aligned.items() for name in field.keys(key)}
    passed_through = {}
    hides_none = recipe.media and not recipe.conversation
    for column in rows.names:
        if column not in omitted and (hides_none or not column.startswith("_")):
            passed_through[column] = f"{column}_" if column in added else column

    # A conversation's hidden columns are its names as written, and only stand for other cells.
    candidates = passed_through if recipe.conversation else rows.names
    embedded = tuple(column for column in candidates if _is_embedded(builder, rows, column))
    return replace(builder, passed_through=passed_through, embedded=embedded, still_rows=still_rows)


def _is_embedded(builder: SampleBuilder, rows: Rows, column: str) -> bool:
    """Whether a column's cells are files inside their table that no field opens itself."""
    if column in ("path", AUDIO_COLUMN):
        return False
    cell = rows.first_text(column)
    # Lists are searched only if some table is known to hold files, as that may read every cell.
    if cell is None and files.table_versions():
        cell = rows.first_name(column)
    if cell is None or not files.is_a_cell(cell):
        return False
    return not any(x.column == column and x.opens(cell) for x in builder.fields.values())


def _media_fields(recipe: Recipe, has_users_transform: bool) -> dict[str, MediaColumn]:
    """The order sets that of the random draws: clips first, and then operators."""
    fields: dict[str, MediaColumn] = {}
    if not recipe.holds_media:
        return fields
    if recipe.conversation:
        fields["videos"] = ConversationColumn(
            "videos", read_row=recipe.conversation, has_users_transform=has_users_transform
        )
        others = {"images": OtherImages("images"), "audios": OtherAudio("audios")}
        return fields | {key: x for key, x in others.items() if key in recipe.table}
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
        fields[column] = OperatorColumn(column, function=function, names_files=names_files)
    return fields


def _column_transforms(request: Request, recipe: Recipe) -> dict[str, Any] | None:
    """The option `transform` by the columns of the recipe, if it is a dict."""
    given = request.common.column_transforms
    if given is None:
        return None
    if not recipe.media or recipe.conversation:
        raise OptionError(
            f"transform must be a callable, not a dict, as {request.entry.name} has no cameras or "
            "other columns of media"
        )
    known = [x for x in recipe.media if x not in {*recipe.operators, *recipe.sounds}]
    found = {}
    for key, transform in given.items():
        column = key if key in known else recipe.renamed.get(key, key)
        found[check.choice("key of transform", column, known)] = transform
    return found


def _cameras(
    request: Request, recipe: Recipe, fields: Mapping[str, MediaColumn]
) -> dict[str, Camera]:
    """With a transform by column, the fields that replace those of the clips."""
    by_column = _column_transforms(request, recipe)
    cameras: dict[str, Camera] = {}
    if by_column is None:
        return cameras
    old_names = {new: old for old, new in recipe.renamed.items()}
    for key, field in fields.items():
        if type(field) in (Media, DepthColumn):
            steps = components.steps_of(by_column.get(key, recipe.transform))
            if request.given.get("augment") is False:
                steps = fixed_steps(steps)
            kind = DepthCamera if isinstance(field, DepthColumn) else Camera
            cameras[key] = kind(**vars(field), steps=steps, stream=old_names.get(key, key))
    return cameras


def _aligned_fields(
    request: Request, recipe: Recipe, pipeline: Pipeline, taken: set[str]
) -> tuple[dict[str, Field], dict[str, str]]:
    """Return the fields by key, and the named view that each is aligned with, if any."""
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
    view_of_field: dict[str, str] = {}
    for key, value in given.items():
        field = _as_field(name, key, value, columns)
        views = {f"{view}_{key}": view for view in pipeline.named}
        fields += [(each, field) for each in views or [key]]
        view_of_field |= views

    for key, field in fields:
        for added in field.keys(key):
            if added in taken:
                raise OptionError(
                    f"{name}: the sample would have the key {added!r} twice; rename the field, or "
                    "the table's column with columns="
                )
            taken.add(added)
    return dict(fields), view_of_field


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


# The pipeline


def _pipeline(request: Request, recipe: Recipe, prepared: Prepared | None) -> Pipeline:
    """Build the pipeline from the recipe, with the user's sampler, transform and reader."""
    common = request.common
    is_users = common.transform is not None and common.column_transforms is None
    steps = components.steps_of(common.transform if is_users else recipe.transform)
    named = {
        name: (int(count), components.steps_of(transform))
        for name, (count, transform) in common.named_views.items()
    }
    sampler = _sampler(request, recipe)
    augment = request.given.get("augment")
    if augment is not None and not augment:
        # A dataset that declares `augment` has already fixed its own sampler and transform.
        is_common = common.augment is not None
        if is_common or common.sampler is not None:
            sampler = fixed_sampler(sampler)
        if is_common or common.transform is not None:
            steps = fixed_steps(steps)
        named = {name: (count, fixed_steps(own)) for name, (count, own) in named.items()}
    views = common.views
    if isinstance(views, Mapping):
        views = sum(count for count, _ in named.values())
        steps = tuple(step for _, own in named.values() for step in own)
    folder_fps = _folder_rate(request, recipe)
    opener = Opener(common.reader, common.threads, request.settings, folder_fps=folder_fps)
    if prepared:
        opener = prepared.opener(opener, common)
    else:
        opener = replace(opener, picture=_picture(request, recipe))
    return Pipeline(
        opener,
        sampler,
        steps,
        reference=_reference(recipe) if common.resize == "reference" else None,
        min_frames=_min_frames(request, recipe, sampler),
        repeats_stills=recipe.media is None,
        draws=_draws(views, sampler, steps),
        named=named,
        same_frames=common.same_frames,
        gives_floats=common.output == "float",
    )


def held_out(request: Request, recipe: Recipe, pipeline: Pipeline) -> HeldOut | None:
    """The recipe's validation and test rows, with a pipeline that does not augment them.

    The user's own sampler or transform stays as it is, as it does in a validation split.
    """
    common = request.common
    if not (recipe.held_out and recipe.train) or request.given.get("augment"):
        return None
    mask = np.asarray(recipe.held_out(every_column(recipe, common.columns)), bool)
    if not mask.any():
        return None
    if not callable(common.sampler):
        pipeline = replace(pipeline, sampler=fixed_sampler(pipeline.sampler))
    if common.transform is None and not pipeline.named:
        pipeline = replace(pipeline, steps=fixed_steps(pipeline.steps))
    return HeldOut(mask, pipeline)


def _draws(views: int | None, sampler: Sampler, steps: components.Steps) -> int | None:
    if views is None:
        return None
    if views > _MOST_VIEWS:
        raise OptionError(f"views={views:,} is too many for memory; the most is {_MOST_VIEWS:,}")
    clips = getattr(sampler, "options", {}).get("clips", 1)
    if clips != 1:
        raise views_clash(f"clips={clips}")
    if any(components.offers(step.function, "plan_views") for step in steps):
        raise views_clash("several crops")
    return int(views)


def _sampler(request: Request, recipe: Recipe) -> Sampler:
    """The user's sampler, or else the recipe's. One that is named inherits the dataset's options."""
    chosen = request.common.sampler
    if not isinstance(chosen, str):
        return recipe.sampler if chosen is None else chosen
    known = {**request.values, **getattr(recipe.sampler, "options", {})}
    accepted = _keywords_of_sampler(chosen)
    inherited = {name: x for name, x in known.items() if name in accepted and x is not None}
    try:
        return components.sampler(chosen, **inherited)
    except OptionError as error:
        raise OptionError(f"{error}; pass sampler=zoo.sampler({chosen!r}, ...)") from None


def _keywords_of_sampler(name: str) -> set[str]:
    return set(check.keywords(installed().get("samplers", name).load()))


def _knows_its_length(sampler: Sampler) -> bool:
    return "num_frames" in getattr(sampler, "options", {}) or components.says_what_it_needs(sampler)


def _min_frames(request: Request, recipe: Recipe, sampler: Sampler) -> int:
    """The fewest frames that a video may have, or 0 for any number."""
    if request.short(recipe) == "allow":
        return 0
    count = clip_length(request, sampler)
    if not count and "short" in request.given_common:
        raise check.no_effect("short", "where neither the dataset nor its sampler has num_frames")
    return count


def clip_length(request: Request, sampler: Sampler) -> int:
    """The frames in a clip, or 0 if unknown. It is at least 1 if the sampler has `frames_needed`."""
    options = sampler.options if isinstance(sampler, components.Component) else {}
    count = options.get("num_frames") or getattr(sampler, "num_frames", None)
    return int(count or request.values.get("num_frames") or components.says_what_it_needs(sampler))


def _picture(request: Request, recipe: Recipe) -> Picture:
    common = request.common
    if common.resize != "reference" or common.picture is not None:
        return Picture.checked(common.picture, common.background, recipe.picture)
    # The code that a reference follows takes the pixels of a plain decode.
    return replace(Picture.checked("stored", common.background), stored_on_purpose=False)


def _reference(recipe: Recipe) -> tuple[str, str]:
    """The names of the reference arithmetic for videos and for images."""
    both = recipe.reference
    if isinstance(both, str):
        both = both, both
    for name in both:
        check.choice("reference", name, REFERENCES)
    return both


def _rate_of(rates: dict[str, float], folder: str) -> float:
    # Stills, and folders that only fields name, go by index, so any rate will do for those.
    return rates.get(folder, 30.0)


def _folder_rate(request: Request, recipe: Recipe) -> float | Callable[[str], float] | None:
    """The rate, or a function from a folder to its rate. It is `None` if nobody gave one."""
    given = request.common.folder_fps
    if not isinstance(given, str):
        return recipe.folder_fps if given is None else float(given)
    table = every_column(recipe, request.common.columns)
    column = column_among(given, list(map(str, table.columns)))
    if column is None:
        raise check.unknown("column for folder_fps,", given, list(table.columns))
    numbers = pd.to_numeric(table[column], errors="coerce").to_numpy(float, na_value=np.nan)
    rates: dict[str, float] = {}
    for name in recipe.media or ["path"]:
        for cell, written, rate in zip(recipe.table[name], table[column], numbers.tolist()):
            for folder in _folders(request.root, cell):
                if not 0 < rate < np.inf:
                    raise MetadataError(f"{folder}: its {column}, {written!r}, is not a frame rate")
                if rates.setdefault(folder, rate) != rate:
                    both = f"{rates[folder]:g} and {rate:g}"
                    raise MetadataError(f"{folder}: its rows give two values of {column}, {both}")
    return partial(_rate_of, rates)


def _folders(root: str, cell: object) -> list[str]:
    kinds = media.ANY + media.TENSORS
    return [files.join(root, name) for name in names_in(cell) if not media.is_a(name, kinds)]
