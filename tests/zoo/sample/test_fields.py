"""Second videos, masks, boxes and per-frame entries follow the clip."""

import json
import pickle
import shutil
from collections import Counter
from functools import reduce
from operator import rshift

import av
import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image, ImageFilter, ImageOps

import zoo
from tests.support import encode, frame_folder, greys, one_warning, plain_decode, real, timed, write
from zoo import fields, transform
from zoo._clip.opener import Opener
from zoo_kit import files
from zoo_kit.pixels import from_images, to_images
from zoo_kit.readers import read_media

HEIGHT, WIDTH, COUNT, BOX, ID = 96, 128, 20, [21, 30, 75, 62], 7
RAW = {"output": "uint8", "layout": "T H W C"}
AS_IT_IS = transform("flip", p=0)
LOSSLESS = {"codec": "libx264rgb", "pix_fmt": "rgb24", "options": {"qp": "0"}}
LOSSLESS_HEVC = {"x265-params": "lossless=1:log-level=none", "preset": "ultrafast"}
FAST_VP9 = {"deadline": "realtime", "cpu-used": "8", "lag-in-frames": "0"}
ALL = {
    "depth": fields.Frames("depth"),
    "mask": fields.Mask("masks"),
    "boxes": fields.Boxes("boxes"),
    "action": fields.PerFrame("actions"),
}
ROW = {"path": "a.mp4", "depth": "depth.mkv", "masks": "masks", "boxes": [BOX], "actions": "a.npy"}


def rectangle(level, scale=1):
    picture = np.zeros((HEIGHT, WIDTH), np.uint8)
    picture[BOX[1] : BOX[3], BOX[0] : BOX[2]] = level
    return picture.repeat(scale, 0).repeat(scale, 1)


def in_rgb(picture, count=COUNT):
    return np.tile(picture[None, ..., None], (count, 1, 1, 3))


def mask_folder(path, masks):
    path.mkdir(parents=True)
    for number, ids in enumerate(masks):
        image = Image.fromarray(ids)
        if ids.dtype == np.uint8:
            image.putpalette(np.random.default_rng(0).bytes(768))
        image.save(path / f"{number}.png")


@pytest.fixture(scope="module")
def scene(tmp_path_factory):
    """A bright rectangle; the same at twice the size and the rate; and its mask."""
    root = tmp_path_factory.mktemp("scene")
    encode(root / "a.mp4", in_rgb(rectangle(255)), **LOSSLESS)
    encode(root / "depth.mkv", in_rgb(rectangle(255, 2), 2 * COUNT), fps=60, options={"qp": "0"})
    mask_folder(root / "masks", [rectangle(ID)] * COUNT)
    np.save(root / "a.npy", np.arange(COUNT)[:, None] * [1, -1])
    return root


def load(root, row=ROW, chosen=ALL, **options):
    options = {
        "transform": AS_IT_IS,
        "sampler": zoo.sampler("window", num_frames=2, stride=3),
        "seed": 0,
        **RAW,
        **options,
    }
    return zoo.load("clips", root, metadata=[row], fields=chosen, **options)


def extent(inside):
    rows, columns = np.nonzero(np.asarray(inside))
    return np.array([columns.min(), rows.min(), columns.max() + 1, rows.max() + 1])


class Shift:
    """A step of a user's that only plans."""

    def plan_view(self, view, rng):
        return view.cropped(1, 3, view.shape[0] - 1, view.shape[1] - 3)


def copied(frames):
    return frames.clone()


copied.moves_pixels = False
SIDES = st.integers(40, 110)
STEP = st.one_of(
    st.builds(transform, st.just("resize"), size=st.tuples(SIDES, SIDES)),
    st.builds(transform, st.just("random-resized-crop"), size=SIDES, scale=st.just((0.6, 1))),
    st.builds(transform, st.just("fit"), size=st.tuples(SIDES, SIDES)),
    st.sampled_from(
        [
            transform("short-side", size=(60, 100)) >> transform("random-crop", size=56),
            transform("center-crop"),
            transform("flip"),
            transform("flip", p=1),
            AS_IT_IS >> Shift(),
            transform("color-jitter", saturation=0.5),
            AS_IT_IS >> copied,
        ]
    ),
)
LAST = st.sampled_from([{}, {}, {"views": 2}, {"crops": 3}, {"clips": 2}, {"resize": "reference"}])


@settings(max_examples=150)
@given(st.lists(STEP, min_size=1, max_size=4), LAST, st.integers(0, 99))
@pytest.mark.slow
def test_a_rectangle_its_mask_and_its_box_agree(scene, steps, last, seed):
    chain, last = reduce(rshift, steps), dict(last)
    if last.pop("crops", None):
        chain = chain >> transform("three-crop", size=24) >> transform("flip")
    elif last.pop("clips", None):
        last["sampler"] = zoo.sampler("interval", num_frames=2, stride=2, clips=2)
    if "views" in last or "sampler" in last:
        chain >>= transform("resize", size=(50, 70))
    # A later step enlarges the pixels of an earlier one, to which an edge snaps without antialiasing.
    slack = 1 if len(steps) == 1 else 3 if "resize" in last else 1.5
    sample = load(scene, transform=chain, seed=seed, **last)[0]
    views = [sample[key] if sample["video"].ndim == 5 else [sample[key]] for key in ("video", *ALL)]
    assert len({len(x) for x in views}) == 1
    for video, depth, mask, (box,), action in zip(*views):
        assert (video.shape, mask.shape, action.shape) == (depth.shape, depth.shape[:-1], (2, 2))
        assert (mask.dtype, box.dtype) == (torch.int64, torch.float32)
        assert set(mask.unique().tolist()) <= {0, ID}
        if min(box[2:] - box[:2]) > 3:
            assert np.abs(extent(mask[1]) - box.numpy()).max() <= 1
            for inside in (video[1, ..., 1] > 127, depth[1, ..., 1] > 127):
                assert np.abs(extent(inside) - box.numpy()).max() <= slack
        elif min(box[2:] - box[:2]) == 0:
            assert (video > 127).sum() <= 6 * max(mask.shape)


def test_a_mask_is_the_nearest_pixel(tmp_path, place):
    ids = np.random.default_rng(0).integers(256, size=(80, 24, 32), dtype=np.uint8)
    mask_folder(place(tmp_path, "a.mp4") / "masks", ids)
    chain = (
        transform("resize", size=(37, 91))
        >> transform("color-jitter", hue=0.4)
        >> transform("flip", p=1)
    )
    sample = load(tmp_path, chosen={"mask": ALL["mask"]}, transform=chain)[0]
    chosen = torch.from_numpy(ids)[sample["frame_indices"]][None].double()
    expected = torch.nn.functional.interpolate(chosen, (37, 91), mode="nearest-exact")[0].flip(-1)
    assert (
        sample["mask"] != expected
    ).float().mean() < 0.04  # Only a centre on an edge may differ.
    assert torch.equal(sample["mask"][:, :18, :45], expected[:, :18, :45].long())


def test_a_real_davis_mask(tmp_path):
    mask = next(real("datasets/davis").rglob("*.png"))
    Image.open(mask).convert("RGB").save(tmp_path / "a.png")
    sample = load(tmp_path, {"path": "a.png", "masks": str(mask)}, {"mask": ALL["mask"]})[0]
    assert np.array_equal(sample["mask"][0], np.asarray(Image.open(mask)))


def mask_video(path, ids, codec, pix_fmt, source="gray", **options):
    with av.open(str(path), "w") as output:
        stream = output.add_stream(
            codec, 30, options, pix_fmt=pix_fmt, height=ids.shape[1], width=ids.shape[2]
        )
        for plane in ids:
            palette = np.random.default_rng(0).integers(256, size=(256, 4), dtype=np.uint8)
            data = {"pal8": (plane, palette), "rgb24": in_rgb(plane, 1)[0]}.get(source, plane)
            output.mux(stream.encode(av.VideoFrame.from_ndarray(data, source)))
        output.mux(stream.encode(None))
    return path.name


@pytest.mark.parametrize(
    ("name", "codec", "pix_fmt", "source", "values", "options"),
    [
        ("m.mkv", "ffv1", "gray", "gray", range(256), {}),
        ("m.mkv", "ffv1", "gray16le", "gray16le", range(0, 60_000, 7), {}),
        ("m.avi", "ffv1", "bgr0", "rgb24", range(256), {}),
        ("m.mov", "png", "pal8", "pal8", range(256), {}),
        ("m.mp4", "libx264", "gray", "gray", range(256), {"qp": "0"}),
        ("m.ts", "libx264rgb", "rgb24", "rgb24", range(256), {"qp": "0"}),
        ("m.mp4", "libx264", "yuv420p", "rgb24", [0, 1, 2, 255], {"qp": "0"}),
        ("m.mp4", "libx265", "gray", "gray", range(256), LOSSLESS_HEVC),
        ("m.ts", "libx265", "gbrp", "rgb24", range(256), LOSSLESS_HEVC),
        ("m.webm", "libvpx-vp9", "gbrp", "rgb24", range(256), {"lossless": "1", **FAST_VP9}),
        ("m.mp4", "libvpx-vp9", "yuv420p", "rgb24", [0, 1, 255], {"lossless": "1", **FAST_VP9}),
    ],
)
def test_a_lossless_video_as_a_mask(tmp_path, place, name, codec, pix_fmt, source, values, options):
    ids = (
        np.random.default_rng(0)
        .choice(values, (80, 48, 64))
        .astype("u2" if "16" in source else "u1")
    )
    row = {
        "path": "a.mp4",
        "masks": mask_video(tmp_path / name, ids, codec, pix_fmt, source, **options),
    }
    sample = load(place(tmp_path, "a.mp4"), row, {"mask": ALL["mask"]})[0]
    assert np.array_equal(sample["mask"], ids[sample["frame_indices"]])
    with zoo.open_video(tmp_path / name) as video:
        for index in (70, 0):
            assert np.array_equal(video.read_ids([index])[0], ids[index])


def test_masks_of_sixteen_bits(tmp_path, place):
    mask_folder(
        place(tmp_path, "a.mp4") / "masks",
        [np.full((4, 4), 1000 + n, np.uint16) for n in range(80)],
    )
    sample = load(tmp_path, chosen={"mask": ALL["mask"]})[0]
    assert torch.equal(sample["mask"][:, 0, 0], sample["frame_indices"] + 1000)


@pytest.mark.parametrize("fps", [10, 24, 60])
@pytest.mark.parametrize("end", ["mp4", "mkv"])
def test_frames_go_by_time(tmp_path, fps, end):
    times = np.cumsum(np.resize([17, 93, 41], 30))
    timed(tmp_path / "a.mp4", 30, times + 2000)
    encode(tmp_path / f"b.{end}", greys(range(0, 4 * fps, 2)), fps=fps, **LOSSLESS)
    frames = zoo.sampler("uniform", num_frames=30)
    sample = load(
        tmp_path, {"path": "a.mp4", "depth": f"b.{end}"}, {"depth": ALL["depth"]}, sampler=frames
    )[0]
    shown = sample["depth"][:, 0, 0, 0].numpy() / 2 / fps
    assert np.abs(shown - (times - times[0]) / 1000).max() <= 0.5 / fps + 0.002


def test_a_folder_goes_by_index(tmp_path):
    encode(tmp_path / "a.mp4", greys(range(12)), fps=5, **LOSSLESS)
    frame_folder(tmp_path / "b", range(12))
    for first, second in (("a.mp4", "b"), ("b", "a.mp4")):
        dataset = load(tmp_path, {"path": first, "depth": second}, {"depth": ALL["depth"]})
        assert dataset[0]["depth"][:, 0, 0, 0].tolist() == dataset[0]["frame_indices"].tolist()
    frame_folder(tmp_path / "long", range(24))
    with pytest.raises(zoo.MetadataError, match="24 frames, and the video has 12.*by index"):
        load(tmp_path, {"path": "a.mp4", "depth": "long"}, {"depth": ALL["depth"]})[0]


@pytest.mark.parametrize("end", [[], [transform("normalize", mean=0.2, std=(0.1, 0.2, 0.3))]])
@pytest.mark.parametrize("layout", ["C T H W", "T H W C"])
def test_frames_are_normalised_as_the_video_but_keep_their_colours(tmp_path, place, end, layout):
    root, crop = place(tmp_path, "a.mp4", "b.mp4"), transform("random-resized-crop", size=32)
    both = [
        load(
            root,
            {"path": "a.mp4", "depth": "b.mp4"},
            {"depth": ALL["depth"]},
            transform=reduce(rshift, [crop, *steps, *end]),
            output="float",
            layout=layout,
        )[0]
        for steps in ([], [transform("color-jitter", brightness=0.9)])
    ]
    assert torch.equal(both[1]["depth"], both[0]["video"])
    assert not torch.equal(both[1]["depth"], both[1]["video"])


def test_a_file_is_opened_once_and_only_needed_pictures_are_read(scene, monkeypatch):
    def counted(function):
        return lambda *given: opened.update([files.name(given[-1])]) or function(*given)

    opened = Counter()
    chosen = {**ALL, "again": fields.Frames("depth"), "itself": fields.Frames("path")}
    dataset = load(scene, chosen=chosen, transform=transform("three-crop", size=32))
    monkeypatch.setattr(Opener, "open", counted(Opener.open))
    monkeypatch.setattr("zoo.fields._mask.read_media", counted(read_media))
    pictures = [f"{index}.png" for index in dataset[0]["frame_indices"].tolist()]
    assert opened == Counter(["a.mp4", "depth.mkv", *pictures])


@pytest.mark.parametrize(
    ("cell", "normalized", "expected"),
    [
        (
            [[0, 0, 8, 8], BOX, [90, 0, 200, 50]],
            False,
            [[64, 0, 64, 0], [21, 14, 64, 46], [0, 0, 6, 34]],
        ),
        ("[[0.25, 0.25, 0.5, 0.5]]", True, [[32, 8, 64, 32]]),
        ("[(32, 24, 64, 48)]", False, [[32, 8, 64, 32]]),
        ([], False, []),
        ("", False, []),
        (None, True, []),
    ],
)
def test_boxes_are_clipped_and_none_is_removed(scene, cell, normalized, expected):
    chain = transform("center-crop", size=64) >> transform("flip", p=1)
    chosen = {"boxes": fields.Boxes("boxes", normalized)}
    boxes = load(scene, {"path": "a.mp4", "boxes": cell}, chosen, transform=chain)[0]["boxes"]
    assert (boxes.shape, boxes.tolist()) == ((len(expected), 4), expected)


def test_boxes_count_stored_pixels_of_the_whole_picture(tmp_path):
    def wide(output, stream):
        stream.codec_context.sample_aspect_ratio = 2

    encode(tmp_path / "a.mp4", in_rgb(rectangle(255)), prepare=wide)
    sample = load(tmp_path, {**ROW, "crop": [10, 100, 20, 90]}, {"boxes": ALL["boxes"]})[0]
    assert sample["boxes"].tolist() == [[22, 10, 130, 42]]
    assert np.abs(extent(sample["video"][0, ..., 0] > 127) - [22, 10, 130, 42]).max() <= 1


def test_boxes_that_look_normalized(scene):
    with pytest.raises(zoo.MetadataError, match="normalized=True"):
        load(scene, {**ROW, "boxes": [[0.1, 0.1, 0.5, 0.5]]})[0]


def test_rows_with_other_numbers_of_boxes_share_a_batch(scene):
    rows = [{**ROW, "boxes": [BOX] * count} for count in (2, 0, 1)]
    dataset = zoo.load("clips", scene, metadata=rows, fields=ALL, scale=32, size=32, num_frames=4)
    (batch,) = zoo.loader(
        pickle.loads(pickle.dumps(dataset)), 3, shuffle=False, buckets=True, num_workers=1
    )
    assert [boxes.shape for boxes in batch["boxes"]] == [(2, 4), (0, 4), (1, 4)]
    assert (batch["mask"].shape, batch["depth"].shape) == ((3, 4, 32, 32), (3, 3, 4, 32, 32))
    assert not torch.equal(batch["video"], batch["depth"])


@pytest.mark.parametrize(
    ("entries", "dtype"),
    [
        (list(range(COUNT)), torch.int64),
        ([[1.7e9 + n / 10, 1] for n in range(COUNT)], torch.float64),
        ([n % 2 == 0 for n in range(COUNT)], torch.bool),
        ([f"step {n}" for n in range(COUNT)], None),
        ([[BOX] * (n % 3) for n in range(COUNT)], None),
    ],
)
@pytest.mark.parametrize("written", [list, json.dumps, repr])
def test_an_entry_for_each_frame_of_the_file(scene, entries, dtype, written):
    sample = load(scene, {**ROW, "actions": written(entries), "start": 0.3})[0]
    expected = [entries[index] for index in sample["frame_indices"]]
    assert sample["frame_indices"].min() >= 9
    assert (sample["action"].tolist() if dtype else sample["action"]) == expected
    assert getattr(sample["action"], "dtype", None) == dtype
    assert "actions" not in sample


def test_functions_as_fields_and_finish(scene):
    def recipe(root):
        return zoo.Recipe(
            table=zoo.load("clips", root, metadata=[ROW]).table,
            sampler=zoo.sampler("interval", num_frames=3, stride=2, clips=2),
            transform=transform("blur") >> transform("resize", size=(48, 32)),
            fields={"corner": lambda row, clip: np.array(clip.view.map_points(*BOX[:2]))},
            finish=lambda sample, row, rng: {**sample, "order": [len(sample["corner"])]},
        )

    chosen = {
        "seconds": lambda row, clip: clip.timestamps[-1] - clip.timestamps[0],
        "area": lambda row, clip: (fields.Mask("masks")(row, clip) == ID).sum(dim=(1, 2)),
    }
    finish = lambda sample, row, rng: {**sample, "order": [*sample["order"], "mine"]}  # noqa: E731
    sample = zoo.load(recipe, scene, fields=chosen, finish=finish)[0]
    assert sample["corner"].tolist() == [[21 / 4, 15]] * 2
    assert sample["seconds"].tolist() == pytest.approx([5 / 30] * 2)
    assert (sample["area"].tolist(), sample["order"]) == ([[14 * 16] * 3] * 2, [2, "mine"])


def test_a_field_works_on_a_plan_outside_a_dataset(scene):
    dataset = load(scene, transform=transform("random-resized-crop", size=32))
    row = {**ROW, "masks": scene / "masks", "actions": scene / "a.npy"}
    for key in ("mask", "boxes", "action"):
        assert torch.equal(ALL[key](row, dataset.plan(0)), dataset[0][key])


def halved(frames):
    return frames[..., ::2, ::2]


@pytest.mark.parametrize("key", ["depth", "mask", "boxes"])
@pytest.mark.parametrize("chain", [halved, halved >> transform("resize", size=(HEIGHT, WIDTH))])
def test_a_step_without_a_plan_must_keep_the_size(scene, key, chain):
    with pytest.raises(zoo.OptionError, match="halved changes the size.*plan_view"):
        load(scene, chosen={key: ALL[key]}, transform=chain, on_error="replace")[0]


def sometimes_mirrored(frames):
    return frames.flip(-1) if torch.rand(()) < 0.2 else frames


def noisy(frames):
    return (frames + 20 * torch.randn(frames.shape)).clamp(0, 255).to(torch.uint8)


def erased(frames):
    top, left = torch.randint(40, (2,)).tolist()
    frames[..., top : top + 30, left : left + 30] = 0
    return frames


def in_pillow(change):
    return lambda frames: from_images([change(image) for image in to_images(frames)])


@pytest.mark.parametrize(
    "step",
    [
        sometimes_mirrored,
        lambda frames: frames.flip(-2),
        lambda frames: frames.flip(0),
        lambda frames: frames.roll(4, -1),
        lambda frames: frames.roll(1, -2),
        lambda frames: frames.numpy()[..., ::-1] / 255,
        in_pillow(lambda image: image.rotate(10)),
        in_pillow(lambda image: image.resize(image.size, box=(9, 9, 128, 96))),
    ],
)
def test_a_step_without_a_plan_must_not_move_pixels(scene, step):
    for key in ("mask", "boxes", "depth"):
        with pytest.raises(zoo.OptionError, match="changes the places of pixels.*plan_view"):
            load(scene, chosen={key: ALL[key]}, transform=AS_IT_IS >> step, output="float")[0]


@pytest.mark.parametrize(
    "step",
    [
        noisy,
        erased,
        lambda frames: (frames / 255 - 0.4) / 0.2,
        in_pillow(ImageOps.equalize),
        in_pillow(ImageOps.solarize),
        in_pillow(lambda image: image.filter(ImageFilter.GaussianBlur(2))),
    ],
)
def test_a_step_without_a_plan_may_change_colours(scene, step):
    chain = AS_IT_IS >> step >> transform("random-resized-crop", size=200) >> transform("flip")
    sample = load(scene, transform=chain, output="float")[0]
    assert np.abs(extent(sample["mask"][0]) - sample["boxes"][0].numpy()).max() <= 2


def test_fields_of_time_alone_mind_only_the_frames(scene):
    assert load(scene, chosen={"action": ALL["action"]}, transform=halved)[0]["action"].shape == (
        2,
        2,
    )
    with pytest.raises(zoo.OptionError, match="changes the number of frames"):
        load(scene, chosen={"action": ALL["action"]}, transform=lambda frames: frames[:1])[0]


@pytest.fixture(scope="module")
def faulty(scene, tmp_path_factory):
    root = shutil.copytree(scene, tmp_path_factory.mktemp("faulty") / "data")
    ids = np.stack([rectangle(3)] * COUNT)
    mask_folder(root / "few", ids[1:])
    mask_video(root / "few.mkv", ids[1:], "ffv1", "gray")
    mask_video(root / "lossy.mp4", ids, "libx264", "yuv444p")
    mask_video(root / "hevc.mp4", ids, "libx265", "gray", **{"x265-params": "log-level=none"})
    mask_video(root / "vp9.webm", ids, "libvpx-vp9", "gbrp", "rgb24", crf="20", **FAST_VP9)
    mask_video(root / "av1.mp4", ids, "libsvtav1", "yuv420p", "rgb24", preset="12")
    mask_video(root / "merged.mp4", ids, "libx264", "yuv420p", "rgb24", qp="0")
    encode(root / "colours.mkv", COUNT, codec="ffv1", pix_fmt="bgr0")
    encode(root / "brief.mp4", 3)
    for end in ("png", "jpg"):
        (root / end).mkdir()
        for number in range(COUNT):
            Image.new("RGB", (8, 8), "teal").save(root / end / f"{number}.{end}")
    np.save(root / "few.npy", np.zeros(COUNT - 1))
    np.save(root / "objects.npy", np.array([{}] * COUNT), allow_pickle=True)
    return root


BAD = [
    ("masks", "few", "has 19 frames, and the video has 20"),
    ("masks", "few.mkv", "has 19 frames, and the video has 20"),
    ("masks", "lossy.mp4", "lossy h264"),
    ("masks", "hevc.mp4", "lossy hevc"),
    ("masks", "vp9.webm", "lossy vp9"),
    ("masks", "av1.mp4", "AV1"),
    ("masks", "merged.mp4", "cannot be told apart"),
    ("masks", "colours.mkv", "has colours"),
    ("masks", "png", "has colours"),
    ("masks", "jpg", "is lossy"),
    ("masks", "", "is empty"),
    ("depth", 7, "not one path"),
    ("depth", "few", "has 19 frames"),
    ("depth", "brief.mp4", "ends at 0.100 s"),
    ("boxes", [[1, 2, 3]], "must be a list of"),
    ("boxes", [BOX, [1, 2]], "must be a list of"),
    ("boxes", [[BOX]], "must be a list of"),
    ("boxes", "[[1, 2, NaN, 4]]", "must be a list of"),
    ("boxes", "1 2 3 4", "is not a list"),
    ("boxes", [[30, 30, 10, 10]], "ends before it starts"),
    ("actions", [0] * 21, "has 21 entries, and the video has 20"),
    ("actions", "few.npy", "few.npy has 19 entries"),
    ("actions", "objects.npy", "not a NumPy array of plain values"),
    ("actions", None, "is empty"),
]


@pytest.mark.parametrize(("column", "cell", "cause"), BAD)
def test_a_bad_cell(faulty, column, cell, cause):
    dataset = zoo.load("clips", faulty, metadata=[ROW, {**ROW, column: cell}], fields=ALL, size=32)
    with pytest.raises(zoo.MetadataError, match=f"a.mp4.*'{column}'.*{cause}.*row 2 of the table"):
        dataset[1]


def test_check_reports_each_bad_cell_and_damage_outside_the_clip(faulty):
    shutil.copytree(faulty / "masks", faulty / "holed")
    write(faulty / "holed/19.png", b"no picture")
    rows = [
        {**ROW, column: cell}
        for column, cell, _ in [*BAD, ("masks", "holed", ""), ("masks", "absent", "")]
    ]
    options = {"fields": ALL, "num_frames": 4, "size": 32, "workers": 1}
    problems = zoo.check("clips", faulty, metadata=[*rows, ROW], **options).problems
    assert Counter(x.kind for x in problems) == {"metadata": len(BAD), "damaged": 1, "missing": 1}


def test_a_row_without_its_fields_file_is_missing(scene):
    with one_warning("1 of 5 files are absent, such as .*gone"):
        assert (
            len(zoo.load("clips", scene, metadata=[ROW, {**ROW, "masks": "gone"}], fields=ALL)) == 1
        )


@pytest.mark.parametrize(
    ("chosen", "error", "message"),
    [
        ({"m": fields.Mask("maks")}, zoo.MetadataError, "did you mean 'masks'"),
        ({"video": ALL["depth"]}, zoo.OptionError, "'video' twice"),
        ({"m": fields.Mask}, zoo.OptionError, "with its column"),
        ({"m": "masks"}, zoo.OptionError, "one of zoo.fields"),
        ([ALL["mask"]], zoo.OptionError, "must map keys"),
    ],
)
def test_wrong_fields(scene, chosen, error, message):
    with pytest.raises(error, match=message):
        load(scene, chosen=chosen)


@pytest.mark.parametrize("masks", ["masks", "masks.mkv", "masks.mp4"])
def test_prepare_takes_the_fields_files_along(scene, tmp_path, masks):
    root = shutil.copytree(scene, tmp_path / "data")
    if masks != "masks":
        mask_video(root / masks, np.stack([rectangle(ID)] * COUNT), "libx264", "gray", qp="0")
    options = {"fields": ALL, "scale": 40, "size": 32, "num_frames": 4, "seed": 0}
    rows = [
        {**ROW, "masks": masks},
        {**ROW, "masks": str(root / masks), "depth": "masks", "start": 0.2},
    ]
    originals = list(zoo.load("clips", root, metadata=rows, **options))
    zoo.prepare("clips", root, tmp_path / "copy", metadata=rows, workers=1, **options)
    shutil.rmtree(root)
    copy = shutil.move(tmp_path / "copy", tmp_path / "moved")
    for ours, theirs in zip(zoo.load("clips", copy, **options), originals, strict=True):
        assert all(torch.equal(ours[key], theirs[key]) for key in ("mask", "boxes", "action"))
        assert (ours["depth"] - theirs["depth"]).abs().mean() < 0.1
    assert plain_decode(copy / "converted/data/depth.mkv.mp4").shape[:2] == (2 * COUNT, 50)
    assert zoo.check("clips", copy, workers=1, **options).problems == []
    with pytest.raises(zoo.OptionError, match="with loss"):
        zoo.load("clips", copy, fields={"mask": fields.Mask("depth")})


def test_preview_draws_them(scene):
    strips = zoo.preview(load(scene, {**ROW, "boxes": [[90, 10, 120, 40]]})).strips
    video, depth = (np.asarray(strip.frames[0]).astype(int) for strip in strips)
    coloured = np.ptp(video, axis=2) > 40
    assert extent(coloured[:, :85]).tolist() == BOX
    assert (extent(coloured[:, 85:]).tolist(), coloured[25, 105]) == ([5, 10, 35, 40], False)
    assert np.ptp(depth, axis=2).max() < 5


def test_unified_columns_follow_the_first_video(tmp_path):
    encode(tmp_path / "a.mp4", greys(range(0, 200, 10)), fps=10, **LOSSLESS)
    encode(tmp_path / "pose.mp4", greys(range(0, 200, 5), 64), fps=20, **LOSSLESS)
    write(tmp_path / "metadata.csv", "video,control_video,prompt\na.mp4,pose.mp4,x\na.mp4,,x\n")
    options = {"num_frames": 9, **RAW}
    dataset = zoo.load("unified", tmp_path, follow=["control_video"], **options)
    assert torch.equal(dataset[0]["control_video"], dataset[0]["video"])
    assert "control_video" not in dataset[1]
    assert len(list(zoo.loader(dataset, 2, buckets=True))) == 2
    with pytest.raises(zoo.OptionError, match="pose.mp4.*follow=\\['control_video'\\]"):
        zoo.load("unified", tmp_path, **options)[0]
    alone = zoo.load("unified", tmp_path, follow=[], **options)[0]["control_video"]
    assert alone[:, 0, 0, 0].tolist() == list(range(0, 45, 5))
    for follow, message in (("control", "did you mean"), ("video,control_video", "none can lead")):
        with pytest.raises(zoo.OptionError, match=message):
            zoo.load("unified", tmp_path, follow=follow)


@pytest.mark.parametrize(
    "written", [str, lambda x: str(list(map(list, x))), lambda x: str(x.tolist())]
)
def test_numbers_as_numpy_and_pandas_print_them(scene, written):
    entries = np.arange(2.0 * COUNT).reshape(COUNT, 2) - 5
    entries[::2, 1] = np.nan
    sample = load(scene, {**ROW, "actions": written(entries), "boxes": str(np.array([BOX] * 2))})[0]
    np.testing.assert_array_equal(sample["action"], entries[sample["frame_indices"]])
    assert sample["boxes"].tolist() == [BOX] * 2
    with pytest.raises(zoo.MetadataError, match="NumPy shortened it"):
        load(scene, {**ROW, "actions": str(np.arange(2000))})[0]


@pytest.mark.parametrize(
    ("name", "option"),
    [
        ("t2v", "metadata"),
        ("kinetics400", "annotations"),
        ("video-folder", "annotations"),
        ("clips", "metadata"),
    ],
)
def test_fields_read_the_users_columns_in_every_dataset(scene, tmp_path, name, option):
    shutil.copy(scene / "a.mp4", tmp_path)
    write(tmp_path / "train.csv", f'path,label,caption,Box,start\na.mp4,3,hi,"{[BOX]}",0.1\n')
    chosen = {"boxes": fields.Boxes("box"), "from": lambda row, clip: row["start"]}
    sample = zoo.load(name, tmp_path, transform=AS_IT_IS, fields=chosen, **{option: "train.csv"})[0]
    assert (sample["boxes"].tolist(), sample["from"]) == ([BOX], 0.1)
    assert not {"box", "start"} & sample.keys()


def test_a_field_replaces_a_media_column_of_unified(scene, tmp_path):
    mask_video(tmp_path / "m.mkv", np.stack([rectangle(ID)] * COUNT), "ffv1", "gray")
    rows = [{"video": "a.mp4", "mask": str(tmp_path / "m.mkv")}]
    sample = zoo.load("unified", scene, metadata=rows, fields={"mask": fields.Mask("mask")})[0]
    assert np.array_equal(sample["mask"][0], rectangle(ID))


def test_an_error_names_the_tables_line_wherever_the_row_has_moved(scene, tmp_path):
    table = write(
        tmp_path / "t.csv",
        "path,split,boxes,start\na.mp4,train,,0\n\na.mp4,val,[7],0\na.mp4,val,,9\n",
    )
    options = {"metadata": table, "split": "val", "fields": {"boxes": fields.Boxes("boxes")}}
    for dataset in (
        zoo.load("clips", scene, **options),
        zoo.load("clips", scene, limit=1, window_frames=4, **options),
    ):
        with pytest.raises(zoo.MetadataError, match="line 4 of the table"):
            dataset[0]
    messages = sorted(
        x.message[-21:] for x in zoo.check("clips", scene, workers=1, **options).problems
    )
    assert messages == ["(line 4 of the table)", "(line 5 of the table)"]
