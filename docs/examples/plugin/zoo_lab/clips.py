"""A dataset that uses the other four parts."""

from typing import Annotated

import zoo
from zoo.layouts import Folder, Table


def lab_clips(
    root: str,
    *,
    num_frames: Annotated[int, "frames in a clip"] = 8,
    size: Annotated[int, "the height and width of a clip"] = 112,
    augment: Annotated[bool, "random frames, and a random zoom"] = True,
) -> zoo.Recipe:
    """Labelled clips, as NumPy stacks or as videos.

    Layouts:
        clips.toml, with a [[clips]] table for each clip: path (relative to root) and label

    Sample:
        video  float32 (C, T, H, W), from -1 to 1
        label  an integer
    """
    folder = Folder(root)
    if "clips.toml" not in folder.files():
        raise folder.not_found(lab_clips, "no clips.toml")
    table = Table.read(folder.locate("clips.toml"))
    return zoo.Recipe(
        table=table.rows.assign(label=table.integers("label")),
        sampler=zoo.sampler("lab-segments" if augment else "uniform", num_frames=num_frames),
        transform=zoo.transform("zoom" if augment else "fit", size=size),
        train=augment,
    )
