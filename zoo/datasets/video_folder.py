"""Any folder of videos, with the preprocessing that FVD evaluation uses."""

import re
import unicodedata
from collections.abc import Mapping, Sequence
from typing import Annotated, Any

import pandas as pd

from zoo import MetadataError, OptionError, PluginError, Recipe, layouts, sampler, transform
from zoo.layouts import SPLITS, ClassMap, Folder, Table
from zoo_kit import files
from zoo_kit.errors import warn
from zoo_kit.files import PathLike

_Classes = PathLike | Mapping[Any, Any] | Sequence[str] | None


def video_folder(
    root: str,
    *,
    num_frames: Annotated[int, "frames in a clip, spread over the video"] = 16,
    size: Annotated[int | tuple[int, int], "what frames are resized to"] = 256,
    classmap: Annotated[_Classes, "the classes' ids: a file, a mapping or names"] = None,
    annotations: Annotated[PathLike | None, "a list of labels; by default found in root"] = None,
) -> Recipe:
    """Every video, and every folder of frames, under the root.

    Layouts:
        videos at any depth: a.mp4, more/b.webm, c.gif, d.webp
        folders of frames:   <clip>/1.png, 2.png, ...
        class folders:       <class>/a.mp4, <class>/<clip>/1.png, ...
        a list of labels:    videos, and train.txt or labels.csv ('path label')

    Sample:
        video       float32 (C, T, H, W), in [-1, 1]
        label       with class folders or a list: the id in classmap, or else among the sorted names
        label_name  the class's name

    Get the data: bring your own.
    """
    folder = Folder(root)
    walk = folder.walk()
    if not (clips := layouts.clips(walk, layouts.animations(folder, walk))):
        raise folder.not_found(video_folder, "no videos and no folders of frames")
    names: list[Any] | None = layouts.class_folders(clips)
    lists: list[str] = []
    if annotations is not None:
        names = _listed(folder, clips, [_labels(folder.option_file("annotations", annotations))])
    elif not names and (found := _lists_of_labels(folder, clips)):
        names, lists = _listed(folder, clips, list(found.values())), list(found)
    layouts.warn_of_passed_over(folder, clips + lists, None if annotations else "annotations=")

    table, classes = pd.DataFrame({"path": clips}), None
    if classmap is not None:
        if not names:
            raise OptionError(
                f"classmap needs class folders or a list of labels, and {root} has neither"
            )
        known = ClassMap.read(folder, classmap)
        labels = known.ids_in(Table(root, table.assign(label=names)))
        classes = known.names
        table = table.assign(
            label=labels, label_name=[(*classes, "")[x] if x < 0 else classes[x] for x in labels]
        )
    elif names and all(isinstance(name, int) for name in names if name != ""):
        table = table.assign(label=[-1 if name == "" else name for name in names])
    elif names:
        classes = sorted(set(map(str, names)) - {""})
        ids = {name: number for number, name in enumerate(classes)}
        table = table.assign(
            label=[ids.get(str(x), -1) for x in names], label_name=list(map(str, names))
        )
    return Recipe(
        table=table,
        sampler=sampler("uniform", num_frames=num_frames),
        transform=transform("resize", size=size),
        classes=classes,
        train=not _is_for_evaluation(root, clips),
        reference=("torch-uint8", "pillow-lanczos"),
    )


def _is_for_evaluation(root: str, clips: list[str]) -> bool:
    """Whether every clip is in a folder such as `val`, `test_videos` or `eval`, the root included."""

    def split_of(folder: str) -> str | None:
        words = re.findall("[a-z]+", folder.lower())
        splits = {
            "val" if word in ("eval", "evaluation") else SPLITS.get(word)
            for word in words
            if word not in ("videos", "video", "frames", "clips", "set", "split", "data")
        }
        return splits.pop() if len(splits) == 1 else None

    above = [files.name(files.parent(root))] * (files.name(root) in ("videos", "frames", "clips"))
    tops = {tuple(clip.split("/")[:-1][:2]) for clip in clips}
    paths = ([*above, files.name(root), *top] for top in tops)
    return all(
        next(filter(None, map(split_of, path[::-1])), None) in ("val", "test") for path in paths
    )


def _key(name: str) -> str:
    return unicodedata.normalize("NFC", name).removeprefix("./")


def _labels(path: str) -> dict[str, Any]:
    """From each name in a list to its label."""
    table = Table.read(path)
    cells = table.column("label", "class", "label_name", "class_name", "category")
    table.refuse(cells.map(lambda cell: isinstance(cell, list | dict)), "a clip has several labels")
    labels = ["" if layouts.is_blank(cell) else cell for cell in cells.tolist()]
    return dict(zip(map(_key, table.text(layouts.path_column(table))), labels))


def _lists_of_labels(root: Folder, clips: list[str]) -> dict[str, dict[str, Any]]:
    """The tables in `root` that label some clip. Captions in a list are not labels."""
    found, spellings = {}, {name for clip in clips for name in _spellings(root, clip)}
    for name in layouts.lists_in(root):
        try:
            labels = _labels(root.locate(name))
        except (MetadataError, PluginError):  # It is then counted as passed over.
            continue
        are_classes = all(str(label).count(" ") < 2 for label in labels.values())
        if (
            are_classes or 2 * len(set(labels.values())) <= len(labels)
        ) and not spellings.isdisjoint(labels):
            found[name] = labels
    return found


def _spellings(root: Folder, clip: str) -> list[str]:
    """A list may name a clip from the root, in full, or from the clip's top folder."""
    return [_key(name) for name in (clip, root.locate(clip), clip.partition("/")[2] or clip)]


def _listed(root: Folder, clips: list[str], lists: list[dict[str, Any]]) -> list[Any]:
    """Each clip's label, or `""`."""
    labels = []
    for clip in clips:
        for name in _spellings(root, clip):
            if found := {listed[name] for listed in lists if name in listed}:
                break
        labels.append(found.pop() if len(found) == 1 else "")
    if count := labels.count(""):
        warn(
            f"{root}: the lists give {count:,} of {len(clips):,} clips no label or differing ones, "
            f"such as {clips[labels.index('')]}, so their label is -1; annotations= names one list"
        )
    return labels
