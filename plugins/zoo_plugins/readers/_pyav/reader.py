"""The `pyav` reader."""

from collections import defaultdict
from collections.abc import Sequence
from contextlib import ExitStack
from functools import partial

import av
import numpy as np
from numpy.typing import NDArray

from zoo_core import DecodeError, VideoInfo, View
from zoo_kit import limits
from zoo_kit.errors import CutOff
from zoo_kit.ffmpeg import file_errors, reason
from zoo_kit.files import PathLike
from zoo_kit.readers import STILL_FPS, WHITE, BaseReader, Colour, Pixels, Slot, open_media

from . import bitstream
from .colour import Painter, UnknownColours
from .convert import Converter, Orientation
from .deinterlace import Deinterlacer
from .framing import CUT_SHORT, ends_too_soon
from .ids import Ids
from .look import HDR_TRANSFERS, Look
from .planned import Sink
from .stream import FrameStream

MOST_THREADS = 16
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
        self._shown, self._background = picture == "shown", background
        self._last_read: int | None = None
        threads, composited = min(threads, MOST_THREADS), background is not None
        with ExitStack() as stack:
            file = stack.enter_context(open_media(self.path))
            try:
                with file_errors():
                    self.stream = FrameStream(self.path, file, threads, alpha=composited)
                    stack.callback(self.stream.close)
                    self.stream.find_frames()
                    self._describe()
            except av.FFmpegError as error:
                raise DecodeError(f"{self.path}: it is damaged ({reason(error)})") from None
            self.stream.count_is_public = True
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
        is_cut = self.stream.track and ends_too_soon(self.stream.source)
        return CutOff(f"{self.path}: {CUT_SHORT}") if is_cut else None

    def _describe(self) -> None:
        stream = self.stream
        if not stream.num_frames:
            raise DecodeError(f"{self.path}: its video stream has no frame that can be decoded")
        first = self._first_frame()
        self._look = Look.of(stream.source, first)
        self.orientation = Orientation.of(first) if first else Orientation()
        sized = first or stream.source.decoder
        size = stored = sized.height, sized.width
        if self._shown:
            size = sized.height, max(round(sized.width * self._look.pixel_aspect), 1)
        limits.check_frame(self.path, *size)
        if self.orientation.transposed:
            size, stored = size[::-1], stored[::-1]
        pts, tick = stream.pts, float(stream.source.tick)
        whole = pts is not None and len(pts) == stream.num_frames
        clock = partial(np.multiply, pts - pts[0], tick) if whole and pts is not None else None
        other = None if stored == size else stored
        self.info = VideoInfo(
            stream.num_frames, self._rate(), *size, clock=clock, stored_size=other
        )

    def _first_frame(self) -> av.VideoFrame | None:
        """`None` where the headers tell all that decoding it would."""
        stream, source = self.stream, self.stream.source
        if stream.index and stream.track and stream.track.upright and source.first_packet:
            size = bitstream.h264_plain_size(source.extradata, bytes(source.first_packet))
            is_plain = source.codec == "h264" and source.decoder.color_trc not in HDR_TRANSFERS
            if is_plain and size == (source.decoder.height, source.decoder.width):
                return None
        frames: dict[int, av.VideoFrame] = {}
        stream.decode([0], frames.__setitem__)
        if stream.index and source.codec == "h264" and frames[0].interlaced_frame:
            stream.count_by_decoding()  # Each field may have a packet of its own.
        return frames[0]

    def _rate(self) -> float:
        source, pts = self.stream.source, self.stream.pts
        header = float(source.stream.average_rate or 0)
        if pts is None or len(pts) < 2:
            rate = header or float(source.stream.guessed_rate or 0)
            return rate if 0 < rate < 1000 else STILL_FPS  # 1000 and up is a time base.
        measured = float((len(pts) - 1) / (int(pts[-1] - pts[0]) * source.tick))
        # An MP4's average is worked out from these same times, and counts the last frame's length.
        tolerance = 0.25 if self.stream.track else max(0.02, 1.5 / len(pts))
        return header if abs(header - measured) <= min(tolerance, 0.25) * measured else measured

    def write_frames(self, wanted: list[int], view: View, slot: Slot) -> None:
        converter = self._converter(view)
        self._decode(wanted, lambda number, frame: converter.write(frame, slot(number)))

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

        self._decode(sorted(targets), write)
        return results

    def read_ids(self, indices: Sequence[int]) -> NDArray[np.uint16]:
        ids = Ids(self.path, self.stream.source)
        result = np.empty((len(indices), self.info.height, self.info.width, 1), np.uint16)

        def write(number: int, frame: av.VideoFrame) -> None:
            for place in np.flatnonzero(np.equal(indices, number)):
                self.orientation.stored_array(result[place])[..., 0] = ids.of(frame)

        self._decode(sorted(set(indices)), write)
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

    def _decode(self, wanted: list[int], sink: Sink) -> None:
        onwards = self._last_read is not None and 0 <= wanted[0] - self._last_read <= 16
        self._last_read = wanted[-1]

        def write(number: int, frame: av.VideoFrame) -> None:
            if self._shown and frame.interlaced_frame:  # Only some frames of a stream may be.
                self._look = self._look._replace(interlaced=True)
            sink(number, frame)

        try:
            with file_errors():
                if not (self._shown and self._look.interlaced):
                    self.stream.decode(wanted, write, onwards=onwards)
                if self._shown and self._look.interlaced:
                    self._deinterlacer.decode(wanted, write, onwards=onwards)
        except (av.FFmpegError, UnknownColours) as error:
            raise DecodeError(f"{self.path}: cannot decode it ({reason(error)})") from None

    def close(self) -> None:
        super().close()
        self._resources.close()
