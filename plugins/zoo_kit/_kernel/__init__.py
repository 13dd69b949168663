"""Calls the C kernel, which writes a view of a decoded frame to its place in a clip."""

import ctypes
import math
import struct
from collections.abc import Iterable, Sequence
from ctypes import c_float, c_int16, c_int32, c_int64, c_void_p
from functools import cached_property, lru_cache
from pathlib import Path
from threading import get_ident
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from zoo_core import View
from zoo_kit._kernel.taps import Method, Taps, taps_for

Array = NDArray[Any]
Statistics = tuple[Sequence[float], Sequence[float]]
"""The mean and the standard deviation of red, green and blue, on a scale from 0 to 1."""
Target = tuple[Sequence[int], View, Iterable[Array]]
"""The indices of a clip's frames, their view, and for each the array `(H, W, 3)` to write to."""

LIBRARY = Path(__file__).with_name("libkernel.so")
LUMA_WEIGHTS = {
    1: (0.2126, 0.0722),
    2: (0.299, 0.114),
    4: (0.30, 0.11),
    5: (0.299, 0.114),
    6: (0.299, 0.114),
    7: (0.212, 0.087),
    9: (0.2627, 0.0593),
}
"""The shares of red and blue in luma, by the number that ITU-T H.273 gives to the matrix."""
_SMALL_FRAME = 200 * 200
_KEPT_WORKSPACES = 32


class _Filter(ctypes.Structure):
    _fields_ = (("first", c_void_p), ("weights", c_void_p), ("taps", c_int64))


class _Job(ctypes.Structure):
    _fields_ = (
        ("shape", c_int64 * 2),
        ("rows", _Filter * 2),
        ("columns", _Filter * 2),
        ("pixel_bytes", c_int64),
        ("strides", c_int64 * 3),
        ("is_yuv", c_int32),
        ("is_float", c_int32),
        ("matrix", c_int16 * 6),
        ("shift", c_float * 3),
        ("scale", c_float * 3),
    )


_pack_planes = struct.Struct("6q").pack
"""Makes the kernel's array of three `Plane`s, far more quickly than ctypes does."""

try:
    _library = ctypes.CDLL(str(LIBRARY))
except OSError as error:
    hint = "Installing the package builds it: run `pip install -e .` in the clone"
    raise ImportError(f"zoo's C kernel cannot be loaded ({error}). {hint}") from error
_library.workspace_bytes.restype = c_int64
_library.set_up.argtypes = (c_void_p, c_void_p)
_library.undo_png_filters.argtypes = (c_void_p, c_int64, c_int64)
_write = _library.write_with_simd if _library.has_simd() else _library.write_portably
_write.argtypes = (c_void_p, c_void_p, c_void_p)


class Orientation(NamedTuple):
    """How a stored frame is displayed: it is transposed first, and then mirrored."""

    transposed: bool = False
    mirror_rows: bool = False
    mirror_columns: bool = False

    def stored_view(self, view: View) -> View:
        """Translate a view of the displayed frame to the stored frame, without its flips."""
        rows = view.rows.mirrored() if self.mirror_rows else view.rows
        columns = view.columns.mirrored() if self.mirror_columns else view.columns
        if self.transposed:
            rows, columns = columns, rows
        return View(rows, columns, interpolation=view.interpolation)

    def stored_array(self, shown: Array) -> Array:
        """Return the same memory with the axes of the stored frame."""
        if self.mirror_rows:
            shown = shown[::-1]
        if self.mirror_columns:
            shown = shown[:, ::-1]
        return shown.swapaxes(0, 1) if self.transposed else shown


UPRIGHT = Orientation()


class PixelFormat(NamedTuple):
    """The size of a frame of bytes, and what its three planes mean."""

    height: int
    width: int
    pixel_bytes: int = 1
    """It is 3 or 4 for packed RGB, which has all channels in its first plane."""
    subsampling: tuple[int, int] = (1, 1)
    """The rows and the columns that one chroma sample covers."""
    matrix: int | None = None
    """A key of `LUMA_WEIGHTS`, or `None` for RGB."""
    full_range: bool = True
    smooth_chroma: bool = False
    """Whether chroma at half the resolution is interpolated, and not repeated."""


class Planes(NamedTuple):
    """A frame in memory."""

    format: PixelFormat
    addresses: Sequence[int]
    """For each of three planes, the address of its first row and the bytes from row to row."""
    owner: object
    """What keeps that memory alive."""

    @classmethod
    def of_rgb(cls, pixels: Array) -> Self:
        """Describe uint8 `(H, W, 3)`. It is copied only if it is neither planar nor packed."""
        height, width, channels = pixels.shape
        if channels != 3:
            pixels = np.broadcast_to(pixels, (height, width, 3))
        row, column, channel = pixels.strides
        if pixels.dtype != np.uint8 or not (column == 1 or (column in (3, 4) and channel == 1)):
            pixels = np.ascontiguousarray(pixels, np.uint8)
            row, column, channel = 3 * width, 3, 1
        red = pixels.ctypes.data
        addresses = red, row, red + channel, row, red + 2 * channel, row
        return cls(PixelFormat(height, width, column), addresses, pixels)

    @classmethod
    def of_png(cls, rows: bytearray, height: int, width: int) -> Self | None:
        """Undo the filters of a PNG's inflated 8-bit RGB in place. It is `None` if they are wrong."""
        stride = 3 * width + 1
        if min(height, width) < 1 or len(rows) != height * stride:
            return None
        start = ctypes.c_char.from_buffer(rows)
        address = ctypes.addressof(start)
        if not _library.undo_png_filters(address, height, width):
            return None
        return cls(PixelFormat(height, width, 3), (address + 1, stride) * 3, start)


class _Workspace:
    """The kernel's tables for one view, from frames of one format to arrays with some strides."""

    def __init__(
        self,
        source: PixelFormat,
        orientation: Orientation,
        view: View,
        strides: tuple[int, ...],
        statistics: Statistics | None,
    ) -> None:
        # Flips and rotations are only other strides, but the kernel is quickest from left to right.
        self.offset = 0
        row, column, channel = strides
        if view.upside_down != orientation.mirror_rows:
            row = self._reverse(row, view.rows.length)
        if view.flip != orientation.mirror_columns:
            column = self._reverse(column, view.columns.length)
        if orientation.transposed:
            row, column = column, row
        view = orientation.stored_view(view)
        flip = column < 0
        if flip:
            column = self._reverse(column, view.columns.length)

        if (view.rows.source, view.columns.source) != (source.height, source.width):
            view = view.on_copy((source.height, source.width))
        down, across = source.subsampling
        smooth = source.smooth_chroma
        self._rows = taps_for(view.rows, view.interpolation, down, smooth, False)
        self._columns = taps_for(view.columns, view.interpolation, across, smooth, flip)

        job = self.job = _Job(view.shape, _filters(self._rows), _filters(self._columns))
        job.pixel_bytes = source.pixel_bytes
        job.strides = row, column, channel
        if source.matrix is not None:
            job.is_yuv = True
            job.matrix = _matrix(source.matrix, source.full_range)
        if statistics:
            job.is_float = True
            job.shift, job.scale = (tuple(255 * x for x in values) for values in statistics)
        size = _library.workspace_bytes(ctypes.byref(job))
        self.memory = (c_int64 * (size // 8 + 1))()
        _library.set_up(ctypes.byref(job), self.memory)

    def _reverse(self, stride: int, length: int) -> int:
        """Move the offset to the other end of an axis, and return the stride that leads back."""
        self.offset += stride * (length - 1)
        return -stride


@lru_cache(maxsize=_KEPT_WORKSPACES)
def _workspace(thread: int, *settings: Any) -> _Workspace:
    """Clips of like files share a workspace. Threads cannot, as it holds the row in progress."""
    return _Workspace(*settings)


def _filters(luma_and_chroma: tuple[Taps, Taps]) -> tuple[tuple[int, int, int], ...]:
    return tuple(
        (first.ctypes.data, weights.ctypes.data, weights.shape[1])
        for first, weights in luma_and_chroma
    )


def _matrix(number: int, full_range: bool) -> tuple[int, ...]:
    """Return the kernel's `Matrix`: the level of black, and five coefficients, in fixed point."""
    red, blue = LUMA_WEIGHTS[number]
    green = 1 - red - blue
    black, luma, chroma = (0, 1.0, 1.0) if full_range else (16, 255 / 219, 255 / 224)
    red_v = 2 * (1 - red) * chroma
    blue_u = 2 * (1 - blue) * chroma
    coefficients = luma, red_v, -blue_u * blue / green, -red_v * red / green, blue_u
    return black * 2**6, *(round(x * 2**13) for x in coefficients)


class _Clip:
    """An array `(T, H, W, 3)` that is to hold a view of some frames."""

    def __init__(
        self, indices: Sequence[int], view: View, frames: Array, statistics: Statistics | None
    ) -> None:
        dtype = np.float32 if statistics else np.uint8
        shape = len(indices), *view.shape, 3
        flags = frames.flags
        if frames.shape != shape or frames.dtype != dtype or not flags.aligned:
            expected = f"{dtype.__name__} {shape}"
            raise ValueError(
                f"the view needs an array of {expected}, not {frames.dtype} {frames.shape}"
            )
        if not flags.writeable:
            raise ValueError("the array to write to is read-only")
        self.indices, self.view, self.frames = indices, view, frames
        self._statistics = statistics
        self._address = frames.ctypes.data
        self._step = frames.strides[0]
        self._workspaces: dict[object, _Workspace] = {}

    @cached_property
    def plain_size(self) -> tuple[int, int] | None:
        """The size of its frames, if they are the source's own in packed uint8."""
        is_packed = self._statistics is None and self.frames.flags.c_contiguous
        is_unchanged = self.view == View.whole(*self.view.shape)
        return self.view.shape if is_packed and is_unchanged else None

    def write(self, position: int, planes: Planes, orientation: Orientation) -> None:
        key = get_ident(), planes.format, orientation
        workspace = self._workspaces.get(key)
        if workspace is None:
            strides = self.frames.strides[1:]
            workspace = _workspace(*key, self.view, strides, self._statistics)
            self._workspaces[key] = workspace
        out = self._address + position * self._step + workspace.offset
        _write(workspace.memory, _pack_planes(*planes.addresses), out)


class ClipWriter:
    """Writes each decoded frame to all clips that show it, as uint8 or with `statistics` as float32.

    A view scales at most once. A frame of another size than its view's counts as a scaled copy.
    """

    def __init__(self, targets: Sequence[Target], statistics: Statistics | None = None) -> None:
        self._statistics = statistics and (tuple(statistics[0]), tuple(statistics[1]))
        self.views: list[View] = []
        self.has_whole_frames = False
        """Whether some clip has the frames as they are, neither cropped nor scaled."""
        self.scales = self._wants_rgb = False
        self._clips: list[_Clip] = []
        self._places: list[dict[int, list[tuple[_Clip, int]]]] = []
        """For each view and frame, the clips that show it, and at which position."""
        for indices, view, arrays in targets:
            if isinstance(arrays, np.ndarray):
                self._add(indices, view, arrays)
            else:
                for index, out in zip(indices, arrays, strict=True):
                    self._add([index], view, out[None])
        self.wanted = sorted(set().union(*self._places))

    def _add(self, indices: Sequence[int], view: View, frames: Array) -> None:
        if view not in self.views:
            self.views.append(view)
            self._places.append({})
            self.has_whole_frames |= _is_whole(view)
            self.scales |= view.scales
            self._wants_rgb |= Method.of(view.interpolation).in_rgb
        clip = _Clip(indices, view, frames, self._statistics)
        self._clips.append(clip)
        places = self._places[self.views.index(view)]
        for position, index in enumerate(indices):
            places.setdefault(index, []).append((clip, position))

    def takes_yuv(self, height: int, width: int) -> bool:
        """Whether to pass a frame as YUV. If not, its decoder's library should convert it to RGB.

        That conversion defines a whole frame exactly, and for a small frame it costs little.
        """
        return not (self.has_whole_frames or self._wants_rgb) and height * width > _SMALL_FRAME

    @cached_property
    def reduction(self) -> int:
        """The factor by which frames may shrink first, and still have twice the pixels needed."""
        step = min(span.step for view in self.views for span in (view.rows, view.columns))
        return max(math.floor(step / 2), 1)

    def place_for_rgb(self, index: int, height: int, width: int) -> Array | None:
        """Return the array that an upright frame may be decoded into, in place of a call of `write`.

        There is one if the frame is wanted just once, as it is, in packed uint8.
        """
        places = self._places[0][index] if len(self._places) == 1 else []
        if len(places) != 1:
            return None
        clip, position = places[0]
        return clip.frames[position] if clip.plain_size == (height, width) else None

    def wants(self, index: int) -> bool:
        return any(index in places for places in self._places)

    def by_conversion(self) -> list["ClipWriter"]:
        """Split off the clips of whole frames, so that only their frames are converted whole."""
        if not self.has_whole_frames or len(self.views) == 1:
            return [self]
        whole = [(x.indices, x.view, x.frames) for x in self._clips if _is_whole(x.view)]
        others = [(x.indices, x.view, x.frames) for x in self._clips if not _is_whole(x.view)]
        return [ClipWriter(targets, self._statistics) for targets in (whole, others)]

    def for_finished_frames(self) -> "ClipWriter":
        """Return a writer to the same arrays, for frames to which their view was applied already."""
        targets = [(x.indices, View.whole(*x.view.shape), x.frames) for x in self._clips]
        return ClipWriter(targets, self._statistics)

    def write(self, index: int, frame: Planes | Array, orientation: Orientation = UPRIGHT) -> None:
        planes = frame if isinstance(frame, Planes) else Planes.of_rgb(frame)
        for places in self._places:
            if index not in places:
                continue
            (clip, position), *repeats = places[index]
            clip.write(position, planes, orientation)
            for other, other_position in repeats:
                other.frames[other_position] = clip.frames[position]


def _is_whole(view: View) -> bool:
    return view.covers_source and not view.scales


def write_clip(frames: Array, out: Iterable[Array], statistics: Statistics | None = None) -> None:
    """Copy RGB frames `(T, H, W, 3)` to another layout, or normalise them."""
    indices = range(len(frames))
    writer = ClipWriter([(indices, View.whole(*frames.shape[1:3]), out)], statistics)
    for index in indices:
        writer.write(index, frames[index])
