"""`zoo.mix`, and the loader's `weights` and `balance`."""

from collections import Counter
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image
from torch.utils.data import DataLoader, Subset

import zoo
from tests.rows import ids, rows
from tests.support import encode, one_warning, pattern, write
from zoo._dataset.mix import rows_in_cycles

SOURCES = st.lists(st.tuples(st.integers(1, 12), st.integers(1, 9)), min_size=1, max_size=3)


@given(st.integers(1, 300), st.integers(0, 2**32))
def test_each_round_deals_every_row_once(size, key):
    rounds = rows_in_cycles(np.arange(3 * size), size, key).reshape(3, size)
    assert (np.sort(rounds) == np.arange(size)).all()
    assert size < 12 or len(set(map(tuple, rounds))) == 3


@pytest.mark.parametrize("size", [3, 10, 100])
def test_any_row_is_as_likely_in_any_place(size):
    rounds = rows_in_cycles(np.arange(200 * size * size), size, 0).reshape(-1, size)
    for counts in (
        np.bincount(rounds[:, 0]),
        np.bincount((rounds[:, 1] - rounds[:, 0]) % size)[1:],
    ):
        assert np.abs(counts / counts.mean() - 1).max() < 0.35


@settings(max_examples=40)
@given(SOURCES, st.integers(27, 40))
def test_shares_and_rounds(sources, length):
    weights = {name: weight for name, (_, weight) in zip("abc", sources)}
    mixed = zoo.mix({n: rows(size, n) for n, (size, _) in zip("abc", sources)}, weights, length)
    loader = zoo.loader(mixed, 7, seed=0)
    epochs = [list(loader) for _ in range(3)]
    for name, (size, weight) in zip("abc", sources):
        for epoch in epochs:
            assert (len(ids(epoch)), [x[0] for x in ids(epoch)]) == (length, ids(epoch, "source"))
            assert (
                abs(ids(epoch, "source").count(name) - length * weight / sum(weights.values())) < 1
            )
            assert len({(x, y) for x, y in zip(ids(epoch), ids(epoch, "draw"))}) == length
        stream = [x for epoch in epochs for x in ids(epoch) if x[0] == name]
        assert all(
            len(set(x := stream[at : at + size])) == len(x) for at in range(0, len(stream), size)
        )


def test_by_default_a_mix_is_its_sources_in_a_row():
    a, b = rows(2, seed=1), rows(3, "b", seed=2, source=["web"] * 3)
    mixed = zoo.mix({"a": a, "b": b})
    for dataset in (a, b, mixed):
        dataset.set_epoch(4)
    assert list(mixed) == [{**x, "source": "a"} for x in a] + [
        {**x, "source": "b", "source_": "web"} for x in b
    ]
    assert mixed.table[["id", "source", "source_"]].iloc[2].tolist() == ["b0", "b", "web"]


def test_a_plain_dataloader_follows_the_epoch():
    mixed, seen = zoo.mix({"a": rows(6)}, length=2), []
    for epoch in range(3):
        mixed.set_epoch(epoch)
        seen += ids(DataLoader(mixed, 2))
    assert sorted(seen) == [f"a{n}" for n in range(6)]


def test_mixes_nest():
    inner = zoo.mix({"a": rows(50), "b": rows(5, "b")}, {"a": 1, "b": 3})
    outer = zoo.mix({"in": inner, "c": rows(9, "c")}, {"in": 2, "c": 1}, 24)
    found = Counter((x["source"], x.get("source_"), x["id"][0]) for x in outer)
    assert found == {("in", "a", "a"): 4, ("in", "b", "b"): 12, ("c", None, "c"): 8}


def test_choosing_from_a_mix():
    mixed = zoo.mix({"a": rows(10), "b": rows(30, "b")}, {"a": 1, "b": 1}, 80)
    train, val = mixed.split(0.75, 0.25)
    assert sorted([*train.table["id"], *val.table["id"]]) == sorted(mixed.table["id"])
    assert Counter(x["source"] for x in train) == {"a": 30, "b": 30}
    assert {x["id"] for x in mixed.select([10, 11])} == {"b0", "b1"}
    assert mixed.with_options(seed=1)[0] == mixed.with_options(seed=1)[0] != mixed[0]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (lambda a: ([a],), "by name"),
        (lambda a: ({},), "by name"),
        (lambda a: ({"a": Subset(a, [0])},), "select"),
        (lambda a: ({"a": a}, [1]), "must be a dict"),
        (lambda a: ({"a": a}, {"a": 1, "b": 1}), "unknown source 'b'"),
        (lambda a: ({"a": a, "b": a}, {"a": 1}), "lacks 'b'"),
        (lambda a: ({"a": a}, {"a": -1}), "weight of 'a'"),
        (lambda a: ({"a": a}, {"a": 0}), "above 0"),
        (lambda a: ({"a": a}, None, 0), "length"),
    ],
)
def test_a_wrong_mix(arguments, message):
    with pytest.raises(zoo.OptionError, match=message):
        zoo.mix(*arguments(rows(2)))


def test_a_source_is_left_out_only_by_a_weight_of_zero():
    with pytest.raises(zoo.OptionError, match="'b' gets none"):
        zoo.mix({"a": rows(2), "b": rows(2)}, {"a": 99, "b": 1})
    assert {x["source"] for x in zoo.mix({"a": rows(2), "b": rows(2)}, {"a": 1, "b": 0})} == {"a"}


def test_a_label_means_one_class_in_a_mix(tmp_path, place):
    def folder(*classes):
        root = place(tmp_path / "".join(classes), *(f"{name}/a.mp4" for name in classes))
        return zoo.load("video-folder", root)

    clashing = {"pets": folder("cat", "dog"), "birds": folder("cat", "emu")}
    with pytest.raises(zoo.OptionError, match="label 1 is 'dog' in 'pets' and 'emu' in 'birds'"):
        zoo.mix(clashing)
    separate = zoo.mix(clashing, labels="separate")
    assert separate.select([0, 2]).classes is None
    with pytest.raises(zoo.OptionError, match="'dog' in 'both/pets' and 'emu' in 'both/birds'"):
        zoo.mix({"both": separate, "cats": folder("cat")})
    assert zoo.mix({"a": folder("cat"), "b": folder("cat", "dog")}).classes == ["cat", "dog"]


@pytest.mark.parametrize("workers", [0, 1])
def test_a_plain_dataloader_gets_every_row_of_a_weighted_mix(workers):
    mixed = zoo.mix({"a": rows(9), "b": rows(3, "b")}, {"a": 1, "b": 3})
    loader = DataLoader(mixed, 4, shuffle=True, num_workers=workers)
    seen = Counter(name for _ in range(3) for name in ids(loader) if name.startswith("a"))
    assert seen == {f"a{number}": 1 for number in range(9)}


@pytest.mark.filterwarnings("ignore:.*in its place")
@pytest.mark.parametrize("wrap", [lambda x: x, lambda x: Subset(x, range(4))])
def test_a_row_of_weight_zero_replaces_no_other(tmp_path, place, wrap):
    write(place(tmp_path, "1.mp4", "2.mp4", "3.mp4") / "0.mp4", "junk")
    data = zoo.load("video-folder", tmp_path, on_error="replace", num_frames=1, size=8)
    loader = zoo.loader(wrap(data), weights=[9, 1, 0, 0], seed=0)
    assert {index for _ in range(4) for index in ids(loader, "index")} == {1}


@pytest.fixture
def media(tmp_path):
    """Videos and stills, of which the first are wide and the last tall."""
    sources = {}
    for name, end, count in (("videos", "mp4", 9), ("stills", "png", 1)):
        for number, shape in enumerate([(32, 48)] * 3 + [(48, 32)] * 2):
            path, frames = tmp_path / name / f"{number}.{end}", pattern(count, *shape, number)
            encode(path, frames) if count > 1 else Image.fromarray(frames[0]).save(write(path))
        table = [{"path": f"{n}.{end}", "caption": f"{name} {n}"} for n in range(5)]
        options = {"lengths": [1, 5], "stride": 1, "sizes": [(16, 24), (24, 16)], "seed": 0}
        sources[name] = zoo.load("t2v", tmp_path / name, metadata=table, **options)
    return sources


def test_a_mix_in_buckets(media):
    mixed = zoo.mix({**media, "again": media["stills"]}, {"videos": 2, "stills": 1, "again": 1}, 12)
    loader = zoo.loader(mixed, lambda shape: 2 if shape[0] > 1 else 6, buckets=True, num_workers=1)
    for _ in range(4):
        length, batches = len(loader), list(loader)
        assert length == len(batches)
        assert Counter(ids(batches, "source")) == {"videos": 6, "stills": 3, "again": 3}
        assert all(len(x["video"]) <= 2 for x in batches if x["video"].shape[2] == 5)
        assert sum(x["video"].shape[2] == 1 for x in batches) <= 2


def test_a_replacement_is_from_the_same_source_and_bucket(media, tmp_path):
    mixed = zoo.mix({**media, "again": media["stills"].select([4])}).with_options(
        on_error="replace"
    )
    loader = zoo.loader(mixed, 4, buckets=True)
    len(loader), write(tmp_path / "stills/0.png", "junk")
    with one_warning("0.png"):
        for _ in range(5):
            (batch,) = (x for x in loader if x["replaced"].any())
            assert (batch["source"], set(batch["caption"])) == (
                ["stills"] * 3,
                {"stills 1", "stills 2"},
            )


def test_every_tool_takes_a_mix(media, tmp_path_factory):
    mixed, out = zoo.mix(media), tmp_path_factory.mktemp("out")
    assert mixed.plan(5).path == mixed[5]["path"]
    assert [x.title.split()[0] for x in zoo.preview(mixed, count=2).strips] == ["videos", "stills"]
    assert zoo.prepare(mixed, out=out, workers=1).files == 10
    assert len(zoo.load("t2v", out / "videos", size=16)) == 5
    write(Path(mixed[6]["path"]), "junk")
    report = zoo.check(mixed, workers=1)
    assert ([x.path[-12:] for x in report.problems], report.summary["rows"]) == (
        ["stills/1.png"],
        {"videos": 5, "stills": 5},
    )
    assert (
        len(zoo.load("t2v", media["stills"].root, metadata=media["stills"].table, exclude=report))
        == 4
    )


@pytest.mark.parametrize("weights", ["w", [0, 1, 3] * 400, torch.tensor([0, 0.1, 0.3] * 400)])
def test_weights(weights):
    loader = zoo.loader(rows(1200, w=[0, 1, 3] * 400), 100, weights=weights, seed=0)
    first, second = list(loader), list(loader)
    counts = Counter(ids(first, "w"))
    assert (counts.total(), counts[0], abs(counts[1] - 300) < 60) == (1200, 0, True)
    assert len(set(ids(first))) < 800 < len(set(ids(first, "draw"))) == 1200
    assert ids(first) != ids(second)


def test_weights_for_any_dataset_and_from_a_column_that_is_no_key(tmp_path, place):
    assert [*zoo.loader(["x", "y"], 2, weights=[0, 1])] == [["y", "y"]]
    write(
        place(tmp_path, "a.mp4", "b.mp4", "c.mp4") / "t.csv",
        "path,caption,w\na.mp4,a,5\nb.mp4,b,0\nc.mp4,c,1\n",
    )
    dataset = zoo.load("t2v", tmp_path, num_frames=1, size=8).select([2, 1])
    assert ids(zoo.loader(dataset, weights="w"), "caption") == ["c", "c"]


def test_a_row_with_no_weight_replaces_none(tmp_path, place):
    write(place(tmp_path, "b.mp4", "c.mp4") / "a.mp4", "junk")
    dataset = zoo.load("video-folder", tmp_path, num_frames=1, size=8, on_error="replace", seed=0)
    loader = zoo.loader(dataset, weights=[9, 0, 1])
    with one_warning("a.mp4"):
        assert {index for _ in range(4) for index in ids(loader, "index")} == {2}


@settings(max_examples=40)
@given(st.lists(st.integers(1, 15), min_size=1, max_size=6), st.integers(1, 3))
def test_balance(sizes, world):
    labels = np.repeat(range(len(sizes)), sizes).tolist()
    dataset, total = rows(len(labels), label=labels), Counter()
    options = {"balance": "label", "world_size": world, "shuffle": False}
    loaders = [zoo.loader(dataset, 4, rank=rank, seed=1, **options) for rank in range(world)]
    for _ in range(3):
        batches = [batch for loader in loaders for batch in loader]
        counts = np.bincount(ids(batches, "label"))
        assert (counts.sum(), len(counts), np.ptp(counts) <= 1) == (len(labels), len(sizes), True)
        assert len(set(ids(batches, "draw"))) == len(labels)
        total.update(ids(batches, "index"))
    for label in range(len(sizes)):
        assert np.ptp([total[n] for n, own in enumerate(labels) if own == label]) <= 1


def test_balance_by_source_and_in_buckets(media):
    mixed = zoo.mix({"videos": media["videos"], "stills": media["stills"].select([0])})
    loader = zoo.loader(mixed, 2, balance="source", buckets=True)
    for _ in range(3):
        length, batches = len(loader), list(loader)
        assert (length, Counter(ids(batches, "source"))) == (
            len(batches),
            {"videos": 3, "stills": 3},
        )


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"weights": "w"}, "row 1 is nan"),
        ({"weights": "id"}, "row 0 is 'a0'"),
        ({"weights": [1, -1]}, "row 1 is -1"),
        ({"weights": [0, 0]}, "above 0"),
        ({"weights": [1]}, "1 weights for 2"),
        ({"weights": {"a": 1}}, "for each row"),
        ({"balance": "label"}, "unknown column"),
        ({"balance": True}, "column's name"),
        ({"balance": "w", "weights": "w"}, "not both"),
        ({"batch_size": len}, "buckets=True"),
        ({"buckets": "sync"}, "did you mean 'synced'"),
        ({"sample_timeout": 1}, "without num_workers"),
        ({"device": "cuda:99"}, "torch finds"),
        ({"device": "gpu"}, "device='gpu'"),
    ],
)
def test_wrong_options_of_the_loader(options, message):
    with pytest.raises(zoo.OptionError, match=message):
        zoo.loader(rows(2, w=[1, np.nan]), **options)
