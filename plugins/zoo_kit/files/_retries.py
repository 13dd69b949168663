"""One request to a remote store: what its failure means, and for how long it is tried again."""

import errno
import multiprocessing
import random
import re
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from email.utils import parsedate_to_datetime
from itertools import count
from typing import Any, NamedTuple, TypeVar

from zoo_core import ZooError
from zoo_kit._process import beat, waiting
from zoo_kit.errors import Denied, StoreDown, Unreachable, causes
from zoo_kit.files._access import current_access

T = TypeVar("T")

_ATTEMPTS, _DEFAULT_RETRY_SECONDS = 4, 60
_FIRST_PAUSE_SECONDS, _LONGEST_PAUSE_SECONDS = 0.2, 8
_WORTH_RETRYING = (408, 429)
_LONGEST_WINDOW_SECONDS, _MOST_WINDOWS = 330, 3
"""The Hub's rate limit has windows of five minutes. Other workers may use up the next one too."""
_CONNECTION_ERROR = re.compile("Timeout|Connect|Disconnect|Payload|Incomplete|Proxy|Transport")
"""Words in the class names of connection errors. Each store's library has its own classes."""

_has_answered: dict[str, bool] = {}
"""For each store, whether it has answered this process. It is false once we give up on a silent one."""


class _Failure(NamedTuple):
    error: OSError
    status: int | None = None
    wait: float = 0
    """The seconds that the server asked for."""


@waiting()
def request(url: str, call: Callable[[], T], *, once: bool = False) -> T:
    """Call with retries. Errors keep only the status, as the store's own text may hold secrets.

    Until a store has answered, its URL may be wrong, so it gets only a few attempts.
    """
    earlier = sys.exception()
    access = current_access()
    store = "/".join(url.split("/", 3)[:3])
    limit, windows_left = access.settings.retry_seconds, 0
    if limit is None:
        limit, windows_left = _DEFAULT_RETRY_SECONDS, _MOST_WINDOWS
    deadline = time.monotonic() + limit
    for attempts in count(1):
        try:
            result = call()
        except ZooError:
            raise
        except Exception as error:
            failure = _classified(url, error, earlier)
        else:
            _has_answered[store] = True
            return result
        if once or not isinstance(failure.error, StoreDown):
            break
        if windows_left and failure.status == 429 and 0 < failure.wait <= _LONGEST_WINDOW_SECONDS:
            windows_left -= 1
            deadline += failure.wait  # The wait does not count towards the limit.
        # A worker's store has usually answered its parent.
        has_answered = _has_answered.get(store, multiprocessing.parent_process() is not None)
        is_patient = has_answered or (access.reads_media and failure.status) or failure.wait
        left = deadline - time.monotonic()
        if failure.wait >= left or (attempts >= _ATTEMPTS and not is_patient):
            cause = f"{failure.error.strerror}, in each of {attempts} attempts"
            if failure.wait:
                cause += f", and asks to wait {failure.wait:.0f} s"
            if is_patient:
                cause += f"; storage_options={{'retry_seconds': {limit:g}}} is the limit"
            failure = _Failure(StoreDown.of(url, cause))
            _has_answered.setdefault(store, False)
            break
        # The jitter keeps the workers of a large job from all coming back at once.
        pause = min(_FIRST_PAUSE_SECONDS * 2 ** min(attempts - 1, 10), _LONGEST_PAUSE_SECONDS)
        pause *= random.SystemRandom().uniform(0.7, 1)
        _sleep(max(min(pause, left), failure.wait))
    try:
        raise failure.error
    finally:
        del failure  # The traceback would keep it, and this frame, in a cycle.


def _sleep(seconds: float) -> None:
    """Sleep, and send heartbeats so that the wait is not taken for a hang."""
    end = time.monotonic() + seconds
    while (left := end - time.monotonic()) > 0:
        beat()
        time.sleep(min(left, 0.25))


def _status_and_headers(error: BaseException) -> tuple[int, Any] | None:
    """The HTTP status and headers in an error of botocore, httpx, requests, aiohttp or gcsfs."""
    response: Any = getattr(error, "response", None)
    if isinstance(response, dict):
        facts = response.get("ResponseMetadata", {})
        statuses, headers = [facts.get("HTTPStatusCode")], facts.get("HTTPHeaders")
    else:
        holder = error if response is None else response
        statuses = [getattr(holder, name, None) for name in ("status_code", "status")]
        statuses.append(vars(error).get("code"))
        if str(error).startswith("Forbidden:"):
            statuses.append(403)
        headers = getattr(holder, "headers", None)
    return next(((x, headers or {}) for x in statuses if isinstance(x, int) and x >= 400), None)


def _requested_wait(headers: Any) -> float:
    """The seconds that a server asks us to wait, by `Retry-After` or by the Hub's `RateLimit`."""
    text = headers.get("retry-after", "").strip()
    if text.isdecimal():
        return float(text)
    with suppress(ValueError):
        return max(parsedate_to_datetime(text).timestamp() - time.time(), 0)
    reset = re.search(r"\br=0\s*;\s*t=(\d+)", headers.get("ratelimit", ""))
    return float(reset[1]) if reset else 0


def _classified(url: str, error: Exception, earlier: BaseException | None) -> _Failure:
    """Classify an error by its causes, because fsspec calls many failures `FileNotFoundError`."""
    chain = list(causes(error, earlier))
    headers: Any
    status, headers = next(filter(None, map(_status_and_headers, chain)), (None, {}))
    names = [kind.__name__ for cause in chain for kind in type(cause).__mro__]
    lost_connection = _CONNECTION_ERROR.search(" ".join(names))
    if headers.get("x-error-code") == "RepoNotFound":  # The Hub says so of a private one too.
        cause = f"its repository is absent or private ({status}); check the name and the token"
        return _Failure(Denied.of(url, cause))
    is_absent = isinstance(error, FileNotFoundError) and not (status or lost_connection)
    if is_absent or status in (404, 410):
        return _Failure(FileNotFoundError(errno.ENOENT, "not found"))
    if status in (401, 403) or (status is None and isinstance(error, PermissionError)):
        cause = f"access is denied ({status or 403}); check storage_options"
        return _Failure(Denied.of(url, cause))
    if status:
        kind = StoreDown if status >= 500 or status in _WORTH_RETRYING else Unreachable
        cause = f"the server answered {status}"
        return _Failure(kind.of(url, cause), status, _requested_wait(headers))
    if lost_connection:
        timed_out = any("Timeout" in name for name in names)
        return _Failure(StoreDown.of(url, "it timed out" if timed_out else "the connection failed"))
    cause = f"the request failed with {type(chain[-1]).__name__}"
    if "Credential" in names[0] or isinstance(error, TypeError):
        cause += "; check storage_options"
    return _Failure(Unreachable.of(url, cause))
