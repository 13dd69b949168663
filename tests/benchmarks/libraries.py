"""Where the time of a clip goes, by library, for each kind of file. It needs Linux's `perf`.

python -m tests.benchmarks.libraries MEDIA [--files FOLDER]
"""

import argparse
import itertools
import os
import signal
import subprocess
import tempfile
import time
from collections import Counter
from pathlib import Path

import zoo
from tests.benchmarks import measure
from tests.benchmarks.containers import dataset_of
from tests.benchmarks.kinds import kinds

SECONDS = 1.5
GROUPS = {
    "decoder": ("libavcodec", "libavutil", "libdav1d", "libjpeg", "_jpeg."),
    "demuxer": ("libavformat",),
    "pixels": ("libkernel", "libswscale"),
    "system": ("[kernel", "libc."),
    "Python": ("",),
}


def shares(load, scratch):
    """Each group's share of the time, as text, while `load` is called with rising numbers."""
    record = Path(scratch, "perf.data")
    load(0)
    options = ["--quiet", "--event", "cpu-clock", "--output", record, "--pid", str(os.getpid())]
    with subprocess.Popen(["perf", "record", *options]) as perf:
        time.sleep(0.3)
        end = time.monotonic() + SECONDS
        for number in itertools.takewhile(lambda _: time.monotonic() < end, itertools.count()):
            load(number)
        perf.send_signal(signal.SIGINT)
    report = ["perf", "report", "--quiet", "--stdio", "--sort", "dso", "--input", record]
    totals = Counter()
    for line in subprocess.run(report, capture_output=True, text=True).stdout.splitlines():
        if line.strip():
            share, library = line.split()[:2]
            group = next(name for name, starts in GROUPS.items() if library.startswith(starts))
            totals[group] += float(share.rstrip("%"))
    return [f"{totals[group]:.0f}%" for group in GROUPS]


def row(kind, scratch):
    dataset = dataset_of(kind, scaled=True)
    clips = []
    for epoch in range(8):
        dataset.set_epoch(epoch)
        clips.append(dataset.plan(0).indices)

    def scaled(epoch):
        dataset.set_epoch(epoch)
        dataset[0]

    def whole(number):
        with zoo.open_video(kind.path, threads=1) as video:
            video.read(clips[number % len(clips)])

    return [f"{a}; {b}" for a, b in zip(shares(scaled, scratch), shares(whole, scratch))]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    measure.media(parser)
    parser.add_argument("--files", type=Path, help="keep the files here, for the next run")
    arguments = parser.parse_args()
    measure.as_in_a_large_dataset()
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["XDG_CACHE_HOME"] = f"{scratch}/cache"
        files = kinds(arguments.media, arguments.files or Path(scratch))
        rows = [[title, *row(kind, scratch)] for title, kind in files.items()]
    print(f"Shares of the CPU time: at 224×224; at full size. {measure.hardware()}\n")
    measure.print_table(["file", *GROUPS], rows)


if __name__ == "__main__":
    main()
