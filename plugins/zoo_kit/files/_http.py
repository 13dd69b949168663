"""Requests to web servers, and to the Hugging Face Hub."""

import re
import string
from collections.abc import Mapping
from typing import Any, NamedTuple
from urllib.parse import SplitResult, quote, urljoin, urlsplit

from zoo_kit import limits, media
from zoo_kit.files._errors import LFS_POINTER, Unreachable, changed
from zoo_kit.files._paths import name

Details = dict[str, Any]
"""What a store says of a file, in fsspec's form: its type, size, and ETag or date."""

_SILENCE_SECONDS = 15
_STAMPS = (
    "ETag", "etag", "LastModified", "Last-Modified", "mtime", "updated", "last_modified", "created",
    "blob_id", "xet_hash",
)  # fmt: skip
_TEMPORARY_FAILURES = (408, 429, 500, 502, 503, 504)
_REDIRECTS, _MOST_REDIRECTS = (301, 302, 303, 307, 308), 10
_CREDENTIAL_HEADERS = ("authorization", "cookie", "proxy-authorization")
_FROM_ENVIRONMENT = "environment"
"""A value of the option `proxy`, with which we choose the proxy for each request."""

_BINARY_FILES = (*media.ANY, *media.TENSORS, ".npy", ".tar", ".zip", ".parquet", ".xlsx")
_MARKUP_FILES = (".html", ".htm", ".xml", ".svg")
_DOCUMENT_START = re.compile(rb"<(?:!doctype html|html|head|\?xml)", re.IGNORECASE)
_CONTROL_BYTE = re.compile(rb"[\x00-\x08\x0e-\x1f]")
_HEAD_BYTES = 1024

_MOST_RESOLVED = 4096
_resolved: dict[tuple[str, ...], str] = {}
"""Where the Hub has redirected each version of a file. Only fsspec's event loop uses it."""


class Piece(NamedTuple):
    """What a store gave for a range. It may be less than was asked for, or the whole file."""

    data: bytes
    start: int
    size: int | None
    """The size of the whole file, if the store has told it."""
    stamps: dict[str, str]
    content_type: str = ""
    location: str = ""
    """The URL that answered, after any redirects."""


def stamps_of(details: Mapping[str, Any]) -> dict[str, str]:
    """The values that change with a file, the most reliable first. A store may have none."""
    return {k: str(details[k]).removeprefix("W/").strip('"') for k in _STAMPS if details.get(k)}


def extent(content_range: str | None) -> tuple[int, int | None]:
    """Parse `bytes 10-19/500` into the start and the size of the whole file."""
    match = re.search(r"(?:(\d+)-\d+|\*)/(\d+)?", content_range or "")
    if not match:
        return 0, None
    return int(match[1] or 0), int(match[2]) if match[2] else None


def refuse_page(url: str, piece: Piece) -> None:
    """Raise if the first piece of a file is a login or error page that came in its place."""
    head = piece.data[:_HEAD_BYTES].removeprefix(b"\xef\xbb\xbf").lstrip()
    if not head or head.startswith(LFS_POINTER) or _CONTROL_BYTE.search(head):
        return
    if piece.content_type.startswith(("video/", "audio/", "image/")):
        return  # The server means to send media, so the stored file itself is text.
    if media.is_a(name(url), _BINARY_FILES):
        is_message = piece.content_type.startswith("text/") and len(piece.data) < _HEAD_BYTES
        is_page = is_message or head.startswith((b"<", b"{"))
    else:
        is_page = bool(_DOCUMENT_START.match(head)) and not media.is_a(name(url), _MARKUP_FILES)
    if is_page:
        raise sent_a_page(url)


def sent_a_page(url: str) -> Unreachable:
    cause = "the server sent a login or error page in its place; check the URL and storage_options"
    return Unreachable.of(url, cause)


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


async def _send(system: Any, method: str, url: str, span: str | None, location: str = "") -> Any:
    """Request `url`, or the `location` that it led to before.

    Redirects are followed here, because aiohttp would undo their escapes and break a signature.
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
        response = await session.request(method, system.encode_url(target), **options)
        if response.status not in _REDIRECTS or "Location" not in response.headers:
            return response
        response.release()
        written = quote(response.headers["Location"], string.punctuation, errors="surrogateescape")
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


def _is_compressed(response: Any) -> bool:
    return response.headers.get("Content-Encoding", "") not in ("", "identity")


async def details(system: Any, url: str) -> Details:
    """Ask for a file's details. GET is the fallback, as a server or a signature may refuse HEAD."""
    for method, span in (("HEAD", None), ("GET", "bytes=0-0")):
        async with await _send(system, method, url, span) as response:
            is_empty = response.status == 416
            if response.status in _TEMPORARY_FAILURES or (span and not is_empty):
                response.raise_for_status()
            size = response.content_length
            if response.status == 206 or is_empty:
                size = extent(response.headers.get("Content-Range"))[1]
            if response.ok and size is not None:
                break
    return {
        "type": "file",
        "size": None if _is_compressed(response) else size,
        "is_a_page": response.content_type == "text/html",
        **{key: response.headers.get(key) for key in ("ETag", "Last-Modified")},
    }


async def piece(system: Any, url: str, start: int, stop: int | None, location: str = "") -> Piece:
    span = None if stop is None else f"bytes={start}-{stop - 1}"
    async with await _send(system, "GET", url, span, location) as response:
        if response.status == 416:
            raise changed(url)
        response.raise_for_status()
        if response.status not in (200, 203, 206):
            raise Unreachable.of(url, f"the server answered {response.status}")
        stamps = {} if _is_compressed(response) else stamps_of(response.headers)
        facts = stamps, response.content_type, str(response.url)
        if response.status != 206 or not span:
            limits.check_bytes(
                url, "its server sends it only whole, as", response.content_length or 0
            )
            data = await response.read()
            return Piece(data, 0, len(data), *facts)
        if not _is_compressed(response):
            sent = response.headers.get("Content-Range", f"{start}-{start}/")
            first, size = extent(sent)
            return Piece(await response.read(), first, size, *facts)
    return await piece(system, url, 0, None, location)


async def hub_piece(system: Any, url: str, listed: Details, start: int, stop: int | None) -> Piece:
    """Fetch a range from the Hub, which limits its redirects, so each is reused until it fails."""
    key = (url, str(system.kwargs["headers"]), *stamps_of(listed).values())
    if location := _resolved.get(key):
        try:
            found = await piece(system, url, start, stop, location)
            if found.size == listed["size"]:
                return found
        except Exception as error:
            if getattr(error, "status", None) in _TEMPORARY_FAILURES:
                raise
        _resolved.pop(key, None)
    found = await piece(system, url, start, stop)
    if found.size == listed["size"]:
        _resolved[key] = found.location
    if len(_resolved) > _MOST_RESOLVED:
        del _resolved[next(iter(_resolved))]
    return found
