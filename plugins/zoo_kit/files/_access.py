"""The options for URLs. They travel in a context variable, because a dataset's function and a
reader are given only a path."""

import os
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any

from zoo_core import OptionError
from zoo_kit.files._paths import PathLike, absolute, is_url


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
        return cls(dict(options or {}), folder)


@dataclass
class Access:
    """Settings, and what was learnt under them. It lasts for one load, or one sample."""

    settings: Settings
    process: int = field(default_factory=os.getpid)
    listings: dict[str, Any] = field(default_factory=dict)
    trees: list[str] = field(default_factory=list)
    """Folders of which every level is in `listings`."""
    last_file: Any = None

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


def access(settings: Settings | None) -> AbstractContextManager[None]:
    """Without settings, or with those in force, this goes on in the present context."""
    present = current_access()
    return (Access(settings) if settings and settings != present.settings else present).entered()
