"""Workers under each start method, and how many of them there are."""

import multiprocessing
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
import torch

import zoo
from tests.support import python, started_by, write
from zoo_kit import _process

METHODS = multiprocessing.get_all_start_methods()

CANNOT_START = """
import sys, zoo

class Fragile:
    def __call__(self, frames):
        return frames

    def __reduce__(self):
        return int, ("the real cause",)

def attempt(transform=None):
    try:
        zoo.check("video-folder", sys.argv[1], transform=transform, workers=1)
    except zoo.ZooError as error:
        print(error)
"""


@pytest.mark.parametrize("method", [method for method in METHODS if method != "fork"])
@pytest.mark.slow
def test_a_worker_that_cannot_start_gives_its_cause(tmp_path, place, method):
    root = place(tmp_path / "data", "a.mp4")
    guarded = 'if __name__ == "__main__":\n    attempt(lambda x: x), attempt(Fragile())'
    result = python(*started_by(method, write(tmp_path / "a.py", CANNOT_START + guarded)), root)
    unpicklable, fragile = result.stdout.splitlines()
    assert "could not start" in unpicklable
    assert "<lambda>" in unpicklable
    assert "could not start: ValueError" in fragile
    assert "the real cause" in fragile

    result = python(*started_by(method, write(tmp_path / "b.py", CANNOT_START + "attempt()")), root)
    assert "needs the guard `if __name__ == '__main__':`" in result.stdout
    assert "AttributeError" not in result.stderr


STALLS = """
import os, sys, time, zoo

def stall(path):
    open(os.path.join(os.path.dirname(path), f"{os.getpid()}.pid"), "w").close()
    time.sleep(200)

@zoo.hookimpl
def register_readers(register):
    register("stalls", "stalls:stall")
"""
CALLS = {
    "check": 'zoo.check("video-folder", root, reader="stalls", workers=2)',
    "prepare": 'zoo.prepare("video-folder", root, root + "-copy", reader="stalls", workers=2)',
    "loader": 'list(zoo.loader(zoo.load("video-folder", root, reader="stalls"), num_workers=2))',
}


def is_running(process):
    try:
        return Path(f"/proc/{process}/stat").read_text().rpartition(") ")[2][0] != "Z"
    except OSError:
        return False


def wait_until(condition, seconds):
    deadline = time.monotonic() + seconds
    while not condition() and time.monotonic() < deadline:
        time.sleep(0.05)
    return condition()


@pytest.mark.skipif(not Path("/proc/self/stat").exists(), reason="needs /proc")
@pytest.mark.parametrize(
    ("call", "method"),
    [
        *(("check", method) for method in METHODS),
        ("prepare", "forkserver"),
        ("loader", "forkserver"),
    ],
)
@pytest.mark.slow
def test_workers_end_with_a_killed_parent(plugin, tmp_path, place, call, method):
    plugin("stalls", STALLS)
    root = place(tmp_path / "data", "a.mp4", "b.mp4")
    code = f'import zoo\nroot = {str(root)!r}\nif __name__ == "__main__":\n    {CALLS[call]}'
    arguments = started_by(method, write(tmp_path / "a.py", code))
    with subprocess.Popen([sys.executable, *arguments]) as parent:
        wait_until(lambda: len(list(root.glob("*.pid"))) == 2 or parent.poll() is not None, 120)
        parent.kill()
    workers = [int(path.stem) for path in root.glob("*.pid")]
    assert len(workers) == 2
    ended = wait_until(lambda: not any(map(is_running, workers)), 10)
    for worker in filter(is_running, workers):
        os.kill(worker, signal.SIGKILL)
    assert ended


def test_a_worker_killed_between_two_files_is_started_again(tmp_path, place):
    def kill_the_worker(done, total):
        for child in set(multiprocessing.active_children()) - earlier if done == 1 else ():
            child.kill()
            child.join()

    earlier = set(multiprocessing.active_children())
    root = place(tmp_path / "data", "a.mp4", "b.mp4")
    copy = zoo.prepare("video-folder", root, tmp_path / "copy", workers=1, progress=kill_the_worker)
    assert (copy.files, copy.problems) == (2, [])


V1 = {"cpu/cpu.cfs_quota_us": "250000\n", "cpu/cpu.cfs_period_us": "100000\n"}


@pytest.mark.parametrize(
    ("groups", "files", "cores"),
    [
        ("0::/", {"cpu.max": "150000 100000\n"}, 2),
        ("0::/", {"cpu.max": "20000 100000\n"}, 1),
        ("0::/", {"cpu.max": "max 100000\n"}, 64),
        ("0::/", {"cpu.max": "9900000 100000\n"}, 64),
        ("0::/pod/job", {"pod/cpu.max": "400000 100000", "pod/job/cpu.max": "800000 100000"}, 4),
        ("3:memory:/a\n2:cpu,cpuacct:/docker/1f", V1, 3),
        ("2:cpu:/", {**V1, "cpu/cpu.cfs_quota_us": "-1\n"}, 64),
        (None, {}, 64),
    ],
)
def test_cores_follow_the_quota(tmp_path, monkeypatch, groups, files, cores):
    if groups:
        write(tmp_path / "proc/self/cgroup", groups + "\n")
    for name, text in files.items():
        write(tmp_path / "sys/fs/cgroup" / name, text)
    quota = _process.cpu_quota(tmp_path)
    monkeypatch.setattr(_process, "cpu_quota", lambda: quota)
    monkeypatch.setattr(os, "sched_getaffinity", lambda process: range(64), raising=False)
    assert _process.cores() == cores


def test_the_quota_sets_the_decoders_threads(clip, monkeypatch):
    monkeypatch.setattr(os, "sched_getaffinity", lambda process: range(64), raising=False)
    monkeypatch.setattr(_process, "cpu_quota", lambda: 2.5)
    with zoo.open_video(clip) as video:
        assert video.stream.source.threads == 3


def note_seed(worker):
    torch.utils.data.get_worker_info().dataset.dataset[:] = [torch.initial_seed()] * 4


def test_workers_seeds_differ_by_rank_and_epoch_and_repeat():
    def seeds(rank):
        options = {"num_workers": 2, "worker_init_fn": note_seed, "rank": rank, "world_size": 2}
        loader = zoo.loader([0] * 4, None, seed=1, **options)
        return [*loader, *loader]

    first = seeds(0)
    assert len({*first, *seeds(1)}) == 8
    assert seeds(0) == first


def test_set_epoch_on_a_dataset_from_inference_mode(kinetics):
    def load():
        return zoo.load("kinetics400", kinetics, num_frames=2, scale=32, size=24, seed=0)

    with torch.inference_mode():
        dataset = load()
    usual, before = load(), dataset[0]["video"]
    dataset.set_epoch(3), usual.set_epoch(3)
    assert torch.equal(dataset[0]["video"], usual[0]["video"])
    assert not torch.equal(dataset[0]["video"], before)
