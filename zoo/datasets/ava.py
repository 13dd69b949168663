"""AVA Actions."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from zoo import ClipPlan, OptionError, Recipe, Row, fields, layouts, sampler
from zoo.layouts import ClassMap, Download, Recognition
from zoo_kit import files

from ._ava_keyframes import ACTIONS, keyframes

_CUT_AT = 900
"""The second of a film at which its 15 minutes start."""


@layouts.options(clip=Recognition(num_frames=32, stride=2))
def ava(download: Download, clip: Recognition) -> Recipe:
    """Fifteen minutes of each of 430 films, with every person's box and actions once a second.

    Layouts:
        videos:       videos/<id>.mp4, .mkv or .webm (whole films), or videos_15min/
        frames:       frames/<id>/<id>_000001.jpg or rawframes/<id>/img_00001.jpg, 30 a second
        annotations:  annotations/ava_train_v2.2.csv, ava_val_v2.2.csv, ava_test_v2.2.txt; or v2.1

    Sample:
        video      float32 (C, T, H, W): 32 frames at stride 2, with the keyframe at T // 2
        boxes      float32 (N, 4), as x0, y0, x1, y1 in the output's pixels; N is 0 in test
        label      float32 (N, 80), with action a in column a - 1
        video_id   the film's
        timestamp  the keyframe's second in the film, from 902 to 1798

    Notes:
        - A clip needs a `stride`, and takes no `clips`, `minus_interval` or windows.
        - A video counts as cut at second 900 if `15min` is in a folder's name below root.
        - The keyframes in `ava_<split>_excluded_timestamps_v2.2.csv` are left out.
        - A box that the crop leaves out stays, with no area, so that `label` stays in step.

    Size: 235, 64 and 131 films in train, val and test, with up to 897 keyframes each.

    Credit: Gu et al. (2018), Google Research, with labels from its annotators.

    Get the data: https://github.com/cvdfoundation/ava-dataset
    """
    if "15min" in files.name(download.root.path) and layouts.videos(download.root.files()):
        raise OptionError(f"root must be above {download.root}, whose name says that films are cut")
    rows = keyframes(download)
    table = download.videos("videos/" + rows["video_id"] + ".mp4").join(rows)
    videos = layouts.videos(table["path"].unique())
    is_whole = table["path"].isin([x for x in videos if "15min" not in x.rpartition("/")[0]])
    table["_seconds"] = table["timestamp"].where(is_whole, table["timestamp"] - _CUT_AT)
    classes = ClassMap.in_package(__package__, "classes/ava.txt").names
    return _from_rows({"table": table, "split": download, "classes": classes}, clip)


@layouts.from_rows(ava)
def _from_rows(stored: dict[str, Any], clip: Recognition) -> Recipe:
    if clip.stride is None or clip.clips > 1 or clip.minus_interval:
        cause = "it needs a stride, and takes neither clips nor minus_interval"
        raise OptionError(f"a clip of ava is centred on its keyframe: {cause}")
    fps = clip.target_fps / clip.stride
    return clip.recipe(
        **stored,
        sampler=sampler("steady", num_frames=clip.num_frames, fps=fps, random=False),
        timing=_Centred(clip.num_frames, fps),
        fields={"boxes": fields.Boxes("boxes", normalized=True), "label": _label},
    )


@dataclass(frozen=True)
class _Centred:
    count: int
    fps: float

    def __call__(self, row: Mapping[str, Any], column: str) -> tuple[Any, tuple[float, float]]:
        times = row["_seconds"] + (np.arange(self.count) - self.count // 2) / self.fps
        return times, (times[0], times[-1] + 1 / self.fps)


def _label(row: Row, clip: ClipPlan) -> Any:
    label = np.zeros((len(row["_actions"]), ACTIONS), np.float32)
    for marks, actions in zip(label, row["_actions"]):
        marks[actions] = 1
    return label
