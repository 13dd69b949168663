"""Any folder of videos, with the preprocessing that FVD evaluation uses."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Annotated, Any

import pandas as pd

from zoo import Recipe, layouts, sampler, transform
from zoo.layouts import Folder, Policy
from zoo_kit.files import PathLike

_Classes = PathLike | Mapping[Any, Any] | Sequence[str] | None


def video_folder(
    root: str,
    *,
    num_frames: Annotated[int, "frames in a clip, spread over the video"] = 16,
    size: Annotated[int | tuple[int, int], "what frames are resized to"] = 256,
    classmap: Annotated[_Classes, "the classes' ids: a file, a mapping or names"] = None,
    annotations: Annotated[PathLike | None, "a list of labels; by default found in root"] = None,
    split: Annotated[str | None, "keep the clips of this split; by default all"] = None,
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
    found = layouts.discover(folder, Policy(every_clip=True), metadata=annotations, split=split)
    if found is None:
        raise folder.not_found(video_folder, "no videos and no folders of frames")
    table, labels = found.table, found.labels(classmap)
    rows = pd.DataFrame({"path": table.text(layouts.path_column(table)), **labels.columns})
    # `where` must see the ids of the labels, and not the words that they were written as.
    theirs = table.rows.drop(columns=list(rows.columns), errors="ignore")
    facts = {"multi_hot": labels.finish.length if labels.finish else None}
    stored = {
        "table": rows.assign(**found.hidden_columns).reset_index(drop=True),
        "user_table": theirs.reset_index(drop=True) if len(theirs.columns) else None,
        "classes": labels.classes,
    }
    return replace(
        _from_rows(stored | facts, num_frames, size),
        train=not found.is_evaluation,
        reference=("torch-uint8", "pillow-lanczos"),
        facts=facts,
    )


@layouts.from_rows(video_folder)
def _from_rows(stored: dict[str, Any], num_frames: int, size: int | tuple[int, int]) -> Recipe:
    length = stored.pop("multi_hot")
    return Recipe(
        **stored,
        held_out=layouts.held_out,
        sampler=sampler("uniform", num_frames=num_frames),
        transform=transform("resize", size=size),
        finish=layouts.MultiHot(length) if length else None,
    )
