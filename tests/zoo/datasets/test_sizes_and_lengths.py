"""The options that `t2v` and `unified` have for tables of mixed videos and stills."""

import numpy as np
import pytest
import torch
from PIL import Image

import zoo
from tests.support import encode, pattern, plain_decode, write

SIZES = [(32, 64), (48, 48), (64, 32)]
BOTH = pytest.mark.parametrize("name", ["t2v", "unified"])


def load(name, root, paths, **options):
    return zoo.load(
        name, root, metadata=[{"video": x, "prompt": "a dog"} for x in paths], seed=0, **options
    )


@BOTH
@pytest.mark.parametrize(
    ("shape", "size"),
    [((60, 80), (48, 48)), ((60, 86), (32, 64)), ((86, 60), (64, 32)), ((20, 200), (32, 64))],
)
def test_sizes(tmp_path, name, shape, size):
    """60×86 is nearer to 1:2 than to 1:1 in log, though not in the plain ratio of width to height."""
    path = encode(tmp_path / "a.mp4", pattern(1, *shape), options={"qp": "0"})
    (frame,) = load(name, tmp_path, ["a.mp4"], sizes=SIZES, lengths=[1], output="pil")[0]["video"]
    scale = max(size[0] / shape[0], size[1] / shape[1])
    scaled = Image.fromarray(plain_decode(path)[0]).resize(
        [round(x * scale) for x in shape[::-1]], Image.BILINEAR
    )
    top, left = (round((a - b) / 2) for a, b in zip(scaled.size[::-1], size))
    reference = np.asarray(scaled, float)[top : top + size[0], left : left + size[1]]
    assert np.abs(np.asarray(frame) - reference).mean() < 4


@pytest.mark.parametrize(
    ("name", "options", "step"),
    [
        ("t2v", {"stride": 3}, 3),
        ("t2v", {"target_fps": 15}, 2),
        ("unified", {}, 1),
        ("unified", {"target_fps": 10}, 3),
    ],
)
def test_lengths(tmp_path, name, options, step):
    counts = [4 * step, 4 * step + 1, 8 * step, 8 * step + 1, 40]
    for count in counts:
        encode(tmp_path / f"{count}.mp4", pattern(count, 16, 16))
    Image.new("RGB", (16, 16)).save(tmp_path / "a.png")
    paths, options = (
        [*(f"{count}.mp4" for count in counts), "a.png"],
        {**options, "sizes": [(16, 16)]},
    )
    dataset = load(name, tmp_path, paths, lengths=[9, 1, 5], **options)
    assert [x["video"].shape[1] for x in dataset] == [1, 5, 5, 9, 9, 1]
    assert dataset[3]["frame_indices"].tolist() == list(range(0, 9 * step, step))
    shapes = sorted(x["video"].shape[:3:2] for x in zoo.loader(dataset, 9, buckets=True))
    assert shapes == [(2, 1), (2, 5), (2, 9)]

    strict = load(name, tmp_path, paths, lengths=[5, 9], **options)
    assert strict[5]["video"].shape[1] == 1
    with pytest.raises(zoo.DecodeError, match=f"{4 * step}.mp4: it is too short"):
        strict[0]
    assert [x.kind for x in zoo.check(strict, workers=1, quick=True).problems] == ["too-short"]
    assert 1 <= strict.with_options(short="allow")[0]["video"].shape[1] <= 5


def test_target_fps_in_t2v(tmp_path):
    encode(tmp_path / "a.mp4", pattern(50, 16, 16), fps=50)
    dataset = load("t2v", tmp_path, ["a.mp4"], target_fps=10, num_frames=4, size=16, augment=False)
    assert dataset[0]["frame_indices"].tolist() == [17, 22, 27, 32]


def test_t2v_takes_stills_from_a_column_of_their_own(tmp_path, place):
    Image.new("RGB", (16, 16)).save(place(tmp_path, "a.mp4") / "b.png")
    write(tmp_path / "metadata.csv", "video,image,prompt\na.mp4,,x\n,b.png,y\n")
    assert [x["video"].shape[1] for x in zoo.load("t2v", tmp_path, lengths=[3], size=16)] == [3, 1]


def tokens(captions, **options):
    return dict.fromkeys(("input_ids", "attention_mask"), [[len(x)] for x in captions])  # noqa: RUF024


@pytest.mark.parametrize(
    ("name", "options", "seen", "empty"),
    [
        ("t2v", {"tokenizer": tokens}, lambda x: (x["caption"], x["input_ids"].item()), ("", 0)),
        ("unified", {}, lambda x: (x["prompt"], x["text"]), ("", "")),
        (
            "unified",
            {"special_operator_map": {"prompt": "<{}>".format}},
            lambda x: x["prompt"],
            "<>",
        ),
    ],
)
def test_caption_dropout(tmp_path, name, options, seen, empty):
    Image.fromarray(pattern(1, 16, 16)[0]).save(tmp_path / "a.png")
    options = {
        "metadata": [{"video": "a.png", "text": "a dog"}] * 300,
        "lengths": [1],
        "seed": 0,
        **options,
    }
    options["transform"] = zoo.transform("random-crop", size=8)
    plain, dropping = (
        zoo.load(name, tmp_path, **options, **x) for x in ({}, {"caption_dropout": 0.25})
    )
    found = [seen(sample) for sample in dropping]
    assert (set(found), abs(found.count(empty) - 75) < 25) == ({seen(plain[0]), empty}, True)
    assert all(torch.equal(plain[n]["video"], dropping[n]["video"]) for n in range(9))
    dropping.set_epoch(1)
    assert [seen(dropping[n]) for n in range(40)] != found[:40]


def test_keep(tmp_path, place):
    write(
        place(tmp_path, "a.mp4") / "t.csv", "path,caption,Aesthetic,index,other\na.mp4,x,5.5,7,1\n"
    )
    sample = zoo.load("t2v", tmp_path, keep=["aesthetic", "index"], size=8)[0]
    assert (sample["aesthetic"], sample["index_"], sample["index"], "other" in sample) == (
        5.5,
        7,
        0,
        False,
    )
    with pytest.raises(zoo.MetadataError, match="did you mean 'aesthetic'"):
        zoo.load("t2v", tmp_path, keep=["esthetic"])


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("t2v", {"sizes": SIZES, "size": 8}, "'size' has no effect"),
        ("t2v", {"sizes": (32, 64)}, "list of"),
        ("t2v", {"sizes": [(1, 2, 3)]}, "height, width"),
        ("t2v", {"lengths": [5], "num_frames": 5}, "'num_frames' has no effect"),
        ("t2v", {"lengths": []}, "list such as"),
        ("t2v", {"lengths": [0]}, "at least 1"),
        ("t2v", {"target_fps": 8, "stride": 2}, "'stride' has no effect"),
        ("t2v", {"target_fps": 8, "sampler": "uniform"}, "no effect"),
        ("t2v", {"caption_dropout": 10}, "from 0 to 1"),
        ("unified", {"sizes": SIZES, "height": 8, "width": 8}, "no effect beside sizes"),
        ("unified", {"sizes": SIZES, "transform": abs}, "no effect beside transform"),
        ("unified", {"lengths": 5}, "list such as"),
    ],
)
def test_wrong_options(tmp_path, place, name, options, message):
    with pytest.raises(zoo.OptionError, match=message):
        load(name, place(tmp_path, "a.mp4"), ["a.mp4"], **options)
