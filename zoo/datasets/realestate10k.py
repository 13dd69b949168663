"""RealEstate10K."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from zoo import ClipPlan, MetadataError, Recipe, fields, layouts
from zoo.layouts import Download, Recognition
from zoo_kit import files, text

_NUMBERS = 19
_TIME, _INTRINSICS, _EXTRINSICS = 0, slice(1, 5), slice(7, 19)
_NO_FOLDER = "^$"


@layouts.options(clip=Recognition(num_frames=16, stride=4, target_fps=None))
def realestate10k(download: Download, clip: Recognition) -> Recipe:
    """Walks through houses, with the camera's intrinsics and pose in every frame.

    Only the cameras are published. Cut a video with a frame for each line of a clip's file, or save
    pictures under the lines' times, of which some may be absent. Clips are not mirrored by default.

    Layouts:
        cameras:  RealEstate10K/train/<clip>.txt and test/<clip>.txt, which is also val
        videos:   <clip>.mp4, often in video_clips/<youtube id>/; or <clip>/<microseconds>.png

    Sample:
        video       float32 (C, T, H, W): 16 frames at stride 4
        intrinsics  float32 (T, 3, 3), which projects into the output's pixels
        extrinsics  float32 (T, 3, 4), from world to camera, as written
        video_name  the clip

    Size: about 80,000 clips, of which nine in ten are in train.

    Credit: Tucker and Snavely, Google, for Zhou et al. (2018).

    Get the data: https://google.github.io/realestate10k/
    """
    split = "train" if download.split == "train" else "test"
    folder = download.annotation_folder(f"RealEstate10K/{split}", split)
    names = [name for name in folder.files() if name.endswith(".txt")] if folder else []
    if folder is None or not names:
        raise download.not_found(f"no {split}/<clip>.txt")
    stems = [files.stem(name) for name in names]
    # Folders are named by YouTube's ids, which may hold any word.
    table = download.videos([f"{stem}.mp4" for stem in stems], other_than=_NO_FOLDER)
    table["video_name"] = pd.Series(stems)
    table["intrinsics"] = folder.locate_all(names)
    return _from_rows({"table": table, "split": download}, clip)


@layouts.from_rows(realestate10k)
def _from_rows(stored: dict[str, Any], clip: Recognition) -> Recipe:
    cameras = {
        "intrinsics": _Intrinsics("intrinsics", normalized=True),
        "extrinsics": _Extrinsics("intrinsics"),
    }
    return clip.recipe(**{**stored, "flip": False}, fields=cameras)


@dataclass(frozen=True)
class _Intrinsics(fields.Intrinsics):
    names_files = True

    def read_views(
        self, cell: Any, clips: list[ClipPlan], context: fields.SampleContext
    ) -> list[Any]:
        cameras = _cameras(context.path(cell), clips[0])
        return super().read_views(cameras[:, _INTRINSICS], clips, context)


@dataclass(frozen=True)
class _Extrinsics(fields.Field):
    names_files = True

    def read_views(
        self, cell: Any, clips: list[ClipPlan], context: fields.SampleContext
    ) -> list[Any]:
        poses = _cameras(context.path(cell), clips[0])[:, _EXTRINSICS].reshape(-1, 3, 4)
        return [poses[clip.indices].astype(np.float32) for clip in clips]


def _cameras(path: str, clip: ClipPlan) -> NDArray[np.float64]:
    """Return the numbers of the line of each frame in the clip's file."""
    lines, count = _read(path), clip.info.num_frames
    if clip.info.frame_numbers is not None:
        line_at = {time: place for place, time in enumerate(lines[:, _TIME].tolist())}
        strays = [time for time in clip.info.frame_numbers if time not in line_at]
        if not strays:
            return lines[[line_at[time] for time in clip.info.frame_numbers]]
        # A whole folder whose pictures are merely counted goes in order, as a video does.
        is_counted = clip.info.frame_numbers[-1] <= count
        if not is_counted or count != len(lines):
            raise MetadataError(f"{path} has no line for the picture named {strays[0]}")
    if count != len(lines):
        raise MetadataError(f"{path} has {len(lines)} cameras, and the video has {count} frames")
    return lines


def _read(path: str) -> NDArray[np.float64]:
    rows: list[NDArray[np.float64]] = []
    for number, line in text.lines(text.read_text(path)):
        if not rows and "://" in line:
            continue  # The first line says where the video came from.
        try:
            row = np.array(line.split(), np.float64)
        except ValueError:
            row = np.empty(0)
        if len(row) != _NUMBERS or not np.isfinite(row).all():
            raise text.error(path, number, f"expected {_NUMBERS} numbers, not {line!r:.80}")
        rows.append(row)
    return np.reshape(rows, (-1, _NUMBERS))
