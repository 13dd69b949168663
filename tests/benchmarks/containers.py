"""A clip from each kind of file against every peer, at a training size and at full size.

python -m tests.benchmarks.containers MEDIA [--files FOLDER] [--only WORDS]
"""

import argparse
import os
import re
import statistics
import tempfile
from pathlib import Path

import torch
import torch.nn.functional as F

import zoo
from tests.benchmarks import measure, peers, workloads
from tests.benchmarks.container_peers import PEERS, decoder_alone
from tests.benchmarks.kinds import kinds

SIDE = 224
COLUMNS = [*PEERS, "floor"]


def dataset_of(kind, *, scaled):
    """Each epoch has another clip."""
    with zoo.open_video(kind.path) as video:
        sampler = zoo.sampler("steady", num_frames=kind.frames, fps=video.info.fps / kind.stride)
    square = zoo.transform("short-side", size=SIDE) >> zoo.transform("center-crop", size=SIDE)
    whole = zoo.transform("flip", p=0)
    root = kind.path.parent
    options = {"sampler": sampler, "transform": square if scaled else whole, "output": "uint8"}
    return workloads.load("clips", root, metadata=[kind.path.name], layout="T C H W", **options)


def is_right(frames, job, reference):
    """Whether each frame is near a plain decode's, and no nearer to one of its neighbours."""

    def distance(frame, number):
        plain = torch.from_numpy(reference[number % len(reference)]).permute(2, 0, 1)[None].float()
        plain = F.interpolate(plain, job.whole_size, mode="bilinear", antialias=True)
        return F.avg_pool2d(plain[0][:, *job.kept] - frame, 4).abs().mean()

    for frame, number in zip(frames, job.wanted):
        own, *others = (distance(frame, number + step) for step in (0, -1, 1))
        if own > workloads.MOST_DIFFERENT or own > 1.25 * min(others) + 0.1:
            return False
    return len(frames) == len(job.wanted)


def compare(kind, reference, rounds, *, scaled):
    """The times of each way, and the names of those that gave a wrong frame."""
    dataset, jobs = dataset_of(kind, scaled=scaled), []
    for epoch in range(rounds):
        dataset.set_epoch(epoch)
        jobs.append(peers.Job.of(dataset, 0))

    def ours(epoch):
        if scaled:
            dataset.set_epoch(epoch)
            return dataset[0]["video"]
        with zoo.open_video(kind.path, threads=1) as video:
            return torch.from_numpy(video.read(jobs[epoch].indices)).permute(0, 3, 1, 2)

    ways = {name: lambda epoch, way=way: way(jobs[epoch]) for name, way in PEERS.items()}
    ways, wrong = {"zoo": ours, **ways}, set()
    for name, way in list(ways.items()):
        try:
            if not all(is_right(way(n), jobs[n], reference) for n in range(min(rounds, 3))):
                wrong.add(name)
        except (RuntimeError, IndexError, TypeError, peers.cv2.error):
            del ways[name]  # It does not take this file, or fails in it.
    assert "zoo" in ways.keys() - wrong, kind
    if kind.needs_every_packet:
        ways["floor"] = lambda epoch: decoder_alone(jobs[epoch])
    return measure.interleaved(ways, rounds), wrong


def table(files, rounds, *, scaled):
    rows, leads, leads_over_right = [], [], []
    for title, kind in files.items():
        times, wrong = compare(kind, kind.reference(), rounds, scaled=scaled)
        ours = times.pop("zoo")
        ratios = {name: measure.ratio(x, ours)[0] for name, x in times.items() if name in PEERS}
        leads.append(min(ratios.values()))
        leads_over_right.append(min(x for name, x in ratios.items() if name not in wrong))
        cells = [
            measure.shown(times[name], ours) + " wrong" * (name in wrong) if name in times else ""
            for name in COLUMNS
        ]
        rows.append([title, workloads.milliseconds(ours), *cells])
    print(f"{SIDE}×{SIDE}" if scaled else "Full size", "in uint8; the peers as multiples of ours\n")
    measure.print_table(["file", "zoo, ms", *COLUMNS], rows)
    for peer, ratios in (("peer", leads), ("peer whose frames are right", leads_over_right)):
        mean = statistics.geometric_mean(ratios)
        print(f"Against the fastest {peer}: geometric mean {mean:.2f}, least {min(ratios):.2f}\n")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    measure.media(parser)
    parser.add_argument("--rounds", type=int, default=15)
    parser.add_argument("--files", type=Path, help="keep the files here, for the next run")
    parser.add_argument("--only", default="", help="the kinds whose name matches this pattern")
    arguments = parser.parse_args()
    measure.as_in_a_large_dataset()
    print(measure.hardware(), "\n")
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["XDG_CACHE_HOME"] = f"{scratch}/cache"
        files = kinds(arguments.media, arguments.files or Path(scratch))
        files = {title: kind for title, kind in files.items() if re.search(arguments.only, title)}
        for scaled in (True, False):
            table(files, arguments.rounds, scaled=scaled)


if __name__ == "__main__":
    main()
