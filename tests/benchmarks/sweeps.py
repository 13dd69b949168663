"""Overlapping windows over a video, against one decode of it at the same size.

python -m tests.benchmarks.sweeps MEDIA
"""

import argparse
import multiprocessing
import os
import tempfile
import time
from pathlib import Path

import torch

import zoo
from tests.benchmarks import measure, workloads
from tests.benchmarks.long_files import repeated

CLIPS = {
    "720p": "kinetics/b6yQZjPE26c_000023_000033.mp4",
    "360p": "kinetics/ehLnj7pXnYE_000027_000037.mp4",
}
WINDOWS = {"16×1, hop 8": (1, 8), "16×4, hop 16": (4, 16)}


def cpu_time():
    """Of this process and its workers."""
    stats = (Path(f"/proc/{x.pid}/stat").read_text() for x in multiprocessing.active_children())
    ticks = sum(int(n) for text in stats for n in text.rpartition(")")[2].split()[11:13])
    return time.process_time() + ticks / os.sysconf("SC_CLK_TCK")


def row(path, stride, hop, rounds):
    options = {"stride": stride, "window_frames": 16 * stride, "window_hop": hop, "augment": False}
    dataset = workloads.load("clips", path.parent, metadata=[path.name], **options)
    view = dataset.plan(0).view
    loader = zoo.loader(dataset, 4, num_workers=2, shuffle=False, persistent_workers=True)

    def once(_):
        with zoo.open_video(path, threads=1) as video:
            for start in range(0, count := video.info.num_frames, 60):
                video.read_view(range(start, min(start + 60, count)), view)

    ways = {
        "once": once,
        "sweep": lambda _: all(dataset[index] for index in range(len(dataset))),
        "workers": lambda _: all(loader),
    }
    cpu = measure.interleaved(ways, rounds, cpu_time)
    wall = measure.interleaved({x: ways[x] for x in ("once", "workers")}, rounds, time.perf_counter)
    cells = [measure.shown(cpu[name], cpu["once"]) for name in ("sweep", "workers")]
    return [*cells, measure.shown(wall["workers"], wall["once"])]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    measure.media(parser)
    parser.add_argument("--rounds", type=int, default=3)
    arguments = parser.parse_args()
    torch.set_num_threads(1)
    rows = []
    with tempfile.TemporaryDirectory() as scratch:
        for size, name in CLIPS.items():
            path = repeated(arguments.media / name, Path(scratch, f"{size}.mp4"), 2)
            for title, (stride, hop) in WINDOWS.items():
                rows.append([f"{size}, {title}", *row(path, stride, hop, arguments.rounds)])
    print(f"As multiples of one decode. {measure.hardware()}\n")
    measure.print_table(["windows", "one process", "two workers, CPU", "two workers, wall"], rows)


if __name__ == "__main__":
    main()
