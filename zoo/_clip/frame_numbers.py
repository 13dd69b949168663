"""Finds the frames of a folder by the numbers in their names, which may have gaps and steps."""

import base64
import zlib
from bisect import bisect_left
from collections.abc import Sequence
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from zoo_core import MetadataError, VideoInfo


def indices_between(path: str, numbers: Sequence[int], start: int, stop: int) -> range:
    """Return the indices of the frames whose numbers go from `start` up to `stop`, excluded."""
    indices = range(bisect_left(numbers, start), bisect_left(numbers, stop))
    if len(indices) < stop - start:
        step = min((after - before for before, after in pairwise(numbers)), default=1)
        # One frame may be absent, as tools disagree by one on a video's length.
        if not indices or len(indices) < (stop - start) // step - 1:
            raise MetadataError(
                f"{path}: its row asks for frames {start} to {stop - 1}, but it has only "
                f"{len(indices)} with those numbers. Restore the others, or skip the row with "
                "on_error='skip'"
            )
    return indices


def paired_images(
    path: str,
    count: int,
    numbers: Sequence[int] | None,
    video: VideoInfo,
    *,
    may_lack: bool = False,
) -> NDArray[np.int64]:
    """For each frame of `video`, return the index of its image among `count` others, or -1.

    If the names on both sides hold numbers, those pair them. Otherwise images go in order; or, where
    they `may_lack` some frames, the number in a name is the index of its frame.
    """
    frame_numbers = video.frame_numbers
    is_complete = count == video.num_frames
    counts = f"{path} has {count} frames, and the video has {video.num_frames}"
    if not may_lack and (numbers is None or frame_numbers is None):
        if not is_complete:
            raise MetadataError(f"{counts}; they are paired by index")
        return np.arange(count)
    if numbers is None:
        raise MetadataError(f"{path}: each image's name must hold the number of a frame of its own")

    ours = np.asarray(numbers, np.int64)
    theirs = np.arange(video.num_frames) if frame_numbers is None else np.asarray(frame_numbers)
    has_image, has_frame = np.isin(theirs, ours), np.isin(ours, theirs)
    # Two whole sequences may count differently, as from 0 and from 1.
    counts_differently = not has_image.any() or (_is_even(ours) and _is_even(theirs))
    if frame_numbers is not None and is_complete and counts_differently:
        return np.arange(count)

    # Images of frames that are absent do no harm, if nothing else hints at another numbering.
    is_spare = has_image.all() & (theirs[0] < ours) & (ours < theirs[-1])
    strays = ours[~has_frame & ~is_spare]
    if len(strays):
        raise MetadataError(
            f"{path} has an image with the number {strays[0]}, and no frame has that number; the "
            f"frames are numbered from {theirs[0]} to {theirs[-1]}"
        )
    if not (may_lack or has_image.all()):
        raise MetadataError(f"{counts}; none has the number {theirs[~has_image][0]}")
    return np.where(has_image, ours.searchsorted(theirs), -1)


def _is_even(numbers: NDArray[np.int64]) -> bool:
    return not np.diff(numbers, 2).any()


def packed(numbers: Sequence[int] | None) -> str | None:
    """Return frame numbers as short text, for a cache or a prepared copy."""
    if numbers is None:
        return None
    steps = np.diff(np.asarray(numbers, np.int64), prepend=0).astype("<i8")
    return base64.b64encode(zlib.compress(steps.tobytes())).decode()


def unpacked(text: str | None) -> Sequence[int] | None:
    if text is None:
        return None
    steps = np.frombuffer(zlib.decompress(base64.b64decode(text)), "<i8")
    return np.cumsum(steps)  # type: ignore[return-value]
