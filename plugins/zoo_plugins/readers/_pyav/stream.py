"""Gives a video's frames by number, in the quickest way that is sure to be right.

The first attempt reads packets by their offsets, and skips whatever the index says is not needed. If
the decoder disagrees or reports damage, the next does the same through the demuxer. The one after
that skips nothing and uses one thread, and the last is a plain decode with no index.
"""

from collections.abc import Callable
from contextlib import suppress
from functools import cached_property, partial
from typing import BinaryIO, Generic, TypeVar

import av
import numpy as np

from . import bitstream, index, indexed, mp4, offsets, sequential
from .damage import Damaged, PacketLoss, WrongIndex
from .index import FrameIndex, Integers
from .indexed import NumberedFrames, PacketsFrom, Sink
from .offsets import OffsetSource
from .scan import JoinedStream, scan
from .sequential import FullDecode, frame_checksum
from .source import Demuxer, Header, PacketSource

T = TypeVar("T")


class FrameCache(Generic[T]):
    """Holds frames by number, within `max_bytes`. The oldest are evicted first."""

    def __init__(self) -> None:
        self._frames: dict[int, tuple[T, int]] = {}
        self._bytes = 0
        self._first = 0
        self.max_bytes = 0
        self.peak_bytes = 0
        """This is what the cache costs, as a decoder does not free the memory of evicted frames."""

    def keep_from(self, first: int, max_bytes: int) -> None:
        """Evict the frames before `first`, and set the size limit. A limit of 0 evicts all."""
        self._first = first
        self.max_bytes = max_bytes
        for number in list(self._frames):
            if number < first or not max_bytes:
                self._evict(number)

    def get(self, number: int) -> T | None:
        return self._frames[number][0] if number in self._frames else None

    def add(self, number: int, frame: T, size: int) -> None:
        if number < self._first:
            return
        _, replaced_size = self._frames.get(number, (None, 0))
        self._bytes += size - replaced_size
        self._frames[number] = frame, size
        while self._bytes > self.max_bytes:
            self._evict(next(iter(self._frames)))
        self.peak_bytes = max(self.peak_bytes, self._bytes)

    def _evict(self, number: int) -> None:
        _, size = self._frames.pop(number)
        self._bytes -= size


class FrameStream:
    """The frames of one video stream.

    With a cached `header`, set `index`, `full_decode` and `joined` from that cache too. Without
    one, call `find_frames`.
    """

    def __init__(
        self, path: str, file: BinaryIO, threads: int, header: Header | None, *, alpha: bool
    ) -> None:
        self.path = path
        self.threads = threads
        self._file = file
        self._alpha = alpha
        self._cached_header = header
        self._by_offset: OffsetSource | None = None
        self.tables = None if header else mp4.read_tables(file)
        self.index: FrameIndex | None = None
        self.full_decode: FullDecode | None = None
        self.loss: PacketLoss | None = None
        self.joined: tuple[JoinedStream, ...] = ()
        self.last_duration_ticks = 0
        self._times_with_holes: set[int] = set()
        self.count_is_public = False
        """Whether the frame count has been handed out. Finding another one is then an error."""
        self.doubts_index = False
        """Whether the decoder has disagreed with the index."""
        self.recent_frames: FrameCache[av.VideoFrame] = FrameCache()
        self._cursor: NumberedFrames | None = None
        """A decode in progress, which the next read can continue."""
        self._current: tuple[int, av.VideoFrame] | None = None
        """The last frame that the cursor gave."""
        self._upcoming: PacketsFrom | None = None
        self._last_read_failed = False

    @cached_property
    def source(self) -> Demuxer:
        """The demuxer, which is opened only when it is needed."""
        return Demuxer(
            self.path,
            self._file,
            threads=self.threads,
            # For H.264 the MP4 header has all that probing would find.
            probe=self.tables is None or self.tables.sample_type != b"avc1",
            alpha=self._alpha,
            # With no index, frames are found by counting, so the file must be probed as at first.
            cached_probe=self._cached_header if self.index else None,
        )

    @property
    def header(self) -> Header:
        return self._cached_header or self.source.header

    @property
    def reads_by_offset(self) -> bool:
        return self._by_offset is not None

    def try_offsets(self, size: tuple[int, int]) -> None:
        """Read a stream that was just opened by offset from now on, if that gives the same frames."""
        source = self.source
        if self.index and self.is_intact and offsets.can_read(source, self.index):
            first_packet = bytes(source.peek() or b"")
            parameters = b"".join(bitstream.parameters(source.codec, first_packet, source.prefix))
            self._cached_header = source.header._replace(parameters=parameters.hex())
            self.use_offsets(size)

    def use_offsets(self, size: tuple[int, int]) -> None:
        """`size` is the stored height and width of the first frame."""
        self._drop_cursor()
        self._by_offset = OffsetSource(
            self.path, self._file, self.header, size, threads=self.threads
        )

    def _leave_offsets(self, *, is_intact: bool = False) -> None:
        self._drop_cursor()
        by_offset, self._by_offset = self._by_offset, None
        if by_offset:
            by_offset.close(is_intact=is_intact)

    def find_frames(self) -> None:
        """Find out which frames there are, in the cheapest way that works for this file."""
        if self.tables:
            self.index = index.from_tables(self.tables, self.source)
        if self.index is None:
            found = scan(self.source)
            self.index, self.loss, self.joined = found.frame_index, found.loss, found.joined
            self.last_duration_ticks = found.last_duration_ticks
            self._times_with_holes = found.times_with_holes
        if self.index is None:
            self.count_by_decoding(may_seek=True)

    def count_by_decoding(self, *, may_seek: bool) -> None:
        """Decode the whole stream. With `may_seek`, later reads start at the keyframes found."""
        self._drop_cursor()
        self.index = self._upcoming = None
        self.source.probe = True
        self.source.cached_probe = None
        decode = partial(sequential.decode_all, self.source, self.joined, self._times_with_holes)
        self.full_decode, recorded_index = decode()
        if self.full_decode.loss and self.source.threads > 1:  # Threads make the decoder stricter.
            self.source.threads = 1
            self.full_decode, recorded_index = decode()
        if may_seek and not self.loss:
            self.index = recorded_index
        losses = [loss for loss in (self.loss, self.full_decode.loss) if loss]
        if losses:
            stated = max(self.source.stream.frames, *(loss.stated_frames for loss in losses))
            self.loss = min(losses)._replace(stated_frames=stated)

    @property
    def times(self) -> Callable[[], Integers] | None:
        """A function that lists each frame's time in ticks, if the stream has times."""
        if (self.header.format, self.header.codec) == ("mpegvideo", "mpeg1video"):
            return None  # It has only a rate, and the times that FFmpeg makes up skip a frame.
        if self.full_decode:
            return None if self.full_decode.pts is None else self.full_decode.pts.copy
        if self.index:  # Unlike memory views, arrays can be pickled with a `VideoInfo`.
            return partial(np.asarray(self.index.pts).take, np.asarray(self.index.packet_of))
        return None

    @property
    def is_indexed_by_tables(self) -> bool:
        """Whether the index is from an MP4's header."""
        return self.index is not None and self.index.checksums is None

    @property
    def is_intact(self) -> bool:
        """Whether nothing wrong has been seen, so that the stream and its index may be cached."""
        has_holes = self.index and self.index.holes
        is_damaged = has_holes or (self.full_decode and self.full_decode.is_damaged.any())
        return not (self.loss or is_damaged or self.doubts_index or self._last_read_failed)

    @property
    def num_frames(self) -> int:
        """The frame count. It includes lost frames, so that a damaged file cannot pass for whole."""
        if self.loss:
            return max(self._frames_found, self.loss.stated_frames, self.loss.first_frame + 1)
        return self._frames_found

    @property
    def _frames_found(self) -> int:
        if self.index:
            return len(self.index.packet_of)
        return len(self.full_decode.is_damaged) if self.full_decode else 0

    def decode(self, wanted: list[int], sink: Sink, *, continues: bool = False) -> None:
        """Hand each wanted frame to `sink`, perhaps again if the first attempt proves wrong.

        `continues` says that the frames after these will be wanted next.
        """
        # Ctrl-C or a store's error may have left the container in any state.
        if self._last_read_failed:
            self._leave_offsets()
            self.source.reopen()
        self._last_read_failed = True
        try:
            try:
                self._attempt_quickly(wanted, sink, continues=continues)
            except (Damaged, WrongIndex):
                self._attempt_again(wanted, sink, continues=continues)
        except Damaged as error:
            frames = f"frames {wanted[0]} to {wanted[-1]}"
            if len(wanted) == 1:
                frames = f"frame {wanted[0]}"
            raise error.kind(f"{self.path}: cannot give {frames}: {error}") from None
        self._last_read_failed = False

    def _attempt_quickly(self, wanted: list[int], sink: Sink, *, continues: bool) -> None:
        if self._by_offset and self.index:
            self._by_offset.last_to_read = self.index.last_packet_for(wanted)
            with suppress(Damaged, WrongIndex):
                return self._attempt(wanted, sink, may_skip=True, continues=continues)
            self._leave_offsets()
            self.recent_frames.keep_from(0, max_bytes=0)
        return self._attempt(wanted, sink, may_skip=True, continues=continues)

    def _attempt_again(self, wanted: list[int], sink: Sink, *, continues: bool) -> None:
        self._drop_cursor()  # It reads from the container that is about to be closed.
        self.recent_frames.keep_from(0, max_bytes=0)
        if continues:  # A fresh reader might skip the damage, and this one must give the same.
            self.source.reopen()
            with suppress(Damaged, WrongIndex):
                return self._attempt(wanted, sink, may_skip=True)
        return self._attempt_without_skipping(wanted, sink)

    def _attempt_without_skipping(self, wanted: list[int], sink: Sink) -> None:
        """Decode on one thread and skip nothing. What is still flagged is then real damage."""
        self.source.threads = 1
        self.source.cached_probe = None
        self.source.reopen()
        try:
            self._attempt(wanted, sink, may_skip=False)
        except (Damaged, WrongIndex) as error:
            if self.full_decode and self.index:  # A plain decode has shown the stream to be intact.
                self.index = None
                self._attempt(wanted, sink, may_skip=False)
            elif isinstance(error, WrongIndex):
                self._attempt_without_index(wanted, sink)
            else:
                raise

    def _attempt_without_index(self, wanted: list[int], sink: Sink) -> None:
        old_index, old_loss, old_count = self.index, self.loss, self.num_frames
        self.doubts_index = True
        self.count_by_decoding(may_seek=False)
        if not self.loss and self.num_frames != old_count and self.count_is_public:
            counts = f"its index has {old_count} frames, but {self._frames_found} decode"
            self.loss = PacketLoss(0, f"it is damaged: {counts}")
        try:
            self._attempt(wanted, sink, may_skip=False)
        except Damaged:  # The index is not at fault, and still finds the frames past the damage.
            self.index, self.loss = old_index, old_loss
            self.full_decode = None
            self._drop_cursor()
            raise

    def _attempt(
        self, wanted: list[int], sink: Sink, *, may_skip: bool, continues: bool = False
    ) -> None:
        self._refuse_known_damage(wanted)
        frame_index = self.index
        if frame_index and frame_index.frame_checksums is not None:
            sink = partial(_verify_and_pass_on, frame_index.frame_checksums, sink)
        try:
            source, upcoming = self._packets, None
            if may_skip and frame_index and indexed.can_skip_frames(source, frame_index):
                if not continues:
                    self._drop_cursor()
                    indexed.decode_only(source, frame_index, wanted, sink)
                    return
                upcoming = self._upcoming = self._upcoming or PacketsFrom(frame_index, 0)
                upcoming.first_frame = wanted[0]
            keyframes = packets = [0] * len(wanted)
            if frame_index:
                keyframes = frame_index.keyframes_for(wanted)
                packets = frame_index.packets_of(wanted)
            # One keyframe may serve several frames, and the last of those is what to read up to.
            last_packet_from = dict(zip(keyframes, packets))
            for number, keyframe in zip(wanted, keyframes):
                source.last_needed = last_packet_from[keyframe]
                cached = self.recent_frames.get(number)
                sink(number, cached or self._advance_to(number, keyframe, upcoming))
        except BaseException:
            self._drop_cursor()
            raise

    @property
    def _packets(self) -> PacketSource:
        return self._by_offset or self.source

    def _refuse_known_damage(self, wanted: list[int]) -> None:
        loss = self.loss
        if loss and wanted[-1] >= min(loss.first_frame, self._frames_found):
            cause = f"{loss.cause}; only the first {loss.first_frame} frames are intact"
            raise Damaged(cause, loss.kind)
        if wanted[-1] >= self._frames_found:
            raise Damaged(f"it is damaged: only {self._frames_found} frames decode")
        if self.full_decode:
            damaged = np.compress(self.full_decode.is_damaged[wanted], wanted)
            if len(damaged):
                raise Damaged(f"frame {damaged[0]} is damaged")

    def _advance_to(self, number: int, keyframe: int, wanted: PacketsFrom | None) -> av.VideoFrame:
        """Move the cursor to a frame. It starts anew if it is past it, or before its keyframe."""
        current, cursor = self._current, self._cursor
        is_before_keyframe = self._packets.packets_decoded < keyframe
        if not current or not cursor or current[0] > number or is_before_keyframe:
            current = None
            if self.index:
                cursor = indexed.decode_from(self._packets, self.index, keyframe, wanted)
            else:
                cursor = sequential.decode_from_start(self.source)
            self._cursor = cursor
        if current and current[0] == number:
            return current[1]
        for found, frame in cursor:
            if found > number:
                break
            if self.recent_frames.max_bytes:
                size = sum(plane.buffer_size for plane in frame.planes)
                self.recent_frames.add(found, frame, size)
            if found == number:
                self._current = found, frame
                return frame
        raise WrongIndex if self.index else Damaged("the file changed while it was read")

    def _drop_cursor(self) -> None:
        self._cursor = self._current = None

    def close(self) -> None:
        self._leave_offsets(is_intact=self.is_intact)
        self.recent_frames.keep_from(0, max_bytes=0)
        if "source" in vars(self):
            self.source.close()


def _verify_and_pass_on(
    checksums: memoryview, sink: Sink, number: int, frame: av.VideoFrame
) -> None:
    if frame_checksum(frame) != checksums[number]:
        raise WrongIndex
    sink(number, frame)
