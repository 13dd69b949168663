"""Which columns of a table hold the paths, the captions and the cuts, whatever they are called."""

import re
from typing import Any

import pandas as pd

from zoo._dataset import column_names
from zoo._dataset.cells import is_blank, plain, seconds, stretch
from zoo.layouts._folder import video_extensions
from zoo.layouts._table import Table
from zoo_kit import files, media
from zoo_kit.errors import warn
from zoo_kit.tables import PATH_COLUMNS, TEXT

_CAPTIONS = ("caption", "cap", "text", "prompt", "captions", "description")
_LIKE_A_CAPTION = re.compile(r"caption|prompt|description|sentence|^(desc|txt)$|texts?$")
_NOT_A_CAPTION = re.compile(
    r"neg|context|(path|file|id|emb\w*|model|source|type|lang\w*|version|style|by)s?$"
)
_STRETCHES = ("timestamp", "timestamps", "timerange", "segment", "span")
_FRAME_RANGES = ("framerange", "frameidx", "cut")
_TIME = r"\d[\d.:]*+s?"
_ROWS_TRIED = 100


def _names_media(cells: "pd.Series[Any]", extensions: tuple[str, ...]) -> bool:
    tried = [cell for cell in cells.iloc[:_ROWS_TRIED].tolist() if isinstance(cell, str) and cell]
    return 2 * sum(media.is_a(files.name(cell), extensions) for cell in tried) > len(tried)


def _holds_videos(cells: "pd.Series[Any]") -> bool:
    """Beside files in Parquet cells, a column of paths usually has only the names that they had."""
    first = cells.iloc[0] if len(cells) else None
    return files.is_a_cell(first) and media.is_a(files.name(str(first)), video_extensions())


def path_column(table: Table, kind: str | None = None) -> str:
    """By its usual name, or else the only column that names videos, or images if that is `kind`."""
    names = list(dict.fromkeys([kind, f"{kind}_path", *PATH_COLUMNS] if kind else PATH_COLUMNS))
    first, usual = table.find(*names), [column for x in names if (column := table.find(x))]
    if first and first in column_names.current().given:
        return first
    if embedded := [str(x) for x, cells in table.rows.items() if _holds_videos(cells)]:
        return next((x for x in usual if x in embedded), embedded[0])
    # Beside a column of paths, `video` may hold a title or an id.
    if with_files := [x for x in usual if _names_media(table.rows[x].iloc[:1], media.ANY)]:
        return with_files[0]
    wanted = media.STILL if kind == "image" else video_extensions()
    others = [str(name) for name, cells in table.rows.items() if _names_media(cells, wanted)]
    local = [name for name in others if "://" not in str(table.rows[name].iloc[0])] or others
    if first is None and len(local) == 1:
        return local[0]
    return first or str(table.column(kind or "path", "path").name)


def caption_columns(table: Table) -> list[str]:
    """The one with a usual name, or else all whose names say that they hold captions."""
    if column := table.find(*_CAPTIONS):
        return [column]
    texts = [str(name) for name, cells in table.rows.items() if cells.dtype in (TEXT, object)]
    alike = (name for name in texts if _LIKE_A_CAPTION.search(plain(name)))
    return [name for name in alike if not _NOT_A_CAPTION.search(plain(name))]


def cuts(table: Table, *ranges: str, timed: bool = False) -> dict[str, "pd.Series[Any]"]:
    """A recipe's `frame_range` and `crop`, where the table has them. Warns of cuts that it cannot use.

    `ranges` are other names for `frame_range`. `timed` says that the dataset asks `time_ranges`.
    """
    found: dict[str, pd.Series[Any]] = {}
    for name, spellings in (("frame_range", ranges), ("crop", ())):
        for column in filter(None, map(table.find, (name, *spellings))):
            cells = table.bounds(column, name)
            found[name] = found[name].combine_first(cells) if name in found else cells
    if "frame_range" not in found and not timed:
        _warn_of_times(table, takes_seconds=False)
    return found


def time_ranges(table: Table, *, only_if_named: bool = False) -> "pd.Series[Any] | None":
    """A recipe's `time_range`, from the columns `start` and `end`, or else `time_range`.

    With `only_if_named`, a column counts only if the user's `columns=` names it. Times in other
    columns give a warning.
    """
    named = column_names.current().given
    start, end, both = (
        column if (column := table.find(name)) in named or not only_if_named else None
        for name in ("start", "end", "time_range")
    )
    if start and not end and (length := table.find("duration")):
        warn(
            f"{table.path}: the column {length!r} is not applied, so each clip runs from its start to "
            f"the video's end; add a column 'end', or set it aside with columns={{'_duration': {length!r}}}"
        )
    elif not ((start and end) or both or any(x in _FRAME_RANGES for x in map(plain, table.rows))):
        _warn_of_times(table, takes_seconds=True)
    if not (start or end):
        return table.parsed(both, stretch) if both else None
    starts, ends = (_seconds_in(table, x) if x else [None] * len(table) for x in (start, end))
    pairs = pd.Series(list(zip(starts, ends)), index=table.rows.index, dtype=object)
    column = " and ".join(filter(None, (start, end)))
    return Table(table.path, pairs.to_frame(column)).parsed(column, stretch)


def _seconds_in(table: Table, column: str) -> "pd.Series[Any]":
    """A float32 such as 70.3 stands for that decimal, and not for its own, slightly later, value."""
    cells = table.rows[column]
    if cells.dtype == "float32":
        cells = pd.Series(cells.to_numpy().astype(str).astype(float), cells.index, name=column)
    return Table(table.path, cells.to_frame()).parsed(column, seconds)


def _warn_of_times(table: Table, *, takes_seconds: bool) -> None:
    """Warns if a table seems to give a stretch of each video by its start and end."""
    names = {plain(x): x for x in table.rows.columns if isinstance(x, str) and x[:1] != "_"}
    for key, name in names.items():
        ends = [re.sub("start|begin", word, key) for word in ("end", "stop")] + ["duration"]
        others = [names[end] for end in ends if end in names] if ends[0] != key else []
        first = str(
            next((cell for cell in table.rows[name].iloc[:_ROWS_TRIED] if not is_blank(cell)), "")
        )
        is_a_pair = key in _STRETCHES and re.fullmatch(rf"\W*{_TIME}[^\d.:]+{_TIME}\W*", first)
        if is_a_pair or (others and re.fullmatch(_TIME, first)):
            columns = " and ".join(map(repr, [name, *others[:1]]))
            how = "A column frame_range, [start, end] in frames, cuts a video"
            if takes_seconds and others[:1] != [names.get("duration")]:
                ours = {"time_range": name} if is_a_pair else {"start": name, "end": others[0]}
                how = f"If they are seconds, columns={ours} applies them"
            elif takes_seconds:
                how = (
                    "Add a column of ends, and name both, as in columns={'start': ..., 'end': ...}"
                )
            warn(
                f"{table.path}: the times in {columns} are not applied, so clips are not cut by them. "
                f"{how}; if the files are cut already, columns={{'_start': {name!r}}} says so"
            )
            return
