"""Errors and warnings. Each is built from one string, as a DataLoader needs to raise it again."""

import importlib
import os
import re
import sys
import warnings
from types import ModuleType


class ZooError(Exception):
    """The base of every error that the library raises on purpose."""

    def __init__(self, message: object = "") -> None:
        super().__init__(without_secrets(str(message)))


class DecodeError(ZooError):
    """A media file cannot give what was asked for. The message names the file and the cause."""


class MissingFile(DecodeError):
    kind = "missing"


class EmptyFile(DecodeError):
    kind = "empty"


class TooShort(DecodeError):
    kind = "too-short"


class MetadataError(ZooError):
    """A table or a folder layout is wrong. The message names the file and the line."""


class OptionError(ZooError, ValueError):
    """A name or an option is unknown, has a wrong value, or can have no effect."""


class PluginError(ZooError):
    """A plugin cannot be used. The message names its package."""


class RootError(MetadataError, OptionError):
    """`root` holds no such dataset. Either the argument or the folder may be at fault."""


class ZooWarning(UserWarning):
    """Something was left out or replaced, and the work goes on."""


def without_secrets(text: str) -> str:
    """Every URL in `text` without its user, its password and its query, where signatures are."""
    if "://" not in text:
        return text
    return re.sub(
        r"(://[^\s?]*)\?\S*?(?=[:,;.)'\"]*(?:\s|$))", r"\1", re.sub(r"(?<=://)[^/\s]*@", "", text)
    )


def warn(message: str) -> None:
    """Issue a `ZooWarning` that points at the nearest caller outside the library."""
    frame, level = sys._getframe(), 1
    while frame.f_back and frame.f_globals.get("__name__", "").split(".")[0] in _PACKAGES:
        frame, level = frame.f_back, level + 1
    warnings.warn(without_secrets(message), ZooWarning, stacklevel=level)


def describe(error: BaseException) -> str:
    """The cause of a foreign exception, in words that fit after a file's name."""
    if isinstance(error, OSError) and error.errno and error.errno > 0:
        return os.strerror(error.errno).lower()
    return str(error) if isinstance(error, OSError) else f"{type(error).__name__}: {error}"


def require(module: str, purpose: str, extra: str) -> ModuleType:
    """Import an optional dependency, or say what to install."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise PluginError(
            f"{purpose} needs the package {module.partition('.')[0]}, which is in the extra "
            f"{extra!r} of video-zoo: run pip install '.[{extra}]' in its folder ({error})"
        ) from error


_PACKAGES = ("zoo", "zoo_core", "zoo_plugins")
