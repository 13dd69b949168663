"""The built-in readers. Their priority is below a plugin's default."""

from zoo_core import Register, hookimpl
from zoo_kit import media

_READERS = [
    ("pyav", "_pyav.reader:PyAVReader", "Any video that FFmpeg decodes", media.VIDEO, "video"),
    ("gif", "_gif:AnimationReader", "GIF, animated WebP and APNG", media.ANIMATION, "animation"),
    ("image", "_image:ImageReader", "An image, or a folder of frames", media.STILL, "still"),
    ("decord", "_decord:DecordReader", "decord, where it is exact; only by name", (), None),
    ("opencv", "_opencv:OpenCVReader", "OpenCV, where it is exact; only by name", (), None),
]


@hookimpl
def register_readers(register: Register) -> None:
    for name, location, summary, extensions, content in _READERS:
        target = f"{__name__}.{location}"
        register(name, target, summary=summary, extensions=extensions, priority=-1, content=content)
