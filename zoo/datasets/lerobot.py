"""LeRobot's datasets, in the formats v2.0, v2.1 and v3.0."""

from collections.abc import Mapping, Sequence
from typing import Annotated

from zoo import OptionOf, Recipe, sampler

from ._lerobot_meta import Meta, depth_cameras
from ._lerobot_steps import read_rows, steps_of

_Offsets = Mapping[str, Sequence[float]] | None


def lerobot(
    root: str,
    *,
    split: Annotated[str, "one of the splits in meta/info.json"] = "train",
    episodes: Annotated[Sequence[int] | None, "keep these episodes; by default all"] = None,
    cameras: Annotated[Sequence[str] | None, "the keys to decode; by default all"] = None,
    features: Annotated[Sequence[str] | None, "the other keys to read; by default all"] = None,
    offsets: Annotated[_Offsets, "by key, seconds from the row", OptionOf("sample")] = None,
) -> Recipe:
    """Episodes of a robot, with its cameras, state and action at each step.

    Layouts:
        v3.0:        meta/info.json, meta/tasks.parquet, meta/episodes/, data/ and videos/
        v2.0, v2.1:  meta/info.json, meta/tasks.jsonl, meta/episodes.jsonl, data/ and videos/

    Sample:
        each camera   float32 (C, T, H, W), in [0, 1], at its own size; T is 1 without offsets
        depth camera  float32 (1, T, H, W), in millimetres
        each feature  under its LeRobot key. Numbers are a tensor, with offsets of T rows
        <key>_is_pad  with offsets: bool (T,), true beyond the ends of the episode
        task          the instruction

    Example:
        chunks = {"action": [0, 0.1, 0.2], "observation.images.top": [-0.1, 0]}
        sample = zoo.load("lerobot", "/data/lerobot", offsets=chunks)[0]
        sample["action"].shape  # (3, 2)
        sample["observation.images.top_is_pad"]  # [True, False]

    Notes:
        - An offset is a whole number of rows, to 0.0001 s. Beyond its episode it repeats the first or
          the last row, whatever `where` keeps.
        - Where an episode has as many frames as rows, they are paired in order. Otherwise a row
          gets the frame at its `timestamp`, to a quarter of a step. A row with no frame of its own
          is a `MetadataError`, and so is an episode whose rows disagree with `meta/`.
        - If `train` is the only split, it has every episode. `split()` keeps an episode on one side.
        - An episode without its data file or a chosen camera follows `missing`.
        - `index` is the sample's place in this dataset, and not LeRobot's column.
        - A depth camera is one with `is_depth_map` in `meta/info.json`. It takes the crops, scalings
          and flips of the other cameras, from the nearest pixel, and no change of colour. `output`,
          `mean` and `std` do not apply to it. Its video must hold LeRobot's 12-bit codes.
        - Depth images with no `depth_unit`, and an unmarked camera that stores grey of more than 8
          bits, give their stored values.
        - The features of numbers are read at load, into flat arrays that workers share.

    Size: from a few episodes to tens of millions of steps.

    Credit: the format is from Cadene et al. (2024), Hugging Face. Each dataset's card names the
    people who recorded it.

    Get the data: https://huggingface.co/datasets?other=LeRobot
    """
    meta = Meta.read(root, features)
    cameras = meta.cameras(cameras)
    steps = steps_of(meta, cameras, offsets)
    table, gather = read_rows(meta, meta.episodes(split, episodes, cameras), cameras, steps)
    unused = {}
    if not cameras:
        unused = dict.fromkeys(("transform", "output", "layout"), "with no camera")
    if steps.keys() & set(cameras) or set(cameras) <= set(meta.image_cameras):
        unused["sampler"] = "unless a camera is a video, and none has offsets"
    return Recipe(
        table=table,
        media=cameras,
        independent=cameras,
        depth=depth_cameras(meta, cameras),
        sampler=sampler("head", num_frames=1),
        timing=gather.timing,
        short="error",
        transform=None,
        mean=0,
        std=1,
        finish=gather,
        split_by="episode_index",
        facts={"joined_by": ["episode_index", "task_index"], "rows_by": "episode_index"},
        train=meta.split_named(split) == "train",
        annotations=meta.download.annotations,
        unused=unused,
    )
