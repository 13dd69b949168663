"""Captions: from a table, or from the text files beside the media."""

import re
import unicodedata
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import Any

import pandas as pd

from zoo.layouts._caption_lists import file_ending, read_lines
from zoo.layouts._folder import Folder, are_numbered, clips
from zoo.layouts._table import Table
from zoo_core import MetadataError, ZooWarning
from zoo_kit import files, limits, media, text
from zoo_kit.errors import warn
from zoo_kit.tables import TEXT

_SIDECARS = (".txt", ".caption", ".prompt")
_NAMES = ("captions", "caption", "prompts", "prompt", "texts", "text")
"""The names of a folder of captions, and of a caption file inside a folder of frames."""


class EmptyCaptions(ZooWarning):
    """The warning about empty captions. `check` silences it, and lists the rows instead."""


def read_captions(path: str, columns: Sequence[str]) -> Table:
    """Read any table. The columns of a `.txt` with no header are `columns`, then `prompt`."""
    if media.is_a(path, (".txt", ".list", ".lst")):
        return read_lines(path, list(columns))
    table = Table.read(path)
    rows, names = table.rows, list(table.rows.columns)
    if names[:1] == ["key"] and len(table) and media.is_a(str(rows["key"].iloc[0]), media.ANY):
        if names == ["key", "value"]:  # A JSON object from file names to captions.
            return Table(path, rows.set_axis(["video", "prompt"], axis=1))
    elif not table.has_header and "label" in rows and rows["label"].dtype == TEXT:
        return Table(path, rows.assign(prompt=rows["label"]))
    return table


def sidecars(root: Folder, names: list[str]) -> list[str | None]:
    """Return the name of the caption file of each file or folder of frames, or `None`."""
    walk = root.walk()
    are_files = set(walk)
    usual = [f"{name.rpartition('.')[0]}.txt" for name in names]
    if are_files.issuperset(usual) and are_files.issuperset(names):
        return list(usual)
    texts = {_key(name): name for name in walk if media.is_a(name, _SIDECARS)}

    def places(name: str) -> Iterator[str]:
        stem = name.rpartition(".")[0] if name in are_files else name
        yield from (stem, name)
        if name not in are_files:
            yield from (f"{name}/{inner}" for inner in _NAMES)
        *above, last = stem.split("/")
        for folder in _NAMES:
            yield "/".join([*above, folder, last])
            yield from (
                "/".join([*above[:at], folder, *above[at + 1 :], last]) for at in range(len(above))
            )

    def sidecar(name: str) -> str | None:
        keys = (_key(place + ending) for place in places(name) for ending in _SIDECARS)
        return next((texts[key] for key in keys if key in texts), None)

    return [sidecar(name) for name in names] if texts else [None] * len(names)


def _key(name: str) -> str:
    stem, _, ending = unicodedata.normalize("NFC", name).rpartition(".")
    return f"{stem}.{ending.lower()}"


def sidecar_captions(root: Folder, names: list[str]) -> list[str | None]:
    """Return the text of each clip's caption file, or `None` where there is none."""
    return read_caption_files(root, sidecars(root, names))


def read_caption_files(root: Folder, found: list[str | None]) -> list[str | None]:
    texts = iter(files.each(_caption, [root.locate(name) for name in found if name]))
    return [name and next(texts) for name in found]


def _caption(path: str) -> str:
    caption = text.read_text(path).strip()
    if len(caption) > limits.max_caption_characters():
        raise MetadataError(f"{path}: {limits.long_caption()}")
    return caption


def captioned_folders(root: Folder) -> list[str]:
    """Return the folders of numbered frames that have one caption for all, and none for a single frame."""
    walk = root.walk()
    frames: dict[str, list[str]] = {}
    for name in walk:
        if media.is_a(name, media.STILL):
            frames.setdefault(name.rpartition("/")[0], []).append(name)
    if not frames:
        return []
    folders = [name for name in clips(walk) if name in frames and are_numbered(frames[name])]
    folders = [name for name, found in zip(folders, sidecars(root, folders)) if found]
    own = iter(sidecars(root, [frame for name in folders for frame in frames[name]]))
    folders = [name for name in folders if not any(list(islice(own, len(frames[name]))))]
    # `train.txt` beside `train/` is more likely a list of its files.
    listed = re.compile(rf"[^\n]*{file_ending()}", re.IGNORECASE)
    return [
        x
        for x, caption in zip(folders, sidecar_captions(root, folders))
        if not listed.match(caption or "")
    ]


def warn_of_empty(captions: "pd.Series[Any]", source: str, hint: str = "") -> None:
    texts = captions if captions.dtype == TEXT else captions.map("".join).astype(TEXT)
    tried = [caption for caption in texts.iloc[:100] if caption]
    if tried and all(media.is_a(caption, _SIDECARS) for caption in tried):
        raise MetadataError(
            f"{source}: its captions, such as {tried[0]!r}, are names of files; put their text in "
            "the table, or pass metadata='**/*.mp4' to read the file beside each clip"
        )
    count = int((texts.str.strip() == "").sum())
    if count:
        message = f"{source}: {count:,} of {len(captions):,} captions are empty"
        warn(f"{message}; {hint}" if hint else message, EmptyCaptions)
