"""What it costs to open each kind of file: for the first time, with its index, and with its reader.

python -m tests.benchmarks.opening MEDIA [--files FOLDER]
"""

import argparse
import os
import tempfile
import time
from functools import partial
from pathlib import Path
from unittest.mock import patch

import zoo
from tests.benchmarks import measure, workloads
from tests.benchmarks.kinds import kinds

ROUNDS = 7


def opening(path, scratch, earlier, kept_bytes, _):
    """After so many earlier opens, with a cache folder of its own."""
    variables = {
        "XDG_CACHE_HOME": tempfile.mkdtemp(dir=scratch),
        "ZOO_KEPT_READER_BYTES": kept_bytes,
    }
    with patch.dict(os.environ, variables):
        for _ in range(earlier + 1):
            start = time.process_time()
            zoo.open_video(path, threads=1).close()
        return time.process_time() - start


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    measure.media(parser)
    parser.add_argument("--files", type=Path, help="keep the files here, for the next run")
    arguments = parser.parse_args()
    cases, rows = {"first": (0, "0"), "with its index": (1, "0"), "with its reader": (2, "")}, []
    with tempfile.TemporaryDirectory() as scratch:
        for title, kind in kinds(arguments.media, arguments.files or Path(scratch)).items():
            if kind.path.is_file():
                ways = {name: partial(opening, kind.path, scratch, *x) for name, x in cases.items()}
                times = measure.interleaved(ways, ROUNDS)
                rows.append([title, *map(workloads.milliseconds, times.values())])
    print(f"CPU time of an open, in ms. {measure.hardware()}\n")
    measure.print_table(["file", *cases], rows)


if __name__ == "__main__":
    main()
