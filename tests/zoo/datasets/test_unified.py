import json
import pickle
import random
import wave
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image

import zoo
from tests.support import encode, golden, pattern, plain_decode, real, write
from zoo import ops
from zoo_core import ZooWarning

pytestmark = pytest.mark.filterwarnings("ignore:.*captions are empty")

OWN_KEYS = {"path", "index", "replaced", "frame_indices"}


def formula(frames, height, width):
    """uint8 `(T, H, W, 3)`."""
    h, w = frames[0].shape[:2]
    scale = max(width / w, height / h)
    h, w = round(h * scale), round(w * scale)
    top, left = round((h - height) / 2), round((w - width) / 2)
    scaled = [Image.fromarray(frame).resize((w, h), Image.Resampling.BILINEAR) for frame in frames]
    return np.stack(scaled)[:, top : top + height, left : left + width]


def levels(video):
    return ((video + 1) * 127.5).round().permute(1, 2, 3, 0).numpy()


def table(root, *rows):
    return write(root / "metadata.jsonl", "".join(json.dumps(row) + "\n" for row in rows)).parent


def still(path, height=48, width=64, seed=0):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(pixels := pattern(1, height, width, seed)[0]).save(path)
    return pixels


def tone(path, rate=44100, pitch=440):
    with wave.open(str(path), "wb") as file:
        file.setparams((1, 2, rate, 0, "NONE", ""))
        file.writeframes((16384 * np.sin(2 * np.pi * pitch * np.arange(rate) / rate)).astype("<i2"))


def check_both_modes(root, path, size, **options):
    table(root, {"video": str(path)})
    exact = zoo.load("unified", root, num_frames=5, resize="reference", **options)[0]
    expected = formula(plain_decode(path, range(5)), *size)
    assert exact["frame_indices"].tolist() == list(range(5))
    assert np.abs(exact["video"].permute(1, 2, 3, 0).numpy() - (expected / 127.5 - 1)).max() < 1e-4
    images = zoo.load("unified", root, num_frames=5, resize="reference", output="pil", **options)
    assert np.array_equal(np.stack(images[0]["video"]), expected)
    fast = zoo.load("unified", root, num_frames=5, **options)[0]["video"]
    assert np.abs(levels(fast) - expected).mean() < 2


@pytest.mark.parametrize(
    ("shape", "options", "size"),
    [
        ((180, 320), {"height": 64, "width": 64}, (64, 64)),
        ((320, 180), {"height": 45, "width": 81}, (45, 81)),
        ((100, 150), {"height": 192, "width": 256}, (192, 256)),
        ((121, 161), {}, (112, 160)),
        ((180, 320), {"max_pixels": 14400}, (80, 160)),
        ((180, 320), {"height_division_factor": 7, "width_division_factor": 100}, (175, 300)),
    ],
)
def test_made_clips_match_the_formula(tmp_path, shape, options, size):
    pix_fmt = "yuv444p" if shape[0] % 2 else "yuv420p"
    path = encode(tmp_path / "a.mp4", pattern(6, *shape), pix_fmt=pix_fmt)
    check_both_modes(tmp_path, path, size, **options)


@pytest.mark.parametrize(
    ("name", "options", "size"),
    [
        ("kinetics/5JzkrOVhPOw_000027_000037.mp4", {"height": 480, "width": 832}, (480, 832)),
        ("kinetics/abseiling_k400.mp4", {}, (256, 448)),
        ("awkward/streamio_sideways movie.mov", {"max_pixels": 76800}, (320, 240)),
    ],
)
def test_real_clips_match_the_formula(tmp_path, name, options, size):
    check_both_modes(tmp_path, real(name), size, **options)


@pytest.mark.parametrize("case", [c for c in golden("geometry") if c["dataset"] == "unified"])
def test_golden_sizes(tmp_path, case):
    Image.new("RGB", case["source"][::-1]).save(tmp_path / "a.jpg")
    video = zoo.load("unified", tmp_path, max_pixels=case["max_pixels"], output="uint8")[0]["video"]
    assert video.shape == (3, 1, *case["size"])


@pytest.mark.parametrize(
    ("options", "indices"),
    [
        ({}, range(77)),
        ({"num_frames": 10}, range(10)),
        ({"time_division_factor": 7, "time_division_remainder": 2}, range(79)),
        ({"num_frames": 5, "target_fps": 10}, range(0, 15, 3)),
    ],
)
def test_the_first_frames(tmp_path, place, options, indices):
    sample = zoo.load("unified", place(tmp_path, "a.mp4"), **options)[0]
    assert sample["frame_indices"].tolist() == list(indices)
    assert np.abs(levels(sample["video"]) - plain_decode(tmp_path / "a.mp4", indices)).mean() < 2


def test_a_gif(tmp_path):
    images = [Image.fromarray(frame).quantize() for frame in pattern(7)]
    images[0].save(tmp_path / "a.gif", save_all=True, append_images=images[1:], duration=50)
    video = zoo.load("unified", tmp_path, height=32, width=32, resize="reference")[0]["video"]
    frames = [np.array(image.convert("RGB")) for image in images[:5]]
    assert np.array_equal(levels(video), formula(frames, 32, 32))


def test_real_pictures(tmp_path):
    table(
        tmp_path, {"image": str(real("images/hopper.jpg")), "video": str(real("images/iss634.gif"))}
    )
    sample = zoo.load("unified", tmp_path, height=64, width=96, resize="reference")[0]
    pixels = np.array(Image.open(real("images/hopper.jpg")))
    assert np.array_equal(levels(sample["image"]), formula([pixels], 64, 96))
    assert sample["video"].shape == (3, 41, 64, 96)


def test_stills_and_lists_of_them(tmp_path):
    a, b = still(tmp_path / "a.png"), still(tmp_path / "b.PNG", 90, 70, seed=1)
    table(
        tmp_path, {"image": "a.png", "edit": ["b.PNG", "a.png"]}, {"image": ["a.png"], "edit": []}
    )
    options = {"height": 32, "width": 48, "resize": "reference"}
    first, second = zoo.load("unified", tmp_path, **options)
    a, b = formula([a], 32, 48), formula([b], 32, 48)
    assert np.array_equal(levels(first["image"]), a)
    assert np.array_equal(levels(first["edit"]), np.concatenate([b, a]))
    assert np.array_equal(levels(second["image"]), a)
    assert "edit" not in second
    images = zoo.load("unified", tmp_path, output="pil", **options)[0]
    assert [image.size for image in images["image"] + images["edit"]] == [(48, 32)] * 3
    apart = zoo.load("unified", tmp_path, short="error")[0]["edit"]
    assert [clip.shape[1] for clip in apart] == [1, 1]
    assert apart[0].shape[2:] == (80, 64) != apart[1].shape[2:]


def test_sound_keeps_its_length_pitch_and_loudness(tmp_path):
    tone(tmp_path / "a.wav")
    sound = zoo.load("unified", table(tmp_path, {"input_audio": "a.wav"}))[0]["input_audio"]
    assert (sound.shape, sound.dtype) == ((16000,), torch.float32)
    expected = 0.5 * np.sin(2 * np.pi * 440 * np.arange(16000) / 16000)
    assert np.abs(sound.numpy() - expected)[50:-50].max() < 0.01


def test_other_columns_pass_through_and_empty_media_cells_vanish(tmp_path, place):
    write(
        place(tmp_path, "a.mp4", "c.mp4") / "metadata.csv",
        "id,video,prompt,control_video,steps,index,source\n"
        "007,a.mp4,see b.png,c.mp4,3,9,https://example.invalid/a.mp4\n"
        "008,a.mp4,,,4,8,https://example.invalid/b.mp4\n",
    )
    dataset = pickle.loads(pickle.dumps(zoo.load("unified", tmp_path, num_frames=1)))
    first, second = dataset
    assert set(second) == {"id", "video", "prompt", "steps", "index_", "source"} | OWN_KEYS
    assert [first[key] for key in ("id", "prompt", "steps", "index_")] == ["007", "see b.png", 3, 9]
    assert (second["prompt"], second["index"], second["path"]) == ("", 1, str(tmp_path / "a.mp4"))
    assert first["control_video"].equal(first["video"])
    only = zoo.load("unified", tmp_path, num_frames=1, data_file_keys=["video"])
    assert only[0]["control_video"] == "c.mp4"


HEADED = "video,prompt\na.mp4,A cat\n"
LAYOUTS = {
    "csv": ("a.mp4", {"metadata.csv": HEADED, "config.json": '{"lr": 1}', "notes.txt": "a b"}),
    "json": ("a.mp4", {"metadata.json": '[{"video": "a.mp4", "prompt": "A cat"}]'}),
    "any name": ("x/a.mp4", {"clips.tsv": "Video\tPrompt\nx\\a.mp4\tA cat\n"}),
    "path": ("a.mp4", {"clips.csv": "path,prompt\na.mp4,A cat\n"}),
    "a mapping": ("a.mp4", {"captions.json": '{"a.mp4": "A cat"}'}),
    "text": ("a.mp4", {"metadata.txt": "a.mp4\tA cat\r\n\r\n"}),
    "text of any name": ("a.mp4", {"train.txt": "a.mp4\tA cat\n"}),
    "a split's folder": ("train/a.mp4", {"train/metadata.csv": HEADED}),
    "sidecars": ("x/a.mp4", {"x/a.txt": "A cat\n", "x/.b.mp4": "", "Thumbs.db": "", "x.pth": ""}),
    "sidecars and settings": ("a.mp4", {"a.txt": "A cat", "a.json": "{}", "b.json": "[1, {}]"}),
}


@pytest.mark.parametrize(("video", "files"), LAYOUTS.values(), ids=LAYOUTS)
def test_layouts_load_from_root_alone(tmp_path, place, video, files):
    for name, text in files.items():
        write(tmp_path / name, text)
    (sample,) = zoo.load("unified", place(tmp_path, video))
    assert (sample["path"], sample["prompt"]) == (str(tmp_path / video), "A cat")
    assert sample["video"].shape == (3, 77, 48, 64)


def test_parquet_with_lists(tmp_path):
    still(tmp_path / "a.png")
    rows = {"image": [["a.png", "a.png"], None], "prompt": [None, None]}
    pd.DataFrame(rows).to_parquet(tmp_path / "metadata.parquet")
    first, second = zoo.load("unified", tmp_path, default_caption="x")
    assert (first["image"].shape, first["prompt"]) == ((3, 2, 48, 64), "x")
    assert "image" not in second


def test_the_real_table(tmp_path, place):
    metadata = real("annotations/diffsynth_metadata.csv")
    (sample,) = zoo.load("unified", place(tmp_path, "video1.mp4"), metadata=metadata, num_frames=1)
    assert sample["prompt"] == "A woman is smiling and looking at the laptop on the table."
    assert sample["video"].shape == (3, 1, 48, 64)


@pytest.mark.parametrize("keys", [["prompt", "image"], "prompt, image"])
def test_a_text_table_has_the_order_of_the_keys(tmp_path, keys):
    still(tmp_path / "a.png")
    write(tmp_path / "x.txt", 'A "cat", 1\ta.png\n')
    (sample,) = zoo.load("unified", tmp_path, metadata="x.txt", data_file_keys=keys)
    assert (sample["prompt"], sample["image"].shape) == ('A "cat", 1', (3, 1, 48, 64))


def test_the_default_caption(tmp_path):
    for name in "abc":
        still(tmp_path / f"{name}.png")
    write(tmp_path / "a.txt", "A cat")
    write(tmp_path / "b.txt", " \n")
    assert [s["prompt"] for s in zoo.load("unified", tmp_path)] == ["A cat", "", ""]
    filled = zoo.load("unified", tmp_path, default_caption="x")
    assert [s["prompt"] for s in filled] == ["A cat", "x", "x"]
    table(tmp_path, {"image": "a.png"})
    assert zoo.load("unified", tmp_path, default_caption="x")[0]["prompt"] == "x"


def test_operators_by_column(tmp_path):
    write(tmp_path / "metadata.csv", "video,image,prompt,n,index\na.mp4,a.png,,07,5\n,,hi,08,6\n")
    special = {"image": repr, "prompt": repr, "n": ops.ToInt(), "index": ops.ToFloat()}
    first, second = zoo.load(
        "unified", tmp_path, main_data_operator=str.upper, special_operator_map=special
    )
    keys = ("video", "image", "prompt", "n", "index_", "index")
    assert [first[key] for key in keys] == ["A.MP4", "'a.png'", "None", 7, 5.0, 0]
    assert [second.get(key, "absent") for key in keys] == ["absent", "None", "'hi'", 8, 6.0, 1]


def test_the_main_operator_never_gets_the_prompt(tmp_path):
    table(tmp_path, {"video": "a.xyz", "prompt": "a cat"})
    options = {"data_file_keys": ["video", "prompt"], "main_data_operator": str.upper}
    (sample,) = zoo.load("unified", tmp_path, **options)
    assert (sample["video"], sample["prompt"]) == ("A.XYZ", "a cat")


def test_a_table_of_the_users_own_files_is_found(tmp_path):
    write(tmp_path / "clips.csv", "latents,prompt\na.npz,A cat\n")
    (sample,) = zoo.load("unified", tmp_path, special_operator_map={"latents": str.upper})
    assert sample["latents"] == "A.NPZ"


def test_the_default_operator_equals_the_dataset(tmp_path, place):
    size = {"height": 32, "width": 32, "num_frames": 5}
    operator = ops.default_video_operator(place(tmp_path, "a.mp4"), **size)
    for resize in ("decoder", "reference"):
        ours = zoo.load("unified", tmp_path, main_data_operator=operator, resize=resize)[0]
        theirs = zoo.load("unified", tmp_path, output="pil", resize=resize, **size)[0]
        assert np.array_equal(np.stack(ours["video"]), np.stack(theirs["video"]))


def test_path_beside_video(tmp_path):
    still(tmp_path / "a.png")
    (sample,) = zoo.load("unified", table(tmp_path, {"path": "a.png", "video": "a.png"}))
    assert sample["path_"].equal(sample["video"])


def test_each_copy_draws_its_own_randomness(tmp_path):
    still(tmp_path / "a.png")
    table(tmp_path, {"image": "a.png", "n": 0}, {"image": "a.png", "n": 1})
    special = {"n": lambda n: n + random.random()}
    dataset = zoo.load("unified", tmp_path, repeat=3, seed=0, special_operator_map=special)
    drawn = [sample["n"] for sample in dataset]
    assert [int(n) for n in drawn] == [sample["index"] for sample in dataset] == [0, 1] * 3
    assert len(set(drawn)) == len(dataset) == 6
    assert drawn == [sample["n"] for sample in dataset]


def test_rows_with_an_absent_file_are_dropped(tmp_path):
    still(tmp_path / "a.png")
    table(tmp_path, {"image": ["a.png", "b.png"]}, {"image": "a.png"})
    with pytest.warns(ZooWarning, match="b.png"):
        assert len(zoo.load("unified", tmp_path)) == 1


def test_a_cache(tmp_path, place):
    for number, name in enumerate(["b/0.pth", "a/1.pth", "a/0.pth"]):
        torch.save({"latents": torch.full((2,), number)}, write(tmp_path / name))
    write(tmp_path / "config.json", '{"steps": {"a": 1}, "b": [2]}')
    assert [s["latents"][0] for s in zoo.load("unified", tmp_path, repeat=2)] == [2, 1, 0] * 2
    with pytest.raises(zoo.ZooError, match="no media"):
        zoo.load("unified", tmp_path, load_from_cache=False)
    assert len(zoo.load("unified", place(tmp_path, "a.mp4"))) == 1
    assert len(zoo.load("unified", tmp_path, load_from_cache=True)) == 3


class Touches:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return Path.touch, (self.path,)


def test_a_pickle_runs_code_only_after_the_opt_in(tmp_path, monkeypatch):
    monkeypatch.setenv("TORCH_FORCE_NO_WEIGHTS_ONLY_LOAD", "1")
    root, mark = tmp_path / "cache", tmp_path / "mark"
    torch.save({"x": Touches(mark)}, write(root / "a.pth"))
    column = table(tmp_path, {"latents": "cache/a.pth"})
    for load in (
        lambda: zoo.load("unified", root)[0],
        lambda: zoo.load("unified", column)[0],
        lambda: ops.LoadTorchPickle()(root / "a.pth"),
    ):
        with pytest.raises(zoo.DecodeError, match=r"a\.pth.*allow_pickle=True"):
            load()
    assert not mark.exists()
    assert zoo.load("unified", root, allow_pickle=True)[0] == {"x": None}
    assert mark.exists()


@pytest.mark.parametrize(
    ("name", "text", "options", "message"),
    [
        ("m.csv", "video\na.mp4\nb.xyz\n", {}, r"m\.csv, line 3: .*'video'.*b\.xyz"),
        ("m.jsonl", '{"video": ["a.mp4", 3]}', {}, r"m\.jsonl, line 1: .*'video'"),
        ("m.csv", HEADED, {"data_file_keys": ["vidoe"]}, r"m\.csv.*'vidoe'.*'video'"),
        ("m.csv", HEADED, {"special_operator_map": {"n": int}}, r"m\.csv.*'n'"),
        ("metadata.csv", "a,prompt\n1,x\n", {}, r"metadata\.csv: no column names media"),
        ("metadata.csv", "video,prompt\n", {}, r"metadata\.csv.*no rows"),
        ("metadata.txt", "a.mp4\tx\na.mp4\tx\ty\n", {}, r"metadata\.txt, line 2"),
    ],
)
def test_errors_say_where(tmp_path, place, name, text, options, message):
    write(place(tmp_path, "a.mp4") / name, text)
    with pytest.raises(zoo.MetadataError, match=message):
        zoo.load("unified", tmp_path, **options)


@pytest.mark.parametrize(
    "options",
    [
        {"height": 32},
        {"output": "uint8", "main_data_operator": str},
        {"repeat": 0},
        {"allow_pickle": True},
        {"default_caption": 1},
        {"special_operator_map": [str]},
        {"num_frames": 5, "main_data_operator": str},
    ],
)
def test_bad_options_are_named(tmp_path, place, options):
    with pytest.raises(zoo.OptionError, match=next(iter(options))):
        zoo.load("unified", place(tmp_path, "a.mp4"), **options)


def test_a_list_of_stills_shares_total_pixels(tmp_path):
    names = [f"{number}.png" for number in range(16)]
    for name in names:
        Image.new("RGB", (320, 240)).save(tmp_path / name)
    budget = zoo.transform("resize", total_pixels=100_000, multiple_of=28, rounding="nearest")
    rows = [{"video": names, "prompt": "x"}]
    dataset = zoo.load("unified", tmp_path, metadata=rows, transform=budget)
    assert dataset[0]["video"].shape == (3, 16, 84, 112)
    shapes = []
    list(zoo.loader(dataset, lambda shape: shapes.append(shape) or 1, buckets=True, num_workers=0))
    assert set(map(tuple, shapes)) == {(16, 84, 112)}
