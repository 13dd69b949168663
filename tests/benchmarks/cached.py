"""`zoo.cache`: a run beside a plain pass, its samples beside `torch.load`, and its growth with rows.

python -m tests.benchmarks.cached MEDIA [--only WORDS]
"""

import argparse
import os
import re
import shutil
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
import torch

import zoo
from tests.benchmarks import measure
from tests.benchmarks.rows import WORDS, Reading
from tests.support import encode, pattern

TRIVIAL = {"corner": lambda video: video[:, :, 0, 0, :8]}
_opened = []


def linked(folder, clips, count):
    folder.mkdir()
    for number in range(count):
        (folder / f"{number:06}.mp4").symlink_to(clips[number % len(clips)].resolve())
    return folder


def timed(function):
    start = time.perf_counter()
    result = function()
    return time.perf_counter() - start, result


def first_run(media, scratch):
    """Wall time, as workers do the decoding."""
    root = linked(scratch / "clips", sorted((media / "kinetics").glob("*.mp4")), 28)
    dataset, rows = zoo.load("clips", root, seed=0, augment=False), []
    for workers in (0, 2):
        options = {"batch_size": 4, "num_workers": workers}

        def plain(_, options=options):
            for batch in zoo.loader(dataset, **options):
                TRIVIAL["corner"](batch["video"])

        def cached(_, options=options):
            shutil.rmtree(scratch / "first", ignore_errors=True)
            zoo.cache(dataset, TRIVIAL, scratch / "first", progress=False, **options)

        times = measure.interleaved({"plain": plain, "cached": cached}, 5, time.perf_counter)
        rows.append([workers, measure.shown(times["cached"], times["plain"])])
    measure.print_table(["workers", "a first run, in plain passes"], rows)


def captions(folder, count):
    folder.mkdir()
    encode(folder / "clip.mp4", pattern(2, 16, 16))
    texts = [f"{n} {' '.join(WORDS[n % 5 :])}" for n in range(count)]
    pd.DataFrame({"video": "clip.mp4", "caption": texts}).to_csv(
        folder / "metadata.csv", index=False
    )
    return zoo.load("t2v", folder, missing="unchecked")


def samples(_, scratch):
    dataset, rows = captions(scratch / "few", 200), []
    for shape in ((512,), (4, 16, 32, 32), (16, 21, 60, 104)):
        function = {
            "latent": lambda caption, shape=shape: torch.randn(len(caption), *shape).bfloat16()
        }
        out = scratch / f"samples{len(rows)}"
        cached = zoo.cache(dataset, function, out, progress=False)
        for number, sample in enumerate(cached):
            torch.save(sample, scratch / f"{number}.pth")
        order = np.random.default_rng(0).permutation(len(cached)).tolist()

        def ours(_, cached=cached, order=order):
            for number in order:
                cached[number]

        def theirs(_, order=order):
            for number in order:
                torch.load(scratch / f"{number}.pth")

        times = measure.interleaved({"zoo": ours, "torch.load": theirs}, 9)
        each = np.median(times["zoo"]) / len(order) * 1e3
        largest = max(x.stat().st_size for x in out.glob("shards/*")) / 2**20
        ratio = measure.shown(times["torch.load"], times["zoo"])
        rows.append([shape, f"{each:.2f}", ratio, f"{largest:.1f}"])
    measure.print_table(["bfloat16", "zoo, ms", "torch.load", "largest shard, MiB"], rows)


def second_run(_, scratch):
    """Each file has 100 rows, which are windows of one frame."""
    clip, rows = encode(scratch / "tiny.mp4", pattern(100, 16, 16)), []
    sys.addaudithook(lambda event, arguments: event == "zoo.open" and _opened.append(arguments[0]))
    for count in (10_000, 100_000):
        root = linked(scratch / f"windows{count}", [clip], count // 100)
        dataset = zoo.load(
            "t2v",
            root,
            metadata=pd.DataFrame({"path": os.listdir(root), "caption": "x"}),
            window_frames=1,
            num_frames=1,
            size=16,
        )

        def run(dataset=dataset, out=scratch / f"out{count}"):
            return zoo.cache(dataset, TRIVIAL, out, batch_size=50, num_workers=2, progress=False)

        first, _ = timed(run)
        _opened.clear()
        second, _ = timed(run)
        videos = len({path for path in _opened if path.endswith(".mp4")})
        rows.append([f"{count:,}", f"{first:.1f}", f"{second:.1f}", videos])
    measure.print_table(["rows", "first run, s", "second run, s", "videos that it opens"], rows)


def many_rows(_, scratch):
    function = {"text": lambda caption: torch.zeros(len(caption), 16)}
    rows = []
    for count in (100_000, 1_000_000):
        source, out = captions(scratch / f"captions{count}", count), scratch / f"many{count}"
        writing, _ = timed(
            lambda x=source, y=out: zoo.cache(x, function, y, batch_size=256, progress=False)
        )
        loading, cached = timed(lambda out=out: zoo.load("cache", out))
        loaders = (
            torch.utils.data.DataLoader(
                Reading(cached), None, num_workers=1, multiprocessing_context=way
            )
            for way in ("fork", "spawn")
        )
        figures = writing, loading, *(next(iter(loader)) for loader in loaders)
        rows.append([f"{count:,}", *(f"{x:.1f}" for x in figures)])
    header = [
        "rows",
        "first run, s",
        "loading, s",
        "a forked worker's growth, MB",
        "a spawned one's",
    ]
    measure.print_table(header, rows)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    measure.media(parser)
    parser.add_argument("--only", default="", help="the parts whose name matches this pattern")
    arguments = parser.parse_args()
    torch.set_num_threads(1)
    print(measure.hardware(), "\n")
    for part in (first_run, samples, second_run, many_rows):
        if re.search(arguments.only, part.__name__):
            with tempfile.TemporaryDirectory() as scratch:
                os.environ["XDG_CACHE_HOME"] = f"{scratch}/cache"
                part(arguments.media, Path(scratch))


if __name__ == "__main__":
    main()
