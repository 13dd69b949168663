"""`Instances`: a mask for each object, so that objects may overlap."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from math import prod
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image

from zoo._clip.frame_numbers import paired_images
from zoo._clip.plan import ClipPlan
from zoo._sample.context import SampleContext
from zoo._sample.field import Field
from zoo.fields import _arrays, _rle
from zoo.fields._mask import read_ids, tinted
from zoo.fields._per_frame import array_files, open_entries, pick, subject_of
from zoo_core import MetadataError
from zoo_kit import files, limits, media
from zoo_kit.cells import is_blank, names_in

Objects = Iterator[tuple[int, NDArray[np.bool_]]]
"""The masks of one frame, each with its object's number. They are decoded one at a time."""


@dataclass(frozen=True)
class Instances(Field):
    """For each frame, a COCO RLE or `None` for each object; or a folder of PNGs for each object.

    It gives bool `(T, n, H, W)` for all `n` objects of the file, and `<key>_labelled`, `(T,)`,
    which is false for a frame with no entry.
    """

    extra_keys = ("labelled",)

    def files(self, cell: Any) -> list[str]:
        if isinstance(cell, list | tuple | np.ndarray | Mapping) or is_blank(cell):
            return []
        is_data = isinstance(cell, str) and _is_bracketed(cell.strip())
        return [] if is_data else names_in(cell)

    def read_views(self, cell: Any, clips: list[ClipPlan], context: SampleContext) -> list[Any]:
        if Instances.files(self, cell) and not array_files(cell):
            count, frames = _in_folders(context.path(cell), clips)
        else:
            count, frames = _in_entries(cell, clips, context)
        shapes = [(len(clip.indices), count, *clip.view.shape) for clip in clips]
        limits.check_bytes(clips[0].path, "its objects' masks take", sum(map(prod, shapes)))

        results = [np.zeros(shape, bool) for shape in shapes]
        for index, objects in frames.items():
            for number, mask in objects:
                for clip, masks in zip(clips, results):
                    if index in clip.indices:
                        masks[clip.indices == index, number] = clip.view.apply(mask)
        return [(masks, np.isin(x.indices, list(frames))) for x, masks in zip(clips, results)]

    def draw(self, frames: list[Image.Image], value: Any) -> list[Image.Image]:
        """Tint each object. A value that `finish` has changed beyond use is not drawn."""
        masks = value[0]
        if not torch.is_tensor(masks) or masks.shape[2:] != (frames[0].height, frames[0].width):
            return frames
        drawn = list(frames)
        for place, objects in enumerate(masks.bool().numpy()[: len(frames)]):
            for number, mask in enumerate(objects, 1):
                drawn[place] = tinted(drawn[place], mask * number)
        return drawn


def _is_bracketed(text: str) -> bool:
    return text.startswith(("[", "{")) and text.endswith(("]", "}"))


def _in_entries(
    cell: Any, clips: list[ClipPlan], context: SampleContext
) -> tuple[int, dict[int, Objects]]:
    """Return the number of objects, and those of each of the clips' frames that has an entry."""
    with open_entries(cell, context) as entries:
        picked = pick(entries, clips, subject_of(cell, context))
        count = _count_objects(entries)
    frames = {}
    for clip, of_clip in zip(clips, picked):
        for index, entry in zip(clip.indices.tolist(), of_clip):
            if entry is not None:
                frames[index] = _decoded(entry, index, clip.path)
    return count, frames


def _count_objects(entries: Any) -> int:
    """Return the length that all entries have, since an object is known by its place in them."""
    count = 0
    for frame, entry in entries.items() if isinstance(entries, Mapping) else enumerate(entries):
        if entry is None:
            continue
        if not isinstance(entry, list | tuple | np.ndarray):
            raise MetadataError(
                f"frame {frame} has {entry!r:.80}, and not a list with an RLE for each object"
            )
        if count and len(entry) not in (0, count):
            raise MetadataError(
                f"frame {frame} has {len(entry)} objects, and an earlier one has {count}; "
                "write null for an absent object"
            )
        count = count or len(entry)
    return count


def _decoded(entry: Any, index: int, path: str) -> Objects:
    for number, rle in enumerate(entry):
        try:
            if rle is not None:
                yield number, _rle.decode(rle, path)
        except MetadataError as error:
            raise MetadataError(f"frame {index}, object {number}: {error}") from None


def _in_folders(root: str, clips: list[ClipPlan]) -> tuple[int, dict[int, Objects]]:
    """Like `_in_entries`. A frame has an entry if any object has an image of it."""
    if not files.is_folder(root):
        raise MetadataError(f"{root} is not a folder with a folder of PNGs for each object")
    listing = files.listing(root)
    if not listing.folders and media.frames_among(listing.files):
        raise MetadataError(
            f"{root} has images, and no folder for each object; read images of ids with Mask"
        )
    wanted = _arrays.frames_of(clips)
    paths: dict[int, dict[int, str]] = {}
    for number, name in enumerate(sorted(listing.folders, key=_by_number)):
        folder = files.join(root, name)
        names = files.frames_in(folder)
        numbers = media.numbers_in(names)
        images = paired_images(folder, len(names), numbers, clips[0].info, may_lack=True)
        for index in wanted:
            if images[index] >= 0:
                paths.setdefault(index, {})[number] = files.join(folder, names[images[index]])
    return len(listing.folders), {index: _opened(found) for index, found in paths.items()}


def _by_number(name: str) -> str:
    """A key that sorts `object_2` before `object_10`."""
    return re.sub(r"\d+", lambda digits: digits[0].zfill(20), name)


def _opened(paths: dict[int, str]) -> Objects:
    for number, (ids, _) in zip(paths, files.each(read_ids, list(paths.values()))):
        yield number, ids != 0
