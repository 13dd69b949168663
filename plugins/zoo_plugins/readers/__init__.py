"""The built-in readers."""

from zoo_core import hookimpl
from zoo_core._hooks import Register
from zoo_plugins import _media

_BELOW_PLUGINS = -1


@hookimpl
def register_readers(register: Register) -> None:
    register(
        "pyav",
        f"{__name__}._pyav.reader:PyAVReader",
        summary="Any video that FFmpeg decodes; exact, and the fastest",
        extensions=_media.VIDEO,
        priority=_BELOW_PLUGINS,
    )
