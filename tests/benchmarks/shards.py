"""Archives against plain files and against `webdataset`: time, memory, and bytes fetched.

python -m tests.benchmarks.shards MEDIA [members] [epoch] [million] [remote]
"""

import argparse
import json
import os
import resource
import tempfile
import time
import zipfile
from dataclasses import replace
from functools import partial
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import webdataset
from torch.utils.data import DataLoader

import zoo
from tests.archives import pack
from tests.benchmarks import measure, peers
from tests.benchmarks.rows import private_megabytes
from tests.servers import WebServer
from tests.support import encode, pattern, python, write

EVALUATION = {"augment": False, "seed": 0, "threads": 1}


def write_shards(folder, clips, count, each):
    for shard in range(count):
        members = {}
        for n in range(shard * each, (shard + 1) * each):
            members |= {f"{n:06}.mp4": clips[n % len(clips)], f"{n:06}.cls": str(n % 400)}
        pack(members, folder / f"train-{shard:04}.tar")
    return folder


def members(clips, folder, rounds):
    """A clip from each kind of archive, as a multiple of one from a plain file."""
    tiny = [encode(folder / "tiny.mp4", pattern(64, 64, 64)).read_bytes()] * 50
    rows = []
    for title, contents, options in (
        ("Kinetics", clips, {}),
        ("64×64", tiny, {"scale": 64, "size": 64}),
    ):
        named, root = {f"{n:02}.mp4": x for n, x in enumerate(contents)}, folder / title
        for name, data in named.items():
            write(root / name, data)
        archives = {
            "plain": root,
            "tar": pack(named, root / "a.tar"),
            "zip": pack(named, root / "a.zip"),
            "deflated zip": pack(named, root / "b.zip", compression=zipfile.ZIP_DEFLATED),
        }
        datasets = {
            way: zoo.load(
                "clips", path, metadata=[{"path": x} for x in named], **EVALUATION, **options
            )
            for way, path in archives.items()
        }
        table = pa.table({"video": [{"bytes": x, "path": name} for name, x in named.items()]})
        pq.write_table(table, root / "a.parquet", compression="none", use_dictionary=False)
        datasets["Parquet"] = zoo.load("clips", root / "a.parquet", **EVALUATION, **options)
        times = {way: [0.0] * rounds for way in datasets}
        for index in range(len(contents)):
            expected = datasets["plain"][index]["video"]

            def check(way, sample, expected=expected):
                assert sample["video"].equal(expected), way

            ways = {way: lambda _, x=x, index=index: x[index] for way, x in datasets.items()}
            for way, found in measure.interleaved(ways, rounds, check=check).items():
                times[way] = [a + b for a, b in zip(times[way], found)]
        plain = times.pop("plain")
        each = 1000 * sorted(plain)[rounds // 2] / len(contents)
        rows.append([title, f"{each:.1f}", *(measure.shown(x, plain) for x in times.values())])
    measure.print_table(["clips", "plain file, ms", *times], rows)


def decoded(jobs, sample):
    job = replace(jobs[sample["__key__"]], path=sample["mp4"])
    return {"video": peers.finish(job, peers.with_torchcodec(job)), "label": int(sample["cls"])}


def epoch(clips, folder, rounds):
    """Two workers. The peer is told each clip's frames and crop, as in the other benchmarks."""
    write_shards(folder, clips, 8, len(clips))
    dataset = zoo.load("clips", folder, seed=0)
    jobs = {Path(x.path).stem: x for x in map(partial(peers.Job.of, dataset), range(len(dataset)))}
    urls = f"{folder}/train-{{0000..0007}}.tar"
    first = next(iter(webdataset.WebDataset(urls, shardshuffle=False).map(partial(decoded, jobs))))
    assert (first["video"] - dataset[0]["video"]).abs().mean() < 0.1
    theirs = webdataset.WebDataset(urls, shardshuffle=8).shuffle(16).map(partial(decoded, jobs))
    ours = zoo.loader(dataset, 2, num_workers=2, shuffle="shards")

    def run(loader):
        ours.set_epoch(0)
        assert sum(len(batch["label"]) for batch in loader) == len(dataset)

    ways = {"zoo": lambda _: run(ours), "peer": lambda _: run(DataLoader(theirs, 2, num_workers=2))}
    times = measure.interleaved(ways, rounds, clock=time.perf_counter)
    rate = len(dataset) / sorted(times["zoo"])[rounds // 2]
    measure.print_table(
        ["zoo, clips/s", "webdataset with torchcodec"],
        [[f"{rate:.1f}", measure.shown(times["peer"], times["zoo"])]],
    )


def with_memory(samples):
    return private_megabytes()


def loading(name, folder):
    """In a process of its own."""
    options = {"num_frames": 1} | ({} if name == "unified" else {"size": 16})
    options |= {"scale": 16} if name == "clips" else {}
    zoo.load(name, f"{folder}/0000.tar", **options)  # Imports are not counted.
    start = time.perf_counter()
    dataset = zoo.load(name, folder, **options)
    seconds, peak = time.perf_counter() - start, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    loader = zoo.loader(dataset, 100, num_workers=1, shuffle=True, collate_fn=with_memory)
    first, *_, last = (memory for memory, _ in zip(loader, range(100)))
    return [f"{seconds:.1f}", f"{peak / 2**20:.1f}", f"{last - first:.1f}"]


def million(clips, folder, rounds):
    """1,000 shards of 250 rows, each with a video, a caption, a label and ten keys of JSON."""
    data = encode(folder / "clip.mp4", pattern(2, 16, 16)).read_bytes()
    for shard in range(1000):
        members = {}
        for n in range(250 * shard, 250 * (shard + 1)):
            facts = {"url": f"https://example.com/{n}", "key": f"{n:09}", "status": "success"}
            facts |= {"error": None, "width": 16, "height": 16, "fps": 30.0, "seconds": n / 7}
            facts |= {"score": n % 10, "sha": f"{n:064x}"}
            caption = f"a red fox trots across the frozen lake at dawn, take {n}"
            members |= {
                f"{n:09}.{end}": x
                for end, x in (
                    ("mp4", data),
                    ("txt", caption),
                    ("cls", str(n % 400)),
                    ("json", facts),
                )
            }
        pack(members, folder / f"shards/{shard:04}.tar")
    rows = []
    for title in ("t2v, building the indexes", "t2v", "clips", "unified", "video-folder"):
        os.sync()  # Or the disk is still busy with what was written.
        call = f"loading({title.partition(',')[0]!r}, {str(folder / 'shards')!r})"
        code = f"from {__spec__.name} import *; print(json.dumps({call}))"
        rows.append([title, *json.loads(python("-c", code, check=True, timeout=1800).stdout)])
    measure.print_table(["", "loading, s", "peak memory, GB", "a worker's growth, MB"], rows)


def remote(clips, folder, rounds):
    """Bytes from a loopback server, as a multiple of the data: 100 shards of 10 clips."""
    small = sorted(clips, key=len)[:4]
    size = sum(x.stat().st_size for x in write_shards(folder / "d", small, 100, 10).iterdir())
    for n, data in enumerate(small):
        write(folder / f"plain/{n}.mp4", data)
    os.environ["ZOO_CACHE_BYTES"], rows = str(size // 10), []
    with WebServer(folder) as web:

        def fetched(title, work, whole):
            web.sent, web.requests = 0, []
            work()
            rows.append([title, f"{web.sent / whole:.2f}", f"{len(web.requests):,}"])

        fetched("building the indexes", lambda: zoo.load("clips", f"{web.url}/d"), size)
        for title, root, table in (("members", "d", None), ("plain files", "plain", "*.mp4")):
            dataset = zoo.load("clips", f"{web.url}/{root}", metadata=table, limit=4, **EVALUATION)
            fetched(
                f"a 16×4 clip from each of 4 {title}", partial(list, dataset), sum(map(len, small))
            )
        for shuffle in ("shards", True):
            options = {"cache_dir": folder / f"cache-{shuffle}", "num_frames": 1, "seed": 0}
            dataset = zoo.load("clips", f"{web.url}/d", **options)
            loader = zoo.loader(dataset, 4, num_workers=2, shuffle=shuffle, collate_fn=len)
            for number in (1, 2):
                title = f"epoch {number}, a cache of a tenth, shuffle={shuffle!r}"
                fetched(title, partial(list, loader), size)
    measure.print_table(["", "bytes", "requests"], rows)


def main():
    parts = {x.__name__: x for x in (members, epoch, million, remote)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("media", type=Path)
    parser.add_argument("parts", nargs="*", default=list(parts))
    parser.add_argument("--rounds", type=int, default=7)
    arguments = parser.parse_args()
    measure.as_in_a_large_dataset()
    clips = [x.read_bytes() for x in sorted((arguments.media / "kinetics").glob("*.mp4"))]
    print(measure.hardware(), "\n")
    for name in arguments.parts:
        with tempfile.TemporaryDirectory() as folder:
            os.environ["XDG_CACHE_HOME"] = f"{folder}/.cache"
            parts[name](clips, Path(folder), arguments.rounds)


if __name__ == "__main__":
    main()
