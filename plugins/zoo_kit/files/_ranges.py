"""Files that are made of ranges: a remote file, which fetches only what is read, or a member."""

import io
import os
from collections import OrderedDict
from collections.abc import Callable
from typing import IO, Any, BinaryIO, cast

ReadRange = Callable[[int, int], bytes]
"""Takes a start and a stop, which are inside the file."""

_BLOCK = 2**15
_MOST_KEPT, _LEAST_AHEAD, _MOST_AHEAD = 1024, 8, 256
"""In blocks."""


class Blocks:
    """Keeps what was fetched of `size` bytes. Reading on where the last fetch ended doubles the next."""

    def __init__(self, fetch: ReadRange, size: int, block: int = _BLOCK) -> None:
        self._fetch, self._size, self._block = fetch, size, block
        self._kept: OrderedDict[int, bytes] = OrderedDict()
        self._next, self._ahead = -1, 1

    def __call__(self, start: int, stop: int) -> bytes:
        if start == stop:
            return b""
        first, end = start // self._block, -(-stop // self._block)
        parts = []
        for number in range(first, end):
            if number not in self._kept:
                self._load(number, end)
            self._kept.move_to_end(number)
            parts.append(self._kept[number])
        return b"".join(parts)[start - first * self._block : stop - first * self._block]

    def _load(self, first: int, end: int) -> None:
        block = self._block
        most = min(max(self._size // block // 32, _LEAST_AHEAD), _MOST_AHEAD)
        self._ahead = min(2 * self._ahead, most) if first == self._next else 1
        end = min(max(end, first + self._ahead), first + _MOST_KEPT // 2)
        end = next((number for number in range(first, end) if number in self._kept), end)
        data = self._fetch(first * block, min(end * block, self._size))
        self._kept.update(
            (first + n, data[at : at + block]) for n, at in enumerate(range(0, len(data), block))
        )
        while len(self._kept) > _MOST_KEPT:
            self._kept.popitem(last=False)
        self._next = end


def part_of(read: ReadRange, offset: int) -> ReadRange:
    return lambda start, stop: read(offset + start, offset + stop)


def ranges_of(file: IO[bytes], too_short: Callable[[], Exception]) -> ReadRange:
    def read(start: int, stop: int) -> bytes:
        file.seek(start)
        data = file.read(stop - start)
        while len(data) < stop - start:  # A raw file may give less than it has.
            if not (more := file.read(stop - start - len(data))):
                raise too_short()
            data += more
        return data

    return read


def range_file(read: ReadRange, size: int, release: Callable[[], None] | None = None) -> BinaryIO:
    """`release` is called when the file is closed."""
    return cast(BinaryIO, _RangeFile(read, size, release))


class _RangeFile(io.BufferedIOBase):
    def __init__(self, read: ReadRange, size: int, release: Callable[[], None] | None) -> None:
        self._read, self._size, self._release, self._position = read, size, release, 0

    def read(self, size: int | None = -1) -> bytes:
        start = self._position
        stop = self._size if size is None or size < 0 else min(start + size, self._size)
        data = self._read(start, stop) if start < stop else b""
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
        if self._release and not self.closed:
            self._release()
        super().close()
