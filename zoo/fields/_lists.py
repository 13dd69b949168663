"""Fields whose cells are lists: boxes, and an entry for each frame."""

from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image, ImageDraw

from zoo._clip.plan import ClipPlan
from zoo._clip.video import Video
from zoo._sample.context import SampleContext
from zoo._sample.field import Field
from zoo.fields._mask import COLOURS
from zoo_core import MetadataError
from zoo_kit import check, files, media
from zoo_kit.cells import as_list, is_blank, names_in
from zoo_kit.errors import describe
from zoo_kit.readers import open_media

_FAR_OUTSIDE = 2
"""A normalized box may stick out of the frame, but no coordinate may be larger than this."""
_PREVIEW_SIDE = 120
"""The lines of boxes are thick enough to show in a frame of this size."""


def _as_list(cell: Any) -> list[Any]:
    """Return the list that a cell holds. In a CSV it is text, as JSON, Python or NumPy prints it."""
    value = cell.tolist() if hasattr(cell, "tolist") else cell
    if isinstance(cell, str):
        try:
            value = as_list(cell)
        except ValueError as error:
            raise MetadataError(str(error)) from None
    if not isinstance(value, list | tuple):
        raise MetadataError("it is empty" if is_blank(cell) else f"{cell!r:.80} is not a list")
    return list(value)


def _as_numbers(items: list[Any]) -> NDArray[Any] | None:
    with suppress(ValueError):  # The items differ in length.
        array = np.array(items)
        return array if array.dtype.kind in "biuf" else None
    return None


@dataclass(frozen=True)
class Boxes(Field):
    """A list of `[x0, y0, x1, y1]`, in the video's pixels, or with `normalized` from 0 to 1.

    It gives float32 `(n, 4)` in the output's pixels, around what is shown of each. None is removed.
    """

    normalized: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        check.flag("normalized", self.normalized)

    def read_views(self, cell: Any, clips: list[ClipPlan], context: SampleContext) -> list[Any]:
        info = clips[0].info
        height, width = info.stored_size or (info.height, info.width)
        boxes = self._parsed(cell)
        in_pixels = boxes * [width, height] if self.normalized else boxes

        # A box with no area often stands for an absent object, wherever it lies.
        starts, ends = in_pixels[:, 0], in_pixels[:, 1]
        is_outside = ((starts >= [width, height]) | (ends <= 0)).any(axis=1)
        strays = boxes[is_outside & (starts < ends).all(axis=1)]
        if len(strays):
            raise MetadataError(
                f"the box {strays[0].ravel().tolist()} lies outside the frames, which are {width} "
                f"wide and {height} high; was it drawn on a copy of another size?"
            )

        return [clip.view.map_boxes(in_pixels.reshape(-1, 4)).astype(np.float32) for clip in clips]

    def _parsed(self, cell: Any) -> NDArray[np.float64]:
        """Return the two corners of each box, as `(n, 2, 2)`."""
        is_empty = not isinstance(cell, list | np.ndarray) and is_blank(cell)
        boxes = _as_numbers([] if is_empty else _as_list(cell))
        if boxes is None or not _are_boxes(boxes):
            raise MetadataError(f"boxes must be a list of [x0, y0, x1, y1], not {cell!r:.80}")
        corners = boxes.reshape(-1, 2, 2).astype(np.float64)
        backwards = corners[(corners[:, 1] < corners[:, 0]).any(axis=1)]
        if len(backwards):
            raise MetadataError(
                f"the box {backwards[0].ravel().tolist()} ends before it starts; boxes are "
                "[x0, y0, x1, y1], and not [x, y, width, height]"
            )
        largest = np.abs(corners).max(initial=0)
        if self.normalized and largest > _FAR_OUTSIDE:
            raise MetadataError(f"normalized boxes go from 0 to 1, and these reach {largest:g}")
        if not self.normalized and largest <= 1 and (corners % 1).any():
            raise MetadataError(
                "the boxes lie within one pixel; if they are shares of the width and the height, "
                "pass normalized=True"
            )
        return corners

    def draw(self, frames: list[Image.Image], value: Any) -> list[Image.Image]:
        """Outline each box. A value that `finish` has changed beyond use is not drawn."""
        if not torch.is_tensor(value) or value.shape[1:] != (4,):
            return frames
        drawn = [frame.copy() for frame in frames]
        for frame in drawn:
            pen = ImageDraw.Draw(frame)
            width = max(round(1.5 * max(frame.size) / _PREVIEW_SIDE), 1)
            for number, (x0, y0, x1, y1) in enumerate(value.round().int().tolist()):
                if x1 > x0 and y1 > y0:
                    colour = tuple(COLOURS[(number + 2) % len(COLOURS)].tolist())
                    pen.rectangle((x0, y0, x1 - 1, y1 - 1), outline=colour, width=width)
        return drawn


def _are_boxes(numbers: NDArray[Any]) -> bool:
    has_the_shape = numbers.ndim <= 2 and (not len(numbers) or numbers.shape[-1] == 4)
    return has_the_shape and bool(np.isfinite(numbers).all())


@dataclass(frozen=True)
class PerFrame(Field):
    """A list, or a `.npy` file, with an entry for each frame of the file. It gives the clip's.

    Numbers of one shape become a tensor, and other entries a list.
    """

    def files(self, cell: Any) -> list[str]:
        if isinstance(cell, list | tuple | np.ndarray):
            return []
        return [name for name in names_in(cell) if media.is_a(files.name(name), (".npy",))]

    def read_views(self, cell: Any, clips: list[ClipPlan], context: SampleContext) -> list[Any]:
        entries: Any = cell
        subject = "it"
        if self.files(cell):
            subject = context.path(cell)
            entries = _load(subject)
        elif not (isinstance(cell, np.ndarray) and cell.ndim and cell.dtype != object):
            entries = _as_list(cell)
            numbers = _as_numbers(entries)
            if numbers is not None:
                entries = numbers

        count = clips[0].info.num_frames
        if len(entries) != count:
            raise MetadataError(
                f"{subject} has {len(entries)} entries, and the video has {count} frames"
            )
        if isinstance(entries, list):
            return [[entries[index] for index in clip.indices] for clip in clips]
        return [np.array(entries[clip.indices]) for clip in clips]

    def check_files(self, video: Video, context: SampleContext, checked: set[str]) -> None:
        """Any one sample shows all that can be wrong with its file."""


def _load(path: str) -> NDArray[Any]:
    """Open a `.npy` file without running any code. A local one is mapped, and not read whole."""
    array: NDArray[Any]
    with open_media(path) as file:
        try:
            if files.is_plain(path):
                array = np.lib.format.open_memmap(path, "r")
            else:
                array = np.lib.format.read_array(file, allow_pickle=False)
        except (ValueError, EOFError, MemoryError) as error:
            raise MetadataError(
                f"{path} is not a NumPy array of plain values ({describe(error)})"
            ) from None
    if not array.ndim:
        raise MetadataError(f"{path} holds one value, and not one for each frame")
    return array
