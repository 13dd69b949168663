import hashlib
import json
import pickle
import random
import shutil

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from torch.utils.data import ConcatDataset, DataLoader, Subset

import zoo
from tests.support import encode, pattern, python, write
from zoo._clip.opener import Opener
from zoo._loader.order import Order

SMALL = {"num_frames": 2, "scale": 32, "size": 24}


def load(root, **options):
    return zoo.load("kinetics400", root, **(SMALL | options))


def digests(batches):
    return [
        [
            [i, hashlib.sha1(v.numpy().tobytes()).hexdigest()]
            for i, v in zip(b["index"].tolist(), b["video"])
        ]
        for b in batches
    ]


def order(loader):
    return [index for batch in loader for index in batch["index"].tolist()]


def jittered(frames):
    """As torchvision's transforms do, it draws from the global generators."""
    return frames[..., :8, :8] + torch.rand(()) + random.random() + np.random.rand()


def noisy_loader(root, **options):
    return zoo.loader(zoo.load("kinetics400", root, num_frames=2, transform=jittered), 5, **options)


@pytest.mark.parametrize(("workers", "start"), [(1, "fork"), (2, "fork"), (2, "spawn")])
@pytest.mark.slow
def test_samples_do_not_depend_on_workers(kinetics, workers, start):
    dataset, alone = load(kinetics, seed=1), load(kinetics, seed=1)
    loader = zoo.loader(
        dataset, 5, num_workers=workers, multiprocessing_context=start, persistent_workers=True
    )
    passes = [digests(loader), digests(loader)]
    dataset.set_epoch(7)
    passes.append(digests(loader))
    loader.set_epoch(0)
    passes.append(digests(loader))
    assert passes[0] == passes[3] != passes[1]
    for epoch, batches in zip((0, 1, 7), passes):
        alone.set_epoch(epoch)
        expected = [pair for (pair,) in digests(DataLoader(alone))]
        assert sorted(pair for batch in batches for pair in batch) == expected


def test_set_epoch_reaches_a_plain_loaders_persistent_workers(kinetics):
    dataset = pickle.loads(pickle.dumps(load(kinetics, seed=1, limit=3)))
    loader = DataLoader(dataset, num_workers=1, persistent_workers=True)
    first = digests(loader)
    dataset.set_epoch(1)
    assert first != digests(loader) == digests(DataLoader(dataset))


def test_without_a_seed_workers_and_epochs_differ_and_torch_repeats_a_run(kinetics):
    def run():
        torch.manual_seed(5)
        loader = DataLoader(Subset(load(kinetics), [0] * 4), num_workers=2)
        return digests(loader) + digests(loader)

    first = run()
    assert len({pair[1] for (pair,) in first}) > 6
    assert run() == first


def test_the_loader_changes_neither_the_dataset_nor_torchs_stream(kinetics):
    dataset = load(kinetics, seed=1)
    before, state = dataset[0]["video"], torch.get_rng_state()
    loader = zoo.loader(dataset, 6)
    loader.set_epoch(3)
    assert sorted(order(loader)) == list(range(12))
    assert dataset[0]["video"].equal(before)
    assert torch.get_rng_state().equal(state)
    assert not isinstance(loader, DataLoader)


def test_where_the_seed_comes_from(kinetics):
    dataset = load(kinetics)
    assert digests(zoo.loader(dataset, 4, seed=3)) == digests(zoo.loader(load(kinetics, seed=3), 4))
    torch.manual_seed(0)
    first, second = zoo.loader(dataset), zoo.loader(dataset)
    torch.manual_seed(0)
    assert order(zoo.loader(dataset)) == order(first) != order(second)


def test_shuffle_follows_the_recipe(kinetics):
    assert order(zoo.loader(load(kinetics, seed=0))) != list(range(12))
    for options in ({"augment": False}, {"clips": 2}):
        assert order(zoo.loader(load(kinetics, **options), 5)) == list(range(12))


def test_neighbouring_seeds_share_no_orders():
    plans = [Order(50, seed, epoch, True, False, 50, 1) for seed in range(8) for epoch in range(8)]
    orders = {tuple(plan.by_rank()(0).samples) for plan in plans}
    assert len(orders) == 64


def test_a_broken_pass_starts_again_and_a_full_one_moves_on(kinetics):
    loader = zoo.loader(load(kinetics, seed=0), 4)
    peeked = next(iter(loader))["index"].tolist()
    assert order(loader)[:4] == peeked
    assert loader.epoch == 1
    batches = iter(loader)
    for _ in range(len(loader)):  # Without asking for the end, as Lightning does.
        next(batches)
    iter(loader)
    assert loader.epoch == 2


@given(
    st.lists(st.integers(0, 3), min_size=1, max_size=40),
    st.integers(1, 5),
    st.integers(1, 4),
    st.booleans(),
    st.booleans(),
    st.booleans(),
)
def test_sharding(labels, batch_size, world, shuffle, drop_last, bucketed):
    buckets = np.unique(labels, return_inverse=True)[1] if bucketed else None
    plan = Order(len(labels), 1, 2, shuffle, drop_last, batch_size, world, buckets=buckets)
    shards = [
        [b.samples[b.at(n)] for n in range(len(b))] for b in map(plan.by_rank(), range(world))
    ]
    seen = [index for shard in shards for batch in shard for index in batch]
    assert [len(shard) for shard in shards] == [plan.length(rank) for rank in range(world)]
    assert len(seen) == len(set(seen))
    if shuffle:
        assert len({len(shard) for shard in shards}) == 1
    if not drop_last:
        assert len(labels) - len(seen) <= shuffle * (world - 1) * (batch_size if bucketed else 1)
    for batch in (batch for shard in shards for batch in shard):
        assert len(batch) == batch_size if drop_last else 0 < len(batch) <= batch_size
        assert not bucketed or len({labels[index] for index in batch}) == 1


def test_what_is_left_over_differs_each_epoch(kinetics):
    loaders = [zoo.loader(load(kinetics), 2, rank=rank, world_size=5) for rank in range(5)]
    left = [
        frozenset(range(12)) - {i for loader in loaders for i in order(loader)} for _ in range(3)
    ]
    assert [len(rest) for rest in left] == [2, 2, 2]
    assert len(set(left)) == 3


@pytest.mark.slow
def test_resuming_in_a_new_process_with_other_workers(kinetics, tmp_path):
    unbroken = noisy_loader(kinetics, num_workers=2)
    list(unbroken)
    batches = iter(unbroken)
    next(batches)
    torch.save(unbroken.state_dict(), tmp_path / "state.pt")
    assert (tmp_path / "state.pt").stat().st_size < 4000
    expected = digests(batches) + digests(unbroken)
    code = f"""
from tests.zoo.loader.test_loader import *
loader = noisy_loader({str(kinetics)!r}, num_workers=1)
loader.load_state_dict(torch.load({str(tmp_path / "state.pt")!r}, weights_only=True))
loader.set_epoch(1)
print(json.dumps(digests(loader) + digests(loader)))
"""
    assert json.loads(python("-c", code, check=True).stdout) == expected


@pytest.fixture
def opened(monkeypatch):
    paths, open_ = [], Opener.open
    monkeypatch.setattr(Opener, "open", lambda self, path: paths.append(path) or open_(self, path))
    return paths


@pytest.mark.parametrize("done", [0, 2, 3])
@pytest.mark.parametrize("pinned", [False, True])
def test_resuming_decodes_nothing_to_skip(kinetics, opened, done, pinned):
    first = noisy_loader(kinetics)
    batches = iter(first)
    for _ in range(done):
        next(batches)
    second = noisy_loader(kinetics)
    second.load_state_dict(first.state_dict())
    rest, following = digests(batches), digests(first)
    opened.clear()
    if pinned:
        second.set_epoch(0)
    got = digests(second)
    assert got == (rest if rest or pinned else following)
    assert len(opened) == sum(map(len, got))


def test_a_state_of_version_1_always_resumes(kinetics):
    state = {
        "version": 1, "seed": 5, "epoch": 2, "batches": 1, "batch_size": 4, "world_size": 1, "shuffle": True,
        "dataset": "kinetics400, 12 samples, seed None, files 8c79ccc579a8", "drop_last": False, "buckets": None,
    }  # fmt: skip
    loader = zoo.loader(load(kinetics), 4)
    loader.load_state_dict(state)
    bits = np.random.PCG64(np.random.SeedSequence(5, spawn_key=(1, 2, 0))).random_raw(12)
    assert order(loader) == np.argsort(bits)[4:].tolist()


def test_lightnings_calls_never_replay_an_epoch(kinetics):
    loader = zoo.loader(load(kinetics), 4)
    loader.load_state_dict(loader.state_dict() | {"batches": 3})
    iter(loader)
    loader.sampler.set_epoch(0)
    assert loader.epoch == 1
    batches = iter(loader)
    loader.sampler.set_epoch(2)
    next(batches)
    assert [loader.state_dict()[key] for key in ("epoch", "batches")] == [2, 1]


def test_another_epoch_drops_the_restored_position(kinetics):
    loader = zoo.loader(load(kinetics), 4)
    loader.load_state_dict(loader.state_dict() | {"batches": 2})
    loader.set_epoch(1)
    assert len(order(loader)) == 12


def test_a_state_follows_its_data_to_another_root_and_nothing_else(kinetics, tmp_path):
    state = zoo.loader(load(kinetics), 4).state_dict()
    shutil.copytree(kinetics, tmp_path, dirs_exist_ok=True)
    zoo.loader(load(tmp_path), 4).load_state_dict(state)
    (tmp_path / "train/yoga/01.mp4").rename(tmp_path / "train/yoga/02.mp4")
    for loader, changes, message in (
        (zoo.loader(load(tmp_path), 4), {}, "another dataset"),
        (zoo.loader(load(kinetics), 4, drop_last=True), {}, "another drop last"),
        (zoo.loader(load(kinetics), 4, balance="label"), {}, "another weights or balance"),
        (zoo.loader(load(kinetics), 4), {"version": 4}, "upgrade"),
        (zoo.loader(load(kinetics), 4), {"earlier": None}, "damaged"),
        (zoo.loader(load(kinetics), 4), {"world_size": 0}, "damaged"),
        (zoo.loader(load(kinetics), 4), {"batches": 9}, "damaged"),
    ):
        with pytest.raises(zoo.OptionError, match=message):
            loader.load_state_dict(state | changes)


class Changed(Subset):
    """Keeps each clip's memory, but not its meaning."""

    __getitems__ = None

    def __getitem__(self, index):
        video = self.dataset[index]["video"]
        room = video.untyped_storage().nbytes() // video.nbytes
        return {"turned": video.transpose(-1, -2), "clips in its memory": room}


def test_workers_write_into_the_batch_unless_the_sample_is_changed(kinetics):
    dataset = Changed(load(kinetics, seed=0), range(4))
    (batch,) = zoo.loader(dataset, 4, num_workers=1, shuffle=False)
    assert batch["clips in its memory"].tolist() == [4] * 4
    assert dataset[0]["clips in its memory"] == 1
    assert batch["turned"].equal(torch.stack([dataset[n]["turned"] for n in range(4)]))


def test_collation():
    samples = [
        {"a": torch.ones(2), "n": 1, "x": 1, "ok": True, "s": "a", "l": [1], "only": 3},
        {"a": torch.ones(2), "n": 2, "x": 0.5, "ok": False, "s": "b", "l": [2, 3]},
    ]
    (batch,) = zoo.loader(samples, 2)
    assert batch["a"].shape == (2, 2)
    assert [batch[key].dtype for key in ("n", "x", "ok")] == [
        torch.int64,
        torch.float64,
        torch.bool,
    ]
    assert (batch["s"], batch["l"], batch["only"]) == (["a", "b"], [[1], [2, 3]], [3, None])
    assert list(zoo.loader(samples, 2, collate_fn=len)) == [2]
    assert next(iter(zoo.loader(samples, None)))["s"] == "a"


def test_subsets_and_concatenations_follow_the_epoch(kinetics):
    dataset = load(kinetics, seed=1)
    loader = zoo.loader(ConcatDataset([Subset(dataset, [3])]))
    list(loader)
    second = digests(loader)
    dataset.set_epoch(1)
    assert second == digests(DataLoader(Subset(dataset, [3])))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"sampler": [0]}, "no sampler"),
        ({"num_worker": 1}, "did you mean 'num_workers'"),
        ({"rank": 1}, "together"),
        ({"rank": 2, "world_size": 2}, "below world_size"),
        ({"in_order": False}, "resume"),
    ],
)
def test_wrong_options(kinetics, options, message):
    with pytest.raises(zoo.OptionError, match=message):
        zoo.loader(load(kinetics), **options)


@pytest.fixture
def mixed(tmp_path):
    """Five wide clips, three that end up as them, three short, three tall and 26 stills."""
    kinds = [(5, 9, 32, 48), (3, 12, 36, 50), (3, 6, 32, 48), (3, 9, 48, 32)]
    for count, *shape in kinds:
        clip = encode(tmp_path / "{}-{}-{}-0.mp4".format(*shape), pattern(*shape))
        for number in range(1, count):
            shutil.copy(clip, str(clip).replace("-0.", f"-{number}."))
    for number in range(26):
        Image.fromarray(pattern(1, 32, 48, number)[0]).save(tmp_path / f"still{number}.png")
    return tmp_path


@pytest.mark.filterwarnings("ignore:.*captions are empty")
def test_buckets(mixed, opened):
    dataset = zoo.load("unified", mixed, num_frames=9, repeat=2, seed=0)
    with pytest.raises(zoo.OptionError, match=r"\.(mp4|png) \(3, .*buckets=True"):
        list(zoo.loader(dataset, 8))
    files = sorted(mixed.iterdir())
    loader = zoo.loader(dataset, 8, buckets=True)
    batches = list(loader)
    assert sorted(order(batches)) == sorted(2 * list(range(40)))
    shapes = sorted(tuple(batch["video"].shape) for batch in batches if batch["video"].shape[2] > 1)
    assert shapes == [(6, 3, 5, 32, 48), (6, 3, 9, 48, 32), (8, 3, 9, 32, 48), (8, 3, 9, 32, 48)]
    assert len(loader) == len(batches) == 11
    assert sorted(mixed.iterdir()) == files

    rest = iter(loader)
    next(rest)
    opened.clear()
    resumed = zoo.loader(dataset, 8, buckets=True)
    resumed.load_state_dict(loader.state_dict())
    assert opened == []
    assert digests(resumed) == digests(rest)

    encode(mixed / "9-48-32-0.mp4", pattern(9, 16, 16))
    opened.clear()
    assert len(zoo.loader(dataset, 8, buckets=True)) == 12
    assert opened == [str(mixed / "9-48-32-0.mp4")]


@pytest.mark.filterwarnings("ignore:.*captions are empty")
def test_replacements_stay_in_their_bucket(mixed):
    write(mixed / "empty.mp4")
    for name, shape in (("9-48-32-0.mp4", (9, 48, 32)), ("alone.mp4", (9, 16, 16))):
        data = encode(mixed / name, pattern(*shape), muxer={"movflags": "faststart"}).read_bytes()
        write(mixed / name, data[:-20])
    with pytest.raises(zoo.DecodeError, match="empty.mp4"):
        len(zoo.loader(zoo.load("unified", mixed, num_frames=9), 4, buckets=True))
    dataset = zoo.load("unified", mixed, num_frames=9, on_error="replace")
    with pytest.warns(zoo.ZooWarning):
        batches = list(zoo.loader(dataset, 4, buckets=True))
    (tall,) = (batch for batch in batches if batch["video"].shape[-2:] == (48, 32))
    assert sorted(tall["replaced"].tolist()) == [False, False, True]
    assert sum(batch["replaced"].sum() for batch in batches) == 3


def test_the_main_process_learns_of_each_bad_file_once(kinetics, tmp_path):
    shutil.copytree(kinetics, tmp_path, dirs_exist_ok=True)
    bad = [
        str(write(tmp_path / "train" / name, "junk")) for name in ("yoga/01.mp4", "zumba/02.mp4")
    ]
    dataset = load(tmp_path, on_error="replace", seed=0)
    loader = zoo.loader(dataset, 3, num_workers=2)
    with pytest.warns(zoo.ZooWarning) as caught:
        batches = [*loader, *loader]
    assert len(caught) == 2
    assert sorted(problem.path for problem in loader.failures) == bad
    for batch in batches:
        assert batch["label"].tolist() == dataset.table.label[batch["index"].tolist()].tolist()
    with pytest.warns(zoo.ZooWarning):
        assert digests(zoo.loader(dataset, 3)) == digests(batches[:4])
