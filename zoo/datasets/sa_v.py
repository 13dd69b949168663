"""SA-V, the videos of Segment Anything 2."""

import re
from dataclasses import dataclass
from typing import Annotated, Any, Literal

import pandas as pd

from zoo import ClipPlan, MetadataError, OptionError, Recipe, fields, layouts
from zoo.layouts import Download, Folder, Recognition
from zoo_kit import files

from ._strided import with_exact_stride

_Masklets = Annotated[Literal["manual", "auto"], "in train, the masks by people or by the model"]
_TRAINING_FILE = re.compile(r"(?:.*/)?(sav_\d+)(\.mp4|_manual\.json|_auto\.json)")
_HELD_OUT = ("sav_val", "sav_test", "jpegimages_24fps", "annotations_6fps")
_FPS, _LABELLED_EVERY = 24, 4


@layouts.options(clip=Recognition(num_frames=8, stride=_LABELLED_EVERY, target_fps=None))
def sa_v(download: Download, clip: Recognition, masklets: _Masklets = "manual") -> Recipe:
    """Everyday scenes, with masks of objects and their parts in every fourth frame.

    Layouts:
        train:   sav_train/sav_000/sav_000001.mp4, beside sav_000001_manual.json and _auto.json
        val:     sav_val/sav_val.txt and JPEGImages_24fps/<id>/00000.jpg; sav_test/ is alike
        masks:   sav_val/Annotations_6fps/<id>/000/00004.png, a folder for each object

    Sample:
        video           float32 (C, T, H, W): 8 frames at stride 4, from a multiple of 4 or from 0
        masks           bool (T, n, H, W): the video's n objects, which may overlap
        masks_labelled  bool (T,): whether a frame has masks
        video_name      the id, such as sav_000001

    Size: 50,583, 155 and 150 videos in train, val and test; 48,436 have automatic masklets.

    Credit: Ravi et al. (2024), Meta, with masks from its annotators and from SAM 2.

    Get the data: https://ai.meta.com/datasets/segment-anything-video/
    """
    if download.split == "train":
        table = _training_rows(download, masklets)
    elif masklets == "auto":
        raise OptionError(f"masklets='auto' exists only in train, and not in {download.split}")
    else:
        table = _held_out_rows(download)
    return _from_rows({"table": table, "split": download}, clip)


def _training_rows(download: Download, masklets: str) -> pd.DataFrame:
    """Return a row for each id that any file has, so that `missing` reports the other files."""
    found: dict[str, dict[str, str]] = {}
    for folder in reversed(download.folders):
        for match in filter(None, map(_TRAINING_FILE.fullmatch, folder.walk(_HELD_OUT))):
            found.setdefault(match[1], {})[match[2]] = folder.locate(match[0])
    if not found:
        raise download.not_found("no file such as sav_000001_manual.json")
    rows = []
    for name, paths in sorted(found.items()):
        stem = files.join(files.parent(next(iter(paths.values()))), name)
        video, masks = (paths.get(end, stem + end) for end in (".mp4", f"_{masklets}.json"))
        rows.append({"path": video, "video_name": name, "masks": masks})
    return pd.DataFrame(rows)


def _held_out_rows(download: Download) -> pd.DataFrame:
    split = f"sav_{download.split}"
    path = download.file(f"{split}.txt")
    names = layouts.read_lines(path, r"(?P<name>[\w.-]+)", "sav_000262").text("name")
    names = names.drop_duplicates()
    home = Folder(files.parent(path))
    if not (home / "JPEGImages_24fps").exists():
        frames = download.folder(f"{split}/JPEGImages_24fps") or download.folder(
            "./JPEGImages_24fps"
        )
        home = Folder(files.parent(frames.path)) if frames else home
    table = pd.DataFrame({"path": (home / "JPEGImages_24fps").locate_all(names)})
    return table.assign(video_name=names, masks=(home / "Annotations_6fps").locate_all(names))


@layouts.from_rows(sa_v)
def _from_rows(stored: dict[str, Any], clip: Recognition) -> Recipe:
    recipe = clip.recipe(**stored, fields={"masks": Masklets("masks")}, folder_fps=_FPS)
    return with_exact_stride(recipe, clip, _LABELLED_EVERY)


@dataclass(frozen=True)
class Masklets(fields.Instances):
    """`Instances` from a video's JSON, which is read with its sample, or from its folder."""

    names_files = True

    def read_views(
        self, cell: Any, clips: list[ClipPlan], context: fields.SampleContext
    ) -> list[Any]:
        path = context.path(cell)
        if files.is_folder(path):
            return super().read_views(cell, clips, context)
        content = layouts.read_json(path)
        masklets = content.get("masklet") if isinstance(content, dict) else None
        if not isinstance(masklets, list):
            raise MetadataError(f"{path}: expected an object with the array 'masklet'")
        by_frame = {_LABELLED_EVERY * number: entry for number, entry in enumerate(masklets)}
        try:
            return super().read_views(by_frame, clips, context)
        except MetadataError as error:
            raise MetadataError(f"{path}: {error}") from None
