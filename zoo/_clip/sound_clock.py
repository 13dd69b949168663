"""Puts a video's audio on the clock of its frames, through joins, drift and pauses."""

from bisect import bisect_right
from collections import deque
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import NamedTuple

import av

from zoo._clip.sound_packets import Packet, time_of

Parts = Sequence[tuple[int, float, float]]
"""For each of the MPEG streams that were joined in a file: the position of its first video packet,
the time of its first frame, and the seconds to add to its times. The `pyav` reader finds them."""

_LOOSE = 0.015
"""In seconds. Audio that is nearer than this to its timestamps is left as it is."""
_FRAMES_AHEAD = 6
"""Timestamps jitter, so an offset counts only if this many more frames have it too."""
_STEP_BACK = 0.1
"""In seconds: a clock that goes back by more has started again."""
_LONGEST_LEAD = 1
"""In seconds: how far a part's audio may be ahead of its video in the file."""


class Timed(NamedTuple):
    """A decoded frame of audio."""

    frame: av.AudioFrame
    run_start: float
    """The time at which its run starts. A run is frames that follow on with no gap or overlap."""


def in_runs(frames: Iterator[av.AudioFrame], start: float) -> Iterator[Timed]:
    """Frames from the time `start` on. A new run starts where they stray from their timestamps."""
    placed = _with_offsets(frames, start)
    ahead: deque[tuple[av.AudioFrame, float]] = deque()
    run_start = due = start
    settled = last_length = 0.0
    while item := (ahead.popleft() if ahead else next(placed, None)):
        frame, offset = item
        if abs(offset - settled) > _LOOSE:
            ahead.extend(islice(placed, _FRAMES_AHEAD - len(ahead)))
            errors = [later - settled for _, later in (item, *ahead)]
            if min(errors) > _LOOSE or max(errors) < -_LOOSE:
                error = min(errors, key=abs)
                settled += error
                has_restarted = error < -last_length - _STEP_BACK
                if not has_restarted:
                    run_start = due = due + error
        yield Timed(frame, run_start)
        last_length = frame.samples / frame.sample_rate
        due += last_length


def _with_offsets(
    frames: Iterator[av.AudioFrame], start: float
) -> Iterator[tuple[av.AudioFrame, float]]:
    """Each frame, and how much later its timestamp is than its time by the count of samples."""
    counted, offset = start, 0.0
    for frame in frames:
        if frame.time is not None:
            offset = frame.time - counted
        yield frame, offset
        counted += frame.samples / frame.sample_rate


def on_one_clock(packets: Iterator[Packet], parts: Parts) -> Iterator[Packet]:
    """Audio packets from the start of a file, with their times shifted as their video's are."""
    positions = [position for position, _, _ in parts]
    current, last = 0, None
    for packet in packets:
        if packet.pts is None or (time := time_of(packet)) is None:
            yield packet
            continue
        # A part's first audio may come before its first video packet.
        if last is not None and current + 1 < len(parts):
            has_jumped = not last - _STEP_BACK <= time <= last + _LONGEST_LEAD
            if has_jumped and abs(time - parts[current + 1][1]) < _LONGEST_LEAD:
                current += 1
        current = max(current, bisect_right(positions, packet.pos or 0) - 1)
        last = time
        packet.pts += round(parts[current][2] / packet.time_base)
        yield packet
