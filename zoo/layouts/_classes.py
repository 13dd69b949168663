"""Class names and their ids, which never depend on the files that happen to be there."""

import os
import re
import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from importlib import resources
from typing import Any

from zoo._rows import column_names
from zoo.layouts._class_files import Pairs, as_id, pairs_in
from zoo.layouts._find import other_tables
from zoo.layouts._folder import Folder
from zoo.layouts._splits import is_only_a_split
from zoo.layouts._table import Table
from zoo_core import MetadataError, OptionError
from zoo_kit import check, parquet
from zoo_kit.cells import plain
from zoo_kit.errors import suggestion, warn
from zoo_kit.files import PathLike
from zoo_kit.tables import PATH_COLUMNS, TEXT

LABEL_COLUMNS = (
    "label", "class", "label_name", "class_name", "label_id", "class_id", "category", "action",
    "target", "id",
)  # fmt: skip


def _plain(name: str) -> str:
    """Return the spelling that `hurling (sport)`, `hurling_sport` and `hurling_-sport-` share."""
    name = unicodedata.normalize("NFC", name)
    return plain(name) or name


def parent_folders(table: Table) -> list[str]:
    """For each row, the name of the folder that its file is in."""
    column = table.find(*PATH_COLUMNS)
    paths = table.rows[column].tolist() if column else [""] * len(table)
    return [str(path).rpartition("/")[0].rpartition("/")[2] for path in paths]


class ClassMap:
    """Class names and their ids, from the names in order or from a mapping of names to ids."""

    def __init__(self, classes: Sequence[str] | Mapping[str, int]) -> None:
        ids = classes if isinstance(classes, Mapping) else {x: n for n, x in enumerate(classes)}
        if not ids or len(ids) < len(classes):
            raise OptionError("a ClassMap needs some classes, and each name only once")
        self.names = [""] * (max(ids.values()) + 1)
        self._exact = dict(ids)
        self._was_counted_from_one = False
        self._has_fixed_ids = False
        self._ids: dict[str, int | None] = {}
        for name, number in ids.items():
            self.names[number] = self.names[number] or name
            clash = self._ids.get(_plain(name), number) != number
            self._ids[_plain(name)] = None if clash else number

    @staticmethod
    def read(root: Folder, classmap: PathLike | Mapping[Any, Any] | Sequence[str]) -> "ClassMap":
        """Read the option `classmap`: a mapping, names in order, or a file of either."""
        if isinstance(classmap, Mapping):
            return ClassMap(_ids_by_name(list(classmap.items()), OptionError, "classmap"))
        if isinstance(classmap, list | tuple) and all(isinstance(x, str) for x in classmap):
            return ClassMap(classmap)
        if not isinstance(classmap, str | os.PathLike):
            raise OptionError(f"classmap must be a file, a mapping or names, not {classmap!r}")
        path = root.option_file("classmap", classmap)
        ids = _ids_by_name(pairs_in(path), MetadataError, path)
        numbers = set(ids.values())
        if numbers != set(range(1, len(numbers) + 1)):
            return ClassMap(ids)
        warn(
            f"{path} counts its classes from 1, and labels count from 0, so each id is one lower; "
            "to keep other ids, give classmap= a mapping"
        )
        classes = ClassMap({name: number - 1 for name, number in ids.items()})
        classes._was_counted_from_one = True
        return classes

    @staticmethod
    def in_package(package: str | None, name: str) -> "ClassMap":
        """Read a file that a package ships, with a name on each line."""
        return ClassMap((resources.files(package or "") / name).read_text("utf-8").splitlines())

    @staticmethod
    def in_schema(table: Table, column: str) -> "ClassMap | None":
        """Read the names of a column's ids, which Hugging Face stores in a Parquet file's schema."""
        path = table.parts()[0].path
        if not path.lower().endswith(".parquet") or table.rows[column].dtype == TEXT:
            return None
        names = parquet.class_names(path, column_names.current().given.get(column, column))
        if not names:
            return None
        classes = ClassMap({name: number for number, name in enumerate(names)})
        classes._has_fixed_ids = True
        return classes

    def id_of(self, name: str) -> int | None:
        return self._exact[name] if name in self._exact else self._ids.get(_plain(name))

    def ids_in(self, table: Table) -> list[int]:
        """Return each row's id, from its name or id. An empty cell, or no such column, gives -1."""
        column = table.find(*LABEL_COLUMNS)
        if column is None:
            return [-1] * len(table)
        cells: list[str] = table.rows[column].astype(TEXT).fillna("").tolist()
        ids, numbers = {}, {}
        for cell in dict.fromkeys(cells):
            is_a_number = re.fullmatch(r"[0-9]{1,18}(\.0)?", cell)
            known = None if is_a_number and self._has_fixed_ids else self.id_of(cell)
            if cell in ("", "-1"):
                ids[cell] = -1
            elif known is not None:
                ids[cell] = known
            elif is_a_number:
                numbers[cell] = int(float(cell))
            else:
                raise table.error(cells.index(cell), self._unknown(cell))
        first = self._first_id(table, cells, numbers)
        last = len(self.names) - 1 + first
        for cell, number in numbers.items():
            if number > last:
                cause = f"there is no class {number}: the ids go from {first} to {last}"
                raise table.error(cells.index(cell), f"{cause}; classmap= gives other classes")
            ids[cell] = number - first
        return [ids[cell] for cell in cells]

    def _first_id(self, table: Table, cells: list[str], numbers: dict[str, int]) -> int:
        """Find whether a table counts from 0 or from 1. Class folders in its paths show it best."""
        if self._has_fixed_ids or min(numbers.values(), default=0) == 0:
            return 0
        pairs = set(zip(parent_folders(table), cells))
        known = ((numbers[cell], self.id_of(folder)) for folder, cell in pairs if cell in numbers)
        gaps = {number - ours for number, ours in known if ours is not None}
        if gaps not in ({0}, {1}):
            # A split may lack the first class or the last, which the lists of the others then show.
            used = {*numbers.values(), *_ids_of_other_splits(table)}
            ends_one_higher = max(used) == len(self.names) < 2 * len(used)
            is_from_one = min(used) > 0 and (self._was_counted_from_one or ends_one_higher)
            gaps = {1} if is_from_one else {0}
        if gaps == {1} and not self._was_counted_from_one:
            warn(
                f"{table.path} counts its classes from 1, and labels count from 0, so each id is "
                "one lower; a classmap= mapping with the list's ids keeps them"
            )
        return gaps.pop()

    def ids_by_folder(self, folder: Folder, clips: list[str]) -> list[int]:
        """Return each clip's id, from its top folder under `folder`. A clip in no folder gives -1."""
        tops = [name.rpartition("/")[0].partition("/")[0] for name in clips]
        ids = {"": -1}
        for name in sorted(set(tops) - {""}):
            number = self.id_of(name)
            if number is None:
                raise MetadataError(f"{folder.locate(name)}: the folder {self._unknown(name)}")
            ids[name] = number
        return [ids[name] for name in tops]

    def _unknown(self, name: str) -> str:
        return (
            f"{name!r} is not a class{suggestion(name, self.names)}; "
            "for other classes, pass classmap= with their names and ids"
        )

    def chosen(self, classes: int | str | Iterable[str]) -> list[int]:
        """The ids below a count, or those of some names."""
        if not isinstance(classes, Iterable):
            return list(range(min(check.integer("classes", classes), len(self.names))))
        ids = []
        for name in [classes] if isinstance(classes, str) else classes:
            number = self.id_of(str(name))
            if number is None:
                raise OptionError(f"classes: {check.unknown('class', name, self.names)}")
            ids.append(number)
        return ids


def _ids_of_other_splits(table: Table) -> set[int]:
    ids: set[int] = set()
    for other in other_tables(table):
        column = other.find(str(table.find(*LABEL_COLUMNS)))
        if column is None:
            continue
        cells = other.rows[column].explode().astype(TEXT).unique()
        if len(cells) > 1:  # A test list may have a placeholder in every row.
            ids.update(number for number in map(as_id, cells) if number is not None)
    return ids


def class_folders(clips: list[str]) -> list[str] | None:
    """Each clip's top folder, below any that are splits or hold everything. `None` if one has none."""
    above = [clip.split("/")[:-1] for clip in clips]
    while above and all(len(folders) > 1 for folders in above):
        tops = {folders[0] for folders in above}
        if len(tops) > 1 and not all(map(is_only_a_split, tops)):
            break
        above = [folders[1:] for folders in above]
    if not all(above) or all(map(is_only_a_split, {folders[0] for folders in above})):
        return None
    return [folders[0] for folders in above]


def _ids_by_name(pairs: Pairs, error: type[Exception], source: str) -> dict[str, int]:
    if not pairs:
        raise error(f"{source}: there is no class in it")
    firsts, lasts = (sum(as_id(cell) is not None for cell in cells) for cells in zip(*pairs))
    if firsts > lasts:
        pairs = [(name, number) for number, name in pairs]
    ids: dict[str, int] = {}
    for name, cell in pairs:
        number = as_id(cell)
        if number is None:
            cause = f"the id of {name!r:.80} must be an integer from 0 up, not {cell!r:.80}"
            raise error(f"{source}: {cause}")
        if name is None or isinstance(name, list | dict):
            raise error(f"{source}: the name of class {number} must be text, not {name!r:.80}")
        if ids.setdefault(str(name).strip('"'), number) != number:
            raise error(f"{source}: {name!r} has two ids")
    return ids
