"""A table of your own: videos or stretches of them, with labels and any other columns."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Annotated, Any

import pandas as pd

from zoo import OptionError, Recipe, layouts
from zoo.layouts import SPLITS, ClassMap, Folder, Metadata, Recognition, Table
from zoo_kit import check, files
from zoo_kit.files import PathLike

from ._clip_labels import labels_of, words_in

_Classes = PathLike | Mapping[Any, Any] | Sequence[str] | None
_FOR_TRAINING = re.compile("(?<![a-z])(pre|mini)?train")
_OUR_KEYS = ("path", "video", "frame_indices", "index", "replaced")


@dataclass(frozen=True, kw_only=True)
class _Clip(Recognition):
    def is_random(self, split: str) -> bool:
        return self.augment is not False and split == "train" and self.crops == 1


@layouts.options(clip=_Clip())
def clips(
    root: str,
    *,
    clip: _Clip,
    metadata: Annotated[Metadata | None, "the table; by default found in root"] = None,
    split: Annotated[str | None, "keep the rows of this split; by default all"] = None,
    classmap: Annotated[_Classes, "the classes' ids: a file, a mapping or names"] = None,
) -> Recipe:
    """Your own table, with the sampling and crops of Kinetics.

    Layouts:
        a table:      path, and perhaps label, start and end (seconds or HH:MM:SS.ff) and split
        one a split:  train.csv and val.csv, or train/metadata.csv and val/metadata.csv
        shards:       WebDataset tars of clip.mp4 and clip.cls, or Parquet that holds the videos
        no table:     metadata="**/*.mp4"

    Sample:
        video       float32 (C, T, H, W), or (views, C, T, H, W)
        label       an id, -1 if the cell is empty; for lists of labels, float32 (classes,)
        label_name  with one label for each row, and classes that have names
        any other column

    Get the data: bring your own.
    """
    split = None if split is None else _plain_split(split)
    folder = Folder(root)
    table = layouts.read_shards(folder, every_split=True) if metadata is None else None
    if table is None:
        table = layouts.read_metadata(folder, _find(folder) if metadata is None else metadata)
    table.require_rows()
    classes = None if classmap is None else ClassMap.read(folder, classmap)
    labels = labels_of(table, classes, partial(_labels_of_other_splits, folder, table))
    column, times = layouts.path_column(table), layouts.time_ranges(table)
    ours = {"path": pd.concat([_located(folder, part, column) for part in table.parts()])}
    ours |= labels.columns | layouts.cuts(table, timed=True)
    ours |= {} if times is None else {"time_range": times}
    used = {column, *filter(None, map(table.find, (*ours, "start", "end")))}
    used -= {table.find("path")} - {column}
    others = table.rows.drop(columns=list(used)).rename(columns={x: f"{x}_" for x in _OUR_KEYS})
    rows = pd.concat([pd.DataFrame(ours), others], axis=1)
    if split is not None:
        rows = rows[_in_split(table, split)].drop(columns=table.find("split") or [])
    stored = {
        "table": rows,
        "user_table": table.rows,
        "classes": labels.classes,
        "split": split,
        "is_evaluation": split is None and layouts.is_evaluation(folder, table),
        "multi_hot": labels.finish.length if labels.finish else None,
    }
    return replace(
        _from_rows(stored, clip),
        time_range=None if times is None else "time_range",
        may_be_cut=not table.find("start", "end", "time_range"),
    )


@layouts.from_rows(clips)
def _from_rows(stored: dict[str, Any], clip: _Clip) -> Recipe:
    facts = {key: stored.pop(key) for key in ("split", "is_evaluation", "multi_hot")}
    split = facts["split"] or ("val" if facts["is_evaluation"] and not clip.augment else "train")
    split = "train" if _FOR_TRAINING.search(split) else split
    finish = layouts.MultiHot(facts["multi_hot"]) if facts["multi_hot"] else None
    recipe = clip.recipe(**stored, split=split, train=clip.is_random(split), finish=finish)
    return replace(recipe, facts=facts, held_out=None if facts["split"] else layouts.held_out)


def _labels_of_other_splits(root: Folder, table: Table) -> set[str]:
    return {word for other in layouts.other_splits(root, table) for word in words_in(other)}


def _find(root: Folder) -> str | list[str]:
    """The tables of all splits are read together, so that a class has one id in all."""
    names = layouts.lists_in(root)
    if not names:
        splits = [name for name in root.folders() if name.lower() in SPLITS]
        names = [f"{x}/{name}" for x in splits for name in layouts.lists_in(root / x)]
    named = [_split_of_file(name) for name in names]
    if names and None not in named and len(set(named)) == len(named):
        return names
    if found := layouts.find_table(root) or (names[0] if len(names) == 1 else None):
        return found
    if names:
        raise OptionError(f"{root} has several tables: {', '.join(names)}; choose with metadata=")
    if found := layouts.find_table(root, deep=True):
        return found
    raise root.not_found(clips, "no table")


def _located(root: Folder, table: Table, column: str) -> "pd.Series[str]":
    paths = table.text(column)
    bases = [root, table.folder(root), root / "videos", root / (_split_of_file(table.path) or ".")]
    return (layouts.best_folder(bases, paths) or root).locate_all(paths)


def _plain_split(name: object) -> str:
    word = str(name).strip().lower()
    return SPLITS.get(word, word)


def _split_of_file(path: str) -> str | None:
    """`my_val.csv` and `val/metadata.csv` are of the split val."""
    words = {SPLITS.get(word) for word in re.findall("[a-z]+", files.stem(path).lower())} - {None}
    return words.pop() if len(words) == 1 else SPLITS.get(files.name(files.parent(path)).lower())


def _in_split(table: Table, split: str) -> list[bool]:
    """By the column `split`, or else by the name of each row's table."""
    names: Sequence[str | None]
    if column := table.find("split"):
        names = table.text(column).map(_plain_split).tolist()
    else:
        names = [x for part in table.parts() for x in [_split_of_file(part.path)] * len(part)]
    if not (there := sorted(filter(None, set(names)))):
        raise OptionError(f"split={split!r} needs a column 'split', which {table.path} lacks")
    check.choice("split", split, there)
    return [name == split for name in names]
