"""MOT17, and the datasets in its format: MOT20 and DanceTrack."""

import configparser
import math
import re
import zlib
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from zoo import ClipPlan, MetadataError, Recipe, fields, layouts, sampler
from zoo.layouts import Download, Folder, Recognition
from zoo_kit import files, text

_DETECTOR = re.compile(r"-(DPM|FRCNN|SDP)$")
_COLUMNS = ("frame", "id", "left", "top", "width", "height", "flag", "kind")
_NUMBER = r"[-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?"
_LINE = " ".join(f"(?P<{name}>{_NUMBER})" for name in _COLUMNS) + f"(?: {_NUMBER})*"


@layouts.options(clip=Recognition(num_frames=8, stride=1, target_fps=None))
def mot17(download: Download, clip: Recognition) -> Recipe:
    """Street scenes with a box and an id for each pedestrian. It also reads MOT20 and DanceTrack.

    MOT17 has each sequence three times, once for each detector, and one of those is kept. So are
    only the boxes that the benchmark scores, those of hidden people included.

    Layouts:
        frames:  MOT17/train/MOT17-09-SDP/img1/000001.jpg, with seqinfo.ini beside img1
        tracks:  MOT17/train/MOT17-09-SDP/gt/gt.txt; test/ has none, and only DanceTrack has val/

    Sample:
        video           float32 (C, T, H, W): 8 frames in a row; without augment, the first 8
        tracks          float32 (T, n, 4): x0, y0, x1, y1 of the n people in the clip
        tracks_ids      int64 (n,), ascending
        tracks_visible  bool (T, n): whether the frame has a box, of which the crop shows some
        video_name      the sequence, such as MOT17-09

    Size: 7 sequences in train and 7 in test; MOT20 has 4 and 4, and DanceTrack 40, 25 and 35.

    Credit: Milan et al. (2016) and Dendorfer et al. (2020); DanceTrack is by Sun et al. (2021).

    Get the data: https://motchallenge.net and https://github.com/DanceTrack/DanceTrack
    """
    split = download.split
    is_the_split = files.name(download.root.path) == split
    frames = download.root if is_the_split else Download(download.root).folder(split)
    if frames is None:
        hint = " (only DanceTrack has one)" if split == "val" else ""
        raise download.not_found(f"no folder {split}{hint}")
    labels = download.annotation_folder(split) or frames

    rows = []
    for name in frames.folders():
        sequence = frames / name
        if any(sequence.has(["seqinfo.ini", "img1"])):
            path, fps = _frames_and_rate(sequence)
            tracks = "" if split == "test" else labels.locate(f"{name}/gt/gt.txt")
            rows.append((path, _DETECTOR.sub("", name), tracks, fps, files.is_folder(path)))
    if not rows:
        raise download.not_found(f"no sequence with a seqinfo.ini in {split}")
    table = pd.DataFrame(rows, columns=["path", "video_name", "tracks", "_fps", "has_frames"])
    # People often keep the frames of only one of a sequence's three copies.
    kept = table.groupby("video_name", sort=False)["has_frames"].idxmax()
    table = table.loc[kept].drop(columns="has_frames").reset_index(drop=True)
    return _from_rows({"table": table, "split": download}, clip)


@layouts.from_rows(mot17)
def _from_rows(stored: dict[str, Any], clip: Recognition) -> Recipe:
    rates = dict(zip(stored["table"]["path"], stored["table"]["_fps"]))
    tracks = {"tracks": _GroundTruth("tracks")}
    recipe = clip.recipe(**stored, fields=tracks, folder_fps=partial(_rate_of, rates))
    if clip.stride is None or clip.target_fps or clip.clips > 1:
        return recipe
    if clip.is_random(recipe.facts["split"]):
        return recipe
    end = (clip.num_frames - 1) * clip.stride
    return replace(recipe, sampler=sampler("range", num_frames=clip.num_frames, start=0, end=end))


def _rate_of(rates: dict[str, float], folder: str) -> float:
    # Folders that only a user's fields name go by index, so any rate will do for those.
    return rates.get(folder, 30.0)


def _frames_and_rate(sequence: Folder) -> tuple[str, float]:
    path = sequence.locate("seqinfo.ini")
    parser = configparser.ConfigParser(interpolation=None, strict=False)
    try:
        parser.read_string(text.read_text(path), path)
        fps = float(parser.get("Sequence", "frameRate"))
    except MetadataError:
        raise
    except (configparser.Error, ValueError) as error:
        raise MetadataError(f"{path}: expected a [Sequence] with a frameRate ({error})") from None
    if not 0 < fps < math.inf:
        raise MetadataError(f"{path}: its frameRate, {fps:g}, is not a frame rate")
    return sequence.locate(parser.get("Sequence", "imDir", fallback="img1")), fps


@dataclass(frozen=True)
class _GroundTruth(fields.Tracks):
    """The tracks in a `gt.txt`."""

    names_files = True

    def read_views(
        self, cell: Any, clips: list[ClipPlan], context: fields.SampleContext
    ) -> list[Any]:
        if layouts.is_blank(cell):
            return super().read_views({}, clips, context)
        path = context.path(cell)
        frames, boxes = _scored_boxes(path, zlib.crc32(text.read_bytes(path)))
        numbers = clips[0].info.frame_numbers
        # A picture's name is its frame's number, so a lost picture shifts no boxes.
        if numbers is None or numbers[0] == 0:
            numbers = range(1, clips[0].info.num_frames + 1)
        entries = {}
        for index in np.unique([clip.indices for clip in clips]).tolist():
            start, stop = frames.searchsorted([numbers[index], numbers[index] + 1])
            entries[index] = boxes[start:stop]
        return super().read_views(entries, clips, context)


@lru_cache(maxsize=64)
def _scored_boxes(path: str, checksum: int) -> tuple[NDArray[Any], NDArray[Any]]:
    """Return the rising frame numbers, and the `[id, x0, y0, x1, y1]` of each.

    The checksum makes a file that has changed be parsed again.
    """
    table = layouts.read_lines(path, _LINE, "1,1,260,450,102,262,1,1,1")
    frames, ids = table.integers("frame").to_numpy(), table.integers("id").to_numpy()
    left, top, width, height, flag, kind = table.rows[list(_COLUMNS[2:])].to_numpy(float).T
    is_scored = (flag == 1) & (kind == 1)
    table.refuse(frames < 1, "frames count from 1")
    table.refuse(is_scored & ((width < 0) | (height < 0)), "the width or the height is negative")
    x0, y0 = left - 1, top - 1
    boxes = np.stack([ids, x0, y0, x0 + width, y0 + height], axis=1)[is_scored]
    order = frames[is_scored].argsort(kind="stable")
    return frames[is_scored][order], boxes[order]
