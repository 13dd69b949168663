"""The columns of an export: those of the rows, as far as they are still true."""

import math
import os
from collections.abc import Mapping
from pathlib import PureWindowsPath
from typing import Any

import numpy as np
import pandas as pd

from zoo._dataset.dataset import SOURCE_ROW, Dataset
from zoo._dataset.windows import WINDOW
from zoo._stored import columns
from zoo._stored.exported.rows import media_fields
from zoo.layouts import Table, caption_columns
from zoo_kit import media
from zoo_kit.cells import plain
from zoo_kit.tables import CAPTION_COLUMNS, PATH_COLUMNS

_CAPTIONS = ("caption", "prompt", *(x for x in CAPTION_COLUMNS if x != "name"))
_ROWS_TRIED = 100
_SPELLINGS = {
    "duration": ("duration", "seconds", "duration_sec", "duration_s", "duration_seconds"),
    "fps": ("fps", "frame_rate"),
    "frames": ("frames", "frame", "num_frames", "n_frames", "frame_count", "total_frames"),
    "height": ("height",),
    "width": ("width",),
}
_FACTS = {plain(name): fact for fact, names in _SPELLINGS.items() for name in names}
_OF_THE_SOURCE = {plain(x) for x in ("resolution", "aspect_ratio", "file_size", "codec", "bitrate")}
"""Columns that describe the source's file, and that no fact of a clip can replace."""


class Columns:
    """The metadata of the rows of all sources, in columns that have one type each."""

    def __init__(self, sources: Mapping[str, Dataset]) -> None:
        tables = {name: _table(dataset) for name, dataset in sources.items()}
        captions = {caption for _, caption in tables.values() if caption}
        self.caption = captions.pop() if len(captions) == 1 else "caption"
        self._rows: dict[str, list[dict[str, Any]]] = {}
        for name, (table, caption) in tables.items():
            if caption and caption != self.caption:
                table = table.rename(columns={caption: self.caption})
            if name:
                table = table.rename(columns={"source": "source_"}).assign(source=name)
            cells = {str(x): table[x].tolist() for x in table}
            self._rows[name] = [
                {column: _as_json(values[number]) for column, values in cells.items()}
                for number in range(len(table))
            ]
        every = [row for rows in self._rows.values() for row in rows]
        self._names = list(dict.fromkeys(name for rows in self._rows.values() for name in rows[0]))
        self._lists = {name for row in every for name, x in row.items() if isinstance(x, list)}

    def of_row(self, source: str, number: int, facts: Mapping[str, Any]) -> dict[str, Any]:
        """Return a row's columns. `facts` are the size, the rate and the length of its clip."""
        own, row = self._rows[source][number], {}
        for name in self._names:
            cell, fact = own.get(name), _FACTS.get(plain(name))
            is_a_fact = fact and not (fact == "frames" and isinstance(cell, str | list))
            if fact and is_a_fact:
                cell = facts.get(fact)
            elif name in self._lists and not isinstance(cell, list | None):
                cell = [cell]  # Arrow refuses a column of both texts and lists.
            row[name] = cell
        return row

    def caption_in(self, row: Mapping[str, Any]) -> str | None:
        """Return a row's first caption, which is `None` only if no row has any."""
        if self.caption not in row:
            return None
        cell = row[self.caption]
        if isinstance(cell, list):
            cell = cell[0] if cell else None
        return "" if cell is None else str(cell).encode(errors="replace").decode()


def _table(dataset: Dataset) -> tuple[pd.DataFrame, str | None]:
    """Return a dataset's columns, and the name of that of its captions."""
    table = columns.without_cuts(dataset)
    dropped = {field.column for field in media_fields(dataset)}
    dropped |= {name for name in table.columns if plain(name) in _OF_THE_SOURCE}
    if dataset.has_windows:
        dropped |= {WINDOW, SOURCE_ROW}
    table = table.drop(columns=list(dropped), errors="ignore")

    spelled = {plain(name): name for name in reversed(table.columns)}
    own = [name for name in _CAPTIONS if name in dataset.rows.names and name in table]
    caption = next(iter(own or [spelled[x] for x in _CAPTIONS if x in spelled]), None)
    if caption:
        table = table.drop(columns=_origin_of_captions(dataset, caption), errors="ignore")
    if "_split" in dataset.rows.names and "split" not in table:
        table["split"] = dataset.rows.column("_split")
    # Readers would take these columns for the clip's own file.
    taken = [
        x for x in table.columns if x in PATH_COLUMNS or x.endswith(("_file_name", "_file_names"))
    ]
    return table.rename(columns={name: f"{name}_" for name in taken}), caption


def _origin_of_captions(dataset: Dataset, caption: str) -> list[str]:
    """The user's column that the rows' captions came from. It may have other rows' texts too."""
    theirs = dataset.origin.recipe().user_table
    if theirs is None or caption in theirs or caption not in dataset.rows.names:
        return []
    found = caption_columns(Table("", theirs.head(_ROWS_TRIED)))
    return [name for name in found[:1] or ["name"] if name not in dataset.rows.names]


def _is_an_absolute_path(text: str) -> bool:
    is_absolute = text.startswith("/") or text[1:3] in (":/", ":\\")
    return is_absolute and (media.is_a(text, media.ANY) or os.path.lexists(text))


def _as_json(cell: Any) -> Any:
    match cell:
        case str() if _is_an_absolute_path(cell):
            return PureWindowsPath(cell).name or cell  # It splits at both kinds of slash.
        case float():
            return float(cell) if math.isfinite(cell) else None
        case None | str() | int():
            return cell
        case np.ndarray() | np.generic():
            return _as_json(cell.tolist())
        case list() | tuple():
            return [_as_json(item) for item in cell]
        case dict():
            return {str(key): _as_json(item) for key, item in cell.items()}
    return None if pd.isna(cell) is True else str(cell)
