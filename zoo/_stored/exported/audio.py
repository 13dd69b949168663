"""The audio of a piece, at its source's rate and in stereo where the source has that."""

import math
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, closing, contextmanager
from itertools import chain
from typing import Any

import numpy as np

from zoo._clip.audio import AudioTrack, Samples, open_track
from zoo._clip.opener import reader_offering
from zoo._clip.video import Video, blaming_the_file
from zoo._stored.encode import Track
from zoo_kit import files, media

_AAC_RATES = (8000, 11025, 12000, 16000, 22050, 24000, 32000, 44100, 48000, 64000, 88200, 96000)
_USUAL_RATE = 48_000


@contextmanager
def track_of(
    file: Video | str, start: float, end: float, length: float | None = None
) -> Iterator[Track | None]:
    """Give the audio from `start` to `end`, if there is any. Silence fills it up to `length`."""
    path = file if isinstance(file, str) else file.path
    with ExitStack() as stack:
        source = _with_channels(file)
        if source:
            with blaming_the_file(path, "its audio reader"):
                format = source.format()
            exists, (rate, channels) = format is not None, format or (_USUAL_RATE, 1)
            rate, channels = rate if rate in _AAC_RATES else _USUAL_RATE, min(channels, 2)
            chunks = _blamed(path, source, rate, start, end, channels)
        else:
            rate, channels = _USUAL_RATE, 1
            if isinstance(file, str):
                mono = stack.enter_context(open_track(file, rate))
            else:
                mono = AudioTrack.of_video(file, rate)
            rest = stack.enter_context(closing(mono.chunks(start, end)))
            chunks = chain([next(rest, np.zeros(0, np.float32))], rest)
            exists = mono.exists  # Only a read shows this.
        if not exists:
            yield None
            return
        wanted = (end - start if length is None else min(end - start, length)) * rate
        total = round((length or 0) * rate)
        yield Track(rate, _fitted(chunks, channels, wanted, total), channels, "aac")


def audio_duration(path: str) -> float:
    with open_track(path, _USUAL_RATE) as track:
        track.read(0, 0.01)
        return track.duration


def _with_channels(file: Video | str) -> Any:
    """Return the file's audio with its channels apart, unless its reader gives only mono."""
    path = file if isinstance(file, str) else file.path
    if isinstance(file, Video):
        is_usual = file.codec != "other" or media.is_a(files.name(path), media.VIDEO)
        has_only_mono = hasattr(file, "read_audio") and not hasattr(file, "open_audio")
        if file.from_pictures or has_only_mono or not is_usual:
            return None
    entry = reader_offering("open_audio", path)
    reader: Any = entry.load()
    with blaming_the_file(path, entry):
        source = reader.open_audio(path)
    return source if hasattr(source, "format") else None


def _blamed(path: str, source: Any, *arguments: float) -> Iterator[Samples]:
    with blaming_the_file(path, "its audio reader"):
        yield from source.read_audio(*arguments) or ()


def _fitted(
    chunks: Iterable[Samples], channels: int, wanted: float, total: int
) -> Iterator[Samples]:
    """Yield chunks `(samples, channels)`: `wanted` samples at most, then zeros up to `total`."""
    limit = round(wanted) if wanted < math.inf else 2**62
    count = 0
    for chunk in chunks:
        kept = chunk.reshape(-1, channels)[: limit - count]
        count += len(kept)
        if len(kept):
            yield kept
        if count == limit:
            break
    for left in range(total - count, 0, -_USUAL_RATE):
        yield np.zeros((min(left, _USUAL_RATE), channels), np.float32)
