"""The built-in readers."""

from zoo_core import hookimpl
from zoo_core._hooks import Register
from zoo_plugins import _media
from zoo_plugins._registering import by_extension

_READERS = {
    "pyav": ("_pyav.reader:PyAVReader", "Any video that FFmpeg decodes", _media.VIDEO),
    "gif": ("_gif:AnimationReader", "GIF, animated WebP and APNG", _media.ANIMATION),
    "image": ("_image:ImageReader", "A still, or a folder of frames", _media.STILL),
    "decord": ("_decord:DecordReader", "decord, where it is exact; only by name", ()),
    "opencv": ("_opencv:OpenCVReader", "OpenCV, where it is exact; only by name", ()),
}


@hookimpl
def register_readers(register: Register) -> None:
    by_extension(register, __name__, _READERS)
