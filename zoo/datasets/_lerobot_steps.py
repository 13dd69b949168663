"""Gives a LeRobot sample the steps that `offsets` asks for."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import torch
from numpy.typing import NDArray

from zoo import MetadataError, OptionError, Row
from zoo_kit import check

from ._lerobot_meta import Meta

Numbers = NDArray[np.int64]

_TOLERANCE_SECONDS = 1e-4
_NOW = np.zeros(1, np.int64)


def steps_of(
    meta: Meta, cameras: list[str], offsets: Mapping[str, Sequence[float]] | None
) -> dict[str, Numbers]:
    """The option `offsets`, in rows."""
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
        for offset in seconds[np.abs(seconds - steps[key] / meta.fps) > _TOLERANCE_SECONDS]:
            raise OptionError(
                f"the offset {offset:g} of {key!r} is not a whole number of rows, which are "
                f"1/{meta.fps:g} s apart"
            )
    return steps


@dataclass(frozen=True, eq=False, repr=False)
class Steps:
    """A recipe's `finish`. It holds every step, so a row's neighbours are there whatever is selected."""

    features: dict[str, torch.Tensor]
    episodes: Numbers
    starts: dict[str, NDArray[np.float64]]
    steps: dict[str, Numbers]
    fps: float
    ignores_clips = True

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

    def timing(self, row: Mapping[str, Any], camera: str) -> tuple[Any, tuple[float, float]]:
        """A sampler of the user's chooses from the row's step to the end of its episode."""
        if camera not in self.starts or row["_row"] < 0:
            return [0], (0, math.inf)
        rows = [*self._rows(row, camera), row["_row"], self.episodes[row["_episode"], 1] - 1]
        within = self.features["timestamp"].numpy()[rows].astype(np.float64)
        *times, now, last = self.starts[camera][row["_episode"]] + within
        return times, (now - 0.5 / self.fps, last + 0.5 / self.fps)

    def lists_of_pictures(self, table: pd.DataFrame, cameras: list[str]) -> dict[str, Any]:
        """For each camera of pictures that has offsets, a column with the list of each row's."""
        columns = {}
        for key in self.steps.keys() & set(cameras):
            rows, (first, stop) = table["_row"].to_numpy(), self.episodes[table["_episode"]].T
            wanted = (rows[:, None] + self.steps[key]).clip(first[:, None], stop[:, None] - 1)
            moves = np.where(rows[:, None] < 0, 0, wanted - rows[:, None])
            paths = pa.array(table[key].take((np.arange(len(rows))[:, None] + moves).ravel()))
            paths = paths.combine_chunks() if isinstance(paths, pa.ChunkedArray) else paths
            columns[key] = pd.arrays.ArrowExtensionArray(
                pa.FixedSizeListArray.from_arrays(paths, moves.shape[1])
            )
        return columns

    def _rows(self, row: Mapping[str, Any], key: str) -> Numbers:
        first, stop = self.episodes[row["_episode"]]
        rows: Numbers = (row["_row"] + self.steps.get(key, _NOW)).clip(first, stop - 1)
        return rows
