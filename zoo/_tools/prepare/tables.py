"""The two tables of a copy."""

import json
from typing import Any

import pandas as pd

from zoo._clip.prepared import Copy, Tag
from zoo._dataset.loaded import Loaded
from zoo._dataset.manifest import FILE_COLUMNS
from zoo._tools.prepare.jobs import Job
from zoo_core._errors import without_secrets
from zoo_kit import files


def of_files(done: list[tuple[Job, Tag | None]]) -> pd.DataFrame:
    cells = [
        [job.name, without_secrets(job.source)]
        + ([tag.frames, tag.fps, tag.height, tag.width, *tag.picture] if tag else [None] * 6)
        for job, tag in done
    ]
    return pd.DataFrame(cells, columns=FILE_COLUMNS, dtype=object)


def of_rows(loaded: Loaded, copy: Copy, present: set[str]) -> pd.DataFrame:
    """The rows as other tools can use them: paths relative to the copy, and lists as JSON."""

    def located(cell: Any) -> Any:
        if isinstance(cell, list):
            return [located(item) for item in cell]
        is_a_name = isinstance(cell, str) and cell
        return copy.name_of(files.join(loaded.root, cell)) if is_a_name else cell

    paths, owners = loaded.builder.files.in_rows(loaded.rows)
    lost = owners[[copy.name_of(path) not in present for path in paths]]
    table = loaded.rows.without(lost).to_pandas()
    table = table[[column for column in table.columns if not column.startswith("_")]]
    for column in table.columns:
        if column in ("path", *loaded.builder.files.names):
            table[column] = table[column].map(located)
        if table[column].dtype == object:
            table[column] = table[column].map(_as_cell)
    return table


def _as_cell(value: Any) -> Any:
    is_nested = isinstance(value, list | dict)
    return json.dumps(value, ensure_ascii=False, default=str) if is_nested else value
