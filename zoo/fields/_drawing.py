"""The lines and colours with which `preview` draws boxes and points."""

from collections.abc import Iterable

import torch
from PIL import Image, ImageDraw

from zoo.fields._mask import COLOURS

_PREVIEW_SIDE = 120
"""Lines are thick enough to show in a frame of this size."""


def line_width(frame: Image.Image) -> int:
    return max(round(1.5 * max(frame.size) / _PREVIEW_SIDE), 1)


def colour_of(number: int) -> tuple[int, ...]:
    return tuple(COLOURS[(number + 2) % len(COLOURS)].tolist())


def outline(frame: Image.Image, boxes: torch.Tensor, numbers: Iterable[int]) -> Image.Image:
    """Return a copy of the frame with each box that has an area, in the colour of its number."""
    drawn = frame.copy()
    pen, width = ImageDraw.Draw(drawn), line_width(frame)
    for number, (x0, y0, x1, y1) in zip(numbers, boxes.round().int().tolist()):
        if x1 > x0 and y1 > y0:
            pen.rectangle((x0, y0, x1 - 1, y1 - 1), outline=colour_of(number), width=width)
    return drawn
