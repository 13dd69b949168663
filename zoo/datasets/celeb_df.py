"""Celeb-DF."""

import pandas as pd

from zoo import Recipe, layouts
from zoo.layouts import Download, Forgery
from zoo_kit import files

_LABELS = {"Celeb-real": 0, "YouTube-real": 0, "Celeb-synthesis": 1}
_LINE = rf"(?:[01] )?(?P<path>(?P<folder>{'|'.join(_LABELS)})[/\\].+\.\w+)"


@layouts.options(clip=Forgery())
def celeb_df(download: Download, clip: Forgery) -> Recipe:
    """Interviews with celebrities from YouTube, and face swaps among them. Versions 1 and 2.

    Layouts:
        Celeb-real/id0_0000.mp4, YouTube-real/00000.mp4, Celeb-synthesis/id0_id1_0000.mp4, and
        List_of_testing_videos.txt

    Sample:
        video       float32 (C, T, H, W), in [-1, 1]: 16 frames at stride 3
        label       0 real, 1 fake
        label_name  real or fake
        video_name  the file's stem

    Notes:
        - The folder gives the label. In the list 1 is real, the reverse of ours.
        - Train is every video that is there and not in the list, so an absent one gives no warning.

    Size: 890 real and 5,639 fake videos in version 2, of which 518 are for both val and test.

    Credit: Li, Yang, Sun, Qi and Lyu (2020).

    Get the data: https://github.com/yuezunli/celeb-deepfakeforensics
    """
    path = download.file("List_of_testing_videos.txt")
    listed = layouts.read_lines(path, _LINE, "1 YouTube-real/00170.mp4").rows
    table = download.videos(listed["path"]).assign(label=listed["folder"].map(_LABELS))
    if download.split == "train":
        held_out, folders = set(map(files.stem, listed["path"])), map(download.folder, _LABELS)
        found = [(x, label) for x, label in zip(folders, _LABELS.values()) if x]
        rows = [(x.locate(name), label) for x, label in found for name in layouts.clips(x.walk())]
        if not (rows := [row for row in rows if files.stem(row[0]) not in held_out]):
            raise download.not_found("no videos but those of the list")
        table = pd.DataFrame(rows, columns=["path", "label"])
    return clip.recipe(table.assign(video_name=table["path"].map(files.stem)), download)
