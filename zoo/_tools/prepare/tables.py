"""The two tables of a copy, and its list of rows."""

import json
import warnings
from collections import defaultdict
from dataclasses import replace
from typing import Any

import pandas as pd

from zoo._clip.prepared import Copy, Tag
from zoo._dataset.build import build
from zoo._dataset.loaded import Loaded
from zoo._dataset.manifest import FILE_COLUMNS
from zoo._dataset.request import Request
from zoo._tools.prepare.jobs import Job
from zoo_core import ZooWarning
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


def rows_kept(
    request: Request, loaded: Loaded, copy: Copy, media: list[Job]
) -> dict[str, list[int]]:
    """For each file of which `where` or `select` took only some rows, which of its rows those are."""
    if request.common.where is None and request.chosen is None:
        return {}
    everything = request.with_common(where=None, exclude=None, limit=None, missing="unchecked")
    with warnings.catch_warnings(action="ignore", category=ZooWarning):
        rows = build(replace(everything, chosen=None), keep_faulty=True).rows
    taken, names = set(loaded.rows.positions.tolist()), {job.name for job in media}
    are_taken = defaultdict(list)
    for position, path in zip(rows.positions.tolist(), rows.column("path")):
        if (name := copy.name_of(path)) in names:
            are_taken[name].append(position in taken)
    some = {name: flags for name, flags in are_taken.items() if not all(flags)}
    return {name: [n for n, flag in enumerate(flags) if flag] for name, flags in some.items()}


def _as_cell(value: Any) -> Any:
    is_nested = isinstance(value, list | dict)
    return json.dumps(value, ensure_ascii=False, default=str) if is_nested else value
