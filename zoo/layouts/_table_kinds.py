"""Tells tables of samples from the settings, statistics and notes that lie beside them."""

import json
import re

from zoo.layouts._caption_lists import captions_beside, file_ending
from zoo.layouts._captions import read_captions
from zoo.layouts._folder import Folder
from zoo.layouts._table import Table, is_table, is_workbook
from zoo_core import MetadataError, PluginError
from zoo_kit import files, media, tables, text
from zoo_kit._blame import is_unreachable

LISTS = (".txt", ".list", ".lst")
_BYTES_TRIED, _LINES_TRIED = 1 << 16, 20
_TELLING_COLUMNS = (*tables.PATH_COLUMNS, "videoid", "prompt", "caption")
_A_CAPTION = re.compile(r'\|\|\||"?[\t ,;|:]*+[^\d\s,;|:-]\S*\s+\S')
"""What follows the path: three bars, or at least two words."""


def tables_in(root: Folder) -> list[str]:
    return tables_among([*root.files(), *(f"{name}/" for name in root.folders())])


def tables_among(names: list[str]) -> list[str]:
    """The tables that do not belong to one media file or one folder. A folder's name has a slash."""
    found = [name for name in names if is_table(name) or is_workbook(name)]
    of_media = [name for name in names if media.is_a(name, media.ANY)] if found else []
    owners = {*of_media, *(name.rpartition(".")[0] for name in of_media)}
    # A downloader leaves `00000.parquet` and `00000_stats.json` beside each folder of clips.
    folders = {name.rpartition("/")[0] for name in names}
    shards = (name for name in folders if name.rpartition("/")[2].isdecimal())
    owners |= {name + end for name in shards for end in ("", "_stats")}
    return [name for name in found if name.rpartition(".")[0] not in owners]


def is_metadata(name: str) -> bool:
    return files.stem(name).lower() == "metadata"


def is_a_first_choice(path: str) -> bool:
    """Whether it is a table of samples that comes before any files of captions."""
    if is_workbook(path):
        return False
    if is_metadata(path) or media.is_a(files.name(path), (".parquet",)):
        return True
    try:
        head = _head(path)
        if media.is_a(path, LISTS):
            return bool(re.match(rf"\s*+[^\t\n]+{file_ending()} *\t", head))
        if re.search(rf"{file_ending()}|\bvideoid\b", head) and not _is_one_object(path, head):
            return True  # Even if it is damaged: reading it then says where.
        return _looked_at(path).find(*_TELLING_COLUMNS) is not None
    except (MetadataError, OSError) as error:  # It may be the table, so reading it is to say why.
        return isinstance(error, OSError) or is_unreachable(error)


def lists_samples(path: str) -> bool:
    """Among the members of a shard, one JSON object is no table, but a row that has lost its media."""
    an_object = rf'[^[{{]*{{(?!\s*"[^"]*{file_ending()}")'  # Unless its keys are files.
    is_a_row = media.is_a(path, (".json",)) and re.match(an_object, _head(path))
    return is_metadata(path) or (not is_a_row and (is_a_first_choice(path) or names_media(path)))


def is_a_second_choice(path: str) -> bool:
    """Whether it is a workbook of samples, or a list of captions that has no tabs."""
    try:
        if not is_workbook(path):
            return media.is_a(path, LISTS) and _lists_captions(path)
        if is_metadata(path):
            return True
        table = _looked_at(path)
    except (MetadataError, PluginError, OSError) as error:
        return is_unreachable(error)
    first_row = table.rows.iloc[:1].to_numpy().ravel()
    return bool(table.find(*_TELLING_COLUMNS)) or any(
        media.is_a(str(x), media.ANY) for x in first_row
    )


def lists_in(root: Folder) -> list[str]:
    """The names of the tables in `root` that name media files, and of any workbooks."""
    return [name for name in tables_in(root) if is_workbook(name) or names_media(root.locate(name))]


def names_media(path: str) -> bool:
    try:
        lines = [] if media.is_a(path, (".parquet",)) else _first_lines(path)
    except OSError as error:
        return is_unreachable(error)
    count = sum(bool(re.search(file_ending(), line)) for line in lines)
    if media.is_a(path, LISTS):
        return 2 * count >= max(len(lines), 1)
    return (count > 0 or media.is_a(path, (".parquet",))) and is_a_first_choice(path)


def is_empty(path: str) -> bool:
    try:
        return not _head(path).strip()
    except OSError:
        return False  # Reading it as a table names the cause.


def _lists_captions(path: str) -> bool:
    lines = _first_lines(path)
    form = re.compile(rf".+?{file_ending()}(.*)")
    rows = [form.match(line) for line in lines[1:] or lines]  # The first may be a header.
    after_paths = [row[1].strip() for row in rows if row]
    if not rows or len(after_paths) < len(rows):
        return False
    if any(after_paths):
        return any(map(_A_CAPTION.match, after_paths))
    return "|||" in lines[0] or captions_beside(path) is not None


def _looked_at(path: str) -> Table:
    with text.only_looking():
        return read_captions(path, ())


def _head(path: str) -> str:
    """The start of a file, well enough to see names of files in it whatever its encoding."""
    with files.open_binary(path) as file:
        return file.read(_BYTES_TRIED).replace(b"\0", b"").decode("latin-1").lower()


def _first_lines(path: str) -> list[str]:
    lines = re.split("[\r\n]+", _head(path))[:_LINES_TRIED]
    return [line for line in lines if line.strip() and not line.startswith("# ")]


def _is_one_object(path: str, head: str) -> bool:
    try:
        return media.is_a(path, (".json",)) and isinstance(json.loads(head), dict)
    except (ValueError, RecursionError):
        return False
