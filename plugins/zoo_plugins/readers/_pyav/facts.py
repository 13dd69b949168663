"""What a stream's frames are like: their size and rate, and how they are to be shown."""

from typing import NamedTuple

import av

from zoo_core import DecodeError

from . import bitstream, clock
from .convert import Orientation
from .look import HDR_TRANSFERS, Look
from .stream import FrameStream


class Facts(NamedTuple):
    height: int
    width: int
    """As stored, before any turn."""
    rate: float
    last_duration: float | None
    """In seconds, if it is not that of the other frames."""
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
        rate = clock.rate(stream)
        last_duration = clock.last_duration(stream, rate)
        return cls(sized.height, sized.width, rate, last_duration, orientation, look)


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
