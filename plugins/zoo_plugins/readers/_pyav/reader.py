"""The `pyav` reader."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing
from functools import cache, partial
from typing import Any

import av
import numpy as np
from numpy.typing import NDArray

from zoo_core import DecodeError, VideoInfo, View
from zoo_kit import limits
from zoo_kit.errors import CutOff, Unsupported
from zoo_kit.ffmpeg import file_errors, reason
from zoo_kit.files import PathLike
from zoo_kit.readers import WHITE, BaseReader, Colour, Pixels, Slot, open_media

from . import kept_streams
from .audio import AudioFile, Samples
from .colour import Painter, UnknownColours
from .convert import Converter
from .deinterlace import Deinterlacer
from .facts import Facts
from .framing import CUT_SHORT, ends_too_soon
from .ids import Depth, Ids
from .joins import Part
from .opening import open_stream
from .planned import Sink

MOST_THREADS = 16
_PIXELS_WORTH_THREADS = 2**20
_PIXELS_IN_A_BATCH = 2**21
"""Frames are converted some at a time, as that code and the decoder's push each other out of cache."""


class PyAVReader(BaseReader):
    def __init__(
        self,
        path: PathLike,
        threads: int = 1,
        picture: str = "stored",
        background: Colour | None = WHITE,
    ) -> None:
        super().__init__(path)
        self._shown, self._background = picture == "shown", background
        threads, composited = min(threads, MOST_THREADS), background is not None
        with ExitStack() as stack:
            file = stack.enter_context(open_media(self.path))
            try:
                with file_errors():
                    opened = open_stream(self.path, file, threads, stack, alpha=composited)
            except av.FFmpegError as error:
                raise DecodeError(f"{self.path}: it is damaged ({reason(error)})") from None
            self.stream, self._sweep = opened.stream, opened.sweep
            self.stream.count_is_public = True
            self._describe(opened.facts)
            self.looks_different = self._look.left_out(shown=self._shown, composited=composited)
            self._deinterlacer = Deinterlacer(self.stream, self._look.parity)
            self._resources = stack.pop_all()

    @property
    def codec(self) -> str:
        return self.stream.source.codec

    @property
    def comment(self) -> str | None:
        return self.stream.source.container.metadata.get("comment")

    @property
    def fault(self) -> DecodeError | None:
        if loss := self.stream.loss:
            return loss.kind(f"{self.path}: {loss.cause}")
        is_cut = self.stream.has_tables and ends_too_soon(self.stream.source)
        return CutOff(f"{self.path}: {CUT_SHORT}") if is_cut else None

    def _describe(self, facts: Facts) -> None:
        stream, self._look, self.orientation = self.stream, facts.look, facts.orientation
        size = stored = facts.height, facts.width
        if self._shown:
            size = facts.height, max(round(facts.width * self._look.pixel_aspect), 1)
        limits.check_frame(self.path, *size)
        if self.orientation.transposed:
            size, stored = size[::-1], stored[::-1]
        pts, tick = stream.pts, float(stream.source.tick)
        whole = pts is not None and len(pts) == stream.num_frames
        clock = partial(np.multiply, pts - pts[0], tick) if whole and pts is not None else None
        other = None if stored == size else stored
        self.info = VideoInfo(
            stream.num_frames,
            facts.rate,
            *size,
            clock=clock,
            stored_size=other,
            last_duration=facts.last_duration,
        )

    def write_frames(self, wanted: list[int], view: View, slot: Slot) -> None:
        converter, room = self._converter(view), self._advance(wanted)
        written = self._sweep.pixels_in(
            (view, (self._shown, self._background, slot(wanted[0]).strides)), room // 4
        )
        missing = []
        for number in wanted:
            if (pixels := written.get(number)) is None:
                missing.append(number)
            else:
                slot(number)[:] = pixels
        if missing:
            self._decode(missing, lambda number, frame: converter.write(frame, slot(number)))
        for number in missing if written.room else ():  # Only now are they known to be right.
            written.add(number, slot(number).copy("K"), slot(number).nbytes)

    def read_views(self, clips: Sequence[tuple[Sequence[int], View]]) -> list[Pixels]:
        results, targets = [], defaultdict(list)
        for indices, view in clips:
            results.append(np.empty((len(indices), 3, *view.shape), np.uint8).transpose(0, 2, 3, 1))
            converter = self._converter(view)
            for number, out in zip(indices, results[-1]):
                targets[number].append((converter, out))

        def write(number: int, frame: av.VideoFrame) -> None:
            for converter, out in targets[number]:
                converter.write(frame, out)

        self._advance(wanted := sorted(targets))
        self._decode(wanted, write)
        return results

    def read_ids(self, indices: Sequence[int]) -> NDArray[np.uint16]:
        return self._integers(indices, Ids(self.path, self.stream.source).of)

    def read_levels(self, indices: Sequence[int]) -> tuple[NDArray[np.uint16], int]:
        """The stored luma `(T, H, W)` of a depth video, and its number of bits."""
        depth = Depth(self.path)
        return self._integers(indices, depth.of), depth.bits

    def read_audio(self, rate: int, start: float, end: float) -> Iterator[Samples] | None:
        return AudioFile(self.path, lambda: self.stream.parts).read_audio(rate, start, end)

    @classmethod
    def open_audio(cls, path: str) -> AudioFile:
        @cache
        def joined_streams() -> tuple[Part, ...]:
            with closing(cls(path, background=None)) as reader:
                return reader.stream.parts

        return AudioFile(path, joined_streams)

    def _integers(
        self, indices: Sequence[int], values_of: Callable[[av.VideoFrame], NDArray[Any]]
    ) -> NDArray[np.uint16]:
        result = np.empty((len(indices), self.info.height, self.info.width, 1), np.uint16)

        def write(number: int, frame: av.VideoFrame) -> None:
            for place in np.flatnonzero(np.equal(indices, number)):
                self.orientation.stored_array(result[place])[..., 0] = values_of(frame)

        self._advance(wanted := sorted(set(indices)))
        self._decode(wanted, write)
        return result[..., 0]

    def _converter(self, view: View) -> Converter:
        large = self.info.height * self.info.width > _PIXELS_WORTH_THREADS
        source = self.stream.source
        # AVI's 32-bit RGB often has a fourth byte that is always zero, and is no alpha.
        painter = Painter(
            tone_maps=self._shown,
            background=self._background,
            zero_is_opaque=source.format == "avi",
        )
        return Converter(view, self.orientation, painter, source.threads if large else 1)

    def _advance(self, wanted: list[int]) -> int:
        """Tells the sweep of a read. Gives the bytes in which frames are kept for the next one."""
        self._sweep.advance(wanted)
        room = kept_streams.bound() if self._sweep.overlaps else 0
        self.stream.recent.keep_from(wanted[0] - 1, room // 2)  # Deinterlacing looks one back.
        return room

    def _decode(self, wanted: list[int], sink: Sink) -> None:
        onwards = self._sweep.moves_on
        waiting: list[tuple[int, av.VideoFrame]] = []

        def write(number: int, frame: av.VideoFrame) -> None:
            if self._shown and frame.interlaced_frame:  # Only some frames of a stream may be.
                self._look = self._look._replace(interlaced=True)
            waiting.append((number, frame))
            if len(waiting) * frame.height * frame.width > _PIXELS_IN_A_BATCH:
                write_waiting()

        def write_waiting() -> None:
            while waiting:
                sink(*waiting.pop(0))

        try:
            with file_errors():
                if not (self._shown and self._look.interlaced):
                    self.stream.decode(wanted, write, onwards=onwards)
                if self._shown and self._look.interlaced:
                    self._deinterlacer.decode(wanted, write, onwards=onwards)
                write_waiting()
        except UnknownColours as error:
            raise Unsupported(f"{self.path}: cannot decode it ({error})") from None
        except av.FFmpegError as error:
            raise DecodeError(f"{self.path}: cannot decode it ({reason(error)})") from None

    def close(self) -> None:
        super().close()
        self._resources.close()
