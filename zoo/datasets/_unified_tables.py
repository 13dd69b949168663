"""The columns of a table of `unified`: which name media, which is the prompt, and its dropout."""

import difflib
import random
import re
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import compress
from typing import Any

import numpy as np
import pandas as pd

from zoo import MetadataError, Row, layouts
from zoo.layouts import Folder, Found, Table, names_in
from zoo_kit import check, files, media
from zoo_kit.errors import suggestion, warn
from zoo_kit.tables import PATH_COLUMNS, TEXT, is_caption

Operators = dict[str, Callable[[Any], Any]]

_USUAL = ("video", "image", "input_audio", "control_video")
_ROWS_TRIED = 1000
_PROSE = r"\S\s+\S|[^\x00-\x7f]{4}"
"""Two words, or some of a script that has no spaces."""


def _extensions() -> tuple[str, ...]:
    return (*layouts.video_extensions(), *media.STILL, *media.SOUND)


def with_prompts(
    table: Table, root: Folder, default: str | None, with_operators: Collection[str]
) -> Table:
    """Return the table with a column `prompt`, which copies the captions if they have another name."""
    rows, captions = table.rows, layouts.caption_columns(table)
    operated = list(filter(None, map(table.find, with_operators)))
    column = table.find("prompt", *(captions if len(captions) == 1 else ()))
    if column:
        if rows[column].dtype == TEXT:
            table.captions(column)  # This refuses a caption that is over the limit.
            if column not in operated and "prompt" not in with_operators:
                _check_prompts(rows[column], table.path, default)
        rows = rows.assign(prompt=rows[column])
    elif default is None:
        _report_absent_prompts(table, root, captions or _with_sentences(table), operated)
    if default is not None:
        cells = rows["prompt"].tolist() if "prompt" in rows else [""] * len(table)
        filled = [default if layouts.is_blank(cell) else cell for cell in cells]
        rows = rows.assign(prompt=pd.Series(filled, index=rows.index))
    return replace(table, rows=rows)


def _report_absent_prompts(
    table: Table, root: Folder, candidates: list[str], operated: list[str]
) -> None:
    if candidates:
        warn(
            f"{table.path} has no column 'prompt', so samples have none; if {candidates[0]!r} is "
            f"it, pass columns={{'prompt': {candidates[0]!r}}}, and else default_caption="
        )
        return
    name = _a_file_of_captions(table.rows.drop(columns=operated), root)
    if name:
        raise MetadataError(
            f"{table.path} has no column 'prompt', and {name} may hold one. Put the text in that "
            "column; or pass metadata='**/*.mp4' to read the file beside each clip, or "
            "default_caption= to read none"
        )


def _check_prompts(prompts: "pd.Series[str]", path: str, default: str | None) -> None:
    if default is not None:
        prompts = prompts[prompts.fillna("").str.strip() != ""]
    hint = "write them, in the table or in a .txt beside each file, or pass default_caption="
    layouts.warn_of_empty(prompts, path, hint)


def time_ranges(table: Table, media: Sequence[str], ours: Sequence[str]) -> "pd.Series[Any] | None":
    """Return the table's times, and refuse cuts that an operator would ignore.

    `ours` are the columns of `media` that have no operator.
    """
    times = layouts.time_ranges(table)
    videos = [column for column in media if _names_videos(table.rows[column])]
    if not media or set(ours).intersection(videos[:1] or media):
        return times
    cuts = {}
    if times is not None:
        cuts["times"] = "{'_start': ...}, which names the column of starts"
    for name in ("frame_range", "crop"):
        if name in table.rows and table.bounds(name, name).notna().any():
            cuts[name] = repr({f"_{name}": name})
    for name, columns in cuts.items():
        raise MetadataError(
            f"{table.path}: an operator gets only its cell, so it cannot apply the table's {name}. "
            f"Leave the operator out; or if the files are cut already, pass columns={columns}"
        )
    return None


def _names_videos(cells: "pd.Series[Any]") -> bool:
    names = (name for cell in cells.iloc[:_ROWS_TRIED] for name in names_in(cell))
    return any(media.is_a(name, media.VIDEO) for name in names)


def _with_sentences(table: Table) -> list[str]:
    texts = {str(k): x.iloc[:_ROWS_TRIED] for k, x in table.rows.items() if x.dtype == TEXT}
    texts = {k: x for k, x in texts.items() if not x.str.lower().str.endswith(media.ANY).any()}
    return [name for name, cells in texts.items() if cells.str.contains(_PROSE).any()]


def _a_file_of_captions(rows: pd.DataFrame, root: Folder) -> str | None:
    """Return a caption file that the first row names, or that lies beside its media."""
    names = (name for cell in rows.iloc[0] for name in names_in(cell) if "://" not in name)
    texts = [f"{x.rpartition('.')[0]}.txt" for x in names if media.is_a(x, (*media.ANY, ".txt"))]
    return next(compress(texts, root.has(texts)), None)


def with_paths(table: Table, found: Found, columns: Sequence[str]) -> Table:
    """Return the table with the names in those columns as paths. Empty columns alone are an error."""
    rows, has_a_file = table.rows, False
    for column in columns:
        cells, kind = rows[column], "image" if "image" in column else "video"
        if cells.dtype == TEXT:
            has_a_file |= bool((cells.fillna("") != "").any())
            rows = rows.assign(**{column: found.locate(cells.fillna(""), kind).array})
            continue
        has_a_file |= not cells.map(layouts.is_blank).all()
        names = cells.map(names_in).explode().dropna().astype(TEXT)
        if len(names):
            paths = iter(found.locate(names, kind))
            rows = rows.assign(**{column: cells.map(partial(_with_next_paths, paths))})
    if columns and not has_a_file:
        raise MetadataError(
            f"{table.path}: the column {columns[0]!r} is empty in every row, so no row names a file"
        )
    return replace(table, rows=rows)


def _with_next_paths(paths: Iterator[str], cell: Any) -> Any:
    if isinstance(cell, list):
        return [next(paths) if isinstance(item, str) and item else item for item in cell]
    return next(paths) if isinstance(cell, str) and cell else cell


def columns_named(table: Table, keys: Collection[str], option: str) -> dict[str, str]:
    """Map the table's spellings to the user's. A usual column may be absent, as scripts name all."""
    found = {str(table.find(key)): key for key in keys if table.find(key)}
    columns = list(table.rows.columns)
    others = [column for column in columns if column not in found]
    for key in (key for key in keys if key not in found.values()):
        cause = (
            f"{table.path}: {option} names the column {key!r}, which is not there"
            f"{suggestion(key, others)}; the columns are: {', '.join(columns)}"
        )
        is_misspelled = difflib.get_close_matches(key, others, cutoff=0.8)
        is_usual = key.endswith(("image", "video", "audio", "mask"))
        if is_misspelled or not (found if option == "data_file_keys" else is_usual):
            raise MetadataError(cause)
        if not is_usual:
            warn(cause)
    return found


def is_for_audio(column: str) -> bool:
    words = set(re.findall("[a-z]+", column.lower()))
    return "video" not in words and not words.isdisjoint({"audio", "sound", "speech"})


def media_columns(table: Table) -> list[str]:
    """Return the columns that mostly name media. URLs beside local files only say their origin."""
    known, found, embedded = _extensions() + media.TENSORS, {}, set()
    # In shards, a key of the JSON may name the file that a clip was cut from.
    for name, cells in table.rows.filter(table.member_columns or table.rows.columns).items():
        if is_caption(str(name)) or cells.dtype not in (TEXT, object):
            continue
        filled = cells[cells.notna() & (cells != "")].iloc[:_ROWS_TRIED].tolist()
        paths = [path for cell in filled for path in names_in(cell)]
        hits = sum(media.is_a(files.name(path), known) for path in paths)
        if name in _USUAL or (hits and 2 * hits >= len(paths)):
            found[str(name)] = bool(paths) and all("://" in path for path in paths)
            if paths and files.is_a_cell(paths[0]):
                embedded.add(str(name))
    if embedded & {*_USUAL}:  # Such a column may keep the names that the embedded files had.
        found = {
            name: x for name, x in found.items() if name in embedded or name not in PATH_COLUMNS
        }
    elif embedded != found.keys():  # Beside files, other bytes are passed through.
        found = {name: x for name, x in found.items() if name not in embedded}
    local = any(not remote for remote in found.values())
    return [name for name, remote in found.items() if name in _USUAL or not (remote and local)]


def check_kinds(table: Table, root: Folder, columns: Collection[str]) -> None:
    known = _extensions() + media.TENSORS

    def check_cell(column: str, cell: Any) -> None:
        if not isinstance(cell, list) and pd.isna(cell):
            return
        for item in cell if isinstance(cell, list) else [cell]:
            if isinstance(item, bytes | dict):
                raise ValueError(
                    "a cell holds embedded bytes, not a name; only media in a Parquet file are read in place"
                )
            if not isinstance(item, str):
                raise ValueError(f"{item!r:.80} is not a path")
            name = files.name(item)
            if "." not in name or media.is_a(name, known):
                continue
            # A folder of frames may have a dot in its name, and a video any extension.
            if not (root.has([item])[0] if column == "video" else (root / item).exists()):
                raise ValueError(
                    f"{item!r} is of no known media type; give the column an operator in "
                    "special_operator_map, or leave it out of data_file_keys"
                )

    for column in columns:
        cells = table.rows[column]
        if cells.dtype == TEXT:  # Look closely only at the doubtful rows.
            cells = cells[~cells.str.lower().str.endswith(known)]
        Table(table.path, cells.to_frame()).parsed(column, partial(check_cell, column))


def with_dropout(
    table: Table, operators: Operators, share: float
) -> tuple[Operators, "Dropout | None"]:
    """Return the operators and a `finish`. A prompt is emptied before an operator tokenizes it."""
    if "prompt" not in table.rows:
        raise check.no_effect("caption_dropout", f"as {table.path} has no column 'prompt'")
    copied = [
        x for x in layouts.caption_columns(table) if table.rows[x].equals(table.rows["prompt"])
    ]
    columns = tuple(dict.fromkeys(["prompt", *copied]))
    for column in columns:
        if column in operators:
            return {**operators, column: DropoutBefore(operators[column], share)}, None
    return operators, Dropout(columns, share)


@dataclass(frozen=True)
class Dropout:
    columns: tuple[str, ...]
    """`prompt`, and any column that it is a copy of."""
    share: float
    ignores_clips = True

    def __call__(self, sample: dict[str, Any], row: Row, rng: np.random.Generator) -> Any:
        return sample | dict.fromkeys(self.columns, "") if rng.random() < self.share else sample


@dataclass(frozen=True)
class DropoutBefore:
    operator: Callable[[Any], Any]
    share: float

    def __call__(self, cell: Any) -> Any:
        # The global generators are seeded for each call of an operator.
        return self.operator("" if random.random() < self.share else cell)
