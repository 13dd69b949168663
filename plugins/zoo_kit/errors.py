"""Errors that say more than their base class, and helpers for messages."""

import importlib
from types import ModuleType

from zoo_core import DecodeError, MetadataError, OptionError, PluginError
from zoo_core._errors import describe, suggestion, warn
from zoo_kit._blame import UNSUPPORTED

__all__ = [
    "CutOff",
    "RootError",
    "Unfit",
    "Unsupported",
    "describe",
    "require",
    "suggestion",
    "warn",
]


class MissingFile(DecodeError):
    kind = "missing"


class EmptyFile(DecodeError):
    kind = "empty"


class CutOff(DecodeError):
    """The file ends before its content does."""

    kind = "cut-off"


class Unsupported(DecodeError):
    """The file may be intact, but needs another codec, reader or option, or a higher limit."""

    kind = UNSUPPORTED


class Unfit(DecodeError):
    """The file is intact, but is not what its row needs, as when it has no video stream."""

    kind = "metadata"


class RootError(MetadataError, OptionError):
    """`root` holds no such dataset. Either the argument or the folder may be at fault."""


def require(module: str, purpose: str, extra: str) -> ModuleType:
    """Import an optional dependency of video-zoo, or say what to install."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise PluginError(
            f"{purpose} needs the package {module.partition('.')[0]}, which is in the extra "
            f"{extra!r} of video-zoo: run pip install '.[{extra}]' in its folder ({error})"
        ) from error
