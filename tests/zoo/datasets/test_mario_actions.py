import numpy as np
import pytest
import torch
from PIL import Image

import zoo
from tests.support import floats, pattern, real, write


def clip(folder, count, actions=None, name="{}.png"):
    """The action at frame `n` is `n·n % 7`, unless others are given."""
    actions = [n * n % 7 for n in range(count)] if actions is None else actions
    write(folder / "actions.txt", "".join(f"{action}\n" for action in actions))
    for number, frame in enumerate(pattern(count)):
        Image.fromarray(frame).save(folder / name.format(number))
    return folder


def formula(folder, indices, size, name="{}.png"):
    images = [Image.open(folder / name.format(n)).convert("RGB") for n in indices]
    scaled = [image.resize(size[::-1], Image.Resampling.LANCZOS) for image in images]
    return ((floats(scaled) - 127.5) / 127.5).transpose(0, 1)


@pytest.mark.parametrize("count", [1, 5, 17, 18, 40])
@pytest.mark.parametrize("name", ["{}.png", "frame_{}.PNG"])
def test_frames_and_actions_are_aligned(tmp_path, count, name):
    folder = clip(tmp_path / "a", count, name=name)
    sample = zoo.load("mario-actions", tmp_path, size=(24, 40), resize="reference")[0]
    indices = [i * count // 17 for i in range(17)]
    assert sample["frame_indices"].tolist() == indices
    assert sample["actions"].tolist() == [n * n % 7 for n in indices]
    assert sample["video"].equal(formula(folder, indices, (24, 40), name))


def test_the_real_clip():
    expected = formula(real("mario/clip_000000"), range(17), (256, 256))
    assert zoo.load("mario-actions", real("mario"), resize="reference")[0]["video"].equal(expected)
    sample = zoo.load("mario-actions", real("mario"))[0]
    assert (sample["video"] - expected).abs().mean() * 127.5 < 1
    assert (sample["actions"].tolist(), sample["actions"].dtype) == ([4] * 17, torch.int64)
    assert sample["grid"].shape == (4, 17, 32, 32)


def test_the_grid(tmp_path):
    clip(tmp_path / "a", 9)
    sample = zoo.load("mario-actions", tmp_path, num_frames=3, size=(18, 25), latent_scale=4)[0]
    t, y, x = np.indices((3, 4, 6))
    assert sample["grid"].dtype == torch.float32
    assert np.array_equal(sample["grid"], [t, y, x, np.array([0, 2, 1])[t]])


def test_actions_and_grid_follow_another_sampler_and_transform(tmp_path):
    clip(tmp_path / "a", 12)
    frames = zoo.sampler("range", num_frames=3, start=3, end=5)
    crop = zoo.transform("center-crop", size=(16, 32))
    sample = zoo.load("mario-actions", tmp_path, sampler=frames, transform=crop)[0]
    assert sample["actions"].tolist() == [2, 2, 4]
    assert sample["grid"].shape == (4, 3, 2, 4)


def test_a_line_for_each_sampled_frame(tmp_path):
    clip(tmp_path / "a", 12, [6, 1, 3])
    assert zoo.load("mario-actions", tmp_path, num_frames=3)[0]["actions"].tolist() == [6, 1, 3]


def test_a_file_from_windows(tmp_path):
    write(clip(tmp_path / "a", 3) / "actions.txt", "6\r\n1 \r\n3\r\n\r\n".encode("utf-16"))
    assert zoo.load("mario-actions", tmp_path, num_frames=3)[0]["actions"].tolist() == [6, 1, 3]


@pytest.mark.parametrize(
    ("actions", "line"),
    [([0, 7, 0, 0], 2), ([0, 0, -1, 0], 3), (["left", 0, 0, 0], 1), ([0, 0, 0], 4), ([], 1)],
)
def test_bad_actions_name_the_line(tmp_path, actions, line):
    clip(tmp_path / "a", 4, actions)
    with pytest.raises(zoo.MetadataError, match=rf"actions\.txt, line {line}:"):
        zoo.load("mario-actions", tmp_path, num_frames=2)[0]


def test_a_gap_does_not_shift_the_actions(tmp_path):
    clip(tmp_path / "a", 4, [1, "", 3, 4])
    with pytest.raises(zoo.MetadataError, match=r"actions\.txt, line 2:"):
        zoo.load("mario-actions", tmp_path, num_frames=3)[0]


def test_absent_actions_name_the_file(tmp_path):
    (clip(tmp_path / "a", 2) / "actions.txt").unlink()
    with pytest.raises(zoo.MetadataError, match=r"a.actions\.txt"):
        zoo.load("mario-actions", tmp_path)[0]


def test_classes(tmp_path):
    clip(tmp_path / "a", 1, [8])
    names = ["nothing", "right", "right+A", "right+B", "right+A+B", "A", "left"]
    assert list(zoo.load("mario-actions", tmp_path).classes) == names
    more = zoo.load("mario-actions", tmp_path, num_actions=9, num_frames=1)
    assert (len(more.classes), more[0]["actions"].tolist()) == (9, [8])


def test_strays_are_not_clips(tmp_path):
    for name in ("b", "a", ".hidden"):
        clip(tmp_path / name, 2)
    for name in ("notes.txt", "cover.png", "logs/run.txt", "a/._0.png", "a/Thumbs.db"):
        write(tmp_path / name)
    dataset = zoo.load("mario-actions", tmp_path, num_frames=2)
    assert [sample["path"] for sample in dataset] == [str(tmp_path / "a"), str(tmp_path / "b")]
    assert dataset[0]["frame_indices"].tolist() == [0, 1]


def test_the_root_may_be_one_clip(tmp_path):
    assert zoo.load("mario-actions", clip(tmp_path, 3), num_frames=3)[0]["actions"].tolist() == [
        0,
        1,
        4,
    ]


def test_nothing_found_shows_the_layout(tmp_path):
    with pytest.raises(zoo.ZooError, match=r"(?s)notes\.md.*actions\.txt"):
        zoo.load("mario-actions", write(tmp_path / "notes.md").parent)
