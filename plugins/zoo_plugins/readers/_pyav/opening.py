"""Opens a stream in the cheapest way: as it was left, from its kept index, or for the first time."""

from contextlib import ExitStack
from typing import BinaryIO

from zoo_kit.ffmpeg import decoder_pixel_limit
from zoo_kit.readers import KeptIndex

from . import kept_streams
from .facts import Facts, headers_tell_all
from .findings import KIND, Findings
from .kept_streams import Lent, Opened
from .stream import FrameStream
from .sweep import Sweep


def open_stream(
    path: str, file: BinaryIO, threads: int, stack: ExitStack, *, alpha: bool
) -> Opened:
    """When `stack` closes, so does the stream, unless it is kept for the next open."""
    kept = KeptIndex(f"{KIND}, alpha {alpha}", path, file)
    key = kept.version and f"{kept.version} {threads} {decoder_pixel_limit()} {path}"
    opened, sweep = kept_streams.take(key, file)
    if opened is None:
        opened = _open(path, Lent(file), threads, kept, sweep or Sweep(), alpha=alpha)

    def close() -> None:
        if opened.stream.doubts_index:
            kept.forget()
        kept_streams.give_back(key, opened, comes_again=sweep is not None)

    stack.callback(close)
    return opened


def _open(
    path: str, file: Lent, threads: int, kept: KeptIndex, sweep: Sweep, *, alpha: bool
) -> Opened:
    if data := kept.read():
        found = Findings.from_bytes(data)
        # With no index, frames go by their count, which must start where it did before.
        known = found.probed if found.index else None
        stream = FrameStream(path, file.as_file(), threads, known, is_new=False, alpha=alpha)
        stream.index, stream.survey, stream.parts = found.index, found.survey, found.parts
        return Opened(stream, found.facts, file, sweep)
    stream = FrameStream(path, file.as_file(), threads, None, is_new=True, alpha=alpha)
    try:
        stream.find_frames()
        facts = Facts.of(stream)
        if stream.is_sound and not (stream.has_tables and headers_tell_all(stream)):
            probed = stream.source.probed
            kept.write(
                Findings(facts, probed, stream.index, stream.survey, stream.parts).to_bytes()
            )
    except BaseException:
        stream.close()
        raise
    return Opened(stream, facts, file, sweep)
