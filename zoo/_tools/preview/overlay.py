"""Draws masks and boxes over frames."""

import numpy as np
import torch
from PIL import Image, ImageDraw

_COLOURS = np.array(
    [(255, 40, 90), (0, 220, 255), (255, 210, 0), (150, 90, 255), (40, 255, 120), (255, 130, 0)]
)
_OPACITY = 0.55
_SHOWN_AT = 120
"""Lines are thick enough to show at this size."""


def with_mask(frames: list[Image.Image], masks: torch.Tensor) -> list[Image.Image]:
    """Each id but 0 gets a colour. Frames after the masks', such as appended stills, stay plain."""
    drawn = []
    for frame, ids in zip(frames, masks.numpy()):
        pixels = np.asarray(frame)
        tint = _COLOURS[(ids - 1) % len(_COLOURS)] * _OPACITY + pixels * (1 - _OPACITY)
        drawn.append(Image.fromarray(np.where(ids[..., None], tint, pixels).astype(np.uint8)))
    return drawn + frames[len(drawn) :]


def with_boxes(frames: list[Image.Image], boxes: torch.Tensor) -> list[Image.Image]:
    drawn = [frame.copy() for frame in frames]
    for frame in drawn:
        pen, width = ImageDraw.Draw(frame), max(round(1.5 * max(frame.size) / _SHOWN_AT), 1)
        for number, (x0, y0, x1, y1) in enumerate(boxes.round().int().tolist()):
            if x1 > x0 and y1 > y0:
                colour = tuple(_COLOURS[(number + 2) % len(_COLOURS)].tolist())
                pen.rectangle((x0, y0, x1 - 1, y1 - 1), outline=colour, width=width)
    return drawn
