"""DAVIS."""

from dataclasses import replace
from typing import Annotated, Any, Literal

import pandas as pd

from zoo import Recipe, fields, layouts, sampler
from zoo.layouts import Download, Folder, Recognition
from zoo_kit import check, files

_Year = Annotated[
    Literal[2016, 2017] | None, "2016 or 2017; by default the later one that is there"
]
_Resolution = Annotated[str | None, "the folder in JPEGImages; by default 480p, or the only one"]
_LISTS = {2017: ["2017"], 2016: ["2016", "480p"], None: ["2017", "2016", "480p"]}
# A line names a sequence, or in the download of 2016 one of its frames and that frame's mask.
_LINE = r"(?:/?JPEGImages/[^/]+/)?(?P<name>[^#/\s,;|][^/\s,;|]*)(?:/.*)?"
_VOID = 255


@layouts.options(clip=Recognition(num_frames=8, stride=1))
def davis(
    download: Download, clip: Recognition, year: _Year = None, resolution: _Resolution = None
) -> Recipe:
    """Sequences of a few seconds, with a mask of each moving object in every frame.

    Layouts:
        frames:  DAVIS/JPEGImages/480p/<sequence>/00000.jpg; root may be DAVIS itself
        masks:   DAVIS/Annotations/480p/<sequence>/00000.png
        splits:  DAVIS/ImageSets/2017/train.txt, val.txt and test-dev.txt; for 2016, ImageSets/480p/

    Sample:
        video       float32 (C, T, H, W): 8 frames in a row; without augment, the first 8
        mask        int64 (T, H, W): 0 background, then the objects; 255 void, or no mask
        video_name  the sequence

    Size: 60, 30 and 30 sequences in train, val and test (test-dev); in 2016, 30 and 20.

    Credit: Perazzi et al. (2016) and Pont-Tuset et al. (2017), ETH Zürich and Disney Research.

    Get the data: https://davischallenge.org
    """
    name = "test-dev" if download.split == "test" else download.split
    lists = _LISTS[year]
    path = download.file(*(f"ImageSets/{folder}/{name}.txt" for folder in lists))
    names = layouts.read_lines(path, _LINE, "bear").text("name").drop_duplicates()
    sets = files.parent(path)
    # Two downloads may lie side by side, so the frames beside the list come first.
    frames = Folder(files.parent(files.parent(sets))) / "JPEGImages"
    if not frames.exists():
        frames = download.folder("JPEGImages") or frames
    resolutions = (frames.exists() and frames.folders()) or ["480p"]
    default = "480p" if "480p" in resolutions else resolutions[0]
    resolution = check.choice("resolution", resolution or default, resolutions)
    base = Folder(files.parent(frames.path))
    table = pd.DataFrame({"path": (frames / resolution).locate_all(names), "video_name": names})
    table["mask"] = (base / "Annotations" / resolution).locate_all(names)
    # 2016 has one object. Its own masks draw that in white, and those of 2017 split it into several.
    is_2016 = year == 2016 or files.name(sets) in _LISTS[2016]
    return _from_rows({"table": table, "split": download, "is_2016": is_2016}, clip)


@layouts.from_rows(davis)
def _from_rows(stored: dict[str, Any], clip: Recognition) -> Recipe:
    is_2016 = stored.pop("is_2016")
    ids = dict.fromkeys(range(2, _VOID), 1) if is_2016 else None
    mask = fields.Mask("mask", ids=ids, white=1, fill=_VOID)
    recipe = clip.recipe(**stored, fields={"mask": mask}, facts={"is_2016": is_2016})
    if clip.stride is None or clip.clips > 1 or clip.minus_interval:
        return recipe
    count, fps = clip.num_frames, (clip.target_fps or 30) / clip.stride
    if clip.is_random(recipe.facts["split"]):
        return replace(recipe, sampler=sampler("steady", num_frames=count, fps=fps))
    return replace(
        recipe, sampler=sampler("range", num_frames=count, start=0, end=(count - 1) * 30 / fps)
    )
