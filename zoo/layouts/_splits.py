"""Finds the folder and the table of one split."""

import re
from collections.abc import Collection
from typing import overload

from zoo.layouts._folder import Folder, videos
from zoo.layouts._table import Table, is_table, is_workbook
from zoo_core import OptionError
from zoo_kit import check, files

SPLITS = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validate", "validation"), "val"),
    **dict.fromkeys(("test", "testing"), "test"),
}
_USUAL_WORDS = r"videos?|rawframes|frames|\d+(p|px|fps)?|list"


@overload
def split_name(split: str) -> str: ...
@overload
def split_name(split: None) -> None: ...
def split_name(split: str | None) -> str | None:
    """`train`, `val` or `test`, from any usual spelling."""
    if split is not None and str(split).lower() not in SPLITS:
        raise check.unknown("split", split, ["train", "val", "test"])
    return None if split is None else SPLITS[split.lower()]


class Split:
    """The folders and tables under a root that are named after one split.

    `name` may be `None`: then it is the only split there is, or `train`. `table` is a file that the
    user chose. `words` is a pattern for the dataset's own words in such names, as in `k400_val`.
    """

    def __init__(
        self, root: Folder, name: str | None, table: files.PathLike | None = None, words: str = ""
    ) -> None:
        self.root = root
        self._table = None if table is None else root.option_file("annotations", table)
        self._words = re.compile(f"{_USUAL_WORDS}|{words}")
        names = root.files()
        if "annotations" in root.folders():
            names += [f"annotations/{file}" for file in (root / "annotations").files()]
        names = [x for x in names if not is_workbook(x) or self._split_of(files.stem(x))]
        folders = {x: split for x in root.folders() if (split := self._split_of(x))}
        tables = {x: split for x in filter(is_table, names) if (split := _mentioned(files.stem(x)))}

        of_root = None if folders else self._split_of(files.name(root.path))
        there = list(dict.fromkeys((folders or tables).values() or filter(None, [of_root])))
        name = split_name(name) or _mentioned(files.stem(self._table or ""))
        self.name = name or (there[0] if len(there) == 1 else of_root or "train")
        if there and self.name not in (*there, *tables.values()) and not table:
            hint = f"pass split= one of: {', '.join(there)}"
            raise OptionError(f"{root} has no split {self.name!r}; {hint}")
        # Videos come before extracted frames, and then the plainest name first.
        self.folders = [folder for folder, split in folders.items() if split == self.name]
        self.folders.sort(key=lambda folder: ("frames" in folder.lower(), len(folder)))
        self._tables = [file for file, split in tables.items() if split == self.name]
        self._tables = [file for file in self._tables if not is_workbook(file)] or self._tables
        self._tables.sort(key=lambda file: ("frames" in file.lower(), len(files.name(file))))

    def tables(self, other_than: Collection[str] = ()) -> list[Table]:
        """The table that the user chose, or else those named after the split, less some names."""
        if self._table:
            return [Table.read(self._table)]
        there = [name for name in self._tables if name not in other_than]
        usual = [name for name in there if self._split_of(files.stem(name))]
        if not usual and len(there) > 1:
            raise OptionError(
                f"{self.root} has several tables for the split {self.name!r}: "
                f"{', '.join(there)}; choose one with annotations="
            )
        names = usual or there
        in_root = [name for name in names if "/" not in name]
        return [Table.read(self.root.locate(name)) for name in in_root or names]

    @property
    def folder(self) -> Folder:
        """The split's folder, or the root if it has none."""
        return self.root / self.folders[0] if self.folders else self.root

    def videos(self) -> list[str]:
        """Those under `folder`, relative to it. The folders of other splits are left out."""
        folders = [] if self.folders else self.root.folders()
        others = tuple(f"{name}/" for name in folders if self._split_of(name))
        names = videos(self.folder.walk())
        return [name for name in names if not name.startswith(others)] if others else names

    def _split_of(self, name: str) -> str | None:
        """Its other words must be usual ones, or the class `training dog` would be a split."""
        usual = all(word in SPLITS or self._words.fullmatch(word) for word in _words_in(name))
        return _mentioned(name) if usual else None


def _words_in(name: str) -> list[str]:
    return re.findall(r"[a-z0-9]+", name.lower())


def _mentioned(name: str) -> str | None:
    named = {SPLITS[word] for word in _words_in(name) if word in SPLITS}
    return named.pop() if len(named) == 1 else None
