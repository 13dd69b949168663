"""The loader's `equal_steps`."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

import zoo
from tests.rows import ids, rows
from tests.support import write


def passes(dataset, size, world, state=None, **options):
    options |= {"shuffle": False, "equal_steps": True, "world_size": world}
    loaders = [zoo.loader(dataset, size, rank=rank, **options) for rank in range(world)]
    for loader in loaders if state else ():
        loader.load_state_dict(state)
    return loaders, [list(loader) for loader in loaders]


def counted(batches, key="id"):
    return [
        x for x, is_padding in zip(ids(batches, key), ids(batches, "is_padding")) if not is_padding
    ]


@given(st.integers(1, 30), st.integers(1, 4), st.integers(1, 4))
def test_ranks_take_equal_steps_and_each_sample_counts_once(count, size, world):
    loaders, of_ranks = passes(rows(count), size, world)
    assert {len(x) for x in (*loaders, *of_ranks)} == {-(-count // (size * world))}
    seen = []
    for step in zip(*of_ranks):
        assert len({len(batch["id"]) for batch in step}) == 1
        assert ids(step, "is_padding") == sorted(ids(step, "is_padding"))
        seen += counted(step)
    assert sorted(seen) == sorted(f"a{number}" for number in range(count))


def test_it_resumes_on_other_ranks():
    loaders = [
        zoo.loader(rows(11), 2, shuffle=False, equal_steps=True, rank=rank, world_size=2)
        for rank in (0, 1)
    ]
    running = [iter(loader) for loader in loaders]
    seen = counted([next(batches) for batches in running])
    _, rest = passes(rows(11), 1, 3, loaders[0].state_dict())
    assert [len(batches) for batches in rest] == [3, 3, 3]
    seen += [name for batches in rest for name in counted(batches)]
    assert sorted(seen) == sorted(f"a{number}" for number in range(11))


@pytest.mark.filterwarnings("ignore:.*junk|.*mp4")
@pytest.mark.parametrize("on_error", ["skip", "replace"])
def test_a_bad_file_becomes_padding(tmp_path, place, on_error):
    write(place(tmp_path, "0.mp4", "2.mp4", "3.mp4", "4.mp4") / "1.mp4", "junk")
    dataset = zoo.load("video-folder", tmp_path, num_frames=1, size=8, on_error=on_error)
    _, of_ranks = passes(dataset, 1, 2)
    assert [len(batches) for batches in of_ranks] == [3, 3]
    assert sorted(x for batches in of_ranks for x in counted(batches, "index")) == [0, 2, 3, 4]


@pytest.mark.parametrize("options", [{"shuffle": True}, {"shuffle": False, "drop_last": True}])
def test_options_that_it_cannot_follow(options):
    with pytest.raises(zoo.OptionError, match="equal_steps"):
        zoo.loader(rows(4), equal_steps=True, **options)
