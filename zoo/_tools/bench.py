"""The measurements of `zoo bench`."""

import tempfile
import time
from collections import defaultdict
from itertools import cycle

import numpy as np
from torch.utils.data import Subset

from zoo._dataset.build import build
from zoo._dataset.dataset import Dataset
from zoo._dataset.request import Request
from zoo._loader.options import loader
from zoo._sample.fetch import Fetch
from zoo._tools.prepare.run import prepare
from zoo_core import ZooError

_ROWS_TIMED, _ROWS_PREPARED = 64, 4


def rows_to_time(loaded: Dataset) -> tuple[list[int], int]:
    """Some random rows that load, and how many others were tried and failed."""
    good, errors, deadline = [], [], time.monotonic() + 5
    for index in np.random.default_rng(0).permutation(len(loaded))[:_ROWS_TIMED].tolist():
        try:
            loaded.sample(index, Fetch(0))
            good.append(index)
        except ZooError as error:
            errors.append(error)
        if good and time.monotonic() > deadline:
            break
    if not good:
        raise errors[0]
    return good, len(errors)


def rate(loaded: Dataset, rows: list[int], workers: int, seconds: float) -> float:
    """Clips a second through the loader. The clock starts once every worker has delivered."""
    endless = Subset(loaded, np.resize(rows, 10**5).tolist())
    batches = iter(loader(endless, num_workers=workers, shuffle=False))
    for _ in range(2 * workers + 1):
        next(batches)
    start, count = time.perf_counter(), 0
    for count, _ in enumerate(batches, 1):
        if time.perf_counter() - start > seconds and count >= workers:
            break
    return count / (time.perf_counter() - start)


def stage_times(loaded: Dataset, rows: list[int], seconds: float) -> dict[str, float]:
    """The seconds that a sample spends in each stage, on one thread.

    Each row is loaded whole, and then its clips once more, a stage at a time.
    """
    loaded, rng = loaded.on_one_thread(), np.random.default_rng(0)
    builder, pipeline = loaded.builder, loaded.builder.pipeline
    spent: dict[str, float] = defaultdict(float)
    start = last = time.perf_counter()

    def lap(stage: str) -> None:
        nonlocal last
        now = time.perf_counter()
        spent[stage], last = spent[stage] + now - last, now

    for count, index in enumerate(cycle(rows)):
        if count >= len(rows[:_ROWS_PREPARED]) and last - start > seconds:
            break
        loaded.sample(index, Fetch(0))
        lap("all")
        row = loaded.rows[index % len(loaded.rows)]
        for path in builder.clip_files(row):
            with pipeline.opener.open(path) as video:
                lap("opening and indexing")
                planned = pipeline.plan(video, rng, builder.cut_of(row))
                frames = pipeline.read(video, planned)
            lap("decoding and scaling")
            clip = pipeline.transform(video, planned, frames, rng)
            lap("transforms")
            builder.output(clip)
            lap("normalising")
    spent["the rest"] = max(spent.pop("all") - sum(spent.values()), 0)
    return {stage: total / count for stage, total in spent.items()}


def gain_of_prepare(request: Request, seconds: float) -> float:
    """How many times as fast the first rows load from a real copy of them."""
    request = request.with_common(limit=min(_ROWS_PREPARED, request.common.limit or _ROWS_PREPARED))
    local = request.with_common(storage_options=None, cache_dir=None, reader=None)
    with tempfile.TemporaryDirectory() as folder:
        copy = prepare(request, request.root, folder, whole_tables=True)
        both = (build(x).on_one_thread() for x in (request, local.at(copy.root)))
        before, after = (rate(x, rows_to_time(x)[0], 0, seconds / 2) for x in both)
    return after / before
