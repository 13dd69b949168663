"""A mask of ids."""

import io
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from zoo._clip.notices import Kind, notice
from zoo._clip.picture import Picture
from zoo._clip.plan import ClipPlan
from zoo._dataset.following import BadCell, Field, FieldKind
from zoo._dataset.source import Source
from zoo_core import MetadataError, View
from zoo_kit import files, limits, media, pictures
from zoo_kit.readers import open_media

Ids = NDArray[Any]
_AS_THEY_ARE = Picture("stored", None, stored_on_purpose=True)
_LOSSY_OR_NOT = ("hevc", "vp9", "av1")


@dataclass(frozen=True)
class Mask(Field):
    """A folder of palette or grey PNGs, or a lossless video, with a frame for each of the file's.

    It gives int64 ids `(T, H, W)`, each from the nearest pixel.
    """

    _kind = FieldKind.MASK

    def _values(self, cell: Any, clips: list[ClipPlan], source: Source) -> list[Any]:
        path, count = self._path(cell, source), clips[0].info.num_frames
        wanted = np.unique([clip.indices for clip in clips]).tolist()
        limits.check_bytes(
            path,
            "its ids take",
            8 * len(clips) * len(clips[0].indices) * int(np.prod(clips[0].view.shape)),
        )
        try:
            frames = dict(zip(wanted, read_ids(path, wanted, count, source)))
        except MetadataError as error:
            raise BadCell(error) from None
        results = []
        for clip in clips:
            rows, columns = _places(clip.view, clip.info.height, clip.info.width)
            picked = [_nearest(frames[index], rows, columns) for index in clip.indices.tolist()]
            results.append(np.stack(picked).astype(np.int64))
        return results


def read_ids(path: str, wanted: list[int], count: int, source: Source) -> list[Ids]:
    def check_length(length: int) -> None:
        if length != count:
            raise MetadataError(f"the mask {path} has {length} frames, and the video has {count}")

    if files.is_folder(path):
        paths = [files.join(path, name) for name in media.frames_among(files.listing(path).files)]
    elif media.is_a(files.name(path), media.STILL):
        paths = [path]
    else:
        opener = replace(source.pipeline.opener, reader="pyav", prepared=None, picture=_AS_THEY_ARE)
        video = source.open(path, opener)
        check_length(video.info.num_frames)
        if video.codec in _LOSSY_OR_NOT:
            cause = f"{video.codec} does not show whether it is lossless; if not, ids are wrong"
            notice(Kind.MASK_CODEC, f"the mask {path}: {cause}. Grey FFV1 and PNG are safe")
        return list(video.read_ids(wanted))
    check_length(len(paths))
    return files.each(_in_picture, [paths[index] for index in wanted])


def _in_picture(path: str) -> Ids:
    with open_media(path) as file:
        data = io.BytesIO(file.read())
    with pictures.decoding(path), pictures.open_picture(path, data) as image:
        if image.format in ("JPEG", "MPO") or image.mode == "F":
            raise MetadataError(f"{path} is lossy or holds no integers; save masks as PNG")
        values = np.asarray(pictures.upright(image))
    if values.ndim == 2:
        return values
    if values.shape[2] > 2 and (values[..., :1] != values[..., 1:3]).any():
        raise MetadataError(f"{path} has colours, and not ids; save masks with a palette, or grey")
    if values.shape[2] % 2 == 0 and np.ptp(values[..., -1]) and not np.ptp(values[..., 0]):
        return values[..., -1]  # It is drawn in the alpha channel alone.
    return values[..., 0]


def _places(view: View, height: int, width: int) -> tuple[Ids, Ids]:
    """Where the centre of each row and column of the result is in the picture, from 0 to 1."""
    (left, right), (top, bottom) = view.map_points(np.array([0, width]), np.array([0, height]))
    rows, columns = (np.arange(length) + 0.5 for length in view.shape)
    return (rows - top) / (bottom - top), (columns - left) / (right - left)


def _nearest(ids: Ids, rows: Ids, columns: Ids) -> Ids:
    for axis, places in enumerate((rows, columns)):
        ids = ids.take((places * ids.shape[axis] + 1e-9).astype(np.int64), axis, mode="clip")
    return ids
