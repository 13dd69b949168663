"""Every workload against every peer: on one thread, and through a DataLoader with two workers.

python -m tests.benchmarks.speed MEDIA [--chart FILE]
"""

import argparse
import statistics
import tempfile
import time
from functools import partial
from pathlib import Path

import torch
from torch.utils.data import DataLoader, Subset

import zoo
from tests.benchmarks import measure, peers, workloads

PEERS = ("torchcodec", "decord", "OpenCV")
FULL_SIZE = "full size, then resize"


def in_uint8(dataset, index, job):
    """The seconds for what a worker makes when the loader has `device=`."""
    dataset.set_epoch(job.epoch)
    start = time.process_time()
    dataset[index]
    return time.process_time() - start


def others(dataset, index, job):
    ways = {**workloads.peers_for(job), "floor": peers.floor}
    if workloads.is_720p(job.path):
        ways["uint8"] = partial(in_uint8, dataset.with_options(output="uint8"), index)
    is_variant = job.three_crop or job.indices.size == 8
    return ways if is_variant else {**ways, FULL_SIZE: peers.full_size_as_published}


def on_one_thread(datasets, rounds):
    rows, leads = [], {}
    for title, dataset in datasets.items():
        count = rounds * (10 if dataset.name == "mario-actions" else 1)
        clips = [
            workloads.time_clip(dataset, index, count, partial(others, dataset, index))
            for index in range(len(dataset))
        ]
        times = workloads.summed(clips)
        ours = times["zoo"]
        leads[title] = {
            name: measure.ratio(times[name], ours)[0] for name in PEERS if name in times
        }
        cells = [
            measure.shown(times[name], ours) if name in times else ""
            for name in (*PEERS, FULL_SIZE)
        ]
        large = [clip for clip, path in zip(clips, dataset.table.path) if workloads.is_720p(path)]
        floor = workloads.summed(large) if large else None
        over_floor = [
            f"{measure.ratio(floor[name], floor['floor'])[0] - 1:+.0%}" if floor else ""
            for name in ("zoo", "uint8")
        ]
        spent = (workloads.milliseconds(times[name], len(clips)) for name in ("zoo", "floor"))
        rows.append([title, *spent, *over_floor, *cells])
    print("CPU time of a clip on one thread; the peers as multiples of ours\n")
    measure.print_table(
        [
            "workload",
            "zoo, ms",
            "floor, ms",
            "over the floor on 720p",
            "in uint8",
            *PEERS,
            FULL_SIZE,
        ],
        rows,
    )
    _print_lead(leads)
    return leads


def _print_lead(leads):
    least = [min(ratios.values()) for ratios in leads.values()]
    print(
        f"Against the fastest peer: geometric mean {statistics.geometric_mean(least):.2f}, least {min(least):.2f}\n"
    )


class Peer(torch.utils.data.Dataset):
    def __init__(self, way, jobs):
        self.way, self.jobs = way, jobs

    def __len__(self):
        return len(self.jobs)

    def __getitem__(self, index):
        return self.way(self.jobs[index])


def through_a_loader(datasets, rounds):
    rows, leads = [], {}
    for title, dataset in datasets.items():
        dataset.set_epoch(0)
        jobs = [peers.Job.of(dataset, index) for index in range(len(dataset))]
        large = jobs[0].three_crop or dataset.name == "unified"
        count = (
            120
            if dataset.name == "mario-actions"
            else len(jobs) * (2 if large or len(jobs) > 4 else 4)
        )
        order = [number % len(jobs) for number in range(count)]
        options = {"batch_size": 1 if large else 2, "num_workers": 2, "persistent_workers": True}
        ours = zoo.loader(Subset(dataset, order), shuffle=False, **options)
        loaders = {"zoo": ours}
        for name, way in workloads.peers_for(jobs[0]).items():
            loaders[name] = DataLoader(Subset(Peer(way, jobs), order), **options)

        def drain(loader):
            ours.set_epoch(0)  # noqa: B023 (called within this turn of the loop)
            return sum(1 for _ in loader)

        ways = {name: lambda _, loader=loader: drain(loader) for name, loader in loaders.items()}
        times = measure.interleaved(ways, rounds, time.perf_counter)
        leads[title] = {
            name: measure.ratio(times[name], times["zoo"])[0] for name in PEERS if name in times
        }
        cells = [
            measure.shown(times[name], times["zoo"]) if name in times else "" for name in PEERS
        ]
        rows.append([title, f"{count / statistics.median(times['zoo']):.1f}", *cells])
    print("Wall time through a DataLoader with two workers; the peers as multiples of ours\n")
    measure.print_table(["workload", "zoo, clips/s", *PEERS], rows)
    _print_lead(leads)


def chart(leads, path):
    import matplotlib.pyplot as plt

    figure, axes = plt.subplots(figsize=(8, 4.6), layout="constrained")
    for offset, (name, colour) in enumerate(zip(PEERS, ("#3b6fb6", "#e08a2e", "#5a9e6f"))):
        found = {row: ratios[name] for row, ratios in enumerate(leads.values()) if name in ratios}
        bars = axes.barh(
            [row + (offset - 1) * 0.27 for row in found],
            found.values(),
            0.25,
            color=colour,
            label=name,
        )
        axes.bar_label(bars, fmt="%.2f", padding=3, fontsize=8)
    axes.axvline(1, color="black", linewidth=1, label="zoo")
    axes.set_yticks(range(len(leads)), leads)
    axes.invert_yaxis()
    axes.set_xlabel("CPU time of a clip on one thread, as a multiple of zoo's")
    axes.spines[["top", "right"]].set_visible(False)
    figure.legend(frameon=False, loc="outside upper center", ncols=4)
    figure.savefig(path, dpi=110)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    measure.media(parser)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--only", default="", help="the workloads with this in their name")
    parser.add_argument("--no-loader", action="store_true")
    parser.add_argument("--chart", type=Path)
    arguments = parser.parse_args()
    measure.as_in_a_large_dataset()
    print(measure.hardware(), "\n")
    with tempfile.TemporaryDirectory() as scratch:
        datasets = workloads.datasets(arguments.media, Path(scratch))
        datasets = {
            title: dataset for title, dataset in datasets.items() if arguments.only in title
        }
        leads = on_one_thread(datasets, arguments.rounds)
        if arguments.chart:
            chart(leads, arguments.chart)
        if not arguments.no_loader:
            through_a_loader(datasets, 3)


if __name__ == "__main__":
    main()
