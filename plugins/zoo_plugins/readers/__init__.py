"""The built-in readers."""

from zoo_core import hookimpl
from zoo_core._hooks import Register
from zoo_plugins import _media

_BELOW_PLUGINS = -1
_READERS = {
    "pyav": ("_pyav.reader:PyAVReader", "Any video that FFmpeg decodes", _media.VIDEO),
    "gif": ("_gif:AnimationReader", "GIF, animated WebP and APNG", _media.ANIMATION),
    "image": ("_image:ImageReader", "A still, or a folder of frames", _media.STILL),
    "decord": ("_decord:DecordReader", "decord, where it is exact; only by name", ()),
    "opencv": ("_opencv:OpenCVReader", "OpenCV, where it is exact; only by name", ()),
}


@hookimpl
def register_readers(register: Register) -> None:
    for name, (target, summary, extensions) in _READERS.items():
        register(
            name,
            f"{__name__}.{target}",
            summary=summary,
            extensions=extensions,
            priority=_BELOW_PLUGINS,
        )
