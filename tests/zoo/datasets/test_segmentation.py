"""YouTube-VOS and SA-V."""

import json
import shutil

import numpy as np
import pytest
from PIL import Image

import zoo
from tests.support import encode, one_warning, real, write
from zoo._tools import demo


def youtube_video(root, split, name, frames, masks):
    """Each mask holds its stem plus one."""
    for folder, stems, ending in (("JPEGImages", frames, "jpg"), ("Annotations", masks, "png")):
        for stem in stems:
            path = root / split / folder / name / f"{stem:05}.{ending}"
            path.parent.mkdir(parents=True, exist_ok=True)
            Image.new("L", (32, 24), stem + 1).save(path)


def stems(sample):
    return [None if x == 255 else x - 1 for x in sample["mask"][:, 0, 0].tolist()]


def test_youtube_vos_starts_at_the_first_mask_and_pairs_by_stem(tmp_path):
    youtube_video(tmp_path, "valid", "001", [5, 10, 15, 30, 35, 40, 45, 50, 55, 60, 65], [15, 35])
    youtube_video(tmp_path, "valid", "002", range(9), [0])
    youtube_video(tmp_path, "valid_all_frames", "001", range(5, 66), [])
    youtube_video(tmp_path, "valid_all_frames", "002", range(9), [])
    dataset = zoo.load("youtube-vos", tmp_path, split="val")
    assert dataset[0]["video_name"] == "001"
    assert stems(dataset[0]) == [15, None, 35] + [None] * 5
    assert stems(dataset[1]) == [0] + [None] * 7
    every = zoo.load("youtube-vos", tmp_path, split="val", all_frames=True, num_frames=21)
    assert stems(every[0]) == [15] + [None] * 19 + [35]
    assert stems(zoo.load("youtube-vos", tmp_path / "valid", split="val")[0])[0] == 15


@pytest.mark.slow
def test_a_copy_of_youtube_vos_starts_at_the_first_mask(tmp_path):
    youtube_video(tmp_path / "a", "valid", "001", range(0, 60, 5), [15, 35])
    zoo.prepare("youtube-vos", tmp_path / "a", tmp_path / "fast", split="val", workers=1)
    sample = zoo.load("youtube-vos", tmp_path / "fast", split="val")[0]
    assert stems(sample) == [15, None, None, None, 35, None, None, None]


def test_the_real_list_of_youtube_vos(tmp_path):
    meta = real("datasets/youtube-vos/train/meta.json").read_text()
    write(tmp_path / "train/meta.json", meta)
    numbers = [int(x) for x in json.loads(meta)["videos"]["003234408d"]["objects"]["1"]["frames"]]
    youtube_video(tmp_path, "train", "003234408d", numbers, numbers)
    with one_warning("absent"):
        dataset = zoo.load("youtube-vos", tmp_path)
    assert len(dataset) == 1
    assert np.diff(stems(dataset[0])).tolist() == [5] * 7


def test_sa_v_takes_only_frames_with_masks(tmp_path):
    root = demo.write(tmp_path, "sa-v")
    starts = set()
    for seed in range(12):
        sample = zoo.load("sa-v", root, seed=seed)[0]
        assert sample["masks"].shape == (8, 2, 224, 224)
        assert sample["masks_labelled"].all()
        starts.add(int(sample["frame_indices"][0]))
    assert starts == {0, 4, 8}
    assert zoo.load("sa-v", root, num_frames=16)[0]["masks_labelled"].all()
    dense = zoo.load("sa-v", root, split="val", stride=2)[0]
    assert dense["masks_labelled"].tolist() == [True, False] * 4
    assert dense["masks"].flatten(1).any(1).tolist() == [True, False] * 4


def test_the_windows_of_sa_v_have_masks(tmp_path):
    windows = zoo.load(
        "sa-v", demo.write(tmp_path, "sa-v"), window_frames=30, window_hop=7, limit=1
    )
    assert len(windows) > 2
    for sample in windows:
        assert sample["masks_labelled"].all()


def test_sa_v_reads_a_json_only_with_its_sample(tmp_path):
    root = demo.write(tmp_path, "sa-v")
    write(root / "sav_train/sav_000/sav_000002_auto.json", "[]")
    with one_warning("absent"):
        dataset = zoo.load("sa-v", root, masklets="auto", on_error="raise")
    assert dataset.table["video_name"].tolist() == ["sav_000002"]
    with pytest.raises(zoo.MetadataError, match="sav_000002_auto.json.*masklet"):
        dataset[0]


def test_the_real_masklets_of_sa_v(tmp_path):
    coco = pytest.importorskip("pycocotools.mask")
    path = real("datasets/sa-v/sav_train/sav_000/sav_000001_manual.json")
    shutil.copy(path, tmp_path)
    encode(tmp_path / "sav_000001.mp4", np.zeros((483, 106, 60, 3), np.uint8))
    full_size = zoo.transform("resize", size=(848, 480))
    sample = zoo.load("sa-v", tmp_path, augment=False, stride=64, transform=full_size)[0]
    masklet = json.loads(path.read_text())["masklet"]
    for masks, entry in zip(sample["masks"], masklet[::16]):
        assert np.array_equal(masks, np.moveaxis(coco.decode(entry), 2, 0))
