"""EPIC-KITCHENS-100."""

import re
from typing import Annotated, Any, Literal

import pandas as pd

from zoo import OptionOf, Recipe, layouts
from zoo.layouts import ClassMap, Download, Recognition, Table
from zoo_kit import check, files

_Label = Annotated[
    Literal["verb", "noun"] | None, "verb or noun: adds label and its classes", OptionOf("sample")
]
_TABLES = {"train": "train", "val": "validation", "test": "test_timestamps"}


@layouts.options(clip=Recognition(stride=None))
def epic_kitchens_100(download: Download, clip: Recognition, label: _Label = None) -> Recipe:
    """Actions in first-person recordings of 45 kitchens, each one of 97 verbs and one of 300 nouns.

    Layouts:
        videos:       P01/videos/P01_101.MP4, or videos/train/P01/P01_01.MP4
        frames:       P01/rgb_frames/P01_101/frame_0000000001.jpg, or P01_101.tar
        annotations:  EPIC_100_train.csv, EPIC_100_validation.csv and EPIC_100_test_timestamps.csv

    Sample:
        video         float32 (C, T, H, W): 16 frames spread over the action
        verb, noun    the classes' ids; -1 in test
        narration_id  such as P01_01_0
        caption       the narration; empty in test

    Notes:
        - A video is cut by the timestamps, and a folder of frames by `start_frame` and `stop_frame`.
        - `label=` takes its names from EPIC_100_verb_classes.csv or EPIC_100_noun_classes.csv.

    Size: 67,217, 9,668 and 13,092 actions in train, val and test, from 700 videos.

    Credit: Damen et al. (2022), Universities of Bristol and Catania; recorded and narrated by the
    participants, with times from crowd workers.

    Get the data: https://epic-kitchens.github.io, and the tables from
    https://github.com/epic-kitchens/epic-kitchens-100-annotations
    """
    rows = Table.read(download.file(f"EPIC_100_{_TABLES[download.split]}.csv"))
    usual = rows.text("video_id").map(lambda x: f"{x.partition('_')[0]}/videos/{x}.MP4")
    table = download.videos(usual, other_than="flow|object")
    table = table.assign(verb=-1, noun=-1, narration_id=rows.text("narration_id"), caption="")
    if download.split != "test" or rows.find("verb_class"):
        ids = {kind: rows.integers(f"{kind}_class") for kind in ("verb", "noun")}
        table = table.assign(**ids, caption=rows.captions("narration"))
    # The frame numbers are those in the extracted images' names, and not the video's own frames.
    is_video = table["path"].isin(layouts.videos(table["path"].unique()))
    times = rows.text("start_timestamp").to_frame("start").assign(end=rows.text("stop_timestamp"))
    table["time_range"] = layouts.time_ranges(Table(rows.path, times[is_video]))
    if not is_video.all():
        ends = zip((rows.integers("start_frame") - 1).clip(0), rows.integers("stop_frame"))
        table["frame_range"] = pd.Series(list(ends), table.index).mask(is_video)
    # Both lists are read, so that a prepared copy can give either label.
    found = {kind: download.find(f"EPIC_100_{kind}_classes.csv") for kind in ("verb", "noun")}
    if label is not None and not found[label]:
        raise download.not_found(f"no EPIC_100_{label}_classes.csv")
    names = {kind: _class_names(path) for kind, path in found.items() if path}
    stored = {"table": table, "split": download, "user_table": rows.rows, "names": names}
    return _from_rows(stored | {"split_by": rows.find("video_id")}, clip, label)


@layouts.from_rows(epic_kitchens_100)
def _from_rows(stored: dict[str, Any], clip: Recognition, label: str | None) -> Recipe:
    names, classes = stored.pop("names"), None
    table = stored["table"].drop(columns=["label", "label_name"], errors="ignore")
    if label is not None:
        classes = names[check.choice("label", label, names)]
        table["label"] = table[label]
        table["label_name"] = table[label].map(dict(enumerate(classes))).fillna("")
    stored |= {"table": table, "classes": classes, "facts": {"names": names}}
    return clip.recipe(
        **stored, time_range="time_range", folder_fps=_rate_of_frames, first_frame_number=1
    )


def _class_names(path: str) -> list[str]:
    names = Table.read(path)
    return ClassMap(dict(zip(names.text("key"), names.integers("id")))).names


def _rate_of_frames(folder: str) -> float:
    return 50 if re.search(r"_\d{3}$", files.stem(folder)) else 60
