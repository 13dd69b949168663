"""Finds a dataset's table, and reads captions from it or from the text files beside the media."""

from collections.abc import Collection
from typing import Any

import pandas as pd

from zoo._labels import Labels, is_table
from zoo.datasets import _finding
from zoo_core import MetadataError
from zoo_core._errors import RootError, warn
from zoo_plugins import _media
from zoo_plugins import _storage as storage
from zoo_plugins.labels._text import read_text

_TEXT = (".txt", ".list", ".lst")


def find_table(root: str, other_than: Collection[str] = ()) -> str | None:
    """The one table in `root`, or the `metadata` file of one of its splits."""
    folders, files = storage.listing(root)
    owners = {storage.stem(name) for name in files if _media.is_a(name, _media.ANY)}
    # A downloader leaves `00000.parquet` and `00000_stats.json` beside each folder of clips.
    owners |= {name + end for name in folders if name.isdecimal() for end in ("", "_stats")}
    tables = [
        name
        for name in filter(is_table, files)
        if storage.stem(name) not in owners
        and (_is_metadata(name) or not _media.is_a(name, _TEXT))
        and storage.join(root, name) not in other_than
    ]
    if not tables:
        splits = [name for name in folders if name.lower() in _finding.SPLITS]
        inside = (f"{s}/{n}" for s in splits for n in storage.listing(storage.join(root, s)).files)
        tables = [name for name in inside if is_table(name) and _is_metadata(name)]
        tables = [name for name in tables if name.lower().startswith("train")] or tables
    if len(tables) > 1:
        raise RootError(
            f"{root} has several tables: {', '.join(tables)}; choose one with metadata="
        )
    return storage.join(root, tables[0]) if tables else None


def _is_metadata(name: str) -> bool:
    return storage.stem(name).lower() == "metadata"


def sidecar_of(name: str) -> str:
    return name.rpartition(".")[0] + ".txt"


def sidecars(root: str, media: list[str], files: list[str]) -> list[str | None]:
    """The text of the `.txt` beside each media file, or `None` where there is none."""
    texts = {sidecar_of(name): name for name in files if name.lower().endswith(".txt")}
    names = [texts.get(sidecar_of(name)) for name in media]
    return [name and read_text(storage.join(root, name)).strip() for name in names]


def from_column(table: Labels, *names: str) -> "pd.Series[Any]":
    """Strings, or if any row has several captions, lists of strings."""
    cells = table.column(*names)
    if cells.dtype != object:
        return cells.astype("str").fillna("")
    return table.parsed(str(cells.name), _as_list)


def _as_list(cell: Any) -> list[str]:
    items = cell if isinstance(cell, list) else [cell]
    if any(isinstance(item, list | dict) for item in items):
        raise ValueError(f"a caption must be a string or a list of strings, not {cell!r}")
    return [str(item) for item in items if item is not None]


def warn_of_empty(captions: "pd.Series[Any]", source: str) -> None:
    texts = captions.map("".join) if captions.dtype == object else captions
    if count := int((texts.str.strip() == "").sum()):
        warn(f"{source}: {count:,} of {len(captions):,} captions are empty")


def no_sidecar(root: str, names: list[str]) -> MetadataError:
    others = f", nor do {len(names) - 1:,} others" if len(names) > 1 else ""
    return MetadataError(
        f"{storage.join(root, sidecar_of(names[0]))} does not exist{others}. Without a table, each "
        "video needs its caption in a .txt of the same name; metadata= names a table"
    )
