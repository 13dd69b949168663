"""The contracts between `zoo` and its plugins. It imports nothing heavy.

The names below are public. The submodules are private.
"""

# isort: skip_file
from zoo_core._errors import DecodeError, MetadataError, OptionError, PluginError
from zoo_core._errors import ZooError, ZooWarning
from zoo_core._hooks import Register, hookimpl
from zoo_core._preset import Preset
from zoo_core._protocols import Reader, ReaderExtras, Sampler, Transform, VideoInfo
from zoo_core._view import Span, View

__all__ = [
    "DecodeError", "MetadataError", "OptionError", "PluginError", "Preset", "Reader",
    "ReaderExtras", "Register", "Sampler", "Span", "Transform", "VideoInfo", "View", "ZooError",
    "ZooWarning", "hookimpl",
]  # fmt: skip
