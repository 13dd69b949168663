"""Finds a dataset's table of captions, or the text files beside its media."""

import json
import re
from collections.abc import Collection, Sequence
from typing import Any

import pandas as pd

from zoo.layouts._folder import Folder, some_of, video_extensions
from zoo.layouts._splits import SPLITS
from zoo.layouts._table import Table, is_table
from zoo_core import MetadataError, ZooWarning
from zoo_kit import files, media, tables, text
from zoo_kit.errors import RootError, warn

_TEXT = (".txt", ".list", ".lst")
_BYTES_TRIED = 1 << 16
_TELLING_COLUMNS = (*tables.PATH_COLUMNS, "videoid", "prompt", "caption")


class EmptyCaptions(ZooWarning):
    """`check` silences this one, and lists the rows instead."""


def find_table(root: Folder, other_than: Collection[str] = (), *, deep: bool = False) -> str | None:
    """The one table of samples in `root`, or else the `metadata` file of one of its splits.

    With `deep` it may be anywhere below, and a CSV or JSON Lines file of any columns will do.
    """

    def the_only_one(names: list[str]) -> str | None:
        paths = {name: root.locate(name) for name in names if root.locate(name) not in other_than}
        found = [name for name, path in paths.items() if _is_of_samples(path)]
        if len(found) > 1:
            hint = "choose one with metadata="
            raise RootError(f"{root} has several tables: {some_of(found)}; {hint}")
        return paths[found[0]] if found else None

    if deep:
        names = _tables_among(root.walk())
        sheets = (root.locate(name) for name in names if media.is_a(name, (".csv", ".jsonl")))
        return the_only_one(names) or next((x for x in sheets if x not in other_than), None)
    if path := the_only_one(_tables_among([*root.files(), *(f"{x}/" for x in root.folders())])):
        return path
    splits = [name for name in root.folders() if name.lower() in SPLITS]
    inside = (f"{split}/{name}" for split in splits for name in (root / split).files())
    names = [name for name in inside if is_table(name) and _is_metadata(name)]
    return the_only_one([name for name in names if name.lower().startswith("train")] or names)


def _tables_among(names: list[str]) -> list[str]:
    """The tables that do not belong to one media file or one folder. A folder's name has a slash."""
    owners = {name.rpartition(".")[0] for name in names if media.is_a(name, media.ANY)}
    # A downloader leaves `00000.parquet` and `00000_stats.json` beside each folder of clips.
    folders = {name.rpartition("/")[0] for name in names}
    shards = (name for name in folders if name.rpartition("/")[2].isdecimal())
    owners |= {name + end for name in shards for end in ("", "_stats")}
    return [name for name in names if name.rpartition(".")[0] not in owners and is_table(name)]


def _is_of_samples(path: str) -> bool:
    """Tells a table of samples from the settings, statistics and notes that lie beside one."""
    if _is_metadata(path) or media.is_a(path, (".parquet",)):
        return True
    endings = {*media.ANY, *video_extensions(), *media.TENSORS}
    file_name = rf"(?:{'|'.join(map(re.escape, endings))})\b"
    try:
        with files.open_binary(path) as file:
            head = file.read(_BYTES_TRIED).replace(b"\0", b"").decode("latin-1").lower()
        if media.is_a(path, _TEXT):
            return bool(re.match(rf"\s*+[^\t\n]+{file_name} *\t", head))
        if re.search(rf"{file_name}|\bvideoid\b", head) and not _is_one_object(path, head):
            return True  # Even if it is damaged: reading it then says where.
        return _read_table(path).find(*_TELLING_COLUMNS) is not None
    except MetadataError:
        return False
    except OSError:
        return True


def _read_table(path: str) -> Table:
    """A JSON object from file names to captions gives the columns `video` and `prompt`."""
    table = Table.read(path)
    is_mapping = list(table.rows.columns) == ["key", "value"] and len(table)
    if is_mapping and media.is_a(str(table.rows["key"].iloc[0]), media.ANY):
        return Table(path, table.rows.set_axis(["video", "prompt"], axis=1))
    return table


def _is_one_object(path: str, head: str) -> bool:
    try:
        return media.is_a(path, (".json",)) and isinstance(json.loads(head), dict)
    except (ValueError, RecursionError):
        return False


def _is_metadata(name: str) -> bool:
    return files.stem(name).lower() == "metadata"


def read_captions(path: str, columns: Sequence[str]) -> Table:
    """Any table. A `.txt` has tabs and no header: its columns are `columns`, then `prompt`."""
    return _read_tabs(path, list(columns)) if media.is_a(path, (".txt",)) else _read_table(path)


def _read_tabs(path: str, names: list[str]) -> Table:
    rows = {number: line.split("\t") for number, line in text.lines(text.read_text(path))}
    if "prompt" not in names and any(len(cells) == len(names) + 1 for cells in rows.values()):
        names.append("prompt")
    for number, cells in rows.items():
        if any(cell.strip() for cell in cells[len(names) :]):
            cause = f"it has {len(cells)} cells, but the columns are only {names}"
            raise text.error(path, number, cause)
    padded = [[cell.strip() for cell in cells] + [""] * len(names) for cells in rows.values()]
    columns = {
        name: tables.text_column(path, name, tables.strings([x[at] for x in padded]), list(rows))
        for at, name in enumerate(names)
    }
    return Table(path, tables.table(columns, list(rows)))


def sidecar_captions(root: Folder, names: list[str]) -> list[str | None]:
    """The text of the `.txt` beside each media file under `root`, or `None` where there is none."""
    texts = {name.rpartition(".")[0]: name for name in root.walk() if media.is_a(name, (".txt",))}
    sidecars = [texts.get(name.rpartition(".")[0]) for name in names]
    found = iter(files.each(text.read_text, [root.locate(name) for name in sidecars if name]))
    return [name and next(found).strip() for name in sidecars]


def warn_of_empty(captions: "pd.Series[Any]", source: str) -> None:
    texts = captions.map("".join) if captions.dtype == object else captions
    if count := int((texts.str.strip() == "").sum()):
        warn(f"{source}: {count:,} of {len(captions):,} captions are empty", EmptyCaptions)
