"""Kinetics' own classes, unless a list is plainly of others."""

import re
from contextlib import suppress

from zoo import MetadataError, OptionError
from zoo.layouts import SPLITS, ClassMap, Folder, Table
from zoo_kit import files, text
from zoo_kit.tables import PATH_COLUMNS, TEXT

_CLASS_MAP = re.compile(r".*(class|label.?map).*\.(json|txt|csv)|labels\.(txt|csv)", re.IGNORECASE)


def find_classes(root: Folder, tables: list[Table], official: ClassMap) -> ClassMap:
    """A class map that lies beside a list counts only when the list's classes are not Kinetics'."""
    if not tables:
        return official
    table, column = tables[0], tables[0].find("label")
    if column and table.rows[column].dtype == TEXT:
        names = table.rows[column].unique().tolist()
        is_foreign = any(name and official.id_of(name) is None for name in names)
        path = _map_beside(root, table) if is_foreign else None
        return ClassMap.read(root, path) if path else official
    folders = _class_folders(table)
    if any(official.id_of(name) is not None for name in folders):
        return official
    if (path := _map_beside(root, table)) and (theirs := _looked_at(root, path)):
        if folders and all(theirs.id_of(name) is not None for name in folders):
            return ClassMap.read(root, path)
        if column and any(
            official.id_of(x) not in (at, at - 1) for at, x in enumerate(theirs.names) if x
        ):
            raise OptionError(
                f"{path} has other classes than Kinetics; pass it as classmap= if the ids of "
                f"{table.path} go with it, and else move it away"
            )
    if column and folders:
        raise OptionError(
            f"{table.path}: its ids go with folders such as {folders[0]!r}, which are not classes of "
            "Kinetics; classmap= gives their names"
        )
    return official


def _map_beside(root: Folder, table: Table) -> str | None:
    folders = [x for x in (root, Folder(files.parent(table.path))) if x.exists()]
    paths = {x.locate(name) for x in folders for name in filter(_CLASS_MAP.fullmatch, x.files())}
    maps = [path for path in paths if path != table.path]
    maps = [path for path in maps if path.endswith(".json")] or maps
    return maps[0] if len(maps) == 1 else None


def _looked_at(root: Folder, path: str) -> ClassMap | None:
    with suppress(MetadataError), text.only_looking():
        return ClassMap.read(root, path)
    return None


def _class_folders(table: Table) -> list[str]:
    """The folders that a list's files are in, if those look like its classes."""
    paths, label = table.find(*PATH_COLUMNS), table.find("label")
    if not paths or not len(table) or (label and table.rows[label].dtype == object):
        return []
    folders = [str(path).rpartition("/")[0] for path in table.rows[paths].tolist()]
    above, _, names = zip(*(folder.rpartition("/") for folder in dict.fromkeys(folders)))
    pairs = set(zip(folders, table.rows[label].tolist() if label else folders))
    one_each = len(pairs) == len(names) == len({number for _, number in pairs}) > 1
    are_words = all(re.fullmatch(r"\D{3,}", x) and x.lower() not in SPLITS for x in names)
    return list(names) if one_each and are_words and len(set(above)) == 1 else []
