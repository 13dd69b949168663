import pickle

import numpy as np
import pytest
import torch

import zoo
from tests.support import encode, pattern, plain_decode, plain_times
from zoo._tools import demo

RAW = {"output": "uint8", "layout": "T H W C"}
LARGE = zoo.transform("random-crop", size=32)
SMALL = zoo.transform("random-crop", size=16)
VIEWS = {"global": (2, LARGE), "local": (3, SMALL)}


def invert(frames):
    return 255 - frames


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    root = tmp_path_factory.mktemp("named")
    for name in "ab":
        encode(root / f"{name}.mp4", 80)
    encode(root / "wide.mp4", pattern(80, 48, 96))
    return root


def load(root, names=("a.mp4", "b.mp4"), **options):
    rows = [{"path": name, "label": "x", "boxes": [[20, 20, 30, 30]]} for name in names]
    options = {"views": VIEWS, "num_frames": 4, "seed": 0, **options}
    return zoo.load("clips", root, metadata=rows, **options)


def corner_of(view, frames):
    """The top and the left at which a crop best matches the frames, and the error there."""
    windows = np.lib.stride_tricks.sliding_window_view(frames.astype(np.int16), view.shape)[0]
    errors = np.abs(windows[:, :, 0] - view.numpy()).mean((2, 3, 4, 5))
    return *np.unravel_index(errors.argmin(), errors.shape), errors.min()


@pytest.mark.parametrize("same_frames", [False, True])
@pytest.mark.parametrize("inverts", [False, True])
def test_each_view_is_a_crop_of_its_listed_frames(root, same_frames, inverts):
    views = {**VIEWS, "local": (3, SMALL >> invert)} if inverts else VIEWS
    fields = {"boxes": zoo.fields.Boxes("boxes")}
    options = {"same_frames": same_frames, "timestamps": True, "fields": fields, **RAW}
    dataset = load(root, views=views, **options)
    sample = dataset[0]
    assert "video" not in sample
    assert (sample["global"].shape, sample["local"].shape) == ((2, 4, 32, 32, 3), (3, 4, 16, 16, 3))
    indices = sample["frame_indices"]
    assert (len(indices.unique(dim=0)) == 1) == same_frames
    assert np.array_equal(dataset.plan(0).indices, indices)
    assert np.allclose(sample["timestamps"], plain_times(root / "a.mp4")[indices])

    local = invert(sample["local"]) if inverts else sample["local"]
    boxes = [*sample["global_boxes"], *sample["local_boxes"]]
    for view, frames, box in zip([*sample["global"], *local], indices, boxes, strict=True):
        top, left, error = corner_of(view, plain_decode(root / "a.mp4", frames.tolist()))
        assert error < 1
        expected = np.clip([20 - left, 20 - top, 30 - left, 30 - top], 0, view.shape[1])
        if expected[0] < expected[2] and expected[1] < expected[3]:
            assert box.tolist() == [expected.tolist()]


def test_a_number_of_views_with_the_same_frames(root):
    sample = load(root, views=4, transform=SMALL, same_frames=True)[0]
    assert len(sample["frame_indices"].unique(dim=0)) == 1
    assert len(sample["video"].unique(dim=0)) == 4


@pytest.mark.parametrize("local", [SMALL, SMALL >> invert])
def test_all_names_share_one_decode(root, monkeypatch, local):
    from zoo_plugins.readers._pyav.stream import FrameStream

    asked, decode = [], FrameStream.decode
    dataset = load(root, views={**VIEWS, "local": (3, local)})
    monkeypatch.setattr(
        FrameStream, "decode", lambda s, x, *a, **k: asked.append(x) or decode(s, x, *a, **k)
    )
    sample = dataset[0]
    assert [x for x in asked if x != [0]] == [sample["frame_indices"].unique().tolist()]


def test_without_augmentation_the_views_are_central(root):
    sample = load(root, **RAW).with_options(augment=False)[0]
    frames = plain_decode(root / "a.mp4", sample["frame_indices"][0].tolist())
    assert [corner_of(view, frames)[:2] for view in sample["local"]] == [(16, 24)] * 3


@pytest.mark.parametrize("options", [{}, {"num_workers": 1, "device": "cpu", "buckets": True}])
def test_a_batch_holds_the_samples(root, options):
    twins = {**VIEWS, "twin": (2, LARGE)}
    dataset = pickle.loads(pickle.dumps(load(root, views=twins, audio=8000, audio_seconds=0.1)))
    (batch,) = zoo.loader(dataset, batch_size=2, shuffle=False, **options)
    assert batch["audio"].shape == (2, 7, 800)
    for name in twins:
        expected = torch.stack([dataset[index][name] for index in batch["index"].tolist()])
        assert torch.allclose(batch[name], expected, atol=1e-5)


def test_buckets_go_by_every_name(root):
    views = {"global": (1, LARGE), "whole": (1, zoo.transform("short-side", size=24))}
    dataset = load(root, ["a.mp4", "wide.mp4", "b.mp4"], views=views)
    batches = zoo.loader(dataset, batch_size=3, buckets=True, drop_last=False)
    assert sorted(len(batch["whole"]) for batch in batches) == [1, 2]


def test_a_copy_is_large_enough_for_every_name(root, tmp_path):
    small, large = (zoo.transform("short-side", size=size) for size in (12, 36))
    views = {"small": (1, small), "large": (1, large)}
    dataset = load(root, ["a.mp4"], views=views)
    assert zoo.check(dataset, workers=1).problems == []
    zoo.prepare(dataset, out=tmp_path / "copy", workers=1)
    (video,) = (tmp_path / "copy").rglob("*.mp4")
    assert plain_decode(video, [0]).shape[1:3] == (36, 48)
    copy = zoo.load("clips", tmp_path / "copy", views=views, num_frames=4)
    assert copy[0]["large"].shape == (1, 3, 4, 36, 48)


def test_cached_outputs_follow_the_draws_of_each_name(root, tmp_path):
    for count in (3, 1):
        dataset = load(root, views={"global": (4 - count, LARGE), "local": (count, LARGE)})
        zoo.cache(dataset, {"kept": lambda local: local}, tmp_path / "out")
        assert zoo.load("cache", tmp_path / "out")[0]["kept"].shape == (count, 3, 4, 32, 32)


def test_a_preview_shows_each_view_with_its_frames(root):
    dataset = load(root, ["a.mp4"], fields={"boxes": zoo.fields.Boxes("boxes")})
    strips = sorted(zoo.preview(dataset).strips, key=lambda strip: strip.title)
    assert [strip.frames[0].width for strip in strips] == [32, 32, 16, 16, 16]
    notes = [list(map(int, strip.notes[:4])) for strip in strips]
    assert notes == dataset[0]["frame_indices"].tolist()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"views": {}}, "views must be a number, or a dict"),
        ({"views": [LARGE]}, "views must be a number, or a dict"),
        ({"views": {1: (1, LARGE)}}, "names as keys"),
        ({"views": {"a": LARGE}}, r"\(draws, transform\)"),
        ({"views": {"a": (0, LARGE)}}, "draws of views.'a'. must be an integer"),
        ({"views": {"a": (1, "flip")}}, "must be a callable"),
        ({"views": {"label": (1, LARGE)}}, "'label' is taken"),
        ({"views": {"timestamps": (1, LARGE)}, "timestamps": True}, "twice"),
        ({"views": None, "same_frames": True}, "'same_frames' has no effect"),
        ({"transform": LARGE}, "'transform' has no effect"),
        ({"size": 32}, "'size' has no effect"),
        ({"clips": 2}, "clips=2"),
        ({"audio": 8000}, "audio_seconds"),
    ],
)
def test_wrong_options(root, options, message):
    with pytest.raises(zoo.OptionError, match=message):
        load(root, **options)


@pytest.mark.parametrize("name", ["unified", "mario-actions"])
def test_datasets_that_need_one_clip_refuse(tmp_path, name):
    with pytest.raises(zoo.OptionError, match="cannot have names"):
        zoo.load(name, demo.write(tmp_path, name), views=VIEWS)
