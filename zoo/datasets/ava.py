"""AVA Actions."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from zoo import ClipPlan, OptionError, Recipe, Row, fields, layouts, sampler
from zoo.layouts import ClassMap, Download, Recognition, Table
from zoo_kit import files

_ACTIONS = 80
_KEY, _CORNERS = ["video_id", "timestamp"], ["x0", "y0", "x1", "y1"]
_ID = r"(?P<video_id>[^\s,;|]+)"
_SECOND = r"(?P<timestamp>\d{1,6})"
_BOX = " ".join(rf"(?P<{name}>-?\d+(?:\.\d+)?(?:e-\d+)?)" for name in _CORNERS)
_PERSON_OR_SCORE = r"[\d.]+(?:e-\d+)?"
# A detector's box has an empty action, or -1, and then a score.
_ACTION = rf"[,;\t]{{2}}{_PERSON_OR_SCORE}|(?: -1| (?P<action>\d{{1,6}}))(?: {_PERSON_OR_SCORE})?"
_LINE = rf"{_ID} {_SECOND}(?: {_BOX}(?:{_ACTION}))?"
_SECONDS = range(902, 1799)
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
        - Folders of frames start at second 900 too. If any keyframe is earlier, all start at 0.
        - The keyframes in `ava_<split>_excluded_timestamps_v2.2.csv` are dropped.
        - `annotations=` may name a detector's boxes, whose action is empty. Their labels are all 0.
        - A box outside the crop stays, with no area, so that the rows of `label` still match.

    Size: 235, 64 and 131 films in train, val and test, with up to 897 keyframes each.

    Credit: Gu et al. (2018), Google Research, with labels from its annotators.

    Get the data: https://github.com/cvdfoundation/ava-dataset
    """
    if "15min" in files.name(download.root.path) and layouts.videos(download.root.files()):
        raise OptionError(f"root must be above {download.root}, whose name says that films are cut")
    rows = _keyframes(download)
    table = download.videos("videos/" + rows["video_id"] + ".mp4").join(rows)
    videos = layouts.videos(table["path"].unique())
    is_whole = table["path"].isin([x for x in videos if "15min" not in x.rpartition("/")[0]])
    # A keyframe before second 900 shows that these are other videos, which were never cut.
    is_whole |= table["timestamp"].min() < _CUT_AT
    table["_seconds"] = table["timestamp"].where(is_whole, table["timestamp"] - _CUT_AT)
    classes = ClassMap.in_package(__package__, "classes/ava.txt").names
    return _from_rows({"table": table, "split": download, "classes": classes}, clip)


@layouts.from_rows(ava)
def _from_rows(stored: dict[str, Any], clip: Recognition) -> Recipe:
    if clip.stride is None or clip.target_fps is None or clip.clips > 1 or clip.minus_interval:
        cause = "it needs a stride and a target_fps, and takes neither clips nor minus_interval"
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
    label = np.zeros((len(row["_actions"]), _ACTIONS), np.float32)
    for marks, actions in zip(label, row["_actions"]):
        marks[[action for action in actions if action >= 0]] = 1  # A detector's box has -1.
    return label


def _keyframes(download: Download) -> pd.DataFrame:
    """Return a row for each keyframe, with its `boxes` and their `_actions`, counted from 0."""
    split = download.split
    ending = "txt" if split == "test" else "csv"
    path = download.file(f"ava_{split}_v2.2.{ending}", f"ava_{split}_v2.1.{ending}")
    version = "v2.1" if path.lower().endswith(f"v2.1.{ending}") else "v2.2"
    if split == "test":
        times = download.find(f"ava_included_timestamps_{version}.txt", beside=path)
        table = _every_second(layouts.read_lines(path, _ID, "1j20qq1JyX4"), times)
    else:
        table = _labelled(layouts.read_lines(path, _LINE, "1j20qq1JyX4,0902,0.1,0.1,0.7,0.9,12,0"))
    excluded = download.find(f"ava_{split}_excluded_timestamps_{version}.csv", beside=path)
    if excluded:
        pairs = layouts.read_lines(excluded, f"{_ID} {_SECOND}", "5BDj0ow5hnA,1038").rows
        left_out = pd.MultiIndex.from_frame(pairs.astype({"timestamp": "int64"}))
        table = table[~pd.MultiIndex.from_frame(table[_KEY]).isin(left_out)]
    return table


def _every_second(films: Table, times: str | None) -> pd.DataFrame:
    ids = films.text("video_id")
    listed = layouts.read_lines(times, _SECOND, "0902") if times else None
    seconds = _SECONDS if listed is None else listed.integers("timestamp")
    return _without_boxes(pd.MultiIndex.from_product([ids, seconds], names=_KEY).to_frame(False))


def _labelled(lines: Table) -> pd.DataFrame:
    """Group the lines by keyframe. A line with no box is a keyframe in which there is nobody."""
    is_bare = lines.rows["x0"] == ""
    table = _merged(Table(lines.path, lines.rows[~is_bare]))
    if not is_bare.any():
        return table
    bare = _without_boxes(lines.rows.loc[is_bare, _KEY].astype({"timestamp": "int64"}))
    return pd.concat([table, bare]).drop_duplicates(_KEY).sort_index()


def _without_boxes(keys: pd.DataFrame) -> pd.DataFrame:
    kinds = {"boxes": pa.list_(pa.float64(), 4), "_actions": pa.list_(pa.int64())}
    empty = {k: pa.repeat(pa.scalar([], pa.list_(x)), len(keys)) for k, x in kinds.items()}
    return keys.assign(**{k: pd.arrays.ArrowExtensionArray(x) for k, x in empty.items()})


def _merged(table: Table) -> pd.DataFrame:
    """Merge the lines of each box and each keyframe, in the order of their first lines."""
    table.require_rows()
    has_action = table.rows["action"] != ""
    cells = table.rows.assign(action=table.rows["action"].where(has_action, "0"))
    numbers = {x: np.asarray(pa.array(cells[x]).cast(pa.float64())) for x in cells.columns[1:]}
    lines = cells.assign(**numbers).astype({"timestamp": "int64", "action": "int64"})
    is_unknown = has_action & ~lines["action"].between(1, _ACTIONS)
    table.refuse(is_unknown, f"an action is from 1 to {_ACTIONS}", lines["action"])
    table.refuse(
        (lines[_CORNERS] > 2).any(axis=1), "a box is in shares of the width and the height"
    )
    lines["key"] = lines.groupby(_KEY, sort=False).ngroup()
    lines["box"] = lines.groupby(["key", *_CORNERS], sort=False).ngroup()
    lines = lines.sort_values(["key", "box"])
    starts_a_box = ~lines["box"].duplicated()
    boxes = lines[starts_a_box]
    starts_a_key = ~boxes["key"].duplicated()
    corners = pa.FixedSizeListArray.from_arrays(boxes[_CORNERS].to_numpy().ravel(), 4)
    actions = _lists(pa.array(lines["action"] - 1), starts_a_box)
    nested = {"boxes": corners, "_actions": actions}
    lists = {k: pd.arrays.ArrowExtensionArray(_lists(x, starts_a_key)) for k, x in nested.items()}
    return boxes.loc[starts_a_key, _KEY].assign(**lists)


def _lists(items: pa.Array, starts_a_list: "pd.Series[Any]") -> pa.Array:
    return pa.ListArray.from_arrays(np.append(np.flatnonzero(starts_a_list), len(items)), items)
