"""Two seconds of sound from an hour's file against a minute's, and what two options cost.

python -m tests.benchmarks.extras MEDIA
"""

import argparse
import statistics
import tempfile
from pathlib import Path

import zoo
from tests.benchmarks import measure
from tests.benchmarks.long_files import repeated

CLIP = "kinetics/dAeUFSdYG1I_000010_000020.mp4"
ROUNDS = 15


def milliseconds(seconds):
    return f"{statistics.median(seconds) * 1e3:.1f}"


def sound(source, folder):
    for container in ("mp4", "mkv", "ts"):
        ways = {}
        for minutes in (1, 60):
            path = repeated(source, Path(folder, f"{minutes}.{container}"), 6 * minutes)
            starts = [minutes * 55 * (n + 1) / ROUNDS for n in range(ROUNDS)]
            ways[minutes] = lambda n, path=path, starts=starts: zoo.read_audio(
                path, 16_000, starts[n], starts[n] + 2
            )
        times = measure.interleaved(ways, ROUNDS)
        path.unlink()
        yield [container, *map(milliseconds, times.values()), measure.shown(times[60], times[1])]


def options(source):
    rows = [{"path": source.name}] * ROUNDS
    extras = {
        "none": {},
        "audio=16000": {"audio": 16_000},
        "views=4": {"views": 4},
    }
    ways = {
        name: zoo.load(
            "clips", source.parent, metadata=rows, seed=0, threads=1, **given
        ).__getitem__
        for name, given in extras.items()
    }
    times = measure.interleaved(ways, ROUNDS)
    return [[name, milliseconds(x), measure.shown(x, times["none"])] for name, x in times.items()]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    measure.media(parser)
    source = parser.parse_args().media.resolve() / CLIP
    measure.as_in_a_large_dataset()
    print(measure.hardware(), "\n")
    with tempfile.TemporaryDirectory() as folder:
        rows = list(sound(source, folder))
    measure.print_table(["container", "a minute, ms", "an hour, ms", "ratio"], rows)
    measure.print_table(["option", "ms", "ratio"], options(source))


if __name__ == "__main__":
    main()
