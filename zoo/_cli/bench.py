"""`zoo bench`."""

import sys
import tempfile
import time
import warnings
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch

from zoo._cli.arguments import parse_options
from zoo._cli.terminal import say, table
from zoo._cores import cores
from zoo._dataset import ClipDataset
from zoo._load import load
from zoo._loader.batches import loader
from zoo._opener import Opener
from zoo._output import Output
from zoo._prepare.run import prepare
from zoo._video import Video
from zoo_core import ZooError, ZooWarning
from zoo_core import _options as check
from zoo_core._registry import installed

_ROWS_TIMED, _ROWS_PREPARED, _WORTH_PREPARING = 64, 4, 1.5
_STAGES = {
    "opening and indexing": (Opener, "open"),
    "decoding and scaling": (Video, "_read_view"),
    "decoding at full size": (Video, "read"),
    "normalising": (Output, "__call__"),
}


def run(name: str, root: str, words: Sequence[str], seconds: float) -> None:
    check.positive("--seconds", seconds)
    options = parse_options(name, words)
    dataset = load(name, root, **options)
    warnings.simplefilter("ignore", ZooWarning)  # That load has given them.
    torch.set_num_threads(1)
    order = np.random.default_rng(0).permutation(len(dataset))[:_ROWS_TIMED].tolist()
    order = _those_that_load(dataset, order)

    counts = sorted({0, 1, min(2, cores()), cores()})
    rows = []
    for reader in [options["reader"]] if options.get("reader") else [None, *_readers_by_name()]:
        print(f"measuring {reader or 'the default reader'}", file=sys.stderr)
        try:
            chosen = load(name, root, **{**options, "reader": reader})
            rates = [f"{_rate(chosen, order, count, seconds):.1f}" for count in counts]
        except ZooError:
            rates = ["refuses these files"] + [""] * (len(counts) - 1)
        rows.append([reader or f"{_default_reader(dataset, order[0])} (default)", *rates])
    table(
        "Clips a second, by reader and by workers",
        [["reader", *(f"{n} workers" for n in counts)], *rows],
    )

    with _timed_stages() as stages:
        each, count = _time(dataset._on_one_thread(), order, seconds)
    shares = {stage: spent / count for stage, spent in stages.items()}
    shares["transforms and the rest"] = max(each - sum(shares.values()), 0)
    table(
        f"Where the time goes: {each * 1e3:.1f} ms a clip on one thread",
        [
            (stage, f"{spent * 1e3:.1f} ms", f"{spent / each:.0%}")
            for stage, spent in shares.items()
        ],
    )
    say(_advice(dataset, root, options, seconds))


def _those_that_load(dataset: ClipDataset, order: list[int]) -> list[int]:
    good, errors, deadline = [], [], time.monotonic() + 5
    for index in order:
        try:
            dataset[index]
            good.append(index)
        except ZooError as error:
            errors.append(error)
        if good and time.monotonic() > deadline:
            break
    if not good:
        raise errors[0]
    if errors:
        print(f"skipping {len(errors)} bad rows; `zoo check` lists them all", file=sys.stderr)
    return good


def _readers_by_name() -> list[str]:
    return [entry.name for entry in installed().of_kind("readers") if not entry.extensions]


def _default_reader(dataset: ClipDataset, index: int) -> str:
    opener, path = dataset._maker.pipeline.opener, dataset._rows[index % len(dataset._rows)]["path"]
    with opener.access():
        return opener._choose(path).name if path else "none"


def _rate(dataset: ClipDataset, order: list[int], workers: int, seconds: float) -> float:
    """End to end. The clock starts once every worker has delivered."""
    endless = torch.utils.data.Subset(dataset, np.resize(order, 10**5).tolist())
    batches = iter(loader(endless, num_workers=workers, shuffle=False))
    for _ in range(2 * workers + 1):
        next(batches)
    start, count = time.perf_counter(), 0
    for count, _ in enumerate(batches, 1):
        if time.perf_counter() - start > seconds and count >= workers:
            break
    return count / (time.perf_counter() - start)


def _time(dataset: ClipDataset, order: list[int], seconds: float) -> tuple[float, int]:
    """The seconds for a sample, and how many were loaded."""
    start, count = time.perf_counter(), 0
    while count < min(len(order), _ROWS_PREPARED) or time.perf_counter() - start < seconds:
        dataset[order[count % len(order)]]
        count += 1
    return (time.perf_counter() - start) / count, count


@contextmanager
def _timed_stages() -> Iterator[Counter[str]]:
    """Times the pipeline's own methods from outside, so that training pays nothing for it."""
    spent: Any = Counter()
    inside = False

    def timed(stage: str, method: Callable[..., Any]) -> Callable[..., Any]:
        def call(*arguments: Any, **options: Any) -> Any:
            nonlocal inside
            outermost, inside, start = not inside, True, time.perf_counter()
            try:
                return method(*arguments, **options)
            finally:
                if outermost:
                    spent[stage] += time.perf_counter() - start
                    inside = False

        return call

    originals = {stage: getattr(*place) for stage, place in _STAGES.items()}
    for stage, place in _STAGES.items():
        setattr(*place, timed(stage, originals[stage]))
    try:
        yield spent
    finally:
        for stage, place in _STAGES.items():
            setattr(*place, originals[stage])


def _advice(dataset: ClipDataset, root: str, options: dict[str, Any], seconds: float) -> str:
    """Measured on a real copy of the first rows."""
    if dataset.root != dataset._maker.root:
        return "This is a prepared copy already."
    print("preparing a few clips", file=sys.stderr)
    options = {**options, "limit": min(_ROWS_PREPARED, options.get("limit") or _ROWS_PREPARED)}
    local = {
        key: value
        for key, value in options.items()
        if key not in ("storage_options", "cache_dir", "reader")
    }
    try:
        with tempfile.TemporaryDirectory() as folder:
            prepare(dataset.name, root, folder, **options)
            source = load(dataset.name, root, **options)
            order = _those_that_load(source, list(range(len(source._rows))))
            before, _ = _time(source._on_one_thread(), order, seconds / 2)
            copy = load(dataset.name, folder, **local)
            after, _ = _time(copy._on_one_thread(), list(range(len(copy._rows))), seconds / 2)
    except ZooError as error:
        return f"prepare would not help: {error}"
    found = f"on the first rows, a prepared copy loads {before / after:.1f} times as fast"
    if before / after < _WORTH_PREPARING:
        return f"prepare would not help much: {found}."
    return f"prepare would help: {found}. Run `zoo prepare {dataset.name} ROOT --out DIR` with the same options."
