"""A 16×4 Kinetics sample against the peers, for each clip of a folder.

python -m tests.benchmarks.kinetics FOLDER
"""

import argparse
import tempfile
from pathlib import Path

from tests.benchmarks import measure, peers, workloads


def others(job):
    full = {
        "full size, as published": peers.full_size_as_published,
        "full size, tuned": peers.full_size_tuned,
    }
    return {**workloads.peers_for(job), **full, "floor": peers.floor}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--rounds", type=int, default=7)
    arguments = parser.parse_args()
    measure.as_in_a_large_dataset()
    with tempfile.TemporaryDirectory() as root:
        Path(root, "test").symlink_to(arguments.folder.resolve())
        dataset = workloads.load("kinetics400", root)
        names = [Path(path).name for path in dataset.table.path]
        times = [
            workloads.time_clip(dataset, n, arguments.rounds, others) for n in range(len(dataset))
        ]
    rows = []
    for name, clip in zip([*names, "all"], [*times, workloads.summed(times)]):
        ours = clip.pop("zoo")
        rows.append(
            [name, workloads.milliseconds(ours), *(measure.shown(t, ours) for t in clip.values())]
        )
    print(f"CPU time on one thread, as a multiple of ours. {measure.hardware()}\n")
    measure.print_table(["clip", "zoo, ms", *times[0]], rows)


if __name__ == "__main__":
    main()
