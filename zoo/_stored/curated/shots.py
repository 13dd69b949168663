"""Finds the shots of a video from its thumbnails, as they come."""

import numpy as np
from numpy.typing import NDArray

from zoo_kit.readers import Pixels

VERSION = 1
"""Raise it with any change to what is found, so that stored results are made again."""
Labels = list[int | None]
"""For each frame, the rising number of its shot, or `None` if it belongs to none, as in a fade."""


class NoCuts:
    """Takes all frames for one shot."""

    def add(self, thumbnails: Pixels, times: NDArray[np.float64]) -> Labels:
        """Take the next frames `(T, h, w, 3)`. Label those earliest ones that are settled now."""
        return [0] * len(thumbnails)

    def finish(self) -> Labels:
        """Label the frames that are left."""
        return []


class ShotDetector(NoCuts):
    pass
