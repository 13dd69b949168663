"""Converts to RGB the frames that one call of FFmpeg's scaler refuses, or would show wrongly."""

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

import av
import numpy as np
from av.video.reformatter import Interpolation, VideoReformatter
from numpy.typing import NDArray

from zoo_kit.readers import Colour, Pixels, beat

# Matrices, transfers and primaries, as ITU-T H.273 numbers them.
_BT709, _UNSPECIFIED, _RESERVED, _YCGCO, _BT2020, _BT2020_CONSTANT, _DERIVED = 1, 2, 3, 8, 9, 10, 12
_PQ, _HLG = 16, 18
HDR_TRANSFERS = (_PQ, _HLG)
_SCALER_MATRICES = frozenset((0, 1, 2, 4, 5, 6, 7, 9))

_WITH_ALPHA = ("yuva", "gbrap", "rgba", "bgra", "argb", "abgr", "ya", "ayuv", "vuya", "uyva")
_FULL_RANGE = 2
_ACCURATE = Interpolation.BILINEAR | Interpolation.ACCURATE_RND | Interpolation.FULL_CHR_H_INT
_TILE_SIZE = 64, 256
_KNEE_NITS, _WHITE_NITS = 130, 203


def has_alpha(frame: av.VideoFrame) -> bool:
    return frame.format.name.startswith(_WITH_ALPHA)


class UnknownColours(Exception):
    """The frame's colour matrix cannot be converted."""


class ColourRenderer:
    """Handles HDR, alpha, interlacing and rare matrices. `background=None` ignores alpha."""

    def __init__(self, *, tone_maps: bool, background: Colour | None, zero_is_opaque: bool) -> None:
        self._tone_maps = tone_maps
        self._background = background
        self._zero_is_opaque = zero_is_opaque
        self._colour = VideoReformatter()
        self._alpha = VideoReformatter()

    def is_needed(self, frame: av.VideoFrame) -> bool:
        return (
            frame.interlaced_frame  # The scaler would scale each field alone.
            or frame.colorspace not in _SCALER_MATRICES
            or (self._tone_maps and frame.color_trc in HDR_TRANSFERS)
            or (self._background is not None and has_alpha(frame))
        )

    def rgb(self, frame: av.VideoFrame, reduction: int) -> Pixels:
        """Render the whole frame. Where that saves work, it is made `reduction` times smaller."""
        composites = self._background is not None and has_alpha(frame)
        if self._tone_maps and frame.color_trc in HDR_TRANSFERS:
            if composites or frame.interlaced_frame:
                reduction = 1
            size = -(-frame.height // reduction), -(-frame.width // reduction)
            # The format is planar, as FFmpeg 8.1 gets the colours of packed 16-bit RGB wrong at some sizes.
            hdr = self._converted(frame, "gbrp16le", size)
            pixels = _tone_mapper(frame.color_trc, frame.color_primaries)(hdr)
        else:
            pixels = self._converted(frame, "rgb24", (frame.height, frame.width))
        return self._over_background(frame, pixels) if composites else pixels

    def _converted(self, frame: av.VideoFrame, format: str, size: tuple[int, int]) -> NDArray[Any]:
        matrix = frame.colorspace
        is_16_bit = format != "rgb24"
        if matrix in (_YCGCO, _BT2020_CONSTANT) and not frame.format.is_rgb:
            with _with_matrix(frame, _BT709):
                planar = self._colour.reformat(frame, *size[::-1], "yuv444p16le", threads=1)
            rgb = _by_formula(planar, matrix, full_range=frame.color_range == _FULL_RANGE)
            dtype = np.uint16 if is_16_bit else np.uint8
            return np.asarray(np.rint(rgb.clip(0, 1) * np.iinfo(dtype).max), dtype)
        with _with_matrix(frame, _nearest_matrix(frame)):
            flags = _ACCURATE if is_16_bit else None
            converted = self._colour.reformat(
                frame, *size[::-1], format, interpolation=flags, threads=1
            )
        return converted.to_ndarray()

    def _over_background(self, frame: av.VideoFrame, pixels: Pixels) -> Pixels:
        with _with_matrix(frame, _UNSPECIFIED):
            alpha = self._alpha.reformat(frame, format="rgba", threads=1).to_ndarray()[..., 3:]
        if alpha.min() == 255 or (self._zero_is_opaque and not alpha.any()):
            return pixels
        weight = alpha.astype(np.uint16)
        background = np.array(self._background, np.uint16)
        return np.asarray((pixels * weight + background * (255 - weight) + 127) // 255, np.uint8)


@contextmanager
def _with_matrix(frame: av.VideoFrame, matrix: int) -> Iterator[None]:
    """Tag a frame with another matrix, and restore its own, as the frame may be read again."""
    own = frame.colorspace
    frame.colorspace = matrix
    try:
        yield
    finally:
        frame.colorspace = own


def _nearest_matrix(frame: av.VideoFrame) -> int:
    if frame.colorspace in _SCALER_MATRICES:
        return frame.colorspace
    if frame.colorspace == _DERIVED and frame.color_primaries in (_BT709, _BT2020):
        return frame.color_primaries  # These two have the numbers of their matrices.
    if frame.colorspace in (_RESERVED, _DERIVED) or frame.format.is_rgb:
        return _UNSPECIFIED
    raise UnknownColours(
        f"its colour matrix, number {frame.colorspace} of ITU-T H.273, cannot be converted; "
        "encode it again in BT.709 or BT.2020"
    )


def _by_formula(planar: av.VideoFrame, matrix: int, *, full_range: bool) -> NDArray[Any]:
    """Convert three planes of 16 bits to RGB from 0 to 1, with a matrix that the scaler lacks."""
    y, u, v = (
        np.frombuffer(memoryview(p), "<u2").reshape(p.height, -1)[:, : p.width] / np.float32(256)
        for p in planar.planes
    )
    y = y / 256 if full_range else (y - 16) / 219
    u, v = ((plane - 128) / (256 if full_range else 224) for plane in (u, v))
    if matrix == _YCGCO:
        return np.stack([y - u + v, y + u, y - u - v], axis=2)
    # BT.2020 with constant luminance: green follows from the others in linear light.
    blue = y + u * np.where(u > 0, 1.5816, 1.9404)
    red = y + v * np.where(v > 0, 0.9936, 1.7184)
    luminance, r, b = (
        np.where(x < 0.081, x / 4.5, ((x.clip(0) + 0.099) / 1.099) ** (1 / 0.45))
        for x in (y, red, blue)
    )
    g = ((luminance - 0.2627 * r - 0.0593 * b) / 0.678).clip(0)
    green = np.where(g < 0.018, 4.5 * g, 1.099 * g**0.45 - 0.099)
    return np.stack([red, green, blue], axis=2)


class _ToneMapper:
    """Converts 16-bit HDR to BT.709.

    FFmpeg takes seconds to build its table, and builds it again for each new size or metadata. So
    pixels go through it in tiles of one size, which carry no metadata.
    """

    def __init__(self, transfer: int, primaries: int) -> None:
        self._tile = np.zeros((*_TILE_SIZE, 3), np.uint16)
        self._frame = av.VideoFrame.from_numpy_buffer(self._tile, "rgb48le")
        self._frame.color_trc = transfer
        self._frame.color_primaries = _BT2020 if primaries in (0, 2, 3) else primaries
        self._scaler = VideoReformatter()
        self._knee = _knee(transfer)
        self._new_lock()
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=self._new_lock)

    def _new_lock(self) -> None:
        self._lock = threading.Lock()

    def __call__(self, hdr: NDArray[np.uint16]) -> Pixels:
        values, tile = hdr.reshape(-1), self._tile.reshape(-1)
        out = np.empty(len(values), np.uint8)
        target: Any = {"dst_color_trc": _BT709, "dst_color_primaries": _BT709, "threads": 1}
        with self._lock:
            for start in range(0, len(values), len(tile)):
                part = values[start : start + len(tile)]
                tile[: len(part)] = self._knee[part]
                mapped = self._scaler.reformat(self._frame, format="rgb24", **target).to_ndarray()
                out[start : start + len(part)] = mapped.reshape(-1)[: len(part)]
        beat()
        return out.reshape(hdr.shape)


def _knee(transfer: int) -> NDArray[np.uint16]:
    """Build a table that compresses highlights to below the white at which FFmpeg clips them."""
    signal = np.linspace(0, 1, 2**16)
    if transfer == _PQ:  # Both formulas for the light in nits are from ITU-R BT.2100.
        power = signal ** (1 / 78.84375)
        ratio = (power - 0.8359375).clip(0) / (18.8515625 - 18.6875 * power)
        nits = 10_000 * ratio ** (1 / 0.1593017578125)
    else:
        bright = (np.exp((signal - 0.55991073) / 0.17883277) + 0.28466892) / 12
        nits = 1000 * np.where(signal <= 0.5, signal**2 / 3, bright) ** 1.2
    excess = (nits - _KNEE_NITS).clip(0)
    headroom = _WHITE_NITS - _KNEE_NITS
    compressed = np.interp(_KNEE_NITS + headroom * excess / (headroom + excess), nits, signal)
    return np.asarray(np.rint(np.where(excess > 0, compressed, signal) * (2**16 - 1)), np.uint16)


_tone_mapper = cache(_ToneMapper)
