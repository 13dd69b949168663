"""Reads the tables and shards of the other splits, so that a class can have one id in all."""

import warnings
from collections import defaultdict

from zoo.layouts import _table_kinds as kinds
from zoo.layouts._folder import Folder
from zoo.layouts._shards import archives_of, read_archives
from zoo.layouts._split_names import family_of, sibling_splits
from zoo.layouts._table import IN_MEMORY, MEMBER, Table, is_table
from zoo_core import ZooWarning
from zoo_kit import files, media


def other_splits(root: Folder, table: Table) -> list[Table]:
    """The tables, or the rows of the shards, that are named as those of `table` but for their split."""
    # What is odd in another split is warned of when that split is loaded.
    with warnings.catch_warnings(action="ignore", category=ZooWarning):
        if table.rows.index.name != MEMBER:
            return other_tables(table)
        by_folder = defaultdict(list)
        for path in _siblings(archives_of(root)):
            by_folder[files.parent(path)].append(files.name(path))
        found = (read_archives(Folder(folder), names) for folder, names in by_folder.items())
        return [other for other in found if other is not None]


def other_tables(table: Table) -> list[Table]:
    own = [part.path for part in table.parts() if part.path != IN_MEMORY]
    paths = [path for path in _siblings(own) if _is_a_list(path, own[0])]
    paths = [path for path in paths if not kinds.is_empty(path)]
    return files.each(Table.read, paths)


def _siblings(paths: list[str]) -> list[str]:
    # A thousand shards of one family need one listing.
    one_of_each = {(files.parent(x), family_of(files.name(x)) or x): x for x in paths}
    found = {other for path in one_of_each.values() for other in sibling_splits(path)}
    return sorted(found - set(paths))


def _is_a_list(path: str, like: str) -> bool:
    """`train.json` beside `val.csv` may hold settings."""
    name = files.name(path)
    extension = "." + files.name(like).rpartition(".")[2].lower()
    return is_table(name) and (media.is_a(name, (extension,)) or kinds.names_media(path))
