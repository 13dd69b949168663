"""A worker fills its shared memory again, but never while anyone holds a part of it."""

import os
import sys
import time
from pathlib import Path

import pytest
import torch

import zoo
from tests.support import encode, pattern
from zoo._loader import buffers

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only Linux reuses buffers")


@pytest.fixture(scope="module")
def dataset(tmp_path_factory):
    """Its 24 clips all differ."""
    path = encode(tmp_path_factory.mktemp("buffers") / "a.mp4", pattern(48, 64, 64))
    options = {"num_frames": 2, "stride": 1, "window_frames": 2, "size": 64, "scale": 64}
    return zoo.load("clips", path.parent, metadata="*.mp4", augment=False, **options)


def inode(storage):
    return os.fstat(storage._get_shared_fd()).st_ino


def test_a_loop_that_keeps_nothing_needs_few_buffers(dataset):
    seen = set()
    for index, batch in enumerate(zoo.loader(dataset, num_workers=1, shuffle=False)):
        assert torch.equal(batch["video"][0], dataset[index]["video"])
        seen.add(inode(batch["video"].untyped_storage()))
    assert len(seen) <= 8


@pytest.mark.parametrize("strategy", ["file_descriptor", "file_system"])
@pytest.mark.parametrize("every", [1, 9])
def test_parts_of_batches_that_are_kept_stay_as_they_were(dataset, monkeypatch, strategy, every):
    monkeypatch.setattr(torch.multiprocessing, "_sharing_strategy", strategy)
    batches = enumerate(zoo.loader(dataset, num_workers=1, shuffle=False))
    kept = {n: batch["video"][0, 1].numpy() for n, batch in batches if n % every == 0}
    assert all((part == dataset[n]["video"][1].numpy()).all() for n, part in kept.items())


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_buffer_that_only_another_process_holds_is_not_lent():
    pool, (waits, ends) = buffers.Buffers(2), os.pipe()
    first = inode(storage := pool.storage(2**16))
    if not (child := os.fork()):
        os._exit(len(os.read(waits, 1)))
    del storage
    assert inode(pool.storage(2**16)) != first
    os.write(ends, b"x")
    os.waitpid(child, 0)
    assert inode(larger := pool.storage(2**17)) == first
    assert larger.fill_(1).nbytes() == 2**17
    pool.release()


def test_where_locks_do_not_hold_nothing_is_lent_twice(monkeypatch):
    monkeypatch.setattr(buffers.fcntl, "flock", lambda *_: None)
    pool = buffers.Buffers(2)
    storages = [pool.storage(16).fill_(value) for value in range(3)]
    assert [storage[0] for storage in storages] == [0, 1, 2]


def test_persistent_workers_free_their_buffers_after_a_pass(dataset):
    def held():
        links = Path(f"/proc/{loader._idle._workers[0].child._process.pid}/fd").iterdir()
        return [link for link in links if "zoo-batch" in os.path.realpath(link)]

    loader = zoo.loader(dataset, num_workers=1, shuffle=False, persistent_workers=True)
    for _ in range(2):
        assert sum(1 for _ in loader) == 24
        deadline = time.monotonic() + 20
        while held():
            assert time.monotonic() < deadline
