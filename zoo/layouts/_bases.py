"""Finds the files that a table names: in a usual folder, in archives, or by the end of their paths."""

import os
from collections import defaultdict
from dataclasses import replace
from functools import cached_property
from itertools import compress

import numpy as np
import pandas as pd

from zoo.layouts._folder import Folder, Names, is_an_outage, some_of, videos
from zoo.layouts._splits import splits_of_files, splits_of_folders
from zoo.layouts._table import IN_MEMORY, Table
from zoo_core import MetadataError
from zoo_kit import files, media
from zoo_kit.files import PathLike
from zoo_kit.tables import PATH_COLUMNS, TEXT

_ROWS_TRIED, _MOST_ROWS_TRIED = 200, 50_000
_BYTES_COMPARED = 1 << 16
_EMPTY_OR_COMPLETE = r"(?:$|/|[A-Za-z][A-Za-z0-9+.-]*:[/\\])"  # Pandas 2.2 needs the group.


def located(
    root: Folder, table: Table, names: "pd.Series[str]", kind: str = "video", *, ids: bool = False
) -> "pd.Series[str]":
    """Return a path for each name in one table. It is absolute, or else relative to the root.

    `kind` is `video` or `image`. A name with no extension is a folder of frames, or else the id of a
    video; `ids` says that it is the latter. A name whose file is absent stays, for `missing`.
    """
    is_relative = ~names.str.match(_EMPTY_OR_COMPLETE).to_numpy(bool)
    if not is_relative.any():
        return names
    split = None if table.path == IN_MEMORY else splits_of_files(root, [table.path])[0]
    inner = [f"{kind}s", kind, *([split] if split else [])]
    bases = [root, table.folder(root), *(root / name for name in inner)]
    relative = names if is_relative.all() else names[is_relative]

    base = None if ids else best_folder(bases, relative, split)
    _refuse_numbers_in_names(table, bases if base is None else [base], names)
    if base is root:
        return names
    if base is not None:
        return base.locate_all(names)
    if ids or not any(media.is_a(name, media.ANY) for name in relative.iloc[:_ROWS_TRIED]):
        return _of_ids(root, bases, names, split, ids)
    if table.path == IN_MEMORY:
        return names  # Its paths are the caller's own, and the root may be as wide as `/`.
    anywhere = _ByEnding(root, [root.path], split)
    return anywhere.locate_all(names) if anywhere.has_any(relative) else names


def _refuse_numbers_in_names(table: Table, bases: list[Folder], names: "pd.Series[str]") -> None:
    """Refuse lines such as `folder first last label`, whose numbers were taken for part of a name.

    A folder's name may end with a number too, so only the disk can tell.
    """
    tried = names.iloc[:_MOST_ROWS_TRIED]
    positions = np.flatnonzero(tried.str.contains(r" -?[0-9]+$"))[:_ROWS_TRIED]
    whole = tried.iloc[positions]
    shortened = whole.str.replace(r"( +-?[0-9]+)+$", "", regex=True)
    for base in bases if len(positions) else ():
        is_meant = np.logical_not(base.has(whole)) & np.array(base.has(shortened))
        for at in np.flatnonzero(is_meant)[:1]:
            raise table.error(
                int(positions[at]),
                f"{shortened.iloc[at]!r} has more numbers after it than a count and a label; "
                "write a CSV whose header names the columns, with frame_range as [start, end]",
            )


def with_paths_of_ids(root: Folder, table: Table) -> Table:
    """Give a table that names its videos only by `video_id` a column `video` with their paths."""
    if not table.find("videoid") or _has_paths(table):
        return table
    paths = []
    for part in table.parts():
        ids = part.text("videoid")
        if part.find("page_dir"):  # This is WebVid, whose millions of files are all MP4.
            paths.append(located(root, part, part.text("page_dir") + "/" + ids + ".mp4"))
        else:
            paths.append(located(root, part, ids, ids=True))
    return replace(table, rows=table.rows.assign(video=root.locate_all(pd.concat(paths)).array))


def _has_paths(table: Table) -> bool:
    """Return whether a column has a usual name for paths, or names local videos."""
    first_row = [str(cell) for cell in table.rows.iloc[:1].to_numpy().ravel()]
    has_videos = any("://" not in cell for cell in videos(first_row))
    return bool(table.find(*PATH_COLUMNS, "image_path")) or has_videos


def _of_ids(
    root: Folder, bases: list[Folder], names: "pd.Series[str]", split: str | None, ids: bool
) -> "pd.Series[str]":
    """Return `<id>.mp4` where that exists, and else the video or folder of frames with that stem."""
    usual = names.where(names == "", names + ".mp4")
    base = best_folder(bases, usual[names != ""], split)
    anywhere = _ByEnding(base or root, [(base or root).path, *_archives_in(bases)], split)
    if base is None and not ids:
        return anywhere.locate_all(names) if anywhere.has_any(names) else names
    paths = (base or root / "videos").locate_all(usual).tolist()
    for at in np.flatnonzero(np.logical_not(files.exist([path or root.path for path in paths]))):
        paths[at] = anywhere.find(names.iloc[at]) or paths[at]
    return pd.Series(paths, names.index, dtype=TEXT)


def best_folder(folders: list[Folder], names: Names, split: str | None = None) -> Folder | None:
    """Return the first of the folders in which most of a table's paths exist, judged by a sample.

    If they exist in none, they are looked for in the tars and zips that those folders hold, except
    in those of another split than `split`.
    """
    for sample in (names[:: len(names) // _ROWS_TRIED + 1], names[:_MOST_ROWS_TRIED]):
        counts: dict[str, int] = {}
        for folder in folders:
            if folder.path not in counts:
                is_there = folder is folders[0] or folder.exists()
                counts[folder.path] = sum(folder.has(sample)) if is_there else 0
            if counts[folder.path] == len(sample) > 0:
                return folder
        if any(counts.values()):
            return max(folders, key=lambda folder: counts[folder.path])
    in_archives = (_ByEnding(folder, _archives_in([folder]), split) for folder in folders)
    return next((folder for folder in in_archives if folder.has_any(names)), None)


def _archives_in(folders: list[Folder]) -> list[str]:
    paths: list[str] = []
    for folder in filter(Folder.exists, folders):
        names = [*folder.files(), *folder.folders()]
        paths += [folder.locate(name) for name in names if files.is_archive(name)]
    return list(dict.fromkeys(paths))


class _ByEnding(Folder):
    """A folder in which a name need only be the end of a path, and a video needs no extension.

    The paths are those under `sources`, which are folders or archives. Those in the folder or archive
    of a split other than `split` are skipped.
    """

    def __init__(self, folder: Folder, sources: list[str], split: str | None = None) -> None:
        super().__init__(folder.path)
        self._folder, self._sources, self._split = folder, sources, split

    def find(self, name: str) -> str | None:
        """Return the path that a name stands for. Several files that fit and differ are an error."""
        found = self._matches(name)
        if len(found) > 1 and _differ(found):
            raise MetadataError(
                f"the table's {name!r} fits several files that differ: {some_of(found)}; write it "
                f"as {files.relative(found[0], self.path)!r}, or pass one archive or folder as root"
            )
        return found[0] if found else None

    def has_any(self, names: Names) -> bool:
        return bool(self._sources) and any(map(self._matches, names[:_MOST_ROWS_TRIED]))

    def locate(self, name: PathLike) -> str:
        return self.find(os.fspath(name)) or super().locate(name)

    def locate_all(self, names: Names) -> "pd.Series[str]":
        cells = pd.Series(names, dtype=TEXT)
        return cells.map(lambda name: name and self.locate(name)).astype(TEXT)

    def _matches(self, name: str) -> list[str]:
        name = name.removeprefix("./")
        namesakes = self._by_last_part.get(name.rpartition("/")[2], ())
        exact = [path for spelling, path in namesakes if spelling == name]
        return exact or [path for spelling, path in namesakes if spelling.endswith(f"/{name}")]

    @cached_property
    def _by_last_part(self) -> dict[str, list[tuple[str, str]]]:
        """For the last part of each way to write a file's name, that spelling and the full path."""
        files.index_all(self._sources)
        found = defaultdict(list)
        for source in self._sources:
            names = self._walk(source)
            frames = {x.rpartition("/")[0] for x in names if media.is_a(x, media.STILL)} - {""}
            spellings = {name.rpartition(".")[0] for name in videos(names)}
            pairs = [(name, name) for name in (*names, *sorted(frames - spellings))]
            pairs += [(name.rpartition(".")[0], name) for name in videos(names)]
            for spelling, name in pairs:
                found[spelling.rpartition("/")[2]].append((spelling, files.join(source, name)))
        return found

    def _walk(self, source: str) -> list[str]:
        try:
            names = self._folder.walk() if source == self.path else files.walk(source)
        except MetadataError as error:
            # A server may list no folders, and the load reports an archive that has no members.
            if source == self.path and is_an_outage(error):
                raise
            return []
        if self._split is None or not names:
            return names
        splits = splits_of_folders(self._folder, Folder(source).locate_all(names))
        return list(compress(names, splits.isin(["", self._split])))


def _differ(paths: list[str]) -> bool:
    """Return whether files differ in their size or their first bytes. Folders always do."""

    def size_and_head(path: str) -> tuple[int, bytes]:
        with files.looking_at(path), files.open_binary(path) as file:
            head = file.read(_BYTES_COMPARED)
            return file.seek(0, os.SEEK_END), head

    return any(map(files.is_folder, paths)) or len(set(map(size_and_head, paths))) > 1
