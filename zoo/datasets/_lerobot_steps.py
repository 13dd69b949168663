"""Reads the steps of a LeRobot dataset into flat arrays, and gives a sample those that it needs."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import torch
from numpy.typing import NDArray

from zoo import MetadataError, OptionError, Row, VideoInfo
from zoo_kit import check, files, parquet
from zoo_kit.tables import TEXT

from ._lerobot_meta import CHOOSE, Meta

Arrays = dict[str, NDArray[Any]]
Numbers = NDArray[np.int64]

_TOLERANCE_SECONDS = 1e-4
_TOLERANCE_STEPS = 0.25
"""How far a row's time may be from that of its frame."""
_NOW = np.zeros(1, np.int64)
_LARGEST_GROUP = 32


def steps_of(
    meta: Meta, cameras: list[str], offsets: Mapping[str, Sequence[float]] | None
) -> dict[str, Numbers]:
    """Convert the option `offsets` from seconds to rows."""
    if not isinstance(offsets, Mapping | None):
        raise OptionError(f"offsets must be as {{'action': [0, 0.1]}}, not {offsets!r}")
    steps = {}
    for key, given in (offsets or {}).items():
        check.choice("key of offsets", key, [*cameras, *meta.numbers])
        items = given.tolist() if hasattr(given, "tolist") else given
        if not isinstance(items, list | tuple | range) or not items:
            raise OptionError(f"the offsets of {key!r} must be a list of seconds, not {given!r}")
        seconds = np.array(
            [check.number(f"an offset of {key!r}", x, least=-1e9, most=1e9) for x in items]
        )
        steps[key] = np.rint(seconds * meta.fps).astype(np.int64)
        uneven = seconds[np.abs(seconds - steps[key] / meta.fps) > _TOLERANCE_SECONDS]
        if len(uneven):
            raise OptionError(
                f"the offset {uneven[0]:g} of {key!r} is not a whole number of rows, which are "
                f"1/{meta.fps:g} s apart"
            )
    return steps


@dataclass(frozen=True, eq=False, repr=False)
class Steps:
    """Adds the features at a row's offsets, for the recipe's `finish`.

    It holds every step, so a row's neighbours are there whichever rows are selected.
    """

    features: dict[str, torch.Tensor]
    """These are tensors, because torch gives tensors to spawned workers in shared memory."""
    episodes: Numbers
    """For each episode, its first `_row` and the one after its last."""
    segments: Arrays
    """For each video, the seconds at which each episode starts and ends in its file."""
    steps: dict[str, Numbers]
    fps: float

    def renamed(self, new: Callable[[str], str]) -> "Steps":
        return replace(
            self,
            features={new(key): x for key, x in self.features.items()},
            segments={new(key): x for key, x in self.segments.items()},
            steps={new(key): x for key, x in self.steps.items()},
        )

    def __call__(self, sample: dict[str, Any], row: Row, rng: np.random.Generator) -> Any:
        if row["_row"] < 0:
            raise MetadataError(f"{row['path']}: the file does not exist")
        sample = {key: value for key, value in sample.items() if key not in ("_row", "_episode")}
        for key, values in self.features.items():
            rows = self._rows(row, key) if key in self.steps else row["_row"]
            sample[key] = torch.from_numpy(np.array(values.numpy()[rows]))
        for key, steps in self.steps.items():
            sample[f"{key}_is_pad"] = torch.from_numpy(self._rows(row, key) != row["_row"] + steps)
        return sample

    def timing(self, row: Mapping[str, Any], camera: str) -> Any:
        if camera not in self.segments or row["_row"] < 0:
            return [0], (0, math.inf)
        cells = {key: row[key] for key in (camera, "episode_index", "_row", "_episode")}
        return partial(self._times, cells, camera)

    def _times(
        self, row: Mapping[str, Any], camera: str, info: VideoInfo
    ) -> tuple[NDArray[np.float64], tuple[float, float]]:
        """Return the times of the row's frames, and the segment from its own to its episode's last."""
        first, _ = self.episodes[row["_episode"]]
        frames, times = self._frames(row, camera, info), info.timestamps
        steps = np.append(self._rows(row, camera), row["_row"]) - first
        if steps.max() >= len(frames):
            start, _ = self.segments[camera][row["_episode"]]
            seconds = start + float(self.features["timestamp"][first + steps.max()])
            raise MetadataError(
                f"{row[camera]}: its row is at {seconds:.3f} s, and the episode "
                f"{row['episode_index']} has frames for only its first {len(frames):,} rows"
            )
        own, last = frames[steps[-1]], frames[-1]
        after = times[last + 1] if last + 1 < len(times) else info.duration
        segment = (times[max(own - 1, 0)] + times[own]) / 2, (times[last] + after) / 2
        return times[frames[steps[:-1]]], segment

    def _frames(self, row: Mapping[str, Any], camera: str, info: VideoInfo) -> Numbers:
        """Return the frame of each row of the episode, as far as its video goes.

        LeRobot writes a frame for each row, whatever the row's timestamp is. Where the counts
        differ, each timestamp must be that of a frame, and no two rows may share one.
        """
        (start, end), times = self.segments[camera][row["_episode"]], info.timestamps
        seconds = self.features["timestamp"].numpy()[slice(*self.episodes[row["_episode"]])]
        tolerance = _TOLERANCE_STEPS / self.fps
        margin = 0.5 / info.fps
        first, stop = times.searchsorted([start - margin, end - margin])
        if first == stop:
            return np.arange(0)
        if stop - first == len(seconds) and abs(times[first] - start) <= tolerance:
            return np.arange(first, stop)
        wanted = start + seconds.astype(np.float64)
        if wanted[-1] > times[stop - 1] + tolerance:
            # Only a video that was cut short explains this, and then no frame is skipped.
            frames = np.arange(first, stop)[: len(wanted)]
        else:
            frames = info.nearest(wanted).clip(first, stop - 1)
        is_on_time = np.abs(times[frames] - wanted[: len(frames)]) <= tolerance
        if not (is_on_time.all() and (np.diff(frames) > 0).all()):
            raise MetadataError(
                f"{row[camera]}: the episode {row['episode_index']} has {len(seconds):,} rows and, "
                f"from {start:.3f} s, {stop - first:,} frames, and the rows' timestamps do not "
                f"each name a frame of their own; {CHOOSE}"
            )
        return frames

    def lists_of_images(self, table: pd.DataFrame, cameras: list[str]) -> dict[str, Any]:
        """For each camera of images that has offsets, return a column that lists each row's images."""
        columns = {}
        for key in self.steps.keys() & set(cameras):
            if (table[key] == "").any():
                episode = table["episode_index"][table[key] == ""].iloc[0]
                raise MetadataError(
                    f"rows of the episode {episode} have no image of {key!r}, which its offsets "
                    f"need; {CHOOSE}"
                )
            rows, (first, stop) = table["_row"].to_numpy(), self.episodes[table["_episode"]].T
            wanted = (rows[:, None] + self.steps[key]).clip(first[:, None], stop[:, None] - 1)
            moves = np.where(rows[:, None] < 0, 0, wanted - rows[:, None])
            paths = pa.array(table[key].take((np.arange(len(rows))[:, None] + moves).ravel()))
            if isinstance(paths, pa.ChunkedArray):
                paths = paths.combine_chunks()
            columns[key] = pd.arrays.ArrowExtensionArray(
                pa.FixedSizeListArray.from_arrays(paths, moves.shape[1])
            )
        return columns

    def _rows(self, row: Mapping[str, Any], key: str) -> Numbers:
        """Return the rows at a key's offsets, clipped to the episode."""
        first, stop = self.episodes[row["_episode"]]
        rows: Numbers = (row["_row"] + self.steps.get(key, _NOW)).clip(first, stop - 1)
        return rows


def read_rows(
    meta: Meta, episodes: pd.DataFrame, cameras: list[str], offsets: dict[str, Numbers]
) -> tuple[pd.DataFrame, Steps]:
    """Return the table of these episodes, and the `Steps` into which its `_row` and `_episode` lead.

    The table has the cameras' files, the task and each feature of one value. An episode whose data
    file is absent gets rows that name that file, so that `missing` applies.
    """
    texts = [k for k, x in meta.kinds.items() if x == "string" or (x == "image" and k in cameras)]
    has_data = np.array(meta.root.has(episodes["data"]), bool)
    data, expected = episodes["data"][has_data], int(episodes["length"][has_data].sum())
    arrays, words = _in_files(meta, data, texts, expected)
    is_unseen = ~episodes.index.isin(arrays["episode_index"]) & (episodes["length"] > 0)
    if meta.is_v3 and is_unseen.any():
        # LeRobot's converter listed the first episode of a file in the file before it.
        stored = pd.Series(meta.stored_episodes(other_than=set(episodes["data"])), dtype=object)
        moved = stored[stored.index.isin(episodes.index[is_unseen])]
        if len(moved):
            arrays, words = _in_files(meta, pd.concat([data, moved]), texts, expected)
    has_data |= episodes.index.isin(arrays["episode_index"])
    numbers, steps = arrays["episode_index"], arrays["frame_index"]
    if not (np.diff(numbers) >= (np.diff(steps) <= 0)).all():
        order = np.lexsort((steps, numbers))
        arrays, words = {k: x[order] for k, x in arrays.items()}, words.take(order)
    starts = arrays["episode_index"].searchsorted(episodes.index, "left")
    stops = arrays["episode_index"].searchsorted(episodes.index, "right")
    counts = np.where(has_data, stops - starts, episodes["length"])
    miscounted = np.flatnonzero(counts != episodes["length"])
    if len(miscounted):
        number = int(miscounted[0])
        raise MetadataError(
            f"{episodes['data'].iloc[number]}: {counts[number]:,} rows have the episode_index "
            f"{episodes.index[number]}, and meta/ gives that episode a length of "
            f"{episodes['length'].iloc[number]:,}; {CHOOSE}"
        )

    owners = np.repeat(np.arange(len(episodes), dtype=np.int32), counts)
    rows = np.arange(len(owners)) + np.repeat(starts - (counts.cumsum() - counts), counts)
    is_absent = np.repeat(~has_data, counts)
    rows[is_absent] = -1
    table: dict[str, Any] = {}
    for key in cameras or ["path"]:
        paths = episodes.get(f"path/{key}", episodes["data"]).where(has_data, episodes["data"])
        table[key] = pd.Categorical(paths).repeat(counts)
    for key in texts:
        cells = pd.Series(words[key].array.take(rows, allow_fill=True), dtype=TEXT).fillna("")
        if key in cameras:
            cells = cells.where(rows >= 0, pd.Series(table[key], dtype=TEXT))
        table[key] = cells
    table |= {key: words[key].array.take(rows, allow_fill=True) for key in meta.others}
    scalars = {key: values for key, values in arrays.items() if values.ndim == 1}
    if is_absent.any() or len(rows) != len(numbers):  # The row -1 gets the zero at the end.
        scalars = {key: np.append(x, x.dtype.type(0))[rows] for key, x in scalars.items()}
    table |= scalars | {"episode_index": np.repeat(episodes.index.to_numpy(), counts)}
    table["task"] = _tasks(meta, table["task_index"], is_absent)
    videos = [key for key in cameras if key not in texts]
    segments = {key: episodes[[f"start/{key}", f"end/{key}"]].to_numpy() for key in videos}
    features = {key: torch.from_numpy(values) for key, values in arrays.items()}
    frame = pd.DataFrame(table | {"_row": rows, "_episode": owners}, copy=False)
    gather = Steps(features, np.stack([starts, stops], 1), segments, offsets, meta.fps)
    return frame.assign(**gather.lists_of_images(frame, meta.image_cameras)), gather


def _in_files(
    meta: Meta, data: "pd.Series[str]", texts: list[str], expected: int
) -> tuple[Arrays, pd.DataFrame]:
    """Read the numeric features, and the others, from the data files. An image gives its path."""
    listed = defaultdict(list)
    for episode, path in zip(data.index.tolist(), data.tolist()):
        listed[path].append(episode)
    meta.download.annotations += listed
    # Each part is copied and then freed, so that no number is in memory twice.
    arrays = {key: np.zeros(0, meta.kinds[key]) for key in meta.numbers}
    chunks: dict[str, list[pa.Array]] = {key: [] for key in (*texts, *meta.others)}
    count, previous = 0, None
    for part in _parts(meta, listed, texts):
        stop = count + len(part.arrays["timestamp"])
        for key, values in part.arrays.items():
            array, shape = arrays[key], values.shape[1:]
            if previous and shape != array.shape[1:]:
                found = f"{array.shape[1:]} in {previous}, {shape} in {part.path}"
                raise MetadataError(f"{key!r} has several shapes: {found}")
            if not previous or stop > len(array):
                # The count that meta/ expects may be too low, or absurdly high.
                length = min(expected, 100 * stop) if stop <= expected else 2 * stop
                arrays[key] = np.empty((length, *shape), values.dtype)
                arrays[key][:count] = array[:count].reshape(count, *shape)
            arrays[key][count:stop] = values
        for key, column in part.others.items():
            chunks[key] += column.chunks
        count, previous = stop, part.path

    arrays = {key: array[:count] for key, array in arrays.items()}
    cells = {
        x: pd.Series(pa.chunked_array(chunks[x], pa.large_string()), dtype=TEXT) for x in texts
    }
    for key in meta.others:
        cells[key] = pd.Series([x for part in chunks[key] for x in part.to_pylist()], dtype=object)
    return arrays, pd.DataFrame(cells, pd.RangeIndex(count))


class _Part(NamedTuple):
    """The rows of some data files, of which `path` is the last."""

    path: str
    arrays: Arrays
    others: dict[str, pa.ChunkedArray]


def _parts(meta: Meta, listed: dict[str, list[int]], texts: list[str]) -> Iterator[_Part]:
    """Read the files in order, in threads. `listed` has the episodes of each."""
    # Converting a small file costs as much as reading it, so those of v2 are converted in groups.
    paths, size = list(listed), 1 if meta.is_v3 else min(len(listed) // 100 + 1, _LARGEST_GROUP)
    groups = {paths[at]: paths[at : at + size] for at in range(0, len(paths), size)}

    def read(first: str) -> list[_Part]:
        if size > 1:
            with suppress(MetadataError, pa.ArrowInvalid):
                return [_read_part(meta, groups[first], listed, texts)]
        # One by one, files may differ in their schemas, and an error names the right one.
        return [_read_part(meta, [path], listed, texts) for path in groups[first]]

    return chain.from_iterable(files.each_lazily(read, list(groups), threads=True))


def _read_part(
    meta: Meta, paths: list[str], listed: dict[str, list[int]], texts: list[str]
) -> _Part:
    columns = [*meta.numbers, *texts, *meta.others]
    tables = [parquet.read(path, in_place=bool(texts), columns=columns) for path in paths]
    table, last = pa.concat_tables(tables), paths[-1]
    absent = [key for key in columns if key not in table.column_names]
    if absent:
        raise MetadataError(
            f"{last}: it lacks the column {absent[0]!r}, which {meta.path} lists; "
            "features= chooses those to read"
        )
    try:
        others = {x: _text(x, table[x]) for x in texts} | {x: table[x] for x in meta.others}
        arrays = {x: _array(meta, x, table[x]) for x in meta.numbers}
    except (ValueError, pa.ArrowException) as error:
        raise MetadataError(f"{last}: {error}; features= chooses those to read") from None
    if not meta.is_v3:  # In v2 the names of the files pair an episode's rows with its videos.
        by_file = np.split(arrays["episode_index"], np.cumsum(list(map(len, tables))))
        for path, found in zip(paths, by_file):
            strays = [x for x in found[found != listed[path][0]] if x not in listed[path]]
            if strays:
                raise MetadataError(
                    f"{path}: it is the file of the episode {listed[path][0]}, and its rows have "
                    f"the episode_index {strays[0]}; {CHOOSE}"
                )
    return _Part(last, arrays, others)


def _text(key: str, column: pa.ChunkedArray) -> pa.ChunkedArray:
    if pa.types.is_nested(column.type):
        if not pc.all(pc.equal(pc.list_value_length(column), 1)).as_py():
            raise ValueError(f"the cells of {key!r} must each hold one text")
        column = pc.list_element(column, 0)
    return column.cast(pa.large_string())


def _array(meta: Meta, key: str, column: pa.ChunkedArray) -> NDArray[Any]:
    """Return a column as `(rows, *shape)`. As in LeRobot, a feature of the shape `[1]` is a scalar."""
    values = column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()
    values = getattr(values, "storage", values)  # Of an extension type, such as Array2D.
    shape: list[int] = []
    while not values.null_count and pa.types.is_nested(values.type):
        width = getattr(values.type, "list_size", 0)
        if not width:
            least, width = (
                x.as_py() or 0 for x in pc.min_max(pc.list_value_length(values)).values()
            )
            if least != width:
                raise ValueError(f"the cells of {key!r} differ in length, from {least} to {width}")
        values, shape = values.flatten(), [*shape, width]
    if values.null_count and pa.types.is_floating(values.type):
        values = values.fill_null(math.nan)
    if values.null_count or not pa.types.is_primitive(values.type):
        raise ValueError(f"the column {key!r} must hold numbers, and no empty cell")
    # Some writers store a matrix flat, and some state a shape that the rows do not have.
    stated = meta.shapes.get(key, ())
    if math.prod(stated) == math.prod(shape) or not len(column):
        shape = list(stated)
    if shape == [1]:
        shape = []
    array = values.to_numpy(zero_copy_only=False).astype(meta.kinds[key], copy=False)
    return array.reshape(len(column), *shape)  # type: ignore[no-any-return]


def _tasks(meta: Meta, numbers: Numbers, is_absent: NDArray[np.bool_]) -> pd.Categorical:
    tasks = meta.tasks()
    places = tasks.index.get_indexer(pd.Index(numbers, copy=False))
    unknown = numbers[(places < 0) & ~is_absent]
    if len(unknown):
        raise MetadataError(
            f"{meta.root / 'meta'}: its tasks lack the task_index {unknown[0]}, which rows have"
        )
    places[is_absent] = -1
    return pd.Categorical([*tasks, ""]).take(places)
