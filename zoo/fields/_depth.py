"""`Depth`: a distance for each pixel."""

from dataclasses import dataclass, replace
from math import prod
from typing import Any

import numpy as np
import torch
from PIL import Image

from zoo._clip.frame_numbers import paired_images
from zoo._clip.opener import reader_offering
from zoo._clip.picture import EXACT
from zoo._clip.plan import ClipPlan
from zoo._sample.context import SampleContext
from zoo._sample.field import Field
from zoo.fields import _arrays
from zoo.fields._per_frame import array_files
from zoo_core import MetadataError
from zoo_kit import check, files, limits
from zoo_kit.check import Positive

_NEAR, _FAR = np.array([255, 220, 40]), np.array([40, 40, 200])
_OPACITY = 0.6


@dataclass(frozen=True)
class Depth(Field):
    """16-bit or float images, a video in deep grey, or `.npy` files, with a map for each frame.

    It gives float32 `(T, H, W)`: the nearest pixel's stored value times `scale`. What a pad or a
    warp leaves uncovered is 0.
    """

    scale: Positive = 1

    names_files = True

    def __post_init__(self) -> None:
        super().__post_init__()
        check.arguments(type(self), {"scale": self.scale})

    def read_views(self, cell: Any, clips: list[ClipPlan], context: SampleContext) -> list[Any]:
        path = context.path(cell)
        shape = (len(clips[0].indices), *clips[0].view.shape)
        limits.check_bytes(path, "its depth takes", 4 * len(clips) * prod(shape))
        stored = self._read(cell, clips, context)

        results = [np.empty(shape, np.float32) for _ in clips]
        for clip, maps in zip(clips, results):
            for depth, index in zip(maps, clip.indices.tolist()):
                # A frame with no entry has no distance anywhere, which sensors also mark with 0.
                values = stored.get(index, np.zeros((1, 1)))
                if values.ndim == 3 and 1 in (values.shape[0], values.shape[2]):
                    values = values.squeeze(2 if values.shape[2] == 1 else 0)
                _arrays.check_numbers(
                    values, path, has_the_shape=values.ndim == 2, expected="(H, W)"
                )
                depth[:] = clip.view.apply(values).astype(np.float64) * self.scale
        return results

    def _read(self, cell: Any, clips: list[ClipPlan], context: SampleContext) -> _arrays.Arrays:
        path, info = context.path(cell), clips[0].info
        if array_files(cell):
            return _arrays.in_one_file(cell, clips, context)
        names = _arrays.files_with(path, (".npy",))
        if names:
            return _arrays.in_folder(path, names, _arrays.read_npy, clips)

        reader = None
        if not files.is_folder(path):
            reader = reader_offering("read_levels", path).name
        opener = context.builder.pipeline.opener.for_column(path, self.column)
        video = context.shared_video(path, replace(opener, reader=reader, picture=EXACT))
        images = paired_images(path, video.info.num_frames, video.info.frame_numbers, info)
        wanted = _arrays.frames_of(clips)
        levels, bits = video.read_levels(images[wanted])
        if bits <= 8:
            raise MetadataError(f"{path} has 8 bits, and depth needs 16-bit or float images")
        return dict(zip(wanted, levels))

    def files_in_folder(self, folder: str) -> list[str]:
        arrays = _arrays.files_with(folder, (".npy",))
        return arrays or files.frames_in(folder)

    def draw(self, frames: list[Image.Image], value: Any) -> list[Image.Image]:
        """Tint what has a distance, from yellow for the clip's nearest to blue for its farthest."""
        if not torch.is_tensor(value) or value.shape[1:] != (frames[0].height, frames[0].width):
            return frames
        depth = value.double().nan_to_num(0, 0, 0).numpy()
        known = depth[depth != 0]
        if not known.size:
            return frames
        shares = (depth - known.min())[..., None] / (np.ptp(known) or 1)
        drawn = []
        for frame, share, distances in zip(frames, shares, depth):
            pixels = np.asarray(frame)
            blend = (_NEAR + (_FAR - _NEAR) * share) * _OPACITY + pixels * (1 - _OPACITY)
            blend = np.where(distances[..., None] != 0, blend, pixels)
            drawn.append(Image.fromarray(blend.astype(np.uint8)))
        return drawn + frames[len(drawn) :]  # Appended stills have no depth.
