"""The frames of a file's video stream by number, in the quickest way that is sure to be right."""

from contextlib import suppress
from functools import partial
from typing import BinaryIO

import av
import numpy as np

from . import in_order, index, mp4, planned
from .index import Index, Loss, Numbers
from .joins import Part
from .observed import fingerprint
from .planned import Damaged, Frames, Sink, WrongIndex
from .scan import scan
from .source import Probed, Source
from .sweep import Recent


class FrameStream:
    def __init__(
        self,
        path: str,
        file: BinaryIO,
        threads: int,
        known: Probed | None,
        *,
        is_new: bool,
        alpha: bool,
    ) -> None:
        """Unless it `is_new`, the caller sets `index`, `survey` and `parts` from an earlier open."""
        self.path = path
        self.track = mp4.video_track(file) if is_new else None
        # For H.264 the MP4 header has all that probing would find.
        probe = self.track is None or self.track.sample_type != b"avc1"
        self.source = Source(path, file, threads=threads, probe=probe, alpha=alpha, known=known)
        self.index: Index | None = None
        self.survey: in_order.Survey | None = None
        self.loss: Loss | None = None
        self.parts: tuple[Part, ...] = ()
        """The streams that were joined to make this one, if there are several."""
        self.last_ticks = 0
        """The duration that the last frame's packet states, if a scan found one."""
        self.count_is_public = False
        """Once the count has been handed out, finding another one is an error."""
        self.doubts_index = False
        """Whether the decoder has disagreed with it."""
        self.recent: Recent[av.VideoFrame] = Recent()
        self._cursor: Frames | None = None
        self._onwards: planned.Onwards | None = None
        self._failed = False
        self._at: tuple[int, av.VideoFrame] | None = None

    def find_frames(self) -> None:
        if self.track:
            self.index = index.from_tables(self.track, self.source)
        if self.index is None:
            self.index, self.loss, self.parts, self.last_ticks = scan(self.source)
        if self.index is None:
            self.count_by_decoding(seeks=True)

    def count_by_decoding(self, *, seeks: bool) -> None:
        """`seeks` is whether later reads may start at the keyframes that this finds."""
        self.index = self._cursor = self._at = self._onwards = None
        self.source.probe, self.source.known = True, None
        self.survey, observed = in_order.survey(self.source, self.parts)
        if self.survey.loss and self.source.threads > 1:  # Threads make the decoder stricter.
            self.source.threads = 1
            self.survey, observed = in_order.survey(self.source, self.parts)
        self.index = observed if seeks and not self.loss else None
        losses = [loss for loss in (self.loss, self.survey.loss) if loss]
        if losses:
            promised = max(self.source.stream.frames, *(loss.promised for loss in losses))
            self.loss = min(losses)._replace(promised=promised)

    @property
    def pts(self) -> Numbers | None:
        """When each frame is shown, in ticks, if the stream says so."""
        if (self.source.format, self.source.codec) == ("mpegvideo", "mpeg1video"):
            return None  # It has only a rate, and the times that FFmpeg makes up skip a frame.
        if self.survey:
            return self.survey.pts
        return self.index.pts[self.index.packet_of] if self.index else None

    @property
    def has_tables(self) -> bool:
        """Whether the index is from an MP4's header."""
        return self.index is not None and self.index.checksums is None

    @property
    def is_sound(self) -> bool:
        """Whether nothing wrong has been seen, so that what was learnt is worth keeping."""
        has_holes = self.index and self.index.holes
        is_damaged = has_holes or (self.survey and self.survey.damaged.any())
        return not (self.loss or is_damaged or self.doubts_index or self._failed)

    @property
    def num_frames(self) -> int:
        """A file that has lost frames still counts them, so that it cannot pass for whole."""
        found = self._found
        return max(found, self.loss.promised, self.loss.first + 1) if self.loss else found

    @property
    def _found(self) -> int:
        if self.index:
            return len(self.index.packet_of)
        return len(self.survey.damaged) if self.survey else 0

    def decode(self, wanted: list[int], sink: Sink, *, onwards: bool = False) -> None:
        """Hand each wanted frame to `sink`, perhaps again if the first attempt proves wrong.

        `onwards` says that the frames after these will be wanted next.
        """
        if self._failed:  # Ctrl-C or a store's error may have left the container in any state.
            self._cursor = self._at = None
            self.source.reopen()
        self._failed = True
        try:
            try:
                self._attempt(wanted, sink, hurry=True, onwards=onwards)
            except (Damaged, WrongIndex):
                self._attempt_again(wanted, sink, onwards=onwards)
        except Damaged as error:
            raise error.kind(f"{self.path}: cannot give {_named(wanted)}: {error}") from None
        self._failed = False

    def _attempt_again(self, wanted: list[int], sink: Sink, *, onwards: bool) -> None:
        self._cursor = self._at = None  # They read from the container that is about to be closed.
        self.recent.keep_from(0, room=0)
        if onwards:  # A first read might skip the damage, and this one must fare the same.
            self.source.reopen()
            with suppress(Damaged, WrongIndex):
                return self._attempt(wanted, sink, hurry=True)
        return self._attempt_with_care(wanted, sink)

    def _attempt_with_care(self, wanted: list[int], sink: Sink) -> None:
        """Without skipping and threads, what is still flagged is damage in the file itself."""
        self.source.threads, self.source.known = 1, None
        self.source.reopen()
        try:
            self._attempt(wanted, sink, hurry=False)
        except (Damaged, WrongIndex) as error:
            if self.survey and self.index:  # A plain decode has shown the stream to be sound.
                self.index = None
                self._attempt(wanted, sink, hurry=False)
            elif isinstance(error, WrongIndex):
                self._attempt_without_index(wanted, sink)
            else:
                raise

    def _attempt_without_index(self, wanted: list[int], sink: Sink) -> None:
        before, promised = (self.index, self.loss), self.num_frames
        self.doubts_index = True
        self.count_by_decoding(seeks=False)
        if not self.loss and self.num_frames != promised and self.count_is_public:
            cause = f"it is damaged: its index has {promised} frames, but {self._found} decode"
            self.loss = Loss(0, cause)
        try:
            self._attempt(wanted, sink, hurry=False)
        except Damaged:  # The index is not at fault, and still finds the frames past the damage.
            (self.index, self.loss), self.survey = before, None
            self._cursor = self._at = None
            raise

    def _attempt(
        self, wanted: list[int], sink: Sink, *, hurry: bool, onwards: bool = False
    ) -> None:
        if self.loss and wanted[-1] >= min(self.loss.first, self._found):
            cause = f"{self.loss.cause}; only the first {self.loss.first} frames are sound"
            raise Damaged(cause, self.loss.kind)
        if wanted[-1] >= self._found:
            raise Damaged(f"it is damaged: only {self._found} frames decode")
        if self.survey and len(damaged := np.compress(self.survey.damaged[wanted], wanted)):
            raise Damaged(f"frame {damaged[0]} is damaged")
        if self.index and self.index.fingerprints is not None:
            sink = partial(_verified, self.index.fingerprints, sink)
        try:
            skips = hurry and self.index is not None and planned.can_pick(self.source, self.index)
            if skips and self.index and not onwards:
                self._cursor = self._at = None
                planned.pick(self.source, self.index, wanted, sink)
            else:
                if skips and self.index:
                    self._onwards = self._onwards or planned.Onwards(self.index, 0)
                    self._onwards.first = wanted[0]
                keys = self.index.keys_for(wanted) if self.index else [0] * len(wanted)
                for number, key in zip(wanted, keys):
                    sink(number, self.recent.get(number) or self._walk_to(number, key, skips))
        except BaseException:
            self._cursor = self._at = None
            raise

    def _walk_to(self, number: int, key: int, skips: bool) -> av.VideoFrame:
        at, cursor = self._at, self._cursor
        if not at or not cursor or at[0] > number or key > self.source.packets_decoded:
            at = None
            cursor = self._cursor = (
                planned.walk(self.source, self.index, key, self._onwards if skips else None)
                if self.index
                else in_order.walk(self.source)
            )
        while not at or at[0] != number:
            at = self._at = next(cursor, None)
            if not at or at[0] > number:
                raise WrongIndex if self.index else Damaged("the file changed while it was read")
            if self.recent.room:
                self.recent.add(*at, sum(plane.buffer_size for plane in at[1].planes))
        return at[1]

    def close(self) -> None:
        self._cursor = self._at = None
        self.recent.keep_from(0, room=0)
        self.source.close()


def _verified(fingerprints: Numbers, sink: Sink, number: int, frame: av.VideoFrame) -> None:
    if fingerprint(frame) != fingerprints[number]:
        raise WrongIndex
    sink(number, frame)


def _named(wanted: list[int]) -> str:
    return f"frame {wanted[0]}" if len(wanted) == 1 else f"frames {wanted[0]} to {wanted[-1]}"
