"""Chooses a reader for a file, opens it, and holds it to the reader's contract."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from copy import copy
from dataclasses import replace
from functools import cache
from typing import Any, Self

import numpy as np
import torch

from zoo_core import DecodeError, PluginError, Reader, VideoInfo, ZooError
from zoo_core import _options as check
from zoo_core._errors import describe
from zoo_core._registry import Entry, Registry, installed
from zoo_core._view import View
from zoo_plugins import _storage as storage
from zoo_plugins._pixels import apply_view, to_tensor
from zoo_plugins.readers import _limits as limits
from zoo_plugins.readers._base import Indices, Pixels, checked_indices
from zoo_plugins.readers._content import reader_for

_TOLD_BY_CONTENT = ("pyav", "gif", "image")


def open_video(
    path: storage.PathLike, reader: str | None = None, *, threads: int | None = None
) -> "Video":
    """Open a video, an animation, a still or a folder of frames. Use it in a `with` block.

    `reader` names a registered reader; by default the extension chooses one, else the content.
    `threads=None` is one decoder thread inside a DataLoader's worker, and all cores outside.
    """
    return Opener(reader, threads).open(storage.absolute(path))


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


class Opener:
    """Opens files with the readers that were installed when it was made, in any process."""

    def __init__(self, reader: str | None = None, threads: int | None = None) -> None:
        self._registry = Registry(installed().of_kind("readers"))
        self._named = None if reader is None else installed().get("readers", reader)
        self._threads = None if threads is None else check.integer("threads", threads)
        if self._named:
            self._named.load()

    def open(self, path: str) -> "Video":
        entry = self._named or self._choose(path)
        target = entry.load()
        options = {"threads": self.threads()} if _takes_threads(target) else {}
        with _blaming_the_file(path, entry):
            reader = target(path, **options)
        try:
            return Video(reader, path, entry)
        except BaseException:
            reader.close()
            raise

    @property
    def reader_name(self) -> str:
        return self._named.name if self._named else ""

    def on_one_thread(self) -> "Opener":
        """For work that is already spread over processes."""
        other = copy(self)
        other._threads = 1
        return other

    def located(self, path: str) -> str:
        return path

    def access(self) -> Any:
        return nullcontext()

    def threads(self) -> int:
        return self._threads or (1 if torch.utils.data.get_worker_info() else cores())

    def _choose(self, path: str) -> Entry:
        entry = self._registry.for_file("readers", storage.name(path))
        if entry and entry.name not in _TOLD_BY_CONTENT:
            return entry
        # A `.png` may be animated, and a `.gif` from the web is often an MP4.
        return self._registry.get("readers", reader_for(path))


@cache
def _takes_threads(target: Callable[..., Any]) -> bool:
    return "threads" in check.keywords(target)


@contextmanager
def _blaming_the_file(path: str, reader: object) -> Iterator[None]:
    try:
        yield
    except (ZooError, MemoryError):
        raise
    except Exception as error:
        raise DecodeError(f"{path}: {reader} cannot read it: {describe(error)}") from error


class Video:
    """An open reader. Any other attribute is the reader's own."""

    def __init__(self, reader: Reader, path: str, origin: object = "the reader") -> None:
        self._reader, self._origin, self._closed = reader, origin, False
        self.path = path
        with _blaming_the_file(path, origin):
            self.info: VideoInfo = reader.info
        if not isinstance(self.info, VideoInfo):
            raise PluginError(f"{origin} has {self.info!r} as its info, not a zoo.VideoInfo")
        if min(self.info.num_frames, self.info.height, self.info.width, self.info.fps) <= 0:
            raise DecodeError(f"{path}: it has no frames, no size or no rate: {self.info}")
        limits.check_frame(path, self.info.height, self.info.width)

    def read(self, indices: Indices, size: tuple[int, int] | None = None) -> Pixels:
        """RGB frames, uint8 `(T, H, W, 3)`, for indices in any order. `size` is `(height, width)`."""
        shape = (self.info.height, self.info.width) if size is None else check.pair("size", size)
        order = self._checked(indices, shape)
        with _blaming_the_file(self.path, self._origin):
            frames = self._reader.read(order) if size is None else self._reader.read(order, shape)
        wanted = (len(order), *shape, 3)
        if not isinstance(frames, np.ndarray) or frames.shape != wanted or frames.dtype != "u1":
            found = f"{getattr(frames, 'dtype', type(frames))} {getattr(frames, 'shape', '')}"
            raise PluginError(f"{self._origin} gave {found} for {self.path}, not uint8 {wanted}")
        return frames

    def _read_view(self, indices: Indices, view: View) -> torch.Tensor:
        """A view of some frames, uint8 `(T, C, H, W)`, with as much as it can left to the reader."""
        if read_view := getattr(self._reader, "read_view", None):
            order = self._checked(indices, view.shape)
            with _blaming_the_file(self.path, self._origin):
                frames = to_tensor(read_view(order, replace(view, flip=False)))
            return frames.flip(-1) if view.flip else frames
        if view.scales and view.covers_source and view.interpolation == "bilinear":
            frames = to_tensor(self.read(indices, view.size))[
                ..., view.rows.kept, view.columns.kept
            ]
            return frames.flip(-1) if view.flip else frames
        return apply_view(to_tensor(self.read(indices)), view)

    def _checked(self, indices: Indices, shape: tuple[int, int]) -> list[int]:
        if self._closed:
            raise ValueError(f"{self.path}: the reader is closed")
        order = checked_indices(self.path, indices, self.info)
        limits.check_read(self.path, len(order), *shape)
        checked: list[int] = order.tolist()
        return checked

    def close(self) -> None:
        if not self._closed:
            self._closed = True
            self._reader.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(self._reader, name)

    def __reduce__(self) -> Any:
        raise TypeError(f"{self.path}: an open video cannot cross processes; open it in each one")

    def __repr__(self) -> str:
        return f"<video {self.path}: {self.info}>"
