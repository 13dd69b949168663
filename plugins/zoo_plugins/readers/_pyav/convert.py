"""Hands a decoded frame to the kernel, through FFmpeg if the kernel does not take its format."""

import re
import threading

import av
from av.video.reformatter import VideoReformatter

from zoo_kit.ffmpeg import planes_of
from zoo_kit.readers import ClipWriter, Orientation

from .colour import ColourRenderer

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
        size = frame.height, frame.width
        if writer.takes_yuv(*size):
            planes = planes_of(frame) or planes_of(self._with_eight_bits(frame))
        else:
            size = self._size if writer.has_whole_frames else size
            planes = planes_of(self._reformat(frame, "rgb24", *size))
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
