"""Chooses a reader for a file, and opens it."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack
from dataclasses import dataclass, field, replace
from functools import cache
from typing import Any, ClassVar

import torch

from zoo._clip.picture import AS_STORED, Picture
from zoo._clip.video import Video, blaming_the_file
from zoo._processes.forking import may_own_threads
from zoo_core import PluginError
from zoo_core._registry import Entry, Registry, installed
from zoo_kit import check, content, files
from zoo_kit._interrupts import keeping_interrupts
from zoo_kit._process import cores
from zoo_kit.readers import opening


def open_video(
    path: files.Readable,
    reader: str | None = None,
    *,
    threads: int | None = None,
    picture: str | None = None,
    background: Sequence[int] | None = None,
    storage_options: Mapping[str, Any] | None = None,
    cache_dir: files.PathLike | None = None,
) -> Video:
    """Open a video, an animation, an image or a folder of frames. Use it in a `with` block.

    `path` may also be bytes, or a seekable binary file, which is left open.
    `reader` names a registered reader; by default the extension chooses one, else the content.
    `threads=None` is one decoder thread inside a DataLoader's worker, and all cores outside.
    `picture` is "stored", the default, or "shown" for what a player shows. `background` is what
    transparency is shown over, by default white. `storage_options` and `cache_dir` are for a
    `path` that is a URL.
    """
    settings = files.Settings.checked(storage_options, cache_dir)
    chosen = Picture.checked(picture, background)
    with files.access(settings), files.named(path) as name:
        return Opener(reader, threads, settings, chosen, readers=installed()).open(name)


@dataclass(frozen=True)
class Opener:
    """Opens files with a dataset's options for reading."""

    reader: str | None = None
    threads: int | None = None
    settings: files.Settings | None = None
    picture: Picture = AS_STORED
    folder_fps: float | Callable[[str], float] | None = None
    readers: Registry = field(default_factory=lambda: Registry(installed().of_kind("readers")))
    """The readers that were installed when this was made, so that every worker has the same."""
    seeks_quickly: ClassVar[bool] = False
    """Whether all of its videos are known to have frequent keyframes."""

    def __post_init__(self) -> None:
        if self.reader is not None:
            installed().get("readers", self.reader).load()
        if self.threads is not None:
            check.integer("threads", self.threads)

    def access(self) -> AbstractContextManager[None]:
        """Open URLs with the dataset's options within this block."""
        return files.access(self.settings, reads_media=True)

    # A subclass whose files stand for other files overrides the next three methods.

    def locate(self, path: str, column: str | None = None) -> str:
        """Return where a row's file really is. `column` is given for that of an aligned field."""
        return path

    def original(self, path: str) -> str:
        """Return the path under which a located file has its original name and kind."""
        return path

    def for_column(self, path: str, column: str) -> "Opener":
        """Return the opener for a located file of an aligned field."""
        return self

    def open(self, path: str) -> Video:
        path = self.locate(path)
        with keeping_interrupts(), self.access():
            video = self._open(path, self.reader_for(path))
        if self.folder_fps and video.from_pictures and video.info.clock is None:
            fps = self.folder_fps(path) if callable(self.folder_fps) else self.folder_fps
            video.info = replace(video.info, fps=fps)
        return video

    def reader_for(self, path: str) -> Entry:
        if self.reader is not None:
            return self.readers.get("readers", self.reader)
        entry = self.readers.for_file("readers", files.name(path))
        if entry and not entry.content:
            return entry
        # A `.png` may be animated, and a `.gif` from the web is often an MP4.
        with opening(path):
            return self.readers.for_content(content.of_path(path))

    def _open(self, path: str, entry: Entry) -> Video:
        target = entry.load()
        threads = self.threads
        if threads is None:
            threads = 1 if torch.utils.data.get_worker_info() else cores()
        offered = {"threads": int(threads), **self.picture.reader_options()}
        options = {name: value for name, value in offered.items() if name in _keywords(target)}
        held = ExitStack()
        may_own_threads(held)  # If opening fails, its traceback keeps this and the decoder.
        try:
            local = path
            if not getattr(target, "reads_urls", False):
                with opening(path):
                    local = held.enter_context(files.local_copy(path))
            with blaming_the_file(path, entry):
                reader = target(local, **options)
        except BaseException:
            held.close()
            raise
        return Video(reader, path, entry, held)


def reader_offering(member: str, path: str = "") -> Entry:
    """Find a reader whose class has an optional member of the protocol, such as `read_ids`.

    The reader for the extension of `path` comes first, and then those for any video, by priority.
    """
    registry = installed()
    general = [entry for entry in registry.of_kind("readers") if entry.content == "video"]
    general.sort(key=lambda entry: -entry.priority)
    for entry in (registry.for_file("readers", files.name(path)), *general):
        if entry and hasattr(entry.load(), member):
            return entry
    raise PluginError(f"no installed reader has {member}")


@cache
def _keywords(target: Callable[..., Any]) -> set[str]:
    return set(check.keywords(target))
