"""Finds the length and size of many files in parallel, and remembers them outside the data folder."""

import base64
import json
import logging
import sqlite3
import zlib
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from zoo._clip.media import has_frames, load_sound_or_tensors
from zoo._clip.opener import Opener
from zoo._clip.plan import FileFacts, lacks_rate
from zoo._processes import parallel
from zoo._processes.child import WorkerLost
from zoo_core import DecodeError, VideoInfo
from zoo_kit import files

_log = logging.getLogger("zoo")

Facts = dict[str, Any]
"""A clip's `frames`, `fps`, `height`, `width`, times, `still` and `stored_size`; or `shapes`."""

_FILE = "shapes-v4.sqlite"
_WORTH_PROCESSES, _SAVED_EVERY, _TIMEOUT_SECONDS = 32, 1000, 120


@dataclass(frozen=True)
class _Probe:
    opener: Opener
    as_sound: bool

    def __call__(self, path: str) -> Facts | DecodeError:
        try:
            return self._facts(path)
        except DecodeError as error:
            return error

    def _facts(self, path: str) -> Facts:
        if self.as_sound or not has_frames(path):
            with self.opener.access():
                return {"shapes": _shapes(load_sound_or_tensors(path))}
        with self.opener.open(path) as video:
            info = video.info
            return {
                "frames": int(info.num_frames),
                "fps": float(info.fps),
                "height": int(info.height),
                "width": int(info.width),
                "last_time": float(info.timestamps[-1]),
                "last_duration": float(info.last_duration or 0) or None,
                "steps": _packed(info.timestamps) if info.clock else None,
                "still": bool(video.is_still),
                "pictures": bool(video.from_pictures),
                "lacks_rate": lacks_rate(video, self.opener.folder_fps),
                "stored_size": info.stored_size,
            }


def _packed(times: NDArray[np.float64]) -> str:
    """The nanoseconds from each frame to the next. At a constant rate they take a few bytes."""
    steps = np.diff(np.rint(times * 1e9)).astype("<i8")
    return base64.b64encode(zlib.compress(steps.tobytes())).decode()


def _unpacked(facts: Facts) -> NDArray[np.float64]:
    steps = np.frombuffer(zlib.decompress(base64.b64decode(facts["steps"])), "<i8")
    return np.append((np.cumsum(steps) - steps) / 1e9, float(facts["last_time"]))


def file_of(path: str, facts: Facts) -> FileFacts:
    clock = None if facts["steps"] is None else partial(_unpacked, facts)
    sizes = (facts[name] for name in ("frames", "fps", "height", "width"))
    info = VideoInfo(*sizes, clock=clock, stored_size=facts["stored_size"])
    info = replace(info, last_duration=facts["last_duration"])
    return FileFacts(path, info, facts["still"], facts["pictures"], facts["lacks_rate"])


def _shapes(value: Any) -> list[Any]:
    """Of the tensors that a batch would stack."""
    value = tuple(value.values()) if isinstance(value, dict) else value
    items = value if isinstance(value, tuple) else [value]
    return [list(item.shape) for item in items if isinstance(item, torch.Tensor)]


def probe(
    opener: Opener, paths: list[str], *, as_sound: bool = False
) -> dict[str, Facts | DecodeError]:
    """A file is opened again only if its size or its time of change differs."""
    with opener.access():
        versions = {path: str(v or "") for path, v in zip(paths, files.versions(paths))}
    how = (opener.reader or "") + "+shown" * (opener.picture.kind == "shown") + "+sound" * as_sound
    keys = {path: f"{how}:{files.without_signature(path)}" for path in paths}
    if fps := opener.folder_fps:
        keys = {path: f"{fps(path) if callable(fps) else fps} fps {x}" for path, x in keys.items()}
    found: dict[str, Facts | DecodeError] = {}
    with _cache() as cache:
        query = "SELECT facts FROM files WHERE key = ? AND version = ?"
        for path in paths:
            if hit := cache.execute(query, (keys[path], versions[path])).fetchone():
                found[path] = json.loads(hit[0])
    fresh = []
    unknown = [path for path in paths if path not in found]
    for path, facts in _probed(_Probe(opener, as_sound), unknown):
        found[path] = facts
        if isinstance(facts, dict) and versions[path]:
            fresh.append((keys[path], versions[path], json.dumps(facts)))
        if fresh and (len(fresh) == _SAVED_EVERY or len(found) == len(paths)):
            with _cache() as cache:
                cache.executemany("REPLACE INTO files VALUES (?, ?, ?)", fresh)
            fresh = []
    return found


def _probed(prober: _Probe, paths: list[str]) -> Iterator[tuple[str, Facts | DecodeError]]:
    if len(paths) < _WORTH_PROCESSES:
        yield from zip(paths, map(prober, paths))
        return
    _log.info("finding the shapes of %d files", len(paths))
    one_thread = replace(prober, opener=replace(prober.opener, threads=1))
    for position, facts in parallel.run(one_thread, paths, timeout=_TIMEOUT_SECONDS):
        if isinstance(facts, WorkerLost):
            facts = facts.error(paths[position])
        yield paths[position], facts


@contextmanager
def _cache() -> Iterator[sqlite3.Connection]:
    """If the cache cannot be used, files are probed again each time."""
    try:
        folder = files.cache_folder()
        folder.mkdir(parents=True, exist_ok=True)
        connection = _connect(str(folder / _FILE))
    except (OSError, RuntimeError, sqlite3.Error) as error:
        _log.warning("shapes are not cached: %s", error)
        connection = _connect(":memory:")
    try:
        with closing(connection), connection:
            yield connection
    except sqlite3.Error as error:
        _log.warning("shapes are not cached: %s", error)


def _connect(path: str) -> sqlite3.Connection:
    connection = sqlite3.connect(path, timeout=60)
    connection.execute("CREATE TABLE IF NOT EXISTS files (key TEXT PRIMARY KEY, version, facts)")
    return connection
