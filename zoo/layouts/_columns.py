"""Finds the columns of a table that hold the paths, the captions and the cuts."""

import re
from typing import Any

import pandas as pd

from zoo._rows import column_names
from zoo.layouts._folder import video_extensions
from zoo.layouts._table import Table
from zoo.layouts._times import refuse_times
from zoo_kit import files, media
from zoo_kit.cells import plain
from zoo_kit.tables import PATH_COLUMNS, TEXT

_CAPTIONS = ("caption", "cap", "text", "prompt", "captions", "description")
_LIKE_A_CAPTION = re.compile(r"caption|prompt|description|sentence|^(desc|txt)$|texts?$")
_NOT_A_CAPTION = re.compile(
    r"neg|context|(path|file|id|emb\w*|model|source|type|lang\w*|version|style|by)s?$"
)
_ROWS_TRIED = 100


def _names_media(cells: "pd.Series[Any]", extensions: tuple[str, ...]) -> bool:
    tried = [cell for cell in cells.iloc[:_ROWS_TRIED].tolist() if isinstance(cell, str) and cell]
    return 2 * sum(media.is_a(files.name(cell), extensions) for cell in tried) > len(tried)


def _holds_videos(cells: "pd.Series[Any]") -> bool:
    """Whether the videos themselves are in these cells, and not just their names."""
    first = cells.iloc[0] if len(cells) else None
    return files.is_a_cell(first) and media.is_a(files.name(str(first)), video_extensions())


def path_column(table: Table, kind: str | None = None) -> str:
    """Find the column of paths: by a usual name, or else as the only one that names `kind` or videos."""
    names = list(dict.fromkeys([kind, f"{kind}_path", *PATH_COLUMNS] if kind else PATH_COLUMNS))
    first = table.find(*names)
    usual = list(filter(None, map(table.find, names)))
    if first and first in column_names.current().given:
        return first
    # Beside embedded videos, a column of paths usually has only the names that they once had.
    embedded = [str(name) for name, cells in table.rows.items() if _holds_videos(cells)]
    if embedded:
        return next((x for x in usual if x in embedded), embedded[0])
    # Beside a column of paths, `video` may hold a title or an id.
    for name in usual:
        if _names_media(table.rows[name].iloc[:1], media.ANY):
            return name
    wanted = media.STILL if kind == "image" else video_extensions()
    others = [str(name) for name, cells in table.rows.items() if _names_media(cells, wanted)]
    local = [name for name in others if "://" not in str(table.rows[name].iloc[0])] or others
    if first is None and len(local) == 1:
        return local[0]
    return first or str(table.column(kind or "path", "path").name)


def caption_columns(table: Table) -> list[str]:
    """Find the column with a usual name for captions, or else all whose names suggest captions."""
    column = table.find(*_CAPTIONS)
    if column:
        return [column]
    texts = [str(name) for name, cells in table.rows.items() if cells.dtype in (TEXT, object)]
    alike = (name for name in texts if _LIKE_A_CAPTION.search(plain(name)))
    return [name for name in alike if not _NOT_A_CAPTION.search(plain(name))]


def cuts(table: Table, *ranges: str, timed: bool = False) -> dict[str, "pd.Series[Any]"]:
    """A recipe's `frame_range` and `crop`, where the table has them.

    `ranges` are other names for `frame_range`. Unless `timed` says that the dataset applies
    `time_ranges`, a table that cuts its videos by times is refused.
    """
    found: dict[str, pd.Series[Any]] = {}
    for name, spellings in (("frame_range", ranges), ("crop", ())):
        for column in filter(None, map(table.find, (name, *spellings))):
            cells = table.bounds(column, name)
            found[name] = found[name].combine_first(cells) if name in found else cells
    if "frame_range" not in found and not timed:
        refuse_times(table, "cannot be applied here; the dataset 'clips' applies them")
    return found
