"""Any folder of videos, with the preprocessing that FVD evaluation uses."""

from typing import Annotated

import pandas as pd

from zoo import Recipe, layouts, sampler, transform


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
    folder = layouts.Folder(root)
    if not (clips := layouts.clips(folder.walk())):
        raise folder.not_found(video_folder, "no videos and no folders of frames")
    table, classes = pd.DataFrame({"path": clips}), None
    if names := layouts.class_folders(clips):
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
