"""One request to a remote store: which file system makes it, and what happens when it fails."""

import errno
import re
import sys
import time
from collections.abc import Callable, Iterator
from typing import Any, TypeVar
from urllib.parse import quote

from zoo_core import OptionError
from zoo_kit.errors import require
from zoo_kit.files._access import Settings
from zoo_kit.files._paths import is_http

T = TypeVar("T")

ATTEMPTS = 4
_FIRST_PAUSE_SECONDS, _SILENCE_SECONDS = 0.2, 15
_WORTH_RETRYING = (408, 429)


class Unreachable(OSError):
    """The store timed out or failed on its own side, each time."""


def file_system(url: str, settings: Settings) -> tuple[Any, str]:
    """fsspec's file system and path for a URL. It caches them by process, so forks are safe."""
    import fsspec

    options = dict(settings.options)
    if is_http(url):
        import aiohttp

        seconds = options.pop("timeout", _SILENCE_SECONDS)
        if isinstance(seconds, int | float):
            seconds = aiohttp.ClientTimeout(sock_connect=seconds, sock_read=seconds)
        options["client_kwargs"] = {"timeout": seconds, **options.get("client_kwargs", {})}
        # Already encoded, or a signature would not survive.
        encoded = quote(url, safe="%/:=&?~+!$,;'@()*[]")
        return fsspec.filesystem("http", **{**options, "encoded": True}), encoded
    if url.startswith(("s3://", "s3a://")):
        require("s3fs", "an s3:// URL", "s3")
        no_retries = {"retries": {"total_max_attempts": 1}}
        options["config_kwargs"] = no_retries | options.get("config_kwargs", {})
    try:
        system, path = fsspec.core.url_to_fs(url, **{"use_listings_cache": False, **options})
    except (ImportError, ValueError, TypeError) as error:
        raise OptionError(
            f"{url}: fsspec cannot open this kind of URL with these options: {error}"
        ) from None
    if hasattr(system, "retries"):
        system.retries = 1  # Each of our attempts would otherwise be several.
    return system, path


def request(call: Callable[[], T], attempts: int = ATTEMPTS) -> T:
    """Call with retries. Errors keep only the status, as the store's own text may hold secrets."""
    earlier = sys.exception()
    for attempt in range(attempts):
        try:
            return call()
        except Exception as error:
            failure = _translated(error, earlier)
        if not isinstance(failure, Unreachable):
            break
        time.sleep(_FIRST_PAUSE_SECONDS * 2**attempt * (attempt + 1 < attempts))
    else:
        failure = Unreachable(f"{failure}, in each of {attempts} attempts")
    try:
        raise failure
    finally:
        del failure  # The traceback would keep it, and this frame, in a cycle.


def _causes(error: BaseException | None, earlier: BaseException | None) -> Iterator[BaseException]:
    for _ in range(8):
        if error is not None and error is not earlier:
            yield error
            error = error.__cause__ or error.__context__


def _status(error: BaseException) -> int | None:
    response = getattr(error, "response", None)
    if isinstance(response, dict):
        status = response.get("ResponseMetadata", {}).get("HTTPStatusCode")
    else:
        status = getattr(error, "status", None)
    return status if isinstance(status, int) and status >= 400 else None


def _translated(error: Exception, earlier: BaseException | None) -> OSError:
    """fsspec calls many failures `FileNotFoundError`, so look at what caused that."""
    causes = list(_causes(error, earlier))
    status = next(filter(None, map(_status, causes)), None)
    names = [kind.__name__ for cause in causes for kind in type(cause).__mro__]
    broke = re.search("Timeout|Connect|Payload|Incomplete", " ".join(names))
    if status in (404, 410) or (not (status or broke) and isinstance(error, FileNotFoundError)):
        return FileNotFoundError(errno.ENOENT, "not found")
    if status in (401, 403) or (status is None and isinstance(error, PermissionError)):
        return PermissionError(f"access is denied ({status or 403}); check storage_options")
    if status and status < 500 and status not in _WORTH_RETRYING:
        return OSError(f"the server answered {status}")
    if status or broke:
        timed_out = any("Timeout" in name for name in names)
        cause = "it timed out" if timed_out else "the connection failed"
        return Unreachable(f"the server answered {status}" if status else cause)
    is_options_fault = "Credential" in names[0] or isinstance(error, TypeError)
    hint = "; check storage_options" * is_options_fault
    return OSError(f"the request failed with {type(causes[-1]).__name__}{hint}")
