"""Writes videos."""

import math
from collections.abc import Iterable, Iterator, Mapping
from fractions import Fraction
from pathlib import Path
from typing import Any, Literal, NamedTuple

import av
import cv2
import numpy as np
from av.container import OutputContainer
from av.video.stream import VideoStream
from numpy.typing import NDArray

from zoo_kit._process import beat
from zoo_kit.files import PathLike

Frames = Iterable[NDArray[np.uint8]]

_TICKS = 600_000
"""The ticks in a second. Every usual frame rate divides it, as milliseconds do."""
_SMPTE_170M, _LIMITED_RANGE = 6, 1
_RGB_TO_YUV = np.array(
    [[0.2568, 0.5041, 0.0979, 16], [-0.1482, -0.2910, 0.4392, 128], [0.4392, -0.3678, -0.0714, 128]]
)
_NOMINAL_RATE = Fraction(25)
_AAC_BITS_PER_SAMPLE = 2


class Track(NamedTuple):
    """Float32 audio that starts with the first frame."""

    rate: int
    chunks: Iterator[NDArray[np.float32]]
    """Each is `(samples,)` or `(samples, channels)`."""
    channels: int = 1
    codec: Literal["flac", "aac"] = "flac"
    """FLAC has no delay. That of AAC is stated in MP4's edit list, which players skip."""


class _AudioWriter:
    """Writes a track, in which every sample keeps its time."""

    def __init__(self, container: OutputContainer, track: Track) -> None:
        self._container, self._track, self._written = container, track, 0
        self._layout = "mono" if track.channels == 1 else "stereo"
        settings: dict[str, Any] = {"format": "s16"}
        if track.codec == "aac":
            settings = {"bit_rate": _AAC_BITS_PER_SAMPLE * track.rate * track.channels}
        self._stream: Any = container.add_stream(
            track.codec, track.rate, layout=self._layout, **settings
        )

    def write_until(self, seconds: float) -> None:
        rate, chunks = self._track.rate, self._track.chunks
        while self._written < seconds * rate:
            chunk = next(chunks, None)
            if chunk is None:
                return
            frame = av.AudioFrame.from_ndarray(chunk.reshape(1, -1), "flt", self._layout)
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
    end: float | None = None,
) -> None:
    """Write RGB frames `(H, W, 3)`, on one thread so that the bytes are the same on any machine.

    With `times`, `end` is when the last frame stops being shown; by default it lasts `1 / fps`.
    """
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    muxer = {"movflags": "faststart+write_colr"} if str(path).lower().endswith(".mp4") else {}
    options = dict(options)
    if codec == "libx264":  # On a CPU with AVX-512 it otherwise gives other bytes from run to run.
        given = [options["x264-params"]] if "x264-params" in options else []
        options["x264-params"] = ":".join([*given, "cpu-independent=1"])
    with av.open(f"file:{path}", "w", container_options=muxer) as container:
        if comment:
            container.metadata["comment"] = comment
        rate = Fraction(fps).limit_denominator(1001)
        if codec == "mpeg4" and times is not None:  # Its own clock has only 16 bits.
            rate = _NOMINAL_RATE
        stream = container.add_stream(codec, rate=rate, options=options)
        assert isinstance(stream, VideoStream), f"{codec} is not a video codec"
        encoder = stream.codec_context
        encoder.pix_fmt, encoder.thread_count, encoder.time_base = pix_fmt, 1, 1 / rate
        # BT.601, which is also right in players that ignore tags.
        encoder.colorspace, encoder.color_range = _SMPTE_170M, _LIMITED_RANGE
        ticks = None
        if times is not None:
            stream.time_base = Fraction(1, _TICKS)
            # Each frame is moved to at least one tick after the one before it.
            count = np.arange(len(times))
            ticks = np.maximum.accumulate(np.rint(times * _TICKS).astype(np.int64) - count) + count

        def write(frame: av.VideoFrame | None) -> None:
            for packet in stream.encode(frame):
                if ticks is not None:
                    _set_times(packet, ticks, round(_TICKS / fps))
                    if end is not None and packet.pts == ticks[-1]:
                        packet.duration = max(round(end * _TICKS) - int(ticks[-1]), 1)
                container.mux(packet)

        writer = audio and _AudioWriter(container, audio)
        for number, pixels in enumerate(frames):
            if not number:
                encoder.height, encoder.width = pixels.shape[:2]
            frame = _in_yuv(pixels, pix_fmt)
            frame.pts, frame.duration = number, 1
            write(frame)
            if writer:
                writer.write_until(number / fps if times is None else times[number])
        write(None)
        if writer:
            writer.finish()


def _in_yuv(pixels: NDArray[np.uint8], pix_fmt: str) -> av.VideoFrame:
    """Convert a frame with OpenCV, in half the time that FFmpeg's scaler takes."""
    frame = av.VideoFrame(pixels.shape[1], pixels.shape[0], pix_fmt)
    for plane, values in zip(frame.planes, cv2.split(cv2.transform(pixels, _RGB_TO_YUV))):
        down, across = round(frame.height / plane.height), round(frame.width / plane.width)
        if across > 1:  # `cv2.resize` would start threads in every worker.
            values = cv2.blur(values, (across, down), anchor=(0, 0))
        rows = np.frombuffer(memoryview(plane), np.uint8).reshape(plane.height, -1)
        rows[:, : plane.width] = values[::down, ::across]
    return frame


def _set_times(packet: Any, ticks: NDArray[np.int64], duration: int) -> None:
    """Replace the frame numbers that the encoder was given with the times of those frames."""
    packet.time_base, packet.duration = Fraction(1, _TICKS), duration
    packet.pts = int(ticks[packet.pts])
    is_before_first_frame = packet.dts < 0
    packet.dts = int(
        ticks[0] + packet.dts * duration if is_before_first_frame else ticks[packet.dts]
    )
