"""The labels of a folder's clips: their class folders, or what lists beside them say."""

import re
import unicodedata
from typing import Any, NamedTuple

import pandas as pd

from zoo import MetadataError, PluginError, layouts
from zoo.layouts import Folder, Table
from zoo_kit.errors import warn
from zoo_kit.files import PathLike

_OF_LABELS = re.compile("train|val|test|label|class|annot|list", re.IGNORECASE)
_LABELS = ("label", "class", "label_name", "class_name", "category")

Labels = dict[str, Any]
"""From each name in a list to its label."""


class Found(NamedTuple):
    labels: list[Any]
    """A name, an id or `""` for each clip, or else nothing."""
    lists: list[str]
    """Those in `root` that were used."""
    other_columns: pd.DataFrame | None


def find_labels(root: Folder, clips: list[str], given: PathLike | None) -> Found:
    if given is not None:
        table = Table.read(root.option_file("annotations", given))
        return Found(_listed(root, clips, [_read(table)]), [], _other_columns(root, clips, [table]))
    lists = _lists_of_labels(root, clips)
    if labels := layouts.class_folders(clips):
        lists = {name: x for name, x in lists.items() if _agrees(root, clips, labels, x[1])}
    elif lists:
        labels = _listed(root, clips, [said for _, said in lists.values()])
    tables = [table for table, _ in lists.values()]
    return Found(labels or [], list(lists), _other_columns(root, clips, tables))


def of_shards(root: Folder, shards: Table, given: PathLike | None) -> tuple[list[str], Found]:
    """The clips, with the labels in the shards, or else those of any class folders."""
    clips = shards.text(layouts.path_column(shards)).tolist()
    columns = shards.rows.reset_index(drop=True)
    if given is not None:
        return clips, find_labels(root, clips, given)
    if shards.find(*_LABELS):
        return clips, Found(_labels_in(shards), [], columns)
    names = [re.sub(r"(?i)[^/]+\.(tar|zip)/|.*\.parquet/.*", "", clip) for clip in clips]
    return clips, Found(layouts.class_folders(names) or [], [], columns)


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


def _agrees(root: Folder, clips: list[str], names: list[str], labels: Labels) -> bool:
    """Whether a list says only what the class folders do."""
    ids = {name: number for number, name in enumerate(sorted(set(names)))}
    said = (
        (name, labels.get(x, name))
        for clip, name in zip(clips, names)
        for x in _spellings(root, clip)
    )
    return all(label in (name, ids[name]) for name, label in said)


def _labels_in(table: Table) -> list[Any]:
    cells = table.column(*_LABELS)
    if cells.dtype == "int64":
        return cells.tolist()
    table.refuse(cells.map(lambda cell: isinstance(cell, list | dict)), "a clip has several labels")
    return ["" if layouts.is_blank(cell) else cell for cell in cells.tolist()]


def _read(table: Table) -> Labels:
    labels = _labels_in(table)
    return dict(zip(map(_key, table.text(layouts.path_column(table))), labels))


def _lists_of_labels(root: Folder, clips: list[str]) -> dict[str, tuple[Table, Labels]]:
    found = {}
    for name in layouts.lists_in(root):
        try:
            labels = _read(table := Table.read(root.locate(name)))
        except (MetadataError, PluginError):  # It is then counted as passed over.
            continue
        # Captions are sentences, and differ from clip to clip.
        are_sentences = any(str(label).count(" ") > 1 for label in labels.values())
        are_captions = are_sentences and 2 * len(set(labels.values())) > len(labels)
        # With no header, numbers may as well be lengths or scores.
        is_meant = table.rows.attrs.get("header", True) or _OF_LABELS.search(name)
        are_scores = any(re.fullmatch(r"-?\d*\.\d*[1-9]\d*", str(x)) for x in set(labels.values()))
        if (
            is_meant
            and not are_captions
            and not are_scores
            and any(x in labels for clip in clips for x in _spellings(root, clip))
        ):
            found[name] = table, labels
    return found


def _key(name: str) -> str:
    return unicodedata.normalize("NFC", name).removeprefix("./")


def _spellings(root: Folder, clip: str) -> list[str]:
    """A list may name a clip from the root, in full, or from the clip's top folder."""
    return [_key(name) for name in (clip, root.locate(clip), clip.partition("/")[2] or clip)]


def _listed(root: Folder, clips: list[str], lists: list[Labels]) -> list[Any]:
    labels = []
    for clip in clips:
        said = ({x[name] for x in lists if name in x} for name in _spellings(root, clip))
        found = next(filter(None, said), set())
        labels.append(found.pop() if len(found) == 1 else "")
    if count := labels.count(""):
        warn(
            f"{root}: the lists give {count:,} of {len(clips):,} clips no label or differing ones, "
            f"such as {clips[labels.index('')]}, so their label is -1; exclude= leaves clips out, and "
            "annotations= chooses the list"
        )
    return labels
