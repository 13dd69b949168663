"""What all built-in readers share: checking a request, and ordering the answer."""

import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import NDArray

from zoo_core import DecodeError, MetadataError, VideoInfo, ZooError
from zoo_core import _options as check
from zoo_core._errors import EmptyFile, MissingFile, describe, without_secrets
from zoo_core._view import View
from zoo_plugins import _storage as storage
from zoo_plugins._pixels import apply_view, to_array, to_tensor
from zoo_plugins.readers import _limits as limits

Pixels = NDArray[np.uint8]
Indices = Sequence[int] | NDArray[Any]
Slot = Callable[[int], Pixels]
"""Gives the array `(H, W, 3)` that the frame with some index is to be written to."""

STILL_FPS = 30.0


@contextmanager
def opening(path: str) -> Iterator[None]:
    """Makes a failure to reach a media file that file's error."""
    try:
        yield
    except FileNotFoundError:
        raise MissingFile(
            f"{path}: the file does not exist{' (404)' * storage.is_url(path)}"
        ) from None
    except IsADirectoryError:
        raise DecodeError(
            f"{path}: it is a folder; reader='image' reads folders of frames"
        ) from None
    except MetadataError as error:
        raise DecodeError(error) from None
    except ZooError:
        raise
    except (OSError, ValueError) as error:
        raise DecodeError(f"{path}: cannot open it: {describe(error)}") from error


def open_media(path: str) -> BinaryIO:
    """Open a file that should hold media."""
    with opening(path):
        file = storage.open_binary(path)
    if not file.seek(0, os.SEEK_END):
        file.close()
        raise EmptyFile(f"{path}: the file is empty")
    file.seek(0)
    return file


def checked_indices(path: str, indices: Indices, info: VideoInfo) -> NDArray[np.int64]:
    array, path = np.asarray(indices), without_secrets(path)
    if array.ndim != 1 or (array.size and array.dtype.kind not in "iu"):
        raise TypeError(f"{path}: indices must be a flat sequence of integers, not {indices!r}")
    outside = array[(array < 0) | (array >= info.num_frames)]
    if outside.size:
        raise IndexError(f"{path}: there is no frame {outside[0]}; it has {info.num_frames} frames")
    return array.astype(np.int64, copy=False)


def write_view(frame: Pixels, view: View, out: Pixels) -> None:
    """Apply a view to one RGB frame. A frame of another size stands for the same picture."""
    if frame.shape[:2] != (view.rows.source, view.columns.source):
        view = view.on_copy(frame.shape[:2])
    if view.scales:
        frame = to_array(apply_view(to_tensor(frame[None]), view))[0]
    else:
        frame = frame[view.rows.box, view.columns.box][view.rows.kept, view.columns.kept]
    out[:] = frame


class BaseReader(ABC):
    """A subclass sets `info` and writes the frames that it is asked for."""

    info: VideoInfo
    reads_urls = True
    """Any other reader is given a local copy."""
    is_still = False
    """Whether this is one picture and not a clip."""
    from_pictures = False
    """Whether the frames are picture files."""

    def __init__(self, path: storage.PathLike) -> None:
        self.path = os.fspath(path)
        self._closed = False

    @abstractmethod
    def _write(self, wanted: list[int], view: View, slot: Slot) -> None:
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
        order = checked_indices(self.path, indices, self.info).tolist()
        height, width = view.shape
        limits.check_read(self.path, len(order), height, width)
        if planar:
            out = np.empty((len(order), 3, height, width), np.uint8).transpose(0, 2, 3, 1)
        else:
            out = np.empty((len(order), height, width, 3), np.uint8)
        place = {index: position for position, index in enumerate(order)}
        if place:
            self._write(sorted(place), view, lambda index: out[place[index]])
        for position, index in enumerate(order):
            if place[index] != position:
                out[position] = out[place[index]]
        return out

    def close(self) -> None:
        self._closed = True
