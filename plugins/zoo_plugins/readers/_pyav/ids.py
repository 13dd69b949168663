"""The integers that the frames of a mask hold."""

from typing import Any

import av
import numpy as np
from av.video.reformatter import ColorRange
from numpy.typing import NDArray

from zoo_core import MetadataError

from .source import Source

_HINT = "save it as grey FFV1, or as a folder of grey or palette PNGs"
_LUMA_OF_ID = np.rint(16 + np.arange(256) * 219 / 255).astype(np.uint8)
"""YUV with limited range has 220 levels for the 256 greys."""
_IDS_WITH_LUMA = np.bincount(_LUMA_OF_ID, minlength=256)


def refuse_lossy(path: str, source: Source) -> None:
    """Of H.264's profiles only those for 4:4:4 have a lossless mode."""
    can_be_exact = source.decoder.codec.lossless or source.codec in ("vp9", "hevc", "av1")
    if source.codec == "h264":
        can_be_exact = "4:4:4" in (source.decoder.profile or "4:4:4")
    if not can_be_exact:
        raise MetadataError(f"{path}: it is lossy {source.codec}, which changes ids; {_HINT}")


def of(path: str, frame: av.VideoFrame) -> NDArray[Any]:
    name = frame.format.name
    if frame.format.is_rgb or name.startswith(("yuv", "nv")):
        red, green, blue = frame.to_ndarray(format="rgb24").transpose(2, 0, 1)
        if (red != green).any() or (red != blue).any():
            raise MetadataError(f"{path}: it has colours, and not ids; {_HINT}")
        if frame.format.is_rgb:
            return np.asarray(red)
    bits = frame.format.components[0].bits
    if bits < 8 or not (name.startswith(("gray", "pal")) or (bits == 8 and frame.format.is_planar)):
        raise MetadataError(f"{path}: ids are not read from the pixel format {name}; {_HINT}")
    kind = "u1" if bits == 8 else ">u2" if frame.format.is_big_endian else "<u2"
    plane = np.frombuffer(memoryview(frame.planes[0]), kind).reshape(frame.height, -1)
    values = plane[:, : frame.width]
    if name.startswith(("gray", "pal", "yuvj")) or frame.color_range == ColorRange.JPEG:
        return values
    if (_IDS_WITH_LUMA[values] != 1).any():
        cause = "it is YUV with limited range, in which some of its ids cannot be told apart"
        raise MetadataError(f"{path}: {cause}; {_HINT}")
    return _LUMA_OF_ID.searchsorted(values)
