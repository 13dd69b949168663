"""Synced buckets, a batch size for each bucket, and resuming with other ranks and batch sizes."""

import io
import json
import re
from collections import Counter
from contextlib import contextmanager

import numpy as np
import pytest
import torch
from hypothesis import assume, given, settings
from hypothesis import strategies as st

import zoo
from tests.rows import ids, rows
from tests.support import REPO, write
from zoo._loader.buckets import Buckets


@contextmanager
def unless_refused():
    """Passes over a case in which some rows would never come. Other tests check those errors."""
    try:
        yield
    except zoo.OptionError as error:
        assume(not re.search("no batches|fewer samples than", str(error)))
        raise


@pytest.fixture(autouse=True)
def _buckets_by_the_column_length(monkeypatch):
    def buckets_of(sources, by, padded):
        lengths = [x for source in sources for x in source.rows.column("length")]
        known, numbers = np.unique(lengths, return_inverse=True)
        return Buckets(numbers, [(int(length), 8, 8) for length in known])

    monkeypatch.setattr("zoo._loader.schedule.buckets_of", buckets_of)


def ranks(dataset, size, world, state=None, **options):
    loaders = [zoo.loader(dataset, size, rank=n, world_size=world, **options) for n in range(world)]
    for loader in loaders if state else ():
        torch.save(state, file := io.BytesIO())
        loader.load_state_dict(torch.load(io.BytesIO(file.getvalue()), weights_only=True))
    return loaders


def samples(batches):
    return list(zip(ids(batches), ids(batches, "draw")))


def by_length(shape):
    return 6 // shape[0]


LENGTHS = st.lists(st.integers(1, 3), min_size=1, max_size=40)
LEGS = st.lists(
    st.tuples(st.integers(0, 4), st.integers(1, 4), st.integers(0, 3)), min_size=1, max_size=4
)


@pytest.mark.filterwarnings("ignore:.*fewer samples")
@settings(max_examples=150)
@given(
    LENGTHS,
    LEGS,
    st.sampled_from([False, True, "synced"]),
    st.booleans(),
    st.booleans(),
    st.sampled_from(["rows", "mix", "weights", "balance"]),
)
@unless_refused()
@pytest.mark.slow
def test_the_rest_of_the_epoch_is_what_no_rank_was_handed(
    lengths, legs, buckets, shuffle, drop_last, kind
):
    dataset = rows(len(lengths), length=lengths, seed=0)
    if kind == "mix":
        dataset = zoo.mix(
            {"a": dataset, "b": rows(2, "b", length=[1, 2], seed=1)}, {"a": 1, "b": 1}
        )
    options = {"buckets": buckets, "shuffle": shuffle} | (
        {kind: "length"} if kind in ("weights", "balance") else {}
    )
    everything = Counter(samples(list(zoo.loader(dataset, 9, **options))))
    options["drop_last"], handed, state = drop_last, Counter(), None
    for size, world, steps in legs:
        size = size or (by_length if buckets else 1)
        loaders = ranks(dataset, size, world, state, **options)
        for loader in loaders:
            loader.set_epoch(0)
        passes = [iter(loader) for loader in loaders]
        steps = min(steps, len(list(twin(dataset, size, world, state, options))))
        given_now = [[x for _, x in zip(range(steps), each)] for each in passes]
        handed.update(sample for batches in given_now for sample in samples(batches))
        state = loaders[0].state_dict() if steps else state
    last = ranks(dataset, size, world, state, **options)
    for loader in last:
        loader.set_epoch(0)
    rest = [list(loader) for loader in last]
    handed.update(sample for batches in rest for sample in samples(batches))
    assert not handed - everything
    assert not shuffle or len(set(map(len, rest))) == 1
    most = (6 if size is by_length else size) if buckets is True else 3 if buckets else 1
    assert drop_last or (everything - handed).total() <= shuffle * (world - 1) * most


def twin(dataset, size, world, state, options):
    loader = ranks(dataset, size, world, state, **options)[0]
    loader.set_epoch(0)
    return loader


@pytest.mark.parametrize(
    "options", [{}, {"buckets": "synced"}, {"buckets": True, "weights": "length"}]
)
def test_after_a_change_it_resumes_bit_for_bit_and_the_next_epoch_is_whole(options):
    dataset = rows(60, length=[1, 2, 3] * 20, seed=0)
    (first,) = ranks(dataset, 5, 1, **options)
    next(iter(first))
    changed = ranks(dataset, 2, 3, first.state_dict(), **options)[1]
    next(running := iter(changed))
    state = changed.state_dict()
    assert (state["version"], state["batches"], state["world_size"]) == (3, 2, 3)
    again, fresh = (ranks(dataset, 2, 3, x, **options)[1] for x in (state, None))
    assert samples(list(again)) == samples(list(running))
    fresh.set_epoch(1)
    assert samples(list(again)) == samples(list(fresh))


def test_a_finished_epoch_stays_finished_on_other_ranks():
    first = ranks(rows(11, seed=0), 1, 3)[0]
    passing = iter(first)
    next(passing), next(passing), next(passing)
    (second,) = ranks(rows(11, seed=0), 1, 1, first.state_dict())
    (third,) = ranks(rows(11, seed=0), 2, 1, second.state_dict())
    assert [len(ids(x)) for x in (second, third)] == [11, 11]


@given(LENGTHS, st.integers(1, 4), st.booleans(), st.booleans())
@unless_refused()
def test_synced_buckets(lengths, world, shuffle, drop_last):
    options = {"buckets": "synced", "shuffle": shuffle, "drop_last": drop_last, "seed": 0}
    loaders = ranks(rows(len(lengths), length=lengths), by_length, world, **options)
    passes = [[x["length"].tolist() for x in loader] for loader in loaders]
    assert list(map(len, loaders)) == list(map(len, passes))
    for batch in (batch for batches in passes for batch in batches):
        assert len(set(batch)) == 1
        assert len(batch) == 6 // batch[0] if drop_last else len(batch) <= 6 // batch[0]
    assert all(len({batch[0] for batch in step}) == 1 for step in zip(*passes))
    assert not shuffle or all(batches == passes[0] for batches in passes)
    left = Counter(lengths) - Counter(x for batches in passes for batch in batches for x in batch)
    assert drop_last or max(left.values(), default=0) <= shuffle * (world - 1)


def test_a_bucket_that_is_too_small_to_sync_is_named():
    loader = ranks(rows(5, length=[1, 1, 1, 1, 2]), 1, 2, buckets="synced")[0]
    with pytest.raises(zoo.OptionError, match=r"\(2, 8, 8\).*never give their 1"):
        list(loader)


@pytest.mark.parametrize(("size", "world"), [(4, 1), (1, 4)])
def test_an_epoch_without_batches_is_refused(size, world):
    with pytest.raises(zoo.OptionError, match="no batches: 3 samples"):
        list(ranks(rows(3), size, world, drop_last=True)[0])


def test_a_wrong_batch_size_names_its_bucket():
    with pytest.raises(zoo.OptionError, match=r"batch_size\(\(7, 8, 8\)\).*not 0"):
        len(zoo.loader(rows(1, length=[7]), by_length, buckets=True))


def stored_case(name):
    a = rows(30, length=[1, 2, 3] * 10, seed=0)
    mixed = zoo.mix({"a": a, "b": rows(7, "b", length=[2] * 7, seed=1)}, {"a": 1, "b": 2}, 50)
    return {
        "other ranks": (a, 2, {}),
        "mix": (mixed, 2, {}),
        "synced mix": (mixed, by_length, {"buckets": "synced"}),
        "weights": (a, by_length, {"weights": "length", "buckets": True}),
        "balance": (mixed, 2, {"balance": "length"}),
    }[name]


STORED = json.loads((REPO / "tests/states-v2.json").read_text())


@pytest.mark.parametrize("name", STORED)
def test_a_state_of_version_2_always_resumes(name):
    dataset, size, options = stored_case(name)
    loader = ranks(dataset, size, 2, STORED[name]["state"], **options)[1]
    assert [list(x) for x in samples([*loader, *loader])] == STORED[name]["samples"]


@pytest.fixture
def with_bad_files(tmp_path, place):
    """Twelve rows, of which 2, 4 and 7 are skipped."""
    place(tmp_path, *(f"{number:02}.mp4" for number in range(12)))
    for number in (2, 4, 7):
        write(tmp_path / f"{number:02}.mp4", "junk")
    return zoo.load("video-folder", tmp_path, num_frames=1, size=8, on_error="skip")


@pytest.mark.filterwarnings("ignore:.*is skipped")
@pytest.mark.parametrize("stops", [[1], [2], [3], [1, 1], [2, 0, 1]])
def test_an_evaluation_that_skipped_batches_resumes_with_each_sample_once(with_bad_files, stops):
    seen, state = [], None
    for steps in stops:
        loaders = ranks(with_bad_files, 1, 2, state, shuffle=False)
        passes = [iter(loader) for loader in loaders]
        seen += ids([next(batches) for _ in range(steps) for batches in passes], "index")
        state = loaders[0].state_dict()
    for loader in ranks(with_bad_files, 1, 2, state, shuffle=False):
        seen += ids(loader, "index")
    assert sorted(seen) == [0, 1, 3, 5, 6, 8, 9, 10, 11]


@pytest.mark.filterwarnings("ignore:.*is skipped")
def test_a_state_of_version_3_always_resumes(with_bad_files):
    state = json.loads((REPO / "tests/state-v3.json").read_text())
    rest = [ids(loader, "index") for loader in ranks(with_bad_files, 1, 2, state, shuffle=False)]
    assert rest == [[8, 10], [5, 9, 11]]
    with pytest.raises(zoo.OptionError, match="same world_size and batch_size"):
        list(ranks(with_bad_files, 1, 3, state, shuffle=False)[0])
