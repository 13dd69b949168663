"""Decodes a stretch of sound. In a video, times count from the first frame."""

import math
from collections.abc import Generator, Iterator, Mapping
from contextlib import closing, contextmanager
from itertools import chain, groupby
from typing import Any

import av
import numpy as np
from av.audio.stream import AudioStream
from av.container import InputContainer
from numpy.typing import NDArray

from zoo._clip.opener import Opener
from zoo._clip.signals import keeping_interrupts
from zoo._clip.sound_packets import BROADCAST, Packet, SoundPackets
from zoo._clip.video import Video
from zoo_core import DecodeError, MetadataError
from zoo_kit import check, files, limits, media
from zoo_kit.errors import warn
from zoo_kit.ffmpeg import file_errors, open_container, reason
from zoo_kit.readers import open_media

Samples = NDArray[np.float32]
Frames = Iterator[av.AudioFrame]
HIGHEST_RATE = 768_000
_MOST_REFUSED_IN_A_ROW = 2
"""Stray bytes, such as the tag of a file that was appended, spoil a packet or two. More is damage."""
_SHORTEST_GAP, _LONGEST_GAP = 0.015, 60
"""In seconds. Less is a loose timestamp, and more is a clock that jumped."""
_STEP_BACK = 0.1
"""In seconds: a clock that goes back by more has started again."""
_RUN_UP, _WORTH_A_SEEK = 0.25, 1
"""In seconds. A decoder needs some earlier packets before it gives the right samples."""


def read_audio(
    path: files.Readable,
    rate: int = 16_000,
    start: float = 0,
    end: float | None = None,
    *,
    storage_options: Mapping[str, Any] | None = None,
    cache_dir: files.PathLike | None = None,
) -> Samples:
    """Mono float32 sound, from `start` to `end` in seconds, or else to the end of the sound.

    In a video, times count from the first frame, and where it has no sound there are zeros. An
    `end` past the file is cut. `path` may also be bytes, or a seekable binary file.
    """
    rate, start = checked_rate("rate", rate), check.number("start", start)
    stop = math.inf if end in (None, math.inf) else check.number("end", end, least=start)
    settings = files.Settings.checked(storage_options, cache_dir)
    with files.access(settings, reads_media=True), files.named(path) as path, keeping_interrupts():
        sound = Sound(path, rate)
        samples = sound.read(start, stop)
        wanted = math.inf if stop == math.inf else round((stop - start) * rate)
        if len(samples) == wanted or (
            len(samples) and (stop == math.inf or not sound.is_in_a_video)
        ):
            return samples
        length = sound.file_seconds
        if sound.is_in_a_video and not length:
            with Opener("pyav", settings=settings).open(path) as video:
                length = video.info.duration
    if not len(samples) and start >= length:
        raise MetadataError(f"{path}: start={start:g} is past its end at {length:.3f} s")
    if sound.is_in_a_video and (stop < math.inf or not sound.exists):
        return padded(path, samples, round((min(stop, length) - start) * rate))
    return samples


@keeping_interrupts()
def read_sound(path: str, rate: int, start: float = 0, end: float = math.inf) -> Samples:
    """For a file that is named for its sound, and so must have some."""
    sound = Sound(path, rate)
    samples = sound.read(start, end)
    if not sound.exists:
        raise DecodeError(f"{path}: it has no sound that can be decoded")
    if not len(samples) and start == 0 < end:
        raise DecodeError(f"{path}: its sound is empty, or ends before its first frame")
    if not len(samples) and start < end:
        raise MetadataError(f"{path}: its row starts at {start:.10g} s, past the end of its sound")
    return samples


def checked_rate(name: str, rate: Any) -> int:
    check.number(name, check.integer(name, rate), least=1000, most=HIGHEST_RATE)
    return int(rate)


def may_have_sound(video: Video) -> bool:
    """A plugin's reader may take a kind of file that FFmpeg cannot open."""
    is_known = video.codec != "other" or media.is_a(files.name(video.path), media.VIDEO)
    return is_known and not video.from_pictures


def padded(path: str, samples: Samples, length: int) -> Samples:
    limits.check_bytes(path, "its sound takes", 4 * length)
    return np.pad(samples, (0, max(length - len(samples), 0)))


class Sound:
    """The mean of a file's channels at `rate` samples a second, within `[−1, 1]`.

    Reading it also finds out the attributes.
    """

    exists = is_in_a_video = False
    file_seconds = 0.0
    """0 if the header does not tell. Where a video's clock starts late, it may count from 0 or not."""

    def __init__(self, path: str, rate: int, *, has_one_clock: bool = True) -> None:
        """Joined transport streams each have a clock of their own, so a seek could land in any."""
        self._path, self._rate, self._has_one_clock = path, rate, has_one_clock

    def read(self, start: float = 0, end: float = math.inf) -> Samples:
        """It is shorter than asked if the sound ends sooner."""
        wanted = round((end - start) * self._rate) if end < math.inf else math.inf
        kept, count = [np.zeros(0, np.float32)], 0
        with closing(self.pieces(start)) as pieces:
            for piece in pieces:
                kept.append(piece[: int(min(len(piece), wanted - count))])
                count += len(kept[-1])
                limits.check_bytes(self._path, "its sound takes", 4 * count)
                if count == wanted:
                    break
        return np.concatenate(kept)

    def pieces(self, start: float = 0) -> Generator[Samples, None, None]:
        """The sound from `start` on, a little at a time."""
        for may_seek in (start > _WORTH_A_SEEK, False):
            with self._opened() as container:
                if not (stream := self._stream_of(container)):
                    return
                if found := self._frames(SoundPackets(container, stream), start, may_seek):
                    yield from self._from(start, *found)
                    return

    @contextmanager
    def _opened(self) -> Iterator[InputContainer]:
        path = self._path
        with file_errors(), open_media(path) as file, open_container(path, file) as container:
            try:
                yield container
            except (av.FFmpegError, ValueError) as error:
                raise DecodeError(f"{path}: its sound is damaged ({reason(error)})") from None

    def _stream_of(self, container: InputContainer) -> AudioStream | None:
        self.is_in_a_video = bool(container.streams.video)
        starts_late = (
            self.is_in_a_video and abs(container.start_time or 0) > _SHORTEST_GAP * av.time_base
        )
        self.file_seconds = 0 if starts_late else (container.duration or 0) / av.time_base
        self.exists = bool(container.streams.audio)
        stream = container.streams.best("audio")
        if self.exists and (not isinstance(stream, AudioStream) or stream.codec_context is None):
            raise DecodeError(f"{self._path}: it has no sound that can be decoded")
        return stream if isinstance(stream, AudioStream) else None

    def _frames(
        self, packets: SoundPackets, start: float, may_seek: bool
    ) -> tuple[Frames, float] | None:
        """Frames that start no later than need be, and their time. `None` if a seek failed."""
        frames = _decoded(self._path, packets.from_start())
        if (first := next(frames, None)) is None:
            return frames, 0
        self.is_in_a_video = packets.first_picture is not None
        if (time := first.time) is None:
            return chain([first], frames), 0
        zero = time if packets.first_picture is None else packets.first_picture
        may_seek &= self._has_one_clock or packets.format not in BROADCAST
        if may_seek and zero + start > time + _WORTH_A_SEEK:
            if (later := packets.from_time(zero + start - _RUN_UP)) is None:
                return None
            frames = _decoded(self._path, later, after_a_seek=True)
            if (first := next(frames, None)) is None or (time := first.time) is None:
                return None
        frames = chain([first], frames)
        return _with_gaps_filled(frames) if self.is_in_a_video else frames, time - zero

    def _from(self, start: float, frames: Frames, time: float) -> Iterator[Samples]:
        early = round((start - time) * self._rate)
        for silence in range(-early, 0, -self._rate):
            yield np.zeros(min(silence, self._rate), np.float32)
        for piece in _mono(frames, self._rate):
            if early < len(piece):
                yield piece[max(early, 0) :].clip(-1, 1)
            early -= len(piece)


def _with_gaps_filled(frames: Frames) -> Frames:
    """Where a video's sound pauses, what follows must keep its time."""
    due = None
    for frame in frames:
        gap = 0 if due is None or frame.time is None else frame.time - due
        if _SHORTEST_GAP < gap < _LONGEST_GAP:
            yield _silence_like(frame, round(gap * frame.sample_rate))
        if due is None or not -_STEP_BACK <= gap <= _SHORTEST_GAP:
            due = frame.time
        due = None if due is None else due + frame.samples / frame.sample_rate
        yield frame


def _decoded(path: str, packets: Iterator[Packet], *, after_a_seek: bool = False) -> Frames:
    """A packet that does not decode becomes silence, so that what follows keeps its time."""
    last, in_a_row, has_warned = None, 0, False
    for packet in packets:
        frames: list[Any]
        try:
            frames, in_a_row = list(packet.decode()), 0
        except av.FFmpegError:
            if (in_a_row := in_a_row + 1) > _MOST_REFUSED_IN_A_ROW:
                raise
            frames = [_silence_like(last, last.samples)] if last else []
            if not has_warned and (last or not after_a_seek):
                has_warned = True
                warn(f"{path}: some packets of its sound do not decode, and are left silent")
        last = frames[-1] if frames else last
        yield from frames


def _silence_like(frame: av.AudioFrame, samples: int) -> av.AudioFrame:
    zeros = np.zeros((1, samples * frame.layout.nb_channels), np.float32)
    silence = av.AudioFrame.from_ndarray(zeros, "flt", frame.layout.name)
    silence.sample_rate = frame.sample_rate
    return silence


def _mono(frames: Frames, rate: int) -> Iterator[Samples]:
    """The rate, the channels and the type of the samples may change on the way."""
    for _, alike in groupby(frames, lambda x: (x.sample_rate, x.layout.name, x.format.name)):
        # FFmpeg's own mix to mono is louder than the mean, so the channels are kept. They are
        # interleaved, because av 18.1.0 crashes on eight planes.
        resampler = av.AudioResampler("flt", rate=rate)
        for frame in chain(alike, [None]):
            for piece in resampler.resample(frame):
                yield piece.to_ndarray().reshape(piece.samples, -1).mean(axis=1, dtype=np.float32)
