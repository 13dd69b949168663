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
from zoo_kit.errors import CutOff, FileError, Unreachable, Unsupported, is_damage, looking_at
from zoo_kit.files._access import Fault, current_access
from zoo_kit.files._backend import (
    Backend,
    BlockCache,
    Fingerprint,
    Listing,
    Ranges,
    without_change_time,
)
from zoo_kit.files._disk_cache import CacheEntry
from zoo_kit.files._local import LocalPath
from zoo_kit.files._paths import absolute, is_http, is_url, join, member_name, name, split_query
from zoo_kit.files._remote import RemotePath, key_of

if TYPE_CHECKING:
    import pyarrow as pa

    from zoo_kit.files._archive_index import MemberIndex

CHAINED = ("tar://", "zip://")
"""fsspec's URLs for a member, as in `tar://member::archive`."""
COMPRESSED_TARS = (".tar.gz", ".tar.bz2", ".tar.xz", ".tar.zst", ".tgz", ".tbz2", ".txz")
"""Unless a plugin claims these, they go to the format of `.tar`, which says how to unpack them."""

_INDEX_VERSION = 3
"""Raise it with any change to what a scan finds, or to how that is stored."""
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
        self.cell = re.compile(rf"(?i){_any_of(self.of_tables)}/[^/]+/\d+(?:-\d+)*\.\w+$")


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


def archive_extensions() -> tuple[str, ...]:
    """The extensions of archives that stand for a folder."""
    return _formats().of_folders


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


class _ArchiveCutOff(FileError):
    kind = CutOff.kind


class _UnsupportedArchive(FileError, Unsupported):
    """An archive or a member is stored in a way that cannot be read in place."""


def _error(path: str, kind: str, cause: str) -> FileError:
    """Make the error for the kind and the cause of a `Fault`."""
    classes = (Unreachable, _ArchiveCutOff, _UnsupportedArchive)
    return next((x for x in classes if x.kind == kind), FileError).of(path, cause)


@dataclass(frozen=True)
class ArchiveFile:
    """One version of one archive, in any storage. It connects that storage with the format."""

    path: str
    stamp: str
    title: str
    """Its name in the caches, which includes its format and `encoding`."""
    encoding: str | None
    storage: Backend = field(compare=False)
    entry: Entry = field(compare=False)

    @property
    def kind(self) -> str:
        """The name of its format, such as `tar`."""
        return self.entry.name

    @property
    def index(self) -> "MemberIndex":
        """The members. Using it records the archive's fault, which the load then reports."""
        index = _index_of(self)
        if index.fault:
            current_access().faults[self.path] = index.fault
        return index

    def is_indexed(self) -> bool:
        return self._cache_entry("texts").exists()  # It is written last.

    def scanned(self, part: str) -> memoryview:
        """Read the "members" or their short "texts" from the cache folder, or scan for both.

        They are cached apart, because workers need only the members.
        """
        entry = self._cache_entry(part)
        data = entry.read()
        if data is None:
            # One process scans, and the others wait for its result.
            with self._cache_entry("members").locked():
                data = entry.read() or self._scan()[part]
        return data

    def _cache_entry(self, part: str) -> CacheEntry:
        versions = f"{_INDEX_VERSION}.{_format_of(self).version}"
        return CacheEntry(f"archive {part} {versions} of {self.title}", self.stamp)

    def _scan(self) -> dict[str, memoryview]:
        from zoo_kit.files._archive_index import ArchiveScan  # It imports pyarrow, which is slow.

        with self.storage.open_archive(self.stamp, fills_cache=False) as ranges:
            blocks = BlockCache(ranges.read, range(ranges.size), _SCAN_BLOCK_BYTES)

            def read(start: int, stop: int) -> bytes:
                if ranges.is_remote and stop - start < _LARGE_READ_BYTES:
                    return blocks(start, stop)
                return ranges.read(start, stop)

            with self._lending(Ranges(read, ranges.size), self.path) as lent:
                parts = ArchiveScan(_format_of(self), lent).run()
        for part, data in parts.items():
            self._cache_entry(part).write(data)
        return parts

    @contextmanager
    def _lending(self, ranges: Ranges, path: str) -> Iterator[Ranges]:
        """Lend the open archive to its format, whose errors become `FileError`s of `path`.

        A library may take a failed read for damage, so the storage's own error is raised instead.
        """
        failures: list[Exception] = []

        def read(start: int, stop: int) -> bytes:
            beat()
            try:
                return ranges.read(start, stop)
            except Exception as error:
                failures.append(error)
                raise

        try:
            yield Ranges(read, ranges.size)
        except Exception as error:
            if not failures:
                if is_damage(error) or isinstance(error, Unsupported):
                    raise _error(path, *Fault.of(error, self.path)) from error
                raise
        if failures:
            raise failures[0]

    def open_member(self, member: Member, path: str) -> BinaryIO:
        """Open a member in place if it has an offset, or else unpack it into memory."""
        access, key = current_access(), f"{self.stamp} {path}"
        with ExitStack() as stack:
            ranges = stack.enter_context(self.storage.open_archive(self.stamp, fills_cache=True))
            if ranges.is_remote and member.record:
                blocks = access.once("blocks", key, partial(BlockCache, ranges.read, member.record))
                ranges = Ranges(blocks, ranges.size)
            offset = member.offset
            if offset is None:
                with self._lending(ranges, path) as lent:
                    offset = _format_of(self).find_offset(lent.file(), member)
            if offset is not None:
                return ranges.part(offset, member.size or 0).file(on_close=stack.pop_all().close)
            unpack = partial(self._unpack, ranges, member, path)
            return io.BytesIO(access.once("unpacked", key, unpack))

    def _unpack(self, ranges: Ranges, member: Member, path: str) -> bytes:
        limits.check_bytes(path, "unpacked, it has", member.size or 0)
        with self._lending(ranges, path) as lent:
            data = _format_of(self).read(lent.file(), member)
        if member.size not in (None, len(data)):
            raise FileError.of(path, "it is damaged: it does not unpack to the size that is listed")
        return data

    def cell(self, member: Member, path: str) -> Any:
        with (
            self.storage.open_archive(self.stamp, fills_cache=True) as ranges,
            self._lending(ranges, path) as lent,
        ):
            return _format_of(self).cell(lent.file(), member)


@lru_cache(maxsize=2048)
def _index_of(archive: ArchiveFile) -> "MemberIndex":
    from zoo_kit.files._archive_index import MemberIndex

    return MemberIndex(archive.scanned("members"))


@lru_cache(maxsize=64)
def _format_of(archive: ArchiveFile) -> Archive:
    format: Archive = archive.entry.load()(archive.path, archive.encoding)
    return format


class MemberTable(NamedTuple):
    table: "pa.Table"
    """The columns are `name`, `start`, and the `text` of a short caption, label or JSON file."""
    is_cut_off: bool


class ArchivePath(Backend):
    def __init__(self, path: str, archive: ArchiveFile, name: str) -> None:
        super().__init__(path)
        self.archive = archive
        self.name = member_name(name)
        """The path of a member or a folder inside the archive. It is empty for the archive itself."""

    def open(self, *, fills_cache: bool = True) -> BinaryIO:
        index = self.archive.index
        member = index.find(self.name)
        if member:
            return self.archive.open_member(member, self.path)
        if index.span(self.name):
            raise IsADirectoryError(errno.EISDIR, "a folder")
        if index.fault and (index.fault.kind == CutOff.kind or not len(index)):
            cause = f"it is not among the intact members of its archive: {index.fault.cause}"
            raise _error(self.path, index.fault.kind, cause)
        raise FileNotFoundError(errno.ENOENT, "not found")

    def exists(self) -> bool:
        index = self.archive.index
        return bool(index.find(self.name) or index.span(self.name))

    def is_folder(self) -> bool:
        return not self.name or bool(self.archive.index.span(self.name))

    def entries(self) -> Listing:
        return Listing.of(dict(self._index_of_folder().entries(self.name)))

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

    def members(self) -> MemberTable:
        index = self.archive.index
        table = index.table_under(self.name, self.archive.scanned("texts"))
        return MemberTable(table, index.fault is not None and index.fault.kind == CutOff.kind)

    def _index_of_folder(self) -> "MemberIndex":
        index = self.archive.index
        if index.fault and not len(index):
            raise _error(self.archive.path, *index.fault)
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
            found = ArchivePath(path, archive, unquote(rest) if is_http(path) else rest)
    return found


def _archive_at(path: str, ending: str, *, is_nested: bool = False) -> ArchiveFile | None:
    access = current_access()
    if path in access.archives:
        return access.archives[path]
    storage = (locate(path) if is_nested else None) or outside_archives(path)
    stamp = storage.archive_stamp()
    entry = installed().for_file("archives", ending) or installed().for_file("archives", ".tar")
    archive = None
    if stamp and entry:
        # A `chmod` during training must not end it, so the change time does not count here.
        if without_change_time(access.tables.get(path, stamp)) != without_change_time(stamp):
            raise Unreachable.of(path, "it has changed since the dataset was loaded; load it again")
        encoding = access.settings.encoding
        title = f"{key_of(path)} by {entry} in {encoding}"
        archive = ArchiveFile(path, stamp, title, encoding, storage, entry)
    access.archives[path] = archive
    return archive


def _locate_chained(url: str) -> ArchivePath | None:
    """Read `tar://member::archive` by the index. fsspec gets what only it can read, such as a `.tgz`."""
    kind, _, rest = url.partition("://")
    inner, _, outer = rest.partition("::")
    options = dict(current_access().settings.options)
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
    return ArchivePath(url, archive, inner)


def cell(path: str | list[Any] | None) -> Any:
    """Read the cell that a path or a list of paths stands for, as its table holds it.

    A column of such paths may also have empty cells, and the names of files outside the table.
    """
    if isinstance(path, list):
        return list(map(cell, path))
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
