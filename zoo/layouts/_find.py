"""Finds the tables of samples: those that `metadata=` names, or else those under the root.

A search has to tell them from the settings, statistics and notes that lie beside them.
"""

import json
import os
import re
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import cache
from glob import has_magic
from typing import Any, NamedTuple, TypeAlias

import pandas as pd

from zoo.layouts._bases import with_paths_of_ids
from zoo.layouts._captions import (
    captions_beside,
    file_ending,
    read_captions,
    sidecar_captions,
    sidecars,
)
from zoo.layouts._folder import Folder, folders_of, peeking, relative_names, some_of
from zoo.layouts._splits import SPLITS, sibling_splits, splits_of_files, without_other_splits
from zoo.layouts._table import IN_MEMORY, JOINED, Table, is_table, is_workbook
from zoo_core import MetadataError, OptionError, PluginError
from zoo_kit import files, limits, media, tables, text
from zoo_kit.cells import shown
from zoo_kit.errors import RootError, is_unreachable
from zoo_kit.files import PathLike
from zoo_kit.tables import column_option

Metadata: TypeAlias = PathLike | pd.DataFrame | Sequence[PathLike | Mapping[str, Any]]

NAMED_FOR_LABELS = re.compile("train|val|test|label|class|annot|list", re.IGNORECASE)
_TEXT_LISTS = (".txt", ".list", ".lst")
_BYTES_TRIED, _LINES_TRIED = 1 << 16, 20
_TELLING_COLUMNS = (*tables.PATH_COLUMNS, "videoid", "prompt", "caption")
_CAPTION_AFTER_A_PATH = re.compile(r'\|\|\||"?[\t ,;|:]*+[^\d\s,;|:-]\S*\s+\S')
"""Three bars, or at least two words."""
_MOST_TABLES = 64
"""More files than this, in one folder or with one name, each describe a single clip."""


@dataclass(frozen=True, kw_only=True)
class Policy:
    """What a dataset asks of `discover`."""

    captions: Sequence[str] | None = None
    """Set if rows have captions: the columns of a list with no header, as in `read_captions`."""
    accepts: Callable[[Table], bool] | None = None
    """Whether a table has the columns that the dataset needs. By default any table does."""
    default_split: str | None = None
    """The split that is read where there is a table or shards for each. By default all are."""
    all_media: bool = False
    """Whether each image, audio file and tensor file is a row too, and not only each clip."""
    every_clip: bool = False
    """Whether the rows are always the clips on disk, so that tables only give them labels."""
    strict: bool = False
    """Whether a table that is not accepted is still used, so that an error says what it lacks."""
    ignored: Collection[str] = ()
    """The full paths of tables that are for something else."""
    optional_media: bool = False
    """Whether a row may have any number of files. Then `video_id` is not taken for a video's name."""

    def with_paths(self, root: Folder, table: Table) -> Table:
        return table if self.optional_media else with_paths_of_ids(root, table)


def read_metadata(root: Folder, given: Metadata, captions: Sequence[str] | None = None) -> Table:
    """Return one table from a file, a DataFrame, a list of dicts, a list of files or a glob.

    Tables among those files are joined. Media files become a column `path`. With `captions`, a
    table is read as `read_captions` reads it, and media files get a column `prompt`.
    """
    if isinstance(given, pd.DataFrame):
        return _from_memory(given)
    items = [given] if isinstance(given, files.PATH_TYPES) else given
    if not isinstance(items, list | tuple) or not items:
        forms = "a file, a DataFrame, a list of dicts, a list of files or a glob"
        raise OptionError(f"metadata must be {forms}, not {shown(given)}")
    if all(isinstance(item, Mapping) for item in items):
        names = list(dict.fromkeys(key for item in items for key in item))
        limits.check_cells(IN_MEMORY, len(names), len(items), sum(map(len, items)))
        return _from_memory(pd.DataFrame(list(map(dict, items)), columns=names, dtype=object))
    named = [files_named(root, item).paths for item in items]
    paths = list(dict.fromkeys(path for found in named for path in found))
    is_one_name = items is not given and named[0] == [root.option_file("metadata", items[0])]
    are_tables = [is_one_name or is_table(files.name(path)) for path in paths]
    if not any(are_tables):
        columns = {"path": paths}
        if captions is not None:
            texts = sidecar_captions(root, relative_names(root, paths))
            columns["prompt"] = [caption or "" for caption in texts]
        return Table(IN_MEMORY, pd.DataFrame(columns, dtype=tables.TEXT))
    if not all(are_tables):
        table, other = (paths[are_tables.index(wanted)] for wanted in (True, False))
        raise OptionError(
            f"metadata names both tables and other files, such as {table} and {other}"
        )
    return joined([_read(path, captions) for path in paths])


def _read(path: str, captions: Sequence[str] | None) -> Table:
    return Table.read(path) if captions is None else read_captions(path, captions)


class Glob(NamedTuple):
    folder: str
    pattern: str
    """A file's name, or a glob that starts from the folder."""
    paths: list[str]


def files_named(root: Folder, given: Any) -> Glob:
    """Return the files that a name or a glob stands for. A name that exists is never a glob."""
    if not isinstance(given, files.PATH_TYPES):
        raise OptionError(f"metadata must list only files or only dicts, not {shown(given)}")
    path, written = root.option_file("metadata", given), os.fspath(given).replace(os.sep, "/")
    names = (written.partition("?")[0] if files.is_http(written) else written).split("/")
    first = next((number for number, name in enumerate(names) if has_magic(name)), None)
    if first is None or files.exists(path):
        return Glob(files.parent(path), files.name(path), [path])
    start = "/".join(names[:first]) or ("/" if first else ".")
    for folder in (root / start, Folder(start)):
        found = sorted(set(_matches(folder, names[first:]))) if folder.exists() else []
        if found:
            return Glob(folder.path, "/".join(names[first:]), found)
    raise RootError(f"metadata={written!r} matches no file in {root / start}")


def _matches(folder: Folder, pattern: list[str]) -> list[str]:
    first, *rest = pattern
    if first == "**":
        inner = [".", *filter(None, folders_of(folder.walk()))]
    elif rest:
        inner = [name for name in folder.folders() if name == first or fnmatchcase(name, first)]
    else:
        names = [x for x in folder.files() if x == first or fnmatchcase(x.lower(), first.lower())]
        return list(map(folder.locate, names))
    return [path for name in inner for path in _matches(folder / name, rest or ["*"])]


def joined(parts: list[Table]) -> Table:
    if len(parts) == 1:
        return parts[0]
    frames = {}
    for part in [part for part in parts if len(part)] or parts[:1]:
        lines = part.rows.index if part.rows.index.name == "line" else range(1, len(part) + 1)
        frames[part.path] = part.rows.set_axis(lines)
    columns = {name for rows in frames.values() for name in rows.columns}
    for name in columns:
        kinds = {rows[name].dtype.kind if name in rows else None for rows in frames.values()}
        if None in kinds and kinds <= {None, "i"}:  # Absent cells would turn integers into floats.
            frames = {k: x.astype({name: "Int64"}) if name in x else x for k, x in frames.items()}
    return Table(f"{parts[0].path} and {len(parts) - 1:,} more", pd.concat(frames, names=JOINED))


def _from_memory(frame: pd.DataFrame) -> Table:
    return Table(IN_MEMORY, column_option().apply(IN_MEMORY, in_memory(frame)))


def in_memory(frame: pd.DataFrame) -> pd.DataFrame:
    """Return a copy of the user's frame, with the types that its cells would have from a file."""
    kept = [name for name in frame.index.names if name not in (None, *JOINED, *frame.columns)]
    frame = (frame.reset_index(kept) if kept else frame).reset_index(drop=True).rename(columns=str)
    if frame.columns.has_duplicates:
        twice = frame.columns[frame.columns.duplicated()][0]
        raise MetadataError(f"{IN_MEMORY}: the column {twice!r} is there twice; rename one")
    lines, columns = range(1, len(frame) + 1), {}
    for name, cells in frame.items():
        if cells.dtype.kind not in "biufmM":
            cells = tables.object_column(IN_MEMORY, str(name), list(map(_plain, cells)), lines)
        columns[name] = cells
    return pd.DataFrame(columns)


def _plain(cell: Any) -> Any:
    if isinstance(cell, os.PathLike):
        return os.fspath(cell)
    if isinstance(cell, list | tuple | set):
        return [_plain(item) for item in cell]
    if hasattr(cell, "tolist"):
        cell = cell.tolist()
    return None if pd.api.types.is_scalar(cell) and pd.isna(cell) else cell


class TableSearch:
    """Looks in the root, then in the splits' folders, and then everywhere, until it finds tables."""

    def __init__(self, root: Folder, policy: Policy, split: str | None = None) -> None:
        self.root, self.policy = root, policy
        self._split = split or policy.default_split
        self.is_regular = cache(_is_regular)
        self.read = cache(lambda path: policy.with_paths(root, _read(path, policy.captions)))
        self.rejected: list[str] = []
        """The tables that the policy did not accept."""
        self.of_other_splits: list[str] = []
        """The tables that were skipped, as another split was asked for."""

    def find(self, clips_are_described: Callable[[], bool], *, deep: bool = True) -> list[str]:
        """Return the paths of the one table, or of one table for each split.

        Where caption files or class folders describe the clips already, only a regular table in
        the root counts, or `metadata.*` in a split's folder. With `every_clip`, any list in the
        root counts too, and all tables are returned.
        """
        for depth, paths in enumerate(self._levels(clips_are_described, deep)):
            firm = [path for path in paths if self._is_firm(path, depth)]
            if firm != paths and clips_are_described():
                paths = firm
            if self.policy.every_clip:
                paths = list(filter(self._is_accepted, paths))
            else:
                paths = self._choose(paths)
            if paths:
                return paths
        return []

    def candidates(self, names: list[str]) -> list[str]:
        """Return the full paths of those tables that may list samples."""
        is_a_list = _may_list_clips if self.policy.captions is None else lists_captions
        paths = [path for path in map(self.root.locate, names) if path not in self.policy.ignored]
        return [path for path in paths if self.is_regular(path) or is_a_list(path)]

    def _levels(self, clips_are_described: Callable[[], bool], deep: bool) -> Iterator[list[str]]:
        yield self.candidates(tables_in(self.root))
        splits = [name for name in self.root.folders() if name.lower() in SPLITS]
        yield self.candidates([f"{x}/{name}" for x in splits for name in tables_in(self.root / x)])
        if self.policy.optional_media:
            yield self._named_after_media()
        if deep and not clips_are_described():
            yield self.candidates([name for name in tables_below(self.root) if "/" in name])

    def _named_after_media(self) -> list[str]:
        """Return the root's only JSON file, if it seemed to describe one file, as `demo.json` may."""
        names = [name for name in self.root.files() if media.is_a(name, (".json", ".jsonl"))]
        if len(names) != 1 or names[0] in tables_in(self.root):
            return []
        return [path for path in map(self.root.locate, names) if path not in self.policy.ignored]

    def _is_firm(self, path: str, depth: int) -> bool:
        if depth == 0:
            return self.policy.every_clip or self.is_regular(path)
        return depth == 1 and is_metadata(path) and self.is_regular(path)

    def _choose(self, paths: list[str]) -> list[str]:
        wanted = without_other_splits(self.root, paths, self._split)
        chosen = list(filter(self._is_accepted, wanted))
        if not self._are_parts_of_one(chosen):
            chosen = list(filter(self.is_regular, chosen)) or chosen
        if not self._are_parts_of_one(chosen):
            # CogVideoX has `images.txt`, of first frames, beside `videos.txt`.
            lists = [path for path in chosen if not self.is_regular(path)]
            chosen = [path for path in lists if "video" in files.name(path).lower()] or chosen
        if not self._are_parts_of_one(chosen):
            raise _several_tables(self.root, chosen)
        if chosen:
            self.of_other_splits = [path for path in paths if path not in wanted]
        return chosen

    def _are_parts_of_one(self, paths: list[str]) -> bool:
        """Return whether each is of another split, or a part such as `train-00001-of-00002`."""
        if len(paths) < 2:
            return True
        splits = splits_of_files(self.root, paths)
        if not all(split and split.isalpha() for split in splits):
            return False
        parts = [re.findall(r"\d+-of-\d+", files.name(path)) for path in paths]
        return len({(split, *part) for split, part in zip(splits, parts)}) == len(paths)

    def _is_accepted(self, path: str) -> bool:
        """Return whether the dataset can use a table. An unreadable one counts if it seems meant."""
        policy = self.policy
        if policy.accepts is None or (is_metadata(path) and not policy.every_clip):
            return True
        try:
            is_accepted = policy.accepts(self.read(path))
        except (MetadataError, PluginError) as error:
            if policy.every_clip:
                return is_unreachable(error) or bool(NAMED_FOR_LABELS.search(files.name(path)))
            return not is_empty(path)
        if not is_accepted:
            self.rejected.append(path)
        return is_accepted


def _several_tables(root: Folder, paths: list[str]) -> RootError:
    names = some_of(relative_names(root, paths))
    return RootError(f"{root} has several tables: {names}; choose one with metadata=")


def find_table(root: Folder, other_than: Collection[str] = (), *, deep: bool = False) -> str | None:
    """Return the path of the one table of samples in `root` or in a split's folder, or `None`.

    With `deep` it may be anywhere below, and a CSV or JSON Lines file of any columns will do.
    """

    def have_captions() -> bool:
        names = [name for name in root.walk() if media.is_a(name, media.ANY)]
        return not deep and any(sidecars(root, names))

    search = TableSearch(root, Policy(captions=(), default_split="train", ignored=other_than))
    paths = search.find(have_captions, deep=deep)
    if len(paths) > 1:
        raise _several_tables(root, paths)
    if not paths and deep:
        paths = any_sheets(root, other_than)
    return paths[0] if paths else None


def lists_in(root: Folder) -> list[str]:
    """Return the names of the tables in `root` that name media files, and of any workbooks."""
    return [name for name in tables_in(root) if _may_list_clips(root.locate(name))]


def any_sheets(root: Folder, ignored: Collection[str]) -> list[str]:
    """Return the paths of the CSV and JSON Lines files under a root, whatever their columns are."""
    names = [name for name in tables_below(root) if media.is_a(name, (".csv", ".jsonl"))]
    return [path for path in map(root.locate, names) if path not in ignored]


def other_tables(table: Table, known: Collection[str] = ()) -> list[Table]:
    """Read the tables that are named like this one but for their split, and those that are `known`.

    One that cannot be read is skipped, as its faults are reported when its own split is loaded.
    """
    own = [part.path for part in table.parts() if part.path != IN_MEMORY]
    siblings = [path for path in sibling_splits(own) if is_table(files.name(path))]
    # `train.json` beside `val.csv` may hold settings.
    extensions = tuple({"." + files.name(path).rpartition(".")[2].lower() for path in own})
    paths = [x for x in siblings if media.is_a(files.name(x), extensions) or _may_list_clips(x)]

    def read(path: str) -> Table | None:
        try:
            return Table.read(path)
        except (MetadataError, PluginError) as error:
            if is_unreachable(error):
                raise
            return None

    return [other for other in files.each(read, sorted({*paths, *known})) if other is not None]


def tables_in(root: Folder) -> list[str]:
    return tables_among([*root.files(), *(f"{name}/" for name in root.folders())])


def tables_below(root: Folder) -> list[str]:
    """Return the names of the tables at any depth, except those that each describe a single clip."""
    names = tables_among(root.walk())
    places = [name.rpartition("/") for name in names]
    in_folder = Counter(folder for folder, _, _ in places)
    with_name = Counter(last for _, _, last in places)
    return [
        name
        for name, (folder, _, last) in zip(names, places)
        if max(in_folder[folder], with_name[last]) <= _MOST_TABLES or files.is_table_archive(name)
    ]


def tables_among(names: list[str]) -> list[str]:
    """Return the tables that belong to no single file or folder. A folder's name ends in a slash."""
    found = [name for name in names if is_table(name) or is_workbook(name)]
    if not found:
        return []
    of_media = [name for name in names if media.is_a(name, media.ANY)]
    owners = {*of_media, *(name.rpartition(".")[0] for name in of_media)}
    # video2dataset leaves `00000.parquet` and `00000_stats.json` beside each folder or shard.
    folders = {name.rpartition("/")[0] for name in names}
    numbered = [name for name in folders if name.rpartition("/")[2].isdecimal()]
    owners |= {name + ending for name in numbered for ending in ("", "_stats")}
    shards = [name.rpartition(".")[0] for name in names if files.is_archive(name)]
    endings = (".parquet", "_stats.json")
    logs = {name + ending for name in shards if name[-1:].isdecimal() for ending in endings}
    return [name for name in found if name.rpartition(".")[0] not in owners and name not in logs]


def is_metadata(path: str) -> bool:
    return files.stem(path).lower() == "metadata"


def is_empty(path: str) -> bool:
    try:
        return not _head(path).strip()
    except OSError:
        return False  # Reading it as a table names the cause.


def lists_samples(path: str) -> bool:
    """Return whether a member of a tar is a table. One JSON object is a row that lost its media."""
    an_object = rf'[^[{{]*{{(?!\s*"[^"]*{file_ending()}")'  # An object keyed by files is a table.
    if media.is_a(path, (".json",)) and re.match(an_object, _head(path)):
        return is_metadata(path)
    return is_metadata(path) or _is_regular(path) or _names_media(path)


def lists_captions(path: str) -> bool:
    """Return whether it is a workbook of samples, or a list of captions that has no tabs."""
    try:
        if is_workbook(path):
            return is_metadata(path) or _has_samples(_peek(path))
        return media.is_a(path, _TEXT_LISTS) and _has_captions(path)
    except (MetadataError, PluginError, OSError) as error:
        return is_unreachable(error)


def _is_regular(path: str) -> bool:
    """Return whether it is a CSV, JSON or Parquet table of samples, or a list with tabs."""
    if is_workbook(path):
        return False
    if is_metadata(path) or files.is_table_archive(files.name(path)):
        return True
    try:
        head = _head(path)
        if media.is_a(path, _TEXT_LISTS):
            return bool(re.match(rf"\s*+[^\t\n]+{file_ending()} *\t", head))
        if re.search(rf"{file_ending()}|\bvideo_?id\b", head) and not _is_one_object(path, head):
            return True  # If it is damaged, reading it says where.
        return _peek(path).find(*_TELLING_COLUMNS) is not None
    except OSError:
        return True  # It may be the table, and reading it names the cause.
    except MetadataError as error:
        return is_unreachable(error)


def _may_list_clips(path: str) -> bool:
    return is_workbook(path) or _names_media(path)


def _names_media(path: str) -> bool:
    if files.is_table_archive(files.name(path)):
        return True
    try:
        lines = _first_lines(path)
    except OSError as error:
        return is_unreachable(error)
    count = sum(bool(re.search(file_ending(), line)) for line in lines)
    if media.is_a(path, _TEXT_LISTS):
        return 2 * count >= max(len(lines), 1)
    return count > 0 and _is_regular(path)


def _has_samples(table: Table) -> bool:
    first_row = table.rows.iloc[:1].to_numpy().ravel()
    names_a_file = any(media.is_a(str(cell), media.ANY) for cell in first_row)
    return names_a_file or bool(table.find(*_TELLING_COLUMNS))


def _has_captions(path: str) -> bool:
    lines = _first_lines(path)
    form = re.compile(rf".+?{file_ending()}(.*)")
    rows = [form.match(line) for line in lines[1:] or lines]  # The first may be a header.
    after_paths = [row[1].strip() for row in rows if row]
    if not rows or len(after_paths) < len(rows):
        return False
    if any(after_paths):
        return any(map(_CAPTION_AFTER_A_PATH.match, after_paths))
    return "|||" in lines[0] or captions_beside(path) is not None


def _peek(path: str) -> Table:
    with peeking(path), text.only_looking():
        return read_captions(path, ())


def _head(path: str) -> str:
    """Return the start of a file, well enough to see names of files in it whatever its encoding."""
    with peeking(path), files.open_binary(path) as file:
        return file.read(_BYTES_TRIED).replace(b"\0", b"").decode("latin-1").lower()


def _first_lines(path: str) -> list[str]:
    lines = re.split("[\r\n]+", _head(path))[:_LINES_TRIED]
    return [line for line in lines if line.strip() and not line.startswith("# ")]


def _is_one_object(path: str, head: str) -> bool:
    try:
        return media.is_a(path, (".json",)) and isinstance(json.loads(head), dict)
    except (ValueError, RecursionError):
        return False
