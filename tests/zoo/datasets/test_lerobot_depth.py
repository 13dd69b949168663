"""A depth camera keeps its distances."""

import io
import json
import pickle

import av
import numpy as np
import pytest
import torch
from PIL import Image

import zoo
from tests.zoo.datasets.test_lerobot import FIRSTS, FPS, change_info, change_rows, write_robot
from zoo import transform

KEY = "observation.wrist"
MARKED = {"is_depth_map": True, "depth_unit": "mm"}
MILLIMETRES = np.random.default_rng(0).integers(200, 9000, (FIRSTS[-1], 24, 32))
PARTS = [slice(0, FIRSTS[2]), slice(FIRSTS[2], None)]
"""The steps of each file."""


def describe(root, **keys):
    features = json.loads((root / "meta/info.json").read_text())["features"]
    change_info(root, features=features | {KEY: features[KEY] | keys})
    return root


def codes_of(millimetres, least=0.01, most=10, shift=3.5, log=True):
    """As LeRobot quantises."""
    scale = (lambda x: np.log(x + shift)) if log else np.asarray
    shares = (scale(millimetres / 1000) - scale(least)) / (scale(most) - scale(least))
    return np.rint(4095 * shares).astype(np.uint16)


def with_video(root, values, pix_fmt="gray12le", codec="libx265", **keys):
    write_robot(root, "v3.0")
    options = {"x265-params": "lossless=1:log-level=none:keyint=4"} if codec == "libx265" else {}
    for number, part in enumerate(PARTS):
        with av.open(str(root / f"videos/{KEY}/chunk-0/file-{number}.mp4"), "w") as file:
            stream = file.add_stream(codec, FPS, options, pix_fmt=pix_fmt, height=24, width=32)
            for frame in values[part]:
                file.mux(stream.encode(av.VideoFrame.from_ndarray(frame, pix_fmt)))
            file.mux(stream.encode(None))
    return describe(root, **keys)


def with_images(root, values, kind="TIFF", **keys):
    def cell(frame):
        Image.fromarray(frame).save(file := io.BytesIO(), kind)
        return {"bytes": file.getvalue(), "path": f"frame.{kind.lower()}"}

    write_robot(root, "v3.0", "image")
    for number, part in enumerate(PARTS):
        column = {KEY: list(map(cell, values[part]))}
        path = root / f"data/chunk-0/file-{number}.parquet"
        change_rows(path, lambda rows, column=column: rows.assign(**column))
    return describe(root, **keys)


@pytest.fixture(scope="module", params=["video", "images"])
def robot(request, tmp_path_factory):
    root = tmp_path_factory.mktemp("depth")
    if request.param == "video":
        return with_video(root, codes_of(MILLIMETRES), info=MARKED)
    return with_images(root, MILLIMETRES.astype(np.uint16), info=MARKED)


def assert_depth(found, expected, atol=2.5):
    """Codes are up to 4.2 mm apart."""
    assert found.dtype == torch.float32
    np.testing.assert_allclose(found, expected, atol=atol)
    assert found.shape == expected.shape


@pytest.mark.parametrize("output", ["float", "uint8", "pil"])
def test_depth_is_in_millimetres_whatever_the_output(robot, output):
    dataset = zoo.load("lerobot", robot, offsets={KEY: [-0.1, 0]}, output=output)
    dataset = pickle.loads(pickle.dumps(dataset))
    for step, steps in ((0, [0, 0]), (8, [7, 8]), (51, [48, 51])):
        assert_depth(dataset[step][KEY], MILLIMETRES[None, steps])


def test_padding_has_no_distance(robot):
    sample = zoo.load("lerobot", robot, transform=transform("pad", size=32, fill=114))[9]
    assert_depth(sample[KEY], np.pad(MILLIMETRES[None, [9]], [(0, 0), (0, 0), (4, 4), (0, 0)]))


@pytest.mark.parametrize(
    ("keys", "scale"),
    [
        ({"info": {"video.is_depth_map": True, "depth_unit": "m"}}, {}),
        ({"video_info": {"video.is_depth_map": True}}, {}),
        (
            {"info": MARKED | {"video.depth_min": 0.2, "video.depth_max": 9, "video.shift": 2}},
            {"least": 0.2, "most": 9, "shift": 2},
        ),
        ({"info": MARKED | {"video.use_log": False}}, {"log": False}),
    ],
)
def test_the_scales_of_videos(tmp_path, keys, scale):
    root = with_video(tmp_path, codes_of(MILLIMETRES, **scale), codec="ffv1", **keys)
    depth = zoo.load("lerobot", root)[9][KEY]
    assert_depth(depth, MILLIMETRES[None, [9]])
    assert torch.equal(depth, depth.round())


@pytest.mark.parametrize(
    ("stored", "kind", "info", "factor"),
    [
        (np.float32(MILLIMETRES / 1000), "TIFF", MARKED | {"depth_unit": "m"}, 1000),
        (np.float32(MILLIMETRES / 1000), "TIFF", {"is_depth_map": True}, 1),
        (np.uint16(7 * MILLIMETRES), "PNG", None, 1),
    ],
    ids=["metres", "no unit", "unmarked"],
)
def test_the_units_of_images(tmp_path, stored, kind, info, factor):
    sample = zoo.load("lerobot", with_images(tmp_path, stored, kind, info=info))[9]
    assert_depth(sample[KEY], factor * stored[None, [9]], atol=0.01)
    assert sample["front"].shape == (3, 1, 48, 64)


def test_an_unmarked_video_of_sixteen_bits_gives_its_values(tmp_path):
    info = {"video.pix_fmt": "gray16le"}
    root = with_video(tmp_path, np.uint16(MILLIMETRES), "gray16le", "ffv1", info=info)
    assert_depth(zoo.load("lerobot", root)[9][KEY], MILLIMETRES[None, [9]], atol=0)


def test_files_whose_distances_are_unknown(tmp_path):
    roots = {
        "this has 16": with_video(tmp_path / "a", np.uint16(MILLIMETRES), "gray16le", "ffv1"),
        "it is yuv420p": write_robot(tmp_path / "b", "v3.0"),
        "its mode is RGB": write_robot(tmp_path / "c", "v3.0", "image"),
    }
    for cause, root in roots.items():
        with pytest.raises(zoo.MetadataError, match=f"file-0.*{cause}"):
            zoo.load("lerobot", describe(root, info=MARKED))[0]
    for wrong in ({"depth_unit": "inch"}, {"video.depth_min": 20}, {"video.shift": "far"}):
        with pytest.raises(zoo.MetadataError, match=f"info.json: the camera '{KEY}'"):
            zoo.load("lerobot", describe(tmp_path / "a", info=MARKED | wrong))


@pytest.mark.parametrize("views", [None, 2])
def test_depth_takes_the_crops_of_a_colour_camera_and_none_of_its_colours(tmp_path, views):
    inside = np.zeros((FIRSTS[-1], 24, 32), bool)
    inside[:, 4:15, 3:17] = True
    colour = with_images(tmp_path / "a", np.uint8(255 * inside), "PNG")
    depth = with_images(tmp_path / "b", np.uint16(1000 + 3000 * inside), info=MARKED)
    chain = transform("color-jitter", brightness=0.3) >> transform("random-crop", size=18)
    chain = chain >> transform("resize", size=(36, 36)) >> transform("flip")
    options = {"transform": chain >> transform("normalize", mean=0.35), "seed": 0, "views": views}
    colours, depths = (zoo.load("lerobot", root, **options) for root in (colour, depth))
    for step in range(6):
        ours, theirs = depths[step][KEY], colours[step][KEY].narrow(-4, 0, 1)
        assert ours.unique().tolist() == [1000, 4000]
        assert ((ours == 4000) != (theirs > 0)).float().mean() < 0.01


def test_a_step_that_depth_cannot_follow(robot):
    with pytest.raises(zoo.OptionError, match="depth cannot follow"):
        zoo.load("lerobot", robot, transform=lambda frames: frames.flip(-1))[0]


def test_depth_alone_in_a_batch_and_in_the_tools(robot, tmp_path):
    dataset = zoo.load("lerobot", robot, cameras=[KEY], layout="T H W C", episodes=[2])
    (batch,) = zoo.loader(dataset, 5, shuffle=False, buckets=True, device="cpu")
    assert_depth(batch[KEY], MILLIMETRES[47:, None, :, :, None])
    assert zoo.check(dataset, workers=1).problems == []
    zoo.preview(dataset, out=tmp_path / "a.png")
    _, counts = np.unique(Image.open(tmp_path / "a.png").convert("L"), return_counts=True)
    assert (counts > 20).sum() > 200


@pytest.mark.slow
def test_a_prepared_copy_keeps_every_distance(robot, tmp_path):
    out = zoo.prepare("lerobot", robot, tmp_path / "copy", side=16, workers=1)
    options = {"transform": transform("resize", size=(12, 16)), "offsets": {KEY: [0, 0.1]}}
    source, copy = (zoo.load("lerobot", root, **options) for root in (robot, out))
    assert all(torch.equal(source[step][KEY], copy[step][KEY]) for step in (0, 8, 51))
    assert zoo.check(copy, workers=1, quick=True).problems == []
