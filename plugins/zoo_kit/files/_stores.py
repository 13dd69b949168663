"""How each kind of store is asked for a file's details, and for a range of its bytes."""

from collections.abc import Callable
from functools import partial
from typing import Any
from urllib.parse import quote

from zoo_core import OptionError
from zoo_kit.errors import require
from zoo_kit.files import _web as web
from zoo_kit.files._access import current_access
from zoo_kit.files._errors import changed
from zoo_kit.files._paths import is_http
from zoo_kit.files._web import Details, Piece, extent, stamps_of

Fetch = Callable[[int, int | None], Piece]
"""Takes a start and a stop, or 0 and `None` for all of the file."""


def file_system(url: str) -> tuple[Any, str]:
    """fsspec's file system and path for a URL. It caches them by process, so forks are safe."""
    import fsspec

    options = current_access().settings.for_fsspec()
    if is_http(url):
        # Already encoded, or a signature would not survive.
        return web.file_system(options), quote(url, safe="%/:=&?~+!$,;'@()*[]")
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


def details_of(url: str) -> Details:
    system, path = file_system(url)
    details: Details = _run(system, web.details, path) if is_http(url) else system.info(path)
    return details


def fetcher(url: str, details: Details) -> Fetch:
    system, path = file_system(url)
    if is_http(url):
        return partial(_run, system, web.piece, path)
    if url.startswith("hf://"):  # Its own files read megabytes ahead, and do not see a change.
        from huggingface_hub.utils import build_hf_headers

        client = web.file_system({"headers": build_hf_headers(token=system.token)})
        return partial(_run, client, web.hub_piece, system.url(path), details)
    if url.startswith(("s3://", "s3a://")):
        return partial(_run, system, _s3_piece, path)
    return partial(_other_piece, url, system, path, details.get("generation"))


def _run(system: Any, coroutine: Callable[..., Any], *arguments: Any) -> Any:
    from fsspec.asyn import sync

    return sync(system.loop, coroutine, system, *arguments)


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
    return Piece(data, *extent(answer.get("ContentRange")), stamps_of(answer))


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
