"""Hands a decoded frame to the kernel, through FFmpeg if the kernel does not take its format."""

import re

import av
from av.video.reformatter import VideoReformatter

from zoo_kit.ffmpeg import planes_of
from zoo_kit.readers import ClipWriter, Orientation

from .colour import ColourRenderer

_DEEP_YUV = re.compile(r"yuva?(420|422|444)p\d+[lb]e")
_NOT_YUV = 0
_SMALL_FRAME = 200 * 200
"""Up to so many pixels, converting the whole frame costs little, and gives a plain decode's colours."""


class Converter:
    """Converts the frames of one stream. Setting up FFmpeg's scaler costs as much as using it."""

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
        self._scaler = VideoReformatter()

    def write(self, writer: ClipWriter, number: int, frame: av.VideoFrame) -> None:
        if self._renderer.is_needed(frame):
            writer.write(number, self._renderer.rgb(frame, writer.reduction), self._orientation)
            return
        if writer.has_whole_frames:  # FFmpeg's conversion is what defines a correct frame.
            planes = planes_of(self._reformat(frame, "rgb24", *self._size))
        elif frame.height * frame.width <= _SMALL_FRAME:
            planes = planes_of(self._reformat(frame, "rgb24", frame.height, frame.width))
        else:
            planes = planes_of(frame) or planes_of(self._with_eight_bits(frame))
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
        return self._scaler.reformat(frame, width, height, format, threads=self._threads)
