"""Captions in a `.txt` table: a path and its caption on each line, or two lists matched by line."""

import re
from itertools import islice

import pandas as pd

from zoo._rows import column_names
from zoo.layouts._folder import Folder, video_extensions
from zoo.layouts._table import Table
from zoo_core import MetadataError
from zoo_kit import files, media, tables, text

_OF_PATHS = re.compile(r"(video|image|clip|file|path)s?([_-]?(path|list|name)s?)?")
_OF_CAPTIONS = re.compile(r"(prompt|caption|text|description)s?([_-]?list)?")
_LONGEST_TITLE = 20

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
    pattern = ours.sub("*", stem)
    stems = {
        name: files.stem(name).lower() for name in folder.files() if media.is_a(name, (".txt",))
    }
    twins = [name for name, other in stems.items() if theirs.sub("*", other) == pattern]
    twins.sort(key=lambda name: "video" not in name.lower())
    return folder.locate(twins[0]) if twins else None


def read_lines(path: str, names: list[str]) -> Table:
    """`names` are those of the columns, unless the file has a header."""
    content = text.read_text(path)
    top = {n: x for n, x in islice(text.lines(content), _LONGEST_TITLE) if not x.startswith("# ")}
    start = next((n for n, line in top.items() if re.search(file_ending(), line.lower())), 0)
    for number in [n for n in top if n < start] if start else list(top)[:1]:
        if header := _as_header(top[number]):
            if "|||" not in top[number]:
                return Table.read(path, "csv")
            names, content = header, "\n" * number + content.split("\n", number)[-1]
    if not start and "\t" not in content and (paths := _twin(path, _OF_CAPTIONS, _OF_PATHS)):
        return read_lines(paths, names)

    rows = _cells(content, top.get(start) or next(iter(top.values()), ""))
    if len(rows.get(start, ())) > 1:  # Then what stands above it, with no caption, is a title.
        rows = {n: cells for n, cells in rows.items() if n >= start or "".join(cells[1:]).strip()}
    if all(len(cells) == 1 for cells in rows.values()) and (twin := captions_beside(path)):
        names, rows = [names[0], "prompt"], _matched(path, rows, twin)
    elif names[1:] == ["prompt"] and all(map(_is_reversed, rows.values())):
        rows = {number: cells[::-1] for number, cells in rows.items()}
    return Table(path, column_names.current().apply(path, _table(path, rows, names)))


def _as_header(line: str) -> list[str]:
    """The names in a line, if one of them is that of a column of paths."""
    names = [tables.column_name(x.strip('"')) for x in re.split(r"[\t,;]|\|+", line)]
    known = {*tables.PATH_COLUMNS, *map(str.lower, column_names.current().given.values())}
    return names if len(names) > 1 and known.intersection(names) else []


def _cells(content: str, first: str) -> Rows:
    """The `first` row shows what separates the cells."""
    if "|||" in first.partition("\t")[0]:
        rows = {number: line.split("|||") for number, line in text.lines(content)}
    elif "\t" in content:
        rows = dict(text.tab_rows(content))
        if first.startswith('"') and '"\t"' in first:  # Every cell is quoted.
            rows = {number: list(map(_unquoted, cells)) for number, cells in rows.items()}
    else:
        form = re.compile(rf'"?(.+?{file_ending()})"?\s*[\s,;|:](.*)', re.IGNORECASE)
        rows = {number: _split(line.strip(), form) for number, line in text.lines(content)}
    return {n: x for n, x in rows.items() if "".join(x).strip() and not x[0].startswith("# ")}


def _split(line: str, form: re.Pattern[str]) -> list[str]:
    if media.is_a(line, media.ANY) or not (match := form.fullmatch(line)):
        return [line]
    return [match[1], _unquoted(match[2].strip())]


def _unquoted(cell: str) -> str:
    return cell[1:-1].replace('""', '"') if re.fullmatch(r'"(?:[^"]|"")*+"', cell) else cell


def _is_reversed(cells: list[str]) -> bool:
    are_files = [media.is_a(cell.strip(), media.ANY) for cell in cells]
    return are_files == [False, True] and " " in cells[0].strip()


def _matched(path: str, rows: Rows, twin: str) -> Rows:
    """Blank lines do not count, unless they stand for empty captions."""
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
        if any(cell.strip() for cell in cells[len(names) :]):
            cause = f"it has {len(cells)} cells, but the columns are only {names}"
            raise text.error(path, number, cause)
    padded = [[cell.strip() for cell in cells] + [""] * len(names) for cells in rows.values()]
    columns = {
        name: tables.text_column(path, name, tables.strings([x[at] for x in padded]), list(rows))
        for at, name in enumerate(names)
    }
    return tables.table(columns, list(rows))
