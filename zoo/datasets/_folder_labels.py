"""The labels of a folder's clips: their class folders, or what lists beside them say."""

import re
import unicodedata
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import pandas as pd

from zoo import MetadataError, PluginError, layouts
from zoo.layouts import ClassMap, Folder, Table
from zoo_kit import files, text
from zoo_kit.files import PathLike

from ._clip_labels import Labels, is_a_placeholder, labels_of, normalized, words_in

_OF_LABELS = re.compile("train|val|test|label|class|annot|list", re.IGNORECASE)
_LABELS = ("label", "class", "label_name", "class_name", "category")
_SEVERAL = "this clip has several labels, which only the dataset 'clips' takes"

Listed = dict[str, Any]
"""From each name in a list to its label."""


@dataclass(frozen=True)
class Found:
    rows: pd.DataFrame
    """`path`, and any `label`, which is a name, an id or `""`, and `_fault`."""
    sources: list[Table] = field(default_factory=list)
    """The lists, or the shards' rows, that describe the clips."""
    by_folder: bool = False
    """Whether the labels are the names of class folders."""
    lists: list[str] = field(default_factory=list)
    """Those in `root` that were used."""
    other_columns: pd.DataFrame | None = None

    def numbered(self, root: Folder, classes: ClassMap | None) -> Labels:
        """Without `classes`, ids stay, and names are sorted among those of all splits."""
        if "label" not in self.rows:
            return Labels({})
        table = Table(self.sources[0].path if self.sources else root.path, self.rows)
        if classes is None and self.by_folder:
            names = set(self.rows["label"])
            others = set() if is_a_placeholder(names) else self._other_folders(root, names)
            _refuse_respelled(root, names, others)
            classes = ClassMap(sorted(names | others))
        if classes is not None:
            ids = pd.Series(classes.ids_in(table))
            names_of_ids = ids.map({-1: "", **dict(enumerate(classes.names))})
            return Labels({"label": ids, "label_name": names_of_ids}, classes.names)
        if not any(isinstance(label, str) and label for label in self.rows["label"]):
            return Labels({"label": pd.Series([-1 if x == "" else x for x in self.rows["label"]])})
        return labels_of(table, None, partial(self._other_labels, root))

    def is_evaluation(self, root: Folder) -> bool:
        if self.sources and all(layouts.is_evaluation(root, table) for table in self.sources):
            return True
        rows = self.rows
        if self.by_folder:  # A class may be called "train".
            rows = rows[~rows["label"].str.lower().isin(layouts.SPLITS)]
        return layouts.is_evaluation(root, Table(root.path, rows))

    def _other_tables(self, root: Folder) -> list[Table]:
        return [other for table in self.sources for other in layouts.other_splits(root, table)]

    def _other_labels(self, root: Folder) -> set[str]:
        tables = [table for table in self._other_tables(root) if table.find(*_LABELS)]
        columns = [Table(x.path, x.column(*_LABELS).to_frame("label")) for x in tables]
        return {word for table in columns for word in words_in(table)}

    def _other_folders(self, root: Folder, known: set[str]) -> set[str]:
        """The classes of the other splits' folders or shards."""
        if self.sources and self.sources[0].member_columns is not None:
            each = [set(_folders_in_shards(table) or ()) for table in self._other_tables(root)]
        else:
            each = [_classes_in(Folder(path), known) for path in layouts.sibling_splits(root.path)]
        return {name for names in each if not is_a_placeholder(names) for name in names}


def _refuse_respelled(root: Folder, names: set[str], others: set[str]) -> None:
    """`A` and `a` in one split are two classes, but `val/Cat` may well be `train/cat`."""
    theirs = {normalized(name): name for name in others - names}
    for name in sorted(names - others):
        if twin := theirs.get(normalized(name)):
            raise MetadataError(
                f"{root}: the class {name!a} is spelled {twin!a} in another split; rename the "
                "folder, or pass classmap="
            )


def find_labels(root: Folder, clips: list[str], given: PathLike | None) -> Found:
    if given is not None:
        return _of_a_list(root, clips, Table.read(root.option_file("annotations", given)))
    folders = layouts.class_folders(clips)
    lists = _lists_of_labels(root, clips, needed=len(set(folders or ())) < 2)
    if folders and len(set(folders)) == 1:
        is_a_class = all(_agrees(root, clips, folders, *found) for found in lists.values())
        folders = folders if is_a_class else None
    rows = pd.DataFrame({"path": clips})
    if folders:
        lists = {name: x for name, x in lists.items() if _agrees(root, clips, folders, *x)}
        rows["label"] = folders
    elif lists:
        rows = _listed(root, clips, [said for _, said in lists.values()])
    tables = [table for table, _ in lists.values()]
    return Found(rows, tables, bool(folders), list(lists), _other_columns(root, clips, tables))


def of_shards(root: Folder, shards: Table, given: PathLike | None) -> Found:
    """The clips, with the labels in the shards, or else those of any class folders."""
    clips = shards.text(layouts.path_column(shards)).tolist()
    if given is not None:
        return find_labels(root, clips, given)
    columns = shards.rows.reset_index(drop=True)
    rows = pd.DataFrame({"path": clips}).join(columns.filter(["_fault"]))
    by_folder = not shards.find(*_LABELS)
    if labels := _folders_in_shards(shards) if by_folder else _labels_in(shards):
        rows["label"] = labels
    return Found(rows, [shards], by_folder and bool(labels), other_columns=columns)


def _folders_in_shards(shards: Table) -> list[str] | None:
    clips = shards.text(layouts.path_column(shards))
    names = [re.sub(r"(?i)[^/]+\.(tar|zip)/|.*\.parquet/.*", "", clip) for clip in clips]
    return layouts.class_folders(names)


def _classes_in(split: Folder, known: set[str]) -> set[str]:
    """A training split may have millions of files, so the classes that are known are not entered."""
    shared = known.intersection(split.folders())
    if not shared:
        return set(layouts.class_folders(_clips_in(split)) or ())
    others = set(split.folders()) - shared
    return shared | {name for name in others if _clips_in(split / name) not in ([], ["."])}


def _clips_in(folder: Folder) -> list[str]:
    walk = folder.walk()
    return layouts.clips(walk, layouts.animations(folder, walk))


def _of_a_list(root: Folder, clips: list[str], table: Table) -> Found:
    """The user's list is of one split, so the clips that only another split lists are not its own."""
    rows = _listed(root, clips, [_read(table)])
    if "_fault" in rows:
        others = layouts.other_splits(root, table)
        theirs = {_key(x) for other in others for x in other.text(layouts.path_column(other))}
        is_theirs = [not theirs.isdisjoint(_spellings(root, clip)) for clip in clips]
        is_ours = (rows["_fault"] == "") | ~pd.Series(is_theirs)
        rows = rows[is_ours].reset_index(drop=True)
        rows = rows if rows["_fault"].any() else rows.drop(columns="_fault")
    return Found(rows, [table], other_columns=_other_columns(root, list(rows["path"]), [table]))


def _other_columns(root: Folder, clips: list[str], tables: list[Table]) -> pd.DataFrame | None:
    """For each clip, what the lists have besides its path and its label."""
    parts = [
        x.rows.drop(columns=[layouts.path_column(x), str(x.find(*_LABELS))]).set_axis(
            x.text(layouts.path_column(x)).map(_key)
        )
        for x in tables
        if len(x.rows.columns) > 2
    ]
    if not parts:
        return None
    rows = pd.concat(parts)
    rows = rows[~rows.index.duplicated()]
    names = [next((x for x in _spellings(root, clip) if x in rows.index), "") for clip in clips]
    return rows.reindex(names).reset_index(drop=True)


def _agrees(root: Folder, clips: list[str], names: list[str], table: Table, labels: Listed) -> bool:
    """Whether a list says only what the class folders do. One that sorts the clips otherwise is an error."""
    ids = {name: number for number, name in enumerate(sorted(set(names)))}
    said = {
        (name, labels[spelling])
        for clip, name in zip(clips, names)
        for spelling in _spellings(root, clip)
        if labels.get(spelling, "") not in ("", -1)
    }
    is_one_to_one = len(said) == len({name for name, _ in said}) == len({x for _, x in said})
    if len(ids) > 1 and not is_one_to_one:
        raise MetadataError(
            f"{table.path} and the folders in {root} give the clips differing classes; pass "
            f"annotations={files.name(table.path)!r} for the list's, or move it away for the folders'"
        )
    return all(label in (name, ids[name]) for name, label in said)


def _labels_in(table: Table) -> list[Any]:
    cells = table.column(*_LABELS)
    if cells.dtype == "int64":
        return cells.tolist()
    table.refuse(cells.map(lambda cell: isinstance(cell, list | dict)), _SEVERAL)
    return ["" if layouts.is_blank(cell) else cell for cell in cells.tolist()]


def _pairs(table: Table) -> list[tuple[str, Any]]:
    labels = _labels_in(table)
    return list(zip(map(_key, table.text(layouts.path_column(table))), labels))


def _read(table: Table) -> Listed:
    pairs = _pairs(table)
    labels = dict(pairs)
    table.refuse([labels[name] != label for name, label in pairs], _SEVERAL)
    return labels


def _lists_of_labels(
    root: Folder, clips: list[str], *, needed: bool
) -> dict[str, tuple[Table, Listed]]:
    """If they are `needed`, a file that is named as a list of labels must be readable."""
    found = {}
    for name in layouts.lists_in(root):
        try:
            with text.only_looking():
                table = Table.read(root.locate(name))
                labels = dict(_pairs(table)) if table.find(*_LABELS) else {}
        except (MetadataError, PluginError):
            if needed and _OF_LABELS.search(name):
                raise
            continue
        # Captions are sentences, and differ from clip to clip.
        are_sentences = any(str(label).count(" ") > 1 for label in labels.values())
        are_captions = are_sentences and 2 * len(set(labels.values())) > len(labels)
        # With no header, numbers may as well be lengths or scores.
        is_meant = table.has_header or _OF_LABELS.search(name)
        are_scores = any(re.fullmatch(r"-?\d*\.\d*[1-9]\d*", str(x)) for x in set(labels.values()))
        if (
            is_meant
            and not are_captions
            and not are_scores
            and any(x in labels for clip in clips for x in _spellings(root, clip))
        ):
            table = Table.read(table.path)  # This time a wrong encoding is an error.
            found[name] = table, _read(table)
    return found


def _key(name: str) -> str:
    return unicodedata.normalize("NFC", name).removeprefix("./")


def _spellings(root: Folder, clip: str) -> list[str]:
    """A list may name a clip from the root, in full, or from the clip's top folder."""
    return [_key(name) for name in (clip, root.locate(clip), clip.partition("/")[2] or clip)]


def _listed(root: Folder, clips: list[str], lists: list[Listed]) -> pd.DataFrame:
    """The clips with their labels. One that the lists give none, or several, is a faulty row."""
    labels, faults = [], []
    for clip in clips:
        said = ({x[name] for x in lists if name in x} for name in _spellings(root, clip))
        found = next(filter(None, said), set())
        labels.append(min(found) if len(found) == 1 else "")
        # The labels of a test split are often withheld.
        is_withheld = not found and clip.lower().startswith(("test/", "testing/"))
        if len(found) == 1 or is_withheld:
            faults.append("")
        else:
            faults.append(
                f"{root.locate(clip)}: the lists give it {'differing labels' if found else 'no label'}; "
                "annotations= chooses the list, and where='label >= 0' leaves such clips out"
            )
    rows = pd.DataFrame({"path": clips, "label": labels})
    return rows.assign(_fault=faults) if any(faults) else rows
