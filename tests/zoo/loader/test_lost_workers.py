"""Samples that are skipped, that hang, and that kill their worker."""

import ctypes
import faulthandler
import multiprocessing
import os
import resource
import signal
import time
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import pytest
import torch
from torch.utils.data import Subset

import zoo
from tests.rows import ids, rows
from tests.support import one_warning, write

pytestmark = pytest.mark.filterwarnings("ignore:This DataLoader will create")


def sleep():
    time.sleep(100)


def hold_the_gil():
    ctypes.PyDLL(None).sleep(100)


def die(*ignored):
    os.kill(os.getpid(), signal.SIGKILL)


def crash():
    faulthandler.disable()
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    os.abort()


def refuse():
    raise zoo.DecodeError("it is junk")


@dataclass
class Fault:
    """A `finish` that does something in some rows. With a `marker`, it does so only once."""

    action: object
    ids: tuple = ("a3",)
    marker: Path | None = None

    def __call__(self, sample, row, rng):
        if row["id"] in self.ids and not (self.marker and self.marker.exists()):
            self.marker and self.marker.touch()
            self.action()
        return sample


def drawn(batches):
    return [list(zip(batch["id"], batch["draw"].tolist())) for batch in batches]


def expected(**options):
    return drawn(zoo.loader(rows(12, seed=0), 3, **options))


@pytest.mark.parametrize(
    ("action", "kind", "method"),
    [(sleep, "hang", "fork"), (hold_the_gil, "hang", "fork"), (die, "killed", "fork"), (refuse, "damaged", "fork"),
     (sleep, "hang", "forkserver"), (crash, "crash", "forkserver")],
)  # fmt: skip
@pytest.mark.slow
def test_it_costs_one_sample(action, kind, method):
    dataset = rows(12, seed=0, finish=Fault(action), on_error="skip")
    options = {"sample_timeout": 1.5, "multiprocessing_context": method, "persistent_workers": True}
    loader = zoo.loader(dataset, 3, num_workers=2, **options)
    with one_warning("is skipped"):
        batches = drawn(loader)
    assert batches == [[x for x in batch if x[0] != "a3"] for batch in expected()]
    assert [(x.path, x.kind) for x in loader.failures] == [("/a3", kind)]
    assert len(ids(loader)) == 11


@pytest.mark.parametrize("option", ["sample_timeout", "timeout"])
@pytest.mark.slow
def test_a_hang_is_replaced_or_raised(option):
    def loader(on_error):
        dataset = rows(12, seed=0, finish=Fault(sleep), on_error=on_error)
        return zoo.loader(dataset, 3, num_workers=1, **{option: 1})

    with one_warning("/a3.*timed out after 1 seconds; another row"):
        batches = list(loader("replace"))
    pairs = zip(sum(drawn(batches), []), sum(expected(), []), ids(batches, "replaced"))  # noqa: RUF017
    assert [then[0] for now, then, replaced in pairs if replaced or now != then] == ["a3"]
    with pytest.raises(zoo.DecodeError, match="/a3.*timed out") as caught:
        list(loader("raise"))
    assert (caught.value.kind, isinstance(caught.value, RuntimeError)) == ("hang", True)


@pytest.mark.slow
def test_the_timeout_is_for_each_sample_and_not_for_the_wait():
    dataset = rows(6, finish=Fault(partial(time.sleep, 0.4), tuple(f"a{n}" for n in range(6))))
    batches = iter(zoo.loader(dataset, 5, num_workers=1, sample_timeout=1.5, prefetch_factor=1))
    next(batches), time.sleep(2.2)
    assert len(ids(batches)) == 1


def test_without_a_timeout_the_file_is_named(monkeypatch):
    monkeypatch.setattr("zoo._loader.workers._WARNING_SECONDS", 0.5)
    dataset = rows(12, seed=0, finish=Fault(partial(time.sleep, 3)))
    with pytest.warns(zoo.ZooWarning) as caught:  # A slow start of the worker warns too.
        assert drawn(zoo.loader(dataset, 3, num_workers=1)) == expected()
    assert sum("minutes for /a3" in str(x.message) for x in caught) == 1


def test_one_death_costs_nothing(tmp_path):
    loader = zoo.loader(
        rows(12, seed=0, finish=Fault(die, marker=tmp_path / "died")), 3, num_workers=2
    )
    assert (drawn(loader), loader.failures, (tmp_path / "died").exists()) == (expected(), [], True)


def test_workers_that_are_killed_from_outside_come_back():
    earlier, batches = set(multiprocessing.active_children()), []
    loader = zoo.loader(rows(12, seed=0), 3, num_workers=2, persistent_workers=True)
    for batch in loader:
        batches.append(batch)
        time.sleep(0.2)  # So that no sample is to blame twice.
        for child in set(multiprocessing.active_children()) - earlier:
            child.kill()
    assert drawn(batches) == expected()
    assert sorted(ids(loader)) == sorted(ids(batches))
    del loader
    assert set(multiprocessing.active_children()) <= earlier


@pytest.mark.parametrize(
    ("options", "subject"),
    [
        ({"collate_fn": die}, "collation"),
        ({"worker_init_fn": die}, "worker_init_fn"),
    ],
)
def test_a_death_outside_any_sample_ends_the_run(options, subject):
    with pytest.raises(RuntimeError, match=f"{subject}.*exit code -9"):
        list(zoo.loader(rows(2, on_error="skip"), num_workers=1, **options))


class Odd(Exception):
    def __init__(self, a, b):
        super().__init__(f"{a} and {b}")


class Foreign:
    def __init__(self, count=None):
        self.count = count

    def __len__(self):
        return 4

    def __getitem__(self, index):
        if self.count is None:
            raise Odd(1, 2) if index else KeyError("mine")
        with self.count.get_lock():
            self.count.value += 1
        return torch.full((20_000,), torch.utils.data.get_worker_info().id)


def test_a_workers_error_arrives_with_its_traceback():
    with pytest.raises(KeyError, match="(?s)mine.*in __getitem__"):
        list(zoo.loader(Foreign(), num_workers=1))
    with pytest.raises(RuntimeError, match="Odd: 1 and 2"):
        list(zoo.loader(Subset(Foreign(), [1]), num_workers=1))


def test_workers_take_turns_and_may_share_values():
    context = multiprocessing.get_context("forkserver")
    dataset = Foreign(context.Value("i", 0))
    batches = zoo.loader(dataset, num_workers=2, multiprocessing_context=context)
    assert ([int(x[0, 0]) for x in batches], dataset.count.value) == ([0, 1, 0, 1], 4)


def test_check_tries_a_file_again_after_one_death(tmp_path, place):
    root, marker = place(tmp_path / "data", "a.mp4"), tmp_path / "died"
    table = [{"path": "a.mp4", "id": "a3"}]
    assert zoo.check("clips", root, metadata=table, finish=Fault(die, marker=marker)).problems == []
    assert marker.exists()
    assert [
        x.kind for x in zoo.check("clips", root, metadata=table, finish=Fault(die)).problems
    ] == ["killed"]


@pytest.mark.filterwarnings("ignore:.*junk")
def test_an_empty_batch_is_not_handed_over_but_is_counted():
    dataset = rows(6, finish=Fault(refuse, ("a2", "a3", "a4")), on_error="skip")
    with pytest.raises(zoo.DecodeError, match="junk"):
        dataset[2]
    loader, resumed = (zoo.loader(Subset(dataset, range(6)), 2, shuffle=False) for _ in range(2))
    assert [x["id"] for x in loader] == [["a0", "a1"], ["a5"]]
    next(batches := iter(loader)), next(batches)
    resumed.load_state_dict(loader.state_dict())
    assert (ids(resumed), resumed.epoch) == (["a0", "a1", "a5"], 3)
    assert len(rows(6, exclude=tuple(loader.failures))) == 3


@pytest.mark.filterwarnings("ignore:.*junk")
@pytest.mark.parametrize("size", [1, 2])
def test_skipping_never_leaves_a_shuffling_rank_a_step_short(size):
    dataset = rows(
        40, seed=0, finish=Fault(refuse, tuple(f"a{n}" for n in range(36))), on_error="skip"
    )
    passes = [list(zoo.loader(dataset, size, rank=rank, world_size=2)) for rank in range(2)]
    assert list(map(len, passes)) == [20 // size] * 2
    assert {x for batches in passes for x in ids(batches)} == {"a36", "a37", "a38", "a39"}
    in_order = (zoo.loader(dataset, size, rank=n, world_size=2, shuffle=False) for n in range(2))
    assert list(map(ids, in_order)) == [["a36", "a38"], ["a37", "a39"]]


@pytest.mark.filterwarnings("ignore:.*b.mp4")
def test_skip_with_buckets_and_preview(tmp_path, place):
    write(place(tmp_path, "a.mp4", "c.mp4") / "b.mp4", "junk")
    dataset = zoo.load("video-folder", tmp_path, num_frames=2, size=8, on_error="skip")
    (batch,) = zoo.loader(dataset, 3, buckets=True, num_workers=1, shuffle=False)
    assert batch["video"].equal(torch.stack([dataset[0]["video"], dataset[2]["video"]]))
    assert len(zoo.preview(dataset).strips) == 2


def test_an_error_of_a_transform_is_never_skipped(tmp_path, place):
    dataset = zoo.load(
        "video-folder", place(tmp_path, "a.mp4"), transform=lambda x: refuse(), on_error="skip"
    )
    with pytest.raises(zoo.DecodeError, match="junk"):
        list(zoo.loader(dataset))
