"""The plugin core: hooks, registry, protocols and errors. It imports nothing heavy.

The names below are public and `zoo` exports them too. The submodules are private.
"""

from zoo_core._errors import (
    DecodeError,
    MetadataError,
    OptionError,
    PluginError,
    ZooError,
    ZooWarning,
)
from zoo_core._hooks import hookimpl
from zoo_core._protocols import Reader, Sampler, Transform, VideoInfo

__all__ = [
    "DecodeError",
    "MetadataError",
    "OptionError",
    "PluginError",
    "Reader",
    "Sampler",
    "Transform",
    "VideoInfo",
    "ZooError",
    "ZooWarning",
    "hookimpl",
]
