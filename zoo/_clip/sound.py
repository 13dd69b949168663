"""Decodes sound."""

from itertools import chain

import av
import numpy as np
from av.audio.stream import AudioStream
from numpy.typing import NDArray

from zoo_core import DecodeError
from zoo_kit import limits
from zoo_kit.ffmpeg import open_container, reason
from zoo_kit.readers import open_media


def read_sound(path: str, rate: int) -> NDArray[np.float32]:
    """The mean of the channels at `rate` samples a second, within `[−1, 1]`."""
    pieces, count = [], 0
    with open_media(path) as file, open_container(path, file) as container:
        stream = container.streams.best("audio")
        if not isinstance(stream, AudioStream) or stream.codec_context is None:
            raise DecodeError(f"{path}: it has no sound that can be decoded")
        # FFmpeg's own mix to mono is louder than the mean, so the channels are kept. They are
        # interleaved, because av 18.1.0 crashes on eight planes.
        resampler = av.AudioResampler("flt", rate=rate)
        try:
            for frame in chain(container.decode(stream), [None]):
                for piece in resampler.resample(frame):
                    channels = piece.to_ndarray().reshape(piece.samples, -1)
                    pieces.append(channels.mean(axis=1, dtype=np.float32))
                    count += piece.samples
                limits.check_bytes(path, "its sound takes", 4 * count)
        except (av.FFmpegError, ValueError) as error:
            raise DecodeError(f"{path}: its sound is damaged ({reason(error)})") from None
    if not count:
        raise DecodeError(f"{path}: its sound is empty")
    samples: NDArray[np.float32] = np.concatenate(pieces).clip(-1, 1)
    return samples
