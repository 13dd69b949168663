"""Fields of coordinates that may change in each frame: points, tracks and a camera's intrinsics."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image, ImageDraw

from zoo._clip.plan import ClipPlan
from zoo._sample.context import SampleContext
from zoo._sample.field import Field
from zoo.fields._drawing import colour_of, line_width, outline
from zoo.fields._per_frame import array_files, as_numbers, open_entries, pick, subject_of
from zoo_core import MetadataError, OptionError
from zoo_kit import check
from zoo_kit.cells import is_blank

Floats = NDArray[np.float64]
_LISTS = (list, tuple, np.ndarray)
_FAR_OUTSIDE = 2
"""A normalized principal point may lie outside the frame, but not beyond this."""


@dataclass(frozen=True)
class _Coordinates(Field):
    def files(self, cell: Any) -> list[str]:
        return super().files(cell) if self.names_files else array_files(cell)


@dataclass(frozen=True)
class Points(_Coordinates):
    """A list of `[x, y]` in the video's pixels, or such a list for each frame.

    It gives float32 `(n, 2)` or `(T, n, 2)` in the output's pixels, and `<key>_visible`, which is
    false for a point outside the output. One that is absent or NaN is also at `(0, 0)`.
    In a mirrored clip, the two points of each of `flip_pairs` change places.
    """

    _: KW_ONLY
    flip_pairs: Sequence[Sequence[int]] = ()

    extra_keys = ("visible",)

    def __post_init__(self) -> None:
        super().__post_init__()
        pairs = as_numbers(() if self.flip_pairs is None else self.flip_pairs)
        if pairs is None or (pairs.size and not _are_pairs(pairs)):
            raise OptionError(
                "flip_pairs must be pairs of the points' positions, each used once, such as "
                f"[(1, 2), (3, 4)], not {self.flip_pairs!r}"
            )
        object.__setattr__(self, "flip_pairs", tuple(map(tuple, pairs.reshape(-1, 2).tolist())))

    def read_views(self, cell: Any, clips: list[ClipPlan], context: SampleContext) -> list[Any]:
        with open_entries([] if _is_absent(cell) else cell, context) as entries:
            if _is_one_list_of_points(entries):
                points = _rows(entries, "x, y", "it")
                return [self._mapped(points, clip) for clip in clips]
            # The whole cell sets the count, so that a clip with no entry has the usual shape.
            count = len(_rows(next(_filled(entries), None), "x, y", "a frame"))
            picked = pick(entries, clips, subject_of(cell, context))
            return [
                self._mapped(_points_of_frames(frames, clip, count), clip)
                for frames, clip in zip(picked, clips)
            ]

    def _mapped(self, points: Floats, clip: ClipPlan) -> tuple[NDArray[Any], NDArray[Any]]:
        order = self._order_when_mirrored(points.shape[-2])
        if np.linalg.det(clip.view.matrix) < 0:
            points = points[..., order, :]
        is_given = np.isfinite(points).all(axis=-1, keepdims=True)
        x, y = np.moveaxis(np.where(is_given, points, 0), -1, 0)
        mapped = np.where(is_given, np.stack(clip.view.map_points(x, y), axis=-1), 0)
        return mapped.astype(np.float32), is_given[..., 0] & clip.view.shows(x, y)

    def _order_when_mirrored(self, count: int) -> NDArray[np.int64]:
        order = np.arange(count)
        for left, right in self.flip_pairs if count else ():
            if max(left, right) >= count:
                raise MetadataError(f"it has {count} points, and flip_pairs has {(left, right)}")
            order[[left, right]] = right, left
        return order

    def draw(self, frames: list[Image.Image], value: Any) -> list[Image.Image]:
        """Put a dot on each visible point. A value that `finish` has changed is not drawn."""
        points, visible = value
        if not _are_tensors(value) or points.shape != (*visible.shape, 2):
            return frames
        if points.ndim == 2:
            points, visible = [points] * len(frames), [visible] * len(frames)
        drawn = [frame.copy() for frame in frames]
        for frame, places, shown in zip(drawn, points, visible):
            pen, radius = ImageDraw.Draw(frame), line_width(frame) + 0.5
            for number in shown.nonzero().ravel().tolist():
                x, y = (places[number] - 0.5).tolist()
                pen.ellipse((x - radius, y - radius, x + radius, y + radius), colour_of(number))
        return drawn


@dataclass(frozen=True)
class Tracks(_Coordinates):
    """For each frame, a list of `[id, x0, y0, x1, y1]` in the video's pixels.

    It gives float32 `(T, n, 4)` for the `n` ids in the clip, which `<key>_ids` has in ascending
    order. `<key>_visible`, `(T, n)`, is false where a frame lacks the id or shows none of its box.
    """

    extra_keys = ("ids", "visible")

    def read_views(self, cell: Any, clips: list[ClipPlan], context: SampleContext) -> list[Any]:
        with open_entries({} if _is_absent(cell) else cell, context) as entries:
            picked = pick(entries if len(entries) else {}, clips, subject_of(cell, context))
            return [self._mapped(frames, clip) for frames, clip in zip(picked, clips)]

    def _mapped(self, entries: list[Any], clip: ClipPlan) -> tuple[NDArray[Any], ...]:
        frames = [_tracked_boxes(entry, index) for entry, index in zip(entries, clip.indices)]
        rows = np.concatenate(frames)
        times = np.repeat(np.arange(len(frames)), [len(frame) for frame in frames])
        ids, places = np.unique(rows[:, 0].astype(np.int64), return_inverse=True)
        boxes = np.zeros((len(frames), len(ids), 4), np.float32)
        boxes[times, places] = clip.view.map_boxes(rows[:, 1:])
        return boxes, ids, (boxes[..., 2:] > boxes[..., :2]).all(axis=-1)

    def draw(self, frames: list[Image.Image], value: Any) -> list[Image.Image]:
        """Outline each box in its id's colour. A value that `finish` has changed is not drawn."""
        boxes, ids, _ = value
        if not _are_tensors(value) or boxes.shape[1:] != (*ids.shape, 4):
            return frames
        drawn = [outline(frame, shown, ids.tolist()) for frame, shown in zip(frames, boxes)]
        return drawn + frames[len(drawn) :]  # Appended stills have no tracks.


@dataclass(frozen=True)
class Intrinsics(_Coordinates):
    """A camera's `[fx, fy, cx, cy]` in the video's pixels, or that for each frame.

    With `normalized`, they are shares of the width and the height. It gives float32 `(T, 3, 3)`,
    which projects into the output, so `fx` is negative after a flip. A frame with no entry has NaN.
    """

    normalized: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        check.flag("normalized", self.normalized)

    def read_views(self, cell: Any, clips: list[ClipPlan], context: SampleContext) -> list[Any]:
        with open_entries(cell, context) as entries:
            if any(isinstance(entry, _LISTS) for entry in _filled(entries)):
                picked = pick(entries, clips, subject_of(cell, context))
            else:
                picked = [[entries] * len(clip.indices) for clip in clips]
            return [self._mapped(frames, clip) for frames, clip in zip(picked, clips)]

    def _mapped(self, entries: list[Any], clip: ClipPlan) -> NDArray[np.float32]:
        cameras = _rows(entries, "fx, fy, cx, cy", "a frame")
        is_given = np.isfinite(cameras).all(axis=1)
        self._check(cameras[is_given])
        if self.normalized:
            height, width = clip.info.stored_size or (clip.info.height, clip.info.width)
            cameras = cameras * [width, height, width, height]
        matrices = np.tile(np.eye(3), (len(cameras), 1, 1))
        matrices[:, [0, 1, 0, 1], [0, 1, 2, 2]] = cameras
        matrices[~is_given] = np.nan
        return np.asarray(clip.view.matrix @ matrices, np.float32)

    def _check(self, cameras: Floats) -> None:
        for camera in cameras.tolist():
            fx, fy, cx, cy = map(abs, camera)
            if not fx or not fy:
                raise MetadataError(f"the intrinsics {camera} have a focal length of 0")
            if self.normalized and max(cx, cy) > _FAR_OUTSIDE:
                raise MetadataError(f"normalized cx and cy go from 0 to 1, unlike in {camera}")
            if not self.normalized and 0 < max(cx, cy) < 1:
                raise MetadataError(
                    f"the centre of {camera} lies within the first pixel; if these are shares of "
                    "the width and the height, pass normalized=True"
                )

    def draw(self, frames: list[Image.Image], value: Any) -> list[Image.Image]:
        """Draw the camera's x and y axes from the principal point, out to 10° from its own axis."""
        if not torch.is_tensor(value) or value.shape[1:] != (3, 3):
            return frames
        drawn = [frame.copy() for frame in frames]
        for frame, matrix in zip(drawn, value.double().numpy()):
            if np.isfinite(matrix).all():
                pen, centre = ImageDraw.Draw(frame), matrix[:2, 2]
                for axis in (0, 1):
                    end = centre + matrix[:2, axis] * np.tan(np.radians(10))
                    pen.line([*centre.tolist(), *end.tolist()], colour_of(axis), line_width(frame))
        return drawn


def _is_absent(entry: Any) -> bool:
    if isinstance(entry, _LISTS) and getattr(entry, "ndim", None) != 0:
        return not len(entry)
    return not isinstance(entry, Mapping) and is_blank(entry)


def _filled(entries: Any) -> Iterator[Any]:
    values: Iterable[Any] = entries.values() if isinstance(entries, Mapping) else entries
    return (entry for entry in values if not _is_absent(entry))


def _rows(items: Any, columns: str, subject: str) -> Floats:
    """Return a list of lists as an array with those columns. What is absent becomes NaN."""
    width = len(columns.split())
    if _is_absent(items):
        return np.empty((0, width))
    try:
        if not isinstance(items, np.ndarray) or items.dtype == object:
            items = [[np.nan] * width if _is_absent(item) else item for item in items]
        rows = np.array(items, np.float64)
        if rows.shape[1:] == (width,):
            return rows
    except (TypeError, ValueError, OverflowError):
        pass
    raise MetadataError(f"{subject} must have numbers in the form [{columns}], not {items!r:.80}")


def _is_one_list_of_points(entries: Any) -> bool:
    """Whether the items are points, and not each frame's list of points."""
    if isinstance(entries, Mapping):
        return False
    if isinstance(entries, np.ndarray):
        return entries.ndim < 3
    first = next(_filled(entries), None)
    if first is None:
        return not entries
    return not isinstance(first, _LISTS) or not any(isinstance(item, _LISTS) for item in first)


def _points_of_frames(entries: list[Any], clip: ClipPlan, count: int) -> Floats:
    points = np.full((len(entries), count, 2), np.nan)
    for place, entry, index in zip(points, entries, clip.indices):
        rows = _rows(entry, "x, y", f"frame {index}")
        if len(rows) not in (0, count):
            raise MetadataError(
                f"frame {index} has {len(rows)} points, and another has {count}; write null or "
                "NaN for a point that is absent"
            )
        place[: len(rows)] = rows
    return points


def _tracked_boxes(entry: Any, index: int) -> Floats:
    """Return one frame's `[id, x0, y0, x1, y1]`, without the rows of NaN that pad an array."""
    rows = _rows(entry, "id, x0, y0, x1, y1", f"frame {index}")
    rows = rows[~np.isnan(rows[:, 1:]).any(axis=1)]
    if not np.isfinite(rows).all() or (rows[:, 0] % 1).any():
        raise MetadataError(f"in frame {index}, each id must be an integer, and each box finite")
    backwards = rows[(rows[:, 3:] < rows[:, 1:3]).any(axis=1)]
    if len(backwards):
        raise MetadataError(
            f"in frame {index}, {backwards[0].tolist()} ends before it starts; tracks are "
            "[id, x0, y0, x1, y1], and not [id, x, y, width, height]"
        )
    ids, counts = np.unique(rows[:, 0], return_counts=True)
    if (counts > 1).any():
        raise MetadataError(f"frame {index} has two boxes with the id {ids[counts > 1][0]:.0f}")
    return rows


def _are_pairs(pairs: NDArray[Any]) -> bool:
    are_positions = pairs.dtype.kind in "iu" and bool((pairs >= 0).all())
    return are_positions and pairs.shape[1:] == (2,) and len(np.unique(pairs)) == pairs.size


def _are_tensors(values: Iterable[Any]) -> bool:
    return all(map(torch.is_tensor, values))
