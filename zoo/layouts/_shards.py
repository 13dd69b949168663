"""Finds the tars, zips or Parquet files that hold a root's media, and reads them as one table."""

import json
import re
import sys
import warnings
from collections import defaultdict
from collections.abc import Collection
from typing import NamedTuple

import numpy as np
import pandas as pd

from zoo._request.hints import unpacking_hint, whole_of
from zoo.layouts._captions import captioned_folders, sidecar_captions, sidecars
from zoo.layouts._find import Policy, TableSearch, lists_captions, lists_samples, tables_among
from zoo.layouts._folder import Folder, clips, is_a_pattern, video_extensions
from zoo.layouts._media_files import is_a_cover
from zoo.layouts._metadata import joined
from zoo.layouts._splits import sibling_splits, splits_of_files, without_other_splits
from zoo.layouts._table import MEMBER, Table
from zoo.layouts._webdataset import Members, described, json_column, rows_of
from zoo_core import MetadataError, OptionError, ZooWarning
from zoo_kit import files, media, text
from zoo_kit.tables import TEXT, column_option

IN_A_COPY = "zoo-shards.json"
"""A prepared copy has plain files in place of shards. This file holds what the shards said."""
_ARCHIVE_ENDING = re.compile(r"(?i)\.(tar|zip|tgz|tbz2|txz)[^/]*$")
_NUMBERED_PART = re.compile(r"(?i)(\d|-of-\d+-[0-9a-f]+)\.\w+$")


class Reading(NamedTuple):
    shards: list[str]
    rows: pd.DataFrame | None
    """`None` for Parquet files, which are tables themselves."""
    member_columns: Collection[str] = ("path",)


def read_shards(
    root: Folder, *, loose: tuple[str, ...] = (), tables: bool = True, every_split: bool = False
) -> Table | None:
    """Return one table of the shards that `root` names or holds, or `None` for another layout.

    A folder has another if it holds a video, a file with one of the endings `loose`, or, with
    `tables`, a table of samples. Of a folder's several splits only `train` is read, unless
    `every_split` is true; then the column `_split` says which each row is of.
    """
    search = TableSearch(root, Policy()) if tables else None
    return shards_table(root, loose, search, None if every_split else "train")


def shards_table(
    root: Folder, loose: tuple[str, ...], search: TableSearch | None, split: str | None
) -> Table | None:
    """Do what `read_shards` does. A table that `search` finds comes first; no `split` reads all."""
    if files.is_table_archive(files.name(root.path)) and not files.is_folder(root.path):
        return _of_tables(root, ["."])
    with files.looking_at(root.path):
        inside = files.locate(root.path, itself=True)
    every_split = split is None
    members = _as_a_shard(root) if inside and inside.archive.kind == "tar" else None
    if members is not None:
        return _of_archives(root, ["."], members, loose, every_split)
    if IN_A_COPY in root.files():
        return _of_a_copy(root)
    if is_a_pattern(root):
        shards = root.walk()
    else:
        shards = without_other_splits(root, _found(root, loose, search), split)
    if not shards:
        return None
    if files.is_table_archive(shards[0]):
        return _of_tables(root, shards)
    return _of_archives(root, shards, Members(root, shards), loose, every_split)


def _is_packed(name: str) -> bool:
    """Return whether a file is named like an archive, even one that must be unpacked first."""
    return files.is_archive(name) or media.is_a(name, files.COMPRESSED_TARS)


def other_shards(root: Folder) -> list[Table]:
    """Read the shards that are named like those of `root` but for their split or their number."""
    own = [root.path]
    if not _is_packed(files.name(root.path)):
        own = [root.locate(name) for name in root.walk() if _is_packed(name)]
    by_folder = defaultdict(list)
    for path in sibling_splits(own):
        by_folder[files.parent(path)].append(files.name(path))
    tables = []
    # What is odd in another split is reported when that split is loaded.
    with warnings.catch_warnings(action="ignore", category=ZooWarning):
        for path, shards in by_folder.items():
            folder = Folder(path)
            tables.append(
                _of_archives(folder, shards, Members(folder, shards), (), False, is_own=False)
            )
    return [table for table in tables if table is not None]


def _as_a_shard(root: Folder) -> Members | None:
    """Return the tar's members if it looks like WebDataset, or `None` if it is a packed folder."""
    members = Members(root, ["."])
    if described(members) < 0.5:
        return None
    names = tables_among(root.walk())
    return None if any(lists_samples(root.locate(name)) for name in names) else members


def _found(root: Folder, loose: tuple[str, ...], search: TableSearch | None) -> list[str]:
    """Return the names of a folder's shards, unless it has another layout."""
    if _has_a_table(search, root.files()):
        return []
    walk, endings = root.walk(), (*video_extensions(), *loose)
    packed = (*files.archive_extensions(), *files.COMPRESSED_TARS)
    archives = [name for name in walk if media.is_a(name, packed)]
    tars = [name for name in archives if media.is_a(name, (".tar",))]
    if not tars and any(media.is_a(name, endings) for name in walk):
        return []
    outside = [name for name in walk if media.is_a(name, endings)]
    if not all(map(is_a_cover, outside)):
        if not _has_a_table(search, walk):
            _refuse_two_layouts(root, tars, outside)
        return []
    shards = _holding_media(root, walk) or archives
    if not shards or _has_a_table(search, walk):
        return []
    images = [name for name in walk if media.is_a(name, media.STILL)]
    if any(sidecars(root, images)) or captioned_folders(root):
        return []
    return _readable(root, shards, walk)


def _refuse_two_layouts(root: Folder, tars: list[str], outside: list[str]) -> None:
    """Raise an error for tars beside loose media, unless those were unpacked from them."""
    stems = set(map(files.stem, outside))
    for tar in dict.fromkeys([tars[0], tars[-1]]):
        if files.is_unreadable(root.locate(tar)):
            continue
        inside = [name for name in (root / tar).walk() if media.is_a(name, media.ANY)]
        if clips(inside) and stems.isdisjoint(map(files.stem, inside)):
            raise OptionError(
                f"{root} has media both in tars, such as {tar}, and outside them, such as "
                f"{outside[0]}; a root such as '.../*.tar' reads the tars, and a folder without "
                "them, or metadata='**/*.mp4', the others"
            )


def _readable(root: Folder, shards: list[str], walk: list[str]) -> list[str]:
    """Return the readable shards. A compressed one is an error, unless it was unpacked beside it."""
    readable = [name for name in shards if files.is_archive(name) or files.is_table_archive(name)]
    if not readable:
        return shards
    stems = {_ARCHIVE_ENDING.sub("", name) for name in readable}
    others = [name for name in walk if media.is_a(name, files.COMPRESSED_TARS)]
    others += [name for name in walk if _is_packed(whole_of(name) or "")]
    lost = [name for name in others if _ARCHIVE_ENDING.sub("", name) not in stems]
    if lost and not files.is_table_archive(readable[0]):
        raise OptionError(
            f"{root} has archives among its shards that cannot be read in place."
            f"{unpacking_hint(lost)} A root such as '.../*.tar' reads only the others"
        )
    return readable


def _holding_media(root: Folder, names: list[str]) -> list[str]:
    """Return the Parquet files among the names, if the first or the second has files in its cells."""
    parts = [name for name in names if files.is_table_archive(name)]
    return parts if any(files.holds_files(root.locate(name)) for name in parts[:2]) else []


def _has_a_table(search: TableSearch | None, names: list[str]) -> bool:
    """Return whether a table of samples is among the names. Parquet files with media are none."""
    if search is None:
        return False
    root, tables = search.root, tables_among(names)
    numbered = [name for name in tables if _NUMBERED_PART.search(name)]
    shards = set(_holding_media(root, numbered))
    paths = search.candidates([name for name in tables if name not in shards])
    return any(search.is_regular(path) or lists_captions(path) for path in paths)


def _of_archives(
    root: Folder,
    shards: list[str],
    members: Members,
    loose: tuple[str, ...],
    every_split: bool,
    is_own: bool = True,
) -> Table | None:
    source = _source(root, shards)
    if described(members):
        members.join_numbered_images()
        rows, owners, member_columns = rows_of(members, source, with_audio=media.SOUND[0] in loose)
    else:  # These are plain videos or folders of frames, and no rows of WebDataset.
        names = members.names.to_pylist()
        found = clips(names) or [name for name in names if media.is_a(name, loose)]
        of_files = dict(zip(names, members.shards.tolist()))
        of_folders = {name.rpartition("/")[0]: shard for name, shard in of_files.items()}
        rows, member_columns = pd.DataFrame({"path": found}, dtype=TEXT), ["path"]
        if members.are((".txt",)).any():
            rows["caption"] = [x or "" for x in sidecar_captions(_Inside(root, names), found)]
        owners = np.array([of_files.get(x, of_folders.get(x)) for x in found], np.int64)
    if rows.empty:
        return None
    splits = splits_of_files(Folder(files.parent(root.path)), list(map(root.locate, shards)))
    if every_split and None not in splits and "split" not in rows:
        rows["_split"] = pd.Series(splits, dtype=TEXT).take(owners).array
    return _table(root, Reading(shards, rows, member_columns), is_own)


class _Inside(Folder):
    """A folder as if its shards were folders."""

    def __init__(self, root: Folder, names: list[str]) -> None:
        super().__init__(root.path)
        self._names = names

    def walk(self, skip: Collection[str] = ()) -> list[str]:
        return self._names


def _source(root: Folder, shards: list[str]) -> str:
    first = root.locate(shards[0])
    return first if len(shards) == 1 else f"{first} and {len(shards) - 1:,} more"


def _of_tables(root: Folder, shards: list[str]) -> Table:
    """Read Parquet shards. One that is cut off has no rows left, and the load reports it."""
    paths = [root.locate(shard) for shard in shards]
    whole = [x for x, is_lost in zip(shards, files.each(files.is_damaged, paths)) if not is_lost]
    return _table(root, Reading(whole or shards, None))


def _table(root: Folder, reading: Reading, is_own: bool = True) -> Table:
    if is_own:  # `prepare` learns from audit events what a dataset's function reads.
        sys.audit("zoo.read_shards", *reading)
    if reading.rows is None:
        return joined(files.each(Table.read, [root.locate(shard) for shard in reading.shards]))
    source = _source(root, reading.shards)
    rows = reading.rows.set_axis(pd.Index(reading.rows["path"], name=MEMBER))
    renamed = column_option().apply(source, rows)
    # `columns=` may give a column of members another name.
    of_files = [rows[name] for name in reading.member_columns]
    member_columns = [str(k) for k, x in renamed.items() if any(map(x.equals, of_files))]
    return Table(source, renamed, member_columns=member_columns)


def _of_a_copy(root: Folder) -> Table:
    path, rows = root.locate(IN_A_COPY), None
    try:
        content = json.loads(text.read_bytes(path))
        if "rows" in content:
            rows = pd.DataFrame({k: json_column(path, k, x) for k, x in content["rows"].items()})
        reading = Reading(content["shards"], rows, content.get("files", ()))
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise MetadataError(f"{path}: it is damaged ({error!r:.200}); run prepare again") from None
    return _table(root, reading)
