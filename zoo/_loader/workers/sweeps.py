"""Keeps batches of a video's windows on one worker, whose decoder is already where they start.

Another worker would begin at the last keyframe, which is often many batches back.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import cycle
from typing import Any, NamedTuple, TypeVar

from zoo._clip.components import offers
from zoo._dataset.dataset import SOURCE_ROW, Dataset
from zoo._loader.workers.fetch import BatchTask
from zoo_kit import files, media

T = TypeVar("T")

_FRAMES_WORTH_A_SEEK = 500
"""Twice the usual longest gap between keyframes."""


class _Window(NamedTuple):
    source_row: int
    first: int
    stop: int


def with_continuations(tasks: Iterator[BatchTask], dataset: Any) -> Iterator[BatchTask]:
    """Set `continues_video` on the tasks."""
    if not isinstance(dataset, Dataset) or not _is_mostly_decoding_windows(dataset):
        yield from tasks
        return
    before: Sequence[int] = ()
    for task in tasks:
        yield replace(
            task,
            continues_video=bool(before) and _continues_video(dataset, before, task.indices[0]),
        )
        before = task.indices


def _is_mostly_decoding_windows(dataset: Dataset) -> bool:
    """Whether keeping a video on one worker pays: seeks are slow, and there is little other work."""
    if not dataset.has_windows:
        return False
    builder, pipeline = dataset.builder, dataset.builder.pipeline
    return (
        builder.finish_ignores_clips
        and not (pipeline.opener.seeks_quickly or pipeline.reference or builder.field_keys)
        and all(offers(step.function, "plan_view") for step in pipeline.steps)
    )


def _continues_video(dataset: Dataset, batch: Sequence[int], index: int) -> bool:
    rows = [dataset.rows[number % len(dataset.rows)] for number in (batch[0], batch[-1], index)]
    first, last, following = (_Window(row[SOURCE_ROW], *row["frame_range"]) for row in rows)
    return (
        first.source_row == last.source_row == following.source_row
        and last.first <= following.first <= last.stop
        and following.first - first.first < _FRAMES_WORTH_A_SEEK
        and media.is_a(files.name(str(rows[0]["path"])), media.VIDEO)
    )


def assigned(
    tasks: Iterator[BatchTask], workers: Sequence[T], in_flight: int
) -> Iterator[tuple[T, BatchTask]]:
    """Give tasks to workers in turn. A video stays with one while half of the workers have work."""
    others = math.ceil(len(workers) / 2) - 1
    longest = (in_flight - 1) // others if others else math.inf
    turns, worker, length = cycle(workers), workers[0], math.inf
    for task in tasks:
        if not task.continues_video or length >= longest:
            worker, length = next(turns), 0
        length += 1
        yield worker, task
