"""Requests to web servers, and to the Hugging Face Hub."""

import re
import string
from collections.abc import Mapping
from typing import Any, NamedTuple
from urllib.parse import SplitResult, quote, urljoin, urlsplit

from zoo_kit import limits
from zoo_kit.files._errors import Unreachable, changed

Details = dict[str, Any]

_SILENCE_SECONDS = 15
_STAMPS = (
    "ETag", "etag", "LastModified", "Last-Modified", "mtime", "updated", "last_modified", "created",
    "blob_id", "xet_hash",
)  # fmt: skip
_PASSING_FAILURES = (408, 429, 500, 502, 503, 504)
_REDIRECTS, _MOST_REDIRECTS = (301, 302, 303, 307, 308), 10
_CREDENTIAL_HEADERS = ("authorization", "cookie", "proxy-authorization")
_FROM_ENVIRONMENT = "environment"
"""As the option `proxy`, it has us choose the proxy for each request."""

_MOST_RESOLVED = 4096
_resolved: dict[tuple[str, ...], str] = {}
"""Where the Hub has redirected each version of a file. Only fsspec's event loop uses it."""


class Piece(NamedTuple):
    """What a store gave for a range. It may be less than was asked for, or the whole file."""

    data: bytes
    start: int
    size: int | None
    """Of the whole file, if the store told."""
    stamps: dict[str, str]
    content_type: str = ""
    location: str = ""
    """The URL that answered, after any redirects."""


def stamps_of(details: Mapping[str, Any]) -> dict[str, str]:
    """What changes when the file does, with the most reliable first. A store may have none."""
    return {k: str(details[k]).removeprefix("W/").strip('"') for k in _STAMPS if details.get(k)}


def extent(content_range: str | None) -> tuple[int, int | None]:
    """The start, and the size of the whole file, in `bytes 10-19/500`."""
    match = re.search(r"(?:(\d+)-\d+|\*)/(\d+)?", content_range or "")
    return (int(match[1] or 0), int(match[2]) if match[2] else None) if match else (0, None)


def file_system(options: dict[str, Any]) -> Any:
    import aiohttp
    import fsspec

    seconds = options.pop("timeout", _SILENCE_SECONDS)
    if isinstance(seconds, int | float):
        seconds = aiohttp.ClientTimeout(sock_connect=seconds, sock_read=seconds)
    client = {"timeout": seconds, "trust_env": True, **options.get("client_kwargs", {})}
    # The session would send its credentials to every host that a redirect names.
    options["headers"] = {**(client.pop("headers", None) or {}), **options.get("headers", {})}
    if "auth" in client:
        options.setdefault("auth", client.pop("auth"))
    # aiohttp would add the login in .netrc, and has one switch for that and for proxies.
    if client["trust_env"] and "authorization" in map(str.lower, options["headers"]):
        client["trust_env"] = False
        options.setdefault("proxy", client.get("proxy") or _FROM_ENVIRONMENT)
    return fsspec.filesystem("http", **{**options, "client_kwargs": client, "encoded": True})


async def _ask(system: Any, method: str, url: str, span: str | None, location: str = "") -> Any:
    """Asks for `url`, or for the `location` that it led to before, and follows redirects.

    aiohttp would undo escapes in a redirect's URL, which breaks a signature.
    """
    session, home = await system.set_session(), urlsplit(url)
    target = location or url
    for _ in range(_MOST_REDIRECTS):
        parts = urlsplit(target)
        is_home = _origin(parts) == _origin(home)
        options = _options(system.kwargs, span, with_credentials=is_home)
        if target != url:
            options.pop("params", None)
        if is_home and home.username and not parts.username:
            target = parts._replace(netloc=home.netloc).geturl()
        if options.get("proxy") == _FROM_ENVIRONMENT:
            options["proxy"] = _proxy_for(parts)
        answer = await session.request(method, system.encode_url(target), **options)
        if answer.status not in _REDIRECTS or "Location" not in answer.headers:
            return answer
        answer.release()
        written = quote(answer.headers["Location"], string.punctuation, errors="surrogateescape")
        target = urljoin(target, written)
    raise Unreachable.of(url, f"the server redirects it more than {_MOST_REDIRECTS} times")


def _origin(url: SplitResult) -> tuple[str, str | None, int]:
    return url.scheme, url.hostname, url.port or (443 if url.scheme == "https" else 80)


def _proxy_for(url: SplitResult) -> str | None:
    from urllib.request import getproxies, proxy_bypass

    return None if proxy_bypass(url.hostname or "") else getproxies().get(url.scheme)


def _options(given: dict[str, Any], span: str | None, *, with_credentials: bool) -> dict[str, Any]:
    # Ranges count the bytes that are sent, so those must not be compressed.
    headers = {**given["headers"], "Accept-Encoding": "identity"}
    if span:
        headers["Range"] = span
    options = {**given, "headers": headers, "allow_redirects": False}
    if not with_credentials:
        options["headers"] = {
            key: value for key, value in headers.items() if key.lower() not in _CREDENTIAL_HEADERS
        }
        options.pop("auth", None)
        options.pop("cookies", None)
    return options


def _is_compressed(answer: Any) -> bool:
    return answer.headers.get("Content-Encoding", "") not in ("", "identity")


async def details(system: Any, url: str) -> Details:
    """A signed URL may hold only for GET, and some servers know no HEAD."""
    for method, span in (("HEAD", None), ("GET", "bytes=0-0")):
        async with await _ask(system, method, url, span) as answer:
            is_empty = answer.status == 416
            if answer.status in _PASSING_FAILURES or (span and not is_empty):
                answer.raise_for_status()
            size = answer.content_length
            if answer.status == 206 or is_empty:
                size = extent(answer.headers.get("Content-Range"))[1]
            if answer.ok and size is not None:
                break
    return {
        "type": "file",
        "size": None if _is_compressed(answer) else size,
        "is_a_page": answer.content_type == "text/html",
        **{key: answer.headers.get(key) for key in ("ETag", "Last-Modified")},
    }


async def piece(system: Any, url: str, start: int, stop: int | None, location: str = "") -> Piece:
    span = None if stop is None else f"bytes={start}-{stop - 1}"
    async with await _ask(system, "GET", url, span, location) as answer:
        if answer.status == 416:
            raise changed(url)
        answer.raise_for_status()
        if answer.status not in (200, 203, 206):
            raise Unreachable.of(url, f"the server answered {answer.status}")
        stamps = {} if _is_compressed(answer) else stamps_of(answer.headers)
        facts = stamps, answer.content_type, str(answer.url)
        if answer.status != 206 or not span:
            limits.check_bytes(
                url, "its server sends it only whole, as", answer.content_length or 0
            )
            data = await answer.read()
            return Piece(data, 0, len(data), *facts)
        if not _is_compressed(answer):
            sent = answer.headers.get("Content-Range", f"{start}-{start}/")
            first, size = extent(sent)
            return Piece(await answer.read(), first, size, *facts)
    return await piece(system, url, 0, None, location)


async def hub_piece(system: Any, url: str, listed: Details, start: int, stop: int | None) -> Piece:
    """The Hub limits how often files are resolved, so a signed URL is used until it fails."""
    key = (url, str(system.kwargs["headers"]), *stamps_of(listed).values())
    if location := _resolved.get(key):
        try:
            found = await piece(system, url, start, stop, location)
            if found.size == listed["size"]:
                return found
        except Exception as error:
            if getattr(error, "status", None) in _PASSING_FAILURES:
                raise
        _resolved.pop(key, None)
    found = await piece(system, url, start, stop)
    if found.size == listed["size"]:
        _resolved[key] = found.location
    if len(_resolved) > _MOST_RESOLVED:
        del _resolved[next(iter(_resolved))]
    return found
