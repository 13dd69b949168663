"""Fields whose cells are lists: boxes, and an entry for each frame."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image

from zoo._clip.plan import ClipPlan
from zoo._clip.video import Video
from zoo._sample.context import SampleContext
from zoo._sample.field import Field
from zoo.fields._drawing import outline
from zoo.fields._per_frame import array_files, as_numbers, listed, open_entries, pick, subject_of
from zoo_core import MetadataError
from zoo_kit import check
from zoo_kit.cells import is_blank

_FAR_OUTSIDE = 2
"""A normalized box may stick out of the frame, but no coordinate may be larger than this."""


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
        boxes = as_numbers([] if is_empty else listed(cell))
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
        return [outline(frame, value, range(len(value))) for frame in frames]


def _are_boxes(numbers: NDArray[Any]) -> bool:
    has_the_shape = numbers.ndim <= 2 and (not len(numbers) or numbers.shape[-1] == 4)
    return has_the_shape and bool(np.isfinite(numbers).all())


@dataclass(frozen=True)
class PerFrame(Field):
    """A list, a mapping from frame numbers, or a NumPy file, with an entry for each frame.

    It gives the clip's entries. Numbers of one shape become a tensor, and other entries a list.
    A mapping always gives a list, with `None` for a frame that it lacks.
    """

    def files(self, cell: Any) -> list[str]:
        return array_files(cell)

    def read_views(self, cell: Any, clips: list[ClipPlan], context: SampleContext) -> list[Any]:
        with open_entries(cell, context) as entries:
            numbers = as_numbers(entries) if isinstance(entries, list) else None
            if numbers is not None:
                entries = numbers
            picked = pick(entries, clips, subject_of(cell, context))
            if isinstance(entries, np.ndarray):
                return [np.array(values, entries.dtype) for values in picked]
            return picked

    def check_files(self, video: Video, context: SampleContext, checked: set[str]) -> None:
        """Any one sample shows all that can be wrong with its file."""
