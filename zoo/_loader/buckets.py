"""Groups a dataset's rows by the shapes that their samples will have, without decoding them."""

from collections import Counter
from collections.abc import Hashable
from functools import partial
from typing import Any

import numpy as np

from zoo._clip.pipeline import Pipeline
from zoo._clip.plan import Cut, FileFacts
from zoo._dataset.cells import CUT_COLUMNS
from zoo._dataset.loaded import Loaded
from zoo._loader.order import Numbers
from zoo._loader.probe import Facts, probe
from zoo_core import DecodeError, MetadataError, VideoInfo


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
        shapes[as_sound] = _Shapes(builder.pipeline, facts)
    planned = builder.media.keys() - builder.files.with_operators
    has_cuts = not CUT_COLUMNS.keys().isdisjoint(rows.names)
    keys: list[Hashable] = []
    for number, row_cells in enumerate(zip(*cells)):
        cut = Cut.of(rows[number] if has_cuts else {})
        try:
            key = tuple(
                shapes[sound].planned(cell, cut)
                if column in planned
                else shapes[sound].stored(cell)
                for column, sound, cell in zip(columns, is_sound, row_cells)
            )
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
    def __init__(self, pipeline: Pipeline, facts: dict[str, Facts | DecodeError]) -> None:
        self._pipeline, self._facts = pipeline, facts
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
            return repr(facts["shapes"])
        key = repr((facts, cut, len(paths)))
        if key not in self._known:
            clock = partial(np.linspace, 0, facts["last_time"], facts["frames"])
            sizes = (facts[name] for name in ("frames", "fps", "height", "width"))
            info = VideoInfo(*sizes, clock=clock, stored_size=facts.get("stored_size"))
            file = FileFacts(paths[0], info, facts["still"])
            shape = self._pipeline.output_shape(file, cut)
            is_a_list_of_stills = facts["still"] and len(paths) > 1
            self._known[key] = (len(paths), *shape[-2:]) if is_a_list_of_stills else shape
        return self._known[key]
