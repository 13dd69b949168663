"""Errors and warnings, and helpers for their messages.

Each error is built from one string, because a DataLoader raises a worker's error again that way.
"""

import difflib
import os
import re
import sys
import warnings
from collections.abc import Collection, Iterable
from urllib.parse import unquote

_LIBRARY_PACKAGES = ("zoo", "zoo_core", "zoo_kit", "zoo_plugins", "contextlib")
_MOST_LISTED = 40
_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")

_QUOTED_URL = re.compile(r"(?i)%3A%2F%2F\S*")
# The slashes after a scheme vary: `pathlib` leaves one, JSON escapes them, and Windows reverses them.
_AFTER_SCHEME = r"(?<=[A-Za-z0-9]{2}):[/\\]{1,4}"
# A password may hold a slash, as S3 keys do, but `host:8080/` is a port and not a password.
USER_IN_URL = r"(?:[^/:@?\[]*:(?!\d+(?:[/\\?]|$))[^@]*@)?(?:[^/?]*@)?"
"""A pattern for the user and the password, if any, that follow a URL's scheme."""
_USER = re.compile(f"({_AFTER_SCHEME}){USER_IN_URL}")
_REST_OF_URL = r"\S*?(?=[:,;.)'\"]*(?:\s|$))"
_QUERY = re.compile(rf"({_AFTER_SCHEME}[^\s?]*?)(?:\?|[#;](?=[\w.-]+=)){_REST_OF_URL}")
# Libraries also print URLs without the scheme, and a file's name may hold a space.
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
    """A crop does not fit. A dataset treats this as a bad file, because other files may be larger."""


class ZooWarning(UserWarning):
    """Something was dropped or replaced, and the work continues."""


def without_secrets(text: str) -> str:
    """Remove the user, the password and the query, which may be signed, from each URL in `text`."""
    if not any(sign in text for sign in "@?=%"):
        return text
    text = _QUOTED_URL.sub(lambda match: unquote(match[0]), text)
    text = re.sub(r"\S+", lambda word: _USER.sub(r"\1", word[0]), text)
    text = _QUERY.sub(r"\1", text)
    text = _QUERY_AFTER_SPACE.sub(r"\1", text)
    return _SIGNED_QUERY.sub("", text)


def escaped(text: str, *, keep_lines: bool = False) -> str:
    """Escape the characters that would control a terminal."""

    def escape(match: re.Match[str]) -> str:
        if keep_lines and match[0] == "\n":
            return match[0]
        return ascii(match[0])[1:-1]

    return _CONTROL.sub(escape, text)


def warn(message: str, category: type[ZooWarning] = ZooWarning) -> None:
    """Issue a `ZooWarning` that points at the nearest caller outside the library."""
    frame, level = sys._getframe(), 1  # noqa: SLF001
    while frame.f_back and frame.f_globals.get("__name__", "").split(".")[0] in _LIBRARY_PACKAGES:
        frame, level = frame.f_back, level + 1
    warnings.warn(escaped(without_secrets(message)), category, stacklevel=level)


def describe(error: BaseException) -> str:
    """The cause of a foreign exception, in words that fit after a file's name."""
    if not isinstance(error, OSError):
        return f"{type(error).__name__}: {error}"
    if error.errno and error.errno > 0:
        return os.strerror(error.errno).lower()
    if isinstance(error, ZooError) and error.strerror:
        return error.strerror
    return str(error)


def suggestion(name: object, known: Iterable[object]) -> str:
    """` (did you mean 'x'?)` when one of `known` is close to `name`, else nothing."""
    spelled = {str(item).lower(): item for item in known}
    word = str(name).lower()
    close = difflib.get_close_matches(word, spelled, n=1)
    if not close and len(word) > 2:
        close = [other for other in spelled if word in other or other in word.split("_")]
    return f" (did you mean {spelled[close[0]]!r}?)" if close else ""


def unknown(what: str, name: object, known: Collection[object]) -> OptionError:
    """The error for a name that is not in `known`, with the nearest one that is."""
    message = f"unknown {what} {name!r}{suggestion(name, known)}"
    if len(known) <= _MOST_LISTED:
        message += f"; choose from: {', '.join(map(str, known)) or 'none'}"
    return OptionError(message)


def later_version(what: str, found: object, known: int) -> str:
    """The message for a stored file that a later release wrote."""
    return (
        f"{what} has version {found!r}, and this release reads version {known}; upgrade video-zoo"
    )
