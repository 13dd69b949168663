"""This checkout's time as a multiple of another's, such as the last release's.

    python -m tests.benchmarks.against OTHER_CHECKOUT MEDIA

Each runs in a process of its own, and the two take turns at every clip.
"""

import argparse
import ast
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from tests.benchmarks import measure

SERVER = """
import sys, time, torch, zoo
from pathlib import Path
from tests.benchmarks import workloads

torch.set_num_threads(1)
media, scratch = map(Path, sys.argv[1:])
datasets = workloads.datasets(media, scratch)
copy = zoo.prepare("kinetics400", scratch / "kinetics", scratch / "copy")
datasets["Kinetics, prepared"] = workloads.load("kinetics400", copy)
print({name: len(dataset) for name, dataset in datasets.items()}, flush=True)
for line in sys.stdin:
    name, index = line.split("\\t")
    start = time.process_time()
    datasets[name][int(index)]
    print(time.process_time() - start, flush=True)
"""


def inside(checkout):
    path = os.pathsep.join(str(checkout / folder) for folder in (".", "core", "plugins"))
    return {
        "cwd": checkout,
        "env": {**os.environ, "PYTHONPATH": path, "ZOO_KEPT_READER_BYTES": "0"},
        "text": True,
    }


def clip_time(server, name, index):
    print(name, index, sep="\t", file=server.stdin, flush=True)
    return float(server.stdout.readline())


def command_time(checkout, *arguments):
    start = time.perf_counter()
    subprocess.run(
        [sys.executable, *arguments], capture_output=True, check=True, **inside(checkout)
    )
    return time.perf_counter() - start


def row(title, times):
    milliseconds = f"{statistics.median(times['this']) * 1e3:.1f}"
    return [title, milliseconds, measure.shown(times["this"], times["other"])]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("other", type=Path)
    measure.media(parser)
    parser.add_argument("--rounds", type=int, default=5)
    arguments = parser.parse_args()
    checkouts = {"this": Path(__file__).parents[2], "other": arguments.other.resolve()}
    pipes, rows = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}, []
    with tempfile.TemporaryDirectory() as scratch:
        servers = {}
        for side, checkout in checkouts.items():
            command = [sys.executable, "-c", SERVER, arguments.media.resolve(), f"{scratch}/{side}"]
            servers[side] = subprocess.Popen(command, **pipes, **inside(checkout))
        lengths, _ = (ast.literal_eval(server.stdout.readline()) for server in servers.values())
        for name, length in lengths.items():
            rounds = arguments.rounds * (1 if length > 1 and "prepared" not in name else 8)
            per_clip = [
                measure.interleaved(
                    {side: lambda _, x=x: clip_time(x, name, index) for side, x in servers.items()},  # noqa: B023
                    rounds,
                )
                for index in range(length)
            ]
            means = {x: list(map(statistics.mean, zip(*(t[x] for t in per_clip)))) for x in servers}
            rows.append(row(name, means))
        for server in servers.values():
            server.communicate()
    for title, words in {
        "`import zoo`": ("-c", "import zoo"),
        "`zoo list`": ("-m", "zoo", "list"),
    }.items():
        ways = {
            side: lambda _, x=x, words=words: command_time(x, *words)
            for side, x in checkouts.items()
        }
        rows.append(row(title, measure.interleaved(ways, 8 * arguments.rounds)))
    print(measure.hardware())
    measure.print_table(["workload", "this, ms", "this / other"], rows)


if __name__ == "__main__":
    main()
