"""From a decoded frame to a view of it in RGB: crop and scale in YUV, then convert and turn."""

import math
from dataclasses import replace
from typing import Any, NamedTuple

import av
import numpy as np
from av.sidedata.sidedata import SideDataContainer
from av.video.reformatter import ColorRange, VideoReformatter
from numpy.typing import NDArray

from zoo_core import Span, View
from zoo_kit.readers import Pixels, write_view

from .colour import Painter

# Formats whose planes can be cropped in place, with their subsampling of rows and columns.
_CROPPABLE = {
    "yuv420p": (2, 2), "yuvj420p": (2, 2),
    "yuv422p": (1, 2), "yuvj422p": (1, 2),
    "yuv444p": (1, 1), "yuvj444p": (1, 1),
}  # fmt: skip
_TAPS = {"bilinear": 1, "bicubic": 2, "lanczos": 3}
_VECTOR = 32
# In pixels. Scaling with half the colour columns saves little here, and shows the most.
_SMALL_SOURCE, _SMALL_RESULT = 200 * 200, 160 * 160
_GOOD_SHIFT, _WORST_SHIFT = 1 / 32, 1 / 8
"""How far, in scaled pixels, cropping before scaling may move the picture."""


class Orientation(NamedTuple):
    """How a stored picture is shown: transposed first, then mirrored."""

    transposed: bool = False
    mirror_rows: bool = False
    mirror_columns: bool = False

    @classmethod
    def of(cls, frame: av.VideoFrame) -> "Orientation":
        # `frame.side_data` would tie the frame into a reference cycle.
        matrix = SideDataContainer(frame).get("DISPLAYMATRIX")  # type: ignore[call-arg]
        if matrix is None:
            return cls()
        a, b, _, c, d = np.frombuffer(bytes(matrix), np.int32)[:5].tolist()
        return cls(False, d < 0, a < 0) if abs(a) >= abs(b) else cls(True, b < 0, c < 0)

    def stored_view(self, view: View) -> View:
        rows = view.rows.mirrored() if self.mirror_rows else view.rows
        columns = view.columns.mirrored() if self.mirror_columns else view.columns
        if self.transposed:
            rows, columns = columns, rows
        return replace(view, rows=rows, columns=columns)

    def stored_array(self, shown: NDArray[Any]) -> NDArray[Any]:
        """The same memory, with the axes of the stored picture."""
        shown = shown[:: -1 if self.mirror_rows else 1, :: -1 if self.mirror_columns else 1]
        return shown.swapaxes(0, 1) if self.transposed else shown


class Converter:
    """Writes one view of many frames. Setting up a scaler costs as much as using it once."""

    def __init__(
        self, view: View, orientation: Orientation, painter: Painter, threads: int
    ) -> None:
        self._view = orientation.stored_view(view)
        self._orientation, self._painter, self._threads = orientation, painter, threads
        self._scaler, self._colour = VideoReformatter(), VideoReformatter()
        self._windows: dict[tuple[int, int, str], View | None] = {}

    def write(self, frame: av.VideoFrame, out: Pixels) -> None:
        out = self._orientation.stored_array(out)
        view, name = self._view, frame.format.name
        if self._painter.is_needed(frame):
            write_view(self._painter.rgb(frame, _enough(view, frame)), view, out)
            return
        if not view.scales:
            self._write_unscaled(frame, name, out)
            return
        kind = (frame.height, frame.width, name)
        if kind not in self._windows:
            self._windows[kind] = _window(view.on_copy(kind[:2]), name)
        window = self._windows[kind]
        if window is None:
            write_view(self._packed(frame), view, out)
            return
        if not window.covers_source:
            frame = _cropped(frame, name, window.rows.box, window.columns.box)
        # FFmpeg converts 4:2:2 as quickly as 4:2:0 and with the same rounding, but not 4:4:4.
        full_colour = "444" in name or view.size[0] * view.size[1] <= _SMALL_RESULT
        target = "yuv444p" if full_colour else "yuv422p"
        scaled = self._scaler.reformat(
            frame,
            window.columns.size,
            window.rows.size,
            target,
            interpolation=view.interpolation.upper(),
            dst_color_range=ColorRange.JPEG if name.startswith("yuvj") else None,
            threads=self._threads,
        )
        self._write_part(scaled, scaled.format.name, window.rows.kept, window.columns.kept, out)

    def _write_unscaled(self, frame: av.VideoFrame, name: str, out: Pixels) -> None:
        rows, columns = self._view.rows, self._view.columns
        part = [slice(s.box.start + s.first, s.box.start + s.kept.stop) for s in (rows, columns)]
        same_size = (frame.height, frame.width) == (rows.source, columns.source)
        if _is_planar(out) and same_size and name in _CROPPABLE and _is_even(frame):
            self._write_part(frame, name, part[0], part[1], out)
        else:  # The conversion that defines a right frame.
            out[:] = self._packed(frame, rows.source, columns.source)[part[0], part[1]]

    def _write_part(
        self, frame: av.VideoFrame, name: str, rows: slice, columns: slice, out: Pixels
    ) -> None:
        """Convert only some rows and columns.

        FFmpeg's quick converter wants an even height, and for planar RGB it leaves the columns
        after its last whole vector unwritten. So the part is widened, into the padding if need be.
        """
        top, left = rows.start & -2, columns.start & -_VECTOR
        bottom, right = rows.stop + 1 & -2, columns.stop + _VECTOR - 1 & -_VECTOR
        if (top, bottom, left, right) != (0, frame.height, 0, frame.width):
            frame = _cropped(frame, name, slice(top, bottom), slice(left, right))
        part = np.s_[rows.start - top : rows.stop - top, columns.start - left : columns.stop - left]
        if _is_planar(out):
            planar = self._colour.reformat(frame, format="gbrp", threads=self._threads)
            for channel, plane in zip((1, 2, 0), _planes(planar)):
                out[..., channel] = plane[part]
        else:
            out[:] = self._packed(frame)[part]

    def _packed(
        self, frame: av.VideoFrame, height: int | None = None, width: int | None = None
    ) -> Pixels:
        rgb = self._colour.reformat(frame, width, height, "rgb24", threads=self._threads)
        return rgb.to_ndarray()  # type: ignore[return-value]


def _enough(view: View, frame: av.VideoFrame) -> tuple[int, int]:
    """A size of the whole frame from which the view can be made with no visible loss."""
    height, width = (math.ceil(2 * span.source / span.step) for span in (view.rows, view.columns))
    return min(height, frame.height), min(width, frame.width)


def _is_planar(pixels: Pixels) -> bool:
    return bool(pixels.strides[2] != 1)


def _is_even(frame: av.VideoFrame) -> bool:
    return not (frame.height % 2 or frame.width % 2)


def _planes(frame: av.VideoFrame) -> list[Pixels]:
    """Each with the padding at the end of its rows."""
    return [np.frombuffer(memoryview(p), np.uint8).reshape(p.height, -1) for p in frame.planes]


def _cropped(frame: av.VideoFrame, name: str, rows: slice, columns: slice) -> av.VideoFrame:
    """A frame on the same memory. The edges are on the chroma grid, and may lie outside."""
    planes = []
    for plane, (down, across) in zip(_planes(frame), [(1, 1), *[_CROPPABLE[name]] * 2]):
        top, bottom = rows.start // down, rows.stop // down
        left, right = columns.start // across, columns.stop // across
        part = plane[top:bottom, left:right]
        planes.append(_padded(part, bottom - top, right - left))
    result = av.VideoFrame.from_dlpack(tuple(planes), name)
    result.colorspace, result.color_range = frame.colorspace, frame.color_range
    return result


def _padded(plane: Pixels, height: int, width: int) -> Pixels:
    if plane.shape == (height, width):
        return plane
    room = np.zeros((height + 1, width + 64), np.uint8)  # FFmpeg reads whole vectors.
    room[: plane.shape[0], : plane.shape[1]] = plane
    return room[:height, :width]


def _window(view: View, name: str) -> View | None:
    """A view with the same result whose box can be cut out of the planes, if there is one."""
    if not name.startswith("yuv") or view.rows.source * view.columns.source <= _SMALL_SOURCE:
        return None
    grid = _CROPPABLE.get(name)
    if grid and not (view.rows.source % 2 or view.columns.source % 2):
        taps = _TAPS[view.interpolation]
        rows, columns = (_aligned(s, g, taps) for s, g in zip((view.rows, view.columns), grid))
        if rows and columns:
            return replace(view, rows=rows, columns=columns)
    return view if view.covers_source else None


def _aligned(span: Span, grid: int, taps: int) -> Span | None:
    """The narrowest box around the kept pixels whose edges lie on the grid of the source.

    The scaler takes whole pixels only. So move each edge outwards, one scaled pixel at a time,
    until it meets that grid closely enough that the kept pixels stay where they belong.
    """
    step = span.step
    margin = math.ceil(2 * taps * max(1, 1 / step))

    def edge(nearest: int, direction: int) -> tuple[float, int, int]:
        best = (math.inf, 0, 0)
        for scaled in range(nearest, nearest + direction * span.size, direction):
            exact = span.start + scaled * step
            pixel = round(exact / grid) * grid
            if not 0 <= pixel <= span.source or best[0] <= _GOOD_SHIFT:
                break
            shift = abs(exact - pixel) / step
            if shift < best[0]:
                best = (shift, scaled, pixel)
        return best

    low_shift, first, start = edge(max(span.first - margin, 0), -1)
    high_shift, end, stop = edge(min(span.kept.stop + margin, span.size), 1)
    if max(low_shift, high_shift) > _WORST_SHIFT or stop <= start:
        return None
    return Span(span.source, start, stop, end - first, span.first - first, span.length)
