"""Finds the clips of one Kinetics split, in any of the layouts that people have."""

import logging
import re
from collections import defaultdict
from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from zoo._labels import Labels, is_table
from zoo.datasets._classes import ClassTable
from zoo.datasets._finding import SPLITS, best_base, split_name, videos
from zoo_core import MetadataError, OptionError
from zoo_core._errors import warn
from zoo_plugins import _storage as storage
from zoo_plugins._strings import TEXT

_log = logging.getLogger("zoo")

_FOLDER_WORDS = re.compile(r"videos?|rawframes|frames|kinetics\d*|k\d+|\d+(p|px|fps)?|list")
_REPLACEMENTS = "replacement/replacement_for_corrupted_k400"


@dataclass
class Split:
    """The folders and tables that are named after one split, relative to the root."""

    name: str
    folders: list[str] = field(default_factory=list)
    tables: list[str] = field(default_factory=list)


def _split_named_in(name: str, *, strict: bool) -> str | None:
    """With `strict`, other words must be usual ones, or `training dog` would be a split."""
    words = re.findall(r"[a-z0-9]+", name.lower())
    named = {SPLITS[word] for word in words if word in SPLITS}
    if strict and not all(word in SPLITS or _FOLDER_WORDS.fullmatch(word) for word in words):
        return None
    return named.pop() if len(named) == 1 else None


def choose_split(root: str, wanted: str | None, annotations: str | None) -> Split:
    splits: dict[str, Split] = {}
    folders, files = storage.listing(root)
    for folder in folders:
        if name := _split_named_in(folder, strict=True):
            splits.setdefault(name, Split(name)).folders.append(folder)
    with_folders = list(splits)
    if "annotations" in folders:
        files += [
            f"annotations/{n}" for n in storage.listing(storage.join(root, "annotations")).files
        ]
    for file in filter(is_table, files):
        if name := _split_named_in(storage.stem(file), strict=False):
            splits.setdefault(name, Split(name)).tables.append(file)

    name = split_name(wanted)
    of_root = None if with_folders else _split_named_in(storage.name(root), strict=True)
    if name is None and annotations:
        name = _split_named_in(storage.stem(annotations), strict=False)
    there = with_folders or list(splits) or ([of_root] if of_root else [])
    name = name or (there[0] if len(there) == 1 else of_root or "train")
    if there and name not in (*there, *splits) and not annotations:
        raise OptionError(f"{root} has no split {name!r}; pass split= one of: {', '.join(there)}")
    split = splits.get(name, Split(name))
    split.folders.sort(key=lambda folder: ("frames" in folder.lower(), len(folder)))
    split.tables.sort(key=lambda table: ("frames" in table.lower(), len(storage.name(table))))
    return split


def read_tables(root: str, split: Split) -> list[Labels]:
    """The split's tables that list clips, lists of paths first."""
    usual = [t for t in split.tables if _split_named_in(storage.stem(t), strict=True)]
    if not usual and len(split.tables) > 1:
        raise OptionError(
            f"{root} has several tables for the split {split.name!r}: "
            f"{', '.join(split.tables)}; choose one with annotations="
        )
    names = usual or split.tables
    in_root = [name for name in names if "/" not in name]
    tables = [Labels.read(storage.join(root, name)) for name in in_root or names]
    return sorted(tables, key=lambda table: table.find("youtube_id") is not None)


def find_clips(
    root: str, split: Split, tables: list[Labels], classes: ClassTable, *, explicit: bool
) -> pd.DataFrame:
    """`path` and `label`, and for frame lists `frame_range`."""
    lists = [table for table in tables if not table.find("youtube_id")]
    if lists:
        located = [(_locate(root, split, table), table) for table in lists]
        (base, _), table = max(located, key=lambda pair: pair[0][1] > 0)
        return _from_list(table, base, classes)
    prefix = f"{split.folders[0]}/" if split.folders else ""
    others = tuple(
        f"{name}/"
        for name in storage.listing(root).folders
        if not prefix and (name == "replacement" or _split_named_in(name, strict=True))
    )
    found = [
        n
        for n in videos(storage.walk(storage.join(root, prefix.rstrip("/") or ".")))
        if not n.startswith(others)
    ]
    by_class = any(
        "/" in name and classes.id_of(name.partition("/")[0]) is not None for name in found
    )
    if tables and (explicit or not by_class):
        return _from_youtube_ids(root, split, tables[0], prefix, found, classes)
    return _from_folders(root, split, prefix, found, classes)


def _from_folders(
    root: str, split: Split, prefix: str, found: list[str], classes: ClassTable
) -> pd.DataFrame:
    folders = [name.rpartition("/")[0].partition("/")[0] for name in found]
    ids = {"": -1}
    for folder in sorted(set(folders) - {""}):
        if (number := classes.id_of(folder)) is None:
            place = storage.join(root, prefix + folder)
            raise MetadataError(f"{place}: the folder {classes.unknown(folder)}")
        ids[folder] = number
    if (loose := folders.count("")) and split.name != "test":
        warn(
            f"{loose:,} clips in {storage.join(root, prefix)} are in no class folder and no table, "
            "so their label is -1; annotations= names a table"
        )
    paths = _with_replacements(root, [prefix + name for name in found])
    return pd.DataFrame({"path": paths, "label": [ids[folder] for folder in folders]})


def _with_replacements(root: str, paths: list[str]) -> list[str]:
    folder = storage.join(root, _REPLACEMENTS)
    if not storage.is_folder(folder):
        return paths
    better = {storage.stem(name): name for name in videos(storage.listing(folder).files)}
    names = (better.get(path.rpartition("/")[2].rpartition(".")[0]) for path in paths)
    return [f"{_REPLACEMENTS}/{name}" if name else path for name, path in zip(names, paths)]


def _from_youtube_ids(
    root: str, split: Split, table: Labels, prefix: str, found: list[str], classes: ClassTable
) -> pd.DataFrame:
    if (column := table.find("split")) and table.rows[column].nunique() > 1:
        named = table.rows[column].astype(TEXT).str.lower().map(SPLITS)
        table = Labels(table.path, table.rows[named == split.name])
    by_stem: dict[str, str] = {}
    for name in found:
        by_stem.setdefault(name.rpartition("/")[2].partition(".")[0], name)
    ids, starts, ends = (
        table.text("youtube_id").tolist(),
        table.integers("time_start").tolist(),
        table.integers("time_end").tolist(),
    )
    paths = []
    for video, start, end in zip(ids, starts, ends):
        stem = f"{video}_{start:06d}_{end:06d}"
        paths.append(prefix + (by_stem.get(stem) or by_stem.get(video) or f"{stem}.mp4"))
    if unlisted := len({prefix + name for name in found} - set(paths)):
        _log.info("%d clips in %s are not in %s and are left out", unlisted, root, table.path)
    return pd.DataFrame({"path": _with_replacements(root, paths), "label": _labels(table, classes)})


def _labels(table: Labels, classes: ClassTable) -> list[int]:
    """From names or ids. An empty cell, or no such column, is -1."""
    column = table.find("label", "class", "label_name", "class_name", "id")
    if column is None:
        return [-1] * len(table)
    cells: list[str] = table.rows[column].astype(TEXT).fillna("").tolist()
    ids = {}
    for cell in dict.fromkeys(cells):
        number = -1 if cell in ("", "-1") else classes.id_of(cell)
        if number is None and re.fullmatch(r"\d+(\.0)?", cell):
            number = int(float(cell))
            if number >= len(classes.names):
                cause = f"there is no class {number}: the ids go from 0 to {len(classes.names) - 1}"
                raise table.error(cells.index(cell), f"{cause}; classmap= gives other classes")
        if number is None:
            raise table.error(cells.index(cell), classes.unknown(cell))
        ids[cell] = number
    return [ids[cell] for cell in cells]


def _list_paths(table: Labels) -> "pd.Series[str]":
    return table.text("path", "video", "video_path", "file_name", "filename", "file")


def _locate(root: str, split: Split, table: Labels) -> tuple[str, int]:
    """The folder that a list's paths are relative to, and how many of those tried are there."""
    paths = _list_paths(table)
    folders = split.folders[::-1] if table.find("num_frames") else split.folders
    bases = [*(storage.join(root, name) for name in folders), root, storage.parent(table.path)]
    return best_base(bases, paths)


def _from_list(table: Labels, base: str, classes: ClassTable) -> pd.DataFrame:
    if table.find("column_3"):
        raise table.error(0, "expected 'path id', 'folder count id' or 'path<TAB>class name'")
    paths, labels = _list_paths(table).tolist(), _labels(table, classes)
    _compare_with_folders(table, paths, labels, classes)
    clips = pd.DataFrame({"path": storage.join_all(base, _list_paths(table)), "label": labels})
    if table.find("num_frames"):
        counts = table.integers("num_frames")
        table.refuse(counts < 1, "a folder needs at least one frame", counts)
        clips["frame_range"] = [[0, count] for count in counts.tolist()]
    return clips


def _compare_with_folders(
    table: Labels, paths: list[str], labels: list[int], classes: ClassTable
) -> None:
    """A list that numbered the folders it found gives wrong names with no other sign."""
    positions = defaultdict(list)
    for position, path in enumerate(paths):
        positions[path.rpartition("/")[0].rpartition("/")[2]].append(position)
    given = np.array(labels)
    for folder, rows in positions.items():
        number = classes.id_of(folder)
        if number is not None and len(wrong := np.setdiff1d(given[rows], [number, -1])):
            row = rows[given[rows].tolist().index(wrong[0])]
            cause = f"the id is {wrong[0]}, but the folder {folder!r} is class {number}"
            warn(f"{table.error(row, cause)}. The list's ids are kept; classmap= names them")
            return
