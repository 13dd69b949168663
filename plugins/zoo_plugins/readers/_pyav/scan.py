"""Indexes a stream by one pass over its packets, and notices packets that are lost or joined."""

from array import array
from fractions import Fraction
from statistics import median_low
from typing import NamedTuple

import av
import numpy as np
from av.stream import Discard

from zoo_kit.ffmpeg import demux, reason
from zoo_kit.readers import beat

from . import bitstream, damage, index
from .damage import CUT_SHORT, HOLE, OVERHEAD_BYTES, PacketLoss
from .index import FRAME_COUNT_IN_PACKET_HEADER, ONE_FRAME_PER_PACKET, FrameIndex, Integers
from .source import MPEG_FORMATS, Demuxer, Packet

_FORMATS_WITHOUT_PADDING = ("matroska", "flv")
_FORMATS_WITH_DURATIONS = ("matroska", "gif", "apng")
"""In other containers, FFmpeg only guesses a packet's duration from the frame rate."""


class JoinedStream(NamedTuple):
    """One of several MPEG streams that were joined byte by byte, each with its own clock."""

    position: int
    """Where in the file its first video packet is."""
    start: float
    """The time of its first frame, in seconds on its own clock."""
    shift: float
    """The seconds to add to its times, so that it follows the stream before it."""


class ScanResult(NamedTuple):
    frame_index: FrameIndex | None
    """It is `None` where only a decode can tell the frames."""
    loss: PacketLoss | None
    joined: tuple[JoinedStream, ...]
    last_duration_ticks: int
    """The duration that the last frame's packet states, or 0."""
    times_with_holes: set[int]
    """The times of the frames of which the container has lost a part."""


def scan(source: Demuxer) -> ScanResult:
    log = _read_packets(source)
    dts, pts, positions = np.array(log.mpeg_clocks, np.int64).reshape(-1, 3).T
    joined = _find_joined_streams(dts, pts, positions, source.time_base)
    times = np.array(log.times, np.int64)
    is_shown = np.array(log.is_shown, bool)
    loss = _find_loss(source, log, times, is_shown) if len(times) else None
    packets_tell_frames = (
        log.all_have_times
        and log.are_countable
        and not joined
        and not _discards_in_the_middle(log.discarded, is_shown)
        # Here a gap in time is the only sign of a hole, and the decoder has to confirm it.
        and not (source.format in MPEG_FORMATS and len(time_gaps(np.sort(times)[:-8])))
        and not (source.has_only_dts and source.decoder.has_b_frames)
    )
    frame_index = None
    if packets_tell_frames:
        keyframes = np.array(log.keyframes, np.int64)
        frame_index = index.from_packets(times, np.array(log.sizes, np.int64), keyframes, is_shown)
    if frame_index:
        frame_index.seeks_by_dts = source.has_only_dts
        frame_index.holes = log.holes
        frame_index.checksums = memoryview(log.checksums)
        if not log.discarded:
            frame_index.positions = memoryview(log.positions)
    last_duration = 0
    if source.format == "mov":  # Its durations lead from one packet to the next as they are stored.
        last_duration = log.last_stored_duration
    elif source.format in _FORMATS_WITH_DURATIONS:
        last_duration = log.last_shown_duration
    times_with_holes = {log.times[number] for number in log.holes if number >= log.first_decodable}
    return ScanResult(frame_index, loss, joined, last_duration, times_with_holes)


def time_gaps(times: Integers) -> Integers:
    """Find the positions in sorted times after which at least one frame seems to be missing."""
    steps = np.diff(times)
    return np.flatnonzero(steps > 1.6 * np.median(steps)) if len(steps) else steps


class _PacketLog:
    """What a pass records of the video's packets, which it numbers in decoding order."""

    def __init__(self, source: Demuxer) -> None:
        self.times = array("q")
        self.sizes = array("q")
        self.positions = array("q")
        self.checksums = array("q")
        self.mpeg_clocks = array("q")
        """The decoding time, presentation time and position of each timed packet, in a flat list."""
        self.is_shown: list[bool] = []
        self.discarded: list[int] = []
        self.keyframes: list[int] = []
        self.last_shown_time: int | None = None
        self.last_shown_duration = 0
        self.last_stored_duration = 0
        self.after_stray_bytes: list[int] = []
        """The packets that follow bytes which belong to no packet."""
        self.end_position = 0
        self.all_have_times = True
        self.are_countable = bool(source.decoder.codec.intra_only) or source.codec in (
            ONE_FRAME_PER_PACKET + FRAME_COUNT_IN_PACKET_HEADER
        )
        """Whether each packet is known to show either one frame or none."""
        self.holes: set[int] = set()
        self.first_unreadable: tuple[int, str] | None = None
        """The number of the first packet that cannot be read, and the cause."""

    @property
    def first_decodable(self) -> int:
        """The first keyframe. A recording may start before that."""
        return self.keyframes[0] if self.keyframes else 0

    def add(self, packet: Packet, source: Demuxer) -> None:
        number = len(self.sizes)
        if not number:
            source.first_packet = packet
        time = packet.dts if source.has_only_dts else packet.pts
        frames: int | None = 1
        if source.codec in FRAME_COUNT_IN_PACKET_HEADER:
            frames = bitstream.frames_shown(source.codec, bytes(packet))
        if time is None:
            self.all_have_times = False
        if frames not in (0, 1) or (number and packet.has_sidedata("new_extradata")):
            self.are_countable = False
        self.times.append(time or 0)
        self.sizes.append(packet.size)
        self.positions.append(packet.pos or 0)
        self.checksums.append(index.checksum(memoryview(packet)))
        self.is_shown.append(frames != 0 and not packet.is_discard)
        if packet.is_discard:
            self.discarded.append(number)
        elif time is not None:
            self.last_stored_duration = packet.duration or 0
            if self.last_shown_time is None or time > self.last_shown_time:
                self.last_shown_time = time
                self.last_shown_duration = self.last_stored_duration
        if source.format in MPEG_FORMATS and time is not None and packet.dts is not None:
            self.mpeg_clocks.extend((packet.dts, time, packet.pos or 0))
        if packet.is_keyframe:
            self.keyframes.append(number)
        # Joined transport streams flag a packet at each join, though nothing is lost there.
        if packet.is_corrupt and source.format not in MPEG_FORMATS:
            self.first_unreadable = self.first_unreadable or (number, CUT_SHORT)


def _read_packets(source: Demuxer) -> _PacketLog:
    log = _PacketLog(source)
    if not source.is_at_start or source.first_packet:
        source.reopen()
    source.is_at_start = False
    # Where packets lie end to end, those of all streams are read, so that stray bytes show a hole.
    counts_bytes = source.format in _FORMATS_WITHOUT_PADDING
    others = []
    if counts_bytes:
        others = [s for s in source.container.streams if s.index != source.stream.index]
    for stream in others:
        stream.discard = Discard.default
    try:
        for packet in demux(source.container, source.stream, *others):
            beat()
            if not packet.size:
                continue
            if counts_bytes and packet.pos is not None:
                if log.end_position and packet.pos - log.end_position > OVERHEAD_BYTES:
                    log.after_stray_bytes.append(len(log.sizes))
                log.end_position = max(packet.pos, log.end_position) + packet.size
                if source.has_side_alpha:
                    log.end_position += sum(extra.data_size for extra in packet.iter_sidedata())
            if packet.stream_index == source.stream.index:
                log.add(packet, source)
    except av.FFmpegError as error:
        cause = f"the container is damaged ({reason(error)})"
        log.first_unreadable = log.first_unreadable or (len(log.sizes), cause)
    for stream in others:
        stream.discard = Discard.all
    return log


def _discards_in_the_middle(discarded: list[int], is_shown: np.ndarray) -> bool:
    """Whether an edit list has several segments. The decoder's state carries over between them."""
    shown_before = np.cumsum(is_shown)[discarded]
    return bool(((shown_before > 0) & (shown_before < is_shown.sum())).any())


def _find_loss(
    source: Demuxer, log: _PacketLog, times: Integers, is_shown: np.ndarray
) -> PacketLoss | None:
    """Collect every sign of lost packets, as a packet's number and a cause, and report the first."""
    count = len(times)
    signs = [log.first_unreadable] if log.first_unreadable else []
    stated_frames = 0
    entries = source.stream.index_entries
    if source.format in ("mov", "avi") and len(entries) > count:
        listed_sizes = [entry.size for entry in entries if entry.size]
        if len(listed_sizes) > count:
            differing = (n for n, size in enumerate(log.sizes) if size != listed_sizes[n])
            first = next(differing, count)
            signs.append((first, CUT_SHORT if first >= count - 1 else HOLE))
            stated_frames = len(listed_sizes) - len(log.discarded)
    if log.all_have_times:
        sorted_times = np.sort(times)
        gaps = time_gaps(sorted_times)
        for number in log.after_stray_bytes:
            if (np.abs(gaps - number) <= 8).any():
                signs.append((number, HOLE))
        expected = _frames_in_header(source, sorted_times)
        cause = damage.cause_of_early_end(source, log.end_position) if expected > count else None
        if cause:
            # An AVI's packets have no times of their own, so nothing shows where its hole is.
            is_anywhere = cause is HOLE and source.format == "avi"
            signs.append((0 if is_anywhere else count, cause))
            stated_frames = max(stated_frames, expected)
    if source.format == "mpegts":
        signs += _transport_losses(source, log, times)
    if not signs:
        return None
    number, cause = min(signs)
    # The packet before may be partly gone, and lost frames may be shown before those just read.
    intact_packets = max(number - 1 - 4 * source.decoder.reorder_depth, 0)
    intact_frames = int(is_shown[log.first_decodable : intact_packets].sum())
    return PacketLoss(intact_frames, cause, stated_frames)


def _transport_losses(source: Demuxer, log: _PacketLog, times: Integers) -> list[tuple[int, str]]:
    """Find where a transport stream has lost frames. Those that lost only a part go to `log.holes`."""
    fault, jumps = damage.inspect_transport_stream(source)
    positions = np.maximum.accumulate(np.array(log.positions))
    keyframes = set(log.keyframes)
    losses = []
    if fault:
        position, cause = fault
        losses.append((int(np.searchsorted(positions, position, side="right")), cause))
    for jump in jumps:
        number = int(np.searchsorted(positions, jump.position, side="right")) - 1
        may_be_a_join = jump.starts_a_frame and number in keyframes
        if may_be_a_join and jump.restarts:
            continue
        start, stop = max(number - 16, 0), number + 16
        nearby = np.sort(times[start:stop])
        # The ends of this range are dropped, as reordered frames from outside it belong there.
        if start > 0:
            nearby = nearby[8:]
        if stop < len(times):
            nearby = nearby[:-8]
        may_add_a_frame = jump.repeats and jump.starts_a_frame
        if not log.all_have_times or len(time_gaps(nearby)) or may_add_a_frame:
            losses.append((number, HOLE))
        elif not (may_be_a_join and jump.follows_a_whole_frame):
            log.holes.add(number - 1 if jump.starts_a_frame else number)
    return losses


def _frames_in_header(source: Demuxer, times: Integers) -> int:
    """Return the frame count that the header states or implies."""
    if source.stream.frames:
        return source.stream.frames
    if len(times) < 2 or times[-1] == times[0]:
        return len(times) + 1  # There is no rate to go by, so assume that frames may be missing.
    seconds = float(int(np.ptp(times)) * source.time_base)
    rate = source.stream.average_rate or (len(times) - 1) / seconds
    return round((source.container.duration or 0) / av.time_base * rate)


def _find_joined_streams(
    dts: Integers, pts: Integers, positions: Integers, time_base: Fraction
) -> tuple[JoinedStream, ...]:
    """Split video packets where their clock restarts. The result is empty if it never does."""
    restarts = _clock_restarts(dts)
    if not len(restarts):
        return ()
    joined = []
    next_start = int(pts[: restarts[0]].min())
    frame_ticks = 1
    for first, times in zip([0, *restarts], np.split(pts, restarts)):
        start = int(times.min())
        shift = float((next_start - start) * time_base)
        joined.append(JoinedStream(int(positions[first]), float(start * time_base), shift))
        if len(times) > 1:
            frame_ticks = median_low(np.diff(np.sort(times)).tolist())
        next_start += int(times.max()) - start + frame_ticks
    return tuple(joined)


def on_one_clock(
    pts: Integers, joined: tuple[JoinedStream, ...], time_base: Fraction
) -> Integers | None:
    """Shift the times of decoded frames. Return `None` if they do not restart as the packets did."""
    restarts = _clock_restarts(pts)
    if len(restarts) + 1 != len(joined):
        return None
    shifts = [round(stream.shift / time_base) for stream in joined]
    lengths = np.diff([0, *restarts, len(pts)])
    return pts + np.array(shifts, np.int64).repeat(lengths)


def _clock_restarts(times: Integers) -> Integers:
    """Find where the clock goes back. One that jumps ahead cannot be told from a pause."""
    return np.flatnonzero(np.diff(times) < 0) + 1
