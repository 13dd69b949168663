"""Conversations about videos and images, in the forms that video-language trainers read."""

from functools import partial, reduce
from typing import Annotated, Any

import numpy as np
import pandas as pd

from zoo import Recipe, layouts
from zoo.layouts import Chat, Folder, Found, Metadata, Policy, Table
from zoo_kit import media

_TURNS = ("messages", "conversations", "conversation")
_SPELLINGS = {
    "messages": _TURNS,
    "videos": ("videos", "video", "json_video"),
    "images": ("images", "image", "json_image"),
    "audios": ("audios", "audio"),
    "_system": ("system", "system_prompt"),
}
"""In a shard, the keys of the JSON that name a file have `json_` in front."""
_NAMES_TRIED = 1000


@layouts.options(clip=Chat())
def chat(
    root: str,
    *,
    clip: Chat,
    metadata: Annotated[Metadata | None, "the table; by default the one in root"] = None,
    split: Annotated[str | None, "by default train, if each split has a table or shards"] = None,
) -> Recipe:
    """Conversations with any number of videos, images and audio files, for video-language models.

    Layouts:
        LLaVA, Qwen:         conversations of from and value, with video or image
        ShareGPT, ms-swift:  messages of role and content, with videos, images and audios
        parts:               messages whose content is a list of parts that name their media
        shards:              WebDataset tars of clip.mp4 and clip.json, or Parquet with the media

    Sample:
        messages        turns of role and content, as a chat template of transformers takes them
        videos          a list of uint8 (T, C, H, W), each at its own size
        images          a list of uint8 (C, H, W)
        audios          if the row has any: a list of mono float32 at 16 kHz
        timestamps      for each video, its frames' seconds from the start of its segment
        video_metadata  for each video, what a processor needs to arrive at those times
        the other columns

    Get the data: bring your own, or see https://huggingface.co/datasets/lmms-lab/LLaVA-Video-178K
    """
    folder = Folder(root)
    policy = Policy(accepts=_has_turns, default_split="train", strict=True, optional_media=True)
    found = layouts.discover(folder, policy, metadata=metadata, split=split)
    if found is None or not (found.has_table or found.table.member_columns):
        raise folder.not_found(chat, "no table of conversations")
    table = found.table
    table.column(*_TURNS)
    rows = table.rows
    for name, spellings in _SPELLINGS.items():
        columns = list(dict.fromkeys(filter(None, map(table.find, spellings))))
        if columns:
            cells = reduce(_first_filled, (table.rows[column] for column in columns))
            rows = rows.drop(columns=columns).assign(**{name: cells})
    if table.member_columns is not None:
        members = {name: table.rows[name] for name in table.member_columns}
        rows = _with_members(rows.assign(**members), table.member_columns)
    return clip.recipe(
        Table(table.path, rows.assign(**found.hidden_columns)),
        partial(_located, found),
        train=not found.is_evaluation,
        held_out=layouts.held_out,
    )


def _has_turns(table: Table) -> bool:
    return bool(table.find(*_TURNS))


def _first_filled(cells: "pd.Series[Any]", others: "pd.Series[Any]") -> "pd.Series[Any]":
    """Join two spellings of a column, as rows of several forms may be in one table."""
    pairs = zip(cells.tolist(), others.tolist())
    filled = [other if layouts.is_blank(cell) else cell for cell, other in pairs]
    return pd.Series(filled, cells.index, dtype=object)


def _with_members(rows: pd.DataFrame, members: list[str]) -> pd.DataFrame:
    """In a WebDataset shard, a row's files are its members, whatever its JSON calls them.

    The main member always counts. Another, which may be a thumbnail, does if the JSON has its kind.
    """
    columns: dict[str, list[list[str]]] = {"videos": [], "images": [], "audios": []}
    for row in rows.to_dict("records"):
        for cells in columns.values():
            cells.append([])
        for member in members:
            path = row.get(member)
            if not (layouts.is_blank(path) or media.is_a(str(path), (".json",))):
                name = _column_for(str(path))
                if member == "path" or not layouts.is_blank(row.get(name)):
                    columns[name][-1].append(str(path))
    lists = {name: pd.Series(cells, rows.index, dtype=object) for name, cells in columns.items()}
    return rows.drop(columns="path").assign(**lists)


def _column_for(path: str) -> str:
    if media.is_a(path, media.STILL):
        return "images"
    return "audios" if media.is_a(path, media.SOUND) else "videos"


def _located(found: Found, names: "pd.Series[str]", kind: str) -> "pd.Series[str]":
    """Return the paths of names. A table may be a blend of sets, whose files are in several places."""
    paths = found.root.locate_all(found.locate(names, kind))
    if all(found.root.has(paths.iloc[:: len(paths) // _NAMES_TRIED + 1])):
        return paths
    is_absent = np.logical_not(found.root.has(paths))
    if is_absent.all():
        return paths
    merged = paths.to_numpy(object, copy=True)
    merged[is_absent] = _located(found, names[is_absent], kind).to_numpy(object)
    return pd.Series(merged, paths.index, dtype=paths.dtype)
