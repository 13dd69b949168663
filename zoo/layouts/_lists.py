"""List files: lines of `path id`, `path<TAB>class name` or `folder count id`, and their kin."""

import re
from typing import Any

import pandas as pd

from zoo._rows.recipe import FAULT
from zoo.layouts._bases import best_folder
from zoo.layouts._classes import ClassMap, class_column, parent_folders
from zoo.layouts._columns import cuts, path_column
from zoo.layouts._folder import Folder
from zoo.layouts._labels import in_lists
from zoo.layouts._splits import Split
from zoo.layouts._table import Table
from zoo_core import MetadataError, OptionError
from zoo_kit import files, media
from zoo_kit.errors import RootError, warn

_LAST_NUMBER = re.compile(r"(.*\S)\s++([0-9]{1,9})")
_FOLDERS_COUNTED = 20
_NO_LABELS = ("num_frames", "offset", "frame_range", "crop", "split")


def best_list(split: Split, tables: list[Table]) -> Table:
    """The list whose files exist, or else the first. Several that name other clips are an error."""
    if not tables:
        raise RootError(f"{split.root} has no list of the split {split.name!r}")
    usable = tables if len(tables) == 1 else [x for x in tables if _base_of(split, x)]
    best, *others = usable or tables[:1]
    for other in others:
        # Extraction fails for some videos, so a list of frames may differ from that of the videos.
        is_alike = bool(other.find("num_frames")) == bool(best.find("num_frames"))
        if is_alike and _differ(best, other):
            raise OptionError(f"{best.path} and {other.path} differ; choose one with annotations=")
    return best


def _differ(*tables: Table) -> bool:
    """Whether they have other clips, or other labels where both have ids or both have names."""
    labels = [table.rows[class_column(table)] for table in tables if class_column(table)]
    are_comparable = len(labels) == len(tables) and len({cells.dtype for cells in labels}) == 1
    contents = set()
    for number, table in enumerate(tables):
        stems = map(files.stem, table.text(path_column(table)))
        rows = zip(stems, map(str, labels[number])) if are_comparable else stems
        contents.add(frozenset(rows))
    return len(contents) > 1


def _bases(split: Split, table: Table) -> list[Folder]:
    folders = split.folders[::-1] if table.find("num_frames") else split.folders
    return [*(split.root / x for x in folders), split.root, Folder(files.parent(table.path))]


def _base_of(split: Split, table: Table) -> Folder | None:
    paths, bases = table.text(path_column(table)), _bases(split, table)
    found = best_folder(bases, paths)
    if found:
        return found
    if not (table.find("num_frames") and paths.str.contains(" ").any()):
        return None
    return best_folder(bases, paths.str.replace(r"(\s+[0-9]+)+$", "", regex=True))


def read_list(split: Split, tables: list[Table], classes: ClassMap) -> pd.DataFrame:
    """`path` and `label`, and any `frame_range` or `crop`, from the first list whose files exist."""
    table = best_list(split, tables)
    base = _base_of(split, table) or _bases(split, table)[0]
    table = _with_numbers_apart(table, base)
    if table.find("column_3") and not table.find("label"):
        raise table.error(
            0,
            "expected 'path id', 'folder count id' or 'path<TAB>class name'; these may be several "
            "labels, or an offset. columns={'label': 'column_3'} takes that column as the label",
        )
    paths = table.text(path_column(table))
    clips = pd.DataFrame({"path": base.locate_all(paths), "label": _labels(table, classes)})
    if class_column(table) is None and (clips["label"] == -1).any():
        clips = clips.assign(**_unlabelled(split, table, clips["label"].tolist()))
    if table.find("num_frames"):
        counts = table.integers("num_frames")
        table.refuse(counts < 1, "a folder needs at least one frame", counts)
        starts = table.integers("offset").tolist() if table.find("offset") else [0] * len(table)
        clips["frame_range"] = [[at, at + count] for at, count in zip(starts, counts.tolist())]
    for name, cells in cuts(table).items():
        clips[name] = cells.combine_first(clips[name]) if name in clips else cells
    return clips


def _with_numbers_apart(table: Table, base: Folder) -> Table:
    """Split lines of `folder offset count id` or `folder count id id ...` into their columns.

    A folder's name may end in a number too, so only the disk can tell where the name ends.
    """
    columns = list(table.rows.columns)
    after = [] if table.has_header else columns[1:]
    if len(after) < 2 or ("label" in after and "num_frames" not in after):
        return table
    names, are_numbers = table.text("path").tolist(), table.rows[after].dtypes == "int64"
    if not are_numbers.all() or media.is_a(names[0], media.ANY):
        return table
    if len(after) == 2 and not any(" " in name for name in names):
        return table
    numbers: list[list[int]] = table.rows[after].to_numpy().tolist()
    _move_numbers(base, names, numbers)
    if all(len(row) == 2 for row in numbers):
        return table

    # The first number is an offset, unless it is the folder's length or some row has none to spare.
    longer = [(name, row[0]) for name, row in zip(names, numbers) if len(row) > 2]
    lengths = ((first, _frames_in(base / name)) for name, first in longer[:_FOLDERS_COUNTED])
    shorter = base.has(name for name, row in zip(names, numbers) if len(row) == 2)
    cells: dict[str, list[Any]] = {"path": names}
    if not any(shorter) and any(not first or first + 1 < length for first, length in lengths):
        cells["offset"] = [row.pop(0) if len(row) > 2 else 0 for row in numbers]
    is_single = all(len(row) == 2 for row in numbers)
    cells["num_frames"] = [row[0] for row in numbers]
    cells["label"] = [row[1] if is_single else row[1:] for row in numbers]
    return Table(table.path, pd.DataFrame(cells, index=table.rows.index))


def _move_numbers(base: Folder, names: list[str], numbers: list[list[int]]) -> None:
    """Move numbers from the end of each name to its row, until the name exists."""
    tried = [(row, name, numbers[row]) for row, name in enumerate(names) if " " in name]
    while tried:
        shorter = []
        for (row, name, rest), there in zip(tried, base.has(name for _, name, _ in tried)):
            if there:
                names[row], numbers[row] = name, rest
                continue
            match = _LAST_NUMBER.fullmatch(name)
            if match:
                shorter.append((row, match[1], [int(match[2]), *rest]))
        tried = shorter


def _frames_in(folder: Folder) -> int:
    return len(media.frames_among(folder.files())) if folder.exists() else 0


def _labels(table: Table, classes: ClassMap) -> list[Any]:
    """An id for each row, or a list of ids if any row has several."""
    column, folders = class_column(table), parent_folders(table)
    ids = {folder: classes.id_of(folder) for folder in set(folders)}
    if column is None:
        return [-1 if ids[folder] is None else ids[folder] for folder in folders]
    cells = table.rows[column]
    if cells.dtype == object and any(isinstance(cell, list) for cell in cells):
        flat = classes.ids_in(Table(table.path, cells.explode().to_frame()))
        warn(f"{table.path}: some clips have several labels, so every label is a list")
        return in_lists(flat, cells)
    labels = classes.ids_in(table)
    # A list whose author numbered the folders on disk has other ids, and only this shows it. A few
    # rows may have been labelled anew, so a folder counts only if none of its rows has its id.
    agreeing = {folder for folder, label in zip(folders, labels) if label == ids[folder]}
    for row, (folder, label) in enumerate(zip(folders, labels)):
        if ids[folder] is None or label == -1 or folder in agreeing:
            continue
        if classes.id_of(str(cells.iloc[row])) is None:
            raise table.error(
                row,
                f"the id is {label}, but the folder {folder!r} is class {ids[folder]}; classmap= "
                f"names the list's ids, and columns={{'_label': {column!r}}} takes the folders'",
            )
    return labels


def _unlabelled(split: Split, table: Table, labels: list[int]) -> dict[str, list[str]]:
    """Mark the clips that are in no class folder as faulty, if others of an unlabelled list are."""
    if max(labels) >= 0:
        cause = (
            "the clip has no label and no class folder; classmap= gives other classes, and "
            "where='label >= 0' drops such clips"
        )
        rows = enumerate(labels)
        return {FAULT: [str(table.error(row, cause)) if x == -1 else "" for row, x in rows]}
    known = {path_column(table), *map(table.find, _NO_LABELS)}
    others = [str(x) for x in table.rows.columns if x not in known and str(x)[:1] != "_"]
    if others and split.name != "test" and "test" not in files.stem(table.path).lower():
        raise MetadataError(
            f"{table.path} has no column of labels; columns={{'label': ...}} names one of: "
            f"{', '.join(others)}. The dataset 'clips' reads a table without labels"
        )
    return {}
