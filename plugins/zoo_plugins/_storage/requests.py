"""One request to a remote store: which file system makes it, and what happens when it fails."""

import errno
import sys
import time
from collections.abc import Callable, Iterator
from typing import Any, TypeVar
from urllib.parse import quote

from zoo_core import OptionError
from zoo_core._errors import require
from zoo_plugins._storage.access import Settings
from zoo_plugins._storage.paths import is_http

T = TypeVar("T")

ATTEMPTS = 4
_FIRST_PAUSE_SECONDS, _SILENCE_SECONDS = 0.2, 15
_WORTH_RETRYING = (408, 429)


class Unreachable(OSError):
    """The store timed out or failed on its own side, each time."""


def file_system(url: str, settings: Settings) -> tuple[Any, str]:
    """fsspec keeps one for each process, so none crosses a fork."""
    import fsspec

    options = dict(settings.options)
    if is_http(url):
        import aiohttp

        seconds = options.pop("timeout", _SILENCE_SECONDS)
        if isinstance(seconds, int | float):
            seconds = aiohttp.ClientTimeout(sock_connect=seconds, sock_read=seconds)
        options["client_kwargs"] = {"timeout": seconds, **options.get("client_kwargs", {})}
        # Already encoded, or a signature would not survive.
        return fsspec.filesystem("http", **{**options, "encoded": True}), quote(
            url, safe="%/:=&?~+!$,;'@()*[]"
        )
    if url.startswith(("s3://", "s3a://")):
        require("s3fs", "an s3:// URL", "s3")
        options["config_kwargs"] = {
            "retries": {"total_max_attempts": 1},
            **options.get("config_kwargs", {}),
        }
    try:
        system, path = fsspec.core.url_to_fs(url, **{"use_listings_cache": False, **options})
    except (ImportError, ValueError, TypeError) as error:
        raise OptionError(
            f"{url}: fsspec cannot open this kind of URL with these options: {error}"
        ) from None
    if hasattr(system, "retries"):
        system.retries = 1  # Its own would multiply ours.
    return system, path


def request(call: Callable[[], T], attempts: int = ATTEMPTS) -> T:
    """Errors keep only the status or the kind of failure, as the library's own text may hold secrets."""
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
    broke = any(
        word in name for name in names for word in ("Timeout", "Connect", "Payload", "Incomplete")
    )
    if status in (404, 410) or (
        status is None and not broke and isinstance(error, FileNotFoundError)
    ):
        return FileNotFoundError(errno.ENOENT, "not found")
    if status in (401, 403) or (status is None and isinstance(error, PermissionError)):
        return PermissionError(f"access is denied ({status or 403}); check storage_options")
    if status and status < 500 and status not in _WORTH_RETRYING:
        return OSError(f"the server answered {status}")
    if status or broke:
        timed_out = any("Timeout" in name for name in names)
        cause = "it timed out" if timed_out else "the connection failed"
        return Unreachable(f"the server answered {status}" if status else cause)
    hint = (
        "; check storage_options"
        if "Credential" in names[0] or isinstance(error, TypeError)
        else ""
    )
    return OSError(f"the request failed with {type(causes[-1]).__name__}{hint}")
