import csv
import json
import pickle

import numpy as np
import pandas as pd
import pytest
import torch
import torch.nn.functional as F
from PIL import Image
from torch.utils.data import DataLoader

import zoo
from tests.support import encode, floats, pattern, plain_decode, real, write
from zoo_core import ZooWarning

SMALL = {"num_frames": 4, "size": 32, "augment": False}
ROWS = [{"path": "a.mp4", "cap": "A cat"}, {"path": "b.mp4", "cap": "A dog"}]


def formula(frames, size, *, align_corners=True):
    video = floats(frames) / 255
    height, width = video.shape[-2:]
    side = min(height, width)
    top, left = round((height - side) / 2), round((width - side) / 2)
    square = video[..., top : top + side, left : left + side]
    video = F.interpolate(
        square, (size, size), mode="bilinear", antialias=True, align_corners=align_corners
    )
    return (2 * video - 1).transpose(0, 1)


def table(root, rows, name="clips.json"):
    return write(root / name, json.dumps(rows)).parent


def pairs(root, **options):
    """Each sample's file, from `root`, and its caption."""
    dataset = zoo.load("t2v", root, **SMALL, **options)
    samples = [dataset[number] for number in range(len(dataset))]
    return [(sample["path"].removeprefix(f"{root}/"), sample["caption"]) for sample in samples]


def check_both_modes(root, path, size, crop=None):
    table(root, [{"path": str(path), "cap": "a", "crop": crop}])
    options = {"num_frames": 3, "size": size, "augment": False}
    exact = zoo.load("t2v", root, resize="reference", **options)[0]
    frames = plain_decode(path, exact["frame_indices"])
    if crop:
        frames = frames[:, crop[2] : crop[3], crop[0] : crop[1]]
    assert (exact["video"] - formula(frames, size)).abs().max() < 1e-4
    fast = zoo.load("t2v", root, **options)[0]["video"]
    assert (fast - formula(frames, size, align_corners=False)).abs().mean() * 127.5 < 2


@pytest.mark.parametrize("shape", [(180, 320), (320, 180), (128, 128), (96, 140), (121, 164)])
def test_made_clips_match_the_formula(tmp_path, shape):
    pix_fmt = "yuv444p" if shape[0] % 2 else "yuv420p"
    check_both_modes(
        tmp_path, encode(tmp_path / "a.mp4", pattern(14, *shape), pix_fmt=pix_fmt), 128
    )


@pytest.mark.parametrize("crop", [[11, 150, 7, 108], [0, 160, 1, 120], [33, 97, 21, 85]])
def test_crop_boxes_with_odd_edges(tmp_path, crop):
    check_both_modes(tmp_path, encode(tmp_path / "a.mp4", pattern(14, 120, 160)), 64, crop)


@pytest.mark.parametrize(
    ("name", "crop"),
    [
        ("kinetics/abseiling_k400.mp4", None),
        ("kinetics/ehLnj7pXnYE_000027_000037.mp4", [31, 600, 13, 344]),
        ("awkward/torchcodec_testsrc2_vp8.webm", None),
        ("awkward/decord_video_90.mov", [5, 300, 101, 560]),
    ],
)
def test_real_clips_match_the_formula(tmp_path, name, crop):
    check_both_modes(tmp_path, real(name), 256, crop)


def test_a_batch_with_the_defaults(tmp_path, place):
    dataset = zoo.load("t2v", table(place(tmp_path, "a.mp4", "b.mp4"), ROWS))
    batch = next(iter(DataLoader(pickle.loads(pickle.dumps(dataset)), batch_size=2)))
    assert set(batch) == {"video", "caption", "frame_indices", "path", "index", "replaced"}
    assert (batch["video"].shape, batch["video"].dtype) == ((2, 3, 16, 256, 256), torch.float32)
    assert batch["caption"] == ["A cat", "A dog"]


@pytest.mark.parametrize(
    ("cells", "indices"),
    [
        ({}, [32, 37, 42, 47]),
        ({"frame_idx": "10:50"}, [22, 27, 32, 37]),
        ({"cut": [10, 50]}, [22, 27, 32, 37]),
        ({"cut": [70, 74]}, [70, 71, 72, 73]),
        ({"cut": [73, 81]}, [73, 75, 77, 79]),
    ],
)
def test_the_centre_window_of_a_range(tmp_path, place, cells, indices):
    table(place(tmp_path, "a.mp4", "b.mp4"), [ROWS[0] | cells, ROWS[1]])
    dataset = zoo.load("t2v", tmp_path, resize="reference", **SMALL)
    assert dataset[0]["frame_indices"].tolist() == indices
    expected = formula(plain_decode(tmp_path / "a.mp4", indices), 32)
    assert (dataset[0]["video"] - expected).abs().max() < 1e-4
    assert dataset[1]["frame_indices"].tolist() == [32, 37, 42, 47]


def test_training_draws_windows_and_captions_but_never_flips(tmp_path, place):
    table(place(tmp_path, "a.mp4"), [{"path": "a.mp4", "cap": ["x", "y"], "frame_idx": "10:18"}])
    options = {"num_frames": 2, "stride": 3, "size": 32, "seed": 0, "resize": "reference"}
    dataset = zoo.load("t2v", tmp_path, caption="random", **options)
    frames, starts, captions = formula(plain_decode(tmp_path / "a.mp4"), 32), set(), set()
    for epoch in range(25):
        dataset.set_epoch(epoch)
        sample = dataset[0]
        assert (sample["video"] - frames[:, sample["frame_indices"]]).abs().max() < 1e-4
        starts.add(sample["frame_indices"][0].item())
        captions.add(sample["caption"])
    assert (starts, captions) == ({10, 11, 12}, {"x", "y"})


HF = "file_name,text\na.mp4,A cat\n"
LAYOUTS = {
    "open-sora-plan": ("x/a.mp4", {"x.json": '[{"path": "x/a.mp4", "cap": ["A cat", "no"]}]'}),
    "webvid": ("videos/01_05/007.mp4", {"w.csv": "videoid,page_dir,name\n007,01_05,A cat\n"}),
    "openvid": ("video/--a.mp4", {"OpenVid-1M.csv": "video,caption,fps\n--a.mp4,A cat,30\n"}),
    "openvid, deep": ("video/a.mp4", {"data/train/O.csv": "video,caption\na.mp4,A cat\n"}),
    "hugging face": ("a.mp4", {"metadata.csv": HF, "README.md": "", "dataset_info.json": "{}"}),
    "jsonl": ("a.mp4", {"metadata.jsonl": '{"file_name": "a.mp4", "text": "A cat"}\n'}),
    "splits": ("train/a.mp4", {"train/metadata.csv": HF, "test/metadata.csv": HF}),
    "diffsynth": ("a.mp4", {"metadata.json": '[{"video": "a.mp4", "prompt": "A cat"}]'}),
    "excel": ("x/a.mp4", {"c.csv": "Video ; Caption\r\nx\\a.mp4;A cat\r\n".encode("utf-16")}),
    "a mapping": ("a.mp4", {"captions.json": '{"a.mp4": "A cat"}'}),
    "tabs": ("a.mp4", {"train.txt": "a.mp4\tA cat\n"}),
    "an id in video": ("a.mp4", {"c.csv": "video,path,name,description\nv1,a.mp4,n,A cat\n"}),
    "sidecars": ("x/a.b.MP4", {"x/a.b.TXT": "\ufeffA cat\r\n", "x/._a.mp4": "", "notes.txt": "?"}),
    "sidecars and settings": (
        "a.mp4",
        {"a.txt": "A cat", "config.json": '{"name": "x", "b": ["a.png"]}', "log.csv": "step\n1\n"},
    ),
    "sidecars and scores": ("a.mp4", {"a.txt": "A cat", "scores.csv": "video,score\na.mp4,1\n"}),
    "panda": (
        "00000/a.mp4",
        {"00000/a.txt": "A cat", "00000/a.json": "{}", "00000.parquet": "", "00000_stats.json": ""},
    ),
}


@pytest.mark.parametrize(("video", "files"), LAYOUTS.values(), ids=LAYOUTS)
def test_layouts_load_from_root_alone(tmp_path, place, video, files):
    for name, text in files.items():
        write(tmp_path / name, text)
    assert pairs(place(tmp_path, video)) == [(video, "A cat")]


def test_parquet_with_lists(tmp_path, place):
    rows = {"file_name": ["a.mp4"], "text": [["A cat", "no"]], "cut": [[4, 8]]}
    pd.DataFrame(rows).to_parquet(tmp_path / "metadata.parquet")
    assert pairs(place(tmp_path, "a.mp4")) == [("a.mp4", "A cat")]
    assert zoo.load("t2v", tmp_path, **SMALL)[0]["frame_indices"].tolist() == [4, 5, 6, 7]


def test_the_real_webvid_table(tmp_path, place):
    source = real("annotations/test_webvid.csv")
    with open(source, encoding="utf-8", newline="") as file:
        rows = list(csv.DictReader(file))[:3]
    names = [f"videos/{row['page_dir']}/{row['videoid']}.mp4" for row in rows]
    write(place(tmp_path, *names) / source.name, source.read_bytes())
    with pytest.warns(ZooWarning, match="files are absent"):
        assert pairs(tmp_path, cleaning="none") == [(n, r["name"]) for n, r in zip(names, rows)]


def test_the_real_diffsynth_table(tmp_path, place):
    found = pairs(
        place(tmp_path, "video1.mp4"), metadata=real("annotations/diffsynth_metadata.csv")
    )
    assert found == [("video1.mp4", "A woman is smiling and looking at the laptop on the table.")]


def test_several_tables_need_a_choice(tmp_path, place):
    table(table(place(tmp_path, "a.mp4", "b.mp4"), ROWS[:1], "one.json"), ROWS[1:], "two.json")
    with pytest.raises(zoo.ZooError, match="one.json, two.json.*metadata="):
        pairs(tmp_path)
    assert pairs(tmp_path, metadata="two.json") == [("b.mp4", "A dog")]


@pytest.mark.parametrize(
    ("cleaning", "cleaned"),
    [
        ("basic", "An Epsilon & <b>cat"),
        ("none", " An  Epsilon &amp; <b>cat"),
        ("deepfloyd", "an ilon cat"),
    ],
)
def test_cleaning(tmp_path, place, cleaning, cleaned):
    table(place(tmp_path, "a.mp4"), [{"path": "a.mp4", "cap": " An  Epsilon &amp; <b>cat"}])
    assert pairs(tmp_path, cleaning=cleaning) == [("a.mp4", cleaned)]


@pytest.mark.parametrize("empty", ["", None, [], [None]])
def test_empty_captions_warn_once(tmp_path, place, empty):
    table(place(tmp_path, "a.mp4"), [{"path": "a.mp4", "cap": cap} for cap in (empty, "NA", empty)])
    with pytest.warns(ZooWarning, match="2 of 3 captions are empty") as caught:
        assert [caption for _, caption in pairs(tmp_path)] == ["", "NA", ""]
    assert len(caught) == 1


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"a.txt": "A cat"}, r"b\.txt does not exist"),
        ({}, r"a\.txt does not exist"),
        ({"c.csv": "video,words\na.mp4,x\n"}, r"c\.csv: there is no column 'caption'.*words"),
        ({"c.csv": "clip,caption\na,x\n"}, r"c\.csv: there is no column 'video'.*clip"),
        ({"c.csv": "video,caption\na.mp4,x\n,y\n"}, r"c\.csv, line 3: the column 'video'"),
        ({"c.csv": "path,cap,frame_idx\na.mp4,x,9:3\n"}, r"c\.csv, line 2: .*'frame_idx'"),
        ({"c.jsonl": '{"path": "a.mp4", "cap": "", "crop": [1]}'}, r"c\.jsonl, line 1: .*'crop'"),
        ({"c.jsonl": '{"path": "a.mp4", "cap": {"en": "x"}}'}, r"c\.jsonl, line 1: .*'cap'"),
        ({"c.json": '[{"path": "a.mp4", "cap": "x"},\n{"path": '}, r"c\.json, line 2"),
        ({"c.csv": "path,cap,cut\na.mp4,x,80:90\n"}, r"a\.mp4.*80 to 90"),
        ({"c.csv": "path,cap,crop\na.mp4,x,0:65:0:9\n"}, r"a\.mp4.*64 wide"),
    ],
)
@pytest.mark.filterwarnings("ignore:.*captions are empty")
def test_errors_say_where(tmp_path, place, files, message):
    for name, text in files.items():
        write(tmp_path / name, text)
    with pytest.raises(zoo.MetadataError, match=message):
        pairs(place(tmp_path, "a.mp4", "b.mp4"))


def test_an_empty_root_shows_the_layouts(tmp_path):
    with pytest.raises(zoo.ZooError, match="(?s)It is empty.*WebVid.*clip.txt"):
        zoo.load("t2v", tmp_path)


@pytest.mark.parametrize(
    "options",
    [
        {"caption": "last"},
        {"cleaning": "deep"},
        {"num_images": 17},
        {"num_images": -1},
        {"max_length": 8},
        {"tokenizer": 3},
        {"image_metadata": "images.json"},
    ],
)
def test_bad_options_are_named(tmp_path, place, options):
    table(place(tmp_path, "a.mp4", "b.mp4"), ROWS)
    if "image_metadata" in options:
        table(tmp_path, [{"path": "a.png", "cap": "x"}], "images.json")
    with pytest.raises(zoo.OptionError, match=next(iter(options))):
        zoo.load("t2v", tmp_path, **options)


@pytest.fixture(scope="module")
def t5():
    from transformers import AutoTokenizer

    return AutoTokenizer.from_pretrained("google-t5/t5-small")


def test_tokens_are_padded_and_truncated(tmp_path, place, t5):
    rows = [{"path": "a.mp4", "cap": "A &amp; B"}, {"path": "a.mp4", "cap": "cat " * 200}]
    table(place(tmp_path, "a.mp4"), rows)
    dataset = zoo.load("t2v", tmp_path, tokenizer="google-t5/t5-small", **SMALL)
    short, long = dataset[0], pickle.loads(pickle.dumps(dataset))[1]
    ids = t5("A & B")["input_ids"]
    assert short["input_ids"].tolist() == ids + [t5.pad_token_id] * (120 - len(ids))
    assert short["attention_mask"].tolist() == [1] * len(ids) + [0] * (120 - len(ids))
    assert short["input_ids"].dtype == short["attention_mask"].dtype == torch.int64
    assert (long["input_ids"][-1], long["attention_mask"].sum()) == (t5.eos_token_id, 120)


def test_a_tokenizer_from_a_folder(tmp_path, place, t5):
    root = table(place(tmp_path / "data", "a.mp4"), ROWS[:1])
    t5.save_pretrained(tmp_path / "t5")
    sample = zoo.load("t2v", root, tokenizer=tmp_path / "t5", max_length=8, **SMALL)[0]
    assert t5.decode(sample["input_ids"], skip_special_tokens=True) == "A cat"
    with pytest.raises(zoo.OptionError, match="cannot load the tokenizer"):
        zoo.load("t2v", root, tokenizer=root)


def test_joint_images_from_the_clip(tmp_path, place, t5):
    table(place(tmp_path, "a.mp4"), [{"path": "a.mp4", "cap": list("abcdefgh")}])
    options = {"tokenizer": t5, "max_length": 6, "caption": "random", "seed": 1}
    sample = zoo.load("t2v", tmp_path, num_frames=8, size=32, num_images=3, **options)[0]
    assert sample["video"].shape == (3, 11, 32, 32)
    assert sample["video"][:, 8:].equal(sample["video"][:, [0, 3, 7]])
    assert sample["input_ids"].shape == sample["attention_mask"].shape == (4, 6)
    assert t5.batch_decode(sample["input_ids"], skip_special_tokens=True) == [sample["caption"]] * 4


@pytest.mark.parametrize("resize", ["reference", "decoder"])
@pytest.mark.parametrize("name", ["images.json", "./images.json"])
def test_joint_images_from_a_table(tmp_path, place, t5, resize, name):
    table(place(tmp_path, "a.mp4"), ROWS[:1])
    stills = {"red": pattern(1, 90, 61, seed=1), "blue": pattern(1, 50, 77, seed=2)}
    (tmp_path / "images").mkdir()
    for word, pixels in stills.items():
        Image.fromarray(pixels[0]).save(tmp_path / f"images/{word}.png")
    table(tmp_path, [{"path": f"{word}.png", "cap": [word]} for word in stills], "images.json")
    options = {"tokenizer": t5, "resize": resize, "seed": 0, **SMALL}
    sample = zoo.load("t2v", tmp_path, num_images=6, image_metadata=name, **options)[0]
    first, *words = t5.batch_decode(sample["input_ids"], skip_special_tokens=True)
    assert (first, set(words), sample["video"].shape) == ("A cat", set(stills), (3, 10, 32, 32))
    frames = np.concatenate(
        [formula(stills[w], 32, align_corners=resize == "reference") for w in words], 1
    )
    error = np.abs(sample["video"][:, 4:].numpy() - frames)
    assert error.max() < 1e-4 if resize == "reference" else error.mean() * 127.5 < 2
