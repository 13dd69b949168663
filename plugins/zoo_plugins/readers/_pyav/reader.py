"""The `pyav` reader."""

from contextlib import ExitStack
from functools import partial

import av
import numpy as np

from zoo_core import DecodeError, VideoInfo, View
from zoo_kit import limits
from zoo_kit.errors import CutOff
from zoo_kit.ffmpeg import reason
from zoo_kit.files import PathLike
from zoo_kit.readers import STILL_FPS, BaseReader, Slot, open_media

from . import bitstream
from .convert import Converter, Orientation
from .framing import CUT_SHORT, ends_too_soon
from .stream import FrameStream

MOST_THREADS = 16
_PIXELS_WORTH_THREADS = 2**20


class PyAVReader(BaseReader):
    def __init__(self, path: PathLike, threads: int = 1) -> None:
        super().__init__(path)
        self._last_read: int | None = None
        with ExitStack() as stack:
            file = stack.enter_context(open_media(self.path))
            try:
                self.stream = FrameStream(self.path, file, min(threads, MOST_THREADS))
                stack.callback(self.stream.close)
                self.stream.find_frames()
                self.info, self.orientation = self._describe()
            except av.FFmpegError as error:
                raise DecodeError(f"{self.path}: it is damaged ({reason(error)})") from None
            self.stream.count_is_public = True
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

    def _describe(self) -> tuple[VideoInfo, Orientation]:
        stream = self.stream
        if not stream.num_frames:
            raise DecodeError(f"{self.path}: its video stream has no frame that can be decoded")
        (height, width), orientation = self._picture()
        limits.check_frame(self.path, height, width)
        if orientation.transposed:
            height, width = width, height
        pts, tick = stream.pts, float(stream.source.tick)
        whole = pts is not None and len(pts) == stream.num_frames
        clock = partial(np.multiply, pts - pts[0], tick) if whole and pts is not None else None
        return VideoInfo(stream.num_frames, self._rate(), height, width, clock=clock), orientation

    def _picture(self) -> tuple[tuple[int, int], Orientation]:
        """The stored size and the orientation of the first frame, decoding it only if need be."""
        stream, source = self.stream, self.stream.source
        if stream.index and stream.track and stream.track.upright and source.first_packet:
            size = bitstream.h264_plain_size(source.extradata, bytes(source.first_packet))
            if source.codec == "h264" and size == (source.decoder.height, source.decoder.width):
                return size, Orientation()
        frames: dict[int, av.VideoFrame] = {}
        stream.decode([0], frames.__setitem__)
        if stream.index and source.codec == "h264" and frames[0].interlaced_frame:
            stream.count_by_decoding()  # Each field may have a packet of its own.
        return (frames[0].height, frames[0].width), Orientation.of(frames[0])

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
        large = self.info.height * self.info.width > _PIXELS_WORTH_THREADS
        converter = Converter(view, self.orientation, self.stream.source.threads if large else 1)
        onwards = self._last_read is not None and 0 <= wanted[0] - self._last_read <= 16
        self._last_read = wanted[-1]

        def write(number: int, frame: av.VideoFrame) -> None:
            converter.write(frame, slot(number))

        try:
            self.stream.decode(wanted, write, onwards=onwards)
        except av.FFmpegError as error:
            raise DecodeError(f"{self.path}: cannot decode it ({reason(error)})") from None

    def close(self) -> None:
        super().close()
        self._resources.close()
