"""Points, tracks and intrinsics agree with the pixels, whatever the transform does."""

import json

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image

import zoo
from tests.support import encode
from zoo import fields, transform

HEIGHT, WIDTH, COUNT, BOX = 48, 64, 4, [24, 16, 36, 28]
CENTRE, CAMERA, IN_SPACE = [30, 22], [50, 40, 20, 30], [0.4, -0.4, 2]
FIELDS = {
    "points": fields.Points("points"),
    "tracks": fields.Tracks("tracks"),
    "camera": fields.Intrinsics("camera"),
}
ROW = {"points": [CENTRE], "tracks": [[[7, *BOX]]] * COUNT, "camera": CAMERA}


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    root = tmp_path_factory.mktemp("geometry")
    frames = np.zeros((COUNT, HEIGHT, WIDTH, 3), np.uint8)
    frames[:, BOX[1] : BOX[3], BOX[0] : BOX[2]] = 255
    lossless = {"codec": "libx264rgb", "pix_fmt": "rgb24", "options": {"qp": "0"}}

    def wide(output, stream):
        stream.codec_context.sample_aspect_ratio = 2

    def turned(output, stream):
        stream.set_display_rotation(90)

    encode(root / "a.mp4", frames, **lossless)
    encode(root / "wide.mp4", frames, prepare=wide, **lossless)
    encode(root / "turned.mp4", np.rot90(frames, -1, (1, 2)).copy(), prepare=turned, **lossless)
    return root


def load(root, row=ROW, chosen=None, steps=None, **options):
    return zoo.load(
        "clips",
        root,
        metadata=pd.DataFrame([{"path": "a.mp4", **row}]),
        fields=chosen or {key: FIELDS[key] for key in row},
        sampler=zoo.sampler("uniform", num_frames=COUNT),
        transform=steps or transform("flip", p=0),
        **{"output": "uint8", "layout": "T H W C", "seed": 0, "on_error": "raise", **options},
    )


class RandomMoves:
    """A pad, a turn, a resize, a crop and a flip, each of which keeps the box in sight."""

    def __call__(self, frames, rng):
        raise AssertionError("the moves are planned")

    def plan_view(self, view, rng):
        if rng.random() < 0.5:
            view = view.padded(*rng.integers(8, size=2), view.shape[0] + 12, view.shape[1] + 12)
        if rng.random() < 0.5:
            height, width = view.shape
            view = view.warped([[0, -1, height], [1, 0, 0]], (width, height))
        view = view.scaled(*rng.integers(50, 100, 2))
        view = view.cropped(*rng.integers(5, size=2), view.shape[0] - 6, view.shape[1] - 6)
        return view.flipped() if rng.random() < 0.5 else view


@pytest.mark.parametrize("seed", range(10))
@pytest.mark.parametrize("path", ["a.mp4", "wide.mp4", "turned.mp4"])
def test_an_object_its_box_its_point_and_its_projection_agree(root, path, seed):
    dataset = load(root, {**ROW, "path": path}, FIELDS, RandomMoves(), seed=seed)
    assert_agree(dataset[0])


def test_they_agree_in_a_smaller_prepared_copy(root, tmp_path):
    rows = [{**ROW, "path": path} for path in ("a.mp4", "wide.mp4", "turned.mp4")]
    options = {
        "fields": FIELDS,
        "num_frames": 2,
        "stride": 1,
        "scale": 32,
        "size": 32,
        "augment": False,
    }
    (tmp_path / "rows.json").write_text(json.dumps(rows))
    zoo.prepare(
        "clips", root, tmp_path / "fast", metadata=tmp_path / "rows.json", workers=1, **options
    )
    copy = zoo.load("clips", tmp_path / "fast", output="uint8", layout="T H W C", seed=0, **options)
    for index in range(len(rows)):
        assert_agree(copy[index])


def assert_agree(sample):
    rows, columns = (sample["video"][0, ..., 0].numpy() > 127).nonzero()
    drawn = np.array([columns.min(), rows.min(), columns.max() + 1, rows.max() + 1])
    centre = (drawn[:2] + drawn[2:]) / 2
    projected = sample["camera"][0].numpy() @ IN_SPACE
    assert np.abs(sample["tracks"][0, 0].numpy() - drawn).max() <= 1
    assert np.abs(sample["points"][0].numpy() - centre).max() <= 1
    assert np.abs(projected[:2] / projected[2] - centre).max() <= 1
    assert sample["points_visible"].all()
    assert sample["tracks_visible"].all()


def test_a_flip_swaps_joints_and_turns_the_focal_length(root):
    row = {"points": [[10, 5], [20, 6], [None, None], [70, 5]], "camera": [0.5, 0.5, 0.25, 0.5]}
    chosen = {
        "points": fields.Points("points", flip_pairs=[(0, 1)]),
        "camera": fields.Intrinsics("camera", normalized=True),
    }
    sample = load(root, row, chosen, transform("flip", p=1))[0]
    assert sample["points"].tolist() == [[44, 6], [54, 5], [0, 0], [-6, 5]]
    assert sample["points_visible"].tolist() == [True, True, False, False]
    assert sample["camera"].tolist() == [[[-32, 0, 48], [0, 24, 24], [0, 0, 1]]] * COUNT


@pytest.mark.parametrize("form", ["list", "mapping", "text", "npz", "npy"])
def test_a_frame_with_no_entry_is_marked(root, tmp_path, form):
    def cell(name, entry):
        if form == "npz":
            np.savez(tmp_path / name, **{"2": entry})
        if form == "npy":
            array = np.full((COUNT, *np.shape(entry)), np.nan)
            array[2] = entry
            np.save(tmp_path / name, array)
        inline = {"list": [None, None, entry, None], "mapping": {2: entry}}
        inline["text"] = json.dumps({2: entry})
        return inline.get(form, str(tmp_path / f"{name}.{form}"))

    entries = {"points": [CENTRE], "tracks": [[9, *BOX], [3, 70, 0, 80, 9]], "camera": CAMERA}
    sample = load(root, {name: cell(name, entry) for name, entry in entries.items()})[0]
    only_the_third = [False, False, True, False]
    assert sample["points_visible"][:, 0].tolist() == only_the_third
    assert sample["points"][2].tolist() == [CENTRE]
    assert sample["tracks_ids"].tolist() == [3, 9]
    assert sample["tracks_visible"].T.tolist() == [[False] * COUNT, only_the_third]
    assert sample["tracks"][2, 1].tolist() == BOX
    assert sample["camera"].isfinite().any(2).any(1).tolist() == only_the_third


@pytest.mark.parametrize(
    ("key", "cell", "cause"),
    [
        ("points", [[1, 2, 3]], r"form \[x, y\]"),
        ("points", {0: [[1, 2]], 1: [[1, 2], [3, 4]]}, "frame 1 has 2 points"),
        ("points", {4: [[1, 2]]}, "entry for frame 4"),
        ("tracks", [[[1, *BOX]]], "1 entries, and the video has 4"),
        ("tracks", {0: [[1, *BOX], [1, *BOX]]}, "two boxes with the id 1"),
        ("tracks", {0: [[1, 20, 20, 5, 5]]}, "ends before it starts"),
        ("tracks", {0: [[1.5, *BOX]]}, "must be an integer"),
        ("camera", [1, 2, 3], "fx, fy, cx, cy"),
        ("camera", [0.5, 0.9, 0.5, 0.5], "normalized=True"),
    ],
)
def test_a_bad_cell_names_its_row_and_the_cause(root, key, cell, cause):
    with pytest.raises(zoo.MetadataError, match=rf"a\.mp4, column '{key}': .*{cause}"):
        load(root, {key: cell})[0]


def test_views_and_batches_stack_every_key(root):
    steps = transform("three-crop", size=48)
    batch = next(iter(zoo.loader(load(root, steps=steps), batch_size=1, num_workers=0)))
    assert batch["tracks"].shape == (1, 3, COUNT, 1, 4)
    assert batch["tracks_ids"].tolist() == [[[7]] * 3]
    assert batch["points"][0, :, 0, 0].tolist() == [30, 22, 14]
    assert batch["points_visible"].dtype == torch.bool


@pytest.mark.parametrize("key", FIELDS)
def test_preview_draws_it_in_colour(root, tmp_path, key):
    def coloured(row):
        zoo.preview(load(root, row), out=tmp_path / "a.png")
        return (
            np.ptp(np.asarray(Image.open(tmp_path / "a.png").convert("RGB")), axis=2) > 150
        ).sum()

    assert coloured({key: ROW[key]}) > coloured({})
