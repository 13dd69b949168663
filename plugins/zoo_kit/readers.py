"""A base for readers, which checks each request and puts the frames in its order."""

import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from operator import length_hint
from typing import Any, BinaryIO, ClassVar

import numpy as np
from numpy.typing import NDArray
from xxhash import xxh3_64_hexdigest

from zoo_core import DecodeError, MetadataError, VideoInfo, View, ZooError
from zoo_core._errors import without_secrets
from zoo_core._registry import installed
from zoo_kit import check, files, limits
from zoo_kit._kernel import ClipWriter, Orientation, Planes, Statistics, Target
from zoo_kit._memory import empty
from zoo_kit._process import beat
from zoo_kit.errors import ABSENT, EmptyFile, MissingFile, Unsupported, describe, sparing

__all__ = [
    "STILL_FPS", "WHITE", "BaseReader", "ClipWriter", "Colour", "KeptIndex", "Orientation",
    "Pixels", "Planes", "Slot", "Statistics", "Target", "beat", "empty_clip", "open_media",
    "read_media", "write_view",
]  # fmt: skip

Pixels = NDArray[np.uint8]
Indices = Sequence[int] | NDArray[Any]
Slot = Callable[[int], Pixels]
"""Gives the array `(H, W, 3)` that the frame with some index is to be written to."""

STILL_FPS = 30.0
Colour = tuple[int, int, int]
WHITE: Colour = (255, 255, 255)

_HEAD_BYTES = 2**15
_REMOTE_HEAD_BYTES = 2**10
"""No more than a reader fetches anyway."""


@contextmanager
def opening(path: str) -> Iterator[None]:
    """Turn a failure to open a media file into a `DecodeError` that names it."""
    try:
        with sparing(path):
            yield
    except FileNotFoundError:
        status = " (404)" if files.is_url(path) else ""
        raise MissingFile(f"{path}: the file does not exist{status}") from None
    except IsADirectoryError:
        hint = f"reader={installed().for_content('still').name!r} reads folders of frames"
        raise Unsupported(f"{path}: it is a folder; {hint}") from None
    except MetadataError as error:
        raise DecodeError(error) from None
    except ZooError:
        raise
    except (OSError, ValueError) as error:
        kind = MissingFile if getattr(error, "errno", None) in ABSENT else DecodeError
        raise kind(f"{path}: cannot open it: {describe(error)}") from error


def open_media(path: str) -> BinaryIO:
    """Open a file that should hold media."""
    with opening(path):
        file = files.open_binary(path)
    if not file.seek(0, os.SEEK_END):
        file.close()
        raise EmptyFile(f"{path}: the file is empty")
    file.seek(0)
    return file


def read_media(path: str) -> bytes:
    """Read the whole of a file that should hold media."""
    with opening(path):
        data = files.read_bytes(path)
    if not data:
        raise EmptyFile(f"{path}: the file is empty")
    return data


class KeptIndex:
    """Cached bytes that belong to one version of an open file.

    `kind` names the reader and the format of the bytes.
    """

    def __init__(self, kind: str, path: str, file: BinaryIO) -> None:
        self.version: str | None = None
        """Differs once the file has changed. It is `None` if that cannot be told."""
        self._entry: files.CacheEntry | None = None
        if getattr(file, "name", None) == path:  # The path may name a newer file by now.
            found: files.Fingerprint | None = files.Fingerprint.of(os.fstat(file.fileno()))
        else:
            found = files.fingerprint(path)
        if found and found.is_reliable:
            # The reader needs the first bytes anyway, and they show changes that coarse dates miss.
            file.seek(0)
            is_remote = files.is_url(path)
            head = file.read(_REMOTE_HEAD_BYTES if is_remote else _HEAD_BYTES)
            name = f"{kind} {files.key_of(path) if is_remote else path}"
            self.version = f"{name} {found.stamp} {xxh3_64_hexdigest(head)}"
            self._entry = files.CacheEntry(name, self.version)

    def read(self) -> bytes | None:
        """Return the bytes, or `None` if nothing intact is cached for this version."""
        data = self._entry.read() if self._entry else None
        return None if data is None else bytes(data)

    def write(self, data: bytes) -> None:
        """Cache the bytes. If the cache folder cannot be written, nothing happens."""
        if self._entry:
            self._entry.write(data)

    def forget(self) -> None:
        if self._entry:
            self._entry.remove()


def checked_indices(path: str, indices: Indices, info: VideoInfo, view: View) -> list[int]:
    """Refuse indices outside the video, and a read that is over a limit."""
    limits.check_frame(path, *view.size)
    limits.check_read(path, length_hint(indices), *view.shape)
    array = np.asarray(indices)
    if array.ndim != 1 or (array.size and array.dtype.kind not in "iu"):
        cause = f"indices must be a flat sequence of integers, not {indices!r}"
        raise TypeError(f"{without_secrets(path)}: {cause}")
    numbers: list[int] = array.tolist()
    for number in numbers:
        if not 0 <= number < info.num_frames:
            cause = f"there is no frame {number}; it has {info.num_frames} frames"
            raise IndexError(f"{without_secrets(path)}: {cause}")
    return numbers


def write_view(frame: Pixels, view: View, out: Pixels) -> None:
    """Apply a view to one RGB frame. A frame of another size counts as a scaled copy."""
    ClipWriter([([0], view, [out])]).write(0, frame)


def empty_clip(count: int, view: View) -> Pixels:
    """Allocate frames `(T, H, W, 3)` for a view, with each channel contiguous in memory."""
    return empty((count, 3, *view.shape)).transpose(0, 2, 3, 1)


class BaseReader(ABC):
    """A reader that checks requests. A subclass sets `info` and defines `write_frames`."""

    info: VideoInfo
    reads_urls: ClassVar[bool] = True
    """This suits a subclass that opens its file with `open_media`."""
    is_still = from_pictures = False

    def __init__(self, path: files.PathLike) -> None:
        self.path = os.fspath(path)
        self._closed = False

    @abstractmethod
    def write_frames(self, wanted: list[int], view: View, slot: Slot) -> None:
        """Write a view of each frame to its slot. `wanted` is sorted and has no repeats."""

    def read(self, indices: Indices, size: tuple[int, int] | None = None) -> Pixels:
        view = View.whole(self.info.height, self.info.width)
        if size is not None:
            view = view.scaled(*check.pair("size", size))
        return self._read(indices, view, planar=False)

    def read_view(self, indices: Indices, view: View) -> Pixels:
        """Like `read`, for a view that does not flip. Each channel is contiguous in memory."""
        return self._read(indices, view, planar=True)

    def _read(self, indices: Indices, view: View, *, planar: bool) -> Pixels:
        if self._closed:
            raise ValueError(f"{self.path}: the reader is closed")
        order = checked_indices(self.path, indices, self.info, view)
        if planar:
            out = empty_clip(len(order), view)
        else:
            out = empty((len(order), *view.shape, 3))
        # A repeated frame is written once, and then copied to its other positions.
        position_of = {index: position for position, index in enumerate(order)}
        if position_of:
            self.write_frames(sorted(position_of), view, lambda index: out[position_of[index]])
        for position, index in enumerate(order):
            if position_of[index] != position:
                out[position] = out[position_of[index]]
        return out

    def close(self) -> None:
        self._closed = True
