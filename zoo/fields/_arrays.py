"""Reads fields that have an array for each frame: in one NumPy file, or in a folder of files."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from zoo._clip.frame_numbers import paired_images
from zoo._clip.plan import ClipPlan
from zoo._sample.context import SampleContext
from zoo.fields._per_frame import open_entries, pick, reading
from zoo_core import MetadataError, VideoInfo
from zoo_kit import files, media
from zoo_kit.readers import open_media

Arrays = dict[int, NDArray[Any]]
"""By the index of its frame, each array that some clip needs."""


def frames_of(clips: list[ClipPlan]) -> list[int]:
    """Return the frames that any of the clips has, in order."""
    return list(np.unique([clip.indices for clip in clips]).tolist())


def in_one_file(
    cell: Any, clips: list[ClipPlan], context: SampleContext, *, may_lack_last: bool = False
) -> Arrays:
    """Read from a NumPy file whose first axis is time, or whose arrays are named by frames."""
    whole = replace(clips[0], indices=np.array(frames_of(clips)))
    with open_entries(cell, context) as entries:
        if may_lack_last and isinstance(entries, np.ndarray):
            info = _covered(whole.info, len(entries))
            whole = replace(
                whole, info=info, indices=whole.indices[whole.indices < info.num_frames]
            )
        [picked] = pick(entries, [whole], context.path(cell))
        return {at: np.array(x) for at, x in zip(whole.indices.tolist(), picked) if x is not None}


def in_folder(
    folder: str,
    names: list[str],
    read: Callable[[str], NDArray[Any]],
    clips: list[ClipPlan],
    *,
    may_lack_last: bool = False,
) -> Arrays:
    """Read from a folder with a file for each frame. They are paired as masks are."""
    info = clips[0].info
    if may_lack_last:
        info = _covered(info, len(names))
    wanted = [index for index in frames_of(clips) if index < info.num_frames]
    places = paired_images(folder, len(names), media.numbers_in(names), info)
    paths = [files.join(folder, names[places[index]]) for index in wanted]
    return dict(zip(wanted, files.each(read, paths)))


def files_with(folder: str, extensions: tuple[str, ...]) -> list[str]:
    """List a folder's files of the first of these extensions that it has, in order of frames."""
    if not files.is_folder(folder):
        return []
    for extension in extensions:
        names = [name for name in files.listing(folder).files if media.is_a(name, (extension,))]
        if names:
            return sorted(names, key=lambda name: (len(name), name))
    return []


def read_npy(path: str) -> NDArray[Any]:
    with open_media(path) as file, reading(path):
        return np.lib.format.read_array(file, allow_pickle=False)


def check_numbers(array: NDArray[Any], path: str, *, has_the_shape: bool, expected: str) -> None:
    if not (has_the_shape and array.size and array.dtype.kind in "iuf"):
        raise MetadataError(
            f"{path} has {array.dtype} {array.shape} for a frame, and not numbers {expected}"
        )


def _covered(info: VideoInfo, count: int) -> VideoInfo:
    """Return the video without its last frame, if `count` entries are for all the others."""
    if count != info.num_frames - 1 or not count:
        return info
    numbers = info.frame_numbers
    return replace(
        info, num_frames=count, numbering=lambda: numbers if numbers is None else numbers[:-1]
    )
