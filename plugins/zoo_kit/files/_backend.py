"""The interface of every kind of storage, and files that are read by ranges of bytes."""

import io
import os
from abc import ABC, abstractmethod
from collections import OrderedDict
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import IO, Any, BinaryIO, NamedTuple, cast

from zoo_kit.errors import Unreachable

ReadRange = Callable[[int, int], bytes]
"""Takes a start and a stop, which are inside the file."""

LFS_CAUSE = "it is a Git LFS pointer, not the file itself; run `git lfs pull` in its repository"
LFS_POINTER = b"version https://git-lfs.github.com/spec/"
_LFS_POINTER_SIZES = range(100, 1024)

_BLOCK_BYTES = 2**15
_MOST_CACHED_BLOCKS = 1024
_LEAST_BLOCKS_AHEAD, _MOST_BLOCKS_AHEAD = 8, 256


class Fingerprint(NamedTuple):
    """What a file's metadata says of its content. `files.fingerprint` gives it for any path."""

    size: int
    stamp: str
    """Differs whenever the content may have changed. It can be part of a file name."""
    is_reliable: bool = True
    """False for a URL with no ETag or date, whose stamp shows only a change of size."""

    @classmethod
    def of(cls, status: os.stat_result) -> "Fingerprint":
        # Tools can set the modification time back, but not the change time.
        return cls(status.st_size, f"{status.st_size}-{status.st_mtime_ns}+{status.st_ctime_ns}")


def without_change_time(stamp: str) -> str:
    """The part of a stamp that survives `chmod`, a new hard link and `rsync -a`."""
    return stamp.partition("+")[0]


class Listing(NamedTuple):
    """The names in a folder."""

    folders: list[str]
    files: list[str]

    @classmethod
    def of(cls, is_folder: Mapping[str, bool]) -> "Listing":
        return cls(
            [name for name in is_folder if is_folder[name]],
            [name for name in is_folder if not is_folder[name]],
        )


class Ranges(NamedTuple):
    """An open file, of which any range can be read."""

    read: ReadRange
    size: int
    is_remote: bool = False
    """Whether each read is a request, so that small ones should be joined."""

    @classmethod
    def of(cls, file: IO[bytes], path: str) -> "Ranges":
        def read(start: int, stop: int) -> bytes:
            file.seek(start)
            data = file.read(stop - start)
            while len(data) < stop - start:  # An unbuffered file may give less than it has.
                more = file.read(stop - start - len(data))
                if not more:
                    raise changed(path)
                data += more
            return data

        file.seek(0, os.SEEK_END)
        return cls(read, file.tell())

    def part(self, offset: int, size: int) -> "Ranges":
        return Ranges(lambda start, stop: self.read(offset + start, offset + stop), size)

    def file(self, on_close: Callable[[], None] | None = None) -> BinaryIO:
        """Make a seekable file with a position of its own."""
        return cast(BinaryIO, _RangeFile(self, on_close))


class Backend(ABC):
    """A path, with the operations of the storage that it is in. Failures are `OSError`s."""

    def __init__(self, path: str) -> None:
        self.path = path

    @abstractmethod
    def open(self, *, fills_cache: bool = True) -> BinaryIO:
        """Open the file. With `fills_cache`, a remote one is fetched into `cache_dir`."""

    def read(self) -> bytes:
        with self.open() as file:
            return file.read()

    @abstractmethod
    def exists(self) -> bool: ...

    @abstractmethod
    def is_folder(self) -> bool: ...

    @abstractmethod
    def entries(self) -> Listing:
        """All names in the folder, in any order."""

    @abstractmethod
    def fingerprint(self) -> Fingerprint | None:
        """`None` if the path is absent. A folder with no stamp is an `IsADirectoryError`."""

    @abstractmethod
    def archive_stamp(self) -> str | None:
        """For a path that is named like an archive: its stamp, or `None` if it is not a file."""

    def list_tree(self) -> list[str] | None:
        """Every file under the folder, or `None` if its folders must be listed one by one."""
        return None

    @contextmanager
    def open_archive(self, stamp: str, *, fills_cache: bool) -> Iterator[Ranges]:
        """Open the file, which must still have the stamp that its index was made for."""
        with self.open() as file:
            if self.archive_stamp() != stamp:
                raise changed(self.path)
            yield Ranges.of(file, self.path)


def changed(path: str) -> Unreachable:
    return Unreachable.of(path, "the file changed while it was read")


def is_lfs_pointer(file: BinaryIO) -> bool:
    """Whether an open file is a Git LFS pointer. The file is left at its start."""
    size = file.seek(0, os.SEEK_END)
    file.seek(0)
    if size not in _LFS_POINTER_SIZES:
        return False
    head = file.read(len(LFS_POINTER))
    file.seek(0)
    return head == LFS_POINTER


class BlockCache:
    """A `ReadRange` that fetches whole blocks and caches them. Sequential reads fetch ahead.

    The blocks cover only `span`, so that reading ahead in a member never fetches its neighbours.
    """

    def __init__(self, fetch: ReadRange, span: range, block_bytes: int = _BLOCK_BYTES) -> None:
        self._fetch = fetch
        self._span = span
        self._block_bytes = block_bytes
        self._blocks: OrderedDict[int, bytes] = OrderedDict()
        self._end_of_last_fetch = -1
        self._ahead = 1

    def __call__(self, start: int, stop: int) -> bytes:
        if start == stop:
            return b""
        if start < self._span.start or stop > self._span.stop:
            return self._fetch(start, stop)
        first, skipped = divmod(start - self._span.start, self._block_bytes)
        end = (stop - 1 - self._span.start) // self._block_bytes + 1
        parts = []
        for number in range(first, end):
            if number not in self._blocks:
                self._load(number, end)
            self._blocks.move_to_end(number)
            parts.append(self._blocks[number])
        return b"".join(parts)[skipped : skipped + stop - start]

    def _load(self, first: int, end: int) -> None:
        length = self._block_bytes
        if first == self._end_of_last_fetch:
            most = max(len(self._span) // length // 32, _LEAST_BLOCKS_AHEAD)
            self._ahead = min(2 * self._ahead, most, _MOST_BLOCKS_AHEAD)
        else:
            self._ahead = 1
        end = min(max(end, first + self._ahead), first + _MOST_CACHED_BLOCKS // 2)
        end = next((number for number in range(first, end) if number in self._blocks), end)
        wanted = self._span[first * length : end * length]
        data = self._fetch(wanted.start, wanted.stop)
        for number, start in enumerate(range(0, len(data), length), first):
            self._blocks[number] = data[start : start + length]
        while len(self._blocks) > _MOST_CACHED_BLOCKS:
            self._blocks.popitem(last=False)
        self._end_of_last_fetch = end


class _RangeFile(io.BufferedIOBase):
    def __init__(self, ranges: Ranges, on_close: Callable[[], None] | None) -> None:
        self._read = ranges.read
        self._size = ranges.size
        self._on_close = on_close
        self._position = 0

    def read(self, size: int | None = -1) -> bytes:
        start, stop = self._position, self._size
        if size is not None and size >= 0:
            stop = min(start + size, stop)
        if start >= stop:
            return b""
        data = self._read(start, stop)
        self._position += len(data)
        return data

    def read1(self, size: int = -1) -> bytes:
        return self.read(size)

    def seek(self, offset: int, whence: Any = os.SEEK_SET) -> int:
        position = offset + (0, self._position, self._size)[whence]
        if position < 0:
            raise OSError("cannot seek before the start")
        self._position = int(position)
        return self._position

    def tell(self) -> int:
        return self._position

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def close(self) -> None:
        if self._on_close and not self.closed:
            self._on_close()
        super().close()
