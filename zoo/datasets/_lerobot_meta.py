"""Reads the folder `meta/` of a LeRobot dataset: its features, episodes and depth cameras."""

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from zoo import MetadataError, OptionError, layouts
from zoo.layouts import SPLITS, Download, Folder, Table
from zoo_kit import check, files, parquet

_NUMBERS = re.compile(r"bool|float(16|32|64)|u?int(8|16|32|64)")
OF_EVERY_ROW = {
    "timestamp": "float32", "frame_index": "int64", "episode_index": "int64", "task_index": "int64",
}  # fmt: skip
_CAMERAS = ("video", "image")
_PLACE = ("chunk_index", "file_index", "from_timestamp", "to_timestamp")
"""The columns that say where an episode is in a camera's videos."""
CHOOSE = "correct that, or choose other episodes with episodes="
_MILLIMETRES = {"m": 1000, "mm": 1}
_CODE_BITS = 12
_DEFAULT_SCALE = {"depth_min": 0.01, "depth_max": 10.0, "shift": 3.5}


def _keys(option: str, chosen: Sequence[str], known: list[str]) -> list[str]:
    if not isinstance(chosen, Sequence):
        raise OptionError(f"{option} must be a list of keys, not {chosen!r}")
    keys = [chosen] if isinstance(chosen, str) else chosen
    return list(dict.fromkeys(check.choice(option.removesuffix("s"), x, known) for x in keys))


def parquet_files(folder: Folder) -> list[str]:
    names = folder.walk() if folder.exists() else []
    return [folder.locate(name) for name in names if name.endswith(".parquet")]


@dataclass(frozen=True)
class Meta:
    download: Download
    path: str
    """The path of `info.json`."""
    info: dict[str, Any]
    fps: float
    kinds: dict[str, str]
    """Each feature's `dtype`. LeRobot's `index` is left out, as samples have their own."""
    shapes: dict[str, tuple[int, ...]]

    @classmethod
    def read(cls, root: str) -> "Meta":
        download = Download(root)
        own = download.find("./meta/info.json")
        found = [own] if own else download.find_all("meta/info.json")
        if not found:
            raise download.not_found("no meta/info.json")
        found = [x for x in found if ".zip/" not in x] or found  # An unpacked copy wins.
        if len(found) > 1:
            hint = "root is the folder of one"
            raise OptionError(f"{root} holds {len(found)} datasets, such as {found[0]}; {hint}")
        path = found[0]
        info = layouts.read_json(path)
        try:
            version = str(info["codebase_version"])
            if not re.fullmatch(r"v?[23]\.\d+", version):
                raise ValueError(
                    f"the format {version} is not read; convert it to v2 or v3 with LeRobot"
                )
            features = {key: x for key, x in info["features"].items() if key != "index"}
            kinds = OF_EVERY_ROW | {key: str(x["dtype"]) for key, x in features.items()}
            shapes = {
                key: tuple(int(n or 0) for n in x.get("shape") or ()) for key, x in features.items()
            }
            fps = check.positive("fps", info["fps"])
        except KeyError as error:
            raise MetadataError(f"{path}: the key {error} is absent") from None
        except (AttributeError, TypeError, ValueError) as error:
            raise MetadataError(f"{path}: {error}") from None
        return cls(download, path, info, fps, kinds, shapes)

    def with_features(self, chosen: Sequence[str] | None) -> "Meta":
        if chosen is None:
            return self
        kept = {*OF_EVERY_ROW, *_keys("features", chosen, list(self.kinds))}
        kinds = {key: x for key, x in self.kinds.items() if key in kept or x in _CAMERAS}
        return replace(self, kinds=kinds)

    @property
    def root(self) -> Folder:
        return Folder(files.parent(files.parent(self.path)))

    @cached_property
    def numbers(self) -> list[str]:
        return [key for key, kind in self.kinds.items() if _NUMBERS.fullmatch(kind)]

    @property
    def image_cameras(self) -> list[str]:
        """The cameras whose frames are in the rows, and in no video."""
        return [key for key, kind in self.kinds.items() if kind == "image"]

    @cached_property
    def others(self) -> list[str]:
        """The features that are neither cameras, numbers nor text, such as annotations in lists."""
        known = (*_CAMERAS, "string")
        return [key for key, x in self.kinds.items() if x not in known and key not in self.numbers]

    @property
    def is_v3(self) -> bool:
        return str(self.info["codebase_version"]).lstrip("v").startswith("3")

    def cameras(self, chosen: Sequence[str] | None) -> list[str]:
        known = [key for key, kind in self.kinds.items() if kind in _CAMERAS]
        return known if chosen is None else _keys("cameras", chosen, known)

    def split_named(self, split: str) -> str:
        return SPLITS.get(str(split).lower(), split)

    def tasks(self) -> "pd.Series[str]":
        """Return the text of each task, by `task_index`."""
        if self.is_v3:
            path = self._file("meta/tasks.parquet")
            table = Table(path, parquet.read(path).to_pandas(ignore_metadata=True))
        else:
            table = Table.read(self._file("meta/tasks.jsonl"))
        numbers = table.integers("task_index")
        table.refuse(numbers.duplicated(), "each task_index must be there once", numbers)
        return table.column("task", "__index_level_0__").fillna("").astype(str).set_axis(numbers)

    def episodes(
        self, split: str, chosen: Sequence[int] | None, cameras: list[str]
    ) -> pd.DataFrame:
        """Return the chosen episodes, by `episode_index`.

        The columns are `length`, the `data` file, and each video's `path/`, `start/` and `end/`.
        """
        videos = [key for key in cameras if self.kinds[key] == "video"]
        table = self._episode_table(videos)
        numbers = table.integers("episode_index")
        table.refuse(numbers.duplicated(), "each episode_index must be there once", numbers)
        is_wanted = self._is_wanted(numbers, split, chosen)
        found: dict[str, Any] = {}
        for key in videos:
            found[f"start/{key}"], found[f"end/{key}"] = self._segments(table, key, is_wanted)
        table = Table(table.path, table.rows[is_wanted])
        numbers, lengths = table.integers("episode_index"), table.integers("length")
        table.refuse(~lengths.between(0, 10**8), "a length is a number of steps", lengths)
        found |= {"length": lengths, "data": self._paths(table, "data_path", "data")}
        for key in videos:
            found[f"path/{key}"] = self._paths(table, "video_path", f"videos/{key}", video_key=key)
        return pd.DataFrame(found).set_axis(numbers).sort_index()

    def stored_episodes(self, other_than: Collection[str] = ()) -> dict[int, str]:
        """Find the file under `data/` that holds each episode's rows."""

        def read(path: str) -> list[int]:
            rows = parquet.read(path, columns=["episode_index"]).to_pandas(ignore_metadata=True)
            return rows["episode_index"].explode().unique().tolist() if rows.size else []

        paths = sorted(set(parquet_files(self.root / "data")).difference(other_than))
        numbers = files.each(read, paths, threads=True)
        return {number: path for path, own in zip(paths, numbers) for number in own}

    def _segments(self, table: Table, key: str, is_wanted: Any) -> tuple[Any, Any]:
        """Return the seconds at which the wanted episodes start and end in a camera's files."""
        if not self.is_v3:
            return 0.0, np.inf
        cells = table.rows.reindex(columns=[f"videos/{key}/{name}" for name in _PLACE])
        places = cells.apply(pd.to_numeric, errors="coerce").astype(float).set_axis(_PLACE, axis=1)
        starts, ends = places["from_timestamp"], places["to_timestamp"].fillna(np.inf)
        table.refuse(is_wanted & starts.isna(), f"{key} needs a from_timestamp in seconds")
        filled = places[(ends > starts) & (table.rows["length"] != 0)].sort_values("from_timestamp")
        is_shared = filled.duplicated(list(_PLACE[:3]), keep=False).reindex_like(starts)
        table.refuse(
            is_wanted & is_shared.eq(True),
            f"an episode has the same file and from_timestamp of {key} as another; {CHOOSE}",
        )
        # Some writers leave to_timestamp out, or count it from the rows and not from the frames.
        following = filled.groupby(list(_PLACE[:2]))["from_timestamp"].shift(-1)
        ends = ends.clip(upper=following.reindex_like(ends))
        return starts[is_wanted], ends[is_wanted]

    def _file(self, name: str) -> str:
        path = self.download.find(name.removeprefix("meta/"), beside=self.path)
        if not path:
            raise self.download.not_found(f"no {name}")
        return path

    def _episode_table(self, videos: list[str]) -> Table:
        if not self.is_v3:
            return Table.read(self._file("meta/episodes.jsonl"))
        folder = self.root / "meta/episodes"
        paths = parquet_files(folder)
        if not paths:
            raise self.download.not_found("no meta/episodes/*/*.parquet")
        self.download.annotations += paths
        columns = ["episode_index", "length", "data/chunk_index", "data/file_index"]
        columns += (f"videos/{key}/{name}" for key in videos for name in _PLACE)
        parts = files.each(
            lambda x: parquet.read(x, columns=columns).to_pandas(ignore_metadata=True), paths
        )
        return Table(
            paths[0] if len(paths) == 1 else folder.path, pd.concat(parts, ignore_index=True)
        )

    def _is_wanted(
        self, numbers: "pd.Series[int]", split: str, chosen: Sequence[int] | None
    ) -> Any:
        """Return a mask of the episodes that the options `split` and `episodes` choose."""
        written = self.info.get("splits") or {"train": f"0:{numbers.max() + 1}"}
        try:
            spans = {
                self.split_named(k): range(*map(int, x.split(":"))) for k, x in written.items()
            }
        except (AttributeError, TypeError, ValueError):
            raise MetadataError(
                f"{self.path}: splits must be as {{'train': '0:50'}}, not {written!r}"
            ) from None
        name = check.choice("split", self.split_named(split), spans)
        is_in = {key: numbers.between(x.start, x.stop - 1) for key, x in spans.items()}
        is_in_none = ~np.any(list(is_in.values()), axis=0)
        is_wanted = is_in[name] | is_in_none
        if chosen is not None:
            listed: Any = chosen if np.iterable(chosen) else [chosen]
            kept = [check.integer("an episode", x, least=0) for x in listed]
            lacking = sorted(set(kept) - set(numbers[is_wanted]))
            if lacking:
                raise OptionError(f"the split {split!r} has no episode {lacking[0]}")
            return numbers.isin(kept)
        # Tools that add or delete episodes often leave the splits as they were.
        if is_in_none.any() and list(spans) != ["train"]:
            raise MetadataError(
                f"{self.path}: none of its splits, {written}, has the episode "
                f"{numbers[is_in_none].min()}; {CHOOSE}"
            )
        if is_in[name].sum() < len(spans[name]):
            stored = self.stored_episodes()
            unlisted = sorted(x for x in stored.keys() - set(numbers) if x in spans[name])
            if unlisted:
                raise MetadataError(
                    f"{stored[unlisted[0]]} has rows of the episode {unlisted[0]}, which the split "
                    f"{split!r} names and meta/ does not list; {CHOOSE}"
                )
        return is_wanted

    def _paths(self, table: Table, form: str, prefix: str, **key: str) -> list[str]:
        """Return each episode's file, from the format string `form` of `info.json`."""
        try:
            if self.is_v3:
                names = ("chunk_index", "file_index")
                columns = [table.integers(f"{prefix}/{name}") for name in names]
            else:
                names, numbers = ("episode_chunk", "episode_index"), table.integers("episode_index")
                columns = [
                    numbers // check.integer("chunks_size", self.info.get("chunks_size", 1000)),
                    numbers,
                ]
            root, cells = self.root, list(zip(*(column.tolist() for column in columns)))
            paths = {
                x: root.locate(self.info[form].format(**dict(zip(names, x)), **key))
                for x in set(cells)
            }
            return [paths[x] for x in cells]
        except MetadataError:
            raise
        except (AttributeError, LookupError, ValueError) as error:
            raise MetadataError(
                f"{self.path}: no path can be made from {form} ({error!r})"
            ) from None


@dataclass(frozen=True)
class Distances:
    """Converts files that hold the distances themselves."""

    millimetres: float = 1
    """The length of one stored unit."""
    skips_8_bit: bool = False

    def __call__(self, values: NDArray[Any], bits: int) -> NDArray[Any]:
        return values.astype(np.float32) * self.millimetres


@dataclass(frozen=True, eq=False)
class Codes:
    """Converts a video that holds a code for each distance."""

    millimetres: NDArray[np.float32]
    """The distance that each code stands for."""

    @classmethod
    def of(cls, info: dict[str, Any]) -> "Codes":
        least, most, shift = (
            check.number(f"video.{key}", info.get(f"video.{key}", default), least=-1e6, most=1e6)
            for key, default in _DEFAULT_SCALE.items()
        )
        is_log = check.flag("video.use_log", info.get("video.use_log", True))
        if least >= most or (is_log and least + shift <= 0):
            raise ValueError(f"no scale goes from {least} to {most} m with a shift of {shift}")
        space: Any = np.geomspace if is_log else np.linspace
        metres = space(least + shift, most + shift, 2**_CODE_BITS) - shift
        return cls(np.rint(1000 * metres).astype(np.float32))

    def __call__(self, values: NDArray[Any], bits: int) -> NDArray[Any]:
        if bits != _CODE_BITS:
            raise ValueError(
                f"LeRobot's depth videos hold codes of {_CODE_BITS} bits, and this has {bits}, so "
                "its distances are unknown; cameras= can leave it out"
            )
        return np.asarray(self.millimetres[values])


def _info_of(meta: Meta, camera: str) -> dict[str, Any]:
    feature = meta.info["features"][camera]
    return {**(feature.get("video_info") or {}), **(feature.get("info") or {})}


def unit_of(meta: Meta, camera: str) -> float:
    """Return the millimetres in a unit of a depth camera's statistics, and 1 for other cameras."""
    return _MILLIMETRES[_info_of(meta, camera).get("depth_unit") or "mm"]


def depth_cameras(meta: Meta, cameras: list[str]) -> dict[str, Distances | Codes]:
    """Return a converter for each camera that holds depth, or may hold it."""
    found: dict[str, Distances | Codes] = {}
    for key in cameras:
        is_video = meta.kinds[key] == "video"
        try:
            info = _info_of(meta, key)
            is_marked = info.get("is_depth_map") or info.get("video.is_depth_map")
            unit = check.choice("depth_unit", info.get("depth_unit") or "mm", _MILLIMETRES)
            if is_marked and is_video:
                found[key] = Codes.of(info)
            elif is_marked:
                found[key] = Distances(_MILLIMETRES[unit])
            elif not is_video:  # Recordings from before LeRobot knew depth do not mark it.
                found[key] = Distances(skips_8_bit=True)
            elif re.match(r"gray\d\d", str(info.get("video.pix_fmt"))):
                found[key] = Distances()
        except (TypeError, ValueError) as error:
            raise MetadataError(f"{meta.path}: the camera {key!r}: {error}") from None
    return found
