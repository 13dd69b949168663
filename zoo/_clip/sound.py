"""Decodes a stretch of sound. In a video, times count from the first frame."""

import math
import re
from collections.abc import Generator, Iterator, Mapping
from contextlib import closing, contextmanager, suppress
from itertools import chain, groupby
from typing import Any

import av
import numpy as np
from av.audio.stream import AudioStream
from av.container import InputContainer
from numpy.typing import NDArray

from zoo._clip.opener import Opener
from zoo._clip.picture import Picture
from zoo._clip.signals import keeping_interrupts
from zoo._clip.sound_clock import Parts, Timed, in_runs, on_one_clock
from zoo._clip.sound_packets import BROADCAST, Packet, SoundPackets, skipped_to, time_of
from zoo._clip.video import Video
from zoo_core import DecodeError, MetadataError
from zoo_kit import check, files, limits, media
from zoo_kit.errors import Unfit, Unsupported
from zoo_kit.ffmpeg import file_errors, open_container, reason
from zoo_kit.readers import open_media

Samples = NDArray[np.float32]
Frames = Iterator[av.AudioFrame]
HIGHEST_RATE = 768_000
_MOST_REFUSED_IN_A_ROW = 2
"""A file that starts or ends within a packet has so many that do not decode. More is damage."""
_LATE_START = 0.015
"""In seconds."""
_MP3_SYNC = re.compile(rb"(?=\xff[\xe0-\xff])")
_LONGEST_MP3_FRAME = 2881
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
        wanted = _count(stop - start, rate)
        if len(samples) == wanted or (
            len(samples) and (stop == math.inf or not sound.is_in_a_video)
        ):
            return samples
        length = sound.file_seconds
        if sound.is_in_a_video and not length:
            with _open_video(path) as video:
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
        raise Unfit(f"{path}: it has no sound that can be decoded")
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


def _count(seconds: float, rate: int) -> float:
    """The samples in so many seconds, which may be infinite."""
    exact = seconds * rate
    return round(exact) if exact < math.inf else exact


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

    def __init__(self, path: str, rate: int, parts: Parts | None = None) -> None:
        """`parts` saves opening the file's video, if the caller has it open."""
        self._path, self._rate, self._parts = path, rate, parts

    def read(self, start: float = 0, end: float = math.inf) -> Samples:
        """It is shorter than asked if the sound ends sooner."""
        wanted = _count(end - start, self._rate)
        kept, count = [np.zeros(0, np.float32)], 0
        with closing(self.pieces(start, end)) as pieces:
            for piece in pieces:
                kept.append(piece[: int(min(len(piece), wanted - count))])
                count += len(kept[-1])
                expected = min(wanted, _count(self.file_seconds - start, self._rate))
                limits.check_bytes(self._path, "its sound takes", 4 * int(max(count, expected)))
                if count == wanted:
                    break
        return np.concatenate(kept)

    def pieces(self, start: float = 0, end: float = math.inf) -> Generator[Samples, None, None]:
        """The sound from `start` on, a little at a time. Damage after `end` is no error."""
        for may_seek in (start > _WORTH_A_SEEK, False):
            with self._opened() as container:
                if not (stream := self._stream_of(container)):
                    return
                packets = SoundPackets(container, stream)
                if found := self._frames(packets, start, end, may_seek):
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
        starts_late = abs(container.start_time or 0) > _LATE_START * av.time_base
        is_unsure = self.is_in_a_video and (starts_late or container.format.name in BROADCAST)
        self.file_seconds = 0 if is_unsure else (container.duration or 0) / av.time_base
        self.exists = bool(container.streams.audio)
        stream = container.streams.best("audio")
        if self.exists and (not isinstance(stream, AudioStream) or stream.codec_context is None):
            raise Unsupported(f"{self._path}: it has no sound that can be decoded")
        return stream if isinstance(stream, AudioStream) else None

    def _frames(
        self, packets: SoundPackets, start: float, end: float, may_seek: bool
    ) -> tuple[Iterator[Timed], float] | None:
        """Frames that start no later than need be, and the time of zero. `None` if a seek failed."""
        self.is_in_a_video = packets.first_picture is not None
        parts = self._joined_parts(packets)
        remaining = on_one_clock(packets.from_start(), parts) if parts else packets.from_start()
        decoder = _Decoder(self._path)
        frames = decoder.frames(remaining)
        if (first := next(frames, None)) is None:
            return iter(()), 0
        time = first.time or 0
        zero = (
            time if packets.first_picture is None or first.time is None else packets.first_picture
        )
        decoder.wanted = zero + start, zero + end
        # Without a video, nothing shows whether MPEG streams were joined.
        may_seek &= first.time is not None and (
            self.is_in_a_video or packets.format not in BROADCAST
        )
        if may_seek and zero + start > time + _WORTH_A_SEEK:
            # In joined streams, a seek could land in any part.
            target = zero + start - _RUN_UP
            later = skipped_to(target, remaining) if parts else packets.from_time(target)
            if later is None:
                return None
            frames = decoder.frames(later)
            if (first := next(frames, None)) is None or first.time is None:
                return None
            time = first.time
        return in_runs(chain([first], frames), time), zero

    def _joined_parts(self, packets: SoundPackets) -> Parts:
        if packets.format not in BROADCAST or not self.is_in_a_video:
            return ()
        if self._parts is None:
            with _open_video(self._path) as video:
                self._parts = video.joined_parts
        return self._parts

    def _from(self, start: float, frames: Iterator[Timed], zero: float) -> Iterator[Samples]:
        """A gap before a run is silent, and a run that overlaps the one before loses its start."""
        given = 0
        for run_start, run in groupby(frames, lambda x: x.run_start):
            early = given + round((start - (run_start - zero)) * self._rate)
            for silence in range(-early, 0, -self._rate):
                yield np.zeros(min(silence, self._rate), np.float32)
            given += max(-early, 0)
            for piece in _mono((x.frame for x in run), self._rate):
                if early < len(piece):
                    yield piece[max(early, 0) :].clip(-1, 1)
                    given += len(piece) - max(early, 0)
                early -= len(piece)


def _open_video(path: str) -> Video:
    """Opens a video for its times alone, so it does not matter how its frames look."""
    return Opener("pyav", picture=Picture.checked("stored", None)).open(path)


class _Decoder:
    """Decodes packets. One that is refused is an error if its audio is wanted, and else silence."""

    def __init__(self, path: str) -> None:
        self._path = path
        self.wanted = -math.inf, math.inf
        """A start and an end, on the packets' clock."""

    def frames(self, packets: Iterator[Packet]) -> Frames:
        last: av.AudioFrame | None = None
        refused: list[float | None] = []
        for packet in packets:
            try:
                frames = _decode(packet)
            except av.FFmpegError:
                refused.append(time_of(packet))
                if len(refused) > _MOST_REFUSED_IN_A_ROW and (not last or self._wants(refused[-1])):
                    raise
                continue
            if not frames:
                continue
            if last:
                yield from (self._in_place_of(time, last) for time in refused)
            last, refused = frames[-1], []
            yield from frames

    def _wants(self, time: float | None) -> bool:
        return time is None or self.wanted[0] <= time < self.wanted[1]

    def _in_place_of(self, time: float | None, like: av.AudioFrame) -> av.AudioFrame:
        """Silence for a refused packet, so that what follows keeps its time."""
        if self._wants(time) or self._wants((time or 0) + like.samples / like.sample_rate):
            raise DecodeError(f"{self._path}: its sound is damaged: a packet does not decode")
        zeros = np.zeros((1, like.samples * like.layout.nb_channels), np.float32)
        silence = av.AudioFrame.from_ndarray(zeros, "flt", like.layout.name)
        silence.sample_rate = like.sample_rate
        return silence


def _decode(packet: Packet) -> list[Any]:
    """In MP3, stray bytes such as the tag of an appended file come in a packet with the next frame."""
    try:
        return list(packet.decode())
    except av.FFmpegError:
        stream: Any = packet.stream
        decoder = stream.codec_context
        if decoder.codec.canonical_name != "mp3":
            raise
        tail = bytes(packet)[-_LONGEST_MP3_FRAME:]
        for sync in _MP3_SYNC.finditer(tail):
            with suppress(av.FFmpegError):
                return list(decoder.decode(av.Packet(tail[sync.start() :])))
        raise


def _mono(frames: Frames, rate: int) -> Iterator[Samples]:
    """The rate, the channels and the type of the samples may change on the way."""
    for _, alike in groupby(frames, lambda x: (x.sample_rate, x.layout.name, x.format.name)):
        # FFmpeg's own mix to mono is louder than the mean, so the channels are kept. They are
        # interleaved, because av 18.1.0 crashes on eight planes.
        resampler = av.AudioResampler("flt", rate=rate)
        for frame in chain(alike, [None]):
            for piece in resampler.resample(frame):
                yield piece.to_ndarray().reshape(piece.samples, -1).mean(axis=1, dtype=np.float32)
