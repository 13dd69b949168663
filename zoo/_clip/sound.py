"""Decodes sound."""

from collections.abc import Iterator
from contextlib import suppress
from itertools import chain, groupby

import av
import numpy as np
from av.audio.stream import AudioStream
from av.container import InputContainer
from av.stream import Disposition
from numpy.typing import NDArray

from zoo._clip.signals import keeping_interrupts
from zoo_core import DecodeError
from zoo_kit import limits
from zoo_kit.errors import warn
from zoo_kit.ffmpeg import file_errors, open_container, reason
from zoo_kit.readers import open_media

Samples = NDArray[np.float32]
_MOST_REFUSED_IN_A_ROW = 2
"""Stray bytes, such as the tag of a file that was appended, spoil a packet or two. More is damage."""
_SHORTEST_GAP, _LONGEST_GAP = 0.1, 60
"""In seconds. Less is a loose timestamp, and more is a clock that jumped."""


@keeping_interrupts()
def read_sound(path: str, rate: int) -> Samples:
    """The mean of the channels at `rate` samples a second, within `[−1, 1]`.

    In a video, the first sample belongs to the first frame.
    """
    pieces, count = [], 0
    with file_errors(), open_media(path) as file, open_container(path, file) as container:
        stream = container.streams.best("audio")
        if not isinstance(stream, AudioStream) or stream.codec_context is None:
            raise DecodeError(f"{path}: it has no sound that can be decoded")
        try:
            frames = _frames(path, container, stream)
            if (first := next(frames, None)) is None:
                raise DecodeError(f"{path}: its sound is empty")
            frames, late = chain([first], frames), 0
            if first.time is not None and (start := _first_picture(path, container)) is not None:
                frames, late = _with_gaps_filled(frames), round((first.time - start) * rate)
            for piece in _mono(frames, rate):
                pieces.append(piece)
                count += len(piece)
                limits.check_bytes(path, "its sound takes", 4 * (count + max(late, 0)))
        except (av.FFmpegError, ValueError) as error:
            raise DecodeError(f"{path}: its sound is damaged ({reason(error)})") from None
    if count + min(late, 0) <= 0:
        raise DecodeError(f"{path}: its sound is empty, or ends before its first frame")
    samples: Samples = np.concatenate([np.zeros(max(late, 0), np.float32), *pieces]).clip(-1, 1)
    return samples[max(-late, 0) :]


def _first_picture(path: str, container: InputContainer) -> float | None:
    """The time of the video's first frame, if there is a video."""
    video = container.streams.best("video")
    if video is None or video.disposition & Disposition.attached_pic or video.start_time is None:
        return None
    if container.format.name in ("mpegts", "mpeg"):  # A recording may start between keyframes.
        with (
            open_media(path) as file,
            open_container(path, file) as again,
            suppress(av.FFmpegError),
        ):
            for packet in again.demux(again.streams[video.index]):
                if packet.is_keyframe and packet.pts is not None:
                    return float(packet.pts * packet.time_base)
    return float(video.start_time * (video.time_base or 0))


def _with_gaps_filled(frames: Iterator[av.AudioFrame]) -> Iterator[av.AudioFrame]:
    """Where a video's sound pauses, what follows must keep its time."""
    due = None
    for frame in frames:
        gap = 0 if due is None or frame.time is None else frame.time - due
        if _SHORTEST_GAP < gap < _LONGEST_GAP:
            yield _silence_like(frame, round(gap * frame.sample_rate))
        if due is None or abs(gap) > _SHORTEST_GAP:
            due = frame.time
        due = None if due is None else due + frame.samples / frame.sample_rate
        yield frame


def _frames(path: str, container: InputContainer, stream: AudioStream) -> Iterator[av.AudioFrame]:
    """A packet that does not decode becomes silence, so that what follows keeps its time."""
    last, refused, in_a_row = None, 0, 0
    for packet in container.demux(stream):
        try:
            frames, in_a_row = stream.codec_context.decode(packet), 0
        except av.FFmpegError:
            refused, in_a_row = refused + 1, in_a_row + 1
            if in_a_row > _MOST_REFUSED_IN_A_ROW:
                raise
            frames = [_silence_like(last, last.samples)] if last else []
        last = frames[-1] if frames else last
        yield from frames
    if refused and last:
        warn(f"{path}: {refused:,} packet(s) of its sound do not decode, and are left silent")


def _silence_like(frame: av.AudioFrame, samples: int) -> av.AudioFrame:
    zeros = np.zeros((1, samples * frame.layout.nb_channels), np.float32)
    silence = av.AudioFrame.from_ndarray(zeros, "flt", frame.layout.name)
    silence.sample_rate = frame.sample_rate
    return silence


def _mono(frames: Iterator[av.AudioFrame], rate: int) -> Iterator[Samples]:
    """The rate, the channels and the type of the samples may change on the way."""
    for _, alike in groupby(frames, lambda x: (x.sample_rate, x.layout.name, x.format.name)):
        # FFmpeg's own mix to mono is louder than the mean, so the channels are kept. They are
        # interleaved, because av 18.1.0 crashes on eight planes.
        resampler = av.AudioResampler("flt", rate=rate)
        for frame in chain(alike, [None]):
            for piece in resampler.resample(frame):
                yield piece.to_ndarray().reshape(piece.samples, -1).mean(axis=1, dtype=np.float32)
