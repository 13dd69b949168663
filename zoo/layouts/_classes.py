"""Class names and their ids, which never depend on the files that happen to be there."""

import os
import re
from collections.abc import Iterable, Mapping, Sequence
from numbers import Integral
from typing import Any

from zoo.layouts._folder import Folder
from zoo.layouts._splits import SPLITS
from zoo.layouts._table import Table
from zoo_core import MetadataError, OptionError
from zoo_kit import check, text
from zoo_kit.errors import suggestion
from zoo_kit.files import PathLike
from zoo_kit.tables import TEXT

_MOST_CLASSES = 10**6


def _plain(name: str) -> str:
    """`hurling (sport)`, `hurling_sport` and `hurling_-sport-` are one class."""
    return "".join(filter(str.isalnum, name.lower())) or name


class ClassMap:
    """Made from the names in the order of their ids, or from a mapping of names to ids."""

    def __init__(self, classes: Sequence[str] | Mapping[str, int]) -> None:
        ids = classes if isinstance(classes, Mapping) else {x: n for n, x in enumerate(classes)}
        if not ids or len(ids) < len(classes):
            raise OptionError("a ClassMap needs some classes, and each name only once")
        self.names = [""] * (max(ids.values()) + 1)
        self._exact = dict(ids)
        self._ids: dict[str, int | None] = {}
        for name, number in ids.items():
            self.names[number] = self.names[number] or name
            clash = self._ids.get(_plain(name), number) != number
            self._ids[_plain(name)] = None if clash else number

    @staticmethod
    def read(root: Folder, classmap: PathLike | Mapping[Any, Any]) -> "ClassMap":
        """From the option `classmap`: a mapping, a table of names and ids, or a text file of names."""
        if isinstance(classmap, Mapping):
            return _from_pairs(list(classmap.items()), OptionError, "classmap")
        if not isinstance(classmap, str | os.PathLike):
            raise OptionError(f"classmap must be a file or a mapping, not {classmap!r}")
        path = root.option_file("classmap", classmap)
        return _from_pairs(_pairs_in(path), MetadataError, path)

    def id_of(self, name: str) -> int | None:
        return self._exact[name] if name in self._exact else self._ids.get(_plain(name))

    def ids_in(self, table: Table) -> list[int]:
        """From a table's column of names or ids. An empty cell, or no such column, gives -1."""
        column = table.find("label", "class", "label_name", "class_name", "id")
        if column is None:
            return [-1] * len(table)
        cells: list[str] = table.rows[column].astype(TEXT).fillna("").tolist()
        ids = {}
        for cell in dict.fromkeys(cells):
            number = -1 if cell in ("", "-1") else self.id_of(cell)
            if number is None and not re.fullmatch(r"\d+(\.0)?", cell):
                raise table.error(cells.index(cell), self._unknown(cell))
            ids[cell] = int(float(cell)) if number is None else number
            if ids[cell] > (last := len(self.names) - 1):
                cause = f"there is no class {ids[cell]}: the ids go from 0 to {last}"
                raise table.error(cells.index(cell), f"{cause}; classmap= gives other classes")
        return [ids[cell] for cell in cells]

    def ids_by_folder(self, folder: Folder, clips: list[str]) -> list[int]:
        """From the top folder of each clip under `folder`. A clip that is in none gives -1."""
        tops = [name.rpartition("/")[0].partition("/")[0] for name in clips]
        ids = {"": -1}
        for name in sorted(set(tops) - {""}):
            if (number := self.id_of(name)) is None:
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
            if (number := self.id_of(str(name))) is None:
                raise OptionError(f"classes: {check.unknown('class', name, self.names)}")
            ids.append(number)
        return ids


def class_folders(clips: list[str]) -> list[str] | None:
    """Each clip's top folder, below any that are splits or hold everything. `None` if one has none."""
    above = [clip.split("/")[:-1] for clip in clips]
    while all(len(folders) > 1 for folders in above):
        tops = {folders[0].lower() for folders in above}
        if len(tops) > 1 and not tops <= SPLITS.keys():
            break
        above = [folders[1:] for folders in above]
    if not all(above) or all(folders[0].lower() in SPLITS for folders in above):
        return None
    return [folders[0] for folders in above]


def _pairs_in(path: str) -> list[tuple[Any, Any]]:
    if path.lower().endswith((".json", ".csv", ".tsv", ".jsonl", ".parquet")):
        rows = Table.read(path).rows
        if rows.shape[1] not in (1, 2):
            raise MetadataError(f"{path}: expected names and ids, not the columns {list(rows)}")
        columns = [cells.tolist() for _, cells in rows.items()]
        return list(zip(columns[0], columns[1] if len(columns) == 2 else range(len(rows))))
    lines = [line.strip() for _, line in text.lines(text.read_text(path))]
    for words in ([x.rsplit(None, 1) for x in lines], [x.split(None, 1)[::-1] for x in lines]):
        if all(len(pair) == 2 and pair[1].rstrip(":,").isdecimal() for pair in words):
            return [(name.rstrip(":,"), number.rstrip(":,")) for name, number in words]
    return [(name, number) for number, name in enumerate(lines)]


def _is_id(cell: Any) -> bool:
    return isinstance(cell, Integral | str) and str(cell).isdecimal() and int(cell) < _MOST_CLASSES


def _from_pairs(pairs: list[tuple[Any, Any]], error: type[Exception], source: str) -> ClassMap:
    if not pairs:
        raise error(f"{source}: there is no class in it")
    if all(_is_id(first) for first, _ in pairs) and not all(_is_id(last) for _, last in pairs):
        pairs = [(name, number) for number, name in pairs]
    ids: dict[str, int] = {}
    for name, number in pairs:
        if not _is_id(number):
            cause = f"the id of {name!r} must be an integer from 0 up, not {number!r}"
            raise error(f"{source}: {cause}")
        if ids.setdefault(str(name).strip('"'), int(number)) != int(number):
            raise error(f"{source}: {name!r} has two ids")
    return ClassMap(ids)
