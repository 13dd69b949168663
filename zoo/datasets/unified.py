"""A table whose columns name media files, with the options that DiffSynth-Studio's users know."""

import difflib
import random
import re
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import compress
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
from zoo.layouts import Folder, Found, Metadata, Policy, Table, names_in
from zoo_kit import check, files, media
from zoo_kit.cells import shown
from zoo_kit.check import Count, Probability
from zoo_kit.errors import suggestion, warn
from zoo_kit.tables import PATH_COLUMNS, TEXT, is_caption

_Operator = Callable[[Any], Any]
_SIZE, _TIME = OptionOf("transform"), OptionOf("sampler")
_AUTOMATIC_SIZE = ["max_pixels", "height_division_factor", "width_division_factor"]
_CLIP = [*_AUTOMATIC_SIZE, "height", "width", "sampler", "transform", "layout", "short"]
_CLIP += ["output=float", "output=uint8"]
_LENGTH = ["num_frames", "time_division_factor", "time_division_remainder"]
_CLIP += [*_LENGTH, "target_fps", "lengths", "sizes", "upscale"]
_NOT_ON_A_CACHE = [*_CLIP, "metadata", "follow", "default_caption", "reader", "resize", "threads"]
_NOT_ON_A_CACHE += ["caption_dropout", "split"]
_USUAL = ("video", "image", "input_audio", "control_video")
_ROWS_TRIED = 1000
_PROSE = r"\S\s+\S|[^\x00-\x7f]{4}"
"""Two words, or some of a script that has no spaces."""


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
    upscale: Annotated[bool, "False takes the largest of sizes that a row covers"] = True,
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
    if sizes is None:
        unused["upscale"] = "without sizes"
    else:
        limit = {} if upscale else {"upscale": False}
        recipe = replace(recipe, transform=transform("fit", sizes=sizes, **limit))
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
    table = _with_prompts(table, folder, default_caption, special)
    table, columns, operators = _columns(table, keys, main_data_operator, special)
    ours = [column for column in columns if column not in operators]
    table = _with_paths(table, found, ours)
    if found.has_table:
        _check_kinds(table, folder, ours)
    times = layouts.time_ranges(table)
    _refuse_ignored_cuts(table, columns, ours, has_times=times is not None)
    if not ours:
        unused |= dict.fromkeys(_CLIP, "when every media column has an operator of yours")
    audio_columns = list(filter(_is_for_audio, ours))
    if caption_dropout:
        operators, dropout = _with_dropout(table, operators, caption_dropout)
        recipe = replace(recipe, finish=dropout)
    followers = _followers(table, follow or (), [x for x in ours if x not in audio_columns])
    rows = table.rows.assign(**found.hidden_columns)
    return replace(
        recipe,
        table=rows if times is None else rows.assign(_time_range=times),
        time_range=None if times is None else "_time_range",
        may_be_cut=True,
        held_out=layouts.held_out,
        media=[column for column in columns if column not in followers],
        fields={column: fields.Frames(column, optional=True) for column in followers},
        independent=() if follow is None else ours,
        sounds=audio_columns,
        facts={"media": columns, "train": recipe.train},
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
        raise OptionError(f"follow names every column of videos, {videos}, so none can lead")
    return columns


def _discover(
    root: Folder,
    metadata: Metadata | Table | None,
    split: str | None,
    keys: Sequence[str] | None,
    special: Collection[str],
) -> Found | None:
    def names_files(table: Table) -> bool:
        return bool(keys or table.find(*special) or _media_columns(table))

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
    spelled = _spellings(table, special, "special_operator_map")
    wanted = [key for key in dict.fromkeys(keys or ()) if key != "prompt"]
    spelled |= _spellings(table, wanted, "data_file_keys")
    table = replace(table, rows=table.rows.rename(columns=spelled))
    special = {key: operator for key, operator in special.items() if key in table.rows}
    columns = _media_columns(table) if keys is None else [x for x in wanted if x in table.rows]
    if keys is None and not columns and not special:
        known = ", ".join(table.rows.columns)
        raise MetadataError(f"{table.path}: no column names media files; the columns are: {known}")
    # Every sample has keys of its own, such as `path`, which a column must not replace.
    renamed = {name: f"{name}_" for name in ("path", "index", "replaced", "frame_indices")}
    if "path" in columns and table.find("video", "path") == "path":
        renamed |= {"path": "video", "video": "video_"}
    table = replace(table, rows=table.rows.rename(columns=renamed))
    columns = [renamed.get(column, column) for column in columns]
    operators: dict[str, _Operator] = {x: _UnlessEmpty(main) for x in columns if main is not None}
    operators |= {renamed.get(column, column): operator for column, operator in special.items()}
    return table, sorted(columns, key=lambda column: column != "video"), operators


def _spellings(table: Table, keys: Collection[str], option: str) -> dict[str, str]:
    """Map the table's spellings to the user's. A usual column may be absent, as scripts name all."""
    found = {str(table.find(key)): key for key in keys if table.find(key)}
    columns = list(table.rows.columns)
    others = [column for column in columns if column not in found]
    for key in (key for key in keys if key not in found.values()):
        cause = (
            f"{table.path}: {option} names the column {key!r}, which is not there"
            f"{suggestion(key, others)}; the columns are: {', '.join(columns)}"
        )
        is_misspelled = difflib.get_close_matches(key, others, cutoff=0.8)
        is_usual = key.endswith(("image", "video", "audio", "mask"))
        if is_misspelled or not (found if option == "data_file_keys" else is_usual):
            raise MetadataError(cause)
        if not is_usual:
            warn(cause)
    return found


def _media_columns(table: Table) -> list[str]:
    """Return the columns that mostly name media."""
    known, found = _known_extensions(), {}
    # In shards, a key of the JSON may name the file that a clip was cut from.
    for name in table.member_columns or table.rows.columns:
        cells = table.rows.get(name)
        if cells is None or is_caption(name) or cells.dtype not in (TEXT, object):
            continue
        filled = cells[cells.notna() & (cells != "")].iloc[:_ROWS_TRIED].tolist()
        paths = [path for cell in filled for path in names_in(cell)]
        hits = sum(media.is_a(files.name(path), known) for path in paths)
        if name in _USUAL or (hits and 2 * hits >= len(paths)):
            found[name] = paths
    embedded = {name for name, paths in found.items() if paths and files.is_a_cell(paths[0])}
    columns = list(found)
    if embedded.intersection(_USUAL):  # A column of paths may keep the names that those once had.
        columns = [name for name in found if name in embedded or name not in PATH_COLUMNS]
    elif len(embedded) < len(found):  # Beside files, other bytes are passed through.
        columns = [name for name in found if name not in embedded]
    # URLs beside local files only say where those came from.
    local = [x for x in columns if not found[x] or any("://" not in path for path in found[x])]
    return [name for name in columns if name in _USUAL or name in local or not local]


def _known_extensions() -> tuple[str, ...]:
    return (*layouts.video_extensions(), *media.STILL, *media.SOUND, *media.TENSORS)


def _is_for_audio(column: str) -> bool:
    words = set(re.findall("[a-z]+", column.lower()))
    return "video" not in words and not words.isdisjoint({"audio", "sound", "speech"})


def _with_paths(table: Table, found: Found, columns: Sequence[str]) -> Table:
    """Return the table with the names in those columns as paths. Empty columns alone are an error."""
    rows, has_a_file = table.rows, False
    for column in columns:
        cells, kind = rows[column], "image" if "image" in column else "video"
        if cells.dtype == TEXT:
            has_a_file |= bool((cells.fillna("") != "").any())
            rows = rows.assign(**{column: found.locate(cells.fillna(""), kind).array})
            continue
        has_a_file |= not cells.map(layouts.is_blank).all()
        names = cells.map(names_in).explode().dropna().astype(TEXT)
        if len(names):
            paths = iter(found.locate(names, kind))
            rows = rows.assign(**{column: cells.map(partial(_with_next_paths, paths))})
    if columns and not has_a_file:
        raise MetadataError(
            f"{table.path}: the column {columns[0]!r} is empty in every row, so no row names a file"
        )
    return replace(table, rows=rows)


def _with_next_paths(paths: Iterator[str], cell: Any) -> Any:
    if isinstance(cell, list):
        return [next(paths) if isinstance(item, str) and item else item for item in cell]
    return next(paths) if isinstance(cell, str) and cell else cell


def _check_kinds(table: Table, root: Folder, columns: Collection[str]) -> None:
    """Refuse a cell that names no file, or one that only an operator could load."""
    known = _known_extensions()

    def check_cell(column: str, cell: Any) -> None:
        if not isinstance(cell, list) and pd.isna(cell):
            return
        for item in cell if isinstance(cell, list) else [cell]:
            if not isinstance(item, str):
                hint = "only a Parquet file may hold the media themselves"
                raise ValueError(f"expected a path, not {shown(item)}; {hint}")
            name = files.name(item)
            if "." not in name or media.is_a(name, known):
                continue
            # A folder of frames may have a dot in its name, and a video any extension.
            if not (root.has([item])[0] if column == "video" else (root / item).exists()):
                raise ValueError(
                    f"{item!r} is of no known media type; give the column an operator in "
                    "special_operator_map, or leave it out of data_file_keys"
                )

    for column in columns:
        cells = table.rows[column]
        if cells.dtype == TEXT:  # Look closely only at the doubtful rows.
            cells = cells[~cells.str.contains(f"(?i)(?:{'|'.join(map(re.escape, known))})$")]
        Table(table.path, cells.to_frame()).parsed(column, partial(check_cell, column))


def _refuse_ignored_cuts(
    table: Table, columns: list[str], ours: list[str], *, has_times: bool
) -> None:
    """Refuse times, ranges and crops if an operator loads the video. `ours` have no operator."""
    if ours == columns:
        return
    videos = [column for column in columns if _names_videos(table.rows[column])]
    if set(ours).intersection(videos[:1] or columns):
        return
    cause = f"{table.path}: an operator gets only its cell, so it cannot apply the table's"
    hint = "Leave the operator out; or if the files are cut already, pass columns="
    if has_times:
        raise MetadataError(f"{cause} times. {hint}{{'_start': ...}}, with the column of starts")
    for name in ("frame_range", "crop"):
        if name in table.rows and table.bounds(name, name).notna().any():
            raise MetadataError(f"{cause} {name}. {hint}{{'_{name}': {name!r}}}")


def _names_videos(cells: "pd.Series[Any]") -> bool:
    names = (name for cell in cells.iloc[:_ROWS_TRIED] for name in names_in(cell))
    return any(media.is_a(name, media.VIDEO) for name in names)


def _with_prompts(
    table: Table, root: Folder, default: str | None, with_operators: Collection[str]
) -> Table:
    """Return the table with a column `prompt`, which copies the captions if they have another name."""
    rows, captions = table.rows, layouts.caption_columns(table)
    operated = list(filter(None, map(table.find, with_operators)))
    column = table.find("prompt", *(captions if len(captions) == 1 else ()))
    if column:
        prompts = rows[column]
        if prompts.dtype == TEXT:
            table.captions(column)  # This refuses a caption that is over the limit.
        if prompts.dtype == TEXT and column not in operated and "prompt" not in with_operators:
            if default is not None:
                prompts = prompts[prompts.fillna("").str.strip() != ""]
            hint = (
                "write them, in the table or in a .txt beside each file, or pass default_caption="
            )
            layouts.warn_of_empty(prompts, table.path, hint)
        rows = rows.assign(prompt=rows[column])
    elif default is None:
        _report_absent_prompts(table, root, captions, operated)
    if default is not None:
        cells = rows["prompt"].tolist() if "prompt" in rows else [""] * len(table)
        filled = [default if layouts.is_blank(cell) else cell for cell in cells]
        rows = rows.assign(prompt=pd.Series(filled, index=rows.index))
    return replace(table, rows=rows)


def _report_absent_prompts(
    table: Table, root: Folder, captions: list[str], operated: list[str]
) -> None:
    """Warn if another column may hold the prompts, and refuse if text files may."""
    candidates = captions or [str(name) for name, x in table.rows.items() if _has_sentences(x)]
    if candidates:
        warn(
            f"{table.path} has no column 'prompt', so samples have none; if {candidates[0]!r} is "
            f"it, pass columns={{'prompt': {candidates[0]!r}}}, and else default_caption="
        )
        return
    first_row = table.rows.drop(columns=operated).iloc[0]
    names = (name for cell in first_row for name in names_in(cell) if "://" not in name)
    texts = [f"{x.rpartition('.')[0]}.txt" for x in names if media.is_a(x, (*media.ANY, ".txt"))]
    name = next(compress(texts, root.has(texts)), None)
    if name:
        raise MetadataError(
            f"{table.path} has no column 'prompt', and {name} may hold one. Put the text in that "
            "column; or pass metadata='**/*.mp4' to read the file beside each clip, or "
            "default_caption= to read none"
        )


def _has_sentences(cells: "pd.Series[Any]") -> bool:
    if cells.dtype != TEXT:
        return False
    tried = cells.iloc[:_ROWS_TRIED].str.lower()
    return bool(tried.str.contains(_PROSE).any()) and not tried.str.endswith(media.ANY).any()


def _with_dropout(
    table: Table, operators: dict[str, _Operator], share: float
) -> tuple[dict[str, _Operator], "_Dropout | None"]:
    """Return the operators and a `finish`. A prompt is emptied before an operator tokenizes it."""
    if "prompt" not in table.rows:
        raise check.no_effect("caption_dropout", f"as {table.path} has no column 'prompt'")
    prompts = table.rows["prompt"]
    copied = [x for x in layouts.caption_columns(table) if table.rows[x].equals(prompts)]
    columns = tuple(dict.fromkeys(["prompt", *copied]))
    for column in columns:
        if column in operators:
            return {**operators, column: partial(_drop_before, operators[column], share)}, None
    return operators, _Dropout(columns, share)


@dataclass(frozen=True)
class _Dropout:
    columns: tuple[str, ...]
    """`prompt`, and any column that it is a copy of."""
    share: float
    ignores_clips = reads_only_cells = True

    def __call__(self, sample: dict[str, Any], row: Row, rng: np.random.Generator) -> Any:
        return sample | dict.fromkeys(self.columns, "") if rng.random() < self.share else sample


def _drop_before(operator: _Operator, share: float, cell: Any) -> Any:
    # The global generators are seeded for each call of an operator.
    return operator("" if random.random() < share else cell)


@dataclass(frozen=True)
class _UnlessEmpty:
    operator: _Operator
    skips_empty = True

    def __call__(self, cell: Any) -> Any:
        return self.operator(cell)


def _cached(allow_pickle: bool, sample: Any, row: Row, rng: np.random.Generator) -> Any:
    return ops.LoadTorchPickle(allow_pickle=allow_pickle)(row["path"])
