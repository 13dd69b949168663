"""THUMOS14."""

import math
from collections import defaultdict
from contextlib import suppress
from typing import Any

from zoo import MetadataError, Recipe, fields, layouts
from zoo.layouts import ClassMap, Download, Labels, Recognition
from zoo_kit.errors import warn

_LINE = r"(?P<video>\w+)(?:\.mp4)? (?P<start>\d+(?:\.\d*)?) (?P<end>\d+(?:\.\d*)?)"
_SUBSETS = {"val": "validation", "test": "test"}

_Actions = dict[str, list[tuple[float, float, int]]]
"""For each video, the start, the end and the class of its actions."""


@layouts.options(labels=Labels(), clip=Recognition(num_frames=32, stride=None, target_fps=None))
def thumos14(download: Download, labels: Labels, clip: Recognition) -> Recipe:
    """Untrimmed videos of sports, with the start and the end of each of 20 kinds of action.

    Layouts:
        videos:       video_validation_0000051.mp4 and video_test_0000004.mp4, often in videos/val/
                      and videos/test/
        annotations:  <Class>_val.txt and <Class>_test.txt, or else thumos14.json

    Sample:
        video            float32 (C, T, H, W): 32 frames spread over the video
        video_name       such as video_test_0000004
        segments         float32 (n, 2): the actions in the clip, in seconds from its first frame
        segments_labels  int64 (n,): their places among the sorted names of the classes

    Notes:
        - `train` is the validation videos, as is usual. A row is a video that has an action.
        - Detectors cut each video into windows, as with `window_seconds=32, window_hop=16`.
        - Segments marked `Ambiguous` are left out. Each `CliffDiving` is also a `Diving`.
        - 30 segments start after their video ends, and so are in no clip. 22 of them are in
          `video_test_0000270`, which many papers drop: `where="video_name != 'video_test_0000270'"`.
        - Folders of frames count as 30 a second, unless `folder_fps` gives their rate.

    Size: 200 videos with 3,007 segments for training, and 212 with 3,358 for both val and test.

    Credit: Jiang, Liu, Roshan Zamir, Toderici, Laptev, Shah and Sukthankar (2014).

    Get the data: https://www.crcv.ucf.edu/THUMOS14/
    """
    part = "val" if download.split == "train" else "test"
    names = ClassMap.in_package(__package__, "classes/thumos14.txt")
    lists = [f"{name}_{part}.txt" for name in names.names]
    path = download.file(*lists, "thumos14.json")
    if path.lower().endswith(".json"):
        actions = _in_json(path, _SUBSETS[part], names)
    else:
        paths = [download.find(name, beside=path) for name in lists]
        absent = [name for name, found in zip(lists, paths) if not found]
        if absent:  # People keep only some classes on purpose, as they keep only some videos.
            warn(f"{path} has no {', '.join(absent)} beside it, so those classes have no actions")
        actions = _in_lists(paths)
    if not actions:
        raise MetadataError(f"{path}: found no action in the {_SUBSETS[part]} videos")
    table = download.videos(f"videos/{part}/{video}.mp4" for video in actions)
    table["video_name"] = list(actions)
    table["label"] = [[label for _, _, label in each] for each in actions.values()]
    table, classes = labels.apply(download.root, table, names)
    segments: list[Any] = [
        [[start, end, label] for (start, end, _), label in zip(actions[video], ids)]
        for video, ids in zip(table["video_name"], table["label"])
    ]
    table = table.assign(segments=segments).rename(columns={"label": "segments_labels"})
    return _from_rows(
        {"table": table, "split": download, "classes": classes, "folder_fps": 30}, clip
    )


@layouts.from_rows(thumos14)
def _from_rows(stored: dict[str, Any], clip: Recognition) -> Recipe:
    return clip.recipe(**stored, fields={"segments": fields.Segments("segments")})


def _in_lists(paths: list[str | None]) -> _Actions:
    """Read the file of each class that has one. Videos go by name, and their actions by time."""
    actions = defaultdict(list)
    for label, path in enumerate(paths):
        if path:
            rows = layouts.read_lines(path, _LINE, "video_test_0000004 0.2 1.1")
            starts, ends = rows.parsed("start", float), rows.parsed("end", float)
            rows.refuse(ends < starts, "the action ends before it starts")
            for video, start, end in zip(rows.text("video"), starts, ends):
                actions[video].append((start, end, label))
    return {video: sorted(actions[video]) for video in sorted(actions)}


def _in_json(path: str, subset: str, names: ClassMap) -> _Actions:
    def parsed(entries: Any) -> list[tuple[float, float, int]]:
        if not isinstance(entries, list | None):
            raise ValueError(f"expected a list, not {entries!r:.80}")
        return list(filter(None, (_action(entry, names) for entry in entries or [])))

    videos = layouts.json_table(path, layouts.read_json(path), "database")
    actions = videos.parsed("annotations", parsed)
    is_chosen = (videos.text("subset").str.lower() == subset) & actions.map(bool)
    return dict(zip(videos.text("key")[is_chosen], actions[is_chosen]))


def _action(entry: Any, names: ClassMap) -> tuple[float, float, int] | None:
    match entry:
        case {"label": "Ambiguous"}:
            return None
        case {"label": str(name), "segment": [start, end]}:
            label = names.id_of(name)
            if label is None:
                raise ValueError(f"{name!r} is none of the 20 classes")
            with suppress(TypeError, ValueError):
                if float(start) <= float(end) < math.inf:
                    return float(start), float(end), label
    raise ValueError(f"expected a label, and a segment of start and end, not {entry!r:.80}")
