"""The plain decode, for streams whose packets do not tell their frames."""

from collections.abc import Iterator
from dataclasses import dataclass
from fractions import Fraction

import av
import numpy as np
from av.video.frame import PictureType
from numpy.typing import NDArray

from zoo_kit.ffmpeg import reason
from zoo_kit.readers import beat

from . import bitstream
from .framing import HOLE
from .index import Index, Loss, Numbers
from .joins import Part, on_one_clock
from .observed import Observed
from .planned import Frames
from .scan import time_gaps
from .source import Source


@dataclass
class Survey:
    """What one decode of the whole stream showed."""

    pts: Numbers | None
    damaged: NDArray[np.bool_]
    loss: Loss | None


def _pictures(source: Source, observed: Observed | None = None) -> Iterator[av.VideoFrame | str]:
    """Frames until the end, or until a packet is refused. Then the reason comes last."""
    source.reopen()
    source.packets_decoded, source.may_have_learnt = 2**62, True
    decode = observed.decode if observed else source.decoder.decode
    started = False
    try:
        for number, packet in enumerate(source.from_start()):
            beat()
            started |= not number and packet.is_keyframe
            if source.prefix and bitstream.has_hole(source.codec, bytes(packet), source.prefix):
                yield "it is damaged: there is a hole"
                return
            try:
                frames = decode(packet)
            except av.FFmpegError:
                if started:
                    raise
                continue  # A stream that was cut before a keyframe starts with packets like this.
            started |= bool(frames)
            yield from frames
        yield from decode(None)
    except av.FFmpegError as error:
        yield f"it is damaged ({reason(error)})"


def walk(source: Source) -> Frames:
    return enumerate(frame for frame in _pictures(source) if not isinstance(frame, str))


def survey(source: Source, parts: tuple[Part, ...]) -> tuple[Survey, Index | None]:
    """With an index, if the decode showed where each frame is from."""
    observed = Observed.of(source)
    stamps: list[int | None] = []
    damaged: list[bool] = []
    loss, tainted, since_anchor = None, False, 0
    for frame in _pictures(source, observed):
        if isinstance(frame, str):
            loss = Loss(len(stamps), frame)
            break
        if frame.is_corrupt and since_anchor:  # The B-frames before it were built from it.
            damaged[-since_anchor:] = [True] * since_anchor
        is_b = frame.pict_type == PictureType.B
        since_anchor = since_anchor + 1 if is_b else 0
        tainted = frame.is_corrupt or (tainted and not frame.key_frame)
        damaged.append(tainted)
        stamps.append(frame.pts if frame.pts is not None else frame.dts)
    mask = np.array(damaged, bool)
    pts = _times(stamps, parts, source.tick)
    if pts is not None and not loss:
        gaps = (at for at in time_gaps(pts).tolist() if mask[max(at - 8, 0) : at + 8].any())
        if (gap := next(gaps, None)) is not None:
            loss = Loss(gap + 1, HOLE)
    is_sound = not (loss or mask.any())
    return Survey(pts, mask, loss), observed.index() if observed and is_sound else None


def _times(stamps: list[int | None], parts: tuple[Part, ...], tick: Fraction) -> Numbers | None:
    """Rising times, if there are such. The last frames out of a decoder often have none."""
    stated = np.array([stamp for stamp in stamps if stamp is not None], np.int64)
    times = on_one_clock(stated, parts, tick) if parts else stated
    if times is None:
        return None
    known = np.sort(times)
    lacking = len(stamps) - len(known)
    if len(known) < 2 or None in stamps[: len(known)] or (np.diff(known) <= 0).any():
        return None
    step = int(np.median(np.diff(known)))
    return np.concatenate([known, known[-1] + step * np.arange(1, lacking + 1)])
