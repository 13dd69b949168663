"""`Mask`: an id for each pixel."""

import io
from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass, field, replace
from itertools import chain
from math import prod
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image

from zoo._clip.frame_numbers import paired_images
from zoo._clip.opener import reader_offering
from zoo._clip.picture import EXACT
from zoo._clip.plan import ClipPlan
from zoo._sample.alignment import uncovered
from zoo._sample.context import SampleContext
from zoo._sample.field import Field
from zoo_core import MetadataError, OptionError, VideoInfo
from zoo_kit import check, files, limits, media, pictures
from zoo_kit.readers import read_media

Ids = NDArray[Any]

COLOURS = np.array(
    [(255, 40, 90), (0, 220, 255), (255, 210, 0), (150, 90, 255), (40, 255, 120), (255, 130, 0)]
)
"""The colours in which `preview` draws objects."""
_OPACITY = 0.55


@dataclass(frozen=True)
class Mask(Field):
    """A folder of palette or grey PNGs, or a lossless video, with a mask for each frame of the file.

    It gives int64 ids `(T, H, W)`, each from the nearest pixel. `ids` maps stored ids to others.
    `white` is the id for 255 in an image that has only black and white, and no palette. With `fill`,
    a folder may lack images, and a frame with none has that id everywhere. What a pad or a warp
    leaves uncovered has it too, or else 0.

    Beside a folder of frames, a mask belongs to the frame that has the same number in its name.
    """

    _: KW_ONLY
    ids: Mapping[int, int] | None = field(default=None, hash=False)
    white: int | None = None
    fill: int | None = None

    names_files = True

    def __post_init__(self) -> None:
        super().__post_init__()
        if not isinstance(self.ids, Mapping | None):
            raise OptionError(f"ids must map ids to ids, as {{255: 1}} does, not {self.ids!r}")
        for number in chain(*(self.ids or {}).items(), [self.fill or 0, self.white or 0]):
            check.integer("an id of a mask", number, least=-(2**31))

    def read_views(self, cell: Any, clips: list[ClipPlan], context: SampleContext) -> list[Any]:
        path, info = context.path(cell), clips[0].info
        shape = (len(clips[0].indices), *clips[0].view.shape)
        limits.check_bytes(path, "its ids take", 8 * len(clips) * prod(shape))

        wanted = np.unique([clip.indices for clip in clips]).tolist()
        if files.is_folder(path):
            stored = self._read_folder(path, wanted, info)
        else:
            stored = self._read_file(path, wanted, info, context)

        results = []
        for clip in clips:
            masks = np.empty((len(clip.indices), *clip.view.shape), np.int64)
            for mask, index in zip(masks, clip.indices.tolist()):
                if index in stored:
                    mask[:] = self._mapped(clip.view.apply(stored[index]))
                else:
                    mask.fill(self.fill)
            masks[:, uncovered(clip.view)] = self.fill or 0
            results.append(masks)
        return results

    def _read_folder(self, folder: str, wanted: list[int], info: VideoInfo) -> dict[int, Ids]:
        """Return the ids of those wanted frames that have an image."""
        names = self.files_in_folder(folder)
        numbers = media.numbers_in(names)
        images = paired_images(folder, len(names), numbers, info, may_lack=self.fill is not None)
        found = [index for index in wanted if images[index] >= 0]
        paths = [files.join(folder, names[images[index]]) for index in found]
        return dict(zip(found, files.each(self._read_image, paths)))

    def _read_file(
        self, path: str, wanted: list[int], info: VideoInfo, context: SampleContext
    ) -> dict[int, Ids]:
        if media.is_a(files.name(path), media.STILL):
            paired_images(path, 1, None, info)
            return {0: self._read_image(path)}
        reader = reader_offering("read_ids", path).name
        opener = context.builder.pipeline.opener
        opener = replace(opener.for_column(path, self.column), reader=reader, picture=EXACT)
        video = context.shared_video(path, opener)
        images = paired_images(path, video.info.num_frames, None, info)
        return dict(zip(wanted, video.read_ids(images[wanted])))

    def _read_image(self, path: str) -> Ids:
        ids, has_palette = read_ids(path)
        if self.white is not None and not has_palette and np.isin(ids, (0, 255)).all():
            return np.where(ids == 255, self.white, 0)
        return ids

    def _mapped(self, ids: Ids) -> Ids:
        if not self.ids:
            return ids
        stored = np.unique(ids)
        mapped = np.array([self.ids.get(value, value) for value in stored.tolist()])
        return mapped[stored.searchsorted(ids)]

    def files_in_folder(self, folder: str) -> list[str]:
        return files.frames_in(folder)

    def draw(self, frames: list[Image.Image], value: Any) -> list[Image.Image]:
        """Tint each id but 0. A value that `finish` has changed beyond use is not drawn."""
        if not torch.is_tensor(value) or value.is_floating_point():
            return frames
        if value.shape[1:] != (frames[0].height, frames[0].width):
            return frames
        drawn = [tinted(frame, ids) for frame, ids in zip(frames, value.numpy())]
        return drawn + frames[len(drawn) :]  # Appended stills have no masks.


def tinted(frame: Image.Image, ids: Ids) -> Image.Image:
    """Return the frame with a colour over each id but 0."""
    pixels = np.asarray(frame)
    blend = COLOURS[(ids - 1) % len(COLOURS)] * _OPACITY + pixels * (1 - _OPACITY)
    return Image.fromarray(np.where(ids[..., None], blend, pixels).astype(np.uint8))


def read_ids(path: str) -> tuple[Ids, bool]:
    """Return the integers `(H, W)` of a mask's image, and whether it has a palette."""
    data = io.BytesIO(read_media(path))
    with pictures.decoding(path), pictures.open_picture(path, data) as image:
        if image.format in ("JPEG", "MPO") or image.mode == "F":
            raise MetadataError(f"{path} is lossy or holds no integers; save masks as PNG")
        return _one_channel(path, np.asarray(pictures.upright(image))), image.mode == "P"


def _one_channel(path: str, values: Ids) -> Ids:
    """Return the channel that holds the ids. That is alpha only if the image is otherwise blank."""
    if values.ndim == 2:
        return values
    channels = values.shape[2]
    if channels > 2 and (values[..., :1] != values[..., 1:3]).any():
        raise MetadataError(f"{path} has colours, and not ids; save masks with a palette, or grey")
    has_alpha = channels in (2, 4)
    if has_alpha and np.ptp(values[..., -1]) and not np.ptp(values[..., 0]):
        return values[..., -1]
    return values[..., 0]
