import pickle
import random
import shutil

import numpy as np
import pytest
import torch
from PIL import Image
from torch.utils.data import DataLoader

import zoo
from tests.support import encode, floats, frame_folder, plain_decode, write

SMALL = {"num_frames": 2, "scale": 32, "size": 24}


def load(root, **options):
    return zoo.load("kinetics400", root, **options)


def test_layout_and_output_hold_the_same_pixels(kinetics):
    options = {"split": "val", **SMALL, "size": (24, 30)}
    pixels = load(kinetics, output="uint8", layout="T H W C", **options)[0]["video"]
    assert (pixels.shape, pixels.dtype) == ((2, 24, 30, 3), torch.uint8)
    images = load(kinetics, output="pil", **options)[0]["video"]
    assert isinstance(images[0], Image.Image)
    assert np.array_equal(np.stack(images), pixels)
    video = load(kinetics, layout="WCTH", mean=(0.1, 0.2, 0.3), std=0.5, **options)[0]["video"]
    expected = (pixels / 255 - torch.tensor([0.1, 0.2, 0.3])) / 0.5
    assert video.is_contiguous()
    assert torch.allclose(video, expected.permute(2, 3, 0, 1), atol=1e-6)


def test_a_named_sampler_inherits_options(kinetics):
    assert load(kinetics, sampler="uniform", num_frames=3)[0]["frame_indices"].tolist() == [
        0,
        24,
        48,
    ]
    centred = load(kinetics, split="val", sampler="window", num_frames=2)
    assert centred[0]["frame_indices"].tolist() == [32, 39]


def test_a_callable_sampler(kinetics):
    dataset = load(
        kinetics, sampler=lambda info, rng: [info.num_frames - 1, 0, 0], transform=lambda x: x
    )
    sample = dataset[0]
    expected = (floats(plain_decode(sample["path"], [71, 0, 0])) / 255 - 0.45) / 0.225
    assert torch.allclose(sample["video"], expected.transpose(0, 1), atol=1e-5)
    for wrong, message in (([72], "which has 72"), ([0.5], "integers"), ([], "integers")):
        with pytest.raises(zoo.OptionError, match=message):
            load(kinetics, sampler=lambda info, rng, wrong=wrong: wrong)[0]


def noisy(frames):
    assert (frames.dtype, frames.shape[1:]) == (torch.uint8, (3, 48, 64))
    return frames[:, :, :2, :2] * 0.0 + torch.rand(()) + random.random() + np.random.rand()


def test_a_plain_transform_is_seeded_and_its_floats_are_final(kinetics):
    dataset = load(kinetics, transform=noisy, seed=1)
    before = random.getstate(), np.random.get_state()[1].tolist(), torch.get_rng_state().tolist()
    first = dataset[0]["video"]
    assert before == (
        random.getstate(),
        np.random.get_state()[1].tolist(),
        torch.get_rng_state().tolist(),
    )
    assert first.shape == (3, 16, 2, 2)
    assert 0 < first.min() < 3
    assert dataset[0]["video"].equal(first)
    assert not dataset[1]["video"].equal(first)


def test_parts_chain_with_plain_callables(kinetics):
    chain = (
        zoo.transform("center-crop", size=(8, 16))
        >> (lambda x: 255 - x)
        >> zoo.transform("flip", p=1)
    )
    sample = load(kinetics, transform=chain, output="uint8", layout="THWC", num_frames=2)[0]
    frames = plain_decode(sample["path"], sample["frame_indices"])
    assert np.array_equal(sample["video"], 255 - frames[:, 20:28, 24:40][:, :, ::-1])


def test_a_seed_ties_a_sample_to_epoch_and_index(kinetics):
    dataset = load(kinetics, seed=3, **SMALL)
    first = dataset[0]["video"]
    assert pickle.loads(pickle.dumps(dataset))[0]["video"].equal(first)
    assert not load(kinetics, seed=4, **SMALL)[0]["video"].equal(first)
    dataset.set_epoch(1)
    assert not dataset[0]["video"].equal(first)
    dataset.set_epoch(0)
    assert dataset[0]["video"].equal(first)


def test_without_a_seed_torch_governs(kinetics):
    dataset = load(kinetics, **SMALL)
    torch.manual_seed(0)
    first, second = dataset[0]["video"], dataset[0]["video"]
    torch.manual_seed(0)
    assert dataset[0]["video"].equal(first)
    assert not first.equal(second)


def test_short(tmp_path):
    encode(tmp_path / "val/yoga/a.mp4", 3)
    assert load(tmp_path)[0]["frame_indices"].tolist() == [0] + [2] * 15
    with pytest.raises(zoo.DecodeError, match="a.mp4: it is too short: 3 frames"):
        load(tmp_path, short="error")[0]


def test_limit_comes_before_missing(tmp_path, place):
    write(place(tmp_path, "a.mp4", "c.mp4") / "val.csv", "a.mp4 1\nb.mp4 2\nc.mp4 3\n")
    assert len(load(tmp_path, limit=1, missing="error")) == 1
    with pytest.warns(zoo.ZooWarning, match="1 of 2 files"):
        assert len(load(tmp_path, limit=2)) == 1
    with pytest.raises(zoo.MetadataError, match="b.mp4"):
        load(tmp_path, missing="error")
    with pytest.raises(zoo.DecodeError, match="b.mp4: the file does not exist"):
        load(tmp_path, missing="unchecked")[1]
    write(tmp_path / "val.csv", "x.mp4 1\n")
    with pytest.raises(zoo.MetadataError, match="none of the 1 files exists.*x.mp4"):
        load(tmp_path)


@pytest.fixture
def with_a_bad_file(kinetics, tmp_path):
    shutil.copytree(kinetics / "val", tmp_path / "val")
    write(tmp_path / "val/abseiling/00.mp4")
    return tmp_path


def test_a_workers_error_keeps_its_kind(with_a_bad_file):
    with pytest.raises(zoo.DecodeError, match="00.mp4: the file is empty"):
        next(iter(DataLoader(load(with_a_bad_file), num_workers=1)))


@pytest.mark.slow
def test_replace_gives_another_rows_own_sample(with_a_bad_file):
    dataset = load(with_a_bad_file, on_error="replace", seed=0, **SMALL)
    with pytest.warns(zoo.ZooWarning, match="00.mp4"):
        sample = dataset[0]
    own = dataset[sample["index"]]
    assert (sample["replaced"], own["replaced"]) == (True, False)
    assert (sample["label"], sample["path"]) == (own["label"], own["path"])
    assert sample["video"].equal(own["video"])
    assert dataset[0]["index"] == sample["index"]  # And no second warning.


def test_replace_gives_up_after_ten(tmp_path):
    for number in range(30):
        write(tmp_path / f"val/yoga/{number}.mp4")
    with (
        pytest.warns(zoo.ZooWarning) as caught,
        pytest.raises(zoo.DecodeError, match="10 rows in a row"),
    ):
        load(tmp_path, on_error="replace")[0]
    assert len(caught) == 10


@pytest.mark.parametrize("kind", [ValueError, zoo.DecodeError])
def test_replace_never_swallows_a_transforms_error(kinetics, kind):
    def fails(frames):
        raise kind("mine")

    with pytest.raises(kind, match="^mine$"):
        load(kinetics, transform=fails, on_error="replace")[0]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"num_frame": 8}, "did you mean 'num_frames'"),
        ({"split": "vall"}, "did you mean 'val'"),
        ({"split": "test"}, "no split 'test'.*train, val"),
        ({"reader": "pyaw"}, "did you mean 'pyav'"),
        ({"output": "unit8"}, "did you mean 'uint8'"),
        ({"layout": "C T H"}, "order of the axes"),
        ({"crops": 2}, "crops"),
        ({"std": 0}, "above 0"),
        ({"size": 300}, "does not fit"),
        ({"seed": "1"}, "integer"),
        ({"threads": 0}, "at least 1"),
        ({"transform": "flip"}, "zoo.transform"),
        ({"sampler": "range"}, "needs a value for start and end"),
        ({"transform": noisy, "size": 224}, "'size' has no effect beside transform"),
        ({"transform": noisy, "scale": 256}, "'scale' has no effect"),
        ({"transform": noisy, "resize": "reference"}, "'resize' has no effect"),
        ({"sampler": "uniform", "stride": 2}, "'stride' has no effect"),
        ({"sampler": lambda info, rng: [0], "num_frames": 2}, "'num_frames' has no effect"),
        ({"output": "uint8", "mean": 0.5}, "'mean' has no effect"),
        ({"output": "pil", "layout": "THWC"}, "'layout' has no effect"),
    ],
)
def test_wrong_options(kinetics, options, message):
    with pytest.raises(zoo.OptionError, match=message):
        load(kinetics, **options)


def test_a_wrong_name(kinetics):
    with pytest.raises(zoo.OptionError, match="did you mean 'kinetics400'"):
        zoo.load("kinetics-400", kinetics)


def test_repr_and_indexing(kinetics):
    dataset = load(kinetics, **SMALL)
    assert all(word in repr(dataset) for word in ("kinetics400", "12 samples", "interval", "flip"))
    assert dataset[-1]["index"] == 11
    assert dataset[np.int64(2)]["path"] == dataset.table.path[2]
    with pytest.raises(IndexError):
        dataset[12]


def test_statistics_beside_a_transform_that_gives_floats_are_refused(kinetics):
    dataset = zoo.load("kinetics400", kinetics, transform=lambda x: x / 255, mean=0.4)
    with pytest.raises(zoo.OptionError, match="'mean' has no effect"):
        dataset[0]


@pytest.mark.parametrize(
    ("options", "key"),
    [
        ({"fields": {"noise": lambda row, clip: torch.rand(4)}}, "noise"),
        ({"finish": lambda sample, row, rng: sample | {"noise": np.random.rand(4)}}, "noise"),
        ({"sampler": lambda info, rng: np.random.randint(72, size=4)}, "frame_indices"),
    ],
)
def test_a_seed_governs_all_that_a_user_draws(kinetics, options, key):
    dataset = zoo.load("video-folder", kinetics, seed=0, size=8, **options)
    first = dataset[0][key]
    assert np.array_equal(dataset[0][key], first)
    assert not np.array_equal(dataset[1][key], first)
    dataset.set_epoch(1)
    assert not np.array_equal(dataset[0][key], first)


@pytest.mark.parametrize(
    "options",
    [
        {"num_frames": 10**10},
        {"num_frames": 10**6, "size": 512},
        {"views": 10**9},
        {"views": 60_000, "size": 512},
    ],
)
def test_a_sample_that_memory_cannot_hold_is_refused(kinetics, options):
    with pytest.raises(zoo.OptionError, match="memory"):
        zoo.load("video-folder", kinetics, **options)[0]


def test_a_samples_path_holds_no_credentials(tmp_path, place, web):
    place(tmp_path, "a.mp4")
    signed = web.url.replace("//", "//me:secret@") + "/a.mp4?X-Amz-Signature=secret"
    sample = zoo.load("clips", tmp_path, metadata=[{"path": signed}], num_frames=1)[0]
    assert "secret" not in sample["path"]
    assert "a.mp4" in sample["path"]


@pytest.mark.parametrize("rate", [4, "rate"])
def test_folder_fps(tmp_path, rate):
    frame_folder(tmp_path / "a", range(0, 200, 10))
    table = [{"path": "a", "rate": 4, "start": 1, "end": 2}]
    options = {"sampler": "uniform", "num_frames": 4, "timestamps": True}
    sample = zoo.load("clips", tmp_path, metadata=table, folder_fps=rate, **options)[0]
    assert sample["frame_indices"].tolist() == [4, 5, 6, 7]
    assert sample["timestamps"].tolist() == [1, 1.25, 1.5, 1.75]
