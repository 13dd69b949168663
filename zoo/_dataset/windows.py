"""Turns each row into windows, each of which is a row with a `frame_range`."""

import math
from dataclasses import replace

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from zoo._clip.plan import (
    SAME_TIME,
    Cut,
    FileFacts,
    end_of,
    frame_ranges,
    require_rate,
    row_frames,
    snapped,
)
from zoo._dataset.dataset import SOURCE_ROW, Dataset
from zoo._request.request import Common
from zoo._rows.ids import WINDOW_SECONDS
from zoo._rows.probe import file_of, probe
from zoo_core import DecodeError, MetadataError, OptionError, VideoInfo
from zoo_kit.errors import is_unreachable, warn

WINDOW = "window"
_MOST_FOR_EACH_FRAME = 100

Windows = NDArray[np.float64]
"""`(windows, 4)`: the first frame of each, the one after its last, and its start and end in seconds."""
_ONE_FRAME = np.array([[0, 1, 0, math.inf]])


def as_windows(dataset: Dataset, common: Common) -> Dataset:
    """Cut rows into windows. A row with no video stays, and a bad one is dropped or raised."""
    name, rows, builder = dataset.name, dataset.rows, dataset.builder
    firsts = [next(iter(builder.clip_files(rows[n])), "") for n in range(len(rows))]
    facts = probe(builder.pipeline.opener, [path for path in dict.fromkeys(firsts) if path])
    ranges: list[Windows] = []
    errors, file = [], None
    for number, path in enumerate(firsts):
        try:
            found = facts.get(path)
            if isinstance(found, DecodeError):
                raise found
            if found is None:
                ranges.append(_ONE_FRAME)
                continue
            if file is None or file.path != path:
                file = file_of(path, found)
            cut = builder.cut_of(rows[number])
            if common.window_seconds or cut.seconds:
                require_rate(file, builder.pipeline.opener.folder_fps)
            with rows.blaming(number):
                ranges.append(_windows(file, cut.for_file(file.info), common))
        except (DecodeError, MetadataError) as error:
            errors.append(error)
            if common.on_error == "raise" or len(errors) == len(rows) or is_unreachable(error):
                raise
            ranges.append(np.empty((0, 4)))
    if errors:
        warn(f"{name}: {len(errors):,} row(s) give no windows and are dropped: {errors[0]}")
    sources = np.repeat(np.arange(len(rows)), np.array([len(x) for x in ranges], np.int64))
    frames, seconds = np.hsplit(np.concatenate([np.empty((0, 4)), *ranges]), 2)
    pairs = {"frame_range": frames.astype(np.int64)}
    time_column = None
    if common.window_seconds:
        time_column = WINDOW_SECONDS
        pairs[time_column] = seconds
    if WINDOW not in (*rows.names, *builder.keys):  # The user's own key of that name stays.
        pairs[WINDOW] = np.nan_to_num(seconds, posinf=0)
        builder = replace(builder, lists_as_tensors=(WINDOW,))
    columns = {key: pa.FixedSizeListArray.from_arrays(x.ravel(), 2) for key, x in pairs.items()}
    rows = rows.take(sources).with_columns({**columns, SOURCE_ROW: pa.array(sources)})
    keys = builder.passed_through | {key: key for key in (SOURCE_ROW, *builder.lists_as_tensors)}
    builder = replace(builder, passed_through=keys, time_column=time_column)
    builder = replace(builder, may_be_cut=False, first_frame_number=None)
    return replace(dataset, rows=rows, builder=builder, before_windows=dataset)


def _windows(file: FileFacts, cut: Cut, common: Common) -> Windows:
    if file.is_still:
        return _ONE_FRAME
    frames = row_frames(file.path, file.info, cut)
    if common.window_seconds:
        hop = common.window_hop or common.window_seconds
        return _in_seconds(file.info, frames, cut, common.window_seconds, hop)
    length = min(common.window_frames or 1, len(frames))
    starts = np.arange(frames.start, frames.stop - length + 1, int(common.window_hop or length))
    starts = np.union1d(starts, [frames.stop - length])
    ranges = np.stack([starts, starts + length], axis=1)
    return np.hstack([ranges, np.append(file.info.timestamps, file.info.duration)[ranges]])


def _in_seconds(info: VideoInfo, frames: range, cut: Cut, length: float, hop: float) -> Windows:
    times = info.timestamps[frames.start : frames.stop]
    start, end = float(times[0]), end_of(info, frames[-1])
    if cut.seconds and cut.frames is None:
        start, end = snapped(info, cut.seconds).tolist()
        end = min(end, info.duration)
    count = math.floor((end - start - length + SAME_TIME) / hop) + 1
    if count < 1:
        return np.array([[frames.start, frames.stop, start, end]])
    if count > _MOST_FOR_EACH_FRAME * len(frames) + 10_000:
        raise OptionError(f"a hop of {hop:g} s gives {count:,} windows of {len(frames):,} frames")
    starts = start + hop * np.arange(count)
    if times[-1] >= snapped(info, starts[-1] + length):
        starts = np.append(starts, end - length)
    seconds = np.stack([starts, starts + length], 1)
    return np.hstack([frame_ranges(info, seconds), seconds])
