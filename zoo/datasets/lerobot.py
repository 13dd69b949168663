"""LeRobot's datasets, in the formats v2.0, v2.1 and v3.0."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Annotated, Any, Literal

from zoo import OptionOf, Recipe, sampler, transform
from zoo_kit import check

from ._lerobot_meta import Meta, depth_cameras, unit_of
from ._lerobot_robot import Names, Robot
from ._lerobot_stats import OF_SOURCE, CameraStats, Statistics, of_source
from ._lerobot_steps import read_rows, steps_of

_Offsets = Mapping[str, Sequence[float]] | None
_Mode = Literal["mean-std", "min-max", "quantile"]
_Normalize = _Mode | Mapping[str, _Mode] | None
_Stats = Mapping[str, Mapping[str, Any]] | None
_Rename = Mapping[str, str] | None
_PadTo = int | Mapping[str, int] | None
_Size = int | Sequence[int] | None
_SAMPLE = OptionOf("sample")


def lerobot(
    root: str,
    *,
    split: Annotated[str, "one of the splits in meta/info.json"] = "train",
    episodes: Annotated[Sequence[int] | None, "keep these episodes; by default all"] = None,
    cameras: Annotated[Sequence[str] | None, "the keys to decode; by default all"] = None,
    features: Annotated[Sequence[str] | None, "the other keys to read; by default all"] = None,
    offsets: Annotated[_Offsets, "by key, seconds from the row", _SAMPLE] = None,
    normalize: Annotated[_Normalize, "mean-std, min-max or quantile; or by key", _SAMPLE] = None,
    stats: Annotated[_Stats, "another dataset's stats, to normalise with", _SAMPLE] = None,
    rename: Annotated[_Rename, "new names for cameras and features", _SAMPLE] = None,
    pad_to: Annotated[_PadTo, "the width of states and actions; or by key", _SAMPLE] = None,
    size: Annotated[
        _Size, "a side, or (height, width), for all cameras", OptionOf("transform")
    ] = None,
) -> Recipe:
    """Episodes of a robot, with its cameras, state and action at each step.

    Layouts:
        v3.0:        meta/info.json, meta/tasks.parquet, meta/episodes/, data/ and videos/
        v2.0, v2.1:  meta/info.json, meta/tasks.jsonl, meta/episodes.jsonl, data/ and videos/

    Sample:
        each camera   float32 (C, T, H, W), in [0, 1], at its own size or `size`; T is 1 without offsets
        depth camera  float32 (1, T, H, W), in millimetres
        each feature  under its LeRobot key. Numbers are a tensor, with offsets of T rows
        <key>_is_pad  with offsets: bool (T,), true beyond the ends of the episode
        <key>_mask    with pad_to: bool, of the shape of the key, true for real entries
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
        - A depth camera is one with `is_depth_map` in `meta/info.json`. It takes a transform's crops,
          scalings and flips, from the nearest pixel, and no change of colour. `output`,
          `mean` and `std` do not apply to it. Its video must hold LeRobot's 12-bit codes.
        - Depth images with no `depth_unit`, and an unmarked camera that stores grey of more than 8
          bits, give their stored values.
        - `dataset.fps` is the rate. `dataset.stats` has, by key, the tensors `mean`, `std`, `min`, `max`,
          `q01` and `q99` of the rows of the episodes that the options `split` and `episodes` choose.
          `where`, `select` and `split()` change neither them nor any sample, and a prepared copy has its
          source's. For episodes that are loaded apart, pass `stats=train.stats`. A camera's are
          those stored in `meta/`, if any; v2.0 stores them only for the whole dataset.
        - `normalize` has LeRobot's formulas, and does not clip. `dataset.unnormalize(key, values)` undoes
          it. `pad_to` then adds zeros to the last axis. Unless they are given by key, both apply to the
          features of floats whose names start with `observation`, `state` or `action`.
        - After `rename`, samples, `table` and `where` have the new names. `cameras` and `features` take
          the stored ones, and the other options either.
        - `size` scales a camera to cover that size, and keeps the centre. With `transform={camera: chain}`,
          each camera draws its own augmentation, and those not named follow `size`. With a single
          `transform`, all cameras share one draw.
        - The features of numbers are read at load, into flat arrays that workers share.

    Size: from a few episodes to tens of millions of steps.

    Credit: the format is from Cadene et al. (2024), Hugging Face. Each dataset's card names the
    people who recorded it.

    Get the data: https://huggingface.co/datasets?other=LeRobot
    """
    meta = Meta.read(root).with_features(features)
    names = Names(meta, rename)
    cameras = meta.cameras(cameras)
    steps = steps_of(meta, cameras, names.stored(offsets))
    depth = depth_cameras(meta, cameras)
    chosen = meta.episodes(split, episodes, cameras)
    table, gather = read_rows(meta, chosen, cameras, steps)

    units = {key: unit_of(meta, key) for key in cameras}
    camera_stats = CameraStats(meta.root.path, frozenset(chosen.index), units)
    choice = [meta.split_named(split), None if episodes is None else chosen.index.tolist()]
    statistics = Statistics(gather, camera_stats, of_source(meta.root, choice))
    robot = Robot.of(gather, statistics, names, normalize=normalize, stats=stats, pad_to=pad_to)
    added = [f"{key}_mask" for key in robot.widths] + [f"{x}_is_pad" for x in robot.steps.steps]
    keys = {*cameras, *gather.features, *(x for x in table if x in meta.kinds)}
    names.refuse_clashes(list(keys), added)

    unused = {}
    if stats is not None and normalize is None:
        raise check.no_effect("stats", "without normalize")
    if not cameras:
        unused = dict.fromkeys(("size", "transform", "output", "layout"), "with no camera")
    if steps.keys() & set(cameras) or set(cameras) <= set(meta.image_cameras):
        unused["sampler"] = "unless a camera is a video, and none has offsets"
    return Recipe(
        table=table.rename(columns=names.renamed),
        media=list(map(names.new, cameras)),
        independent=list(map(names.new, cameras)),
        depth={names.new(key): x for key, x in depth.items()},
        renamed=names.renamed,
        sampler=sampler("head", num_frames=1),
        timing=robot.steps.timing,
        short="error",
        transform=None if size is None else transform("fit", size=size),
        mean=0,
        std=1,
        finish=robot,
        split_by="episode_index",
        facts={
            "joined_by": ["episode_index", "task_index"],
            "rows_by": "episode_index",
            "summaries": {OF_SOURCE: partial(statistics.summary, choice)},
        },
        train=meta.split_named(split) == "train",
        annotations=[*meta.download.annotations, *camera_stats.files()],
        unused=unused,
    )
