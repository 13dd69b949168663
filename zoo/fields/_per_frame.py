"""Reads a cell that has something for each frame: a list, a mapping, or a NumPy file."""

import json
import zipfile
import zlib
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Any

import numpy as np
from numpy.typing import NDArray

from zoo._clip.plan import ClipPlan
from zoo._sample.context import SampleContext
from zoo_core import MetadataError
from zoo_kit import files, media
from zoo_kit.cells import as_list, is_blank, names_in
from zoo_kit.errors import describe
from zoo_kit.readers import open_media

_UNREADABLE = (ValueError, EOFError, MemoryError, zipfile.BadZipFile, zlib.error)


def array_files(cell: Any) -> list[str]:
    """Return the `.npy` and `.npz` files that a cell names."""
    if isinstance(cell, list | tuple | np.ndarray | Mapping):
        return []
    return [name for name in names_in(cell) if media.is_a(files.name(name), (".npy", ".npz"))]


def clip_entries(cell: Any, clips: list[ClipPlan], context: SampleContext) -> list[list[Any]]:
    """Return for each clip the entries of its frames, with `None` for a frame that has none."""
    with open_entries(cell, context) as entries:
        return pick(entries, clips, subject_of(cell, context))


def subject_of(cell: Any, context: SampleContext) -> str:
    """Return what an error calls the cell."""
    return context.path(cell) if array_files(cell) else "it"


@contextmanager
def open_entries(cell: Any, context: SampleContext) -> Iterator[Any]:
    """Open a cell as a list, an array, or a mapping from frame numbers. Files are read lazily."""
    if not array_files(cell):
        yield parsed(cell)
        return
    path = context.path(cell)
    with open_media(path) as file:
        if media.is_a(files.name(path), (".npz",)):
            with reading(path):
                archive = zipfile.ZipFile(file)
            yield _archive_entries(_Archive(archive, path))
            return
        array: NDArray[Any]
        with reading(path):
            if files.is_plain(path):
                array = np.lib.format.open_memmap(path, "r")
            else:
                array = np.lib.format.read_array(file, allow_pickle=False)
        yield _with_frames(array, path)


def pick(entries: Any, clips: list[ClipPlan], subject: str = "it") -> list[list[Any]]:
    """Check open entries against the video's length, and return those of each clip's frames."""
    count = clips[0].info.num_frames
    if isinstance(entries, Mapping):
        keys = _keys_by_frame(entries, count, subject)
        wanted = {int(index) for clip in clips for index in clip.indices}
        found = {index: entries[keys[index]] for index in wanted if index in keys}
        return [[found.get(int(index)) for index in clip.indices] for clip in clips]
    check_length(entries, count, subject)
    return [[entries[index] for index in clip.indices] for clip in clips]


def check_length(entries: Any, count: int, subject: str) -> None:
    if len(entries) != count:
        raise MetadataError(
            f"{subject} has {len(entries)} entries, and the video has {count} frames"
        )


def parsed(cell: Any) -> Any:
    """Return the list, array or mapping that a cell holds. In a CSV it is text."""
    if isinstance(cell, Mapping):
        return cell
    if isinstance(cell, np.ndarray) and cell.ndim and cell.dtype != object:
        return cell
    if isinstance(cell, str) and cell.lstrip().startswith("{"):
        try:
            return json.loads(cell)
        except ValueError as error:
            raise MetadataError(f"{cell!r:.80} is not a JSON object ({error})") from None
    return listed(cell)


def listed(cell: Any) -> list[Any]:
    """Return the list that a cell holds. In a CSV it is text, as JSON, Python or NumPy prints it."""
    value = cell.tolist() if hasattr(cell, "tolist") else cell
    if isinstance(cell, str):
        try:
            value = as_list(cell)
        except ValueError as error:
            raise MetadataError(str(error)) from None
    if not isinstance(value, list | tuple):
        raise MetadataError("it is empty" if is_blank(cell) else f"{cell!r:.80} is not a list")
    return list(value)


def as_numbers(items: Any) -> NDArray[Any] | None:
    """Return the items as one array, or `None` unless they are numbers of one shape."""
    with suppress(ValueError):  # The items differ in length.
        array = np.array(items)
        return array if array.dtype.kind in "biuf" else None
    return None


def _keys_by_frame(keys: Iterable[Any], count: int, subject: str) -> dict[int, Any]:
    by_frame: dict[int, Any] = {}
    for key in keys:
        if not str(key).isdecimal():
            raise MetadataError(f"{subject} has the key {key!r:.40}, which is not a frame's number")
        frame = int(key)
        if frame in by_frame:
            raise MetadataError(f"{subject} has two entries for frame {frame}")
        if frame >= count:
            raise MetadataError(
                f"{subject} has an entry for frame {frame}, and the video has {count} frames, "
                "which count from 0"
            )
        by_frame[frame] = key
    return by_frame


class _Archive(Mapping[str, NDArray[Any]]):
    """The arrays of a `.npz` file, each read when it is asked for."""

    def __init__(self, archive: zipfile.ZipFile, path: str) -> None:
        self.archive = archive
        self.path = path
        self.members = {name.removesuffix(".npy"): name for name in archive.namelist()}

    def __getitem__(self, name: str) -> NDArray[Any]:
        with reading(self.path), self.archive.open(self.members[name]) as member:
            array: NDArray[Any] = np.lib.format.read_array(member, allow_pickle=False)
        return array

    def __iter__(self) -> Iterator[str]:
        return iter(self.members)

    def __len__(self) -> int:
        return len(self.members)


def _archive_entries(archive: _Archive) -> Any:
    """Return the one array of a `.npz` file, or its arrays if they are named by frame numbers."""
    names = list(archive)
    if all(name.isdecimal() for name in names):
        return archive
    if len(names) > 1:
        raise MetadataError(
            f"{archive.path} holds the arrays {names!r:.80}; it must hold one array, or one for "
            "each frame under the frame's number"
        )
    return _with_frames(archive[names[0]], archive.path)


def _with_frames(array: NDArray[Any], path: str) -> NDArray[Any]:
    if not array.ndim:
        raise MetadataError(f"{path} holds one value, and not one for each frame")
    return array


@contextmanager
def reading(path: str) -> Iterator[None]:
    try:
        yield
    except _UNREADABLE as error:
        raise MetadataError(
            f"{path} is not a NumPy array of plain values ({describe(error)})"
        ) from None
