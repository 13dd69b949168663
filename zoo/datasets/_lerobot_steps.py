"""Gives a LeRobot sample the steps that `offsets` asks for."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import torch
from numpy.typing import NDArray

from zoo import MetadataError, OptionError, Row, VideoInfo
from zoo_kit import check

from ._lerobot_meta import CHOOSE, Meta

Numbers = NDArray[np.int64]

_TOLERANCE_SECONDS = 1e-4
_TOLERANCE_STEPS = 0.25
"""How far a row's time may be from that of its frame."""
_NOW = np.zeros(1, np.int64)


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
    """Adds the features at a row's offsets, as the recipe's `finish`.

    It holds every step, so a row's neighbours are there whichever rows are selected.
    """

    features: dict[str, torch.Tensor]
    episodes: Numbers
    segments: dict[str, NDArray[np.float64]]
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
