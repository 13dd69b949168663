"""A URL without its credentials, so that it names the same file after they are renewed."""

import re
from collections.abc import Callable

from zoo_kit.files._paths import is_url, split_query

_SCHEMES = {
    "x-amz-signature": r"x-amz-.*",
    "x-goog-signature": r"x-goog-.*",
    "signature": r"signature|expires|policy|key-pair-id|keyname|awsaccesskeyid|googleaccessid|x-amz-.*",
    "sig": r"sig|s(?:v|s|rt?|pr?|t|es?|ip?|dd|cid|[au]+oid|k(?:oid|tid|t|e|s|v))",
}  # fmt: skip
"""By the parameter that holds the signature, all that belong to it: of S3, Google Cloud Storage,
their older forms and content networks, and Azure."""
_SECRET = re.compile(
    r".*(?:token|secret|session(?:_?id)?|signature|passw(?:or)?d|credentials?|hmac|jwt)_*"
    r"|(?:.*(?:api|access|auth|private|secret|subscription)[-_]?)?key(?:_?id)?"
    r"|(?:.*[-_])?(?:auth|authorization|pass|pwd|sig|sid|ticket)|rlkey|code|hash|md5|hdnts|hdnea"
    r"|expires|policy|x-(?:amz|goog)-.*"
)
_LOOSE = re.compile(r"(?i)x-amz-|x-goog-|awsaccess|sig|expires|token|policy|key-pair|s[vepktr]\w*=")


def without_signature(path: str) -> str:
    """Two URLs that may be of different files never give the same result. It is for caches."""
    if not is_url(path):
        return path
    names = {_name(item) for item in split_query(path)[1][1:].split("&")}
    signing = [pattern for name, pattern in _SCHEMES.items() if name in names]
    return _without(path, lambda item: any(re.fullmatch(x, _name(item)) for x in signing))


def without_credentials(path: str) -> str:
    """Also without whatever is named like a secret. It is for reports."""
    if "::" in path and path.startswith(("tar://", "zip://")):
        member, _, archive = path.partition("::")
        return f"{member}::{without_credentials(archive)}"
    return _without(without_signature(path), lambda item: _SECRET.fullmatch(_name(item)))


def as_stored(path: str) -> str:
    """The form in loader states and prepared copies, so never change it. It also drops `seq=`."""
    return _without(path, _LOOSE.match)


def _name(item: str) -> str:
    return item.partition("=")[0].lower()


def _without(path: str, is_dropped: Callable[[str], object]) -> str:
    if not is_url(path):
        return path
    base, query = split_query(re.sub(r"(?<=://)[^/]*@", "", path, count=1))
    kept = [item for item in query[1:].split("&") if item and not is_dropped(item)]
    return f"{base}?{'&'.join(kept)}" if kept else base
