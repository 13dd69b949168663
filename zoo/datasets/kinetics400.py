"""Kinetics-400, with the sampling and crops of the published action recognition pipelines."""

from collections.abc import Mapping, Sequence
from typing import Annotated, Any

import pandas as pd

from zoo import OptionError, OptionOf, Recipe, sampler, transform
from zoo.layouts import ClassMap, Folder, Split
from zoo_kit import check
from zoo_kit.files import PathLike

from ._kinetics_classes import find_classes
from ._kinetics_clips import find_clips

MEAN, STD = 0.45, 0.225
_ClassFile = PathLike | Mapping[Any, Any] | Sequence[str] | None


def kinetics400(
    root: str,
    *,
    split: Annotated[str | None, "train, val or test; by default train, or the only one"] = None,
    annotations: Annotated[PathLike | None, "the table of clips; by default found in root"] = None,
    classmap: Annotated[_ClassFile, "other class names and ids: a file or a mapping"] = None,
    classes: Annotated[int | Sequence[str] | None, "keep the ids below a count, or names"] = None,
    per_class: Annotated[int | None, "keep the first clips of each class"] = None,
    num_frames: Annotated[int, "frames in a clip"] = 16,
    stride: Annotated[float, "frames between those of a clip, at target_fps"] = 4,
    target_fps: Annotated[float, "the rate that stride is counted in"] = 30,
    minus_interval: Annotated[bool, "end a clip one stride early, not one frame"] = False,
    scale: Annotated[int, "the short side before cropping", OptionOf("transform")] = 256,
    size: Annotated[int | tuple[int, int], "the crop"] = 224,
    clips: Annotated[int, "views in time"] = 1,
    crops: Annotated[int, "views in space: 1 or 3", OptionOf("transform")] = 1,
    augment: Annotated[bool | None, "random start, scale, crop, flip; by default in train"] = None,
    mean: Annotated[float | Sequence[float], "subtracted from x/255"] = MEAN,
    std: Annotated[float | Sequence[float], "divides what is left"] = STD,
) -> Recipe:
    """Ten-second YouTube clips of 400 human actions, collected and labelled by DeepMind.

    Layouts:
        CVDF:         <split>/<id>_<start>_<end>.mp4 and annotations/<split>.csv
        torchvision:  <split>/<class>/*.mp4; root may also be one split's folder
        mmaction2:    videos_<split>/ and kinetics400_<split>_list_videos.txt ('path id'), or
                      rawframes_<split>/ and ..._list_rawframes.txt ('folder count id')
        SlowFast:     <split>.csv ('path id')
        tab lists:    *<split>*.txt ('path<TAB>class name')

    Sample:
        video       float32 (C, T, H, W), or (clips·crops, C, T, H, W) with several views
        label       the class's id, the same in every copy; -1 if unknown
        label_name  the class's name; empty if unknown

    Get the data: https://github.com/cvdfoundation/kinetics-dataset
    """
    folder = Folder(root)
    found = Split(folder, split, annotations, words=r"kinetics\d*|k\d+")
    several = check.integer("clips", clips) > 1 or check.choice("crops", crops, (1, 3)) > 1
    if augment is None:
        augment = found.name == "train" and not several
    if check.flag("augment", augment) and crops > 1:
        raise OptionError("crops=3 takes fixed crops and augment=True a random one; choose one")
    timing = {"num_frames": num_frames, "stride": stride, "target_fps": target_fps, "clips": clips}
    frames = sampler("interval", **timing, minus_interval=minus_interval, random=augment)
    views = view_transform(scale, size, crops, augment=augment)

    # Lists of paths come before CVDF's tables.
    tables = sorted(found.tables(), key=lambda table: table.find("youtube_id") is not None)
    names = find_classes(folder, tables) if classmap is None else ClassMap.read(folder, classmap)
    table, theirs = find_clips(found, tables, names, chosen_by_user=annotations is not None)
    if table.empty:
        raise folder.not_found(kinetics400, f"no clips of the split {found.name!r}")
    has_lists = table["label"].dtype == object
    if classes is not None:
        table = table[table["label"].explode().isin(names.chosen(classes)).groupby(level=0).any()]
        if table.empty:
            raise OptionError(f"no clip of the split {found.name!r} is of classes={classes!r}")
    if per_class is not None:
        if has_lists:
            raise OptionError("per_class needs one label for each clip, and this list has several")
        table = _first_of_each_class(folder, table, check.integer("per_class", per_class))
    name_of = {-1: "", **dict(enumerate(names.names))}
    if has_lists:
        table = table.assign(label_name=table["label"].map(lambda ids: [name_of[x] for x in ids]))
    else:
        table = table.assign(label_name=table["label"].map(name_of))
    return Recipe(
        table=table,
        user_table=theirs,
        sampler=frames,
        transform=views,
        mean=mean,
        std=std,
        classes=names.names,
        train=found.name == "train" and augment and not several,
    )


def view_transform(scale: int, size: int | tuple[int, int], crops: int, *, augment: bool) -> Any:
    if min(check.pair("size", size)) > check.integer("scale", scale):
        raise OptionError(f"a crop of size={size} does not fit in a short side of scale={scale}")
    if augment:
        jitter = transform("short-side", size=(scale, 1.25 * scale), ratio_first=True)
        return jitter >> transform("random-crop", size=size) >> transform("flip")
    crop = "three-crop" if check.choice("crops", crops, (1, 3)) == 3 else "center-crop"
    return transform("short-side", size=scale, ratio_first=True) >> transform(crop, size=size)


def _first_of_each_class(root: Folder, table: pd.DataFrame, count: int) -> pd.DataFrame:
    """Absent files do not count. Those among the first stay, for `missing` to deal with."""
    there = pd.Series(root.has(table["path"].tolist()), index=table.index, dtype="int64")
    return table[there.groupby(table["label"]).cumsum() - there < count]
