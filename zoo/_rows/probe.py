"""Finds the length and size of many files in parallel, and caches them."""

import base64
import json
import logging
import time
import zlib
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from functools import cache, partial
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from zoo._clip import frame_numbers
from zoo._clip.media import has_frames, load_sound_or_tensors, load_tensors
from zoo._clip.opener import Opener
from zoo._clip.plan import FileFacts, lacks_rate
from zoo._processes import parallel
from zoo._processes.worker import WorkerLost
from zoo_core import DecodeError, VideoInfo
from zoo_kit import files, media

_log = logging.getLogger("zoo")

Facts = dict[str, Any]
"""A clip's `frames`, `fps`, `height`, `width`, times, `still` and `stored_size`.

A file without frames has `shapes` and `named_shapes` instead.
"""

_FORMAT = 7
"""Raise it with any change to the facts."""
_WORTH_PROCESSES = 32
_SAVE_SECONDS = 60
_TIMEOUT_SECONDS = 120


def _facts(opener: Opener, as_sound: bool, allow_pickle: bool, path: str) -> Facts | DecodeError:
    try:
        if as_sound or not has_frames(path):
            with opener.access():
                if media.is_a(path, media.TENSORS):
                    value = load_tensors(path, allow_pickle=allow_pickle)
                else:
                    value = load_sound_or_tensors(path)
            return {"shapes": _shapes(value), "named_shapes": _named_shapes(value)}
        with opener.open(path) as video:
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
                "lacks_rate": lacks_rate(video, opener.folder_fps),
                "stored_size": info.stored_size,
                "numbers": frame_numbers.packed(info.frame_numbers),
            }
    except DecodeError as error:
        return error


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
    numbering = partial(frame_numbers.unpacked, facts["numbers"])
    info = replace(info, last_duration=facts["last_duration"], numbering=numbering)
    return FileFacts(path, info, facts["still"], facts["pictures"], facts["lacks_rate"])


def _shapes(value: Any) -> list[Any]:
    """The shapes of the tensors that a batch would stack."""
    value = tuple(value.values()) if isinstance(value, dict) else value
    items = value if isinstance(value, tuple) else [value]
    return [list(item.shape) for item in items if isinstance(item, torch.Tensor)]


def _named_shapes(value: Any) -> list[Any]:
    """The key and the shape of each tensor in a dict, or in a tuple of dicts."""
    parts = value if isinstance(value, tuple) else [value]
    items = (item for part in parts if isinstance(part, dict) for item in part.items())
    return [[str(key), list(item.shape)] for key, item in items if isinstance(item, torch.Tensor)]


def probe(
    opener: Opener, paths: list[str], *, as_sound: bool = False, allow_pickle: bool = False
) -> dict[str, Facts | DecodeError]:
    """Return the facts of each file. A file is opened only if its fingerprint is new."""
    with opener.access():
        fingerprints = files.fingerprints(paths)
        shapes = _ShapeCache(opener, as_sound, allow_pickle)
    stamps = {path: x.stamp for path, x in zip(paths, fingerprints) if x and x.is_reliable}
    found: dict[str, Facts | DecodeError] = dict(shapes.read(stamps))
    unknown = [path for path in paths if path not in found]
    last_save = time.monotonic()
    try:
        for path, facts in _probed(opener, as_sound, allow_pickle, unknown):
            found[path] = facts
            if isinstance(facts, dict) and path in stamps:
                shapes.add(path, stamps[path], facts)
            if time.monotonic() - last_save > _SAVE_SECONDS:
                shapes.save()
                last_save = time.monotonic()
    finally:
        shapes.save()
    return found


def _probed(
    opener: Opener, as_sound: bool, allow_pickle: bool, paths: list[str]
) -> Iterator[tuple[str, Facts | DecodeError]]:
    if len(paths) < _WORTH_PROCESSES:
        yield from zip(paths, map(partial(_facts, opener, as_sound, allow_pickle), paths))
        return
    _log.info("finding the shapes of %d files", len(paths))
    one_thread = partial(_facts, replace(opener, threads=1), as_sound, allow_pickle)
    for position, facts in parallel.run(one_thread, paths, timeout=_TIMEOUT_SECONDS):
        if isinstance(facts, WorkerLost):
            facts = facts.error(paths[position])
        yield paths[position], facts


class _ShapeCache:
    """The cached facts of files. Each folder has one entry, as one for each file would be slow."""

    def __init__(self, opener: Opener, as_sound: bool, allow_pickle: bool) -> None:
        options = [opener.reader, opener.picture.kind, as_sound, allow_pickle, files.key_of("")]
        self._name = f"shapes {_FORMAT}, {options}"
        self._folder_fps = opener.folder_fps
        self._new: dict[str, dict[str, tuple[str, Facts]]] = defaultdict(dict)

    def read(self, stamps: dict[str, str]) -> dict[str, Facts]:
        """Return the facts of those files that still have the stamp that they were cached with."""
        in_folder = cache(self._read_folder)
        found = {}
        for path, stamp in stamps.items():
            folder, name = self._split(path)
            cached_stamp, facts = in_folder(folder).get(name, (None, None))
            if cached_stamp == stamp:
                found[path] = facts
        return found

    def add(self, path: str, stamp: str, facts: Facts) -> None:
        folder, name = self._split(path)
        self._new[folder][name] = stamp, facts

    def save(self) -> None:
        for folder, new in self._new.items():
            text = json.dumps(self._read_folder(folder) | new)
            self._entry(folder).write(zlib.compress(text.encode(), 1))
        self._new.clear()

    def _split(self, path: str) -> tuple[str, str]:
        """Return a file's folder, and a key within it that holds no credentials."""
        folder = files.without_signature(path).partition("?")[0].rpartition("/")[0]
        name = files.key_of(path) if files.is_url(path) else path[len(folder) :]
        fps = self._folder_fps
        if fps:
            name += f" at {fps(path) if callable(fps) else fps} fps"
        return folder, name

    def _entry(self, folder: str) -> files.CacheEntry:
        return files.CacheEntry(f"{self._name} in {folder}")

    def _read_folder(self, folder: str) -> dict[str, Any]:
        data = self._entry(folder).read()
        return {} if data is None else json.loads(zlib.decompress(data))
