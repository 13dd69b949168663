"""What the names of files and folders say of splits: which are for evaluation, and which belong together."""

import re
from collections.abc import Iterator

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from zoo._rows.cells import column_among
from zoo.layouts._folder import Folder
from zoo.layouts._splits import SPLITS
from zoo.layouts._table import IN_MEMORY, JOINED, MEMBER, Table
from zoo_core import MetadataError
from zoo_kit import files
from zoo_kit.tables import PATH_COLUMNS, TEXT

_SPLITS = {**SPLITS, "eval": "val", "evaluation": "val", "dev": "val", "holdout": "val"}
_SPLIT_WORD = re.compile(rf"(?<![a-z])({'|'.join(_SPLITS)})(?:list|set|data)?(?![a-z])")
_CAMEL_CASE = re.compile(r"(?<=[a-z])(?=[A-Z])")
_FILLERS = ("videos", "video", "frames", "clips", "set", "split", "data")
_PART_NUMBER = re.compile(r"[-_. ]*\d+(-of-\d+(-[0-9a-f]+)?)?$")
_COLUMNS = ("split", "subset")
_LEVELS = 3
"""How far up a path may name its split, as `val/annotations/labels.csv` does."""


def is_evaluation(root: Folder, table: Table) -> bool:
    """Whether every row is of a validation or test split.

    A column `split` decides, or else the nearest name that tells: of the table's file, of its
    folders, or of the root. For rows that are from no file, each clip's shard and folders count.
    """
    column = table.find(*_COLUMNS)
    if column and not column.startswith("_"):
        cells = table.rows[column].astype(TEXT).fillna("").unique()
        splits = {_split_of_file(cell) for cell in cells}
        if splits != {None}:
            return splits <= {"val", "test"}
    splits_of_places = (_nearest_split(root, place) for place in _places(root, table))
    return bool(len(table)) and all(split in ("val", "test") for split in splits_of_places)


def held_out(columns: pd.DataFrame) -> NDArray[np.bool_]:
    """For each row, whether its column `split` says validation or test."""
    names = [x for x in columns if isinstance(x, str) and not x.startswith("_")]
    for column in filter(None, (column_among(name, names) for name in _COLUMNS)):
        cells = columns[column].astype(TEXT).fillna("")
        found = [cell for cell in cells.unique() if _split_of_file(cell) in ("val", "test")]
        return cells.isin(found).to_numpy(bool)
    return np.zeros(len(columns), bool)


def _places(root: Folder, table: Table) -> Iterator[list[str]]:
    """For each file or folder that rows are from, the names that may tell its split, nearest first."""
    index = table.rows.index
    if index.name != MEMBER and table.path not in (IN_MEMORY, root.path):
        paths = index.unique("file") if index.names == JOINED else [table.path]
        yield from (_names_below(root, path) for path in paths)
    elif index.name == MEMBER or table.find(*PATH_COLUMNS):
        clips = index if index.name == MEMBER else table.column(*PATH_COLUMNS)
        seen = set()
        for clip in clips:
            folder = str(clip).rpartition("/")[0]
            if folder not in seen:
                seen.add(folder)
                yield _names_below(root, root.locate(folder or "."))
    else:
        yield []


def _names_below(root: Folder, path: str) -> list[str]:
    inside = files.relative(path, root.path)
    if inside is None:
        return [files.name(path), *_own_names(files.parent(path))]
    return inside.split("/")[::-1]


def _own_names(folder: str) -> list[str]:
    """A folder's name, and its parent's too where its own says nothing, as in `val/videos`."""
    name = files.name(folder)
    if name.lower() in (*_FILLERS, "annotations"):
        return [name, files.name(files.parent(folder))]
    return [name]


def _nearest_split(root: Folder, names: list[str]) -> str | None:
    for name in [*names, *_own_names(root.path)]:
        split = _split_of_file(name) if _has_an_extension(name) else _split_of_folder(name)
        if split:
            return split
    return None


def _has_an_extension(name: str) -> bool:
    return bool(re.search(r"\.[a-z]{3,7}$", name.lower()))


def _split_of_file(name: str) -> str | None:
    """A file with rows for training is for training, whatever else it has, as `train_val.csv` is."""
    words = _SPLIT_WORD.findall(_CAMEL_CASE.sub(" ", name).lower())
    splits = {_SPLITS[word] for word in words}
    return "train" if "train" in splits else min(splits, default=None)


def _split_of_folder(name: str) -> str | None:
    """`k400_val` and `val2017` are splits, but `speed_test` and `dev` may mean anything."""
    words = [word for word in re.findall("[a-z0-9]+", name.lower()) if word not in _FILLERS]
    if not words:
        return None
    *others, last = words
    match = _SPLIT_WORD.fullmatch(last if others else last.rstrip("0123456789"))
    split = _SPLITS[match[1]] if match and match[1] != "dev" else None
    return None if split == "test" and any(map(str.isalpha, others)) else split


def sibling_splits(path: str) -> list[str]:
    """The other files or folders whose paths differ from this one only in a split or a shard's number.

    For `v/val/labels.csv` that may be `v/train/labels.csv`, and for `val-0.tar` `train-7.tar`.
    """
    base = path
    names: list[str] = []
    while len(names) < _LEVELS and _has_a_parent(base):
        names.insert(0, files.name(base))
        base = files.parent(base)
    found = [base]
    for name in names:
        found = [files.join(folder, other) for folder in found for other in _alike(folder, name)]
    others = [other for other in found if other != path]
    return [other for other, exists in zip(others, files.exist(others)) if exists]


def _has_a_parent(path: str) -> bool:
    """A host or a bucket has none."""
    return bool(files.name(path)) and files.is_url(files.parent(path)) == files.is_url(path)


def _alike(folder: str, name: str) -> list[str]:
    family = family_of(name)
    if family is None:
        return [name]
    try:
        folders, names = files.listing(folder)
    except MetadataError as error:
        # Users may not list every folder above their root, but a store that is down must say so.
        is_down = getattr(error, "kind", "") == "unreachable"
        if is_down and not isinstance(error, files.AccessDenied):
            raise
        return [name]
    return [other for other in [*folders, *names] if family_of(other) == family] or [name]


def family_of(name: str) -> tuple[str, ...] | None:
    """What a name shares with those of the other splits. `None` if it names no split and is no shard."""
    name = _CAMEL_CASE.sub(" ", name).lower()
    is_a_file = _has_an_extension(name)
    stem = name.rpartition(".")[0] if is_a_file else name
    is_packed = files.is_archive(name) or files.is_table_archive(name)
    is_a_shard = is_packed and _PART_NUMBER.search(stem)
    if not (is_a_shard or _SPLIT_WORD.search(stem)):
        return None
    if is_a_file:
        stem = _PART_NUMBER.sub("", stem)
    words = re.findall("[a-z0-9]+", _SPLIT_WORD.sub(" ", stem))
    kind = "archive" if files.is_archive(name) else "file" if is_a_file else "folder"
    return (kind, *(word for word in words if word not in _FILLERS))
