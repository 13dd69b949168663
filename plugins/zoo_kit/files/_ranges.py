"""A remote file that fetches only the parts that are read."""

import io
import os
from collections import OrderedDict
from collections.abc import Callable
from typing import Any

from zoo_kit._heartbeat import beat
from zoo_kit.files._requests import request

_BLOCK = 2**15
_MOST_KEPT, _LEAST_AHEAD, _MOST_AHEAD = 1024, 8, 256
"""In blocks."""


class Blocks:
    """The content of one remote file. Reading on where the last fetch ended doubles the next."""

    def __init__(self, fetch: Callable[[int | None, int | None], bytes], size: int | None) -> None:
        self._fetch = fetch
        self._whole = None if size else request(lambda: fetch(None, None))
        self.size = size or len(self._whole or b"")
        self._kept: OrderedDict[int, bytes] = OrderedDict()
        self._next, self._ahead = -1, 1

    def read(self, start: int, stop: int) -> bytes:
        stop = min(stop, self.size)
        if start >= stop:
            return b""
        first, end = start // _BLOCK, -(-stop // _BLOCK)
        parts = []
        for number in range(first, end):
            if self._whole is None and number not in self._kept:
                self._load(number, end)
            if self._whole is not None:
                return self._whole[start:stop]
            self._kept.move_to_end(number)
            parts.append(self._kept[number])
        return b"".join(parts)[start - first * _BLOCK : stop - first * _BLOCK]

    def _load(self, first: int, end: int) -> None:
        most = min(max(self.size // _BLOCK // 32, _LEAST_AHEAD), _MOST_AHEAD)
        self._ahead = min(2 * self._ahead, most) if first == self._next else 1
        end = min(max(end, first + self._ahead), first + _MOST_KEPT // 2)
        end = next((number for number in range(first, end) if number in self._kept), end)
        start, stop = first * _BLOCK, min(end * _BLOCK, self.size)
        data = request(lambda: self._fetch(start, stop))
        beat()
        if len(data) == self.size:  # All of it: the file is small, or the server ignores ranges.
            self._whole = data
        elif len(data) != stop - start:
            raise OSError("the file changed while it was read")
        else:
            self._kept.update(
                (first + n, data[at : at + _BLOCK])
                for n, at in enumerate(range(0, len(data), _BLOCK))
            )
            while len(self._kept) > _MOST_KEPT:
                self._kept.popitem(last=False)
        self._next = end


class RangeFile(io.BufferedIOBase):
    def __init__(self, blocks: Blocks) -> None:
        self._blocks, self._position = blocks, 0

    def read(self, size: int | None = -1) -> bytes:
        stop = self._blocks.size if size is None or size < 0 else self._position + size
        data = self._blocks.read(self._position, stop)
        self._position += len(data)
        return data

    def read1(self, size: int = -1) -> bytes:
        return self.read(size)

    def seek(self, offset: int, whence: Any = os.SEEK_SET) -> int:
        position = offset + (0, self._position, self._blocks.size)[whence]
        if position < 0:
            raise ValueError("cannot seek before the start")
        self._position = int(position)
        return self._position

    def tell(self) -> int:
        return self._position

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True
