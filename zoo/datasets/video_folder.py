"""Any folder of videos, with the preprocessing that FVD evaluation uses."""

import re
from collections.abc import Mapping, Sequence
from typing import Annotated, Any

import pandas as pd

from zoo import OptionError, Recipe, layouts, sampler, transform
from zoo.layouts import SPLITS, ClassMap, Folder, Table
from zoo_kit import files, media
from zoo_kit.files import PathLike

from ._folder_labels import find_labels, of_shards

_SPLITS = {**SPLITS, "eval": "val", "evaluation": "val"}
_FILLERS = ("videos", "video", "frames", "clips", "set", "split", "data")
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
        shards:              WebDataset tars of clip.mp4, and perhaps clip.cls

    Sample:
        video       float32 (C, T, H, W), in [-1, 1]
        label       with class folders or a list: the id in classmap, or else among the sorted names
        label_name  the class's name

    Get the data: bring your own.
    """
    folder = Folder(root)
    shards = layouts.read_shards(folder, loose=media.STILL, tables=False, every_split=True)
    if shards is not None:
        clips, (labels, _, other_columns) = of_shards(folder, shards, annotations)
    else:
        walk = folder.walk()
        if not (clips := layouts.clips(walk, layouts.animations(folder, walk))):
            raise folder.not_found(video_folder, "no videos and no folders of frames")
        labels, lists, other_columns = find_labels(folder, clips, annotations)
        layouts.warn_of_passed_over(folder, clips + lists, None if annotations else "annotations=")
    table, classes = pd.DataFrame({"path": clips}), None
    if classmap is not None and not labels:
        raise OptionError(f"classmap needs class folders or a list of labels; {root} has neither")
    if classmap is not None:
        known = ClassMap.read(folder, classmap)
        classes, table["label"] = known.names, known.ids_in(Table(root, table.assign(label=labels)))
    elif any(isinstance(label, str) and label for label in labels):
        classes = sorted(set(map(str, labels)) - {""})
        ids = {name: number for number, name in enumerate(classes)}
        table["label"] = [ids.get(str(label), -1) for label in labels]
    elif labels:
        table["label"] = [-1 if label == "" else label for label in labels]
    if classes:
        table["label_name"] = table["label"].map({-1: "", **dict(enumerate(classes))})
    return Recipe(
        table=table,
        user_table=other_columns,
        sampler=sampler("uniform", num_frames=num_frames),
        transform=transform("resize", size=size),
        classes=classes,
        train=not _is_for_evaluation(root, clips),
        picture="shown",
        reference=("torch-uint8", "pillow-lanczos"),
    )


def _is_for_evaluation(root: str, clips: list[str]) -> bool:
    """Whether every clip is in a folder such as `val`, `test_videos` or `eval`, the root included."""
    above = [files.name(root)]
    if above[0] in _FILLERS:  # As in `val/videos`.
        above.append(files.name(files.parent(root)))
    tops = {tuple(clip.split("/")[:-1][:2]) for clip in clips}
    nearest = (next(filter(None, map(_split_of, [*top[::-1], *above])), None) for top in tops)
    return all(split in ("val", "test") for split in nearest)


def _split_of(folder: str) -> str | None:
    """`k400_val` and `val2017` are splits, but `speed_test` is not."""
    *others, last = [x for x in re.findall("[a-z0-9]+", folder.lower()) if x not in _FILLERS] or [
        ""
    ]
    split = _SPLITS.get(last if others else last.rstrip("0123456789"))
    return None if split == "test" and any(map(str.isalpha, others)) else split
