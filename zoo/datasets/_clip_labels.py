"""The column `label` of `clips`: an id, a name, or a list of either."""

import ast
import re
import unicodedata
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from itertools import islice
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from zoo import MetadataError, OptionError, layouts
from zoo.layouts import ClassMap, MultiHot, Table

_MOST_IN_A_VECTOR = 10**6
_PLACEHOLDERS = ("na", "n/a", "nan", "<na>", "null", "none", "?", "-")
_NO_CLASSES = ("unknown", "unlabeled", "unlabelled", "test", "videos", "clips", "frames", "data")
_ID, _NUMBER = re.compile(r"-1|[0-9]{1,18}"), re.compile(r"-?[0-9]+(\.[0-9]+)?")


class Labels(NamedTuple):
    columns: dict[str, "pd.Series[Any]"]
    classes: list[str] | None = None
    finish: MultiHot | None = None


def labels_of(table: Table, classes: ClassMap | None, others: Callable[[], set[str]]) -> Labels:
    """Without `classes`, names get their ids in sorted order, among the `others` of other splits."""
    if (column := table.find("label")) is None:
        if classes is not None:
            raise OptionError(f"classmap needs a column 'label', which {table.path} lacks")
        return Labels({})
    if (
        classes is None
        and (given := table.rows[column]).dtype == "int64"
        and given.between(-1, 10**17).all()
    ):
        return Labels({"label": given})
    width, cells = _cells(table, column)
    has_lists = any(isinstance(cell, list) for cell in cells)
    flat = cells.explode().fillna("") if has_lists else cells
    words = set(flat) - {"", "-1"}
    if classes is None and not all(map(_NUMBER.fullmatch, words)):
        classes = ClassMap(_names(table, sorted(words), others()))
    elif classes is None and has_lists and not width:
        ids_used = [int(word) for word in words | others() if _ID.fullmatch(word)]
        width = min(max(ids_used, default=-1) + 1, _MOST_IN_A_VECTOR)
    each = Table(table.path, flat.to_frame("label"))
    if classes is None:
        hint = "columns={'_label': 'label'} sets the column aside, and another name passes it on"
        is_odd = [bool(word) and not _ID.fullmatch(word) for word in flat]
        each.refuse(is_odd, f"a label must be a name or an id ({hint})", flat)
    ids = classes.ids_in(each) if classes else [int(word or -1) for word in flat]
    names, index = classes.names if classes else None, table.rows.index
    if not has_lists:
        label = pd.Series(ids, index=index, dtype="int64")
        named = {"label_name": label.map({-1: "", **dict(enumerate(names))})} if names else {}
        return Labels({"label": label, **named}, names)
    cause = f"an id in a list must be below {_MOST_IN_A_VECTOR:,}"
    each.refuse(np.array(ids) >= _MOST_IN_A_VECTOR, cause, flat)
    stream, counts = iter(ids), (len(x) or 1 if isinstance(x, list) else 1 for x in cells)
    lists = [[number for number in islice(stream, count) if number >= 0] for count in counts]
    label = pd.Series(lists, index=index, dtype=object)
    return Labels({"label": label}, names, MultiHot(len(names) if names else width))


def words_in(table: Table) -> set[str]:
    """The labels that another split uses. A test table may have a mere placeholder in every row."""
    column = table.find("label")
    if column is None:
        return set()
    words = set(_cells(table, column)[1].explode().dropna()) - {"", "-1"}
    return set() if is_a_placeholder(words) else words


def is_a_placeholder(names: set[str]) -> bool:
    """Whether a split has one label only, and that is no class, as with `test/unknown/*.mp4`."""
    return len(names) == 1 and min(names).lower() in (*_PLACEHOLDERS, *_NO_CLASSES)


def normalized(name: str) -> str:
    """What `dog`, `Dog` and `dog.` share, as do the two forms of `é`."""
    return unicodedata.normalize("NFKC", name).lower().rstrip(".")


def _cells(table: Table, column: str) -> tuple[int, "pd.Series[Any]"]:
    """The length of any multi-hot vectors, and each cell as a word or a list of words."""
    cells = table.parsed(column, _parsed if table.rows[column].dtype == object else cache(_parsed))
    return _from_vectors(_without_placeholders(cells))


def _from_vectors(cells: "pd.Series[Any]") -> tuple[int, "pd.Series[Any]"]:
    """Lists of 0s and 1s, all of one length, are multi-hot already. Gives that length too."""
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
    """Among ids, a word such as `NA` says that there is none."""
    words = set(cells.explode().dropna()) - {""}
    blanks = {word for word in words if word.lower() in _PLACEHOLDERS}
    if blanks and blanks < words and all(map(_ID.fullmatch, words - blanks)):
        return cells.map(
            lambda x: (
                [y for y in x if y not in blanks]
                if isinstance(x, list)
                else ""
                if x in blanks
                else x
            )
        )
    return cells


def _parsed(cell: Any) -> str | list[str]:
    """In a CSV, a list is text as JSON, Python or NumPy writes it, or just ids in a row."""
    text = (
        re.sub(r"\bnp\.\w+\(('[^']*'|[^()]*)\)", r"\1", cell.strip())
        if isinstance(cell, str)
        else ""
    )
    if (text[:1], text[-1:]) == ("[", "]") or re.fullmatch(
        r"\((?:['\"].*|[\d\s]*,[\d\s,]*)\)", text
    ):
        cell = _written_list(f"[{text[1:-1]}]")
    elif re.fullmatch(r"[0-9]+(?:\s*[\s,;|]\s*[0-9]+)+", text):
        cell = re.findall("[0-9]+", text)
    return [_word(item) for item in cell if _word(item)] if isinstance(cell, list) else _word(cell)


def _written_list(text: str) -> list[Any]:
    if not re.search("['\"]", text):
        return re.split(r"[\s,;]+" if re.fullmatch(r"[][\d\s,;.]*", text) else "[,;]", text[1:-1])
    with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
        return list(ast.literal_eval(re.sub(r"(?<=['\"])\s+(?=['\"])", ",", text)))
    raise ValueError(f"{text!r:.80} is not a list such as ['cat', 'dog']")


def _word(item: Any) -> str:
    if isinstance(item, list | dict):
        raise ValueError(f"a label must be an id, a name or a list of them, not {item!r:.80}")
    if layouts.is_blank(item):
        return ""
    return re.sub(
        r"^(-?[0-9]+)\.0?$", r"\1", str(int(item) if isinstance(item, bool) else item).strip()
    )


def _names(table: Table, own: list[str], others: set[str]) -> list[str]:
    """The sorted classes of all splits. Words that may not each be a class are an error."""
    if all(map(_NUMBER.fullmatch, others)):  # Numbers in another split name no classes.
        others = set()
    names = sorted({*own, *others})
    known, spellings = set(names), Counter(map(normalized, names))
    pieces = {name: {x.strip() for x in re.split("[,;|]", name)} for name in names}
    joined = [name for name, found in pieces.items() if len(found) > 1 and found & known]
    words = [name for name in names if not _ID.fullmatch(name)]
    twins = [name for name in names if spellings[normalized(name)] > 1]
    if joined:
        cause = f"{joined[0]!r} could be one class or several, which are written as ['cat', 'dog']"
    elif 2 * len(words) <= len(names):
        cause = f"the label {words[0]!r} is no id, unlike most; leave a cell empty for no label"
    elif twins:
        cause = f"{twins[0]!r} differs from another name only in case, a period or Unicode form"
    else:
        return names
    raise MetadataError(f"{table.path}: {cause}; classmap= settles the classes")
