import numpy as np
import pytest
import torch
from torch.utils.data import DataLoader

import zoo
from tests.support import encode, golden, kinetics_formula, pattern, plain_decode, real, real_videos

LEVELS = 0.225 * 255


def alone(root, path, **options):
    (root / "val/yoga").mkdir(parents=True, exist_ok=True)
    (root / "val/yoga/a.mp4").unlink(missing_ok=True)
    (root / "val/yoga/a.mp4").symlink_to(path)
    return zoo.load("kinetics400", root, **options)


def check_both_modes(root, path):
    exact = alone(root, path, resize="reference")[0]
    frames = plain_decode(path, exact["frame_indices"])
    assert (exact["video"] - kinetics_formula(frames)[1]).abs().max() < 1e-4
    smooth = kinetics_formula(frames, antialias=True)
    assert (alone(root, path)[0]["video"] - smooth[1]).abs().mean() * LEVELS < 2
    for view, expected in zip(alone(root, path, crops=3)[0]["video"], smooth, strict=True):
        assert (view - expected).abs().mean() * LEVELS < 2


@pytest.mark.parametrize("row", real_videos("kinetics/"))
@pytest.mark.slow
def test_real_clips_match_the_formula(tmp_path, row):
    check_both_modes(tmp_path, real(row["path"]))


@pytest.mark.parametrize("shape", [(360, 640), (640, 360), (256, 340), (90, 120), (241, 321)])
def test_made_clips_match_the_formula(tmp_path, shape):
    pix_fmt = "yuv444p" if shape[0] % 2 else "yuv420p"
    check_both_modes(tmp_path, encode(tmp_path / "a.mp4", pattern(6, *shape), pix_fmt=pix_fmt))


@pytest.mark.parametrize("case", [c for c in golden("geometry") if c["dataset"] == "kinetics400"])
def test_golden_geometry(case):
    frame = np.random.default_rng(0).integers(256, size=(1, *case["source"], 3), dtype=np.uint8)
    views = zoo.read_views(frame, fps=30, num_frames=1, crops=3, resize="reference", mean=0, std=1)
    pixels = torch.from_numpy(frame).permute(0, 3, 1, 2) / 255
    resized = torch.nn.functional.interpolate(pixels, case["resized"], mode="bilinear")[0]
    for view, (top, left) in zip(views, case["top_left"], strict=True):
        assert (view[:, 0] - resized[:, top : top + 224, left : left + 224]).abs().max() < 1e-5


def test_a_batch(kinetics):
    batch = next(iter(DataLoader(zoo.load("kinetics400", kinetics), batch_size=2)))
    assert set(batch) == {
        "video",
        "label",
        "label_name",
        "frame_indices",
        "path",
        "index",
        "replaced",
    }
    assert (batch["video"].shape, batch["video"].dtype) == ((2, 3, 16, 224, 224), torch.float32)
    assert batch["label"].dtype == batch["frame_indices"].dtype == torch.int64


def test_views_keep_a_clips_crops_together(kinetics):
    sample = zoo.load("kinetics400", kinetics, clips=2, crops=3, num_frames=4, resize="reference")[
        0
    ]
    assert sample["frame_indices"].tolist() == [[0, 5, 10, 15], [56, 61, 66, 71]]
    clips = [plain_decode(sample["path"], indices) for indices in sample["frame_indices"]]
    expected = torch.stack([view for frames in clips for view in kinetics_formula(frames)])
    assert sample["video"].shape == (6, 3, 4, 224, 224)
    assert (sample["video"] - expected).abs().max() < 1e-4


def test_training_scales_crops_and_flips(tmp_path):
    """Red counts columns and green counts rows, so a sample shows where it was cut from."""
    y, x = np.indices((200, 250))
    frames = np.repeat(np.stack([x, y, 0 * x], -1)[None].astype(np.uint8), 30, axis=0)
    encode(tmp_path / "train/yoga/a.mkv", frames, codec="ffv1", pix_fmt="bgr0")
    dataset = zoo.load(
        "kinetics400", tmp_path, num_frames=2, seed=0, output="uint8", layout="T H W C"
    )
    sides, lefts, flips, starts = [], [], [], []
    for epoch in range(60):
        dataset.set_epoch(epoch)
        sample = dataset[0]
        first, second = sample["video"].long()
        assert first.equal(second)
        sides.append(200 * 223 / (first[-1, 0, 1] - first[0, 0, 1]).item())
        lefts.append(first[..., 0].min().item())
        flips.append((first[0, 0, 0] > first[0, -1, 0]).item())
        starts.append(sample["frame_indices"][0].item())
    assert 253 < min(sides) < 264
    assert 312 < max(sides) < 324
    assert np.ptp(lefts) > 50
    assert 18 < sum(flips) < 42
    assert np.ptp(starts) > 15


def test_both_resize_modes_make_the_same_draws(tmp_path):
    encode(tmp_path / "train/yoga/a.mp4", pattern(8, 360, 640))
    for seed in range(6):
        fast, exact = (
            zoo.load("kinetics400", tmp_path, num_frames=2, seed=seed, resize=resize)[0]["video"]
            for resize in ("decoder", "reference")
        )
        assert (fast - exact).abs().mean() * LEVELS < 1.5


def test_read_views(kinetics):
    options = {"clips": 2, "crops": 3, "num_frames": 4, "resize": "reference"}
    sample = zoo.load("kinetics400", kinetics, **options)[0]
    frames = plain_decode(sample["path"])
    assert zoo.read_views(sample["path"], **options).equal(sample["video"])
    assert zoo.read_views(frames, fps=30, **options).equal(sample["video"])
    assert zoo.read_views(list(frames), fps=30, **options).equal(sample["video"])
    from_file, from_memory = zoo.read_views(sample["path"]), zoo.read_views(frames, fps=30)
    assert from_file.shape == (1, 3, 16, 224, 224)
    assert (from_file - from_memory).abs().mean() * LEVELS < 2


@pytest.mark.parametrize(
    ("source", "fps", "message"),
    [
        (np.zeros((2, 8, 8, 3), np.uint8), None, "pass fps"),
        (np.zeros((2, 8, 8, 3)), 30, "must be uint8"),
        (np.zeros((2, 3, 8, 8), np.uint8), 30, r"\(H, W, 3\)"),
        ([], 30, "N above 0"),
        ("a.mp4", 30, "its own rate"),
    ],
)
def test_read_views_refuses(source, fps, message):
    with pytest.raises(zoo.OptionError, match=message):
        zoo.read_views(source, fps=fps)
