"""Lists of files, a row's crop in files of other sizes, and the buckets of latents."""

import numpy as np
import pytest
import torch
from PIL import Image

import zoo
from tests.support import encode, greys

LOSSLESS = {"codec": "libx264rgb", "pix_fmt": "rgb24", "options": {"qp": "0"}}
RAW = {"output": "uint8", "layout": "T H W C"}


def noise(path, height, width):
    pixels = np.random.default_rng(0).integers(256, size=(height, width, 3), dtype=np.uint8)
    Image.fromarray(pixels).save(path)
    return pixels


def test_stills_of_other_shapes_stay_whole(tmp_path):
    wide, tall = noise(tmp_path / "wide.png", 16, 64), noise(tmp_path / "tall.png", 64, 16)
    noise(tmp_path / "wider.png", 32, 128)
    rows = [{"images": ["wide.png", other]} for other in ("tall.png", "wider.png")]
    dataset = zoo.load("unified", tmp_path, metadata=rows, **RAW)
    images = zoo.load("unified", tmp_path, metadata=rows, output="pil")[0]["images"]
    for clip, image, expected in zip(dataset[0]["images"], images, (wide, tall), strict=True):
        assert np.array_equal(clip[0], expected)
        assert np.array_equal(image, expected)
    assert dataset[1]["images"].shape == (2, 16, 64, 3)
    assert len(zoo.loader(dataset, 2, buckets=True)) == 2


def test_each_video_of_a_list_gets_the_aligned_keys(tmp_path):
    for name, fps in (("a.mp4", 10), ("b.mp4", 20)):
        encode(tmp_path / name, greys(range(8)), fps=fps)
    rows = [{"videos": ["a.mp4", "b.mp4"], "steps": list(range(8))}]
    options = {"metadata": rows, "num_frames": 5, "timestamps": True, "audio": 8000}
    sample = zoo.load(
        "unified", tmp_path, fields={"fps": lambda row, clip: clip.info.fps}, **options
    )[0]
    np.testing.assert_allclose(sample["timestamps"], [np.arange(5) / 10, np.arange(5) / 20])
    assert [len(audio) for audio in sample["audio"]] == [4000, 2000]
    assert (sample["fps"], len(sample["frame_indices"])) == ([10, 20], 2)
    with pytest.raises(zoo.MetadataError, match="lists 2 clips.*'steps'"):
        zoo.load("unified", tmp_path, fields={"steps": zoo.fields.PerFrame("steps")}, **options)[0]


def test_a_crop_counts_the_pixels_of_the_first_video(tmp_path):
    frames = np.zeros((5, 64, 96, 3), np.uint8)
    frames[:, 16:48, 32:64] = 200
    encode(tmp_path / "a.mp4", frames, **LOSSLESS)
    encode(tmp_path / "half.mp4", frames[:, ::2, ::2].copy(), **LOSSLESS)
    small, alike = noise(tmp_path / "small.png", 16, 16), noise(tmp_path / "alike.png", 64, 96)
    row = {"small": "small.png", "clip": "a.mp4", "alike": "alike.png", "crop": [32, 64, 16, 48]}
    dataset = zoo.load("unified", tmp_path, metadata=[row | {"prompt": "x"}], num_frames=5, **RAW)
    (batch,) = zoo.loader(dataset, 1, buckets=True)
    assert np.array_equal(batch["small"][0, 0], small)
    assert np.array_equal(batch["alike"][0, 0], alike[16:48, 32:64])
    assert np.array_equal(batch["clip"][0], frames[:, 16:48, 32:64])
    assert zoo.check(dataset, workers=1).problems == []

    rows = [{"video": "a.mp4", "control": "half.mp4", "crop": row["crop"]}]
    options = {"metadata": rows, "height": 16, "width": 16, **RAW}
    assert (zoo.load("unified", tmp_path, **options)[0]["control"] == 200).all()
    assert zoo.load("unified", tmp_path, follow=[], **options)[0]["control"].min() == 0


def test_a_bucket_of_latents_has_their_shape(tmp_path):
    for number, frames in enumerate([5, 5, 9, 9]):
        torch.save(
            {"text": torch.ones(1, 3, 8), "x": torch.ones(4, frames, 6, 10)},
            tmp_path / f"{number}.pth",
        )
    sizes = {(5, 6, 10): 2, (9, 6, 10): 1}
    loader = zoo.loader(zoo.load("unified", tmp_path), sizes.get, shuffle=False, buckets=True)
    assert sorted(len(batch["x"]) for batch in loader) == [1, 1, 2]
    with pytest.raises(zoo.OptionError, match=r"2 bucket\(s\), such as \(5, 6, 10\)"):
        list(zoo.loader(zoo.load("unified", tmp_path), 1, buckets="synced", world_size=4, rank=0))


def test_buckets_with_no_shape_refuse_a_batch_size_that_needs_one(tmp_path):
    torch.save({"text": torch.ones(3, 8)}, tmp_path / "0.pth")
    with pytest.raises(zoo.OptionError, match="no row has a clip.*pass a number"):
        list(zoo.loader(zoo.load("unified", tmp_path), lambda shape: 1, buckets=True))
