"""`Flow`: how far each pixel moves to the file's next frame."""

import struct
from dataclasses import dataclass
from math import prod
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image

from zoo._clip.plan import ClipPlan
from zoo._sample.context import SampleContext
from zoo._sample.field import Field
from zoo.fields import _arrays
from zoo.fields._per_frame import array_files
from zoo_core import MetadataError
from zoo_kit import limits, media
from zoo_kit.readers import read_media

_EXTENSIONS = (".flo", ".npy")
_FLO_HEADER = struct.Struct("<4sii")
_UNKNOWN = 1e9
"""In a `.flo` file, a larger value marks a pixel whose flow is not known."""
_OPACITY = 0.7


@dataclass(frozen=True)
class Flow(Field):
    """A folder of `.flo` or `.npy` files, or one `.npy`, with each frame's flow to the file's next.

    It gives float32 `(2, T, H, W)`, x and then y, in the output's pixels. The last frame may have no
    entry: its flow is then 0, and `<key>_labelled`, `(T,)`, is false.
    """

    names_files = True
    extra_keys = ("labelled",)

    def read_views(self, cell: Any, clips: list[ClipPlan], context: SampleContext) -> list[Any]:
        path = context.path(cell)
        shape = (2, len(clips[0].indices), *clips[0].view.shape)
        limits.check_bytes(path, "its flow takes", 4 * len(clips) * prod(shape))
        if array_files(cell):
            stored = _arrays.in_one_file(cell, clips, context, may_lack_last=True)
        else:
            names = self.files_in_folder(path)
            if not names:
                raise MetadataError(f"{path} is no .npy file, and no folder of .flo or .npy files")
            stored = _arrays.in_folder(path, names, _read_file, clips, may_lack_last=True)

        results = []
        for clip in clips:
            flow = np.zeros(shape, np.float32)
            for place, index in enumerate(clip.indices.tolist()):
                if index in stored:
                    flow[:, place] = _in_view(_channels_first(stored[index], path), clip)
            results.append((flow, np.isin(clip.indices, list(stored))))
        return results

    def files_in_folder(self, folder: str) -> list[str]:
        return _arrays.files_with(folder, _EXTENSIONS)

    def draw(self, frames: list[Image.Image], value: Any) -> list[Image.Image]:
        """Tint what moves. The hue is its direction, and the clip's fastest has the most colour."""
        flow = value[0]
        if not torch.is_tensor(flow) or flow.shape[2:] != (frames[0].height, frames[0].width):
            return frames
        x, y = flow.float().nan_to_num(0, 0, 0).numpy()
        speeds = np.hypot(x, y)
        opacities = (255 * _OPACITY * speeds / (speeds.max() or 1)).astype(np.uint8)
        hues = (255 * (np.arctan2(y, x) / (2 * np.pi) % 1)).astype(np.uint8)
        full = Image.new("L", frames[0].size, 255)
        drawn = []
        for frame, hue, opacity in zip(frames, hues, opacities):
            colours = Image.merge("HSV", (Image.fromarray(hue), full, full)).convert("RGB")
            drawn.append(Image.composite(colours, frame, Image.fromarray(opacity)))
        return drawn + frames[len(drawn) :]  # Appended stills have no flow.


def _in_view(flow: NDArray[Any], clip: ClipPlan) -> NDArray[np.float64]:
    """Move each vector `(2, H, W)` to its place in the output, and scale and turn it likewise."""
    height, width = clip.info.stored_size or (clip.info.height, clip.info.width)
    # Flow that was computed at another size counts its own pixels.
    to_output = clip.view.matrix[:2, :2] * [width / flow.shape[2], height / flow.shape[1]]
    vectors: NDArray[np.float64] = np.einsum("ij,jhw->ihw", to_output, clip.view.apply(flow))
    return vectors


def _channels_first(flow: NDArray[Any], path: str) -> NDArray[Any]:
    has_the_shape = flow.ndim == 3 and 2 in (flow.shape[0], flow.shape[2])
    expected = "(H, W, 2) or (2, H, W)"
    _arrays.check_numbers(flow, path, has_the_shape=has_the_shape, expected=expected)
    return np.moveaxis(flow, 2, 0) if flow.shape[2] == 2 else flow


def _read_file(path: str) -> NDArray[Any]:
    if media.is_a(path, (".npy",)):
        return _arrays.read_npy(path)
    data = read_media(path)
    mark, width, height = _FLO_HEADER.unpack_from(data.ljust(_FLO_HEADER.size))
    if mark != b"PIEH":
        raise MetadataError(f"{path} does not start as a .flo file does")
    if min(width, height) < 1 or len(data) != _FLO_HEADER.size + 8 * width * height:
        raise MetadataError(f"{path} has {len(data)} bytes, which is not flow of {height}×{width}")
    flow = np.frombuffer(data, "<f4", offset=_FLO_HEADER.size).reshape(height, width, 2)
    return np.where(np.abs(flow) > _UNKNOWN, np.float32("nan"), flow)
