"""Tells media files by their names."""

import re
from collections.abc import Sequence
from importlib.util import find_spec
from itertools import pairwise

__all__ = [
    "ANIMATION",
    "ANY",
    "SOUND",
    "STILL",
    "TENSORS",
    "VIDEO",
    "frames_among",
    "is_a",
    "numbers_in",
]

VIDEO = (
    ".3g2", ".3gp", ".asf", ".avi", ".divx", ".dv", ".f4v", ".flv", ".h264", ".h265", ".hevc",
    ".ivf", ".m2ts", ".m2v", ".m4v", ".mjpeg", ".mkv", ".mov", ".mp4", ".mpeg", ".mpg", ".mts", ".mxf",
    ".ogv", ".rm", ".rmvb", ".ts", ".vob", ".webm", ".wmv", ".y4m",
)  # fmt: skip
ANIMATION = (".apng", ".gif")
HEIF = (".heic", ".heif", ".hif")
STILL = (
    ".avif", ".bmp", ".jfif", ".jpe", ".jpeg", ".jpg", ".pgm", ".png", ".ppm", ".tif", ".tiff", ".webp",
    *(HEIF if find_spec("pillow_heif") else ()),
)  # fmt: skip
SOUND = (".aac", ".aif", ".aiff", ".flac", ".m4a", ".mp3", ".oga", ".ogg", ".opus", ".wav", ".wma")
TENSORS = (".pth", ".pt")
ANY = VIDEO + ANIMATION + STILL + SOUND
UNREAD_VIDEO = (
    ".264", ".265", ".amv", ".braw", ".insv", ".m1v", ".m2t", ".mjpg", ".mod", ".mpv", ".nut", ".ogm",
    ".qt", ".r3d", ".tod", ".wtv", ".yuv",
)  # fmt: skip
UNREAD = (
    ".arw", ".cr2", ".cr3", ".dng", ".dpx", ".exr", ".hdr", ".j2k", ".jp2", ".jxl", ".nef", ".psd",
    ".qoi", ".svg", ".tga", *HEIF, *UNREAD_VIDEO,
)  # fmt: skip
"""Media that no built-in reader takes. A search of a folder must not skip them silently."""
_OPTICAL_FLOW = ("flow_x", "flow_y")
_TO_ZEROS = str.maketrans("123456789", "0" * 9)


def is_a(name: str, extensions: tuple[str, ...]) -> bool:
    return name.lower().endswith(extensions)


def frames_among(names: list[str]) -> list[str]:
    """List the frames among a folder's files, in natural order: `2.png` before `10.png`."""
    if _are_padded_alike(names):
        return sorted(names) if is_a(names[0], STILL) else []
    stills = [name for name in names if is_a(name, STILL)]
    stills = [name for name in stills if not name.startswith(_OPTICAL_FLOW)] or stills
    return sorted(stills, key=_natural)


def numbers_in(names: list[str]) -> Sequence[int] | None:
    """The frame number in each of a folder's sorted frames, or `None` unless those numbers rise.

    It is the last number in which the first and the last name differ.
    """
    if not names:
        return []
    first, last = _numbers(names[0]), _numbers(names[-1])
    if not first or len(first) != len(last):
        return None
    differing = [place for place in range(-len(first), 0) if first[place] != last[place]]
    place = differing[-1] if differing else -1
    if last[place] >= 2**63:
        return None
    if last[place] - first[place] == len(names) - 1:  # This saves reading every name.
        return range(first[place], last[place] + 1)
    found = list(map(_numbers, names))
    if any(len(numbers) != len(first) for numbers in found):
        return None
    chosen = [numbers[place] for numbers in found]
    return chosen if all(before < after for before, after in pairwise(chosen)) else None


def _numbers(name: str) -> list[int]:
    return [int(digits) for digits in re.findall("[0-9]+", name.rpartition(".")[0])]


def _are_padded_alike(names: list[str]) -> bool:
    """Whether they differ only in digits at the same places, so that a plain sort is the natural one."""
    if not names or any(map(str.isdigit, names[0].rpartition(".")[2])):
        return False
    zeroed = "/".join(names).translate(_TO_ZEROS)
    return zeroed == "/".join([names[0].translate(_TO_ZEROS)] * len(names))


def _natural(name: str) -> tuple[list[int | str], str]:
    parts = re.split(r"([0-9]+)", name.lower().rpartition(".")[0])
    return [int(part) if position % 2 else part for position, part in enumerate(parts)], name
