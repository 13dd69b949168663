"""The Deepfake Detection Challenge."""

import re
from collections.abc import Iterator

import pandas as pd

from zoo import Recipe, layouts
from zoo.layouts import SPLITS, Download, Forgery, Table
from zoo_kit import files

_LABELS = {"REAL": 0, "FAKE": 1, "0": 0, "1": 1}
_LIST = "metadata.json"


@layouts.stores_rows
@layouts.options(clip=Forgery())
def dfdc(download: Download, clip: Forgery) -> Recipe:
    """Ten-second videos of paid actors, and copies with swapped faces or voices.

    Layouts:
        train:      dfdc_train_part_<n>/ or train_sample_videos/, each with videos and metadata.json;
                    any of them, in root or train/, or one of them as root
        val, test:  validation/ and test/, each with labels.csv, or one of them as root; or
                    Kaggle's unlabelled test_videos/

    Sample:
        video       float32 (C, T, H, W), in [-1, 1]: 16 frames at stride 3
        label       0 real, 1 fake, -1 in test_videos/
        label_name  real, fake or empty
        video_name  the file's stem
        original    the file that a fake was made from, where that is known; else empty

    Size: 119,154, 4,000 and 5,000 videos in train, val and test.

    Credit: Dolhansky et al. (2020), Facebook AI, and the actors who agreed to take part.

    Get the data: https://ai.meta.com/datasets/dfdc/
    """
    labels = "validation/labels.csv" if download.split == "val" else "test/labels.csv"
    if download.split == "train":
        lists = _parts(download)
        parts = (layouts.json_table(path, layouts.read_json(path)) for path in lists)
        table = pd.concat([*(_rows(part, "key") for part in parts), *_unlisted(download, lists)])
    elif download.split == "val" or download.find_all(labels) or download.find("./labels.csv"):
        table = _rows(Table.read(download.file(labels, "./labels.csv")), "filename")
    elif folder := download.folder("test_videos"):
        videos = folder.locate_all(layouts.videos(folder.walk()))
        table = pd.DataFrame({"path": videos, "label": -1, "original": ""})
    else:
        raise download.not_found(f"no {labels} or test_videos/")
    table.insert(2, "video_name", [files.stem(path) for path in table["path"].tolist()])
    table = table.drop_duplicates("video_name", ignore_index=True)  # Kaggle's sample repeats some.
    table["path"] = download.videos(table["path"])["path"]
    originals = table["original"].map(files.stem)
    sources = originals.where(originals != "", table["video_name"]).to_frame("source_video")
    return clip.recipe(table, download, user_table=sources, split_by="source_video")


def _parts(download: Download) -> list[str]:
    """Return the `metadata.json` of each part for training, in the order of their numbers."""
    found = download.find_all(_LIST, depth=3)
    paths = [x for x in found if not _is_held_out(download, x)]
    if not paths:
        raise download.not_found(f"no part with a {_LIST}")
    return sorted(paths, key=lambda path: (len(path), path))


def _unlisted(download: Download, lists: list[str]) -> Iterator[pd.DataFrame]:
    """Yield the videos of each part that has lost its labels, as faulty rows."""
    bases = [x for x in (download.root, download.root / "train") if x.exists()]
    for part in [base / name for base in bases for name in base.folders()]:
        name = files.name(part.path)
        if "_part_" not in name or part.has([_LIST])[0] or any(f"/{name}/" in x for x in lists):
            continue
        fault = f"{part} has no {_LIST}; add it, or drop its videos with where='label >= 0'"
        videos = [part.locate(video) for video in layouts.videos(part.walk())]
        if videos:
            yield pd.DataFrame({"path": videos, "label": -1, "original": "", "_fault": fault})


def _is_held_out(download: Download, path: str) -> bool:
    folders = re.findall("([^/]+)/", path.removeprefix(download.root.path))
    return any(SPLITS.get(name.lower(), "train") != "train" for name in folders)


def _rows(table: Table, column: str) -> pd.DataFrame:
    labels = table.text("label").str.upper().map(_LABELS)
    table.refuse(labels.isna(), "a label is REAL or FAKE, or 0 or 1", table.column("label"))
    original = table.column("original").fillna("") if table.find("original") else ""
    paths = layouts.Folder(files.parent(table.path)).locate_all(table.text(column))
    return pd.DataFrame({"path": paths, "label": labels.astype("int64"), "original": original})
