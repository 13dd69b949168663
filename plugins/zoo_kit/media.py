"""Which file names are media."""

import re

__all__ = ["ANIMATION", "ANY", "SOUND", "STILL", "TENSORS", "VIDEO", "frames_among", "is_a"]

VIDEO = (
    ".3g2", ".3gp", ".asf", ".avi", ".divx", ".dv", ".f4v", ".flv", ".h264", ".h265", ".hevc",
    ".ivf", ".m2ts", ".m2v", ".m4v", ".mjpeg", ".mkv", ".mov", ".mp4", ".mpeg", ".mpg", ".mts", ".mxf",
    ".ogv", ".rm", ".rmvb", ".ts", ".vob", ".webm", ".wmv", ".y4m",
)  # fmt: skip
ANIMATION = (".apng", ".gif")
STILL = (".avif", ".bmp", ".jpeg", ".jpg", ".pgm", ".png", ".ppm", ".tif", ".tiff", ".webp")
SOUND = (".aac", ".aif", ".aiff", ".flac", ".m4a", ".mp3", ".oga", ".ogg", ".opus", ".wav", ".wma")
TENSORS = (".pth", ".pt")
ANY = VIDEO + ANIMATION + STILL + SOUND
_OPTICAL_FLOW = ("flow_x", "flow_y")


def is_a(name: str, extensions: tuple[str, ...]) -> bool:
    return name.lower().endswith(extensions)


def frames_among(names: list[str]) -> list[str]:
    """The frames among a folder's files, in natural order: `2.png` before `10.png`."""
    stills = [name for name in names if is_a(name, STILL)]
    stills = [name for name in stills if not name.startswith(_OPTICAL_FLOW)] or stills
    return sorted(stills, key=_natural)


def _natural(name: str) -> tuple[list[int | str], str]:
    parts = re.split(r"([0-9]+)", name.lower().rpartition(".")[0])
    return [int(part) if position % 2 else part for position, part in enumerate(parts)], name
