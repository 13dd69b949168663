"""QVHighlights."""

from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from zoo import ClipPlan, Recipe, fields, layouts
from zoo.layouts import Captioned, Download, Table

_UNIT_SECONDS, _RATERS = 2, 3
_ROUNDING = 1e-6
"""A frame at the very start of a unit must not fall into the one before."""


@layouts.options(clip=Captioned(num_frames=32, stride=None))
def qvhighlights(download: Download, clip: Captioned) -> Recipe:
    """Queries on 150-second parts of vlogs and news, with the moments that match and their saliency.

    Layouts:
        videos:       <youtube id>_<start>_<end>.mp4, already cut, often in videos/
        annotations:  highlight_train_release.jsonl, and likewise for val and test;
                      highlight_test_with_gt.jsonl wins, if it is there

    Sample:
        video            float32 (C, T, H, W), in [-1, 1]: 32 frames spread over the video
        caption          the query
        qid              its id, as text
        video_name       such as NUsG9BgSes0_210.0_360.0
        segments         float32 (n, 2): the moments in the clip, in seconds from its first frame
        segments_labels  int64 (n,), all 0
        saliency         float32 (T, 3): three people's marks, from 0 to 4, of each frame's two
                         seconds; -1 where there are none

    Notes:
        - A clip's first frame is not the video's. With `timestamps=True`, add the first timestamp to a
          predicted moment before you score it against the official windows.
        - Without `highlight_test_with_gt.jsonl`, `test` has no segments, and all its marks are -1.

    Size: 7,218, 1,550 and 1,542 queries in train, val and test.

    Credit: Lei, Berg and Bansal (2021), UNC Chapel Hill, with queries and marks from crowd workers.

    Get the data: https://github.com/jayleicn/moment_detr
    """
    answered = ["highlight_test_with_gt.jsonl"] if download.split == "test" else []
    rows = Table.read(download.file(*answered, f"highlight_{download.split}_release.jsonl"))
    rows.require_rows()
    names = rows.text("vid")
    table = download.videos("videos/" + names + ".mp4")
    qids = rows.text("qid").str.removesuffix(".0")
    table = table.assign(caption=rows.captions("query"), qid=qids, video_name=names)
    layouts.warn_of_empty(table["caption"], rows.path)

    needed = download.split != "test" or bool(rows.find("relevant_windows"))
    windows = _lists(rows, "relevant_windows", 2, needed)
    rows.refuse([(x[:, 1] < x[:, 0]).any() for x in windows], "a window ends before it starts")
    segments: list[Any] = [[[*window, 0] for window in each.tolist()] for each in windows]
    table["segments"] = segments
    units = _lists(rows, "relevant_clip_ids", 1, needed)
    marks = _lists(rows, "saliency_scores", _RATERS, needed)
    differ = [len(x) != len(y) for x, y in zip(units, marks)]
    rows.refuse(differ, "each of relevant_clip_ids needs one entry in saliency_scores")
    table["saliency"] = [np.hstack(pair).tolist() for pair in zip(units, marks)]

    # Several videos are cut from one on YouTube.
    theirs = rows.rows.assign(source_video=names.str.replace(r"(_[\d.]+){2}$", "", regex=True))
    stored = {"table": table, "split": download, "user_table": theirs, "split_by": "source_video"}
    return _from_rows(stored, clip)


@layouts.from_rows(qvhighlights)
def _from_rows(stored: dict[str, Any], clip: Captioned) -> Recipe:
    aligned = {"segments": fields.Segments("segments"), "saliency": _Saliency("saliency")}
    return clip.recipe(**stored, fields=aligned)


class _Saliency(fields.Field):
    """A list of units, each with its number and its marks. It gives the marks of each frame."""

    def read(self, cell: Any, clip: ClipPlan, context: fields.SampleContext) -> Any:
        marks = {unit: scores for unit, *scores in cell}
        units = (clip.timestamps + _ROUNDING) // _UNIT_SECONDS
        return np.array([marks.get(unit, [-1] * _RATERS) for unit in units.tolist()], np.float32)


def _lists(rows: Table, column: str, width: int, needed: bool) -> list[NDArray[np.float64]]:
    """Return each cell of a column as `(n, width)`. They are empty where the answers are withheld."""
    if not needed:
        return [np.empty((0, width))] * len(rows)
    return rows.parsed(column, partial(_numbers, width)).tolist()


def _numbers(width: int, cell: Any) -> NDArray[np.float64]:
    with suppress(TypeError, ValueError):
        numbers = np.array(cell, np.float64).reshape(len(cell), width)
        if np.isfinite(numbers).all():
            return numbers
    raise ValueError(f"expected a list with {width} number(s) in each entry, not {cell!r:.80}")
