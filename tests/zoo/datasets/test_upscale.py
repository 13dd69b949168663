"""`upscale=False`, of `t2v` and `unified`."""

import pytest

import zoo
from tests.support import encode, pattern, write

SIZES = [(30, 52), (72, 128), (54, 96), (40, 40)]
SOURCES = {"big": (90, 160), "middle": (60, 104), "small": (36, 64), "tiny": (18, 32)}
OPTIONS = {"sizes": SIZES, "num_frames": 1}
both = pytest.mark.parametrize("name", ["t2v", "unified"])


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    root = tmp_path_factory.mktemp("upscale")
    for name, size in SOURCES.items():
        encode(root / f"{name}.mp4", pattern(4, *size))
        write(root / f"{name}.txt", name)
    return root


def sizes(dataset, count=3):
    return [tuple(dataset[n]["video"].shape[-2:]) for n in range(count)]


@both
def test_a_row_gets_the_largest_size_that_it_covers(root, name):
    dataset = zoo.load(name, root, upscale=False, on_error="raise", **OPTIONS)
    assert sizes(dataset) == [(72, 128), (54, 96), (30, 52)]
    with pytest.raises(zoo.DecodeError, match=r"tiny.mp4: frames of 18×32 cover none"):
        dataset[3]
    assert sizes(zoo.load(name, root, **OPTIONS), 4) == [(72, 128), (30, 52), (72, 128), (72, 128)]


@both
def test_it_is_refused_without_sizes(root, name):
    with pytest.raises(zoo.OptionError, match="upscale.*without sizes"):
        zoo.load(name, root, upscale=False)


def test_only_the_crop_counts(root):
    rows = [{"path": "big.mp4", "caption": "a", "crop": [0, 100, 0, 56]}]
    assert sizes(zoo.load("t2v", root, metadata=rows, upscale=False, **OPTIONS), 1) == [(54, 96)]


@pytest.mark.filterwarnings("ignore::zoo.ZooWarning")
def test_a_small_row_is_bad_in_buckets_check_and_a_copy(root, tmp_path):
    options = {"upscale": False, **OPTIONS}
    dataset = zoo.load("t2v", root, on_error="skip", **options)
    batches = zoo.loader(dataset, batch_size=1, buckets=True, num_workers=0, drop_last=False)
    assert sorted(x["caption"][0] for x in batches) == ["big", "middle", "small"]
    report = zoo.check("t2v", root, workers=1, **options)
    assert [x.path for x in report.problems] == [str(root / "tiny.mp4")]
    zoo.prepare("t2v", root, tmp_path / "copy", workers=1, **options)
    assert sizes(zoo.load("t2v", tmp_path / "copy", **options)) == [(72, 128), (54, 96), (30, 52)]


def test_it_changes_the_key_of_cached_outputs():
    from zoo._stored.digest import Digester

    steps = [zoo.transform("fit", sizes=SIZES, **x) for x in ({}, {"upscale": False})]
    assert len(set(map(Digester("/"), steps))) == 2
