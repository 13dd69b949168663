"""How each kind of store is asked for a file's details, and for a range of its bytes.

fsspec does that for most. Web servers and the Hugging Face Hub get requests of our own, on fsspec's
session, because its files neither notice a change nor tell a login page from a video.
"""

import re
import string
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, NamedTuple
from urllib.parse import SplitResult, quote, urljoin, urlsplit

from zoo_core import OptionError
from zoo_kit import limits, media
from zoo_kit._process import beat
from zoo_kit.errors import Unreachable, require
from zoo_kit.files._access import current_access
from zoo_kit.files._backend import LFS_POINTER, changed
from zoo_kit.files._paths import is_http, name
from zoo_kit.files._retries import request

Details = dict[str, Any]
"""What a store says of a file, in fsspec's form: its type, size, and ETag or date."""

_S3 = ("s3://", "s3a://")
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


class RemoteFile:
    """One version of a remote file. Calling it fetches a range, and fails if the file has changed."""

    def __init__(self, url: str, details: Details) -> None:
        self._url = url
        self._fetch = request(url, lambda: _fetcher(url, details))
        self._stamps = stamps_of(details)
        self._whole: bytes | None = None
        self.size: int = details.get("size") or 0
        if not self.size:
            self._whole = self._piece(0, None).data
            self.size = len(self._whole)

    def __call__(self, start: int, stop: int) -> bytes:
        parts, position = [], start
        while self._whole is None and position < stop:  # A server may cap the length of a range.
            piece = self._piece(position, stop)
            skipped = position - piece.start
            if len(piece.data) == self.size:  # The file is small, or the server ignores ranges.
                self._whole = piece.data
            elif 0 <= skipped < len(piece.data):
                parts.append(piece.data[skipped : stop - piece.start])
                position += len(parts[-1])
            else:
                raise Unreachable.of(self._url, "the server sent other bytes than were asked for")
        return b"".join(parts) if self._whole is None else self._whole[start:stop]

    def _piece(self, start: int, stop: int | None) -> Piece:
        try:
            piece = request(self._url, partial(self._fetch, start, stop))
        except FileNotFoundError:
            raise Unreachable.of(self._url, "its store has it, but answered 404") from None
        beat()
        if is_http(self._url) and piece.start == 0:
            _refuse_page(self._url, piece)
        self._stamps = piece.stamps | self._stamps
        best = next(iter(piece.stamps), None)
        has_other_stamp = best is not None and self._stamps[best] != piece.stamps[best]
        has_other_size = self.size and piece.size not in (None, self.size)
        if has_other_stamp or has_other_size:
            file_system(self._url)[0].invalidate_cache()
            raise changed(self._url)
        return piece


def stamps_of(details: Mapping[str, Any]) -> dict[str, str]:
    """The values that change with a file, the most reliable first. A store may have none."""
    return {k: str(details[k]).removeprefix("W/").strip('"') for k in _STAMPS if details.get(k)}


def _extent(content_range: str | None) -> tuple[int, int | None]:
    """Parse `bytes 10-19/500` into the start and the size of the whole file."""
    match = re.search(r"(?:(\d+)-\d+|\*)/(\d+)?", content_range or "")
    if not match:
        return 0, None
    return int(match[1] or 0), int(match[2]) if match[2] else None


def _refuse_page(url: str, piece: Piece) -> None:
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


def file_system(url: str) -> tuple[Any, str]:
    """fsspec's file system and path for a URL. It caches them by process, so forks are safe."""
    import fsspec

    options = dict(current_access().settings.options)
    if is_http(url):
        # The URL counts as encoded already, because encoding it again would break a signature.
        return _web_system(options), quote(url, safe="%/:=&?~+!$,;'@()*[]")
    if url.startswith(_S3):
        require("s3fs", "an s3:// URL", "s3")
        no_retries = {"retries": {"total_max_attempts": 1}}
        options["config_kwargs"] = no_retries | options.get("config_kwargs", {})
    # The Hub's library lists a whole folder to learn of one file, so it must keep that listing.
    options = {"use_listings_cache": url.startswith("hf://"), **options}
    try:
        system, path = fsspec.core.url_to_fs(url, **options)
    except (ImportError, ValueError, TypeError) as error:
        raise OptionError(
            f"{url}: fsspec cannot open this kind of URL with these options: {error}"
        ) from None
    if hasattr(system, "retries"):
        system.retries = 1  # Each of our attempts would otherwise be several.
    return system, path


def details_of(url: str) -> Details:
    system, path = file_system(url)
    details: Details = _run(system, _web_details, path) if is_http(url) else system.info(path)
    return details


def page_at(url: str) -> str:
    """Fetch a web server's index page."""
    return _fetcher(url, {})(0, None).data.decode(errors="replace")


def _fetcher(url: str, details: Details) -> Callable[[int, int | None], Piece]:
    """Return a function that takes a start and a stop, or 0 and `None` for all of the file."""
    system, path = file_system(url)
    if is_http(url):
        return partial(_run, system, _web_piece, path)
    if url.startswith("hf://"):  # Its own files read megabytes ahead, and do not see a change.
        from huggingface_hub.utils import build_hf_headers

        client = _web_system({"headers": build_hf_headers(token=system.token)})
        return partial(_run, client, _hub_piece, system.url(path), details)
    if url.startswith(_S3):
        return partial(_run, system, _s3_piece, path)
    return partial(_other_piece, url, system, path, details.get("generation"))


def _run(system: Any, coroutine: Callable[..., Any], *arguments: Any) -> Any:
    from fsspec.asyn import sync

    return sync(system.loop, coroutine, system, *arguments)


async def _s3_piece(system: Any, path: str, start: int, stop: int | None) -> Piece:
    """Fetch a range from S3. s3fs's `cat_file` does not tell which version of the object it read."""
    bucket, key, version = system.split_path(path)
    options = {}
    if stop:
        options["Range"] = f"bytes={start}-{stop - 1}"
    if version:
        options["VersionId"] = version
    answer = await system._call_s3("get_object", Bucket=bucket, Key=key, **options)  # noqa: SLF001
    try:
        data = await answer["Body"].read()
    finally:
        answer["Body"].close()
    return Piece(data, *_extent(answer.get("ContentRange")), stamps_of(answer))


def _other_piece(
    url: str, system: Any, path: str, generation: str | None, start: int, stop: int | None
) -> Piece:
    if generation is None:
        data, now = system.cat_file(path, start=start, end=stop), system.info(path)
        return Piece(data, start, now.get("size") or None, stamps_of(now))
    try:  # Google Cloud Storage gives this version of the object, or none.
        data = system.cat_file(path, start=start, end=stop, generation=generation)
    except FileNotFoundError:
        raise changed(url) from None
    is_whole = stop is None or len(data) > stop - start
    return Piece(data, 0 if is_whole else start, None, {})


def _web_system(options: dict[str, Any]) -> Any:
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


async def _web_details(system: Any, url: str) -> Details:
    """Ask for a file's details. GET is the fallback, as a server or a signature may refuse HEAD."""
    for method, span in (("HEAD", None), ("GET", "bytes=0-0")):
        async with await _send(system, method, url, span) as response:
            is_empty = response.status == 416
            if response.status in _TEMPORARY_FAILURES or (span and not is_empty):
                response.raise_for_status()
            size = response.content_length
            if response.status == 206 or is_empty:
                size = _extent(response.headers.get("Content-Range"))[1]
            if response.ok and size is not None:
                break
    return {
        "type": "file",
        "size": None if _is_compressed(response) else size,
        "is_a_page": response.content_type == "text/html",
        **{key: response.headers.get(key) for key in ("ETag", "Last-Modified")},
    }


async def _web_piece(
    system: Any, url: str, start: int, stop: int | None, location: str = ""
) -> Piece:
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
            size = response.content_length or 0
            limits.check_bytes(url, "its server sends it only whole, as", size)
            data = await response.read()
            return Piece(data, 0, len(data), *facts)
        if not _is_compressed(response):
            sent = response.headers.get("Content-Range", f"{start}-{start}/")
            first, whole_size = _extent(sent)
            return Piece(await response.read(), first, whole_size, *facts)
    return await _web_piece(system, url, 0, None, location)


async def _hub_piece(system: Any, url: str, listed: Details, start: int, stop: int | None) -> Piece:
    """Fetch a range from the Hub, which limits its redirects, so each is reused until it fails."""
    key = (url, str(system.kwargs["headers"]), *stamps_of(listed).values())
    if key in _resolved:
        try:
            found = await _web_piece(system, url, start, stop, _resolved[key])
            if found.size == listed["size"]:
                return found
        except Exception as error:
            if getattr(error, "status", None) in _TEMPORARY_FAILURES:
                raise
        _resolved.pop(key, None)
    found = await _web_piece(system, url, start, stop)
    if found.size == listed["size"]:
        _resolved[key] = found.location
    if len(_resolved) > _MOST_RESOLVED:
        del _resolved[next(iter(_resolved))]
    return found
