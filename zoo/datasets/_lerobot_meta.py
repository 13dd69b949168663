"""What the folder `meta/` of a LeRobot dataset says."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from zoo import MetadataError, OptionError, layouts
from zoo.layouts import SPLITS, Download, Folder, Table
from zoo_kit import check, files, parquet
from zoo_kit.errors import warn

_NUMBERS = re.compile(r"bool|float(16|32|64)|u?int(8|16|32|64)")
_OF_EVERY_ROW = {"timestamp": "float32", "frame_index": "int64", "episode_index": "int64"}
_OF_EVERY_ROW["task_index"] = "int64"
_CAMERAS = ("video", "image")


def _keys(option: str, chosen: Sequence[str], known: list[str]) -> list[str]:
    if not isinstance(chosen, Sequence):
        raise OptionError(f"{option} must be a list of keys, not {chosen!r}")
    keys = [chosen] if isinstance(chosen, str) else chosen
    return list(dict.fromkeys(check.choice(option.removesuffix("s"), x, known) for x in keys))


@dataclass(frozen=True)
class Meta:
    download: Download
    path: str
    """Of `info.json`."""
    info: dict[str, Any]
    fps: float
    kinds: dict[str, str]
    """Each feature's `dtype`. LeRobot's `index` is left out, as samples have their own."""
    shapes: dict[str, tuple[int, ...]]

    @classmethod
    def read(cls, root: str, chosen: Sequence[str] | None) -> "Meta":
        download = Download(root)
        own = download.find("./meta/info.json")
        if not (found := [own] if own else download.find_all("meta/info.json")):
            raise download.not_found("no meta/info.json")
        if len(found := [x for x in found if ".zip/" not in x] or found) > 1:
            hint = "root is the folder of one"
            raise OptionError(f"{root} holds {len(found)} datasets, such as {found[0]}; {hint}")
        info = layouts.read_json(path := found[0])
        try:
            if not re.fullmatch(r"v?[23]\.\d+", version := str(info["codebase_version"])):
                raise ValueError(
                    f"the format {version} is not read; convert it to v2 or v3 with LeRobot"
                )
            features = {key: x for key, x in info["features"].items() if key != "index"}
            kinds = _OF_EVERY_ROW | {key: str(x["dtype"]) for key, x in features.items()}
            shapes = {
                key: tuple(int(n or 0) for n in x.get("shape") or ()) for key, x in features.items()
            }
            fps = check.positive("fps", info["fps"])
        except KeyError as error:
            raise MetadataError(f"{path}: the key {error} is absent") from None
        except (AttributeError, TypeError, ValueError) as error:
            raise MetadataError(f"{path}: {error}") from None
        if chosen is not None:
            kept = {*_OF_EVERY_ROW, *_keys("features", chosen, list(kinds))}
            kinds = {key: x for key, x in kinds.items() if key in kept or x in _CAMERAS}
        known = (*_CAMERAS, "string")
        if odd := [key for key, x in kinds.items() if x not in known and not _NUMBERS.fullmatch(x)]:
            named = ", ".join(f"{key} ({kinds[key]})" for key in odd)
            warn(f"{path}: features of these dtypes cannot be read, and are left out: {named}")
        readable = {key: x for key, x in kinds.items() if key not in odd}
        return cls(download, path, info, fps, readable, shapes)

    @property
    def root(self) -> Folder:
        return Folder(files.parent(files.parent(self.path)))

    @property
    def numbers(self) -> list[str]:
        return [key for key, kind in self.kinds.items() if _NUMBERS.fullmatch(kind)]

    @property
    def pictures(self) -> list[str]:
        """The cameras whose frames are in the rows, and in no video."""
        return [key for key, kind in self.kinds.items() if kind == "image"]

    @property
    def _is_v3(self) -> bool:
        return str(self.info["codebase_version"]).lstrip("v").startswith("3")

    def cameras(self, chosen: Sequence[str] | None) -> list[str]:
        known = [key for key, kind in self.kinds.items() if kind in _CAMERAS]
        return known if chosen is None else _keys("cameras", chosen, known)

    def split_named(self, split: str) -> str:
        return SPLITS.get(str(split).lower(), split)

    def tasks(self) -> "pd.Series[str]":
        """Their text, by `task_index`."""
        if self._is_v3:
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
        """By `episode_index`: its `length`, its `data` file, and each video's `path/` and `start/`."""
        videos = [key for key in cameras if self.kinds[key] == "video"]
        table = self._episode_table(videos)
        numbers = table.integers("episode_index")
        table.refuse(numbers.duplicated(), "each episode_index must be there once", numbers)
        table = Table(table.path, table.rows[self._is_wanted(numbers, split, chosen)])
        numbers, lengths = table.integers("episode_index"), table.integers("length")
        table.refuse(~lengths.between(0, 10**8), "a length is a number of steps", lengths)
        found: dict[str, Any] = {"length": lengths, "data": self._paths(table, "data_path", "data")}
        for key in videos:
            found[f"path/{key}"] = self._paths(table, "video_path", f"videos/{key}", video_key=key)
            starts = table.column(f"videos/{key}/from_timestamp") if self._is_v3 else 0 * lengths
            found[f"start/{key}"] = pd.to_numeric(starts, errors="coerce").astype("float64")
            table.refuse(found[f"start/{key}"].isna(), f"{key} needs a from_timestamp in seconds")
        return pd.DataFrame(found).set_axis(numbers).sort_index()

    def _file(self, name: str) -> str:
        if not (path := self.download.find(name.removeprefix("meta/"), beside=self.path)):
            raise self.download.not_found(f"no {name}")
        return path

    def _episode_table(self, videos: list[str]) -> Table:
        if not self._is_v3:
            return Table.read(self._file("meta/episodes.jsonl"))
        folder = self.root / "meta/episodes"
        names = [x for x in folder.walk() if x.endswith(".parquet")] if folder.exists() else []
        if not (paths := [folder.locate(name) for name in names]):
            raise self.download.not_found("no meta/episodes/*/*.parquet")
        self.download.annotations += paths
        columns = ["episode_index", "length", "data/chunk_index", "data/file_index"]
        columns += (
            f"videos/{k}/{x}"
            for k in videos
            for x in ("chunk_index", "file_index", "from_timestamp")
        )
        parts = files.each(
            lambda x: parquet.read(x, columns=columns).to_pandas(ignore_metadata=True), paths
        )
        return Table(
            paths[0] if len(paths) == 1 else folder.path, pd.concat(parts, ignore_index=True)
        )

    def _is_wanted(
        self, numbers: "pd.Series[int]", split: str, chosen: Sequence[int] | None
    ) -> Any:
        written = self.info.get("splits") or {"train": f"0:{numbers.max() + 1}"}
        try:
            spans = {
                self.split_named(k): range(*map(int, x.split(":"))) for k, x in written.items()
            }
        except (AttributeError, TypeError, ValueError):
            raise MetadataError(
                f"{self.path}: splits must be as {{'train': '0:50'}}, not {written!r}"
            ) from None
        span = spans[check.choice("split", self.split_named(split), spans)]
        is_in = {name: numbers.between(x.start, x.stop - 1) for name, x in spans.items()}
        is_wanted = is_in[self.split_named(split)]
        if chosen is not None:
            kept = [
                check.integer("an episode", x, least=0)
                for x in (chosen if np.iterable(chosen) else [chosen])
            ]
            if lacking := sorted(set(kept) - set(numbers[is_wanted])):
                raise OptionError(f"the split {split!r} has no episode {lacking[0]}")
            return numbers.isin(kept)
        lacking_count = len(span) - is_wanted.sum()
        loose = (~np.any(list(is_in.values()), axis=0)).sum()
        if lacking_count or loose:
            warn(
                f"{self.path}: its splits, {written}, name {lacking_count:,} episode(s) that meta/ does "
                f"not list, and omit {loose:,} that it does; those are left out"
            )
        return is_wanted

    def _paths(self, table: Table, form: str, prefix: str, **key: str) -> list[str]:
        """Each episode's file, from the format string `form` of `info.json`."""
        try:
            if self._is_v3:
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
