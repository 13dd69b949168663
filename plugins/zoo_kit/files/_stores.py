"""How each kind of store is asked for a file's details, and for a range of its bytes."""

import re
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, NamedTuple
from urllib.parse import quote

from zoo_core import OptionError
from zoo_kit import limits
from zoo_kit.errors import require
from zoo_kit.files._access import current_access
from zoo_kit.files._errors import changed
from zoo_kit.files._paths import is_http

Details = dict[str, Any]

_SILENCE_SECONDS = 15
_STAMPS = (
    "ETag", "etag", "LastModified", "Last-Modified", "mtime", "updated", "last_modified", "created",
    "blob_id", "xet_hash",
)  # fmt: skip
_PASSING_FAILURES = (408, 429, 500, 502, 503, 504)


class Piece(NamedTuple):
    """What a store gave for a range. It may be less than was asked for, or the whole file."""

    data: bytes
    start: int
    size: int | None
    """Of the whole file, if the store told."""
    stamps: dict[str, str]


Fetch = Callable[[int, int | None], Piece]
"""Takes a start and a stop, or 0 and `None` for all of the file."""


def stamps_of(details: Mapping[str, Any]) -> dict[str, str]:
    """What changes when the file does, with the most reliable first. A store may have none."""
    return {k: str(details[k]).removeprefix("W/").strip('"') for k in _STAMPS if details.get(k)}


def file_system(url: str) -> tuple[Any, str]:
    """fsspec's file system and path for a URL. It caches them by process, so forks are safe."""
    import fsspec

    options = current_access().settings.for_fsspec()
    if is_http(url):
        # Already encoded, or a signature would not survive.
        return _web(options), quote(url, safe="%/:=&?~+!$,;'@()*[]")
    if url.startswith(("s3://", "s3a://")):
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


def _web(options: dict[str, Any]) -> Any:
    import aiohttp
    import fsspec

    seconds = options.pop("timeout", _SILENCE_SECONDS)
    if isinstance(seconds, int | float):
        seconds = aiohttp.ClientTimeout(sock_connect=seconds, sock_read=seconds)
    client = {"timeout": seconds, "trust_env": True, **options.get("client_kwargs", {})}
    return fsspec.filesystem("http", **{**options, "client_kwargs": client, "encoded": True})


def details_of(url: str) -> Details:
    system, path = file_system(url)
    details: Details = _run(system, _web_details, path) if is_http(url) else system.info(path)
    return details


def fetcher(url: str, details: Details) -> Fetch:
    system, path = file_system(url)
    if is_http(url):
        return partial(_run, system, _web_piece, path)
    if url.startswith("hf://"):  # Its own files read megabytes ahead, and do not see a change.
        from huggingface_hub.utils import build_hf_headers

        web = _web({"headers": build_hf_headers(token=system.token)})
        return partial(_run, web, _web_piece, system.url(path))
    if url.startswith(("s3://", "s3a://")):
        return partial(_run, system, _s3_piece, path)
    return partial(_other_piece, url, system, path, details.get("generation"))


def _run(system: Any, coroutine: Callable[..., Any], *arguments: Any) -> Any:
    from fsspec.asyn import sync

    return sync(system.loop, coroutine, system, *arguments)


async def _ask(system: Any, method: str, url: str, span: str | None = None) -> Any:
    """Ranges count the bytes that are sent, so those must not be compressed."""
    headers = {**system.kwargs.get("headers", {}), "Accept-Encoding": "identity"}
    options = {**system.kwargs, "headers": headers | ({"Range": span} if span else {})}
    return await (await system.set_session()).request(method, system.encode_url(url), **options)


def _is_compressed(answer: Any) -> bool:
    return answer.headers.get("Content-Encoding", "") not in ("", "identity")


def _extent(content_range: str | None) -> tuple[int, int | None]:
    """The start, and the size of the whole file, in `bytes 10-19/500`."""
    match = re.search(r"(?:(\d+)-\d+|\*)/(\d+)?", content_range or "")
    return (int(match[1] or 0), int(match[2]) if match[2] else None) if match else (0, None)


async def _web_details(system: Any, url: str) -> Details:
    """A signed URL may hold only for GET, and some servers know no HEAD."""
    for method, span in (("HEAD", None), ("GET", "bytes=0-0")):
        async with await _ask(system, method, url, span) as answer:
            is_empty = answer.status == 416
            if answer.status in _PASSING_FAILURES or (span and not is_empty):
                answer.raise_for_status()
            size = answer.content_length
            if answer.status == 206 or is_empty:
                size = _extent(answer.headers.get("Content-Range"))[1]
            if answer.ok and size is not None:
                break
    return {
        "type": "file",
        "size": None if _is_compressed(answer) else size,
        "is_a_page": answer.content_type == "text/html",
        **{key: answer.headers.get(key) for key in ("ETag", "Last-Modified")},
    }


async def _web_piece(system: Any, url: str, start: int, stop: int | None) -> Piece:
    span = None if stop is None else f"bytes={start}-{stop - 1}"
    async with await _ask(system, "GET", url, span) as answer:
        if answer.status == 416:
            raise changed(url)
        answer.raise_for_status()
        stamps = stamps_of(answer.headers)
        if answer.status != 206 or not span:
            limits.check_bytes(
                url, "its server sends it only whole, as", answer.content_length or 0
            )
            data = await answer.read()
            return Piece(data, 0, len(data), {} if _is_compressed(answer) else stamps)
        if not _is_compressed(answer):
            sent = answer.headers.get("Content-Range", f"{start}-{start}/")
            return Piece(await answer.read(), *_extent(sent), stamps)
    return await _web_piece(system, url, 0, None)


async def _s3_piece(system: Any, path: str, start: int, stop: int | None) -> Piece:
    """s3fs's own `cat_file` does not tell which version of the object it read."""
    bucket, key, version = system.split_path(path)
    options = {"Range": f"bytes={start}-{stop - 1}"} if stop else {}
    options |= {"VersionId": version} if version else {}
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
