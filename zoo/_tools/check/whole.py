"""Reads a video, or the files of a row's fields, from start to end."""

from dataclasses import replace
from typing import Any

import numpy as np

from zoo._clip.plan import ClipPlan, row_frames
from zoo._clip.video import Video, decode_all, in_chunks
from zoo._dataset.loaded import Loaded
from zoo._dataset.recipe import Row
from zoo._sample.following import FieldKind, files_of, kind_of
from zoo_core import View
from zoo_kit.readers import beat

_DRAWS = 4


def read_field_files(loaded: Loaded, row: dict[str, Any], video: Video, read: set[str]) -> None:
    """Every frame of each second video and mask, unless an earlier row had it `read`."""
    builder, info = loaded.builder, video.info
    whole = ClipPlan(
        video.path, info, np.arange(0), View.whole(info.height, info.width).cropped(0, 0, 1, 1)
    )
    # A second video must reach as far as any draw may. A fixed clip needs only its own frames.
    cut, draws = builder.cut_of(row), map(np.random.default_rng, range(_DRAWS))
    ends = {int(builder.pipeline.plan(video, rng, cut).plan.indices.max()) for rng in draws}
    last = ends.pop() if len(ends) == 1 else row_frames(video.path, info, cut)[-1]
    with builder.source_of(row) as source:
        source.lend_to(cells := Row(row))
        for each in loaded.field_files.fields:
            for name in files_of(each, row[each.column]):
                path = source.locate(each.column, name)
                is_new = path not in read
                read.add(path)
                if kind_of(each) is FieldKind.FRAMES:
                    each(cells, replace(whole, indices=np.array([last])))
                    if is_new:
                        decode_all(source.open(path))
                elif kind_of(each) is FieldKind.MASK and is_new:
                    for indices in in_chunks(info.num_frames, (info.height, info.width)):
                        each(cells, replace(whole, indices=np.array(indices)))
                        beat()
