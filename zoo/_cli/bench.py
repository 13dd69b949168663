"""`zoo bench`."""

import os
import sys
import warnings
from unittest.mock import patch

import torch

from zoo._cli.terminal import say, table
from zoo._dataset.build import build
from zoo._dataset.dataset import Dataset
from zoo._dataset.request import Request
from zoo._tools import bench
from zoo_core import ZooError, ZooWarning
from zoo_core._registry import installed
from zoo_kit import check
from zoo_kit._cores import cores

_WORTH_PREPARING = 1.5


# A few rows are loaded again and again, and a kept reader would make those seem quicker than the rest.
@patch.dict(os.environ, ZOO_KEPT_READER_BYTES="0")
def run(request: Request, seconds: float) -> None:
    check.positive("--seconds", seconds)
    loaded = build(request)
    warnings.simplefilter("ignore", ZooWarning)  # Loading again would repeat them.
    torch.set_num_threads(1)
    rows, failed = bench.rows_to_time(loaded)
    if failed:
        print(f"skipping {failed} bad rows; `zoo check` lists them all", file=sys.stderr)

    counts = sorted({0, 1, min(2, cores()), cores()})
    lines = [["reader", *(f"{n} workers" for n in counts)]]
    by_name = [entry.name for entry in installed().of_kind("readers") if not entry.extensions]
    for reader in [request.common.reader] if request.common.reader else [None, *by_name]:
        print(f"measuring {reader or 'the default reader'}", file=sys.stderr)
        try:
            chosen = build(request.with_common(reader=reader))
            rates = [f"{bench.rate(chosen, rows, count, seconds):.1f}" for count in counts]
        except ZooError:
            rates = ["refuses these files"] + [""] * (len(counts) - 1)
        lines.append([reader or f"{_default_reader(loaded, rows[0])} (default)", *rates])
    table("Clips a second, by reader and by workers", lines)

    stages = bench.stage_times(loaded, rows, seconds)
    total = sum(stages.values())
    shares = [(stage, f"{x * 1e3:.1f} ms", f"{x / total:.0%}") for stage, x in stages.items()]
    table(f"Where the time goes: {total * 1e3:.1f} ms a clip on one thread", shares)
    is_a_copy = loaded.builder.pipeline.opener.prepared
    say("This is a prepared copy already." if is_a_copy else _advice(request, seconds))


def _default_reader(loaded: Dataset, index: int) -> str:
    opener, path = loaded.builder.pipeline.opener, loaded.rows[index % len(loaded.rows)]["path"]
    with opener.access():
        return opener.reader_for(path).name if path else "none"


def _advice(request: Request, seconds: float) -> str:
    print("preparing a few clips", file=sys.stderr)
    try:
        gain = bench.gain_of_prepare(request, seconds)
    except ZooError as error:
        return f"prepare would not help: {error}"
    found = f"on the first rows, a prepared copy loads {gain:.1f} times as fast"
    if gain < _WORTH_PREPARING:
        return f"prepare would not help much: {found}."
    return f"prepare would help: {found}. Run `zoo prepare` with --out DIR and the same options."
