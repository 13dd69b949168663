"""The loader's `shard_by`."""

from collections import Counter, defaultdict
from itertools import islice

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.utils.data import Subset

import zoo
from tests.rows import ids, rows
from tests.support import encode, pattern, write

pytestmark = pytest.mark.filterwarnings("ignore:.*unequal shares")
FILES = st.lists(st.sampled_from("abcdefg"), min_size=1, max_size=30)
seeded = settings(derandomize=True, max_examples=40, deadline=None)


def loaders_of(dataset, size, world, state=None, **options):
    options = {"shard_by": "file", "shuffle": False, "seed": 0} | options
    loaders = [zoo.loader(dataset, size, rank=x, world_size=world, **options) for x in range(world)]
    for loader in loaders if state else ():
        loader.load_state_dict(state)
    return loaders


def greedy_loads(values, world):
    loads = [0] * world
    for _, size in Counter(values).most_common():
        loads[loads.index(min(loads))] += size
    return sorted(loads, reverse=True)


def assert_apart(of_ranks, key="file"):
    values = [value for batches in of_ranks for value in set(ids(batches, key))]
    assert len(values) == len(set(values))


@seeded
@given(FILES, st.integers(1, 4), st.integers(1, 4))
def test_an_evaluation_gives_each_sample_once_and_in_order(files, size, world):
    loaders = loaders_of(rows(len(files), file=files), size, world)
    lengths = list(map(len, loaders))
    of_ranks = list(map(list, loaders))
    assert lengths == list(map(len, of_ranks))
    assert_apart(of_ranks)
    seen = [ids(batches, "index") for batches in of_ranks]
    assert all(own == sorted(own) for own in seen)
    assert sorted(x for own in seen for x in own) == list(range(len(files)))
    assert list(map(len, seen)) == greedy_loads(files, world)


@seeded
@given(FILES, st.integers(1, 4), st.integers(1, 4), st.sampled_from([True, "shards"]))
def test_shuffling_ranks_take_equal_steps(files, size, world, shuffle):
    dataset = rows(len(files), file=files)
    if len(set(files)) < world:
        with pytest.raises(zoo.OptionError, match="each rank needs one"):
            loaders_of(dataset, size, world, shuffle=shuffle)
        return
    loaders = loaders_of(dataset, size, world, shuffle=shuffle)
    for _ in range(2):
        of_ranks = list(map(list, loaders))
        assert set(map(len, loaders + of_ranks)) == {-(-greedy_loads(files, world)[-1] // size)}
        assert_apart(of_ranks)
        assert max(Counter(x for own in of_ranks for x in ids(own)).values()) == 1


@seeded
@given(FILES, st.integers(1, 3), st.integers(1, 4))
def test_equal_steps_pads_without_moving_a_sample(files, size, world):
    dataset = rows(len(files), file=files)
    loaders = loaders_of(dataset, size, world, equal_steps=True)
    of_ranks = list(map(list, loaders))
    assert set(map(len, loaders + of_ranks)) == {-(-greedy_loads(files, world)[0] // size)}
    assert all(len({len(batch["id"]) for batch in step}) == 1 for step in zip(*of_ranks))
    for batches, plain in zip(of_ranks, loaders_of(dataset, size, world)):
        real = [x for x, fills in zip(ids(batches), ids(batches, "is_padding")) if not fills]
        assert real == ids(plain)
        assert not real or set(ids(batches)) == set(real)


@seeded
@given(FILES, st.lists(st.tuples(*[st.integers(1, 3)] * 2), min_size=3, max_size=3))
def test_an_evaluation_resumes_with_any_ranks_and_batch_size(files, parts):
    dataset, state, seen = rows(len(files), file=files), None, []
    for (size, world), steps in zip(parts, (1, 1, None)):
        loaders = loaders_of(dataset, size, world, state)
        running = list(map(iter, loaders))
        of_ranks = [list(islice(batches, steps)) for batches in running]
        assert_apart(of_ranks)
        seen += [x for batches in of_ranks for x in ids(batches, "index")]
        state = loaders[0].state_dict()
        if len(seen) >= len(files):
            break
    assert sorted(seen) == list(range(len(files)))


@pytest.mark.parametrize("options", [{}, {"weights": "weight"}, {"balance": "source"}])
def test_a_shuffled_mix_resumes_and_keeps_its_files_on_their_ranks(options):
    sources = {
        name: rows(count, name, file=list("uvwxyz" * 5)[:count], weight=[1, 2] * (count // 2))
        for name, count in {"a": 30, "b": 8}.items()
    }
    dataset = zoo.mix(sources, {"a": 1, "b": 1})
    options = options | {"shuffle": True}
    whole = list(map(list, loaders_of(dataset, 2, 3, **options)))
    assert_apart(whole)
    loaders = loaders_of(dataset, 2, 3, **options)
    assert set(map(len, whole + loaders)) == {len(whole[0])}
    running = iter(loaders[0])
    next(running)
    state = loaders[0].state_dict()
    rest = loaders_of(dataset, 2, 3, state, **options)
    assert [ids(loader) for loader in rest] == [ids(batches[1:]) for batches in whole]
    smaller = map(list, loaders_of(dataset, 1, 3, state, **options))
    assert_apart([before[:1] + after for before, after in zip(whole, smaller)])
    assert_apart(list(map(list, loaders_of(dataset, 2, 2, state, **options))))


def test_windows_of_several_shapes_stay_in_order(tmp_path):
    for number, frames in enumerate([11, 19, 7, 15, 11]):
        encode(tmp_path / f"{number}.mp4", pattern(frames, 16, 16))
    segments = [[0, 1], [1, 6], [6, 7]]
    lines = [f'{{"video": "{n}.mp4", "frame_range": {x}}}' for n in range(5) for x in segments]
    write(tmp_path / "metadata.jsonl", "\n".join(lines))
    dataset = zoo.load("unified", tmp_path, window_frames=5, default_caption="x")
    options = {"shard_by": "path", "buckets": True}
    loaders = loaders_of(dataset, 3, 2, **options)
    of_ranks = list(map(list, loaders))
    assert list(map(len, loaders)) == list(map(len, of_ranks))
    assert len({batch["video"].shape[2] for batch in of_ranks[0]}) > 1
    assert_apart(of_ranks, "path")
    by_file = defaultdict(list)
    for batches in of_ranks:
        for path, index in zip(ids(batches, "path"), ids(batches, "index")):
            by_file[path].append(index)
    assert [x for path in sorted(by_file) for x in by_file[path]] == list(range(len(dataset)))

    assert (
        sorted(map(bool, map(list, loaders_of(dataset, 3, 6, **options)))) == [False] + [True] * 5
    )
    full = [
        batch for loader in loaders_of(dataset, 2, 2, drop_last=True, **options) for batch in loader
    ]
    assert {len(batch["index"]) for batch in full} == {2}

    shuffled = list(map(list, loaders_of(dataset, 3, 2, shuffle=True, **options)))
    assert len(shuffled[0]) == len(shuffled[1])
    assert_apart(shuffled, "path")


def fail_for_every_third(sample, row, rng):
    if sample["index"] % 3 == 0:
        raise zoo.DecodeError(f"{row['path']} is bad")
    return sample


@pytest.mark.filterwarnings("ignore:.*is bad")
def test_a_replacement_is_of_the_same_rank():
    files = np.repeat(list("abcd"), 6).tolist()
    dataset = rows(24, file=files, on_error="replace", finish=fail_for_every_third)
    of_ranks = list(map(list, loaders_of(dataset, 2, 4)))
    assert sum(sum(ids(batches, "replaced")) for batches in of_ranks) == 8
    assert_apart(of_ranks)


def test_dropping_many_batches_is_a_warning():
    loader, _ = loaders_of(rows(10, file=["a"] * 9 + ["b"]), 1, 2, shuffle=True)
    with pytest.warns(UserWarning, match="leaves out 80%"):
        list(loader)


def test_a_state_is_refused_under_another_column():
    dataset = rows(4, file=list("aabb"))
    states = {x: zoo.loader(dataset, shard_by=x).state_dict() for x in (None, "file", "id")}
    assert "shard_by" not in states[None]
    for saved, loaded in [(None, "file"), ("file", None), ("file", "id")]:
        with pytest.raises(zoo.OptionError, match="another shard_by"):
            zoo.loader(dataset, shard_by=loaded).load_state_dict(states[saved])


def test_what_cannot_work_is_refused():
    dataset = rows(4, file=list("aabb"))
    for given_dataset, options, message in [
        (dataset, {"shard_by": "fiel"}, "file"),
        (dataset, {"shard_by": ["file"]}, "shard_by"),
        (dataset, {"shard_by": "file", "buckets": "synced"}, "shard_by forbids"),
        (Subset(dataset, [0]), {"shard_by": "file"}, "straight from zoo.load"),
    ]:
        with pytest.raises(zoo.OptionError, match=message):
            zoo.loader(given_dataset, **options)


def test_an_empty_dataset_has_no_batches():
    for loader in loaders_of(rows(4, file=list("aabb")).select([]), 2, 2):
        assert (len(loader), list(loader)) == (0, [])
