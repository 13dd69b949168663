"""A dataset that uses the other four parts."""

from typing import Annotated

import zoo


def lab_clips(
    root: str,
    *,
    num_frames: Annotated[int, "frames in a clip"] = 8,
    size: Annotated[int, "the height and width of a clip"] = 112,
    augment: Annotated[bool, "random frames, and a square blacked out"] = True,
) -> zoo.Recipe:
    """Labelled clips, as NumPy stacks or as videos.

    Layouts:
        clips.toml, with a [[clips]] table for each clip: path (relative to root) and label

    Sample:
        video  float32 (C, T, H, W), from -1 to 1
        label  an integer
    """
    transform = zoo.transform("resize", size=size)
    if augment:
        transform = transform >> zoo.transform("cutout", side=max(size // 4, 1))
    return zoo.Recipe(
        table=zoo.read_labels(f"{root}/clips.toml"),
        sampler=zoo.sampler("segments" if augment else "uniform", num_frames=num_frames),
        transform=transform,
        train=augment,
    )
