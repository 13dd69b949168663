"""Finds the columns of a table that hold the paths, the captions, the cuts and the times."""

import re
from collections.abc import Iterable
from functools import partial
from typing import Any

import pandas as pd

from zoo.layouts._folder import video_extensions
from zoo.layouts._table import Table
from zoo_core import MetadataError
from zoo_kit import files, media
from zoo_kit.cells import as_seconds, as_time_range, as_time_ranges, is_blank, plain
from zoo_kit.tables import PATH_COLUMNS, TEXT, column_option

_CAPTIONS = ("caption", "cap", "text", "prompt", "captions", "description")
_LIKE_A_CAPTION = re.compile(r"caption|prompt|description|sentence|^(desc|txt)$|texts?$")
_NOT_A_CAPTION = re.compile(
    r"neg|context|(path|file|id|emb\w*|model|source|type|lang\w*|version|style|by)s?$"
)
_ROWS_TRIED = 100
_ROLES = {"start": "start|begin", "end": "end|stop", "duration": "duration"}
_IN_SECONDS = "(clip|segment|video)?(time|t)?({})(time|timestamp|ts)?(s|secs?|seconds?)?"
_LONE_BOUND = re.compile(_IN_SECONDS.format("start|begin|end|stop") + "(ms|frames?)?")
_RANGE_NAMES = re.compile("timestamps?|timeranges?|segments?|spans?")
_PLACE_OR_DATE = re.compile(
    "(start|begin)(ing)?([xyz]|lat|latitude|lon|lng|longitude|year|month|day|date)$"
)
_TIMES = re.compile(r"(?!\d{4}-\d\d-\d\d)\W*+(?:\d[\d.:,]*+ ?(?:e|m?s|days?)?\W*+)++")
"""One or more times in any notation, as text. A date is none."""
_NUMPY_TYPE = re.compile(r"np\.\w+|array|dtype=\w+")
_SEVERAL = re.compile(r"[\[(]|\d\W*[-, ]\W*\d+[.:]")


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
    if first and first in column_option().given:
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


def time_ranges(
    table: Table, *ranges: str, only_if_named: bool = False, several: bool = False
) -> "pd.Series[Any] | None":
    """Make a recipe's `time_range` from a start with an end or a duration, or from a column of both.

    `ranges` are other names for `frame_range`. With `only_if_named`, times are refused unless the
    user's `columns=` names them. With `several`, a cell may be a list of ranges.
    """
    found = _by_our_names(table)
    if only_if_named and column_option().given.keys().isdisjoint(found.values()):
        refuse_times(table, "apply only if named, as in columns={'start': ..., 'end': ...}")
        return None
    if found or not table.find("frame_range", *ranges):
        found = _with_other_names(table, found)
    if "time_range" in found:
        column = found["time_range"]
        return table.parsed(column, partial(_ranges_in, several=several)).rename(column)
    if not found:
        return None
    blank = [None] * len(table)
    starts, ends, lengths = (_seconds_in(table, found[x]) if x in found else blank for x in _ROLES)
    pairs = []
    for start, end, length in zip(starts, ends, lengths):
        if length is not None:
            end = (start or 0) + length
        pairs.append((start, end))
    column = " and ".join(found.values())
    cells = pd.Series(pairs, index=table.rows.index, dtype=object)
    return Table(table.path, cells.to_frame(column)).parsed(column, as_time_range)


def refuse_times(table: Table, cause: str, *, even_one: bool = False) -> None:
    """Raise an error if the table has a start and an end, or `even_one`, that would be ignored."""
    columns = _columns_of_times(table)
    alone = [column for column in columns if even_one and _LONE_BOUND.fullmatch(plain(column))]
    found = _start_and_end(columns) or _range_columns(table, columns) or alone
    if found:
        raise _error(table, found, cause)


def _by_our_names(table: Table) -> dict[str, str]:
    """Find the columns `start` and `end`, or else `time_range`. Those named with `columns=` come first."""
    candidates = {role: table.find(role) for role in ("start", "end", "time_range")}
    found = {role: column for role, column in candidates.items() if column}
    given = column_option().given
    if "_start" in table.rows or "time_range" in given:
        found = {role: column for role, column in found.items() if column in given}
    # A first and a last image may have these names too.
    found = {role: x for role, x in found.items() if not media.is_a(_first(table, x), media.ANY)}
    return {role: x for role, x in found.items() if role != "time_range"} or found


def _with_other_names(table: Table, ours: dict[str, str]) -> dict[str, str]:
    """Complete the columns of times from other usual names, under which only a pair is applied."""
    if "time_range" in ours or len(ours) == 2:
        return ours
    table.find("duration")  # Asking for it lets `columns=` name it.
    columns = _columns_of_times(table)
    named = {}
    for role, words in _ROLES.items():
        in_seconds = [x for x in columns if re.fullmatch(_IN_SECONDS.format(words), plain(x))]
        named[role] = [ours[role]] if role in ours else in_seconds
    last = "end" if named["end"] else "duration"
    with_both = _range_columns(table, columns)
    if named["start"] and named[last]:
        chosen = {role: named[role] for role in ("start", last)}
    elif ours:
        return ours
    elif with_both:
        chosen = {"time_range": with_both}
    else:
        refuse_times(
            table,
            "may not be seconds into each video. If they are, name them, as in columns={'start': "
            "..., 'end': ...}; frames go in a column frame_range, as [start, end]",
            even_one=True,
        )
        return {}
    for role, rivals in chosen.items():
        if len(rivals) > 1 and role not in rivals:
            raise _error(table, rivals, f"could each be the {role}; columns= chooses one")
    return {role: role if role in rivals else rivals[0] for role, rivals in chosen.items()}


def _columns_of_times(table: Table) -> list[str]:
    """Return the columns whose names and cells are those of times. `_start` sets them all aside."""
    if "_start" in table.rows:
        return []
    hint = re.compile("|".join([*_ROLES.values(), _RANGE_NAMES.pattern]))
    names = [x for x in table.rows.columns if isinstance(x, str) and x[:1] != "_"]
    return [x for x in names if hint.search(plain(x)) and _TIMES.fullmatch(_first(table, x))]


def _first(table: Table, column: str) -> str:
    """Return a column's first filled cell as text."""
    cells = table.rows[column].dropna()
    cells = cells[cells != ""] if cells.dtype != object else cells
    first = next((cell for cell in cells if not is_blank(cell)), "")
    return _NUMPY_TYPE.sub("", str(first))


def _range_columns(table: Table, columns: Iterable[str]) -> list[str]:
    named = (column for column in columns if _RANGE_NAMES.fullmatch(plain(column)))
    return [column for column in named if _SEVERAL.search(_first(table, column))]


def _start_and_end(columns: Iterable[str]) -> list[str]:
    """Find a pair of columns such as `start_ms` and `end_ms`, in any unit."""
    spelled = {plain(x): x for x in columns if not _PLACE_OR_DATE.search(plain(x))}
    for name in filter(re.compile(_ROLES["start"]).search, spelled):
        twins = [re.sub(_ROLES["start"], word, name) for word in ("end", "stop", "duration")]
        for twin in filter(spelled.__contains__, [*twins, "duration"]):
            return [spelled[name], spelled[twin]]
    return []


def _error(table: Table, columns: list[str], cause: str) -> MetadataError:
    return MetadataError(
        f"{table.path}: the times in {' and '.join(map(repr, columns))} {cause}. If the files are "
        f"cut already, columns={{'_start': {columns[0]!r}}} ignores the table's times"
    )


def _seconds_in(table: Table, column: str) -> "pd.Series[Any]":
    cells = table.rows[column]
    if cells.dtype == "float32":
        # A float32 such as 70.3 stands for that decimal, though its own value is slightly later.
        cells = pd.Series(cells.to_numpy().astype(str).astype(float), cells.index, name=column)
    return Table(table.path, cells.to_frame()).parsed(column, as_seconds)


def _ranges_in(cell: Any, *, several: bool) -> Any:
    """Parse a time range. With `several`, a cell that has more than one gives a list of them."""
    found = as_time_ranges(cell)
    if len(found) > 1 and not several:
        raise ValueError(f"there are {len(found)} time ranges; give each a row of its own")
    return found if len(found) > 1 else found[0]
