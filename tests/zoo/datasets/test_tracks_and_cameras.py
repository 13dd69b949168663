"""MOT17's tracks and RealEstate10K's cameras, beside what the standard library reads."""

import csv
import shutil

import numpy as np
import pytest
import torch
from PIL import Image

import zoo
from tests.support import real
from zoo._tools import demo

AS_IT_IS = zoo.transform("flip", p=0)


def test_real_tracks_go_by_the_numbers_of_the_pictures(tmp_path):
    shutil.copytree(real("datasets/mot17"), tmp_path / "data", copy_function=shutil.copyfile)
    sequence = tmp_path / "data/MOT17/train/MOT17-13-FRCNN"
    sequence.chmod(0o755)
    (sequence / "img1").mkdir()
    numbers = [1, 2, 4, 5, 6, 7, 8, 9]
    for number in numbers:
        Image.new("RGB", (1920, 1080)).save(sequence / f"img1/{number:06}.jpg")
    options = {"augment": False, "transform": AS_IT_IS, "output": "uint8", "missing": "unchecked"}
    dataset = zoo.load("mot17", tmp_path / "data", **options)
    assert dataset.table["video_name"].tolist() == ["MOT17-09", "MOT17-13"]

    expected = {}
    with open(sequence / "gt/gt.txt") as file:
        for frame, track, left, top, width, height, flag, kind, _ in csv.reader(file):
            if int(frame) in numbers and flag == kind == "1":
                x0, y0 = int(left) - 1, int(top) - 1
                box = np.clip([x0, y0, x0 + int(width), y0 + int(height)], 0, [1920, 1080] * 2)
                expected[numbers.index(int(frame)), int(track)] = box.tolist()
    sample = dataset[1]
    ids = sample["tracks_ids"].tolist()
    shown = sample["tracks_visible"].nonzero().tolist()
    assert expected
    assert {(t, ids[n]): sample["tracks"][t, n].tolist() for t, n in shown} == expected


def test_mot17_has_its_own_rate_no_tracks_in_test_and_no_val(tmp_path):
    root = demo.write(tmp_path, "mot17")
    zoo.prepare("mot17", root, tmp_path / "fast", split="test", workers=1)
    for folder in (root, tmp_path / "fast"):
        dataset = zoo.load("mot17", folder, split="test")
        assert dataset[0]["tracks"].shape == (8, 0, 4)
        assert dataset[0]["frame_indices"].tolist() == list(range(8))
        assert dataset.plan(0).info.fps == 25
    with pytest.raises(zoo.MetadataError, match="only DanceTrack"):
        zoo.load("mot17", root, split="val")


def test_real_cameras():
    root = real("datasets/realestate10k")
    with pytest.warns(UserWarning, match="absent"):
        dataset = zoo.load("realestate10k", root, split="val", transform=AS_IT_IS, stride=1)
    assert dataset.table["video_name"].tolist() == ["0c9b371cc6225682", "0f47577ab3441480"]
    sample = dataset[1]
    lines = np.loadtxt(root / "test/0f47577ab3441480.txt", skiprows=1)[sample["frame_indices"]]
    height, width = sample["video"].shape[-2:]
    cameras = sample["intrinsics"][:, [0, 1, 0, 1], [0, 1, 2, 2]]
    assert np.allclose(cameras, lines[:, 1:5] * [width, height, width, height])
    assert np.allclose(sample["extrinsics"].flatten(1), lines[:, 7:])


def test_pictures_pair_with_cameras_by_name_and_a_video_by_count(tmp_path):
    root = demo.write(tmp_path, "realestate10k")
    name, kept = "002ba11000000000", [0, 1, 5, 9]
    (root / f"video_clips/ball_house2/{name}.mp4").unlink()
    (root / "frames" / name).mkdir(parents=True)
    for frame in kept:
        Image.new("RGB", (32, 24)).save(root / f"frames/{name}/{1_000_000 + 33_367 * frame}.png")
    sample = zoo.load("realestate10k", root, split="test", num_frames=4, stride=1)[0]
    assert torch.allclose(sample["extrinsics"][:, 2, 3], -torch.tensor(kept) / 100)

    path = root / "RealEstate10K/train/000ba11000000000.txt"
    path.write_text("\n".join(path.read_text().splitlines()[:-1]))
    with pytest.raises(zoo.MetadataError, match="65 cameras, and the video has 66"):
        zoo.load("realestate10k", root, on_error="raise")[0]


def test_annotations_names_the_folder_of_the_cameras(tmp_path):
    root = demo.write(tmp_path, "realestate10k")
    mine = shutil.copytree(root / "RealEstate10K/train", tmp_path / "refined")
    dataset = zoo.load("realestate10k", root, annotations=mine)
    assert set(dataset.table["intrinsics"]) == set(map(str, mine.iterdir()))
    with pytest.raises(zoo.OptionError, match="must be a folder"):
        zoo.load("realestate10k", root, annotations=next(mine.iterdir()))
