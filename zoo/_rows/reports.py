"""Which problems in a report of `check` are a reason to leave a file out."""

import errno
import os
import re
from collections.abc import Mapping
from dataclasses import replace
from functools import partial

from zoo._clip.media import has_frames, load_sound_or_tensors
from zoo._clip.opener import Opener
from zoo._clip.video import decode_all
from zoo._processes import parallel
from zoo._processes.child import CRASH_CODES, WorkerLost
from zoo._rows.probe import probe
from zoo_core import DecodeError
from zoo_kit._blame import KILLED, UNREACHABLE, outside_kind

REPORT_VERSION = 2
"""Version 1 has the same keys, but its kinds may blame a file for its store or its machine."""

_OF_THE_SYSTEM = [
    re.escape(os.strerror(code).lower())
    for code in errno.errorcode
    if outside_kind(OSError(code, ""))
]
_FROM_OUTSIDE = re.compile(
    rf"[:(] ?(?:{'|'.join(_OF_THE_SYSTEM)})\)?$"
    r"|: the (?:server answered \d|server sent other bytes|request failed|file changed while)"
    r"|: (?:its store has it|it has changed since|there is no temporary folder)"
    r"|allocate memory|MemoryError|start new thread|Resource temporarily unavailable"
)
_EXIT_CODE = re.compile(r"died with exit code (-\d+)$")
_DOUBTFUL = re.compile(
    r"it is not a (?:media file|picture|GIF)|holds more than tensors|of its archive"
    r"|not Parquet|has no decoder|over the limit of|; use reader="
)
"""These were also said of a login page or a Git LFS pointer, or depend on the machine."""


def true_kind(kind: str, message: str) -> str:
    """The kind of a problem in a report of version 1, as far as its message shows."""
    if kind == "crash":
        code = _EXIT_CODE.search(message)
        return KILLED if code and int(code[1]) not in CRASH_CODES else kind
    return UNREACHABLE if _FROM_OUTSIDE.search(message) else kind


def is_doubtful(kind: str, message: str) -> bool:
    """Whether only the file can show if a problem of version 1 was its fault."""
    return kind == "hang" or bool(_DOUBTFUL.search(message))  # Ctrl-Z also gave a hang.


def cleared(opener: Opener, kinds: Mapping[str, str]) -> set[str]:
    """Of files with a doubtful problem of some kind, those that no longer fail by themselves."""
    hung = [path for path, kind in kinds.items() if kind == "hang"]
    results: dict[str, object] = {**probe(opener, sorted(kinds.keys() - hung))}
    for position, result in parallel.run(partial(_decode, replace(opener, threads=1)), hung):
        results[hung[position]] = result
    return {
        path
        for path, result in results.items()
        if not isinstance(result, DecodeError | WorkerLost) or result.kind in (UNREACHABLE, KILLED)
    }


def _decode(opener: Opener, path: str) -> DecodeError | None:
    try:
        if has_frames(path):
            with opener.open(path) as video:
                decode_all(video)
        else:
            with opener.access():
                load_sound_or_tensors(path)
    except DecodeError as error:
        return error
    return None
