"""Ready-made chains of operators that load a path, or a list of paths, as PIL images."""

import os

from zoo.ops._loaders import ImageCropAndResize, LoadImage, LoadVideo
from zoo.ops._operator import Operator
from zoo.ops._plain import (
    RouteByExtensionName,
    RouteByType,
    SequentialProcess,
    ToAbsolutePath,
    ToList,
)
from zoo_kit.files import PathLike

_PATH = (str, os.PathLike)
_LIST = (list, tuple)
_STILLS = ("jpg", "jpeg", "jfif", "png", "bmp", "tif", "tiff")


def default_image_operator(
    base_path: PathLike = "",
    max_pixels: int = 1920 * 1080,
    height: int | None = None,
    width: int | None = None,
    height_division_factor: int = 16,
    width_division_factor: int = 16,
) -> Operator:
    """Return an operator that loads a path as an image, and a list of paths as a list of them."""
    factors = height_division_factor, width_division_factor
    fit = ImageCropAndResize(height, width, max_pixels, *factors)
    image = ToAbsolutePath(base_path) >> LoadImage() >> fit
    return RouteByType([(_PATH, image), (_LIST, SequentialProcess(image))])


def default_video_operator(
    base_path: PathLike = "",
    max_pixels: int = 1920 * 1080,
    height: int | None = None,
    width: int | None = None,
    height_division_factor: int = 16,
    width_division_factor: int = 16,
    num_frames: int = 81,
    time_division_factor: int = 4,
    time_division_remainder: int = 1,
    target_fps: float | None = None,
    *,
    frame_rate: float = 24,
    fix_frame_rate: bool = False,
) -> Operator:
    """Return an operator that loads a video's first frames, a still or a list of stills as a list."""
    factors = height_division_factor, width_division_factor
    fit = ImageCropAndResize(height, width, max_pixels, *factors)
    if fix_frame_rate and target_fps is None:
        target_fps = frame_rate
    video = LoadVideo(num_frames, time_division_factor, time_division_remainder, fit, target_fps)
    still = LoadImage() >> fit
    by_kind = RouteByExtensionName([(_STILLS, still >> ToList()), (None, video)])
    locate = ToAbsolutePath(base_path)
    return RouteByType([(_PATH, locate >> by_kind), (_LIST, SequentialProcess(locate >> still))])
