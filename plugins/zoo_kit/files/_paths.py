"""Paths and URLs as strings, and URLs without their credentials.

Paths have forward slashes on every system. Names inside an HTTP URL are percent-encoded; no others are.
"""

import os
import posixpath
import re
from collections.abc import Callable
from typing import TYPE_CHECKING
from urllib.parse import quote, unquote

from zoo_core import OptionError
from zoo_core._errors import USER_IN_URL

if TYPE_CHECKING:
    import pandas as pd

PathLike = str | os.PathLike[str]
PATH_TYPES = (str, os.PathLike)

DESKTOP_FILES = ("__macosx", "desktop.ini", "thumbs.db")
"""What macOS and Windows leave in folders, in lower case."""
HIDDEN = rf"(?:^|/)(?:\.|(?:{'|'.join(map(re.escape, DESKTOP_FILES))})(?:/|$))"
"""A pattern for the paths that no listing shows. Match it without regard to case."""

_URL = re.compile(r"[A-Za-z][A-Za-z0-9+.-]+://")
_ABSOLUTE = re.compile(rf"(?:/|\\\\|[A-Za-z]:[/\\]|{_URL.pattern})")

_SIGNATURE_PARAMETERS = {
    "x-amz-signature": r"x-amz-.*",
    "x-goog-signature": r"x-goog-.*",
    "signature": r"signature|expires|policy|key-pair-id|keyname|awsaccesskeyid|googleaccessid|x-amz-.*",
    "sig": r"sig|s(?:v|s|rt?|pr?|t|es?|ip?|dd|cid|[au]+oid|k(?:oid|tid|t|e|s|v))",
}  # fmt: skip
"""For each parameter that holds a signature, a pattern for all parameters that belong to it. These
are the schemes of S3, Google Cloud Storage, their older forms and content networks, and Azure."""
_NOT_STORED = re.compile(
    r"(?i)x-amz-|x-goog-|awsaccess|sig|expires|token|policy|key-pair|s[vepktr]\w*="
)

_SECRET_NAME = re.compile(
    r"token|secret|sess(?:ion|id)|signature|passw|passcode|credential|hmac|jwt|bearer|ticket"
    r"|auth(?!or$)|policy|expires|access[-_]?(?:key|id)|key[-_]?(?:id|pair)|^x-(?:amz|goog)-"
    r"|(?:key|sig|sign|code|hash|md5)$|(?:^|[-_])(?:pass|pwd?|sid|sas|otp|ak|sk|tk)$|^hdn"
    r"|^(?:user|login)"
)
_FILE_NAME = re.compile(r"v|.*(?:id|name|file|path|url|video|clip|asset|object|version)")
"""Parameters that say which file is meant."""
_PLAIN_VALUE = re.compile(r"[\d.,:-]{0,13}|[A-Za-z]{1,7}\d{0,4}|[^=]*\.\w{2,4}|\w+/[\w.+-]{1,12}")
"""A number, a short word, a file's name or a media type, which are too plain for a token."""
_USER = re.compile(rf"(?<=://){USER_IN_URL}")
_CONTAINER = re.compile(r"(?:abfss?|wasbs?|oci|hf)://[^/:@]*@")
"""In these URLs, what stands before the `@` is a container or a repository, and no user."""
_CHAIN = re.compile(r"::(?=[A-Za-z][\w+.-]+://)")


def is_url(path: str) -> bool:
    return "://" in path and bool(_URL.match(path))


def is_http(path: str) -> bool:
    return path.startswith(("http://", "https://"))


def split_query(path: str) -> tuple[str, str]:
    """Split an HTTP URL before its `?`. In other paths, a `?` is part of a name."""
    if not is_http(path):
        return path, ""
    base, mark, query = path.partition("?")
    return base, mark + query


def _normalized(path: str) -> str:
    """Give a local path or a `file://` URL as a path with forward slashes. Other URLs stay."""
    if path.startswith("file://"):
        path = path.removeprefix("file://").removeprefix("localhost")
        path = re.sub(r"^/(?=[A-Za-z]:/)", "", path)  # As in file:///C:/data.
        if not os.path.lexists(path):
            path = unquote(path)
    return path if is_url(path) else path.replace(os.sep, "/")


def absolute(path: PathLike, what: str = "path") -> str:
    """A URL, or a path that means the same after the working directory changes."""
    if not isinstance(path, PATH_TYPES) or not os.fspath(path):
        found = "bytes" if isinstance(path, bytes | bytearray) else f"{path!r:.200}"
        raise OptionError(f"{what} must be a path or a URL, not {found}")
    path = _normalized(os.fspath(path))
    if not is_url(path):
        return _normalized(os.path.abspath(os.path.expanduser(path)))
    base, query = split_query(path)
    if not base.endswith("://"):
        base = base.rstrip("/")
    return base + query


def join(folder: str, path: str) -> str:
    """`path` under `folder`, unless it is absolute or a URL."""
    if path == ".":
        return folder
    if _ABSOLUTE.match(path):
        return _normalized(path)
    path = path.replace(os.sep, "/").removeprefix("./")
    if is_http(folder):
        base, query = split_query(folder)
        return f"{base.rstrip('/')}/{quote(path)}{query}"
    return f"{folder.removesuffix('/')}/{path}"


def join_all(folder: str, paths: "pd.Series[str]") -> "pd.Series[str]":
    """`join` for a column. Empty cells stay empty."""
    if is_http(folder) or paths.str.startswith("file://").any():
        return paths.map(lambda path: path and join(folder, path)).astype(paths.dtype)
    if os.sep != "/":
        paths = paths.str.replace(os.sep, "/")
    if paths.str.startswith("/").all():
        return paths
    is_absolute = paths.str.match(_ABSOLUTE.pattern) | (paths == "")
    if is_absolute.all():
        return paths
    joined = join(folder, "") + paths.str.removeprefix("./")
    return paths.where(is_absolute, joined.where(paths != ".", folder))


def relative(path: str, folder: str) -> str | None:
    """The inverse of `join`: `path` relative to `folder`, or `None` if it is not under that."""
    path, folder = split_query(path)[0], split_query(folder)[0].removesuffix("/")
    if path != folder and not path.startswith(f"{folder}/"):
        return None
    inside = path[len(folder) + 1 :] or "."
    return unquote(inside) if is_http(path) else inside


def name(path: str) -> str:
    last = os.path.basename(split_query(path)[0].rstrip("/"))
    return unquote(last) if is_http(path) else last


def stem(path: str) -> str:
    return os.path.splitext(name(path))[0]


def parent(path: str) -> str:
    if not is_url(path):
        return os.path.dirname(path)
    base, query = split_query(path)
    return base.rstrip("/").rpartition("/")[0] + query


def member_name(path: str) -> str:
    """A path inside an archive, without `./` or a slash at either end. The archive itself is ""."""
    path = posixpath.normpath(path.lstrip("/"))
    return "" if path == "." else path


def without_signature(path: str) -> str:
    """A URL without its user and a known signature. Different files keep different URLs."""
    if not is_url(path) or _CONTAINER.match(path):
        return path
    return _without(path, _signature_test(split_query(path)[1][1:]))


def without_credentials(path: str) -> str:
    """A URL that is safe to show. Its query keeps only the parameters that tell files apart."""
    if "://" not in path:
        return path
    return "::".join(map(_public, _CHAIN.split(path)))


def as_stored(path: str) -> str:
    """A URL as loader states and prepared copies store it, so this must never change.

    It drops more than signatures, such as `seq=`.
    """
    return _without(path, _NOT_STORED.match)


def _public(url: str) -> str:
    if not is_url(url):
        return url
    if not _CONTAINER.match(url):
        url = _USER.sub("", url, count=1)
    if url.lower().startswith(("http://", "https://")):
        url = re.sub(r"#.*=.*|;[\w.-]+=[^/?&]*", "", url)
    elif not re.search(r"\?[\w.-]+=", url):  # In other stores, a name may hold a `?`.
        return url
    base, _, query = url.partition("?")
    is_signing = _signature_test(query)
    kept = [item for item in query.split("&") if _is_public(item) and not is_signing(item)]
    return f"{base}?{'&'.join(kept)}" if kept else base


def _is_public(item: str) -> bool:
    """Whether a parameter is clearly no secret. A secret may have any name."""
    name, equals, value = unquote(item).partition("=")
    if not item or _SECRET_NAME.search(name.lower()) or re.search("[=@]", value):
        return False
    if not equals:
        return bool(_PLAIN_VALUE.fullmatch(name))
    return bool(_FILE_NAME.fullmatch(name.lower()) or _PLAIN_VALUE.fullmatch(value))


def _signature_test(query: str) -> Callable[[str], bool]:
    """Return a test for whether a parameter of this query belongs to its signature."""
    names = set(map(_parameter_name, query.split("&")))
    patterns = [pattern for name, pattern in _SIGNATURE_PARAMETERS.items() if name in names]
    return lambda item: any(re.fullmatch(pattern, _parameter_name(item)) for pattern in patterns)


def _parameter_name(item: str) -> str:
    return item.partition("=")[0].lower()


def _without(path: str, is_dropped: Callable[[str], object]) -> str:
    if not is_url(path):
        return path
    base, query = split_query(re.sub(r"(?<=://)[^/]*@", "", path, count=1))
    kept = [item for item in query[1:].split("&") if item and not is_dropped(item)]
    return f"{base}?{'&'.join(kept)}" if kept else base
