"""ActivityNet Captions."""

from typing import Any

import pandas as pd

from zoo import Recipe, layouts
from zoo.layouts import Captioned, Download
from zoo_kit.errors import warn

_FILES = {"train": "train.json", "val": "val_1.json", "test": "val_2.json"}


@layouts.stores_rows
@layouts.options(clip=Captioned(stride=None))
def activitynet_captions(download: Download, clip: Captioned) -> Recipe:
    """YouTube videos of a few minutes, with a sentence for each of some segments.

    Layouts:
        videos:       v_<id>.mp4, .mkv or .webm, also without the v_, in videos/ or v1-2/ and v1-3/
        annotations:  train.json, val_1.json (val) and val_2.json (test), often in captions/

    Sample:
        video    float32 (C, T, H, W), in [-1, 1]: 16 frames spread over the segment
        caption  its sentence

    Notes:
        - The official test videos have no captions, so `test` is the second annotation of `val`.
        - Four segments in train do not end after they start. They are dropped, with a warning.

    Size: 37,417, 17,505 and 17,031 segments in train, val and test, from about 15,000 videos.

    Credit: Krishna, Hata, Ren, Fei-Fei and Niebles (2017), with sentences from crowd workers, on
    the videos of ActivityNet by Caba Heilbron et al. (2015).

    Get the data: https://cs.stanford.edu/people/ranjaykrishna/densevid/ and http://activity-net.org
    """
    path = download.file(_FILES[download.split])
    videos = layouts.json_table(path, layouts.read_json(path))
    ids, sentences = videos.text("key"), videos.captions("sentences")
    times = videos.parsed("timestamps", _pairs)
    videos.refuse(times.map(len) != sentences.map(len), "each timestamp needs one sentence")
    each = zip(ids, sentences, times)
    rows = [(video, *pair) for video, texts, pairs in each for pair in zip(texts, pairs)]
    lost = [video for video, _, (start, end) in rows if end <= start]
    if lost:
        cause = f"do not end after they start, such as one of {lost[0]}"
        warn(f"{path}: {len(lost)} segment(s) {cause}; they are dropped")
    rows = [
        (video, text.strip(), [start, end]) for video, text, (start, end) in rows if end > start
    ]
    theirs = pd.DataFrame(rows, columns=["video_id", "caption", "time_range"])
    usual = (f"videos/{video}.mp4" for video in theirs["video_id"])
    table = download.videos(usual, alias=lambda stem: stem.removeprefix("v_"))
    table = table.join(theirs[["caption", "time_range"]])
    return clip.recipe(
        table, download, time_range="time_range", user_table=theirs, split_by="video_id"
    )


def _pairs(cell: Any) -> list[list[float]]:
    try:
        return [[max(float(start), 0.0), float(end)] for start, end in cell]
    except (TypeError, ValueError):
        raise ValueError(f"expected pairs of seconds, not {cell!r:.80}") from None
