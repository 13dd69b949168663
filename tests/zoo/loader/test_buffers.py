"""A batch's memory lasts however the batch is kept or sent, though a worker fills it again."""

import multiprocessing
import os
import shutil
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import pytest
import torch

import zoo
from tests.support import encode, pattern, write
from zoo._loader import buffers

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only Linux reuses buffers")


@pytest.fixture(scope="module")
def dataset(tmp_path_factory):
    """Its 24 clips all differ."""
    path = encode(tmp_path_factory.mktemp("buffers") / "a.mp4", pattern(48, 64, 64))
    options = {"num_frames": 2, "stride": 1, "window_frames": 2, "size": 64, "scale": 64}
    return zoo.load("clips", path.parent, metadata="*.mp4", augment=False, **options)


def inode(tensor):
    """Of the file that it is a mapping of."""
    lines = Path("/proc/self/maps").read_text().splitlines()
    return next(x.split()[4] for x in lines if int(x.partition("-")[0], 16) == tensor.data_ptr())


def lend(pool, size=2**16):
    return pool.lend((size,), torch.uint8)


def shared_and_negated(sample, row, rng):
    sample["video"].share_memory_().neg_()
    return sample


def test_a_loop_that_keeps_nothing_needs_few_buffers(dataset):
    seen = set()
    for index, batch in enumerate(zoo.loader(dataset, num_workers=1, shuffle=False)):
        assert torch.equal(batch["video"][0], dataset[index]["video"])
        seen.add(inode(batch["video"]))
    assert len(seen) <= 8


@pytest.mark.parametrize("strategy", ["file_descriptor", "file_system"])
@pytest.mark.parametrize("every", [1, 9])
def test_parts_of_batches_that_are_kept_stay_as_they_were(dataset, monkeypatch, strategy, every):
    monkeypatch.setattr(torch.multiprocessing, "_sharing_strategy", strategy)
    batches = enumerate(zoo.loader(dataset, num_workers=1, shuffle=False))
    kept = {n: batch["video"][0, 1].numpy() for n, batch in batches if n % every == 0}
    assert all((part == dataset[n]["video"][1].numpy()).all() for n, part in kept.items())


def test_batches_may_be_shared_again_in_another_way(dataset, monkeypatch):
    kept = []
    for batch in zoo.loader(dataset, num_workers=1, shuffle=False):
        monkeypatch.setattr(torch.multiprocessing, "_sharing_strategy", "file_system")
        kept.append(batch["video"].share_memory_())
    assert torch.equal(torch.cat(kept), torch.stack([x["video"] for x in dataset]))


@pytest.mark.parametrize("strategy", ["file_descriptor", "file_system"])
@pytest.mark.parametrize("key", ["video", "frame_indices"])
def test_a_view_outlives_sending_its_batch(dataset, monkeypatch, strategy, key):
    monkeypatch.setattr(torch.multiprocessing, "_sharing_strategy", strategy)
    queue, views, received = multiprocessing.SimpleQueue(), [], []
    for batch in zoo.loader(dataset, 3, num_workers=1, shuffle=False):
        views.append(torch.from_numpy(batch[key].numpy()))
        queue.put(batch[key])
        received.append(queue.get())
    expected = torch.stack([sample[key] for sample in dataset])
    assert torch.equal(torch.cat(views), expected)
    assert torch.equal(torch.cat(received), expected)


def test_a_batch_is_shared_as_a_dataloaders_is(dataset):
    batch = next(iter(zoo.loader(dataset, 3, num_workers=1)))
    assert batch["video"].is_shared()


WITH_LITTLE_SHARED_MEMORY = """
import multiprocessing, sys, torch, zoo

multiprocessing.set_start_method("fork")
data = zoo.load("video-folder", sys.argv[1], size=224, on_error="skip")
ways = [
    (data, {}),
    (data, {"collate_fn": lambda xs: {"video": torch.stack([x["video"] for x in xs])}}),
    (data.with_options(finish=lambda x, *_: x | {"video": x["video"] + 1}), {}),
]
for dataset, options in ways:
    loader = zoo.loader(dataset, 2, shuffle=False, num_workers=1, **options)
    print([len(batch["video"]) for batch in loader])
"""


@pytest.mark.slow
def test_batches_need_no_room_in_dev_shm(tmp_path, place):
    script = 'mount -t tmpfs -o size=1m none /dev/shm && exec "$@"'
    alone = ["unshare", "-rm", "sh", "-c", script, "sh"]
    if not shutil.which("unshare") or subprocess.run([*alone, "true"]).returncode:
        pytest.skip("needs a mount namespace")
    write(place(tmp_path, "0.mp4", "1.mp4", "2.mp4") / "3.mp4", "junk")
    command = [*alone, sys.executable, "-c", WITH_LITTLE_SHARED_MEMORY, tmp_path]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.stdout == "[2, 1]\n" * 3, result.stderr


def test_a_clip_that_is_shared_and_changed_in_the_worker_arrives_changed(dataset):
    loader = zoo.loader(dataset.with_options(finish=shared_and_negated), 2, num_workers=1)
    assert torch.equal(
        torch.cat([x["video"] for x in loader]), -torch.stack([x["video"] for x in dataset])
    )


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_buffer_that_only_another_process_holds_is_not_lent():
    pool, (waits, ends) = buffers.Buffers(2), os.pipe()
    first = inode(tensor := lend(pool))
    if not (child := os.fork()):
        os._exit(len(os.read(waits, 1)))
    del tensor
    assert inode(held := lend(pool)) != first
    os.write(ends, b"x")
    os.waitpid(child, 0)
    assert inode(larger := lend(pool, 2**17)) == first
    assert (larger.fill_(1).sum(), held.sum()) == (2**17, 0)
    pool.release()


def test_where_locks_do_not_hold_nothing_is_lent_twice(monkeypatch):
    monkeypatch.setattr(buffers.fcntl, "flock", lambda *_: None)
    pool = buffers.Buffers(2)
    first, second = lend(pool), lend(pool)
    assert inode(first) != inode(second)


def test_persistent_workers_free_their_buffers_after_a_pass(dataset):
    def buffers_of(process):
        found = set()
        for link in Path(f"/proc/{process}/fd").iterdir():
            with suppress(FileNotFoundError):
                if "zoo-batch" in os.readlink(link):
                    found.add(link.stat().st_ino)
        return found

    def held():
        return buffers_of(loader._idle._workers[0].child._process.pid) - inherited

    inherited = buffers_of("self")  # Of batches that other tests left behind.
    loader = zoo.loader(dataset, num_workers=1, shuffle=False, persistent_workers=True)
    for _ in range(2):
        assert sum(1 for _ in loader) == 24
        deadline = time.monotonic() + 20
        while held():
            assert time.monotonic() < deadline
