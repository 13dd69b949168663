"""Reads the steps of a LeRobot dataset into one flat array for each feature."""

import math
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import torch
from numpy.typing import NDArray

from zoo import MetadataError
from zoo_kit import files, parquet
from zoo_kit.tables import TEXT

from ._lerobot_meta import CHOOSE, Meta

Arrays = dict[str, NDArray[Any]]


class Rows(NamedTuple):
    table: pd.DataFrame
    """The cameras' files, the task and each feature of one value. `_row` leads into `features`, and
    `_episode` into `episodes` and `segments`."""
    features: dict[str, torch.Tensor]
    """These are tensors, because torch gives tensors to spawned workers in shared memory."""
    episodes: NDArray[np.int64]
    """For each episode, its first `_row` and the one after its last."""
    segments: Arrays
    """For each video, the seconds at which each episode starts and ends in its file."""


def read_rows(meta: Meta, episodes: pd.DataFrame, cameras: list[str]) -> Rows:
    """Read the rows of these episodes.

    An episode whose data file is absent gets rows that name that file, so that `missing` applies.
    """
    texts = [k for k, x in meta.kinds.items() if x == "string" or (x == "image" and k in cameras)]
    has_data = np.array(meta.root.has(episodes["data"]), bool)
    arrays, words = _in_files(meta, episodes["data"][has_data], texts)
    is_unseen = ~episodes.index.isin(arrays["episode_index"]) & (episodes["length"] > 0)
    if meta.is_v3 and is_unseen.any():
        # LeRobot's converter listed the first episode of a file in the file before it.
        stored = pd.Series(meta.stored_episodes(other_than=set(episodes["data"])), dtype=object)
        moved = stored[stored.index.isin(episodes.index[is_unseen])]
        if len(moved):
            arrays, words = _in_files(meta, pd.concat([episodes["data"][has_data], moved]), texts)
    has_data |= episodes.index.isin(arrays["episode_index"])
    numbers, steps = arrays["episode_index"], arrays["frame_index"]
    if not (np.diff(numbers) >= (np.diff(steps) <= 0)).all():
        order = np.lexsort((steps, numbers))
        arrays, words = {k: x[order] for k, x in arrays.items()}, words.take(order)
    spans = [
        arrays["episode_index"].searchsorted(episodes.index, side) for side in ("left", "right")
    ]
    counts = np.where(has_data, spans[1] - spans[0], episodes["length"])
    miscounted = np.flatnonzero(counts != episodes["length"])
    if len(miscounted):
        number = int(miscounted[0])
        raise MetadataError(
            f"{episodes['data'].iloc[number]}: {counts[number]:,} rows have the episode_index "
            f"{episodes.index[number]}, and meta/ gives that episode a length of "
            f"{episodes['length'].iloc[number]:,}; {CHOOSE}"
        )

    owners = np.repeat(np.arange(len(episodes), dtype=np.int32), counts)
    steps = np.arange(len(owners)) - np.repeat(counts.cumsum() - counts, counts)
    rows = np.where(has_data[owners], spans[0][owners] + steps, -1)
    table: dict[str, Any] = {}
    for key in cameras or ["path"]:
        of_episodes = episodes.get(f"path/{key}", episodes["data"]).where(
            has_data, episodes["data"]
        )
        table[key] = pd.Categorical(of_episodes).take(owners)
    for key in texts:
        cells = pd.Series(words[key].array.take(rows, allow_fill=True), dtype=TEXT).fillna("")
        if key in cameras:
            cells = cells.where(rows >= 0, pd.Series(table[key], dtype=TEXT))
        table[key] = cells
    table |= {key: words[key].array.take(rows, allow_fill=True) for key in meta.others}
    # The row -1 gets the zero at the end.
    table |= {k: np.append(x, x.dtype.type(0))[rows] for k, x in arrays.items() if x.ndim == 1}
    table["episode_index"] = episodes.index.to_numpy()[owners]
    table["task"] = _tasks(meta, table["task_index"], rows >= 0)
    videos = [key for key in cameras if key not in texts]
    segments = {key: episodes[[f"start/{key}", f"end/{key}"]].to_numpy() for key in videos}
    features = {key: torch.from_numpy(values) for key, values in arrays.items()}
    frame = pd.DataFrame(table | {"_row": rows, "_episode": owners}, copy=False)
    return Rows(frame, features, np.stack(spans, 1), segments)


def _in_files(meta: Meta, data: "pd.Series[str]", texts: list[str]) -> tuple[Arrays, pd.DataFrame]:
    """Read the numeric features, and the others, from the data files. An image gives its path."""
    listed = data.groupby(data).groups
    paths, numbers, others = list(dict.fromkeys(data)), meta.numbers, meta.others
    columns = [*numbers, *texts, *others]
    meta.download.annotations += paths

    def read(path: str) -> tuple[Arrays, dict[str, pa.ChunkedArray]]:
        table = parquet.read(path, in_place=bool(texts), columns=columns)
        absent = [key for key in columns if key not in table.column_names]
        if absent:
            raise MetadataError(
                f"{path}: it lacks the column {absent[0]!r}, which {meta.path} lists; "
                "features= chooses those to read"
            )
        try:
            words = {x: _text(x, table[x]) for x in texts} | {x: table[x] for x in others}
            arrays = {x: _array(meta, x, table[x]) for x in numbers}
        except (ValueError, pa.ArrowException) as error:
            raise MetadataError(f"{path}: {error}; features= chooses those to read") from None
        # In v2 the names of the files pair an episode's rows with its videos.
        found = arrays["episode_index"]
        strays = found[:0] if meta.is_v3 else found[~np.isin(found, listed[path])]
        if len(strays):
            raise MetadataError(
                f"{path}: it is the file of the episode {listed[path][0]}, and its rows have the "
                f"episode_index {strays[0]}; {CHOOSE}"
            )
        return arrays, words

    parts = files.each(read, paths, threads=True)
    arrays = {}
    # Each part is dropped once it is copied, which keeps the peak of memory down.
    for key in numbers:
        pieces = [part.pop(key) for part, _ in parts] or [np.zeros(0, meta.kinds[key])]
        shapes = {piece.shape[1:]: path for piece, path in zip(pieces, paths)}
        if len(shapes) > 1:
            found = ", ".join(f"{shape} in {path}" for shape, path in shapes.items())
            raise MetadataError(f"{key!r} has several shapes: {found}")
        arrays[key] = np.concatenate(pieces)
    chunks = {key: [chunk for _, part in parts for chunk in part[key].chunks] for key in texts}
    cells = {
        key: pd.Series(pa.chunked_array(x, pa.large_string()), dtype=TEXT)
        for key, x in chunks.items()
    }
    for key in others:
        values = [value for _, part in parts for value in part[key].to_pylist()]
        cells[key] = pd.Series(values, dtype=object)
    return arrays, pd.DataFrame(cells, pd.RangeIndex(len(arrays["timestamp"])))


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
    if pa.types.is_floating(values.type):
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


def _tasks(meta: Meta, numbers: NDArray[np.int64], has_data: NDArray[np.bool_]) -> pd.Categorical:
    tasks = meta.tasks()
    places = tasks.index.get_indexer(pd.Index(numbers))
    unknown = numbers[(places < 0) & has_data]
    if len(unknown):
        raise MetadataError(
            f"{meta.root / 'meta'}: its tasks lack the task_index {unknown[0]}, which rows have"
        )
    return pd.Categorical([*tasks, ""]).take(np.where(has_data, places, -1))
