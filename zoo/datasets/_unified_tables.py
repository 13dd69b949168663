"""The table of `unified`, and which of its columns name media."""

from collections.abc import Collection, Sequence
from typing import Any

import pandas as pd

from zoo import MetadataError, layouts
from zoo.layouts import Folder, Table, names_in
from zoo_kit import files, media
from zoo_kit.errors import suggestion
from zoo_kit.tables import TEXT, is_caption

_USUAL = ("video", "image", "input_audio", "control_video")
_ROWS_TRIED = 1000


def _extensions() -> tuple[str, ...]:
    return (*layouts.video_extensions(), *media.STILL, *media.SOUND)


def from_folder(root: Folder) -> Table:
    known = _extensions()
    names = [name for name in root.walk() if media.is_a(name, known)]
    prompts = [text or "" for text in layouts.sidecar_captions(root, names)]
    return Table(root.path, pd.DataFrame({"video": names, "prompt": prompts}, dtype=TEXT))


def from_root(table: Table, root: Folder, columns: Sequence[str]) -> Table:
    """The table with paths that hold from `root`, if they were written from the table's folder."""
    if root.path in (table.path, files.parent(table.path)):
        return table
    folder = Folder(files.parent(table.path))
    cells = (cell for column in columns for cell in table.rows[column].iloc[:_ROWS_TRIED])
    names = pd.Series([name for cell in cells for name in names_in(cell)], dtype=TEXT)
    if layouts.best_folder([root, folder], names) is not folder:
        return table

    def moved(cell: Any) -> Any:
        if isinstance(cell, list):
            return [moved(item) for item in cell]
        return folder.locate(cell) if isinstance(cell, str) and cell else cell

    return Table(table.path, table.rows.assign(**{c: table.rows[c].map(moved) for c in columns}))


def column_named(table: Table, key: str, option: str) -> str:
    if column := table.find(key):
        return column
    columns = list(table.rows.columns)
    raise MetadataError(
        f"{table.path}: {option} names the column {key!r}, which is not there"
        f"{suggestion(key, columns)}; the columns are: {', '.join(columns)}"
    )


def media_columns(table: Table) -> list[str]:
    """Those in which most cells name media. A column of URLs beside files only says their origin."""
    known, found = _extensions() + media.TENSORS, {}
    for name, cells in table.rows.items():
        if is_caption(str(name)) or cells.dtype not in (TEXT, object):
            continue
        filled = cells[cells.notna() & (cells != "")].iloc[:_ROWS_TRIED].tolist()
        paths = [path for cell in filled for path in names_in(cell)]
        hits = sum(media.is_a(files.name(path), known) for path in paths)
        if name in _USUAL or (hits and 2 * hits >= len(paths)):
            found[str(name)] = bool(paths) and all("://" in path for path in paths)
    local = any(not remote for remote in found.values())
    return [name for name, remote in found.items() if name in _USUAL or not (remote and local)]


def check_kinds(table: Table, root: Folder, columns: Collection[str]) -> None:
    known = _extensions() + media.TENSORS

    def check(cell: Any) -> None:
        items = cell if isinstance(cell, list) else [] if pd.isna(cell) else [cell]
        for item in items:
            if not isinstance(item, str):
                raise ValueError(f"{item!r} is not a path")
            name = files.name(item)
            if "." in name and not media.is_a(name, known) and not (root / item).exists():
                raise ValueError(
                    f"{item!r} is of no known media type; give the column an operator in "
                    "special_operator_map, or leave it out of data_file_keys"
                )

    for column in columns:
        cells = table.rows[column]
        if cells.dtype == TEXT:  # Look closely only at the doubtful rows.
            cells = cells[~cells.str.lower().str.endswith(known)]
        Table(table.path, cells.to_frame()).parsed(column, check)
