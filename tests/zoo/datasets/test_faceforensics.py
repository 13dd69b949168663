import json

import numpy as np
import pytest
import torch.nn.functional as F
from PIL import Image

import zoo
from tests.support import encode, floats, pattern, plain_decode, real, write

REAL = "original_sequences/youtube/c23/videos"
FAKE = "manipulated_sequences/{}/c23/videos"
PLUS_PLUS = [
    f"{FAKE.format('DeepFakeDetection')}/01_02__scene__AB.mp4",
    f"{FAKE.format('Deepfakes')}/042_317.mp4",
    f"{FAKE.format('FaceSwap')}/042_500.mp4",
    "original_sequences/actors/c23/videos/03__some_scene.mp4",
    f"{REAL}/042.mp4",
    f"{REAL}/500.mp4",
    "original_sequences/youtube/c40/videos/317.mp4",
    "manipulated_sequences/Deepfakes/c40/videos/317_042.mp4",
    "manipulated_sequences/Deepfakes/masks/videos/042_317.mp4",
    f"{REAL}/._042.mp4",
]


def column(root, name="video_name", **options):
    return zoo.load("faceforensics", root, **options).table[name].tolist()


def formula(frames, size, antialias=False):
    video = floats(frames) / 255
    shape = [side * size // min(video.shape[-2:]) for side in video.shape[-2:]]
    factor = size / min(video.shape[-2:])  # Latte's own call has the factor, and no size.
    how = {"size": shape, "antialias": True} if antialias else {"scale_factor": factor}
    video = F.interpolate(video, mode="bilinear", **how)
    top, left = (round((side - size) / 2) for side in shape)
    return (video[..., top : top + size, left : left + size].transpose(0, 1) - 0.5) / 0.5


def check_both_modes(root, size=256, **options):
    exact = zoo.load("faceforensics", root, size=size, resize="reference", **options)[0]
    fast = zoo.load("faceforensics", root, size=size, **options)[0]
    frames = plain_decode(exact["path"], exact["frame_indices"])
    assert (exact["video"] - formula(frames, size)).abs().max() < 1e-4
    assert (fast["video"] - formula(frames, size, antialias=True)).abs().mean() * 127.5 < 2
    return exact["frame_indices"].tolist()


@pytest.mark.parametrize(
    ("name", "count"), [("519", 751), ("519_515", 751), ("634", 338), ("634_660", 338)]
)
@pytest.mark.slow
def test_real_files_far_from_the_start(tmp_path, name, count):
    (tmp_path / "a.mp4").symlink_to(real(f"faceforensics/{name}.mp4"))
    start = (count - 12) // 2
    indices = check_both_modes(tmp_path, num_frames=4, augment=False)
    assert indices == [start, start + 3, start + 7, start + 11]


@pytest.mark.parametrize("shape", [(256, 262), (256, 266), (262, 256), (120, 200)])
def test_odd_margins_are_rounded(tmp_path, shape):
    encode(tmp_path / "a.mp4", pattern(5, *shape))
    assert check_both_modes(tmp_path, 128, num_frames=3, augment=False) == [0, 2, 4]


def test_training_moves_the_window_and_flips(tmp_path, place, clip):
    dataset = zoo.load(
        "faceforensics", place(tmp_path, "a.mp4"), size=32, seed=0, resize="reference"
    )
    frames, starts, flips = plain_decode(clip), set(), set()
    for epoch in range(16):
        dataset.set_epoch(epoch)
        video, indices = dataset[0]["video"], dataset[0]["frame_indices"].numpy()
        assert np.array_equal(indices, np.linspace(indices[0], indices[0] + 47, 16).astype(int))
        expected = formula(frames[indices], 32)
        errors = [float((video - x).abs().max()) for x in (expected, expected.flip(-1))]
        assert min(errors) < 1e-4
        starts.add(indices[0])
        flips.add(errors[1] < errors[0])
    assert (len(starts) > 8, flips) == (True, {False, True})


def test_plus_plus(tmp_path, place):
    dataset = zoo.load("faceforensics", place(tmp_path, *PLUS_PLUS), size=16)
    keys = ("video_name", "method", "label", "label_name")
    assert [tuple(sample[key] for key in keys) for sample in dataset] == [
        ("01_02__scene__AB", "DeepFakeDetection", 1, "fake"),
        ("042_317", "Deepfakes", 1, "fake"),
        ("042_500", "FaceSwap", 1, "fake"),
        ("03__some_scene", "original", 0, "real"),
        ("042", "original", 0, "real"),
        ("500", "original", 0, "real"),
    ]


def test_qualities(tmp_path, place):
    assert column(place(tmp_path / "all", *PLUS_PLUS), compression="c40") == ["317_042", "317"]
    assert column(place(tmp_path / "one", *PLUS_PLUS[6:9])) == ["317_042", "317"]
    with pytest.raises(zoo.OptionError, match="raw"):
        column(tmp_path / "all", compression="raw")
    with pytest.raises(zoo.OptionError, match="no effect"):
        column(place(tmp_path / "plain", "a.mp4"), compression="c23")


def test_methods(tmp_path, place):
    place(tmp_path, *PLUS_PLUS)
    assert column(tmp_path, methods=["faceswap", "Deepfakes"]) == ["042_317", "042_500"]
    assert column(tmp_path, "label", methods="original") == [0, 0, 0]
    for methods, message in (
        (["Deepfake"], "Deepfakes"),
        (["Face2Face"], "FaceSwap"),
        ([], r"=\[\]"),
    ):
        with pytest.raises(zoo.OptionError, match=message):
            column(tmp_path, methods=methods)


@pytest.mark.parametrize("file", ["splits/train.json", "train.json"])
def test_a_fake_is_in_a_split_when_both_ids_are(tmp_path, place, file):
    write(place(tmp_path, *PLUS_PLUS) / file, '[["042", "317"], ["001", "002"], ["003", "004"]]')
    assert column(tmp_path, split="train") == ["042_317", "042"]
    with pytest.raises(zoo.ZooError, match=r"val\.json"):
        column(tmp_path, split="val")


def test_the_official_splits(tmp_path):
    (tmp_path / "splits").symlink_to(real("faceforensics/splits"))
    names = {}
    for split in ("train", "val", "test"):
        pairs = json.loads((tmp_path / f"splits/{split}.json").read_text())
        fakes = [f"{a}_{b}" for pair in pairs for a, b in (pair, pair[::-1])]
        for fake in fakes:
            write(tmp_path / FAKE.format("Face2Face") / f"{fake}.mp4")
            write(tmp_path / REAL / f"{fake[:3]}.mp4")
        names[split] = sorted(fakes) + sorted(fake[:3] for fake in fakes)
    assert [len(found) for found in names.values()] == [1440, 280, 280]
    assert {split: column(tmp_path, split=split) for split in names} == names
    assert len(column(tmp_path)) == 2000


def test_extracted_frames_count_once(tmp_path, place):
    images = place(tmp_path, f"{REAL}/042.mp4") / REAL.replace("videos", "images")
    for name in ("042", "043"):
        (images / name).mkdir(parents=True)
        Image.fromarray(pattern(1)[0]).save(images / name / "0000.png")
    paths = [sample["path"] for sample in zoo.load("faceforensics", tmp_path, size=16)]
    assert paths == [str(images / "043"), str(tmp_path / REAL / "042.mp4")]


def test_the_root_may_be_a_part_of_plus_plus(tmp_path, place):
    place(tmp_path, *PLUS_PLUS)
    assert column(tmp_path / "original_sequences", "label") == [0, 0, 0]
    method = tmp_path / "manipulated_sequences/Deepfakes"
    assert column(method, "method") == ["Deepfakes"]
    assert column(method, compression="c40") == ["317_042"]


def test_the_first_faceforensics(tmp_path):
    for split in ("train", "val"):
        for kind in ("original", "altered", "mask"):
            write(tmp_path / split / kind / f"{split}.avi")
    assert column(tmp_path, "label") == [1, 0, 1, 0]
    assert column(tmp_path, "method", split="val") == ["altered", "original"]
    assert column(tmp_path, split="val") == ["val", "val"]


def test_lattes_copy_has_no_labels(tmp_path, place):
    write(place(tmp_path, "train/videos/000.mp4") / "train/images/000/0.jpg")
    (sample,) = zoo.load("faceforensics", tmp_path, split="train")
    assert (sample["label"], sample["label_name"], sample["video_name"]) == (-1, "", "000")
    assert sample["video"].shape == (3, 16, 256, 256)


def test_nothing_found_shows_the_layouts(tmp_path):
    with pytest.raises(zoo.ZooError, match=r"(?s)notes\.md.*original_sequences"):
        column(write(tmp_path / "notes.md").parent)
