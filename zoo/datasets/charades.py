"""Charades."""

import re
from typing import Any

from zoo import Recipe, layouts
from zoo.layouts import ClassMap, Download, Labels, Recognition, Table


@layouts.options(labels=Labels(), clip=Recognition(num_frames=32, stride=None))
def charades(download: Download, labels: Labels, clip: Recognition) -> Recipe:
    """Half-minute videos of people acting out scripts at home, each with some of 157 actions.

    Layouts:
        videos:       Charades_v1/<id>.mp4, Charades_v1_480/<id>.mp4 or Charades_v1_rgb/<id>/*.jpg
        annotations:  Charades/Charades_v1_train.csv and Charades_v1_test.csv

    Sample:
        video    float32 (C, T, H, W): 32 frames spread over the video
        label    float32 (157,), 1 for each action in the video; c092 is column 92
        caption  the script

    Notes:
        - A video with no actions has all zeros. The column `ids` of `dataset.table` lists each one's.

    Size: 7,985 videos for training, and 1,863 for both val and test.

    Credit: Sigurdsson, Varol, Wang, Farhadi, Laptev and Gupta (2016); written, filmed and labelled
    by crowd workers.

    Get the data: https://prior.allenai.org/projects/charades
    """
    name = "train" if download.split == "train" else "test"
    rows = Table.read(download.file(f"Charades_v1_{name}.csv"))
    table = download.videos("Charades_v1/" + rows.text("id") + ".mp4")
    table = table.assign(label=rows.parsed("actions", _ids), caption=rows.captions("script"))
    names = ClassMap.in_package(__package__, "classes/charades.txt")
    table, classes = labels.apply(download.root, table, names)
    table, finish = table.rename(columns={"label": "ids"}), layouts.MultiHot(len(classes), "ids")
    return clip.recipe(
        table, download, classes=classes, finish=finish, user_table=rows.rows, folder_fps=24
    )


def _ids(actions: str) -> list[int]:
    names = [action.split()[0] for action in str(actions).split(";") if action.strip()]
    if not all(re.fullmatch(r"c\d{3}", name) and name <= "c156" for name in names):
        raise ValueError(f"expected c000 to c156, as in 'c092 11.9 21.2', not {actions!r}")
    return sorted({int(name[1:]) for name in names})


@layouts.from_rows(charades)
def _from_rows(stored: dict[str, Any], clip: Recognition) -> Recipe:
    return clip.recipe(**stored, finish=layouts.MultiHot(len(stored["classes"]), "ids"))
