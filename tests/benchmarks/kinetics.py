"""A 16×4 Kinetics sample against the peers, for each clip of a folder.

python -m tests.benchmarks.kinetics FOLDER
"""

import argparse
import statistics
import tempfile
from pathlib import Path

import av
import torch

import zoo
from tests.benchmarks import measure, peers


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--rounds", type=int, default=7)
    arguments = parser.parse_args()
    torch.set_num_threads(1)
    with tempfile.TemporaryDirectory() as root:
        Path(root, "test").symlink_to(arguments.folder.resolve())
        dataset = zoo.load("kinetics400", root, threads=1)
        rows, totals = [], {}
        for index in range(len(dataset)):
            sample = dataset[index]
            with zoo.open_video(sample["path"]) as video:
                source = video.info.height, video.info.width
            with av.open(sample["path"]) as container:
                entries = container.streams.video[0].index_entries
                peers.KEYFRAMES[sample["path"]] = [
                    n for n, e in enumerate(entries) if e.is_keyframe
                ]
            size = tuple(int(side / min(source) * 256) for side in source)
            corner = tuple((side - 224) // 2 for side in size)
            job = peers.Job(
                sample["path"],
                sample["frame_indices"].numpy(),
                source,
                size,
                [corner],
                (224, 224),
                False,
                0.45,
                0.225,
            )
            ways = {"zoo": lambda _, index=index: dataset[index]["video"]}
            for name, peer in {**peers.PEERS, "full size": peers.at_full_size}.items():
                ways[name] = lambda _, peer=peer, job=job: peers.finish(job, peer(job))
                assert (ways[name](0) - sample["video"]).abs().mean() * 0.225 * 255 < 4, name
            ways["full size, as published"] = lambda _, job=job: peers.as_published(job)
            times = measure.interleaved(ways, arguments.rounds)
            for name in times:
                totals[name] = totals.get(name, 0) + statistics.median(times[name])
            ours = times.pop("zoo")
            ratios = ("{:.2f} ± {:.2f}".format(*measure.ratio(t, ours)) for t in times.values())
            rows.append(
                [
                    Path(job.path).name,
                    f"{source[0]}p",
                    f"{statistics.median(ours) * 1e3:.1f}",
                    *ratios,
                ]
            )
    ours = totals.pop("zoo")
    rows.append(["all", "", f"{ours * 1e3:.1f}", *(f"{t / ours:.2f}" for t in totals.values())])
    print(f"CPU time on one thread, as a multiple of ours. {measure.hardware()}\n")
    measure.print_table(["clip", "size", "zoo, ms", *totals], rows)


if __name__ == "__main__":
    main()
