"""What a measure of `zoo.curate` is given."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from zoo_kit.readers import Pixels

__all__ = ["Shot"]


@dataclass(frozen=True, eq=False)
class Shot:
    """Some frames of a shot, as uint8 RGB. Their number has a bound, however long the shot is."""

    duration: float
    """In seconds."""
    frames: Sequence[Pixels]
    """From one to 16 frames `(H, W, 3)` at full size, spread evenly over the shot."""
    thumbnails: Pixels
    """Small frames `(T, h, w, 3)`: all of a short shot, and of a long one evenly spread runs of eight."""
    times: NDArray[np.float64]
    """For each thumbnail, the seconds from the start of the shot."""

    def spread(self, most: int) -> list[Pixels]:
        """At most that many of `frames`, from the middles of equal parts of the shot."""
        count = min(most, len(self.frames))
        return [self.frames[len(self.frames) * (2 * x + 1) // (2 * count)] for x in range(count)]

    def cropped(self, left: int, right: int, top: int, bottom: int) -> "Shot":
        """The same shot inside a box, which counts the pixels of `frames`."""
        height, width = self.frames[0].shape[:2]
        rows = _inside(top / height, bottom / height, self.thumbnails.shape[1])
        columns = _inside(left / width, right / width, self.thumbnails.shape[2])
        frames = [frame[top:bottom, left:right] for frame in self.frames]
        return replace(self, frames=frames, thumbnails=self.thumbnails[:, rows, columns])


def _inside(start: float, stop: float, count: int) -> slice:
    """The pixels of a thumbnail that nothing outside two shares of its side was blended into."""
    first = math.ceil(start * count + 0.5) if start else 0
    last = math.floor(stop * count - 0.5) if stop < 1 else count
    first = min(first, count - 1)
    return slice(first, max(last, first + 1))
