"""What `prepare` gains and costs on the 720p Kinetics clips.

python -m tests.benchmarks.prepared MEDIA
"""

import argparse
import tempfile
from pathlib import Path

import zoo
from tests.benchmarks import measure, peers, workloads


def size(paths):
    return sum(Path(path).stat().st_size for path in paths)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    measure.media(parser)
    parser.add_argument("--rounds", type=int, default=15)
    arguments = parser.parse_args()
    measure.as_in_a_large_dataset()
    rows, totals = [], []
    with tempfile.TemporaryDirectory() as scratch:
        clips = filter(workloads.is_720p, sorted(arguments.media.glob("kinetics/*.mp4")))
        root = workloads.linked(Path(scratch, "source/val/yoga"), clips).parents[1]
        out = zoo.prepare("kinetics400", root, Path(scratch, "copy"), split="val")
        source, copy = workloads.load("kinetics400", root), workloads.load("kinetics400", out)
        for index in range(len(source)):
            original = peers.Job.of(source, index)
            on_source = workloads.peers_for(original)

            def others(job, original=original, on_source=on_source):
                before = {
                    f"{name}, source": lambda _, way=way: way(original)
                    for name, way in on_source.items()
                }
                return {
                    **before,
                    **{f"{name}, copy": way for name, way in workloads.peers_for(job).items()},
                }

            times = workloads.time_clip(copy, index, arguments.rounds, others)
            totals.append(dict(times))
            ours = times.pop("zoo")
            error = ((source[index]["video"] - copy[index]["video"]) * 0.225).square().mean()
            share = size([copy.table.path[index]]) / size([original.path])
            cells = [
                workloads.milliseconds(ours),
                *(measure.shown(t, ours) for t in times.values()),
            ]
            rows.append(
                [
                    Path(original.path).stem[:11],
                    *cells,
                    f"{share:.0%}",
                    f"{-10 * error.log10():.1f}",
                ]
            )
    print(
        f"CPU time on one thread; the peers as multiples of ours on the copy. {measure.hardware()}\n"
    )
    header = ["", "zoo on the copy, ms", *times, "size", "PSNR in RGB, dB"]
    measure.print_table([header[0], *(row[0] for row in rows)], list(zip(header, *rows))[1:])
    total = workloads.summed(totals)
    lead = min(measure.ratio(x, total["zoo"]) for name, x in total.items() if "source" in name)
    print("The fastest peer on the sources, in total: {:.1f} ± {:.1f}\n".format(*lead))


if __name__ == "__main__":
    main()
