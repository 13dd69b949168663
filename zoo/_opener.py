"""Chooses a reader for a file, and opens it."""

import gc
import os
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, ExitStack
from copy import copy
from functools import cache
from typing import Any

import torch

from zoo._cores import cores
from zoo._prepare.copy import Copy, StandIn, Tag, is_encoded
from zoo._video import Video, blaming_the_file
from zoo_core import _options as check
from zoo_core._registry import Entry, Registry, installed
from zoo_plugins import _storage as storage
from zoo_plugins.readers._base import opening
from zoo_plugins.readers._content import reader_for

_TOLD_BY_CONTENT = ("pyav", "gif", "image")

# A decoder or a scaler that the parent has dropped, but not yet collected, owns threads that a
# forked child lacks. Freeing it there waits for ever, so children leave inherited objects alone.
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=gc.freeze)


def open_video(
    path: storage.PathLike,
    reader: str | None = None,
    *,
    threads: int | None = None,
    storage_options: Mapping[str, Any] | None = None,
    cache_dir: storage.PathLike | None = None,
) -> Video:
    """Open a video, an animation, a still or a folder of frames. Use it in a `with` block.

    `reader` names a registered reader; by default the extension chooses one, else the content.
    `threads=None` is one decoder thread inside a DataLoader's worker, and all cores outside.
    `storage_options` and `cache_dir` are for a `path` that is a URL.
    """
    settings = storage.Settings.checked(storage_options, cache_dir)
    return Opener(reader, threads, settings).open(storage.absolute(path))


class Opener:
    """Opens files with the readers that were installed when it was made, in any process."""

    def __init__(
        self,
        reader: str | None = None,
        threads: int | None = None,
        settings: storage.Settings | None = None,
        prepared: Copy | None = None,
    ) -> None:
        self._registry = Registry(installed().of_kind("readers"))
        self._named = None if reader is None else installed().get("readers", reader)
        self._threads = None if threads is None else check.integer("threads", threads)
        self._settings, self._prepared = settings, prepared
        if self._named:
            self._named.load()

    @property
    def reader_name(self) -> str:
        return self._named.name if self._named else ""

    def on_one_thread(self) -> "Opener":
        """For work that is already spread over processes."""
        other = copy(self)
        other._threads = 1
        return other

    def access(self) -> AbstractContextManager[None]:
        """Within this, URLs are opened with the dataset's options."""
        return storage.access(self._settings)

    def locate(self, path: str) -> str:
        """Where a file that a row names really is."""
        return self._prepared.locate(path) if self._prepared else path

    def open(self, path: str) -> Video:
        path = self.locate(path)
        with self.access():
            video = self._open(path, self._named or self._choose(path))
            return self._standing_in(video) if self._prepared and is_encoded(path) else video

    def _open(self, path: str, entry: Entry) -> Video:
        target = entry.load()
        threads = self._threads or (1 if torch.utils.data.get_worker_info() else cores())
        options = {"threads": threads} if _takes_threads(target) else {}
        with ExitStack() as held:
            local = path
            if not getattr(target, "reads_urls", False):
                with opening(path):
                    local = held.enter_context(storage.local_copy(path))
            with blaming_the_file(path, entry):
                reader = target(local, **options)
            return Video(reader, path, entry, held.pop_all())

    def _standing_in(self, video: Video) -> Video:
        with ExitStack() as stack:
            stack.enter_context(video)
            if hasattr(video, "comment"):
                comment = video.comment
            else:
                with self._open(video.path, self._registry.get("readers", "pyav")) as plain:
                    comment = plain.comment
            return Video(
                StandIn(video, Tag.of(video.path, comment)), video.path, held=stack.pop_all()
            )

    def _choose(self, path: str) -> Entry:
        entry = self._registry.for_file("readers", storage.name(path))
        if entry and entry.name not in _TOLD_BY_CONTENT:
            return entry
        # A `.png` may be animated, and a `.gif` from the web is often an MP4.
        with opening(path):
            return self._registry.get("readers", reader_for(path))


@cache
def _takes_threads(target: Callable[..., Any]) -> bool:
    return "threads" in check.keywords(target)
