"""Labels for the clips on disk: from their class folders, or from the tables that list them."""

import re
import unicodedata
from typing import NamedTuple

import pandas as pd

from zoo._rows.recipe import FAULT
from zoo.layouts._bases import located, with_paths_of_ids
from zoo.layouts._classes import LABEL_COLUMNS, class_folders
from zoo.layouts._columns import path_column
from zoo.layouts._find import NAMED_FOR_LABELS, Policy, other_tables
from zoo.layouts._folder import Folder
from zoo.layouts._labels import is_a_placeholder, normalized
from zoo.layouts._media_files import MediaFiles
from zoo.layouts._shards import other_shards
from zoo.layouts._splits import sibling_splits, splits_of_rows
from zoo.layouts._table import Table
from zoo_core import MetadataError
from zoo_kit import files
from zoo_kit.cells import is_blank
from zoo_kit.tables import TEXT


class Listed(NamedTuple):
    """A table of labels, and what it says of the clips on disk."""

    table: Table
    rows: pd.DataFrame
    """Its `label`, `_split` and other columns, with the position of each row's clip as the index."""


def lists_labels(table: Table) -> bool:
    """Return whether a table gives labels, and not captions, lengths or scores."""
    column = table.find(*LABEL_COLUMNS, "category")
    if column is None or not (table.has_header or NAMED_FOR_LABELS.search(files.name(table.path))):
        return False
    table.text(path_column(table))
    labels = {str(cell) for cell in table.rows[column].tolist() if not isinstance(cell, list)}
    are_sentences = any(label.count(" ") > 1 and not label[0].isdigit() for label in labels)
    if are_sentences and 2 * len(labels) > len(table):
        return False
    return not any(re.fullmatch(r"-?\d*\.\d*[1-9]\d*", label) for label in labels)


def listed(root: Folder, clips: list[str], table: Table) -> Listed:
    """Match a table's rows with the clips. A clip that has differing labels in it is an error."""
    labels = table.column(*LABEL_COLUMNS, "category")
    paths = _full_paths(root, table)
    words = pd.Series(list(map(str, labels.tolist())))
    cause = "this clip has several labels in several rows; write them as ['cat', 'dog'] in one"
    table.refuse(words != words.groupby(paths).transform("last"), cause)

    rows = table.rows.drop(columns=[path_column(table), str(labels.name)])
    rows = rows.reset_index(drop=True).assign(
        label=pd.Series(["" if is_blank(cell) else cell for cell in labels.tolist()], dtype=object),
        _split=splits_of_rows(root, table)["split"],
    )
    positions = {path: at for at, path in enumerate(_in_nfc(root.locate_all(clips)))}
    rows.index = pd.Index([positions.get(path, -1) for path in paths], dtype="int64")
    return Listed(table, rows[(rows.index >= 0) & ~rows.index.duplicated()])


def agrees_with_folders(root: Folder, folders: list[str], found: Listed) -> bool:
    """Return whether a table says what the class folders do. Other groups of clips are an error."""
    ids = {name: str(number) for number, name in enumerate(sorted(set(folders)))}
    labels = zip(found.rows.index, map(str, found.rows["label"]))
    pairs = {(folders[at], label) for at, label in labels if label not in ("", "-1")}
    is_one_to_one = len(pairs) == len({name for name, _ in pairs}) == len({x for _, x in pairs})
    if len(ids) > 1 and not is_one_to_one:
        name = files.relative(found.table.path, root.path)
        raise MetadataError(
            f"{found.table.path} and the folders in {root} give the clips differing classes; pass "
            f"annotations={name!r} for the table's, or move it away for the folders'"
        )
    return all(label in (name, ids[name]) for name, label in pairs)


def columns_from(root: Folder, clips: list[str], lists: list[Listed]) -> pd.DataFrame:
    """Return the tables' columns for each clip. One with no label, or differing ones, is faulty."""
    every_row = pd.concat([found.rows for found in lists])
    counts = every_row["label"].map(str).groupby(level=0).nunique().reindex(range(len(clips)))
    rows = every_row[~every_row.index.duplicated()].reindex(range(len(clips)))
    rows["label"] = rows["label"].where(counts == 1, "")
    faults = pd.Series("", rows.index, dtype=object)
    for at in rows.index[counts != 1]:
        is_unlisted = pd.isna(counts[at])
        # The labels of a test split are often withheld.
        if not (is_unlisted and clips[at].lower().startswith(("test/", "testing/"))):
            faults[at] = (
                f"{root.locate(clips[at])}: the lists give it "
                f"{'no label' if is_unlisted else 'differing labels'}; annotations= chooses the "
                "list, and where='label >= 0' drops such clips"
            )
    return rows.assign(**{FAULT: faults.astype(TEXT)}) if faults.any() else rows


def of_other_splits(root: Folder, clips: list[str], found: Listed) -> list[bool]:
    """Mark the clips that a table does not name, and that the table of another split does."""
    own = set(found.rows.index)
    if len(own) == len(clips):
        return [False] * len(clips)
    others = [with_paths_of_ids(root, other) for other in other_tables(found.table) if len(other)]
    theirs = {path for other in others for path in _full_paths(root, other)}
    paths = _in_nfc(root.locate_all(clips))
    return [at not in own and path in theirs for at, path in enumerate(paths)]


def _full_paths(root: Folder, table: Table) -> list[str]:
    return _in_nfc(root.locate_all(located(root, table, table.text(path_column(table)))))


def _in_nfc(paths: "pd.Series[str]") -> list[str]:
    return [unicodedata.normalize("NFC", path) for path in paths.tolist()]


def class_folders_in(shards: Table) -> list[str] | None:
    """Return the class folder of each clip inside its shard, or `None` unless all have one."""
    endings = "|".join(map(re.escape, files.archive_extensions()))
    clips = shards.text(path_column(shards)).str.replace(f"(?i)[^/]+({endings})/", "", regex=True)
    return class_folders(clips.tolist())


def folder_classes(root: Folder, own: set[str], *, in_shards: bool) -> list[str]:
    """Return the sorted names of the class folders, with those of the splits beside the root."""
    if is_a_placeholder(own):
        return sorted(own)
    if in_shards:
        of_splits = [set(class_folders_in(table) or ()) for table in other_shards(root)]
    else:
        of_splits = [_classes_in(Folder(path), own) for path in sibling_splits([root.path])]
    others = {name for names in of_splits if not is_a_placeholder(names) for name in names}
    # `A` and `a` in one split are two classes, but `val/Cat` may well be `train/cat`.
    spellings = {normalized(name): name for name in others - own}
    for name in sorted(own - others):
        if normalized(name) in spellings:
            raise MetadataError(
                f"{root}: the class {name!a} is spelled {spellings[normalized(name)]!a} in another "
                "split; rename the folder, or pass classmap="
            )
    return sorted(own | others)


def _classes_in(split: Folder, known: set[str]) -> set[str]:
    """Return a split's classes. It may have millions of files, so known classes are not entered."""
    shared = known.intersection(split.folders())
    if not shared:
        return set(MediaFiles(split, Policy()).class_folders or ())
    others = set(split.folders()) - shared
    return shared | {x for x in others if MediaFiles(split / x, Policy()).names not in ([], ["."])}
