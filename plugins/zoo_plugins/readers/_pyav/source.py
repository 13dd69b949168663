"""One open container, with its video stream and that stream's decoder."""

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

MPEG_FORMATS = ("mpegts", "mpeg")
"""Transport and program streams. They have no index, and may be cut or joined at any byte."""

# WebM keeps alpha in a second bitstream beside each packet, which only libvpx decodes.
_ALPHA_DECODERS = {"vp8": "libvpx", "vp9": "libvpx-vp9"}
_FORMATS_WITHOUT_PTS = ("avi", "asf")
_CODECS_RESET_BY_KEYFRAMES = ("av1", "vp8", "vp9")
# With these, the header, the packets and a cached probe give the decoder all that it needs.
_FORMATS_PROBED_ONCE = ("avi", "matroska", "mov")
_CODECS_PROBED_ONCE = ("av1", "h264", "hevc", "mpeg4", "vp8", "vp9")
_PROBED_TAGS = ("colorspace", "color_range", "color_primaries", "color_trc", "reorder_depth")


class ProbeResult(NamedTuple):
    """What FFmpeg's probing found. Probing decodes at least one frame, so this is cached."""

    format: str
    codec: str
    stream_index: int
    tags: list[int]
    extradata: str
    """In hexadecimal. Probing takes it from the first packets if the header has none."""


class PacketSource:
    """Gives the packets of a file's video stream, and holds the decoder for them."""

    def __init__(
        self,
        path: str,
        file: BinaryIO,
        *,
        threads: int,
        probe: bool,
        alpha: bool = False,
        cached_probe: ProbeResult | None = None,
    ) -> None:
        self.path = path
        self.file = file
        self.threads = threads
        self.probe = probe
        self._wants_alpha = alpha
        is_enough = (
            cached_probe
            and cached_probe.format in _FORMATS_PROBED_ONCE
            and cached_probe.codec in _CODECS_PROBED_ONCE
        )
        self.cached_probe = cached_probe if is_enough else None
        self._open()

    def _open(self) -> None:
        format = self.cached_probe.format if self.cached_probe else None
        self.container = open_container(self.path, self.file, probe=self.probe, format=format)
        try:
            self.stream = self._restore_probed_stream() or _best_video(self.path, self.container)
            self._configure()
        except BaseException:
            self.close()
            raise

    def _restore_probed_stream(self) -> VideoStream | None:
        cached = self.cached_probe
        if not cached:
            return None
        for stream in self.container.streams.video:
            if stream.index == cached.stream_index and stream.codec_context is not None:
                for name, value in zip(_PROBED_TAGS, cached.tags):
                    setattr(stream.codec_context, name, value)
                stream.codec_context.extradata = bytes.fromhex(cached.extradata) or None
                return stream
        # The header does not list the stream, so the file has to be probed after all.
        self.container.close()
        self.cached_probe = None
        self.container = open_container(self.path, self.file)
        return None

    def _configure(self) -> None:
        for other in self.container.streams:
            if other.index != self.stream.index:
                other.discard = Discard.all
        self.decoder = self.stream.codec_context
        self.codec: str = self.decoder.codec.canonical_name
        if self.codec != "av1":  # AV1's header has only a bound, so its first frame is checked.
            limits.check_frame(self.path, self.decoder.height, self.decoder.width)
        self.format = self.container.format.name.split(",")[0]
        self.has_only_dts = self.format in _FORMATS_WITHOUT_PTS
        time_base = self.stream.time_base or Fraction(1, 90000)  # av 19 has its own type for this.
        self.time_base = Fraction(time_base.numerator, time_base.denominator)
        self.extradata = self.decoder.extradata or b""
        tags = [int(getattr(self.decoder, name)) for name in _PROBED_TAGS]
        self.probe_result = ProbeResult(
            self.format, self.codec, self.stream.index, tags, self.extradata.hex()
        )
        self.prefix = bitstream.length_prefix(self.codec, self.extradata)
        self.has_side_alpha = self.codec in _ALPHA_DECODERS and any(
            key.lower() == "alpha_mode" and value == "1"
            for key, value in self.stream.metadata.items()
        )
        self.uses_libvpx = self.has_side_alpha and self._wants_alpha
        if self.uses_libvpx:
            libvpx = av.VideoCodecContext.create(_ALPHA_DECODERS[self.codec], "r")
            assert isinstance(libvpx, av.VideoCodecContext)
            libvpx.colorspace = self.decoder.colorspace
            libvpx.color_range = self.decoder.color_range
            self.decoder = libvpx
        self.decoder.thread_count = self.threads
        self.decoder.thread_type = "FRAME"  # Slice threads turn off H.264's report of damage.
        self.decoder.options = {"max_pixels": decoder_pixel_limit()}
        # HEVC reports damage in no other way, and frame threads may flag a frame too late.
        if self.codec == "hevc" or self.threads > 1:
            self.decoder.options["err_detect"] = "explode"
        self.is_at_start = True
        self.first_packet: Packet | None = None
        self.packets_decoded = 0
        """The decoder's position in the stream."""
        self.has_later_parameters = not (self.prefix or self.codec in _CODECS_RESET_BY_KEYFRAMES)
        """Whether the decoder may hold parameters that are wrong for earlier frames."""

    def reopen(self) -> None:
        self.close()
        self._open()

    def peek(self) -> Packet | None:
        """Return the first packet without consuming it. Call this before any other read."""
        if self.is_at_start and self.first_packet is None:
            self.first_packet = next(self._demux(), None)
        return self.first_packet

    def from_start(self) -> Iterator[Packet]:
        if not self.is_at_start:
            self.reopen()
        first = self.peek()
        self.is_at_start = False
        return chain([first], self._demux()) if first else iter(())

    def from_time(self, timestamp: int) -> Iterator[Packet]:
        """Seek to about this time. The caller must check where the packets really start."""
        self.peek()
        self.is_at_start = False
        self.container.seek(timestamp, stream=self.stream)
        return self._demux()

    def _demux(self) -> Iterator[Packet]:
        return (packet for packet in self.container.demux(self.stream) if packet.size)

    def close(self) -> None:
        if self.threads > 1 and "decoder" in vars(self):
            # Freeing a decoder waits for its threads with the GIL held. Where FFmpeg logs to Python,
            # as torchvision has it do, they may need the GIL. Flushing waits for them without it.
            self.decoder.flush_buffers()
        self.container.close()
        # The decoder's threads end only when nothing refers to it any more.
        for name in ("stream", "decoder", "first_packet"):
            vars(self).pop(name, None)


def _best_video(path: str, container: InputContainer) -> VideoStream:
    videos = [s for s in container.streams.video if not s.disposition & Disposition.attached_pic]
    if not videos:
        kinds = {"cover art" if s.type == "video" else s.type for s in container.streams}
        if not kinds:
            raise DecodeError(f"{path}: it has no video stream")
        raise Unfit(f"{path}: it has no video stream, only {' and '.join(sorted(kinds))}")
    best = container.streams.best("video")
    stream = max(videos, key=lambda s: (_has_frames(s), s is best))
    if stream.codec_context is None:
        raise Unsupported(f"{path}: this build of FFmpeg has no decoder for its video stream")
    return stream


def _has_frames(stream: VideoStream) -> bool:
    """Whether a track is not empty. If so, probing has found a pixel format or an index for it."""
    decoder = stream.codec_context
    return decoder is not None and (decoder.format is not None or len(stream.index_entries) > 0)
