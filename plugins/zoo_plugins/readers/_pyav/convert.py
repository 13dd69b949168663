"""Hands a decoded frame to the kernel, through FFmpeg if the kernel does not take its format."""

import re
import threading

import av
from av.video.reformatter import VideoReformatter

from zoo_kit.ffmpeg import planes_of
from zoo_kit.readers import ClipWriter, Orientation

from .colour import ColourRenderer

_ORDINARY = ("yuv420p", "yuvj420p", "yuv422p", "yuvj422p", "yuv444p", "yuvj444p", "gray")
_DEEP_YUV = re.compile(r"yuva?(420|422|444)p\d+[lb]e")
_NOT_YUV = 0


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
        if self._renderer.is_needed(frame):
            writer.write(number, self._renderer.rgb(frame, writer.reduction), self._orientation)
            return
        height, width = frame.height, frame.width
        # FFmpeg repeats the chroma of an ordinary frame, and interpolates that of any other.
        is_ordinary = (
            frame.format.name in _ORDINARY
            and (height, width) == self._size
            and not (height % 2 or width % 2)
        )
        if writer.has_whole_frames or not (is_ordinary or writer.scales):
            planes = planes_of(self._reformat(frame, "rgb24", *self._size))
        elif not writer.takes_yuv(height, width):
            planes = planes_of(self._reformat(frame, "rgb24", height, width))
        else:
            planes = planes_of(frame, smooth_chroma=not is_ordinary)
            planes = planes or planes_of(self._with_eight_bits(frame), smooth_chroma=True)
        assert planes
        writer.write(number, planes, self._orientation)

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
