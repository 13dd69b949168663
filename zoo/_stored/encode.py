"""Writes videos."""

import math
from collections.abc import Iterable, Iterator, Mapping
from fractions import Fraction
from pathlib import Path
from typing import Any, NamedTuple

import av
import numpy as np
from av.container import OutputContainer
from av.video.reformatter import VideoReformatter
from av.video.stream import VideoStream
from numpy.typing import NDArray

from zoo_kit._process import beat
from zoo_kit.files import PathLike

Frames = Iterable[NDArray[np.uint8]]

_TICKS = 600_000
"""The ticks in a second. Every usual frame rate divides it, as milliseconds do."""
_SMPTE_170M, _LIMITED_RANGE = 6, 1


class Track(NamedTuple):
    """Mono float32 audio that starts with the first frame."""

    rate: int
    chunks: Iterator[NDArray[np.float32]]


class _AudioWriter:
    """Writes a track as FLAC, which has no delay, so that every sample keeps its time."""

    def __init__(self, container: OutputContainer, track: Track) -> None:
        self._container, self._track, self._written = container, track, 0
        self._stream: Any = container.add_stream("flac", track.rate, layout="mono", format="s16")

    def write_until(self, seconds: float) -> None:
        rate, chunks = self._track
        while self._written < seconds * rate:
            chunk = next(chunks, None)
            if chunk is None:
                return
            frame = av.AudioFrame.from_ndarray(chunk[None], "flt", "mono")
            frame.sample_rate, frame.time_base, frame.pts = rate, Fraction(1, rate), self._written
            self._container.mux(self._stream.encode(frame))
            self._written += len(chunk)
            beat()

    def finish(self) -> None:
        self.write_until(math.inf)
        self._container.mux(self._stream.encode(None))


def encode(
    path: PathLike,
    frames: Frames,
    fps: float,
    options: Mapping[str, str],
    times: NDArray[np.float64] | None = None,
    comment: str | None = None,
    *,
    codec: str = "libx264",
    pix_fmt: str = "yuv420p",
    audio: Track | None = None,
) -> None:
    """Write RGB frames `(H, W, 3)`, on one thread so that the bytes are the same on any machine."""
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    muxer = {"movflags": "faststart"} if str(path).lower().endswith(".mp4") else {}
    options = dict(options)
    if codec == "libx264":  # On a CPU with AVX-512 it otherwise gives other bytes from run to run.
        given = [options["x264-params"]] if "x264-params" in options else []
        options["x264-params"] = ":".join([*given, "cpu-independent=1"])
    with av.open(f"file:{path}", "w", container_options=muxer) as container:
        if comment:
            container.metadata["comment"] = comment
        rate = Fraction(fps).limit_denominator(1001)
        stream = container.add_stream(codec, rate=rate, options=options)
        assert isinstance(stream, VideoStream), f"{codec} is not a video codec"
        encoder = stream.codec_context
        encoder.pix_fmt, encoder.thread_count = pix_fmt, 1
        # BT.601, which is also right in players that ignore tags.
        encoder.colorspace, encoder.color_range = _SMPTE_170M, _LIMITED_RANGE
        ticks = None
        if times is not None:
            encoder.time_base = stream.time_base = Fraction(1, _TICKS)
            # Each frame is moved to at least one tick after the one before it.
            count = np.arange(len(times))
            ticks = np.maximum.accumulate(np.rint(times * _TICKS).astype(np.int64) - count) + count
        writer = audio and _AudioWriter(container, audio)
        converter = VideoReformatter()
        for number, pixels in enumerate(frames):
            if not number:
                encoder.height, encoder.width = pixels.shape[:2]
            rgb = av.VideoFrame.from_ndarray(pixels, "rgb24")
            frame = converter.reformat(rgb, format=pix_fmt, interpolation="AREA", threads=1)
            frame.pts = number if ticks is None else int(ticks[number])
            frame.duration = 1 if ticks is None else round(_TICKS / fps)
            container.mux(stream.encode(frame))
            if writer:
                writer.write_until(number / fps if times is None else times[number])
        container.mux(stream.encode(None))
        if writer:
            writer.finish()
