"""Captions in a `.txt` table: a path and its caption on each line, or two lists matched by line."""

import re

import pandas as pd

from zoo._rows import column_names
from zoo.layouts._folder import Folder, video_extensions
from zoo.layouts._table import Table
from zoo_core import MetadataError
from zoo_kit import files, media, tables, text
from zoo_kit.delimited import Layout

_OF_PATHS = re.compile(r"(video|image|clip|file|path)s?([_-]?(path|list|name)s?)?")
_OF_CAPTIONS = re.compile(r"(prompt|caption|text|description)s?([_-]?list)?")
_CHARACTERS_TRIED = 2**14

Rows = dict[int, list[str]]


def file_ending() -> str:
    """A pattern for the extension of any media file."""
    endings = sorted({*media.ANY, *video_extensions(), *media.TENSORS})
    return rf"(?:{'|'.join(map(re.escape, endings))})\b"


def captions_beside(path: str) -> str | None:
    """Find the `prompts.txt` that goes with a `videos.txt`."""
    return _twin(path, _OF_PATHS, _OF_CAPTIONS)


def _twin(path: str, ours: re.Pattern[str], theirs: re.Pattern[str]) -> str | None:
    """Find the list whose name is the same, but for a word of `theirs` in place of one of `ours`."""
    stem, folder = files.stem(path).lower(), Folder(files.parent(path))
    if not ours.search(stem) or not folder.exists():
        return None
    pattern = ours.sub("*", stem)
    stems = {
        name: files.stem(name).lower() for name in folder.files() if media.is_a(name, (".txt",))
    }
    twins = [name for name, other in stems.items() if theirs.sub("*", other) == pattern]
    twins.sort(key=lambda name: "video" not in name.lower())
    return folder.locate(twins[0]) if twins else None


def read_lines(path: str, names: list[str]) -> Table:
    """Read a list of captions. Unless the file has a header, `names` are those of its columns."""
    content = text.read_text(path)
    if not content.strip():
        return Table(path, _table(path, {}, names))
    layout = Layout.of_list(path, content)
    if layout.header:
        return Table(path, column_names.current().apply(path, layout.table()))
    names_files = re.search(file_ending(), content[:_CHARACTERS_TRIED], re.IGNORECASE)
    if not names_files and not layout.delimiter:
        list_of_paths = _twin(path, _OF_CAPTIONS, _OF_PATHS)
        if list_of_paths:
            return read_lines(list_of_paths, names)

    rows = dict(layout.rows((*video_extensions(), *media.TENSORS)))
    has_only_paths = all(len(cells) == 1 for cells in rows.values())
    list_of_captions = captions_beside(path) if has_only_paths else None
    if list_of_captions:
        names, rows = [names[0], "prompt"], _matched(path, rows, list_of_captions)
    elif names[1:] == ["prompt"] and all(map(_is_reversed, rows.values())):
        rows = {number: cells[::-1] for number, cells in rows.items()}
    return Table(path, column_names.current().apply(path, _table(path, rows, names)))


def _is_reversed(cells: list[str]) -> bool:
    """Whether the caption comes before the path."""
    are_files = [media.is_a(cell.strip(), media.ANY) for cell in cells]
    return are_files == [False, True] and " " in cells[0].strip()


def _matched(path: str, rows: Rows, twin: str) -> Rows:
    """Add the captions of another file. Its blank lines count only if they stand for empty ones."""
    content = text.read_text(twin)
    captions = dict(text.lines(content))
    if len(captions) == len(rows):
        return {number: [*cells, x] for (number, cells), x in zip(rows.items(), captions.values())}
    is_long_enough = max(rows, default=0) in captions or content.count("\n") >= max(rows, default=0)
    if captions.keys() <= rows.keys() and is_long_enough:
        return {number: [*cells, captions.get(number, "")] for number, cells in rows.items()}
    raise MetadataError(
        f"{path} has {len(rows):,} paths and {twin} has {len(captions):,} captions; they are "
        "matched by line, so each needs as many lines as the other"
    )


def _table(path: str, rows: Rows, names: list[str]) -> pd.DataFrame:
    if "prompt" not in names and any(len(cells) == len(names) + 1 for cells in rows.values()):
        names = [*names, "prompt"]
    for number, cells in rows.items():
        if len(cells) > len(names) and text.width(cells) > len(names):
            cause = f"it has {len(cells)} cells, but the columns are only {names}"
            raise text.error(path, number, cause)
    columns = {}
    for at, name in enumerate(names):
        column = [cells[at].strip() if at < len(cells) else "" for cells in rows.values()]
        columns[name] = tables.text_column(path, name, tables.strings(column), list(rows))
    return tables.table(columns, list(rows))
