"""Decodes the wanted frames of an indexed stream, and as little else as it can.

Each packet is sent with its own number as its time, so every frame that comes out says where it
is from. Nothing is assumed: a frame that is flagged, missing or out of order ends the attempt.
"""

import zlib
from collections import deque
from collections.abc import Callable, Container, Iterator
from dataclasses import dataclass
from itertools import chain, islice

import av
from av.video.frame import PictureType

from zoo_core import DecodeError
from zoo_kit.errors import CutOff
from zoo_kit.ffmpeg import reason

from . import av1, bitstream
from .index import Index
from .source import Packet, Source

Sink = Callable[[int, av.VideoFrame], None]
Frames = Iterator[tuple[int, av.VideoFrame]]
Keep = Container[int] | None
"""The packets whose frames must come out. `None` for all."""

# These decoders learn the encoder's build, and so its bugs, from the first packet alone.
_LEARN_FROM_FIRST_PACKET = ("h264", "mpeg4")
_SEEK_BACK_SECONDS = (0, 1, 4, 30)


class Damaged(Exception):
    """The stream is damaged on the way to a wanted frame."""

    def __init__(self, cause: str, kind: type[DecodeError] = DecodeError) -> None:
        super().__init__(cause)
        self.kind = kind


class WrongIndex(Exception):
    """The decoder disagrees with the index."""


@dataclass
class Onwards:
    """The packets of the frames from `first` on. A reader that moves ahead raises it."""

    index: Index
    first: int

    def __contains__(self, packet: object) -> bool:
        return isinstance(packet, int) and self.index.frame_of.item(packet) >= self.first


def can_pick(source: Source, index: Index) -> bool:
    """Times in decoding order may simply be wrong, and only a decode that skips nothing shows that.

    AV1 has no other order.
    """
    return index.reordered or source.codec == "av1"


def pick(source: Source, index: Index, wanted: list[int], sink: Sink) -> None:
    """Skip unwanted frames that nothing refers to, and stop at the last wanted packet of a run."""
    for key, packets in index.runs(wanted):
        due = len(packets)
        for number, frame in _decode(source, index, key, max(packets), packets):
            if frame.pts in packets:
                sink(number, frame)
                due -= 1
        if due:
            raise WrongIndex


def walk(source: Source, index: Index, key: int, keep: Onwards | None) -> Frames:
    """Every frame from a keyframe on, each held back until all that it can depend on is sound.

    Those before `keep` may be skipped.
    """
    held: deque[tuple[int, av.VideoFrame]] = deque()
    due = None
    for number, frame in _decode(source, index, key, len(index.pts) - 1, keep):
        if due is not None and number > max(due, keep.first if keep else 0):
            raise WrongIndex
        due = number + 1
        held.append((number, frame))
        while held and index.shown_by[index.packet_of[held[0][0]]] <= number:
            yield held.popleft()


def _decode(source: Source, index: Index, key: int, last: int, keep: Keep) -> Frames:
    if source.codec != "av1" and not bitstream.may_skip_unreferenced(
        source.codec, source.extradata
    ):
        keep = None
    previous, entered = -1, key == 0
    try:
        for frame in _feed(source, index, key, last, keep):
            packet = frame.pts
            if packet is None or not key <= packet <= last or index.frame_of[packet] < 0:
                raise WrongIndex
            if index.pts[packet] < index.pts[key]:
                continue  # A leading frame, which belongs to the run before.
            if not entered and not _is_entry(source, frame, key):
                raise WrongIndex
            entered = True
            number = int(index.frame_of[packet])
            if frame.is_corrupt:
                raise Damaged(f"frame {number} is damaged")
            if number <= previous:
                raise WrongIndex
            previous = number
            yield number, frame
    except av.FFmpegError as error:
        if not entered and source.packets_decoded <= key + 1:
            raise WrongIndex from None  # Perhaps no keyframe at all.
        raise Damaged(f"it is damaged after frame {max(previous, 0)} ({reason(error)})") from None


def _is_entry(source: Source, frame: av.VideoFrame, key: int) -> bool:
    """Containers also call the start of a gradual refresh a keyframe, and some call all so."""
    is_intra = frame.key_frame and frame.pict_type == PictureType.I
    # libvpx marks no frame, but refuses to start from any other.
    return frame.pts == key and (is_intra or source.uses_libvpx)


def _feed(source: Source, index: Index, key: int, last: int, keep: Keep) -> Iterator[av.VideoFrame]:
    packets = _from_key(source, index, key)
    decoder = source.decoder
    if key and not source.packets_decoded and source.codec in _LEARN_FROM_FIRST_PACKET:
        decoder.skip_frame = "ALL"
        decoder.decode(source.first_packet)
        decoder.decode(None)
    decoder.flush_buffers()
    decoder.skip_frame, skipping = "DEFAULT", False
    packets_due = _sound_packets(source, index, packets, key, last, keep)
    if keep is not None and source.codec == "av1":
        packets_due, keep = _referenced_av1(packets_due, keep), None
    for number, packet in packets_due:
        if keep is not None and skipping != (number not in keep):
            skipping = not skipping
            decoder.skip_frame = "NONREF" if skipping else "DEFAULT"
        source.packets_decoded = number + 1
        stamp, packet.pts = packet.pts, number
        frames = decoder.decode(packet)
        packet.pts = stamp
        yield from frames
    yield from decoder.decode(None)


def _referenced_av1(
    packets: Iterator[tuple[int, Packet]], keep: Container[int]
) -> Iterator[tuple[int, Packet]]:
    """Those not in `keep` are cut down to what later frames need."""
    sequence = None
    for number, packet in packets:
        data = memoryview(packet)
        if packet.is_keyframe:
            sequence = av1.Sequence.of(data)
        size = sequence.referenced_bytes(data) if sequence and number not in keep else len(data)
        if size:
            yield number, packet if size == len(data) else av.Packet(bytes(data[:size]))


def _sound_packets(
    source: Source,
    index: Index,
    packets: Iterator[Packet],
    first: int,
    last: int,
    keep: Keep,
) -> Iterator[tuple[int, Packet]]:
    """Refuses a packet that is not whole, or not the one that the index expects.

    H.264 packets that are not in `keep`, and that the decoder would only skip, are left out.
    """
    codec, prefix, scanned = source.codec, source.prefix, index.checksums is not None
    ahead: Packet | None = None
    for number in range(first, last + 1):
        packet, ahead = next(packets, None) if ahead is None else ahead, None
        if packet is None or (packet.is_corrupt and source.format != "mpegts"):
            raise Damaged(f"the file is cut short at about frame {_near(index, number)}", CutOff)
        if scanned:
            if packet.size != index.sizes.item(number):
                raise WrongIndex
        elif packet.pts != index.pts.item(number):
            raise WrongIndex
        if number in index.holes:
            raise Damaged(f"it is damaged: there is a hole at about frame {_near(index, number)}")
        if packet.is_discard and index.frame_of[number] >= 0:
            raise WrongIndex
        may_go = prefix and keep is not None and number not in keep and codec == "h264"
        if may_go and bitstream.is_unreferenced_h264(memoryview(packet), prefix):
            continue
        if prefix:
            data = bytes(packet)
            source.may_have_learnt |= number > 0 and bitstream.sets_parameters(codec, data, prefix)
            hole = bitstream.has_hole(codec, data, prefix)
            if not hole and bitstream.ends_in_filling(data):  # Padding, or the start of a hole?
                ahead = next(packets, None)
                hole = ahead is not None and bitstream.has_hole(codec, bytes(ahead), prefix)
            if hole:
                near = _near(index, number)
                raise Damaged(f"it is damaged: there is a hole at about frame {near}")
        yield number, packet


def _near(index: Index, packet: int) -> int:
    return int((index.frame_of[:packet] >= 0).sum())


def _from_key(source: Source, index: Index, key: int) -> Iterator[Packet]:
    """Packets from `key` on. A seek may land anywhere, so look for the packet itself."""
    # Parameter sets from later on would stay in force, and libvpx cannot be flushed.
    goes_back = source.packets_decoded > key + 1 and source.may_have_learnt
    if goes_back or (source.uses_libvpx and source.packets_decoded):
        source.reopen()
    if key == 0 and source.untouched:
        return source.from_start()
    stamp = int(index.stamps[key])
    for seconds in _SEEK_BACK_SECONDS:
        try:
            packets = source.from_time(stamp - int(seconds / source.tick))
            for packet in packets:
                if _is_packet(packet, index, key):
                    return chain([packet], packets)
                if packet.dts is not None and packet.dts > stamp:
                    break
        except av.FFmpegError:
            continue
    return islice(source.from_start(), key, None)


def _is_packet(packet: Packet, index: Index, key: int) -> bool:
    if (packet.dts if index.by_dts else packet.pts) != index.stamps[key]:
        return False
    if index.checksums is None:
        return True
    return bool(zlib.crc32(memoryview(packet)) == index.checksums[index.keys.searchsorted(key)])
