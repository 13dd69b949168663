"""Limits that stop a false header or a wrong request before memory is allocated."""

import math
import os
from fractions import Fraction

from zoo_core import DecodeError, MetadataError, OptionError
from zoo_kit.check import from_environment
from zoo_kit.errors import Unsupported

__all__ = ["check_bytes", "check_cells", "check_frame", "check_table"]

DEFAULT_FRAME_PIXELS = 2**27
_FRAME, _READ = "ZOO_MAX_FRAME_PIXELS", "ZOO_MAX_READ_BYTES"
_TABLE, _CAPTION = "ZOO_MAX_TABLE_BYTES", "ZOO_MAX_CAPTION_CHARACTERS"
_COLUMNS = "ZOO_MAX_TABLE_COLUMNS"


def max_frame_pixels() -> int:
    return from_environment(_FRAME, DEFAULT_FRAME_PIXELS)


def too_large(path: str, frame: str) -> DecodeError:
    return Unsupported(
        f"{path}: {frame} is over the limit of {max_frame_pixels():,} pixels; "
        f"set the environment variable {_FRAME} to raise it"
    )


def check_frame(path: str, height: int, width: int) -> None:
    if height * width > max_frame_pixels():
        raise too_large(path, f"a frame of {height}×{width}")


def check_read(path: str, count: int, height: int, width: int) -> None:
    check_frame(path, height, width)
    check_bytes(path, f"{count:,} frames of {height}×{width} take", count * height * width * 3)


def check_bytes(path: str, subject: str, size: int) -> None:
    limit = from_environment(_READ, 2**34)
    if size > limit:
        raise Unsupported(
            f"{path}: {subject} {size:,} bytes, over the limit of {limit:,} for one read; "
            f"read less at a time, or set the environment variable {_READ} to raise it"
        )


def check_sample(count: int, height: int, width: int, value_bytes: int) -> None:
    """Refuse options that ask for more frames in one sample than memory can hold."""
    size = count * height * width * 3 * value_bytes
    _check_memory(f"{count:,} frames of {height}×{width}", size, "num_frames, clips or views")


def check_audio(clips: int, seconds: float, rate: int) -> None:
    """Refuse options that ask for more audio in one sample than memory can hold."""
    size = 4 * clips * math.ceil(Fraction(float(seconds)) * rate)
    _check_memory(f"{clips:,} × {seconds:g} s of audio at {rate} Hz", size, "audio_seconds")


def _check_memory(content: str, size: int, options: str) -> None:
    limit = min(from_environment(_READ, 2**34), _memory_bytes())
    if size > limit:
        raise OptionError(
            f"a sample of {content} takes {size:,} bytes, over the limit of {limit:,}, which is "
            f"the smaller of the machine's memory and {_READ}; lower {options}"
        )


def _memory_bytes() -> float:
    if not hasattr(os, "sysconf"):  # Windows has none.
        return math.inf
    return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")


def check_table(path: str, size: int, subject: str = "it has") -> None:
    limit = from_environment(_TABLE, 2**34)
    if size > limit:
        raise MetadataError(
            f"{path}: {subject} {size:,} bytes, over the limit of {limit:,} for a table; "
            f"split it, or set the environment variable {_TABLE} to raise the limit"
        )


def check_cells(path: str, columns: int, rows: int = 0, filled: int = 0) -> None:
    """Refuse a table that is too wide, or would be far larger than its file because of empty cells."""
    limit = from_environment(_COLUMNS, 20_000)
    if columns > limit:
        raise MetadataError(
            f"{path}: it has {columns:,} columns, over the limit of {limit:,}; "
            f"set the environment variable {_COLUMNS} to raise it"
        )
    if rows * columns > max(2**22, 200 * filled):
        raise MetadataError(
            f"{path}: its {rows:,} rows have {columns:,} different keys, so fewer than one cell in "
            "200 would be filled, which is the limit; give all rows the same keys"
        )


def max_caption_characters() -> int:
    return from_environment(_CAPTION, 10**6)


def long_caption() -> str:
    return (
        f"a caption is over the limit of {max_caption_characters():,} characters; "
        f"set the environment variable {_CAPTION} to raise it"
    )


class TooLarge(Unsupported):
    """Pixels in memory cannot be scaled as asked. The message names no file."""


def check_resize(count: int, height: int, width: int, *, floats: bool = False) -> None:
    subject = f"{count:,} frames of {height}×{width} take"
    bytes_per_pixel = 12 if floats else 3
    try:
        check_frame("a resize", height, width)
        check_bytes("a resize", subject, count * height * width * bytes_per_pixel)
    except DecodeError as error:
        raise TooLarge(error) from None
