"""Hands a decoded frame to the kernel, through FFmpeg if the kernel does not take its format."""

import re
import threading
from functools import cache

import av
import numpy as np
from av.video.reformatter import VideoReformatter

from zoo_kit.ffmpeg import planes_of
from zoo_kit.readers import ClipWriter, Orientation, Pixels, Planes

from .colour import ColourRenderer

_ORDINARY = ("yuv420p", "yuvj420p", "yuv422p", "yuvj422p", "yuv444p", "yuvj444p", "gray")
_DEEP_YUV = re.compile(r"yuva?(420|422|444)p\d+[lb]e")
_NOT_YUV = 0
_VECTOR_PIXELS = 16
"""FFmpeg converts so many pixels at once. Its converters differ in how they treat the rest of a row."""


class _SharedScaler(threading.local):
    """One scaler for all files, as setting it up costs as much as converting several frames."""

    def __init__(self) -> None:
        self.scaler = VideoReformatter()


_shared = _SharedScaler()


class Converter:
    """Converts the frames of one stream."""

    def __init__(
        self,
        size: tuple[int, int],
        orientation: Orientation,
        renderer: ColourRenderer,
        threads: int,
    ) -> None:
        """`size` is the height and width of a whole frame, before any rotation."""
        self._size = size
        self._orientation = orientation
        self._renderer = renderer
        self._threads = threads
        self._threaded_scaler = VideoReformatter() if threads > 1 else None

    def write(self, writer: ClipWriter, number: int, frame: av.VideoFrame) -> None:
        pixels: Planes | Pixels | None
        name, height, width = frame.format.name, frame.height, frame.width
        # FFmpeg repeats the chroma of an ordinary frame, and interpolates that of any other.
        is_ordinary = (
            name in _ORDINARY and (height, width) == self._size and not (height % 2 or width % 2)
        )
        if self._renderer.is_needed(frame):
            pixels = self._renderer.rgb(frame, writer.reduction)
        elif not is_ordinary:
            pixels = self._unusual_planes(frame, writer)
        elif writer.takes_yuv(height, width):
            pixels = planes_of(frame)
        else:
            rgb = _quickest_rgb(name, frame.colorspace, frame.color_range, width % _VECTOR_PIXELS)
            pixels = planes_of(self._reformat(frame, rgb, height, width))
        assert pixels is not None
        writer.write(number, pixels, self._orientation)

    def _unusual_planes(self, frame: av.VideoFrame, writer: ClipWriter) -> Planes | None:
        if writer.has_whole_frames or not writer.scales:
            return planes_of(self._reformat(frame, "rgb24", *self._size))
        if not writer.takes_yuv(frame.height, frame.width):
            return planes_of(self._reformat(frame, "rgb24", frame.height, frame.width))
        planes = planes_of(frame, smooth_chroma=True)
        return planes or planes_of(self._with_eight_bits(frame), smooth_chroma=True)

    def _with_eight_bits(self, frame: av.VideoFrame) -> av.VideoFrame:
        deep = _DEEP_YUV.fullmatch(frame.format.name)
        format = "rgb24"
        if deep and frame.colorspace != _NOT_YUV:
            format = f"yuv{deep[1]}p"
        return self._reformat(frame, format, frame.height, frame.width)

    def _reformat(
        self, frame: av.VideoFrame, format: str, height: int, width: int
    ) -> av.VideoFrame:
        scaler = self._threaded_scaler or _shared.scaler
        return scaler.reformat(frame, width, height, format, threads=self._threads)


@cache
def _quickest_rgb(name: str, matrix: int, color_range: int, spare_columns: int) -> str:
    """Choose planar RGB, which FFmpeg makes far more quickly, if it has the values of `rgb24`.

    That depends on the CPU and on FFmpeg's version, so it is tried on a frame of noise.
    """
    if spare_columns:
        return "rgb24"
    frame = av.VideoFrame(4 * _VECTOR_PIXELS, 4 * _VECTOR_PIXELS, name)
    frame.colorspace, frame.color_range = matrix, color_range
    rng = np.random.default_rng(0)
    for plane in frame.planes:
        plane.update(rng.bytes(plane.buffer_size))
    packed, planar = (frame.to_ndarray(format=format, threads=1) for format in ("rgb24", "gbrp"))
    return "gbrp" if np.array_equal(packed, planar) else "rgb24"
