"""One version of one archive, wherever it is stored: its index, and the bytes of its members."""

import errno
import os
import shlex
import time
from bisect import bisect_right
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import lru_cache, partial
from typing import Any, BinaryIO

import pyarrow as pa
import pyarrow.parquet as pq

from zoo_kit._blame import UNREACHABLE
from zoo_kit.files import _cache as cache
from zoo_kit.files import _local as local
from zoo_kit.files import _remote as remote
from zoo_kit.files._access import current_access
from zoo_kit.files._archives import index, parquet, tar, zip
from zoo_kit.files._archives.members import ENCRYPTED, IN_A_ROW_GROUP, SPARSE, STORED, Fault, Scan
from zoo_kit.files._disk_cache import ABANDONED_SECONDS
from zoo_kit.files._download import Download
from zoo_kit.files._errors import UnsupportedArchive, changed, error_of_kind
from zoo_kit.files._paths import is_url, name
from zoo_kit.files._ranges import Blocks, ReadRange, part_of, range_file, ranges_of
from zoo_kit.files._stand_ins import LFS_CAUSE, is_lfs_pointer

_SCAN_BLOCK = 2**12
"""A scan of a remote tar hops from header to header, and should fetch little besides."""
_UNREADABLE = {ENCRYPTED: "it is encrypted", SPARSE: "it is stored as a sparse file"}


@dataclass(frozen=True)
class Archive:
    path: str
    kind: str
    """`tar`, `zip`, `parquet`, or else the ending of a compressed tar."""
    key: str
    tag: str
    """In the cache, the key names the archive and the tag is its fingerprint's stamp."""
    outer: "tuple[Archive, str] | None" = None
    """If it is a member itself, of which archive and by which name."""

    @property
    def index(self) -> index.Index:
        found = _index(self)
        if found.fault:
            current_access().faults[self.path] = found.fault
        return found

    @property
    def is_indexed(self) -> bool:
        return index.is_cached(self.key, self.tag)

    def texts(self) -> pa.Array:
        """For each member, its bytes if they are a short text, and else null."""
        return index.load(self.key, self.tag, index.TEXTS, self.scan)["text"].chunk(0)

    def scan(self) -> Scan:
        """`zipfile` takes a failed read for damage, which must not get into the index."""
        failures: list[OSError] = []
        with self._ranges() as (source, size):
            if isinstance(source, Download) and self.kind != "parquet":
                source = Blocks(source, size, _SCAN_BLOCK)

            def read(start: int, stop: int) -> bytes:
                try:
                    return source(start, stop)
                except OSError as error:
                    failures.append(error)
                    raise

            found = self._scanned(read, size)
        if failures:
            raise failures[0]
        return found

    def _scanned(self, read: ReadRange, size: int) -> Scan:
        if is_lfs_pointer(read, size):
            return Scan(damage=Fault(UNREACHABLE, LFS_CAUSE))
        if self.kind == "parquet":
            with parquet.reading(self.path):
                return parquet.scan(read, size, self.path)
        if self.kind == "zip":
            return zip.scan(read, size)
        if self.kind == "tar" and not read(0, min(8, size)).startswith(tar.COMPRESSED):
            return tar.scan(read, size)
        file = shlex.quote(name(self.path) if is_url(self.path) else self.path)
        raise UnsupportedArchive.of(
            self.path,
            f"it is a compressed tar, which cannot be read in place; unpack it with: tar -xf {file}",
        )

    def open(self, inner: str, path: str) -> BinaryIO:
        """`path` is the member's full path, for errors."""
        if (member := self.index.find(inner)) is None:
            raise self._no_file(inner, path)
        if member.method in _UNREADABLE:
            raise UnsupportedArchive.of(path, f"{_UNREADABLE[member.method]}; unpack the archive")
        if member.method == IN_A_ROW_GROUP:
            data = parquet.bytes_in(self.cell(inner))
            return range_file(lambda start, stop: data[start:stop], len(data))
        access, key, length = current_access(), f"{self.tag} {path}", member.stop - member.start
        with ExitStack() as stack:

            def content() -> ReadRange:
                read, _ = stack.enter_context(self._ranges(fills_cache=True))
                is_fetched, read = isinstance(read, Download), part_of(read, member.start)
                if is_fetched:
                    read = access.again("blocks", key, partial(Blocks, read, length))
                return zip.content(path, read, member) if self.kind == "zip" else read

            read = content() if member.method == STORED else access.again("unpacked", key, content)
            return range_file(read, member.size, stack.pop_all().close)

    def _no_file(self, inner: str, path: str) -> OSError:
        if self.index.span(inner):
            return IsADirectoryError(errno.EISDIR, "a folder")
        fault = self.index.fault
        if fault and (fault.kind == "cut-off" or not len(self.index.names)):
            cause = f"it is not among the whole members of its archive: {fault.cause}"
            return error_of_kind(fault.kind).of(path, cause)
        return FileNotFoundError(errno.ENOENT, "not found")

    def cell(self, inner: str) -> Any:
        """Of a Parquet file: the bytes, or `{bytes, path}`."""
        column, row = parquet.place_of(inner)
        with parquet.reading(self.path):
            first_rows = _column(self, column).first_rows
            group = bisect_right(first_rows, row) - 1
            return _row_group(self, column, group)[row - first_rows[group]].as_py()

    @contextmanager
    def whole(self, *, fills_cache: bool = False) -> Iterator[BinaryIO]:
        with self._ranges(fills_cache=fills_cache) as (read, size):
            yield range_file(read, size)

    @contextmanager
    def _ranges(self, *, fills_cache: bool = False) -> Iterator[tuple[ReadRange, int]]:
        if file := self._file(fills_cache):
            with file:
                yield ranges_of(file, partial(changed, self.path)), file.seek(0, os.SEEK_END)
            return
        if cache.fingerprint(self.path).stamp != self.tag:
            raise changed(self.path)
        source = remote.download(self.path)
        yield source, source.size

    def _file(self, fills_cache: bool) -> BinaryIO | None:
        """`None` for a remote archive that is not in the cache."""
        if self.outer:
            return self.outer[0].open(self.outer[1], self.path)
        if is_url(self.path):
            return cache.open_cached(
                self.path, self.tag, idle_since=_turn() if fills_cache else None
            )
        file = local.open_binary(self.path)
        if local.Fingerprint.of(os.fstat(file.fileno())).stamp != self.tag:
            file.close()
            raise changed(self.path)
        return file


def _turn() -> float:
    """A shard must not push one that is in use out of a full cache, or each clip would fetch a shard."""
    if (turn := current_access().shard_turn) is not None:
        return turn
    return (time.time() // ABANDONED_SECONDS - 1) * ABANDONED_SECONDS


@lru_cache(maxsize=2048)
def _index(archive: Archive) -> index.Index:
    return index.Index(index.load(archive.key, archive.tag, index.MEMBERS, archive.scan))


@lru_cache(maxsize=64)
def _column(archive: Archive, name: str) -> parquet.Column:
    with archive.whole() as file:
        return parquet.Column(archive.path, pq.read_metadata(file), name)


@lru_cache(maxsize=2)
def _row_group(archive: Archive, column: str, group: int) -> pa.ChunkedArray:
    with archive.whole(fills_cache=True) as file:
        return _column(archive, column).read(file, group)
