"""Affine warps of a clip, with Pillow's bicubic arithmetic."""

import cv2
import numpy as np
import torch
from numpy.typing import NDArray

from ._colour import Frame, map_frames

Matrix = NDArray[np.float64]
"""An affine map of `(x, y, 1)`, as `(2, 3)`. The corner of the first pixel is at `(0, 0)`."""


def warp(frames: torch.Tensor, sources: Matrix) -> torch.Tensor:
    """Give each pixel the colour of the point that `sources` maps it to, or grey outside."""
    centred = sources.copy()
    centred[:, 2] += sources[:, :2].sum(1) / 2 - 0.5
    return map_frames(_warp, frames, [centred])


def _warp(frame: Frame, sources: Matrix, out: Frame) -> Frame:
    flags = cv2.INTER_CUBIC | cv2.WARP_INVERSE_MAP
    return cv2.warpAffine(frame, sources, frame.shape[1::-1], out, flags, borderValue=(128,) * 3)
