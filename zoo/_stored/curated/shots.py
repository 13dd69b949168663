"""Finds the shots of a video from its thumbnails, as they come."""

import numpy as np
from numpy.typing import NDArray

from zoo._stored.curated import cuts
from zoo._stored.curated.dissolves import dissolves
from zoo._stored.curated.fades import fades
from zoo._stored.curated.window import Frame, Window, described
from zoo_kit.readers import Pixels

VERSION = 2
"""Raise it with any change to what is found, so that stored results are made again."""
Labels = list[int | None]
"""For each frame, the rising number of its shot, or `None` if it belongs to none, as in a fade."""

_STEP_SECONDS, _MARGIN_SECONDS = 3, 2.5
"""How much is labelled at once, and how much is seen on either side of it."""
_FRAME_SECONDS = 1 / 120, 1 / 2
"""The limits on a frame's duration, so that any timestamps give windows of a useful length."""


class NoCuts:
    """Takes all frames for one shot."""

    def add(self, thumbnails: Pixels, times: NDArray[np.float64]) -> Labels:
        """Take the next frames `(T, h, w, 3)`. Label those earliest ones that are settled now."""
        return [0] * len(thumbnails)

    def finish(self) -> Labels:
        """Label the frames that are left."""
        return []


class ShotDetector(NoCuts):
    """Finds hard cuts, fades and dissolves.

    It works on overlapping windows that the frames' times fix, so the chunks do not matter.
    """

    def __init__(self) -> None:
        self._frames: list[Frame] = []
        self._labelled = 0
        self._timestamp = self._clock = 0.0
        self._shot = 0
        self._last: int | None = None

    def add(self, thumbnails: Pixels, times: NDArray[np.float64]) -> Labels:
        labels: Labels = []
        shortest, longest = _FRAME_SECONDS
        for thumbnail, timestamp in zip(thumbnails, times.tolist()):
            previous = self._frames[-1] if self._frames else None
            if previous:
                self._clock += min(max(timestamp - self._timestamp, shortest), longest)
            self._timestamp = timestamp
            self._frames.append(described(thumbnail, self._clock, previous))
            settled = self._clock - _MARGIN_SECONDS
            if settled >= self._frames[self._labelled].time + _STEP_SECONDS:
                labels += self._label_until(settled)
        return labels

    def finish(self) -> Labels:
        if not self._frames:
            return []
        is_whole = self._labelled == 0
        labels = self._label_until(np.inf)
        if is_whole and set(labels) == {None}:
            return [0] * len(labels)  # A short blank clip is no transition between anything.
        return labels

    def _label_until(self, time: float) -> Labels:
        window = Window(self._frames)
        own = range(self._labelled, int(np.searchsorted(window.time, time)))
        flashes = cuts.flashes(window)
        gaps = fades(window, flashes)
        gaps |= dissolves(window, flashes, gaps, own)
        starts = cuts.hard_cuts(window, flashes, gaps, own)

        labels: Labels = []
        for number in own:
            if self._last is not None and (gaps[number] or number in starts):
                self._shot += 1
            self._last = None if gaps[number] else self._shot
            labels.append(self._last)
        dropped = int(np.searchsorted(window.time, time - _MARGIN_SECONDS))
        del self._frames[:dropped]
        self._labelled = own.stop - dropped
        return labels
