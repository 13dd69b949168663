"""Opens images with Pillow, and gives the pixels that a viewer shows."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import BinaryIO

import numpy as np
from PIL import ExifTags, Image, ImageOps, UnidentifiedImageError

from zoo_core import DecodeError, ZooError
from zoo_kit import content, limits
from zoo_kit.errors import CutOff, describe, require
from zoo_kit.readers import WHITE, Colour, Pixels

__all__ = ["decoding", "open_picture", "shown", "shown_size", "upright"]

_FORMATS = ("JPEG", "PNG", "GIF", "WEBP", "BMP", "TIFF", "PPM", "AVIF", "HEIF")
_SIDEWAYS = (5, 6, 7, 8)
"""The EXIF orientations that swap height and width."""
_pillow_limit_lock = threading.RLock()


@contextmanager
def _with_our_pixel_limit() -> Iterator[None]:
    """If the user has raised our limit past Pillow's, raise Pillow's within this block alone."""
    ours = limits.max_frame_pixels()
    if ours <= limits.DEFAULT_FRAME_PIXELS:
        yield
        return
    with _pillow_limit_lock:  # Pillow has only one limit, for all threads.
        pillows = Image.MAX_IMAGE_PIXELS
        try:
            if pillows:
                Image.MAX_IMAGE_PIXELS = max(ours, pillows)
            yield
        finally:
            Image.MAX_IMAGE_PIXELS = pillows


@contextmanager
def decoding(path: str) -> Iterator[None]:
    """Turn the many exceptions with which Pillow reports a damaged file into a `DecodeError`."""
    try:
        with _with_our_pixel_limit():
            yield
    except (ZooError, MemoryError):
        raise
    except UnidentifiedImageError:
        raise DecodeError(f"{path}: it is not an image, or its header is damaged") from None
    except Image.DecompressionBombError as error:
        raise limits.too_large(path, f"a frame ({error})") from None
    except Exception as error:
        raise CutOff(f"{path}: it is damaged or cut short ({describe(error)})") from None


def open_picture(path: str, file: BinaryIO) -> Image.Image:
    """Open an image, and refuse one that is over the limit on pixels."""
    Image.init()
    file.seek(0)
    if "HEIF" not in Image.OPEN and content.is_heif(file.read(32)):
        require("pillow_heif", f"reading {path}", "heic").register_heif_opener()
    file.seek(0)
    with _with_our_pixel_limit():
        image = Image.open(file, formats=[name for name in _FORMATS if name in Image.OPEN])
    limits.check_frame(path, image.height, image.width)
    return image


def _orientation(image: Image.Image) -> int:
    try:
        return int(image.getexif().get(ExifTags.Base.Orientation, 1))
    except (SyntaxError, ValueError, TypeError):  # Viewers show an image whose tags are broken.
        return 1


def shown_size(image: Image.Image) -> tuple[int, int]:
    """Return the height and width after rotation. Pillow rotates a TIFF by itself."""
    sideways = image.format != "TIFF" and _orientation(image) in _SIDEWAYS
    return (image.width, image.height) if sideways else (image.height, image.width)


def upright(image: Image.Image) -> Image.Image:
    """Rotate an image as its EXIF orientation says."""
    image.load()
    return ImageOps.exif_transpose(image) if _orientation(image) != 1 else image


def shown(image: Image.Image, background: Colour = WHITE) -> Pixels:
    """Return upright 8-bit RGB pixels, with any transparency over the background."""
    image = upright(image)
    if image.mode.startswith(("I", "F")):
        return _from_deep_grey(image, background)
    if image.has_transparency_data:
        backdrop = Image.new("RGBA", image.size, background)
        image = Image.alpha_composite(backdrop, image.convert("RGBA"))
    return np.asarray(image if image.mode == "RGB" else image.convert("RGB"))


def _from_deep_grey(image: Image.Image, background: Colour) -> Pixels:
    """Scale grey of more than eight bits. Pillow's own conversion would clip it at 255."""
    values = np.asarray(image)
    white = 65535
    if image.mode == "F":
        white = 1 if values.max() <= 1 else 255
    grey = np.rint(np.nan_to_num(values * (255 / white))).clip(0, 255).astype(np.uint8)
    pixels: Pixels = np.repeat(grey[..., None], 3, axis=2)
    transparent = image.info.get("transparency")
    if isinstance(transparent, int):
        pixels[values == transparent] = background
    return pixels
