"""AVA's tables, which have a line for each action of each box, as a row for each keyframe."""

from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from zoo import layouts
from zoo.layouts import Download, Table

ACTIONS = 80
_KEY, _CORNERS = ["video_id", "timestamp"], ["x0", "y0", "x1", "y1"]
_ID = r"(?P<video_id>[^\s,;|]+)"
_SECOND = r"(?P<timestamp>\d{1,6})"
_BOX = " ".join(rf"(?P<{name}>-?\d+(?:\.\d+)?)" for name in _CORNERS)
_LINE = rf"{_ID} {_SECOND}(?: {_BOX} (?P<action>\d{{1,6}})(?: [\d.]+)?)?"
_SECONDS = range(902, 1799)


def keyframes(download: Download) -> pd.DataFrame:
    """`video_id`, `timestamp`, `boxes`, and for each box its `_actions`, counted from 0."""
    split = download.split
    ending = "txt" if split == "test" else "csv"
    path = download.file(f"ava_{split}_v2.2.{ending}", f"ava_{split}_v2.1.{ending}")
    version = "v2.1" if path.lower().endswith(f"v2.1.{ending}") else "v2.2"
    if split == "test":
        times = download.find(f"ava_included_timestamps_{version}.txt", beside=path)
        table = _every_second(layouts.read_lines(path, _ID, "1j20qq1JyX4"), times)
    else:
        table = _labelled(layouts.read_lines(path, _LINE, "1j20qq1JyX4,0902,0.1,0.1,0.7,0.9,12,0"))
    if excluded := download.find(f"ava_{split}_excluded_timestamps_{version}.csv", beside=path):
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
    """A line with no box is a keyframe in which there is nobody."""
    is_bare = lines.rows["action"] == ""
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
    """Keyframes and boxes keep the order of their first lines."""
    table.require_rows()
    numbers = {
        x: np.asarray(pa.array(table.rows[x]).cast(pa.float64())) for x in table.rows.columns[1:]
    }
    lines = table.rows.assign(**numbers).astype({"timestamp": "int64", "action": "int64"})
    table.refuse(
        ~lines["action"].between(1, ACTIONS), f"an action is from 1 to {ACTIONS}", lines["action"]
    )
    table.refuse(
        (lines[_CORNERS] > 2).any(axis=1), "a box is in shares of the width and the height"
    )
    lines["key"] = lines.groupby(_KEY, sort=False).ngroup()
    lines["box"] = lines.groupby(["key", *_CORNERS], sort=False).ngroup()
    lines = lines.sort_values(["key", "box"])
    boxes = lines[starts_a_box := ~lines["box"].duplicated()]
    starts_a_key = ~boxes["key"].duplicated()
    corners = pa.FixedSizeListArray.from_arrays(boxes[_CORNERS].to_numpy().ravel(), 4)
    actions = _lists(pa.array(lines["action"] - 1), starts_a_box)
    nested = {"boxes": corners, "_actions": actions}
    cells = {k: pd.arrays.ArrowExtensionArray(_lists(x, starts_a_key)) for k, x in nested.items()}
    return boxes.loc[starts_a_key, _KEY].assign(**cells)


def _lists(items: pa.Array, starts_a_list: "pd.Series[Any]") -> pa.Array:
    return pa.ListArray.from_arrays(np.append(np.flatnonzero(starts_a_list), len(items)), items)
