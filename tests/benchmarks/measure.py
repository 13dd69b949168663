"""Timing on a noisy machine: in one run, interleaved, after a warm-up, as medians."""

import os
import platform
import statistics
import time
from pathlib import Path

import torch


def as_in_a_large_dataset():
    """One thread, and no reader kept: the few files here come again far sooner than real ones."""
    torch.set_num_threads(1)
    os.environ["ZOO_KEPT_READER_BYTES"] = "0"


def interleaved(ways, rounds, clock=time.process_time, check=None):
    """The seconds of each way in each round.

    A way is called with the round's number. One that gives a float has timed itself. `check` is
    handed each way's name and result from the warm-up.
    """
    times = {name: [] for name in ways}
    for name, way in ways.items():
        result = way(0)
        if check:
            check(name, result)
    for number in range(rounds):
        names = list(ways)
        for name in names[number % len(names) :] + names[: number % len(names)]:
            start = clock()
            result = ways[name](number)
            times[name].append(result if isinstance(result, float) else clock() - start)
            del result
    return times


def ratio(times, ours):
    """The median over the rounds of `times / ours`, and half of its interquartile range."""
    ratios = [a / b for a, b in zip(times, ours)]
    low, middle, high = statistics.quantiles(ratios, method="inclusive")
    return middle, (high - low) / 2


def shown(times, ours):
    return "{:.2f} ± {:.2f}".format(*ratio(times, ours))


def print_table(header, rows):
    print("| " + " | ".join(header) + " |\n|" + "---|" * len(header))
    for row in rows:
        print("| " + " | ".join(map(str, row)) + " |")
    print(flush=True)


def hardware():
    info = Path("/proc/cpuinfo")
    lines = info.read_text().splitlines() if info.exists() else []
    names = [line.partition(":")[2].strip() for line in lines if line.startswith("model name")]
    return f"{names[0] if names else platform.processor()}, {os.cpu_count()} cores"


def media(parser):
    """Adds the argument that names the folder of real clips."""
    default = os.environ.get("ZOO_REAL_MEDIA")
    parser.add_argument("media", type=Path, nargs="?" if default else None, default=default)
