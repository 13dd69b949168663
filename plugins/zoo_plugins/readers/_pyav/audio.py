"""Decodes a file's audio to mono or stereo, on the clock of its video.

The steps are: find the packets from the wanted time on, decode them, split the frames into runs
wherever their timestamps show a gap or an overlap, and resample each run.
"""

import math
import re
from bisect import bisect_right
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import chain, dropwhile, groupby, islice
from typing import Any, NamedTuple

import av
import numpy as np
from av.audio.stream import AudioStream
from av.container import InputContainer
from av.stream import Discard, Disposition
from numpy.typing import NDArray

from zoo_core import DecodeError
from zoo_kit.errors import Unsupported
from zoo_kit.ffmpeg import demux, file_errors, open_container, reason
from zoo_kit.readers import open_media

from .scan import JoinedStream
from .source import MPEG_FORMATS, Packet

Samples = NDArray[np.float32]
AudioFrames = Iterator[av.AudioFrame]

_INDEXED_BY_VIDEO = ("matroska", "flv")
"""To seek by the audio stream in these, FFmpeg would read the whole file up to that time."""

# These are all in seconds.
_TIMING_TOLERANCE = 0.015
"""Audio that is closer than this to its timestamps is not moved."""
_PRE_ROLL = 0.25
"""A decoder needs some earlier packets before it gives the right samples."""
_SHORTEST_SEEK = 1
_SEEK_MARGINS = (0, 1, 8)
"""A seek may land too late, and is then tried again from this much earlier."""
_CLOCK_RESTART = 0.1
"""A clock that goes back by more than this has restarted."""
_LONGEST_AUDIO_LEAD = 1
"""How far audio may be stored ahead of the video that it belongs to."""

_FRAMES_TO_CONFIRM_OFFSET = 6
"""Timestamps jitter, so an offset counts only if this many more frames have it too."""
_MAX_REFUSED_IN_A_ROW = 2
"""A file that starts or ends within a packet has this many that do not decode. More is damage."""
_MAX_REORDERING = 16
_MAX_PACKETS_BEFORE_KEYFRAME = 3000
_MP3_SYNC = re.compile(rb"(?=\xff[\xe0-\xff])")
_MAX_MP3_FRAME_BYTES = 2881


class TimedFrame(NamedTuple):
    """A decoded frame, and the time at which its run starts. A run has no gap or overlap."""

    frame: av.AudioFrame
    run_start: float


class AudioFile:
    """The audio of a file. Each read opens the file, and sets `has_video` and `duration`."""

    has_video = False
    duration = 0.0
    """The header's length in seconds, or 0 if it has none that surely counts from the first frame."""

    def __init__(self, path: str, joined_streams: Callable[[], Sequence[JoinedStream]]) -> None:
        """`joined_streams` may have to open the video, so it is called only for MPEG streams."""
        self._path = path
        self._joined_streams = joined_streams

    def format(self) -> tuple[int, int] | None:
        """The sample rate and the number of channels, or `None` if the file has no audio."""
        with self._opened() as container:
            stream = self._audio_stream(container)
            if stream is None:
                return None
            return stream.codec_context.rate, max(stream.codec_context.channels, 1)

    def read_audio(
        self, rate: int, start: float, end: float, channels: int = 1
    ) -> Iterator[Samples] | None:
        """With two `channels`, the chunks are `(samples, 2)`."""
        chunks = self._chunks(rate, start, end, channels)
        has_audio = next(chunks, None) is not None
        return chunks if has_audio else None

    def _chunks(self, rate: int, start: float, end: float, channels: int) -> Iterator[Samples]:
        """Yield an empty chunk if the file has audio, and then the audio from `start` on."""
        # If the seek fails, the second attempt decodes from the start.
        for may_seek in (start > _SHORTEST_SEEK, False):
            with self._opened() as container:
                stream = self._audio_stream(container)
                if stream is None:
                    return
                found = self._frames(_AudioPackets(container, stream), start, end, may_seek)
                if found:
                    frames, zero = found
                    yield np.zeros(0, np.float32)
                    yield from _samples_from(start, frames, zero, rate, channels)
                    return

    @contextmanager
    def _opened(self) -> Iterator[InputContainer]:
        path = self._path
        with file_errors(), open_media(path) as file, open_container(path, file) as container:
            try:
                yield container
            except (av.FFmpegError, ValueError) as error:
                raise DecodeError(f"{path}: its audio is damaged ({reason(error)})") from None

    def _audio_stream(self, container: InputContainer) -> AudioStream | None:
        self.has_video = bool(container.streams.video)
        starts_late = abs(container.start_time or 0) > _TIMING_TOLERANCE * av.time_base
        if self.has_video and (starts_late or container.format.name in MPEG_FORMATS):
            self.duration = 0
        else:
            self.duration = (container.duration or 0) / av.time_base
        if not container.streams.audio:
            return None
        stream = container.streams.best("audio")
        if not isinstance(stream, AudioStream) or stream.codec_context is None:
            raise Unsupported(f"{self._path}: it has no audio that can be decoded")
        return stream

    def _frames(
        self, packets: "_AudioPackets", start: float, end: float, may_seek: bool
    ) -> tuple[Iterator[TimedFrame], float] | None:
        """Return frames from before `start` on, and the container's time that counts as zero.

        Return `None` if a seek failed.
        """
        self.has_video = packets.video_start is not None
        is_mpeg = packets.format in MPEG_FORMATS
        joined = self._joined_streams() if is_mpeg and self.has_video else ()
        remaining = packets.from_start()
        if joined:
            remaining = _on_one_clock(remaining, joined)
        decoder = _AudioDecoder(self._path)
        frames = decoder.frames(remaining)
        first = next(frames, None)
        if first is None:
            return iter(()), 0
        time = zero = first.time or 0
        if packets.video_start is not None and first.time is not None:
            zero = packets.video_start
        decoder.wanted = zero + start, zero + end
        # Without a video, nothing shows whether MPEG streams were joined.
        can_seek = first.time is not None and (self.has_video or not is_mpeg)
        if may_seek and can_seek and zero + start > time + _SHORTEST_SEEK:
            target = zero + start - _PRE_ROLL
            # A seek could land in any of the joined streams, so those are skipped through instead.
            later = _skip_to(target, remaining) if joined else packets.from_time(target)
            if later is None:
                return None
            frames = decoder.frames(later)
            first = next(frames, None)
            if first is None or first.time is None:
                return None
            time = first.time
        return _in_runs(chain([first], frames), time), zero


class _AudioPackets:
    """Finds the packets of an audio stream, and the time of the video's first frame."""

    def __init__(self, container: InputContainer, stream: AudioStream) -> None:
        self._container = container
        self._stream = stream
        self.format = container.format.name.split(",")[0]
        self._video = container.streams.best("video")
        if self._video and self._video.disposition & Disposition.attached_pic:
            self._video = None
        self._seek_stream: av.stream.Stream = stream
        if self._video and self.format in _INDEXED_BY_VIDEO:
            self._seek_stream = self._video
        self._already_read: list[Packet] = []
        self.video_start = self._find_video_start()
        for other in container.streams:
            is_needed = other is stream or other is self._seek_stream
            other.discard = Discard.default if is_needed else Discard.all

    def _find_video_start(self) -> float | None:
        """Find the time of the first frame that is shown, or `None` if there is no video.

        A recording may start between keyframes, and an edit list may hide the first frames.
        """
        video = self._video
        if video is None or video.start_time is None:
            return None
        stated_start = float(video.start_time * (video.time_base or 0))
        if self.format == "avi":
            return stated_start
        keyframe_time = None
        shown: list[float] = []
        for count, packet in enumerate(demux(self._container, video, self._stream)):
            time = _time_of(packet)
            if packet.stream_index == self._stream.index:
                self._already_read.append(packet)
            elif time is not None:
                if keyframe_time is None and packet.is_keyframe:
                    keyframe_time = time
                if keyframe_time is not None and time >= keyframe_time and not packet.is_discard:
                    shown.append(time)
            if shown and (shown[0] == keyframe_time or len(shown) > _MAX_REORDERING):
                break
            if keyframe_time is None and count > _MAX_PACKETS_BEFORE_KEYFRAME:
                break
        return min(shown, default=stated_start)

    def from_start(self) -> Iterator[Packet]:
        if self._already_read and not self._already_read[-1].size:  # An empty packet ends a stream.
            return iter(self._already_read)
        return chain(self._already_read, demux(self._container, self._stream))

    def from_time(self, time: float) -> Iterator[Packet] | None:
        """Seek to a time on the container's clock. Return `None` if no seek lands before it."""
        # After a seek in an MPEG stream, the first times may be off by one packet.
        margins = _SEEK_MARGINS[1:] if self.format in MPEG_FORMATS else _SEEK_MARGINS
        for margin in margins:
            try:
                ticks = int((time - margin) / (self._seek_stream.time_base or 1))
                self._container.seek(ticks, stream=self._seek_stream)
            except (av.FFmpegError, OverflowError):
                return None
            packets = dropwhile(lambda x: x.pts is None, demux(self._container, self._stream))
            first = next(packets, None)
            if first is not None and first.size and (_time_of(first) or 0) <= time:
                return _skip_to(time, chain([first], packets))
        return None


def _time_of(packet: Packet) -> float | None:
    return None if packet.pts is None else float(packet.pts * packet.time_base)


def _skip_to(time: float, packets: Iterator[Packet]) -> Iterator[Packet]:
    """Drop the packets before the last one that starts by `time`."""
    before: list[Packet] = []
    for packet in packets:
        start = _time_of(packet)
        if not packet.size or (start is not None and start > time):
            return chain(before, [packet], packets)
        if start is not None:
            before.clear()
        before.append(packet)
    return iter(before)


def _on_one_clock(packets: Iterator[Packet], joined: Sequence[JoinedStream]) -> Iterator[Packet]:
    """Shift the times of a file's audio packets, from its first on, as those of its video are."""
    positions = [stream.position for stream in joined]
    current = 0
    previous_time = None
    for packet in packets:
        time = _time_of(packet)
        if packet.pts is None or time is None:
            yield packet
            continue
        # A stream's first audio packet may come before its first video packet.
        if previous_time is not None and current + 1 < len(joined):
            follows = previous_time - _CLOCK_RESTART <= time <= previous_time + _LONGEST_AUDIO_LEAD
            if not follows and abs(time - joined[current + 1].start) < _LONGEST_AUDIO_LEAD:
                current += 1
        current = max(current, bisect_right(positions, packet.pos or 0) - 1)
        previous_time = time
        packet.pts += round(joined[current].shift / packet.time_base)
        yield packet


class _AudioDecoder:
    """Decodes packets. One that is refused is an error if its audio is wanted, and else silence."""

    def __init__(self, path: str) -> None:
        self._path = path
        self.wanted = -math.inf, math.inf
        """A start and an end, on the container's clock."""

    def frames(self, packets: Iterator[Packet]) -> AudioFrames:
        last: av.AudioFrame | None = None
        refused: list[float | None] = []
        for packet in packets:
            try:
                frames = _decode(packet)
            except av.FFmpegError:
                refused.append(_time_of(packet))
                if len(refused) > _MAX_REFUSED_IN_A_ROW and (not last or self._wants(refused[-1])):
                    raise
                continue
            if not frames:
                continue
            if last:
                for time in refused:
                    yield self._silence(time, like=last)
            last = frames[-1]
            refused = []
            yield from frames

    def _wants(self, time: float | None) -> bool:
        return time is None or self.wanted[0] <= time < self.wanted[1]

    def _silence(self, time: float | None, like: av.AudioFrame) -> av.AudioFrame:
        """Make a silent frame in place of a refused packet, so that later frames keep their times."""
        if self._wants(time) or self._wants((time or 0) + like.samples / like.sample_rate):
            raise DecodeError(f"{self._path}: its audio is damaged: a packet does not decode")
        zeros = np.zeros((1, like.samples * like.layout.nb_channels), np.float32)
        silence = av.AudioFrame.from_ndarray(zeros, "flt", like.layout.name)
        silence.sample_rate = like.sample_rate
        return silence


def _decode(packet: Packet) -> list[Any]:
    try:
        return list(packet.decode())
    except av.FFmpegError:
        stream: Any = packet.stream
        decoder = stream.codec_context
        if decoder.codec.canonical_name != "mp3":
            raise
        # In MP3, stray bytes such as the tag of an appended file share a packet with the next frame.
        tail = bytes(packet)[-_MAX_MP3_FRAME_BYTES:]
        for sync in _MP3_SYNC.finditer(tail):
            with suppress(av.FFmpegError):
                return list(decoder.decode(av.Packet(tail[sync.start() :])))
        raise


def _in_runs(frames: AudioFrames, start: float) -> Iterator[TimedFrame]:
    """Start a new run wherever frames stray from their timestamps. The first is at `start`."""
    with_offsets = _with_offsets(frames, start)
    ahead: deque[tuple[av.AudioFrame, float]] = deque()
    run_start = next_time = start
    accepted_offset = last_length = 0.0
    while True:
        current = ahead.popleft() if ahead else next(with_offsets, None)
        if current is None:
            return
        frame, offset = current
        if abs(offset - accepted_offset) > _TIMING_TOLERANCE:
            ahead.extend(islice(with_offsets, _FRAMES_TO_CONFIRM_OFFSET - len(ahead)))
            errors = [later - accepted_offset for _, later in (current, *ahead)]
            if min(errors) > _TIMING_TOLERANCE or max(errors) < -_TIMING_TOLERANCE:
                error = min(errors, key=abs)
                accepted_offset += error
                has_restarted = error < -last_length - _CLOCK_RESTART
                if not has_restarted:
                    next_time += error
                    run_start = next_time
        yield TimedFrame(frame, run_start)
        last_length = frame.samples / frame.sample_rate
        next_time += last_length


def _with_offsets(frames: AudioFrames, start: float) -> Iterator[tuple[av.AudioFrame, float]]:
    """Yield each frame with how much later its timestamp is than its time by the sample count."""
    counted = start
    offset = 0.0
    for frame in frames:
        if frame.time is not None:
            offset = frame.time - counted
        yield frame, offset
        counted += frame.samples / frame.sample_rate


def _samples_from(
    start: float, frames: Iterator[TimedFrame], zero: float, rate: int, channels: int
) -> Iterator[Samples]:
    """Yield the samples from `start` on. Gaps become zeros, and overlaps are dropped."""
    mix, shape = (_mono, ()) if channels == 1 else (_stereo, (2,))
    yielded = 0
    for run_start, run in groupby(frames, lambda timed: timed.run_start):
        to_skip = yielded + round((start - (run_start - zero)) * rate)
        gap = max(-to_skip, 0)
        for remaining in range(gap, 0, -rate):
            yield np.zeros((min(remaining, rate), *shape), np.float32)
        yielded += gap
        for chunk in mix((timed.frame for timed in run), rate):
            if to_skip < len(chunk):
                samples = chunk[max(to_skip, 0) :]
                yield samples.clip(-1, 1)
                yielded += len(samples)
            to_skip -= len(chunk)


def _mono(frames: AudioFrames, rate: int) -> Iterator[Samples]:
    # FFmpeg's own mix to mono is louder than the mean.
    return (chunk.mean(axis=1, dtype=np.float32) for chunk in _resampled(frames, rate))


def _stereo(frames: AudioFrames, rate: int) -> Iterator[Samples]:
    return _resampled(frames, rate, "stereo")


def _resampled(frames: AudioFrames, rate: int, layout: str | None = None) -> Iterator[Samples]:
    """Yield chunks `(samples, channels)`. The frames' rate, layout and format may change."""
    for _, alike in groupby(frames, lambda x: (x.sample_rate, x.layout.name, x.format.name)):
        # The channels are interleaved, because av 18.1.0 crashes on eight planes.
        resampler = av.AudioResampler("flt", layout, rate)
        for frame in chain(alike, [None]):
            for chunk in resampler.resample(frame):
                yield np.asarray(chunk.to_ndarray(), np.float32).reshape(chunk.samples, -1)
