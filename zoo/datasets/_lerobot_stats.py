"""The statistics of a LeRobot dataset's features, over some of its episodes."""

import json
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from itertools import compress
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from zoo import MetadataError, layouts
from zoo.layouts import Folder
from zoo_kit import parquet
from zoo_kit.text import read_bytes

from ._lerobot_meta import parquet_files
from ._lerobot_steps import Steps

Stats = dict[str, torch.Tensor]
NAMES = ("mean", "std", "min", "max", "q01", "q99")
OF_SOURCE = "meta/zoo-stats.json"
"""A prepared copy may hold only some episodes, so it has the statistics of its source here."""
_VERSION = 1
"""Of `OF_SOURCE`. A file without a version is of version 1."""
_Stored = Mapping[str, Any]
"""The statistics of one camera, as a file has them."""


def of_rows(values: NDArray[Any], episodes: NDArray[np.int64]) -> Stats:
    """Return the statistics of the rows in these spans. Values that are not finite do not count."""
    rows = np.concatenate([np.arange(first, stop) for first, stop in episodes])
    columns = values.reshape(len(values), -1).T
    found = np.full((len(NAMES), len(columns)), np.nan)
    for number, column in enumerate(columns):  # One at a time, as a float64 copy of all is large.
        own = column[rows].astype(np.float64)
        own = own[np.isfinite(own)]
        if len(own):
            quantiles = np.quantile(own, [0.01, 0.99])
            found[:, number] = own.mean(), own.std(), own.min(), own.max(), *quantiles
    found = found.reshape(len(NAMES), *values.shape[1:])
    dtype = np.result_type(values.dtype, np.float32)
    return {name: torch.from_numpy(np.array(x, dtype)) for name, x in zip(NAMES, found)}


@dataclass(frozen=True, eq=False, repr=False)
class Statistics:
    """A dataset's statistics by stored name. Only those that `of_source` lacks are computed."""

    steps: Steps
    cameras: "CameraStats"
    of_source: dict[str, Stats]

    def of_feature(self, key: str) -> Stats:
        if key in self.of_source:
            return self.of_source[key]
        return of_rows(self.steps.features[key].numpy(), self.steps.episodes)

    def of_features(self) -> dict[str, Stats]:
        return {key: self.of_feature(key) for key in self.steps.features}

    def of_cameras(self) -> dict[str, Stats]:
        known = {key: self.of_source[key] for key in self.cameras.units if key in self.of_source}
        if len(known) == len(self.cameras.units):
            return known
        return self.cameras.read() | known

    def summary(self, choice: list[Any]) -> dict[str, Any]:
        """Return what a prepared copy stores in `OF_SOURCE`. `choice` is the split and the episodes."""
        stats = self.of_features()
        with suppress(MetadataError):  # Samples do not need the cameras' statistics.
            stats |= self.of_cameras()
        types = {key: str(own["mean"].numpy().dtype) for key, own in stats.items()}
        return {"version": _VERSION, "choice": choice, "stats": stats, "types": types}


def of_source(root: Folder, choice: list[Any]) -> dict[str, Stats]:
    """In a prepared copy, return the statistics that its source has for this `choice`, if known."""
    if not root.has([OF_SOURCE])[0]:
        return {}
    path = root.locate(OF_SOURCE)
    stored = layouts.read_json(path)
    try:
        version = stored.get("version", 1)
        if version != _VERSION:
            raise MetadataError(
                f"{path}: it has version {version!r}, and this release reads version {_VERSION}; "
                "upgrade video-zoo"
            )
        if stored["choice"] != choice:
            return {}
        return {
            key: {x: torch.from_numpy(np.array(y, dtype)) for x, y in stored["stats"][key].items()}
            for key, dtype in stored["types"].items()
        }
    except (AttributeError, KeyError, TypeError, ValueError) as error:
        raise MetadataError(f"{path}: it is damaged ({error!r}); prepare the copy again") from None


@dataclass(frozen=True)
class CameraStats:
    """Reads what `meta/` has stored for the cameras, since their own would need every frame."""

    root: str
    episodes: frozenset[int]
    units: dict[str, float]
    """For each camera, what its stored statistics are multiplied by."""

    def files(self) -> list[str]:
        """The files that hold only statistics, which a prepared copy takes along."""
        root, names = Folder(self.root), ["meta/episodes_stats.jsonl", "meta/stats.json"]
        return [root.locate(name) for name in compress(names, root.has(names))]

    def read(self) -> dict[str, Stats]:
        root = Folder(self.root)
        try:
            episodes = self._of_episodes(root)
            has_whole = root.has(["meta/stats.json"])[0]
            whole = layouts.read_json(root.locate("meta/stats.json")) if has_whole else {}
            found = {}
            for key, unit in self.units.items():
                parts = [x[key] for x in episodes if x.get(key)] or [whole.get(key, {})]
                if parts[0]:
                    stats = _combined(parts).items()
                    found[key] = {name: torch.from_numpy(np.float32(unit) * x) for name, x in stats}
            return found
        except MetadataError:
            raise
        except (AttributeError, KeyError, TypeError, ValueError) as error:
            cause = f"the cameras' statistics cannot be read ({error!r})"
            raise MetadataError(f"{root / 'meta'}: {cause}") from None

    def _of_episodes(self, root: Folder) -> list[dict[str, _Stored]]:
        if root.has(["meta/episodes_stats.jsonl"])[0]:
            lines = read_bytes(root.locate("meta/episodes_stats.jsonl")).splitlines()
            rows = [json.loads(line) for line in lines if line.strip()]
            return [row["stats"] for row in rows if row["episode_index"] in self.episodes]
        columns = {f"stats/{key}/{x}": (key, x) for key in self.units for x in (*NAMES, "count")}
        found = []
        for path in parquet_files(root / "meta/episodes"):
            for row in parquet.read(path, columns=["episode_index", *columns]).to_pylist():
                if row["episode_index"] not in self.episodes:
                    continue
                stats: dict[str, Any] = {}
                for column, (key, name) in columns.items():
                    if row.get(column) is not None:
                        stats.setdefault(key, {})[name] = row[column]
                found.append(stats)
        return found


def _combined(parts: list[_Stored]) -> dict[str, NDArray[np.float32]]:
    """Join episodes by their counts. Of their quantiles, only the outermost can be known."""
    names = [name for name in NAMES if all(name in part for part in parts)]
    stacked = {name: np.array([part[name] for part in parts], np.float64) for name in names}
    counts = [np.sum(part.get("count", 1)) for part in parts]
    mean = np.average(stacked["mean"], 0, counts)
    variance = np.average(stacked["std"] ** 2 + (stacked["mean"] - mean) ** 2, 0, counts)
    found = {"mean": mean, "std": np.sqrt(variance)}
    for name in names[2:]:
        found[name] = stacked[name].min(0) if name in ("min", "q01") else stacked[name].max(0)
    return {name: np.atleast_1d(x).astype(np.float32) for name, x in found.items()}
