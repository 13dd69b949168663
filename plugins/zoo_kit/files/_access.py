"""The options for URLs. They travel in a context variable, because a dataset's function and a
reader are given only a path."""

import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any, TypeVar, cast

from zoo_core import OptionError
from zoo_kit import check
from zoo_kit.files._paths import PathLike, absolute, is_url

T = TypeVar("T")

_RETRY_SECONDS = "retry_seconds"
"""Our own key in `storage_options`."""


@dataclass(frozen=True)
class Settings:
    options: Mapping[str, Any] = field(default_factory=dict, repr=False)
    cache_dir: str | None = None

    @classmethod
    def checked(
        cls, options: Mapping[str, Any] | None, cache_dir: PathLike | None
    ) -> "Settings | None":
        if options is None and cache_dir is None:
            return None
        if not isinstance(options, Mapping | None):
            raise OptionError("storage_options must be a mapping of fsspec's options")
        folder = None if cache_dir is None else absolute(cache_dir, "cache_dir")
        if folder and is_url(folder):
            raise OptionError(f"cache_dir must be a local folder, not {folder}")
        settings = cls(dict(options or {}), folder)
        check.number(_RETRY_SECONDS, settings.retry_seconds)
        return settings

    @property
    def retry_seconds(self) -> float:
        seconds: float = self.options.get(_RETRY_SECONDS, 60)
        return seconds

    @property
    def has_retry_limit(self) -> bool:
        """Whether the user has set `retry_seconds`."""
        return _RETRY_SECONDS in self.options

    def for_fsspec(self) -> dict[str, Any]:
        """A copy of the options, without our own."""
        return {key: value for key, value in self.options.items() if key != _RETRY_SECONDS}


@dataclass
class Access:
    """Settings, and what was learnt under them. It lasts for one load, or one sample."""

    settings: Settings
    process: int = field(default_factory=os.getpid)
    listings: dict[str, Any] = field(default_factory=dict)
    trees: list[str] = field(default_factory=list)
    """Folders of which every level is in `listings`."""
    details: dict[str, Any] = field(default_factory=dict)
    """Of the remote archives in use, so that the store is asked once. `None` until it was."""
    archives: dict[str, Any] = field(default_factory=dict)
    """For each path that is named like an archive, that archive, or `None` if it is none."""
    refusals: dict[str, str] = field(default_factory=dict)
    """For each URL that is named like an archive, why its server did not give it."""
    faults: dict[str, Any] = field(default_factory=dict)
    """By archive, what kept some of its members from being read."""
    tables: Mapping[str, str] = field(default_factory=dict)
    """The version that each Parquet file must still have, as its cells go by their row numbers."""
    given: dict[str, Any] = field(default_factory=dict)
    """Open files of the user's, by the names that stand for them."""
    last: dict[str, tuple[str, Any]] = field(default_factory=dict)
    reads_media: bool = False
    """Whether data is being read, and not only looked for."""
    shard_turn: float | None = None
    """If shards are read one after another: the time at which those that are due now began."""

    def again(self, kind: str, path: str, make: Callable[[], T]) -> T:
        """Keeps the last thing of each kind, as choosing a reader has just opened the same file."""
        last = self.last.get(kind)
        if last is None or last[0] != path:
            last = self.last[kind] = path, make()
        return cast(T, last[1])

    @contextmanager
    def entered(self) -> Iterator[None]:
        token = _current.set(self)
        try:
            yield
        finally:
            _current.reset(token)


_current: ContextVar[Access | None] = ContextVar("storage_access", default=None)


def current_access() -> Access:
    found = _current.get()
    return found if found and found.process == os.getpid() else Access(Settings())


def access(settings: Settings | None, *, reads_media: bool = False) -> AbstractContextManager[None]:
    """Without settings, or with those in force, this goes on in the present context."""
    present = current_access()
    present = Access(settings) if settings and settings != present.settings else present
    present.reads_media |= reads_media
    return present.entered()
