"""Fields whose cells are lists: boxes, and an entry for each frame."""

import ast
import json
import re
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from zoo._clip.plan import ClipPlan
from zoo._rows.cells import is_blank, names_in
from zoo._sample.following import BadCell, Field, FieldKind
from zoo._sample.source import Source
from zoo_kit import check, files, media
from zoo_kit.errors import describe
from zoo_kit.readers import open_media

_FAR_OUTSIDE = 2
"""As a share of the picture's side. A box may stick out, but not by this much."""


def _as_list(cell: Any) -> list[Any]:
    """In a CSV, a list is text as JSON, Python or NumPy writes it."""
    value = cell.tolist() if hasattr(cell, "tolist") else cell
    if isinstance(cell, str) and cell.lstrip().startswith(("[", "(")):
        if "..." in cell and not re.search("['\"]", cell):
            raise BadCell("NumPy shortened it with '...' when it was saved; save a list, or a .npy")
        for parse in (json.loads, ast.literal_eval, _printed_numbers):
            with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
                value = parse(cell.strip())
                break
    if not isinstance(value, list | tuple):
        raise BadCell("it is empty" if is_blank(cell) else f"{cell!r:.80} is not a list")
    return list(value)


def _printed_numbers(text: str) -> Any:
    """As `[[1. 2.] [nan 4.]]` or `[np.int64(1), nan]`."""
    text = re.sub(r"\bnp\.\w+\(([^()]*)\)", r"\1", text)
    text = re.sub(r"(?<=[\w.\]])\s+(?=[-\w\[])", ",", text)
    text = re.sub(r"\.(?!\d)", ".0", text)
    return json.loads(text.replace("nan", "NaN").replace("inf", "Infinity"))


def _as_numbers(items: list[Any]) -> NDArray[Any] | None:
    with suppress(ValueError):  # The items differ in length.
        array = np.array(items)
        return array if array.dtype.kind in "biuf" else None
    return None


@dataclass(frozen=True)
class Boxes(Field):
    """A list of `[x0, y0, x1, y1]`, in the video's pixels, or with `normalized` from 0 to 1.

    It gives float32 `(n, 4)` in the output's pixels, clipped. No box is removed.
    """

    normalized: bool = False
    _kind = FieldKind.BOXES

    def __post_init__(self) -> None:
        super().__post_init__()
        check.flag("normalized", self.normalized)

    def _files(self, cell: Any) -> list[str]:
        return []

    def _values(self, cell: Any, clips: list[ClipPlan], source: Source) -> list[Any]:
        boxes, info = self._parsed(cell), clips[0].info
        height, width = (1, 1) if self.normalized else info.stored_size or (info.height, info.width)
        boxes = boxes * [info.width / width, info.height / height]
        results = []
        for clip in clips:
            x, y = clip.view.map_points(boxes[..., 0], boxes[..., 1])
            corners = np.sort(np.stack([x, y], axis=-1), axis=1).clip(0, clip.view.shape[::-1])
            results.append(corners.reshape(-1, 4).astype(np.float32))
        return results

    def _parsed(self, cell: Any) -> NDArray[np.float64]:
        """`(n, 2, 2)`: the two corners of each box."""
        is_empty = not isinstance(cell, list | np.ndarray) and is_blank(cell)
        boxes = _as_numbers([] if is_empty else _as_list(cell))
        is_boxes = (
            boxes is not None and boxes.ndim <= 2 and (not len(boxes) or boxes.shape[-1] == 4)
        )
        if boxes is None or not is_boxes or not np.isfinite(boxes).all():
            raise BadCell(f"boxes must be a list of [x0, y0, x1, y1], not {cell!r:.80}")
        corners = boxes.reshape(-1, 2, 2).astype(np.float64)
        for box in corners[(corners[:, 1] < corners[:, 0]).any(axis=1)]:
            hint = "boxes are [x0, y0, x1, y1], and not [x, y, width, height]"
            raise BadCell(f"the box {box.ravel().tolist()} ends before it starts; {hint}")
        largest = np.abs(corners).max(initial=0)
        if self.normalized and largest > _FAR_OUTSIDE:
            raise BadCell(f"normalized boxes go from 0 to 1, and these reach {largest:g}")
        if not self.normalized and largest <= 1 and (corners % 1).any():
            raise BadCell(
                "the boxes lie within one pixel; if they are shares of the width and the height, "
                "pass normalized=True"
            )
        return corners


@dataclass(frozen=True)
class PerFrame(Field):
    """A list, or a `.npy` file, with an entry for each frame of the file. It gives the clip's.

    Numbers of one shape become a tensor, and other entries a list.
    """

    _kind = FieldKind.PER_FRAME

    def _files(self, cell: Any) -> list[str]:
        names = [] if isinstance(cell, list | tuple | np.ndarray) else names_in(cell)
        return [name for name in names if media.is_a(files.name(name), (".npy",))]

    def _values(self, cell: Any, clips: list[ClipPlan], source: Source) -> list[Any]:
        entries: Any = cell
        what = "it"
        if self._files(cell):
            entries = _load(what := self._path(cell, source))
        elif not (isinstance(cell, np.ndarray) and cell.ndim and cell.dtype != object):
            entries = _as_list(cell)
            if (numbers := _as_numbers(entries)) is not None:
                entries = numbers
        if len(entries) != (count := clips[0].info.num_frames):
            raise BadCell(f"{what} has {len(entries)} entries, and the video has {count} frames")
        if isinstance(entries, list):
            return [[entries[index] for index in clip.indices] for clip in clips]
        return [np.array(entries[clip.indices]) for clip in clips]


def _load(path: str) -> NDArray[Any]:
    """A local file is mapped, so that only the clip's entries are read. It can run no code."""
    array: NDArray[Any]
    with open_media(path) as file:
        try:
            if files.is_plain(path):
                array = np.lib.format.open_memmap(path, "r")
            else:
                array = np.lib.format.read_array(file, allow_pickle=False)
        except (ValueError, EOFError, MemoryError) as error:
            raise BadCell(
                f"{path} is not a NumPy array of plain values ({describe(error)})"
            ) from None
    if not array.ndim:
        raise BadCell(f"{path} holds one value, and not one for each frame")
    return array
