"""VGGSound."""

from typing import Any

from zoo import Recipe, layouts
from zoo.layouts import ClassMap, Download, Labels, Recognition, Table

# A split's own file has `<id>_<start>.mp4,<class>`, and vggsound.csv `<id>,<start>,<class>,<split>`.
_LINE = (
    r"(?P<source_video>[\w-]+)(?:_| )(?P<start>\d+)(?:\.\w+)?"
    r' "?(?P<label>[^"]+?)"?(?: "?(?P<split>train|test)"?)?'
)
_AUDIO = {"audio": 16_000, "audio_seconds": 10}


@layouts.options(labels=Labels(), clip=Recognition(stride=None, target_fps=None))
def vggsound(download: Download, labels: Labels, clip: Recognition) -> Recipe:
    """Ten-second YouTube clips of 309 kinds of sound, whose source is in view.

    Layouts:
        videos:       <youtube id>_<start:06d>.mp4, already cut, often in video/
        annotations:  train.csv and test.csv, or else vggsound.csv

    Sample:
        video       float32 (C, T, H, W): 16 frames spread over the clip
        label       the class's place among the sorted names
        label_name  such as playing bagpipes
        audio       float32 (160000,): ten seconds in mono at 16 kHz
        has_audio   false for a file with no audio track, whose audio is zeros

    Notes:
        - Its defaults are `audio=16000` and `audio_seconds=10`. `audio=None` gives only the frames.

    Size: about 184,000 clips for training, and 15,446 for both val and test.

    Credit: Chen, Xie, Vedaldi and Zisserman (2020), Visual Geometry Group, University of Oxford.

    Get the data: https://github.com/hche11/VGGSound
    """
    split = "train" if download.split == "train" else "test"
    path = download.file(f"{split}.csv", "vggsound.csv")
    rows = layouts.read_lines(path, _LINE, "glLQrEijrKg_000300.mp4,playing bagpipes")
    rows = Table(path, rows.rows[rows.column("split").fillna("").isin(["", split])])
    rows.require_rows()
    sources = rows.text("source_video")
    table = download.videos("video/" + sources + "_" + rows.text("start").str.zfill(6) + ".mp4")
    names = ClassMap.in_package(__package__, "classes/vggsound.txt")
    table, classes = labels.apply(download.root, table.assign(label=names.ids_in(rows)), names)
    return clip.recipe(
        table,
        download,
        classes=classes,
        defaults=_AUDIO,
        user_table=sources.to_frame(),
        split_by="source_video",
    )


@layouts.from_rows(vggsound, fixed=["classmap"])
def _from_rows(stored: dict[str, Any], root: str, labels: Labels, clip: Recognition) -> Recipe:
    return clip.recipe(**labels.applied_to(stored, root), defaults=_AUDIO)
