"""`preset=`, against the authors' recorded frames and crops, and a plain decode with their steps."""

import pickle
import subprocess
import sys
from types import SimpleNamespace

import cv2
import numpy as np
import pytest
import torch
import torch.nn.functional as F

import zoo
from tests import support

IMAGENET = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
SMALL = {"num_frames": 4, "size": 32}


def footage(count, height, width):
    """Moving detail in strong colours, which shows antialiasing and any shift of the colours."""
    rng = np.random.default_rng(0)
    still = rng.integers(30, 226, (height // 3, width // 3, 3), np.uint8)
    still = cv2.resize(still, (width, height), interpolation=cv2.INTER_CUBIC)
    return np.stack([np.roll(still, 3 * number, axis=1) for number in range(count)])


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    root = tmp_path_factory.mktemp("kinetics")
    for split in ("train", "val"):
        (root / split / "abseiling").mkdir(parents=True)
        support.encode(root / split / "abseiling/a.mp4", support.pattern(90), fps=25)
    return root


@pytest.fixture(scope="module")
def large(tmp_path_factory):
    path = tmp_path_factory.mktemp("large") / "a.mp4"
    support.encode(path, footage(12, 336, 366), options={"preset": "ultrafast", "crf": "18"})
    return path


def levels(video, mean, std):
    """Grey levels `(..., T, C, H, W)` of a normalised `(..., C, T, H, W)`."""
    mean, std = (torch.tensor(x).expand(3)[:, None, None] for x in (mean, std))
    return (video.transpose(-3, -4) * std + mean) * 255


def shape(*arguments, **options):
    return tuple(zoo.load(*arguments, **options)[0]["video"].shape)


def steps(dataset):
    return [step.name for step in dataset.builder.pipeline.steps]


@pytest.mark.parametrize("case", support.golden("presets"), ids=lambda case: case["preset"])
def test_frames_and_crops_are_the_authors(root, case):
    pipeline = zoo.load("kinetics400", root, split="val", preset=case["preset"]).builder.pipeline
    info = zoo.VideoInfo(case["num_frames"], case["fps"], case["height"], case["width"])
    assert np.atleast_2d(pipeline.sampler(info)).tolist() == case["indices"]
    scaling, cropping = (step.function for step in pipeline.steps)
    scaled = scaling.plan_view(zoo.View.whole(info.height, info.width), None)
    assert list(scaled.shape) == case["resized"]
    crops = cropping.plan_views(zoo.View.whole(*scaled.shape), None)
    assert [[x.rows.start, x.columns.start] for x in crops] == case["crops"]
    assert {x.shape for x in crops} == {(case["size"],) * 2}


@pytest.mark.parametrize("resize", ["decoder", "reference"])
def test_videomae_has_the_pixels_of_opencv(large, resize):
    sample = zoo.load("clips", large.parent, preset="videomae", augment=False, resize=resize)[0]
    frames = support.plain_decode(large, [0, 4] + [8] * 14)
    scaled = torch.from_numpy(np.stack([cv2.resize(x, (244, 224)) for x in frames]))
    crops = torch.stack([scaled[:, :, left : left + 224] for left in (0, 10, 20)] * 5)
    assert sample["video"].shape == (15, 3, 16, 224, 224)
    assert (levels(sample["video"], *IMAGENET) - crops.movedim(-1, 2)).abs().mean() < 0.5


def timesformer_views(frames):
    floats = torch.from_numpy(np.asarray(frames)).permute(0, 3, 1, 2).float()
    scaled = F.interpolate(floats, (224, 243), mode="bilinear")
    return torch.stack([scaled[..., left : left + 224] for left in (0, 10, 19)])


def test_timesformer_has_the_pixels_of_torch(large):
    wanted = timesformer_views(support.plain_decode(large, [0] + [11] * 7))
    views = zoo.read_views(large, preset="timesformer")
    assert (levels(views, 0.45, 0.225) - wanted).abs().mean() < 0.5
    in_memory = zoo.read_views(support.plain_decode(large), fps=30, preset="timesformer")
    assert (levels(in_memory, 0.45, 0.225) - wanted).abs().mean() < 0.5


@pytest.mark.parametrize("reader", ["pyav", "opencv"])
def test_a_copy_is_scaled_from_its_own_pixels(large, tmp_path, reader):
    zoo.prepare("clips", large.parent, tmp_path, preset="timesformer", workers=1)
    train = zoo.load("clips", tmp_path, preset="timesformer", reader=reader)
    assert train[0]["video"].shape == (3, 8, 224, 224)
    sample = train.with_options(augment=False)[0]
    stored = np.asarray(support.plain_decode(sample["path"], [0] + [11] * 7))
    assert 320 <= stored.shape[1] < 336 + 16
    wanted = timesformer_views(stored[:, :320, :348])
    assert (levels(sample["video"], 0.45, 0.225) - wanted).abs().mean() < 1


@pytest.mark.parametrize(
    ("name", "wanted"),
    [
        ("videomae", (3, 16, 224, 224)),
        ("videomae-ssv2", (3, 16, 224, 224)),
        ("timesformer", (3, 8, 224, 224)),
        ("slowfast", (3, 32, 224, 224)),
        ("x3d-s", (3, 13, 160, 160)),
        ("x3d-m", (3, 16, 224, 224)),
    ],
)
def test_training_is_one_random_view(root, name, wanted):
    train = zoo.load("kinetics400", root, preset=name, seed=0)
    first = train[0]["video"]
    assert first.shape == wanted
    assert torch.equal(pickle.loads(pickle.dumps(train))[0]["video"], first)
    assert not torch.equal(train.with_options(seed=1)[0]["video"], first)
    assert ("flip" in steps(train)) == (name != "videomae-ssv2")
    again = zoo.load("kinetics400", root, **train.options)
    assert torch.equal(again[0]["video"], first)


def test_videomae_draws_the_authors_frames():
    rng = np.random.default_rng(0)
    sampler = zoo.sampler("videomae", num_frames=16, stride=4, random=True)
    draws = {tuple(sampler(zoo.VideoInfo(67, 30, 8, 8), rng).tolist()) for _ in range(50)}
    first = np.array([0, 4, 8, 12, 17, 21, 25, 29, 34, 38, 42, 46, 51, 55, 59, 63])
    assert draws == {tuple(first + start) for start in range(3)}
    assert sampler(zoo.VideoInfo(20, 30, 8, 8), rng).tolist() == [0, 5, 10, 15] + [19] * 12
    segments = zoo.sampler("videomae-segments", num_frames=16, random=True)
    assert (segments(zoo.VideoInfo(50, 30, 8, 8), rng) // 3).tolist() == list(range(16))
    assert set(segments(zoo.VideoInfo(5, 30, 8, 8), rng)) == set(range(5))


@pytest.mark.parametrize("layout", ["C T H W", "T H W C"])
def test_slowfast_adds_the_slow_pathway(root, layout):
    val = zoo.load("kinetics400", root, split="val", preset="slowfast", size=32, layout=layout)
    batch = next(iter(zoo.loader(val, batch_size=1, num_workers=0)))
    axis = 2 + layout.split().index("T")
    wanted = batch["video"].index_select(axis, torch.tensor([0, 4, 8, 13, 17, 22, 26, 31]))
    assert batch["video"].shape[1] == 30
    assert torch.equal(batch["slow"], wanted)
    images = val.with_options(output="pil")[0]
    assert images["slow"][2][3] is images["video"][2][13]


@pytest.mark.parametrize("dataset", ["kinetics400", "clips", "video-folder"])
@pytest.mark.parametrize("name", ["videomae", "x3d-s"])
def test_options_that_are_given_win(root, dataset, name):
    def load(**options):
        return zoo.load(dataset, root, split="val", preset=name, **options)

    val = load(**SMALL, clips=2, crops=1, stride=3, target_fps=None, scale=40, layout="T C H W")
    sample = val[0]
    assert sample["video"].shape == (2, 4, 3, 32, 32)
    assert (
        3 <= np.diff(sample["frame_indices"]).min() <= np.diff(sample["frame_indices"]).max() <= 4
    )
    pixels = val.with_options(output="uint8")[0]["video"]
    torch.testing.assert_close(val.with_options(mean=0, std=1)[0]["video"], pixels / 255)
    assert load(**SMALL, views=2)[0]["video"].shape == (2, 3, 4, 32, 32)
    assert load(**SMALL, sampler="uniform")[0]["frame_indices"].tolist() == [0, 22, 45, 67]
    named = load(num_frames=4, views={"local": (2, zoo.transform("resize", size=8))})
    assert named[0]["local"].shape == (2, 3, 4, 8, 8)
    own = load(num_frames=4, clips=2, transform=zoo.transform("resize", size=8))
    assert own[0]["video"].shape == (2, 3, 4, 8, 8)


def test_statistics_and_output_win_over_the_normalising_step(root):
    train = zoo.load("kinetics400", root, preset="videomae", **SMALL, seed=0, flip=False)
    assert steps(train) == ["rand-augment", "random-resized-crop", "normalize", "erase"]
    pixels = train.with_options(output="uint8")[0]["video"]
    assert pixels.dtype == torch.uint8
    same = (train.with_options(mean=0, std=1)[0]["video"] - pixels / 255).abs() < 1e-5
    assert same.float().mean() > 0.6  # A third may be erased.


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"minus_interval": True}, "'minus_interval' has no effect"),
        ({"scale": 256}, "'scale' has no effect in this preset's training"),
        ({"stride": None, "target_fps": 10}, "'target_fps' has no effect"),
        ({"size": 32, "transform": abs}, "'size' has no effect beside transform"),
        ({"clips": 2, "sampler": "uniform"}, "'clips' has no effect"),
        ({"mean": 0, "output": "uint8"}, "'mean' has no effect"),
        ({"crops": 3, "augment": True}, "choose one"),
        ({"scale": 100, "augment": False}, "does not fit"),
        ({"clips": 0}, "clips must be"),
        ({"preset": "videomea"}, "videomae"),
        ({"preset": 3}, "preset must be a name"),
    ],
)
def test_no_option_is_ignored(root, options, message):
    with pytest.raises(zoo.OptionError, match=message):
        zoo.load("kinetics400", root, **{"preset": "videomae"} | options)


def test_read_views_takes_a_default_value_that_is_given(root):
    path = root / "val/abseiling/a.mp4"
    assert len(zoo.read_views(path, preset="videomae", **SMALL)) == 15
    assert len(zoo.read_views(path, preset="videomae", **SMALL, clips=1)) == 3
    with pytest.raises(zoo.OptionError, match="minus_interval"):
        zoo.read_views(path, preset="videomae", minus_interval=True)


@pytest.mark.parametrize("name", ["clips", "video-folder"])
def test_held_out_rows_get_the_test_views(root, name):
    both = zoo.load(name, root, preset="videomae", **SMALL)
    assert both[0]["video"].shape == (3, 4, 32, 32)
    held_out = both.select(np.flatnonzero(both.table.path.str.contains("/val/")))
    wanted = zoo.read_views(root / "val/abseiling/a.mp4", preset="videomae", **SMALL)
    assert torch.equal(held_out[0]["video"], wanted)


def test_a_mix_buckets_and_a_cache(root, tmp_path):
    options = {"split": "val", "preset": "slowfast", "clips": 2, **SMALL}
    sources = {name: zoo.load(name, root, **options) for name in ("kinetics400", "clips")}
    (batch,) = zoo.loader(zoo.mix(sources), batch_size=2, num_workers=0, buckets=True)
    assert batch["slow"].shape == (2, 6, 3, 1, 32, 32)
    val = sources["clips"]
    cached = zoo.cache(val, {"mean": lambda slow: slow.mean((2, 3, 4, 5))}, tmp_path, num_workers=0)
    torch.testing.assert_close(cached[0]["mean"], val[0]["slow"].mean((1, 2, 3, 4)))


def test_a_dataset_whose_direction_matters_is_not_mirrored(root):
    @zoo.layouts.options(clip=zoo.layouts.Recognition())
    def gestures(root, clip):
        return clip.recipe(zoo.load("clips", root).table[["path"]], "train", flip=False)

    assert "flip" not in steps(zoo.load(gestures, root, preset="slowfast"))
    assert "flip" in steps(zoo.load(gestures, root, preset="slowfast", flip=True))
    assert "flip" in steps(zoo.load(gestures, root, flip=True))


def test_flip_and_target_fps_without_a_preset(root):
    assert "flip" in steps(zoo.load("kinetics400", root))
    assert "flip" not in steps(zoo.load("kinetics400", root, flip=False))
    val = zoo.load("kinetics400", root, split="val", num_frames=4, stride=10, target_fps=None)
    assert val[0]["frame_indices"].tolist() == [25, 38, 51, 64]


def test_a_dataset_with_several_media_is_refused(root, tmp_path):
    support.write(tmp_path / "metadata.csv", f"video,prompt\n{root}/val/abseiling/a.mp4,a\n")
    with pytest.raises(zoo.OptionError, match="'preset' has no effect on unified"):
        zoo.load("unified", tmp_path, preset="videomae")


@pytest.mark.slow
def test_a_spawned_worker_and_no_other_library(root):
    script = f"""
import sys, zoo
val = zoo.load("clips", {str(root)!r}, split="val", preset="slowfast", size=32)
(batch,) = zoo.loader(val, batch_size=1, num_workers=1, multiprocessing_context="spawn")
assert batch["slow"].shape == (1, 30, 3, 8, 32, 32)
assert not {{"torchvision", "transformers"}} & sys.modules.keys()
"""
    subprocess.run([sys.executable, "-c", script], check=True)


@pytest.mark.parametrize("name", ["R3D_18", "MViT_V2_S", "Swin3D_T", "S3D"])
def test_torchvision_weights(large, name):
    weights = getattr(pytest.importorskip("torchvision.models.video"), f"{name}_Weights").DEFAULT
    val = zoo.load("clips", large.parent, preset=weights, augment=False, num_frames=4, clips=1)
    sample, theirs = val[0], weights.transforms()
    frames = torch.from_numpy(np.asarray(support.plain_decode(large, sample["frame_indices"])))
    error = sample["video"] - theirs(frames.permute(0, 3, 1, 2))
    assert error.abs().mean() * 255 * max(theirs.std) < 0.6
    train = val.with_options(augment=True)
    assert train[0]["video"].shape == sample["video"].shape
    assert steps(train) == ["short-side", "random-crop", "flip"]
    for wrong in (weights, weights.transforms, theirs, zoo.transform("flip") >> theirs):
        with pytest.raises(zoo.OptionError, match="preset=weights"):
            zoo.load("clips", large.parent, transform=wrong)


@pytest.mark.parametrize("fps", [30, 30000 / 1001, 25, 12, 60])
@pytest.mark.parametrize("count", [131, 300, 901])
def test_torchvision_clips(root, fps, count):
    weights = pytest.importorskip("torchvision.models.video").R3D_18_Weights.DEFAULT
    from torchvision.datasets.video_utils import VideoClips

    every, _ = VideoClips.compute_clips_for_video(torch.arange(count), 16, 1, fps, 15)
    wanted = every[torch.linspace(0, len(every) - 1, 5).floor().long()]
    sampler = zoo.load("kinetics400", root, split="val", preset=weights).builder.pipeline.sampler
    assert sampler(zoo.VideoInfo(count, fps, 8, 8)).tolist() == wanted.tolist()


@pytest.mark.parametrize(
    ("kind", "options"),
    [
        ("VideoMAEImageProcessor", {}),
        ("CLIPImageProcessor", {}),
        ("SiglipImageProcessor", {"size": {"height": 96, "width": 128}}),
        ("CLIPImageProcessor", {"do_normalize": False, "do_rescale": False}),
        ("VivitImageProcessor", {}),
    ],
)
def test_transformers_processors(large, kind, options):
    transformers = pytest.importorskip("transformers")
    processor = getattr(transformers, f"{kind}Pil", None) or getattr(transformers, kind)
    processor = processor(**options)
    val = zoo.load("clips", large.parent, preset=processor, augment=False, num_frames=4)
    sample = val[0]
    frames = list(support.plain_decode(large, sample["frame_indices"]))
    wanted = processor(frames, return_tensors="pt")["pixel_values"].squeeze(0)
    assert sample["video"].shape == wanted.shape
    assert (sample["video"] - wanted).abs().mean() * 255 * max(val.options["std"]) < 0.6
    assert val.with_options(augment=True)[0]["video"].shape == wanted.shape
    assert shape("video-folder", large.parent, preset=processor, num_frames=4) == wanted.shape
    assert shape("clips", large.parent, preset=processor, **SMALL) == (4, 3, 32, 32)
    with pytest.raises(zoo.OptionError, match="preset=processor"):
        zoo.load("clips", large.parent, transform=processor)


@pytest.mark.parametrize("kind", ["Levit", "EfficientNet", "Perceiver"])
def test_a_processor_with_steps_of_its_own_is_refused(root, kind):
    transformers = pytest.importorskip("transformers")
    name = f"{kind}ImageProcessor"
    processor = (getattr(transformers, f"{name}Pil", None) or getattr(transformers, name))()
    with pytest.raises(zoo.OptionError, match="cannot follow"):
        zoo.load("clips", root, preset=processor)


def test_a_processor_is_tried_once(root):
    calls = []

    class Processor:
        do_resize = False

        def __call__(self, images, **options):
            calls.append(images)
            return {"pixel_values": np.stack(images).transpose(0, 3, 1, 2)}

    zoo.load("kinetics400", root, preset=Processor())
    assert len(calls) == 1


def test_a_whole_processor_gives_its_video_processor(root):
    sizes = {"size": {"shortest_edge": 40}, "crop_size": {"height": 32, "width": 32}}
    frames = SimpleNamespace(do_resize=True, do_center_crop=True, resample=3, **sizes)
    whole = SimpleNamespace(video_processor=frames, image_processor=SimpleNamespace(do_resize=None))
    assert shape("kinetics400", root, preset=whole, num_frames=2) == (2, 3, 32, 32)
    frames.merge_size = 2
    with pytest.raises(zoo.OptionError, match="sets merge_size"):
        zoo.load("kinetics400", root, preset=whole)


def test_a_copy_does_not_remember_its_preset(root, tmp_path):
    options = {"split": "val", "preset": "slowfast", **SMALL}
    zoo.prepare(zoo.load("kinetics400", root, **options), tmp_path, workers=1)
    assert zoo.load("kinetics400", tmp_path, **options)[0]["slow"].shape == (30, 3, 1, 32, 32)
    plain = zoo.load("kinetics400", tmp_path, scale=32, size=32)[0]
    assert plain["video"].shape == (3, 16, 32, 32)
    assert "slow" not in plain
    with pytest.raises(zoo.OptionError, match="need 48×64 pixels"):
        zoo.load("kinetics400", tmp_path, preset="slowfast")
