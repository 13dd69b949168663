"""The base of the `decord` and `opencv` readers, which verifies them against the `pyav` reader.

Neither library knows when it is wrong. So `pyav`, the reference, describes the file, looks for
damage before the library opens it, and decodes every wanted frame too. The pixels that are returned
are the library's, and only if they agree with the reference's.
"""

import os
from abc import abstractmethod
from contextlib import closing
from typing import ClassVar

import av
import numpy as np

from zoo_core import DecodeError, View
from zoo_kit import media
from zoo_kit.errors import CutOff, Unsupported
from zoo_kit.ffmpeg import file_errors, reason
from zoo_kit.files import PathLike
from zoo_kit.readers import BaseReader, Pixels, Slot, open_media, write_view

from ._pyav import bitstream
from ._pyav.damage import Damaged
from ._pyav.reader import MAX_THREADS, PyAVReader
from ._pyav.source import Demuxer

_ROUNDING = 4
"""Two builds of FFmpeg differ by up to this many levels when they convert a frame to RGB."""
_BYTES_AT_ONCE = 2**26
# These containers hold all of their media, and so cannot make the library open another file.
_SELF_CONTAINED = ("asf", "avi", "flv", "ivf", "matroska", "mov", "mpeg", "mpegts", "ogg")


class Inexact(Exception):
    """The library did not give the wanted frame."""


class VerifiedReader(BaseReader):
    """A reader whose subclass seeks and steps with a library. It catches wrong frames, but no hang."""

    reads_urls = False
    library: ClassVar[str]
    errors: ClassVar[tuple[type[Exception], ...]]
    """The exceptions that the library raises."""

    def __init__(self, path: PathLike, threads: int = 1) -> None:
        super().__init__(path)
        if os.path.isdir(self.path):
            raise self._unsupported_error("it is a folder", "reader='image' for a folder of frames")
        self._threads = min(threads, MAX_THREADS)
        self._position = -1
        """The frame that the library is at, or -1 if it has not opened the file."""
        self._trusts_seeks = True
        self._frame: Pixels | None = None
        self._reference = self._open_reference()
        try:
            self.info = self._reference.info
            self.looks_different = self._reference.looks_different
            self._file = os.path.abspath(self.path)
            cause = self._reason_to_refuse()
            if cause:
                raise self._unsupported_error(cause)
            try:
                self._look_for_damage()
            except Damaged as damage:
                other = "reader='pyav' for the frames that are intact"
                raise damage.kind(self._unsupported_error(str(damage), other)) from None
            self._verified_frame(0, self._reference.read([0])[0])
        except BaseException:
            self.close()
            raise

    @abstractmethod
    def _open(self) -> None:
        """Have the library open `_file`, before its first frame."""

    @abstractmethod
    def _step(self) -> None:
        """Move to the next frame."""

    @abstractmethod
    def _seek_towards(self, index: int) -> int:
        """Seek to a frame no later than `index`, if that saves work. Return the current frame."""

    @abstractmethod
    def _pixels(self) -> Pixels:
        """Return the current frame, in RGB and as displayed."""

    @abstractmethod
    def _release(self) -> None:
        """Have the library close the file, if it is open."""

    def _unsupported_error(self, cause: str, other: str = "reader='pyav'") -> DecodeError:
        return Unsupported(f"{self.path}: {self.library} cannot read it: {cause}; use {other}")

    def _open_reference(self) -> PyAVReader:
        try:
            reference = PyAVReader(self.path, self._threads, background=None)
        except DecodeError as error:
            if self.path.lower().endswith(".webp"):  # FFmpeg may not know the animated kind.
                raise DecodeError(f"{error}; for an animated WebP, use reader='gif'") from None
            raise
        kind = reference.stream.source.format
        if kind in ("gif", "apng", "webp_anim"):
            reference.close()
            raise self._unsupported_error("it is an animated image", "reader='gif'")
        if kind.endswith("_pipe"):
            reference.close()
            raise self._unsupported_error("it is an image", "reader='image'")
        return reference

    def _reason_to_refuse(self) -> str | None:
        """Say why the library must not be given this file, if there is a reason."""
        kind = self._reference.stream.source.format
        if kind not in _SELF_CONTAINED:
            return f"it is not known to be safe with the container {kind}"
        if "%" in self._file and os.path.splitext(self._file)[1].lower() not in ("", *media.VIDEO):
            return "it could take the % in the path for a pattern that names other files"
        try:
            self._file.encode()
        except UnicodeEncodeError:
            return "the path is not UTF-8"
        return None

    def _look_for_damage(self) -> None:
        """Look at every packet, as the libraries also read those that were not asked for."""
        stream = self._reference.stream
        if stream.loss:
            raise Damaged(stream.loss.cause, stream.loss.kind)
        if stream.full_decode and stream.full_decode.is_damaged.any():
            raise Damaged("it is damaged")
        if stream.full_decode:
            return
        count = 0
        with (
            file_errors(),
            open_media(self.path) as file,
            closing(Demuxer(self.path, file, threads=1, probe=stream.source.probe)) as source,
        ):
            try:
                for packet in source.from_start():
                    if packet.is_corrupt and source.format != "mpegts":
                        raise Damaged(f"the file is cut short at about frame {count}", CutOff)
                    prefix = source.prefix
                    if prefix and bitstream.has_hole(source.codec, bytes(packet), prefix):
                        raise Damaged(f"it is damaged: there is a hole at about frame {count}")
                    count += 1
            except av.FFmpegError as error:
                raise Damaged(f"it is damaged at about frame {count} ({reason(error)})") from None
        if stream.index and count < len(stream.index.pts):
            raise Damaged(f"the file is cut short at about frame {count}", CutOff)

    def write_frames(self, wanted: list[int], view: View, slot: Slot) -> None:
        at_once = max(_BYTES_AT_ONCE // (3 * self.info.height * self.info.width), 1)
        for start in range(0, len(wanted), at_once):
            part = wanted[start : start + at_once]
            for index, expected in zip(part, self._reference.read(part)):
                write_view(self._verified_frame(index, expected), view, slot(index))

    def _verified_frame(self, index: int, expected: Pixels) -> Pixels:
        """Return the library's frame. After one failure it seeks no more, and decodes in order."""
        while True:
            # In a still scene, a seek that misses is within rounding too. So it gets no tolerance.
            tolerance = 0 if self._trusts_seeks and index else _ROUNDING
            try:
                return _checked(index, self._frame_at(index), expected, tolerance)
            except Inexact as error:
                cause = str(error)
            except self.errors as error:
                last_line = str(error).strip().rpartition("\n")[2]
                detail = last_line.rpartition("] ")[2]  # A time and a source file come first.
                cause = f"it fails on the way to frame {index} ({detail or 'no more frames'})"
            except BaseException:
                self._rewind()
                raise
            self._rewind()
            if not self._trusts_seeks or index == 0:
                raise self._unsupported_error(cause)
            self._trusts_seeks = False

    def _frame_at(self, index: int) -> Pixels:
        if index == self._position and self._frame is not None:
            return self._frame
        if self._position >= 0 and self._trusts_seeks:
            self._position = self._seek_towards(index)
        if index < self._position:
            self._rewind()
        if (
            self._position < 0
        ):  # Never seek first: H.264's decoder learns of its encoder from frame 0.
            self._open()
            self._step()
            self._position = 0
            if index and self._trusts_seeks:
                self._position = self._seek_towards(index)
        for _ in range(index - self._position):
            self._step()
        self._frame = self._pixels()
        self._position = index
        return self._frame

    def _rewind(self) -> None:
        self._position = -1
        self._frame = None
        self._release()

    def close(self) -> None:
        super().close()
        self._rewind()
        self._reference.close()


def _checked(index: int, frame: Pixels, expected: Pixels, tolerance: int) -> Pixels:
    if frame.shape != expected.shape:
        found, right = (f"{pixels.shape[1]}x{pixels.shape[0]}" for pixels in (frame, expected))
        raise Inexact(f"its frame {index} is {found}, not {right}")
    difference = np.maximum(frame, expected)
    difference -= np.minimum(frame, expected)
    worst = int(difference.max())
    if worst > tolerance:
        raise Inexact(f"its frame {index} differs from the right one by up to {worst} levels")
    return frame
