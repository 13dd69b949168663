"""Opens a stream in the cheapest way, with two caches.

On disk, the index cache has all that the first open of an intact file found out. In memory, a
stream outlives its reader, with its decoder's position, if its file is likely to come again soon.
A cached stream holds no file: the next reader opens the file itself, and lends it to the stream.
"""

import atexit
import os
from collections import OrderedDict
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import BinaryIO, cast

from zoo_kit import check
from zoo_kit.ffmpeg import decoder_pixel_limit
from zoo_kit.readers import KeptIndex, Pixels

from . import serialise
from .properties import StreamProperties, header_is_enough
from .source import decoder_bytes
from .stream import FrameCache, FrameStream

_PACKETS_WORTH_CACHING = 2000
"""An ordinary MP4 with fewer opens about as quickly from its own header."""

_MAX_STREAMS = 8
_MAX_RECENT_FILES = 16
_DEFAULT_BYTES = 2**28
_MAX_INTERLEAVED_FILES = 4
"""A robot's cameras are read in turn. With more files in between, a read follows on by chance."""
_MAX_SEQUENTIAL_GAP = 16
"""A read that starts within this many frames after the last one is sequential."""
_BYTES_PER_PACKET = 150


@dataclass
class ReadPattern:
    """Notices reads that move on through a video, as windows do, so that no frame is decoded twice."""

    last_read: tuple[int, int] | None = None
    """The first and last frame of the last read."""
    is_sequential: bool = False
    overlaps: bool = False
    """Whether sequential reads share frames."""
    _output_settings: object = None
    pixels: FrameCache[Pixels] = field(default_factory=FrameCache)
    """Frames as they were last written, with those settings."""

    def record(self, wanted: list[int]) -> None:
        previous = self.last_read
        first, last = self.last_read = wanted[0], wanted[-1]
        is_same_clip = self.last_read == previous and first != last
        if previous is None or first < previous[0] or last < previous[1] or is_same_clip:
            self.is_sequential = self.overlaps = False
        else:  # A jump ahead does not end a sequence, as other workers read what lies between.
            self.is_sequential |= first - previous[1] <= _MAX_SEQUENTIAL_GAP
            self.overlaps |= first <= previous[1]

    def cached_pixels(self, output_settings: object, max_bytes: int) -> FrameCache[Pixels]:
        """Return the cache of finished frames. It is emptied if the view or other settings change."""
        if not self.overlaps or self._output_settings not in (None, output_settings):
            max_bytes = 0
        self._output_settings = output_settings
        self.pixels.keep_from(self.last_read[0] if self.last_read else 0, max_bytes)
        return self.pixels


class _BorrowedFile:
    """Stands for whichever open file is lent to a stream at present."""

    def __init__(self, file: BinaryIO) -> None:
        self._position = 0
        self.borrow(file)

    def borrow(self, file: BinaryIO) -> None:
        self._file: BinaryIO | None = file
        self.read, self.seek, self.tell = file.read, file.seek, file.tell
        file.seek(self._position)

    def give_back(self) -> None:
        self._position = self.tell()
        self._file = None
        del self.read, self.seek, self.tell

    @property
    def closed(self) -> bool:
        return self._file is None or self._file.closed


@dataclass
class OpenStream:
    stream: FrameStream
    properties: StreamProperties
    file: _BorrowedFile
    pattern: ReadPattern
    index_cache: KeptIndex
    key: str | None
    """Its name in the memory cache, if it can have one."""
    was_recently_open: bool
    process: int = field(default_factory=os.getpid)

    @property
    def bytes(self) -> int:
        """An estimate of its memory."""
        stream = self.stream
        decoder = decoder_bytes(self.properties.height, self.properties.width, stream.threads)
        caches = stream.recent_frames.peak_bytes + self.pattern.pixels.peak_bytes
        return decoder + caches + _BYTES_PER_PACKET * stream.num_frames


def max_cached_bytes() -> int:
    return check.from_environment("ZOO_KEPT_READER_BYTES", _DEFAULT_BYTES)


def open_stream(path: str, file: BinaryIO, threads: int, *, alpha: bool) -> OpenStream:
    """Open a file's video stream. Hand it to `release` before the file is closed."""
    index_cache = KeptIndex(f"{serialise.FORMAT}, alpha {alpha}", path, file)
    key = None
    if index_cache.version:
        key = f"{index_cache.version} {threads} {decoder_pixel_limit()} {path}"
    opened, pattern = _take(key, file)
    if opened:
        return opened
    borrowed = _BorrowedFile(file)
    as_file = cast(BinaryIO, borrowed)
    data = index_cache.read()
    if data:
        stream, properties = serialise.from_bytes(data, path, as_file, threads, alpha=alpha)
    else:
        stream, properties = _open_new(index_cache, path, as_file, threads, alpha=alpha)
    was_recently_open = pattern is not None
    pattern = pattern or ReadPattern()
    return OpenStream(stream, properties, borrowed, pattern, index_cache, key, was_recently_open)


def _open_new(
    index_cache: KeptIndex, path: str, file: BinaryIO, threads: int, *, alpha: bool
) -> tuple[FrameStream, StreamProperties]:
    stream = FrameStream(path, file, threads, None, alpha=alpha)
    try:
        stream.find_frames()
        properties = StreamProperties.of(stream)
        is_short = stream.is_indexed_by_tables and stream.num_frames < _PACKETS_WORTH_CACHING
        opens_quickly = is_short and header_is_enough(stream)
        stream.try_offsets((properties.height, properties.width))
        if stream.is_intact and not opens_quickly:
            index_cache.write(serialise.to_bytes(stream, properties))
    except BaseException:
        stream.close()
        raise
    return stream, properties


# Threads share these without a lock: each change is one step, and whoever pops a stream owns it.
_streams: OrderedDict[str, OpenStream] = OrderedDict()
_recent_files: OrderedDict[str, ReadPattern] = OrderedDict()
"""The files that were closed last, and how each was being read."""
_inherited: list[OpenStream] = []
"""The streams of the parent process. Closing one would wait for threads that are gone."""


def _take(key: str | None, file: BinaryIO) -> tuple[OpenStream | None, ReadPattern | None]:
    """Take a file's stream out of the cache, and its read pattern if it was open recently."""
    if not key or not max_cached_bytes():
        return None, None
    was_just_open = key in list(_recent_files)[-_MAX_INTERLEAVED_FILES:]
    opened = _streams.pop(key, None)
    pattern = _recent_files.pop(key, None)
    if opened:
        opened.file.borrow(file)
        pattern = opened.pattern
    if pattern and not was_just_open:
        pattern.last_read = None
    return opened, pattern


def release(opened: OpenStream) -> None:
    """Close a stream, or cache it. Most files come once in an epoch, so a first open is not cached."""
    if opened.stream.doubts_index:
        opened.index_cache.forget()
    key, max_bytes = opened.key, max_cached_bytes()
    if opened.process != os.getpid():
        _inherited.append(opened)
    elif not (key and max_bytes and opened.stream.is_intact):
        opened.stream.close()
    else:
        _recent_files[key] = replace(opened.pattern, pixels=FrameCache())
        if opened.was_recently_open and opened.bytes <= max_bytes:
            opened.file.give_back()
            replaced = _streams.pop(key, None)
            if replaced:
                replaced.stream.close()
            _streams[key] = opened
        else:
            opened.stream.close()
    with suppress(KeyError):  # Another thread may have emptied the cache.
        while len(_recent_files) > _MAX_RECENT_FILES:
            _recent_files.popitem(last=False)
        while _streams and (len(_streams) > _MAX_STREAMS or _cached_bytes() > max_bytes):
            _, oldest = _streams.popitem(last=False)
            oldest.stream.close()


def _cached_bytes() -> int:
    return sum(opened.bytes for opened in list(_streams.values()))


@atexit.register
def _close_all() -> None:
    _recent_files.clear()
    with suppress(KeyError):
        while True:
            _, opened = _streams.popitem()
            opened.stream.close()


def _abandon_after_fork() -> None:
    """Set aside any stream that another thread cached while this process was being forked."""
    _inherited.extend(_streams.values())
    _streams.clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_close_all, after_in_child=_abandon_after_fork)
