"""Captions: from a table, from a `.txt` list, or from the text files beside the media."""

import re
import unicodedata
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import Any

import pandas as pd

from zoo.layouts._folder import Folder, are_numbered, clips, video_extensions
from zoo.layouts._table import Table
from zoo_core import MetadataError, ZooWarning
from zoo_kit import files, limits, media, tables, text
from zoo_kit.delimited import Layout
from zoo_kit.errors import warn
from zoo_kit.tables import TEXT, column_option

_SIDECARS = (".txt", ".caption", ".prompt")
_NAMES = ("captions", "caption", "prompts", "prompt", "texts", "text")
"""The names of a folder of captions, and of a caption file inside a folder of frames."""

_OF_PATHS = re.compile(r"(video|image|clip|file|path)s?([_-]?(path|list|name)s?)?")
_OF_CAPTIONS = re.compile(r"(prompt|caption|text|description)s?([_-]?list)?")
_CHARACTERS_TRIED = 2**14

_CellsByLine = dict[int, list[str]]


class EmptyCaptions(ZooWarning):
    """The warning about empty captions. `check` silences it, and lists the rows instead."""


def read_captions(path: str, columns: Sequence[str]) -> Table:
    """Read any table. The columns of a `.txt` with no header are `columns`, then `prompt`."""
    if media.is_a(path, (".txt", ".list", ".lst")):
        return _read_list(path, list(columns))
    table = Table.read(path)
    rows, names = table.rows, list(table.rows.columns)
    if names[:1] == ["key"] and len(table) and media.is_a(str(rows["key"].iloc[0]), media.ANY):
        if names == ["key", "value"]:  # A JSON object from file names to captions.
            return Table(path, rows.set_axis(["video", "prompt"], axis=1))
    elif not table.has_header and "label" in rows and rows["label"].dtype == TEXT:
        return Table(path, rows.assign(prompt=rows["label"]))
    return table


def sidecars(root: Folder, names: list[str]) -> list[str | None]:
    """Return the name of the caption file of each file or folder of frames, or `None`."""
    walk = root.walk()
    are_files = set(walk)
    usual = [f"{name.rpartition('.')[0]}.txt" for name in names]
    if are_files.issuperset(usual) and are_files.issuperset(names):
        return list(usual)
    texts = {_key(name): name for name in walk if media.is_a(name, _SIDECARS)}

    def places(name: str) -> Iterator[str]:
        stem = name.rpartition(".")[0] if name in are_files else name
        yield from (stem, name)
        if name not in are_files:
            yield from (f"{name}/{inner}" for inner in _NAMES)
        *above, last = stem.split("/")
        for folder in _NAMES:
            yield "/".join([*above, folder, last])
            for at in range(len(above)):
                yield "/".join([*above[:at], folder, *above[at + 1 :], last])

    def sidecar(name: str) -> str | None:
        keys = (_key(place + ending) for place in places(name) for ending in _SIDECARS)
        return next((texts[key] for key in keys if key in texts), None)

    return [sidecar(name) for name in names] if texts else [None] * len(names)


def _key(name: str) -> str:
    stem, _, ending = unicodedata.normalize("NFC", name).rpartition(".")
    return f"{stem}.{ending.lower()}"


def sidecar_captions(root: Folder, names: list[str]) -> list[str | None]:
    """Return the text of each clip's caption file, or `None` where there is none."""
    return read_caption_files(root, sidecars(root, names))


def read_caption_files(root: Folder, found: list[str | None]) -> list[str | None]:
    texts = iter(files.each(_caption, [root.locate(name) for name in found if name]))
    return [name and next(texts) for name in found]


def _caption(path: str) -> str:
    caption = text.read_text(path).strip()
    if len(caption) > limits.max_caption_characters():
        raise MetadataError(f"{path}: {limits.long_caption()}")
    return caption


def captioned_folders(root: Folder) -> list[str]:
    """Return the folders of numbered frames that have one caption for all, and none for a single frame."""
    walk = root.walk()
    frames: dict[str, list[str]] = {}
    for name in walk:
        if media.is_a(name, media.STILL):
            frames.setdefault(name.rpartition("/")[0], []).append(name)
    if not frames:
        return []
    folders = [name for name in clips(walk) if name in frames and are_numbered(frames[name])]
    folders = [name for name, found in zip(folders, sidecars(root, folders)) if found]
    own = iter(sidecars(root, [frame for name in folders for frame in frames[name]]))
    folders = [name for name in folders if not any(list(islice(own, len(frames[name]))))]
    # `train.txt` beside `train/` is more likely a list of its files.
    listed = re.compile(rf"[^\n]*{file_ending()}", re.IGNORECASE)
    captions = zip(folders, sidecar_captions(root, folders))
    return [name for name, caption in captions if not listed.match(caption or "")]


def warn_of_empty(captions: "pd.Series[Any]", source: str, hint: str = "") -> None:
    texts = captions if captions.dtype == TEXT else captions.map("".join).astype(TEXT)
    tried = [caption for caption in texts.iloc[:100] if caption]
    if tried and all(media.is_a(caption, _SIDECARS) for caption in tried):
        raise MetadataError(
            f"{source}: its captions, such as {tried[0]!r}, are names of files; put their text in "
            "the table, or pass metadata='**/*.mp4' to read the file beside each clip"
        )
    count = int((texts.str.strip() == "").sum())
    if count:
        message = f"{source}: {count:,} of {len(captions):,} captions are empty"
        warn(f"{message}; {hint}" if hint else message, EmptyCaptions)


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
    lists = [name for name in folder.files() if media.is_a(name, (".txt",))]
    twins = [name for name in lists if theirs.sub("*", files.stem(name).lower()) == pattern]
    twins.sort(key=lambda name: "video" not in name.lower())
    return folder.locate(twins[0]) if twins else None


def _read_list(path: str, names: list[str]) -> Table:
    """Read a list of captions. Unless the file has a header, `names` are those of its columns."""
    content = text.read_text(path)
    if not content.strip():
        return Table(path, _table(path, {}, names))
    layout = Layout.of_list(path, content)
    if layout.header:
        return Table(path, column_option().apply(path, layout.table()))
    names_files = re.search(file_ending(), content[:_CHARACTERS_TRIED], re.IGNORECASE)
    if not names_files and not layout.delimiter:
        list_of_paths = _twin(path, _OF_CAPTIONS, _OF_PATHS)
        if list_of_paths:
            return _read_list(list_of_paths, names)

    rows = dict(layout.rows((*video_extensions(), *media.TENSORS)))
    has_only_paths = all(len(cells) == 1 for cells in rows.values())
    list_of_captions = captions_beside(path) if has_only_paths else None
    if list_of_captions:
        names, rows = [names[0], "prompt"], _matched(path, rows, list_of_captions)
    elif names[1:] == ["prompt"] and all(map(_is_reversed, rows.values())):
        rows = {number: cells[::-1] for number, cells in rows.items()}
    return Table(path, column_option().apply(path, _table(path, rows, names)))


def _is_reversed(cells: list[str]) -> bool:
    """Whether the caption comes before the path."""
    are_files = [media.is_a(cell.strip(), media.ANY) for cell in cells]
    return are_files == [False, True] and " " in cells[0].strip()


def _matched(path: str, rows: _CellsByLine, twin: str) -> _CellsByLine:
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


def _table(path: str, rows: _CellsByLine, names: list[str]) -> pd.DataFrame:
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
