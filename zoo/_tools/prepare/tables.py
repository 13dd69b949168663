"""The two CSV files of a copy."""

import json
from typing import Any

import pandas as pd

from zoo._clip.prepared import Copy, Tag
from zoo._dataset.dataset import Dataset
from zoo._rows.rows import Rows
from zoo._stored.prepared.manifest import FILE_COLUMNS
from zoo._tools.prepare.jobs import Job
from zoo._tools.prepare.secrets import Secrets
from zoo_core._errors import without_secrets
from zoo_kit import files

_STARTS_A_FORMULA = ("=", "+", "-", "@")


def as_csv(table: pd.DataFrame, secrets: Secrets) -> str:
    """Lists become JSON, and text that a spreadsheet would run as a formula gets a `'` in front."""

    def as_text(cell: Any) -> Any:
        if isinstance(cell, list | tuple | dict):
            cell = json.dumps(cell, ensure_ascii=False, default=str)
        if pd.api.types.is_number(cell) or pd.isna(cell) is True:
            return cell
        text = secrets.removed_from(str(cell))
        is_a_formula = text.lstrip().startswith(_STARTS_A_FORMULA) or text.startswith(("\t", "\r"))
        return f"'{text}" if is_a_formula else text

    table = table.copy()
    for name, cells in table.items():
        if cells.dtype.kind == "O":
            table[name] = pd.Series([as_text(cell) for cell in cells], table.index, dtype=object)
    # With this line ending, a cell that holds either of its characters is quoted.
    return table.to_csv(index=False, header=list(map(as_text, table)), lineterminator="\r\n")


def of_files(done: list[tuple[Job, Tag | None]]) -> pd.DataFrame:
    cells = [
        [job.name, without_secrets(job.source)]
        + ([tag.frames, tag.fps, tag.height, tag.width, *tag.picture] if tag else [None] * 6)
        for job, tag in done
    ]
    return pd.DataFrame(cells, columns=FILE_COLUMNS, dtype=object)


def of_rows(loaded: Dataset, rows: Rows, copy: Copy) -> pd.DataFrame:
    """The rows as other tools can use them, with paths relative to the copy."""

    def located(cell: Any) -> Any:
        if isinstance(cell, list):
            return [located(item) for item in cell]
        is_a_name = isinstance(cell, str) and cell
        return copy.name_of(files.join(loaded.root, cell)) if is_a_name else cell

    table = rows.to_pandas([column for column in rows.names if not column.startswith("_")])
    for column in {"path", *loaded.builder.files.names}.intersection(table):
        table[column] = table[column].map(located)
    return table
