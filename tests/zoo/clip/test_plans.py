"""`zoo.ClipPlan`, `zoo.View` and `plan_view`."""

import dataclasses
import pickle

import numpy as np
import pandas as pd
import pytest
import torch
import torch.nn.functional as F
from hypothesis import example, given, settings
from hypothesis import strategies as st

import zoo
from tests.support import encode, floats, pattern, plain_decode, plain_times, write

PLUGIN = """
import numpy as np, zoo

class Zoom:
    "Needs no __call__."
    def plan_view(self, view, rng):
        height, width = view.shape
        side = int(rng.uniform(20, 40))
        return view.cropped(2, 3, height - 8, width - 8).scaled(side, side).flipped()

class Halves:
    def plan_views(self, view, rng):
        height, width = view.shape
        return [view.cropped(0, left, height, width // 2) for left in (0, width // 2)]

class Spy:
    views = []
    def __init__(self, path):
        self.video = zoo.open_video(path, "pyav")
        self.info, self.close = self.video.info, self.video.close
    def read(self, indices, size=None):
        raise AssertionError("it has read_view")
    def read_view(self, indices, view):
        self.views.append(view)
        return self.video.read_view(indices, view)

@zoo.hookimpl
def register_transforms(register):
    register("zoom", Zoom)
    register("halves", Halves)

@zoo.hookimpl
def register_readers(register):
    register("spy", Spy)
"""


@pytest.fixture
def root(plugin, tmp_path, place):
    plugin("planners", PLUGIN)
    return place(tmp_path / "data", "a.mp4")


def load(root, transform, **options):
    options = {"num_frames": 2, "output": "uint8", "layout": "T C H W", "seed": 0, **options}
    return zoo.load("video-folder", root, transform=transform, **options)


def resized(frames, size):
    return F.interpolate(frames, size, mode="bilinear", antialias=True)


def test_a_plugins_steps_reach_a_plugins_reader(root):
    import planners

    dataset = load(
        root, zoo.transform("zoom") >> zoo.transform("center-crop", size=16), reader="spy"
    )
    video, plan = dataset[0]["video"], dataset.plan(0)
    assert planners.Spy.views == [dataclasses.replace(plan.view, flip=False)]
    side = plan.view.size[0]
    expected = resized(floats(plain_decode(root / "a.mp4", [0, 40]))[..., 2:42, 3:59], side).flip(
        -1
    )
    kept = slice((side - 16) // 2, (side - 16) // 2 + 16)
    assert (video - expected[..., kept, kept]).abs().mean() < 1


def test_a_plan_is_a_value_that_describes_its_sample(tmp_path):
    path = encode(tmp_path / "a.mp4", 60, times=[n + n * n // 20 for n in range(60)])
    write(tmp_path / "metadata.csv", "video,prompt,frame_idx\na.mp4,A,10:50\n")
    dataset = zoo.load("t2v", tmp_path, num_frames=4, stride=2, size=32, seed=1)
    plans = []
    for epoch in range(4):
        dataset.set_epoch(epoch)
        plans.append(plan := dataset.plan(0))
        assert isinstance(plan, zoo.ClipPlan)
        assert plan.indices.tolist() == dataset[0]["frame_indices"].tolist()
        assert np.allclose(plan.timestamps, plain_times(path)[plan.indices])
        assert (plan.path, plan.info.num_frames, plan.view.shape) == (str(path), 60, (32, 32))
        assert pickle.loads(pickle.dumps(plan)) == plan == dataset.plan(-1)
    assert len(set(plans)) > 1
    with pytest.raises(dataclasses.FrozenInstanceError):
        plan.path = "b.mp4"
    with pytest.raises(ValueError, match="read-only"):
        plan.indices[0] = 0


def test_the_plan_of_a_media_column(tmp_path, place):
    write(place(tmp_path, "a.mp4") / "metadata.csv", "video,prompt\na.mp4,A\n")
    crop = zoo.transform("random-crop", size=8)
    options = {"seed": 2, "output": "uint8", "layout": "T H W C", "num_frames": 1}
    dataset = zoo.load("unified", tmp_path, transform=crop, **options)
    view = dataset.plan(0).view
    expected = plain_decode(tmp_path / "a.mp4", [0])[:, view.rows.box, view.columns.box]
    assert np.array_equal(dataset[0]["video"], expected)
    with pytest.raises(zoo.OptionError, match="an operator loads it"):
        zoo.load("unified", tmp_path, main_data_operator=str).plan(0)


@dataclasses.dataclass
class Moves:
    """An unregistered transform that plans some moves, and can also make them with torch."""

    moves: list

    def each(self, shape):
        for kind, a, b in self.moves:
            size = max(int(shape[0] * b), 8), max(int(shape[1] * a), 8)
            if kind == "crop":
                size = min(size[0], shape[0]), min(size[1], shape[1])
            yield (
                kind,
                int((shape[0] - size[0]) * (a % 1)),
                int((shape[1] - size[1]) * (b % 1)),
                size,
            )
            shape = shape if kind == "flip" else size

    def plan_view(self, view, rng):
        for kind, top, left, size in self.each(view.shape):
            if kind == "crop":
                view = view.cropped(top, left, *size)
            else:
                view = view.flipped() if kind == "flip" else view.scaled(*size)
        return view

    def by_torch(self, frames):
        for kind, top, left, size in self.each(frames.shape[-2:]):
            if kind == "crop":
                frames = frames[..., top : top + size[0], left : left + size[1]]
            else:
                frames = frames.flip(-1) if kind == "flip" else resized(frames, size)
        return frames


@pytest.fixture(scope="module")
def large(tmp_path_factory):
    path = encode(tmp_path_factory.mktemp("large") / "a.mp4", pattern(2, 240, 320))
    return path.parent, floats(plain_decode(path))


SHARE = st.floats(0.3, 1.3)
MOVES = st.lists(st.tuples(st.sampled_from(["crop", "scale", "flip"]), SHARE, SHARE), max_size=4)


@settings(max_examples=60)
@given(first=MOVES, second=MOVES, between=st.booleans())
def test_any_plan_gives_what_torch_does(large, first, second, between):
    middle = zoo.transform("blur" if between else "flip", p=0)
    video = load(large[0], Moves(first) >> middle >> Moves(second))[0]["video"]
    expected = Moves(second).by_torch(Moves(first).by_torch(large[1]))
    assert video.shape == expected.shape
    assert (video - expected).abs().mean() < 3


@given(MOVES)
@example([("scale", 0.5, 0.5), ("flip", 1, 1), ("scale", 1.2, 1.2)])
def test_a_view_says_whether_it_is_mirrored(moves):
    view = Moves(moves).plan_view(zoo.View.whole(240, 320), None)
    (left, right), _ = view.map_points(np.array([0, 320]), 0)
    flips = sum(kind == "flip" for kind, *_ in moves)
    assert view.flip == (left > right) == (flips % 2 == 1)


def test_scaling_down_and_up_loses_detail(large):
    moves = Moves([("scale", 0.01, 0.01), ("scale", 20, 20)])
    video = load(large[0], moves)[0]["video"]
    assert (video - moves.by_torch(large[1])).abs().mean() < 3
    assert (video - resized(large[1], 160)).abs().mean() > 6


def test_after_a_second_scaling_each_clip_draws_for_itself(root):
    once = zoo.transform("resize", size=32) >> zoo.transform("flip")
    twice = zoo.transform("resize", size=40) >> once

    def kinds(transform):
        options = {"transform": transform, "sampler": lambda info, rng: [[0]] * 8, "seed": 0}
        dataset = zoo.load("video-folder", root, **options)
        return len(torch.unique(dataset[0]["video"], dim=0))

    assert (kinds(once), kinds(twice)) == (1, 2)


def test_a_plugin_may_cut_several_views(root):
    frames = floats(plain_decode(root / "a.mp4", [0, 40]))
    video = load(root, zoo.transform("halves"))[0]["video"]
    assert torch.equal(video.float(), torch.stack(frames.chunk(2, -1)))


def test_buckets_and_prepare_follow_a_plugins_plan(root, tmp_path):
    encode(root / "b.mp4", pattern(4, 96, 72))
    fixed = zoo.transform("zoom") >> zoo.transform("resize", size=24)
    assert [len(batch["path"]) for batch in zoo.loader(load(root, fixed), 2, buckets=True)] == [2]

    copy = zoo.prepare("video-folder", root, tmp_path / "copy", transform=zoo.transform("zoom"))
    with zoo.open_video(f"{copy.root}/data/b.mp4") as video:
        # The largest draw shows 64 columns in 39 pixels.
        assert video.info.width == pytest.approx(72 * 39 / 64, abs=2)


def test_a_plan_that_does_not_fit_or_is_no_view(root):
    class Careless:
        def __init__(self, plan):
            self.plan_view = lambda view, rng: plan(view)

    with pytest.raises(zoo.DecodeError, match=r"a.mp4: a crop of 8×8 at \(44, 0\) does not fit"):
        load(root, Careless(lambda view: view.cropped(44, 0, 8, 8)))[0]
    for plan in (lambda view: view.cropped(-1, 0, 8, 8), lambda view: view.scaled(0, 8)):
        with pytest.raises(zoo.OptionError, match="cannot"):
            load(root, Careless(plan))[0]
    with pytest.raises(zoo.PluginError, match="gave None, not a zoo.View"):
        load(root, Careless(lambda view: None))[0]


def test_a_wrapper_that_forwards_attributes_is_still_called(root):
    class Inverts:
        inner = zoo.transform("resize", size=16)

        def __getattr__(self, name):
            return getattr(self.inner, name)

        def __call__(self, frames):
            return 255 - self.inner(frames)

    expected = 255 - resized(floats(plain_decode(root / "a.mp4", [0, 40])), 16)
    assert (load(root, Inverts())[0]["video"] - expected).abs().max() <= 1


def test_an_unregistered_plan_takes_the_reference_resize_and_a_larger_copy(root, tmp_path):
    half, frames = Moves([("scale", 0.5, 0.5)]), floats(plain_decode(root / "a.mp4", [0, 40]))
    video = load(root, half, resize="reference")[0]["video"]
    assert (video - F.interpolate(frames, (24, 32), mode="bilinear")).abs().max() <= 1
    for moves, width in ((Moves([("scale", 0.25, 0.25)]), 16), (half, 32)):
        zoo.prepare("video-folder", root, tmp_path / "copy", transform=moves)
        assert plain_decode(tmp_path / "copy/data/a.mp4", [0]).shape[2] == width


def test_views_may_be_cut_after_normalising(root):
    chain = zoo.transform("normalize", mean=0, std=1) >> zoo.transform("halves")
    frames = floats(plain_decode(root / "a.mp4", [0, 40])) / 255
    assert torch.allclose(
        load(root, chain, output="float")[0]["video"], torch.stack(frames.chunk(2, -1))
    )


def with_the_plan(sample, row, rng):
    return {**sample, "plan": row.plan}


def test_finish_is_given_the_plan(root):
    parts = {
        "sampler": zoo.sampler("window", num_frames=2, stride=3),
        "transform": zoo.transform("zoom"),
    }
    recipe = zoo.Recipe(table=pd.DataFrame({"path": ["a.mp4"]}), **parts, finish=with_the_plan)
    dataset = zoo.load(recipe, root, seed=4)
    assert dataset[0]["plan"] == dataset.plan(0)


def test_prepare_scales_a_video_that_only_gives_stills(tmp_path, place):
    root = place(tmp_path / "data", "a.mp4", "b.mp4")
    write(root / "metadata.csv", "video,prompt\na.mp4,A\n")
    write(root / "stills.csv", "image,prompt\nb.mp4,B\n")
    zoo.prepare("t2v", root, tmp_path / "copy", size=24, num_images=1, image_metadata="stills.csv")
    assert plain_decode(tmp_path / "copy/data/b.mp4", [0]).shape == (1, 24, 32, 3)
