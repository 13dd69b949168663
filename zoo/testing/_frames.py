"""Frames that show their own index.

From the top, a frame has its index in digits for people, a row of bits and a row of their opposites
for code, and a red, a green and a blue patch. Positions are fractions, so a frame may be scaled.
"""

import os

import numpy as np
from numpy.typing import ArrayLike, NDArray

from zoo._stored.encode import encode
from zoo_core import OptionError
from zoo_kit import check

Pixels = NDArray[np.uint8]

X264 = {"g": "12", "bf": "2", "b_strategy": "0", "sc_threshold": "0", "preset": "veryfast"}
_MAX_FRAMES = 1000
_BITS = 10
_DARK, _LIGHT = 24, 232
_BANDS = 6  # Three for the digits, then one each for the bits, their opposites and the colours.
_FONT = (
    "###  #  ### ### # # ### ### ### ### ### ",
    "# # ##    #   # # # #   #     # # # # # ",
    "# #  #  ### ### ### ### ###   # ### ### ",
    "# #  #  #     #   #   # # #   # # #   # ",
    "### ### ### ###   # ### ###   # ### ### ",
)
_GLYPHS = np.hsplit(np.array([[dot == "#" for dot in line] for line in _FONT]), 10)


def numbered_frames(count: int, height: int = 96, width: int = 128) -> Pixels:
    """Make up to 1,000 RGB frames, uint8 `(count, height, width, 3)`, that each show their index."""
    if check.integer("count", count) > _MAX_FRAMES:
        raise OptionError(f"count must be at most {_MAX_FRAMES}, not {count}")
    check.integer("height", height, least=24)
    check.integer("width", width, least=32)
    return np.stack([_frame(number, height, width) for number in range(count)])


def frame_numbers(frames: ArrayLike) -> list[int]:
    """Read the index that each of some `numbered_frames` shows, or -1 where it shows none.

    `frames` is `(T, H, W, 3)` with values from 0 to 255. Lossy coding and scaling down to 24×32
    leave the numbers readable; cropping and flipping do not.
    """
    pixels = np.asarray(frames)
    if pixels.ndim != 4 or pixels.shape[-1] != 3:
        raise OptionError(f"frames must have the shape (T, H, W, 3), not {pixels.shape}")
    contrast = (_cells(pixels, 3, _BITS) - _cells(pixels, 4, _BITS)).mean(-1)
    numbers = (contrast > 0) @ (1 << np.arange(_BITS))
    readable = (np.abs(contrast) > (_LIGHT - _DARK) / 4).all(-1) & (numbers < _MAX_FRAMES)
    shown: list[int] = np.where(readable, numbers, -1).tolist()
    return shown


def write_video(path: str | os.PathLike[str], frames: Pixels, *, fps: float = 30) -> None:
    """Write RGB frames with even sides as H.264, with B-frames and a keyframe every 12.

    The extension chooses the container, and missing folders are made.
    """
    encode(path, frames, fps, X264)


def patch_channels(frame: Pixels) -> list[int]:
    """Find the brightest channel of the red, the green and the blue patch."""
    channels: list[int] = _cells(frame[None], _BANDS - 1, 3)[0].argmax(-1).tolist()
    return channels


def _frame(number: int, height: int, width: int) -> Pixels:
    digits = np.pad(np.hstack([_GLYPHS[int(digit)] for digit in f"{number:03}"]), ((1, 1), (1, 0)))
    bits = ((number >> np.arange(_BITS)) & 1).astype(bool)
    patterns = [digits[..., None], np.stack([bits, ~bits])[..., None], np.eye(3, dtype=bool)[None]]
    edges = [round(height * band / _BANDS) for band in (0, 3, 5, _BANDS)]
    frame = np.empty((height, width, 3), np.uint8)
    for pattern, top, bottom in zip(patterns, edges, edges[1:]):
        rows = np.arange(bottom - top) * pattern.shape[0] // (bottom - top)
        columns = np.arange(width) * pattern.shape[1] // width
        frame[top:bottom] = np.where(pattern[rows][:, columns], _LIGHT, _DARK)
    return frame


def _cells(frames: Pixels, band: int, count: int) -> NDArray[np.float64]:
    """Compute the mean colour in the middle of each of a band's cells, `(T, count, 3)`."""
    height, width = frames.shape[1:3]
    strip = frames[:, _middle(band, _BANDS, height)]
    cells = [strip[:, :, _middle(cell, count, width)].mean((1, 2)) for cell in range(count)]
    return np.stack(cells, 1)


def _middle(cell: int, count: int, length: int) -> slice:
    return slice(int((cell + 0.35) * length / count), int((cell + 0.65) * length / count) + 1)
