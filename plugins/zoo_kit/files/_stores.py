"""How each kind of store is asked for a file's details, and for a range of its bytes."""

from collections.abc import Callable
from functools import partial
from typing import Any
from urllib.parse import quote

from zoo_core import OptionError
from zoo_kit._process import beat
from zoo_kit.errors import require
from zoo_kit.files import _http as http
from zoo_kit.files._access import current_access
from zoo_kit.files._errors import Unreachable, changed
from zoo_kit.files._http import Details, Piece, extent, refuse_page, stamps_of
from zoo_kit.files._paths import is_http
from zoo_kit.files._retries import request

Fetch = Callable[[int, int | None], Piece]
"""Takes a start and a stop, or 0 and `None` for all of the file."""


class Download:
    """One version of a remote file. Calling it fetches a range, and fails if the file has changed."""

    def __init__(self, url: str, details: Details) -> None:
        self._url = url
        self._fetch = request(url, lambda: fetcher(url, details))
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
            refuse_page(self._url, piece)
        self._stamps = piece.stamps | self._stamps
        best = next(iter(piece.stamps), None)
        has_other_stamp = best is not None and self._stamps[best] != piece.stamps[best]
        has_other_size = self.size and piece.size not in (None, self.size)
        if has_other_stamp or has_other_size:
            file_system(self._url)[0].invalidate_cache()
            raise changed(self._url)
        return piece


def file_system(url: str) -> tuple[Any, str]:
    """fsspec's file system and path for a URL. It caches them by process, so forks are safe."""
    import fsspec

    options = current_access().settings.for_fsspec()
    if is_http(url):
        # The URL counts as encoded already, because encoding it again would break a signature.
        return http.file_system(options), quote(url, safe="%/:=&?~+!$,;'@()*[]")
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
    details: Details = _run(system, http.details, path) if is_http(url) else system.info(path)
    return details


def fetcher(url: str, details: Details) -> Fetch:
    system, path = file_system(url)
    if is_http(url):
        return partial(_run, system, http.piece, path)
    if url.startswith("hf://"):  # Its own files read megabytes ahead, and do not see a change.
        from huggingface_hub.utils import build_hf_headers

        client = http.file_system({"headers": build_hf_headers(token=system.token)})
        return partial(_run, client, http.hub_piece, system.url(path), details)
    if url.startswith(("s3://", "s3a://")):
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
