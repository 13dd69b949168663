"""A mask of ids."""

import io
import re
from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass, field, replace
from functools import partial
from itertools import chain
from typing import Any

import numpy as np
from numpy.typing import NDArray

from zoo._clip.opener import reader_offering
from zoo._clip.picture import EXACT
from zoo._clip.plan import ClipPlan
from zoo._sample.following import BadCell, Field, FieldKind, nearest_pixels
from zoo._sample.source import Source
from zoo_core import MetadataError, OptionError
from zoo_kit import check, files, limits, media, pictures
from zoo_kit.readers import open_media

Ids = NDArray[Any]


@dataclass(frozen=True)
class Mask(Field):
    """A folder of palette or grey PNGs, or a lossless video, with a frame for each of the file's.

    It gives int64 ids `(T, H, W)`, each from the nearest pixel. `ids` maps stored ids to others.
    `white` is the id for 255 in a picture that has only black and white, and no palette.
    With `fill`, a folder may lack pictures: the last number in a name is the index of its frame, and
    a frame with no picture has that id everywhere.
    """

    _: KW_ONLY
    ids: Mapping[int, int] | None = field(default=None, hash=False)
    white: int | None = None
    fill: int | None = None
    _kind = FieldKind.MASK

    def __post_init__(self) -> None:
        super().__post_init__()
        if not isinstance(self.ids, Mapping | None):
            raise OptionError(f"ids must map ids to ids, as {{255: 1}} does, not {self.ids!r}")
        for number in chain(*(self.ids or {}).items(), [self.fill or 0, self.white or 0]):
            check.integer("an id of a mask", number, least=-(2**31))

    def _values(self, cell: Any, clips: list[ClipPlan], source: Source) -> list[Any]:
        path, count = self._path(cell, source), clips[0].info.num_frames
        wanted = np.unique([clip.indices for clip in clips]).tolist()
        limits.check_bytes(
            path,
            "its ids take",
            8 * len(clips) * len(clips[0].indices) * int(np.prod(clips[0].view.shape)),
        )
        try:
            if self.fill is None or not files.is_folder(path):
                frames = dict(zip(wanted, read_ids(path, wanted, count, source, self.white)))
            else:
                frames = _numbered(path, wanted, count, self.white)
        except MetadataError as error:
            raise BadCell(error) from None
        results = []
        for clip in clips:
            masks = np.empty((len(clip.indices), *clip.view.shape), np.int64)
            for mask, index in zip(masks, clip.indices.tolist()):
                if index in frames:
                    mask[:] = self._mapped(nearest_pixels(frames[index], clip.view, clip.info))
                else:
                    mask.fill(self.fill)
            results.append(masks)
        return results

    def _mapped(self, ids: Ids) -> Ids:
        if not self.ids:
            return ids
        stored = np.unique(ids)
        return np.array([self.ids.get(x, x) for x in stored.tolist()])[stored.searchsorted(ids)]


def _numbered(folder: str, wanted: list[int], count: int, white: int | None) -> dict[int, Ids]:
    """Those of the wanted frames that have a picture."""
    names: dict[int, str] = {}
    for name in media.frames_among(files.listing(folder).files):
        digits = re.findall("[0-9]+", files.stem(name))
        if not digits or int(digits[-1]) >= count or int(digits[-1]) in names:
            cause = f"its name must end in the index of a frame of its own, from 0 to {count - 1}"
            raise MetadataError(f"the mask {files.join(folder, name)}: {cause}")
        names[int(digits[-1])] = name
    there = [index for index in wanted if index in names]
    paths = [files.join(folder, names[index]) for index in there]
    return dict(zip(there, files.each(partial(_in_picture, white=white), paths)))


def read_ids(
    path: str, wanted: list[int], count: int, source: Source, white: int | None = None
) -> list[Ids]:
    def check_length(length: int) -> None:
        if length != count:
            raise MetadataError(f"the mask {path} has {length} frames, and the video has {count}")

    if files.is_folder(path):
        paths = [files.join(path, name) for name in media.frames_among(files.listing(path).files)]
    elif media.is_a(files.name(path), media.STILL):
        paths = [path]
    else:
        reader = reader_offering("read_ids", path).name
        opener = replace(source.pipeline.opener, reader=reader, prepared=None, picture=EXACT)
        video = source.open(path, opener)
        check_length(video.info.num_frames)
        return list(video.read_ids(wanted))
    check_length(len(paths))
    return files.each(partial(_in_picture, white=white), [paths[index] for index in wanted])


def _in_picture(path: str, white: int | None) -> Ids:
    with open_media(path) as file:
        data = io.BytesIO(file.read())
    with pictures.decoding(path), pictures.open_picture(path, data) as image:
        if image.format in ("JPEG", "MPO") or image.mode == "F":
            raise MetadataError(f"{path} is lossy or holds no integers; save masks as PNG")
        ids = _one_channel(path, np.asarray(pictures.upright(image)))
    if white is not None and image.mode != "P" and np.isin(ids, (0, 255)).all():
        return np.where(ids == 255, white, 0)
    return ids


def _one_channel(path: str, values: Ids) -> Ids:
    if values.ndim == 2:
        return values
    if values.shape[2] > 2 and (values[..., :1] != values[..., 1:3]).any():
        raise MetadataError(f"{path} has colours, and not ids; save masks with a palette, or grey")
    if values.shape[2] % 2 == 0 and np.ptp(values[..., -1]) and not np.ptp(values[..., 0]):
        return values[..., -1]  # It is drawn in the alpha channel alone.
    return values[..., 0]
