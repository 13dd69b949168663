"""What a stream's frames are like: their size and rate, and how they are to be shown."""

from typing import NamedTuple

import av

from zoo_core import DecodeError
from zoo_kit.readers import STILL_FPS

from . import bitstream
from .convert import Orientation
from .look import HDR_TRANSFERS, Look
from .stream import FrameStream


class Facts(NamedTuple):
    height: int
    width: int
    """As stored, before any turn."""
    rate: float
    orientation: Orientation
    look: Look

    @classmethod
    def of(cls, stream: FrameStream) -> "Facts":
        if not stream.num_frames:
            raise DecodeError(f"{stream.path}: its video stream has no frame that can be decoded")
        first = None if headers_tell_all(stream) else _first_frame(stream)
        sized = first or stream.source.decoder
        orientation = Orientation.of(first) if first else Orientation()
        look = Look.of(stream.source, first)
        return cls(sized.height, sized.width, _rate(stream), orientation, look)


def headers_tell_all(stream: FrameStream) -> bool:
    """Whether this is an MP4 of which neither a pass nor a decoded frame would tell more."""
    source = stream.source
    if stream.survey or not (stream.track and stream.track.upright and source.first_packet):
        return False
    if source.codec != "h264" or source.decoder.color_trc in HDR_TRANSFERS:
        return False
    size = bitstream.h264_plain_size(source.extradata, bytes(source.first_packet))
    return size == (source.decoder.height, source.decoder.width)


def _first_frame(stream: FrameStream) -> av.VideoFrame:
    frames: dict[int, av.VideoFrame] = {}
    stream.decode([0], frames.__setitem__)
    if not stream.survey and stream.source.codec == "h264" and frames[0].interlaced_frame:
        stream.count_by_decoding(seeks=True)  # Each field may have a packet of its own.
    return frames[0]


def _rate(stream: FrameStream) -> float:
    source, pts = stream.source, stream.pts
    header = float(source.stream.average_rate or 0)
    if pts is None or len(pts) < 2:
        rate = header or float(source.stream.guessed_rate or 0)
        return rate if 0 < rate < 1000 else STILL_FPS  # 1000 and up is a time base.
    measured = float((len(pts) - 1) / (int(pts[-1] - pts[0]) * source.tick))
    # An MP4's average is worked out from these same times, and counts the last frame's length.
    tolerance = 0.25 if stream.track else max(0.02, 1.5 / len(pts))
    return header if abs(header - measured) <= min(tolerance, 0.25) * measured else measured
