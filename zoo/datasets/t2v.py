"""Captioned videos for text-to-video training, with Open-Sora-Plan's and Latte's preprocessing."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Annotated, Any

import pandas as pd

from zoo import MetadataError, OptionError, Recipe, layouts
from zoo.layouts import Captioned, Folder, Found, Metadata, Policy, Table
from zoo_kit import check
from zoo_kit.files import PathLike
from zoo_kit.tables import PATH_COLUMNS, TEXT

_FRAME_RANGES = ("frame_idx", "cut")
_TAKEN = ["path", "video", "caption", "frame_indices", "index", "replaced", "time_range"]
_TAKEN += ["frame_range", "crop", "input_ids", "attention_mask"]


@layouts.options(clip=Captioned())
def t2v(
    root: str,
    *,
    clip: Captioned,
    metadata: Annotated[Metadata | None, "the table of captions; by default found in root"] = None,
    split: Annotated[str | None, "by default train, if each split has a table or shards"] = None,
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
    folder = Folder(root)
    policy = Policy(
        captions=("path", "prompt"), accepts=_is_complete, default_split="train", strict=True
    )
    if image_metadata is not None:
        policy = replace(policy, ignored=[folder.option_file("image_metadata", image_metadata)])
    found = layouts.discover(folder, policy, metadata=metadata, split=split)
    if found is None:
        raise folder.not_found(t2v, "no table of captions and no videos")
    table = _rows(found, "video") if found.has_table else _rows_of_files(found)
    kept = _kept(found.table if found.has_table else None, keep)
    table = table.assign(**kept, **found.hidden_columns)

    theirs, lists = None, {}
    if found.has_table:
        theirs = found.table.rows
        if theirs.index.has_duplicates:  # All rows of a JSON array may be on one line.
            table, theirs = table.reset_index(drop=True), theirs.reset_index(drop=True)
        times = layouts.time_ranges(found.table, *_FRAME_RANGES, several=True)
        lists = {_caption_column(found.table): "caption"}
        if times is not None:
            table = _with_times(table, found.table, times)
            lists[str(times.name)] = "time_range"
        lists = {name: ours for name, ours in lists.items() if name in theirs and name not in kept}
    images = None
    if image_metadata is not None and clip.num_images:
        of_images = layouts.discover(folder, policy, metadata=image_metadata)
        images = None if of_images is None else _rows(of_images, "image")
    role = "val" if found.is_evaluation else "train"
    return clip.recipe(
        table,
        "train" if clip.augment else role,
        user_table=theirs,
        time_range="time_range" if "time_range" in table else None,
        may_be_cut=True,
        facts={"split": role, "kept": list(kept), "split_lists": lists},
        held_out=layouts.held_out,
        still_table=images,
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
    found = None if theirs is None else Table(root, theirs)
    return clip.recipe(table.assign(**_kept(found, keep)), held_out=layouts.held_out, **stored)


def _kept(found: Table | None, keep: Sequence[str] | None) -> dict[str, "pd.Series[Any]"]:
    """Return the columns of `keep`. One with the name of one of our keys gets a final underscore."""
    names = [keep] if isinstance(keep, str) else keep or []
    if not isinstance(names, list | tuple) or not all(isinstance(name, str) for name in names):
        raise OptionError(f"keep must be a list of columns, not {keep!r}")
    if found is None:
        if names:
            raise check.no_effect("keep", "where the captions are in no table")
        return {}
    return {f"{name}_" if name in _TAKEN else name: found.column(name) for name in names}


def _is_complete(table: Table) -> bool:
    """Return whether a table has both paths and captions."""
    try:
        _caption_column(table)
        return bool(table.find(*PATH_COLUMNS) or layouts.path_column(table, "video"))
    except MetadataError:
        return False


def _rows_of_files(found: Found) -> pd.DataFrame:
    """Return the videos with the captions in their files. One that has no such file is faulty."""
    rows = found.table.rows
    lacks_a_file = rows["caption"].isna()
    if not lacks_a_file.any():
        layouts.warn_of_empty(rows["caption"], found.root.path)
        return rows
    stems = found.root.locate_all(rows["path"]).str.replace(r"\.[^./]*$", "", regex=True)
    faults = stems + (
        ".txt does not exist. Without a table, each video needs its caption in a .txt of the "
        "same name; metadata= names a table"
    )
    return rows.fillna("").assign(_fault=faults.where(lacks_a_file, ""))


def _rows(found: Found, kind: str) -> pd.DataFrame:
    table = found.table
    paths = found.root.locate_all(found.locate(_paths(table, kind), kind))
    captions = table.captions(_caption_column(table))
    layouts.warn_of_empty(captions, table.path)
    cuts = layouts.cuts(table, *_FRAME_RANGES, timed=True)
    return pd.DataFrame({"path": paths, "caption": captions, **cuts})


def _with_times(rows: pd.DataFrame, table: Table, times: "pd.Series[Any]") -> pd.DataFrame:
    """Add `time_range`. A row with several, as in Panda-70M, becomes a row for each caption."""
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


def _caption_column(table: Table) -> str:
    found = layouts.caption_columns(table)
    if len(found) > 1 and not table.find("videoid"):
        raise MetadataError(
            f"{table.path}: the columns {', '.join(found)} could each be the caption; "
            f"choose one, as in columns={{'caption': {found[0]!r}}}"
        )
    return found[0] if len(found) == 1 else str(table.column("caption", "name").name)


def _paths(table: Table, kind: str) -> "pd.Series[str]":
    """Return the cells that name the files. A row with no video may have an image in its place."""
    column, images = layouts.path_column(table, kind), table.find("image", "image_path")
    if kind == "video" and images not in (None, column):
        cells = table.rows[column].astype(TEXT).fillna("")
        if (cells == "").any():
            cells = cells.where(cells != "", table.rows[images].astype(TEXT))
            table = Table(table.path, cells.to_frame())
    return table.text(column)
