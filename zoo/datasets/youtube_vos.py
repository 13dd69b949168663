"""YouTube-VOS, and MOSE, which has its layout."""

from bisect import bisect_left
from collections.abc import Sequence
from functools import partial
from typing import Annotated, Any

import pandas as pd

from zoo import Recipe, fields, layouts
from zoo.layouts import Download, Folder, Recognition
from zoo_kit import files, media

from ._strided import with_exact_stride

_AllFrames = Annotated[bool, "take all 30 frames a second, and not only the 6 that may have masks"]
_FOLDERS = {"val": ["valid", "val"]}
_NO_MASK = 255


@layouts.options(clip=Recognition(num_frames=8, stride=1, target_fps=None))
def youtube_vos(download: Download, clip: Recognition, all_frames: _AllFrames = False) -> Recipe:
    """Clips from YouTube, with a mask of each object in every fifth frame. It also reads MOSE.

    In val and test, an object has a mask only where it first shows. Without `augment`, a row begins
    at its first mask, also for a sampler or windows of your own.

    Layouts:
        frames:      train/JPEGImages/<video>/00000.jpg; likewise valid/ and test/
        masks:       train/Annotations/<video>/00000.png
        names:       train/meta.json, which is not needed
        all_frames:  train_all_frames/JPEGImages/<video>/00000.jpg

    Sample:
        video       float32 (C, T, H, W): 8 frames in a row; without augment, from the first mask
        mask        int64 (T, H, W): 0 background, then the objects; all 255 for a frame with none
        video_name  the folder's name

    Size: 3,471, 474 and 508 videos in train, val and test of 2018; in 2019, 3,471, 507 and 541.

    Credit: Xu et al. (2018). MOSE is by Ding et al. (2023).

    Get the data: https://youtube-vos.org, and MOSE from https://github.com/henghuiding/MOSE-api
    """
    splits = _FOLDERS.get(download.split, [download.split])
    suffix = "_all_frames" if all_frames else ""
    frames = _folder(download, [f"{x}{suffix}" for x in splits], "JPEGImages")
    masks = _folder(download, splits, "Annotations")
    meta = download.find(*(f"{x}/meta.json" for x in splits))
    if not frames and (all_frames or not (masks or meta)):
        raise download.not_found(f"no {splits[0]}{suffix}/JPEGImages")
    home = Folder(files.parent(str(masks or frames or meta)))
    frames, masks = frames or home / "JPEGImages", masks or home / "Annotations"

    # A video that only the masks or the list have is a row too, so that `missing` reports it.
    found = {name for x in (frames, masks) if x.exists() for name in x.folders()}
    if meta:
        found.update(layouts.json_table(meta, layouts.read_json(meta), "videos").text("key"))
    names = sorted(found)
    if not names:
        raise download.not_found(f"no folder of frames in {frames}")
    table = pd.DataFrame({"path": frames.locate_all(names), "video_name": names})
    table["mask"] = masks.locate_all(names)
    count = partial(_first_mask_and_count, frames, masks)
    table["_first_mask"], table["_frame_count"] = zip(*map(count, names))
    return _from_rows({"table": table, "split": download, "fps": 30 if all_frames else 6}, clip)


def _folder(download: Download, splits: list[str], name: str) -> Folder | None:
    """Find a folder of the split. The root may be the split's own folder."""
    places = [f"{split}/{name}" for split in splits]
    if files.name(download.root.path).lower() in splits:
        places.append(f"./{name}")
    return next(filter(None, map(download.folder, places)), None)


def _first_mask_and_count(of_frames: Folder, of_masks: Folder, name: str) -> tuple[int, int]:
    """Return the index of the first frame that has a mask, and the number of frames."""
    frames, masks = _numbers_in(of_frames / name), _numbers_in(of_masks / name)
    first = bisect_left(frames, masks[0]) if masks else 0
    return first if first < len(frames) else 0, len(frames)


def _numbers_in(folder: Folder) -> Sequence[int]:
    if not folder.exists():
        return []
    return media.numbers_in(media.frames_among(folder.files())) or []


@layouts.from_rows(youtube_vos)
def _from_rows(stored: dict[str, Any], clip: Recognition) -> Recipe:
    fps, table = stored.pop("fps"), stored.pop("table")
    split = getattr(stored["split"], "split", stored["split"])
    table = table.drop(columns="frame_range", errors="ignore")
    if not clip.is_random(split) and table["_first_mask"].any():
        ranges = zip(table["_first_mask"], table["_frame_count"])
        table["frame_range"] = [[first, count] if first else None for first, count in ranges]
    mask = fields.Mask("mask", white=1, fill=_NO_MASK)
    recipe = clip.recipe(table, **stored, fields={"mask": mask}, folder_fps=fps, facts={"fps": fps})
    return with_exact_stride(recipe, clip)
