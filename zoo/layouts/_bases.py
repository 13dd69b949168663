"""Finds where a table's paths start: in a folder, or in the archives that a folder holds."""

import os
from collections import defaultdict
from functools import cached_property

import pandas as pd

from zoo.layouts._folder import Folder, _Column, differ, some_of
from zoo_core import MetadataError
from zoo_kit import files, media
from zoo_kit.files import PathLike
from zoo_kit.tables import TEXT

_ROWS_TRIED = 200


def best_folder(folders: list[Folder], names: _Column) -> Folder | None:
    """The first of the folders in which most of a table's paths exist, judged by a sample of them.

    If they exist in none, they are looked for in the tars and zips that those folders hold.
    """
    there: dict[str, Folder] = {}
    for folder in folders:
        if folder.path not in there and (folder is folders[0] or folder.exists()):
            there[folder.path] = folder
    for tried in (names[:: len(names) // _ROWS_TRIED + 1], names[: 250 * _ROWS_TRIED]):
        hits = {path: sum(folder.has(tried)) for path, folder in there.items()}
        if any(hits.values()):
            return there[max(hits, key=hits.__getitem__)]
    for folder in there.values():
        names_there = [*folder.files(), *folder.folders()] if folder.exists() else []
        archives = [folder.locate(x) for x in names_there if files.is_archive(x)]
        if archives and any(
            (unpacked := _Unpacked(folder, archives)).has(names[: 250 * _ROWS_TRIED])
        ):
            return unpacked
    return None


class _Unpacked(Folder):
    """A folder as if its archives were unpacked. A name need only be the end of a member's."""

    def __init__(self, folder: Folder, archives: list[str]) -> None:
        super().__init__(folder.path)
        self._archives = archives

    @cached_property
    def _by_last_part(self) -> dict[str, list[tuple[str, str]]]:
        files.index_all(self._archives)
        found = defaultdict(list)
        for archive in self._archives:
            try:
                names = files.walk(archive)
            except MetadataError:  # It has no whole member, and the load warns of that.
                continue
            frames = {x.rpartition("/")[0] for x in names if media.is_a(x, media.STILL)} - {""}
            for name in (*names, *sorted(frames)):
                found[name.rpartition("/")[2]].append((archive, name))
        return found

    def _matches(self, name: str) -> list[str]:
        name = name.removeprefix("./")
        alike = self._by_last_part.get(name.rpartition("/")[2], ())
        exact = [(archive, x) for archive, x in alike if x == name]
        return [
            files.join(*pair) for pair in exact or (p for p in alike if p[1].endswith(f"/{name}"))
        ]

    def locate(self, name: PathLike) -> str:
        found = self._matches(os.fspath(name))
        if len(found) > 1 and differ(found):
            raise MetadataError(
                f"the table's {os.fspath(name)!r} fits members that differ: {some_of(found)}; write "
                f"it as {files.relative(found[0], self.path)!r}, or pass one archive as root"
            )
        return found[0] if found else super().locate(name)

    def locate_all(self, names: _Column) -> "pd.Series[str]":
        cells = pd.Series(names, dtype=TEXT)
        return cells.map(lambda name: name and self.locate(name)).astype(TEXT)
