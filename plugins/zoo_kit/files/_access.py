"""The options for reaching files, and what has been learnt about files under those options.

They travel in a context variable, because a dataset's function and a reader get only a path.
"""

import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, BinaryIO, NamedTuple, TypeVar, cast

from zoo_core import DecodeError, MetadataError, OptionError
from zoo_core._errors import without_secrets
from zoo_kit import check
from zoo_kit.errors import RootError, describe, warn
from zoo_kit.files._paths import PathLike, absolute, is_url

if TYPE_CHECKING:
    from zoo_kit.files._archives import ArchiveFile

T = TypeVar("T")

AMBIGUOUS = "ambiguous"
"""The kind of a fault for which a dataset is always refused."""


@dataclass(frozen=True)
class Settings:
    """The options `storage_options`, `cache_dir` and `encoding`."""

    options: Mapping[str, Any] = field(default_factory=dict, repr=False)
    """For fsspec. Our own key, `retry_seconds`, is not among them."""
    retry_seconds: float | None = None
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
        options = dict(options or {})
        check.number("retry_seconds", options.get("retry_seconds", 0))
        retry_seconds = options.pop("retry_seconds", None)
        return cls(options, retry_seconds, folder, encoding)


class Fault(NamedTuple):
    """Why some members of an archive cannot be read."""

    kind: str
    cause: str

    @classmethod
    def of(cls, error: Exception, archive: str) -> "Fault":
        """Describe an error that the archive's format has raised."""
        if isinstance(error, DecodeError):
            return cls(error.kind, str(error).removeprefix(f"{without_secrets(archive)}: "))
        return cls(DecodeError.kind, f"it cannot be read: {describe(error)}")


@dataclass
class Access:
    """Settings, and what has been learnt under them. It lasts for one load or one sample."""

    settings: Settings
    process: int = field(default_factory=os.getpid)
    listings: dict[str, dict[str, dict[str, Any]] | None] = field(default_factory=dict)
    """The entries of each remote folder, or `None` if its store will not list it."""
    trees: list[str] = field(default_factory=list)
    """The remote folders of which every level is in `listings`."""
    archives: dict[str, "ArchiveFile | None"] = field(default_factory=dict)
    """For each path that is named like an archive, that archive, or `None` if it is not one."""
    refusals: dict[str, str] = field(default_factory=dict)
    """For each URL that is named like an archive, why its server did not give it."""
    faults: dict[str, Fault] = field(default_factory=dict)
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
        elif settings == Settings(encoding=settings.encoding):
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


@contextmanager
def reporting_faults() -> Iterator[None]:
    """Warn once of all archives that turn out faulty in this block, or add them to its error."""
    faults = current_access().faults
    try:
        yield
    except RootError as error:
        if faults:
            error.args = (without_secrets(f"{error}\n{fault_summary(faults)}"),)
        raise
    for path, fault in faults.items():
        if fault.kind == AMBIGUOUS:
            raise MetadataError(f"{path}: {fault.cause}")
    if faults:
        warn(fault_summary(faults))


def fault_summary(faults: dict[str, Fault]) -> str:
    (path, fault), *others = sorted(faults.items())
    summary = f"{path}: {fault.cause}"
    if others:
        summary += f". {len(others):,} more archive(s) have faults too, which check lists"
    return summary
