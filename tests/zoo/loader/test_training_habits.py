"""What people do with a dataset and a loader, which must not spoil a run in silence."""

import copy
import random
import time
from concurrent.futures import ThreadPoolExecutor
from itertools import islice

import numpy as np
import pytest
import torch
from torch.utils.data import ConcatDataset, DataLoader, Subset

import zoo
from tests.support import one_warning, plain_decode, python, write

SMALL = {"num_frames": 2, "scale": 24, "size": 16}


def load(root, **options):
    return zoo.load("kinetics400", root, **SMALL, **options)


def indices(batches):
    return [index for batch in batches for index in batch["index"].tolist()]


@pytest.mark.parametrize("options", [{}, {"num_workers": 1, "persistent_workers": True}])
@pytest.mark.parametrize("peek_at", [0, 2, 3])
def test_a_peek_inside_a_pass_changes_nothing(kinetics, options, peek_at):
    plain = zoo.loader(load(kinetics, seed=0), 3)
    peeking = zoo.loader(load(kinetics, seed=0), 3, **options)
    for _ in range(2):
        for step, (ours, theirs) in enumerate(zip(peeking, plain, strict=True)):
            if step == peek_at:
                next(iter(peeking))
            assert torch.equal(ours["video"], theirs["video"])
            assert peeking.state_dict() == plain.state_dict()
    assert peeking.epoch == 2


def test_an_iterator_that_is_kept_for_samples_does_not_hold_the_loader_back(kinetics):
    loader = zoo.loader(load(kinetics, seed=0), 3)
    kept, orders = iter(loader), set()
    for _ in range(3):
        next(kept)
        orders.add(tuple(indices(loader)))
    assert (len(orders), loader.epoch) == (3, 3)


def test_a_loop_that_always_breaks_off_moves_on_by_an_epoch(kinetics):
    breaking, whole = (zoo.loader(load(kinetics, seed=0), 2) for _ in range(2))
    for _ in range(4):
        assert indices(islice(breaking, 3)) == indices(whole)[:6]


def test_a_loop_that_breaks_off_beside_a_kept_iterator_moves_on(kinetics):
    loader = zoo.loader(load(kinetics, seed=0), 2)
    next(kept := iter(loader))
    assert len({tuple(indices(islice(loader, 3))) for _ in range(5)}) > 2
    del kept


def test_a_loop_of_peeks_moves_on(kinetics):
    loader = zoo.loader(load(kinetics, seed=0), 4)
    firsts = [tuple(indices([next(iter(loader))])) for _ in range(8)]
    assert len(set(firsts[:3])) == 1
    assert len(set(firsts[2:])) == 6


def test_an_evaluation_that_breaks_off_keeps_its_samples(kinetics):
    loader = zoo.loader(load(kinetics, seed=0), 2, shuffle=False)
    first, second = ([x["video"] for x in islice(loader, 2)] for _ in range(2))
    assert torch.equal(torch.cat(first), torch.cat(second))


@pytest.mark.parametrize("kind", [StopIteration, IndexError])
@pytest.mark.parametrize("loop", [iter, zoo.loader, DataLoader])
def test_no_error_of_a_transform_is_taken_for_the_end(kinetics, kind, loop):
    def failing(frames):
        raise kind

    with pytest.raises((RuntimeError, IndexError)):
        list(loop(zoo.load("video-folder", kinetics, transform=failing)))


def test_peeks_of_several_batches(kinetics):
    loader = zoo.loader(load(kinetics, seed=0), 2)
    for step, _ in enumerate(loader, 1):
        assert loader.state_dict()["batches"] == step
        list(islice(loader, 3))
    assert loader.epoch == 1


@pytest.mark.parametrize("seed", [0, None])
@pytest.mark.parametrize(
    "wrap",
    [
        lambda x: Subset(x, [5, 5, -7]),
        lambda x: ConcatDataset([Subset(x, torch.tensor([5]))] * 3),
        lambda x: Subset(ConcatDataset([x, x]), [5, 17, 5]),
    ],
)
def test_later_draws_of_a_row_differ(kinetics, wrap, seed):
    def clips(dataset, **options):
        loader = zoo.loader(dataset, None, shuffle=False, seed=0, **options)
        return [sample["video"].numpy().tobytes() for sample in loader]

    dataset = load(kinetics, seed=seed)
    drawn = clips(wrap(dataset))
    assert len(set(drawn)) == 3
    assert drawn[0] == clips(dataset)[5]
    assert drawn[1:2] == clips(wrap(dataset), rank=1, world_size=2)


def test_a_subset_that_grows_between_passes(kinetics):
    subset = Subset(load(kinetics), [4])
    loader = zoo.loader(subset, shuffle=False)
    assert indices(loader) == [4]
    subset.indices += [7, 2]
    assert indices(loader) == [4, 7, 2]


@pytest.mark.parametrize("wrap", [lambda x: x, lambda x: Subset(ConcatDataset([x]), [1, 0])])
def test_replacements_stay_inside_a_subset(tmp_path, place, wrap):
    write(place(tmp_path, *(f"{n}.mp4" for n in range(9))) / "3.mp4", "junk")
    dataset = zoo.load("video-folder", tmp_path, size=8, num_frames=1, on_error="replace")
    loader = zoo.loader(wrap(Subset(dataset, [3, 6])), 2, seed=0)
    with one_warning("3.mp4"):
        assert {index for _ in range(8) for index in indices(loader)} == {6}


@pytest.mark.parametrize(
    ("root", "folder", "shuffled"),
    [
        ("val", "", False),
        ("data", "test/", False),
        ("eval_videos", "", False),
        ("ucf101_test", "", False),
        ("speed_test", "", True),
        ("train", "", True),
        ("test_of_mine", "", True),
        ("test", "train/", True),
    ],
)
def test_an_evaluation_folder_is_seen_once_and_in_order(tmp_path, place, root, folder, shuffled):
    place(tmp_path / root, *(f"{folder}{kind}/{n}.mp4" for kind in "abc" for n in range(3)))
    dataset = zoo.load("video-folder", tmp_path / root, size=8, num_frames=1)
    seen = [indices(zoo.loader(dataset, seed=0, rank=rank, world_size=2)) for rank in (0, 1)]
    assert (seen != [[0, 2, 4, 6, 8], [1, 3, 5, 7]]) == shuffled


def test_a_state_of_a_shuffled_evaluation_folder_goes_on_as_it_was(tmp_path, place):
    root = place(tmp_path / "val", *(f"{n}.mp4" for n in range(6)))
    dataset = zoo.load("video-folder", root, size=8, num_frames=1, seed=0)
    before, after = zoo.loader(dataset, shuffle=True), zoo.loader(dataset)
    batches = iter(before)
    next(batches)
    after.load_state_dict(before.state_dict())
    assert indices(after) == indices(batches)


def test_an_exclude_that_matches_nothing(kinetics):
    with pytest.raises(zoo.OptionError, match="exclude matches no file.*nope.mp4.*00.mp4"):
        load(kinetics, exclude=["nope.mp4"])
    assert len(load(kinetics, exclude=[])) == 12
    assert len(load(kinetics, exclude={"problems": [{"path": "val/yoga/01.mp4"}]})) == 12


def channels_first(frames):
    return frames.permute(1, 0, 2, 3)


@pytest.mark.parametrize(
    ("transform", "axes"),
    [(channels_first, "C, T, H, W"), (lambda x: x.permute(0, 2, 3, 1), "T, H, W, C")],
)
def test_a_transform_that_gives_other_axes(kinetics, transform, axes):
    dataset = zoo.load("video-folder", kinetics, transform=transform)
    with pytest.raises(zoo.OptionError, match=f"looks like .{axes}."):
        dataset[0]


def slow_noise(frames):
    first = torch.rand(1) + random.random()
    time.sleep(0.005)
    return frames + first + torch.rand(1) + np.random.rand()


def test_threads_that_share_a_dataset_keep_its_seed(kinetics):
    dataset = zoo.load("video-folder", kinetics, num_frames=2, seed=0, transform=slow_noise)
    alone, state = [dataset[n]["video"] for n in range(4)], torch.get_rng_state()
    with ThreadPoolExecutor(4) as pool:
        got = list(pool.map(lambda n: dataset[n % 4]["video"], range(24)))
    assert all(torch.equal(video, alone[n % 4]) for n, video in enumerate(got))
    assert torch.equal(state, torch.get_rng_state())


def test_threads_that_share_a_video(clip):
    wanted = np.random.default_rng(0).integers(80, size=200).tolist()
    with zoo.open_video(clip, threads=1) as video, ThreadPoolExecutor(4) as pool:
        got = np.concatenate(list(pool.map(lambda n: video.read([n]), wanted)))
    assert np.array_equal(got, plain_decode(clip)[wanted])


def test_a_copy_has_its_own_epoch(kinetics):
    dataset = load(kinetics, seed=0)
    before = dataset[0]["video"]
    copy.copy(dataset).set_epoch(3)
    assert torch.equal(dataset[0]["video"], before)


def test_a_slice_says_what_to_use(kinetics):
    with pytest.raises(TypeError, match="Subset"):
        load(kinetics)[1:3]


def test_loading_needs_no_shared_memory(kinetics, monkeypatch):
    def full(*_):
        raise RuntimeError("unable to allocate shared memory")

    expected = load(kinetics, seed=0)[0]["video"]
    monkeypatch.setattr("zoo._processes.memory.new_file", lambda name: None)
    monkeypatch.setattr(torch.UntypedStorage, "_new_shared", full)
    assert torch.equal(load(kinetics, seed=0)[0]["video"], expected)


SIGNALLED = """
import collections, gc, random, signal, sys, time, zoo
from tests.support import encode, pattern

def interrupt(*_):
    raise KeyboardInterrupt

random.seed(0)
seen = collections.Counter()
for end in ("mp4", "mkv", "ts"):
    path = encode(f"{sys.argv[1]}/{end}/a.{end}", pattern(100, 96, 128))
    dataset = zoo.load("video-folder", path.parent, size=8, num_frames=2, on_error="replace")
    dataset[0]
    gc.freeze()
    for number in range(300):
        gc.collect()  # Python drops what is raised while it finalises what the last signal left.
        signal.signal(signal.SIGALRM, interrupt if number % 2 else lambda *_: sys.exit(3))
        try:
            signal.setitimer(signal.ITIMER_REAL, random.uniform(0.001, 0.006))
            while signal.getitimer(signal.ITIMER_REAL)[0]:
                dataset[0] if number % 4 < 2 else zoo.open_video(path).close()
            time.sleep(0.05)
            seen["swallowed"] += 1
        except BaseException as error:
            seen[type(error).__name__] += 1
print(sorted(seen.items()))
"""


@pytest.mark.slow
def test_a_signals_exception_reaches_the_caller_every_time(tmp_path):
    result = python("-c", SIGNALLED, tmp_path)
    assert result.stdout == "[('KeyboardInterrupt', 450), ('SystemExit', 450)]\n", result.stderr


@pytest.mark.parametrize(
    "options",
    [
        {"size": 20_000},
        {"size": 20_000, "resize": "reference"},
        {"transform": zoo.transform("blur") >> zoo.transform("resize", size=20_000)},
    ],
)
def test_every_resize_is_held_to_the_limit(tmp_path, place, options):
    with pytest.raises(zoo.DecodeError, match=r"a\.mp4.*ZOO_MAX_FRAME_PIXELS"):
        zoo.load("video-folder", place(tmp_path, "a.mp4"), **options)[0]


def test_a_copy_that_cannot_be_written(tmp_path, kinetics):
    with pytest.raises(zoo.ZooError, match="cannot write .*copy"):
        zoo.prepare("kinetics400", kinetics, write(tmp_path / "file") / "copy")


WITH_A_HANDLER_IN_C = """
import faulthandler, os, signal, sys, zoo

signal.signal(signal.SIGTERM, handler := lambda *_: print("in Python"))
faulthandler.register(signal.SIGTERM, chain=True)
zoo.open_video(sys.argv[1]).read([3])
assert signal.getsignal(signal.SIGTERM) is handler
os.kill(os.getpid(), signal.SIGTERM)
"""


def test_reading_leaves_the_handlers_of_signals_as_they_were(clip):
    result = python("-c", WITH_A_HANDLER_IN_C, clip)
    assert (result.stdout, "most recent call first" in result.stderr) == ("in Python\n", True)
