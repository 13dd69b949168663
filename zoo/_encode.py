"""Writes small videos, for the demo and for `zoo.testing`."""

from collections.abc import Iterable, Mapping
from fractions import Fraction
from pathlib import Path

import av
import numpy as np
from av.video.stream import VideoStream
from numpy.typing import NDArray

from zoo_plugins._storage import PathLike


def write_video(
    path: PathLike,
    frames: Iterable[NDArray[np.uint8]],
    *,
    fps: float = 30,
    codec: str = "libx264",
    pixel_format: str = "yuv420p",
    options: Mapping[str, str] | None = None,
) -> None:
    """Encode RGB frames `(H, W, 3)`. The extension chooses the container; `options` are FFmpeg's."""
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    with av.open(f"file:{path}", "w") as container:
        rate = Fraction(fps).limit_denominator(1001)
        stream = container.add_stream(codec, rate=rate, options=dict(options or {}))
        assert isinstance(stream, VideoStream), f"{codec} is not a video codec"
        stream.pix_fmt = pixel_format
        stream.codec_context.thread_count = 1
        for number, pixels in enumerate(frames):
            if not number:
                stream.height, stream.width = pixels.shape[:2]
            frame = av.VideoFrame.from_ndarray(pixels, "rgb24")
            frame.pts = number
            container.mux(stream.encode(frame))
        container.mux(stream.encode(None))
