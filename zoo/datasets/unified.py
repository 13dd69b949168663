"""A table whose columns name media files, with the options that DiffSynth-Studio's users know."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Annotated, Any

import numpy as np
import pandas as pd

from zoo import (
    MetadataError,
    OptionError,
    OptionOf,
    Recipe,
    Row,
    fields,
    layouts,
    ops,
    sampler,
    transform,
)
from zoo.layouts import Folder, Found, Metadata, Policy, Table
from zoo_kit import check
from zoo_kit.check import Count, Probability

from . import _unified_tables as tables

_Operator = Callable[[Any], Any]
_SIZE, _TIME = OptionOf("transform"), OptionOf("sampler")
_AUTOMATIC_SIZE = ["max_pixels", "height_division_factor", "width_division_factor"]
_CLIP = [*_AUTOMATIC_SIZE, "height", "width", "sampler", "transform", "layout", "short"]
_CLIP += ["output=float", "output=uint8"]
_LENGTH = ["num_frames", "time_division_factor", "time_division_remainder"]
_CLIP += [*_LENGTH, "target_fps", "lengths", "sizes"]
_NOT_ON_A_CACHE = [*_CLIP, "metadata", "follow", "default_caption", "reader", "resize", "threads"]
_NOT_ON_A_CACHE += ["caption_dropout", "split"]


def unified(
    root: str,
    *,
    metadata: Annotated[Metadata | None, "the table; by default found in root"] = None,
    split: Annotated[str | None, "by default train, if each split has a table or shards"] = None,
    data_file_keys: Annotated[Sequence[str] | None, "columns to load; by default all media"] = None,
    main_data_operator: Annotated[_Operator | None, "loads those columns in your own way"] = None,
    special_operator_map: Annotated[Mapping[str, _Operator] | None, "an operator by column"] = None,
    follow: Annotated[Sequence[str] | None, "columns to align with the row's first video"] = None,
    default_caption: Annotated[str | None, "fills an absent or empty prompt"] = None,
    caption_dropout: Annotated[Probability, "the share of prompts that are empty"] = 0,
    repeat: Annotated[Count, "multiplies the length"] = 1,
    load_from_cache: Annotated[bool | None, "samples are .pth files; by default if alone"] = None,
    allow_pickle: Annotated[bool, "let those files hold any object, which can run code"] = False,
    num_frames: Annotated[int, "the most frames in a clip"] = 81,
    time_division_factor: Annotated[int, "a shorter clip's length, divided by this..."] = 4,
    time_division_remainder: Annotated[int, "...leaves this"] = 1,
    target_fps: Annotated[float | None, "take frames at this rate, not every one", _TIME] = None,
    lengths: Annotated[Sequence[int] | None, "the longest of these that a row fills"] = None,
    sizes: Annotated[Sequence[tuple[int, int]] | None, "the one nearest in aspect ratio"] = None,
    height: Annotated[int | None, "with width, the size of every frame", _SIZE] = None,
    width: Annotated[int | None, "with height, the size of every frame", _SIZE] = None,
    max_pixels: Annotated[int, "otherwise, reduce to this many pixels", _SIZE] = 1920 * 1080,
    height_division_factor: Annotated[int, "and the height is a multiple of this", _SIZE] = 16,
    width_division_factor: Annotated[int, "and the width is a multiple of this", _SIZE] = 16,
) -> Recipe:
    """A sample is a row, with the columns that name media loaded and the others passed through.

    Layouts:
        a table:   metadata.csv, .json, .jsonl, .parquet or .txt (tabs, no header), with prompt
                   and media columns such as video, image, input_audio, control_video
        no table:  media files, each with its prompt in a .txt of the same name
        shards:    WebDataset tars of clip.mp4 and clip.txt, or Parquet that holds the media
        a cache:   *.pth

    Sample:
        a video, GIF, image or list of images  float32 (C, T, H, W), in [-1, 1]
        an audio file                          float32 (samples,), mono at 16 kHz
        any other column                       the cell; an empty media cell leaves its key out

    Get the data: bring your own.
    """
    factors = height_division_factor, width_division_factor
    fit = ops.ImageCropAndResize(height, width, max_pixels, *factors)
    recipe = Recipe(
        table=pd.DataFrame(),
        sampler=sampler(
            "head",
            num_frames=num_frames,
            time_division_factor=time_division_factor,
            time_division_remainder=time_division_remainder,
            target_fps=target_fps,
        ),
        transform=fit.as_transform(),
        reference="pillow",
        repeat=repeat,
    )
    unused = {"allow_pickle": "without a cache; LoadTorchPickle has its own"}
    if height is None or width is None:
        unused |= {"height": "without width", "width": "without height"}
    if lengths is not None:
        longest = sampler("longest", lengths=lengths, fps=target_fps, start="first")
        recipe = replace(recipe, sampler=longest, short="error")
        unused |= dict.fromkeys(_LENGTH, "beside lengths")
    if sizes is not None:
        recipe = replace(recipe, transform=transform("fit", sizes=sizes))
        unused |= dict.fromkeys([*_AUTOMATIC_SIZE, "height", "width"], "beside sizes")
    keys, follow = _names(data_file_keys), _names(follow)
    special = special_operator_map or {}
    if not isinstance(special, Mapping):
        raise OptionError(f"special_operator_map must map columns to operators, not {special!r}")
    if not isinstance(default_caption, str | None):
        raise OptionError(f"default_caption must be a string, not {default_caption!r}")
    folder = Folder(root)
    found = None if load_from_cache else _discover(folder, metadata, split, keys, special)
    if found is None:
        caches = pd.DataFrame({"path": [x for x in folder.walk() if x.lower().endswith(".pth")]})
        if caches.empty or load_from_cache is False:
            raise folder.not_found(unified, "no .pth files" if load_from_cache else "no media")
        unused = dict.fromkeys(_NOT_ON_A_CACHE, "on a cache")
        finish = partial(_cached, allow_pickle)
        return replace(recipe, table=caches, media=(), finish=finish, unused=unused)

    table = found.table
    if not found.has_table:
        table = replace(table, rows=table.rows.fillna("").set_axis(["video", "prompt"], axis=1))
    recipe = replace(recipe, user_table=table.rows, train=not found.is_evaluation)
    table = tables.with_prompts(table, folder, default_caption, special)
    table, media, operators = _columns(table, keys, main_data_operator, special)
    ours = [column for column in media if column not in operators]
    table = tables.with_paths(table, found, ours)
    if found.has_table:
        tables.check_kinds(table, folder, ours)
    times = tables.time_ranges(table, media, ours)
    if operators.keys() >= set(media):
        unused |= dict.fromkeys(_CLIP, "when every media column has an operator of yours")
    audio_columns = list(filter(tables.is_for_audio, ours))
    if caption_dropout:
        operators, dropout = tables.with_dropout(table, operators, caption_dropout)
        recipe = replace(recipe, finish=dropout)
    followers = _followers(table, follow or (), [x for x in ours if x not in audio_columns])
    rows = table.rows.assign(**found.hidden_columns)
    return replace(
        recipe,
        table=rows if times is None else rows.assign(_time_range=times),
        time_range=None if times is None else "_time_range",
        may_be_cut=True,
        held_out=layouts.held_out,
        media=[column for column in media if column not in followers],
        fields={column: fields.Frames(column, optional=True) for column in followers},
        independent=() if follow is None else ours,
        sounds=audio_columns,
        facts={"media": media, "train": recipe.train},
        operators=operators,
        unused=unused,
    )


@layouts.from_rows(unified, fixed=["metadata", "split", "default_caption"])
def _from_rows(stored: dict[str, Any], root: str, **options: Any) -> Recipe:
    """Read the stored rows as a table of `unified`. Their column `path` is renamed already."""
    keys = _names(options["data_file_keys"])
    if keys is None or "path" in keys:
        options["data_file_keys"] = stored["media"]
    options["metadata"] = Table(root, stored["table"])
    return replace(unified(root, **options), train=stored["train"])


def _names(given: Sequence[str] | None) -> Sequence[str] | None:
    return [name.strip() for name in given.split(",")] if isinstance(given, str) else given


def _followers(table: Table, follow: Sequence[str], videos: list[str]) -> list[str]:
    if not isinstance(follow, list | tuple):
        raise OptionError(f"follow must be a list of columns, not {follow!r}")
    columns = [table.find(str(name)) or str(name) for name in follow]
    for column in columns:
        if column not in videos:
            raise OptionError(f"follow: {check.unknown('column of videos', column, videos)}")
    if columns and set(columns) >= set(videos):
        raise OptionError(
            f"follow names every column of videos, {videos}, and none is left to lead"
        )
    return columns


def _discover(
    root: Folder,
    metadata: Metadata | Table | None,
    split: str | None,
    keys: Sequence[str] | None,
    special: Collection[str],
) -> Found | None:
    def names_files(table: Table) -> bool:
        return bool(keys or table.find(*special) or tables.media_columns(table))

    columns = [str(key) for key in keys or ("video", "prompt")]
    policy = Policy(captions=columns, accepts=names_files, default_split="train", all_media=True)
    return layouts.discover(root, policy, metadata=metadata, split=split)


def _columns(
    table: Table, keys: Sequence[str] | None, main: _Operator | None, special: Mapping[str, Any]
) -> tuple[Table, list[str], dict[str, _Operator]]:
    """Return the table with the user's spellings, its media columns, and their operators."""
    for operator in (*special.values(), *([] if main is None else [main])):
        if not callable(operator):
            raise OptionError(f"an operator must be a callable, not {operator!r}")
    spelled = tables.columns_named(table, special, "special_operator_map")
    wanted = [key for key in dict.fromkeys(keys or ()) if key != "prompt"]
    spelled |= tables.columns_named(table, wanted, "data_file_keys")
    table = replace(table, rows=table.rows.rename(columns=spelled))
    wanted = [key for key in wanted if key in table.rows]
    special = {key: operator for key, operator in special.items() if key in table.rows}
    media = tables.media_columns(table) if keys is None else wanted
    if keys is None and not media and not special:
        columns = ", ".join(table.rows.columns)
        raise MetadataError(
            f"{table.path}: no column names media files; the columns are: {columns}"
        )
    # Every sample has keys of its own, such as `path`, which a column must not replace.
    renamed = {name: f"{name}_" for name in ("path", "index", "replaced", "frame_indices")}
    if "path" in media and table.find("video", "path") == "path":
        renamed |= {"path": "video", "video": "video_"}
    table = replace(table, rows=table.rows.rename(columns=renamed))
    media = [renamed.get(column, column) for column in media]
    special = {renamed.get(column, column): operator for column, operator in special.items()}
    operators = {} if main is None else {column: _UnlessEmpty(main) for column in media}
    return table, sorted(media, key=lambda column: column != "video"), {**operators, **special}


@dataclass(frozen=True)
class _UnlessEmpty:
    operator: _Operator
    skips_empty = True

    def __call__(self, cell: Any) -> Any:
        return self.operator(cell)


def _cached(allow_pickle: bool, sample: Any, row: Row, rng: np.random.Generator) -> Any:
    return ops.LoadTorchPickle(allow_pickle=allow_pickle)(row["path"])
