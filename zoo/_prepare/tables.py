"""The two tables of a copy."""

import json
from typing import Any

import pandas as pd

from zoo._dataset import ClipDataset
from zoo._prepare.copy import Copy, Tag
from zoo._prepare.jobs import Job
from zoo._prepare.manifest import FILE_COLUMNS
from zoo._recipe import Recipe
from zoo._selection import files_of
from zoo_core._errors import without_secrets
from zoo_plugins import _storage as storage


def files(done: list[tuple[Job, Tag | None]]) -> pd.DataFrame:
    cells = [
        [job.name, without_secrets(job.source)]
        + ([tag.frames, tag.fps, tag.height, tag.width, *tag.picture] if tag else [None] * 6)
        for job, tag in done
    ]
    return pd.DataFrame(cells, columns=FILE_COLUMNS, dtype=object)


def rows(dataset: ClipDataset, recipe: Recipe, copy: Copy, present: set[str]) -> pd.DataFrame:
    """The rows as other tools can use them: paths relative to the copy, and lists as JSON."""

    def located(cell: Any) -> Any:
        if isinstance(cell, list):
            return [located(item) for item in cell]
        return (
            copy.name_of(storage.join(dataset.root, cell))
            if isinstance(cell, str) and cell
            else cell
        )

    paths, owners = files_of(dataset._rows, recipe, dataset.root)
    lost = {int(row) for path, row in zip(paths, owners) if copy.name_of(path) not in present}
    table = dataset.table.drop(index=list(lost))
    table = table[[column for column in table.columns if not column.startswith("_")]]
    for column in table.columns:
        if column in ("path", *(recipe.media or ())):
            table[column] = table[column].map(located)
        if table[column].dtype == object:
            table[column] = table[column].map(_as_cell)
    return table


def _as_cell(value: Any) -> Any:
    return (
        json.dumps(value, ensure_ascii=False, default=str)
        if isinstance(value, list | dict)
        else value
    )
