"""Captions in a `.txt` table: a path and its caption on each line, or two lists matched by line."""

import re

import pandas as pd

from zoo._dataset import column_names
from zoo.layouts._folder import Folder, video_extensions
from zoo.layouts._table import Table
from zoo_core import MetadataError
from zoo_kit import files, media, tables, text

_OF_PATHS = re.compile(r"(video|image|clip|file|path)s?([_-]?(path|list|name)s?)?")
_OF_CAPTIONS = re.compile(r"(prompt|caption|text|description)s?([_-]?list)?")

Rows = dict[int, list[str]]


def file_ending() -> str:
    """A pattern for the extension of any media file."""
    endings = sorted({*media.ANY, *video_extensions(), *media.TENSORS})
    return rf"(?:{'|'.join(map(re.escape, endings))})\b"


def captions_beside(path: str) -> str | None:
    """For `videos.txt`, the `prompts.txt` in its folder."""
    return _twin(path, _OF_PATHS, _OF_CAPTIONS)


def _twin(path: str, ours: re.Pattern[str], theirs: re.Pattern[str]) -> str | None:
    stem, folder = files.stem(path).lower(), Folder(files.parent(path))
    if not ours.search(stem) or not folder.exists():
        return None
    stems = {
        name: files.stem(name).lower() for name in folder.files() if media.is_a(name, (".txt",))
    }
    twins = [
        x
        for x, other in stems.items()
        if theirs.sub("*", other) == ours.sub("*", stem) and other != stem
    ]
    return (
        folder.locate(min(twins, key=lambda name: "video" not in name.lower())) if twins else None
    )


def read_lines(path: str, names: list[str]) -> Table:
    """`names` are those of the columns, unless the file has a header."""
    content = text.read_text(path)
    first = next((line for _, line in text.lines(content) if not line.startswith("# ")), "")
    ending = file_ending()
    if not re.search(ending, first, re.IGNORECASE):
        words = [tables.column_name(x.strip('"')) for x in re.split(r"[\t,;]|\|+", first)]
        known = {*tables.PATH_COLUMNS, *map(str.lower, column_names.current().given.values())}
        if len(words) > 1 and known.intersection(words):
            if "|||" not in first:
                return Table.read(path, "csv")
            names, content = words, content.replace(first, "", 1)
            first = "|||"
        elif "\t" not in first and (paths := _twin(path, _OF_CAPTIONS, _OF_PATHS)):
            return read_lines(paths, names)
    if "|||" in first.partition("\t")[0]:
        rows = {number: line.split("|||") for number, line in text.lines(content)}
    elif "\t" in content:
        rows = dict(text.tab_rows(content))
    else:
        form = re.compile(rf'"?(.+?{ending})"?\s*[\s,;|:](.*)', re.IGNORECASE)
        rows = {number: _split(line.strip(), form) for number, line in text.lines(content)}
    rows = {number: cells for number, cells in rows.items() if not cells[0].startswith("# ")}
    if all(len(cells) == 1 for cells in rows.values()) and (twin := captions_beside(path)):
        names, rows = [names[0], "prompt"], _matched(path, rows, twin)
    elif names[1:] == ["prompt"] and rows and all(_is_reversed(cells) for cells in rows.values()):
        rows = {number: cells[::-1] for number, cells in rows.items()}
    return Table(path, column_names.current().apply(path, _table(path, rows, names)))


def _split(line: str, form: re.Pattern[str]) -> list[str]:
    if media.is_a(line, media.ANY) or not (match := form.fullmatch(line)):
        return [line]
    caption = match[2].strip()
    is_quoted = re.fullmatch(r'"(?:[^"]|"")*+"', caption)
    return [match[1], caption[1:-1].replace('""', '"') if is_quoted else caption]


def _is_reversed(cells: list[str]) -> bool:
    return [media.is_a(cell.strip(), media.ANY) for cell in cells] == [
        False,
        True,
    ] and " " in cells[0].strip()


def _matched(path: str, rows: Rows, twin: str) -> Rows:
    """Blank lines do not count, unless they stand for empty captions."""
    content = text.read_text(twin)
    captions = dict(text.lines(content))
    if len(captions) == len(rows):
        return {number: [*cells, x] for (number, cells), x in zip(rows.items(), captions.values())}
    if captions.keys() <= rows.keys() and content.count("\n") >= max(rows) - (
        max(rows) in captions
    ):
        return {number: [*cells, captions.get(number, "")] for number, cells in rows.items()}
    raise MetadataError(
        f"{path} has {len(rows):,} paths and {twin} has {len(captions):,} captions; they are "
        "matched by line, so each needs as many lines as the other"
    )


def _table(path: str, rows: Rows, names: list[str]) -> pd.DataFrame:
    if "prompt" not in names and any(len(cells) == len(names) + 1 for cells in rows.values()):
        names = [*names, "prompt"]
    for number, cells in rows.items():
        if any(cell.strip() for cell in cells[len(names) :]):
            cause = f"it has {len(cells)} cells, but the columns are only {names}"
            raise text.error(path, number, cause)
    padded = [[cell.strip() for cell in cells] + [""] * len(names) for cells in rows.values()]
    columns = {
        name: tables.text_column(path, name, tables.strings([x[at] for x in padded]), list(rows))
        for at, name in enumerate(names)
    }
    return tables.table(columns, list(rows))
