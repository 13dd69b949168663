"""MSR-VTT."""

from collections import defaultdict
from typing import Annotated, Literal

import pandas as pd

from zoo import Recipe, layouts
from zoo.layouts import SPLITS, Captioned, Download, Table

_Protocol = Annotated[Literal["full", "1k-a"], "full, or 1k-a for the split of retrieval"]
_PARTS, _WHOLE = ["train_val_videodatainfo.json", "test_videodatainfo.json"], "MSRVTT_data.json"


@layouts.stores_rows
@layouts.options(clip=Captioned(num_frames=12, stride=None))
def msr_vtt(download: Download, clip: Captioned, protocol: _Protocol = "full") -> Recipe:
    """Web clips of 10 to 30 seconds, each with 20 captions.

    Layouts:
        videos:       video<n>.mp4, in TrainValVideo/ and TestVideo/, or in videos/ or videos/all/
        annotations:  train_val_videodatainfo.json and test_videodatainfo.json, or MSRVTT_data.json
        for 1k-a:     also MSRVTT_train.9k.csv and MSRVTT_JSFUSION_test.csv

    Sample:
        video    float32 (C, T, H, W), in [-1, 1]: 12 frames spread over the clip
        caption  the first; caption= takes a random one, or gives a row for each

    Size: 6,513, 497 and 2,990 clips in train, val and test; in 1k-a, 9,000 and 1,000.

    Credit: Xu, Mei, Yao and Rui (2016), Microsoft Research, with captions from crowd workers. The
    split 1k-a is from Yu, Kim and Kim (2018).

    Get the data: the official download is gone, so it takes a copy from others. The paper is at
    https://www.microsoft.com/en-us/research/publication/msr-vtt-a-large-video-description-dataset-for-bridging-video-and-language/
    """
    if protocol == "full":
        videos, captions = _read(download.file(_PARTS[download.split == "test"], _WHOLE))
        rows = Table(videos.path, videos.rows[_splits(videos) == download.split])
    elif download.split == "train":
        rows = Table.read(download.file("MSRVTT_train.9k.csv"))
        paths = list(filter(None, (download.find(name, _WHOLE) for name in _PARTS)))
        if not paths:
            raise download.not_found(f"no {_PARTS[0]} or {_WHOLE}")
        captions = {k: x for path in dict.fromkeys(paths) for k, x in _read(path)[1].items()}
    else:
        rows = Table.read(download.file("MSRVTT_JSFUSION_test.csv"))
        captions = {video: [x] for video, x in zip(rows.text("video_id"), rows.text("sentence"))}
    ids = rows.text("video_id")
    table = download.videos("videos/" + ids + ".mp4")
    table["caption"] = [captions.get(video, []) for video in ids]
    present = table.loc[download.root.has(table["path"])]
    layouts.warn_of_empty(present["caption"], download.root.path)
    # Several clips are cut from one YouTube video, which only the tables of "full" name.
    return clip.recipe(table, download, user_table=rows.rows, split_by=rows.find("url"))


def _read(path: str) -> tuple[Table, dict[str, list[str]]]:
    """Return the videos, and the captions of each."""
    data, captions = layouts.read_json(path), defaultdict(list)
    videos, sentences = (layouts.json_table(path, data, name) for name in ("videos", "sentences"))
    for video, caption in zip(sentences.text("video_id").tolist(), sentences.column("caption")):
        captions[video].append(str(caption or ""))
    return videos, captions


def _splits(videos: Table) -> "pd.Series[str]":
    if videos.find("split") and not videos.path.lower().endswith(_WHOLE.lower()):
        return videos.text("split").str.lower().map(SPLITS)
    numbers = Table(videos.path, videos.text("video_id").str.removeprefix("video").to_frame())
    return numbers.integers("video_id").map(
        lambda n: "train" if n <= 6512 else "val" if n <= 7009 else "test"
    )
