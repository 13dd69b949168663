"""Errors and warnings. Each is built from one string, as a DataLoader needs to raise it again."""

import difflib
import os
import re
import sys
import warnings
from collections.abc import Collection, Iterable
from urllib.parse import unquote

_PACKAGES = ("zoo", "zoo_core", "zoo_kit", "zoo_plugins", "contextlib")
_MOST_LISTED = 40
_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")

_QUOTED_URL = re.compile(r"(?i)%3A%2F%2F\S*")
# `pathlib` leaves one slash after the scheme, JSON escapes them, and Windows turns them round.
_AFTER_SCHEME = r"(?<=[A-Za-z0-9]{2}):[/\\]{1,4}"
# A password may hold a slash, as keys of S3 do. A port is no password.
_USER = re.compile(rf"({_AFTER_SCHEME})(?:[^\s/\\:@\[]*:(?!\d+/)[^\s@]*@)?(?:[^\s/\\]*@)?")
_REST_OF_URL = r"\S*?(?=[:,;.)'\"]*(?:\s|$))"
_QUERY = re.compile(rf"({_AFTER_SCHEME}[^\s?]*?)(?:\?|[#;](?=[\w.-]+=)){_REST_OF_URL}")
# Libraries also show a URL without its start, and a file's name may hold a space.
_SIGNED_QUERY = re.compile(
    rf"(?i)\?(?=[^\s?]*(?:sig|token|key|secret|auth|pass|credential|hmac|jwt)[\w-]*=){_REST_OF_URL}"
)
_QUERY_AFTER_SPACE = re.compile(rf"(://[^?\n]*\.\w{{2,7}})\?{_REST_OF_URL}")


class ZooError(Exception):
    """The base of every error that the library raises on purpose."""

    from_transform = False
    """Whether a transform raised it, so that the file is not to blame."""

    def __init__(self, message: object = "") -> None:
        super().__init__(escaped(without_secrets(str(message)), keep_lines=True))


class DecodeError(ZooError):
    """A media file cannot give what was asked for. The message names the file and the cause."""

    kind = "damaged"
    """What `check` and `loader.failures` call the problem. Subclasses have their own."""


class MetadataError(ZooError):
    """A table or a folder layout is wrong. The message names the file and the line."""

    kind = "metadata"


class OptionError(ZooError, ValueError):
    """A name or an option is unknown, has a wrong value, or can have no effect."""


class NoEffect(OptionError):
    """An option was given that cannot apply."""

    option: str
    """Its name, so that a caller which only inherited the option can drop it."""


class PluginError(ZooError):
    """A plugin cannot be used. The message names its package."""


class FrameTooSmall(OptionError):
    """A crop does not fit. In a dataset this is the fault of one file."""


class ZooWarning(UserWarning):
    """Something was left out or replaced, and the work goes on."""


def without_secrets(text: str) -> str:
    """Every URL in `text` without its user, its password and its query, where signatures are."""
    if not any(sign in text for sign in "@?=%"):
        return text
    text = _QUOTED_URL.sub(lambda match: unquote(match[0]), text)
    text = _USER.sub(r"\1", text)
    text = _QUERY.sub(r"\1", text)
    text = _QUERY_AFTER_SPACE.sub(r"\1", text)
    return _SIGNED_QUERY.sub("", text)


def escaped(text: str, *, keep_lines: bool = False) -> str:
    """`text` with escapes in place of the characters that control a terminal."""

    def escape(match: re.Match[str]) -> str:
        return match[0] if keep_lines and match[0] == "\n" else ascii(match[0])[1:-1]

    return _CONTROL.sub(escape, text)


def warn(message: str, category: type[ZooWarning] = ZooWarning) -> None:
    """Issue a `ZooWarning` that points at the nearest caller outside the library."""
    frame, level = sys._getframe(), 1  # noqa: SLF001
    while frame.f_back and frame.f_globals.get("__name__", "").split(".")[0] in _PACKAGES:
        frame, level = frame.f_back, level + 1
    warnings.warn(escaped(without_secrets(message)), category, stacklevel=level)


def describe(error: BaseException) -> str:
    """The cause of a foreign exception, in words that fit after a file's name."""
    if isinstance(error, OSError) and error.errno and error.errno > 0:
        return os.strerror(error.errno).lower()
    if isinstance(error, OSError):
        return (error.strerror if isinstance(error, ZooError) else None) or str(error)
    return f"{type(error).__name__}: {error}"


def suggestion(name: object, known: Iterable[object]) -> str:
    """` (did you mean 'x'?)` when one of `known` is close to `name`, else nothing."""
    spelled = {str(item).lower(): item for item in known}
    word = str(name).lower()
    close = difflib.get_close_matches(word, spelled, n=1) or [
        other for other in spelled if len(word) > 2 and (word in other or other in word.split("_"))
    ]
    return f" (did you mean {spelled[close[0]]!r}?)" if close else ""


def unknown(what: str, name: object, known: Collection[object]) -> OptionError:
    message = f"unknown {what} {name!r}{suggestion(name, known)}"
    if len(known) <= _MOST_LISTED:
        message += f"; choose from: {', '.join(map(str, known)) or 'none'}"
    return OptionError(message)


def later_version(what: str, found: object, known: int) -> str:
    return (
        f"{what} has version {found!r}, and this release reads version {known}; upgrade video-zoo"
    )
