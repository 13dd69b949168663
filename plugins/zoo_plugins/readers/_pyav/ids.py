"""Extracts the integers that the frames of a mask or of a depth video hold."""

import re
from typing import Any

import av
import numpy as np
from av.video.reformatter import ColorRange, VideoReformatter
from numpy.typing import NDArray

from zoo_core import MetadataError

from . import bitstream
from .source import Demuxer

_LUMA_OF_ID = np.rint(16 + np.arange(256) * 219 / 255).astype(np.uint8)
"""YUV with limited range has 220 levels for the 256 greys."""
_IDS_WITH_LUMA = np.bincount(_LUMA_OF_ID, minlength=256)


class IdExtractor:
    """Gives the ids `(H, W)` in a mask's frame. It refuses any coding that may have changed them."""

    def __init__(self, path: str, source: Demuxer) -> None:
        self._path = path
        self._rgb = VideoReformatter()
        self._is_grey = False
        is_lossless = source.decoder.codec.lossless
        first = bytes(source.peek() or b"")
        if source.codec == "h264":
            is_lossless, self._is_grey = bitstream.h264_coding(source.extradata, first)
        elif source.codec == "hevc":
            is_lossless = bitstream.is_lossless_hevc(source.extradata, first)
        elif source.codec == "vp9":
            is_lossless = bitstream.is_lossless_vp9(first)
        elif source.codec == "av1":
            raise self._error("it is AV1, which is taken to be lossy")
        if not is_lossless:
            raise self._error(f"it is lossy {source.codec}, which changes ids")

    def __call__(self, frame: av.VideoFrame) -> NDArray[Any]:
        name, bits = frame.format.name, frame.format.components[0].bits
        if name == "pal8" or (name.startswith("gray") and 8 <= bits <= 16):
            return _plane(frame, 0)
        if bits != 8 or not (frame.format.is_rgb or re.fullmatch(r"yuv[ja]?4..p", name)):
            raise self._error(f"ids are not read from the pixel format {name}")
        if frame.format.is_rgb:
            pixels: NDArray[Any] = self._rgb.reformat(frame, format="rgb24", threads=1).to_ndarray()
            values = pixels[..., 0]
            has_colour = (pixels != pixels[..., :1]).any()
        else:
            values = _plane(frame, 0)
            has_colour = np.any([_plane(frame, 1) != 128, _plane(frame, 2) != 128])
        if has_colour:
            raise self._error("it has colours, and not ids")
        is_full_range = name.startswith("yuvj") or frame.color_range == ColorRange.JPEG
        if frame.format.is_rgb or is_full_range or self._is_grey:
            return values
        if (_IDS_WITH_LUMA[values] != 1).any():
            raise self._error(
                "it is YUV with limited range, in which some of its ids cannot be told apart"
            )
        ids: NDArray[Any] = _LUMA_OF_ID.searchsorted(values)
        return ids

    def _error(self, cause: str) -> MetadataError:
        hint = "save it as grey FFV1, or as a folder of grey or palette PNGs"
        return MetadataError(f"{self._path}: {cause}; {hint}")


class DepthExtractor:
    """Gives the luma `(H, W)` of a depth video's frame, and notes its number of bits."""

    def __init__(self, path: str) -> None:
        self._path = path
        self.bits = 0

    def __call__(self, frame: av.VideoFrame) -> NDArray[Any]:
        self.bits = frame.format.components[0].bits
        if not re.fullmatch(r"(gray|yuv4..p)(9|1\d)[lb]e", frame.format.name):
            raise MetadataError(
                f"{self._path}: depth needs grey of 9 to 16 bits, and it is {frame.format.name}, so "
                "its distances are unknown"
            )
        return _plane(frame, 0)


def _plane(frame: av.VideoFrame, number: int) -> NDArray[Any]:
    dtype = "u1"
    if frame.format.components[0].bits > 8:
        dtype = ">u2" if frame.format.is_big_endian else "<u2"
    plane = frame.planes[number]
    return np.frombuffer(memoryview(plane), dtype).reshape(plane.height, -1)[:, : plane.width]
