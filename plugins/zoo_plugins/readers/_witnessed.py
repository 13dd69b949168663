"""What the `decord` and `opencv` readers share: the `pyav` reader is their witness.

Neither library knows when it is wrong. So the witness describes the file, finds damage before the
library is given it, and decodes every wanted frame too. The pixels that are returned are the
library's, and only if they agree with the witness's.
"""

import os
from abc import abstractmethod
from contextlib import closing
from typing import ClassVar

import av
import numpy as np

from zoo_core import DecodeError
from zoo_core._view import View
from zoo_plugins import _media
from zoo_plugins._storage import PathLike
from zoo_plugins.readers._base import BaseReader, Pixels, Slot, open_media, write_view
from zoo_plugins.readers._pyav import bitstream
from zoo_plugins.readers._pyav.reader import PyAVReader
from zoo_plugins.readers._pyav.source import Source, reason

_ROUNDING = 4
"""The most levels by which two builds of FFmpeg differ when they convert one picture to RGB."""
_BYTES_AT_ONCE = 2**26
_MOST_THREADS = 16
# Containers that hold all of their media, and so lead to no other file.
_SELF_CONTAINED = ("asf", "avi", "flv", "ivf", "matroska", "mov", "mpeg", "mpegts", "ogg")


class Inexact(Exception):
    """The library did not give the wanted frame."""


class WitnessedReader(BaseReader):
    """A subclass moves its library through the file. It need not be right; it must not hang."""

    reads_urls = False
    library: ClassVar[str]
    errors: ClassVar[tuple[type[Exception], ...]]
    """What the library raises."""

    def __init__(self, path: PathLike, threads: int = 1) -> None:
        super().__init__(path)
        if os.path.isdir(self.path):
            raise self._refusal("it is a folder", "reader='image' for a folder of frames")
        self._threads = min(threads, _MOST_THREADS)
        self._at, self._trusts_seeks = -1, True
        self._frame: Pixels | None = None
        self._witness = self._open_witness()
        try:
            self.info = self._witness.info
            self._file = os.path.abspath(self.path)
            if objection := self._objection():
                raise self._refusal(objection)
            if damage := self._damage():
                raise self._refusal(damage, "reader='pyav' for the frames that are sound")
            self._agreed(0, self._witness.read([0])[0])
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
    def _jump(self, index: int) -> int:
        """Seek to a frame no later than `index` if that saves work, or stay. Say which it is at."""

    @abstractmethod
    def _pixels(self) -> Pixels:
        """The frame that the library is at, in RGB and as displayed."""

    @abstractmethod
    def _release(self) -> None:
        """Have the library close the file, if it is open."""

    def _refusal(self, cause: str, other: str = "reader='pyav'") -> DecodeError:
        return DecodeError(f"{self.path}: {self.library} cannot read it: {cause}; use {other}")

    def _open_witness(self) -> PyAVReader:
        try:
            witness = PyAVReader(self.path, self._threads)
        except DecodeError as error:
            if self.path.lower().endswith(".webp"):  # FFmpeg may not know the animated kind.
                raise DecodeError(f"{error}; for an animated WebP, use reader='gif'") from None
            raise
        kind = witness.stream.source.format
        if kind in ("gif", "apng", "webp_anim"):
            witness.close()
            raise self._refusal("it is an animated picture", "reader='gif'")
        if kind.endswith("_pipe"):
            witness.close()
            raise self._refusal("it is a picture", "reader='image'")
        return witness

    def _objection(self) -> str | None:
        """Why the library must not be given this file, if there is a reason."""
        if (kind := self._witness.stream.source.format) not in _SELF_CONTAINED:
            return f"it is not known to be safe with the container {kind}"
        if "%" in self._file and os.path.splitext(self._file)[1].lower() not in ("", *_media.VIDEO):
            return "it could take the % in the path for a pattern that names other files"
        try:
            self._file.encode()
        except UnicodeEncodeError:
            return "the path is not UTF-8"
        return None

    def _damage(self) -> str | None:
        """Look at every packet, as the libraries also read those that were not asked for."""
        stream = self._witness.stream
        if stream.loss:
            return stream.loss.cause
        if stream.survey:
            return "it is damaged" if stream.survey.damaged.any() else None
        count = 0
        with (
            open_media(self.path) as file,
            closing(Source(self.path, file, threads=1, probe=stream.source.probe)) as source,
        ):
            try:
                for packet in source.from_start():
                    if packet.is_corrupt and source.format != "mpegts":
                        return f"the file is cut short at about frame {count}"
                    prefix = source.prefix
                    if prefix and bitstream.has_hole(source.codec, bytes(packet), prefix):
                        return f"it is damaged: there is a hole at about frame {count}"
                    count += 1
            except av.FFmpegError as error:
                return f"it is damaged at about frame {count} ({reason(error)})"
        if stream.index and count < len(stream.index.pts):
            return f"the file is cut short at about frame {count}"
        return None

    def _write(self, wanted: list[int], view: View, slot: Slot) -> None:
        at_once = max(_BYTES_AT_ONCE // (3 * self.info.height * self.info.width), 1)
        for start in range(0, len(wanted), at_once):
            part = wanted[start : start + at_once]
            for index, expected in zip(part, self._witness.read(part)):
                write_view(self._agreed(index, expected), view, slot(index))

    def _agreed(self, index: int, expected: Pixels) -> Pixels:
        """The library's frame. After one failure it seeks no more, and decodes in order."""
        while True:
            # In a still scene, a seek that misses is within rounding too. So it gets no leeway.
            leeway = 0 if self._trusts_seeks and index else _ROUNDING
            try:
                return _checked(index, self._reach(index), expected, leeway)
            except Inexact as error:
                cause = str(error)
            except self.errors as error:
                last_words = str(error).strip().rpartition("\n")[2].rpartition("] ")[2]
                cause = f"it fails on the way to frame {index} ({last_words or 'no more frames'})"
            except BaseException:
                self._rewind()
                raise
            self._rewind()
            if not self._trusts_seeks or index == 0:
                raise self._refusal(cause)
            self._trusts_seeks = False

    def _reach(self, index: int) -> Pixels:
        if index == self._at and self._frame is not None:
            return self._frame
        if self._at >= 0 and self._trusts_seeks:
            self._at = self._jump(index)
        if index < self._at:
            self._rewind()
        if self._at < 0:  # Never seek first: H.264's decoder learns of its encoder from frame 0.
            self._open()
            self._step()
            self._at = 0
            if index and self._trusts_seeks:
                self._at = self._jump(index)
        for _ in range(index - self._at):
            self._step()
        self._at, self._frame = index, self._pixels()
        return self._frame

    def _rewind(self) -> None:
        self._at, self._frame = -1, None
        self._release()

    def close(self) -> None:
        super().close()
        self._rewind()
        self._witness.close()


def _checked(index: int, frame: Pixels, expected: Pixels, leeway: int) -> Pixels:
    if frame.shape != expected.shape:
        found, due = (f"{pixels.shape[1]}x{pixels.shape[0]}" for pixels in (frame, expected))
        raise Inexact(f"its frame {index} is {found}, not {due}")
    difference = np.maximum(frame, expected)
    difference -= np.minimum(frame, expected)
    if (worst := int(difference.max())) > leeway:
        raise Inexact(f"its frame {index} differs from the right one by up to {worst} levels")
    return frame
