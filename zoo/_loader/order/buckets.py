"""Groups a dataset's rows by the shapes that their samples will have, without decoding them."""

import math
from collections import Counter
from collections.abc import Hashable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from zoo._clip.media import SOUND_RATE
from zoo._clip.plan import WHOLE, Cut, FileFacts, for_audio
from zoo._dataset.loaded import Loaded
from zoo._rows.cells import CUT_COLUMNS, is_blank
from zoo._rows.probe import Facts, file_of, probe
from zoo._sample.builder import SampleBuilder
from zoo._sample.fetch import Numbers
from zoo_core import DecodeError, MetadataError
from zoo_kit import media

Shape = tuple[int, int, int]
"""`(T, H, W)`."""
_NO_CLIP = (0, 0, 0)


class Buckets(NamedTuple):
    of_rows: Numbers
    """For each row, the number of its bucket. Loader states store a digest of these."""
    shapes: list[Shape]
    """Of each bucket's first clip."""


class _Key(NamedTuple):
    shape: Shape | None
    details: Hashable = None


def buckets_of(sources: Sequence[Loaded]) -> Buckets:
    """Rows of different sources share a bucket if their samples stack.

    Unless errors are raised, a row that cannot be probed joins the largest bucket, and is replaced
    or skipped there. Otherwise its error is raised now, and not days into the run.
    """
    keys = [key for loaded in sources for key in _keys(loaded)]
    counts = Counter(key for key in keys if key is not None)
    ids = {key: number for number, key in enumerate(counts)}
    largest = ids[counts.most_common(1)[0][0]] if counts else 0
    shapes = [next((x.shape for x in key if x.shape), _NO_CLIP) for key in counts] or [_NO_CLIP]
    return Buckets(np.array([largest if x is None else ids[x] for x in keys], np.int64), shapes)


def _keys(loaded: Loaded) -> Iterator[tuple[_Key, ...] | None]:
    builder, rows, columns = loaded.builder, loaded.rows, loaded.builder.files.names
    cells = [[builder.files.in_cell(cell) for cell in rows.column(column)] for column in columns]
    is_sound = [column in builder.media and builder.media[column].as_sound for column in columns]
    shapes = {}
    for as_sound in set(is_sound):
        alike = (column for column, sound in zip(cells, is_sound) if sound == as_sound)
        paths = list(dict.fromkeys(path for column in alike for cell in column for path in cell))
        facts = probe(builder.pipeline.opener, paths, as_sound=as_sound)
        shapes[as_sound] = _Shapes(builder, facts)
    planned = builder.media.keys() - builder.files.with_operators
    has_cuts = (
        builder.time_column or builder.timing or not CUT_COLUMNS.keys().isdisjoint(rows.names)
    )
    optional = [rows.column(x.column) for x in builder.additions.built_in.values() if x.optional]
    output = _Key(None, (builder.output.kind, builder.output.layout))

    def cut_of(row: dict[str, Any], column: str, paths: list[str]) -> Cut:
        cut = builder.cut_of(row, column)
        if cut.frames is None or all(map(builder.media[column].is_a_clip, paths)):
            return cut
        videos = builder.clip_files(row)
        return for_audio(cut, shapes[False].file(videos[0])) if videos else cut

    for number, row_cells in enumerate(zip(*cells)):
        row = rows[number] if has_cuts else None
        try:
            with loaded.blaming(number):
                clips = [
                    shapes[sound].planned(cell, cut_of(row, column, cell) if row else WHOLE)
                    if column in planned
                    else shapes[sound].stored(cell)
                    for column, sound, cell in zip(columns, is_sound, row_cells)
                ]
            yield (*clips, output, *(_Key(None, is_blank(column[number])) for column in optional))
        except (DecodeError, MetadataError):
            if loaded.on_error == "raise":
                raise
            yield None


class _Shapes:
    def __init__(self, builder: SampleBuilder, facts: dict[str, Facts | DecodeError]) -> None:
        self._builder, self._facts = builder, facts
        self._known: dict[str, _Key] = {}

    def file(self, path: str) -> FileFacts:
        facts = self._facts[path]
        if isinstance(facts, DecodeError):
            raise facts
        return file_of(path, facts)

    def stored(self, paths: list[str]) -> _Key:
        """What a user's operator makes of a file is unknown, so only like files go together."""
        facts = [x for path in paths if isinstance(x := self._facts[path], dict)]
        found = [[x.get(name) for name in ("frames", "height", "width", "shapes")] for x in facts]
        shape: Any = tuple(found[0][:3]) if found and found[0][0] else None
        return _Key(shape, repr(found))

    def planned(self, paths: list[str], cut: Cut) -> _Key:
        """The shape that the first file's plan gives. Files with the same facts are planned once."""
        for path in paths:
            if isinstance(error := self._facts[path], DecodeError):
                raise error
        facts: Any = self._facts[paths[0]] if paths else {"shapes": None}
        if "shapes" in facts:
            is_cut_sound = cut.seconds and paths and not media.is_a(paths[0], media.TENSORS)
            length = _sound_length(facts["shapes"][0][0], cut) if is_cut_sound else None
            return _Key(None, length or repr(facts["shapes"]))
        key = repr((facts, cut, len(paths)))
        if key not in self._known:
            plan = self._builder.pipeline.output_plan(file_of(paths[0], facts), cut)
            is_a_list_of_stills = facts["still"] and len(paths) > 1
            shape = (len(paths),) if is_a_list_of_stills else plan.indices.shape
            audio, (*views, count) = self._builder.additions.audio, shape
            count += sum(x.stills.count for x in self._builder.media.values() if x.stills)
            details = (*views, audio and audio.span(plan, plan.indices)[1])
            self._known[key] = _Key((count, *plan.view.shape), details)
        return self._known[key]


def _sound_length(whole: int, cut: Cut) -> int:
    seconds = cut.for_duration(whole / SOUND_RATE).seconds
    start, end = (time * SOUND_RATE for time in seconds or (0, math.inf))
    return round(min(end, whole) - start)
