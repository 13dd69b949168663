"""The `pyav` reader."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from functools import cache, cached_property, partial
from typing import Any

import av
import numpy as np
from numpy.typing import NDArray

from zoo_core import DecodeError, VideoInfo, View
from zoo_kit import limits
from zoo_kit.errors import CutOff, Unsupported
from zoo_kit.ffmpeg import file_errors, reason
from zoo_kit.files import PathLike
from zoo_kit.readers import (
    WHITE,
    BaseReader,
    ClipWriter,
    Colour,
    Pixels,
    Slot,
    Statistics,
    Target,
    empty_clip,
    open_media,
)

from .audio import AudioFile, Samples
from .cache import OpenStream, max_cached_bytes, open_stream, release
from .colour import ColourRenderer, UnknownColours
from .convert import Converter
from .damage import CUT_SHORT, mp4_is_cut_short
from .deinterlace import Deinterlacer
from .ids import DepthExtractor, IdExtractor
from .index import Integers
from .indexed import Sink
from .properties import StreamProperties
from .scan import JoinedStream
from .stream import FrameCache

MAX_THREADS = 16
_PIXELS_WORTH_THREADS = 2**20


class PyAVReader(BaseReader):
    def __init__(
        self,
        path: PathLike,
        threads: int = 1,
        picture: str = "stored",
        background: Colour | None = WHITE,
    ) -> None:
        super().__init__(path)
        self._shown = picture == "shown"
        self._background = background
        self._opened: OpenStream | None = None
        self._file = open_media(self.path)
        try:
            self._open(min(threads, MAX_THREADS))
        except BaseException:
            self.close()
            raise

    def _open(self, threads: int) -> None:
        composited = self._background is not None
        try:
            with file_errors():
                opened = open_stream(self.path, self._file, threads, alpha=composited)
                self._opened = opened
        except av.FFmpegError as error:
            raise DecodeError(f"{self.path}: it is damaged ({reason(error)})") from None
        self.stream = opened.stream
        self.stream.count_is_public = True
        self._pattern = opened.pattern
        self._display = opened.properties.display
        self.orientation = opened.properties.orientation
        self.info = self._video_info(opened.properties)
        self.looks_different = self._display.not_applied(shown=self._shown, composited=composited)

    def _video_info(self, properties: StreamProperties) -> VideoInfo:
        size = stored_size = properties.height, properties.width
        if self._shown:
            size = properties.height, max(round(properties.width * self._display.pixel_aspect), 1)
        limits.check_frame(self.path, *size)
        if self.orientation.transposed:
            size, stored_size = size[::-1], stored_size[::-1]
        times = self.stream.times
        clock = None
        # Only lost frames have no times, so those of an intact stream need not be listed yet.
        if times and (not self.stream.loss or len(times()) == self.stream.num_frames):
            clock = partial(_seconds, times, self.stream.header.time_base)
        return VideoInfo(
            self.stream.num_frames,
            properties.fps,
            *size,
            clock=clock,
            stored_size=None if stored_size == size else stored_size,
            last_duration=properties.last_duration,
        )

    @property
    def codec(self) -> str:
        return self.stream.header.codec

    @property
    def comment(self) -> str | None:
        return self.stream.header.comment

    @property
    def fault(self) -> DecodeError | None:
        loss = self.stream.loss
        if loss:
            return loss.kind(f"{self.path}: {loss.cause}")
        if self.stream.is_indexed_by_tables and mp4_is_cut_short(self.stream.source):
            return CutOff(f"{self.path}: {CUT_SHORT}")
        return None

    def write_frames(self, wanted: list[int], view: View, slot: Slot) -> None:
        self.write_views([(wanted, view, map(slot, wanted))])

    def write_views(self, targets: Sequence[Target], statistics: Statistics | None = None) -> None:
        writer = ClipWriter(targets, statistics)
        cache_bytes = self._start_read(writer.wanted)
        settings = writer.views, self._shown, self._background
        finished = self._pattern.cached_pixels(settings, cache_bytes // 4)
        if finished.max_bytes and len(writer.views) == 1:
            self._write_through(finished, writer)
        elif len(writer.views) == 1:
            self._decode(writer.wanted, partial(self._converter.write, writer))
        else:
            self._decode(writer.wanted, partial(self._write_each, writer.by_conversion()))

    def _write_each(self, writers: list[ClipWriter], number: int, frame: av.VideoFrame) -> None:
        for writer in writers:
            if writer.wants(number):
                self._converter.write(writer, number, frame)

    def _write_through(self, finished: FrameCache[Pixels], writer: ClipWriter) -> None:
        """Write clips by way of the cache of finished frames, which overlapping windows share."""
        (view,) = writer.views
        frames = {number: finished.get(number) for number in writer.wanted}
        missing = [number for number, pixels in frames.items() if pixels is None]
        new = {number: empty_clip(1, view)[0] for number in missing}
        if missing:
            uint8_writer = ClipWriter([(missing, view, new.values())])
            self._decode(missing, partial(self._converter.write, uint8_writer))
        # The frames are cached only now, as a failed attempt may have written wrong ones first.
        for number, pixels in new.items():
            finished.add(number, pixels, pixels.nbytes)
        copier = writer.for_finished_frames()
        for number, cached in frames.items():
            copier.write(number, new[number] if cached is None else cached)

    def read_ids(self, indices: Sequence[int]) -> NDArray[np.uint16]:
        return self._read_integers(indices, IdExtractor(self.path, self.stream.source))

    def read_levels(self, indices: Sequence[int]) -> tuple[NDArray[np.uint16], int]:
        """Return the stored luma `(T, H, W)` of a depth video, and its number of bits."""
        extractor = DepthExtractor(self.path)
        return self._read_integers(indices, extractor), extractor.bits

    def read_audio(self, rate: int, start: float, end: float) -> Iterator[Samples] | None:
        return AudioFile(self.path, lambda: self.stream.joined).read_audio(rate, start, end)

    @classmethod
    def open_audio(cls, path: str) -> AudioFile:
        @cache
        def joined_streams() -> tuple[JoinedStream, ...]:
            with closing(cls(path, background=None)) as reader:
                return reader.stream.joined

        return AudioFile(path, joined_streams)

    def _read_integers(
        self, indices: Sequence[int], extract: Callable[[av.VideoFrame], NDArray[Any]]
    ) -> NDArray[np.uint16]:
        result = np.empty((len(indices), self.info.height, self.info.width, 1), np.uint16)

        def write(number: int, frame: av.VideoFrame) -> None:
            for position in np.flatnonzero(np.equal(indices, number)):
                self.orientation.stored_array(result[position])[..., 0] = extract(frame)

        wanted = sorted(set(indices))
        self._start_read(wanted)
        self._decode(wanted, write)
        return result[..., 0]

    @cached_property
    def _deinterlacer(self) -> Deinterlacer:
        return Deinterlacer(self.stream, self._display.parity)

    @cached_property
    def _converter(self) -> Converter:
        # AVI's 32-bit RGB often has a fourth byte that is always zero, and is no alpha.
        renderer = ColourRenderer(
            tone_maps=self._shown,
            background=self._background,
            zero_is_opaque=self.stream.header.format == "avi",
        )
        height, width = self.info.height, self.info.width
        size = (width, height) if self.orientation.transposed else (height, width)
        threads = self.stream.threads if height * width > _PIXELS_WORTH_THREADS else 1
        return Converter(size, self.orientation, renderer, threads)

    def _start_read(self, wanted: list[int]) -> int:
        """Record a read in the pattern. Return the bytes for frames that the next read may share."""
        self._pattern.record(wanted)
        cache_bytes = max_cached_bytes() if self._pattern.overlaps else 0
        # Deinterlacing also needs the frame before the first.
        self.stream.recent_frames.keep_from(wanted[0] - 1, cache_bytes // 2)
        return cache_bytes

    def _decode(self, wanted: list[int], sink: Sink) -> None:
        continues = self._pattern.is_sequential

        def watch(number: int, frame: av.VideoFrame) -> None:
            if frame.interlaced_frame:
                self._display = self._display._replace(interlaced=True)
            sink(number, frame)

        try:
            with file_errors():
                if not (self._shown and self._display.interlaced):
                    self.stream.decode(wanted, watch if self._shown else sink, continues=continues)
                # This is no `else`: that decode may have met the stream's first interlaced frame.
                if self._shown and self._display.interlaced:
                    self._deinterlacer.decode(wanted, sink, continues=continues)
        except UnknownColours as error:
            raise Unsupported(f"{self.path}: cannot decode it ({error})") from None
        except av.FFmpegError as error:
            raise DecodeError(f"{self.path}: cannot decode it ({reason(error)})") from None

    def close(self) -> None:
        super().close()
        vars(self).pop("_converter", None)  # It may have threads.
        opened, self._opened = self._opened, None
        try:
            if opened:
                release(opened)
        finally:
            self._file.close()


def _seconds(times: Callable[[], Integers], time_base: tuple[int, int]) -> NDArray[np.float64]:
    pts = times()
    numerator, denominator = time_base
    ticks = np.asarray(pts - pts[0], np.float64)
    return ticks * (numerator / denominator)
