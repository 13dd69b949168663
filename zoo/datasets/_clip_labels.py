"""The column `label` of `clips`: an id, a name, or a list of either."""

import ast
import re
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import torch

from zoo import OptionError, Row, layouts
from zoo.layouts import ClassMap, Table
from zoo_kit.errors import warn

_MOST_IN_A_VECTOR = 10**6
_ID, _NUMBER = re.compile(r"-1|[0-9]{1,18}"), re.compile(r"-?[0-9]+(\.[0-9]+)?")


@dataclass(frozen=True)
class MultiHot:
    length: int

    def __call__(self, sample: dict[str, Any], row: Row, rng: np.random.Generator) -> Any:
        sample["label"] = torch.zeros(self.length, dtype=torch.float32)
        sample["label"][row["label"]] = 1
        return sample


class Labels(NamedTuple):
    columns: dict[str, "pd.Series[Any]"]
    classes: list[str] | None = None
    finish: MultiHot | None = None


def labels_of(table: Table, classes: ClassMap | None) -> Labels:
    """Without `classes`, names get their ids in sorted order."""
    if (column := table.find("label")) is None:
        if classes is not None:
            raise OptionError(f"classmap needs a column 'label', which {table.path} lacks")
        return Labels({})
    cells = table.parsed(column, _parsed)
    has_lists = any(isinstance(cell, list) for cell in cells)
    flat = cells.explode().fillna("") if has_lists else cells
    words = sorted(set(flat) - {""})
    if classes is None and not all(map(_NUMBER.fullmatch, words)):
        _warn_of_doubtful(table, words)
        classes = ClassMap([word for word in words if word != "-1"])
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
    return Labels({"label": label}, names, MultiHot(len(names) if names else max(ids) + 1))


def _parsed(cell: Any) -> str | list[str]:
    """In a CSV, a list is text as JSON, Python or NumPy writes it."""
    if isinstance(cell, str) and (text := cell.strip()).startswith("[") and text.endswith("]"):
        cell = _written_list(text)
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
        r"^(-?[0-9]+)\.0$", r"\1", str(int(item) if isinstance(item, bool) else item).strip()
    )


def _warn_of_doubtful(table: Table, names: list[str]) -> None:
    known, spellings = set(names), Counter(name.lower() for name in names)
    pieces = {name: {x.strip() for x in re.split("[,;|]", name)} for name in names}
    if joined := [name for name, found in pieces.items() if len(found) > 1 and found & known]:
        warn(
            f"{table.path}: {joined[0]!r} is taken as the name of one class. Write several labels "
            "as a list, such as ['cat', 'dog']; classmap= settles the classes"
        )
    elif twins := [name for name in names if spellings[name.lower()] > 1]:
        warn(
            f"{table.path}: names such as {twins[0]!r} differ from another only in case, and each is "
            "a class of its own; classmap= settles the classes"
        )
