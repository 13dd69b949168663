import os

import pytest
import torch.nn.functional as F
from PIL import Image

import zoo
from tests.support import encode, floats, pattern, plain_decode, real, write


def scaled(pixels):
    return (pixels.float() / 127.5 - 1).transpose(0, 1)


def check_video(root, size):
    exact = zoo.load("video-folder", root, size=size, num_frames=6, resize="reference")[0]
    frames = floats(plain_decode(exact["path"], exact["frame_indices"])).byte()
    assert (
        exact["video"] - scaled(F.interpolate(frames, size, mode="bilinear"))
    ).abs().max() < 1e-4
    smooth = scaled(F.interpolate(frames, size, mode="bilinear", antialias=True))
    fast = zoo.load("video-folder", root, size=size, num_frames=6)[0]
    assert (fast["video"] - smooth).abs().mean() * 127.5 < 2
    return exact["frame_indices"].tolist()


def test_a_video_matches_the_formula(tmp_path):
    encode(tmp_path / "a.mp4", pattern(10, 240, 320))
    assert check_video(tmp_path, (160, 128)) == [0, 1, 3, 5, 6, 8]


def test_a_real_video_matches_the_formula(tmp_path):
    (tmp_path / "a.avi").symlink_to(real("awkward/v_SoccerJuggling_g23_c01.avi"))
    assert check_video(tmp_path, (256, 256)) == [0, 40, 80, 120, 160, 200]


def test_frames_match_pillows_lanczos(tmp_path):
    images = [Image.fromarray(frame) for frame in pattern(12)]
    for number, image in enumerate(images):
        image.save(tmp_path / f"frame_{number}.png")
    pixels = floats([image.resize((20, 20), Image.Resampling.LANCZOS) for image in images[::2]])
    options = {"num_frames": 6, "size": 20, "output": "uint8", "layout": "T C H W"}
    assert zoo.load("video-folder", tmp_path, resize="reference", **options)[0]["video"].equal(
        pixels.byte()
    )
    assert (zoo.load("video-folder", tmp_path, **options)[0]["video"] - pixels).abs().mean() < 2


def table(root, *names):
    for name in names:
        write(root / name)
    return zoo.load("video-folder", root).table


def test_what_counts_as_a_clip(tmp_path):
    clips = ["a.MP4", "b/c/d/e.webm", "c.gif"]
    frames = ["f/1.png", "f/2.png"]
    others = ["._a.mp4", ".cache/a.mp4", "__MACOSX/a.mp4", "a.txt", "cover.jpg", "b/cover.jpg"]
    (tmp_path / "loop").symlink_to(tmp_path)
    found = table(tmp_path, *others, *frames, *clips)
    assert [os.path.relpath(tmp_path / path, tmp_path) for path in found["path"]] == [*clips, "f"]


@pytest.mark.parametrize(
    ("names", "labels"),
    [
        (["run/a.mp4", "jump/b.mp4", "jump/c/0.png"], ["jump", "jump", "run"]),
        (["videos/run/a.mp4", "videos/jump/b.mp4"], ["jump", "run"]),
        (["train/run/a.mp4", "val/jump/b.mp4"], ["run", "jump"]),
        (["a.mp4", "run/b.mp4"], None),
        (["a/0.png", "b/0.png"], None),
        (["train/a.mp4", "val/b.mp4"], None),
    ],
)
def test_class_folders(tmp_path, names, labels):
    found = table(tmp_path, *names)
    assert (found["label_name"].tolist() if "label" in found else None) == labels
    if labels:
        classes = zoo.load("video-folder", tmp_path).classes
        assert list(classes) == ["jump", "run"]
        assert [classes[label] for label in found["label"]] == labels


def test_nothing_found_shows_the_layouts(tmp_path):
    with pytest.raises(zoo.ZooError, match=r"(?s)notes\.md.*folders of frames"):
        table(tmp_path, "notes.md")
