"""One clock for MPEG streams that were joined byte by byte, each with a clock of its own."""

from fractions import Fraction
from statistics import median_low
from typing import NamedTuple

import numpy as np

from .index import Numbers


class Part(NamedTuple):
    """One of the streams that were joined. Its times are in seconds."""

    position: int
    """Where in the file its first video packet is."""
    start: float
    """The time of its first frame, on its own clock."""
    shift: float
    """What to add to its times, so that it follows the part before it."""


def find_parts(dts: Numbers, pts: Numbers, positions: Numbers, tick: Fraction) -> tuple[Part, ...]:
    """The parts that these video packets belong to, or none if they have one clock."""
    seams = _seams(dts)
    if not len(seams):
        return ()
    parts = []
    due, step = int(pts[: seams[0]].min()), 1
    for first, times in zip([0, *seams], np.split(pts, seams)):
        start = int(times.min())
        parts.append(Part(int(positions[first]), float(start * tick), float((due - start) * tick)))
        if len(times) > 1:
            step = median_low(np.diff(np.sort(times)).tolist())
        due += int(times.max()) - start + step
    return tuple(parts)


def on_one_clock(pts: Numbers, parts: tuple[Part, ...], tick: Fraction) -> Numbers | None:
    """The times of decoded frames, shifted by their parts. `None` if they have other seams."""
    seams = _seams(pts)
    if len(seams) + 1 != len(parts):
        return None
    shifts = [round(part.shift / tick) for part in parts]
    lengths = np.diff([0, *seams, len(pts)])
    return pts + np.array(shifts, np.int64).repeat(lengths)


def _seams(times: Numbers) -> Numbers:
    """Where the clock goes back. One that jumps ahead cannot be told from a pause."""
    return np.flatnonzero(np.diff(times) < 0) + 1
