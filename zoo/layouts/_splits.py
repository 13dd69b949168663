"""Which split a table, a shard, a folder or a row belongs to. One rule reads all their names."""

import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable
from functools import cache, cached_property
from typing import overload

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from zoo.layouts._folder import Folder, is_an_outage, videos
from zoo.layouts._table import IN_MEMORY, MEMBER, Table, is_table, is_workbook
from zoo_core import MetadataError, OptionError
from zoo_kit import check, files, media
from zoo_kit.cells import column_among
from zoo_kit.tables import PATH_COLUMNS, TEXT

SPLITS = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validate", "validation"), "val"),
    **dict.fromkeys(("test", "testing"), "test"),
}
HELD_OUT = "_held_out"
"""A recipe's column that marks the validation and test rows, where no column `split` does."""

_SPLIT_WORDS = "|".join([*SPLITS, "eval", "evaluation", "dev", "holdout"])
_SPLIT_WORD = re.compile(rf"(?<![a-z])({_SPLIT_WORDS})(?:list|set|data)?(?![a-z])")
_EVERYDAY_WORDS = {"training", "valid", "validate", "dev", "test", "testing"}
"""In a longer name, such as `speed_test` or `training dog`, these may mean something else."""
_FILLERS = ("videos", "video", "frames", "clips", "set", "split", "data")
_NEUTRAL_WORD = re.compile(
    rf"{'|'.join(_FILLERS)}|rawframes|list|metadata|(annotation|label|caption|prompt)s?|"
    r"public|private|final|part|shard|[kv]?\d+(k|p|px|fps)?"
)
_PART_NUMBER = re.compile(r"[-_. ]*\d+(-of-\d+(-[0-9a-f]+)?)?$")
_EXTENSION = re.compile(r"\.([a-z]{3,7}|h5|hdf5)$")
_SPLIT_COLUMNS = ("split", "subset")
_LEVELS = 3
"""How far up a path may name its split, as `val/annotations/labels.csv` does."""

Families = dict[tuple[str, ...], list[str]]


@overload
def split_name(split: str) -> str: ...
@overload
def split_name(split: None) -> None: ...
def split_name(split: str | None) -> str | None:
    """Return `train`, `val` or `test` for any usual spelling."""
    if split is None:
        return None
    if str(split).lower() not in SPLITS:
        raise check.unknown("split", split, ["train", "val", "test"])
    return SPLITS[split.lower()]


def normal_split(name: object) -> str:
    """Return the usual spelling of any split's name, also of one such as `fold1`."""
    word = str(name).strip().lower()
    return SPLITS.get(word, word)


def role_of(split: str) -> str | None:
    """Return what a split is for: `train`, `val` or `test`. `trainval` is for training."""
    mentioned = _splits_mentioned(split)
    if not mentioned:
        return "train" if re.search("(?<![a-z])(pre|mini)?train", split) else None
    if "train" in mentioned:
        return "train"
    return "test" if mentioned == {"test"} else "val"


def matching_split(wanted: str | None, splits: Iterable[str | None]) -> str | None:
    """Return `wanted` if it is among the splits, or else the only one with that role, as `dev`."""
    names = set(filter(None, splits))
    if wanted in names:
        return wanted
    with_role = [name for name in names if wanted and role_of(name) == wanted]
    return with_role[0] if len(with_role) == 1 else None


def without_other_splits(root: Folder, paths: list[str], wanted: str | None) -> list[str]:
    """Drop the tables or shards that are named after other splits, if some are of the wanted one."""
    if wanted is None:
        return paths
    splits = splits_of_files(root, paths)
    chosen = matching_split(wanted, splits)
    if chosen is None:
        return paths
    return [path for path, split in zip(paths, splits) if split in (chosen, None)]


def splits_of_files(root: Folder, paths: list[str]) -> list[str | None]:
    """Return each table's or shard's split: by its name, or else by its nearest folder below the root."""
    families = cache(_families_in)
    return [_first_split(_places(root, root.locate(x))[::-1], families) for x in paths]


def splits_of_folders(root: Folder, paths: "pd.Series[str]") -> "pd.Series[str]":
    """Return the split that each clip's folders or shard name, or `""`. The outermost one counts."""
    parts = pc.split_pattern(pa.array("/" + paths.fillna("")), "/", max_splits=1, reverse=True)
    codes, distinct = pd.Series(pc.list_element(parts, 0), dtype=TEXT).factorize()
    folders = pd.Series(distinct, dtype=TEXT)
    splits = np.full(len(folders), "", object)
    families = cache(_families_in)
    for at in np.flatnonzero(folders.str.contains(_SPLIT_WORDS, case=False)).tolist():
        folder = root.locate(folders.iloc[at][1:])
        # The folders on someone else's server say nothing about this dataset's splits.
        if not files.is_url(folder) or files.relative(folder, root.path):
            splits[at] = _first_split(_places(root, folder), families) or ""
    return pd.Series(splits, dtype=TEXT).take(codes).reset_index(drop=True)


def splits_of_rows(root: Folder, table: Table) -> pd.DataFrame:
    """Return for each row its `split`, which is `""` if nothing names one, and `held_out`.

    A column `split` comes first, and then the names of the table, the clip's folders and the root.
    """
    column = table.find(*_SPLIT_COLUMNS)
    if column is None:
        splits = _splits_by_name(root, table)
        return pd.DataFrame({"split": splits, "held_out": _are_held_out(splits)})
    codes, names = table.rows[column].astype(TEXT).fillna("").factorize()
    cells = pd.Series(list(map(normal_split, names)), dtype=TEXT).take(codes).reset_index(drop=True)
    has_role = cells.isin([name for name in cells.unique() if role_of(name)])
    if has_role.all():
        return pd.DataFrame({"split": cells, "held_out": _are_held_out(cells)})
    by_name = _splits_by_name(root, table)
    with_roles = cells.where(has_role, by_name)
    # A split may have any name, but a `subset` such as "easy" is no split.
    splits = cells.where(cells != "", by_name) if table.find("split") else with_roles
    return pd.DataFrame({"split": splits, "held_out": _are_held_out(with_roles)})


def held_out(columns: pd.DataFrame) -> NDArray[np.bool_]:
    """Mark the rows of a validation or test split, for a recipe's `held_out`."""
    if HELD_OUT in columns:
        return columns[HELD_OUT].to_numpy(bool)
    names = [x for x in columns if isinstance(x, str) and not x.startswith("_")]
    for name in _SPLIT_COLUMNS:
        if column := column_among(name, names):
            return _are_held_out(columns[column].astype(TEXT).fillna(""))
    return np.zeros(len(columns), bool)


def _are_held_out(splits: "pd.Series[str]") -> NDArray[np.bool_]:
    names = [name for name in splits.unique() if role_of(name) in ("val", "test")]
    return splits.isin(names).to_numpy(bool)


def _splits_by_name(root: Folder, table: Table) -> "pd.Series[str]":
    is_of_shards = table.rows.index.name == MEMBER
    parts = table.parts()
    of_parts: list[str | None] = [None]
    if not is_of_shards and table.path != IN_MEMORY:
        of_parts = splits_of_files(root, [part.path for part in parts])
    splits = pd.Series([name or "" for name in of_parts], dtype=TEXT)
    splits = splits.repeat([len(part) for part in parts]).reset_index(drop=True)
    if all(of_parts):
        return splits

    of_clips = pd.Series("", splits.index, dtype=TEXT)
    if is_of_shards:
        of_clips = splits_of_folders(root, table.rows.index.to_series())
    elif column := table.find(*PATH_COLUMNS):
        of_clips = splits_of_folders(root, table.rows[column].astype(TEXT))
    # Unless every clip is in a split's folder, `val/train/a.mp4` is of the class "train".
    if (of_clips == "").any():
        of_root = _first_split(_with_parent(root.path)[::-1], _families_in)
        if of_root:
            of_clips = pd.Series(of_root, splits.index, dtype=TEXT)
    return splits.where(splits != "", of_clips)


def _places(root: Folder, path: str) -> list[str]:
    """Return the folders that may name the split of a path, from the outermost, and the path."""
    inside = files.relative(path, root.path)
    if inside is None:
        return [*_with_parent(files.parent(path)), path] if _is_a_file(path) else _with_parent(path)
    if inside == ".":
        return []
    names = inside.split("/")
    return [root.locate("/".join(names[: depth + 1])) for depth in range(len(names))]


def _with_parent(folder: str) -> list[str]:
    """Return a folder, after its parent if its own name says nothing, as in `val/videos`."""
    parent = files.parent(folder)
    says_nothing = files.name(folder).lower() in (*_FILLERS, "annotations")
    # Many people keep all their projects in `~/dev`.
    return [parent, folder] if says_nothing and files.name(parent) != "dev" else [folder]


def _first_split(paths: list[str], families_in: Callable[[str], Families]) -> str | None:
    """Return the split of the first file or folder whose name says one."""
    for path in paths:
        name = files.name(path)
        mentioned = _splits_mentioned(name)
        if not mentioned:
            continue
        words = _SPLIT_WORD.findall(_spaced(name))
        is_clear = "train" in words or _EVERYDAY_WORDS.isdisjoint(words) or is_only_a_split(name)
        if is_clear or _neighbours_confirm(name, families_in(files.parent(path))):
            return "_".join(sorted(mentioned))
    return None


def _neighbours_confirm(name: str, families: Families) -> bool:
    """Return whether the names beside a doubtful one, such as `speed_test`, show it to be a split.

    `speed_train` does. A file such as `msrvtt_test.csv` needs no neighbour, as benchmarks come
    alone, but `train.csv` beside it shows that the splits there have plain names.
    """
    family = families.get(_family_of(name) or (), [])
    if any(_splits_mentioned(other) != _splits_mentioned(name) for other in family):
        return True
    if not (_is_a_file(name) and _words_in(_stem(name))[-1] == "test"):
        return False
    return not any(is_only_a_split(other) for names in families.values() for other in names)


def is_only_a_split(name: str) -> bool:
    """Return whether a name says a split and nothing else, as `eval` and `k400_train` do."""
    before, _, after = _SPLIT_WORD.sub("/", _stem(name)).partition("/")
    # A word in front that has digits, such as `k400`, names a dataset.
    others = [word for word in _words_in(before) if word.isalpha()] + _words_in(after)
    return bool(_splits_mentioned(name)) and all(map(_NEUTRAL_WORD.fullmatch, others))


def _stem(name: str) -> str:
    """Return a name without its extension and the number of its part."""
    return _PART_NUMBER.sub("", _EXTENSION.sub("", _spaced(name)))


def _splits_mentioned(name: str) -> set[str]:
    return set(map(normal_split, _SPLIT_WORD.findall(_spaced(name))))


def _spaced(name: str) -> str:
    """Return the name in lower case, with a space between the words of `myTest`."""
    return re.sub("(?<=[a-z])(?=[A-Z])", " ", name).lower()


def _words_in(name: str) -> list[str]:
    return re.findall("[a-z0-9]+", name.lower())


def _is_a_file(path: str) -> bool:
    return bool(_EXTENSION.search(files.name(path).lower()))


def sibling_splits(paths: list[str]) -> list[str]:
    """Return the other paths that differ from these only in a split or in a shard's number.

    For `v/val/labels.csv` that may be `v/train/labels.csv`, and for `val-0.tar` `train-7.tar`.
    """
    families = cache(_families_in)
    # A thousand shards of one family need one search.
    one_of_each = {(files.parent(x), _family_of(files.name(x)) or x): x for x in paths}
    found = {other for path in one_of_each.values() for other in _namesakes(path, families)}
    others = sorted(found - set(paths))
    return [other for other, exists in zip(others, files.exist(others)) if exists]


def _namesakes(
    path: str, families_in: Callable[[str], Families], levels: int = _LEVELS
) -> list[str]:
    name, parent = files.name(path), files.parent(path)
    is_a_host = files.is_url(path) and not files.is_url(parent)
    if not levels or not name or is_a_host:
        return [path]
    family, found = _family_of(name), []
    for folder in _namesakes(parent, families_in, levels - 1):
        names = families_in(folder).get(family, [name]) if family else [name]
        found += [files.join(folder, other) for other in names]
    return found


def _families_in(folder: str) -> Families:
    try:
        listing = files.listing(folder)
    except MetadataError as error:
        if is_an_outage(error):
            raise
        return {}  # Users may not list every folder above their root.
    families = defaultdict(list)
    for name in [*listing.folders, *listing.files]:
        if not media.is_a(name, media.ANY) and (family := _family_of(name)):
            families[family].append(name)
    return families


def _family_of(name: str) -> tuple[str, ...] | None:
    """Return what a name shares with the other splits, or `None` if it is no split and no shard."""
    stem, kind = _EXTENSION.sub("", _spaced(name)), "folder"
    is_an_archive = files.is_archive(name)
    is_a_shard = (is_an_archive or files.is_table_archive(name)) and _PART_NUMBER.search(stem)
    if not (is_a_shard or _SPLIT_WORD.search(stem)):
        return None
    if _is_a_file(name):
        stem = _PART_NUMBER.sub("", stem)
        kind = "archive" if is_an_archive else "file"
    words = _words_in(_SPLIT_WORD.sub(" ", stem))
    return (kind, *(word for word in words if word not in _FILLERS))


class Split:
    """The folders and tables under a root that are named after one split of a published dataset.

    `name` may be `None`: then it is the only split there is, or `train`. `table` is a file that the
    user chose. `words` is a pattern for the dataset's own words in such names, as in `k400_val`.
    """

    def __init__(
        self, root: Folder, name: str | None, table: files.PathLike | None = None, words: str = ""
    ) -> None:
        self.root = root
        self._table = None if table is None else root.option_file("annotations", table)
        self._words = re.compile(rf"videos?|rawframes|frames|\d+(p|px|fps)?|list|{words}")
        names = root.files()
        if "annotations" in root.folders():
            names += [f"annotations/{file}" for file in (root / "annotations").files()]
        names = [x for x in names if not is_workbook(x) or self._split_of(files.stem(x))]
        folders = {x: split for x in root.folders() if (split := self._split_of(x))}
        tables = {x: split for x in filter(is_table, names) if (split := _one_split(files.stem(x)))}

        of_root = None if folders else self._split_of(files.name(root.path))
        available = list(dict.fromkeys((folders or tables).values() or filter(None, [of_root])))
        default = available[0] if len(available) == 1 else of_root or "train"
        self.name = split_name(name) or _one_split(files.stem(self._table or "")) or default
        if available and self.name not in (*available, *tables.values()) and not table:
            hint = f"pass split= one of: {', '.join(available)}"
            raise OptionError(f"{root} has no split {self.name!r}; {hint}")
        # Videos come before extracted frames, and then the shortest name comes first.
        self.folders = [folder for folder, split in folders.items() if split == self.name]
        self.folders.sort(key=lambda folder: ("frames" in folder.lower(), len(folder)))
        self._tables = [file for file, split in tables.items() if split == self.name]
        self._tables = [file for file in self._tables if not is_workbook(file)] or self._tables
        self._tables.sort(key=lambda file: ("frames" in file.lower(), len(files.name(file))))

    def tables(self, other_than: Collection[str] = ()) -> list[Table]:
        """Return the table that the user chose, or else those that are named after the split."""
        if self._table:
            return [Table.read(self._table)]
        available = [name for name in self._tables if name not in other_than]
        usual = [name for name in available if self._split_of(files.stem(name))]
        if not usual and len(available) > 1:
            raise OptionError(
                f"{self.root} has several tables for the split {self.name!r}: "
                f"{', '.join(available)}; choose one with annotations="
            )
        names = usual or available
        in_root = [name for name in names if "/" not in name]
        return [Table.read(self.root.locate(name)) for name in in_root or names]

    @cached_property
    def folder(self) -> Folder:
        """The split's folder, or the root if it has none."""
        return self.root / self.folders[0] if self.folders else self.root

    def videos(self) -> list[str]:
        """Return the videos under `folder`, relative to it, except those of other splits."""
        folders = [] if self.folders else self.root.folders()
        others = tuple(f"{name}/" for name in folders if self._split_of(name))
        names = videos(self.folder.walk())
        return [name for name in names if not name.startswith(others)] if others else names

    def _split_of(self, name: str) -> str | None:
        """Return the split of a name whose other words are all the dataset's own."""
        is_usual = all(word in SPLITS or self._words.fullmatch(word) for word in _words_in(name))
        return _one_split(name) if is_usual else None


def _one_split(name: str) -> str | None:
    mentioned = _splits_mentioned(name).intersection(SPLITS)
    return mentioned.pop() if len(mentioned) == 1 else None
