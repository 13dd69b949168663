"""A step that depends on the clip's length gives one size, wherever that size is worked out."""

import pytest
import torch

import zoo
from tests.support import encode, pattern

BUDGET = zoo.transform("resize", total_pixels=48 * 64, multiple_of=2, rounding="nearest")
SIZES = {2: (48, 64), 8: (24, 32), 32: (12, 16)}
OPTIONS = {"sampler": zoo.sampler("qwen", fps=30), "output": "uint8", "layout": "TCHW"}


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    folder = tmp_path_factory.mktemp("lengths")
    for count in SIZES:
        encode(folder / f"{count:02}.mp4", count)
    return folder


def shapes_of(dataset):
    return [tuple(sample["video"].shape) for sample in map(dataset.__getitem__, range(len(SIZES)))]


@pytest.mark.parametrize(
    "transform",
    [BUDGET, torch.clone >> BUDGET, zoo.transform("rand-augment") >> BUDGET],
    ids=["by the reader", "on pixels", "after an invariant step"],
)
def test_samples_and_direct_calls_agree(root, transform):
    expected = [(count, 3, *size) for count, size in SIZES.items()]
    dataset = zoo.load("video-folder", root, transform=transform, **OPTIONS)
    assert shapes_of(dataset) == expected
    clips = [torch.zeros(count, 3, 48, 64, dtype=torch.uint8) for count in SIZES]
    assert [transform(clip).shape for clip in clips] == expected


@pytest.mark.slow
def test_a_prepared_copy_gives_the_sources_sizes(root, tmp_path):
    zoo.prepare("video-folder", root, tmp_path / "copy", transform=BUDGET)
    copy = zoo.load("video-folder", tmp_path / "copy", transform=BUDGET, **OPTIONS)
    assert shapes_of(copy) == [(count, 3, *size) for count, size in SIZES.items()]


def test_plans_have_the_size(root):
    dataset = zoo.load("video-folder", root, transform=BUDGET, **OPTIONS)
    assert [dataset.plan(index).view.shape for index in range(3)] == list(SIZES.values())


def test_each_named_view_has_the_budget(root):
    views = {"two": (2, BUDGET), "fixed": (1, zoo.transform("resize", size=8))}
    sample = zoo.load("video-folder", root, views=views, **OPTIONS)[1]
    assert (sample["two"].shape, sample["fixed"].shape) == ((2, 8, 3, 24, 32), (1, 8, 3, 8, 8))


def test_buckets_foresee_the_size(tmp_path):
    """At full size these two would differ, and under the budget they are alike."""
    encode(tmp_path / "a.mp4", pattern(8, 48, 64))
    encode(tmp_path / "b.mp4", pattern(8, 36, 48))
    dataset = zoo.load("video-folder", tmp_path, transform=BUDGET, **OPTIONS)
    batches = zoo.loader(dataset, batch_size=2, buckets=True, num_workers=0)
    assert [batch["video"].shape for batch in batches] == [(2, 8, 3, 24, 32)]


@pytest.mark.parametrize(("size", "words"), [((2, 420), "at most 200"), ((4, 400), "shorter")])
def test_a_thin_video_is_a_bad_file(tmp_path, size, words):
    encode(tmp_path / "thin.mp4", pattern(2, *size))
    thin = zoo.transform("resize", max_pixels=400, multiple_of=8, rounding="nearest")
    dataset = zoo.load("video-folder", tmp_path, transform=thin, on_error="raise", **OPTIONS)
    with pytest.raises(zoo.ZooError, match=f"thin.mp4.*{words}"):
        dataset[0]
