"""Captioned videos for text-to-video training, with Open-Sora-Plan's and Latte's preprocessing."""

from collections.abc import Sequence
from itertools import compress
from typing import Annotated, Any

import pandas as pd

from zoo import MetadataError, OptionError, Recipe, layouts
from zoo.layouts import Captioned, Folder, Metadata, Table
from zoo_kit import check, files
from zoo_kit.files import PathLike
from zoo_kit.tables import PATH_COLUMNS, TEXT

_COLUMNS = ("path", "prompt")
"""Of a `.txt` with no header."""
_FRAME_RANGES = ("frame_idx", "cut")
_TAKEN = ["path", "video", "caption", "frame_indices", "index", "replaced", "time_range"]
_TAKEN += ["frame_range", "crop", "input_ids", "attention_mask"]


@layouts.options(clip=Captioned())
def t2v(
    root: str,
    *,
    clip: Captioned,
    metadata: Annotated[Metadata | None, "the table of captions; by default found in root"] = None,
    keep: Annotated[Sequence[str] | None, "other columns to pass through"] = None,
    image_metadata: Annotated[PathLike | None, "a table for num_images; else the clip"] = None,
) -> Recipe:
    """Videos with captions, from a table or from text files beside them.

    Layouts:
        Open-Sora-Plan:  a JSON array of path and cap; optionally frame_idx or cut, and crop
        WebVid:          a CSV of videoid, page_dir, name; videos/<page_dir>/<videoid>.mp4
        OpenVid-1M:      a CSV of video, caption; the files in video/, or in its zips
        Panda-70M:       a CSV of path, and lists in timestamp and caption; a row for each range
        Hugging Face:    metadata.csv, .jsonl or .parquet of file_name, text; also in <split>/
        DiffSynth:       metadata.csv, .json or .jsonl of video, prompt
        CogVideoX:       videos.txt and prompts.txt, matched by line
        shards:          WebDataset tars of clip.mp4 and clip.txt, or Parquet that holds the videos
        no table:        clip.mp4, or a folder of frames, beside clip.txt

    Sample:
        video           float32 (C, T + num_images, H, W), in [-1, 1]
        caption         the cleaned caption
        input_ids       with a tokenizer: int64 (max_length,), or (1 + num_images, max_length)
        attention_mask  likewise
        those of keep

    Get the data: bring your own, or see https://huggingface.co/datasets/nkp37/OpenVid-1M
    """
    folder, stills = Folder(root), []
    if image_metadata is not None:
        stills = [folder.option_file("image_metadata", image_metadata)]
    found = _clips(folder, metadata, stills)
    table = _rows(folder, found, "video") if isinstance(found, Table) else found
    kept = _kept(found, keep)
    table = table.assign(**kept)
    theirs, lists = None, {}
    if isinstance(found, Table):
        theirs = found.rows
        if theirs.index.has_duplicates:  # All rows of a JSON array may be on one line.
            table, theirs = table.reset_index(drop=True), theirs.reset_index(drop=True)
        times = layouts.time_ranges(found, *_FRAME_RANGES, several=True)
        lists = {_caption_column(found): "caption"}
        if times is not None:
            table = _with_times(table, found, times)
            lists[str(times.name)] = "time_range"
        lists = {name: ours for name, ours in lists.items() if name in theirs and name not in kept}
    source = found if isinstance(found, Table) else Table(folder.path, found)
    split = "val" if layouts.is_evaluation(folder, source) else "train"
    return clip.recipe(
        table,
        "train" if clip.augment else split,
        user_table=theirs,
        time_range="time_range" if "time_range" in table else None,
        may_be_cut=True,
        facts={"split": split, "kept": list(kept), "split_lists": lists},
        held_out=layouts.held_out,
        still_table=_rows(folder, _read(*stills), "image") if stills and clip.num_images else None,
        unused={} if clip.num_images else {"image_metadata": "with num_images=0"},
    )


@layouts.from_rows(t2v)
def _from_rows(
    stored: dict[str, Any], root: str, clip: Captioned, keep: Sequence[str] | None
) -> Recipe:
    table, theirs = stored.pop("table").drop(columns=stored.pop("kept")), stored["user_table"]
    del stored["split_lists"]
    if clip.augment:
        stored["split"] = "train"
    found = table if theirs is None else Table(root, theirs)
    return clip.recipe(table.assign(**_kept(found, keep)), held_out=layouts.held_out, **stored)


def _kept(found: Table | pd.DataFrame, keep: Sequence[str] | None) -> dict[str, "pd.Series[Any]"]:
    """A column with the name of one of our keys gets an underscore at its end."""
    names = [keep] if isinstance(keep, str) else keep or []
    if not isinstance(names, list | tuple) or not all(isinstance(name, str) for name in names):
        raise OptionError(f"keep must be a list of columns, not {keep!r}")
    if not isinstance(found, Table):
        if names:
            raise check.no_effect("keep", "where the captions are in no table")
        return {}
    return {name + "_" * (name in _TAKEN): found.column(name) for name in names}


def _read(path: str) -> Table:
    return layouts.read_captions(path, _COLUMNS)


def _clips(root: Folder, metadata: Metadata | None, stills: list[str]) -> Table | pd.DataFrame:
    """The user's table, or else rows from the files and the captions beside them."""
    if metadata is not None:
        return layouts.read_metadata(root, metadata, _COLUMNS)
    if (shards := layouts.read_shards(root)) is not None:
        return shards
    of_numbers = []
    if found := layouts.find_table(root, other_than=stills):
        table = _read(found)
        if _is_complete(table) or files.stem(found).lower() == "metadata":
            return table
        if sum(table.rows.dtypes == TEXT) < 2:  # Scores, say. They hold no captions to miss.
            of_numbers = [files.name(found)]
    walk = root.walk()
    videos = [*layouts.videos(walk), *layouts.captioned_folders(root)]
    moving = layouts.animations(root, walk)
    # A picture that moves is a clip if it has a caption, and may else be only a preview.
    videos += compress(moving, (x is not None for x in layouts.sidecar_captions(root, moving)))
    videos.sort()
    captions = layouts.sidecar_captions(root, videos)
    # With no captions beside the videos, the table is deeper, or lacks a column and will say so.
    has_none = all(caption is None for caption in captions)
    if has_none and (found := found or layouts.find_table(root, other_than=stills, deep=True)):
        return _read(found)
    if not videos:
        raise root.not_found(t2v, "no table of captions and no videos")
    if not stills:
        layouts.warn_of_passed_over(root, videos + of_numbers, "metadata=")
    clips = pd.DataFrame({"path": videos, "caption": [caption or "" for caption in captions]})
    if None not in captions:
        layouts.warn_of_empty(clips["caption"], root.path)
        return clips
    fault = (
        "{}.txt does not exist. Without a table, each video needs its caption in a .txt of the "
        "same name; metadata= names a table"
    )
    stems = (root.locate(name.rpartition(".")[0]) for name in videos)
    return clips.assign(_fault=[fault.format(x) * (c is None) for x, c in zip(stems, captions)])


def _is_complete(table: Table) -> bool:
    try:
        _caption_column(table), _paths(table, "video")
    except MetadataError:
        return bool(table.find("caption", "prompt", "text") and table.find(*PATH_COLUMNS))
    return True


def _rows(root: Folder, table: Table, kind: str) -> pd.DataFrame:
    table.require_rows()
    paths = pd.concat([_located(root, part, kind) for part in table.parts()])
    captions = table.captions(_caption_column(table))
    layouts.warn_of_empty(captions, table.path)
    cuts = layouts.cuts(table, *_FRAME_RANGES, timed=True)
    return pd.DataFrame({"path": paths, "caption": captions, **cuts})


def _with_times(rows: pd.DataFrame, table: Table, times: "pd.Series[Any]") -> pd.DataFrame:
    """A row with a list of time ranges, as in Panda-70M, becomes a row for each, with its caption."""
    ranges = [cell if cell and not isinstance(cell[0], float) else [cell] for cell in times]
    if all(len(cell) == 1 for cell in ranges):
        return rows.assign(time_range=times)
    captions = []
    for position, (cell, caption) in enumerate(zip(ranges, rows["caption"])):
        texts = caption if isinstance(caption, list) else [caption]
        if len(cell) == 1:
            captions.append([texts])
        elif len(cell) == len(texts):
            captions.append([[text] for text in texts])
        else:
            cause = f"it has {len(cell)} time ranges and {len(texts)} caption(s), not one for each"
            raise table.error(position, cause)
    lists: dict[str, Any] = {"time_range": ranges, "caption": captions}
    return rows.assign(**lists).explode(list(lists))


def _located(root: Folder, table: Table, kind: str) -> "pd.Series[str]":
    paths = _paths(table, kind)
    bases = [root / "videos"] if table.find("videoid") else []
    bases += [root, table.folder(root), root / f"{kind}s", root / kind]
    return (layouts.best_folder(bases, paths) or bases[0]).locate_all(paths)


def _caption_column(table: Table) -> str:
    found = layouts.caption_columns(table)
    if len(found) > 1 and not table.find("videoid"):
        raise MetadataError(
            f"{table.path}: the columns {', '.join(found)} could each be the caption; "
            f"choose one, as in columns={{'caption': {found[0]!r}}}"
        )
    return found[0] if len(found) == 1 else str(table.column("caption", "name").name)


def _paths(table: Table, kind: str) -> "pd.Series[str]":
    if table.find("videoid") and not table.find(kind, f"{kind}_path", *PATH_COLUMNS):
        folders = table.text("page_dir") + "/" if table.find("page_dir") else ""
        return folders + table.text("videoid") + ".mp4"
    column, stills = layouts.path_column(table, kind), table.find("image", "image_path")
    if kind == "video" and stills not in (None, column):  # A row may have a still and no video.
        cells = table.rows[column].astype(TEXT).fillna("")
        cells = (
            cells.where(cells != "", table.rows[stills].astype(TEXT))
            if (cells == "").any()
            else table.rows[column]
        )
        table = Table(table.path, cells.to_frame())
    return table.text(column)
