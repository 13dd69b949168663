"""Sources of a video stream's packets, each with a decoder for them. Here is FFmpeg's demuxer."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Hashable, Iterator
from fractions import Fraction
from itertools import chain, islice
from typing import TYPE_CHECKING, Any, BinaryIO, NamedTuple

import av
from av.container import InputContainer
from av.stream import Discard, Disposition
from av.video.stream import VideoStream

from zoo_core import DecodeError
from zoo_kit import limits
from zoo_kit.errors import Unfit, Unsupported
from zoo_kit.ffmpeg import decoder_pixel_limit, demux, open_container

from . import bitstream

if TYPE_CHECKING:
    from .index import FrameIndex

    Packet = av.Packet[Any]
else:
    Packet = av.Packet

MPEG_FORMATS = ("mpegts", "mpeg")
"""Transport and program streams. They have no index, and may be cut or joined at any byte."""

# WebM keeps alpha in a second bitstream beside each packet, which only libvpx decodes.
_ALPHA_DECODERS = {"vp8": "libvpx", "vp9": "libvpx-vp9"}
_FORMATS_WITHOUT_PTS = ("avi", "asf")
CODECS_RESET_BY_KEYFRAMES = ("av1", "vp8", "vp9")
# These decoders learn the encoder's build, and so its bugs, from the first packet alone.
_NEED_FIRST_PACKET = ("h264", "mpeg4")
# With these, the header, the packets and a cached probe give the decoder all that it needs.
_FORMATS_PROBED_ONCE = ("avi", "matroska", "mov", "mpegts")
_CODECS_PROBED_ONCE = ("av1", "h264", "hevc", "mpeg4", "vp8", "vp9")
_PROBED_TAGS = (
    "colorspace", "color_range", "color_primaries", "color_trc", "chroma_sample_location",
    "reorder_depth",
)  # fmt: skip
_SEEK_BACK_SECONDS = (0, 1, 4, 30)
_FRAMES_IN_A_DECODER = 18


class Header(NamedTuple):
    """What opening and probing a stream found. Probing decodes a frame, so this is cached."""

    format: str
    stream_index: int
    time_base: tuple[int, int]
    comment: str | None
    codec: str
    decoder: str
    codec_tag: str
    size: tuple[int, int]
    tags: dict[str, int]
    extradata: str
    """In hexadecimal. Probing takes it from the first packets if the container has none."""
    parameters: str = ""
    """In hexadecimal, the parts of the first packet that stay in force for later ones."""

    @property
    def decoder_settings(self) -> Hashable:
        """All of this that goes into a decoder."""
        coding = self.format, self.decoder, self.codec_tag, self.extradata, self.parameters
        return *coding, *self.size, *self.tags.items()

    def restore_probed(self, decoder: av.VideoCodecContext) -> None:
        for name, value in self.tags.items():
            setattr(decoder, name, value)
        decoder.extradata = bytes.fromhex(self.extradata) or None


def decoder_bytes(height: int, width: int, threads: int = 1) -> int:
    """Estimate a decoder's memory, at two bytes for each pixel of the frames that it holds."""
    return 2 * height * width * (_FRAMES_IN_A_DECODER + threads)


class PacketSource(ABC):
    """Gives the packets of an indexed stream from any keyframe on, and holds the decoder for them."""

    decoder: av.VideoCodecContext
    uses_libvpx = False
    marks_hidden_packets = True
    """Whether the decoder is told which frames an edit list hides, and so drops them."""
    frame_size: tuple[int, int] | None = None
    """The height and width of its frames, if it cannot give others."""

    def __init__(self, path: str, file: BinaryIO, header: Header, *, threads: int) -> None:
        self.path = path
        self.file = file
        # On several threads, FFmpeg gives other pixels for the B-frames of interlaced MPEG-4.
        self.threads = 1 if header.codec == "mpeg4" else threads
        self.header = header
        self.format, self.codec = header.format, header.codec
        self.extradata = bytes.fromhex(header.extradata)
        self.prefix = bitstream.length_prefix(self.codec, self.extradata)
        self.packets_decoded = 0
        """The decoder's position in the stream."""
        self.last_needed = 0
        """The packet up to which it is worth reading ahead of the decoder."""

    @abstractmethod
    def start_at(self, index: FrameIndex, keyframe: int) -> Iterator[Packet | bytes]:
        """Return the packets or their bytes from a keyframe on, and have a decoder ready for them."""

    @abstractmethod
    def note_parameters(self, parameters: list[bytes]) -> None:
        """Take note of those in a packet that is about to be decoded, and is not the first."""

    def configure(self, decoder: av.VideoCodecContext) -> None:
        decoder.thread_count = self.threads
        decoder.thread_type = "FRAME"  # Slice threads turn off H.264's report of damage.
        decoder.options = {"max_pixels": decoder_pixel_limit()}
        # HEVC reports damage in no other way, and frame threads may flag a frame too late.
        if self.codec == "hevc" or self.threads > 1:
            decoder.options["err_detect"] = "explode"

    @staticmethod
    def prime(decoder: av.VideoCodecContext, first_packet: Packet | None) -> None:
        """Let a decoder read the parameters in a stream's first packet, without decoding it."""
        decoder.skip_frame = "ALL"
        decoder.decode(first_packet)
        decoder.decode(None)


class Demuxer(PacketSource):
    """One open container, with its video stream and that stream's decoder."""

    def __init__(
        self,
        path: str,
        file: BinaryIO,
        *,
        threads: int,
        probe: bool,
        alpha: bool = False,
        cached_probe: Header | None = None,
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
            self._set_up()
        except BaseException:
            self.close()
            raise

    def _restore_probed_stream(self) -> VideoStream | None:
        cached = self.cached_probe
        if not cached:
            return None
        for stream in self.container.streams.video:
            decoder = stream.codec_context
            if stream.index == cached.stream_index and decoder and decoder.name == cached.decoder:
                cached.restore_probed(decoder)
                return stream
        # The header lacks the stream or its true codec, so the file has to be probed after all.
        self.container.close()
        self.cached_probe = None
        self.container = open_container(self.path, self.file)
        return None

    def _set_up(self) -> None:
        for other in self.container.streams:
            if other.index != self.stream.index:
                other.discard = Discard.all
        self.decoder = self.stream.codec_context
        super().__init__(self.path, self.file, self._read_header(), threads=self.threads)
        if self.codec != "av1":  # AV1's header has only a bound, so its first frame is checked.
            limits.check_frame(self.path, *self.header.size)
        self.has_only_dts = self.format in _FORMATS_WITHOUT_PTS
        self.time_base = Fraction(*self.header.time_base)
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
        self.configure(self.decoder)
        self.is_at_start = True
        self.first_packet: Packet | None = None
        self.has_later_parameters = not (self.prefix or self.codec in CODECS_RESET_BY_KEYFRAMES)
        """Whether the decoder may hold parameters that are wrong for earlier frames."""

    def _read_header(self) -> Header:
        decoder = self.decoder
        time_base = self.stream.time_base or Fraction(1, 90000)
        return Header(
            format=self.container.format.name.split(",")[0],
            stream_index=self.stream.index,
            time_base=(time_base.numerator, time_base.denominator),
            comment=self.container.metadata.get("comment"),
            codec=decoder.codec.canonical_name,
            decoder=decoder.codec.name,
            codec_tag=decoder.codec_tag,
            size=(decoder.height, decoder.width),
            tags={x: int(getattr(decoder, x)) for x in _PROBED_TAGS if hasattr(decoder, x)},
            extradata=(decoder.extradata or b"").hex(),
        )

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

    def start_at(self, index: FrameIndex, keyframe: int) -> Iterator[Packet]:
        # Parameter sets from later on would stay in force, and libvpx cannot be flushed.
        goes_back = self.packets_decoded > keyframe + 1
        if (goes_back and self.has_later_parameters) or (self.uses_libvpx and self.packets_decoded):
            self.reopen()
        packets = self._seek(index, keyframe)
        if keyframe and not self.packets_decoded and self.codec in _NEED_FIRST_PACKET:
            self.prime(self.decoder, self.first_packet)
        return packets

    def _seek(self, index: FrameIndex, keyframe: int) -> Iterator[Packet]:
        """Return the packets from `keyframe` on. A seek may land anywhere, so this looks for it."""
        if keyframe == 0 and self.is_at_start:
            return self.from_start()
        self.peek()
        self.is_at_start = False
        time = index.seek_times[keyframe]
        for seconds in _SEEK_BACK_SECONDS:
            try:
                self.container.seek(time - int(seconds / self.time_base), stream=self.stream)
                packets = self._demux()
                for packet in packets:
                    if index.identifies(packet, keyframe):
                        return chain([packet], packets)
                    if packet.dts is not None and packet.dts > time:
                        break
            except av.FFmpegError:
                continue
        return islice(self.from_start(), keyframe, None)

    def note_parameters(self, parameters: list[bytes]) -> None:
        self.has_later_parameters = True

    def _demux(self) -> Iterator[Packet]:
        return (packet for packet in demux(self.container, self.stream) if packet.size)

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
