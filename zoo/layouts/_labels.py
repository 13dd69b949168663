"""The options of a dataset with fixed classes, and labels that are lists of ids."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Annotated, Any

import numpy as np
import pandas as pd
import torch

from zoo._rows.recipe import Row, Sample
from zoo.layouts._classes import ClassMap
from zoo.layouts._folder import Folder
from zoo_core import OptionError
from zoo_kit import check
from zoo_kit.check import Count
from zoo_kit.files import PathLike

_ClassFile = PathLike | Mapping[Any, Any] | Sequence[str] | None


@dataclass(frozen=True, kw_only=True)
class Labels:
    """Options that choose among the classes, or number them in another way."""

    classmap: Annotated[_ClassFile, "other class names and ids: a file or a mapping"] = None
    classes: Annotated[int | Sequence[str] | None, "keep the ids below a count, or names"] = None
    per_class: Annotated[Count | None, "keep the first clips of each class"] = None

    def __post_init__(self) -> None:
        check.arguments(type(self), vars(self))

    def apply(
        self, root: Folder, table: pd.DataFrame, names: ClassMap
    ) -> tuple[pd.DataFrame, list[str]]:
        """Return the chosen rows and the classes. A cell of `label` is an id of `names`, or a list of ids.

        A table of single ids gets a `label_name`.
        """
        if self.classmap is not None:
            theirs = ClassMap.read(root, self.classmap)
            table, names = table.assign(label=_renumbered(table["label"], names, theirs)), theirs
        labels = table["label"]
        if self.classes is not None:
            is_chosen = labels.explode().isin(names.chosen(self.classes))
            table = table[is_chosen.groupby(level=0).any()]
            if table.empty:
                raise OptionError(f"no clip of this split is of classes={self.classes!r}")
        if labels.dtype == object:
            if self.per_class is not None:
                raise OptionError("per_class needs one label for each clip, and these have several")
            return table, names.names
        if self.per_class is not None:
            table = _first_of_each_class(root, table, self.per_class)
        name_of = {-1: "", **dict(enumerate(names.names))}
        return table.assign(label_name=table["label"].map(name_of)), names.names

    def applied_to(self, stored: dict[str, Any], root: str) -> dict[str, Any]:
        """What a prepared copy stores, with only the rows that `classes` and `per_class` choose."""
        if self.classes is None and self.per_class is None:
            return stored
        names = ClassMap({name: number for number, name in enumerate(stored["classes"]) if name})
        table, _ = self.apply(Folder(root), stored["table"], names)
        return stored | {"table": table}


def _renumbered(labels: "pd.Series[Any]", ours: ClassMap, theirs: ClassMap) -> "pd.Series[Any]":
    ids: dict[int, int | None] = {-1: -1}
    for number in sorted(set(labels.explode().dropna()) - {-1}):
        name = ours.names[number]
        found = theirs.id_of(name)
        if found is None:
            raise OptionError(
                f"classmap lacks the class {name!r}; classes= keeps only some classes"
            )
        ids[number] = found
    if labels.dtype == object:
        return labels.map(lambda cell: [ids[number] for number in cell])
    return labels.map(ids)


def _first_of_each_class(root: Folder, table: pd.DataFrame, count: int) -> pd.DataFrame:
    """Keep `count` existing files of each class, and the absent ones among them, for `missing`."""
    there = pd.Series(root.has(table["path"].tolist()), index=table.index, dtype="int64")
    return table[there.groupby(table["label"]).cumsum() - there < count]


@dataclass(frozen=True)
class MultiHot:
    """A recipe's `finish`. It turns the list of ids in a column into `label`, float32 `(length,)`."""

    length: int
    column: str = "label"
    ignores_clips = True

    def __call__(self, sample: Sample, row: Row, rng: np.random.Generator) -> Sample:
        label = torch.zeros(self.length, dtype=torch.float32)
        label[row[self.column]] = 1
        sample["label"] = label
        if self.column != "label":
            sample.pop(self.column, None)
        return sample
