"""The option `caption_dropout` of `unified`."""

import random
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from zoo import Row, layouts
from zoo.layouts import Table
from zoo_kit import check

Operators = dict[str, Callable[[Any], Any]]


def with_dropout(
    table: Table, operators: Operators, share: float
) -> tuple[Operators, "Dropout | None"]:
    """The operators, and a `finish`. A prompt must be emptied before an operator makes tokens of it."""
    if "prompt" not in table.rows:
        raise check.no_effect("caption_dropout", f"as {table.path} has no column 'prompt'")
    copied = [
        x for x in layouts.caption_columns(table) if table.rows[x].equals(table.rows["prompt"])
    ]
    columns = tuple(dict.fromkeys(["prompt", *copied]))
    if column := next((x for x in columns if x in operators), None):
        return {**operators, column: DropoutBefore(operators[column], share)}, None
    return operators, Dropout(columns, share)


@dataclass(frozen=True)
class Dropout:
    columns: tuple[str, ...]
    """`prompt`, and any column that it is a copy of."""
    share: float
    ignores_clips = True

    def __call__(self, sample: dict[str, Any], row: Row, rng: np.random.Generator) -> Any:
        return sample | dict.fromkeys(self.columns, "") if rng.random() < self.share else sample


@dataclass(frozen=True)
class DropoutBefore:
    operator: Callable[[Any], Any]
    share: float

    def __call__(self, cell: Any) -> Any:
        """The global generators are seeded for each call of an operator."""
        return self.operator("" if random.random() < self.share else cell)
