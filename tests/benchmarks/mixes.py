"""A mix of three large tables: the time to its first batch, its memory, and the size of a state.

python -m tests.benchmarks.mixes [ROWS ...]
"""

import io
import json
import resource
import sys
import tempfile
import time
from itertools import islice
from pathlib import Path

import numpy as np
import pandas as pd
import torch

import zoo
from tests.benchmarks import measure
from tests.benchmarks.rows import private_megabytes
from tests.support import encode, pattern, python

SHARES, WEIGHTS = {"a": 0.6, "b": 0.3, "c": 0.1}, {"a": 1, "b": 1, "c": 2}
BATCH, STEPS = 100, 100


def with_memory(samples):
    return private_megabytes()


def write_tables(folder, count):
    encode(folder / "clip.mp4", pattern(2, 16, 16))
    for name, share in SHARES.items():
        numbers = pd.Series(np.arange(round(count * share)))
        captions = "a red fox trots across the frozen lake at dawn, take " + numbers.astype(str)
        table = {"video": "clip.mp4", "caption": captions, "score": numbers % 10 + 1}
        pd.DataFrame(table).to_parquet(folder / f"{name}.parquet")


def measured(folder):
    """In a process of its own, so that the peak of memory is its own."""
    found, options = {}, {"missing": "unchecked", "num_frames": 1, "size": 16, "keep": ["score"]}
    zoo.load, zoo.loader  # noqa: B018 (imports are not counted)
    start = time.perf_counter()
    sources = {x: zoo.load("t2v", folder, metadata=f"{x}.parquet", **options) for x in SHARES}
    found["loading the tables, s"] = time.perf_counter() - start

    def batches(title, size=BATCH, state=None, **options):
        start = time.perf_counter()
        mixed = zoo.mix(sources, WEIGHTS)
        loader = zoo.loader(mixed, size, num_workers=1, collate_fn=with_memory, seed=0, **options)
        if state:
            loader.load_state_dict(state)
        next(running := iter(loader))
        found[title] = time.perf_counter() - start
        return loader, running

    for method in ("spawn", "fork"):
        title = f"from there to the first batch, {method}, s"
        loader, running = batches(title, multiprocessing_context=method)
        first, *_, last = islice(running, STEPS)
        found[f"a worker's growth, {method}, MB"] = last - first
        running.close()  # What this frees later would count as the next worker's own.
    start, state = time.perf_counter(), loader.state_dict()
    found["the first state, s"] = time.perf_counter() - start
    batches("to the first batch with weights, s", weights="score")
    batches("to the first batch with balance, s", balance="score")
    loader, running = batches("to resume on other ranks, s", 7, state, rank=0, world_size=8)
    torch.save(loader.state_dict(), file := io.BytesIO())
    found["a state after that, kB"] = file.tell() / 1000
    found["peak memory, GB"] = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
    return found


def main():
    counts, results = list(map(int, sys.argv[1:])) or [10**6, 10**7], []
    for count in counts:
        with tempfile.TemporaryDirectory() as folder:
            write_tables(Path(folder), count)
            code = f"from {__spec__.name} import *; print(json.dumps(measured({folder!r})))"
            results.append(json.loads(python("-c", code, check=True, timeout=1800).stdout))
    print(measure.hardware(), "\n")
    rows = ([title, *(f"{x[title]:.1f}" for x in results)] for title in results[0])
    measure.print_table(["", *(f"{count:,} rows" for count in counts)], rows)


if __name__ == "__main__":
    main()
