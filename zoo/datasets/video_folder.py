"""Any folder of videos, with the preprocessing that FVD evaluation uses."""

from typing import Annotated

import pandas as pd

from zoo._parts import sampler, transform
from zoo._recipe import Recipe
from zoo.datasets import _finding
from zoo_plugins import _storage as storage


def video_folder(
    root: str,
    *,
    num_frames: Annotated[int, "frames in a clip, spread over the video"] = 16,
    size: Annotated[int | tuple[int, int], "what frames are resized to"] = 256,
) -> Recipe:
    """Every video, and every folder of frames, under the root.

    Layouts:
        videos at any depth: a.mp4, more/b.webm, c.gif
        folders of frames:   <clip>/1.png, 2.png, ...
        class folders:       <class>/a.mp4, <class>/<clip>/1.png, ...

    Sample:
        video       float32 (C, T, H, W), in [-1, 1]
        label       when every clip is in a class folder: its place among them, sorted
        label_name  that folder's name

    Get the data: bring your own.
    """
    clips = _finding.clips(storage.walk(root))
    if not clips:
        raise _finding.not_found(video_folder, root, "no videos and no folders of frames")
    table, classes = pd.DataFrame({"path": clips}), None
    if names := _class_folders(clips):
        classes = sorted(set(names))
        ids = {name: number for number, name in enumerate(classes)}
        table = table.assign(label=[ids[name] for name in names], label_name=names)
    return Recipe(
        table=table,
        sampler=sampler("uniform", num_frames=num_frames),
        transform=transform("resize", size=size),
        classes=classes,
        reference=("torch-uint8", "pillow-lanczos"),
    )


def _class_folders(clips: list[str]) -> list[str] | None:
    """Each clip's top folder, below any that are splits or that hold everything."""
    above = [clip.split("/")[:-1] for clip in clips]
    while all(len(folders) > 1 for folders in above):
        tops = {folders[0].lower() for folders in above}
        if len(tops) > 1 and not tops <= _finding.SPLITS.keys():
            break
        above = [folders[1:] for folders in above]
    if not all(above) or all(folders[0].lower() in _finding.SPLITS for folders in above):
        return None
    return [folders[0] for folders in above]
