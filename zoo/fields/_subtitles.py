"""`Subtitles`: the lines of an SRT, WebVTT or JSON file."""

import html
import math
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import KW_ONLY, dataclass
from typing import Any, NamedTuple

import numpy as np

from zoo._clip.plan import SAME_TIME, ClipPlan
from zoo._clip.video import Video
from zoo._sample.context import SampleContext
from zoo._sample.field import Field, one_pixel_plan
from zoo_core import MetadataError, OptionError
from zoo_kit import check, text
from zoo_kit.cells import as_seconds, column_among, is_blank, shown
from zoo_kit.errors import EmptyFile

_TIME = r"\d+(?::\d+){1,2}(?:[.,]\d+)?"
_TIMING = re.compile(rf"({_TIME})\s*-->\s*({_TIME})(?:\s.*)?")
"""The line with a cue's times. Its settings or coordinates may follow them."""
_MEANT_AS_TIMING = re.compile(r"-?\d+:\d.*(?:->|[–—]>|→)")
_NO_CUE = re.compile(r"(?:WEBVTT|NOTE|STYLE|REGION)(?:\s.*)?")
_LINE_BREAK = re.compile(r"(?i)<br\s*/?>")
_MARKUP = re.compile(
    rf"(?i)</?(?:[bcisuv]|font|lang|ruby|rt|span)(?:[.\s][^<>]*)?>|<{_TIME}>|\{{\\[^{{}}]*\}}"
)
"""The tags of both formats, WebVTT's times of words, and positions such as `{\\an8}`."""


class Cue(NamedTuple):
    """A subtitle, which is shown from `start` until just before `end`, in seconds."""

    start: float
    end: float
    text: str


@dataclass(frozen=True)
class Subtitles(Field):
    """An SRT, WebVTT or JSON file. It gives a list with the text of each cue that overlaps the clip.

    `offset` names a column of seconds to subtract from the file's times. With `at_frames`, a cue
    counts only if it is shown at one of the clip's frames.
    """

    offset: str | None = None
    _: KW_ONLY
    at_frames: bool = False

    names_files = True

    def __post_init__(self) -> None:
        super().__post_init__()
        check.flag("at_frames", self.at_frames)
        if not isinstance(self.offset, str | None):
            raise OptionError(f"offset takes the name of a column of seconds, not {self.offset!r}")

    def read_views(self, cell: Any, clips: list[ClipPlan], context: SampleContext) -> list[Any]:
        if is_blank(cell):
            return [[] for _ in clips]
        offset = self._offset(context.row)
        data = b""
        # A video with no speech may have an empty file.
        with suppress(EmptyFile), context.open(cell) as file:
            data = file.read()
        path = context.path(cell)
        settings = context.builder.pipeline.opener.settings
        with text.reading(settings.encoding if settings else None):
            cues = read_cues(path, text.as_text(path, data))
        return [self._shown(cues, clip.timestamps + offset) for clip in clips]

    def _shown(self, cues: list[Cue], times: np.ndarray) -> list[str]:
        times = np.sort(times) + SAME_TIME
        starts, ends = np.array([cue[:2] for cue in cues]).reshape(-1, 2).T
        if self.at_frames:
            is_shown = times.searchsorted(starts) < times.searchsorted(ends)
        else:
            is_shown = (starts <= times[-1]) & (ends > times[0])
        return [cues[number].text for number in np.flatnonzero(is_shown)]

    def _offset(self, row: Mapping[str, Any]) -> float:
        if self.offset is None:
            return 0.0
        column = column_among(self.offset, row)
        if column is None:
            raise OptionError(f"offset={self.offset!r} is no column; the columns are {list(row)}")
        cell = row[column]
        if isinstance(cell, int | float) and math.isfinite(cell):
            return cell  # Unlike a time, it may be negative.
        try:
            return as_seconds(cell) or 0.0
        except ValueError as error:
            raise MetadataError(f"in the column {column!r}, {error}") from None

    def check_files(self, video: Video, context: SampleContext, checked: set[str]) -> None:
        """Any one frame reads the whole file."""
        self.values([one_pixel_plan(video, np.array([0]))], context)


def read_cues(path: str, content: str) -> list[Cue]:
    """Parse a file's text, whose start tells its format. The cues are plain text, in order of time."""
    is_json = re.match(r"\s*(\{|\[\s*[{\]])", content)
    cues = _json_cues(path, content) if is_json else _timed_cues(path, content)
    plain = (cue._replace(text=_plain(cue.text)) for cue in cues)
    return sorted((cue for cue in plain if cue.text), key=lambda cue: cue.start)


def _plain(marked_up: str) -> str:
    without_tags = _MARKUP.sub("", _LINE_BREAK.sub(" ", marked_up))
    # Without its semicolon, `html.unescape` would take the `&not` of `rock&nothing` for an entity.
    unescaped = re.sub(r"&#?\w+;", lambda entity: html.unescape(entity[0]), without_tags)
    return " ".join(unescaped.split())


def _timed_cues(path: str, content: str) -> Iterator[Cue]:
    """Parse SRT or WebVTT. A cue's text runs up to the next cue, as empty lines are not reliable."""
    lines = [line.strip() for line in content.split("\n")]
    is_webvtt = content.lstrip().startswith("WEBVTT")
    timed = [number for number, line in enumerate(lines) if _MEANT_AS_TIMING.match(line)]
    if not timed and not is_webvtt and any(lines):
        raise MetadataError(f"{path} has no subtitles as SRT, WebVTT or JSON has them")
    is_numbered = bool(timed) and any(line.isdecimal() for line in lines[: timed[0]])
    for number, following in zip(timed, [*timed[1:], len(lines)]):
        timing = _TIMING.fullmatch(lines[number])
        try:
            if not timing:
                example = "00:01:02,500 --> 00:01:04,000"
                raise ValueError(f"expected times such as {example!r}, not {shown(lines[number])}")
            start, end = map(_seconds, timing.groups())
        except ValueError as error:
            raise text.error(path, number + 1, str(error)) from None
        body = "\n".join(lines[number + 1 : following])
        if following < len(lines):
            body = _without_next_id(body, is_webvtt=is_webvtt, is_numbered=is_numbered)
        blocks = body.split("\n\n")
        if is_webvtt:
            blocks[1:] = (x for x in blocks[1:] if not _NO_CUE.match(x.strip()))
        yield Cue(start, end, " ".join(blocks))


def _without_next_id(body: str, *, is_webvtt: bool, is_numbered: bool) -> str:
    """Cut the second cue's name or number off the text between two timings."""
    if is_webvtt:
        return re.sub(r"(?:\A|\n)\n.+\Z", "", body)
    rest, _, last = body.rstrip().rpartition("\n")
    return rest if is_numbered and last.isdecimal() else body


def _json_cues(path: str, content: str) -> Iterator[Cue]:
    entries = text.as_json(path, content)
    if isinstance(entries, dict):  # Whisper and transformers' pipelines wrap the array.
        entries = entries.get("segments", entries.get("chunks"))
    if not isinstance(entries, list):
        raise MetadataError(f"{path}: expected an array of subtitles")
    for number, entry in enumerate(entries, 1):
        try:
            yield _json_cue(entry)
        except ValueError as error:
            raise MetadataError(f"{path}, entry {number}: {error}") from None


def _json_cue(entry: Any) -> Cue:
    match entry:
        case {"timestamp": [start, end]} | {"start": start, "end": end} if (
            "text" in entry or "line" in entry
        ):
            words = entry.get("text", entry.get("line"))
            end = math.inf if end is None else _seconds(end)
            return Cue(_seconds(start), end, "" if words is None else str(words))
    forms = "'start' and 'end', or 'timestamp', with 'text' or 'line'"
    raise ValueError(f"expected {forms}, not {shown(entry)}")


def _seconds(time: Any) -> float:
    return as_seconds(time) or 0.0
