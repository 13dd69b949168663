"""Kills, full disks, crashes and rival runs lose nothing that was committed."""

import errno
import faulthandler
import itertools
import os
import random
import resource
import signal
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pyarrow.parquet as pq
import pytest

import zoo
from tests.zoo.stored.cached.ranks import on_ranks, outcome
from tests.zoo.stored.cached.support import Counted, latent, samples, source, text
from zoo._stored.cached import store

FUNCTIONS = {"latent": latent, "text": text}


def kill_at(step, out):
    """Kill this process just before its `step`th operation on the folder, counted from 0."""
    steps = itertools.count()

    def hook(event, arguments):
        is_operation = event in ("open", "os.rename", "os.remove", "os.mkdir", "shutil.rmtree")
        if is_operation and str(arguments[0]).startswith(str(out)) and next(steps) == step:
            os.kill(os.getpid(), signal.SIGKILL)

    sys.addaudithook(hook)
    return steps


def strays(out):
    table = pq.read_table(out / "table.parquet")
    found = {path.relative_to(out).as_posix() for path in out.rglob("*")}
    shards = {cell["file"] for key in FUNCTIONS for cell in table[key].to_pylist()}
    empty_caption = {name for name in found if name in (out / "zoo-cache.json").read_text()}
    return (
        found
        - shards
        - empty_caption
        - {"table.parquet", "zoo-cache.json", "zoo-job.jsonl", ".lock"}
    )


@pytest.mark.slow
@pytest.mark.parametrize("size", [1, 2])
@pytest.mark.parametrize("edit", ["first", "fewer", "changed"])
def test_a_kill_at_any_moment(root, tmp_path, size, edit):
    rng, log = random.Random(f"{size} {edit}"), tmp_path / "log"
    before = source(root)
    after = {"first": before, "fewer": before.select([4, 1]), "changed": source(root, stride=1)}[
        edit
    ]
    wholes = [
        samples(zoo.cache(x, FUNCTIONS, tmp_path / f"whole{n}"))
        for n, x in enumerate((before, after))
    ]

    def logged(video, path):
        with log.open("a") as file:
            file.writelines(f"{one}\n" for one in path)
        return latent(video)

    functions = FUNCTIONS | {"latent": logged}

    def run(out, ranks, victim=0, step=None):
        def on_rank(rank):
            store.COMMIT_SECONDS = -1
            steps = kill_at(step if rank == victim else None, out)
            result = zoo.cache(after, functions, out, verify=False, progress=False)
            return next(steps), samples(result)

        return on_ranks(ranks, on_rank)

    def prepared(name):
        if edit != "first":
            zoo.cache(before, functions, tmp_path / name)
        log.write_text("")
        return tmp_path / name

    counts = [count for count, _ in run(prepared("counted"), size)]
    for trial in range(4):
        out, victim = prepared(f"out{trial}"), rng.randrange(size)
        step = rng.randrange(counts[victim])
        results = run(out, size, victim, step)
        assert results[victim] is None
        for other in filter(None, results):  # It finishes if the kill comes at the very end.
            assert "lost another rank" in str(other) or other[1] == wholes[1]

        loaded = outcome(lambda out=out: samples(zoo.load("cache", out)))
        if (out / "zoo-cache.json").exists():
            assert loaded in wholes or "is unfinished" in loaded, (step, loaded)
        else:
            assert edit == "first"
        for _, result in run(out, rng.randint(1, 3)):
            assert result == wholes[1], step
        computed = log.read_text().split()
        assert len(computed) <= len(set(computed)) + 1, "only the batch at the kill is lost"
        assert edit != "fewer" or not computed
        assert not strays(out), step


@pytest.fixture
def disk(monkeypatch):
    """Its `room` is the number of shards that can still be written."""

    class Disk:
        room = 100

    def write_bytes(path, data, write=Path.write_bytes):
        Disk.room -= path.suffix == ".safetensors"
        if Disk.room < 0:
            write(path, data[: len(data) // 2])
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        return write(path, data)

    monkeypatch.setattr(Path, "write_bytes", write_bytes)
    return Disk


def test_a_full_disk_keeps_what_was_committed(root, out, tmp_path, disk, monkeypatch):
    monkeypatch.setattr(store, "COMMIT_SECONDS", -1)
    disk.room = 7 + 2  # All captions come first.
    with pytest.raises(zoo.ZooError, match=r"cannot write .*no space left.*zoo\.cache again"):
        zoo.cache(source(root), Counted().functions, out)
    assert "is unfinished" in outcome(zoo.load, "cache", out)
    disk.room, counted = 100, Counted()
    result = zoo.cache(source(root), counted.functions, out, verify=False)
    assert (counted.videos, counted.captions) == (["3.mp4", "4.mp4", "5.mp4"], [""])
    assert samples(result) == samples(zoo.cache(source(root), FUNCTIONS, tmp_path / "whole"))
    assert not strays(out)


def test_a_full_disk_does_not_hide_the_first_error(root, out, disk):
    disk.room = 0
    with pytest.raises(zoo.PluginError, match=r"'latent' failed .*ZeroDivisionError"):
        zoo.cache(source(root), {"text": text, "latent": lambda video: 1 / 0}, out)


def test_a_second_run_waits_for_the_first(root, out):
    has_begun, counted = threading.Event(), Counted()

    def slow(video, path):
        has_begun.set()
        threading.Event().wait(0.1)
        return counted.latent(video, path)

    def run(function):
        return samples(
            zoo.cache(source(root), {"latent": function}, out, verify=False, progress=False)
        )

    with ThreadPoolExecutor() as pool:
        first = pool.submit(run, slow)
        assert has_begun.wait(30)
        assert run(counted.latent) == first.result()
    assert len(counted.videos) == 6


def crash_on_the_third(sample, row, rng):
    if row["path"].endswith("2.mp4"):
        faulthandler.disable()
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        os.abort()
    return sample


@pytest.mark.slow
def test_a_file_that_crashes_its_worker_follows_on_error(root, out):
    def run(on_error):
        dataset = source(root, finish=crash_on_the_third, on_error=on_error)
        return zoo.cache(dataset, FUNCTIONS, out, num_workers=1, batch_size=2)

    with pytest.raises(zoo.DecodeError, match=r"2\.mp4.*died"):
        run("raise")
    with pytest.warns(zoo.ZooWarning, match=r"2\.mp4.*died"):
        result = run("skip")
    assert [Path(sample["path"]).stem for sample in result] == list("01345")
    assert [failure.kind for failure in result.failures] == ["crash"]
