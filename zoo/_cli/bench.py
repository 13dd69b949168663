"""`zoo bench`: measures each reader's speed, each stage's time, and the gain from `prepare`."""

import os
import sys
import tempfile
import time
import warnings
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import cycle

import numpy as np
import torch
from torch.utils.data import Subset

import zoo
from zoo._cli.terminal import say, table
from zoo._dataset.dataset import Dataset
from zoo._dataset.load import build
from zoo._request.request import Request
from zoo._sample.fetch import Fetch
from zoo._stored.prepared.prepare import Result
from zoo._stored.prepared.videos import CopyOpener
from zoo_core import OptionError, ZooError, ZooWarning
from zoo_core._registry import installed
from zoo_kit import check
from zoo_kit._process import cores

_ROWS_TIMED = 64
_ROWS_PREPARED = 4
_SECONDS_TO_FIND_ROWS = 5
_SECONDS_FOR_A_ROUGH_GAIN = 0.5
_GAIN_WORTH_PREPARING = 1.5
_READER_CACHE = "ZOO_KEPT_READER_BYTES"


def run(request: Request, seconds: float) -> None:
    check.positive("--seconds", seconds)
    torch.set_num_threads(1)
    dataset = build(request)
    if not dataset.builder.media:
        raise OptionError(f"zoo bench measures decoding, and {dataset.name} holds no media")
    # The dataset is loaded again for each reader, which would repeat its warnings.
    with _without_cached_readers(), warnings.catch_warnings(action="ignore", category=ZooWarning):
        rows, failed = _rows_to_time(dataset)
        if failed:
            print(f"skipping {failed} bad rows; `zoo check` lists them all", file=sys.stderr)
        rates = _rates_by_reader(request, dataset, rows, seconds)
        table("Clips a second, by reader and by workers", rates)

        stages = _stage_times(dataset, rows, seconds)
        total = sum(stages.values())
        shares = [(stage, f"{x * 1e3:.1f} ms", f"{x / total:.0%}") for stage, x in stages.items()]
        table(f"Where the time goes: {total * 1e3:.1f} ms a clip on one thread", shares)

        if isinstance(dataset.builder.pipeline.opener, CopyOpener):
            say("This is a prepared copy already.")
        else:
            say(_advice(request, seconds))


@contextmanager
def _without_cached_readers() -> Iterator[None]:
    """The same few rows are loaded repeatedly, and cached readers would make them seem too fast.

    An environment variable is used because it also reaches the workers.
    """
    before = os.environ.get(_READER_CACHE)
    os.environ[_READER_CACHE] = "0"
    try:
        yield
    finally:
        if before is None:
            del os.environ[_READER_CACHE]
        else:
            os.environ[_READER_CACHE] = before


def _rows_to_time(dataset: Dataset) -> tuple[list[int], int]:
    """Some random rows that load, and how many others were tried and failed."""
    good, errors = [], []
    deadline = time.monotonic() + _SECONDS_TO_FIND_ROWS
    for index in np.random.default_rng(0).permutation(len(dataset))[:_ROWS_TIMED].tolist():
        try:
            dataset.sample(index, Fetch(0))
            good.append(index)
        except ZooError as error:
            errors.append(error)
        if good and time.monotonic() > deadline:
            break
    if not good:
        raise errors[0]
    return good, len(errors)


def _rates_by_reader(
    request: Request, dataset: Dataset, rows: list[int], seconds: float
) -> list[list[str]]:
    """A table with a line for each reader and a column for each number of workers."""
    readers = [request.common.reader]
    if request.common.reader is None:
        readers += [entry.name for entry in installed().of_kind("readers") if not entry.extensions]
    counts = sorted({0, 1, min(2, cores()), cores()})
    lines = [["reader", *(f"{count} workers" for count in counts)]]
    for reader in readers:
        print(f"measuring {reader or 'the default reader'}", file=sys.stderr)
        try:
            chosen = build(request.with_common(reader=reader))
            rates = [f"{_rate(chosen, rows, count, seconds):.1f}" for count in counts]
        except ZooError:
            rates = ["refuses these files"] + [""] * (len(counts) - 1)
        lines.append([reader or f"{_default_reader(dataset, rows[0])} (default)", *rates])
    return lines


def _default_reader(dataset: Dataset, index: int) -> str:
    opener = dataset.builder.pipeline.opener
    path = dataset.rows[index % len(dataset.rows)]["path"]
    with opener.access():
        return opener.reader_for(path).name if path else "none"


def _rate(dataset: Dataset, rows: list[int], workers: int, seconds: float) -> float:
    """Clips a second through the loader. The clock starts once every worker has delivered."""
    endless = Subset(dataset, np.resize(rows, 10**5).tolist())
    batches = iter(zoo.loader(endless, num_workers=workers, shuffle=False))
    for _ in range(2 * workers + 1):
        next(batches)
    start, count = time.perf_counter(), 0
    for count, _ in enumerate(batches, 1):
        if time.perf_counter() - start > seconds and count >= workers:
            break
    return count / (time.perf_counter() - start)


def _stage_times(dataset: Dataset, rows: list[int], seconds: float) -> dict[str, float]:
    """The seconds that a sample spends in each stage, on one thread.

    Each row is loaded whole, and then its clips once more, a stage at a time.
    """
    dataset, rng = dataset.on_one_thread(), np.random.default_rng(0)
    builder, pipeline = dataset.builder, dataset.builder.pipeline
    spent: dict[str, float] = defaultdict(float)
    start = last = time.perf_counter()

    def lap(stage: str) -> None:
        nonlocal last
        now = time.perf_counter()
        spent[stage] += now - last
        last = now

    for count, index in enumerate(cycle(rows)):
        if count >= len(rows[:_ROWS_PREPARED]) and last - start > seconds:
            break
        dataset.sample(index, Fetch(0))
        lap("all")
        row = dataset.rows[index % len(dataset.rows)]
        for path in builder.clip_files(row):
            with pipeline.opener.open(path) as video:
                lap("opening and indexing")
                planned = pipeline.plan(video, rng, builder.cut_of(row))
                frames = pipeline.read(video, planned)
            lap("decoding and scaling")
            clip = pipeline.transform(video, planned, frames, rng)
            lap("transforms")
            for part in clip.named.values() or [clip]:
                builder.output(part)
            lap("normalising")
    spent["the rest"] = max(spent.pop("all") - sum(spent.values()), 0)
    return {stage: total / count for stage, total in spent.items()}


def _advice(request: Request, seconds: float) -> str:
    print("preparing a few clips", file=sys.stderr)
    try:
        with tempfile.TemporaryDirectory() as folder:
            copy = zoo.prepare(_first_rows(request), request.root, folder, whole_tables=True)
            gain = _gain(request, copy.root, seconds)
    except ZooError as error:
        return f"prepare would not help: {error}"
    found = f"on the first rows, a prepared copy loads {gain:.1f} times as fast"
    if gain < _GAIN_WORTH_PREPARING:
        return f"prepare would not help much: {found}."
    return f"prepare would help: {found}. Run `zoo prepare` with --out DIR and the same options."


def size_and_gain(request: Request, copy: Result) -> str:
    """The line with which `zoo prepare` sums up its copy."""
    size = f"The copy takes {copy.size / 1e6:,.1f} MB"
    with _without_cached_readers(), warnings.catch_warnings(action="ignore", category=ZooWarning):
        try:
            gain = _gain(request, copy.root, _SECONDS_FOR_A_ROUGH_GAIN)
        except ZooError as error:
            return f"{size}. Its gain could not be measured: {error}"
    return f"{size}, and its first rows load about {gain:.1f} times as fast as the source's."


def _first_rows(request: Request) -> Request:
    return request.with_common(limit=min(_ROWS_PREPARED, request.common.limit or _ROWS_PREPARED))


def _gain(request: Request, copy: str, seconds: float) -> float:
    """Measure how many times as fast the first rows load from a copy, on one thread."""

    def rate(request: Request) -> float:
        dataset = build(request).on_one_thread()
        rows, _ = _rows_to_time(dataset)
        return _rate(dataset, rows, 0, seconds / 2)

    source = _first_rows(request)
    local = source.with_common(storage_options=None, cache_dir=None, reader=None)
    return rate(local.at(copy)) / rate(source)
