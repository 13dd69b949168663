"""One open container, its video stream and its decoder."""

from collections.abc import Iterator
from fractions import Fraction
from itertools import chain
from typing import TYPE_CHECKING, Any, BinaryIO, NamedTuple

import av
from av.container import InputContainer
from av.stream import Discard, Disposition
from av.video.stream import VideoStream

from zoo_core import DecodeError
from zoo_kit import limits
from zoo_kit.errors import Unfit, Unsupported
from zoo_kit.ffmpeg import decoder_pixel_limit, open_container

from . import bitstream

if TYPE_CHECKING:
    Packet = av.Packet[Any]
else:
    Packet = av.Packet


# WebM keeps alpha in a second bitstream beside each packet, which only libvpx decodes.
_ALPHA_DECODERS = {"vp8": "libvpx", "vp9": "libvpx-vp9"}
_WITHOUT_PTS = ("avi", "asf")
_STARTS_AFRESH_AT_A_KEYFRAME = ("av1", "vp8", "vp9")
# With these, the header and the packets give the decoder all that it needs.
_PLAIN_FORMATS = ("avi", "matroska", "mov")
_PLAIN_CODECS = ("av1", "h264", "hevc", "mpeg4", "vp8", "vp9")
_TAGS = ("colorspace", "color_range", "color_primaries", "color_trc", "reorder_depth")


class Probed(NamedTuple):
    """What FFmpeg's probing found. It takes a decoded frame or more, so it is not done twice."""

    format: str
    codec: str
    stream: int
    tags: list[int]
    extradata: str
    """In hexadecimal. Probing takes it from the first packets if the header has none."""


class Source:
    def __init__(
        self,
        path: str,
        file: BinaryIO,
        *,
        threads: int,
        probe: bool,
        alpha: bool = False,
        known: Probed | None = None,
    ) -> None:
        self.path, self.file, self.threads, self.probe = path, file, threads, probe
        self._wants_alpha = alpha
        is_plain = known and known.format in _PLAIN_FORMATS and known.codec in _PLAIN_CODECS
        self.known = known if is_plain else None
        self._open()

    def _open(self) -> None:
        format = self.known.format if self.known else None
        self.container = open_container(self.path, self.file, probe=self.probe, format=format)
        try:
            self.stream = self._known_video() or _best_video(self.path, self.container)
            self._configure()
        except BaseException:
            self.close()
            raise

    def _known_video(self) -> VideoStream | None:
        if not (known := self.known):
            return None
        for stream in self.container.streams.video:
            if stream.index == known.stream and stream.codec_context is not None:
                for name, value in zip(_TAGS, known.tags):
                    setattr(stream.codec_context, name, value)
                stream.codec_context.extradata = bytes.fromhex(known.extradata) or None
                return stream
        self.container.close()  # The header does not name the stream.
        self.known = None
        self.container = open_container(self.path, self.file)
        return None

    def _configure(self) -> None:
        for other in self.container.streams:
            if other.index != self.stream.index:
                other.discard = Discard.all
        self.decoder = self.stream.codec_context
        self.codec: str = self.decoder.codec.canonical_name
        if self.codec != "av1":  # Its header has only a bound. The first frame's size is checked.
            limits.check_frame(self.path, self.decoder.height, self.decoder.width)
        self.format = self.container.format.name.split(",")[0]
        tags = [int(getattr(self.decoder, name)) for name in _TAGS]
        self.has_only_dts = self.format in _WITHOUT_PTS
        tick = self.stream.time_base or Fraction(1, 90000)
        self.tick = Fraction(tick.numerator, tick.denominator)  # From av 19 it has its own type.
        self.extradata = self.decoder.extradata or b""
        self.probed = Probed(self.format, self.codec, self.stream.index, tags, self.extradata.hex())
        self.prefix = bitstream.length_prefix(self.codec, self.extradata)
        self.has_side_alpha = self.codec in _ALPHA_DECODERS and any(
            (key.lower(), value) == ("alpha_mode", "1")
            for key, value in self.stream.metadata.items()
        )
        self.uses_libvpx = self.has_side_alpha and self._wants_alpha
        if self.uses_libvpx:
            libvpx = av.VideoCodecContext.create(_ALPHA_DECODERS[self.codec], "r")
            assert isinstance(libvpx, av.VideoCodecContext)
            libvpx.colorspace, libvpx.color_range = (
                self.decoder.colorspace,
                self.decoder.color_range,
            )
            self.decoder = libvpx
        self.decoder.thread_count = self.threads
        self.decoder.thread_type = "FRAME"  # Slice threads turn off H.264's report of damage.
        self.decoder.options = {"max_pixels": decoder_pixel_limit()}
        # HEVC reports damage in no other way, and frame threads may flag a frame too late.
        if self.codec == "hevc" or self.threads > 1:
            self.decoder.options["err_detect"] = "explode"
        self.untouched = True
        self.first_packet: Packet | None = None
        self.packets_decoded = 0
        """How far into the stream the decoder is."""
        self.may_have_learnt = not (self.prefix or self.codec in _STARTS_AFRESH_AT_A_KEYFRAME)
        """Whether it may hold parameters that are wrong for earlier frames."""

    def reopen(self) -> None:
        self.close()
        self._open()

    def peek(self) -> Packet | None:
        """The first packet, without using it up. Call it before anything else moves."""
        if self.untouched and self.first_packet is None:
            self.first_packet = next(self._demux(), None)
        return self.first_packet

    def from_start(self) -> Iterator[Packet]:
        if not self.untouched:
            self.reopen()
        first = self.peek()
        self.untouched = False
        return chain([first], self._demux()) if first else iter(())

    def from_time(self, timestamp: int) -> Iterator[Packet]:
        """Packets from about this time on. Where they really start is for the caller to check."""
        self.peek()
        self.untouched = False
        self.container.seek(timestamp, stream=self.stream)
        return self._demux()

    def _demux(self) -> Iterator[Packet]:
        return (packet for packet in self.container.demux(self.stream) if packet.size)

    def close(self) -> None:
        self.container.close()
        for name in ("stream", "decoder", "first_packet"):  # The decoder's threads end with it.
            vars(self).pop(name, None)


def _best_video(path: str, container: InputContainer) -> VideoStream:
    videos = [s for s in container.streams.video if not s.disposition & Disposition.attached_pic]
    if not videos:
        kinds = {"cover art" if s.type == "video" else s.type for s in container.streams}
        if not kinds:
            raise DecodeError(f"{path}: it has no video stream")
        raise Unfit(f"{path}: it has no video stream, only {' and '.join(sorted(kinds))}")
    best = container.streams.best("video")
    stream = max(videos, key=lambda s: (_has_pictures(s), s is best))
    if stream.codec_context is None:
        raise Unsupported(f"{path}: this build of FFmpeg has no decoder for its video stream")
    return stream


def _has_pictures(stream: VideoStream) -> bool:
    """Probing finds a pixel format or an index for any track that is not empty."""
    decoder = stream.codec_context
    return decoder is not None and (decoder.format is not None or len(stream.index_entries) > 0)
