"""Instances, depth and flow stay aligned with the clip."""

import json
import struct
from fractions import Fraction
from functools import reduce
from operator import rshift

import av
import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image

import zoo
from tests.support import encode, write
from zoo import fields, transform
from zoo.fields._rle import decode

HEIGHT, WIDTH, COUNT = 48, 64, 6
MOVE = (3, -2)
LOSSLESS = {"codec": "libx264rgb", "pix_fmt": "rgb24", "options": {"qp": "0"}}
ALL = {
    "objects": fields.Instances("objects"),
    "depth": fields.Depth("depth"),
    "flow": fields.Flow("flow"),
}
EVERY_FRAME = zoo.sampler("uniform", num_frames=COUNT)
AS_IT_IS = transform("flip", p=0)


def rle(mask):
    runs, value = [0], False
    for pixel in mask.T.ravel():
        if pixel != value:
            runs.append(0)
            value = pixel
        runs[-1] += 1
    return {"size": list(mask.shape), "counts": runs}


def scene():
    """Two overlapping rectangles that move together. One is in red, and the other in green."""
    masks = np.zeros((COUNT, 2, HEIGHT, WIDTH), bool)
    for index in range(COUNT):
        x, y = MOVE[0] * index, MOVE[1] * index
        masks[index, 0, 16 + y : 36 + y, 8 + x : 30 + x] = True
        masks[index, 1, 24 + y : 42 + y, 20 + x : 44 + x] = True
    return masks


MASKS = scene()
DEPTH = np.where(MASKS[:, 0], 65535, 257).astype(np.uint16)
FLOW = np.broadcast_to(np.float32(MOVE), (COUNT - 1, HEIGHT, WIDTH, 2))
ROW = {"path": "a.mkv", "objects": "objects", "depth": "depth", "flow": "flow"}
ENTRIES = [[rle(mask) for mask in frame] for frame in MASKS]


class Warp:
    def __init__(self, angle):
        self.angle = angle

    def plan_view(self, view, rng):
        cos, sin = np.cos(self.angle), np.sin(self.angle)
        return view.warped([[cos, -sin, 4], [sin, cos, -3]], view.shape)


def widen(output, stream):
    stream.codec_context.sample_aspect_ratio = Fraction(2)


def turn(output, stream):
    stream.set_display_rotation(90)


def deep_video(path, levels):
    with av.open(path, "w") as output:
        stream = output.add_stream("ffv1", rate=30, width=WIDTH, height=HEIGHT, pix_fmt="gray16le")
        for frame in levels:
            output.mux(stream.encode(av.VideoFrame.from_ndarray(frame, "gray16le")))
        output.mux(stream.encode(None))


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    root = tmp_path_factory.mktemp("dense")
    frames = np.zeros((COUNT, HEIGHT, WIDTH, 3), np.uint8)
    frames[..., :2] = 255 * np.moveaxis(MASKS, 1, -1)
    encode(root / "a.mkv", frames, **LOSSLESS)
    encode(root / "wide.mp4", frames, prepare=widen, **LOSSLESS)
    encode(root / "turned.mp4", np.rot90(frames, -1, (1, 2)), prepare=turn, **LOSSLESS)
    for folder in ("objects/2", "objects/10", "depth", "floats", "arrays", "flows"):
        (root / folder).mkdir(parents=True)
    for index in range(COUNT):
        for name, mask in zip(("2", "10"), MASKS[index]):
            Image.fromarray(mask).save(root / f"objects/{name}/{index}.png")
        Image.fromarray(DEPTH[index]).save(root / f"depth/{index}.png")
        Image.fromarray(DEPTH[index].astype(np.float32)).save(root / f"floats/{index}.tiff")
        np.save(root / f"arrays/{index}.npy", DEPTH[index])
    for index, flow in enumerate(FLOW):
        header = struct.pack("<fii", 202021.25, WIDTH, HEIGHT)
        write(root / f"flow/{index}.flo", header + flow.tobytes())
        np.save(root / f"flows/{index}.npy", np.moveaxis(flow, 2, 0))
    np.save(root / "depth.npy", DEPTH)
    np.save(root / "flow.npy", FLOW)
    np.save(root / "half.npy", FLOW[:, ::2, ::2] / 2)
    deep_video(root / "depth.mkv", DEPTH)
    return root


def load(root, chain=AS_IT_IS, cells=(), **options):
    options = {"fields": ALL, "sampler": EVERY_FRAME, "metadata": [ROW | dict(cells)]} | options
    return zoo.load("clips", root, transform=chain, output="uint8", layout="T C H W", **options)


def random_chain(rng):
    steps = [
        transform("flip", p=1),
        transform("pad", size=96),
        transform("resize", size=tuple(rng.integers(48, 90, 2).tolist())),
        Warp(rng.uniform(-0.4, 0.4)),
    ]
    chosen = [steps[at] for at in rng.permutation(4)[: rng.integers(1, 5)]]
    first = transform("resize", size=(56, 80)) >> transform("random-crop", size=(50, 70))
    return reduce(rshift, chosen, first)


def grown(masks, pixels=1):
    return torch.max_pool2d(masks.float(), 2 * pixels + 1, 1, pixels).bool()


def assert_aligned(sample):
    drawn, masks = sample["video"][:, :2] > 127, sample["objects"]
    assert masks.dtype == torch.bool
    assert masks.any()
    assert sample["objects_labelled"].all()
    assert not (drawn & ~grown(masks)).any()
    assert not (masks & ~grown(drawn)).any()
    assert set(sample["depth"].unique().tolist()) <= {0, 257, 65535}
    assert torch.equal(sample["depth"] == 65535, masks[:, 0])
    assert sample["flow_labelled"].tolist() == [True] * (COUNT - 1) + [False]
    for index in range(COUNT - 1):
        inner = ~grown(~drawn[index], 2)[0] & masks[index, 0]
        y, x = inner.nonzero().T
        x, y = (torch.stack([x, y]) + sample["flow"][:, index, y, x]).round().long()
        height, width = inner.shape
        kept = (x >= 0) & (x < width) & (y >= 0) & (y < height)
        x, y = x[kept], y[kept]
        is_shown = sample["depth"][index + 1, y, x] > 0
        assert is_shown.any()
        assert grown(drawn[index + 1])[0, y, x][is_shown].all()


@pytest.mark.parametrize("path", ["a.mkv", "wide.mp4", "turned.mp4"])
@pytest.mark.parametrize("seed", range(10))
def test_random_chains(root, path, seed):
    assert_aligned(
        load(root, random_chain(np.random.default_rng(seed)), {"path": path}, seed=seed)[0]
    )


@pytest.mark.parametrize("cell", ["flow", "flows", "flow.npy", "half.npy"])
def test_flow_is_scaled_and_mirrored(root, cell):
    chain = transform("resize", size=(24, 128)) >> transform("flip", p=1)
    flow = load(root, chain, {"flow": cell})[0]["flow"]
    assert flow.shape == (2, COUNT, 24, 128)
    assert flow.dtype == torch.float32
    assert (flow[0, :-1] == -6).all()
    assert (flow[1, :-1] == -1).all()
    assert not flow[:, -1].any()


def test_flow_counts_square_pixels(root):
    sample = load(root, cells={"path": "wide.mp4"}, picture="shown")[0]
    height, width = sample["video"].shape[-2:]
    assert width / height == 2 * WIDTH / HEIGHT
    assert sample["flow"][:, 0, 0, 0].tolist() == [3 * width / WIDTH, -2 * height / HEIGHT]


@pytest.mark.parametrize("cell", ["depth", "floats", "arrays", "depth.npy", "depth.mkv"])
def test_depth_keeps_its_precision(root, cell):
    in_metres = {"depth": fields.Depth("depth", scale=0.001)}
    depth = load(root, cells={"depth": cell}, fields=in_metres)[0]["depth"]
    assert np.array_equal(depth, (DEPTH * 0.001).astype(np.float32))


SPARSE = [[ENTRIES[0][0], None], None, ENTRIES[2], None, None, None]
BY_NUMBER = {0: SPARSE[0], 2: SPARSE[2]}


@pytest.mark.parametrize("cell", [SPARSE, json.dumps(SPARSE), BY_NUMBER, json.dumps(BY_NUMBER)])
def test_a_frame_with_no_entry_is_marked(root, cell):
    sample = load(root, cells={"objects": cell})[0]
    expected = np.zeros_like(MASKS)
    expected[0, 0], expected[2] = MASKS[0, 0], MASKS[2]
    assert np.array_equal(sample["objects"], expected)
    assert sample["objects_labelled"].tolist() == [True, False, True, False, False, False]


@pytest.mark.parametrize("form", ["csv", "parquet", "jsonl"])
def test_rles_in_a_table(root, tmp_path, form):
    table, path = pd.DataFrame([ROW | {"objects": SPARSE}]), tmp_path / f"rows.{form}"
    if form == "jsonl":
        table.to_json(path, orient="records", lines=True)
    else:
        getattr(table, f"to_{form}")(path, index=False)
    assert np.array_equal(load(root, metadata=path)[0]["objects"][2], MASKS[2])


def test_rles_agree_with_pycocotools():
    coco = pytest.importorskip("pycocotools.mask")
    rng = np.random.default_rng(0)
    for share in (0, 1, 0.5, 0.0001, 0.9999, *rng.random(40) ** 6):
        mask = rng.random(rng.integers(1, 400, 2)) < share
        compressed = coco.encode(np.asfortranarray(mask, np.uint8))
        as_text = compressed | {"counts": compressed["counts"].decode()}
        assert np.array_equal(decode(compressed, "a"), mask)
        assert np.array_equal(decode(as_text, "a"), mask)


@pytest.mark.parametrize(
    ("cells", "cause"),
    [
        ({"objects": ENTRIES[:2]}, "2 entries, and the video has 6"),
        ({"objects": [ENTRIES[0][:1], *ENTRIES[1:]]}, "frame 1 has 2 objects"),
        ({"objects": [[{"size": [2, 2], "counts": [1]}]] * 6}, "frame 0, object 0.*cover 1 pixels"),
        ({"objects": [[{"size": [2, 2], "counts": "1~"}]] * 6}, "not the lengths of runs"),
        ({"objects": [[[1, 2, 3]]] * 6}, "not a COCO RLE"),
        ({"objects": [ENTRIES[0][0]] * 6}, "not a list with an RLE"),
        ({"objects": "depth"}, "no folder for each object"),
        ({"depth": "flow.npy"}, "5 entries"),
        ({"depth": "a.mkv"}, "depth needs grey"),
        ({"flow": "depth.npy"}, r"not numbers \(H, W, 2\)"),
        ({"flow": "depth"}, "no folder of .flo"),
    ],
)
def test_a_bad_cell_names_its_row_and_the_cause(root, cells, cause):
    with pytest.raises(zoo.MetadataError, match=f"a.mkv, column '{next(iter(cells))}'.*{cause}"):
        load(root, cells=cells, on_error="raise")[0]


def test_views_buckets_and_check(root):
    chain = transform("three-crop", size=48)
    dataset = load(root, chain, metadata=[ROW, ROW | {"objects": json.dumps(ENTRIES)}])
    [batch] = zoo.loader(dataset, 2, buckets=True, num_workers=0)
    assert batch["objects"].shape == (2, 3, COUNT, 2, 48, 48)
    assert batch["flow"].shape == (2, 3, 2, COUNT, 48, 48)
    assert torch.equal(batch["objects"], batch["video"][:, :, :, :2] > 127)
    report = zoo.check("clips", root, metadata=[ROW], fields=ALL, sampler=EVERY_FRAME, workers=1)
    assert report.problems == []


@pytest.mark.slow
def test_a_prepared_copy(root, tmp_path):
    rows = [ROW, ROW | {"path": "wide.mp4", "depth": "depth.mkv", "flow": "flow.npy"}]
    write(root / "rows.jsonl", "\n".join(map(json.dumps, rows)))
    zoo.prepare("clips", root, tmp_path / "fast", metadata="rows.jsonl", fields=ALL, workers=1)
    for seed in range(3):
        chain = random_chain(np.random.default_rng(seed))
        ours = load(root, chain, metadata="rows.jsonl", seed=seed)
        copy = load(tmp_path / "fast", chain, metadata="rows.jsonl", seed=seed)
        for index in range(2):
            assert all(torch.equal(ours[index][key], copy[index][key]) for key in ALL)


@pytest.mark.parametrize("key", ALL)
def test_preview_draws_each(root, tmp_path, key):
    for name, given in (("plain", {}), (key, {key: ALL[key]})):
        zoo.preview(load(root, fields=given), out=tmp_path / f"{name}.png")
    plain, drawn = (np.asarray(Image.open(tmp_path / f"{x}.png")) for x in ("plain", key))
    assert len(np.unique(drawn.reshape(-1, 3), axis=0)) > 3
    assert not np.array_equal(plain, drawn)
