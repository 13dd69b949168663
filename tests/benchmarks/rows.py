"""Large tables: the time to load them from CSV, and how a worker's private memory grows.

python -m tests.benchmarks.rows
"""

import tempfile
import time
from pathlib import Path

import numpy as np
import torch

import zoo
from tests.benchmarks import measure
from tests.support import encode, pattern

READ = 10_000
WORDS = [
    "a",
    "red",
    "fox",
    "trots",
    "across",
    "the",
    "frozen",
    "lake",
    "at",
    "dawn",
    "while",
    "snow",
    "falls,",
    "slowly",
    "and",
    "in",
    "silence",
]


def private_megabytes():
    lines = Path("/proc/self/smaps_rollup").read_text().splitlines()
    return sum(int(line.split()[1]) for line in lines if line.startswith("Private_")) / 1024


class Reading(torch.utils.data.Dataset):
    """Its one item is the growth of the worker while it loads samples from all over the table."""

    def __init__(self, dataset):
        self.dataset = dataset

    def __len__(self):
        return 1

    def __getitem__(self, _):
        for index in range(50):
            self.dataset[index]
        before = private_megabytes()
        for index in np.random.default_rng(0).integers(len(self.dataset), size=READ):
            self.dataset[index]
        return private_megabytes() - before


def main():
    results = []
    for count in (100_000, 1_000_000):
        with tempfile.TemporaryDirectory() as folder:
            encode(Path(folder, "clip.mp4"), pattern(2, 16, 16))
            with open(Path(folder, "metadata.csv"), "w") as file:
                file.write("video,caption\n")
                for n in range(count):
                    file.write(f'clip.mp4,"{n} {" ".join(WORDS[n % 5 :] + WORDS[: n % 13])}"\n')
            zoo.load  # noqa: B018 (imports are not counted)
            start = time.perf_counter()
            dataset = zoo.load("t2v", folder, missing="unchecked", num_frames=1, size=16)
            seconds = time.perf_counter() - start
            loaders = (
                torch.utils.data.DataLoader(
                    Reading(dataset), None, num_workers=1, multiprocessing_context=way
                )
                for way in ("fork", "spawn")
            )
            results.append(
                [f"{value:.1f}" for value in (seconds, *(next(iter(x)) for x in loaders))]
            )
    print(measure.hardware(), "\n")
    names = ["loading, s", "a forked worker's growth, MB", "a spawned worker's growth, MB"]
    measure.print_table(["", "100,000 rows", "1,000,000 rows"], zip(names, *results))


if __name__ == "__main__":
    main()
