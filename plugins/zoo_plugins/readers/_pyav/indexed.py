"""Decodes the wanted frames of an indexed stream, and as little else as it can.

Each packet is sent with its own number as its time, so every frame that comes out says which packet
it is from. Nothing is assumed: a frame that is flagged, missing or out of order ends the attempt.
"""

from collections import deque
from collections.abc import Callable, Container, Iterator
from dataclasses import dataclass

import av
from av.video.frame import PictureType

from zoo_kit.errors import CutOff
from zoo_kit.ffmpeg import packet_of, reason

from . import av1, bitstream
from .damage import CUT_SHORT, Damaged, WrongIndex
from .index import FrameIndex
from .source import Packet, PacketSource

Sink = Callable[[int, av.VideoFrame], None]
"""Takes a frame's number and the frame."""
NumberedFrames = Iterator[tuple[int, av.VideoFrame]]
NumberedPackets = Iterator[tuple[int, Packet]]
Wanted = Container[int] | None
"""The numbers of the packets whose frames must come out, or `None` for all."""

_PACKETS_IN_A_BATCH = 32


@dataclass
class PacketsFrom:
    """The packets of all frames from `first_frame` on. Each sequential read raises that number."""

    index: FrameIndex
    first_frame: int

    def __contains__(self, packet: object) -> bool:
        return isinstance(packet, int) and self.index.frame_of[packet] >= self.first_frame


def can_skip_frames(source: PacketSource, index: FrameIndex) -> bool:
    """Whether the index's times can be trusted without decoding every frame.

    Times that are in decoding order may simply be wrong, except in AV1, which has no other order.
    """
    return index.is_reordered or source.codec == "av1"


def decode_only(source: PacketSource, index: FrameIndex, frames: list[int], sink: Sink) -> None:
    """Decode some frames, and skip all others that they do not depend on."""
    for keyframe, packets in index.runs(frames):
        source.last_needed = max(packets)
        remaining = len(packets)
        for number, frame in _decode(source, index, keyframe, source.last_needed, packets):
            if frame.pts in packets:
                sink(number, frame)
                remaining -= 1
        if remaining:
            raise WrongIndex


def decode_from(
    source: PacketSource, index: FrameIndex, keyframe: int, wanted: PacketsFrom | None
) -> NumberedFrames:
    """Yield every frame from a keyframe on. Those before `wanted` may be skipped."""
    frames = _without_gaps(_decode(source, index, keyframe, len(index.pts) - 1, wanted), wanted)
    return frames if index.is_in_decoding_order else _once_intact(frames, index)


def _without_gaps(frames: NumberedFrames, wanted: PacketsFrom | None) -> NumberedFrames:
    expected = None
    for number, frame in frames:
        has_skipped = expected is not None and number > expected
        if has_skipped and (wanted is None or number > wanted.first_frame):
            raise WrongIndex
        expected = number + 1
        yield number, frame


def _once_intact(frames: NumberedFrames, index: FrameIndex) -> NumberedFrames:
    """Hold a frame back until all frames that it may depend on have proved intact."""
    held_back: deque[tuple[int, av.VideoFrame]] = deque()
    packets, last_frame_up_to = index.packet_of, index.last_frame_up_to
    for number, frame in frames:
        held_back.append((number, frame))
        while held_back and last_frame_up_to[packets[held_back[0][0]]] <= number:
            yield held_back.popleft()


def _decode(
    source: PacketSource, index: FrameIndex, keyframe: int, last: int, wanted: Wanted
) -> NumberedFrames:
    """Decode the packets from `keyframe` to `last`, and check each frame against the index."""
    codec = source.codec
    if codec != "av1" and not bitstream.can_skip_unreferenced(codec, source.extradata):
        wanted = None
    previous = -1
    has_started = keyframe == 0
    frame_of, pts = index.frame_of, index.pts
    gives_hidden_frames = index.checksums is None and not source.marks_hidden_packets
    try:
        for frame in _feed(source, index, keyframe, last, wanted):
            packet = frame.pts
            if packet is None or not keyframe <= packet <= last:
                raise WrongIndex
            number = frame_of[packet]
            if number < 0 and not gives_hidden_frames:
                raise WrongIndex
            if source.frame_size and source.frame_size != (frame.height, frame.width):
                raise WrongIndex
            if pts[packet] < pts[keyframe]:
                continue  # This is a leading frame, which belongs to the run before.
            if not has_started and not _is_true_keyframe(source, frame, keyframe):
                raise WrongIndex
            has_started = True
            if frame.is_corrupt:
                raise Damaged(f"frame {number} is damaged")
            if number < 0:
                continue
            if number <= previous:
                raise WrongIndex
            previous = number
            yield number, frame
    except av.FFmpegError as error:
        if not has_started and source.packets_decoded <= keyframe + 1:
            raise WrongIndex from None  # The packet may be no keyframe at all.
        raise Damaged(f"it is damaged after frame {max(previous, 0)} ({reason(error)})") from None


def _is_true_keyframe(source: PacketSource, frame: av.VideoFrame, keyframe: int) -> bool:
    """Whether decoding can start here. Containers also mark gradual refreshes, or every packet."""
    is_intra = frame.key_frame and frame.pict_type == PictureType.I
    # libvpx marks no frame, but refuses to start from any other.
    return frame.pts == keyframe and (is_intra or source.uses_libvpx)


def _feed(
    source: PacketSource, index: FrameIndex, keyframe: int, last: int, wanted: Wanted
) -> Iterator[av.VideoFrame]:
    """Send the packets to the decoder, and yield frames whose `pts` is their packet's number."""
    unchecked = source.start_at(index, keyframe)
    decoder = source.decoder
    decoder.flush_buffers()
    decoder.skip_frame = "DEFAULT"
    is_skipping = False
    packets = _checked_packets(source, index, unchecked, keyframe, last, wanted)
    if wanted is not None and source.codec == "av1":
        packets = _trimmed_av1(packets, wanted)
        wanted = None
    for batch in _in_batches(packets, source):
        for number, packet in batch:
            if wanted is not None and is_skipping != (number not in wanted):
                is_skipping = not is_skipping
                decoder.skip_frame = "NONREF" if is_skipping else "DEFAULT"
            source.packets_decoded = number + 1
            packet.pts = number
            yield from decoder.decode(packet)
    yield from decoder.decode(None)


def _in_batches(
    packets: NumberedPackets, source: PacketSource
) -> Iterator[list[tuple[int, Packet]]]:
    """Check packets ahead of the decoder, which would evict that code from the CPU's caches.

    A fault is raised only after the packets before it, as those may be all that is needed.
    """
    batch = []
    try:
        for item in packets:
            batch.append(item)
            if item[0] >= source.last_needed or len(batch) == _PACKETS_IN_A_BATCH:
                yield batch
                batch = []
    except (Damaged, WrongIndex, av.FFmpegError):
        yield batch
        raise
    yield batch


def _trimmed_av1(packets: NumberedPackets, wanted: Container[int]) -> NumberedPackets:
    """Cut each unwanted packet down to the part that later frames need."""
    keyframe = header = None
    for number, packet in packets:
        data = memoryview(packet)
        size = len(data)
        if av1.has_sequence_header(data):
            keyframe = data
        elif number not in wanted:
            if keyframe:  # Its header is parsed only now, as a short run may never need it.
                header = av1.SequenceHeader.of(keyframe)
                keyframe = None
            if header:
                size = header.referenced_bytes(data)
        if size:
            yield number, packet if size == len(data) else packet_of(data[:size])


def _checked_packets(
    source: PacketSource,
    index: FrameIndex,
    packets: Iterator[Packet | bytes],
    first: int,
    last: int,
    wanted: Wanted,
) -> NumberedPackets:
    """Number the packets, and refuse one that is damaged or is not the one that the index expects.

    Unwanted packets that the decoder would only skip are dropped here, which is quicker.
    """
    codec, prefix = source.codec, source.prefix
    # Where MPEG-4 is packed, the packet of a B-frame may also bring out an earlier frame.
    may_drop = codec == "h264" or (codec == "mpeg4" and index.frame_checksums is None)
    upcoming = None
    for number in range(first, last + 1):
        packet = next(packets, None) if upcoming is None else upcoming
        upcoming = None
        if packet is None:
            raise _cut_off(index, number)
        if isinstance(packet, bytes):
            data = packet
        else:
            _check_demuxed(source, index, packet, number)
            data = bytes(packet)
        is_unwanted = wanted is not None and number not in wanted
        if is_unwanted and may_drop and bitstream.is_unreferenced(codec, data, prefix):
            continue

        parameters = bitstream.parameters(codec, data, prefix)
        if parameters and number > 0:
            source.note_parameters(parameters)
        if prefix:
            if bitstream.has_hole(codec, data, prefix):
                raise _hole(index, number)
            # This is either padding, or the start of a hole that goes on into the next packet.
            if bitstream.ends_in_repeated_bytes(data):
                upcoming = next(packets, None)
                if upcoming is not None and bitstream.has_hole(codec, bytes(upcoming), prefix):
                    raise _hole(index, number)
        yield number, packet_of(data) if isinstance(packet, bytes) else packet


def _check_demuxed(source: PacketSource, index: FrameIndex, packet: Packet, number: int) -> None:
    if packet.is_corrupt and source.format != "mpegts":
        raise _cut_off(index, number)
    if index.checksums is None:
        is_expected = packet.pts == index.pts[number]
    else:
        is_expected = packet.size == index.sizes[number]
    if not is_expected:
        raise WrongIndex
    if number in index.holes:
        raise _hole(index, number)
    if packet.is_discard and index.frame_of[number] >= 0:
        raise WrongIndex


def _cut_off(index: FrameIndex, packet: int) -> Damaged:
    return Damaged(f"{CUT_SHORT} at about frame {_frames_before(index, packet)}", CutOff)


def _hole(index: FrameIndex, packet: int) -> Damaged:
    return Damaged(f"it is damaged: there is a hole at about frame {_frames_before(index, packet)}")


def _frames_before(index: FrameIndex, packet: int) -> int:
    return sum(frame >= 0 for frame in index.frame_of[:packet])
