"""A table whose columns name media files, with the options that DiffSynth-Studio's users know."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Annotated, Any

import numpy as np
import pandas as pd

from zoo._labels import Labels
from zoo._media import KEYS, load_tensors
from zoo._parts import sampler
from zoo._recipe import Feeds, Recipe, Row, Sample
from zoo._samples import UnlessEmpty
from zoo.datasets import _captions, _finding
from zoo.datasets import _unified_tables as tables
from zoo.ops import ImageCropAndResize
from zoo_core import MetadataError, OptionError
from zoo_core import _options as check
from zoo_plugins import _storage as storage
from zoo_plugins._storage import PathLike

_Operator = Callable[[Any], Any]
_SIZE = Feeds("transform")
_AUTOMATIC_SIZE = ("max_pixels", "height_division_factor", "width_division_factor")
_TIME = ("num_frames", "time_division_factor", "time_division_remainder", "target_fps")
_CLIP = (
    *_AUTOMATIC_SIZE,
    *_TIME,
    "height",
    "width",
    "sampler",
    "transform",
    "layout",
    "output",
    "short",
)
_TABLE = (
    "metadata",
    "data_file_keys",
    "main_data_operator",
    "special_operator_map",
    "default_caption",
)


def unified(
    root: str,
    *,
    metadata: Annotated[PathLike | None, "the table; by default found in root"] = None,
    data_file_keys: Annotated[Sequence[str] | None, "columns to load; by default all media"] = None,
    main_data_operator: Annotated[_Operator | None, "loads those columns in your own way"] = None,
    special_operator_map: Annotated[Mapping[str, _Operator] | None, "an operator by column"] = None,
    default_caption: Annotated[str | None, "fills an absent or empty prompt"] = None,
    repeat: Annotated[int, "multiplies the length"] = 1,
    load_from_cache: Annotated[
        bool | None, "samples are .pth files; by default if all there is"
    ] = None,
    allow_pickle: Annotated[bool, "let those files hold any object, which can run code"] = False,
    num_frames: Annotated[int, "the most frames in a clip"] = 81,
    time_division_factor: Annotated[int, "a shorter clip's length, divided by this..."] = 4,
    time_division_remainder: Annotated[int, "...leaves this"] = 1,
    target_fps: Annotated[float | None, "take frames at this rate, not every one"] = None,
    height: Annotated[int | None, "with width, the size of every frame", _SIZE] = None,
    width: Annotated[int | None, "with height, the size of every frame", _SIZE] = None,
    max_pixels: Annotated[int, "otherwise, larger sources are reduced to this", _SIZE] = 1920
    * 1080,
    height_division_factor: Annotated[int, "and the height is a multiple of this", _SIZE] = 16,
    width_division_factor: Annotated[int, "and the width is a multiple of this", _SIZE] = 16,
) -> Recipe:
    """A sample is a row, with the columns that name media loaded and the others passed through.

    Layouts:
        a table:   metadata.csv, .json, .jsonl, .parquet or .txt (tabs, no header), with prompt
                   and media columns such as video, image, input_audio, control_video
        no table:  media files, each with its prompt in a .txt of the same name
        a cache:   *.pth

    Sample:
        a video, GIF, still or list of stills  float32 (C, T, H, W), in [-1, 1]
        a sound file                           float32 (samples,), mono at 16 kHz
        any other column                       the cell; an empty media cell leaves its key out

    Get the data: bring your own.
    """
    fit = ImageCropAndResize(
        height, width, max_pixels, height_division_factor, width_division_factor
    )
    recipe = Recipe(
        table=pd.DataFrame(),
        sampler=sampler(
            "head",
            num_frames=num_frames,
            time_division_factor=time_division_factor,
            time_division_remainder=time_division_remainder,
            target_fps=target_fps,
        ),
        transform=fit._transform(),
        reference="pillow",
        repeat=check.integer("repeat", repeat),
    )
    keys = data_file_keys
    if isinstance(keys, str):
        keys = [key.strip() for key in keys.split(",")]
    special = special_operator_map or {}
    if not isinstance(special, Mapping):
        raise OptionError(f"special_operator_map must map columns to operators, not {special!r}")
    table = None if load_from_cache else _table(root, metadata, keys, special)
    if table is None:
        caches = [name for name in storage.walk(root) if name.lower().endswith(".pth")]
        if not caches or load_from_cache is False:
            raise _finding.not_found(
                unified, root, "no .pth files" if load_from_cache else "no media"
            )
        unused = dict.fromkeys((*_CLIP, *_TABLE, "reader", "resize", "threads"), "on a cache")
        finish = _Cached(check.flag("allow_pickle", allow_pickle))
        return replace(
            recipe, table=pd.DataFrame({"path": caches}), media=(), finish=finish, unused=unused
        )

    table = _with_prompts(table, default_caption)
    table, media, operators = _columns(table, keys, main_data_operator, special)
    ours = [column for column in media if column not in operators]
    table = tables.from_root(table, root, ours)
    tables.check_kinds(table, root, ours)
    unused = {"allow_pickle": "without a cache; LoadTorchPickle has its own"}
    if height is None or width is None:
        unused |= {"height": "without width", "width": "without height"}
    else:
        unused |= dict.fromkeys(_AUTOMATIC_SIZE, "beside height and width")
    if operators.keys() >= set(media):
        unused |= dict.fromkeys(_CLIP, "when every media column has an operator of yours")
    return replace(recipe, table=table.rows, media=media, operators=operators, unused=unused)


def _table(
    root: str, metadata: PathLike | None, keys: Sequence[str] | None, special: Collection[str]
) -> Labels | None:
    if metadata is not None:
        path: str | None = _finding.option_file(root, metadata, "metadata")
    else:
        path = _captions.find_table(root)
    table = tables.read(path, keys) if path else None
    if table is not None and not len(table):
        raise table.empty()
    is_meant = metadata is not None or (path and _captions.is_metadata(path))
    if table is not None and (
        is_meant or keys or table.find(*special) or tables.media_columns(table)
    ):
        return table
    folder = tables.from_folder(root)
    return folder if len(folder) else None


def _with_prompts(table: Labels, default: str | None) -> Labels:
    if default is None:
        return table
    if not isinstance(default, str):
        raise OptionError(f"default_caption must be a string, not {default!r}")
    cells = table.rows["prompt"].tolist() if "prompt" in table.rows else [""] * len(table)
    filled = [default if _is_blank(cell) else cell for cell in cells]
    return Labels(table.path, table.rows.assign(prompt=pd.Series(filled, index=table.rows.index)))


def _is_blank(cell: Any) -> bool:
    if isinstance(cell, list):
        return all(map(_is_blank, cell))
    return bool(pd.isna(cell)) or not str(cell).strip()


def _columns(
    table: Labels,
    keys: Sequence[str] | None,
    main: _Operator | None,
    special: Mapping[str, _Operator],
) -> tuple[Labels, list[str], dict[str, _Operator]]:
    """The table with its columns spelled as the user spells them, its media, and their operators."""
    for operator in (*special.values(), *([] if main is None else [main])):
        if not callable(operator):
            raise OptionError(f"an operator must be a callable, not {operator!r}")
    spelled = {tables.column_named(table, key, "special_operator_map"): key for key in special}
    wanted = [key for key in dict.fromkeys(keys or ()) if key != "prompt"]
    spelled |= {tables.column_named(table, key, "data_file_keys"): key for key in wanted}
    table = Labels(table.path, table.rows.rename(columns=spelled))
    media = tables.media_columns(table) if keys is None else wanted
    if keys is None and not media and not special:
        columns = ", ".join(table.rows.columns)
        raise MetadataError(
            f"{table.path}: no column names media files; the columns are: {columns}"
        )
    # Every sample has keys of its own, such as `path`, which a column must not replace.
    renamed = {name: f"{name}_" for name in KEYS}
    if "path" in media and "video" not in table.rows:
        renamed["path"] = "video"
    table = Labels(table.path, table.rows.rename(columns=renamed))
    media = [renamed.get(column, column) for column in media]
    special = {renamed.get(column, column): operator for column, operator in special.items()}
    operators = {} if main is None else {column: UnlessEmpty(main) for column in media}
    return table, sorted(media, key=lambda column: column != "video"), {**operators, **special}


@dataclass(frozen=True)
class _Cached:
    allow_pickle: bool

    def __call__(self, sample: Sample, row: Row, rng: np.random.Generator) -> Any:
        return load_tensors(row["path"], allow_pickle=self.allow_pickle)
