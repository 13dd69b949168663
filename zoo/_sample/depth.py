"""Loads depth: a clip whose pixels are measurements, which only crops, scalings and flips may move."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from numpy.random import Generator
from numpy.typing import NDArray

from zoo._clip.picture import EXACT
from zoo._clip.pipeline import Clip, Pipeline
from zoo._clip.plan import WHOLE, Cut
from zoo._clip.prepared import is_encoded
from zoo._clip.video import Video
from zoo._rows.cells import FileColumns
from zoo._rows.rows import Rows
from zoo._sample.following import nearest_pixels, plans_of
from zoo_core import MetadataError

Distances = Callable[[NDArray[Any], int], NDArray[Any]]


def depth_videos(
    rows: Rows, columns: FileColumns, depth: Mapping[str, Distances | None]
) -> set[str]:
    """The videos whose values a prepared copy would lose, if it encoded them."""
    names = tuple(x for x in columns.names if depth.get(x) and not _skips_8_bit(depth[x]))
    return set(filter(is_encoded, replace(columns, names=names).named(rows).paths))


def _skips_8_bit(distances: object) -> bool:
    return getattr(distances, "skips_8_bit", False)


@dataclass(frozen=True, kw_only=True)
class DepthPipeline(Pipeline):
    distances: Distances

    @classmethod
    def of(cls, pipeline: Pipeline, distances: Distances) -> "DepthPipeline":
        if not _skips_8_bit(distances):
            opener = replace(pipeline.opener, reader=None, picture=EXACT)
            pipeline = replace(pipeline, opener=opener)
        return cls(**vars(pipeline), distances=distances)

    def load_from(self, video: Video, rng: Generator, cut: Cut = WHOLE) -> Clip:
        if _skips_8_bit(self.distances) and not getattr(video, "is_deep", False):
            return super().load_from(video, rng, cut)
        # The steps run on blank frames, so that they make the same draws as for a colour camera.
        planned = self.plan(video, rng, cut)
        count = planned.plan.indices.shape[-1]
        blank = [torch.zeros(count, 3, *view.shape, dtype=torch.uint8) for view in planned.views]
        clip = self.transform(video, planned, blank, rng)

        wanted = np.unique(planned.plan.indices)
        levels, bits = video.read_levels(wanted)
        views = []
        for plan in plans_of(clip, self):
            frames = levels[wanted.searchsorted(plan.indices)]
            frames = nearest_pixels(frames, plan.view, video.info)
            try:
                frames = self.distances(frames, bits)
            except ValueError as error:
                raise MetadataError(f"{video.path}: {error}") from None
            views.append(torch.from_numpy(frames.astype(np.float32))[:, None])
        return replace(clip, views=views, final=True, is_depth=True)
