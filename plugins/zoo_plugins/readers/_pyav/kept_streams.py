"""Streams that outlive their reader, with their decoder's position, for files that come again soon.

A kept stream holds no file. The next reader opens the file itself, and lends it to the stream.
"""

import atexit
import os
from collections import OrderedDict
from contextlib import suppress
from dataclasses import dataclass, field
from typing import BinaryIO, cast

from zoo_kit import check

from .facts import Facts
from .stream import FrameStream
from .sweep import Sweep

_MOST_KEPT, _MOST_REMEMBERED, _DEFAULT_BYTES = 8, 16, 2**28
_MOST_SWEPT_TOGETHER = 4
"""Such as a robot's cameras. With more files in between, a read that moves on does so by chance."""
_PICTURES_IN_A_DECODER, _BYTES_FOR_A_PACKET = 18, 150


class Lent:
    """Stands for whichever file is lent at present."""

    def __init__(self, file: BinaryIO) -> None:
        self._position = 0
        self.borrow(file)

    def borrow(self, file: BinaryIO) -> None:
        self._file: BinaryIO | None = file
        self.read, self.seek, self.tell = file.read, file.seek, file.tell
        file.seek(self._position)

    def give_back(self) -> None:
        self._position, self._file = self.tell(), None
        del self.read, self.seek, self.tell

    @property
    def closed(self) -> bool:
        return self._file is None or self._file.closed

    def as_file(self) -> BinaryIO:
        return cast(BinaryIO, self)


@dataclass
class Opened:
    stream: FrameStream
    facts: Facts
    file: Lent
    sweep: Sweep
    process: int = field(default_factory=os.getpid)

    @property
    def bytes(self) -> int:
        """An estimate of its memory, at two bytes for a pixel of the decoder's."""
        stream, picture = self.stream, 2 * self.facts.height * self.facts.width
        decoder = picture * (_PICTURES_IN_A_DECODER + stream.source.threads)
        recent = stream.recent.most_bytes + self.sweep.pixels.most_bytes
        return decoder + _BYTES_FOR_A_PACKET * stream.num_frames + recent


# Threads share these without a lock: each change is one step, and whoever pops a stream owns it.
_kept: OrderedDict[str, Opened] = OrderedDict()
_closed: OrderedDict[str, Sweep] = OrderedDict()
"""The files that were closed last, with only the place of their last read."""
_inherited: list[Opened] = []
"""Those of the parent process. Closing one would wait for threads that are gone."""


def bound() -> int:
    return check.from_environment("ZOO_KEPT_READER_BYTES", _DEFAULT_BYTES)


def take(key: str | None, file: BinaryIO) -> tuple[Opened | None, Sweep | None]:
    """The file's kept stream, and if it was open a moment ago, how it was being read."""
    if not key or not bound():
        return None, None
    is_next = key in list(_closed)[-_MOST_SWEPT_TOGETHER:]
    opened, sweep = _kept.pop(key, None), _closed.pop(key, None)
    if opened:
        opened.file.borrow(file)
        sweep = opened.sweep
    if sweep and not is_next:
        sweep.end()
    return opened, sweep


def give_back(key: str | None, opened: Opened, *, comes_again: bool) -> None:
    """Most files of a shuffled dataset come once in an epoch, so those are only remembered."""
    room = bound()
    if opened.process != os.getpid():
        _inherited.append(opened)
    elif not (key and room and opened.stream.is_sound):
        opened.stream.close()
    else:
        _closed[key] = opened.sweep.without_pixels()
        if comes_again and opened.bytes <= room:
            opened.file.give_back()
            _close(_kept.pop(key, None))
            _kept[key] = opened
        else:
            opened.stream.close()
    with suppress(KeyError):
        while len(_closed) > _MOST_REMEMBERED:
            _closed.popitem(last=False)
        while len(_kept) > _MOST_KEPT or sum(x.bytes for x in list(_kept.values())) > room:
            _close(_kept.popitem(last=False)[1])


def _close(opened: Opened | None) -> None:
    if opened:
        opened.stream.close()


@atexit.register
def _close_all() -> None:
    _closed.clear()
    with suppress(KeyError):
        while True:
            _close(_kept.popitem()[1])


def _disown() -> None:
    """What another thread kept during the fork."""
    _inherited.extend(_kept.values())
    _kept.clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_close_all, after_in_child=_disown)
