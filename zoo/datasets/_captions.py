"""Finds a dataset's table, and reads captions from it or from the text files beside the media."""

import json
import re
from collections.abc import Collection
from typing import Any

import pandas as pd

from zoo._labels import Labels, is_table
from zoo._media import TENSORS
from zoo.datasets import _finding
from zoo_core import MetadataError
from zoo_core._errors import RootError, warn
from zoo_plugins import _media
from zoo_plugins import _storage as storage
from zoo_plugins._strings import TEXT
from zoo_plugins.labels._cells import PATH_COLUMNS
from zoo_plugins.labels._text import read_text

_TEXT = (".txt", ".list", ".lst")
_BYTES_TRIED = 1 << 16
_TELLING_COLUMNS = (*PATH_COLUMNS, "videoid", "prompt", "caption")


def find_table(root: str, other_than: Collection[str] = ()) -> str | None:
    """The one table of samples in `root`, or the `metadata` file of one of its splits."""
    folders, files = storage.listing(root)
    names = tables_among([*files, *(f"{name}/" for name in folders)])
    if found := only_candidate(root, names, other_than):
        return found
    splits = [name for name in folders if name.lower() in _finding.SPLITS]
    inside = (f"{s}/{n}" for s in splits for n in storage.listing(storage.join(root, s)).files)
    names = [name for name in inside if is_table(name) and is_metadata(name)]
    training = [name for name in names if name.lower().startswith("train")]
    return only_candidate(root, training or names, other_than)


def tables_among(names: list[str]) -> list[str]:
    """The tables that do not belong to one media file or one folder. A folder's name has a slash."""
    owners = {name.rpartition(".")[0] for name in names if _media.is_a(name, _media.ANY)}
    # A downloader leaves `00000.parquet` and `00000_stats.json` beside each folder of clips.
    folders = {name.rpartition("/")[0] for name in names}
    shards = (name for name in folders if name.rpartition("/")[2].isdecimal())
    owners |= {name + end for name in shards for end in ("", "_stats")}
    return [name for name in names if name.rpartition(".")[0] not in owners and is_table(name)]


def only_candidate(root: str, names: list[str], other_than: Collection[str]) -> str | None:
    paths = {name: storage.join(root, name) for name in names}
    found = [
        name for name, path in paths.items() if path not in other_than and _is_of_samples(path)
    ]
    if len(found) > 1:
        more = f" and {len(found) - 8:,} more" if len(found) > 8 else ""
        raise RootError(
            f"{root} has several tables: {', '.join(found[:8])}{more}; choose one with metadata="
        )
    return paths[found[0]] if found else None


def _is_of_samples(path: str) -> bool:
    """Tells a table of samples from the settings, statistics and notes that lie beside one."""
    if is_metadata(path) or _media.is_a(path, (".parquet",)):
        return True
    endings = {*_media.ANY, *_finding.video_extensions(), *TENSORS}
    file_name = rf"(?:{'|'.join(map(re.escape, endings))})\b"
    try:
        with storage.open_binary(path) as file:
            head = file.read(_BYTES_TRIED).replace(b"\0", b"").decode("latin-1").lower()
        if _media.is_a(path, _TEXT):
            return bool(re.match(rf"\s*+[^\t\n]+{file_name} *\t", head))
        if re.search(rf"{file_name}|\bvideoid\b", head) and not _is_one_object(path, head):
            return True  # Even if it is damaged: reading it then says where.
        return read_table(path).find(*_TELLING_COLUMNS) is not None
    except MetadataError:
        return False
    except OSError:
        return True


def read_table(path: str) -> Labels:
    """A JSON object from file names to captions gives the columns `video` and `prompt`."""
    table = Labels.read(path)
    is_mapping = list(table.rows.columns) == ["key", "value"] and len(table)
    if is_mapping and _media.is_a(str(table.rows["key"].iloc[0]), _media.ANY):
        return Labels(path, table.rows.set_axis(["video", "prompt"], axis=1))
    return table


def _is_one_object(path: str, head: str) -> bool:
    try:
        return _media.is_a(path, (".json",)) and isinstance(json.loads(head), dict)
    except (ValueError, RecursionError):
        return False


def is_metadata(name: str) -> bool:
    return storage.stem(name).lower() == "metadata"


def sidecar_of(name: str) -> str:
    return name.rpartition(".")[0] + ".txt"


def sidecars(root: str, media: list[str], files: list[str]) -> list[str | None]:
    """The text of the `.txt` beside each media file, or `None` where there is none."""
    texts = {sidecar_of(name): name for name in files if name.lower().endswith(".txt")}
    names = [texts.get(sidecar_of(name)) for name in media]
    found = iter(storage.each(read_text, [storage.join(root, name) for name in names if name]))
    return [name and next(found).strip() for name in names]


def from_column(table: Labels, *names: str) -> "pd.Series[Any]":
    """Strings, or if any row has several captions, lists of strings."""
    cells = table.column(*names)
    if cells.dtype != object:
        return cells.astype(TEXT).fillna("")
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


def no_sidecar(root: str, name: str) -> str:
    return (
        f"{storage.join(root, sidecar_of(name))} does not exist. Without a table, each video needs "
        "its caption in a .txt of the same name; metadata= names a table"
    )
