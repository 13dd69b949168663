"""Writes a view of a decoded frame as RGB: it crops and scales in YUV, then converts and rotates."""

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

from .colour import ColourRenderer

# These are the formats whose planes can be cropped in place, with their subsampling of rows and columns.
_CROPPABLE = {
    "yuv420p": (2, 2), "yuvj420p": (2, 2),
    "yuv422p": (1, 2), "yuvj422p": (1, 2),
    "yuv444p": (1, 1), "yuvj444p": (1, 1),
}  # fmt: skip
_TAPS = {"bilinear": 1, "bicubic": 2, "lanczos": 3}
_VECTOR_PIXELS = 32
# Up to these pixel counts, scaling with subsampled colour saves little time and is most visible.
_SMALL_SOURCE, _SMALL_RESULT = 200 * 200, 160 * 160
_GOOD_SHIFT, _WORST_SHIFT = 1 / 32, 1 / 8
"""Cropping before scaling may move the image by this many scaled pixels."""


class Orientation(NamedTuple):
    """How a stored frame is displayed: it is transposed first, and then mirrored."""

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
        if abs(a) >= abs(b):
            return cls(transposed=False, mirror_rows=d < 0, mirror_columns=a < 0)
        return cls(transposed=True, mirror_rows=b < 0, mirror_columns=c < 0)

    def stored_view(self, view: View) -> View:
        """Translate a view of the displayed frame to the stored frame."""
        rows = view.rows.mirrored() if self.mirror_rows else view.rows
        columns = view.columns.mirrored() if self.mirror_columns else view.columns
        if self.transposed:
            rows, columns = columns, rows
        return replace(view, rows=rows, columns=columns)

    def stored_array(self, shown: NDArray[Any]) -> NDArray[Any]:
        """Return the same memory with the axes of the stored frame."""
        if self.mirror_rows:
            shown = shown[::-1]
        if self.mirror_columns:
            shown = shown[:, ::-1]
        return shown.swapaxes(0, 1) if self.transposed else shown


class ViewWriter:
    """Writes one view of many frames. Setting up a scaler costs as much as using it once."""

    def __init__(
        self, view: View, orientation: Orientation, renderer: ColourRenderer, threads: int
    ) -> None:
        self._view = orientation.stored_view(view)
        self._orientation = orientation
        self._renderer = renderer
        self._threads = threads
        self._scaler = VideoReformatter()
        self._colour = VideoReformatter()
        self._yuv_views: dict[tuple[int, int, str], View | None] = {}
        """The result of `_yuv_view` for each height, width and pixel format that has come."""

    def write(self, frame: av.VideoFrame, out: Pixels) -> None:
        out = self._orientation.stored_array(out)
        view, name = self._view, frame.format.name
        if self._renderer.is_needed(frame):
            write_view(self._renderer.rgb(frame, _sufficient_size(view, frame)), view, out)
            return
        if not view.scales:
            self._write_unscaled(frame, name, out)
            return
        key = (frame.height, frame.width, name)
        if key not in self._yuv_views:
            self._yuv_views[key] = _yuv_view(view.on_copy(key[:2]), name)
        yuv_view = self._yuv_views[key]
        if yuv_view is None:
            write_view(self._packed(frame), view, out)
            return
        if not yuv_view.covers_source:
            frame = _cropped(frame, name, yuv_view.rows.box, yuv_view.columns.box)
        # FFmpeg converts 4:2:2 as quickly as 4:2:0 and with the same rounding, but not 4:4:4.
        full_colour = "444" in name or view.size[0] * view.size[1] <= _SMALL_RESULT
        target = "yuv444p" if full_colour else "yuv422p"
        scaled = self._scaler.reformat(
            frame,
            yuv_view.columns.size,
            yuv_view.rows.size,
            target,
            interpolation=view.interpolation.upper(),
            dst_color_range=ColorRange.JPEG if name.startswith("yuvj") else None,
            threads=self._threads,
        )
        self._write_part(scaled, scaled.format.name, yuv_view.rows.kept, yuv_view.columns.kept, out)

    def _write_unscaled(self, frame: av.VideoFrame, name: str, out: Pixels) -> None:
        rows, columns = self._view.rows, self._view.columns
        part = [slice(s.box.start + s.first, s.box.start + s.kept.stop) for s in (rows, columns)]
        same_size = (frame.height, frame.width) == (rows.source, columns.source)
        if _is_planar(out) and same_size and name in _CROPPABLE and _is_even(frame):
            self._write_part(frame, name, part[0], part[1], out)
        else:  # This is the conversion that defines a correct frame.
            out[:] = self._packed(frame, rows.source, columns.source)[part[0], part[1]]

    def _write_part(
        self, frame: av.VideoFrame, name: str, rows: slice, columns: slice, out: Pixels
    ) -> None:
        """Convert only some rows and columns.

        FFmpeg's quick converter wants an even height, and for planar RGB it leaves the columns
        after its last whole vector unwritten. So the part is widened, into the padding if need be.
        """
        top, bottom = _widened(rows, 2)
        left, right = _widened(columns, _VECTOR_PIXELS)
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


def _widened(pixels: slice, multiple: int) -> tuple[int, int]:
    """Round a start down and a stop up."""
    return pixels.start - pixels.start % multiple, pixels.stop + -pixels.stop % multiple


def _sufficient_size(view: View, frame: av.VideoFrame) -> tuple[int, int]:
    """Find a size of the whole frame from which the view can be made with no visible loss."""
    height, width = (math.ceil(2 * span.source / span.step) for span in (view.rows, view.columns))
    return min(height, frame.height), min(width, frame.width)


def _is_planar(pixels: Pixels) -> bool:
    return bool(pixels.strides[2] != 1)


def _is_even(frame: av.VideoFrame) -> bool:
    return not (frame.height % 2 or frame.width % 2)


def _planes(frame: av.VideoFrame) -> list[Pixels]:
    """Return the planes as arrays, with the padding at the end of their rows."""
    return [np.frombuffer(memoryview(p), np.uint8).reshape(p.height, -1) for p in frame.planes]


def _cropped(frame: av.VideoFrame, name: str, rows: slice, columns: slice) -> av.VideoFrame:
    """Crop without a copy. The edges must be on the chroma grid, and may lie outside the frame."""
    planes = []
    subsampling = (1, 1), _CROPPABLE[name], _CROPPABLE[name]
    for plane, (down, across) in zip(_planes(frame), subsampling):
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
    buffer = np.zeros((height + 1, width + 64), np.uint8)  # FFmpeg reads whole vectors.
    buffer[: plane.shape[0], : plane.shape[1]] = plane
    return buffer[:height, :width]


def _yuv_view(view: View, name: str) -> View | None:
    """Find an equivalent view that can be applied to the YUV planes, or `None` to work in RGB."""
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
    """Find the narrowest box around the kept pixels whose edges lie on the grid of the source.

    The scaler takes whole pixels only. So move each edge outwards, one scaled pixel at a time,
    until it meets that grid closely enough that the kept pixels stay where they belong.
    """
    step = span.step
    margin = math.ceil(2 * taps * max(1, 1 / step))

    def edge(nearest: int, direction: int) -> tuple[float, int, int]:
        """Return the shift that the best edge causes, and its scaled and its source position."""
        best_shift, best_scaled, best_pixel = math.inf, 0, 0
        for scaled in range(nearest, nearest + direction * span.size, direction):
            exact = span.start + scaled * step
            pixel = round(exact / grid) * grid
            if not 0 <= pixel <= span.source or best_shift <= _GOOD_SHIFT:
                break
            shift = abs(exact - pixel) / step
            if shift < best_shift:
                best_shift, best_scaled, best_pixel = shift, scaled, pixel
        return best_shift, best_scaled, best_pixel

    low_shift, first, start = edge(max(span.first - margin, 0), -1)
    high_shift, end, stop = edge(min(span.kept.stop + margin, span.size), 1)
    if max(low_shift, high_shift) > _WORST_SHIFT or stop <= start:
        return None
    return Span(span.source, start, stop, end - first, span.first - first, span.length)
