"""MVBench."""

from collections import defaultdict
from contextlib import suppress
from typing import Annotated, Any

import pandas as pd

from zoo import DecodeError, OptionError, Recipe, layouts
from zoo.layouts import Chat, Download, Folder, Table
from zoo_kit import files
from zoo_kit.files import PathLike

from . import _questions
from ._questions import Annotations, WithSubtitles

_TASKS = {
    "star/Charades_v1_480": "action_sequence action_prediction object_interaction",
    "sta/sta_video": "action_localization",
    "tvqa/frames_fps3_hq": "episodic_reasoning",
    "clevrer/video_validation": (
        "counterfactual_inference moving_attribute moving_count moving_direction object_existence"
    ),
    "perception/videos": "action_count character_order object_shuffle state_change",
    "ssv2_video": "action_antonym",
    "Moments_in_Time_Raw/videos": "fine_grained_action",
    "nturgbd": "fine_grained_pose",
    "FunQA_test/test": "unexpected_action",
    "scene_qa/video": "scene_transition",
    "vlnqa": "egocentric_navigation",
}
_FOLDERS = {task: folder for folder, tasks in _TASKS.items() for task in tasks.split()}
_UNCUT = ("star/Charades_v1_480", "sta/sta_video", "tvqa/frames_fps3_hq")
_CONVERTED = {
    "star/Charades_v1_480": "star/Charades_segment",
    "sta/sta_video": "sta/sta_video_segment",
    "tvqa/frames_fps3_hq": "tvqa/video_fps3_hq_segment",
    "ssv2_video": "ssv2_video_mp4",
    "nturgbd": "nturgbd_convert",
}
"""The folders that the Hub's revision `video` has in their place. Its videos are already cut."""
_SOURCES = {folder.partition("/")[0] for folder in (*_TASKS, *_CONVERTED.values())}
_SOURCE_DEPTH, _FRAME_RATE = 6, 3


@layouts.options(chat=Chat())
def mvbench(
    root: PathLike,
    chat: Chat,
    split: Annotated[str, "test, or val for the same"] = "test",
    annotations: Annotations = None,
    subtitles: WithSubtitles = False,
) -> Recipe:
    """Twenty tasks that no single frame can solve, on videos from eleven other datasets.

    Layouts:
        videos:       video/star/Charades_v1_480/<name>.mp4, video/clevrer/video_validation/<name>.mp4
                      and so on, also in video/data0613/, or the zips that hold them
        or else:      star/Charades_segment/<name>.mp4 and so on, from the Hub's revision "video"
        annotations:  json/<task>.json

    Sample:
        messages     a user's turn with the video, the question and its options
        videos       a list of one uint8 (T, C, H, W), with timestamps and video_metadata as in chat
        question_id  <task>_<n>, from 0
        question     its text
        options      a list, without letters
        answer       a letter
        task         such as action_count

    Notes:
        - A task with no JSON file is skipped. `annotations=` may name one task's file.
        - A video is found only in its task's folder, with any extension, since the sources share names.
          `nturgbd`, for `fine_grained_pose`, is a separate download.
        - Five tasks ask about a segment, from `start` to `end`. In the revision `video` it is already cut.
        - Only `episodic_reasoning` has subtitles. They have no times, so `subtitles=True` gives them all.

    Size: 20 tasks of 200 questions.

    Credit: Li et al. (2023), OpenGVLab, from the annotations of the eleven datasets.

    Get the data: https://huggingface.co/datasets/OpenGVLab/MVBench
    """
    download = _questions.evaluation(root, split, annotations)
    finder, tables, videos = _Finder(download.root), [], []
    for task, path in _task_files(download, annotations).items():
        rows = layouts.json_table(path, layouts.read_json(path))
        tables.append(_task_questions(task, rows))
        videos.append(_task_videos(_FOLDERS[task], rows, finder))
    if not finder.sources:
        download.videos([])  # It raises an error if there are archives to unpack or to join.
    table, parts = (pd.concat(x, ignore_index=True) for x in (tables, videos))
    return _questions.recipe(chat, download, table, parts, subtitles)


def _task_files(download: Download, annotations: PathLike | None) -> dict[str, str]:
    """Return the file of each task that has one, in the order of their names."""
    names = {task: (f"json/{task}.json", f"{task}.json") for task in sorted(_FOLDERS)}
    if annotations is not None and str(annotations).lower().endswith(".json"):
        path = download.file()
        task = files.stem(path).lower()
        if task not in names:
            raise OptionError(f"{path} must be named for its task, one of: {', '.join(names)}")
        return {task: path}
    found = {task: download.find(*names[task]) for task in names}
    if not any(found.values()):
        raise download.not_found("no json/<task>.json, such as action_count.json")
    return {task: path for task, path in found.items() if path}


def _task_questions(task: str, rows: Table) -> pd.DataFrame:
    options = rows.captions("candidates").tolist()
    answers = list(map(_position, rows.column("answer"), options))
    ids = [f"{task}_{number}" for number in range(len(rows))]
    table = _questions.questions(rows, ids, options, answers).assign(task=task)
    texts = rows.column("subtitle").fillna("") if rows.find("subtitle") else [""] * len(rows)
    table["_lines"] = [[x.strip() for x in text.splitlines() if x.strip()] for text in texts]
    return table


def _position(answer: Any, options: list[str]) -> int:
    """Return the option that has the answer's text; if none has, a position after the last."""
    if layouts.is_blank(answer):
        return -1
    wanted = str(answer)
    if wanted in options:
        return options.index(wanted)
    return [*map(str.strip, options), wanted.strip()].index(wanted.strip())


def _task_videos(folder: str, rows: Table, finder: "_Finder") -> pd.DataFrame:
    columns = ["start", "end"] if folder in _UNCUT else []
    times = layouts.time_ranges(Table(rows.path, rows.rows.filter(columns)))
    segments = [None] * len(rows) if times is None else times.tolist()
    videos = []
    for name, segment in zip(rows.text("video"), segments):
        path = finder.find(folder, name)
        if not path and folder in _CONVERTED:
            path = finder.find(_CONVERTED[folder], name)
            if path:
                segment = None
        path = path or f"video/{folder}/{name}"
        video: dict[str, Any] = {"path": path, "video_id": files.stem(name)}
        if segment:
            video["video_start"], video["video_end"] = segment
        if folder.startswith("tvqa") and not layouts.videos([path]):
            video["sample_fps"] = _FRAME_RATE
        videos.append(video)
    return pd.DataFrame(videos)


class _Finder:
    """Finds a video by its path in one source's folder, where `Download` would go by its stem."""

    def __init__(self, root: Folder) -> None:
        self._root = root
        self._clips: dict[str, dict[str, str]] = {}
        self.sources = self._find_sources()
        """By name, the folders of each source from the best to the worst, relative to the root."""

    def find(self, folder: str, name: str) -> str | None:
        source, *inner, last = f"{folder}/{name}".split("/")
        stem = files.stem(last) if layouts.videos([last]) else last
        for home in self.sources.get(source, ()):
            place = "/".join([home, *inner])
            clips = self._clips_in(place)
            found = clips.get(last) or clips.get(stem)
            if found:
                return f"{place}/{found}"
        return None

    def _clips_in(self, place: str) -> dict[str, str]:
        """Return a folder's videos by name and by stem, and its folders of frames."""
        if place not in self._clips:
            folder = self._root / place
            folders, names = files.listing(folder.path) if folder.exists() else ([], [])
            videos = layouts.videos(names)
            clips = {name: name for name in (*folders, *videos)}
            self._clips[place] = clips | {files.stem(name): name for name in reversed(videos)}
        return self._clips[place]

    def _find_sources(self) -> dict[str, list[str]]:
        found, level = defaultdict(list), [""]
        for _ in range(_SOURCE_DEPTH):
            below = []
            for path in (prefix + name for prefix in level for name in self._inside(prefix)):
                name = path.rpartition("/")[2]
                # An archive may hold its source's folder, or only what is in that.
                source = files.stem(name) if files.is_archive(name) else name
                if source in _SOURCES:
                    found[source].append(path)
                if name not in _SOURCES:
                    below.append(f"{path}/")
            level = below
        return {source: sorted(paths, key=_rank) for source, paths in found.items()}

    def _inside(self, prefix: str) -> list[str]:
        """Return the folders and the archives in a folder. Half a zip or `lost+found` has none."""
        with suppress(PermissionError, DecodeError):
            folders, names = files.listing(self._root.locate(prefix.rstrip("/") or "."))
            return [*folders, *filter(files.is_archive, names)]
        return []


def _rank(path: str) -> tuple[bool, bool]:
    """`data0613` only fills gaps, and what is unpacked comes before an archive."""
    return "data0613" in path, any(map(files.is_archive, path.split("/")))


layouts.from_rows(mvbench)(_questions.from_rows)
