"""The files of one sample. Each is opened once, and stays open until its fields are done."""

import os
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from dataclasses import replace
from typing import Any

from zoo._clip.opener import Opener
from zoo._clip.output import DEFAULT_LAYOUT, Output
from zoo._clip.pipeline import Pipeline
from zoo._clip.prepared import Copy
from zoo._clip.video import Video
from zoo._dataset.recipe import Row
from zoo_core import VideoInfo
from zoo_kit import files

OwnFrames = Callable[[str | None, VideoInfo], range | None]
"""For a column, or by default the first, the frames from the row's own on, if its recipe says so."""


def locate_for_field(copy: Copy | None, root: str, column: str, name: str) -> str:
    """The full path of a file that a field's cell names."""
    path = files.join(root, name if "://" in name else name.replace("\\", "/"))
    if copy is None:
        return path
    return files.join(copy.root, copy.name_of(path, encoded=copy.recodes(column, path)))


class Source(ExitStack):
    def __init__(
        self, root: str, pipeline: Pipeline, output: Output, own_frames: OwnFrames = lambda *_: None
    ) -> None:
        super().__init__()
        self.own_frames = own_frames
        self._root, self.pipeline, self.output = root, pipeline, output
        self._open: dict[str, Video] = {}
        self.is_lent = False

    @classmethod
    def of(cls, row: Mapping[str, Any]) -> "Source":
        """Outside a dataset, a field reads from the working directory, with the default options."""
        if isinstance(row, Row) and (source := vars(row).get("_source")):
            return source  # type: ignore[no-any-return]
        output = Output.checked("float", DEFAULT_LAYOUT, 0.5, 0.5)
        return cls(os.getcwd(), Pipeline(Opener(), lambda info, rng: [0], ()), output)

    def lend_to(self, row: Row) -> None:
        """A field is called with only a row and a plan, so the row leads to this."""
        vars(row)["_source"], self.is_lent = self, True
        self.callback(vars(row).pop, "_source")

    def locate(self, column: str, name: str) -> str:
        return locate_for_field(self.pipeline.opener.prepared, self._root, column, name)

    def open(self, path: str, opener: Opener | None = None) -> Video:
        if path not in self._open:
            self._open[path] = self.enter_context((opener or self.pipeline.opener).open(path))
        return self._open[path]

    def open_for_field(self, column: str, path: str, beside: str) -> Video:
        """A reader that was chosen by name reads only files of the same kind as the one `beside`."""
        opener = self.pipeline.opener
        if len({os.path.splitext(files.name(x))[1].lower() for x in (path, beside)}) > 1:
            opener = replace(opener, reader=None)
        if opener.prepared and not opener.prepared.recodes(column, path):
            opener = replace(opener, prepared=None)
        return self.open(path, opener)

    def is_a_folder(self, path: str) -> bool:
        """Whether a clip's file is a folder of frames, or a prepared copy of one."""
        copy = self.pipeline.opener.prepared
        return files.is_folder(copy.in_mirror(path) if copy else path)
