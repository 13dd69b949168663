"""The options for reaching files, and what has been learnt about files under those options.

They travel in a context variable, because a dataset's function and a reader get only a path.
"""

import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, BinaryIO, TypeVar, cast

from zoo_core import OptionError
from zoo_kit import check
from zoo_kit.files._paths import PathLike, absolute, is_url

if TYPE_CHECKING:
    from zoo_kit.files._archives import ArchiveFile
    from zoo_kit.files._errors import Fault

T = TypeVar("T")

_RETRY_SECONDS = "retry_seconds"
"""Our own key in `storage_options`."""


@dataclass(frozen=True)
class Settings:
    """The options `storage_options`, `cache_dir` and `encoding`."""

    options: Mapping[str, Any] = field(default_factory=dict, repr=False)
    cache_dir: str | None = None
    encoding: str | None = None
    """For the names in an archive that are not UTF-8."""

    @classmethod
    def checked(
        cls,
        options: Mapping[str, Any] | None,
        cache_dir: PathLike | None,
        encoding: str | None = None,
    ) -> "Settings | None":
        """Return `None` if no option is given, so that the settings in force go on."""
        if options is None and cache_dir is None and encoding is None:
            return None
        if not isinstance(options, Mapping | None):
            raise OptionError("storage_options must be a mapping of fsspec's options")
        folder = None if cache_dir is None else absolute(cache_dir, "cache_dir")
        if folder and is_url(folder):
            raise OptionError(f"cache_dir must be a local folder, not {folder}")
        settings = cls(dict(options or {}), folder, encoding)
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
    """Settings, and what has been learnt under them. It lasts for one load or one sample."""

    settings: Settings
    process: int = field(default_factory=os.getpid)
    listings: dict[str, dict[str, dict[str, Any]] | None] = field(default_factory=dict)
    """The entries of each remote folder, or `None` if its store will not list it."""
    trees: list[str] = field(default_factory=list)
    """The remote folders of which every level is in `listings`."""
    details: dict[str, Any] = field(default_factory=dict)
    """The size and stamps of each remote archive in use, or `None` until its store is asked."""
    archives: dict[str, "ArchiveFile | None"] = field(default_factory=dict)
    """For each path that is named like an archive, that archive, or `None` if it is not one."""
    refusals: dict[str, str] = field(default_factory=dict)
    """For each URL that is named like an archive, why its server did not give it."""
    faults: dict[str, "Fault"] = field(default_factory=dict)
    """For each faulty archive, why some of its members cannot be read."""
    tables: Mapping[str, str] = field(default_factory=dict)
    """The stamp that each table of files must still have, as its cells are named by row number."""
    given: dict[str, Callable[[], BinaryIO]] = field(default_factory=dict)
    """How to open the user's bytes or open file, by the path that stands for it."""
    stand_in: Callable[[str], str] | None = None
    """Gives the path that answers for a URL, or the URL itself. `standing_in` sets it."""
    last: dict[str, tuple[str, Any]] = field(default_factory=dict)
    """The results of `once`, with their keys."""
    reads_media: bool = False
    """Whether files are being read, and not only looked for."""
    shard_turn: float | None = None
    """With `shuffle="shards"`, the time at which the present group of shards began."""

    def once(self, kind: str, key: str, make: Callable[[], T]) -> T:
        """Cache the last result of each kind, because a file is opened once to choose its reader
        and again to read it."""
        last = self.last.get(kind)
        if last is None or last[0] != key:
            last = self.last[kind] = key, make()
        return cast(T, last[1])

    def remembered(self, kind: str, key: str) -> Any:
        """The result that `once` has cached for this key, or `None`."""
        last_key, result = self.last.get(kind, (None, None))
        return result if last_key == key else None

    @contextmanager
    def entered(self) -> Iterator[None]:
        token = _current.set(self)
        try:
            yield
        finally:
            _current.reset(token)


_current: ContextVar[Access | None] = ContextVar("storage_access", default=None)


def current_access() -> Access:
    """The access in force. A forked process does not inherit its parent's."""
    found = _current.get()
    return found if found and found.process == os.getpid() else Access(Settings())


def access(settings: Settings | None, *, reads_media: bool = False) -> AbstractContextManager[None]:
    """Put settings in force for a block. If they change nothing, the present access goes on."""
    present = current_access()
    if settings:
        # An inner call that gives only the encoding, or only the other options, inherits the rest.
        if settings.encoding is None:
            settings = replace(settings, encoding=present.settings.encoding)
        elif not settings.options and settings.cache_dir is None:
            settings = replace(present.settings, encoding=settings.encoding)
        if settings != present.settings:
            present = Access(settings)
    present.reads_media |= reads_media
    return present.entered()


def standing_in(stand_in: Callable[[str], str] | None) -> AbstractContextManager[None]:
    """Within this block, questions about a URL go to the path that `stand_in` gives for it."""
    if stand_in is None:
        return nullcontext()
    return replace(current_access(), stand_in=stand_in).entered()
