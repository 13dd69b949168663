"""What `prepare` gains and costs on the 720p Kinetics clips, and its quality on all real clips.

python -m tests.benchmarks.prepared MEDIA
"""

import argparse
import resource
import tempfile
import time
from pathlib import Path

import zoo
from tests.benchmarks import measure, peers, workloads
from tests.support import plain_open

REAL_CLIPS = ("kinetics/*.mp4", "faceforensics/*.mp4", "awkward/*.avi")


def size(paths):
    return sum(Path(path).stat().st_size for path in paths)


def decibels(source, copy, index):
    error = ((source[index]["video"] - copy[index]["video"]) * 0.225).square().mean()
    return f"{-10 * error.log10():.1f}"


def cpu_seconds():
    """Of this process, and of its workers that have ended."""
    workers = resource.getrusage(resource.RUSAGE_CHILDREN)
    return time.process_time() + workers.ru_utime + workers.ru_stime


def decode_plainly(paths):
    for path in paths:
        with plain_open(path) as container:
            container.streams.video[0].codec_context.thread_count = 1
            for _ in container.decode(video=0):
                pass


def print_costs(clips, scratch, rounds=3):
    """The CPU time of a whole call of `prepare`, its worker's too, over that of decoding the sources."""
    large = list(filter(workloads.is_720p, clips))
    rows = []
    for name, paths in {"720p": large, "smaller": [x for x in clips if x not in large]}.items():
        root = workloads.linked(Path(scratch, name, "val/yoga"), paths).parents[1]

        def prepare(_, root=root):
            with tempfile.TemporaryDirectory(dir=scratch) as out:
                zoo.prepare("kinetics400", root, out, split="val", workers=1)

        ways = {"prepare": prepare, "decode": lambda _, paths=paths: decode_plainly(paths)}
        times = measure.interleaved(ways, rounds, clock=cpu_seconds)
        rows.append([name, measure.shown(times["prepare"], times["decode"])])
    measure.print_table(["Kinetics clips", "prepare, in plain decodes"], rows)


def print_quality(clips, scratch):
    root = workloads.linked(Path(scratch, "all/val/yoga"), clips).parents[1]
    out = zoo.prepare("kinetics400", root, Path(scratch, "copy of all"), split="val")
    source, copy = workloads.load("kinetics400", root), workloads.load("kinetics400", out)
    rows = []
    for index, (theirs, ours) in enumerate(zip(source.table.path, copy.table.path)):
        share = size([ours]) / size([theirs])
        rows.append([Path(theirs).stem[:11], f"{share:.0%}", decibels(source, copy, index)])
    measure.print_table(["clip", "size", "PSNR in RGB, dB"], rows)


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

            wrong = set()
            times = workloads.time_clip(copy, index, arguments.rounds, others, wrong)
            assert all(name.endswith("copy") for name in wrong), wrong
            totals.append(dict(times))
            ours = times.pop("zoo")
            share = size([copy.table.path[index]]) / size([original.path])
            cells = [
                workloads.milliseconds(ours),
                *(measure.shown(t, ours) + " wrong" * (x in wrong) for x, t in times.items()),
            ]
            rows.append(
                [
                    Path(original.path).stem[:11],
                    *cells,
                    f"{share:.0%}",
                    decibels(source, copy, index),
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
    with tempfile.TemporaryDirectory() as scratch:
        print_costs(sorted(arguments.media.glob("kinetics/*.mp4")), scratch)
        print_quality([x for names in REAL_CLIPS for x in arguments.media.glob(names)], scratch)


if __name__ == "__main__":
    main()
