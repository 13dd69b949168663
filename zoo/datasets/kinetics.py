"""Kinetics-400, -600 and -700, with the sampling and crops of the published pipelines."""

import inspect
import os
import re
from collections.abc import Callable
from dataclasses import replace
from typing import Annotated, Any

from zoo import OptionError, Recipe, layouts
from zoo.layouts import ClassMap, Folder, Labels, Recognition, Split
from zoo_kit.files import PathLike

from ._kinetics_classes import find_classes
from ._kinetics_clips import find_clips, find_tables


def _version(count: int, *, size: str, authors: str, more: str = "") -> Callable[..., Recipe]:
    name, own = f"kinetics{count}", r"\d+" if count == 400 else count

    @layouts.options(labels=Labels(), clip=Recognition())
    def kinetics(
        root: str,
        *,
        labels: Labels,
        clip: Recognition,
        split: Annotated[
            str | None, "train, val or test; by default train, or the only one"
        ] = None,
        annotations: Annotated[PathLike | None, "the table; by default found in root"] = None,
    ) -> Recipe:
        """Ten-second YouTube clips of {count} human actions.

        Layouts:
            CVDF:         <split>/<id>_<start>_<end>.mp4 and annotations/<split>.csv
            torchvision:  <split>/<class>/*.mp4; root may also be one split's folder
            mmaction2:    videos_<split>/ and {name}_<split>_list_videos.txt ('path id'), or
                          rawframes_<split>/ and ..._list_rawframes.txt ('folder count id')
            SlowFast:     <split>.csv ('path id')
            tab lists:    *<split>*.txt ('path<TAB>class name')

        Sample:
            video       float32 (C, T, H, W), or (clips·crops, C, T, H, W) with several views
            label       the class's id, the same in every copy; -1 if unknown
            label_name  the class's name; empty if unknown

        Notes:
            - Class folders win over a table, unless `annotations=` names it. Their clips are the rows,
              so an absent one gives no warning.
            - Each version sorts its own classes, so ids differ between 400, 600 and 700.

        Size: {size} clips in train, val and test{more}.

        Credit: {authors} at DeepMind, with labels from crowd workers.

        Get the data: https://github.com/cvdfoundation/kinetics-dataset
        """
        folder = Folder(root)
        if count != 400 and (inner := [x for x in folder.folders() if _is_of_cvdf(x, count)]):
            if annotations is not None and folder.has([os.fspath(annotations)])[0]:
                annotations = folder.locate(annotations)
            folder /= inner[-1]
        found = Split(folder, split, annotations, words=f"kinetics({own})?|k{own}")
        official = ClassMap.in_package(__package__, f"classes/{name}.txt")
        tables = find_tables(found, widely=count != 400 and annotations is None)
        if labels.classmap is None:
            names = find_classes(folder, tables, official)
        else:
            names = ClassMap.read(folder, labels.classmap)
        table, theirs = find_clips(found, tables, names, chosen_by_user=annotations is not None)
        if table.empty:
            raise folder.not_found(kinetics, f"no clips of the split {found.name!r}")
        table = table.assign(path=folder.locate_all(table["path"]))
        table, classes = replace(labels, classmap=None).apply(folder, table, names)
        if table["label"].dtype == object:
            named = table["label"].map(lambda ids: [[*classes, ""][x] for x in ids])
            table = table.assign(label_name=named)
        return clip.recipe(table, found.name, user_table=theirs, classes=classes, picture="stored")

    @layouts.from_rows(kinetics, fixed=["classmap"])
    def from_rows(
        stored: dict[str, Any], root: str, labels: Labels, clip: Recognition, split: str | None
    ) -> Recipe:
        if split is not None and layouts.split_name(split) != stored["split"]:
            raise OptionError(f"the copy has no split {split!r}, only {stored['split']!r}")
        return clip.recipe(**labels.applied_to(stored, root))

    facts = {"count": count, "name": name, "size": size, "authors": authors, "more": more}
    kinetics.__doc__ = (inspect.getdoc(kinetics) or "").format(**facts)
    kinetics.__name__ = kinetics.__qualname__ = name
    return kinetics


def _is_of_cvdf(folder: str, count: int) -> bool:
    return bool(re.fullmatch(f"k{count}(-2020)?", folder))


kinetics400 = _version(400, size="about 240,000, 20,000 and 40,000", authors="Kay et al. (2017)")
kinetics600 = _version(
    600, size="about 392,000, 30,000 and 72,924", authors="Carreira et al. (2018)"
)
kinetics700 = _version(
    700,
    size="about 545,000, 35,000 and 70,000",
    more="; in 700-2020, about 540,000, 34,198 and 67,767",
    authors="Carreira et al. (2019) and Smaira et al. (2020)",
)
