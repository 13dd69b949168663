"""Conversations about videos and images, in the forms that video-language trainers read."""

from functools import partial, reduce
from itertools import filterfalse
from typing import Annotated, Any

import numpy as np
import pandas as pd

from zoo import Recipe, layouts
from zoo.layouts import Chat, Folder, Found, Metadata, Policy, Table
from zoo_kit import files, media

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

Members = dict[str, dict[str, list[str]]]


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
    locate = partial(_located, found)
    if table.member_columns is not None:
        members = _members(table)
        rows = _with_members(rows.drop(columns="path"), members)
        locate = partial(_in_shard, found.root, members)
    return clip.recipe(
        Table(table.path, rows.assign(**found.hidden_columns)),
        locate,
        train=not found.is_evaluation,
        held_out=layouts.held_out,
        facts={"train": not found.is_evaluation},
    )


@layouts.from_rows(chat)
def _from_rows(stored: dict[str, Any], clip: Chat) -> Recipe:
    facts = {"train": stored["train"]}
    return clip.restored(stored["table"], held_out=layouts.held_out, facts=facts, **facts)


def _has_turns(table: Table) -> bool:
    return bool(table.find(*_TURNS))


def _first_filled(cells: "pd.Series[Any]", others: "pd.Series[Any]") -> "pd.Series[Any]":
    """Join two spellings of a column, as rows of several forms may be in one table."""
    pairs = zip(cells.tolist(), others.tolist())
    filled = [other if layouts.is_blank(cell) else cell for cell, other in pairs]
    return pd.Series(filled, cells.index, dtype=object)


def _members(table: Table) -> Members:
    """Return for each row of WebDataset shards its media files, by the column of their kind."""
    members: Members = {}
    for row, *paths in table.rows[table.member_columns].itertuples():
        members[row] = {"videos": [], "images": [], "audios": []}
        for path in layouts.names_in(paths):
            if path.endswith("*") or media.is_a(path, media.ANY):  # A star stands for frames.
                members[row][_column_for(path)].append(path)
    return members


def _with_members(rows: pd.DataFrame, members: Members) -> pd.DataFrame:
    """Give a shard's row all its members as files, unless its JSON names files or has parts."""
    columns: dict[str, list[Any]] = {"videos": [], "images": [], "audios": []}
    for label, row in zip(rows.index, rows.to_dict("records")):
        turns = row["messages"] if isinstance(row["messages"], list) else []
        has_parts = any(isinstance(x, dict) and isinstance(x.get("content"), list) for x in turns)
        is_named = has_parts or not all(layouts.is_blank(row.get(name)) for name in columns)
        for name, cells in columns.items():
            cells.append(row.get(name) if is_named else members[label][name])
    lists = {name: pd.Series(cells, rows.index, dtype=object) for name, cells in columns.items()}
    return rows.assign(**lists)


def _in_shard(
    root: Folder, members: Members, names: "pd.Series[str]", kind: str
) -> "pd.Series[str]":
    """Return the member with each name, or else the row's next unnamed one, as packing renames."""
    paths = [
        files.join(files.parent(root.locate(row)), files.name(name))
        for row, name in zip(names.index, names)
    ]
    named = set(paths)
    unused = {
        row: filterfalse(named.__contains__, map(root.locate, members[row][f"{kind}s"]))
        for row in names.index
    }
    for position in np.flatnonzero(np.logical_not(root.has(paths))).tolist():
        paths[position] = next(unused[names.index[position]], paths[position])
    return pd.Series(paths, names.index, dtype=names.dtype)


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
