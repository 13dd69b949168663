"""Reads a file's audio through a reader. In a video, times count from the first frame."""

import math
from collections.abc import Generator, Iterator, Mapping
from contextlib import closing, contextmanager
from typing import Any

import numpy as np
from numpy.typing import NDArray

from zoo._clip.opener import Opener, reader_offering
from zoo._clip.video import Video, blaming_the_file
from zoo._processes.forking import may_own_threads
from zoo_core import DecodeError, MetadataError, PluginError
from zoo_core._registry import installed
from zoo_kit import check, files, limits, media
from zoo_kit._interrupts import keeping_interrupts
from zoo_kit.errors import Unfit

Samples = NDArray[np.float32]
_LOWEST_RATE, _HIGHEST_RATE = 1000, 768_000


def read_audio(
    path: files.Readable,
    rate: int = 16_000,
    start: float = 0,
    end: float | None = None,
    *,
    storage_options: Mapping[str, Any] | None = None,
    cache_dir: files.PathLike | None = None,
) -> Samples:
    """Read mono float32 audio from `start` to `end` in seconds, or else to the end of the audio.

    In a video, times count from the first frame, and where it has no audio there are zeros. An
    `end` past the file is cut. `path` may also be bytes, or a seekable binary file.
    """
    rate = checked_rate("rate", rate)
    start = check.number("start", start)
    if end is None or end == math.inf:
        end = math.inf
    else:
        end = check.number("end", end, least=start)
    settings = files.Settings.checked(storage_options, cache_dir)
    with (
        files.access(settings, reads_media=True),
        files.named(path) as name,
        open_track(name, rate) as track,
    ):
        samples = track.read(start, end)
        if len(samples) == _sample_count(end - start, rate):
            return samples
        if len(samples) and (end == math.inf or not track.has_video):
            return samples
        duration = track.duration
        if track.has_video and not duration:
            with Opener(reader_offering("open_audio", name).name).open(name) as video:
                duration = video.info.duration
    if not len(samples) and start >= duration:
        raise MetadataError(f"{name}: start={start:g} is past its end at {duration:.3f} s")
    if track.has_video and (end < math.inf or not track.exists):
        return padded(name, samples, round((min(end, duration) - start) * rate))
    return samples


def read_required_audio(path: str, rate: int, start: float = 0, end: float = math.inf) -> Samples:
    """Read a file that a row names for its audio. It is an error if the file has none."""
    with open_track(path, rate) as track:
        samples = track.read(start, end)
    if not track.exists:
        raise Unfit(f"{path}: it has no audio that can be decoded")
    if not len(samples) and start == 0 < end:
        raise DecodeError(f"{path}: its audio is empty, or ends before its first frame")
    if not len(samples) and start < end:
        raise MetadataError(f"{path}: its row starts at {start:.10g} s, past the end of its audio")
    return samples


def checked_rate(name: str, rate: Any) -> int:
    check.number(name, check.integer(name, rate), least=_LOWEST_RATE, most=_HIGHEST_RATE)
    return int(rate)


def padded(path: str, samples: Samples, length: int) -> Samples:
    """Append zeros to make at least `length` samples."""
    _check_size(path, length)
    return np.pad(samples, (0, max(length - len(samples), 0)))


class AudioTrack:
    """The mono audio of one file at one sample rate.

    `source` has the `read_audio` of the reader protocol, or is `None` for a file with no audio.
    """

    def __init__(self, path: str, rate: int, source: Any) -> None:
        self._path = path
        self._rate = rate
        self._source = source
        self.exists = False
        """Whether the file has audio. This and the properties below are known after a read."""
        may_own_threads(self)

    @classmethod
    def of_video(cls, video: Video, rate: int) -> "AudioTrack":
        """The audio of an open video. If its reader gives none, another reader opens the file."""
        if hasattr(video, "read_audio"):
            return cls(video.path, rate, video)
        # A plugin's reader may take a format that no other reader can open.
        is_usual_format = video.codec != "other" or media.is_a(files.name(video.path), media.VIDEO)
        if video.from_pictures or not is_usual_format:
            return cls(video.path, rate, None)
        return cls(video.path, rate, _open_without_frames(video.path))

    @property
    def has_video(self) -> bool:
        return isinstance(self._source, Video) or self._source.has_video

    @property
    def duration(self) -> float:
        """The file's length in seconds, or 0 if only its frames can tell."""
        source = self._source
        return float(source.info.duration if isinstance(source, Video) else source.duration)

    def read(self, start: float = 0, end: float = math.inf) -> Samples:
        """Read a time range. The result is shorter if the audio ends sooner."""
        wanted = _sample_count(end - start, self._rate)
        collected = [np.zeros(0, np.float32)]
        count = 0
        with keeping_interrupts(), closing(self.chunks(start, end)) as chunks:
            for chunk in chunks:
                if not count:  # Refuse too long a read before it is decoded.
                    available = _sample_count(self.duration - start, self._rate)
                    _check_size(self._path, int(min(wanted, available)))
                collected.append(chunk[: int(min(len(chunk), wanted - count))])
                count += len(collected[-1])
                _check_size(self._path, count)
                if count == wanted:
                    break
        return np.concatenate(collected)

    def chunks(self, start: float = 0, end: float = math.inf) -> Generator[Samples, None, None]:
        """Yield the audio from `start` on, a little at a time. It may go on past `end`."""
        if self._source is None:
            return
        with blaming_the_file(self._path, "its audio reader"):
            audio = self._source.read_audio(self._rate, start, end)
            self.exists = audio is not None
            if isinstance(audio, np.ndarray):
                yield self._verified(audio)
            elif audio is not None:
                yield from map(self._verified, audio)

    def _verified(self, chunk: Any) -> Samples:
        if not isinstance(chunk, np.ndarray) or chunk.dtype != np.float32 or chunk.ndim != 1:
            found = f"{getattr(chunk, 'dtype', type(chunk))} {getattr(chunk, 'shape', '')}"
            raise PluginError(f"read_audio gave {found} for {self._path}, not float32 (samples,)")
        return chunk


@contextmanager
def open_track(path: str, rate: int) -> Iterator[AudioTrack]:
    """Open a file for its audio alone. Its frames are opened only if its reader needs that."""
    name = files.name(path)
    entry = installed().for_file("readers", name)
    if not media.is_a(name, media.SOUND) and (entry is None or entry.content):
        entry = installed().for_content("video")
    if entry and _may_read_audio_with_frames(entry.load()):
        with Opener(entry.name).open(path) as video:
            if hasattr(video, "read_audio"):
                yield AudioTrack(path, rate, video)
                return
    yield AudioTrack(path, rate, _open_without_frames(path))


def _may_read_audio_with_frames(reader: object) -> bool:
    # A function that makes readers does not show their methods until it is called.
    may_read_audio = hasattr(reader, "read_audio") or not isinstance(reader, type)
    return may_read_audio and not hasattr(reader, "open_audio")


def _open_without_frames(path: str) -> Any:
    entry = reader_offering("open_audio", path)
    reader: Any = entry.load()
    with blaming_the_file(path, entry):
        return reader.open_audio(path)


def _sample_count(seconds: float, rate: int) -> float:
    """The number of samples in `seconds`, which may be infinite."""
    exact = seconds * rate
    return round(exact) if exact < math.inf else exact


def _check_size(path: str, sample_count: int) -> None:
    limits.check_bytes(path, "its audio takes", 4 * sample_count)
