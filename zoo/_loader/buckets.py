"""Groups a dataset's rows by the shapes that their samples will have, without decoding them."""

from collections import Counter
from collections.abc import Hashable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from zoo import _parts as parts
from zoo._dataset import ClipDataset
from zoo._loader.order import Numbers
from zoo._loader.probe import Facts, probe
from zoo._pipeline import Cut, Pipeline
from zoo._samples import cut_of
from zoo_core import DecodeError, MetadataError, VideoInfo
from zoo_core._view import View
from zoo_plugins.transforms._geometry import FrameTooSmall, Geometric, ThreeCrop


def buckets_of(dataset: ClipDataset) -> Numbers:
    """For each row, the number of its bucket.

    With `on_error="replace"` a row that cannot be probed joins the largest bucket, and is replaced
    from there. Otherwise its error is raised now, and not days into the run.
    """
    maker, rows = dataset._maker, dataset._rows
    columns = list(maker.media or ["path"])
    cells = [[maker.files_in(cell) for cell in rows.column(column)] for column in columns]
    paths = list(dict.fromkeys(path for column in cells for cell in column for path in cell))
    shapes = _Shapes(maker.pipeline, probe(maker.pipeline.opener, paths))
    opaque = columns if maker.media == () else maker.operators
    has_cuts = not {"frame_range", "crop"}.isdisjoint(rows.names)
    keys: list[Hashable] = []
    for number, row_cells in enumerate(zip(*cells)):
        cut = cut_of(rows[number] if has_cuts else {})
        key: Hashable
        try:
            key = tuple(
                shapes.of_source(cell)
                if column in opaque
                else shapes.of(cell, cut, stills=bool(maker.media))
                for column, cell in zip(columns, row_cells)
            )
        except (DecodeError, MetadataError):
            if not dataset._replaces:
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

    def of_source(self, paths: list[str]) -> Hashable:
        """What a user's operator makes of a file is unknown, so only like files go together."""
        facts = (self._facts[path] for path in paths)
        names = ("frames", "height", "width", "shapes")
        return repr([[x.get(name) for name in names] for x in facts if isinstance(x, dict)])

    def of(self, paths: list[str], cut: Cut, *, stills: bool) -> Hashable:
        """With `stills`, a still gives one frame whatever the sampler is."""
        for path in paths:
            if isinstance(error := self._facts[path], DecodeError):
                raise error
        facts: Any = self._facts[paths[0]] if paths else {"shapes": None}
        if "shapes" in facts:
            return repr(facts["shapes"])
        key = repr((facts, cut, len(paths)))
        if key not in self._known:
            self._known[key] = self._of_clip(paths, facts, cut, stills and facts["still"])
        return self._known[key]

    def _of_clip(self, paths: list[str], facts: Facts, cut: Cut, is_still: bool) -> Hashable:
        clock = partial(np.linspace, 0, facts["last_time"], facts["frames"])
        info = VideoInfo(
            facts["frames"], facts["fps"], facts["height"], facts["width"], clock=clock
        )
        pipeline = replace(self._pipeline, least_frames=0) if facts["still"] else self._pipeline
        rng = np.random.default_rng(0)
        times = (len(paths),) if is_still else pipeline.choose(paths[0], info, rng, cut).shape
        try:
            view, rest = pipeline.plan(paths[0], info, rng, cut)
            while rest and isinstance(rest[0].function, Geometric):
                view, rest = parts.plan(rest, View.whole(*view.shape), rng)
        except FrameTooSmall as error:
            raise DecodeError(f"{paths[0]}: {error}") from None
        if rest and isinstance(rest[0].function, ThreeCrop):
            return times, repr(rest[0].function.size)
        return times, view.shape
