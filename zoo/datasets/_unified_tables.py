"""The table of `unified`, and which of its columns name media."""

from collections.abc import Collection, Sequence
from typing import Any

import pandas as pd

from zoo._labels import Labels
from zoo._media import TENSORS, names_in
from zoo.datasets import _captions, _finding
from zoo_core import MetadataError
from zoo_core._options import suggestion
from zoo_plugins import _media
from zoo_plugins import _storage as storage
from zoo_plugins._strings import TEXT
from zoo_plugins.labels import _cells, _text

_USUAL = ("video", "image", "input_audio", "control_video")
_ROWS_TRIED = 1000


def extensions() -> tuple[str, ...]:
    return (*_finding.video_extensions(), *_media.STILL, *_media.SOUND)


def read(path: str, keys: Sequence[str] | None) -> Labels:
    if not path.lower().endswith(".txt"):
        return _captions.read_table(path)
    rows = [(number, line.split("\t")) for number, line in _text.lines(_text.read_text(path))]
    names = [str(key) for key in keys or ("video", "prompt")]
    if "prompt" not in names and any(len(cells) == len(names) + 1 for _, cells in rows):
        names.append("prompt")
    for number, cells in rows:
        if any(cell.strip() for cell in cells[len(names) :]):
            cause = f"it has {len(cells)} cells, but the columns are only {names}"
            raise _text.error(path, number, cause)
    lines = [number for number, _ in rows]
    padded = [[cell.strip() for cell in cells] + [""] * len(names) for _, cells in rows]
    columns = {
        name: _cells.text_column(path, name, _cells.strings([row[at] for row in padded]), lines)
        for at, name in enumerate(names)
    }
    return Labels(path, _cells.table(columns, lines))


def from_folder(root: str) -> Labels:
    files = storage.walk(root)
    known = extensions()
    media = [name for name in files if _media.is_a(name, known)]
    prompts = [text or "" for text in _captions.sidecars(root, media, files)]
    return Labels(root, pd.DataFrame({"video": media, "prompt": prompts}, dtype=TEXT))


def from_root(table: Labels, root: str, columns: Sequence[str]) -> Labels:
    """The table with paths that hold from `root`, if they were written from the table's folder."""
    folder = storage.parent(table.path)
    if table.path == root or folder == root:
        return table
    cells = (cell for column in columns for cell in table.rows[column].iloc[:_ROWS_TRIED])
    names = pd.Series([name for cell in cells for name in names_in(cell)], dtype=TEXT)
    if _finding.best_base([root, folder], names)[0] == root:
        return table

    def moved(cell: Any) -> Any:
        if isinstance(cell, list):
            return [moved(item) for item in cell]
        return storage.join(folder, cell) if isinstance(cell, str) and cell else cell

    return Labels(table.path, table.rows.assign(**{c: table.rows[c].map(moved) for c in columns}))


def column_named(table: Labels, key: str, option: str) -> str:
    if column := table.find(key):
        return column
    columns = list(table.rows.columns)
    raise MetadataError(
        f"{table.path}: {option} names the column {key!r}, which is not there"
        f"{suggestion(key, columns)}; the columns are: {', '.join(columns)}"
    )


def media_columns(table: Labels) -> list[str]:
    """Those in which most cells name media. A column of URLs beside files only says their origin."""
    known, found = extensions() + TENSORS, {}
    for name, cells in table.rows.items():
        if _cells.is_caption(str(name)) or cells.dtype not in (TEXT, object):
            continue
        filled = cells[cells.notna() & (cells != "")].iloc[:_ROWS_TRIED].tolist()
        files = [file for cell in filled for file in names_in(cell)]
        hits = sum(_media.is_a(storage.name(file), known) for file in files)
        if name in _USUAL or (hits and 2 * hits >= len(files)):
            found[str(name)] = bool(files) and all("://" in file for file in files)
    local = any(not remote for remote in found.values())
    return [name for name, remote in found.items() if name in _USUAL or not (remote and local)]


def check_kinds(table: Labels, root: str, columns: Collection[str]) -> None:
    known = extensions() + TENSORS

    def check(cell: Any) -> None:
        items = cell if isinstance(cell, list) else [] if pd.isna(cell) else [cell]
        for item in items:
            if not isinstance(item, str):
                raise ValueError(f"{item!r} is not a path")
            if item and not _media.is_a(storage.name(item), known):
                path = storage.join(root, item)
                if "." in storage.name(item) and not storage.is_folder(path):
                    raise ValueError(
                        f"{item!r} is of no known media type; give the column an operator in "
                        "special_operator_map, or leave it out of data_file_keys"
                    )

    for column in columns:
        cells = table.rows[column]
        if cells.dtype == TEXT:  # Look closely only at the doubtful rows.
            cells = cells[~cells.str.lower().str.endswith(known)]
        Labels(table.path, cells.to_frame()).parsed(column, check)
