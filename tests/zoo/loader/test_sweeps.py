"""Which worker gets a batch of windows."""

from functools import partial
from itertools import pairwise

import pytest
import torch

import zoo
from tests.support import encode, pattern
from zoo._loader.fetch import BatchTask
from zoo._loader.workers import assigned, continues_video, is_mostly_decoding_windows
from zoo_plugins.readers._pyav import indexed

COUNT = 120


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    folder = tmp_path_factory.mktemp("sweeps")
    for name in ("a.mp4", "b.mp4"):
        encode(folder / name, pattern(COUNT, 48, 64), options={"g": "250", "sc_threshold": "0"})
    return folder


def windows(root, **options):
    usual = {"num_frames": 8, "stride": 1, "window_frames": 8, "window_hop": 4, "augment": False}
    usual |= {} if "transform" in options else {"size": 32, "scale": 40}
    return zoo.load("clips", root, metadata="*.mp4", **usual | options)


def count_frames(counts, worker):
    def counting(*arguments):
        for frame in feed(*arguments):
            counts[worker] += 1
            yield frame

    feed, indexed._feed = indexed._feed, counting


def test_each_of_two_workers_decodes_one_video_once(root):
    dataset, counts = windows(root), torch.zeros(2).share_memory_()
    options = {"shuffle": False, "worker_init_fn": partial(count_frames, counts)}
    videos = [batch["video"] for batch in zoo.loader(dataset, 2, num_workers=2, **options)]
    assert all(COUNT <= count <= COUNT * 1.3 for count in counts)
    assert torch.equal(torch.cat(videos), torch.stack([x["video"] for x in dataset]))


@pytest.mark.parametrize(
    ("options", "batches", "expected"),
    [
        ({}, [[0, 1], [2, 3], [4]], [True, True]),
        ({}, [[2, 3], [0, 1], [9]], [False, False]),  # Back, and then a gap.
        ({}, [[27], [28, 29], [30], [31]], [True, False, True]),  # 29 is in the next video.
        ({"transform": torch.clone}, [[0], [1]], [False]),
        ({"finish": lambda sample, *_: sample}, [[0], [1]], [False]),
        ({"fields": {"one": lambda *_: 1}}, [[0], [1]], [False]),
        ({"window_frames": None, "window_hop": None}, [[0], [1]], [False]),
    ],
)
def test_which_batches_go_on(root, options, batches, expected):
    dataset = windows(root, **options)
    pays = is_mostly_decoding_windows(dataset)
    assert [pays and continues_video(dataset, *pair) for pair in pairwise(batches)] == expected


@pytest.mark.parametrize("count", [1, 2, 3, 4, 8, 16])
@pytest.mark.parametrize("prefetch", [1, 2, 8])
def test_half_of_the_workers_always_have_a_batch(count, prefetch):
    def workers(continues):
        tasks = (BatchTask(0, 0, [n]) for n in range(400))
        return [worker for worker, _ in assigned(tasks, range(count), count * prefetch, continues)]

    assert workers(None) == [n % count for n in range(400)]
    order = workers(lambda before, batch: True)
    assert min(len(set(order[n : n + count * prefetch])) for n in range(200)) >= count / 2
    assert order[0] == order[1]
