"""The labels of a folder's clips: their class folders, or what lists beside them say."""

import unicodedata
from typing import Any

from zoo import MetadataError, PluginError, layouts
from zoo.layouts import Folder, Table
from zoo_kit.errors import warn
from zoo_kit.files import PathLike

Labels = dict[str, Any]
"""From each name in a list to its label."""


def find_labels(
    root: Folder, clips: list[str], given: PathLike | None
) -> tuple[list[Any], list[str]]:
    """A name, an id or `""` for each clip, or else nothing; and the lists in `root` that were used."""
    if given is not None:
        return _listed(root, clips, [_read(root.option_file("annotations", given))]), []
    if names := layouts.class_folders(clips):
        return names, []
    lists = _lists_of_labels(root, clips)
    return _listed(root, clips, list(lists.values())) if lists else [], list(lists)


def _read(path: str) -> Labels:
    table = Table.read(path)
    cells = table.column("label", "class", "label_name", "class_name", "category")
    table.refuse(cells.map(lambda cell: isinstance(cell, list | dict)), "a clip has several labels")
    labels = ["" if layouts.is_blank(cell) else cell for cell in cells.tolist()]
    return dict(zip(map(_key, table.text(layouts.path_column(table))), labels))


def _lists_of_labels(root: Folder, clips: list[str]) -> dict[str, Labels]:
    found = {}
    for name in layouts.lists_in(root):
        try:
            labels = _read(root.locate(name))
        except (MetadataError, PluginError):  # It is then counted as passed over.
            continue
        # Captions are sentences, and differ from clip to clip.
        are_sentences = any(str(label).count(" ") > 1 for label in labels.values())
        are_captions = are_sentences and 2 * len(set(labels.values())) > len(labels)
        if not are_captions and any(x in labels for clip in clips for x in _spellings(root, clip)):
            found[name] = labels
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
            f"such as {clips[labels.index('')]}, so their label is -1; annotations= names one list"
        )
    return labels
