"""Turns a column of labels into ids, and applies the options that choose among classes."""

import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from itertools import islice
from typing import Annotated, Any, NamedTuple

import numpy as np
import pandas as pd
import torch

from zoo._rows.recipe import Row, Sample
from zoo.layouts._classes import ClassMap
from zoo.layouts._folder import Folder
from zoo.layouts._table import Table
from zoo_core import MetadataError, OptionError
from zoo_kit import check
from zoo_kit.cells import MISSING, as_list, is_blank
from zoo_kit.check import Count
from zoo_kit.files import PathLike

_ClassFile = PathLike | Mapping[Any, Any] | Sequence[str] | None

_MOST_IN_A_VECTOR = 10**6
_PLACEHOLDERS = (*MISSING, "?", "-")
_NO_CLASSES = ("unknown", "unlabeled", "unlabelled", "test", "videos", "clips", "frames", "data")
_ID, _NUMBER = re.compile(r"-1|[0-9]{1,18}"), re.compile(r"-?[0-9]+(\.[0-9]+)?")
_FLOAT = re.compile(r"-?[0-9]{1,15}\.0?|[0-9](\.[0-9]+)?[eE]\+0[0-9]")
_IDS_IN_A_ROW = re.compile(r"[0-9]+(?:\s*[\s,;|]\s*[0-9]+)+")
_TUPLE = re.compile(r"\((?:(?:['\"]|np\.).*|[\d\s]*,[\d\s,]*)\)")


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
        return table.assign(**label_columns(table["label"], names.names)), names.names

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
        ids[number] = theirs.id_of(ours.names[number])
        if ids[number] is None:
            cause = f"classmap lacks the class {ours.names[number]!r}"
            raise OptionError(f"{cause}; classes= keeps only some classes")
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
    ignores_clips = reads_only_cells = True

    def __call__(self, sample: Sample, row: Row, rng: np.random.Generator) -> Sample:
        label = torch.zeros(self.length, dtype=torch.float32)
        label[row[self.column]] = 1
        sample["label"] = label
        if self.column != "label":
            sample.pop(self.column, None)
        return sample


class NumberedLabels(NamedTuple):
    columns: dict[str, "pd.Series[Any]"]
    classes: list[str] | None = None
    finish: MultiHot | None = None


def labels_of(
    table: Table, classes: ClassMap | None, others: Callable[[], set[str]]
) -> NumberedLabels:
    """Number a table's labels.

    Without `classes`, the ids are those of a Parquet file's schema, or else go by the sorted
    names, among which are the `others` of other splits. With them, a `label_name` beside ids says
    which class each is.
    """
    column = table.find("label")
    if column is None:
        if classes is not None:
            raise OptionError(f"classmap needs a column 'label', which {table.path} lacks")
        return NumberedLabels({})
    has_classmap = classes is not None
    classes = classes or ClassMap.in_schema(table, column)
    given = table.rows[column]
    if classes is None and given.dtype == "int64" and given.between(-1, 10**17).all():
        return NumberedLabels({"label": given})
    length, cells = _cells(table, column)
    has_lists = any(isinstance(cell, list) for cell in cells)
    flat = cells.explode().fillna("") if has_lists else cells
    each = Table(table.path, flat.to_frame("label"))
    words = set(flat) - {"", "-1"}
    if classes is None and not all(map(_NUMBER.fullmatch, words)):
        classes = ClassMap(_names(table, words, others()))
    if classes is None:
        hint = "columns={'_label': 'label'} sets the column aside, and another name passes it on"
        is_odd = flat.isin([word for word in words if not _ID.fullmatch(word)])
        each.refuse(is_odd, f"a label must be a name or an id ({hint})", flat)
        ids, names = [int(word or -1) for word in flat], None
    elif has_classmap and table.find("label_name") and all(map(_ID.fullmatch, words)):
        ids, names = _ids_by_label_name(each, _label_names(table, cells), classes), classes.names
    else:
        ids, names = classes.ids_in(each), classes.names
    if not has_lists:
        return NumberedLabels(label_columns(pd.Series(ids, cells.index, "int64"), names), names)

    cause = f"an id in a list must be below {_MOST_IN_A_VECTOR:,}"
    each.refuse(np.array(ids) >= _MOST_IN_A_VECTOR, cause, flat)
    if names:
        length = len(names)
    elif not length:
        used = [*ids, *map(int, filter(_ID.fullmatch, others()))]
        length = min(max(used) + 1, _MOST_IN_A_VECTOR)
    label = pd.Series(in_lists(ids, cells), cells.index, dtype=object)
    return NumberedLabels({"label": label}, names, MultiHot(length))


def _label_names(table: Table, cells: "pd.Series[Any]") -> list[str]:
    """Return the `label_name` for each id of `cells.explode()`, or "" where there is none."""
    found = []
    for ids, given in zip(cells, table.column("label_name").tolist()):
        if isinstance(ids, list) and isinstance(given, str):
            with suppress(ValueError):  # A name may itself start with a bracket.
                given = as_list(given) or given
        names = given if isinstance(given, list) else [given]
        count = max(len(ids), 1) if isinstance(ids, list) else 1
        if len(names) != count or any(isinstance(name, list | dict) for name in names):
            names = [""] * count
        found += [name if isinstance(name, str) else _word(name) for name in names]
    return found


def _ids_by_label_name(each: Table, names: list[str], classes: ClassMap) -> list[int]:
    """Number labels by their names, since the table's ids may be those of other classes.

    If `classes` lack a name, they rename the table's ids, and must agree on the names they have.
    """
    known = {name: classes.id_of(name) if name else None for name in set(names)}
    labels = zip(each.rows["label"].tolist(), names)
    by_name = [-1 if word in ("", "-1") else known[name] for word, name in labels]
    if None not in by_name:
        return [number for number in by_name if number is not None]
    ids = classes.ids_in(each)
    differs = np.array([named not in (None, number) for named, number in zip(by_name, ids)])
    lacking = names[by_name.index(None)]
    cause = f"label and label_name are different classes of classmap, which lacks {lacking!r}"
    each.refuse(differs, cause, each.rows["label"])
    return ids


def label_columns(ids: "pd.Series[int]", names: list[str] | None) -> dict[str, "pd.Series[Any]"]:
    """Return the column `label`, and `label_name` if the classes have names."""
    if not names:
        return {"label": ids}
    return {"label": ids, "label_name": ids.map({-1: "", **dict(enumerate(names))})}


def in_lists(ids: list[int], cells: "pd.Series[Any]") -> list[list[int]]:
    """Group the ids of `cells.explode()` into a list for each cell, without those that are -1."""
    remaining = iter(ids)
    # A single label and an empty list each gave one row.
    counts = [max(len(cell), 1) if isinstance(cell, list) else 1 for cell in cells]
    return [[number for number in islice(remaining, count) if number >= 0] for count in counts]


def words_in(table: Table) -> set[str]:
    """Return the labels that another split uses, unless it has one placeholder in every row."""
    column = table.find("label")
    if column is None:
        return set()
    words = set(_cells(table, column)[1].explode().dropna()) - {"", "-1"}
    return set() if is_a_placeholder(words) else words


def is_a_placeholder(names: set[str]) -> bool:
    """Whether a split has one label only, and that is no class, as with `test/unknown/*.mp4`."""
    return len(names) == 1 and min(names).lower() in (*_PLACEHOLDERS, *_NO_CLASSES)


def normalized(name: str) -> str:
    """Return the spelling that `dog`, `Dog` and `dog.` share."""
    return unicodedata.normalize("NFKC", name).lower().rstrip(".")


def _cells(table: Table, column: str) -> tuple[int, "pd.Series[Any]"]:
    """The length of any multi-hot vectors, and each cell as a word or a list of words."""
    cells = table.parsed(column, _parsed if table.rows[column].dtype == object else cache(_parsed))
    return _from_vectors(_without_placeholders(cells))


def _from_vectors(cells: "pd.Series[Any]") -> tuple[int, "pd.Series[Any]"]:
    """Turn multi-hot vectors into lists of ids, and return their length too, which is else 0."""
    lengths = set()
    for cell in filter(None, cells):
        if not (isinstance(cell, list) and {"0", "1"}.issuperset(cell)):
            return 0, cells
        lengths.add(len(cell))
    # `[0]`, `[1]` and `[0, 1]` are what lists of two ids look like.
    are_ids = all(cell in (["0"], ["1"], ["0", "1"]) for cell in filter(None, cells))
    if are_ids or len(lengths) > 1:
        return 0, cells
    return min(lengths), cells.map(lambda marks: [str(n) for n, x in enumerate(marks) if x == "1"])


def _without_placeholders(cells: "pd.Series[Any]") -> "pd.Series[Any]":
    """Empty the cells that hold a word such as `NA`, if all other labels are ids."""
    words = set(cells.explode().dropna().unique()) - {""}
    blanks = {word for word in words if word.lower() in _PLACEHOLDERS}
    if not (blanks and blanks < words and all(map(_ID.fullmatch, words - blanks))):
        return cells

    def cleaned(cell: str | list[str]) -> str | list[str]:
        if isinstance(cell, list):
            return [word for word in cell if word not in blanks]
        return "" if cell in blanks else cell

    return cells.map(cleaned)


def _parsed(cell: Any) -> str | list[str]:
    """Return a cell as a word or a list of words. Text may be a printed list, or ids in a row."""
    if isinstance(cell, str):
        text = cell.strip()
        items = None
        if _IDS_IN_A_ROW.fullmatch(text):
            items = as_list(text.replace("|", ","), needs_brackets=False)
        elif text.startswith(("[", "array(")) or _TUPLE.fullmatch(text):
            items = as_list(text)
        cell = text if items is None else items
    if isinstance(cell, list):
        return list(filter(None, map(_word, cell)))
    return _word(cell)


def _word(item: Any) -> str:
    """Return one label as text. `3.0` is the id 3, and both Unicode forms of `é` are one letter."""
    if isinstance(item, list | dict):
        raise ValueError(f"a label must be an id, a name or a list of them, not {item!r:.80}")
    if is_blank(item):
        return ""
    word = str(int(item) if isinstance(item, bool) else item).strip()
    if _FLOAT.fullmatch(word) and float(word).is_integer():
        return str(int(float(word)))
    return unicodedata.normalize("NFC", word)


def _names(table: Table, own: set[str], others: set[str]) -> list[str]:
    """The sorted classes of all splits. Words that may not each be a class are an error."""
    if all(map(_NUMBER.fullmatch, others)):  # Numbers in another split name no classes.
        others = set()
    names = sorted(own | others)
    known, spellings = set(names), Counter(map(normalized, names))
    pieces = {name: {x.strip() for x in re.split("[,;|]", name)} for name in names}
    joined = [name for name, found in pieces.items() if len(found) > 1 and found & known]
    words = [name for name in names if not _ID.fullmatch(name)]
    twins = [name for name in names if spellings[normalized(name)] > 1]
    are_characters = all(len(name) == 1 for name in names)  # As are the signs 0 to 9 and A.
    if joined:
        cause = f"{joined[0]!r} could be one class or several, which are written as ['cat', 'dog']"
    elif 2 * len(words) <= len(names) and not are_characters:
        cause = f"the label {words[0]!r} is no id, unlike most; leave a cell empty for no label"
    elif twins:
        cause = f"{twins[0]!r} differs from another name only in case, width or a period"
    else:
        return names
    raise MetadataError(f"{table.path}: {cause}; classmap= settles the classes")
