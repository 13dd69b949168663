"""The backend for paths that pass through an archive. The formats themselves are plugins."""

import errno
import io
import os
import re
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from functools import lru_cache, partial
from typing import TYPE_CHECKING, Any, BinaryIO, NamedTuple
from urllib.parse import unquote

from zoo_core._registry import Entry, Registry, installed
from zoo_kit import limits
from zoo_kit._process import beat
from zoo_kit.archives import Archive, Member
from zoo_kit.files._access import current_access
from zoo_kit.files._backend import (
    Backend,
    BlockCache,
    Fingerprint,
    Ranges,
    ReadRange,
    from_offset,
    range_file,
    without_change_time,
)
from zoo_kit.files._errors import (
    CUT_OFF,
    FileError,
    Unreachable,
    blaming_format,
    error_of_kind,
    looking_at,
)
from zoo_kit.files._local import LocalPath
from zoo_kit.files._paths import absolute, is_http, is_url, join, member_name, name, split_query
from zoo_kit.files._remote import RemotePath, key_of

if TYPE_CHECKING:
    import pyarrow as pa

    from zoo_kit.files._archive_index import CachedIndex, Index

CHAINED = ("tar://", "zip://")
"""fsspec's URLs for a member, as in `tar://member::archive`."""
COMPRESSED_TARS = (".tar.gz", ".tar.bz2", ".tar.xz", ".tar.zst", ".tgz", ".tbz2", ".txz")
"""Unless a plugin claims these, they go to the format of `.tar`, which says how to unpack them."""

_SCAN_BLOCK_BYTES = 2**12
"""A scan of a remote archive hops from header to header, and should fetch little besides."""
_LARGE_READ_BYTES = 2**17


class _Formats:
    """The registered extensions and their patterns, which are needed for every path."""

    def __init__(self, registry: Registry) -> None:
        self.registry = registry
        self.part_count = len(registry.entries)
        entries = sorted(registry.of_kind("archives"), key=lambda entry: entry.priority)
        contents = {ending: entry.content for entry in entries for ending in entry.extensions}
        self.of_tables = tuple(x for x, content in contents.items() if content == "table")
        self.of_folders = tuple(x for x in contents if x not in self.of_tables)
        self.any_extension = _any_of(tuple(contents))
        known = (*contents, *COMPRESSED_TARS) if ".tar" in contents else tuple(contents)
        self.ending = re.compile(rf"{_any_of(known)}(?=/|$)", re.IGNORECASE)
        self.cell = re.compile(rf"{_any_of(self.of_tables)}/[^/]+/\d+\.\w+$", re.IGNORECASE)

    def entry_for(self, ending: str) -> Entry | None:
        find = partial(self.registry.for_file, "archives")
        return find(ending) or find(".tar")


def _any_of(extensions: tuple[str, ...]) -> str:
    matches_nothing = r"[^\s\S]"
    return f"(?:{'|'.join(map(re.escape, extensions)) or matches_nothing})"


_last_formats: _Formats | None = None


def _formats() -> _Formats:
    global _last_formats
    last, registry = _last_formats, installed()
    if last is None or last.registry is not registry or last.part_count != len(registry.entries):
        last = _last_formats = _Formats(registry)
    return last


def archive_extensions(*, tables: bool = False) -> tuple[str, ...]:
    """The extensions of archives that stand for a folder, or else of those that are tables."""
    return _formats().of_tables if tables else _formats().of_folders


def is_archive(file_name: str) -> bool:
    """Whether a file is named like an archive that stands for a folder, such as a tar or a zip."""
    return file_name.lower().endswith(_formats().of_folders)


def is_table_archive(file_name: str) -> bool:
    """Whether a file is named like a table whose cells may hold files, such as Parquet."""
    return file_name.lower().endswith(_formats().of_tables)


def is_a_cell(path: object) -> bool:
    """Whether the path names a file in a cell of such a table: `TABLE/COLUMN/ROW.EXTENSION`."""
    return isinstance(path, str) and bool(_formats().cell.search(split_query(path)[0]))


def may_be_in_archive(path: str) -> bool:
    return bool(_formats().ending.search(split_query(path)[0]))


def archive_pattern() -> str:
    """A pattern whose group `archive` is a path up to its first archive. Shard order relies on it."""
    return rf"(?i)^(?P<archive>.*?{_formats().any_extension})(?:[/?]|$)"


@dataclass(frozen=True)
class ArchiveFile:
    """One version of one archive, in any storage. It connects that storage with the format."""

    storage: Backend
    stamp: str
    key: str
    """Its name in the caches."""
    encoding: str | None
    kind: str
    """The name of its format, such as `tar`."""
    package: str
    entry: Entry = field(compare=False)

    @property
    def path(self) -> str:
        return self.storage.path

    @property
    def index(self) -> "Index":
        """The members. Using it records the archive's fault, which the load then reports."""
        index = _index_of(self)
        if index.fault:
            current_access().faults[self.path] = index.fault
        return index

    @property
    def cached_index(self) -> "CachedIndex":
        from zoo_kit.files._archive_index import CachedIndex  # It imports pyarrow, which is slow.

        format = _format_of(self)
        title = f"{self.key} as {self.kind} {format.version} of {self.package} in {self.encoding}"
        return CachedIndex(title, self.stamp, format, self._opened_for_scan)

    @contextmanager
    def _opened_for_scan(self) -> Iterator[Ranges]:
        with self.storage.open_archive(self.stamp, fills_cache=False) as ranges:
            read = ranges.read
            if ranges.is_remote:
                blocks = BlockCache(read, ranges.size, _SCAN_BLOCK_BYTES)
                read = partial(_read_small_by_blocks, read, blocks)
            with self._watched(read, self.path) as watched:
                yield Ranges(watched, ranges.size)

    @contextmanager
    def _watched(self, read: ReadRange, path: str) -> Iterator[ReadRange]:
        """Lend `read` to the format, whose errors become those of `path`.

        A library may take a failed read for damage, so the storage's own error is raised instead.
        """
        failures: list[Exception] = []

        def watched(start: int, stop: int) -> bytes:
            beat()
            try:
                return read(start, stop)
            except Exception as error:
                failures.append(error)
                raise

        try:
            with blaming_format(self.path, path):
                yield watched
        except Exception:
            if not failures:
                raise
        if failures:
            raise failures[0]

    def open_member(self, member: Member, path: str) -> BinaryIO:
        """Open a member in place if it has an offset, or else unpack it into memory."""
        access, key = current_access(), f"{self.stamp} {path}"
        unpacked = access.remembered("unpacked", key)
        if unpacked is not None:
            return io.BytesIO(unpacked)
        with ExitStack() as stack:
            ranges = stack.enter_context(self.storage.open_archive(self.stamp, fills_cache=True))
            read = ranges.read
            if ranges.is_remote and member.record:
                blocks = BlockCache(from_offset(read, member.record.start), len(member.record))
                blocks = access.once("blocks", key, lambda: blocks)
                read = partial(_read_record_by_blocks, read, blocks, member.record)
            offset = member.offset
            if offset is None:
                with self._watched(read, path) as watched:
                    offset = _format_of(self).find_offset(range_file(watched, ranges.size), member)
            if offset is not None:
                content = from_offset(read, offset)
                return range_file(content, member.size or 0, on_close=stack.pop_all().close)
            limits.check_bytes(path, "unpacked, it has", member.size or 0)
            with self._watched(read, path) as watched:
                data = _format_of(self).read(range_file(watched, ranges.size), member)
        if member.size not in (None, len(data)):
            raise FileError.of(path, "it is damaged: it does not unpack to the size that is listed")
        return io.BytesIO(access.once("unpacked", key, lambda: data))

    def cell(self, member: Member, path: str) -> Any:
        with (
            self.storage.open_archive(self.stamp, fills_cache=True) as ranges,
            self._watched(ranges.read, path) as watched,
        ):
            return _format_of(self).cell(range_file(watched, ranges.size), member)


def _read_small_by_blocks(read: ReadRange, blocks: BlockCache, start: int, stop: int) -> bytes:
    return blocks(start, stop) if stop - start < _LARGE_READ_BYTES else read(start, stop)


def _read_record_by_blocks(
    read: ReadRange, blocks: BlockCache, record: range, start: int, stop: int
) -> bytes:
    """The blocks cover only the member, so that reading ahead never fetches its neighbours."""
    if record.start <= start and stop <= record.stop:
        return blocks(start - record.start, stop - record.start)
    return read(start, stop)


@lru_cache(maxsize=2048)
def _index_of(archive: ArchiveFile) -> "Index":
    return archive.cached_index.members()


@lru_cache(maxsize=64)
def _format_of(archive: ArchiveFile) -> Archive:
    format: Archive = archive.entry.load()(archive.path, archive.encoding)
    return format


class Members(NamedTuple):
    table: "pa.Table"
    """The columns are `name`, `start`, and the `text` of a short caption, label or JSON file."""
    is_cut_off: bool


@dataclass(frozen=True)
class ArchivePath(Backend):
    archive: ArchiveFile
    name: str
    """The path of a member or a folder inside the archive. It is empty for the archive itself."""

    def open(self, *, fills_cache: bool = True) -> BinaryIO:
        index = self.archive.index
        member = index.find(self.name)
        if member:
            return self.archive.open_member(member, self.path)
        if index.span(self.name):
            raise IsADirectoryError(errno.EISDIR, "a folder")
        if index.fault and (index.fault.kind == CUT_OFF or not len(index)):
            cause = f"it is not among the intact members of its archive: {index.fault.cause}"
            raise error_of_kind(index.fault.kind).of(self.path, cause)
        raise FileNotFoundError(errno.ENOENT, "not found")

    def exists(self) -> bool:
        index = self.archive.index
        return bool(index.find(self.name) or index.span(self.name))

    def is_folder(self) -> bool:
        return not self.name or bool(self.archive.index.span(self.name))

    def entries(self) -> dict[str, bool]:
        return dict(self._index_of_folder().entries(self.name))

    def list_tree(self) -> list[str]:
        return self._index_of_folder().names_under(self.name)

    def fingerprint(self) -> Fingerprint | None:
        member = self.archive.index.find(self.name)
        if member:
            # An unknown size must not pass for that of an empty file.
            return Fingerprint(1 if member.size is None else member.size, self.archive.stamp)
        return Fingerprint(0, self.archive.stamp) if self.exists() else None

    def archive_stamp(self) -> str | None:
        return self.archive.stamp if self.archive.index.find(self.name) else None

    def members(self) -> Members:
        index = self.archive.index
        table = index.table_under(self.name, self.archive.cached_index.texts())
        return Members(table, index.fault is not None and index.fault.kind == CUT_OFF)

    def _index_of_folder(self) -> "Index":
        index = self.archive.index
        if index.fault and not len(index):
            raise error_of_kind(index.fault.kind).of(self.archive.path, index.fault.cause)
        if self.name and not index.span(self.name):
            raise FileNotFoundError(errno.ENOENT, "not found")
        return index


def outside_archives(path: str) -> Backend:
    return RemotePath(path) if is_url(path) else LocalPath(path)


def locate(path: str, *, itself: bool = False) -> ArchivePath | None:
    """Find the innermost archive that a path passes through. A folder with such a name is none.

    With `itself`, the path of an archive that is not a table stands for the folder that it holds.
    """
    if path.startswith(CHAINED):
        return _locate_chained(path)
    base, query = split_query(path)
    found = None
    for match in _formats().ending.finditer(base):
        rest = base[match.end() :]
        if not rest and (not itself or is_table_archive(match[0])):
            break
        archive = _archive_at(base[: match.end()] + query, match[0], is_nested=found is not None)
        if archive:
            found = ArchivePath(
                path, archive, member_name(unquote(rest) if is_http(path) else rest)
            )
    return found


def _archive_at(path: str, ending: str, *, is_nested: bool = False) -> ArchiveFile | None:
    access = current_access()
    if path in access.archives:
        return access.archives[path]
    storage = (locate(path) if is_nested else None) or outside_archives(path)
    stamp, entry = storage.archive_stamp(), _formats().entry_for(ending)
    archive = None
    if stamp and entry:
        # A `chmod` during training must not end it, so the change time does not count here.
        if without_change_time(access.tables.get(path, stamp)) != without_change_time(stamp):
            raise Unreachable.of(path, "it has changed since the dataset was loaded; load it again")
        encoding = access.settings.encoding
        archive = ArchiveFile(
            storage, stamp, key_of(path), encoding, entry.name, entry.package, entry
        )
    access.archives[path] = archive
    return archive


def _locate_chained(url: str) -> ArchivePath | None:
    """Read `tar://member::archive` by the index. fsspec gets what only it can read, such as a `.tgz`."""
    kind, _, rest = url.partition("://")
    inner, _, outer = rest.partition("::")
    options = current_access().settings.for_fsspec()
    outer = outer or options.pop("fo", "")
    if options or not isinstance(outer, str | os.PathLike) or not outer or "::" in str(outer):
        return None
    outer = absolute(outer)
    try:
        found = locate(outer, itself=True)
        archive = found.archive if found else _archive_at(outer, f".{kind}")
        if not archive or archive.kind != kind or not len(archive.index):
            return None
    except Unreachable:
        raise
    except FileError:
        return None
    if found:  # A name that was joined to the URL stands after the archive's.
        inner = f"{inner}/{found.name}"
    return ArchivePath(url, archive, member_name(inner))


def cell(path: str | None) -> Any:
    """Read the cell that a path stands for, as its table holds it.

    A column of such paths may also have empty cells, and the names of files outside the table.
    """
    if not path or not is_a_cell(path):
        return path or None
    inside = locate(path)
    member = inside.archive.index.find(inside.name) if inside else None
    if not (inside and member):
        raise FileError.of(path, "the table has no such cell")
    return inside.archive.cell(member, path)


def holds_files(path: str) -> bool:
    """Whether the path is a table with files in its cells."""
    if not is_table_archive(name(path)):
        return False
    holds = not is_unreadable(path) and locate(join(path, "")) is not None
    current_access().faults.pop(path, None)  # The dataset may not use this file at all.
    return holds


def table_versions() -> dict[str, str]:
    """The stamps of the tables whose cells this load has named."""
    archives = current_access().archives.items()
    return {path: x.stamp for path, x in archives if x and x.entry.content == "table"}


def is_damaged(path: str) -> bool:
    """Whether the path is an archive that has lost members."""
    with looking_at(path):
        inside = locate(join(path, ""))
        return inside is not None and inside.archive.index.fault is not None


def is_unreadable(path: str) -> bool:
    """Whether the path is an archive with no member that we can read. A dataset may open it itself."""
    try:
        inside = locate(join(path, ""))
        return inside is not None and not len(inside.archive.index)
    except Unreachable:
        with looking_at(path):
            raise
    except FileError:
        return True
