"""A URL without its credentials, so that it names the same file after they are renewed."""

import re
from collections.abc import Callable
from urllib.parse import unquote

from zoo_kit.files._paths import is_url, split_query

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
# A password may hold a slash, as the keys of S3 do. A port is no password.
_USER = re.compile(r"(?<=://)(?:[^/:@?\[]*:(?!\d+(?:[/?]|$))[^@?]*@)?(?:[^/?]*@)?")
_CONTAINER = re.compile(r"(?:abfss?|wasbs?|oci|hf)://[^/:@]*@")
"""In these URLs, what stands before the `@` is a container or a repository, and no user."""
_CHAIN = re.compile(r"::(?=[A-Za-z][\w+.-]+://)")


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
    names = set(map(_name, query.split("&")))
    patterns = [pattern for name, pattern in _SIGNATURE_PARAMETERS.items() if name in names]
    return lambda item: any(re.fullmatch(pattern, _name(item)) for pattern in patterns)


def _name(item: str) -> str:
    return item.partition("=")[0].lower()


def _without(path: str, is_dropped: Callable[[str], object]) -> str:
    if not is_url(path):
        return path
    base, query = split_query(re.sub(r"(?<=://)[^/]*@", "", path, count=1))
    kept = [item for item in query[1:].split("&") if item and not is_dropped(item)]
    return f"{base}?{'&'.join(kept)}" if kept else base
