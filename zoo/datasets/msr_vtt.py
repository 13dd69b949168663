"""MSR-VTT."""

from collections import defaultdict
from typing import Annotated

from zoo import Recipe, layouts
from zoo.layouts import SPLITS, Captioned, Download, Table
from zoo_kit import check

_Protocol = Annotated[str, "full, or 1k-a for the split of retrieval"]
_PARTS, _WHOLE = ["train_val_videodatainfo.json", "test_videodatainfo.json"], "MSRVTT_data.json"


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

    Get the data: https://www.microsoft.com/en-us/research/publication/msr-vtt-a-large-video-description-dataset-for-bridging-video-and-language/
    """
    if check.choice("protocol", protocol, ("full", "1k-a")) == "full":
        splits, captions = _read(download.file(_PARTS[download.split == "test"], _WHOLE))
        ids = [video for video, split in splits.items() if split == download.split]
    elif download.split == "train":
        ids = Table.read(download.file("MSRVTT_train.9k.csv")).text("video_id").tolist()
        if not (paths := [path for name in _PARTS if (path := download.find(name, _WHOLE))]):
            raise download.not_found(f"no {_PARTS[0]} or {_WHOLE}")
        captions = {k: x for path in dict.fromkeys(paths) for k, x in _read(path)[1].items()}
    else:
        rows = Table.read(download.file("MSRVTT_JSFUSION_test.csv"))
        ids = rows.text("video_id").tolist()
        captions = {video: [sentence] for video, sentence in zip(ids, rows.text("sentence"))}
    table = download.videos(f"videos/{video}.mp4" for video in ids)
    table["caption"] = [captions.get(video, []) for video in ids]
    layouts.warn_of_empty(
        table["caption"].loc[download.root.has(table["path"])], download.root.path
    )
    return clip.recipe(table, download)


def _read(path: str) -> tuple[dict[str, str | None], dict[str, list[str]]]:
    """Each video's split, and its captions."""
    data, captions = layouts.read_json(path), defaultdict(list)
    videos, sentences = (layouts.json_table(path, data, name) for name in ("videos", "sentences"))
    for video, caption in zip(sentences.text("video_id").tolist(), sentences.column("caption")):
        captions[video].append(str(caption or ""))
    ids = videos.text("video_id")
    if videos.find("split") and not path.lower().endswith(_WHOLE.lower()):
        return dict(zip(ids, map(SPLITS.get, videos.text("split").str.lower()))), captions
    numbers = Table(path, ids.str.removeprefix("video").to_frame()).integers("video_id")
    splits = ("train" if n <= 6512 else "val" if n <= 7009 else "test" for n in numbers)
    return dict(zip(ids, splits)), captions
