"""Groups a dataset's rows by the shapes that their samples will have, without decoding them."""

import math
from collections import Counter
from collections.abc import Hashable
from typing import Any

import numpy as np

from zoo._clip.media import SOUND_RATE
from zoo._clip.plan import WHOLE, Cut
from zoo._dataset.builder import SampleBuilder
from zoo._dataset.cells import CUT_COLUMNS, is_blank
from zoo._dataset.loaded import Loaded
from zoo._dataset.probe import Facts, file_of, probe
from zoo._loader.order import Numbers
from zoo_core import DecodeError, MetadataError
from zoo_kit import media


def buckets_of(loaded: Loaded) -> Numbers:
    """For each row, the number of its bucket. Loader states store a digest of these.

    With `on_error="replace"` a row that cannot be probed joins the largest bucket, and is replaced
    from there. Otherwise its error is raised now, and not days into the run.
    """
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
    has_cuts = builder.time_column or not CUT_COLUMNS.keys().isdisjoint(rows.names)
    optional = [rows.column(x.column) for x in builder.additions.built_in.values() if x.optional]
    keys: list[Hashable] = []
    for number, row_cells in enumerate(zip(*cells)):
        cut = builder.cut_of(rows[number]) if has_cuts else WHOLE
        try:
            key = tuple(
                shapes[sound].planned(cell, cut)
                if column in planned
                else shapes[sound].stored(cell)
                for column, sound, cell in zip(columns, is_sound, row_cells)
            ) + tuple(is_blank(column[number]) for column in optional)
        except (DecodeError, MetadataError):
            if not loaded.replaces_bad_rows:
                raise
            key = None
        keys.append(key)
    counts = Counter(key for key in keys if key is not None)
    ids = {key: number for number, key in enumerate(counts)}
    largest = ids[counts.most_common(1)[0][0]] if counts else 0
    return np.array([ids.get(key, largest) for key in keys], np.int64)


class _Shapes:
    def __init__(self, builder: SampleBuilder, facts: dict[str, Facts | DecodeError]) -> None:
        self._builder, self._facts = builder, facts
        self._known: dict[str, Hashable] = {}

    def stored(self, paths: list[str]) -> Hashable:
        """What a user's operator makes of a file is unknown, so only like files go together."""
        facts = (self._facts[path] for path in paths)
        names = ("frames", "height", "width", "shapes")
        return repr([[x.get(name) for name in names] for x in facts if isinstance(x, dict)])

    def planned(self, paths: list[str], cut: Cut) -> Hashable:
        """The shape that the first file's plan gives. Files with the same facts are planned once."""
        for path in paths:
            if isinstance(error := self._facts[path], DecodeError):
                raise error
        facts: Any = self._facts[paths[0]] if paths else {"shapes": None}
        if "shapes" in facts:
            is_cut_sound = cut.seconds and paths and not media.is_a(paths[0], media.TENSORS)
            return (
                _sound_length(facts["shapes"][0][0], cut) if is_cut_sound else repr(facts["shapes"])
            )
        key = repr((facts, cut, len(paths)))
        if key not in self._known:
            plan = self._builder.pipeline.output_plan(file_of(paths[0], facts), cut)
            is_a_list_of_stills = facts["still"] and len(paths) > 1
            shape = (len(paths),) if is_a_list_of_stills else plan.indices.shape
            if audio := self._builder.additions.audio:
                shape += (audio.span(plan, plan.indices)[1],)
            self._known[key] = (*shape, *plan.view.shape)
        return self._known[key]


def _sound_length(whole: int, cut: Cut) -> int:
    start, end = (time * SOUND_RATE for time in cut.seconds or (0, math.inf))
    return round(min(end, whole) - start)
